"""Substitutes under `chunk_length: whole`: other whole sequences, of about the same length.

Note [Whole substitutes]

A substitute may have text, so it is cut only as any row would be: by `max_length` or `fit: crop`.
It *fits* if the batch keeps its shape, or under `fit: concat`, stays within `batch_frames`.

Take sequences of 2, 4, 5 and 9 frames, of which the first is unreadable, and `batch_frames: 10`.

    fit      batch   lengths that fit   result
    pad      2 4     up to 4            4 4
    pad      2       up to 2            4      none fits, so the batch takes the nearest length
    concat   2 5     up to 5            4 5
    concat   2 4 4   up to 2            4 4    none fits, so the row is left out

Under `pad` and `crop`, the other rows of a step fit. So none does only if all rows of all ranks are
unreadable. Each rank then finds the same nearest sequence, and they still agree in their shape.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from seqchunk.batch.assembly import Assembler
from seqchunk.engine.substitutes import TRIES, Substitutes
from seqchunk.errors import DataError
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.grid import crop_starts
from seqchunk.plan.indices import stable_order
from seqchunk.plan.rows import Rows
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import NO_LIMIT, Inventory

# A substitute's length is within this share of the failed row's, unless too few sequences are.
NEAR = 0.05


class _ByLength:
    """Some sequences, sorted by the length that each has as a row."""

    def __init__(self, sequences: np.ndarray, lengths: np.ndarray) -> None:
        order = stable_order(lengths)
        self._sequences = sequences[order]
        self._lengths = lengths[order]

    def between(self, least: int, most: int) -> range:
        """Returns the places of the sequences that have from `least` to `most` frames."""
        first, stop = self._lengths.searchsorted((least, most + 1)).tolist()
        return range(first, stop)

    def near(self, length: int, fitting: range, bits: np.ndarray) -> Iterator[int]:
        """Yields up to `TRIES` different sequences, drawn ever further around this length."""
        tolerance = int(length * NEAR)
        alike = self.between(length - tolerance, length + tolerance)
        nearest = int(np.clip(self._lengths.searchsorted(length), fitting.start, fitting.stop))
        tried = set()
        for attempt in range(min(TRIES, len(fitting))):
            reach = 2 << attempt
            first = max(min(nearest - reach, alike.start), fitting.start)
            stop = min(max(nearest + reach, alike.stop), fitting.stop)
            place = first + int(below(Draws("near", attempt).at(bits), stop - first)[0])
            while place in tried:
                place = place + 1 if place + 1 < stop else first
            tried.add(place)
            yield int(self._sequences[place])

    def beyond(self, fitting: range) -> Iterator[int]:
        """Yields the sequences that are too long, and then those too short, the nearest first."""
        places = chain(range(fitting.stop, len(self._sequences)), reversed(range(fitting.start)))
        return (int(self._sequences[place]) for place in places)


class WholeSubstitutes(Substitutes[_ByLength]):
    """Draws as Note [Whole substitutes] says. A row that is left out has the width 0 meanwhile."""

    def __init__(
        self, inventory: Inventory, random_streams: Collection[str], settings: OrderSettings
    ) -> None:
        super().__init__(inventory, random_streams)
        self._settings = settings
        self._limits = inventory.limits(settings)

    def find(self, assembler: Assembler, rows: Rows, failed: int, why: DataError) -> Rows:
        row = rows[failed : failed + 1]
        sequence = row.sequence[0]
        others = (x for x in self._sequences_to_try(rows, failed) if x != sequence)

        def move(substitute: Rows, attempt: int, bits: np.ndarray) -> Rows | None:
            other = next(others, None)
            if other is None:
                return None
            return self._moved(substitute, np.array([other]), int(row.width[0]), bits)

        # There are tries in the class, in the group, and among those that do not fit.
        if substitute := self._first_readable(assembler, row, why, 3 * TRIES, move):
            return substitute
        if self._settings.fit == "concat" and np.count_nonzero(rows.width) > 1:
            return replace(row, width=np.zeros_like(row.width))
        raise DataError(
            "on_error is replace, but no readable sequence was found that could share this one's "
            f"batch. `seqchunk check` lists every problem. The first: {why}"
        ) from why

    def as_a_batch(self, rows: Rows) -> Rows:
        if self._settings.fit == "concat":
            return rows[rows.width > 0]
        width = rows.width.min() if self._settings.fit == "crop" else rows.width.max()
        form = self._inventory.forms[rows.sequence[0]]
        most_rows = self._limits[form] // (width + self._inventory.margins()[form])
        return replace(rows, width=np.full_like(rows.width, width))[:most_rows]

    def _sequences_to_try(self, rows: Rows, failed: int) -> Iterator[int]:
        row = rows[failed : failed + 1]
        sequence = row.sequence[0]
        length = int(self._lengths_as_rows(row.sequence)[0])
        least, most = self._lengths_that_fit(rows, failed)
        if self._inventory.labels is not None:
            in_class = self._choices_like(sequence, by_class=True)
            yield from in_class.near(length, in_class.between(least, most), row.bits)
        in_group = self._choices_like(sequence, by_class=False)
        fitting = in_group.between(least, most)
        yield from in_group.near(length, fitting, row.bits)
        if len(fitting) <= TRIES and self._settings.fit != "concat":
            yield from in_group.beyond(fitting)

    def _lengths_that_fit(self, rows: Rows, failed: int) -> tuple[int, int]:
        """Returns the fewest and the most frames of a substitute that fits."""
        width = int(rows.width[failed])
        if self._settings.fit == "pad":
            return 1, width
        if self._settings.fit == "crop":
            return width, NO_LIMIT
        limit = int(self._limits[self._inventory.forms[rows.sequence[failed]]])
        return 1, limit - int(rows.width.sum()) + width

    def _moved(self, row: Rows, sequence: np.ndarray, planned_width: int, bits: np.ndarray) -> Rows:
        """Returns the row in another sequence. It keeps the planned width if that one fits."""
        inventory = self._inventory
        width = self._lengths_as_rows(sequence)
        if self._settings.fit == "pad":
            width = np.maximum(width, planned_width)
        elif self._settings.fit == "crop":
            width = np.minimum(width, planned_width)
        slack = np.maximum(inventory.lengths[sequence] - width, 0)
        multiple = inventory.candidates[inventory.forms[sequence[0]]].multiple
        start = crop_starts(slack, multiple, bits)
        return replace(row, sequence=sequence, start=start, width=width)

    def _lengths_as_rows(self, sequences: np.ndarray) -> np.ndarray:
        return self._inventory.cropped(sequences, self._inventory.lengths[sequences])

    def _choices_among(self, sequences: np.ndarray) -> _ByLength:
        is_too_short = self._inventory.is_too_short(sequences, self._settings)
        is_too_long = self._inventory.is_too_long(sequences, self._settings)
        usable = sequences[~is_too_short & ~is_too_long]
        return _ByLength(usable, self._lengths_as_rows(usable))
