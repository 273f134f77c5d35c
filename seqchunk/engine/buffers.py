"""Stored frames in memory, loaded piece by piece before the batches that need them.

There is no lock. An epoch decides in one thread who loads which piece, and a piece is marked only
once it is whole. So neither Ctrl-C nor a fork can leave one half-claimed.
"""

import mmap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from seqchunk.batch.spans import Spans, stored_bytes
from seqchunk.core.extents import DONE, NONE, Extents, new_columns
from seqchunk.core.fill import Table
from seqchunk.plan.indices import offsets, run_edges, stable_order, unroll
from seqchunk.sources.source import READ_ERRORS, Source

# Handing work to a thread has its own cost, so small pieces go together up to these sizes.
DECODED_IN_A_LOAD, COPIED_IN_A_LOAD, CHECKED_IN_A_LOAD = 2**16, 2**22, 256
ALIGNMENT = 16
# From this size on, numpy asks for huge pages. They fill faster, but each piece touched takes up
# 2 MiB, and on a virtual machine it can stall for milliseconds.
MAPPED_BYTES = 2**22


class Load(NamedTuple):
    row: int
    """The first row that needs it."""
    run: Callable[[], None]


class Buffer:
    """The pieces lie end to end. `at_once` tells that nearly all will be loaded right away."""

    def __init__(self, source: Source, pieces: Spans, at_once: bool = False) -> None:
        self.source, self.pieces = source, pieces
        self._sizes = pieces.count * stored_bytes(source, pieces.item)
        edges, room = run_edges(pieces.item), self._sizes.copy()
        room[edges[1:] - 1] += -np.diff(offsets(room)[edges]) % ALIGNMENT
        self.offsets = offsets(room)
        size = int(self.offsets[-1])
        self.memory = np.empty(size, np.uint8) if at_once or size < MAPPED_BYTES else _mapped(size)
        self.loaded = np.zeros(len(pieces), bool)
        self.has_failed = False
        """Whether a load ever failed. The rows that needed it are then read one by one."""

    def loads(self, first: np.ndarray, stop: np.ndarray, row: np.ndarray) -> list[Load]:
        """For these runs of pieces, each a stretch of one item that `row` is the first to need."""
        is_raw = self.source.locations(self.pieces.item[first]).offset != NONE
        sizes, loads = self.offsets[stop] - self.offsets[first], []
        for chosen, load, most in (
            (is_raw, self._copy, COPIED_IN_A_LOAD),
            (~is_raw, self._decode, DECODED_IN_A_LOAD),
        ):
            runs = np.flatnonzero(chosen)[stable_order(row[chosen])]
            for own in _split(runs, offsets(sizes[runs])[:-1] // most):
                loads.append(Load(int(row[own[0]]), partial(load, first[own], stop[own])))
        return loads

    def checks(self, items: np.ndarray, row: np.ndarray) -> list[Load]:
        """Loads that only drop the pieces of these items if their files have changed."""
        order = stable_order(row)
        parts = _split(order, np.arange(len(order)) // CHECKED_IN_A_LOAD)
        return [Load(int(row[own[0]]), partial(self._check, items[own])) for own in parts]

    def _counts(self, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return self.pieces.start[stop - 1] + self.pieces.count[stop - 1] - self.pieces.start[first]

    def _copy(self, first: np.ndarray, stop: np.ndarray) -> None:
        source, items = self.source, self.pieces.item[first]
        found = source.locations(items)
        columns = new_columns(
            len(items),
            file=found.file,
            memory=found.memory,
            offset=found.offset + self.pieces.start[first] * stored_bytes(source, items),
            frames=self._counts(first, stop),
            layout=source.layout_of[items],
            place=self.offsets[first],
        )
        layouts = [layout.as_bytes for layout in source.layouts]
        extents = Extents(columns, layouts, found.files, found.memories)
        if Table(extents).execute(0, len(items), self.memory):
            self.has_failed = True
        # Another iterator may have loaded a piece that a failed read has now written over.
        done = (extents.status == DONE).tolist()
        for low, high, is_whole in zip(first.tolist(), stop.tolist(), done, strict=True):
            self.loaded[low:high] = is_whole

    def _decode(self, first: np.ndarray, stop: np.ndarray) -> None:
        counts = self._counts(first, stop).tolist()
        for low, high, count in zip(first.tolist(), stop.tolist(), counts, strict=True):
            if self.loaded[low:high].all():  # by another iterator
                continue
            item = int(self.pieces.item[low])
            layout = self.source.layout(item)
            shape = count, *layout.stored_shape
            out = np.ndarray(shape, layout.stored_dtype, self.memory.data, self.offsets[low])
            try:
                self.source.decode(item, int(self.pieces.start[low]), out)
                self.loaded[low:high] = True
            except READ_ERRORS:
                self.has_failed, self.loaded[low:high] = True, False

    def _check(self, items: np.ndarray) -> None:
        found = self.source.locations(items)
        columns = new_columns(len(items), file=found.file, offset=0, frames=0)
        extents = Extents(columns, self.source.layouts[:1], found.files)
        Table(extents).execute(0, len(items), self.memory)
        changed = items[extents.status != DONE].tolist()
        for item in items[found.file == NONE].tolist():
            try:
                self.source.check_unchanged(item)
            except READ_ERRORS:
                changed.append(item)
        if changed:
            self.has_failed = True
            self.loaded[np.isin(self.pieces.item, changed)] = False


class InBuffer(NamedTuple):
    """Where some rows of a run of batches lie in a buffer."""

    buffer: Buffer
    rows: np.ndarray
    """In ascending order."""
    offset: np.ndarray
    spans: Spans

    def lacking(self, first: int, stop: int) -> list[int]:
        """Those among rows `first` to `stop` for which a load failed."""
        if not self.buffer.has_failed:
            return []
        buffer, own = self.buffer, slice(*self.rows.searchsorted((first, stop)))
        start = self.offset[own]
        end = start + self.spans.count[own] * stored_bytes(buffer.source, self.spans.item[own])
        low = buffer.offsets.searchsorted(start, "right") - 1
        row, number = unroll(buffer.offsets.searchsorted(end) - low)
        return self.rows[own][row[~buffer.loaded[low[row] + number]]].tolist()


def _mapped(size: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


def _split(values: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
    edges = run_edges(group).tolist()
    return [values[edges[n] : edges[n + 1]] for n in range(len(edges) - 1)]
