"""Tells that a file which is taken for one sequence is a long table, and holds several."""

import re
from collections.abc import Sequence

import numpy as np

from seqchunk.errors import Unreadable

# The usual names of the column that tells the series of a long table apart.
_ID_NAMES = re.compile(
    r"id|(unique|item|series|time_?series|ts|seq|sequence|recording|episode|subject|patient|user"
    r"|participant|station|sensor|device|track|store)[_ ]?id|episode_index"
    r"|series|episode|subject|patient|participant|user|ticker",
    re.I,
)
_DATE_NAMES = ("date", "ds")


def is_id_column(name: str) -> bool:
    return bool(_ID_NAMES.fullmatch(name))


def id_columns(names: Sequence[str], fields: Sequence[str]) -> list[str]:
    """Returns the columns that may show a long table. The stream's own `fields` are data."""
    taken = {name.lower() for name in fields}
    ids = [name for name in names if is_id_column(name)]
    if not ids:
        ids = [name for name in names if name.lower() in _DATE_NAMES]
    return [name for name in ids if name.lower() not in taken]


def check_one_series(column: str, cells: np.ndarray) -> None:
    """Raises if a column has several ids, or dates that start again. Equal cells are equal numbers.

    Ids that only number the rows hardly repeat, and a date may stay for many rows.
    """
    distinct = len(np.unique(cells))
    occurrences = len(cells)
    id_field = column
    if column.lower() in _DATE_NAMES:
        occurrences = 1 + int(np.count_nonzero(cells[1:] != cells[:-1]))
        id_field = "<the column that names the series>"
    if 1 < distinct <= occurrences / 2:
        raise Unreadable(
            f"its column {column!r} has {distinct} values that come again in {len(cells)} rows, so "
            "it seems to hold several series, and chunks would run from one into the next. If it "
            "is one series, write `segments: false`. To make the rows of each id a sequence, set "
            f"`type: columns, id_field: {id_field}`"
        )
