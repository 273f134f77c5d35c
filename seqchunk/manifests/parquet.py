"""Parquet tables, the files that their cells hold, and what their row groups cost to read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from seqchunk.errors import Unreadable, import_extra
from seqchunk.manifests.tables import Columns, TableFile, naming
from seqchunk.sources.formats.columns import find_column
from seqchunk.sources.formats.parquet import (
    KEPT_BYTES,
    SUFFIXES,
    column_chunks,
    open_parquet,
    read_column,
)
from seqchunk.storage.paths import open_blob

# The speed of Parquet's own decoding on one thread, with its usual compression.
_BYTES_A_SECOND = 10**9
_HARMLESS_ROWS = 4
_HARMLESS_BYTES = 2**20


class ParquetTable(TableFile):
    """A Parquet file. The example of a column of bytes is b"", and of a list or struct is empty."""

    suffixes = SUFFIXES
    may_hold_frames = True
    unit = "row"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._arrow = import_extra("pyarrow", "parquet")
        self.footer: Any = None
        with self._opened() as file:
            self.footer = file.metadata
            self._types = dict(self._dotted_types(file.schema_arrow, ""))
        self.names = list(self._types)

    def _dotted_types(self, fields: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for field in fields:
            yield prefix + field.name, field.type
            if self._arrow.types.is_struct(field.type):
                yield from self._dotted_types(field.type, f"{prefix}{field.name}.")

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with (
            naming(self.path),
            open_blob(self.path) as blob,
            open_parquet(blob, self.footer) as file,
        ):
            yield file

    def example(self, name: str) -> Any:
        column_type = self._types[name]
        if self._arrow.types.is_struct(column_type):
            return {}
        if self._arrow.types.is_nested(column_type):
            return []
        if "binary" in str(column_type):
            return b""
        if not self.footer.num_rows:
            return None
        with self._opened() as file:
            column = read_column(file, name, [0])
            first = max(column.is_valid().index(True).as_py(), 0)
            values = _cells_of(column[: first + 1], name)
        return values[-1] if values else None

    def read(self, names: Sequence[str]) -> tuple[Sequence[int], Columns]:
        with self._opened() as file:
            spelled = [self._as_spelled(name) for name in names]
            columns = [_cells_of(read_column(file, name), name) for name in spelled]
        return range(1, self.footer.num_rows + 1), columns

    def filled(self, name: str) -> list[bool]:
        """Returns which rows have a value there. The footer mostly tells, which spares reading."""
        is_filled: list[bool] = []
        with self._opened() as file:
            name = self._as_spelled(name)
            for group, chunk in enumerate(column_chunks(self.footer, name)):
                nulls = None if chunk.statistics is None else chunk.statistics.null_count
                if nulls in (0, chunk.num_values):
                    is_filled += [nulls == 0] * chunk.num_values
                else:
                    is_filled += read_column(file, name, [group]).is_valid().to_pylist()
        return is_filled

    def _as_spelled(self, name: str) -> str:
        return self.names[find_column(name, self.names)]


def _cells_of(column: Any, name: str) -> list[Any]:
    try:
        return list(column.to_pylist())
    except UnicodeDecodeError:
        for number, cell in enumerate(column, 1):
            try:
                cell.as_py()
            except UnicodeDecodeError as error:
                raise Unreadable(
                    f"row {number} of the column {name!r} is not UTF-8 text ({error}): save it as "
                    "UTF-8"
                ) from error
        raise


def cell_entries(tables: Sequence[TableFile], column: str) -> list[str | None]:
    """Returns for each row the entry that `InCells` reads, or None if the cell is empty."""
    entries: list[str | None] = []
    for table in tables:
        if isinstance(table, ParquetTable):
            for row, is_filled in enumerate(table.filled(column), 1):
                entries.append(f"{table.path}:{row}" if is_filled else None)
    return entries


def cost_of_cells(tables: Sequence[TableFile], column: str) -> str | None:
    """Returns a warning about files in cells, unless the row groups are small or all fit memory."""
    chunks = []
    for table in tables:
        if isinstance(table, ParquetTable):
            chunks += column_chunks(table.footer, column)
    rows_in_a_group = sum(chunk.num_values for chunk in chunks) // max(len(chunks), 1)
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    if rows_in_a_group <= _HARMLESS_ROWS or size <= KEPT_BYTES:
        return None
    return _warning(tables[0].path, size / len(chunks), f"{rows_in_a_group:,} sequences")


def cost_of_columns(first: TableFile, names: Sequence[str], file_count: int) -> str | None:
    """Returns a warning about large row groups of numbers, taking all files to be like `first`."""
    if not isinstance(first, ParquetTable) or not set(names) <= set(first.names):
        return None
    rows = first.footer.num_rows
    groups = max(first.footer.num_row_groups, 1)
    size = 8 * rows * len(names)
    if size / groups <= _HARMLESS_BYTES or size * file_count <= KEPT_BYTES:
        return None
    return _warning(first.path, size / groups, f"{rows // groups:,} frames")


def _warning(path: str, group_size: float, contents: str) -> str:
    return (
        f"Parquet is decoded a whole row group at a time, and those of {path} hold {contents} in "
        f"{group_size / 1e6:,.0f} MB. In shuffled order, that allows only about "
        f"{_BYTES_A_SECOND / group_size:,.1f} reads a second on each thread. Run `seqchunk pack` "
        "once, and train on the pack."
    )
