"""CSV, TSV and Parquet files that each hold one sequence: a row is a frame."""

import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any

import numpy as np

from seqchunk._util.memo import Memo
from seqchunk._util.ranges import ceil_div
from seqchunk.core.layout import SEEK, Layout
from seqchunk.errors import Unreadable, import_extra, show, suggest
from seqchunk.sources.formats import parquet
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.formats.delimited import GAPS, CsvHeader, Row, split_header
from seqchunk.sources.formats.text import REPEATING_LINES, lines_of, unzipped
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import cached

_GAPS = dict.fromkeys(GAPS, "nan")
_TIME_NAMES = {"", "t", "time", "timestamp", "date", "datetime", "index", "frame"}
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
_ROWS_TO_A_MARK = 64
_ROWS_IN_A_BLOCK = 2**12
_KEPT_INDEXES = 4096


def find_column(name: str, names: Sequence[str], advice: str = "") -> int:
    """Returns the place of a column, by its exact name or else by its name in any case."""
    places = [place for place, other in enumerate(names) if other == name]
    if not places:
        # A header may be written as a comment.
        plain_names = [other.lower().removeprefix("#").lstrip() for other in names]
        places = [place for place, other in enumerate(plain_names) if other == name.lower()]
    if not places:
        raise Unreadable(f"it has no column {name!r}; {suggest(name, names[:50])}{advice}")
    if len(places) > 1:
        raise Unreadable(f"it has {len(places)} columns named {name!r}: rename all but one")
    return places[0]


