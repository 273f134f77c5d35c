"""Stretches of time: how they are held, read from text, rounded to frames and combined.

A manifest's times stay exactly as they were written, as `Decimal`, until the rate is known. They
are then rounded to frames once, so that no error of floating point can move an edge.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from typing import Generic, Literal, Protocol, TypeVar

import numpy as np

from seqchunk._util import values
from seqchunk._util.ranges import numbers_in
from seqchunk.storage.mapped import Numbers, loaded

_NUMBER = re.compile(f"[-+]?{values.NUMBER}")
# Python and pandas write the days of a `timedelta` before its time.
_CLOCK_TIME = re.compile(
    r"(?:(\d{1,4}) days?,? )?(?:(\d{1,5}):(?=[0-5]\d:))?(\d{1,5}):([0-5]\d(?:[.,]\d{1,20})?)",
    re.ASCII,
)
TIME_LIMIT = 10**9

Times = tuple[Decimal, Decimal]
"""The start and the stop of one interval, as they were written."""
Unit = Literal["seconds", "samples", "frames"]
"""Samples are those of the stored file, and frames those of the stream, after any resampling."""


def number_in(cell: object) -> Decimal | None:
    """Returns the exact number that a cell holds, or None if it holds none."""
    text = str(cell)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def seconds(cell: object) -> Decimal | None:
    """Returns the exact time that a cell holds as a number, or None if it holds none."""
    time = number_in(cell)
    if time is None or abs(time) >= TIME_LIMIT:
        return None
    return time


def clock_time(cell: object) -> Decimal | None:
    """Returns the seconds of a time such as 01:02:03.5 or 2:03, or None if the cell holds none."""
    match = _CLOCK_TIME.fullmatch(str(cell))
    if not match:
        return None
    days, hours, minutes = (int(part or 0) for part in match.groups()[:3])
    return ((days * 24 + hours) * 60 + minutes) * 60 + Decimal(match[4].replace(",", "."))


def nearest_frame(time: Decimal, rate: int | Fraction) -> int:
    """Returns the frame that is nearest to a time. A tie goes to the later frame."""
    numerator, denominator = time.as_integer_ratio()
    return (2 * numerator * rate + denominator) // (2 * denominator)


Label = TypeVar("Label", bound="LabelColumn")


class LabelColumn(Protocol):
    """A column that holds the class of each interval, as `catalog.streams.Column` does."""

    @property
    def values(self) -> Numbers: ...

    def take(self: Label, rows: np.ndarray) -> Label: ...


@dataclass(frozen=True)
class Intervals(Generic[Label]):
    """Stretches of time. Interval n runs from `start[n]` up to `stop[n]` within `owner[n]`.

    As a manifest gives them (`written`), an owner is the name of a recording or sequence, and the
    times are `Decimal`. In a catalog, an owner is the number of a sequence, and the times are
    frames of its clock stream. The methods that combine intervals need the second kind.
    """

    owner: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    labels: dict[str, Label] = field(default_factory=dict)
    """The class of each interval, under the name of the label, if they have one."""
    context: np.ndarray | None = None
    """For each region, the start and stop of what a stream's margin may read. None: only itself."""
    cores: np.ndarray | None = None
    """For each region that a margin has widened, the start and stop that it had before."""

    @staticmethod
    def written(owners: Sequence[str], times: Sequence[Times]) -> "Intervals[Label]":
        """Returns the intervals that the rows of a manifest give."""
        count = len(times)
        return Intervals(
            np.fromiter(owners, object, count),
            np.fromiter((start for start, _ in times), object, count),
            np.fromiter((stop for _, stop in times), object, count),
        )

    @staticmethod
    def whole(lengths: np.ndarray) -> "Intervals[Label]":
        """Returns an interval for each sequence, which covers all of it."""
        count = len(lengths)
        return Intervals(np.arange(count), np.zeros(count, np.int64), lengths)

    @staticmethod
    def concat(blocks: Sequence["Intervals[Label]"]) -> "Intervals[Label]":
        """Returns the intervals of all blocks, without their labels."""
        return Intervals(
            np.concatenate([block.owner for block in blocks]),
            np.concatenate([block.start for block in blocks]),
            np.concatenate([block.stop for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.owner)

    def scaled(self, factors: np.ndarray) -> "Intervals[Label]":
        """Returns the intervals at other rates, given each owner's new frames for an old one.

        Every edge goes to the nearest frame, so intervals that only touched still do.
        """

        def moved(frames: np.ndarray) -> np.ndarray:
            return np.floor(frames.T * factors[self.owner] + 0.5).astype(np.int64).T

        context = None if self.context is None else moved(self.context)
        return replace(self, start=moved(self.start), stop=moved(self.stop), context=context)

    def take(self, rows: np.ndarray) -> "Intervals[Label]":
        labels = {name: column.take(rows) for name, column in self.labels.items()}
        context = None if self.context is None else self.context[rows]
        cores = None if self.cores is None else self.cores[rows]
        return Intervals(
            self.owner[rows], self.start[rows], self.stop[rows], labels, context, cores
        )

    def edges_or(self, edges: np.ndarray | None) -> np.ndarray:
        """Returns `edges`, which is `context` or `cores`, or else the intervals' own edges."""
        if edges is None:
            return np.column_stack([self.start, self.stop])
        return edges

    def rows_of(self, owners: np.ndarray) -> np.ndarray:
        """Returns the rows of the first of these owners, then those of the second, and so on.

        The intervals must be sorted by owner.
        """
        first = self.owner.searchsorted(owners)
        counts = self.owner.searchsorted(owners, "right") - first
        return numbers_in(first, counts)

    def of_owners(self, owners: np.ndarray) -> "Intervals[Label]":
        """Returns the intervals of these rising owners, which are numbered anew from 0."""
        taken = self.take(self.rows_of(owners))
        return replace(taken, owner=owners.searchsorted(taken.owner))

    def not_empty(self) -> "Intervals[Label]":
        """Returns the intervals that stop after they start."""
        return self.take(np.flatnonzero(self.start < self.stop))

    def in_order(self) -> "Intervals[Label]":
        """Returns the intervals sorted by owner, then by start, stop and class."""
        classes = [loaded(column.values) for column in self.labels.values()]
        return self.take(np.lexsort([*classes, self.stop, self.start, self.owner]))

    def merged(self) -> "Intervals[Label]":
        """Joins the intervals of one class that share a frame. Those that only touch stay apart."""
        if not len(self):
            return self
        classes = [loaded(column.values) for column in self.labels.values()]
        group_keys = [*classes, self.owner]
        order = np.lexsort([self.start, *group_keys])
        ordered = self.take(order)

        # Each class of each owner gets a stretch of its own on one axis.
        key_changes = [np.diff(key[order]) != 0 for key in group_keys]
        opens_group = np.append(True, np.any(key_changes, axis=0))
        group_lengths = np.maximum.reduceat(ordered.stop, np.flatnonzero(opens_group))
        group = np.cumsum(opens_group) - 1
        offset = _offsets(group_lengths)[group]

        covered_until = np.maximum.accumulate(ordered.stop + offset)
        follows_a_gap = (ordered.start + offset)[1:] >= covered_until[:-1]
        first_rows = np.flatnonzero(np.append(True, follows_a_gap))
        stop = np.maximum.reduceat(ordered.stop, first_rows)
        return replace(ordered.take(first_rows), stop=stop).in_order()

    def intersection(self, other: "Intervals[Label]", lengths: np.ndarray) -> "Intervals[Label]":
        """Returns what lies in both, with the labels of both. `lengths` has those of the owners.

        A piece that holds only the margin of a widened region is left out.
        """
        offsets = _offsets(lengths)
        rows, other_rows = overlapping(
            self.start + offsets[self.owner],
            self.stop + offsets[self.owner],
            other.start + offsets[other.owner],
            other.stop + offsets[other.owner],
        )
        left = self.take(rows)
        right = other.take(other_rows)
        start = np.maximum(left.start, right.start)
        stop = np.minimum(left.stop, right.stop)
        pieces = Intervals(left.owner, start, stop, left.labels | right.labels)
        if left.context is not None or right.context is not None:
            both = np.stack([left.edges_or(left.context), right.edges_or(right.context)])
            context = np.column_stack([both[..., 0].max(axis=0), both[..., 1].min(axis=0)])
            pieces = replace(pieces, context=context)
        holds_core = np.ones(len(pieces), bool)
        for cores in (left.cores, right.cores):
            if cores is not None:
                holds_core &= (start < cores[:, 1]) & (stop > cores[:, 0])
                pieces = replace(pieces, cores=cores)
        return pieces.take(np.flatnonzero(holds_core)).in_order()

    def without(self, removed: "Intervals[Label]", lengths: np.ndarray) -> "Intervals[Label]":
        """Returns what lies in none of `removed`. `lengths` has those of the owners."""
        removed = removed.merged()
        whole: Intervals[Label] = Intervals.whole(lengths)
        # A gap opens where an owner starts or a removed interval stops, and ends at the next edge.
        owner = np.concatenate([whole.owner, removed.owner])
        start = np.concatenate([whole.start, removed.stop])
        stop = np.concatenate([whole.stop, removed.start])
        by_start = np.lexsort((start, owner))
        by_stop = np.lexsort((stop, owner))
        gaps: Intervals[Label] = Intervals(owner[by_start], start[by_start], stop[by_stop])
        return self.intersection(gaps.not_empty(), lengths)


def _offsets(lengths: np.ndarray) -> np.ndarray:
    """Returns where each of these lengths starts when they are put end to end."""
    return np.cumsum(lengths) - lengths


def overlapping(
    starts: np.ndarray, stops: np.ndarray, other_starts: np.ndarray, other_stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds each pair of an interval and one of the others that share a frame, all on one axis.

    Returns the row of the one and the row of the other, as two arrays.
    """
    pairs = [np.zeros((2, 0), np.int64)]
    # Among intervals of about one length, those that can reach a place start shortly before it.
    exponents = np.frexp(other_stops - other_starts)[1]
    for exponent in np.unique(exponents).tolist():
        similar = np.flatnonzero(exponents == exponent)
        similar = similar[np.argsort(other_starts[similar])]
        first = np.searchsorted(other_starts[similar], starts - 2**exponent)
        last = np.searchsorted(other_starts[similar], stops)
        counts = np.where(starts < stops, last - first, 0)
        rows = np.repeat(np.arange(len(starts)), counts)
        other_rows = similar[numbers_in(first, counts)]
        reaches = other_stops[other_rows] > starts[rows]
        pairs.append(np.stack([rows, other_rows])[:, reaches])
    rows, other_rows = np.concatenate(pairs, axis=1)
    return rows, other_rows
