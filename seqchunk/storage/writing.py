"""Writing the columns that mapped.py reads, a piece at a time."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk._util.digests import as_lines
from seqchunk.storage.mapped import RUN, checksums
from seqchunk.storage.strings import encoded

_ROWS_AT_ONCE = 2**20


class _WordWriter:
    def __init__(self, path: Path) -> None:
        self._paths = Path(f"{path}.col"), Path(f"{path}.sum")
        self._rest, self._runs = b"", 0

    def add(self, data: bytes) -> None:
        data = self._rest + data
        count = len(data) // (8 * RUN)
        runs = np.frombuffer(data, "<u8", count * RUN).reshape(-1, RUN)
        sums = checksums(runs, np.arange(self._runs, self._runs + count)).astype("<u8")
        for path, words in zip(self._paths, (runs, sums), strict=True):
            with open(path, "ab") as file:
                file.write(words.tobytes())
        self._rest, self._runs = data[runs.nbytes :], self._runs + count

    def close(self, digest: str) -> None:
        self.add(bytes(-len(self._rest) % (8 * RUN)))
        endings = b"", int(digest, 16).to_bytes(8, "little")
        for path, ending in zip(self._paths, endings, strict=True):
            with open(path, "ab", buffering=0) as file:
                file.write(ending)
                os.fsync(file.fileno())


class ColumnWriter:
    """Integers, or float32 values. While they rise evenly or not at all, nothing is written."""

    def __init__(self, path: Path) -> None:
        self._path, self._hash = path, hashlib.sha256()
        self._words: _WordWriter | None = None
        self._shape: list[int] = [0]
        self._dtype, self._first, self._step = "int64", 0, 0

    def __len__(self) -> int:
        return self._shape[0]

    def add(self, values: np.ndarray) -> None:
        for start in range(0, len(values), _ROWS_AT_ONCE):
            self._add(values[start : start + _ROWS_AT_ONCE])

    def _add(self, values: np.ndarray) -> None:
        is_float = values.dtype.kind == "f"
        data = values.astype("<f8" if is_float else "<i8").tobytes()
        if is_float:
            self._dtype = "float32"
            self._hash.update((b"\n" if len(self) else b"") + as_lines(values.tolist()))
        else:
            self._hash.update(data)
        if self._words is None and (is_float or values.ndim > 1 or not self._goes_on(values)):
            self._words = _WordWriter(self._path)
            for start in range(0, len(self), _ROWS_AT_ONCE):
                earlier = self._even(start, min(start + _ROWS_AT_ONCE, len(self)))
                self._words.add(earlier.astype("<i8").tobytes())
        if self._words:
            self._words.add(data)
        self._shape = [len(self) + len(values), *values.shape[1:]]

    def _goes_on(self, values: np.ndarray) -> bool:
        if len(self) == 0:
            self._first = int(values[0])
        if len(self) < 2 <= len(self) + len(values):
            self._step = int(values[1 - len(self)]) - self._first
        return np.array_equal(values, self._even(len(self), len(self) + len(values)))

    def _even(self, start: int, stop: int) -> np.ndarray:
        return self._first + self._step * np.arange(start, stop)

    def close(self) -> dict[str, Any]:
        """What `Mapped` needs to know."""
        digest = self._hash.hexdigest()[:16]
        about = {"shape": self._shape, "dtype": self._dtype, "digest": digest}
        if self._words is None:
            return about | {"first": self._first, "step": self._step}
        self._words.close(digest)
        return about


class TextWriter:
    def __init__(self, path: Path) -> None:
        self._words, self._hash, self._bytes = _WordWriter(path), hashlib.sha256(), 0
        self._edges, self._positions = ColumnWriter(Path(f"{path}-edges")), ColumnWriter(path)
        self._edges.add(np.zeros(1, np.int64))

    def __len__(self) -> int:
        return len(self._positions)

    def add(self, texts: Sequence[str]) -> None:
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            self._add(texts[start : start + _ROWS_AT_ONCE])

    def _add(self, texts: Sequence[str]) -> None:
        lines, sizes = encoded(texts)
        self._hash.update((b"\n" if len(self) else b"") + lines[:-1])
        self._words.add(lines)
        self._edges.add(self._bytes + np.cumsum(sizes))
        self._positions.add(np.arange(len(self), len(self) + len(texts)))
        self._bytes += len(lines)

    def close(self) -> dict[str, Any]:
        """What `Strings.mapped` needs to know."""
        digest = self._hash.hexdigest()[:16]
        self._words.close(digest)
        return {
            "bytes": self._bytes,
            "digest": digest,
            "edges": self._edges.close(),
            "positions": self._positions.close(),
        }
