"""Cuts sequences into chunks: from a sequence's length to the starts of the chunks that it gives.

A visit is one use of a sequence in a pass, and a chunk's width is its length with any padding.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqchunk.plan.draws import below, scramble
from seqchunk.plan.indices import slices, unroll
from seqchunk.plan.rows import Rows
from seqchunk.plan.settings import OrderSettings

MAX_CHUNKS = 2**31
# Each use of a visit's or a chunk's bits in plan/ has a salt of its own, from 1 to 5.
_OFFSET_SALT = 2
_CROP_SALT = 3


def crop_starts(room: np.ndarray, multiple: np.ndarray | int, bits: np.ndarray) -> np.ndarray:
    """Draws uniformly among the starts from 0 to `room` that `multiple` divides."""
    return below(scramble(bits, _CROP_SALT), room // multiple + 1) * multiple


@dataclass(frozen=True)
class Grid:
    """The chunks of each visit, as a rule, so that they need not be listed.

    The arrays have an entry for each visit. Chunk n of its `count` starts at `first + n * shift`,
    except for crops, and for the last chunk under `tail: overlap`.
    """

    settings: OrderSettings
    sequence: np.ndarray
    length: np.ndarray
    multiple: np.ndarray
    """Starts and widths are multiples of this many frames."""
    width: np.ndarray
    first: np.ndarray
    shift: np.ndarray
    count: np.ndarray

    @staticmethod
    def cut(
        settings: OrderSettings,
        sequence: np.ndarray,
        length: np.ndarray,
        multiple: np.ndarray,
        width: np.ndarray,
        shift: np.ndarray,
        bits: np.ndarray,
    ) -> "Grid":
        """Lays a grid over each visit. `shift` counts only where `chunk_shift` is set."""
        first = np.empty_like(length)
        spacing = np.empty_like(length)
        count = np.empty_like(length)
        for some in slices(len(length)):
            spacing[some] = _spacing(settings, multiple[some], width[some], shift[some])
            first[some], count[some] = _first_and_count(
                settings, length[some], multiple[some], width[some], spacing[some], bits[some]
            )
        return Grid(settings, sequence, length, multiple, width, first, spacing, count)

    def multiple_at(self, visit: np.ndarray) -> np.ndarray | int:
        """Returns the visits' multiples: one number if all are alike, which divides much faster."""
        is_broadcast = self.multiple.strides == (0,) and len(self.multiple) > 0
        if is_broadcast:
            return int(self.multiple[0])
        return self.multiple[visit]

    def rows(
        self, visit: np.ndarray, number: np.ndarray, bits: np.ndarray, pool: np.ndarray
    ) -> Rows:
        """Returns chunk `number` of each of these visits."""
        if self.settings.crops:
            start = self._crop_starts(visit, number, bits, self.settings.crops)
        else:
            start = self._grid_starts(visit, number)
        return Rows(self.sequence.take(visit), start, self.width[visit], bits, pool)

    def _room(self, visit: np.ndarray) -> np.ndarray:
        """Returns the latest start at which a chunk still ends within its sequence, or else 0."""
        return np.maximum(self.length[visit] - self.width[visit], 0)

    def _grid_starts(self, visit: np.ndarray, number: np.ndarray) -> np.ndarray:
        start = self.shift.take(visit)
        start *= number
        start += self.first.take(visit)
        if self.settings.tail != "overlap":
            return start
        multiple = self.multiple_at(visit)
        return np.minimum(start, self._room(visit) // multiple * multiple)

    def _crop_starts(
        self, visit: np.ndarray, number: np.ndarray, bits: np.ndarray, crops: int
    ) -> np.ndarray:
        """Returns random starts, or without `shuffle` the middle one or evenly spaced ones."""
        room = self._room(visit)
        multiple = self.multiple_at(visit)
        if self.settings.shuffle:
            return crop_starts(room, multiple, bits)
        last = room // multiple
        if crops == 1:
            return last // 2 * multiple
        return last * number // (crops - 1) * multiple

    def moved(self, visit: np.ndarray, number: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """Returns new starts for chunk `number` of these visits, with every start equally likely.

        A visit's chunks divide its possible starts evenly, and `bits` place them in their shares.
        """
        multiple = self.multiple_at(visit)
        count = self.count[visit]
        possible_starts = self._room(visit) // multiple + 1
        # This is (number * possible_starts + offset) // count, whose product may not fit 64 bits.
        even, odd = np.divmod(possible_starts, count)
        offset = below(bits, possible_starts)
        return (number * even + (number * odd + offset) // count) * multiple

    def _visits_with_chunks(self) -> Iterator[np.ndarray]:
        for some in slices(len(self.count)):
            yield np.flatnonzero(self.count[some]) + some.start

    def covered(self) -> Iterator[Rows]:
        """Yields spans that hold the frames of all chunks. Their bits and pools mean nothing."""
        for visit in self._visits_with_chunks():
            if self.settings.crops:  # which might lie anywhere
                yield self._spans(visit, self.length[visit])
                continue
            has_gaps = self.shift[visit] > self.width[visit]
            with_gaps = visit[has_gaps]
            owner, number = unroll(self.count[with_gaps])
            yield self.rows(with_gaps[owner], number, bits=number, pool=number)

            gapless = visit[~has_gaps]
            last_start = self._grid_starts(gapless, self.count[gapless] - 1)
            yield self._spans(gapless, last_start + self.width[gapless] - self.first[gapless])

    def _spans(self, visit: np.ndarray, frames: np.ndarray) -> Rows:
        return Rows(self.sequence[visit], self.first[visit], frames, bits=visit, pool=visit)

    def tail_frames(self) -> int:
        """Counts the frames of the sequences in use that lie before, between or after chunks."""
        if self.settings.crops:
            return 0
        missed = 0
        for visit in self._visits_with_chunks():
            count = self.count[visit]
            width = self.width[visit]
            shift = self.shift[visit]
            length = self.length[visit]
            # Each chunk counts up to the start of the next. Only the last may lie off the grid.
            last = self._grid_starts(visit, count - 1)
            before_last = np.where(count > 1, self.first[visit] + (count - 2) * shift, last)
            covered = np.maximum(count - 2, 0) * np.minimum(shift, width)
            covered += np.minimum(last - before_last, width)
            covered += np.minimum(length - last, width)
            missed += int((length - covered).sum())
        return missed


def _spacing(
    settings: OrderSettings, multiple: np.ndarray, width: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """Returns the frames from one start to the next, rounded down to at least one multiple."""
    if not settings.chunk_shift:
        ratio = settings.chunk_shift_ratio
        largest_product = int(width.max(initial=1)) * ratio.numerator
        if max(largest_product, ratio.denominator) >= 2**63:
            width = width.astype(object)  # to stay exact
        shift = (width * ratio.numerator // ratio.denominator).astype(np.int64)
    return np.maximum(shift // multiple, 1) * multiple


def _first_and_count(
    settings: OrderSettings,
    length: np.ndarray,
    multiple: np.ndarray,
    width: np.ndarray,
    shift: np.ndarray,
    bits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each visit's first start, and its number of chunks."""
    shifts_that_fit, tail = np.divmod(np.maximum(length - width, 0), shift)
    count = shifts_that_fit + 1
    first = np.zeros_like(length)
    if settings.crops:
        count = np.full_like(length, settings.crops)
    elif settings.tail == "overlap":
        count += tail >= multiple
    elif settings.tail == "pad":
        count += (tail > 0) & (count * shift < length)
    elif settings.shuffle:
        # The grid moves by up to the tail, so that other frames are missed in each pass.
        first = below(scramble(bits, _OFFSET_SALT), tail // multiple + 1) * multiple
    if settings.short == "drop":
        count[length < width] = 0
    else:
        count[length < 1] = 0
    return first, count
