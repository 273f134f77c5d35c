"""Keeps what was costly to find out in the user's cache folder. Losing it costs only time.

An entry is read whole and replaced whole, so any file here may be removed at any moment.
"""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from seqchunk._util import values
from seqchunk._util.atomic import replacing
from seqchunk._util.digests import hash_key
from seqchunk._util.ranges import ceil_div
from seqchunk._util.waiting import pause
from seqchunk.storage.blob import Blob

NamedArrays = dict[str, np.ndarray]

SIZE_VARIABLE = "SEQCHUNK_CACHE_SIZE"
DEFAULT_SIZE = "4GiB"
# The folder is looked through whenever all processes together have saved such a share of the size.
_SHARE_BETWEEN_TRIMS = 1 / 16
_BLOCK_BYTES = 4096
_ENTRY = re.compile(r".+-[0-9a-f]{16}\.npz")
_LEFT_BY_A_KILL = re.compile(r".+-[0-9a-f]{16}\.lock|\.[0-9a-f]{32}\.partial")
_DAY = 24 * 3600
_TALLY = ".tally"
"""This file has a byte for each block that was saved since the folder was last looked through."""


def cached(blob: Blob, topic: str, build: Callable[[], NamedArrays]) -> NamedArrays:
    """Returns what `build` gives for these bytes, and keeps it in one file for each blob.

    `topic` starts the file's name, and holds a number that rises when `build` changes: "tar-1".
    """
    arrays = load(topic, blob.name) if blob.identity else {}
    if arrays.pop("_identity", None) != blob.identity:
        arrays = build()
        if blob.identity:
            save(topic, blob.name, arrays | {"_identity": np.array(blob.identity)})
    return arrays


def cached_for_all(blob: Blob, topic: str, build: Callable[[], NamedArrays]) -> NamedArrays:
    """Returns what `cached` does. Of the ranks that ask at once, one builds and the others wait."""
    with one_process_first(topic, blob.name):
        return cached(blob, topic, build)


@contextmanager
def one_process_first(topic: str, name: str) -> Iterator[None]:
    """The first process to come runs the block alone, and then all the others run it together.

    The lock goes with its process, and no fork inherits it. Where there are no locks, nobody waits.
    """
    path = _file(topic, name).with_suffix(".lock")
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(open(path, "a+b"))
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(_remove, path)
            except (BlockingIOError, PermissionError):
                _wait_for_lock(file)
        yield


def _wait_for_lock(file: IO[bytes]) -> None:
    """Waits in steps, since a worker that blocked here would keep Ctrl-C waiting."""
    seconds = 0.002
    while True:
        with suppress(BlockingIOError, PermissionError):
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return
        pause(seconds)
        seconds = min(1.3 * seconds, 0.5)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def load(topic: str, name: str) -> NamedArrays:
    """Returns the saved arrays, or none if anything is wrong. The archive has checksums."""
    with suppress(Exception), open(_file(topic, name), "rb") as file, np.load(file) as saved:
        # A damaged directory can hide a member, so the first one counts them.
        if saved["_count"] == len(saved) - 1:
            with suppress(OSError):
                os.utime(file.fileno())  # what was used longest ago is removed first
            return {key: saved[key] for key in saved if key != "_count"}
    return {}


def save(topic: str, name: str, arrays: Mapping[str, Any]) -> None:
    """Saves the arrays, or does nothing if the cache folder cannot be written."""
    path = _file(topic, name)
    limit = values.byte_count(SIZE_VARIABLE, os.environ.get(SIZE_VARIABLE) or DEFAULT_SIZE)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, open(draft, "wb") as file:
            np.savez(file, _count=len(arrays), **arrays)
            size = _on_disk(file.tell())
        if size > limit:  # it must not push out all the others first
            path.unlink()
        elif _is_trim_due(path.parent, size, limit * _SHARE_BETWEEN_TRIMS):
            _trim(path.parent, limit * (1 - _SHARE_BETWEEN_TRIMS), keep=path)


def _is_trim_due(folder: Path, size: int, most_saved: float) -> bool:
    """Counts a new entry. A look at a million files is too dear for each rank and worker."""
    tally = folder / _TALLY
    is_counted = tally.exists()
    with open(tally, "ab", buffering=0) as file:
        file.write(bytes(size // _BLOCK_BYTES))
        if is_counted and file.tell() * _BLOCK_BYTES <= most_saved:
            return False
        file.truncate(0)
    return True


def _on_disk(size: int) -> int:
    return ceil_div(size, _BLOCK_BYTES) * _BLOCK_BYTES


def _trim(folder: Path, limit: float, keep: Path) -> None:
    """Removes the entries that were used longest ago, until the rest fit into `limit` bytes."""
    entries = []
    for name in os.listdir(folder):
        path = folder / name
        with suppress(OSError):  # another process may be trimming too
            info = path.stat()
            if _ENTRY.fullmatch(name):
                entries.append((info.st_mtime_ns, _on_disk(info.st_size), path))
            elif _LEFT_BY_A_KILL.fullmatch(name) and info.st_mtime < time.time() - _DAY:
                path.unlink()
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total > limit and path != keep:
            _remove(path)
            total -= size


def _file(topic: str, name: str) -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "seqchunk", f"{topic}-{hash_key(name):016x}.npz")
