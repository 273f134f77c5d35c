"""Filling the rows of a batch, from a shelf or straight from the source."""

from dataclasses import dataclass

import numpy as np

from seqchunk.engine.shelf import Places
from seqchunk.engine.spans import Spans
from seqchunk.sources.base import Source
from seqchunk.sources.layout import Layout

# Stored frames wait here for their conversion, and should stay in the processor's cache.
SCRATCH_BYTES = 2**19


@dataclass(frozen=True)
class Reader:
    """One stream's spans for a run of batches."""

    source: Source
    spans: Spans
    places: dict[int, Places]
    """For the layouts that are read through a shelf. Only their own rows mean anything."""

    def fill(self, rows: slice, out: np.ndarray) -> None:
        """Sets the real frames of each row of `out`, and leaves the rest undefined."""
        if len(self.source.layouts) == 1:
            return self._fill(0, rows, out)
        layout_of = self.source.layout_of[self.spans.item[rows]]
        if (layout_of == layout_of[0]).all():
            return self._fill(int(layout_of[0]), rows, out)
        for layout in np.unique(layout_of).tolist():
            these = np.flatnonzero(layout_of == layout)
            part = np.empty((len(these), *out.shape[1:]), out.dtype)
            self._fill(layout, these + rows.start, part)
            out[these] = part

    def _fill(self, number: int, rows: np.ndarray | slice, out: np.ndarray) -> None:
        layout, spans = self.source.layouts[number], self.spans[rows]
        if number in self.places:
            _gather(self.places[number][rows], spans.count, out)
        elif layout.is_final:
            self.source.read_rows(spans.item, spans.start, spans.count, out)
        else:
            step = _rows_at_a_time(layout, out)
            scratch = layout.empty(min(step, len(out)), out.shape[1])
            if spans.count.min() < out.shape[1]:
                scratch.view(np.uint8)[...] = 0  # converting leftover bytes could overflow
            for first in range(0, len(out), step):
                some, part = spans[first : first + step], out[first : first + step]
                self.source.read_rows(some.item, some.start, some.count, scratch[: len(part)])
                layout.convert(scratch[: len(part)], part)


def _rows_at_a_time(layout: Layout, out: np.ndarray) -> int:
    return max(1, SCRATCH_BYTES // (layout.stored_bytes * out.shape[1]))


def _gather(places: Places, counts: np.ndarray, out: np.ndarray) -> None:
    places.load()
    frames, layout, width = places.shelf.frames, places.shelf.layout, out.shape[1]
    step = _rows_at_a_time(layout, out)
    if step < 4 or places.position.max() + width > len(frames) or counts.min() < width:
        for position, count, row in zip(
            places.position.tolist(), counts.tolist(), out, strict=True
        ):
            layout.convert(frames[position : position + count], row[:count])
        return
    shape, strides = (len(frames) - width + 1, width), frames.strides[:1]
    every_chunk = np.ndarray(
        shape + frames.shape[1:], frames.dtype, frames, strides=strides + frames.strides
    )
    for first in range(0, len(out), step):
        layout.convert(
            every_chunk[places.position[first : first + step]], out[first : first + step]
        )
