"""The user's data at the bottom of a stack of wrappers, read by item or by slice."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from seqchunk.errors import ConfigError, DataError
from seqchunk.readers.items import count_items


@dataclass(frozen=True)
class Options:
    yield_key: bool
    raw: bool
    copy: bool
    chunk_size: int


class Store:
    """A datadings-style reader. To the wrappers, it is one whose passes are all alike."""

    slice_size = 16

    def __init__(self, data: Any) -> None:
        self.data = data
        self._length = count_items("reader", data)

    def check(self, options: Options) -> None:
        """Refuses options that the data cannot serve."""

    def item(self, index: int, options: Options) -> Any:
        return self.data.get(index, yield_key=options.yield_key, raw=options.raw, copy=options.copy)

    def items(self, start: int, stop: int, options: Options, *, kept: bool = False) -> list[Any]:
        """One slice. `kept` says that some of its items will be held long after the others."""
        found = self._slice(start, stop, options, kept)
        if len(found) != stop - start:
            raise DataError(
                f"items {start} to {stop} of this {type(self.data).__name__} came back as "
                f"{len(found)} items: if its length has changed from {self._length}, wrap it anew"
            )
        return found

    def _slice(self, start: int, stop: int, options: Options, kept: bool) -> list[Any]:
        key, raw, copy = options.yield_key, options.raw, options.copy
        return list(self.data.slice(start, stop, yield_key=key, raw=raw, copy=copy))

    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        return np.arange(start, stop)

    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        size = options.chunk_size
        for edge in range(start - start % size, stop, size):
            yield from self.items(max(edge, start), min(edge + size, stop), options)


class SequenceStore(Store):
    """Anything with `[index]`. An item's key is its index."""

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        if not hasattr(data, "__getitem__"):
            raise ConfigError(
                f"reader must have [index], or get() and slice(), but this {type(data).__name__} "
                "has neither: pass a sequence or a datadings-style reader"
            )
        # A dataset's __getitem__ is written for one sample, even where a slice gets through.
        by_item = isinstance(data, (Dataset, Mapping))
        self._is_array = hasattr(data, "shape") and hasattr(data, "dtype") and not by_item
        # None until the first slice has been tried.
        self._sliceable = self._is_array or (False if by_item else None)
        chunks = getattr(data, "chunks", None)
        if self._is_array and isinstance(chunks, tuple) and isinstance(chunks[0], int):
            self.slice_size = chunks[0]

    def check(self, options: Options) -> None:
        if options.raw:
            raise ConfigError(
                f"raw=True needs a reader with get() and slice(), but a {type(self.data).__name__} "
                "has no raw form: use iter() without raw"
            )

    def item(self, index: int, options: Options) -> Any:
        if self._is_array:  # zarr and dask give another type for [index] than for a slice's row.
            return self.items(index, index + 1, options)[0]
        return (index, self.data[index]) if options.yield_key else self.data[index]

    def _slice(self, start: int, stop: int, options: Options, kept: bool) -> list[Any]:
        rows = self._rows(start, stop)
        if hasattr(rows, "compute"):  # dask would read once for each row.
            rows = rows.compute()
        if kept and options.copy and isinstance(rows, np.ndarray) and rows.ndim > 1:
            rows = [row.copy() for row in rows]  # A view would keep its whole slice in memory.
        return list(enumerate(rows, start) if options.yield_key else rows)

    def _rows(self, start: int, stop: int) -> Any:
        if self._sliceable:
            return self.data[start:stop]
        if self._sliceable is None:
            try:
                rows = self.data[start:stop]
                # A tuple or dict from another type holds columns, not rows.
                like_rows = isinstance(rows, (list, range, type(self.data))) or rows.shape
                self._sliceable = bool(like_rows) and len(rows) == stop - start
            except Exception:  # A true fault of the data is raised again below.
                self._sliceable = False
            if self._sliceable:
                return rows
        return [self.data[index] for index in range(start, stop)]


def store_of(data: Any) -> Store:
    is_reader = all(callable(getattr(data, name, None)) for name in ("get", "slice"))
    return Store(data) if is_reader else SequenceStore(data)
