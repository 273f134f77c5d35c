"""Arrays in HDF5 files, which may keep their numbers in other files."""

import os
from collections.abc import Iterator
from typing import Any

from seqchunk._util.memo import Memo
from seqchunk.errors import Unreadable, import_extra

_OPEN_FILES = 8
_DEEPEST_VIRTUAL = 8


class Hdf5:
    """The `StoreReader` of HDF5 files, through h5py."""

    def __init__(self) -> None:
        self._h5py = import_extra("h5py", "hdf5")
        self._open_files: Memo[Any] = Memo(_OPEN_FILES)

    def walk(self, file: str, group: str) -> Iterator[tuple[str, str]]:
        top = self._follow(self._open(file), group)
        if isinstance(top, self._h5py.Group):
            return self._walk(top, "", ())
        return iter([("", "array")])

    def array(self, file: str, name: str) -> Any:
        node = self._follow(self._open(file), name)
        if not isinstance(node, self._h5py.Dataset):
            raise Unreadable("it is a group, not an array: name an array in it")
        return node

    def paths(self, file: str, name: str) -> list[str]:
        """Returns the files that hold an array, and refuses it if one is gone.

        HDF5 would give zeros in place of a file that is gone.
        """
        files = [file, *self._files_of(self.array(file, name), depth=0)]
        return list(dict.fromkeys(files))

    def chunk_paths(self, file: str, name: str, span: tuple[slice, ...]) -> Iterator[str]:
        return iter(())

    def _open(self, file: str) -> Any:
        return self._open_files.get(file, lambda: self._h5py.File(file, "r"))

    def _walk(self, group: Any, prefix: str, parents: tuple[Any, ...]) -> Iterator[tuple[str, str]]:
        parents = (*parents, group)
        for name in group:
            try:
                node = self._follow(group, name)
            except Unreadable:
                yield prefix + name, "dead link"
                continue
            if isinstance(node, self._h5py.Dataset):
                yield prefix + name, "axis" if node.is_scale else "array"
            elif isinstance(node, self._h5py.Group) and node not in parents:
                yield from self._walk(node, f"{prefix}{name}/", parents)

    def _follow(self, node: Any, path: str) -> Any:
        """Returns the node at a path. It goes name by name, to say which link is at fault."""
        for name in path.split("/"):
            if name in ("", "."):
                continue
            link = None
            if isinstance(node, self._h5py.Group):
                link = node.get(name, getlink=True)
            if link is None:
                advice = "; inside a store, write {id} in place of *" if "*" in name else ""
                raise Unreadable(f"it has no {name!r} in {node.name}{advice}")
            try:
                node = node[name]
            except (KeyError, RuntimeError) as error:  # the latter for links in a circle
                if isinstance(link, self._h5py.HardLink):
                    raise Unreadable(f"{name!r} is damaged ({error})") from error
                target = f"{getattr(link, 'filename', node.file.filename)}:{link.path}"
                raise Unreadable(
                    f"{name!r} is a link to {target}, which cannot be opened: put it back"
                ) from error
        return node

    def _files_of(self, array: Any, depth: int) -> Iterator[str]:
        yield array.file.filename
        yield from _external_files(array)
        if depth > _DEEPEST_VIRTUAL:
            raise Unreadable("its virtual datasets name each other in a circle")
        if not array.is_virtual:
            return
        for source in array.virtual_sources():
            # With a pattern as its source, a dataset ends where the files that exist do.
            if "%b" not in source.file_name + source.dset_name:
                yield from self._files_of(self._source_array(array, source), depth + 1)

    def _source_array(self, virtual: Any, source: Any) -> Any:
        """Returns the array that one source of a virtual dataset names."""
        file = source.file_name.replace("%%", "%")
        name = source.dset_name.replace("%%", "%")
        subject = f"it is a virtual dataset whose source, {file}:{name},"
        path = _find_source_file(file, virtual.file.filename)
        if path is None:
            raise Unreadable(f"{subject} is gone: put that file back")
        try:
            array = self.array(path, name)
        except Unreadable as error:
            raise Unreadable(f"{subject} is gone: {error}") from error
        if _is_too_small(array, source, self._h5py.h5s):
            raise Unreadable(f"{subject} is too small at {array.shape}: write the dataset again")
        return array


def _is_too_small(array: Any, source: Any, h5s: Any) -> bool:
    """Returns whether the array lacks some of what a virtual dataset takes from it."""
    taken = source.src_space
    if _is_unlimited(taken, h5s) or _is_unlimited(source.vspace, h5s):
        return False
    if taken.get_select_type() == h5s.SEL_ALL:
        return array.size < source.vspace.get_select_npoints()
    _, last_taken = taken.get_select_bounds() or ((), ())
    return any(index >= size for index, size in zip(last_taken, array.shape, strict=False))


def _is_unlimited(space: Any, h5s: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    return any(h5s.UNLIMITED in numbers for numbers in space.get_regular_hyperslab())


def _find_source_file(name: str, virtual_file: str) -> str | None:
    """Looks for a source of a virtual dataset where HDF5 does, in its order."""
    if name == ".":
        return virtual_file
    candidates = []
    if os.path.isabs(name):
        candidates.append(name)
        name = os.path.basename(name)
    beside = os.path.dirname(virtual_file)
    beside_target = os.path.dirname(os.path.realpath(virtual_file))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", beside)
    for folder in [*filter(None, prefixes.split(os.pathsep)), beside, "", beside_target]:
        candidates.append(os.path.abspath(os.path.join(folder, name)))
    return next(filter(os.path.isfile, candidates), None)


def _external_files(array: Any) -> Iterator[str]:
    """Yields the files of HDF5's external storage, which must hold all of the array's bytes."""
    if not array.external:
        return
    folder = os.fsdecode(array.id.get_access_plist().get_efile_prefix())
    bytes_left = array.nbytes
    for name, offset, room in array.external:
        path = os.path.abspath(os.path.join(folder, name))
        size = min(bytes_left, room)
        if size and not (os.path.isfile(path) and os.path.getsize(path) >= offset + size):
            raise Unreadable(f"its numbers lie in {path}, which is gone or truncated: put it back")
        bytes_left -= size
        yield path