class Columns(Format):
    """Columns of numbers as float32, in which a gap is NaN.

    One name as `field` gives the shape (time,), and a list of names gives (time, column).
    """

    def __init__(self, field: str | Sequence[str]) -> None:
        if isinstance(field, str):
            self._names = [field]
            self._layout = Layout("<f4", (), access=SEEK)
        else:
            self._names = list(field)
            self._layout = Layout("<f4", (len(field),), access=SEEK)
        self._row_groups = parquet.RowGroups()
        self._indexes: Memo[tuple[CsvHeader, np.ndarray]] = Memo(_KEPT_INDEXES, waits=True)

    @property
    def cache_key(self) -> str:
        return f"Columns-2 {self._names} {self._layout.stored_shape}"

    def probe(self, entry: str, blob: Blob) -> Header:
        if not _is_parquet(blob):
            return Header(self._count_text_frames(blob), self._layout)
        with parquet.open_parquet(blob) as file:
            _check_numeric(file.schema_arrow, self._names)
            return Header(file.metadata.num_rows, self._layout)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        if _is_parquet(blob):
            frames = self._read_parquet(blob, start, start + len(out))
        else:
            frames = self._read_text(blob, start, start + len(out))
        if len(frames) != len(out):
            raise Unreadable(f"only {len(frames)} of {len(out)} rows could be read")
        out[...] = frames.reshape(out.shape)

    def _read_parquet(self, blob: Blob, start: int, stop: int) -> np.ndarray:
        blocks = [np.zeros((0, len(self._names)), np.float32)]
        while start < stop:
            first_row, columns = self._row_groups.around(blob, self._names, start)
            rows = slice(start - first_row, stop - first_row)
            floats = [column[rows].cast("float32", safe=False).to_numpy() for column in columns]
            blocks.append(np.stack(floats, axis=1))
            start += len(blocks[-1])
        return np.concatenate(blocks)

    def _count_text_frames(self, blob: Blob) -> int:
        """Parses every row, so that a bad cell is reported when the file is opened."""
        with _open_text(blob) as file:
            header, lines = split_header(lines_of(file, REPEATING_LINES))
            if len(header.names) == 1:
                lines = _refusing_blank_rows(lines, header.header_line + 1)
            rows = _refusing_totals(_frame_rows(header, lines))
            frames = 0
            while True:
                numbers = self._numbers(header, list(islice(rows, _ROWS_IN_A_BLOCK)))
                if not len(numbers):
                    return frames
                frames += len(numbers)

    def _read_text(self, blob: Blob, start: int, stop: int) -> np.ndarray:
        header, marks = self._indexes.get((blob.name, blob.version), lambda: _row_index(blob))
        first_mark, skipped = divmod(start, _ROWS_TO_A_MARK)
        first_byte, first_line = marks[first_mark].tolist()
        end_byte, _ = marks[ceil_div(stop, _ROWS_TO_A_MARK)].tolist()
        with _open_text(blob) as file:
            file.seek(first_byte)
            text = file.read(end_byte - first_byte).decode()
        rows = _frame_rows(header, io.StringIO(text, newline=""), first_line)
        return self._numbers(header, list(islice(rows, skipped, skipped + stop - start)))

    def _numbers(self, header: CsvHeader, rows: list[Row]) -> np.ndarray:
        columns = [find_column(name, header.names, header.advice) for name in self._names]
        try:
            texts = [cells[column] for _, cells in rows for column in columns]
            texts = header.with_points(texts, lambda place: rows[place // len(columns)][0])
            with_nan = map(_GAPS.get, texts, texts)
            numbers = np.fromiter(map(float, with_nan), float, len(texts))
        except (IndexError, ValueError):
            raise Unreadable(next(_faults(header, rows, columns))) from None
        return numbers.reshape(-1, len(columns)).astype(np.float32)


def _frame_rows(header: CsvHeader, lines: Iterable[str], first_line: int = 0) -> Iterator[Row]:
    """Yields the rows that are frames. An empty row is one, unless it should have had a time."""
    rows = header.rows(lines, first_line)
    if header.names[0].lower() in _TIME_NAMES:
        return (row for row in rows if any(row[1]))
    return rows


def _refusing_totals(rows: Iterator[Row]) -> Iterator[Row]:
    """Yields the rows, and refuses a last one that sums up the others."""
    last_rows: deque[Row] = deque(maxlen=2)
    for row in rows:
        last_rows.append(row)
        yield row
    if not last_rows:
        return
    first_cells = [cells[0].lower().rstrip(":") for _, cells in last_rows]
    if first_cells[-1] in _TOTALS and len(set(first_cells)) > 1:
        line, cells = last_rows[-1]
        raise Unreadable(f"line {line} starts with {show(cells[0])}, and is no frame: remove it")


def _refusing_blank_rows(lines: Iterable[str], first_line: int) -> Iterator[str]:
    """Yields the lines of a single column, and refuses a blank one before the last row.

    A spreadsheet writes a gap in a single column as a blank line, but so may an untidy hand.
    """
    first_blank = None
    for number, line in enumerate(lines, first_line):
        if not line.strip():
            first_blank = first_blank or number
        elif first_blank:
            raise Unreadable(
                f"line {first_blank} is blank, which in a file of one column may or may not be a "
                "gap: write NA there, or remove the line"
            )
        yield line


def _faults(header: CsvHeader, rows: list[Row], columns: list[int]) -> Iterator[str]:
    for line, cells in rows:
        for column in columns:
            name = header.names[column]
            if column >= len(cells):
                yield f"line {line} ends before the column {name!r}: complete it, or remove it"
            elif not header.is_number(cells[column]):
                yield (
                    f"line {line} has {show(cells[column])} as {name!r}: write a plain number with "
                    "a decimal point, or nothing for a gap"
                )


def _check_numeric(schema: Any, names: list[str]) -> None:
    types = import_extra("pyarrow.types", "parquet")
    for name in names:
        if name not in schema.names:
            raise Unreadable(f"it has no column {name!r}; {suggest(name, schema.names[:50])}")
        held = schema.field(find_column(name, schema.names)).type
        if not (types.is_floating(held) or types.is_integer(held) or types.is_boolean(held)):
            raise Unreadable(f"its column {name!r} holds {held}, not one number in each row")


def _is_parquet(blob: Blob) -> bool:
    return blob.name.lower().endswith(parquet.SUFFIXES)


def _open_text(blob: Blob) -> IO[bytes]:
    return unzipped(io.BufferedReader(blob.file(), 2**16), blob.name)


def _row_index(blob: Blob) -> tuple[CsvHeader, np.ndarray]:
    """Returns the header, and the byte and line where each 64th row starts and the last ends."""
    with _open_text(blob) as file:
        header, _ = split_header(lines_of(file, REPEATING_LINES))
    stored = cached(blob, "rows-2", lambda: {"marks": _find_marks(blob, header)})
    return header, stored["marks"]


def _find_marks(blob: Blob, header: CsvHeader) -> np.ndarray:
    next_byte = 0
    next_line = 1

    def counted_lines(file: IO[bytes]) -> Iterator[str]:
        nonlocal next_byte, next_line
        for line in lines_of(file, REPEATING_LINES):
            next_byte += len(line.encode())
            next_line += 1
            yield line

    with _open_text(blob) as file:
        lines = counted_lines(file)
        for _ in range(header.header_line):
            next(lines)
        marks = [(next_byte, next_line)]
        for row_count, _ in enumerate(_frame_rows(header, lines), 1):
            if row_count % _ROWS_TO_A_MARK == 0:
                marks.append((next_byte, next_line))
    marks.append((next_byte, next_line))
    return np.array(marks, np.int64)
