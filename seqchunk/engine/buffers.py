"""Stored frames in memory, loaded block by block before the batches that need them.

The cache and the windows both hold their frames in a `Buffer`: see Note [Prefetch windows].

There is no lock. An epoch decides in one thread who loads which block, and a block is marked only
once it is whole. So neither Ctrl-C nor a fork can leave one half-claimed.
"""

import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqchunk._util.ranges import numbers_in
from seqchunk.batch.assembly import Spans
from seqchunk.core.decodes import CODEC, MOST_FRAMES, PLACE, PLAN_AGAIN, cut
from seqchunk.core.extents import DONE, NONE, Extents, new_columns
from seqchunk.core.fill import Executable
from seqchunk.core.layout import RAW, SEEK
from seqchunk.engine.loads import Load
from seqchunk.errors import ProblemKind, kind_of
from seqchunk.plan.indices import offsets, run_edges, stable_order, unroll
from seqchunk.sources.source import READ_ERRORS, Source

# Handing work to a thread has its own cost, so small blocks go together up to these sizes.
BYTES_IN_A_LOAD_OF_PYTHON = 2**16
BYTES_IN_A_LOAD_OF_THE_CORE = 2**21
ITEMS_CHECKED_IN_A_LOAD = 256
# A job waits for the whole of a load, so the runs of the first jobs stay in small ones.
FIRST_BYTES_NOT_PUT_OFF = 2**23
ALIGNMENT = 16
# From this size on, a buffer is mapped, so that it takes room only where it is touched, and gives
# all of it back when it is freed.
MAPPED_BYTES = 2**22


def for_items(source: Source, items: np.ndarray, of_layouts: Sequence[int]) -> np.ndarray:
    """Returns for each item the entry of `of_layouts` that belongs to the item's layout."""
    if len(set(of_layouts)) == 1:
        return np.broadcast_to(of_layouts[0], items.shape)
    return np.array(of_layouts)[source.layout_of[items]]


def stored_bytes(source: Source, items: np.ndarray) -> np.ndarray:
    """Returns for each item the bytes that one of its frames takes in storage."""
    return for_items(source, items, [layout.stored_bytes for layout in source.layouts])


