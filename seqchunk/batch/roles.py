"""A stream's role says which of its frames go with a chunk."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.batch.random import RandomStream
from seqchunk.batch.spans import Spans
from seqchunk.catalog.alignment import Alignment
from seqchunk.catalog.streams import Stream
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import crop_starts
from seqchunk.plan.rows import Batches


@dataclass(frozen=True)
class Chunks:
    """Planned rows, with all that a role may ask about them."""

    batches: Batches
    alignment: Alignment
    repeats: bool
    shuffle: bool
    crop_widths: dict[str, np.ndarray]
    margins: dict[str, np.ndarray]

    @cached_property
    def form(self) -> np.ndarray | int:
        several = len(self.alignment.examples) > 1
        return self.alignment.forms[self.batches.rows.sequence] if several else 0

    @cached_property
    def real(self) -> np.ndarray:
        """The frames of each chunk that lie within its sequence."""
        rows = self.batches.rows
        return np.minimum(rows.width, self.alignment.lengths[rows.sequence] - rows.start)

    def scaled(self, ratios: list[Fraction], *frames: np.ndarray) -> list[np.ndarray]:
        """From the clock's frames to those of a stream with this ratio for each form."""
        if all(ratio == 1 for ratio in ratios):
            return list(frames)
        up, down = np.array([ratio.as_integer_ratio() for ratio in ratios])[self.form].T
        return [each * up // down for each in frames]


def aligned(name: str, stream: Stream, chunks: Chunks) -> Spans:
    """The same stretch of time as the chunk."""
    rows, ratios = chunks.batches.rows, chunks.alignment.ratios[name]
    start, count, width = chunks.scaled(ratios, rows.start, chunks.real, rows.width)
    # A short sequence is repeated, but the tail of a long one is padded.
    repeats = chunks.repeats and (rows.start == 0) & (count < width)
    if name not in chunks.margins:
        return _in_the_source(stream, rows.sequence, start, count, width, repeats)
    before, after = chunks.margins[name][chunks.form].T
    (length,) = chunks.scaled(ratios, chunks.alignment.lengths[rows.sequence])
    first, stop = np.maximum(start - before, 0), np.minimum(start + width + after, length)
    width = before + width + after
    spans = _in_the_source(stream, rows.sequence, first, stop - first, width, repeats)
    return replace(spans, before=first - (start - before))


def whole(name: str, stream: Stream, chunks: Chunks) -> Spans:
    """All frames, padded to the batch's longest."""
    return _all_of(stream, chunks.batches.rows.sequence, chunks.batches)


def crop(name: str, stream: Stream, chunks: Chunks) -> Spans:
    """A stretch of its own: a random one, or unshuffled the middle."""
    rows = chunks.batches.rows
    width = np.broadcast_to(chunks.crop_widths[name][chunks.form], len(rows))
    count = np.minimum(width, stream.lengths[rows.sequence])
    room = stream.lengths[rows.sequence] - count
    start = crop_starts(room, 1, Draws(name).at(rows.bits)) if chunks.shuffle else room // 2
    return _in_the_source(stream, rows.sequence, start, count, width, chunks.repeats)


def random(name: str, drawn: RandomStream, chunks: Chunks) -> Spans:
    """Any stretch of any sequence that suits the chunk."""
    rows, stream = chunks.batches.rows, drawn.stream
    sequence = drawn.draw(rows) + drawn.firsts[chunks.form]
    if stream.spec.length == "whole":
        return _all_of(stream, sequence, chunks.batches)
    if drawn.widths is None:
        width = np.maximum(chunks.scaled(drawn.ratios, rows.width)[0], 1)
    else:
        width = np.broadcast_to(drawn.widths[chunks.form], len(rows))
    length = stream.lengths[sequence]
    count = np.minimum(width, length)
    start = crop_starts(length - count, 1, Draws("random span", name).at(rows.bits))
    return _in_the_source(stream, sequence, start, count, width, True)


def _all_of(stream: Stream, sequence: np.ndarray, batches: Batches) -> Spans:
    count = stream.lengths[sequence]
    width = np.repeat(np.maximum.reduceat(count, batches.edges[:-1]), batches.sizes)
    return _in_the_source(stream, sequence, 0, count, width, False)


def _in_the_source(
    stream: Stream,
    sequence: np.ndarray,
    start: np.ndarray | int,
    count: np.ndarray,
    width: np.ndarray,
    repeats: np.ndarray | bool,
) -> Spans:
    return Spans(stream.item[sequence], stream.origin[sequence] + start, count, width, repeats)


ROLES: dict[str, Callable[[str, Stream, Chunks], Spans]] = {
    "aligned": aligned,
    "whole": whole,
    "crop": crop,
}
