"""Which rows of a long table make each sequence, and whether they come in order."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqchunk._util.ranges import numbers_in
from seqchunk.errors import DataError, Problem, ProblemKind, counted
from seqchunk.manifests.registry import TABLE_SUFFIXES
from seqchunk.manifests.table_scan import TableScan
from seqchunk.sources.formats.columns import TOTALS
from seqchunk.storage.paths import shown

logger = logging.getLogger("seqchunk")

_SUFFIX = re.compile("(" + "|".join(map(re.escape, TABLE_SUFFIXES)) + ")$", re.I)


@dataclass(frozen=True, eq=False)
class Groups:
    """The rows of each sequence."""

    owners: np.ndarray
    """The sequence of each row."""
    counts: np.ndarray
    order: np.ndarray | None = None
    """The rows by sequence, unless they lie so."""

    @staticmethod
    def of_counts(counts: np.ndarray) -> "Groups":
        return Groups(np.repeat(np.arange(len(counts), dtype=np.int32), counts), counts)

    @property
    def starts(self) -> np.ndarray:
        return self.counts.cumsum() - self.counts

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """Returns the rows that come at these places, once they lie by sequence."""
        if self.order is None:
            return places
        return self.order[places]

    def first_rows(self) -> np.ndarray:
        return self.rows_at(self.starts)

    def take(self, column: np.ndarray, sequences: np.ndarray) -> np.ndarray:
        """Returns the rows of these sequences end to end, without a copy if they lie so."""
        if np.array_equal(sequences, np.arange(len(self.counts))):
            return column if self.order is None else column[self.order]
        places = numbers_in(self.starts[sequences], self.counts[sequences])
        return column[self.rows_at(places)]


def groups_by_id(scan: TableScan, column: str) -> Groups:
    ids = scan.values[column]
    owners = ids.numbers()
    if (is_gap := ids.are_gaps()).any():
        raise DataError(
            f"{scan.where(int(is_gap[owners].argmax()))} has nothing in the column "
            f"{column!r}, which gives the ids: complete that row, or remove it"
        )
    counts = np.bincount(owners, minlength=len(ids.cells))
    _check_no_totals(scan, ids.cells, owners, counts)
    # Ids are numbered as they come, so the numbers fall only where an id comes again.
    if (owners[1:] >= owners[:-1]).all():
        return Groups(owners, counts)
    order = np.argsort(owners, kind="stable")
    return Groups(owners, counts, order.astype(np.min_scalar_type(-len(order))))


def _check_no_totals(
    scan: TableScan, ids: Sequence[object], owners: np.ndarray, counts: np.ndarray
) -> None:
    """Raises for a spreadsheet's row of totals. A real series of that name has several rows."""
    if counts.max(initial=0) < 2:
        return
    for number in np.flatnonzero(counts == 1).tolist():
        if str(ids[number]).strip().lower() in TOTALS:
            raise DataError(
                f"{scan.where(int((owners == number).argmax()))} is the only row of "
                f"{ids[number]!r}, so it seems to be a sum and no series: remove it"
            )


def check_no_copies(paths: Sequence[str]) -> None:
    """Raises for a table that comes twice, whose rows would only lengthen their sequences."""
    first_named: dict[str, int] = {}
    for number, path in enumerate(paths):
        first = first_named.setdefault(_SUFFIX.sub("", shown(path)), number)
        if first != number:
            raise DataError(
                f"{paths[first]} and {path} seem to be the same table: name only one, or rename one"
            )


def problems_of_order(scan: TableScan, id_column: str, groups: Groups) -> list[Problem]:
    """Returns a problem if an id's time goes back, or if rows come twice."""
    times = groups.take(scan.times, np.arange(len(groups.counts)))
    does_not_rise = times[1:] <= times[:-1]
    does_not_rise[groups.starts[1:] - 1] = False
    steps = np.flatnonzero(does_not_rise)
    if not len(steps):
        return []
    goes_back = times[steps + 1] < times[steps]
    earlier = groups.rows_at(steps)
    later = groups.rows_at(steps + 1)
    first = goes_back.argmax()
    name = str(scan.values[id_column].cells[groups.owners[later[first]]])
    text = (
        f"{scan.where(int(later[first]))}: id {name!r} has a {scan.time_column} that "
        f"is no later than that of its row before, at {scan.where(int(earlier[first]))}."
    )
    advice = "To take them as they stand, write `segments: false` in each stream of frames."
    # A coarse clock shows in rows of one file that share a time, but not their numbers.
    in_one_file = scan.tables_of(earlier) == scan.tables_of(later)
    if not goes_back.any() and scan.differ(earlier[in_one_file], later[in_one_file]):
        logger.warning(
            "%s Time stays in %s, so the clock is coarse, or the id has several series. %s",
            text,
            counted(len(steps), "row"),
            advice,
        )
        return []
    text += (
        " Rows are never sorted: give each series an id of its own, save its rows in order of "
        f"time and only once, and list the files in that order. {advice}"
    )
    return [Problem(ProblemKind.TABLE, text)]
