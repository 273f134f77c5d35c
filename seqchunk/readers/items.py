"""Counting a user's items, and turning index arrays into Python integers."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from seqchunk.errors import ConfigError

_SLAB = 2**14


def count_items(key: str, data: Any) -> int:
    try:
        count = len(data)
    except TypeError:
        shape = getattr(data, "shape", None)  # A zarr array has no len().
        if not shape:
            raise ConfigError(
                f"{key} must have a length, but this {type(data).__name__} has none: "
                "pass a sequence, an array or a dataset with __len__"
            ) from None
        count = int(shape[0])
    if count == 0:
        raise ConfigError(f"{key} is empty: pass data with at least one item")
    return count


def integers(array: np.ndarray) -> Iterator[int]:
    """The values, a slab at a time: a list of them all takes five times the array's memory."""
    return chain.from_iterable(
        array[at : at + _SLAB].tolist() for at in range(0, len(array), _SLAB)
    )
