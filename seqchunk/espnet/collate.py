"""ESPnet's usual collate function, and how its chunk factories collate.

With `discard_short_samples=False`, ESPnet passes each batch through `collate_fn` a second time. A
batch that is `collated_again` may be ragged until then, and has `<stream>_lengths` for it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch

from seqchunk.catalog.arrays import check_same_streams
from seqchunk.engine.run import Deliveries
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

    Args:
        float_pad_value: The padding of all arrays but those of signed integers.
        int_pad_value: The padding of signed integers.
        not_sequence: The names that get no `<name>_lengths`.
    """

    def __init__(
        self,
        float_pad_value: float = 0.0,
        int_pad_value: int = -32768,
        not_sequence: Collection[str] = (),
    ) -> None:
        self.float_pad_value = float_pad_value
        self.int_pad_value = int_pad_value
        self.not_sequence = set(names_in("not_sequence", not_sequence))

    def __repr__(self) -> str:
        pads = f"{self.float_pad_value}, {self.int_pad_value}"
        return f"CommonCollateFn({pads}, not_sequence={sorted(self.not_sequence)})"

    def __call__(
        self, data: Collection[tuple[str, Mapping[str, Any]]]
    ) -> tuple[list[str], dict[str, torch.Tensor]]:
        """Returns the ids of the samples, and a padded tensor for each name.

        Args:
            data: The samples, each as `(id, {name: array})`.
        """
        samples = list(data)
        for sample in samples:
            is_pair = isinstance(sample, (tuple, list)) and len(sample) == 2
            if not (is_pair and isinstance(sample[1], Mapping)):
                raise DataError(f"the dataset gave {show(sample)}: return (id, {{name: array}})")
            check_same_streams(*sample, *samples[0])
        ids = [sample_id for sample_id, _ in samples]
        _, first_fields = samples[0]
        batch = {}
        for key in first_fields:
            arrays = [np.asarray(as_array(fields[key])) for _, fields in samples]
            if key.endswith("_lengths") or arrays[0].dtype.kind not in "biufc":
                raise DataError(
                    f"id {ids[0]!r} has {show(first_fields[key])} in {key!r}: give arrays of "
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
    """Collates samples as `CommonCollateFn` does.

    >>> import numpy as np
    >>> from seqchunk.espnet import common_collate_fn
    >>> common_collate_fn([("a", {"x": np.ones(2)}), ("b", {"x": np.ones(1)})])[1]["x"].tolist()
    [[1.0, 1.0], [1.0, 0.0]]

    Args:
        data: The samples, each as `(id, {name: array})`.
        float_pad_value, int_pad_value, not_sequence: As for `CommonCollateFn`.
    """
    return CommonCollateFn(float_pad_value, int_pad_value, not_sequence)(data)


def padded(
    pads: CommonCollateFn, key: str, ids: list[str], arrays: Sequence[np.ndarray], width: int = 0
) -> np.ndarray:
    """Returns the arrays as rows of at least `width` frames, in the dtype of the first."""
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
    limits = np.iinfo(dtype)
    if not limits.min <= pads.int_pad_value <= limits.max:
        raise ConfigError(
            f"int_pad_value is {pads.int_pad_value}, which {key!r} ({dtype}) cannot hold: change it"
        )
    return pads.int_pad_value


def names_in(key: str, names: Any) -> list[str]:
    """Returns a setting as a list of names, or raises an error that names its `key`."""
    is_collection = isinstance(names, Collection) and not isinstance(names, str)
    if not is_collection or not all(isinstance(name, str) for name in names):
        raise ConfigError(f'{key} must be a list of names, as in ["enroll"], got {show(names)}')
    return list(names)


def check_equally_long(name: str, ids: list[str], lengths: np.ndarray) -> None:
    if lengths.min() < lengths.max():
        raise DataError(
            f"{name!r} is carried whole, and has {lengths.min()} frames for id "
            f"{ids[lengths.argmin()]!r} but {lengths.max()} for id {ids[lengths.argmax()]!r} in "
            "one batch. Make it equally long everywhere, set discard_short_samples=False, which "
            "pads it, or use seqchunk.ChunkIterFactory."
        )


def without_padding(rows: Any, lengths: np.ndarray) -> list[np.ndarray]:
    return [row[:length] for row, length in zip(rows, lengths, strict=True)]


def collate_again(deliveries: Deliveries, collate_fn: Callable[..., Any]) -> Deliveries:
    """Passes each batch's chunks through `collate_fn`.

    It is no step, but runs in the caller: a user's function may draw from the global generators.
    """
    with closing(deliveries):
        for delivery in deliveries:
            ids, batch = collate_fn(_as_samples(delivery.ids, delivery.batch))
            yield delivery._replace(ids=ids, batch=batch)


def _as_samples(ids: list[str], tensors: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Returns the chunks of a batch without their padding, as a dataset would give them."""
    batch = {}
    for key, value in tensors.items():
        batch[key] = value.numpy() if torch.is_tensor(value) else value
    with_lengths = [key for key in batch if f"{key}_lengths" in batch]
    for key in with_lengths:
        batch[key] = without_padding(batch[key], batch.pop(f"{key}_lengths"))
    samples = []
    for row, sample_id in enumerate(ids):
        fields = {key: rows[row] for key, rows in batch.items()}
        samples.append((sample_id, fields))
    return samples
