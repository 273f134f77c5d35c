"""The frames that a factory keeps from epoch to epoch. policy.py chooses them."""

from collections.abc import Mapping

import numpy as np

from seqchunk.batch.spans import Spans, for_items, stored_bytes
from seqchunk.catalog.streams import Stream
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.engine.buffers import Buffer, InBuffer, Load
from seqchunk.engine.policy import Demand, is_costly, what_to_keep
from seqchunk.plan.indices import offsets, stable_order, unroll
from seqchunk.sources.source import Source

# Local raw frames are loaded in large pages, to save system calls. Others in small ones, so that
# little is decoded or fetched that no chunk uses.
RAW_PAGE_BYTES, FETCHED_PAGE_BYTES, DECODED_PAGE_BYTES = 2**18, 2**11, 2**14
_Ends = tuple[np.ndarray, np.ndarray]


class _Pages:
    """A buffer with room for one stream's kept frames."""

    def __init__(self, source: Source, frames: np.ndarray) -> None:
        self.frames = frames
        self.page_frames = [_page_frames(source, layout) for layout in source.layouts]
        size = for_items(source, np.arange(len(frames)), self.page_frames)
        counts = -(-frames // size)
        self.first_page = offsets(counts)
        item, number = unroll(counts)
        start = number * size[item]
        count = np.minimum(frames[item] - start, size[item])
        self.is_costly = any(is_costly(source, layout) for layout in source.layouts)
        self.buffer = Buffer(source, Spans(item, start, count, count), at_once=not self.is_costly)
        self.offsets = self.buffer.offsets[self.first_page]
        """The byte at which each item starts."""

    def of(self, item: np.ndarray, start: np.ndarray, stop: np.ndarray) -> _Ends:
        """The first and the last page of these spans."""
        size, first = for_items(self.buffer.source, item, self.page_frames), self.first_page[item]
        return first + start // size, first + (stop - 1) // size


def _page_frames(source: Source, layout: Layout) -> int:
    if layout.access not in (RAW, SEEK):
        return 2**50  # it can only be decoded from its start
    if layout.access == SEEK:
        size = DECODED_PAGE_BYTES
    else:
        size = FETCHED_PAGE_BYTES if source.medium == "network" else RAW_PAGE_BYTES
    return max(1, size // layout.stored_bytes)


class Kept:
    """One stream's kept frames during one epoch, which loads or checks each of them once."""

    def __init__(self, pages: _Pages, read_all: bool) -> None:
        self._pages, self._buffer, self._read_all = pages, pages.buffer, read_all
        self._requested = pages.buffer.loaded.copy()
        self._unchecked = np.zeros(len(pages.frames), bool)
        self._unchecked[pages.buffer.pieces.item[self._requested]] = True

    def holds(self, spans: Spans) -> np.ndarray:
        return (spans.start + spans.count <= self._pages.frames.take(spans.item)) & (
            spans.count > 0
        )

    def request(self, spans: Spans, rows: np.ndarray) -> tuple[InBuffer, list[Load]]:
        """Where these spans lie, and the loads that no earlier rows of the epoch have asked for."""
        pages, buffer = self._pages, self._buffer
        offset = pages.offsets.take(spans.item)
        offset += spans.start * stored_bytes(buffer.source, spans.item)
        loads = self._checks(spans.item, rows)
        if not self._requested.all():
            if pages.is_costly:
                loads += self._loads(*self._blocks(spans, rows))
            else:
                loads += self._loads(
                    *pages.of(spans.item, spans.start, spans.start + spans.count), rows
                )
        return InBuffer(buffer, rows, offset, spans), loads

    def _checks(self, items: np.ndarray, rows: np.ndarray) -> list[Load]:
        new = self._unchecked.take(items)
        if not new.any():
            return []
        items, first = np.unique(items[new], return_index=True)
        self._unchecked[items] = False
        return self._buffer.checks(items, rows[new][first])

    def _blocks(self, spans: Spans, rows: np.ndarray) -> list[np.ndarray]:
        """Neighbours are decoded as one: each block's first and last page, and its first row."""
        blocks, block = spans.blocks(0)
        row = rows[np.unique(block, return_index=True)[1]]
        start, stop = blocks.start, blocks.start + blocks.count
        if self._read_all:
            # Later epochs will want the ends that this grid misses, and one decode is cheaper.
            length, width = self._pages.frames[blocks.item], spans.width.max()
            start = np.where(start < width, 0, start)
            stop = np.where(length - stop < width, length, stop)
        order = stable_order(row)
        return [each[order] for each in (*self._pages.of(blocks.item, start, stop), row)]

    def _loads(self, first: np.ndarray, last: np.ndarray, row: np.ndarray) -> list[Load]:
        """Each page that is still lacking is loaded for the earliest row that wants it."""
        wanting, number = unroll(last - first + 1)
        page = first[wanting] + number
        new = ~self._requested[page]
        page, earliest = np.unique(page[new], return_index=True)
        if not len(page):
            return []
        self._requested[page] = True
        row, item = row[wanting[new][earliest]], self._buffer.pieces.item[page]
        ends = (np.diff(page) != 1) | (np.diff(row) != 0) | (np.diff(item) != 0)
        opens, closes = np.append(True, ends), np.append(ends, True)
        return self._buffer.loads(page[opens], page[closes] + 1, row[opens])


class Cache:
    """A pickle of it is empty."""

    def __init__(self, streams: Mapping[str, Stream], memory: int) -> None:
        self._streams, self._memory = streams, memory
        self._demand: Demand | None = None
        self._pages: dict[str, _Pages] = {}

    def __reduce__(self) -> tuple[type, tuple[Mapping[str, Stream], int]]:
        return Cache, (self._streams, self._memory)

    def begin_epoch(self, demand: Demand) -> tuple[dict[str, Kept], int]:
        """Each stream's kept frames, and the memory that is left for windows."""
        # The first demand may have been that of a resumed epoch's last few batches.
        if self._demand is None or demand.window_bytes > 2 * self._demand.window_bytes:
            frames = what_to_keep(self._streams, self._memory, demand).frames
            self._pages = {name: self._pages_for(name, frames[name]) for name in frames}
            self._demand = demand
        pages = self._pages
        left = max(self._memory - sum(each.buffer.memory.nbytes for each in pages.values()), 0)
        return {name: Kept(each, demand.read_all) for name, each in pages.items()}, left

    def _pages_for(self, name: str, frames: np.ndarray) -> _Pages:
        old = self._pages.get(name)
        if old and np.array_equal(old.frames, frames):
            return old
        return _Pages(self._streams[name].source, frames)
