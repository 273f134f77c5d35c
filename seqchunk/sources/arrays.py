"""Arrays that the user holds: numpy, memory maps, tensors, and h5py or zarr arrays."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from seqchunk.core.extents import NONE, Locations
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.source import PLACEHOLDER, Source, numbered

_layout = lru_cache(256)(Layout.of_array)


def as_array(value: Any) -> Any:
    """Something with a shape, a numpy dtype and slices. What lies on disk stays there."""
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "detach"):
        return value.numpy(force=True)
    lazy = isinstance(getattr(value, "dtype", None), np.dtype) and bool(getattr(value, "shape", 0))
    return value if lazy else np.asarray(value)


def describe(array: Any, time_axis: int = 0) -> tuple[int, Layout]:
    if not array.shape:
        raise Unreadable("it is a single value, where the others are arrays")
    shape = list(array.shape)
    if not -len(shape) <= time_axis < len(shape):
        raise Unreadable(f"time_axis is {time_axis}, but its shape is {tuple(shape)}")
    frames = shape.pop(time_axis)
    access = RAW if isinstance(array, np.ndarray) else SEEK
    return frames, _layout(array.dtype, tuple(shape), access)


def _is_plain(array: Any, time_axis: int) -> bool:
    """Whether its frames lie one after another in memory."""
    is_contiguous = isinstance(array, np.ndarray) and array.flags.c_contiguous
    return is_contiguous and time_axis in (0, -array.ndim)


def copy_span(array: Any, start: int, out: np.ndarray, time_axis: int = 0) -> None:
    span = slice(start, start + len(out))
    if axis := time_axis % len(array.shape):
        frames = np.moveaxis(np.asarray(array[(slice(None),) * axis + (span,)]), axis, 0)
    else:
        frames = np.asarray(array[span])
    if frames.shape != out.shape:
        raise Unreadable(f"it has changed: it gave the shape {frames.shape}, not {out.shape}")
    out[...] = frames


class Arrays(Source):
    medium = "memory"

    def __init__(self, arrays: Sequence[Any], place: str = "an array", time_axis: int = 0) -> None:
        self._time_axis = time_axis
        self._arrays, self._place, self.broken = arrays, place, {}
        found = []
        for item, array in enumerate(arrays):
            try:
                found.append(describe(array, time_axis))
            except Unreadable as error:
                self.broken[item] = str(error)
                found.append((0, PLACEHOLDER))
        self.lengths = np.array([frames for frames, _ in found], np.int64)
        self.layouts, self.layout_of = numbered(layout for _, layout in found)

    def locations(self, items: np.ndarray) -> Locations:
        if all(layout.access != RAW for layout in self.layouts):
            return Locations.nowhere(len(items))
        distinct, own = np.unique(items, return_inverse=True)
        arrays = [self._arrays[item] for item in distinct.tolist()]
        plain = np.array([_is_plain(array, self._time_axis) for array in arrays], bool)
        memory = np.where(plain, np.cumsum(plain) - 1, NONE)[own]
        offset = np.where(plain, 0, NONE)[own]
        memories = list(compress(arrays, plain))
        return Locations(np.full(len(items), NONE), memory, offset, memories=memories)

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        copy_span(self._arrays[item], start, out, self._time_axis)

    def where(self, item: int) -> str:
        return self._place
