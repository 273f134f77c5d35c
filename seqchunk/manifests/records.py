"""Tables whose columns have names: CSV, TSV, JSON and Parquet, all read in the same way."""

import copy
import json
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import Any

from seqchunk.errors import DataError, import_extra, show, suggest
from seqchunk.manifests.table import Table, naming, read_lines, read_text
from seqchunk.sources.formats import parquet
from seqchunk.sources.formats.columns import find_column, is_number
from seqchunk.sources.formats.text import HEADER_ADVICE, Cells
from seqchunk.storage.paths import open_blob, shown

DELIMITED_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".jsonl.gz", ".json.gz", ".ndjson.gz")
SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, *parquet.SUFFIXES)
_FIRST_NAMES = {
    *("id", "key", "name", "utt", "utt_id", "recording", "recording_id", "file_id", "path"),
    *("file", "filename", "file_name", "audio", "wav", "audio_filepath", ""),
}
ROWS_FOR_EXAMPLES, _DEEPEST_KEY = 100, 4
_decode_json = json.JSONDecoder(parse_float=Decimal).decode
Columns = list[list[Any]]
Numbered = tuple[int, Any]
"""A row, after the number of its line."""


class Records(ABC):
    """One file. A name with dots descends into it, and a missing value is None."""

    unit = "line"
    advice = ""
    """Ends a message about a column that is not found."""
    names: list[str]

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def example(self, name: str) -> Any:
        """One of the column's first values."""

    @abstractmethod
    def read(self, names: Sequence[str]) -> tuple[Sequence[int], Columns]:
        """The line of each row, and the columns."""

    def top(self, name: str) -> list[Any]:
        """If it is an excerpt, the column's first values in the whole file."""
        return []

    def usual(self, *names: str) -> str | None:
        """The first of these columns that it has, however that is spelled: "Start time (s)"."""
        spelled = {plain_name(name): name for name in reversed(self.names)}
        return next((spelled[name] for name in names if name in spelled), None)

    def named(self, name: str, key: str) -> str:
        """The column that a key of the recipe names."""
        if name in self.names:
            return name
        if found := self.usual(plain_name(name)):
            return found
        raise DataError(
            f"{self.path} has no column {name!r}, which {key} names; "
            f"{suggest(name, self.names[:50])}{self.advice}"
        )


def plain_name(name: str) -> str:
    without_unit = re.sub(r"[ _]*[(\[](s|sec|secs|seconds)[)\]]$", "", name.lower())
    return re.sub("[ -]", "_", without_unit.lstrip("# "))


def has_header(path: str) -> bool:
    """A file named .csv or .tsv may also be a plain table of ids and entries, or of paths."""
    if not shown(path).lower().endswith(DELIMITED_SUFFIXES):
        return True
    _, line = next(read_lines(path), (0, ""))
    cells = [cell.strip(' "') for cell in re.split("\t" if "\t" in line else "[,;|]", line)]
    words = line.split() or [""]
    if plain_name(cells[0]) in _FIRST_NAMES or plain_name(words[0]) in _FIRST_NAMES:
        return True
    if "\t" not in line and re.search("[,;|]", words[0]):
        return True
    ends_in_a_value = re.search(r"\.\w+$|(^|\s)-?\d+$|\d]$", cells[-1])
    return not ends_in_a_value and (len(words) == 1 or len(cells) > 2)


def open_records(path: str, is_json: bool = False) -> Records:
    name = shown(path).lower()
    if name.endswith(parquet.SUFFIXES):
        return Parquet(path)
    return Json(path) if is_json or name.endswith(JSON_SUFFIXES) else Delimited(path)


def read_columns(files: Sequence[Records], names: Sequence[str | None]) -> tuple[Table, Columns]:
    """The files end to end: a table that tells only where each row lies, and the columns.

    A name of None gives a column of None.
    """
    wanted = list(dict.fromkeys(name for name in names if name is not None))
    columns: dict[str | None, list[Any]] = {name: [] for name in wanted}
    lines, origins = array("I"), []
    for file in files:
        numbers, found = file.read(wanted)
        lines.extend(numbers)
        origins += [file.path] * len(numbers)
        for name, column in zip(wanted, found, strict=True):
            columns[name] += column
    path = files[0].path + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    columns[None] = [None] * len(lines)
    listed = Table(path, [], [], lines, (), origins if len(files) > 1 else (), files[0].unit)
    return listed, [columns[name] for name in names]


class TextRecords(Records):
    """A file whose rows can be taken one by one."""

    _first: list[Any]
    _excerpt: list[Numbered] | None = None

    @abstractmethod
    def rows(self) -> Iterator[Numbered]: ...

    def excerpt(self, rows: list[Numbered]) -> "TextRecords":
        """It has the names and examples of the whole file, but reads only these of its rows."""
        part = copy.copy(self)
        part._excerpt = rows
        return part

    def top(self, name: str) -> list[Any]:
        if not self._excerpt:
            return []
        return self.excerpt(list(enumerate(self._first))).read([name])[1][0]

    def _rows_to_read(self) -> Iterable[Numbered]:
        return self.rows() if self._excerpt is None else self._excerpt


class Delimited(TextRecords):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        with naming(path):
            cells = Cells(lines := read_text(path))
            self.names = cells.names
            self._first = [row for _, row in islice(cells.rows(lines), ROWS_FOR_EXAMPLES)]
        seems_data = any(name and is_number(name) for name in self.names)
        self.advice = " (its first line must be a header: add one)" if seems_data else HEADER_ADVICE

    def example(self, name: str) -> Any:
        column = self.names.index(name)
        return next((row[column] for row in self._first if any(row[column : column + 1])), None)

    def read(self, names: Sequence[str]) -> tuple[Sequence[int], Columns]:
        numbers, columns = array("I"), [[] for _ in names]  # type: ignore[var-annotated]
        with naming(self.path):
            pairs = list(zip(columns, (find_column(x, self.names) for x in names), strict=True))
        for number, row in self._rows_to_read():
            numbers.append(number)
            for column, position in pairs:
                column.append(row[position] or None if position < len(row) else None)
        return numbers, columns

    def rows(self) -> Iterator[Numbered]:
        with naming(self.path):
            cells = Cells(lines := read_text(self.path))
            yield from (row for row in cells.rows(lines) if any(row[1]))


