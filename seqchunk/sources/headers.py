"""The headers of many files: holding them, and reading them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from seqchunk._util.digests import hash_texts
from seqchunk._util.threads import Walker
from seqchunk.core.extents import NONE
from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.header_cache import CACHE_TOPIC, RECORD, HeaderCache
from seqchunk.sources.scan import for_each_header, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS, reason
from seqchunk.storage import cache
from seqchunk.storage.blob import Blob, Version
from seqchunk.storage.local_blobs import FILES_IN_FLIGHT, LocalBlobs
from seqchunk.storage.paths import existing_folder, open_blob, real_path, shown
from seqchunk.storage.remote import is_url
from seqchunk.storage.tar import Member

FEWEST_FOR_THE_CORE = 8
"""Fewer files gain nothing from the core. In Python, a test can inject a fault by `os.open`."""

# The fields of a row of `Headers.rows`. An index stores them in this order.
OFFSET = 0  # where the frames start in the blob
DECODER = 1
BLOB_START = 2  # where the blob starts in its local file, or NONE if it lies on a server
SIZE = 3  # of the file; 0 marks a header that has not been read
STAMP = 4
LAYOUT = 5  # a place in `Headers.layouts`
FIELD_COUNT = 6


@dataclass
class Headers:
    """The headers of some files, as columns with a row for each file.

    An open corpus, the work folder of `seqchunk index` and a finished index all hold them so.
    """

    frames: np.ndarray
    rows: np.ndarray
    """For each file, the fields from `OFFSET` to `LAYOUT`."""
    layouts: list[Layout] = field(default_factory=list)
    """The distinct layouts, in the order in which they were met."""
    broken: dict[int, str] = field(default_factory=dict)
    """The files whose header cannot be read, and why."""
    _layout_numbers: dict[Layout, int] = field(default_factory=dict)

    @staticmethod
    def unread(count: int) -> "Headers":
        return Headers(np.zeros(count, np.int64), np.zeros((count, FIELD_COUNT), np.int64))

    @staticmethod
    def concat(blocks: Sequence["Headers"]) -> "Headers":
        """Lays blocks of headers end to end, as if they had been read in one go."""
        whole = Headers.unread(sum(len(block.frames) for block in blocks))
        first = 0
        for block in blocks:
            stop = first + len(block.frames)
            whole.frames[first:stop] = block.frames
            whole.rows[first:stop] = block.renumbered(whole._layout_number)
            for row, why in block.broken.items():
                whole.rows[first + row] = 0
                whole.broken[first + row] = why
            first = stop
        return whole

    def take(self, rows: np.ndarray) -> "Headers":
        """Returns the headers of these files. It keeps all layouts, and marks no file as broken."""
        return replace(self, frames=self.frames[rows], rows=self.rows[rows], broken={})

    def renumbered(self, number_of: Callable[[Layout], int]) -> np.ndarray:
        """Returns a copy of `rows` in which each layout has the number that `number_of` gives."""
        numbers = [number_of(layout) for layout in self.layouts]
        rows = self.rows.copy()
        if numbers:
            rows[:, LAYOUT] = np.array(numbers)[rows[:, LAYOUT]]
        return rows

    def get(self, row: int) -> tuple[Header, Version] | None:
        """Returns a file's header and the version that it was read from, or None if it has none."""
        offset, decoder, _, size, stamp, layout = self.rows[row].tolist()
        if not size:
            return None
        header = Header(int(self.frames[row]), self.layouts[layout], offset, decoder)
        return header, Version(size, stamp)

    def put(self, row: int, path: str, header: Header, version: Version) -> None:
        """Enters the header of the file or tar member at `path`. Threads may call it at once."""
        if is_url(path):
            blob_start = NONE
        else:
            member = Member.at(path)
            blob_start = member.start if member else 0
        layout = self._layout_number(header.layout)
        self.frames[row] = header.frames
        self.rows[row] = header.offset, header.decoder, blob_start, *version, layout

    def put_local(
        self, rows: np.ndarray, places: np.ndarray, records: np.ndarray, layouts: Sequence[Layout]
    ) -> None:
        """Does what `put` does for many local blobs, given the `PLACE` and `RECORD` of each."""
        numbers = np.array([self._layout_number(layout) for layout in layouts], np.int64)
        fields = np.empty((len(rows), FIELD_COUNT), np.int64)
        fields[:, OFFSET] = records["offset"]
        fields[:, DECODER] = records["decoder"]
        fields[:, BLOB_START] = places["start"]
        fields[:, SIZE] = places["file_size"]
        fields[:, STAMP] = places["file_time"]
        fields[:, LAYOUT] = numbers[records["layout"]]
        self.frames[rows] = records["frames"]
        self.rows[rows] = fields

    def sort_layouts(self) -> None:
        """Keeps the layouts that files have, in those files' order, which no thread can change."""
        is_read = self.rows[:, SIZE] > 0
        old_numbers = self.rows[is_read, LAYOUT]
        used, first_rows = np.unique(old_numbers, return_index=True)
        layouts = self.layouts
        self.layouts = []
        self._layout_numbers = {}
        new_numbers = np.zeros(len(layouts), np.int64)
        for number in used[first_rows.argsort()].tolist():
            new_numbers[number] = self._layout_number(layouts[number])
        self.rows[is_read, LAYOUT] = new_numbers[old_numbers]

    def _layout_number(self, layout: Layout) -> int:
        number = self._layout_numbers.get(layout)
        if number is None:
            self.layouts.append(layout)
            # It is searched from the end, where another thread may have appended too.
            number = len(self.layouts) - 1
            while self.layouts[number] != layout:
                number -= 1
            self._layout_numbers[layout] = number
        return number


