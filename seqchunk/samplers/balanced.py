"""Batches over which every class is spread evenly."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, show
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import offsets, order_within, shuffled, spread_times, stable_order
from seqchunk.plan.orders.balanced import class_turns
from seqchunk.readers.store import count_items
from seqchunk.samplers.base import EpochSampler, fingerprint
from seqchunk.samplers.labels import classes_of
from seqchunk.samplers.saved import SavedOrders, save_orders

_HALF = np.uint64(32)
_MOST_OVERSAMPLED = 10**9
_log = logging.getLogger("seqchunk")


class BalancedRandomBatchSampler(EpochSampler[list[int]]):
    """A `batch_sampler` that gives every item once, with each class spread evenly.

    `data_source` is the labels, or a dataset with `.targets` or `.target_tensor`, or a
    `TensorDataset` that ends in them. `oversample` repeats items to give the classes equal
    shares, and `balance=False` is a plain shuffle. In the folder `path`, the orders of
    `num_epochs` epochs are saved, or replayed if they are there.

    >>> labels = ["cat"] * 900 + ["dog"] * 100
    >>> sampler = BalancedRandomBatchSampler(labels, batch_size=20)
    >>> len(sampler), {[labels[i] for i in batch].count("dog") for batch in sampler}
    (50, {2})
    """

    def __init__(
        self,
        data_source: Any,
        batch_size: int,
        num_epochs: int = 50,
        balance: bool = True,
        path: str | os.PathLike[str] | None = None,
        *,
        oversample: bool = False,
        drop_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(seed, rank, world_size)
        self._batch_size = values.whole("batch_size", batch_size)
        epochs = values.whole("num_epochs", num_epochs)
        self._oversample = values.flag("oversample", oversample)
        self._drop_last = values.flag("drop_last", drop_last)
        if not values.flag("balance", balance) and oversample:
            raise ConfigError("oversample=True needs the classes: leave balance at True")
        if path is not None and not isinstance(path, (str, os.PathLike)):
            raise ConfigError(f"path must be a folder or None, got {show(path)}")

        self._count = self._length = count_items("data_source", data_source)
        self._classes = classes_of(data_source) if balance else None
        self._facts: dict[str, Any] = {"items": self._count}
        if self._classes is not None:
            self._facts["labels"] = fingerprint(self._classes)
            sizes = np.bincount(self._classes)
            if len(sizes) == self._count > self._batch_size:
                _log.warning(
                    "all %d labels differ, so there is nothing to balance. If data_source holds "
                    "samples, pass their labels instead",
                    self._count,
                )
            if oversample:
                self._length = equal_count(sizes, self._batch_size)
                self._facts["batch_size"] = self._batch_size
                if self._length > _MOST_OVERSAMPLED:
                    raise ConfigError(
                        f"oversample=True would give {len(sizes)} classes {sizes.max()} items "
                        f"each, but an epoch holds at most {_MOST_OVERSAMPLED}: merge rare "
                        "classes, or turn oversample off"
                    )
        self._saved: SavedOrders | None = None
        self._steps(0, self._ranks[1] or 1)  # Rejects an epoch without a batch, before any write.
        if path is not None:
            name = f"{'balanced_' if balance else ''}order_{epochs}.h5"
            file = Path(path).expanduser().absolute() / name
            if not os.path.lexists(file):
                save_orders(file, (epochs, self._length), self._draw, self._facts)
            equal = self._classes if oversample else None
            self._saved = SavedOrders(file, epochs, self._count, self._facts, equal)

    @property
    def sampler(self) -> "BalancedRandomBatchSampler":
        """Itself. Lightning calls `set_epoch` on a batch sampler's `.sampler` alone.

        >>> batches = BalancedRandomBatchSampler("aabb", batch_size=2)
        >>> batches.sampler is batches
        True
        """
        return self

    def _draw(self, epoch: int) -> np.ndarray:
        draws = Draws(self._seed, epoch, "balanced batches")
        if self._classes is None:
            return shuffled(self._count, draws)
        arrange = equal_classes if self._oversample else spread_classes
        return arrange(self._classes, self._batch_size, draws)

    def _replay(self, epoch: int) -> SavedOrders | None:
        return self._saved if self._saved and epoch < len(self._saved.lengths) else None

    def _settings(self) -> dict[str, Any]:
        return {
            "sampler": "BalancedRandomBatchSampler",
            **self._facts,
            "batch_size": self._batch_size,
            "balance": self._classes is not None,
            "oversample": self._oversample,
            "drop_last": self._drop_last,
            "saved orders": self._saved and self._saved.fingerprint,
        }

    def _steps(self, epoch: int, world: int) -> int:
        saved = self._replay(epoch)
        length = saved.lengths[epoch] if saved else self._length
        steps, tail = divmod(length, self._batch_size * world)
        if self._drop_last and not steps:
            raise ConfigError(
                f"{length} items fill no batch of batch_size {self._batch_size} on {world} "
                "rank(s): lower batch_size, or turn drop_last off"
            )
        return steps + (tail > 0 and not self._drop_last)

    def _items(self, epoch: int, start: int, rank: int, world: int) -> Iterator[list[int]]:
        saved = self._replay(epoch)
        order = saved.order(epoch) if saved else self._draw(epoch)
        edges = step_edges(len(order), self._batch_size, world, self._steps(epoch, world))
        if edges[-1] > len(order):
            order = np.resize(order, edges[-1])
        batches = range(start * world + rank, len(edges) - 1, world)
        return (order[edges[at] : edges[at + 1]].tolist() for at in batches)


def spread_classes(classes: np.ndarray, batch: int, draws: Draws) -> np.ndarray:
    """Every item once, and each class at even intervals."""
    sizes = np.bincount(classes)
    # The lower half of the bits places an item in its interval. One place for a whole class
    # makes its count in a batch steady. A class too rare to be in every batch varies its place,
    # or it would meet the same others all epoch, but keeps its items a batch apart.
    steady = (np.minimum(sizes * float(batch) / len(classes), 1) * 2**16).astype(np.uint64)
    common = (draws.fork("phase").first(len(sizes)) >> np.uint64(48)) * steady
    bits = draws.fork("items").first(len(classes))
    place = (bits & np.uint64(2**16 - 1)) * np.repeat(np.uint64(2**16) - steady, sizes)
    place += np.repeat(common, sizes)
    times = spread_times(sizes, ((bits >> _HALF) << _HALF) | place)
    return stable_order(classes)[stable_order(times >> _HALF)]


def equal_count(sizes: np.ndarray, batch: int) -> int:
    """The items in as many whole batches of equal shares as use up the largest class."""
    return -(-len(sizes) * int(sizes.max()) // batch) * batch


def equal_classes(classes: np.ndarray, batch: int, draws: Draws) -> np.ndarray:
    """Every item at least once, and every class equally often in each batch."""
    sizes = np.bincount(classes)
    members = order_within(classes, draws.fork("items").first(len(classes)))
    steps = equal_count(sizes, batch) // batch
    row_class, turn = class_turns(len(sizes), batch, 1, steps, draws)
    return members[offsets(sizes)[row_class] + turn % sizes[row_class]]


def step_edges(count: int, batch: int, world: int, steps: int) -> np.ndarray:
    """Cuts `count` items into a batch for each rank and step; the last ones share what is left.

    The edges go past `count` only where the items are fewer than the batches.
    """
    slots = steps * world
    count = min(max(count, slots), slots * batch)
    full = slots - world
    if count - full * batch < world:
        full -= world  # The last step borrows from the one before, so that no batch is empty.
    rest, parts = count - full * batch, slots - full
    last = full * batch - (-np.arange(parts + 1) * rest // parts)
    return np.concatenate([np.arange(full) * batch, last])
