"""Finds a table between tabs or bars whose quotes can be read in two ways.

Without the key `quotes`, a quote that is still open at the end of its line may be taken for text.
But a CSV writer makes the same bytes of one cell that holds a line break and the separator:

    a<tab>"one
    two<tab>three"

Any quote in the file that no such writer makes settles it, and real transcripts have many.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile

from seqchunk.errors import Unreadable
from seqchunk.sources.formats.cells import FILE
from seqchunk.sources.formats.delimited import CsvHeader
from seqchunk.sources.formats.description import BadQuotes, written_rows

# Such a cell is hardly a part of a sentence.
_ID_OR_FILE = re.compile(rf'[^\s"]*\d[^\s"]*|{FILE.pattern}')


def check_one_reading(
    header: CsvHeader, reread: Callable[[], Iterator[str]], has_text: bool
) -> None:
    """Raises if a quote that the header's `rows` took for text may also start a cell of CSV.

    `reread` gives the lines below the header. `has_text` says whether a stream reads text in them.
    """
    line = header.line_of_lone_quote
    if not line:
        return
    quoted = _lines_of_row(header, reread(), line)
    if len(quoted) < 2:
        return
    rows = [text.rstrip("\r\n").split(header.separator) for text in quoted if text.strip()]
    are_whole = all(len(cells) == len(header.names) for cells in rows)
    if are_whole and (not has_text or _are_alike(rows)):
        return
    raise Unreadable(
        f"a quote opens in line {line} and closes in line {line + len(quoted) - 1}, so these lines "
        "may be one row or several. If quotes hold a cell together, as in CSV, set `quotes: true`. "
        "If they are text, set `quotes: false`."
    )


def _lines_of_row(header: CsvHeader, lines: Iterator[str], first_line: int) -> list[str]:
    """Returns the lines of the row that starts there, or none unless the whole file is CSV."""
    taken: list[str] = []

    def noted(line: str) -> str:
        taken.append(line)
        return line

    wanted = []
    rows = written_rows(map(noted, lines), header.header_line + 1, header.separator, quotes=True)
    try:
        for number, cells in rows:
            source = "".join(taken)
            doubled = (cell.replace('"', '""') for cell in cells if '"' in cell)
            has_bare_quote = any(f'"{cell}"' not in source for cell in doubled)
            if has_bare_quote or len(cells) != len(header.names):
                return []
            if number == first_line:
                wanted = list(dropwhile(str.isspace, taken))
            taken.clear()
    except BadQuotes:
        return []
    return wanted


def _are_alike(rows: Sequence[list[str]]) -> bool:
    """Returns whether a column has an id or a file in each of the rows."""
    return any(all(map(_ID_OR_FILE.fullmatch, column)) for column in zip(*rows, strict=True))