HeaderReader = Callable[[Format, list[str], str], Headers]
"""A function like `read_headers`. `seqchunk index` has one that shares the work among ranks."""


def read_headers(file_format: Format, entries: list[str], manifest_path: str) -> Headers:
    """Returns the headers of these files. The user's cache has a file of them for each manifest."""
    cache_name = f"{file_format.cache_key} {real_path(manifest_path)}"
    keys = hash_texts(_through_real_folder(manifest_path, entries)).view(np.int64)
    name = os.path.basename(shown(manifest_path))
    cached = HeaderCache(cache_name)
    if len(cached) >= len(entries):
        return _Scan(file_format, entries, keys, cached, name).run()
    del cached  # it is loaded again after the wait, and may be large
    # Ranks open a corpus at the same time. Those that read other files of it need not wait.
    with cache.one_process_first(CACHE_TOPIC, f"{cache_name} {keys[0]} {keys[-1]}"):
        return _Scan(file_format, entries, keys, HeaderCache(cache_name), name).run()


def _through_real_folder(manifest_path: str, entries: list[str]) -> list[str]:
    """Follows the links to the manifest's folder, so that the cache is found by any path to it."""
    if is_url(manifest_path):
        return entries
    folder = os.path.join(existing_folder(manifest_path), "")
    real_folder = os.path.join(real_path(folder), "")
    if not folder or real_folder == folder:
        return entries
    return [
        real_folder + entry[len(folder) :] if entry.startswith(folder) else entry
        for entry in entries
    ]


def read_header(file_format: Format, entry: str) -> tuple[Header, Version]:
    """Returns one file's header and version."""
    with open_blob(file_format.file_of(entry)) as blob:
        return _probe(file_format, entry, blob), blob.version


def _probe(file_format: Format, entry: str, blob: Blob) -> Header:
    if blob.size == 0:
        raise Unreadable("the file is empty")
    header = file_format.probe(entry, blob)
    return header._replace(layout=_shared(header.layout))


@lru_cache(256)
def _shared(layout: Layout) -> Layout:
    """Returns one object for equal layouts, where a million files would hold one each."""
    return layout


