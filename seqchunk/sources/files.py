"""Items that lie in files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import NONE, FileTable, Locations
from seqchunk.core.layout import RAW, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources import scan
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.source import PLACEHOLDER, READ_ERRORS, Source
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob, shown
from seqchunk.storage.strings import Strings
from seqchunk.storage.tar import Member
from seqchunk.storage.urls import is_url

# _START is where the item's blob starts in its local file, or NONE if it lies on a server.
_COLUMNS = _OFFSET, _DECODER, _START, _SIZE, _CHANGED, _LAYOUT = range(6)
_TRIES_FOR_A_LAYOUT = 100


class Table(Protocol):
    """What lists the files."""

    @property
    def path(self) -> str: ...

    @property
    def entries(self) -> Sequence[str]: ...

    def where(self, row: int) -> str: ...


@dataclass(frozen=True)
class Scanned:
    """What an index keeps of some files, so that nothing has to be read to open them."""

    path: str
    entries: Sequence[str]
    headers: np.ndarray
    lengths: np.ndarray
    header_layouts: list[Layout]
    layouts: list[Layout]
    layout_of: np.ndarray

    def where(self, row: int) -> str:
        return self.path


class Files(Source):
    """With `lengths`, a header is read when its file is first needed, and must then agree."""

    def __init__(self, kind: Format, table: Table, root: str, lengths: np.ndarray | None) -> None:
        self._kind, self._table, self._root = kind, table, os.path.join(root, "")
        self._listed = Strings.of(table.entries)
        self.broken = {}
        if len(table.entries) and is_url(self._entry(0)):
            self.medium = "network"
        # A size of 0 marks a header that has not been read.
        self._headers = np.zeros((len(table.entries), len(_COLUMNS)), np.int64)
        self._found: list[Layout] = []
        self._numbers: dict[Layout, int] = {}
        # Once all headers are known, locating takes no Python work for each item.
        self._everywhere: Locations | None = None
        if lengths is not None and (first := self._first_header()):
            item, (frames, assumed, *_) = first
            self._assumed, self.lengths = assumed, lengths
            self.layouts, self.layout_of = [assumed], np.zeros(len(lengths), np.int32)
            # A table in the wrong unit could make sequences too short to be read at all.
            if frames != lengths[item]:
                self.broken[item], lengths[item] = _other_length(frames, lengths[item]), 0
        else:
            self._scan()

    @staticmethod
    def restored(kind: Format, scanned: Scanned) -> "Files":
        files = Files.__new__(Files)
        files._kind, files._table, files._root = kind, scanned, ""
        files._headers, files._found = scanned.headers, scanned.header_layouts
        files._listed = Strings.of(scanned.entries)
        files._everywhere, files.broken = None, {}
        files.lengths, files.layouts = scanned.lengths, scanned.layouts
        files.layout_of = scanned.layout_of
        files.medium = "network" if is_url(scanned.entries[0]) else "file"
        files.advice = "If the data was changed on purpose, run `seqchunk index` again."
        return files

    @property
    def format(self) -> Format:
        return self._kind

    def scanned(
        self, items: np.ndarray, number_of: Callable[[Layout], int]
    ) -> tuple[list[str], np.ndarray]:
        """The paths and the headers of these items, whose layouts get the given numbers."""
        headers = self._headers[items]
        headers[:, _LAYOUT] = np.array([*map(number_of, self._found)] or [0])[headers[:, _LAYOUT]]
        return self._entries(items), headers

    def _entry(self, item: int) -> str:
        return self._absolute(self._table.entries[item])

    def _entries(self, items: np.ndarray) -> list[str]:
        return list(map(self._absolute, self._listed.at(items)))

    def _absolute(self, entry: str) -> str:
        return entry if entry[0] == "/" or is_url(entry) else self._root + entry

    def where(self, item: int) -> str:
        path, listed = shown(self._entry(item)), shown(self._table.where(item))
        # The folder or tar that lists a file is named by the file's own path.
        is_plain = listed == shown(self._table.path) or path.startswith(listed)
        return path if is_plain else f"{path} ({listed})"

    def _scan(self) -> None:
        entries = [self._entry(item) for item in range(len(self._headers))]
        results = scan.SCANNER.get()(self._kind, entries, self._table.path)
        self.lengths = np.zeros(len(results), np.int64)
        for item, found in enumerate(results):
            if isinstance(found, str):
                self.broken[item] = found
            else:
                self.lengths[item] = found[0].frames
                self._remember(item, found)
        self.layouts = self._found[:] or [PLACEHOLDER]
        self.layout_of = self._headers[:, _LAYOUT].astype(np.int32)
        self._everywhere = self._locate(np.arange(len(results)))

    def _remember(self, item: int, found: scan.Found) -> None:
        header, version = found
        if header.layout not in self._numbers:
            self._found.append(header.layout)
            # Searched from the end, where another thread may have appended too.
            from_the_end = reversed(range(len(self._found)))
            self._numbers[header.layout] = next(
                n for n in from_the_end if self._found[n] == header.layout
            )
        path = self._kind.file_of(self._entry(item))
        member = Member.at(path)
        start = NONE if is_url(path) else member.start if member else 0
        layout = self._numbers[header.layout]
        self._headers[item] = header.offset, header.decoder, start, *version, layout

    def _first_header(self) -> tuple[int, Header] | None:
        for item in range(min(len(self._headers), _TRIES_FOR_A_LAYOUT)):
            try:
                return item, scan.probe(self._kind, self._entry(item), {}, {})[0]
            except READ_ERRORS as error:
                scan.raise_unless_bad_data(error, self.where(item))
        return None

    def _header(self, item: int) -> list[int]:
        if item in self.broken:
            raise Unreadable(self.broken[item])
        if not self._headers[item, _SIZE]:
            found = scan.probe(self._kind, self._entry(item), {}, {})
            (frames, layout, *_), first = found[0], self._assumed
            if frames != self.lengths[item]:
                raise Unreadable(_other_length(frames, self.lengths[item]))
            if replace(layout, access=first.access) != first:
                raise Unreadable(
                    f"with `lengths`, all files must be like the first ({_describe(first)}), but "
                    f"this one is {_describe(layout)}: remove `lengths`"
                )
            self._remember(item, found)
        return self._headers[item].tolist()

    def locations(self, items: np.ndarray) -> Locations:
        if self._everywhere:
            located = self._everywhere
        else:
            distinct, items = np.unique(items, return_inverse=True)
            located = self._locate(distinct)
        return Locations.in_files(located.files, located.file[items], located.offset[items])

    def _locate(self, items: np.ndarray) -> Locations:
        headers = self._headers[items]
        known = (headers[:, _SIZE] > 0) & (headers[:, _START] != NONE)
        is_raw = np.array([each.access == RAW for each in self._found] or [False])
        offset = headers[:, _START] + headers[:, _OFFSET]
        offset = np.where(known & is_raw[headers[:, _LAYOUT]], offset, NONE)
        paths = (Member.file_of(self._kind.file_of(x)) for x in self._entries(items[known]))
        files = FileTable.of(paths, headers[known, _SIZE], headers[known, _CHANGED])
        return Locations.in_files(files, np.where(known, np.cumsum(known) - 1, NONE), offset)

    def identity(self, item: int) -> int:
        entry = self._entry(item)
        with open_blob(self._kind.file_of(entry)) as blob:
            return blob.identity and hash_key(blob.identity, shown(entry), self._kind.cache_key)

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        header = self._header(item)
        entry, layout = self._entry(item), self._found[header[_LAYOUT]]
        with open_blob(self._kind.file_of(entry), Version(header[_SIZE], header[_CHANGED])) as blob:
            if layout.access == RAW:  # it lies on a server, or its header was read only now
                blob.read_into(out, header[_OFFSET] + start * layout.stored_bytes)
            else:
                found = Header(int(self.lengths[item]), layout, header[_OFFSET], header[_DECODER])
                self._kind.decode(entry, blob, found, start, out)


def _other_length(frames: int, listed: int) -> str:
    return (
        f"it has {frames} frames, but the lengths table says {listed}: correct the table, or "
        "remove `lengths`"
    )


def _describe(layout: Layout) -> str:
    rate = f" at {layout.rate} Hz" if layout.rate else ""
    return f"{layout.coding} frames of shape {layout.stored_shape}{rate}"
