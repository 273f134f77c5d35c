"""Arrays in HDF5 files, which may keep their numbers in other files."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from seqchunk.errors import Unreadable, import_extra

_OPEN_FILES = 8
_DEEPEST_VIRTUAL = 8


class Hdf5:
    def __init__(self) -> None:
        self._h5py = import_extra("h5py", "hdf5")
        self._open = lru_cache(_OPEN_FILES)(partial(self._h5py.File, mode="r"))

    def walk(self, file: str, group: str) -> Iterator[tuple[str, str]]:
        """Each name below the group, and what it is: an array, an axis or a dead link."""
        top = self._follow(self._open(file), group)
        if isinstance(top, self._h5py.Group):
            return self._walk(top, "", ())
        return iter([("", "array")])

    def _walk(self, group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
        for name in group:
            try:
                member = self._follow(group, name)
            except Unreadable:
                yield prefix + name, "dead link"
                continue
            if isinstance(member, self._h5py.Dataset):
                yield prefix + name, "axis" if member.is_scale else "array"
            elif isinstance(member, self._h5py.Group) and member not in (*above, group):
                yield from self._walk(member, f"{prefix}{name}/", (*above, group))

    def array(self, file: str, name: str) -> Any:
        found = self._follow(self._open(file), name)
        if not isinstance(found, self._h5py.Dataset):
            raise Unreadable("it is a group, not an array: name an array in it")
        return found

    def _follow(self, member: Any, path: str) -> Any:
        for name in [part for part in path.split("/") if part not in ("", ".")]:
            is_group = isinstance(member, self._h5py.Group)
            if (link := member.get(name, getlink=True) if is_group else None) is None:
                advice = "; inside a store, write {id} in place of *" if "*" in name else ""
                raise Unreadable(f"it has no {name!r} in {member.name}{advice}")
            try:
                member = member[name]
            except (KeyError, RuntimeError) as error:  # the latter for links in a circle
                if isinstance(link, self._h5py.HardLink):
                    raise Unreadable(f"{name!r} is damaged ({error})") from error
                target = f"{getattr(link, 'filename', member.file.filename)}:{link.path}"
                raise Unreadable(
                    f"{name!r} is a link to {target}, which cannot be opened: put it back"
                ) from error
        return member

    def paths(self, file: str, name: str) -> list[str]:
        """The files that hold the array. HDF5 would give zeros in place of those that are gone."""
        return list(dict.fromkeys([file, *self._files(self.array(file, name), 0)]))

    def _files(self, array: Any, depth: int) -> Iterator[str]:
        yield array.file.filename
        yield from _raw_files(array)
        if depth > _DEEPEST_VIRTUAL:
            raise Unreadable("its virtual datasets name each other in a circle")
        for source in array.virtual_sources() if array.is_virtual else ():
            # With a pattern as its source, a dataset ends where the files that exist do.
            if "%b" not in source.file_name + source.dset_name:
                yield from self._files(self._source_of(array, source), depth + 1)

    def _source_of(self, virtual: Any, source: Any) -> Any:
        file, name = source.file_name.replace("%%", "%"), source.dset_name.replace("%%", "%")
        said = f"it is a virtual dataset whose source, {file}:{name},"
        if (path := _find_source(file, virtual.file.filename)) is None:
            raise Unreadable(f"{said} is gone: put that file back")
        try:
            array = self.array(path, name)
        except Unreadable as error:
            raise Unreadable(f"{said} is gone: {error}") from error
        if _is_smaller(array, source, self._h5py.h5s):
            raise Unreadable(f"{said} is too small at {array.shape}: write the dataset again")
        return array


def _is_smaller(array: Any, source: Any, h5s: Any) -> bool:
    """Whether the array lacks a part of what the virtual dataset takes from it."""
    taken = source.src_space
    if any(_is_unlimited(space, h5s) for space in (taken, source.vspace)):
        return False
    if taken.get_select_type() == h5s.SEL_ALL:
        return array.size < source.vspace.get_select_npoints()
    _, last = taken.get_select_bounds() or ((), ())
    return any(index >= size for index, size in zip(last, array.shape, strict=False))


def _is_unlimited(space: Any, h5s: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab())


def _find_source(name: str, virtual_file: str) -> str | None:
    """Looks where HDF5 does, in its order."""
    if name == ".":
        return virtual_file
    beside = os.path.dirname(virtual_file)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", beside).split(os.pathsep)
    folders = [*filter(None, prefixes), beside, "", os.path.dirname(os.path.realpath(virtual_file))]
    is_absolute = os.path.isabs(name)
    relative = os.path.basename(name) if is_absolute else name
    paths = [os.path.abspath(os.path.join(folder, relative)) for folder in folders]
    return next(filter(os.path.isfile, [name, *paths] if is_absolute else paths), None)


def _raw_files(array: Any) -> Iterator[str]:
    """Those of HDF5's external storage, which must hold all of the array's bytes."""
    if not array.external:
        return
    left, folder = array.nbytes, os.fsdecode(array.id.get_access_plist().get_efile_prefix())
    for name, offset, room in array.external:
        path, size = os.path.abspath(os.path.join(folder, name)), min(left, room)
        if size and not (os.path.isfile(path) and os.path.getsize(path) >= offset + size):
            raise Unreadable(f"its numbers lie in {path}, which is gone or truncated: put it back")
        left -= size
        yield path