class _Scan:
    """Reads the headers of some files, each in the quickest way that suits it.

    Those of local files come from the cache, or else from the core if they are plain. The format's
    probe takes the rest one by one, and it alone finds a file broken.
    """

    def __init__(
        self,
        file_format: Format,
        entries: list[str],
        keys: np.ndarray,
        cached: HeaderCache,
        name: str,
    ) -> None:
        self._format = file_format
        self._entries = entries
        self._paths = list(map(file_format.file_of, entries))
        self._cached = cached
        self._name = name
        self._title = f"reading the headers of {name}"
        self._headers = Headers.unread(len(entries))
        self._keys = keys
        self._records = cached.look_up(self._keys)
        self._identities = np.zeros(len(entries), np.int64)
        # Many entries may lie in one archive or Parquet file, and a server is asked about it once.
        self._versions: dict[str, Version] = {}

    def run(self) -> Headers:
        try:
            self._read_local()
            self._read_rest()
        finally:
            # This is done after an interruption too, so that a long scan goes on where it stopped.
            self._save()
        self._headers.sort_layouts()
        self._headers.broken = dict(sorted(self._headers.broken.items()))
        return self._headers

    def _read_local(self) -> None:
        # An empty path names no file, and so stands in for one that lies on a server.
        paths = ["" if "://" in path and is_url(path) else path for path in self._paths]
        blobs = LocalBlobs.at(paths, f"looking at the files of {self._name}")
        self._identities = blobs.identities
        is_known = (blobs.identities != 0) & (blobs.identities == self._records["identity"])
        rows = np.flatnonzero(is_known)
        self._headers.put_local(rows, blobs.places[rows], self._records[rows], self._cached.layouts)
        unread = np.flatnonzero(~is_known & (blobs.places["size"] > 0)).tolist()
        suffixes = self._format.plain_suffixes
        if suffixes and len(unread) >= FEWEST_FOR_THE_CORE:
            self._read_plain(blobs, [n for n in unread if paths[n].lower().endswith(suffixes)])

    def _read_plain(self, blobs: LocalBlobs, rows: list[int]) -> None:
        def read_some(first: int, stop: int) -> int:
            some_rows = np.array(rows[first:stop])
            files = [blobs.files[row] for row in rows[first:stop]]
            plain = self._format.probe_plain(files, blobs.places[some_rows])
            records = np.zeros(len(plain.frames), RECORD)
            records["frames"] = plain.frames
            records["layout"] = plain.layout_of
            records["offset"] = plain.offsets
            records["decoder"] = plain.decoder
            passed = np.flatnonzero(plain.layout_of != NONE)
            read = some_rows[passed]
            self._headers.put_local(read, blobs.places[read], records[passed], plain.layouts)
            return len(records)

        Walker(self._title, len(rows), "file", FILES_IN_FLIGHT).cover(read_some)

    def _read_rest(self) -> None:
        rows = np.flatnonzero(self._headers.rows[:, SIZE] == 0).tolist()
        if rows:
            for_each_header(self._read_one, rows, self._title, is_url(self._paths[rows[0]]))

    def _read_one(self, row: int) -> None:
        entry = self._entries[row]
        path = self._paths[row]
        is_remote = is_url(path)
        try:
            with open_blob(path, self._versions.get(path)) as blob:
                header = None
                if is_remote:
                    self._identities[row] = blob.identity
                    header = self._cached_header(row, blob.identity)
                header = header or _probe(self._format, entry, blob)
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(entry))
            self._headers.broken[row] = reason(error)
            return
        if is_remote and path != entry:
            self._versions[path] = blob.version
        self._headers.put(row, path, header, blob.version)

    def _cached_header(self, row: int, identity: int) -> Header | None:
        _, known_identity, frames, layout, offset, decoder = self._records[row].tolist()
        if not identity or identity != known_identity:
            return None
        return Header(frames, self._cached.layouts[layout], offset, decoder)

    def _save(self) -> None:
        """Adds the new headers to the cache.

        A file may have changed after its identity was taken, but then it never has that one again.
        """
        headers = self._headers
        is_new = (self._identities != 0) & (self._identities != self._records["identity"])
        rows = np.flatnonzero(is_new & (headers.rows[:, SIZE] > 0))
        records = np.empty(len(rows), RECORD)
        records["key"] = self._keys[rows]
        records["identity"] = self._identities[rows]
        records["frames"] = headers.frames[rows]
        records["layout"] = headers.rows[rows, LAYOUT]
        records["offset"] = headers.rows[rows, OFFSET]
        records["decoder"] = headers.rows[rows, DECODER]
        self._cached.save_with(records, headers.layouts)
