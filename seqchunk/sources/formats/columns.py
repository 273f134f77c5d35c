"""CSV, TSV and Parquet files that each hold one sequence: a row is a frame."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import numpy as np

from seqchunk._util.forks import PerProcess
from seqchunk.core.layout import SEEK, Layout
from seqchunk.errors import Unreadable, import_extra, show, suggest
from seqchunk.sources.formats import parquet
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.formats.text import HEADER_ADVICE, Cells, Row, lines_of, unzipped
from seqchunk.storage.blob import Blob, Version
from seqchunk.storage.cache import cached

_MISSING = dict.fromkeys(["", "NA", "N/A", "#N/A", "n/a", "null", "NULL", "None"], "nan")
_TIME_NAMES = {"", "t", "time", "timestamp", "date", "datetime", "index", "frame"}
_ROWS_TO_A_MARK = 64
_KEPT_INDEXES = 4096


def find_column(name: str, names: Sequence[str], advice: str = "") -> int:
    """By its exact name, or else in any case."""
    found = [n for n, each in enumerate(names) if each == name]
    found = found or [n for n, each in enumerate(names) if each.lower() == name.lower()]
    if not found:
        raise Unreadable(f"it has no column {name!r}; {suggest(name, names[:50])}{advice}")
    if len(found) > 1:
        raise Unreadable(f"it has {len(found)} columns named {name!r}: rename all but one")
    return found[0]


def is_number(cell: object) -> bool:
    """Or a gap."""
    try:
        float(_MISSING.get(cell, cell) if isinstance(cell, str) else cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return False
    return True


class Columns(Format):
    """One name gives float32 of shape (time,), and a list (time, column). A gap is NaN."""

    def __init__(self, field: str | Sequence[str]) -> None:
        self._names = [field] if isinstance(field, str) else list(field)
        self._layout = Layout("<f4", () if isinstance(field, str) else (len(field),), access=SEEK)
        self._groups = PerProcess(parquet.RowGroups)
        self._indexes = PerProcess(_latest_indexes)

    @property
    def cache_key(self) -> str:
        return f"Columns {self._names} {self._layout.stored_shape}"

    def probe(self, entry: str, blob: Blob) -> Header:
        if _is_parquet(blob):
            with parquet.open_parquet(blob) as file:
                _check_numeric(file.schema_arrow, self._names)
                return Header(file.metadata.num_rows, self._layout)
        with _open(blob) as file:
            cells = Cells(lines := lines_of(file))
            if len(cells.names) == 1:
                lines = _without_blank_rows(lines, cells.header_line + 1)
            rows, frames = _frames(cells, lines), 0
            while len(numbers := self._numbers(cells, list(islice(rows, 2**12)))):
                frames += len(numbers)
        return Header(frames, self._layout)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        read = self._from_parquet if _is_parquet(blob) else self._from_text
        frames = read(blob, start, start + len(out))
        if len(frames) != len(out):
            raise Unreadable(f"only {len(frames)} of {len(out)} rows could be read")
        out[...] = frames.reshape(out.shape)

    def _from_parquet(self, blob: Blob, start: int, stop: int) -> np.ndarray:
        parts = [np.zeros((0, len(self._names)), np.float32)]
        while start < stop:
            first, columns = self._groups.get().around(blob, self._names, start)
            cut = [each[start - first : stop - first].cast("float32", False) for each in columns]
            parts.append(np.stack([each.to_numpy() for each in cut], 1))
            start += len(parts[-1])
        return np.concatenate(parts)

    def _from_text(self, blob: Blob, start: int, stop: int) -> np.ndarray:
        cells, marks = self._indexes.get()(blob.name, blob.version).of(blob)
        mark, skipped = divmod(start, _ROWS_TO_A_MARK)
        (begin, line), (end, _) = marks[mark].tolist(), marks[-(-stop // _ROWS_TO_A_MARK)].tolist()
        with _open(blob) as file:
            file.seek(begin)
            text = io.StringIO(file.read(end - begin).decode(), newline="")
        rows = islice(_frames(cells, text, line), skipped, skipped + stop - start)
        return self._numbers(cells, list(rows))

    def _numbers(self, cells: Cells, rows: list[Row]) -> np.ndarray:
        columns = [find_column(name, cells.names, HEADER_ADVICE) for name in self._names]
        try:
            texts = [row[column] for _, row in rows for column in columns]
            numbers = np.fromiter(map(float, map(_MISSING.get, texts, texts)), float, len(texts))
        except (IndexError, ValueError):
            raise Unreadable(next(_faults(cells, rows, columns))) from None
        return numbers.reshape(-1, len(columns)).astype(np.float32)


def _frames(cells: Cells, lines: Iterable[str], first_line: int = 0) -> Iterator[Row]:
    """A row of empty cells is a gap in every column, unless it should have had a time."""
    rows = cells.rows(lines, first_line)
    has_times = cells.names[0].lower() in _TIME_NAMES
    return (row for row in rows if any(row[1])) if has_times else rows


def _without_blank_rows(lines: Iterable[str], first_line: int) -> Iterator[str]:
    """In a single column, a spreadsheet writes a gap as a blank line. So may an untidy hand."""
    blank = None
    for number, line in enumerate(lines, first_line):
        if not line.strip():
            blank = blank or number
        elif blank:
            raise Unreadable(
                f"line {blank} is blank, which in a file of one column may or may not be a gap: "
                "write NA there, or remove the line"
            )
        yield line


def _faults(cells: Cells, rows: list[Row], columns: list[int]) -> Iterator[str]:
    for line, row in rows:
        for column in columns:
            name = cells.names[column]
            if column >= len(row):
                yield f"line {line} ends before the column {name!r}: complete it, or remove it"
            elif not is_number(row[column]):
                yield (
                    f"line {line} has {show(row[column])} as {name!r}: write a plain number with "
                    "a decimal point, or nothing for a gap"
                )


def _check_numeric(schema: Any, names: list[str]) -> None:
    types = import_extra("pyarrow.types", "parquet")
    for name in names:
        if name not in schema.names:
            raise Unreadable(f"it has no column {name!r}; {suggest(name, schema.names[:50])}")
        found = schema.field(find_column(name, schema.names)).type
        if not (types.is_floating(found) or types.is_integer(found) or types.is_boolean(found)):
            raise Unreadable(f"its column {name!r} holds {found}, not one number in each row")


def _is_parquet(blob: Blob) -> bool:
    return blob.name.lower().endswith(parquet.SUFFIXES)


def _open(blob: Blob) -> IO[bytes]:
    return unzipped(io.BufferedReader(blob.file(), 2**16), blob.name)


class _RowIndex:
    """Of one text file. Whichever thread comes first makes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found: tuple[Cells, np.ndarray] | None = None

    def of(self, blob: Blob) -> tuple[Cells, np.ndarray]:
        """The header, and the byte and line at which every 64th row starts and the last ends."""
        with self._lock:
            if self._found is None:
                with _open(blob) as file:
                    cells = Cells(lines_of(file))
                saved = cached(blob, "rows-1", lambda: {"marks": _find_marks(blob)})
                self._found = cells, saved["marks"]
            return self._found


def _latest_indexes() -> Callable[[str, Version], _RowIndex]:
    return lru_cache(_KEPT_INDEXES)(lambda name, version: _RowIndex())


def _find_marks(blob: Blob) -> np.ndarray:
    position = lines = 0

    def counting(file: IO[bytes]) -> Iterator[str]:
        nonlocal position, lines
        for line in lines_of(file):
            position, lines = position + len(line.encode()), lines + 1
            yield line

    with _open(blob) as file:
        cells = Cells(rest := counting(file))
        marks = [(position, lines + 1)]
        for row, _ in enumerate(_frames(cells, rest), 1):
            if row % _ROWS_TO_A_MARK == 0:
                marks.append((position, lines + 1))
    return np.array([*marks, (position, lines + 1)], np.int64)