def _allocate(size: int, is_dense: bool) -> np.ndarray:
    if size < MAPPED_BYTES:
        return np.empty(size, np.uint8)
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    if is_dense:
        # Touching small pages costs half as much as decoding FLAC into them. Huge ones are five
        # times cheaper, but each block that is touched takes up 2 MiB. Only Linux has them.
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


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

    `is_dense` says that nearly all of them will be loaded.
    """

    def __init__(self, source: Source, blocks: Spans, is_dense: bool) -> None:
        self.source = source
        self.blocks = blocks
        sizes = blocks.count * stored_bytes(source, blocks.item)
        # Each item's last block is padded, so that the next item's frames are aligned.
        item_edges = run_edges(blocks.item)
        item_sizes = np.diff(offsets(sizes)[item_edges])
        sizes[item_edges[1:] - 1] += -item_sizes % ALIGNMENT
        self.offsets = offsets(sizes)
        self.memory = _allocate(int(self.offsets[-1]), is_dense)
        self.loaded = np.zeros(len(blocks), bool)
        self.failed = np.zeros(len(blocks), bool)
        """The blocks whose latest load or check failed. Their rows are read one by one."""
        self.has_failed = False

    def loads(self, runs: Runs) -> list[Load]:
        """Returns the loads for these runs: the core's where it can, and else Python's."""
        runs = runs[stable_order(runs.first_row)]
        is_raw = self.source.locations(self.blocks.item[runs.first]).offset != NONE
        copies = self._copies(runs[is_raw])
        runs = runs[~is_raw]
        decodes, is_left, is_put_off = self._decodes(runs)
        is_put_off &= self._bytes_before(runs) >= FIRST_BYTES_NOT_PUT_OFF
        left = runs[is_left & ~is_put_off]
        return [
            *copies,
            *decodes,
            *self._loads_of_python(self._decode, left, BYTES_IN_A_LOAD_OF_PYTHON),
            *self._loads_of_python(self._plan_again, runs[is_put_off], BYTES_IN_A_LOAD_OF_THE_CORE),
        ]

    def checks(self, items: np.ndarray, first_rows: np.ndarray) -> list[Load]:
        """Returns loads that only drop the blocks of these items if their files have changed."""
        order = stable_order(first_rows)
        items = items[order]
        first_rows = first_rows[order]
        locations = self.source.locations(items)
        has_file = locations.file != NONE
        columns = new_columns(
            int(has_file.sum()), file=locations.file[has_file], offset=0, frames=0
        )
        checks = Executable(Extents(columns, self.source.layouts[:1], locations.files))
        loads = []
        in_files = np.flatnonzero(has_file)
        for first in range(0, len(in_files), ITEMS_CHECKED_IN_A_LOAD):
            chosen = in_files[first : first + ITEMS_CHECKED_IN_A_LOAD]
            stop = first + len(chosen)
            finish = partial(self._after_checks, items[chosen], checks.table.status[first:stop])
            in_core = (checks, first, stop, self.memory)
            loads.append(Load(int(first_rows[chosen[0]]), in_core, finish))
        elsewhere = np.flatnonzero(~has_file)
        for first in range(0, len(elsewhere), ITEMS_CHECKED_IN_A_LOAD):
            chosen = elsewhere[first : first + ITEMS_CHECKED_IN_A_LOAD]
            check = partial(self._check, items[chosen])
            loads.append(Load(int(first_rows[chosen[0]]), None, check))
        return loads

    def _spans_of(self, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the item, the first frame and the number of frames of each run."""
        blocks = self.blocks
        starts = blocks.start[runs.first]
        stops = blocks.start[runs.stop - 1] + blocks.count[runs.stop - 1]
        return blocks.item[runs.first], starts, stops - starts

    def _bytes_before(self, runs: Runs) -> np.ndarray:
        """Returns for each run the size of all those before it."""
        return offsets(self.offsets[runs.stop] - self.offsets[runs.first])[:-1]

    def _groups(self, runs: Runs, bytes_in_a_load: int) -> list[tuple[int, int]]:
        """Returns the first and the stop of the runs of each load."""
        if not len(runs):
            return []
        load_numbers = self._bytes_before(runs) // bytes_in_a_load
        return list(pairwise(run_edges(load_numbers).tolist()))

    def _copies(self, runs: Runs) -> list[Load]:
        if not len(runs):
            return []
        source = self.source
        items, starts, counts = self._spans_of(runs)
        locations = source.locations(items)
        columns = new_columns(
            len(items),
            file=locations.file,
            memory=locations.memory,
            offset=locations.offset + starts * stored_bytes(source, items),
            frames=counts,
            layout=source.layout_of[items],
            place=self.offsets[runs.first],
        )
        layouts = [layout.as_bytes for layout in source.layouts]
        copies = Executable(Extents(columns, layouts, locations.files, locations.memories))
        return self._loads_of_the_core(copies, runs, np.arange(len(runs) + 1), second_try=None)

    def _decodes(self, runs: Runs) -> tuple[list[Load], np.ndarray, np.ndarray]:
        """Returns the core's loads, which runs they leave, and which of those to plan again."""
        is_left = np.ones(len(runs), bool)
        is_put_off = np.zeros(len(runs), bool)
        if not len(runs):
            return [], is_left, is_put_off
        source = self.source
        items, starts, counts = self._spans_of(runs)
        can_seek = [layout.access in (RAW, SEEK) for layout in source.layouts]
        most_frames = np.where(for_items(source, items, can_seek), MOST_FRAMES, counts)
        run, skipped, span_counts = cut(counts, most_frames)
        places = self.offsets[runs.first[run]] + skipped * stored_bytes(source, items[run])

        loads = []
        for table in source.decodes(items[run], starts[run] + skipped, span_counts):
            run_of_row = run[table.spans]
            is_whole = np.bincount(run_of_row, table.frames_given(), len(runs)) == counts
            unplanned = run_of_row[table.columns[CODEC] == PLAN_AGAIN]
            is_put_off[unplanned] = is_whole[unplanned]
            is_whole[unplanned] = False
            in_order = stable_order(run_of_row)
            table = table.take(in_order[is_whole[run_of_row[in_order]]])
            table.columns[PLACE] += places[table.spans]
            decodes = Executable(table)
            if decodes.compiled is not None:
                edges = offsets(np.bincount(run_of_row, minlength=len(runs))[is_whole])
                loads += self._loads_of_the_core(decodes, runs[is_whole], edges, self._decode)
                is_left &= ~is_whole
        return loads, is_left, is_put_off

    def _loads_of_the_core(
        self,
        reads: Executable,
        runs: Runs,
        edges: np.ndarray,
        second_try: Callable[[Runs], None] | None,
    ) -> list[Load]:
        """Returns loads for runs of which the nth is the reads from `edges[n]` to the next edge."""

        def finish(first: int, stop: int) -> None:
            has_failed = reads.table.status[edges[first] : edges[stop]] != DONE
            chosen = runs[first:stop]
            if not has_failed.any():
                self._mark_runs(chosen, is_whole=True)
                return
            run_has_failed = np.logical_or.reduceat(has_failed, edges[first:stop] - edges[first])
            # Another iterator may have loaded a block that a failed read has written over.
            self._mark_runs(chosen[run_has_failed], is_whole=False)
            self._mark_runs(chosen[~run_has_failed], is_whole=True)
            if second_try:
                second_try(chosen[run_has_failed])

        loads = []
        for first, stop in self._groups(runs, BYTES_IN_A_LOAD_OF_THE_CORE):
            in_core = (reads, int(edges[first]), int(edges[stop]), self.memory)
            loads.append(Load(int(runs.first_row[first]), in_core, partial(finish, first, stop)))
        return loads

    def _loads_of_python(
        self, read: Callable[[Runs], None], runs: Runs, bytes_in_a_load: int
    ) -> list[Load]:
        return [
            Load(int(runs.first_row[first]), None, partial(read, runs[first:stop]))
            for first, stop in self._groups(runs, bytes_in_a_load)
        ]

    def _plan_again(self, runs: Runs) -> None:
        """Loads runs whose files have mostly been indexed by now, since loads go in order."""
        loads, is_left, _ = self._decodes(runs)
        self._decode(runs[is_left])
        for load in loads:
            load.run()

    def _decode(self, runs: Runs) -> None:
        spans = np.column_stack([runs.first, runs.stop, *self._spans_of(runs)]).tolist()
        for number, (first, stop, item, start, count) in enumerate(spans):
            if self.loaded[first:stop].all():  # Another iterator has loaded them.
                continue
            layout = self.source.layout(item)
            shape = (count, *layout.stored_shape)
            out = np.ndarray(shape, layout.stored_dtype, self.memory.data, self.offsets[first])
            try:
                self.source.decode(item, start, out)
                self._mark(slice(first, stop), is_whole=True)
            except READ_ERRORS as error:
                if kind_of(error) is ProblemKind.MACHINE:
                    # Each of the others might wait for a timeout of its own.
                    self._mark_runs(runs[number:], is_whole=False)
                    return
                self._mark(slice(first, stop), is_whole=False)

    def _after_checks(self, items: np.ndarray, status: np.ndarray) -> None:
        self._drop(items[status != DONE].tolist())

    def _check(self, items: np.ndarray) -> None:
        changed = []
        for item in items.tolist():
            try:
                self.source.check_unchanged(item)
            except READ_ERRORS:
                changed.append(item)
        self._drop(changed)

    def _drop(self, items: list[int]) -> None:
        if items:
            self._mark(np.isin(self.blocks.item, items), is_whole=False)

    def _mark_runs(self, runs: Runs, is_whole: bool) -> None:
        self._mark(numbers_in(runs.first, runs.stop - runs.first), is_whole)

    def _mark(self, blocks: np.ndarray | slice, is_whole: bool) -> None:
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
