"""The frames that go with a run of rows: those to read from a source, and the padding."""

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
    """The frames of padding that come first in a row."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, index: np.ndarray | slice) -> "Spans":
        """Returns what is to be read for these rows, without `repeats` and `before`."""
        return Spans(self.item[index], self.start[index], self.count[index], self.width[index])

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of frames in each row that are no padding."""
        is_filled_up = self.repeats & (self.count > 0)
        return np.where(is_filled_up, self.width - self.before, self.count)

    def blocks(self, gap: int) -> tuple["Spans", np.ndarray]:
        """Joins spans within `gap` frames of each other. Returns the blocks, and each row's."""
        order = np.lexsort((self.start, self.item))
        item = self.item[order]
        start = self.start[order]
        stop = start + self.count[order]
        longest = max(LONGEST_BLOCK_IN_CHUNKS * int(self.width.max()), gap, 1)

        in_another_item = np.diff(item) != 0
        past_the_longest = np.diff(start // longest) != 0
        after_a_gap = start[1:] > stop[:-1] + gap
        opens_a_block = np.ones(len(order), bool)
        opens_a_block[1:] = in_another_item | past_the_longest | after_a_gap

        firsts = np.flatnonzero(opens_a_block)
        count = np.maximum.reduceat(stop, firsts) - start[firsts]
        block_of_row = np.empty_like(order)
        block_of_row[order] = np.cumsum(opens_a_block) - 1
        return Spans(item[firsts], start[firsts], count, count), block_of_row


@dataclass(frozen=True)
class Unpadded:
    """In row n of a batch, the frames from `first[n]` up to `stop[n]` are data, and no padding."""

    first: np.ndarray
    stop: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Unpadded":
        return Unpadded(self.first[rows], self.stop[rows])

    def of_row(self, row: int) -> slice:
        return slice(self.first[row], self.stop[row])

    def mask(self, width: int) -> np.ndarray:
        """Returns a `(row, frame)` array that is False for padding."""
        # Building it from each row's three runs is far faster than comparing every frame.
        runs = np.stack([self.first, self.stop - self.first, width - self.stop], 1)
        run_values = np.tile([False, True, False], len(runs))
        return np.repeat(run_values, runs.ravel()).reshape(len(runs), width)

    def fill_padding(self, array: np.ndarray, value: float | str) -> None:
        """Overwrites the padding with `value`. With "edge", it takes the nearest frame of data."""
        width = array.shape[1]
        padded_rows = np.flatnonzero(self.stop - self.first < width)
        if not len(padded_rows):
            return
        among_padded, frame = np.nonzero(~self[padded_rows].mask(width))
        row = padded_rows[among_padded]
        if value == "edge":
            nearest = frame.clip(self.first[row], self.stop[row] - 1)
            array[row, frame] = array[row, nearest]
        else:
            array[row, frame] = value


def for_items(source: Source, items: np.ndarray, of_layouts: list[int]) -> np.ndarray:
    """Returns for each item the entry of `of_layouts` that belongs to the item's layout."""
    if len(set(of_layouts)) == 1:
        return np.broadcast_to(of_layouts[0], items.shape)
    return np.array(of_layouts)[source.layout_of[items]]


def stored_bytes(source: Source, items: np.ndarray) -> np.ndarray:
    """Returns for each item the bytes that one of its frames takes in storage."""
    return for_items(source, items, [layout.stored_bytes for layout in source.layouts])
