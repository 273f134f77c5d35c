"""Many texts in a fraction of the memory that a list of them takes."""

import hashlib
import os
from array import array

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.storage.mapped import LazyTexts, decoded, encoded

TEXTS_AT_ONCE, LARGEST_SHORT_EDGE = 2**16, 2**32 - 1


class Texts(LazyTexts):
    """End to end, each followed by a line feed."""

    def __init__(self) -> None:
        self._bytes, self._edges, self.marked = bytearray(), array("I", [0]), {}

    def extend(self, texts: list[str]) -> None:
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            lines, sizes = encoded(texts[start : start + TEXTS_AT_ONCE])
            edges = len(self._bytes) + np.cumsum(sizes)
            if edges[-1] > LARGEST_SHORT_EDGE and self._edges.typecode == "I":
                self._edges = array("Q", self._edges)
            self._edges.frombytes(edges.astype(self._edges.typecode).tobytes())
            self._bytes += lines

    def __len__(self) -> int:
        return len(self._edges) - 1

    def take(self, rows: np.ndarray) -> list[str]:
        edges = np.asarray(self._edges)
        return decoded(self._bytes, edges[:-1][rows], edges[1:][rows])

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(memoryview(self._bytes)[:-1]).hexdigest()[:16]

    def any_holds(self, character: str) -> bool:
        return character.encode() in self._bytes


class Paths(LazyTexts):
    """What those that are added together start with is held only once."""

    def __init__(self) -> None:
        self._starts, self._rests, self.marked = Texts(), Texts(), {}
        self._stops = array("q")

    def extend(self, paths: list[str]) -> None:
        start = os.path.commonprefix(paths)  # noqa: RUF071 (a part of a name is shared too)
        self._rests.extend([path.removeprefix(start) for path in paths])
        self._starts.extend([start])
        self._stops.append(len(self._rests))

    def __len__(self) -> int:
        return len(self._rests)

    def take(self, rows: np.ndarray) -> list[str]:
        starts = self._starts.take(np.asarray(self._stops).searchsorted(rows, "right"))
        return [start + rest for start, rest in zip(starts, self._rests.take(rows), strict=True)]

    def any_holds(self, character: str) -> bool:
        return self._rests.any_holds(character) or self._starts.any_holds(character)
