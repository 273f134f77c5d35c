"""Looks at many local files without the GIL: at their sizes and times, plain headers and tars.

A call for many paths returns after a short while however slow the storage is, so that its caller
can show progress and be interrupted. It then has rows only for the first, one at least.
"""

import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from seqchunk.core import fill

SECONDS_OF_A_CALL = 0.05
_AT_FILES, _AT_HEADERS, _AT_TARS = range(3)

# These are the fields of `Facts`, a `Probe` and a `Listing` in c/probe.h. Times are in ns.
FACTS = np.dtype([(name, np.int64) for name in ("size", "modified", "changed", "inode")])
_PLACE = ("start", "size", "file_size", "file_time")
_HEADER = ("coding", "bits", "channels", "rate", "frames", "offset")
PLACE = np.dtype([(name, np.int64) for name in _PLACE])
"""Where a recording lies in its file, and the version that the file must have."""
_PROBE = np.dtype([(name, np.int64) for name in (*_PLACE, *_HEADER)])
_WALK = ("file_size", "file_time", "position", "is_plain", "has_ended", "count", "name_bytes")
_LISTING = np.dtype(
    [*((name, np.int64) for name in _WALK), ("spans", np.int64, (256, 2)), ("names", "u1", 2**15)]
)

# A coding is given by the number that WAV files have for it.
NOT_PLAIN = 0
PCM = 1
FLOAT = 3
ALAW = 6
ULAW = 7
FLAC = 0xF1AC


def stat_files(paths: Sequence[str]) -> np.ndarray:
    """Returns `FACTS` of the first paths. They are 0 unless a regular file was seen there."""
    facts = np.zeros(len(paths), FACTS)
    if fill.compiled:
        return facts[: _look(_AT_FILES, paths, facts)]
    deadline = time.monotonic() + SECONDS_OF_A_CALL
    for row, path in enumerate(paths):
        with suppress(OSError, ValueError, OverflowError):
            info = os.stat(path)
            if stat.S_ISREG(info.st_mode):
                inode = np.uint64(info.st_ino).view(np.int64)
                times = np.array([info.st_mtime_ns, info.st_ctime_ns], np.int64)
                facts[row] = (info.st_size, *times, inode)
        if time.monotonic() >= deadline:
            return facts[: row + 1]
    return facts


def probe_audio(paths: Sequence[str], places: np.ndarray) -> np.ndarray:
    """Returns the headers of the first recordings, with the fields of `_HEADER`.

    The coding is `NOT_PLAIN` unless it is a plain WAV or FLAC file: see Note [Plain files]. The
    twin of this is the probe in Python, so without the compiled core no file is plain.
    """
    probes = np.zeros(len(paths), _PROBE)
    if not fill.compiled:
        return probes
    for name in _PLACE:
        probes[name] = places[name]
    return probes[: _look(_AT_HEADERS, paths, probes)]


class TarListing(NamedTuple):
    """The files in a tar."""

    names: list[str]
    spans: np.ndarray
    """The start and the size of each."""
    end: int
    """The byte at which a header would come after the last member."""


def list_tar(path: str, size: int, stamp: int) -> TarListing | None:
    """Lists a local tar of this version, or returns None unless it is plain: `tarfile` is the twin.

    A plain one holds only files and folders, with the headers that tar and Python usually write.
    """
    # A name in a pax record is UTF-8, and any other has the encoding of the system.
    if not fill.compiled or sys.getfilesystemencoding() != "utf-8":
        return None
    rows = np.zeros(1, _LISTING)
    listing = rows[0]
    listing["file_size"] = size
    listing["file_time"] = stamp
    names: list[str] = []
    spans = []
    while not listing["has_ended"]:
        _look(_AT_TARS, [path], rows)
        if not listing["is_plain"]:
            return None
        names += os.fsdecode(listing["names"][: listing["name_bytes"]].tobytes()).split("\0")[:-1]
        spans.append(listing["spans"][: listing["count"]].copy())
    if not names:
        return None
    return TarListing(names, np.concatenate(spans), int(listing["position"]))


def _look(look: int, paths: Sequence[str], rows: np.ndarray) -> int:
    """Has the core fill in a row for each of the first paths, and returns how many those are."""
    return fill.compiled.look_at_files(look, _encoded(paths), rows, SECONDS_OF_A_CALL)


def _encoded(paths: Sequence[str]) -> bytes:
    """Returns the paths, each with a zero byte after it. One that no file can have is empty."""
    with suppress(UnicodeError):
        encoded = os.fsencode("\0".join([*paths, ""]))
        if encoded.count(0) == len(paths):
            return encoded
    if len(paths) == 1:
        return b"\0"
    return b"".join(_encoded([path]) for path in paths)
