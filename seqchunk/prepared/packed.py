"""The shards of raw frames that `seqchunk pack` wrote."""

import os
import zlib

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import FileTable, Locations
from seqchunk.prepared.stored import Stored, layouts_from_json
from seqchunk.sources.scan import for_each_file, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS, Source
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob, open_stream, shown
from seqchunk.storage.urls import is_url

CHECKED_BYTES = 2**20
"""Each stretch of a shard that is this long has a checksum."""


def shard_name(number: int) -> str:
    return f"{number:04}.raw"


def locate(sizes: np.ndarray, shard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items of so many bytes: where each starts in its shard, and the size of each shard."""
    if not np.isin(np.diff(shard, prepend=0), (0, 1)).all():
        raise ValueError("its shards are out of order")
    edges = np.concatenate([[0], np.cumsum(sizes)])
    shard_edges = edges[np.searchsorted(shard, np.arange(shard[-1] + 2))]
    return edges[:-1] - shard_edges[shard], np.diff(shard_edges)


def checksums_of(path: str) -> list[int]:
    with open_stream(path) as file:
        return [zlib.crc32(data) for data in iter(lambda: file.read(CHECKED_BYTES), b"")]


class Shards(Source):
    def __init__(self, folder: str, stored: Stored) -> None:
        columns, details = stored.columns, stored.details
        self.layouts = layouts_from_json(details["layouts"])
        self.lengths, self.layout_of = columns["lengths"], columns["layout"]
        self._shard, self.broken = columns["shard"], {}
        self._frame_bytes = np.array([each.stored_bytes for each in self.layouts])
        self._checksums = columns.get("checksums")
        if "offset" in columns:
            self._offset, sizes = columns["offset"], np.array(details["sizes"])
        else:  # version 1
            item_bytes = self.lengths * self._frame_bytes[self.layout_of]
            self._offset, sizes = locate(item_bytes, self._shard)
        self._paths = [os.path.join(folder, shard_name(number)) for number in range(len(sizes))]
        self.medium = "network" if is_url(folder) else "file"
        found = for_each_file(_version, self._paths, f"opening {shown(folder)}")
        stamps = [self._stamp(n, size, found[n]) for n, size in enumerate(sizes.tolist())]
        self._files = FileTable.of(self._paths, sizes, stamps)

    def _stamp(self, shard: int, size: int, found: Version | str) -> int:
        if isinstance(found, str):
            why = f"cannot read the shard ({found})"
        elif found.size != size:
            why = f"the shard has {found.size} bytes, but its index says {size}"
        else:
            return found.stamp
        lost = self._shard == shard
        self.broken |= dict.fromkeys(
            np.flatnonzero(lost).tolist(), f"{why}. Copy or pack it again."
        )
        self.lengths = np.where(lost, 0, self.lengths)
        return 0

    def where(self, item: int) -> str:
        return shown(self._paths[self._shard[item]])

    def locations(self, items: np.ndarray) -> Locations:
        if self.medium == "network":
            return Locations.nowhere(len(items))
        return Locations.in_files(self._files, self._shard[items], self._offset[items])

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        shard = self._shard[item]
        version = Version(int(self._files.sizes[shard]), int(self._files.times[shard]))
        with open_blob(self._paths[shard], version) as blob:
            blob.read_into(out, int(self._offset[item] + start * self.layout(item).stored_bytes))

    def identity(self, item: int) -> int:
        with open_blob(self._paths[self._shard[item]]) as blob:
            return blob.identity and hash_key(blob.identity, int(self._offset[item]))

    def damage(self) -> list[tuple[int, str]]:
        """For each stretch whose checksum is wrong, its first item and a message."""
        if self._checksums is None:
            return []
        found, edges = [], np.cumsum([0, *-(-self._files.sizes // CHECKED_BYTES)])
        for shard in range(len(self._paths)):
            expected = self._checksums[edges[shard] : edges[shard + 1]]
            first, stop = np.searchsorted(self._shard, (shard, shard + 1)).tolist()
            if first in self.broken:
                continue
            offsets, path = self._offset[first:stop], self._paths[shard]
            for number in np.flatnonzero(np.array(checksums_of(path)) != expected).tolist():
                start = number * CHECKED_BYTES
                ends = np.searchsorted(offsets, (start, start + CHECKED_BYTES - 1), "right") - 1
                text = (
                    f"{shown(path)}: the checksum from byte {start} on is wrong, so this sequence "
                    f"or one of the next {ends[1] - ends[0]} is damaged. Copy or pack it again."
                )
                found.append((first + int(ends[0]), text))
        return found


def _version(path: str) -> Version | str:
    """Or why it has none."""
    try:
        with open_blob(path) as blob:
            return blob.version
    except READ_ERRORS as error:
        raise_unless_bad_data(error, shown(path))
        return getattr(error, "strerror", None) or str(error)
