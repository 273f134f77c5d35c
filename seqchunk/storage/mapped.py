"""Columns in files, mapped into memory so that the ranks of a machine share them.

Opening a column reads nothing. Each run of 16 values has a checksum in a second file, and the runs
that an index touches are checked before it gives their values. So no damaged value is ever used,
and a column of a billion bytes costs only what is asked of it. The checksums end in the column's
digest, which tells them from the sound files of another index.
"""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk._util.ranges import numbers_in
from seqchunk.errors import DataError
from seqchunk.storage.paths import open_stream
from seqchunk.storage.urls import is_url

RUN = 16
_RUNS_AT_ONCE = 2**14
# With odd weights, a change to any one word changes the sum.
_WEIGHTS = (2 * np.arange(1, RUN + 1, dtype=np.uint64) - 1) * np.uint64(0x9E3779B97F4A7C15)


def checksums(runs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """`runs` are rows of uint64. Their `numbers` tell a run from a moved or a zeroed one."""
    folded = runs ^ (runs >> np.uint64(32))  # or else two flipped top bits would cancel
    return folded @ _WEIGHTS + numbers.astype(np.uint64) + np.uint64(1)


def damaged(path: str, why: str) -> DataError:
    return DataError(f"{path} is damaged ({why}). Copy it again, or index or pack the data again.")


class _Words:
    """A file of 8-byte words, and the file of its checksums."""

    def __init__(self, path: str, count: int, digest: str) -> None:
        runs = -(-count // RUN)
        self._path = path
        self.all, sums = _map(f"{path}.col", runs * RUN), _map(f"{path}.sum", runs + 1)
        if int(sums[-1]) != int(digest, 16):
            raise damaged(f"{path}.sum", "it is not the one that was written with this index.json")
        self._sums = sums[:-1]
        self.is_sound = False
        """Whether all of it has been checked."""

    def check(self, runs: np.ndarray | None = None) -> None:
        """These runs, or else all, which is done only once."""
        count = len(self._sums)
        if self.is_sound:
            return
        everything = runs is None or len(runs) >= count or count <= _RUNS_AT_ONCE
        rows = self.all.reshape(-1, RUN)
        for start in range(0, count if runs is None or everything else len(runs), _RUNS_AT_ONCE):
            part = slice(start, start + _RUNS_AT_ONCE)
            if runs is None or everything:
                numbers, words = np.arange(start, min(part.stop, count)), rows[part]
            else:
                numbers, words = runs[part], rows.take(runs[part], axis=0)
            wrong = checksums(words, numbers) != self._sums[numbers]
            if wrong.any():
                byte = int(numbers[wrong.argmax()]) * RUN * 8
                raise damaged(f"{self._path}.col", f"the checksum from byte {byte} on is wrong")
        self.is_sound = self.is_sound or everything

    def check_spans(self, starts: np.ndarray, stops: np.ndarray) -> None:
        if not self.is_sound:
            first = starts // RUN
            counts = np.where(stops > starts, (stops - 1) // RUN + 1 - first, 0)
            self.check(numbers_in(first, counts))


def _map(path: str, count: int) -> np.ndarray:
    try:
        if is_url(path):
            with open_stream(path) as file:
                content = np.frombuffer(file.read(), np.uint8)
        elif os.path.getsize(path):
            content = np.asarray(np.memmap(path, np.uint8, "r"))
        else:
            content = np.zeros(0, np.uint8)
    except FileNotFoundError as error:
        raise damaged(os.path.dirname(path), f"{os.path.basename(path)} is missing") from error
    if len(content) != 8 * count:
        raise damaged(path, f"it has {len(content)} bytes, and should have {8 * count}")
    return content.view("<u8")


class Mapped(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for a read-only array.

    Indexing its first axis touches only those rows. Any other use checks and takes all of it.
    """

    def __init__(self, path: str, about: dict[str, Any]) -> None:
        self._path, self._about = path, about
        self.shape, self.dtype = tuple(about["shape"]), np.dtype(about["dtype"])
        self.digest: str = about["digest"]
        self._first, self._step = about.get("first"), about.get("step")
        """A column that rises evenly, or not at all, has these in place of a file."""
        self.constant: int | None = self._first if self._step == 0 else None
        self._width = math.prod(self.shape[1:])
        if self._step is None:
            self._words = _Words(path, math.prod(self.shape), self.digest)
            stored = self._words.all.view("<f8" if self.dtype.kind == "f" else "<i8")
            self._values = stored[: math.prod(self.shape)].reshape(self.shape)

    def __reduce__(self) -> tuple[type, tuple[str, dict[str, Any]]]:
        return Mapped, (self._path, self._about)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            rows = self[index[0]]
            return rows[(slice(None),) * (rows.ndim + 1 - len(self.shape)) + index[1:]]
        if isinstance(index, slice):
            return self._slice(index)
        rows = np.asarray(index)
        if rows.dtype.kind not in "iu":
            return self.whole[index]
        if self._step is None and self._words.is_sound:
            return self._values[rows].astype(self.dtype, copy=False)
        if rows.size and (rows.min() < 0 or rows.max() >= len(self)):
            if rows.min() < -len(self) or rows.max() >= len(self):
                raise IndexError(f"an index is out of bounds for {len(self)} rows")
            rows = rows % len(self)
        if self.constant is not None:
            return np.full(rows.shape, self.constant, np.int64)[()]
        if self._step is not None:
            return self._first + self._step * rows.astype(np.int64, copy=False)
        flat = rows.reshape(-1).astype(np.int64, copy=False)
        if self._width == 1:
            self._words.check(flat // RUN)
        else:
            self._words.check_spans(flat * self._width, (flat + 1) * self._width)
        return self._values[rows].astype(self.dtype, copy=False)

    take = __getitem__

    def _slice(self, part: slice) -> np.ndarray:
        rows = range(len(self))[part]
        if self._step:
            first, step = self._first + self._step * rows.start, self._step * rows.step
            return np.arange(first, first + step * len(rows), step)
        if self.constant is not None or rows.step != 1:
            return self[np.arange(rows.start, rows.stop, rows.step)]
        start, stop = np.array([[rows.start], [rows.stop]]) * self._width
        self._words.check_spans(start, stop)
        return self._values[part].astype(self.dtype, copy=False)

    @cached_property
    def whole(self) -> np.ndarray:
        if self.constant is not None:
            return np.broadcast_to(np.int64(self.constant), self.shape)
        if self._step is None:
            self._words.check()
        return self[:]

    def check(self) -> None:
        if self._step is None:
            self._words.check()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.whole.astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [each.whole if isinstance(each, Mapped) else each for each in inputs]
        return getattr(ufunc, method)(*plain, **options)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.whole)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.whole, name)


class MappedBytes:
    """The bytes of a column of texts, which `Strings` decodes."""

    def __init__(self, path: str, size: int, digest: str) -> None:
        self._arguments = (path, size, digest)
        self._words = _Words(path, -(-size // 8), digest)

    def __reduce__(self) -> tuple[type, tuple[str, int, str]]:
        return MappedBytes, self._arguments

    def checked(self, starts: np.ndarray, stops: np.ndarray) -> memoryview:
        """Returns all bytes, of which those in these spans are known to be sound."""
        self._words.check_spans(starts // 8, -(-stops // 8))
        return self._words.all.view(np.uint8).data

    def check(self) -> None:
        self._words.check()
