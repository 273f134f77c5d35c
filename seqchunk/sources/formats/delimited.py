"""CSV and TSV files: where the header is, and the cells and numbers of the rows below it.

Manifests, tables of spans and files of numbers are all read through `split_header`.

Note [Finding the header]

The header is the first line, unless a later one is shown to be it. That takes two things. The later
line must name the rows below it: it holds no number or file, they fit under it, and it has a usual
name or a column with nothing but numbers or files. And no line above it may be a row of its table:
each is a comment, is narrower, or is set apart by a blank line.

    Ratings, March 2024        narrower than the rows, so it names nothing
    id,wav,mos                 the header
    a,a.wav,3.5

A comment is the header itself if it is as wide as the line after it, and that line names nothing.
That is how numpy and AudioSet write theirs.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from seqchunk.errors import Unreadable, show

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""

GAPS = ("", "NA", "N/A", "#N/A", "n/a", "null", "NULL", "None")

_BOM = "\ufeff"
_LINES_LOOKED_AT = 64
_CHARACTERS_LOOKED_AT = 2**20
# Excel may write the separator on a line of its own above the header.
_SEPARATOR_HINT = re.compile(f'{_BOM}?"?sep=(.)')
_USUAL_NAMES = {
    *("id", "key", "utt", "utt_id", "path", "file", "filename", "file_name", "audio", "wav"),
    *("label", "speaker", "start", "onset", "time", "timestamp"),
}
_VALUE = re.compile(r"[-+]?[.,]?\d[-+\d.,:/eETZ ]*|.*\.[A-Za-z]\w{1,4}(:\d+)?|(?i:nan)")
_WITH_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def is_number(cell: Any) -> bool:
    """Returns whether a cell holds a number or marks a gap."""
    if isinstance(cell, str) and cell in GAPS:
        return True
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


class CsvHeader:
    """The header of a CSV or TSV file, which tells how to read the rows below it.

    Attributes:
        header_line: The number of its line.
        text: That line, without its ending.
        separator: What stands between two cells.
        names: The columns.
    """

    def __init__(self, number: int, lines: Sequence[str], separator: str | None) -> None:
        """Takes the header from the first of `lines`. The others show what a row is like."""
        self.header_line = number
        self.text = lines[0].lstrip(_BOM).strip()
        self.separator = separator or _separator_of(lines[0])
        self.names: list[str] = []
        _, self.names = next(self._split(lines[:1], number))
        counts = Counter(sorted(map(len, _loosely_split(lines[1:], self.separator))))
        usual_count = max(counts, key=counts.__getitem__, default=0)
        if self.separator == " " and self.names[0] == "#" and usual_count < len(self.names):
            del self.names[0]
        # Some programs end every row with a separator, but not the header.
        self._most_cells = max(len(self.names), usual_count)

    @property
    def advice(self) -> str:
        """The end of a message about a column that is not found."""
        return f" (line {self.header_line} is read as the header: add one, or remove what is above)"

    def rows(self, lines: Iterable[str], first_line: int = 0) -> Iterator[Row]:
        """Yields the rows in lines that start at line `first_line`, or else below the header."""
        names = self.names
        name_set = set(names)
        for number, cells in self._split(lines, first_line or self.header_line + 1):
            if len(cells) > len(names):
                self._check_long_row(number, cells)
            if cells[0] in name_set and self._repeats_header(number, cells):
                continue
            yield number, cells

    def is_number(self, cell: str) -> bool:
        """Returns whether a cell holds a number as this file may write it, or marks a gap."""
        return is_number(cell) or (self.separator == ";" and bool(_WITH_COMMA.fullmatch(cell)))

    def with_points(self, cells: list[Any], line_of: Callable[[int], int]) -> list[Any]:
        """Returns cells that should hold numbers, with points for their decimal commas.

        Only a file with semicolons has those. `line_of` gives the line of the nth cell.
        """
        if self.separator != ";" or "," not in "".join(filter(None, cells)):
            return cells
        has_comma = [bool(cell and _WITH_COMMA.fullmatch(cell)) for cell in cells]
        if any(has_comma) and any(map(_WITH_POINT.fullmatch, filter(None, cells))):
            for place, cell in enumerate(cells):
                if cell and _LIKE_THOUSANDS.fullmatch(cell):
                    raise Unreadable(
                        f"line {line_of(place)} has {show(cell)} among numbers with both points "
                        "and commas, so its mark may set off thousands or decimals: write all "
                        "numbers with one decimal mark, and none for thousands"
                    )
        pairs = zip(cells, has_comma, strict=True)
        return [cell.replace(",", ".") if is_decimal else cell for cell, is_decimal in pairs]

    def _check_long_row(self, number: int, cells: list[str]) -> None:
        """Raises if a separator within a cell may have moved the cells after it."""
        is_padded = len(cells) <= self._most_cells and not any(cells[len(self.names) :])
        if any(cells) and not is_padded:
            raise Unreadable(
                f"line {number} has {len(cells)} cells, but the header (line {self.header_line}) "
                f"has {len(self.names)}: remove the extra {self.separator!r}, or quote the cell "
                "that holds it"
            )

    def _repeats_header(self, number: int, cells: list[str]) -> bool:
        """Returns whether a row is the header again, as joining files leaves it."""
        if cells == self.names:
            return True
        is_reordered = len(cells) > 1 and sorted(cells) == sorted(self.names)
        if is_reordered and not any(map(_VALUE.fullmatch, cells)):
            raise Unreadable(
                f"line {number} is a second header, with the columns in another order: keep the "
                "tables in separate files, and name them in a list"
            )
        return False

    def _split(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        clean = _unquoted if self.separator == "\t" else str.strip
        reader = _reader(lines, self.separator, strict=True)
        number = first_line
        try:
            for cells in reader:
                next_number = first_line + reader.line_num
                if next_number > number + 1:
                    self._check_quotation(number, next_number - 1, cells)
                if cells:
                    yield number, list(map(clean, cells))
                number = next_number
        except csv.Error as error:
            raise Unreadable(
                f"line {number} is no valid CSV ({error}): check its quotes"
            ) from error

    def _check_quotation(self, first_line: int, last_line: int, cells: list[str]) -> None:
        """Raises if each line of a row that spans several would be a whole row by itself."""
        separator = self.separator
        lines = filter(None, separator.join(cells).split("\n"))
        if separator in ",;":  # in prose, a space follows these
            lines = filter(None, [line.replace(f"{separator} ", " ") for line in lines])
        counts = {line.count(separator) + 1 for line in lines}
        if len(self.names) > 1 and counts == {len(self.names)}:
            raise Unreadable(
                f"lines {first_line} to {last_line} each look like a row, but a quote that opens "
                "in the first and closes in the last makes them one. Put such cells in quotes and "
                "double the quotes inside them, or separate the columns by tabs."
            )


def split_header(lines: Iterator[str]) -> tuple[CsvHeader, Iterator[str]]:
    """Returns the header, and the lines below it. See Note [Finding the header]."""
    separator = None
    comment = None
    top: list[str] = []
    first_number = 0
    for first_number, line in enumerate(lines, 1):
        if hint := _SEPARATOR_HINT.match(line):
            separator = hint[1] if hint[1] in ",;|\t" else None
        elif _is_comment(line):
            comment = (first_number, line)
        elif not _is_blank(line):
            top = [line, *_next_lines(lines)]
            break
    place = _place_of_header(top, separator)
    if comment and _is_header_in_a_comment(comment[1], top, separator, place is not None):
        number, line = comment
        # What was passed over between it and the first row is blank.
        below = ["\n"] * (first_number - number - 1) + top
        return CsvHeader(number, [line, *top], separator), chain(below, lines)
    if not top:
        raise Unreadable("it is empty: write a header, and then a row for each entry")
    place = place or 0
    return CsvHeader(first_number + place, top[place:], separator), chain(top[place + 1 :], lines)


def _next_lines(lines: Iterator[str]) -> Iterator[str]:
    size = 0
    for line in islice(lines, _LINES_LOOKED_AT):
        yield line
        size += len(line)
        if size > _CHARACTERS_LOOKED_AT:
            return


def _is_blank(line: str) -> bool:
    return not line.strip(f'{_BOM} \t\r\n,;"')


def _is_comment(line: str) -> bool:
    return line.lstrip(f'{_BOM} "').startswith("#")


def _place_of_header(top: list[str], told_separator: str | None) -> int | None:
    """Returns the place of the first line that is shown to be the header, if one is."""
    for place, line in enumerate(top):
        if _is_blank(line):
            continue
        separator = told_separator or _separator_of(line)
        [names] = _loosely_split([line], separator) or [[]]
        above = top[:place]
        below = top[place + 1 :]
        if above:
            # Some programs put a blank line after every row.
            is_set_apart = _is_blank(above[-1]) and not any(map(_is_blank, below[:1]))
            is_set_apart &= above[-1].strip() != '""'  # which is a gap in a single column
            if separator == " " or not _are_titles(above, names, separator, is_set_apart):
                continue
        if _names_the_rows(names, below, separator):
            return place
    return None


def _names_the_rows(names: list[str], lines: list[str], separator: str) -> bool:
    if any(map(_VALUE.fullmatch, names)):
        return False
    rows = _loosely_split(lines, separator)
    width = _width(names)
    fitting = [row for row in rows if _width(row) <= width and len(row) >= min(width, 2)]
    if 2 * len(fitting) <= len(rows) and rows:
        return False
    if _has_usual_name(names):
        return True
    for column in range(width):
        cells = [row[column] for row in rows if column < len(row) and row != names]
        filled = [cell for cell in cells if cell not in GAPS]
        if filled and all(map(_VALUE.fullmatch, filled)):
            return True
    return False


def _are_titles(lines: list[str], names: list[str], separator: str, is_set_apart: bool) -> bool:
    """Returns whether none of these lines can belong to the table that has these names."""
    rows = _loosely_split([line for line in lines if not _is_comment(line)], separator)
    cells = {cell for row in rows for cell in row if cell}
    if not cells.isdisjoint(names) or not set(names).isdisjoint(GAPS[1:]):
        return False
    if "" in names[1 : _width(names)]:
        return False
    if rows and _may_lack_last_name(rows[0], names) and not is_set_apart:
        return False
    if all(_width(row) < _width(names) for row in rows):
        return True
    if len(rows) == 1 and not _has_usual_name(rows[0]):
        # A comma in a title's prose separates nothing.
        is_prose = ", " in lines[0] and _has_usual_name(names)
        return is_prose or is_set_apart
    return False


def _may_lack_last_name(cells: list[str], names: list[str]) -> bool:
    """Returns whether a line may be the real header, whose last column has no name."""
    lacks_one = len(cells) >= len(names) and _width(cells) == _width(names) - 1 > 1
    return lacks_one and not any(map(_VALUE.fullmatch, cells))


def _is_header_in_a_comment(
    comment: str, top: list[str], told_separator: str | None, has_rival: bool
) -> bool:
    """`has_rival` says that one of the lines below the comment could be the header."""
    separator = told_separator or _separator_of(comment.lstrip(f"{_BOM}# "))
    if not top:
        return True
    [names] = _loosely_split([comment], separator) or [[]]
    [row] = _loosely_split(top[:1], separator) or [[]]
    if separator == " " and len(names) > len(row) and names[0] == "#":
        del names[0]
    if has_rival and (separator == " " or not _has_usual_name(names) or _has_usual_name(row)):
        return False
    if has_rival and (len(names) != len(row) or any(map(_VALUE.fullmatch, names))):
        return False
    if _width(names) <= 1:
        return _width(row) == 1 and bool(_VALUE.fullmatch(row[0]))
    return len(row) > 1 and _width(row) <= _width(names)


def _has_usual_name(cells: list[str]) -> bool:
    return any(cell.lower().lstrip("# ") in _USUAL_NAMES for cell in cells)


def _width(cells: list[str]) -> int:
    """Returns the number of cells up to the last that holds something."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def _loosely_split(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Returns the rows that hold something. Faults are left for the real reading to report."""
    rows = []
    try:
        for cells in _reader(lines, separator, strict=False):
            rows.append(list(map(_unquoted, cells)))
    except csv.Error:
        pass
    return [row for row in rows if any(row)]


def _reader(lines: Iterable[str], separator: str, strict: bool) -> Any:
    # TSV seldom quotes, so a lone quote in a sentence must not swallow the lines after it.
    return csv.reader(
        (line.lstrip(_BOM).rstrip(" \r\n") + "\n" for line in lines),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _separator_of(header: str) -> str:
    outside_quotes = re.sub('"[^"]*"', "_", header.lstrip(_BOM)).strip(" \r\n")
    if "\t" in outside_quotes.strip():
        return "\t"
    commonest = max(";,|", key=outside_quotes.count)
    if commonest in outside_quotes:
        return commonest
    if "\t" in outside_quotes:
        return "\t"
    return " " if " " in outside_quotes.lstrip("# ") else ","


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1].replace('""', '"')
    return cell
