"""The orders in which the chunks of one pass fill its global batches.

Each order has a note with a worked example. Read that in `pooled.py` first. In the notes, "batch"
means a global batch, and "a6" is chunk 6, counted from 0, of the sequence or class a. They use the
manual's terms, and these:

- A visit is one use of a sequence in a pass. Only with `num_samples_per_epoch` can a pass visit a
  sequence twice.
- A chunk's width is its length in frames, with any padding. All rows of a batch have one width,
  except under `fit: concat`.
- A group is the sequences that may share a batch: they agree in rates, shapes and `group_by`.
- A class is one value of the label that `balance_by` names.
- A slot is the rows that a batch takes from one class at once: `chunks_per_class`, or else one.

An order knows nothing of epochs or states, and only under `batch_frames` anything of ranks:
`Schedule` adds those. To add one, subclass `Order` in a file of its own, and name it in `ORDERS`
in `schedule.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqchunk.plan.grid import Grid
from seqchunk.plan.rows import Batches, Rows, share_of_rank
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory, Visits


class Leftovers(NamedTuple):
    """What becomes of the chunks that fill no batch: see Note [Leftovers] in `pooled.py`."""

    batches: Batches = Batches.empty()
    """These end the pass, the largest first."""
    dropped: Rows = Rows.empty()
    trimmed_off: Rows = Rows.empty()
    """These ends were cut off chunks in `batches`."""


class Order(ABC):
    """The global batches of one pass: `full_steps` full ones, and then those of `leftovers`.

    A subclass is made from the `Visits` alone, and cuts them into its `grid`. It takes all random
    numbers from `_draws`. It never changes once it is made, since threads share it.
    """

    full_steps = 0
    leftovers = Leftovers()
    keeps_to_grid = True
    """Whether all chunks lie where the grid says, and neither grow nor move."""
    grid: Grid

    def __init__(self, visits: Visits) -> None:
        self.inventory = visits.inventory
        self.settings = visits.settings
        self._batch_size = visits.settings.global_batch_size
        self._draws = visits.draws

    @abstractmethod
    def full_batches(self, step: int) -> Iterator[Batches]:
        """Yields the full batches from `step` on, a few thousand rows at a time."""

    def full_batches_of(self, rank: int | None, step: int) -> Iterator[Batches]:
        """Yields the rank's share of `full_batches`."""
        for batches in self.full_batches(step):
            yield share_of_rank(batches, rank, self.settings.world_size)

    def rows_of_ranks(self, first: int, stop: int) -> np.ndarray:
        """Returns each number of rows that some rank gets in these steps, once or more."""
        in_last_batches = slice(max(first - self.full_steps, 0), max(stop - self.full_steps, 0))
        sizes = self.leftovers.batches.sizes[in_last_batches]
        if first < min(stop, self.full_steps):
            sizes = np.append(sizes, self._batch_size)
        even, odd = np.divmod(sizes, self.settings.world_size)
        return np.concatenate([even, even + (odd > 0)])

    @staticmethod
    def applies(inventory: Inventory, settings: OrderSettings) -> bool:
        """Tells whether the settings ask for this order."""
        return True

    @staticmethod
    def is_steady(inventory: Inventory, settings: OrderSettings) -> bool:
        """Tells whether shuffled passes that visit the same sequences are equally long."""
        return True

    @staticmethod
    def count_steps(inventory: Inventory, settings: OrderSettings, pass_number: int) -> int | None:
        """Returns the length of a pass, or None if only planning it can tell."""
        return None
