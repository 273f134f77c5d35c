"""Parquet files, and files that lie in the cells of one, as Hugging Face stores audio."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import PerProcess
from seqchunk._util.memo import Memo
from seqchunk.core.layout import RAW, SEEK
from seqchunk.errors import Unreadable, import_extra
from seqchunk.sources.formats.base import Format, Header
from seqchunk.storage.blob import Blob, Bytes
from seqchunk.storage.remote import is_url

SUFFIXES = (".parquet", ".pq", ".parq")
KEPT_BYTES = 2**28
"""The memory for the row groups that were decoded last. The newest is kept whatever its size."""
_MOST_KEPT_GROUPS = 1024
_KEPT_FOOTERS = 64
# A call to pyarrow costs as much as decoding some 100 KB, so small groups are decoded in runs.
_GROUPS_IN_A_RUN = 32
_MOST_BYTES_IN_A_RUN = 2**21
_CELL_ENTRY = re.compile(r"(?P<path>.*):(?P<row>\d+)", re.S)


@contextmanager
def open_parquet(blob: Blob, footer: Any = None) -> Iterator[Any]:
    """Opens a pyarrow `ParquetFile`, and turns its errors within the block into `Unreadable`."""
    arrow = import_extra("pyarrow", "parquet")
    parquet = import_extra("pyarrow.parquet", "parquet")
    with blob.file_for_callbacks() as file:
        try:
            yield parquet.ParquetFile(
                file, metadata=footer, pre_buffer=False, page_checksum_verification=True
            )
        except MemoryError:
            raise
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            raise Unreadable(f"it is damaged, or no Parquet file ({error})") from error


def read_column(file: Any, name: str, groups: Sequence[int] | None = None) -> Any:
    """Reads only this column, of some row groups or of all. A dot descends into a struct."""
    if groups is None:
        groups = range(file.num_row_groups)
    path = [name] if name in file.schema_arrow.names else name.split(".")
    column = file.read_row_groups(groups, [name], use_threads=False).column(path[0])
    for field in path[1:]:
        column = column.flatten()[column.type.get_field_index(field)]
    return column


def column_chunks(footer: Any, name: str) -> list[Any]:
    """Returns what the footer says of a column in each row group."""
    paths = [footer.schema.column(number).path for number in range(footer.num_columns)]
    column = paths.index(name)
    return [footer.row_group(group).column(column) for group in range(footer.num_row_groups)]


def ranges(footer: Any, name: str) -> list[tuple[Any, Any]]:
    """Returns a column's least and greatest value in each row group, or None if it is not told."""
    ends = []
    for chunk in column_chunks(footer, name):
        statistics = chunk.statistics
        is_told = statistics is not None and statistics.has_min_max
        ends.append((statistics.min, statistics.max) if is_told else (None, None))
    return ends


class _Footer(NamedTuple):
    """A file's footer, and what the row groups before each one, and before the end, add up to."""

    metadata: Any
    rows_before: np.ndarray
    bytes_before: np.ndarray


