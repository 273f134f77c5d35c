"""The top of a table whose `columns` the recipe gives: its first row, and its separator.

Comments above the first row are passed over, and so is a line that is sure to be a header: it
repeats `columns`, or names two columns of numbers. Any other line that seems to be a header is
refused, since it would become a row.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from seqchunk.errors import Unreadable, show
from seqchunk.sources.formats.cells import (
    BOM,
    FILE,
    GAPS,
    NUMBER_OR_DATE,
    VALUE,
    WHITE_SPACE,
    WHOLE_LINE,
    as_in_yaml,
)
from seqchunk.sources.formats.description import BadQuotes, Row, TableDescription, written_rows
from seqchunk.sources.formats.titles import SEPARATOR_HINT, USUAL_NAMES, HeaderPlace, next_lines

COMMENT = re.compile(rf"{BOM}?(#+(\s|$)|;;(?!;*\S*;))")
_SEPARATORS = ("\t", "|", ";", ",", WHITE_SPACE)
_NAME = re.compile(r"[^\W\d][-\w .()\[\]/%:]{0,40}(?<![.:])")
_DIGITS = re.compile(r"\d+")
_FEWEST_NUMBERED_ROWS = 8


def find_first_row(lines: Iterator[str], description: TableDescription) -> HeaderPlace:
    """Takes the first rows out of `lines`. The place is that of the line above them."""
    columns = description.columns or ()
    quotes = bool(description.quotes)
    separator = description.separator
    skipped = 0
    top: list[str] = []
    for line in lines:
        if hint := SEPARATOR_HINT.match(line):
            separator = separator or hint[1]
        elif line.strip(f"{BOM} \r\n") and not _is_comment(line, columns, separator):
            top = [line, *next_lines(lines)]
            break
        skipped += 1
    separator = separator or _only_separator(top, len(columns), quotes)
    rows = tidy_rows(top, skipped + 1, separator, quotes)
    if rows and (_repeats(rows[0][1], columns) or names_numbers(rows, columns)):
        del top[: rows[0][0] - skipped]
        skipped = rows[0][0]
    elif rows and seems_header(rows, columns):
        number, names = rows[0]
        raise Unreadable(
            f"line {number} seems to be a header, {show(names)}, but `columns` is for a table "
            "without one: remove `columns`, or give it these names. If the line is a row, write "
            "the names of `columns` on a line above it."
        )
    elif rows and _seems_title(rows):
        number, cells = rows[0]
        raise Unreadable(
            f"line {number} seems to be a title, {show(cells[0])}: remove it, or start it with "
            "`# `. If it is a row, write the names of `columns` on a line above it."
        )
    return HeaderPlace(skipped, ["", *top], separator, top)


def tidy_rows(lines: Sequence[str], first_line: int, separator: str, quotes: bool) -> list[Row]:
    """Returns the rows that hold something. Faults are left for the real reading to report."""
    rows = []
    with suppress(BadQuotes):
        for number, cells in written_rows(lines, first_line, separator, quotes):
            rows.append((number, list(map(str.strip, cells))))
    return [row for row in rows if any(row[1])]


def _is_comment(line: str, columns: Sequence[str], separator: str | None) -> bool:
    """A line such as `# 0.1 0.2` is a row if it is as wide as one, since `#` may be a label."""
    if not COMMENT.match(line):
        return False
    for _, cells in tidy_rows([line], 1, separator or WHITE_SPACE, quotes=False):
        if len(cells) == len(columns) > 1 and cells[0] == "#":
            return separator in (None, WHITE_SPACE) and not all(map(VALUE.fullmatch, cells[1:]))
    return True


def _only_separator(top: list[str], count: int, quotes: bool) -> str:
    """Returns the separator that gives `count` cells in most of these lines, if only one does."""
    if count == 1 or not top:
        return WHOLE_LINE
    readings = {}
    fitting = {}
    for separator in _SEPARATORS:
        rows = [cells for _, cells in tidy_rows(top, 1, separator, quotes)]
        readings[separator] = rows
        fitting[separator] = sum(len(cells) == count for cells in rows)
    best = [separator for separator in _SEPARATORS if fitting[separator] == max(fitting.values())]
    if not fitting[best[0]]:
        raise Unreadable(
            f"`columns` names {count}, but no usual separator gives as many cells in "
            f"{show(top[0].strip())}: name each column, with _ for one that is not used, and set "
            "`separator`. If cells are quoted, set `quotes: true`."
        )
    if best[0] == "\t":  # which no cell holds
        return best[0]
    if WHITE_SPACE in best[1:]:
        words = [[word.removesuffix(best[0]) for word in row] for row in readings[WHITE_SPACE]]
        if words == readings[best[0]]:
            best.remove(WHITE_SPACE)
    if len(best) > 1:
        choices = " or ".join(f"`separator: {as_in_yaml(separator)}`" for separator in best)
        raise Unreadable(f"its lines have {count} cells in more than one way: set {choices}")
    return best[0]


def _plain(name: str) -> str:
    return re.sub("[ -]", "_", name.lower().strip('#" '))


def _repeats(cells: list[str], columns: Sequence[str]) -> bool:
    """Returns whether the cells are the names of the columns that are used."""
    if len(cells) != len(columns):
        return False
    pairs = zip(cells, columns, strict=True)
    is_same = all(_plain(cell) == _plain(name) for cell, name in pairs if name)
    # A column may be called 0, and so may a value.
    return is_same and not any(map(NUMBER_OR_DATE.fullmatch, cells))


def _names_and_rows(rows: list[Row]) -> tuple[list[str], list[list[str]]]:
    """Returns the first row if all of its cells may be names, and the rows as wide below it."""
    names = [cell.strip('#" ') for cell in rows[0][1]]
    below = [cells for _, cells in rows[1:] if len(cells) == len(names)]
    # pandas leaves the column of its index without a name.
    are_names = all(map(_NAME.fullmatch, filter(None, names[:1])))
    are_names &= all(map(_NAME.fullmatch, names[1:]))
    if not are_names or any(map(VALUE.fullmatch, names)) or not set(names).isdisjoint(GAPS[1:]):
        return [], []
    # An id such as u1 above u2 is no name.
    for place, name in enumerate(names):
        shape = _DIGITS.sub("0", name)
        cells = (row[place] for row in below if row[place] != name)
        if any(_DIGITS.sub("0", cell) == shape for cell in cells):
            return [], []
    return names, below


def names_numbers(rows: list[Row], columns: Sequence[str]) -> bool:
    """Returns whether the first row names two columns of numbers, and agrees with `columns`."""
    names, below = _names_and_rows(rows)
    told = [_plain(name) for name in columns]
    if not below or (told and len(told) != len(names)):
        return False
    for place, name in enumerate(map(_plain, names)):
        if name and name in told and told[place] != name:
            return False
    pairs = zip(names, zip(*below, strict=True), strict=True)
    return sum(all(map(NUMBER_OR_DATE.fullmatch, column)) for name, column in pairs if name) > 1


def seems_header(rows: list[Row], columns: Sequence[str]) -> bool:
    """Returns whether the first row has known names, or is unlike the rows below it."""
    names, below = _names_and_rows(rows)
    if not names:
        return False
    if names_numbers(rows, ()):
        return True
    return _has_known_names(names, columns, below) or _differs_from_its_rows(names, below)


def _seems_title(rows: list[Row]) -> bool:
    """Returns whether the first row has words in its first cell, unlike the others, and no more."""
    first, *below = (cells for _, cells in rows)
    if len(first) < 2 or any(first[1:]) or " " not in first[0]:
        return False
    return bool(below) and all(" " not in cells[0] for cells in below)


def _has_known_names(names: list[str], columns: Sequence[str], below: list[list[str]]) -> bool:
    """A label may be a usual name too, but then it mostly comes again, or is not the first cell."""
    known = {*USUAL_NAMES, *(_plain(name) for name in columns if len(name) > 1)}
    are_known = []
    for place, name in enumerate(names):
        are_known.append(_plain(name) in known and all(row[place] != name for row in below))
    return (are_known[0] and len(names) > 1) or 2 * sum(are_known) > len(names) > 1


def _differs_from_its_rows(names: list[str], below: list[list[str]]) -> bool:
    """Returns whether a name stands above nothing but files, numbers, or ids with digits."""
    has_digits = any(re.search(r"\d", name) for name in names)
    for name, column in zip(names, zip(*below, strict=True), strict=False):
        cells = [cell for cell in column if cell not in GAPS]
        if not name or not cells:
            continue
        if all(map(FILE.fullmatch, cells)):
            return True
        if len(cells) > 1 and all(map(NUMBER_OR_DATE.fullmatch, cells)):
            return True
        are_numbered = all(re.fullmatch(r"\S*\d\S*", cell) for cell in cells)
        if are_numbered and len(cells) >= _FEWEST_NUMBERED_ROWS and not has_digits:
            return True
    return False
