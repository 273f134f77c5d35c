"""Whether the first row of a text table looks like a header or a title.

That only ever gives a warning, or a proposal of keys. It does not change how a table is read.
"""

import re
from collections.abc import Sequence

from seqchunk.sources.formats.cells import GAPS, VALUE
from seqchunk.sources.formats.titles import USUAL_NAMES

_NAME = re.compile(r"[^\W\d][-\w .()\[\]/%:]{0,40}(?<![.:])")
_DIGITS = re.compile(r"\d+")
_FEWEST_NUMBERED_ROWS = 8


def seems_header(rows: Sequence[list[str]], columns: Sequence[str] = ()) -> bool:
    """Returns whether the first row has known names, or is unlike the rows below it."""
    names = [cell.strip('#" ') for cell in rows[0]]
    below = [cells for cells in rows[1:] if len(cells) == len(names)]
    if not _may_be_names(names, below):
        return False
    return _has_known_names(names, columns, below) or _differs_from_its_rows(names, below)


def seems_title(rows: Sequence[list[str]]) -> bool:
    """Returns whether the first row has words in its first cell, unlike the others, and no more."""
    first, *below = rows
    if len(first) < 2 or any(first[1:]) or " " not in first[0]:
        return False
    return bool(below) and all(" " not in cells[0] for cells in below)


def _may_be_names(names: list[str], below: list[list[str]]) -> bool:
    # pandas leaves the column of its index without a name.
    for name in names if names[0] else names[1:]:
        if not _NAME.fullmatch(name) or VALUE.fullmatch(name) or name in GAPS:
            return False
    # An id such as u1 above u2 is no name.
    for place, name in enumerate(names):
        shape = _DIGITS.sub("0", name)
        cells = (row[place] for row in below if row[place] != name)
        if any(_DIGITS.sub("0", cell) == shape for cell in cells):
            return False
    return True


def _has_known_names(names: list[str], columns: Sequence[str], below: list[list[str]]) -> bool:
    """A label may be a usual name too, but then it mostly comes again, or is not the first cell."""
    known = {*USUAL_NAMES, *(name.lower() for name in columns if len(name) > 1)}
    are_known = []
    for place, name in enumerate(names):
        are_known.append(name.lower() in known and all(row[place] != name for row in below))
    return (are_known[0] and len(names) > 1) or 2 * sum(are_known) > len(names) > 1


def _differs_from_its_rows(names: list[str], below: list[list[str]]) -> bool:
    """Returns whether a name stands above nothing but files, numbers, or ids with digits."""
    has_digits = any(map(_DIGITS.search, names))
    for name, column in zip(names, zip(*below, strict=True), strict=False):
        cells = [cell for cell in column if cell not in GAPS]
        if not name or not cells:
            continue
        if all(map(VALUE.fullmatch, cells)):
            return True
        are_numbered = all(re.fullmatch(r"\S*\d\S*", cell) for cell in cells)
        if are_numbered and len(cells) >= _FEWEST_NUMBERED_ROWS and not has_digits:
            return True
    return False
