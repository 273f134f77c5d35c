"""Puts the values of a batch's rows together."""

from typing import Any

import numpy as np

from seqchunk.errors import DataError
from seqchunk.sources.arrays import as_array


def numbers(sequence_id: str, key: str, value: Any) -> np.ndarray | None:
    """Returns the value as an array, or None if it is text, a ragged list or some other object."""
    try:
        array = np.asarray(as_array(value))
    except ValueError:
        return None
    except TypeError as error:
        raise DataError(
            f"id {sequence_id!r}, {key!r}: {error}: convert it, as with .float()"
        ) from error
    if array.dtype.kind not in "biufc":
        return None
    return array


def as_numbers(key: str, ids: list[str], values: list[Any]) -> list[np.ndarray] | None:
    """Returns an array for each row, or None unless all rows are `numbers`."""
    arrays = []
    for sequence_id, value in zip(ids, values, strict=True):
        array = numbers(sequence_id, key, value)
        if array is None:
            return None
        arrays.append(array)
    return arrays


def stack(key: str, ids: list[str], values: list[Any]) -> np.ndarray | list[Any]:
    """Returns the rows' values as one array if they are numbers, and else as they are."""
    arrays = as_numbers(key, ids, values)
    if arrays is None:
        return values
    return stack_arrays(key, ids, arrays)


def stack_arrays(key: str, ids: list[str], arrays: list[np.ndarray]) -> np.ndarray:
    for sequence_id, array in zip(ids, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise DataError(
                f"{key!r} has the shape {arrays[0].shape} for id {ids[0]!r}, but {array.shape} for "
                f"id {sequence_id!r}, so they cannot share a batch: pad or crop it to one shape"
            )
    return np.stack(arrays)
