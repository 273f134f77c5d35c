"""The role `random`: each chunk draws an item, and a span of it, from its own bits."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from seqchunk.catalog.streams import Stream
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.rows import Rows


@dataclass(frozen=True)
class Trait:
    """A number below `count` for each sequence of the corpus, and for each item to draw."""

    of_sequences: np.ndarray
    of_items: np.ndarray
    count: int


class Choices:
    """A sequence draws among the items that share its `alike` traits, and not its `unlike` one.

    Sorted by their traits, those items are one stretch with one gap. So a draw is one number.
    """

    def __init__(self, items: np.ndarray, alike: Sequence[Trait], unlike: Trait | None) -> None:
        self._alike, self._unlike = alike, unlike
        keys = np.zeros(len(items), np.int64)
        for trait in [*alike, unlike] if unlike else alike:
            keys = keys * trait.count + trait.of_items[items]
        order = np.argsort(keys, kind="stable")
        self._items, self._keys = items[order], keys[order]

    def counts(self, sequence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items that are alike, and how many of them the `unlike` trait rules out."""
        first, stop, gap, gap_stop = self._stretch(sequence)
        return stop - first, gap_stop - gap

    def draw(self, sequence: np.ndarray, bits: np.ndarray) -> np.ndarray:
        """Where `unlike` would leave nothing, it is passed over."""
        first, stop, gap, gap_stop = self._stretch(sequence)
        skipped = np.where(gap_stop - gap < stop - first, gap_stop - gap, 0)
        place = first + below(bits, stop - first - skipped)
        return self._items[place + np.where(place >= gap, skipped, 0)]

    def _stretch(self, sequence: np.ndarray) -> list[np.ndarray]:
        key = np.zeros(len(sequence), np.int64)
        for trait in self._alike:
            key = key * trait.count + trait.of_sequences[sequence]
        if self._unlike is None:
            first = self._keys.searchsorted(key)
            return [first, self._keys.searchsorted(key + 1), first, first]
        low = key * self._unlike.count
        own = low + self._unlike.of_sequences[sequence]
        return [self._keys.searchsorted(x) for x in (low, low + self._unlike.count, own, own + 1)]


@dataclass(frozen=True)
class RandomStream:
    stream: Stream
    """Where chunks differ in their sample rate, it has all sequences once for each rate."""
    ids: Sequence[str]
    """Of the stream's own sequences, which are the items to draw."""
    choices: Choices
    firsts: np.ndarray
    """For each form, where the stream's sequences at its rate begin."""
    ratios: list[Fraction]
    """For each form, its frames to one of the clock's."""
    widths: np.ndarray | None
    """For each form, where its `length` is a number."""

    def draw(self, rows: Rows) -> np.ndarray:
        """For each row, a place in `ids`."""
        bits = Draws("random item", self.stream.spec.name).at(rows.bits)
        return self.choices.draw(rows.sequence, bits)

    def forms(self) -> list[str]:
        """What its frames look like in a batch, however they are stored."""
        stream = self.stream
        used = np.unique(stream.source.layout_of[stream.item[stream.lengths > 0]])
        layouts = [stream.source.layouts[number] for number in used]
        return sorted({f"{x.dtype.name} {x.shape} {x.rate}" for x in layouts})
