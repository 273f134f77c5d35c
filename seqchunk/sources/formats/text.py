"""Lines of text, and the cells of CSV and TSV files."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

from seqchunk.errors import Unreadable

MAX_LINE = 2**24
HEADER_ADVICE = " (the first line must be the header: add one, or remove a title above it)"
Row = tuple[int, list[str]]
_BOM = "\ufeff"
_BLOCK = 2**13
_SIGNATURES = {
    b"\x93NUMPY": "an npy file: give it the extension .npy, or set type: npy",
    b"\x89HDF": "an HDF5 file: set type: hdf5",
    b"PAR1": "a Parquet file: give it the extension .parquet",
    b"\x1f\x8b": "gzipped: give it the extension .gz",
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
}


def unzipped(file: IO[bytes], name: str) -> IO[bytes]:
    return gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file  # type: ignore[return-value]


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Every line as it is written, with its ending."""
    return chain.from_iterable(blocks_of(file))


def blocks_of(file: IO[bytes]) -> Iterator[list[str]]:
    """`lines_of`, many at a time."""
    text, before = io.TextIOWrapper(file, "utf-8", newline=""), 0
    try:
        while block := text.read(_BLOCK):
            rest = text.readline(MAX_LINE + 1)
            # The rest may be very long, and StringIO takes four bytes for each character.
            lines = io.StringIO(block + rest[:1], newline="").readlines()
            if "\0" in block or "\0" in rest:
                rows = (row for row, line in enumerate(lines, 1) if "\0" in line)
                raise UnicodeError(f"line {before + next(rows, len(lines))} holds a zero byte")
            before += len(lines)
            if len(lines[-1]) + len(rest) - 1 > MAX_LINE:
                raise Unreadable(
                    f"line {before} is longer than the limit of {MAX_LINE} characters: is this a "
                    "text table? Keep long series in npy files."
                )
            lines[-1] += rest[1:]
            yield lines
    except UnicodeError as error:
        file.seek(0)
        raise Unreadable(_why_no_text(file.read(4096), error)) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"it is no complete gzip file ({error})") from error


def _why_no_text(start: bytes, error: UnicodeError) -> str:
    for signature, what in _SIGNATURES.items():
        if start.startswith(signature):
            return f"it is no table, but {what}"
    # UTF-16 has zero bytes too, but hardly other control characters.
    is_utf16 = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_utf16 and re.search(rb"[\x01-\x08\x0e-\x1f]|\0\0\0\0", start):
        return (
            "it is a binary file, not a table. If it holds nothing but numbers, set type: raw and "
            "their dtype."
        )
    return f"it is not UTF-8 text ({error}): save it as UTF-8"


class Cells:
    """The header of a CSV or TSV file, which tells the separator."""

    def __init__(self, lines: Iterator[str]) -> None:
        """Takes lines up to the header."""
        filled = (
            (number, line.lstrip(_BOM))
            for number, line in enumerate(lines, 1)
            if line.strip(f'{_BOM} \t\r\n,;"') and not re.match(f'{_BOM}?"?sep=.', line)
        )
        self.header_line, header = next(filled, (0, ""))
        if not header:
            raise Unreadable("it is empty: write a header, and then a row for each entry")
        self.separator = _separator_of(header)
        self.names = next(self._split([header], self.header_line))[1]

    def rows(self, lines: Iterable[str], first_line: int = 0) -> Iterator[Row]:
        """The number and the cells of each row. Joining files repeats the header."""
        names = self.names
        for number, cells in self._split(lines, first_line or self.header_line + 1):
            if len(cells) > len(names) and any(cells[len(names) :]):
                raise Unreadable(
                    f"line {number} has {len(cells)} cells, but the header (line "
                    f"{self.header_line}) has {len(names)}. The header must come first, and a "
                    f"cell that holds {self.separator!r} needs quotes."
                )
            if cells != names:
                yield number, cells

    def _split(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        # TSV seldom quotes, so a lone quote in a sentence must not swallow the lines after it.
        is_tsv = self.separator == "\t"
        reader = csv.reader(
            (line.lstrip(_BOM).rstrip(" \r\n") + "\n" for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if is_tsv else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        number = first_line
        try:
            for cells in reader:
                if cells:
                    yield number, list(map(_unquoted if is_tsv else str.strip, cells))
                number = first_line + reader.line_num
        except csv.Error as error:
            raise Unreadable(
                f"line {number} is no valid CSV ({error}): check its quotes"
            ) from error


def _separator_of(header: str) -> str:
    outside_quotes = re.sub('"[^"]*"', "_", header).strip()
    found = [mark for mark in "\t;,|" if mark in outside_quotes]
    if not found:
        return " " if " " in outside_quotes else ","
    return "\t" if "\t" in found else max(found, key=outside_quotes.count)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    return cell[1:-1].replace('""', '"') if is_quoted else cell
