"""Reading many headers, and remembering them between runs."""

import json
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import astuple
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.threads import Walker
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, Unreadable, kind_of
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.source import READ_ERRORS, reason
from seqchunk.storage import cache
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob, shown
from seqchunk.storage.urls import is_url

TOPIC = "headers-4"
THREADS = 8
REQUESTS_IN_FLIGHT = 64
Result = TypeVar("Result")
Found = tuple[Header, Version]
Known = dict[int, tuple[int, Header]]
"""For the digest of an entry: the identity that its blob had, and its header."""


def probe(
    kind: Format, entry: str, known: Known, new: Known, version: Version | None = None
) -> Found:
    """The entry's header: from `known` if the file is as it was, and else read and put in `new`."""
    with open_blob(kind.file_of(entry), version) as blob:
        if blob.size == 0:
            raise Unreadable("the file is empty")
        key = hash_key(entry)
        if key in known and known[key][0] == blob.identity:
            return known[key][1], blob.version
        header = kind.probe(entry, blob)
        header = header._replace(layout=_shared(header.layout))
        if blob.identity:
            new[key] = blob.identity, header
        return header, blob.version


@lru_cache(256)
def _shared(layout: Layout) -> Layout:
    """One object for equal layouts, where a million files would hold one each."""
    return layout


def raise_unless_bad_data(error: BaseException, where: str) -> None:
    """Neither a missing extra nor a fault of the machine may mark a file as broken."""
    if isinstance(error, ConfigError):
        raise error
    if kind_of(error) is ProblemKind.MACHINE:
        text = (
            f"cannot read {where}: {reason(error)}. The fault lies with this machine or the "
            "network, so the data may be fine."
        )
        raise DataError.of(Problem(ProblemKind.MACHINE, text)) from error


def scan(kind: Format, entries: list[str], name: str) -> list[Found | str]:
    """For each entry, what was found or why nothing was. `name` tells the cache file."""
    cache_name = f"{kind.cache_key} {name}"
    title = f"reading the headers of {os.path.basename(shown(name))}"
    if len(known := _load(cache_name)) >= len(entries):
        return _scan(kind, entries, known, cache_name, title)
    # Ranks open a corpus at the same time. Those that scan other parts of it need not wait.
    with cache.one_process_first(TOPIC, f"{cache_name} {entries[0]} {entries[-1]}"):
        return _scan(kind, entries, _load(cache_name), cache_name, title)


SCANNER = ContextVar[Callable[[Format, list[str], str], list[Found | str]]]("scanner", default=scan)
"""What reads a table's headers. `seqchunk index` puts one here that shares them among ranks."""


def _scan(
    kind: Format, entries: list[str], known: Known, cache_name: str, title: str
) -> list[Found | str]:
    new: Known = {}
    # Many entries may lie in one archive or Parquet file, and a server is asked about it only once.
    versions: dict[str, Version] = {}

    def one(entry: str) -> Found | str:
        file = kind.file_of(entry)
        try:
            found = probe(kind, entry, known, new, versions.get(file))
            if file != entry and is_url(file):
                versions[file] = found[1]
            return found
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(entry))
            return reason(error)

    try:
        return for_each_file(one, entries, title)
    finally:
        # Also after an interruption, so that a long scan goes on where it stopped.
        if new:
            _save(cache_name, known | new)


def for_each_file(work: Callable[[str], Result], paths: Sequence[str], title: str) -> list[Result]:
    """Returns `work(path)` for each path, from more threads where the files lie on a server."""
    is_remote = bool(paths) and is_url(paths[0])
    threads = REQUESTS_IN_FLIGHT if is_remote else THREADS
    return Walker(title, len(paths), "file", threads).map(work, paths)


def layouts_from(written: list[list[Any]]) -> list[Layout]:
    """From their fields, as JSON gives them back."""
    return [Layout(coding, tuple(shape), *rest) for coding, shape, *rest in written]


def _load(name: str) -> Known:
    if not (saved := cache.load(TOPIC, name)):
        return {}
    layouts = layouts_from(json.loads(saved["layouts"].item()))
    return {
        key: (identity, Header(frames, layouts[layout], *rest))
        for key, identity, frames, layout, *rest in saved["headers"].tolist()
    }


def _save(name: str, headers: Known) -> None:
    numbers: dict[Layout, int] = {}
    rows = [
        (key, identity, frames, numbers.setdefault(layout, len(numbers)), *rest)
        for key, (identity, (frames, layout, *rest)) in headers.items()
    ]
    layouts = json.dumps([astuple(layout) for layout in numbers])
    cache.save(TOPIC, name, {"headers": np.array(rows, np.int64), "layouts": np.array(layouts)})
