"""Where many local files and tar members lie, and what `stat` says of them, as columns."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqchunk._util.threads import Walker
from seqchunk.core.probes import FACTS, PLACE, stat_files
from seqchunk.storage import blob
from seqchunk.storage.tar import Member

FILES_IN_FLIGHT = 32
"""Their threads need no GIL, so they cost little where the storage is quick."""

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class LocalBlobs:
    """Some blobs of this machine, with a row for each."""

    files: list[str]
    """The path of each one's file, which for a member is its tar."""
    places: np.ndarray
    """The `PLACE` of each. Its size is 0 unless a regular file was seen."""
    identities: np.ndarray
    """A hash that changes with the file, or 0 if it was not seen or could yet change unseen."""

    @staticmethod
    def at(paths: list[str], title: str) -> "LocalBlobs":
        """Looks at the files of these paths, and opens none. `title` is for the progress bar."""
        files = paths.copy()
        member_rows = []
        member_places = []
        for row, path in enumerate(paths):
            if "::" in path and (member := Member.at(path)):
                files[row] = member.tar
                member_rows.append(row)
                member_places.append((member.start, member.size, *member.version))
        began = time.time_ns()
        facts = facts_of(files, title)
        identities = _identities(facts, began, time.time_ns())

        places = np.zeros(len(paths), PLACE)
        places["size"] = places["file_size"] = facts["size"]
        places["file_time"] = facts["modified"]
        try:
            places[member_rows] = np.array(member_places, PLACE)
        except OverflowError:  # no listing of a tar gives such a path
            places[member_rows] = 0
        places["size"][facts["size"] == 0] = 0
        return LocalBlobs(files, places, np.where(places["size"] > 0, identities, 0))


def facts_of(files: Sequence[str], title: str) -> np.ndarray:
    """Returns the `FACTS` of each file. One that is named many times is asked about once."""
    distinct = list(dict.fromkeys(files))
    facts = np.zeros(len(distinct), FACTS)

    def stat_some(first: int, stop: int) -> int:
        some_facts = stat_files(distinct[first:stop])
        facts[first : first + len(some_facts)] = some_facts
        return len(some_facts)

    Walker(title, len(distinct), "file", FILES_IN_FLIGHT).cover(stat_some)
    if len(distinct) == len(files):
        return facts
    number_of = {file: number for number, file in enumerate(distinct)}
    return facts[[number_of[file] for file in files]]


def _identities(facts: np.ndarray, began: int, ended: int) -> np.ndarray:
    """Hashes the facts of files that were seen between two times, given in ns."""
    hashes = np.zeros(len(facts), np.uint64)
    for name in ("size", "modified", "changed", "inode"):
        hashes = (hashes ^ facts[name].astype(np.uint64)) * _MIXER
        hashes ^= hashes >> np.uint64(32)
    changed = facts["changed"]
    tick = np.where(changed % 10**9, blob.FRESH_NS, blob.FRESH_NS_IN_WHOLE_SECONDS)
    is_fresh = (began - tick < changed) & (changed < ended + tick)
    return np.where(is_fresh, 0, hashes.view(np.int64))