class Json(TextRecords):
    """One object on each line, or one document: an array of objects, or an object of them by id."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._document = self._read_document()
        self.unit = "line" if self._document is None else "entry"
        self._first = [record for _, record in islice(self.rows(), ROWS_FOR_EXAMPLES)]
        names = (name for record in self._first for name in _keys(record, "", _DEEPEST_KEY))
        self.names = list(dict.fromkeys(names))

    def example(self, name: str) -> Any:
        values = (_descend(record, name) for record in self._first)
        return next((value for value in values if value not in (None, "")), None)

    def named(self, name: str, key: str) -> str:
        return name if self.example(name) is not None else super().named(name, key)

    def read(self, names: Sequence[str]) -> tuple[Sequence[int], Columns]:
        numbers, columns = array("I"), [[] for _ in names]  # type: ignore[var-annotated]
        pairs = list(zip(columns, names, strict=True))
        for number, record in self._rows_to_read():
            numbers.append(number)
            for column, name in pairs:
                column.append(_descend(record, name) if "." in name else record.get(name))
        return numbers, columns

    def rows(self) -> Iterator[Numbered]:
        if self._document is not None:
            yield from enumerate(self._document, 1)
            return
        for number, line in read_lines(self.path):
            try:
                record = _decode_json(line)
            except (ValueError, ArithmeticError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise DataError(
                    f"{self.path}, line {number}: expected one JSON object on each line (JSON "
                    f"lines), got {show(line)}"
                )
            yield number, record

    def _read_document(self) -> list[dict[str, Any]] | None:
        first, *more = [line for _, line in islice(read_lines(self.path), 2)] or [""]
        # `json.dump` writes an object of objects on one line.
        is_dump = not more and shown(self.path).lower().endswith((".json", ".json.gz"))
        if not re.match(r"\{$|\[\s*(\{|$)" + (r'|\{"[^"]*": ?\{' if is_dump else ""), first):
            return None
        try:
            found = _decode_json("".join(read_text(self.path)).lstrip("\ufeff"))
        except (ValueError, ArithmeticError, RecursionError) as error:
            raise DataError(
                f"{self.path} is neither one JSON document nor one JSON object on each line "
                f"({error})"
            ) from error
        if isinstance(found, dict):
            by_id = all(isinstance(each, dict) for each in found.values())
            return [{"id": name} | each for name, each in found.items()] if by_id else [found]
        if not all(isinstance(each, dict) for each in found):
            raise DataError(f"{self.path}: expected an array of JSON objects, got {show(found)}")
        return found


def _keys(value: Any, prefix: str, depth: int) -> Iterator[str]:
    """Of a list, only the first item."""
    items = value.items() if isinstance(value, dict) else enumerate(value[:1])
    for key, inner in items:
        yield f"{prefix}{key}"
        if depth and isinstance(inner, (dict, list)):
            yield from _keys(inner, f"{prefix}{key}.", depth - 1)


def _descend(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    value: Any = record
    for part in name.split("."):
        if isinstance(value, list):
            value = value[int(part)] if part.isdecimal() and int(part) < len(value) else None
        else:
            value = value.get(part) if isinstance(value, dict) else None
    return value


class Parquet(Records):
    """The example of a column of bytes is b"", and that of a list or a struct is empty."""

    unit = "row"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._arrow = import_extra("pyarrow", "parquet")
        self.footer: Any = None
        with self._opened() as file:
            self.footer = file.metadata
            self._types = dict(self._fields(file.schema_arrow, ""))
        self.names = list(self._types)

    def _fields(self, fields: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for each in fields:
            yield prefix + each.name, each.type
            if self._arrow.types.is_struct(each.type):
                yield from self._fields(each.type, f"{prefix}{each.name}.")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with naming(self.path), open_blob(self.path) as blob:  # noqa: SIM117
            with parquet.open_parquet(blob, self.footer) as file:
                yield file

    def example(self, name: str) -> Any:
        types, found = self._arrow.types, self._types[name]
        if "binary" in str(found) and not types.is_nested(found):
            return b""
        if types.is_nested(found):
            return {} if types.is_struct(found) else []
        if not self.footer.num_rows:
            return None
        with self._opened() as file:
            return next(iter(parquet.read_column(file, name, 0).drop_null()[:1].to_pylist()), None)

    def read(self, names: Sequence[str]) -> tuple[Sequence[int], Columns]:
        with self._opened() as file:
            own = [self.names[find_column(name, self.names)] for name in names]
            columns = [parquet.read_column(file, name).to_pylist() for name in own]
        return range(1, self.footer.num_rows + 1), columns

    def filled(self, name: str) -> list[bool]:
        """Which rows have a value in that column. The footer mostly tells, which spares reading."""
        found: list[bool] = []
        with self._opened() as file:
            own = self.names[find_column(name, self.names)]
            for group, chunk in enumerate(parquet.column_chunks(self.footer, own)):
                nulls = chunk.statistics.null_count if chunk.statistics is not None else None
                if nulls in (0, chunk.num_values):
                    found += [not nulls] * chunk.num_values
                else:
                    found += parquet.read_column(file, own, group).is_valid().to_pylist()
        return found
