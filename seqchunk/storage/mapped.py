"""Columns in files, mapped into memory so that the ranks of a machine share them.

Opening a column reads nothing. Each run of 16 values has a checksum in a second file, and the runs
that an index touches are checked before it gives their values. So no damaged value is ever used,
and a column of a billion bytes costs only what is asked of it. The checksums end in the column's
digest, which tells them from the sound files of another index.

Code that takes `Numbers` picks rows with `column[rows]`, and calls `loaded` if it needs them all.
"""

import hashlib
import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from seqchunk._util.digests import as_lines
from seqchunk._util.forks import cached_property
from seqchunk._util.ranges import ceil_div, numbers_in
from seqchunk.errors import DataError
from seqchunk.storage.paths import open_stream
from seqchunk.storage.remote import is_url
from seqchunk.storage.replaced import mark_in_use, places_of

RUN = 16
ROWS_WRITTEN_AT_ONCE = 2**20
_RUNS_AT_ONCE = 2**14
# With odd weights, a change to any one word changes the sum.
_WEIGHTS = (2 * np.arange(1, RUN + 1, dtype=np.uint64) - 1) * np.uint64(0x9E3779B97F4A7C15)


class Mapped:
    """A read-only column of numbers in a file. Indexing its first axis touches only those rows.

    It is no array, since an operator or a numpy function would read all of it unnoticed.
    `path` lacks the files' extensions, and `about` is what `ColumnWriter.close` returned.
    """

    def __init__(self, path: str, about: dict[str, Any]) -> None:
        self._path = path
        self._about = about
        self.shape = tuple(about["shape"])
        self.dtype = np.dtype(about["dtype"])
        self.digest: str = about["digest"]
        # A column that rises evenly, or not at all, has these two in place of a file.
        self._first = about.get("first", 0)
        self._step = about.get("step")
        self._words_per_row = math.prod(self.shape[1:])
        if self._step is None:
            count = math.prod(self.shape)
            self._words = Words(path, count, self.digest)
            stored = self._words.all.view("<f8" if self.dtype.kind == "f" else "<i8")
            self._values = stored[:count].reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped_again, (Mapped, self._path, self._about)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, tuple):
            values = self[index[0]]
            row_axes = values.ndim + 1 - len(self.shape)
            return values[(slice(None),) * row_axes + index[1:]]
        if isinstance(index, slice):
            return self._slice(index)
        rows = np.asarray(index)
        if rows.dtype.kind not in "iu":
            return self._all_values[index]
        if self._step is None and self._words.is_sound:
            return self._values[rows].astype(self.dtype, copy=False)
        if rows.size and (rows.min() < 0 or rows.max() >= len(self)):
            if rows.min() < -len(self) or rows.max() >= len(self):
                raise IndexError(f"an index is out of bounds for {len(self)} rows")
            rows = rows % len(self)
        if self._step == 0:
            return np.full(rows.shape, self._first, np.int64)[()]
        if self._step is not None:
            return self._first + self._step * rows.astype(np.int64, copy=False)
        flat_rows = rows.reshape(-1).astype(np.int64, copy=False)
        width = self._words_per_row
        if width == 1:
            self._words.check(flat_rows // RUN)
        else:
            self._words.check_ranges(flat_rows * width, (flat_rows + 1) * width)
        return self._values[rows].astype(self.dtype, copy=False)

    def _slice(self, index: slice) -> np.ndarray:
        rows = range(len(self))[index]
        if self._step:
            first = self._first + self._step * rows.start
            step = self._step * rows.step
            return np.arange(first, first + step * len(rows), step)
        if self._step == 0 or rows.step != 1:
            return self[np.arange(rows.start, rows.stop, rows.step)]
        start, stop = np.array([[rows.start], [rows.stop]]) * self._words_per_row
        self._words.check_ranges(start, stop)
        return self._values[index].astype(self.dtype, copy=False)

    @cached_property
    def _all_values(self) -> np.ndarray:
        if self._step == 0:
            return np.broadcast_to(np.int64(self._first), self.shape)
        self.check()
        return self[:]

    def check(self) -> None:
        """Raises a `DataError` if any value is damaged."""
        if self._step is None:
            self._words.check()

    def _refuse(self, *args: object, **options: object) -> NoReturn:
        raise TypeError(
            "a mapped column is no array: pick rows with [rows], or call loaded() on it"
        )

    # By default, `==` would be False, and numpy or a loop would read the rows one by one.
    # These are hidden from mypy, so that it reports such a use too.
    if not TYPE_CHECKING:
        __eq__ = __ne__ = __iter__ = __array__ = _refuse


Numbers: TypeAlias = np.ndarray | Mapped
"""A column of numbers, which is in memory or mapped."""


def loaded(column: Numbers) -> np.ndarray:
    """Returns all of a column as an array, which must not be written to.

    A mapped column is checked from end to end the first time, so prefer `column[rows]`.
    """
    if isinstance(column, Mapped):
        return column._all_values
    return column


class Words:
    """A mapped file of `count` 8-byte words, and the file of its checksums."""

    def __init__(self, path: str, count: int, digest: str) -> None:
        num_runs = ceil_div(count, RUN)
        self._path = path
        self._arguments = (path, count, digest)
        self.all = _map(f"{path}.col", num_runs * RUN)
        sums_and_digest = _map(f"{path}.sum", num_runs + 1)
        if int(sums_and_digest[-1]) != int(digest, 16):
            raise _damaged(f"{path}.sum", "it is not the one that was written with this index.json")
        self._sums = sums_and_digest[:-1]
        self.is_sound = False
        """Whether all of it has been checked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped_again, (Words, *self._arguments)

    def checked_bytes(self, starts: np.ndarray, stops: np.ndarray) -> memoryview:
        """Returns all bytes, of which those in these ranges are known to be sound."""
        self.check_ranges(starts // 8, ceil_div(stops, 8))
        return self.all.view(np.uint8).data

    def check(self, runs: np.ndarray | None = None) -> None:
        """Checks the runs with these numbers, or else all, which is done only once."""
        if self.is_sound:
            return
        num_runs = len(self._sums)
        words = self.all.reshape(-1, RUN)
        if runs is None or len(runs) >= num_runs or num_runs <= _RUNS_AT_ONCE:
            for start in range(0, num_runs, _RUNS_AT_ONCE):
                stop = min(start + _RUNS_AT_ONCE, num_runs)
                self._compare(words[start:stop], np.arange(start, stop))
            self.is_sound = True
            return
        for start in range(0, len(runs), _RUNS_AT_ONCE):
            numbers = runs[start : start + _RUNS_AT_ONCE]
            self._compare(words.take(numbers, axis=0), numbers)

    def check_ranges(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Checks the runs that these ranges of words touch."""
        if not self.is_sound:
            first_runs = starts // RUN
            last_runs = (stops - 1) // RUN
            counts = np.where(stops > starts, last_runs + 1 - first_runs, 0)
            self.check(numbers_in(first_runs, counts))

    def _compare(self, runs: np.ndarray, numbers: np.ndarray) -> None:
        wrong = _checksums(runs, numbers) != self._sums[numbers]
        if wrong.any():
            byte = int(numbers[wrong.argmax()]) * RUN * 8
            raise _damaged(f"{self._path}.col", f"the checksum from byte {byte} on is wrong")


def _mapped_again(make: Callable[..., Any], path: str, *arguments: Any) -> Any:
    """Opens a pickled column, whose index may have been overwritten since. Its digest tells."""
    if not is_url(path):
        for place in places_of(path):
            with suppress(DataError):
                return make(place, *arguments)
    return make(path, *arguments)


def _map(path: str, count: int) -> np.ndarray:
    try:
        if is_url(path):
            with open_stream(path) as file:
                content = np.frombuffer(file.read(), np.uint8)
        elif os.path.getsize(path):
            with open(path, "rb") as file:
                if path.endswith(".sum"):
                    mark_in_use(file)
                content = np.asarray(np.memmap(file, np.uint8, "r"))
        else:
            content = np.zeros(0, np.uint8)
    except FileNotFoundError as error:
        raise _damaged(os.path.dirname(path), f"{os.path.basename(path)} is missing") from error
    if len(content) != 8 * count:
        raise _damaged(path, f"it has {len(content)} bytes, and should have {8 * count}")
    return content.view("<u8")


def _checksums(runs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Returns a sum for each row of uint64. Its number tells a run from a moved or a zeroed one."""
    # Without folding, two flipped top bits would cancel.
    folded = runs ^ (runs >> np.uint64(32))
    return folded @ _WEIGHTS + numbers.astype(np.uint64) + np.uint64(1)


def _damaged(path: str, why: str) -> DataError:
    return DataError(f"{path} is damaged ({why}). Copy it again, or index or pack the data again.")


class WordWriter:
    """Writes a file of 8-byte words and the file of its checksums, a block at a time."""

    def __init__(self, path: Path) -> None:
        self._words_path = Path(f"{path}.col")
        self._sums_path = Path(f"{path}.sum")
        self._unfinished_run = b""
        self._runs_written = 0

    def add(self, data: bytes) -> None:
        data = self._unfinished_run + data
        num_runs = len(data) // (8 * RUN)
        runs = np.frombuffer(data, "<u8", num_runs * RUN).reshape(-1, RUN)
        numbers = np.arange(self._runs_written, self._runs_written + num_runs)
        sums = _checksums(runs, numbers).astype("<u8")
        for path, words in (self._words_path, runs), (self._sums_path, sums):
            with open(path, "ab") as file:
                file.write(words.tobytes())
        self._unfinished_run = data[runs.nbytes :]
        self._runs_written += num_runs

    def close(self, digest: str) -> None:
        """Fills the last run with zeros, adds the digest, and waits for the disk."""
        self.add(bytes(-len(self._unfinished_run) % (8 * RUN)))
        digest_word = int(digest, 16).to_bytes(8, "little")
        for path, ending in (self._words_path, b""), (self._sums_path, digest_word):
            with open(path, "ab", buffering=0) as file:
                file.write(ending)
                os.fsync(file.fileno())


class ColumnWriter:
    """Writes the integers or floats that `Mapped` reads, a block at a time.

    While they rise evenly or not at all, nothing is written.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        self._words: WordWriter | None = None
        self._shape: list[int] = [0]
        self._dtype = "int64"
        self._first = 0
        self._step = 0

    def __len__(self) -> int:
        return self._shape[0]

    def add(self, values: Numbers) -> None:
        for start in range(0, len(values), ROWS_WRITTEN_AT_ONCE):
            self._add(values[start : start + ROWS_WRITTEN_AT_ONCE])

    def _add(self, values: np.ndarray) -> None:
        is_float = values.dtype.kind == "f"
        data = values.astype("<f8" if is_float else "<i8").tobytes()
        if is_float:
            self._dtype = values.dtype.name
            separator = b"\n" if len(self) else b""
            self._hash.update(separator + as_lines(values.tolist()))
        else:
            self._hash.update(data)
        if self._words is None and (is_float or values.ndim > 1 or not self._stays_even(values)):
            self._words = WordWriter(self._path)
            for start in range(0, len(self), ROWS_WRITTEN_AT_ONCE):  # the even rows so far
                stop = min(start + ROWS_WRITTEN_AT_ONCE, len(self))
                self._words.add(self._even(start, stop).astype("<i8").tobytes())
        if self._words:
            self._words.add(data)
        self._shape = [len(self) + len(values), *values.shape[1:]]

    def _stays_even(self, values: np.ndarray) -> bool:
        """Returns whether the values keep to the step, which the column's first two rows set."""
        if len(self) == 0:
            self._first = int(values[0])
        if len(self) < 2 <= len(self) + len(values):
            self._step = int(values[1 - len(self)]) - self._first
        return np.array_equal(values, self._even(len(self), len(self) + len(values)))

    def _even(self, start: int, stop: int) -> np.ndarray:
        return self._first + self._step * np.arange(start, stop)

    def close(self) -> dict[str, Any]:
        """Finishes the files, and returns what `Mapped` needs to know."""
        digest = self._hash.hexdigest()[:16]
        about = {"shape": self._shape, "dtype": self._dtype, "digest": digest}
        if self._words is None:
            return about | {"first": self._first, "step": self._step}
        self._words.close(digest)
        return about
