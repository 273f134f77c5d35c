"""Speaker turns and events, made into activity for one chunk at a time."""

import numpy as np

from seqchunk._util.ranges import numbers_in
from seqchunk.core.layout import Layout
from seqchunk.sources.source import Source


class Activity(Source):
    """Frames of 1 or 0 for each speaker or class. A frame counts by the sample at its centre."""

    medium = "memory"

    def __init__(
        self,
        path: str,
        turns: np.ndarray,
        sequence: np.ndarray,
        samples: np.ndarray,
        hop: int,
        classes: list[str] | None = None,
    ) -> None:
        """`turns` are rows of start, stop and column, each in its `sequence`, which never falls.

        `samples` has the length of each sequence. A class keeps its column. Without `classes`,
        each sequence numbers its speakers anew.
        """
        self._path, self._hop, self.broken, self.classes = path, hop, {}, classes
        rows, count = np.array(turns), len(samples)
        rows[:, :2] = np.clip(rows[:, :2], 0, np.asarray(samples)[sequence, None])
        inside = rows[:, 0] < rows[:, 1]
        rows, sequence = rows[inside], sequence[inside]
        if not classes:
            rows[:, 2] = _numbered(rows, sequence)
        self._turns, self._edges = rows, np.searchsorted(sequence, np.arange(count + 1))
        self.speakers = np.zeros(count, np.int64)
        np.maximum.at(self.speakers, sequence, rows[:, 2] + 1)
        self.lengths = samples // hop
        width = len(classes) if classes else max(1, int(self.speakers.max(initial=0)))
        self.layouts = [Layout("<f4", (width,))]
        self.layout_of = np.zeros(count, np.int32)

    def turns_of(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The turns of these items end to end, and how many each has."""
        first, counts = self._edges[items], np.diff(self._edges)[items]
        return self._turns[numbers_in(first, counts)], counts

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        turns, hop = self._turns[self._edges[item] : self._edges[item + 1]], self._hop
        edges = np.clip(-((hop // 2 - turns[:, :2]) // hop) - start, 0, len(out))
        active = np.zeros(out.shape, bool)  # another thread may be reading `out` already
        for row in np.flatnonzero(edges[:, 0] < edges[:, 1]):
            active[edges[row, 0] : edges[row, 1], turns[row, 2]] = True
        out[...] = active

    def where(self, item: int) -> str:
        return self._path


def _numbered(turns: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """For each turn, its speaker's number in its sequence, in the order of their first turns."""
    pairs = sequence * (turns[:, 2].max(initial=0) + 1) + turns[:, 2]
    _, first, pair = np.unique(pairs, return_index=True, return_inverse=True)
    owner = sequence[first]
    return (np.argsort(np.argsort(first)) - np.searchsorted(owner, owner))[pair]
