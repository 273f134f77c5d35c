"""Writes and reads the HDF5 file in which a sampler keeps the orders of several epochs."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk._util.atomic import replacing
from seqchunk.errors import ConfigError, DataError, import_extra, show
from seqchunk.samplers.base import fingerprint

FILE_VERSION = 1
PADDING = -1
logger = logging.getLogger("seqchunk")


def save_orders(
    file: Path, shape: tuple[int, int], order_of: Callable[[int], np.ndarray], facts: dict[str, Any]
) -> None:
    """Writes `order_of(epoch)` for each epoch of `shape`, with `facts` as the file's attributes.

    Ranks may all do this at once: each puts the same whole file in place.
    """
    h5py = import_extra("h5py", "hdf5")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as draft, h5py.File(draft, "w") as out:
            out.attrs.update(version=FILE_VERSION, **facts)
            orders = out.create_dataset("order", shape, "<i8")
            for epoch in range(shape[0]):
                orders[epoch] = order_of(epoch)
    except OSError as error:
        raise ConfigError(
            f"cannot write {file} ({error}): path must be a folder that can be written to"
        ) from error


class SavedOrders:
    """A file of orders, checked against the data. It is open only while it is being read.

    It must hold `epochs` orders of `count` items, and `facts` must equal its attributes where it
    has them. With `oversampled_classes`, the class of each item, it must hold equal shares.
    """

    def __init__(
        self,
        file: Path,
        epochs: int,
        count: int,
        facts: dict[str, Any],
        oversampled_classes: np.ndarray | None,
    ) -> None:
        self._file = file
        self.lengths: list[int] = []
        self._fingerprints: list[str] = []
        with self._open() as orders:
            for key, value in facts.items():
                saved = orders.file.attrs.get(key, value)
                if not np.array_equal(saved, value):
                    raise self._misfit(f"{key} was {saved} when it was saved, and is now {value}")
            if len(orders) != epochs:
                raise self._misfit(f"it holds {len(orders)} epochs, but num_epochs is {epochs}")
            for epoch in range(epochs):
                row = orders[epoch]
                if fault := _find_fault(row, count, oversampled_classes):
                    raise self._misfit(f"epoch {epoch} {fault}")
                self.lengths.append(int((row != PADDING).sum()))
                self._fingerprints.append(fingerprint(row))
        self.fingerprint = fingerprint(np.frombuffer("".join(self._fingerprints).encode(), "u1"))
        missing = count - min(self.lengths)
        if missing > 0:
            logger.warning("%s leaves out up to %d of the %d items an epoch", file, missing, count)

    def order(self, epoch: int) -> np.ndarray:
        """Reads one epoch's order, without its padding."""
        row = np.zeros(0)
        with self._open() as orders:
            if epoch < len(orders):
                row = orders[epoch]
        if fingerprint(row) != self._fingerprints[epoch]:
            raise DataError(f"{self._file} has changed since it was checked: make a new sampler")
        return row[row != PADDING].astype(np.int64)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        h5py = import_extra("h5py", "hdf5")
        try:
            with h5py.File(self._file, "r") as source:
                version = source.attrs.get("version", FILE_VERSION)
                if not np.array_equal(version, FILE_VERSION):
                    raise ConfigError(
                        f"{self._file} has version {version}, but this seqchunk reads version "
                        f"{FILE_VERSION}: upgrade seqchunk, or choose another path"
                    )
                orders = source.get("order")
                if getattr(orders, "ndim", 0) != 2 or orders.dtype.kind not in "iuf":
                    raise self._misfit(
                        "it needs a dataset 'order' of numbers, of shape (epochs, n), but has "
                        + show(dict(source))
                    )
                yield orders
        except OSError as error:
            raise DataError(
                f"cannot read {self._file} as HDF5 ({error}): restore it, or choose another path"
            ) from error

    def _misfit(self, reason: str) -> ConfigError:
        return ConfigError(
            f"{self._file} does not fit the data: {reason}. Delete it, or choose another path"
        )


def _find_fault(row: np.ndarray, count: int, oversampled_classes: np.ndarray | None) -> str | None:
    """Says what is wrong with one epoch's order of `count` items, if anything is."""
    order = row[row != PADDING]
    if len(order) == 0:
        return "holds only padding"
    is_no_index = (order < 0) | (order >= count) | (order != np.floor(order))
    if is_no_index.any():
        return f"holds {order[is_no_index][0]}, which is no index into {count} items"
    order = order.astype(np.int64)
    uses = np.bincount(order, minlength=count)
    # Padding may stand in for items, but only in a row that was made for this many.
    if len(row) != count and uses.min() == 0:
        return f"holds {np.count_nonzero(uses)} of the {count} items"
    if oversampled_classes is None:
        if uses.max() > 1:
            return f"repeats item {uses.argmax()}, but oversample is off"
        return None
    shares = np.bincount(oversampled_classes[order], minlength=int(oversampled_classes.max()) + 1)
    if shares.max() - shares.min() > 1:
        return (
            f"holds {shares.min()} of one class and {shares.max()} of another, with oversample on"
        )
    return None
