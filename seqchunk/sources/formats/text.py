"""Lines of text, and the cells of CSV and TSV files."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, cast

from seqchunk.errors import Unreadable

MAX_LINE = 2**24
HEADER_ADVICE = " (the first line must be the header: add one, or remove a title above it)"
Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""

_BOM = "\ufeff"
_BLOCK = 2**13
# Excel may write the separator on a line of its own above the header.
_SEPARATOR_HINT = re.compile(f'{_BOM}?"?sep=.')
_SIGNATURES = {
    b"\x93NUMPY": "an npy file: give it the extension .npy, or set type: npy",
    b"\x89HDF": "an HDF5 file: set type: hdf5",
    b"PAR1": "a Parquet file: give it the extension .parquet",
    b"\x1f\x8b": "gzipped: give it the extension .gz",
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
}


def unzipped(file: IO[bytes], name: str) -> IO[bytes]:
    """Returns the file, behind a decompressor if its name ends in .gz."""
    if name.lower().endswith(".gz"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    return file


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Yields every line of a UTF-8 file as it is written, with its ending."""
    return chain.from_iterable(blocks_of(file))


def blocks_of(file: IO[bytes]) -> Iterator[list[str]]:
    """Yields the lines of a UTF-8 file with their endings, many at a time."""
    text = io.TextIOWrapper(file, "utf-8", newline="")
    line_count = 0
    try:
        while block := text.read(_BLOCK):
            rest_of_line = text.readline(MAX_LINE + 1)
            # The rest may be very long, and StringIO takes four bytes for each character.
            lines = io.StringIO(block + rest_of_line[:1], newline="").readlines()
            if "\0" in block or "\0" in rest_of_line:
                with_zero = (number for number, line in enumerate(lines, 1) if "\0" in line)
                line_count += next(with_zero, len(lines))
                raise UnicodeError(f"line {line_count} holds a zero byte")
            line_count += len(lines)
            if len(lines[-1]) + len(rest_of_line) - 1 > MAX_LINE:
                raise Unreadable(
                    f"line {line_count} is longer than the limit of {MAX_LINE} characters: is this "
                    "a text table? Keep long series in npy files."
                )
            lines[-1] += rest_of_line[1:]
            yield lines
    except UnicodeError as error:
        file.seek(0)
        raise Unreadable(_why_no_text(file.read(4096), error)) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"it is no complete gzip file ({error})") from error


def _why_no_text(head: bytes, error: UnicodeError) -> str:
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return f"it is no table, but {description}"
    # UTF-16 has zero bytes too, but hardly other control characters.
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_utf16 and re.search(rb"[\x01-\x08\x0e-\x1f]|\0\0\0\0", head):
        return (
            "it is a binary file, not a table. If it holds nothing but numbers, set type: raw and "
            "their dtype."
        )
    return f"it is not UTF-8 text ({error}): save it as UTF-8"


class CsvHeader:
    """The header of a CSV or TSV file, which tells how to split the rows below it."""

    def __init__(self, lines: Iterator[str]) -> None:
        """Takes the lines up to and including the header out of `lines`."""
        self.header_line = 0
        for line in lines:
            self.header_line += 1
            if line.strip(f'{_BOM} \t\r\n,;"') and not _SEPARATOR_HINT.match(line):
                break
        else:
            raise Unreadable("it is empty: write a header, and then a row for each entry")
        header = line.lstrip(_BOM)
        self.separator = _separator_of(header)
        _, self.names = next(self._split([header], self.header_line))

    def rows(self, lines: Iterable[str], first_line: int = 0) -> Iterator[Row]:
        """Yields the rows in lines that start at line `first_line`, or else below the header."""
        names = self.names
        for number, cells in self._split(lines, first_line or self.header_line + 1):
            if len(cells) > len(names) and any(cells[len(names) :]):
                raise Unreadable(
                    f"line {number} has {len(cells)} cells, but the header (line "
                    f"{self.header_line}) has {len(names)}. The header must come first, and a "
                    f"cell that holds {self.separator!r} needs quotes."
                )
            if cells != names:  # joining files repeats the header
                yield number, cells

    def _split(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        # TSV seldom quotes, so a lone quote in a sentence must not swallow the lines after it.
        is_tsv = self.separator == "\t"
        clean = _unquoted if is_tsv else str.strip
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
                    yield number, list(map(clean, cells))
                number = first_line + reader.line_num
        except csv.Error as error:
            raise Unreadable(
                f"line {number} is no valid CSV ({error}): check its quotes"
            ) from error


def _separator_of(header: str) -> str:
    outside_quotes = re.sub('"[^"]*"', "_", header).strip()
    if "\t" in outside_quotes:
        return "\t"
    commonest = max(";,|", key=outside_quotes.count)
    if commonest in outside_quotes:
        return commonest
    return " " if " " in outside_quotes else ","


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return cell[1:-1].replace('""', '"')
    return cell
