"""Parquet files, and files that lie in the cells of one, as Hugging Face stores audio."""

import re
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import PerProcess
from seqchunk.core.layout import RAW, SEEK
from seqchunk.errors import Unreadable, import_extra
from seqchunk.sources.formats.base import Format, Header
from seqchunk.storage.blob import Blob, Bytes

SUFFIXES = (".parquet", ".pq", ".parq")
KEPT_BYTES = 2**28
"""Of the row groups that were decoded last. The newest is kept whatever its size."""
_KEPT_FOOTERS = 64
_CELL = re.compile(r"(.*):(\d+)", re.S)


@contextmanager
def open_parquet(blob: Blob, footer: Any = None) -> Iterator[Any]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    with blob.file_for_callbacks() as file:
        try:
            yield parquet.ParquetFile(
                file, metadata=footer, pre_buffer=False, page_checksum_verification=True
            )
        except MemoryError:
            raise
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            raise Unreadable(f"it is damaged, or no Parquet file ({error})") from error


def read_column(file: Any, name: str, group: int | None = None) -> Any:
    """Of one row group, or of all. Dots descend, and no other column is read."""
    groups = range(file.num_row_groups) if group is None else [group]
    path = [name] if name in file.schema_arrow.names else name.split(".")
    column = file.read_row_groups(groups, [name], use_threads=False).column(path[0])
    for part in path[1:]:
        column = column.flatten()[column.type.get_field_index(part)]
    return column


def column_chunks(footer: Any, name: str) -> list[Any]:
    """What the footer says of that column in each row group."""
    number = [footer.schema.column(n).path for n in range(footer.num_columns)].index(name)
    return [footer.row_group(group).column(number) for group in range(footer.num_row_groups)]


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    columns: list[Any] | None = None
    size: int = 0


class RowGroups:
    """Decodes columns one row group at a time, and keeps the latest. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._footers: OrderedDict[object, tuple[Any, np.ndarray]] = OrderedDict()
        self._slots: OrderedDict[object, _Slot] = OrderedDict()

    def around(self, blob: Blob, names: Sequence[str], row: int) -> tuple[int, list[Any]]:
        """The first row of the group that holds this one, and the group's columns."""
        footer, starts = self._footer(blob)
        group = int(np.searchsorted(starts, row, "right")) - 1
        if group >= footer.num_row_groups:
            raise Unreadable(f"it has only {footer.num_rows} rows now")
        key = blob.name, blob.version, tuple(names), group
        with self._lock:
            slot = self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        with slot.lock:
            if slot.columns is None:
                with open_parquet(blob, footer) as file:
                    slot.columns = [read_column(file, name, group) for name in names]
                # Tiny groups count for something, so that few enough are kept to add up quickly.
                slot.size = max(sum(column.nbytes for column in slot.columns), KEPT_BYTES // 1024)
                self._forget_oldest()
        return int(starts[group]), slot.columns

    def _forget_oldest(self) -> None:
        with self._lock:
            size = sum(slot.size for slot in self._slots.values())
            while size > KEPT_BYTES and len(self._slots) > 1:
                size -= self._slots.popitem(last=False)[1].size

    def _footer(self, blob: Blob) -> tuple[Any, np.ndarray]:
        key = blob.name, blob.version
        if (found := self._footers.get(key)) is None:
            with open_parquet(blob) as file:
                footer = file.metadata
            rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
            found = footer, np.cumsum([0, *rows])
            with self._lock:
                self._footers[key] = found
                if len(self._footers) > _KEPT_FOOTERS:
                    self._footers.popitem(last=False)
        return found


class InCells(Format):
    """Reads an entry `a.parquet:17` from that row, counted from 1. Others are plain paths."""

    def __init__(self, inner: Format, column: str) -> None:
        self._inner, self.column, self._groups = inner, column, PerProcess(RowGroups)

    @property
    def cache_key(self) -> str:
        return f"{self._inner.cache_key} in {self.column}"

    def file_of(self, entry: str) -> str:
        return cell[1] if (cell := _CELL.fullmatch(entry)) else self._inner.file_of(entry)

    def probe(self, entry: str, blob: Blob) -> Header:
        if (cell := self._cell(entry, blob)) is None:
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

    def _cell(self, entry: str, blob: Blob) -> Blob | None:
        if (match := _CELL.fullmatch(entry)) is None:
            return None
        row = int(match[2])
        first, [column] = self._groups.get().around(blob, [self.column], row - 1)
        if not (data := column[row - 1 - first].as_buffer()):
            raise Unreadable(f"its {self.column} is empty")
        identity = blob.identity and hash_key(blob.identity, self.column, row)
        cell = Bytes(memoryview(data).cast("B"), f"{blob.name}:{row} ({self.column})", identity)
        cell.version = blob.version
        return cell
