"""The user's transform, on each chunk of a batch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seqchunk.errors import DataError, show
from seqchunk.sources.arrays import as_array


def apply_transform(
    transform: Callable[..., Any], job: tuple[list[str], dict[str, Any], list[int]]
) -> dict[str, Any]:
    """Each chunk is its own row of the batch, so the transform may write into it."""
    ids, batch, seeds = job
    chunks: list[Mapping[str, Any]] = []
    for row, (name, seed) in enumerate(zip(ids, seeds, strict=True)):
        chunk = {key: values[row] for key, values in batch.items()}
        try:
            done = transform(chunk, np.random.default_rng(seed))
        except Exception as error:
            raise DataError(f"the transform failed on id {name!r}: {error!r}") from error
        if not isinstance(done, Mapping) or (chunks and done.keys() != chunks[0].keys()):
            got = f"the keys {list(done)}" if isinstance(done, Mapping) else show(done)
            before = f", but {list(chunks[0])} for id {ids[0]!r}" if chunks else ""
            raise DataError(
                f"the transform returned {got} for id {name!r}{before}: return a dict with the "
                "same keys for every chunk"
            )
        chunks.append(done)
    return {key: stack(key, ids, [chunk[key] for chunk in chunks]) for key in chunks[0]}


def numbers(name: str, key: str, value: Any) -> np.ndarray | None:
    """The value as an array, unless it is text, a ragged list or some other object."""
    try:
        array = np.asarray(as_array(value))
    except ValueError:
        return None
    except TypeError as error:
        raise DataError(f"id {name!r}, {key!r}: {error}: convert it, as with .float()") from error
    return array if array.dtype.kind in "biufc" else None


def stack(key: str, ids: list[str], values: list[Any]) -> np.ndarray | list[Any]:
    """Numbers become one array; text and other objects stay a list."""
    arrays: list[np.ndarray] = []
    for name, value in zip(ids, values, strict=True):
        if (array := numbers(name, key, value)) is None:
            return values
        arrays.append(array)
    for name, array in zip(ids, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise DataError(
                f"{key!r} has the shape {arrays[0].shape} for id {ids[0]!r}, but {array.shape} for "
                f"id {name!r}, so they cannot share a batch: pad or crop it to one shape"
            )
    return np.stack(arrays)
