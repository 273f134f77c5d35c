"""Loads batches of whole sequences from a plain dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch

from seqchunk._util import values
from seqchunk.batch.stacking import numbers, stack
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.samples import Loading, SampleWorkers, call_collate, id_and_fields
from seqchunk.engine.outputs import can_pin, tensor_maker
from seqchunk.engine.processes import SpareWorkers
from seqchunk.engine.run import MAX_WORKERS
from seqchunk.errors import DataError
from seqchunk.factory import AbsIterFactory
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import check_walk, walk
from seqchunk.settings import check_batches, check_dataset, check_function


class SequenceIterFactory(AbsIterFactory):
    """Loads the keys of each of `batches`, uncut, in worker processes. It never shards by rank.

    `random`, `np.random` and torch are seeded for each batch, so augmentation is the same for any
    `num_workers`.

    >>> import numpy as np, seqchunk
    >>> dataset = {"a": {"x": np.array([1, 2])}, "b": {"x": np.array([3])}}
    >>> for ids, batch in seqchunk.SequenceIterFactory(dataset, [["a", "b"]]).build_iter(1):
    ...     print(ids, batch["x"].tolist(), batch["x_lengths"].tolist())
    ['a', 'b'] [[1, 2], [3, 0]] [2, 1]

    Args:
        dataset: Gives a sample for each key: `(id, {name: array})`, or the mapping alone.
        batches: The keys of each batch.
        num_iters_per_epoch: The batches in an epoch. Successive epochs then walk on through
            `batches`. By default, an epoch is one pass.
        seed: Decides the order and the augmentation, together with the epoch.
        shuffle: Whether each pass takes the batches in a random order.
        num_workers: The worker processes. With 0, the caller loads.
        collate_fn: Makes a batch from a list of samples. Without it, a batch is `(ids, tensors)`,
            padded with zeros and with `<name>_lengths`.
        pin_memory: Whether the batch's tensors are pinned. It does nothing without a GPU.
    """

    def __init__(
        self,
        dataset: Any,
        batches: Iterable[Sequence[Any]],
        num_iters_per_epoch: int | None = None,
        seed: int = 0,
        shuffle: bool = False,
        *,
        num_workers: int = 0,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
    ) -> None:
        check_function("collate_fn", collate_fn)
        collate = _padded if collate_fn is None else partial(call_collate, collate_fn)
        self._loading = Loading(check_dataset(dataset), collate, seeds=True)
        self._batches = check_batches(batches)
        self._steps = values.optional_whole("num_iters_per_epoch", num_iters_per_epoch, most=2**31)
        check_walk("num_iters_per_epoch", self._steps, len(self._batches))
        self._seed = values.whole("seed", seed, 0, 2**64)
        self._shuffle = values.flag("shuffle", shuffle)
        self._workers = values.whole("num_workers", num_workers, 0, MAX_WORKERS)
        self._pin_memory = values.flag("pin_memory", pin_memory)
        self._spare_workers = SpareWorkers()

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Any]:
        """Returns an epoch's batches, given the arguments of `AbsIterFactory.build_iter`.

        Workers stop at the end, on `close()`, or when the iterator is dropped.
        """
        epoch = values.whole("epoch", epoch, 0)
        shuffle = self._shuffle if shuffle is None else values.flag("shuffle", shuffle)
        steps = self._steps or len(self._batches)
        order = walk(len(self._batches), steps, epoch, self._seed, shuffle).tolist()
        batches = [self._batches[number] for number in order]
        seeds = Draws(self._seed, epoch, "augment").first(steps).tolist()
        return self._load(list(zip(batches, seeds, strict=True)))

    def _load(self, jobs: list[tuple[list[Any], int]]) -> Iterator[Any]:
        pin = None
        if can_pin(self._pin_memory):
            pin = _for_all_tensors(tensor_maker(pin_memory=True))
        workers = SampleWorkers(self._loading, self._workers, self._workers, self._spare_workers)
        with closing(workers), closing(workers.load(jobs, pin)) as batches:
            for _ in jobs:
                with workers.sparing_the_caller():
                    batch = next(batches)
                yield batch


def _for_all_tensors(change: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Any], Any]:
    """Returns a function that rebuilds a batch of any structure with each of its tensors changed.

    torch has no public way to enter the containers that other libraries register with it, such as
    those of `transformers`. Only this function knows the private one.
    """
    from torch.utils._pytree import tree_map_only

    return partial(tree_map_only, torch.Tensor, change)


def _padded(keys: list[Any], loaded: list[Any]) -> tuple[list[str], dict[str, Any]]:
    """Collates samples where the user gave no `collate_fn`."""
    samples = [id_and_fields(key, sample) for key, sample in zip(keys, loaded, strict=True)]
    first_id, first_fields = samples[0]
    for sample_id, fields in samples:
        check_same_streams(sample_id, fields, first_id, first_fields)
    ids = [sample_id for sample_id, _ in samples]
    batch: dict[str, Any] = {}
    for name in first_fields:
        column = [fields[name] for _, fields in samples]
        arrays = [numbers(sample_id, name, fields[name]) for sample_id, fields in samples]
        sequences = [array for array in arrays if array is not None and array.ndim]
        if len(sequences) < len(column):
            batch[name] = stack(name, ids, column)
            continue
        if f"{name}_lengths" in first_fields:
            raise DataError(
                f"id {first_id!r} has '{name}_lengths', which seqchunk adds to the batch itself: "
                "rename it, or pass a collate_fn"
            )
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        longest = int(lengths.max())
        batch[name] = stack(name, ids, [_with_zeros(sequence, longest) for sequence in sequences])
        batch[f"{name}_lengths"] = lengths
    for name, value in batch.items():
        if isinstance(value, np.ndarray):
            batch[name] = torch.from_numpy(value)
    return ids, batch


def _with_zeros(sequence: np.ndarray, length: int) -> np.ndarray:
    padding = [(0, 0)] * sequence.ndim
    padding[0] = (0, length - len(sequence))
    return np.pad(sequence, padding)
