"""The last steps of a batch in ESPnet's order, which give it ESPnet's keys, dtypes and padding.

With `discard_short_samples=False`, ESPnet passes each batch through `collate_fn` a second time. A
batch that is `collated_again` may be ragged until then, and has `<stream>_lengths` for it.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from seqchunk.batch.assembly import Draft, Step
from seqchunk.batch.steps import stack
from seqchunk.engine.run import Deliveries
from seqchunk.errors import DataError
from seqchunk.espnet.collate import CommonCollateFn, padded


@dataclass(frozen=True)
class FinishCorpusBatch(Step):
    """Makes a batch from a `Corpus` what ESPnet's dataset and `collate_fn` would have made it."""

    names: list[str]
    """The keys of a batch, in order."""
    collated_again: bool
    collate_fn: CommonCollateFn
    float_dtype: str | None
    """If it is given, numbers are cast as ESPnet's dataset does."""
    padded_lengths: dict[str, np.ndarray] = field(default_factory=dict)
    """For whole streams that were padded along with their key batch, each sequence's length."""

    def apply(self, draft: Draft) -> None:
        streams = draft.assembler.origins
        values = draft.values
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                values[name] = self._cast(value)
            elif name in streams:  # ESPnet's caches mix dtypes and shapes
                rows = [self._cast(row) for row in value]
                values[name] = rows if self.collated_again else stack(name, draft.ids, rows)

        batch = {}
        for name in self.names:
            batch[name] = values[name]
            if name not in streams:
                continue
            lengths = values[f"{name}_lengths"]
            if name in self.padded_lengths:
                rows = _without_padding(batch[name], lengths)
                lengths = self.padded_lengths[name][draft.rows.sequence]
                batch[name] = padded(self.collate_fn, name, draft.ids, rows, lengths.max())
            if self.collated_again:
                batch[f"{name}_lengths"] = lengths
            else:
                _check_equally_long(name, draft.ids, lengths)
        draft.values = batch

    def _cast(self, array: np.ndarray) -> np.ndarray:
        if self.float_dtype and array.dtype.kind == "f":
            return array.astype(self.float_dtype, copy=False)
        if self.float_dtype and array.dtype.kind == "i":
            return array.astype(np.int64, copy=False)
        return array


@dataclass(frozen=True)
class FinishDatasetBatch(Step):
    """Stacks what is still a list in a plain dataset's batch, and puts the keys in their order."""

    names: list[str]
    collated_again: bool

    def apply(self, draft: Draft) -> None:
        values = draft.values
        for name in draft.assembler.origins:
            if isinstance(values[name], list):  # ESPnet's caches mix dtypes and shapes
                values[name] = self.join(name, draft.ids, values[name])
        draft.values = dict.fromkeys(self.names) | values

    def join(self, name: str, ids: list[str], rows: list[Any]) -> np.ndarray | list[Any]:
        """Stacks the rows' values, unless `collate_fn` will."""
        if self.collated_again:
            return rows
        if all(isinstance(row, np.ndarray) and row.ndim for row in rows):
            _check_equally_long(name, ids, np.array([len(row) for row in rows]))
        return stack(name, ids, rows)


def _check_equally_long(name: str, ids: list[str], lengths: np.ndarray) -> None:
    if lengths.min() < lengths.max():
        raise DataError(
            f"{name!r} is carried whole, and has {lengths.min()} frames for id "
            f"{ids[lengths.argmin()]!r} but {lengths.max()} for id {ids[lengths.argmax()]!r} in "
            "one batch. Make it equally long everywhere, set discard_short_samples=False, which "
            "pads it, or use seqchunk.ChunkIterFactory."
        )


def _without_padding(rows: Any, lengths: np.ndarray) -> list[np.ndarray]:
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
        batch[key] = _without_padding(batch[key], batch.pop(f"{key}_lengths"))
    samples = []
    for row, sample_id in enumerate(ids):
        fields = {key: rows[row] for key, rows in batch.items()}
        samples.append((sample_id, fields))
    return samples
