"""Keeps what was costly to find out in the user's cache folder. Losing it costs only time."""

import fcntl
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk._util.atomic import replacing
from seqchunk._util.digests import hash_key
from seqchunk.storage.blob import Blob

NamedArrays = dict[str, np.ndarray]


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
                fcntl.lockf(file, fcntl.LOCK_SH)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def load(topic: str, name: str) -> NamedArrays:
    """Returns the saved arrays, or none if anything is wrong. The archive has checksums."""
    with suppress(Exception), open(_file(topic, name), "rb") as file, np.load(file) as saved:
        # A damaged directory can hide a member, so the first one counts them.
        if saved["_count"] == len(saved) - 1:
            return {key: saved[key] for key in saved if key != "_count"}
    return {}


def save(topic: str, name: str, arrays: Mapping[str, Any]) -> None:
    """Saves the arrays, or does nothing if the cache folder cannot be written."""
    path = _file(topic, name)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, open(draft, "wb") as file:
            np.savez(file, _count=len(arrays), **arrays)


def _file(topic: str, name: str) -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "seqchunk", f"{topic}-{hash_key(name):016x}.npz")
