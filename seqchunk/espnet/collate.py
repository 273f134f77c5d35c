"""ESPnet's usual collate function."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from seqchunk.catalog.arrays import check_same_streams
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.sources.arrays import as_array


class CommonCollateFn:
    """Pads each key along its first axis. Those outside `not_sequence` get `<key>_lengths`.

    >>> import numpy as np
    >>> from seqchunk.espnet import CommonCollateFn
    >>> samples = [("a", {"x": np.array([1, 2])}), ("b", {"x": np.array([3])})]
    >>> ids, batch = CommonCollateFn(int_pad_value=-1)(samples)
    >>> ids, batch["x"].tolist(), batch["x_lengths"].tolist()
    (['a', 'b'], [[1, 2], [3, -1]], [2, 1])
    """

    def __init__(
        self,
        float_pad_value: float = 0.0,
        int_pad_value: int = -32768,
        not_sequence: Collection[str] = (),
    ) -> None:
        self.float_pad_value, self.int_pad_value = float_pad_value, int_pad_value
        self.not_sequence = set(names_in("not_sequence", not_sequence))

    def __repr__(self) -> str:
        pads = f"{self.float_pad_value}, {self.int_pad_value}"
        return f"CommonCollateFn({pads}, not_sequence={sorted(self.not_sequence)})"

    def __call__(
        self, data: Collection[tuple[str, Mapping[str, Any]]]
    ) -> tuple[list[str], dict[str, torch.Tensor]]:
        samples, batch = list(data), {}
        for sample in samples:
            is_pair = isinstance(sample, (tuple, list)) and len(sample) == 2
            if not (is_pair and isinstance(sample[1], Mapping)):
                raise DataError(f"the dataset gave {show(sample)}: return (id, {{name: array}})")
            check_same_streams(*sample, *samples[0])
        ids = [name for name, _ in samples]
        for key in samples[0][1]:
            arrays = [np.asarray(as_array(fields[key])) for _, fields in samples]
            if key.endswith("_lengths") or arrays[0].dtype.kind not in "biufc":
                raise DataError(
                    f"id {ids[0]!r} has {show(samples[0][1][key])} in {key!r}: give arrays of "
                    "numbers, under names that do not end in _lengths"
                )
            if not any(array.ndim for array in arrays):
                batch[key] = np.stack(arrays)
                continue
            batch[key] = padded(self, key, ids, arrays)
            if key not in self.not_sequence:
                batch[f"{key}_lengths"] = np.array([len(array) for array in arrays], np.int64)
        return ids, {key: torch.from_numpy(array) for key, array in batch.items()}


def common_collate_fn(
    data: Collection[tuple[str, Mapping[str, Any]]],
    float_pad_value: float = 0.0,
    int_pad_value: int = -32768,
    not_sequence: Collection[str] = (),
) -> tuple[list[str], dict[str, torch.Tensor]]:
    """`CommonCollateFn` as a function.

    >>> import numpy as np
    >>> from seqchunk.espnet import common_collate_fn
    >>> common_collate_fn([("a", {"x": np.ones(2)}), ("b", {"x": np.ones(1)})])[1]["x"].tolist()
    [[1.0, 1.0], [1.0, 0.0]]
    """
    return CommonCollateFn(float_pad_value, int_pad_value, not_sequence)(data)


def padded(
    pads: CommonCollateFn, key: str, ids: list[str], arrays: Sequence[np.ndarray], width: int = 0
) -> np.ndarray:
    """The arrays as rows of at least `width` frames, in the dtype of the first."""
    first = arrays[0]
    for name, array in zip(ids, arrays, strict=True):
        if array.ndim != first.ndim or array.shape[1:] != first.shape[1:]:
            raise DataError(
                f"{key!r} has the shape {first.shape} for id {ids[0]!r}, but {array.shape} for id "
                f"{name!r}: only the first axis may differ"
            )
    width = max(width, *map(len, arrays))
    out = np.empty((len(arrays), width, *first.shape[1:]), first.dtype.name)
    for row, array in zip(out, arrays, strict=True):
        row[: len(array)] = array
        if len(array) < width:
            row[len(array) :] = _pad_value(pads, key, out.dtype)
    return out


def _pad_value(pads: CommonCollateFn, key: str, dtype: np.dtype) -> float:
    if dtype.kind != "i":
        return pads.float_pad_value
    if not np.iinfo(dtype).min <= pads.int_pad_value <= np.iinfo(dtype).max:
        raise ConfigError(
            f"int_pad_value is {pads.int_pad_value}, which {key!r} ({dtype}) cannot hold: change it"
        )
    return pads.int_pad_value


def names_in(key: str, names: Any) -> list[str]:
    listed = isinstance(names, Collection) and not isinstance(names, str)
    if not listed or not all(isinstance(name, str) for name in names):
        raise ConfigError(f'{key} must be a list of names, as in ["enroll"], got {show(names)}')
    return list(names)
