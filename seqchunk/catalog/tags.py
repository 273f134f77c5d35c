"""A column in which each sequence has any number of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqchunk._util.digests import digest
from seqchunk._util.ranges import numbers_in
from seqchunk.catalog.streams import Column
from seqchunk.storage.mapped import Mapped, Numbers, loaded


@dataclass(frozen=True, kw_only=True)
class Tags(Column):
    """The tags of each sequence. They become a row of ones and zeros only in a batch.

    `values` has the number of each sequence's set of tags, which many sequences may share. Set n is
    the `counts[n]` class numbers from `numbers[firsts[n]]` on, in rising order.
    """

    kind = "tags"
    firsts: Numbers
    counts: Numbers
    numbers: Numbers

    @staticmethod
    def of(values: Numbers, counts: np.ndarray, numbers: np.ndarray, classes: list[str]) -> "Tags":
        """Returns the column of sets that lie end to end, each in any order and with repeats.

        A negative number is no class, and is left out.
        """
        width = max(len(classes), 1)
        pairs = np.repeat(np.arange(len(counts)) * width, counts) + numbers
        sets, numbers = np.divmod(np.unique(pairs[numbers >= 0]), width)
        counts = np.bincount(sets, minlength=len(counts))
        firsts = np.cumsum(counts) - counts
        return Tags(values, classes, firsts=firsts, counts=counts, numbers=numbers)

    def __getitem__(self, rows: Any) -> np.ndarray:
        counts, numbers = self.of_rows(np.atleast_1d(rows))
        hot = np.zeros((len(counts), len(self.classes or ())), np.float32)
        hot[np.repeat(np.arange(len(counts)), counts), numbers] = 1
        return hot if np.ndim(rows) else hot[0]

    def of_rows(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Returns how many tags each of these rows has, and their classes end to end."""
        sets = self.values[rows]
        counts = self.counts[sets]
        return counts, self.numbers[numbers_in(self.firsts[sets], counts)]

    def classes_in(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, numbers = self.of_rows(rows)
        return np.repeat(np.arange(len(rows)), counts), numbers

    def has_any(self, is_chosen: np.ndarray) -> np.ndarray:
        chosen_before = np.append(0, np.cumsum(is_chosen[loaded(self.numbers)]))
        firsts = loaded(self.firsts)
        of_sets = chosen_before[firsts + loaded(self.counts)] > chosen_before[firsts]
        return np.append(of_sets, False)[loaded(self.values)]

    def with_numbers(self, new_numbers: np.ndarray, classes: list[str]) -> "Tags":
        numbers = new_numbers[loaded(self.numbers)]
        tags = Tags.of(self.values, loaded(self.counts), numbers, classes)
        return replace(tags, aliases=self.aliases, written=self.written)

    def followed_by(self, others: Sequence[Any]) -> "Tags":
        blocks = [tags.of_rows(slice(None)) for tags in [self, *others]]
        counts, numbers = map(np.concatenate, zip(*blocks, strict=True))
        return Tags.of(np.arange(len(counts)), counts, numbers, self.classes or [])

    @property
    def digest(self) -> str:
        # In a pack or an index each row has a set of its own, so the stored digests serve.
        columns: Sequence[Numbers] = (self.counts, self.numbers)
        if not isinstance(self.values, Mapped):
            columns = self.of_rows(slice(None))
        return digest([self.kind, len(self.classes or ()), *map(digest, columns)])

    @staticmethod
    def from_columns(columns: Mapping[str, Any], prefix: str, classes: list[str]) -> "Tags":
        """Returns the tags of a pack or an index, whose columns' names start with `prefix`."""
        return Tags(
            columns["ids"].positions,
            classes,
            firsts=columns[f"{prefix}firsts"],
            counts=columns[f"{prefix}counts"],
            numbers=columns[f"{prefix}numbers"],
        )
