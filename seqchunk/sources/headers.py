"""The headers of many files: holding them, reading them, and remembering them between runs."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import NONE
from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.scan import for_each_file, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS, reason
from seqchunk.storage import cache
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob, shown
from seqchunk.storage.remote import is_url
from seqchunk.storage.tar import Member

CACHE_TOPIC = "headers-4"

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
    cache_name = f"{file_format.cache_key} {manifest_path}"
    title = f"reading the headers of {os.path.basename(shown(manifest_path))}"
    cached = _CachedHeaders(cache_name)
    if len(cached) >= len(entries):
        return _read_all(file_format, entries, cached, title)
    del cached  # it is loaded again after the wait, and may be large
    # Ranks open a corpus at the same time. Those that read other files of it need not wait.
    with cache.one_process_first(CACHE_TOPIC, f"{cache_name} {entries[0]} {entries[-1]}"):
        return _read_all(file_format, entries, _CachedHeaders(cache_name), title)


def read_header(
    file_format: Format,
    entry: str,
    version: Version | None = None,
    cached: "_CachedHeaders | None" = None,
) -> tuple[Header, Version]:
    """Returns one file's header and version. Giving its `version` spares a server one request."""
    with open_blob(file_format.file_of(entry), version) as blob:
        if blob.size == 0:
            raise Unreadable("the file is empty")
        key = hash_key(entry)
        if cached is not None and (header := cached.get(key, blob.identity)):
            return header, blob.version
        header = file_format.probe(entry, blob)
        header = header._replace(layout=_shared(header.layout))
        if cached is not None:
            cached.put(key, blob.identity, header)
        return header, blob.version


@lru_cache(256)
def _shared(layout: Layout) -> Layout:
    """Returns one object for equal layouts, where a million files would hold one each."""
    return layout


def _read_all(
    file_format: Format, entries: list[str], cached: "_CachedHeaders", title: str
) -> Headers:
    # Many entries may lie in one archive or Parquet file, and a server is asked about it only once.
    versions: dict[str, Version] = {}

    def header_or_reason(entry: str) -> tuple[Header, Version] | str:
        path = file_format.file_of(entry)
        try:
            header, version = read_header(file_format, entry, versions.get(path), cached)
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(entry))
            return reason(error)
        if path != entry and is_url(path):
            versions[path] = version
        return header, version

    try:
        results = for_each_file(header_or_reason, entries, title)
    finally:
        # This is done after an interruption too, so that a long scan goes on where it stopped.
        cached.save()
    # They are entered in order, so that the layouts' numbers do not depend on the threads.
    headers = Headers.unread(len(entries))
    for row, result in enumerate(results):
        if isinstance(result, str):
            headers.broken[row] = result
        else:
            headers.put(row, file_format.file_of(entries[row]), *result)
    return headers


class _CachedHeaders:
    """One file of the user's cache. A header in it counts while its blob has the same identity."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._has_changed = False
        # The key is the hash of an entry, and the value is its blob's identity and its header.
        self._known: dict[int, tuple[int, Header]] = {}
        saved = cache.load(CACHE_TOPIC, name)
        if not saved:
            return
        layouts = layouts_from_fields(json.loads(saved["layouts"].item()))
        for key, identity, frames, layout, offset, decoder in saved["headers"].tolist():
            self._known[key] = identity, Header(frames, layouts[layout], offset, decoder)

    def __len__(self) -> int:
        return len(self._known)

    def get(self, key: int, identity: int) -> Header | None:
        known_identity, header = self._known.get(key, (0, None))
        return header if known_identity == identity else None

    def put(self, key: int, identity: int, header: Header) -> None:
        if identity:
            self._known[key] = identity, header
            self._has_changed = True

    def save(self) -> None:
        if not self._has_changed:
            return
        layout_numbers: dict[Layout, int] = {}
        rows = []
        for key, (identity, header) in self._known.copy().items():
            layout = layout_numbers.setdefault(header.layout, len(layout_numbers))
            rows.append((key, identity, header.frames, layout, header.offset, header.decoder))
        layouts = json.dumps(layouts_as_fields(layout_numbers))
        arrays = {"headers": np.array(rows, np.int64), "layouts": np.array(layouts)}
        cache.save(CACHE_TOPIC, self._name, arrays)


def layouts_as_fields(layouts: Iterable[Layout]) -> list[tuple[Any, ...]]:
    """Returns the layouts of headers in a form that JSON can hold."""
    return [astuple(layout) for layout in layouts]


def layouts_from_fields(written: list[list[Any]]) -> list[Layout]:
    """Undoes `layouts_as_fields`, after JSON has made a list of each tuple."""
    return [Layout(coding, tuple(shape), *rest) for coding, shape, *rest in written]
