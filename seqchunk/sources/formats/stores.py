"""HDF5 files and zarr stores. Each array in one is an item."""

import logging
import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import PerProcess
from seqchunk.errors import DataError, Problem, ProblemKind, Unreadable, kind_of, show
from seqchunk.sources.arrays import copy_span, describe
from seqchunk.sources.formats.hdf5 import Hdf5
from seqchunk.sources.formats.zarr import Zarr
from seqchunk.sources.source import PLACEHOLDER, READ_ERRORS, Source, numbered
from seqchunk.storage.local import identity_of

logger = logging.getLogger("seqchunk")

_PATH = re.compile(r"(.*\.(h5|hdf5|hdf|zarr))(?::(.*))?/?", re.I)
_LIBRARIES: dict[str, type[Hdf5] | type[Zarr]] = {"hdf5": Hdf5, "zarr": Zarr}


class Member(NamedTuple):
    file: str
    name: str
    """The array's path inside the file."""

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.name else self.file


def store_type(path: str) -> str | None:
    match = _PATH.fullmatch(path)
    return match and ("zarr" if match[2].lower() == "zarr" else "hdf5")


def split_store_path(path: str) -> tuple[str, str]:
    """The file, and the path inside it."""
    match = _PATH.fullmatch(path)
    return (match[1], (match[3] or "").strip("/")) if match else (path, "")


def list_arrays(library: str, file: str, inner: str) -> dict[str, Member]:
    """By id, in sorted order. An id is the path below the group `inner`, or fills its `{id}`."""
    place = Member(file, inner)
    group = inner.partition("{id}")[0].rpartition("/")[0] if "{id}" in inner else inner
    pattern = inner[len(group) :].lstrip("/") or "{id}"
    found = _walk(library, place, group)
    if "" in found:
        suffix = os.path.splitext(file)[1]
        raise DataError(
            f"{Member(file, group)} is one array, but a stream needs one for each id. Name the "
            f"group that holds them, or use {{id}}, as in {Member('{id}' + suffix, group)}."
        )
    if pattern == "{id}" and (axes := sorted(name for name in found if found[name] == "axis")):
        logger.warning("%s: passing over %s, the coordinates of an axis", place, show(axes))
        found = {name: what for name, what in found.items() if what != "axis"}
    first, *rest = map(re.escape, pattern.split("{id}"))
    matches, members = re.compile(f"{first}(?P<id>.+){'(?P=id)'.join(rest)}", re.S).fullmatch, {}
    for name, what in found.items():
        if what == "dead link":  # it may have led to a group that holds the array
            name = "/".join([name, *pattern.split("/")[name.count("/") + 1 :]])
        if match := matches(name):
            members[match["id"]] = Member(file, f"{group}/{name}".lstrip("/"))
    if not members:
        others = f" that match: it has {show(sorted(found))}" if found else ""
        raise DataError(f"{place} holds no arrays{others}")
    return dict(sorted(members.items()))


def _walk(library: str, place: Member, group: str) -> dict[str, str]:
    reader = _LIBRARIES[library]()
    if not os.path.exists(place.file):
        raise DataError(f"cannot open {place}: there is no such file")
    try:
        return dict(reader.walk(place.file, group))
    except READ_ERRORS as error:
        text = f"cannot open {place} as a group of {library} arrays, one for each id: {error}"
        raise DataError.of(Problem(kind_of(error), text)) from error


class Store(Source):
    def __init__(self, library: str, members: Sequence[Member], time_axis: int = 0) -> None:
        # Handles survive neither a fork nor a pickle.
        self._reader: PerProcess[Hdf5 | Zarr] = PerProcess(_LIBRARIES[library])
        self._members, self._time_axis, self.broken = members, time_axis, {}
        self.lengths = np.zeros(len(members), np.int64)
        self._paths: list[list[str]] = [[] for _ in members]
        reader, layouts = self._reader.get(), [PLACEHOLDER] * len(members)
        for item, member in enumerate(members):
            try:
                self._paths[item] = reader.paths(*member)
                self.lengths[item], layouts[item] = describe(reader.array(*member), time_axis)
            except READ_ERRORS as error:
                if kind_of(error) is ProblemKind.MACHINE:
                    text = f"cannot open {member}: {error}"
                    raise DataError.of(Problem(ProblemKind.MACHINE, text)) from error
                self.broken[item] = str(error)
        self.layouts, self.layout_of = numbered(layouts)
        self._stamps = [_stamp(paths) for paths in self._paths]

    def check_unchanged(self, item: int) -> None:
        if _stamp(self._paths[item]) != self._stamps[item]:
            raise Unreadable(
                "it has changed or is gone. Open the corpus again once the data is final."
            )

    def identity(self, item: int) -> int:
        files = []
        for path in filter(os.path.exists, self._paths[item]):
            files.append(identity_of(path, os.stat(path), time.time_ns()))
        return hash_key(str(self._members[item]), self._time_axis, files) if all(files) else 0

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        self.check_unchanged(item)
        copy_span(self._reader.get().array(*self._members[item]), start, out, self._time_axis)

    def where(self, item: int) -> str:
        return str(self._members[item])


def _stamp(paths: list[str]) -> int:
    times = []
    for path in paths:
        try:
            times.append(os.stat(path).st_mtime_ns)
        except (FileNotFoundError, NotADirectoryError):
            times.append(0)
    return hash(tuple(times))
