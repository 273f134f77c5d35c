"""Which line of a CSV or TSV file is the header, below any titles and comments.

Note [Finding the header]

The header is the first line, unless a later one is shown to be it. That takes two things. The later
line must name the rows below it: it holds no number or file, they fit under it, and it has a usual
name or a column with nothing but numbers or files. And no line above it may be a row of its table:
each is a comment, is narrower, or is set apart by a blank line.

    Ratings, March 2024        narrower than the rows, so it names nothing
    id,wav,mos                 the header
    a,a.wav,3.5

A label may be a usual name too, as `audio` is. So a line of several words gives way only to a sure
header: one whose first name is usual, or that has a column of numbers or files.

A comment is the header itself if it is as wide as the line after it, and that line names nothing.
That is how numpy and AudioSet write theirs.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from seqchunk.errors import Unreadable
from seqchunk.sources.formats.cells import (
    BOM,
    FILE,
    GAPS,
    NUMBER_OR_DATE,
    SPACES,
    VALUE,
    cells_of,
    loosely_split,
    separator_of,
    width_of,
)

_LINES_LOOKED_AT = 64
_CHARACTERS_LOOKED_AT = 2**20
# Excel may write the separator on a line of its own above the header.
SEPARATOR_HINT = re.compile(f'{BOM}?"?sep=(.)')
USUAL_NAMES = {
    *("id", "key", "utt", "utt_id", "path", "file", "filename", "file_name", "audio", "wav"),
    *("label", "speaker", "start", "onset", "time", "timestamp"),
}


class HeaderPlace(NamedTuple):
    """Where a header is.

    Attributes:
        number: The number of its line.
        lines: That line, and those of the first rows.
        separator: The separator, if the recipe or the file states it.
        below: All lines below the header that were taken to find it.
    """

    number: int
    lines: list[str]
    separator: str | None
    below: list[str]


class _Evidence(IntEnum):
    """How well a line is shown to be the header."""

    NONE = 0
    SOME = 1
    SURE = 2


def find_header(lines: Iterator[str], told_separator: str | None = None) -> HeaderPlace:
    """Takes the header and some more out of `lines`. See Note [Finding the header]."""
    separator = told_separator
    comment = ""
    comment_number = 0
    blanks: list[str] = []
    top: list[str] = []
    first_number = 0
    for first_number, line in enumerate(lines, 1):
        if hint := SEPARATOR_HINT.match(line):
            separator = told_separator or (hint[1] if hint[1] in ",;|\t" else None)
            blanks.append("\n")
        elif _is_blank(line):
            blanks.append(line)
        elif _is_comment(line) and not _is_row_below(comment, line):
            comment = line
            comment_number = first_number
            blanks.clear()
        else:
            top = [line, *next_lines(lines)]
            break
    place, evidence = _place_of_header(top, separator)
    if comment and _is_header_in_a_comment(comment, top, separator, evidence):
        return HeaderPlace(comment_number, [comment, *top], separator, blanks + top)
    if not top:
        raise Unreadable("it is empty: write a header, and then a row for each entry")
    return HeaderPlace(first_number + place, top[place:], separator, top[place + 1 :])


def next_lines(lines: Iterator[str]) -> Iterator[str]:
    """Yields as many lines as are looked at to tell what a table is like."""
    size = 0
    for line in islice(lines, _LINES_LOOKED_AT):
        yield line
        size += len(line)
        if size > _CHARACTERS_LOOKED_AT:
            return


def _is_blank(line: str) -> bool:
    return not line.strip(f'{BOM} \t\r\n,;"')


def _is_comment(line: str) -> bool:
    return line.lstrip(f'{BOM} "').startswith("#")


def _is_row_below(comment: str, line: str) -> bool:
    """Returns whether a line such as `#1,dog` is a row of the table that a comment heads."""
    if not comment or not re.match(f'[{BOM} "]*#[^#\\s]', line):
        return False
    separator = separator_of(comment)
    cells = cells_of(line, separator)
    is_alike = len(cells) == len(cells_of(comment, separator)) > 1
    return separator not in SPACES and is_alike and not _has_usual_name(cells[:1])


def _place_of_header(top: list[str], told_separator: str | None) -> tuple[int, _Evidence]:
    """Returns the place of the first line that is shown to be the header, or else 0."""
    for place, line in enumerate(top):
        if _is_blank(line):
            continue
        separator = told_separator or separator_of(line)
        names = cells_of(line, separator)
        below = top[place + 1 :]
        needed = _Evidence.SOME
        if place:
            # Some programs put a blank line after every row.
            is_set_apart = _is_blank(top[place - 1]) and not any(map(_is_blank, below[:1]))
            is_set_apart &= top[place - 1].strip() != '""'  # which is a gap in a single column
            titles = [title for title in top[:place] if not _is_comment(title)]
            if separator in SPACES or not _are_titles(titles, line, separator, is_set_apart):
                continue
            if any(_may_be_names(cells_of(title, separator)) for title in titles):
                needed = _Evidence.SURE
        evidence = _evidence_for(names, loosely_split(below, separator))
        if evidence >= needed:
            return place, evidence
    return 0, _Evidence.NONE


def _evidence_for(names: list[str], rows: list[list[str]]) -> _Evidence:
    if any(map(NUMBER_OR_DATE.fullmatch, names)):
        return _Evidence.NONE
    width = width_of(names)
    fitting = [row for row in rows if width_of(row) <= width and len(row) >= min(width, 2)]
    if 2 * len(fitting) <= len(rows) and rows:
        return _Evidence.NONE
    is_sure = _has_usual_name(names[:1])
    for column in range(width):
        cells = [row[column] for row in rows if column < len(row) and row != names]
        filled = [cell for cell in cells if cell not in GAPS]
        # A name such as acc.xy is no file if there are numbers below it.
        if FILE.fullmatch(names[column]) and not (filled and NUMBER_OR_DATE.fullmatch(filled[0])):
            return _Evidence.NONE
        is_sure = is_sure or (bool(filled) and all(map(VALUE.fullmatch, filled)))
    if is_sure:
        return _Evidence.SURE
    return _Evidence.SOME if _has_usual_name(names) else _Evidence.NONE


def _are_titles(lines: list[str], header: str, separator: str, is_set_apart: bool) -> bool:
    """Returns whether none of these lines can belong to the table that has this header."""
    names = cells_of(header, separator)
    rows = loosely_split(lines, separator)
    cells = {cell for row in rows for cell in row if cell}
    if not cells.isdisjoint(names) or not set(names).isdisjoint(GAPS[1:]):
        return False
    if "" in names[1 : width_of(names)]:
        return False
    # A header whose last columns have no names is narrower than its rows too.
    as_wide = [row for row in rows if len(row) >= len(names) and _may_be_names(row)]
    if not is_set_apart and any(map(_has_usual_name, as_wide)):
        return False
    if all(width_of(row) < width_of(names) for row in rows):
        return True
    if len(rows) == 1 and not _has_usual_name(rows[0]):
        return is_set_apart or (_is_prose(lines[0], header) and _has_usual_name(names))
    return False


def _is_header_in_a_comment(
    comment: str, top: list[str], told_separator: str | None, rival: _Evidence
) -> bool:
    """`rival` says how well one of the lines below the comment is shown to be the header."""
    separator = told_separator or separator_of(comment.lstrip(f"{BOM}# "))
    if not top:
        return True
    names = cells_of(comment, separator)
    row = cells_of(top[0], separator)
    if separator in SPACES and len(names) > len(row) and names[0] == "#":
        del names[0]
    is_named = _has_usual_name(names) or not comment.lstrip(f'{BOM} "').startswith("# ")
    if rival:
        is_alike = separator not in SPACES and len(names) == len(row) and _may_be_names(names)
        has_better_names = _has_usual_name(names) and not _has_usual_name(row)
        return is_alike and (has_better_names or (is_named and rival < _Evidence.SURE))
    if width_of(names) <= 1:
        return width_of(row) == 1 and bool(VALUE.fullmatch(row[0]))
    may_head_itself = _may_be_names(row) or _has_usual_name(row[:1])
    if may_head_itself and not is_named and _is_prose(comment, top[0]):
        return False
    return len(row) > 1 and width_of(row) <= width_of(names)


def _is_prose(line: str, next_line: str) -> bool:
    """Returns whether a line has commas as a sentence does, and not as the table below it does."""
    return ", " in line and ", " not in next_line


def _may_be_names(cells: list[str]) -> bool:
    return width_of(cells) > 1 and not any(map(VALUE.fullmatch, cells))


def _has_usual_name(cells: list[str]) -> bool:
    return any(cell.lower().lstrip("# ") in USUAL_NAMES for cell in cells)
