"""What to read from one source for a run of rows."""

from dataclasses import dataclass

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.sources.source import Source

# A longer block shares more of a decode, but holds up the first batch that needs it.
LONGEST_BLOCK_IN_CHUNKS = 16


@dataclass(frozen=True)
class Spans:
    """Row n has room for `width[n]` frames, and takes `count[n]` of `item[n]` from `start[n]`."""

    item: np.ndarray
    start: np.ndarray
    count: np.ndarray
    width: np.ndarray
    repeats: np.ndarray | bool = False
    """Whether a short row is filled up with its own frames, and not with padding."""
    before: np.ndarray | int = 0
    """Frames of padding that come first in a row."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, index: np.ndarray | slice) -> "Spans":
        """Only what is to be read."""
        return Spans(self.item[index], self.start[index], self.count[index], self.width[index])

    @cached_property
    def lengths(self) -> np.ndarray:
        """The frames of each row that are no padding."""
        return np.where(self.repeats & (self.count > 0), self.width - self.before, self.count)

    def blocks(self, gap: int) -> tuple["Spans", np.ndarray]:
        """Spans within `gap` frames of each other joined into blocks, and each row's block."""
        order = np.lexsort((self.start, self.item))
        item, start = self.item[order], self.start[order]
        stop = start + self.count[order]
        stretch = start // max(LONGEST_BLOCK_IN_CHUNKS * int(self.width.max()), gap, 1)
        opens = np.ones(len(order), bool)
        opens[1:] = (np.diff(item) != 0) | (np.diff(stretch) != 0) | (start[1:] > stop[:-1] + gap)
        firsts = np.flatnonzero(opens)
        count = np.maximum.reduceat(stop, firsts) - start[firsts]
        block = np.empty_like(order)
        block[order] = np.cumsum(opens) - 1
        return Spans(item[firsts], start[firsts], count, count), block


def for_items(source: Source, items: np.ndarray, of_layouts: list[int]) -> np.ndarray:
    """For each item, the entry of its layout."""
    if len(set(of_layouts)) == 1:
        return np.broadcast_to(of_layouts[0], items.shape)
    return np.array(of_layouts)[source.layout_of[items]]


def stored_bytes(source: Source, items: np.ndarray) -> np.ndarray:
    """Of one frame of each item."""
    return for_items(source, items, [layout.stored_bytes for layout in source.layouts])
