"""Stored frames in memory, loaded block by block before the batches that need them.

The cache and the windows both hold their frames in a `Buffer`: see Note [Prefetch windows].

There is no lock. An epoch decides in one thread who loads which block, and a block is marked only
once it is whole. So neither Ctrl-C nor a fork can leave one half-claimed.
"""

import mmap
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqchunk.batch.assembly import Spans
from seqchunk.core.extents import DONE, NONE, Extents, new_columns
from seqchunk.core.fill import Executable
from seqchunk.errors import ProblemKind, kind_of
from seqchunk.plan.indices import offsets, run_edges, stable_order, unroll
from seqchunk.sources.source import READ_ERRORS, Source

# Handing work to a thread has its own cost, so small blocks go together up to these sizes.
BYTES_DECODED_IN_A_LOAD = 2**16
BYTES_COPIED_IN_A_LOAD = 2**22
ITEMS_CHECKED_IN_A_LOAD = 256
ALIGNMENT = 16
# From this size on, numpy asks for huge pages. They fill faster, but each block touched takes up
# 2 MiB, and on a virtual machine it can stall for milliseconds.
MAPPED_BYTES = 2**22


def for_items(source: Source, items: np.ndarray, of_layouts: list[int]) -> np.ndarray:
    """Returns for each item the entry of `of_layouts` that belongs to the item's layout."""
    if len(set(of_layouts)) == 1:
        return np.broadcast_to(of_layouts[0], items.shape)
    return np.array(of_layouts)[source.layout_of[items]]


def stored_bytes(source: Source, items: np.ndarray) -> np.ndarray:
    """Returns for each item the bytes that one of its frames takes in storage."""
    return for_items(source, items, [layout.stored_bytes for layout in source.layouts])


class Load(NamedTuple):
    """Work on a buffer that one thread does before some rows can be filled."""

    first_row: int
    """The first row that needs it."""
    run: Callable[[], None]


class Buffer:
    """Room for `blocks` of a source's stored frames, end to end. Those of one item come together.

    `at_once` says that nearly all will be loaded right away.
    """

    def __init__(self, source: Source, blocks: Spans, at_once: bool = False) -> None:
        self.source = source
        self.blocks = blocks
        sizes = blocks.count * stored_bytes(source, blocks.item)
        # Each item's last block is padded, so that the next item's frames are aligned.
        item_edges = run_edges(blocks.item)
        item_sizes = np.diff(offsets(sizes)[item_edges])
        sizes[item_edges[1:] - 1] += -item_sizes % ALIGNMENT
        self.offsets = offsets(sizes)
        size = int(self.offsets[-1])
        if at_once or size < MAPPED_BYTES:
            self.memory = np.empty(size, np.uint8)
        else:
            self.memory = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        self.loaded = np.zeros(len(blocks), bool)
        self.has_failed = False
        """Whether a load ever failed. The rows that needed it are then read one by one."""

    def loads(self, firsts: np.ndarray, stops: np.ndarray, first_rows: np.ndarray) -> list[Load]:
        """Returns the loads for runs of blocks.

        Run n is blocks `firsts[n]` to `stops[n]`. They are consecutive frames of one item, and
        `first_rows[n]` is the first row that needs them.
        """
        is_raw = self.source.locations(self.blocks.item[firsts]).offset != NONE
        sizes = self.offsets[stops] - self.offsets[firsts]
        loads = []
        for is_chosen, read, bytes_in_a_load in (
            (is_raw, self._copy, BYTES_COPIED_IN_A_LOAD),
            (~is_raw, self._decode, BYTES_DECODED_IN_A_LOAD),
        ):
            chosen = np.flatnonzero(is_chosen)[stable_order(first_rows[is_chosen])]
            load_numbers = offsets(sizes[chosen])[:-1] // bytes_in_a_load
            for runs in _split(chosen, load_numbers):
                work = partial(read, firsts[runs], stops[runs])
                loads.append(Load(int(first_rows[runs[0]]), work))
        return loads

    def checks(self, items: np.ndarray, first_rows: np.ndarray) -> list[Load]:
        """Returns loads that only drop the blocks of these items if their files have changed."""
        order = stable_order(first_rows)
        load_numbers = np.arange(len(order)) // ITEMS_CHECKED_IN_A_LOAD
        return [
            Load(int(first_rows[chosen[0]]), partial(self._check, items[chosen]))
            for chosen in _split(order, load_numbers)
        ]

    def _frames_in(self, firsts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        lasts = stops - 1
        return self.blocks.start[lasts] + self.blocks.count[lasts] - self.blocks.start[firsts]

    def _copy(self, firsts: np.ndarray, stops: np.ndarray) -> None:
        source = self.source
        items = self.blocks.item[firsts]
        locations = source.locations(items)
        columns = new_columns(
            len(items),
            file=locations.file,
            memory=locations.memory,
            offset=locations.offset + self.blocks.start[firsts] * stored_bytes(source, items),
            frames=self._frames_in(firsts, stops),
            layout=source.layout_of[items],
            place=self.offsets[firsts],
        )
        layouts = [layout.as_bytes for layout in source.layouts]
        extents = Extents(columns, layouts, locations.files, locations.memories)
        if Executable(extents).execute(0, len(items), self.memory):
            self.has_failed = True
        # Another iterator may have loaded a block that a failed read has written over.
        done = (extents.status == DONE).tolist()
        for first, stop, is_whole in zip(firsts.tolist(), stops.tolist(), done, strict=True):
            self.loaded[first:stop] = is_whole

    def _decode(self, firsts: np.ndarray, stops: np.ndarray) -> None:
        counts = self._frames_in(firsts, stops).tolist()
        for first, stop, count in zip(firsts.tolist(), stops.tolist(), counts, strict=True):
            if self.loaded[first:stop].all():  # Another iterator has loaded them.
                continue
            item = int(self.blocks.item[first])
            layout = self.source.layout(item)
            shape = (count, *layout.stored_shape)
            out = np.ndarray(shape, layout.stored_dtype, self.memory.data, self.offsets[first])
            try:
                self.source.decode(item, int(self.blocks.start[first]), out)
                self.loaded[first:stop] = True
            except READ_ERRORS as error:
                self.has_failed = True
                self.loaded[first:stop] = False
                if kind_of(error) is ProblemKind.MACHINE:
                    return  # each of the others might wait for a timeout of its own

    def _check(self, items: np.ndarray) -> None:
        locations = self.source.locations(items)
        columns = new_columns(len(items), file=locations.file, offset=0, frames=0)
        extents = Extents(columns, self.source.layouts[:1], locations.files)
        Executable(extents).execute(0, len(items), self.memory)
        changed = items[extents.status != DONE].tolist()
        for item in items[locations.file == NONE].tolist():
            try:
                self.source.check_unchanged(item)
            except READ_ERRORS:
                changed.append(item)
        if changed:
            self.has_failed = True
            self.loaded[np.isin(self.blocks.item, changed)] = False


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
        is_loaded = buffer.loaded[first_blocks[row] + block_in_row]
        return self.rows[asked][row[~is_loaded]].tolist()


def _split(values: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    """Splits the values wherever their group changes."""
    return [values[first:stop] for first, stop in pairwise(run_edges(groups).tolist())]
