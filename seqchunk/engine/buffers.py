"""Stored frames in memory, loaded block by block before the batches that need them.

The cache and the windows both hold their frames in a `Buffer`: see Note [Prefetch windows].

There is no lock. An epoch decides in one thread who loads which block, and a block is marked only
once it is whole. So neither Ctrl-C nor a fork can leave one half-claimed.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqchunk._util.ranges import numbers_in
from seqchunk.batch.assembly import Spans
from seqchunk.plan.indices import offsets, run_edges, unroll
from seqchunk.sources.source import Source

ALIGNMENT = 16
# From this size on, a buffer is mapped, so that it takes room only where it is touched, and gives
# all of it back when it is freed.
MAPPED_BYTES = 2**22
HUGE_PAGE_BYTES = 2**21


def for_items(source: Source, items: np.ndarray, of_layouts: Sequence[int]) -> np.ndarray:
    """Returns for each item the entry of `of_layouts` that belongs to the item's layout."""
    if len(set(of_layouts)) == 1:
        return np.broadcast_to(of_layouts[0], items.shape)
    return np.array(of_layouts)[source.layout_of[items]]


def stored_bytes(source: Source, items: np.ndarray) -> np.ndarray:
    """Returns for each item the bytes that one of its frames takes in storage."""
    return for_items(source, items, [layout.stored_bytes for layout in source.layouts])


def _mapped(size: int, is_dense: bool) -> np.ndarray:
    if not is_dense:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    # Touching small pages costs half as much as decoding FLAC into them. Huge ones are five times
    # cheaper, but each block that is touched takes up 2 MiB. Only Linux has them.
    memory = mmap.mmap(-1, size + 2 * HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    # Without room on either side, the two ends of the buffer would lie in small pages.
    room = np.frombuffer(memory, np.uint8)
    first = -room.ctypes.data % HUGE_PAGE_BYTES
    return room[first : first + size]


@dataclass(frozen=True)
class Runs:
    """Runs of blocks. Those from `first[n]` to `stop[n]` are consecutive frames of one item."""

    first: np.ndarray
    stop: np.ndarray
    first_row: np.ndarray
    """The first row that needs each run."""

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Runs":
        return Runs(self.first[chosen], self.stop[chosen], self.first_row[chosen])


class Buffer:
    """Room for `blocks` of a source's stored frames, end to end. Those of one item come together.

    `is_dense` says that nearly all of them will be loaded. Without `is_mapped`, the room comes from
    the C library, which may have some at hand, but may also hold on to it afterwards.
    """

    def __init__(
        self, source: Source, blocks: Spans, is_dense: bool, is_mapped: bool = True
    ) -> None:
        self.source = source
        self.blocks = blocks
        sizes = blocks.count * stored_bytes(source, blocks.item)
        # Each item's last block is padded, so that the next item's frames are aligned.
        item_edges = run_edges(blocks.item)
        item_sizes = np.diff(offsets(sizes)[item_edges])
        sizes[item_edges[1:] - 1] += -item_sizes % ALIGNMENT
        self.offsets = offsets(sizes)
        size = int(self.offsets[-1])
        if is_mapped and size >= MAPPED_BYTES:
            self.memory = _mapped(size, is_dense)
        else:
            self.memory = np.empty(size, np.uint8)
        self.loaded = np.zeros(len(blocks), bool)
        self.failed = np.zeros(len(blocks), bool)
        """The blocks whose latest load or check failed. Their rows are read one by one."""
        self.has_failed = False

    def spans_of(self, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the item, the first frame and the number of frames of each run."""
        blocks = self.blocks
        starts = blocks.start[runs.first]
        stops = blocks.start[runs.stop - 1] + blocks.count[runs.stop - 1]
        return blocks.item[runs.first], starts, stops - starts

    def bytes_before(self, runs: Runs) -> np.ndarray:
        """Returns for each run the size of all those before it."""
        return offsets(self.offsets[runs.stop] - self.offsets[runs.first])[:-1]

    def drop(self, items: list[int]) -> None:
        if items:
            self.mark(np.isin(self.blocks.item, items), is_whole=False)

    def mark_runs(self, runs: Runs, is_whole: bool) -> None:
        self.mark(numbers_in(runs.first, runs.stop - runs.first), is_whole)

    def mark(self, blocks: np.ndarray | slice, is_whole: bool) -> None:
        if not is_whole:
            self.has_failed = True
        self.failed[blocks] = not is_whole
        self.loaded[blocks] = is_whole


class BufferedRows(NamedTuple):
    """Where some rows of a window lie in a buffer."""

    buffer: Buffer
    rows: np.ndarray
    """The rows, in ascending order."""
    offset: np.ndarray
    """The byte of the buffer at which each of them starts."""
    spans: Spans

    def unloaded(self, first: int, stop: int) -> list[int]:
        """Returns those among rows `first` to `stop` for which a load failed."""
        buffer = self.buffer
        if not buffer.has_failed:
            return []
        asked = slice(*self.rows.searchsorted((first, stop)))
        starts = self.offset[asked]
        sizes = self.spans.count[asked] * stored_bytes(buffer.source, self.spans.item[asked])
        first_blocks = buffer.offsets.searchsorted(starts, "right") - 1
        stop_blocks = buffer.offsets.searchsorted(starts + sizes)
        row, block_in_row = unroll(stop_blocks - first_blocks)
        has_failed = buffer.failed[first_blocks[row] + block_in_row]
        return self.rows[asked][row[has_failed]].tolist()
