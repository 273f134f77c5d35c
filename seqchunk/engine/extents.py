"""From one stream's spans to the extents that fill its batches."""

import numpy as np

from seqchunk.batch.spans import Spans, for_items, stored_bytes
from seqchunk.core.extents import FILE, MEMORY, NONE, OFFSET, Extents, new_columns
from seqchunk.core.fill import Part, Table
from seqchunk.core.layout import RAW, SEEK
from seqchunk.engine.buffers import Buffer, InBuffer, Load
from seqchunk.engine.cache import Kept
from seqchunk.engine.outputs import Outputs
from seqchunk.engine.policy import MOSTLY_ALONE, TINY_CHUNK_BYTES
from seqchunk.errors import ConfigError
from seqchunk.sources.source import Source

# In a file that can only be decoded from its start, spans this many frames apart share a decode.
SEQUENTIAL_GAP = 2**20
Output = np.ndarray | list[np.ndarray]
"""One stream of a batch: a list where its rows differ in dtype or in the shape of a frame."""


class Route:
    """Where each row comes from: the kept frames, a passing buffer, or the item's raw frames.

    With `shares`, neighbouring rows in the passing buffer are joined into blocks where that pays.
    Making a route loads and reserves nothing.
    """

    def __init__(self, source: Source, spans: Spans, kept: Kept | None, shares: bool) -> None:
        self.source, self.spans, self.kept = source, spans, kept
        is_kept = kept.holds(spans) if kept else np.zeros(len(spans), bool)
        self.kept_rows = np.flatnonzero(is_kept)
        self.other_rows = rows = np.flatnonzero(~is_kept & (spans.count > 0))
        self.found = found = source.locations(spans.item[rows])
        not_raw = found.offset == NONE
        sizes = spans.count[rows] * stored_bytes(source, spans.item[rows])
        tiny = (found.file != NONE) & (sizes <= TINY_CHUNK_BYTES)

        self.passing_rows = rows[not_raw | tiny]
        self.shares = shares and len(self.passing_rows) > 0
        if self.shares:
            seeks = all(layout.access in (RAW, SEEK) for layout in source.layouts)
            self.blocks, self.block = spans[self.passing_rows].blocks(
                0 if seeks else SEQUENTIAL_GAP
            )
            self.shares = len(self.blocks) <= MOSTLY_ALONE * len(self.block)
        if not self.shares:
            self.passing_rows = rows[not_raw]
            self.blocks, self.block = spans[self.passing_rows], np.arange(len(self.passing_rows))
        self.passing_bytes = int((self.blocks.count * stored_bytes(source, self.blocks.item)).sum())


class Reads:
    """One stream's extents for a run of batches, with the loads that must come before them."""

    def __init__(self, route: Route, edges: np.ndarray, pad_value: float | str) -> None:
        source, spans, found = route.source, route.spans, route.found
        self._layouts, self._edges = source.layouts, edges.tolist()
        layout, firsts, sizes = source.layout_of[spans.item], edges[:-1], np.diff(edges)
        self._layout, self._widths = layout, spans.width[firsts].tolist()
        mixed = _mixed_batches(source, layout, firsts)
        self._mixed = set(np.flatnonzero(mixed).tolist())

        frame_bytes = for_items(source, spans.item, [each.frame_bytes for each in source.layouts])
        row_bytes = spans.width[firsts] * frame_bytes[firsts]
        self.held_bytes = int((row_bytes * sizes).sum()) + route.passing_bytes
        self._largest = int((row_bytes * sizes).max())
        row_in_batch = np.arange(len(spans)) - np.repeat(firsts, sizes)
        columns = new_columns(
            len(spans),
            offset=0,
            frames=spans.count,
            layout=layout,
            place=row_in_batch * np.repeat(np.where(mixed, 0, row_bytes), sizes),
            width=spans.width,
            before=spans.before,
            repeats=spans.repeats,
        )
        rows = route.other_rows
        columns[FILE, rows], columns[MEMORY, rows] = found.file, found.memory
        skipped = spans.start[rows] * stored_bytes(source, spans.item[rows])
        columns[OFFSET, rows] = found.offset + skipped

        memories = list(found.memories)
        self._buffered, self.loads = _through_buffers(route)
        for each in self._buffered:
            own = each.rows if len(each.rows) < len(spans) else slice(None)
            columns[FILE, own], columns[MEMORY, own] = NONE, len(memories)
            columns[OFFSET, own] = each.offset
            memories.append(each.buffer.memory)
        self.table = Table(Extents(columns, source.layouts, found.files, memories, pad_value))

    def allocate(self, name: str, step: int, outputs: Outputs, parts: list[Part]) -> Output:
        """Room for this batch. What fills it is added to `parts`."""
        first, stop, width = self._edges[step], self._edges[step + 1], self._widths[step]
        if step not in self._mixed:
            layout = self._layouts[self._layout[first]]
            shape = stop - first, width, *layout.shape
            try:
                out = outputs.empty(name, shape, layout.dtype, self._largest)
            except MemoryError:
                raise ConfigError(
                    f"there is no memory for stream {name!r} of a batch, whose shape is {shape}: "
                    "lower batch_size, chunk_length, or the stream's margin or length"
                ) from None
            parts.append((self.table, first, stop, out))
            return out
        layouts = [self._layouts[number] for number in self._layout[first:stop]]
        rows = [np.empty((width, *layout.shape), layout.dtype) for layout in layouts]
        parts += [(self.table, row, row + 1, out) for row, out in enumerate(rows, first)]
        return rows

    def lacking(self, first: int, stop: int) -> list[int]:
        """The rows for which a load failed. Ask before they are filled."""
        return [row for each in self._buffered for row in each.lacking(first, stop)]

    def failed(self, first: int, stop: int) -> list[int]:
        """The rows that the core could not fill."""
        return (np.flatnonzero(self.table.extents.status[first:stop]) + first).tolist()


def _mixed_batches(source: Source, layout: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    forms: dict[object, int] = {}
    form_of = [forms.setdefault((each.dtype, each.shape), len(forms)) for each in source.layouts]
    if len(forms) == 1:
        return np.zeros(len(firsts), bool)
    form = np.array(form_of)[layout]
    return np.minimum.reduceat(form, firsts) != np.maximum.reduceat(form, firsts)


def _through_buffers(route: Route) -> tuple[list[InBuffer], list[Load]]:
    buffered: list[InBuffer] = []
    loads: list[Load] = []
    spans = route.spans
    if route.kept and len(rows := route.kept_rows):
        kept, loads = route.kept.request(spans[rows] if len(rows) < len(spans) else spans, rows)
        buffered.append(kept)
    if len(rows := route.passing_rows):
        buffer, block = Buffer(route.source, route.blocks), route.block
        skipped = spans.start[rows] - route.blocks.start[block]
        offset = buffer.offsets[block] + skipped * stored_bytes(route.source, spans.item[rows])
        buffered.append(InBuffer(buffer, rows, offset, spans[rows]))
        blocks, earliest = np.unique(block, return_index=True)
        loads += buffer.loads(blocks, blocks + 1, rows[earliest])
    return buffered, loads
