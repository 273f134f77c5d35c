"""Cutting: from a sequence's length to the chunks it gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from seqchunk.plan.draws import below, scramble
from seqchunk.plan.indices import slices, unroll
from seqchunk.plan.rows import Rows
from seqchunk.plan.settings import OrderSettings

MAX_CHUNKS = 2**31
_OFFSET, _CROP = 2, 3


def crop_starts(room: np.ndarray, multiple: np.ndarray | int, bits: np.ndarray) -> np.ndarray:
    """Uniform over the starts from 0 to `room` that `multiple` divides."""
    return below(scramble(bits, _CROP), room // multiple + 1) * multiple


def _times(counts: np.ndarray, ratio: Fraction) -> np.ndarray:
    """`counts * ratio`, rounded down exactly."""
    if max(int(counts.max(initial=1)) * ratio.numerator, ratio.denominator) >= 2**63:
        counts = counts.astype(object)
    return (counts * ratio.numerator // ratio.denominator).astype(np.int64)


def _rule(
    settings: OrderSettings,
    length: np.ndarray,
    multiple: np.ndarray,
    width: np.ndarray,
    shift: np.ndarray,
    bits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first start, the shift and the number of chunks."""
    if not settings.chunk_shift:
        shift = _times(width, settings.chunk_shift_ratio)
    shift = np.maximum(shift // multiple, 1) * multiple
    more, missed = np.divmod(np.maximum(length - width, 0), shift)
    count, first = more + 1, np.zeros_like(length)
    if settings.crops:
        count = np.full_like(length, settings.crops)
    elif settings.tail == "overlap":
        count += missed >= multiple
    elif settings.tail == "pad":
        count += (missed > 0) & (count * shift < length)
    elif settings.shuffle:
        first = below(scramble(bits, _OFFSET), missed // multiple + 1) * multiple
    count[length < (width if settings.short == "drop" else 1)] = 0
    return first, shift, count


@dataclass(frozen=True)
class Grid:
    """The chunks of each visit to a sequence, as a rule, so that they need not be listed."""

    settings: OrderSettings
    sequence: np.ndarray
    length: np.ndarray
    multiple: np.ndarray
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
        """`shift` counts only where `chunk_shift` is set."""
        first, spacing, count = (np.empty_like(length) for _ in range(3))
        for part in slices(len(length)):
            first[part], spacing[part], count[part] = _rule(
                settings, length[part], multiple[part], width[part], shift[part], bits[part]
            )
        return Grid(settings, sequence, length, multiple, width, first, spacing, count)

    def multiple_at(self, visit: np.ndarray) -> np.ndarray | int:
        """One number where all visits have the same, since dividing by it is much faster."""
        is_constant = self.multiple.strides == (0,) and len(self.multiple) > 0
        return int(self.multiple[0]) if is_constant else self.multiple[visit]

    def rows(
        self, visit: np.ndarray, number: np.ndarray, bits: np.ndarray, pool: np.ndarray
    ) -> Rows:
        """Chunk `number` of each of these visits."""
        sequence, width = self.sequence.take(visit), self.width[visit]
        return Rows(sequence, self._starts(visit, number, bits), width, bits, pool)

    def _starts(self, visit: np.ndarray, number: np.ndarray, bits: np.ndarray) -> np.ndarray:
        crops = self.settings.crops
        if not crops:
            start = self.shift.take(visit)
            start *= number
            start += self.first.take(visit)
            if self.settings.tail != "overlap":
                return start
        room = np.maximum(self.length[visit] - self.width[visit], 0)
        multiple = self.multiple_at(visit)
        if not crops:
            return np.minimum(start, room // multiple * multiple)
        if self.settings.shuffle:
            return crop_starts(room, multiple, bits)
        last = room // multiple
        return (last // 2 if crops == 1 else last * number // (crops - 1)) * multiple

    def moved(self, visit: np.ndarray, start: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """The starts, later by less than a shift. A chunk that would pass the end wraps round."""
        multiple, room = (
            self.multiple_at(visit),
            np.maximum(self.length[visit] - self.width[visit], 0),
        )
        later = start // multiple + below(bits, self.shift[visit] // multiple)
        return later % (room // multiple + 1) * multiple

    def covered(self) -> Iterator[Rows]:
        """Spans that hold the frames of all chunks. Crops might lie anywhere."""
        for part in slices(len(self.count)):
            visit = np.flatnonzero(self.count[part]) + part.start
            start, width = self.first[visit], self.length[visit]
            if not self.settings.crops:
                gaps = self.shift[visit] > self.width[visit]
                owner, number = unroll(self.count[visit[gaps]])
                yield self.rows(visit[gaps][owner], number, number, number)
                visit, start = visit[~gaps], start[~gaps]
                last = self._starts(visit, self.count[visit] - 1, visit)
                width = last + self.width[visit] - start
            yield Rows(self.sequence[visit], start, width, visit, visit)

    def tail_frames(self) -> int:
        """Frames of the sequences in use that lie before, between or after their chunks."""
        if self.settings.crops:
            return 0
        parts = slices(len(self.count))
        return sum(self._missed(np.flatnonzero(self.count[part]) + part.start) for part in parts)

    def _missed(self, visit: np.ndarray) -> int:
        count, width, shift = self.count[visit], self.width[visit], self.shift[visit]
        last = self._starts(visit, count - 1, visit)
        before_last = np.where(count > 1, self.first[visit] + (count - 2) * shift, last)
        covered = np.maximum(count - 2, 0) * np.minimum(shift, width)
        covered += np.minimum(last - before_last, width)
        covered += np.minimum(self.length[visit] - last, width)
        return int((self.length[visit] - covered).sum())
