"""What to read from one source for a run of rows."""

from dataclasses import dataclass

import numpy as np

# A longer block shares more of a decode, but holds up the first batch that needs it.
LONGEST_BLOCK_IN_CHUNKS = 16


@dataclass(frozen=True)
class Spans:
    """In the source's own frames. Each row has room for `width` frames, and `count` are real."""

    item: np.ndarray
    start: np.ndarray
    count: np.ndarray
    width: np.ndarray

    def __getitem__(self, index: np.ndarray | slice) -> "Spans":
        return Spans(self.item[index], self.start[index], self.count[index], self.width[index])

    def blocks(self, gap: int) -> tuple["Spans", np.ndarray]:
        """Spans within `gap` frames of each other joined into blocks, and each row's block."""
        order = np.lexsort((self.start, self.item))
        item, start = self.item[order], self.start[order]
        stop = start + self.count[order]
        region = start // max(LONGEST_BLOCK_IN_CHUNKS * int(self.width.max()), gap, 1)
        opens = np.ones(len(order), bool)
        opens[1:] = (np.diff(item) != 0) | (np.diff(region) != 0) | (start[1:] > stop[:-1] + gap)
        firsts = np.flatnonzero(opens)
        count = np.maximum.reduceat(stop, firsts) - start[firsts]
        block = np.empty_like(order)
        block[order] = np.cumsum(opens) - 1
        return Spans(item[firsts], start[firsts], count, count), block
