"""Parquet tables, the files that their cells hold, and what their row groups cost to read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from seqchunk.errors import DataError
from seqchunk.manifests.columnar import ColumnarTable
from seqchunk.manifests.tables import TableFile, naming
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
_VALUES_IN_A_BLOCK = 2**21
_HARMLESS_ROWS = 4
_HARMLESS_BYTES = 2**20


class ParquetTable(ColumnarTable):
    """A Parquet file."""

    suffixes = SUFFIXES
    may_hold_frames = True
    footer: Any = None

    def _read_schema(self) -> tuple[Any, dict[bytes, bytes] | None]:
        with self._opened() as file:
            self.footer = file.metadata
            return file.schema_arrow, self.footer.metadata

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with (
            naming(self.path),
            open_blob(self.path) as blob,
            open_parquet(blob, self.footer) as file,
        ):
            yield file

    def _top_of(self, name: str) -> Any:
        if not self.footer.num_rows:
            return None
        with self._opened() as file:
            return read_column(file, name, [0])

    def _batches(self, names: Sequence[str]) -> Iterator[Any]:
        value_count = max(sum(map(self.number_count, names)), 1)
        rows = _VALUES_IN_A_BLOCK * self.footer.num_rows // value_count
        with self._opened() as file:
            batch_size = min(max(rows, 1), _VALUES_IN_A_BLOCK)
            yield from file.iter_batches(batch_size, columns=names, use_threads=False)

    def number_count(self, name: str) -> int:
        footer = self.footer
        paths = [footer.schema.column(number).path for number in range(footer.num_columns)]
        leaves = [number for number, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")]
        if name in paths:
            return footer.num_rows
        groups = map(footer.row_group, range(footer.num_row_groups))
        return sum(group.column(leaves[0]).num_values for group in groups) if leaves else 0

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


def cell_entries(tables: Sequence[TableFile], column: str) -> list[str | None]:
    """Returns for each row the entry that `InCells` reads, or None if the cell is empty."""
    entries: list[str | None] = []
    for table in tables:
        if isinstance(table, ParquetTable):
            for row, is_filled in enumerate(table.filled(column), 1):
                entries.append(f"{table.path}:{row}" if is_filled else None)
            continue
        for places, [cells] in table.blocks([column]):
            if isinstance(cells, list) or cells.null_count < len(cells):
                raise DataError(
                    f"{table.path} holds files in its column {column!r}, which are read only from "
                    "Parquet: save it as that, as Hugging Face's `to_parquet` does"
                )
            entries += [None] * len(places)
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
