"""What a planner hands to the engine: batches of spans, as columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from seqchunk.plan.indices import offsets, unroll

# Rows are listed in parts of about this many, so that a pass never holds them all.
ROWS_AT_A_TIME = 2**14


@dataclass(frozen=True)
class Rows:
    """One chunk in each row, in frames of the clock stream."""

    sequence: np.ndarray
    start: np.ndarray
    width: np.ndarray
    """Frames with padding."""
    bits: np.ndarray
    """The chunk's own random bits, the same on any number of ranks."""
    pool: np.ndarray
    """Chunks of one pool are delivered close together, so they may share a decode."""

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, index: np.ndarray | slice) -> "Rows":
        return Rows(
            self.sequence[index],
            self.start[index],
            self.width[index],
            self.bits[index],
            self.pool[index],
        )

    @staticmethod
    def empty() -> "Rows":
        nothing = np.zeros(0, np.int64)
        return Rows(nothing, nothing, nothing, nothing.view(np.uint64), nothing)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        names = [field.name for field in fields(Rows)]
        return Rows(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Batches:
    """Consecutive batches: batch i is rows `edges[i]` to `edges[i + 1]`, all of one width."""

    rows: Rows
    edges: np.ndarray

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __iter__(self) -> Iterator[Rows]:
        edges = self.edges.tolist()
        return (self.rows[edges[n] : edges[n + 1]] for n in range(len(self)))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def steps(self, first: int, stop: int) -> "Batches":
        edges = self.edges[first : stop + 1]
        return Batches(self.rows[edges[0] : edges[-1]], edges - edges[0])

    @staticmethod
    def pick(rows: Rows, firsts: np.ndarray, sizes: np.ndarray) -> "Batches":
        """Batches made of these runs of `rows`."""
        batch, number = unroll(sizes)
        return Batches(rows[firsts[batch] + number], offsets(sizes))

    @staticmethod
    def join(parts: Sequence["Batches"]) -> "Batches":
        sizes = np.concatenate([part.sizes for part in parts])
        return Batches(Rows.join([part.rows for part in parts]), offsets(sizes))