class RowGroups:
    """Decodes columns one row group at a time, and keeps the latest. Threads may share it."""

    def __init__(self) -> None:
        # A footer grows with the row groups, so it must be parsed once, and not by each thread.
        self._footers: Memo[_Footer] = Memo(_KEPT_FOOTERS, waits=True)
        self._groups: Memo[list[Any]] = Memo(KEPT_BYTES, _size_of_group, waits=True)
        self._held = PerProcess(threading.local)

    def around(
        self, blob: Blob, names: Sequence[str], row: int, in_order: bool = False
    ) -> tuple[int, list[Any]]:
        """Returns the first row of the group that holds `row`, and that group's columns.

        A thread that goes through the rows `in_order` gets a run of small groups as one. It keeps
        what it got until it asks for more, or ends. Threads that go through large groups would
        otherwise push out each other's at every row.
        """
        footer = self._footers.get((blob.name, blob.version), lambda: _read_footer(blob))
        group_count = len(footer.rows_before) - 1
        group = int(footer.rows_before.searchsorted(row, "right")) - 1
        if group >= group_count:
            raise Unreadable(f"it has only {footer.rows_before[-1]} rows now")
        # On a server each group takes a request, and those should overlap.
        if in_order and not is_url(blob.name):
            first = group - group % _GROUPS_IN_A_RUN
            stop = min(first + _GROUPS_IN_A_RUN, group_count)
            if footer.bytes_before[stop] - footer.bytes_before[first] <= _MOST_BYTES_IN_A_RUN:
                with suppress(Unreadable):  # damage must cost only its own group
                    return self._decoded(blob, footer, names, range(first, stop), holds=True)
        return self._decoded(blob, footer, names, range(group, group + 1), holds=in_order)

    def _decoded(
        self, blob: Blob, footer: _Footer, names: Sequence[str], groups: range, holds: bool
    ) -> tuple[int, list[Any]]:
        def read_groups() -> list[Any]:
            with open_parquet(blob, footer.metadata) as file:
                return [read_column(file, name, groups) for name in names]

        key = (blob.name, blob.version, tuple(names), groups)
        held_key, columns = getattr(self._held.get(), "group", (None, []))
        if held_key != key:
            columns = self._groups.get(key, read_groups)
        if holds:
            self._held.get().group = (key, columns)
        return int(footer.rows_before[groups.start]), columns


def _read_footer(blob: Blob) -> _Footer:
    with open_parquet(blob) as file:
        footer = file.metadata
    groups = map(footer.row_group, range(footer.num_row_groups))
    sizes = [(group.num_rows, group.total_byte_size) for group in groups]
    rows_before, bytes_before = np.cumsum([(0, 0), *sizes], axis=0).T.copy()
    return _Footer(footer, rows_before, bytes_before)


def _size_of_group(columns: list[Any]) -> int:
    # A tiny group counts for something, so that the number of kept groups is bounded too.
    return max(sum(column.nbytes for column in columns), KEPT_BYTES // _MOST_KEPT_GROUPS)


class InCells(Format):
    """Files of the format `inner` that lie in the cells of a column.

    The entry `a.parquet:17` names the cell in that row, counted from 1. Others are plain paths.
    """

    def __init__(self, inner: Format, column: str) -> None:
        self._inner = inner
        self.column = column
        self._row_groups = RowGroups()

    @property
    def cache_key(self) -> str:
        return f"{self._inner.cache_key} in {self.column}"

    def file_of(self, entry: str) -> str:
        if match := _CELL_ENTRY.fullmatch(entry):
            return match["path"]
        return self._inner.file_of(entry)

    def probe(self, entry: str, blob: Blob) -> Header:
        cell = self._cell(entry, blob, in_order=True)
        if cell is None:
            return self._inner.probe(entry, blob)
        header = self._inner.probe(entry, cell)
        if header.layout.access != RAW:
            return header
        # The frames are raw in the cell, but not in the file. A negative offset remembers that.
        return Header(header.frames, replace(header.layout, access=SEEK), ~header.offset)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        cell = self._cell(entry, blob)
        if cell and header.offset < 0:
            cell.read_into(out, ~header.offset + start * header.layout.stored_bytes)
        else:
            self._inner.decode(entry, cell or blob, header, start, out)

    def _cell(self, entry: str, blob: Blob, in_order: bool = False) -> Blob | None:
        """Returns the bytes of the cell that an entry names, or None for a plain path."""
        match = _CELL_ENTRY.fullmatch(entry)
        if match is None:
            return None
        row = int(match["row"])
        first_row, [column] = self._row_groups.around(blob, [self.column], row - 1, in_order)
        data = column[row - 1 - first_row].as_buffer()
        if not data:
            raise Unreadable(f"its {self.column} is empty")
        identity = blob.identity and hash_key(blob.identity, self.column, row)
        cell = Bytes(memoryview(data).cast("B"), f"{blob.name}:{row} ({self.column})", identity)
        cell.version = blob.version
        return cell
