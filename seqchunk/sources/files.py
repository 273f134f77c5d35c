"""Items that lie in files."""

import os
from dataclasses import replace

import numpy as np

from seqchunk.sources import scan
from seqchunk.sources.base import PLACEHOLDER, READ_ERRORS, Source
from seqchunk.sources.descriptors import OpenFiles
from seqchunk.sources.formats import Format, Header, read_into
from seqchunk.sources.layout import RAW, Layout, Unreadable
from seqchunk.sources.tables import Table

_OFFSET, _SIZE, _CHANGED, _LAYOUT = range(4)
_TRIES_FOR_A_LAYOUT = 100


class Files(Source):
    """With `lengths`, a header is read when its file is first needed, and must then agree."""

    def __init__(self, kind: Format, table: Table, root: str, lengths: np.ndarray | None) -> None:
        self._kind, self._table, self._root = kind, table, os.path.join(root, "")
        self.broken = {}
        # A size of 0 marks a header that has not been read.
        self._headers = np.zeros((len(table.ids), 4), np.int64)
        self._found: list[Layout] = []
        self._numbers: dict[Layout, int] = {}
        if lengths is not None and (first := self._first_header()):
            item, (frames, assumed, _) = first
            self._assumed, self.lengths = assumed, lengths
            self.layouts, self.layout_of = [assumed], np.zeros(len(lengths), np.int32)
            # A table in the wrong unit could make sequences too short to be read at all.
            if frames != lengths[item]:
                self.broken[item], lengths[item] = _other_length(frames, lengths[item]), 0
        else:
            self._scan()

    def _entry(self, item: int) -> str:
        entry = self._table.entries[item]
        return entry if entry[0] == "/" else self._root + entry

    def where(self, item: int) -> str:
        listed = f" ({self._table.where(item)})" if self._table.lines else ""
        return self._entry(item) + listed

    def _scan(self) -> None:
        entries = [self._entry(item) for item in range(len(self._headers))]
        results = scan.scan(self._kind, entries, self._table.path)
        self.lengths = np.zeros(len(results), np.int64)
        for item, found in enumerate(results):
            if isinstance(found, str):
                self.broken[item] = found
            else:
                self.lengths[item] = found[0].frames
                self._remember(item, found)
        self.layouts = self._found[:] or [PLACEHOLDER]
        self.layout_of = self._headers[:, _LAYOUT].astype(np.int32)

    def _remember(self, item: int, found: scan.Found) -> None:
        header, size, changed = found
        if header.layout not in self._numbers:
            self._found.append(header.layout)
            # Searched from the end, where another thread may have appended too.
            places = reversed(range(len(self._found)))
            self._numbers[header.layout] = next(
                n for n in places if self._found[n] == header.layout
            )
        self._headers[item] = header.offset, size, changed, self._numbers[header.layout]

    def _first_header(self) -> tuple[int, Header] | None:
        for item in range(min(len(self._headers), _TRIES_FOR_A_LAYOUT)):
            try:
                return item, scan.probe(self._kind, self._entry(item), {})[0][0]
            except READ_ERRORS:
                continue
        return None

    def _header(self, item: int) -> list[int]:
        if item in self.broken:
            raise Unreadable(self.broken[item])
        if not self._headers[item, _SIZE]:
            found, _ = scan.probe(self._kind, self._entry(item), {})
            (frames, layout, _), first = found[0], self._assumed
            if frames != self.lengths[item]:
                raise Unreadable(_other_length(frames, self.lengths[item]))
            if replace(layout, access=first.access) != first:
                raise Unreadable(
                    f"with `lengths`, all files must be like the first ({_describe(first)}), but "
                    f"this one is {_describe(layout)}: remove `lengths`"
                )
            self._remember(item, found)
        return self._headers[item].tolist()

    def read(self, item: int, start: int, out: np.ndarray) -> None:
        self._read(item, self._header(item), start, out)

    def read_rows(
        self,
        items: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        out: np.ndarray,
        files: OpenFiles,
    ) -> None:
        """The hottest loop. What is not a raw span of an unchanged file is left to `read`."""
        memory, place, row_bytes = out.reshape(-1).view(np.uint8).data, 0, out.strides[0]
        frame_bytes, headers = row_bytes // out.shape[1], self._headers.take(items, 0).tolist()
        rows = zip(items.tolist(), headers, starts.tolist(), counts.tolist(), strict=True)
        for item, (offset, size, changed, layout), start, count in rows:
            done, wanted = None, count * frame_bytes
            if size and self._found[layout].access == RAW:
                fd = files.take(path := self._kind.file_of(self._entry(item)))
                try:
                    info = os.fstat(fd)
                    # A file that was removed or replaced while open has no link left.
                    if info.st_size == size and info.st_mtime_ns == changed and info.st_nlink:
                        row = memory[place : place + wanted]
                        done = os.preadv(fd, (row,), offset + start * frame_bytes)
                finally:
                    files.give_back(path, fd)
            if done != wanted:
                self.read(item, start, out[place // row_bytes, :count])
            place += row_bytes

    def _read(self, item: int, header: list[int], start: int, out: np.ndarray) -> None:
        entry, layout = self._entry(item), self._found[header[_LAYOUT]]
        fd = os.open(self._kind.file_of(entry), os.O_RDONLY)
        try:
            _compare(os.fstat(fd), header)
            if layout.access == RAW:
                read_into(fd, out, header[_OFFSET] + start * layout.stored_bytes)
            else:
                found = Header(int(self.lengths[item]), layout, header[_OFFSET])
                self._kind.decode(entry, fd, found, start, out)
        finally:
            os.close(fd)

    def check_unchanged(self, item: int) -> None:
        _compare(os.stat(self._kind.file_of(self._entry(item))), self._header(item))


def _compare(info: os.stat_result, header: list[int]) -> None:
    if info.st_size != header[_SIZE] or info.st_mtime_ns != header[_CHANGED]:
        raise Unreadable(
            f"the file has changed since its header was read (it had {header[_SIZE]} bytes, and "
            f"has {info.st_size}). Open the corpus again once the data is final."
        )


def _other_length(frames: int, listed: int) -> str:
    return (
        f"it has {frames} frames, but the lengths table says {listed}: correct the table, or "
        "remove `lengths`"
    )


def _describe(layout: Layout) -> str:
    rate = f" at {layout.rate} Hz" if layout.rate else ""
    return f"{layout.coding} frames of shape {layout.stored_shape}{rate}"
