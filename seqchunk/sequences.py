"""Batches of whole sequences from a plain dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from seqchunk._util import values
from seqchunk.batch.transform import numbers, stack
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.samples import Loading, SampleWorkers, call_collate, id_and_fields
from seqchunk.engine.outputs import tensor_maker
from seqchunk.engine.settings import MAX_WORKERS
from seqchunk.errors import DataError
from seqchunk.factory import AbsIterFactory
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import shuffled, walk
from seqchunk.settings import check_batches, check_dataset, check_function


class SequenceIterFactory(AbsIterFactory):
    """Loads the keys of each of `batches`, uncut, in worker processes. It never shards by rank.

    `random`, `np.random` and torch are seeded for each batch, so augmentation is the same for any
    `num_workers`. With `num_iters_per_epoch`, successive epochs walk on through `batches`. Without
    `collate_fn`, a batch is `(ids, tensors)`, padded with zeros and with `<name>_lengths`.

    >>> import numpy as np, seqchunk
    >>> dataset = {"a": {"x": np.array([1, 2])}, "b": {"x": np.array([3])}}
    >>> for ids, batch in seqchunk.SequenceIterFactory(dataset, [["a", "b"]]).build_iter(1):
    ...     print(ids, batch["x"].tolist(), batch["x_lengths"].tolist())
    ['a', 'b'] [[1, 2], [3, 0]] [2, 1]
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
        self._seed = values.whole("seed", seed, 0, 2**64)
        self._shuffle = values.flag("shuffle", shuffle)
        self._workers = values.whole("num_workers", num_workers, 0, MAX_WORKERS)
        self._pin_memory = values.flag("pin_memory", pin_memory)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Any]:
        """The epoch's batches. Workers stop at the end, on `close()`, or when it is dropped."""
        epoch, size = values.whole("epoch", epoch, 0), len(self._batches)
        shuffle = self._shuffle if shuffle is None else values.flag("shuffle", shuffle)

        def lap(number: int) -> np.ndarray:
            draws = Draws(self._seed, number, "sequences")
            return shuffled(size, draws) if shuffle else np.arange(size)

        steps = self._steps or size
        order = walk(size, epoch * steps, (epoch + 1) * steps, lap).tolist()
        seeds = Draws(self._seed, epoch, "augment").first(steps).tolist()
        return self._load([(self._batches[n], seed) for n, seed in zip(order, seeds, strict=True)])

    def _load(self, jobs: list[tuple[list[Any], int]]) -> Iterator[Any]:
        pin = None
        if self._pin_memory and torch.cuda.is_available():
            pin = partial(tree_map_only, torch.Tensor, tensor_maker(True))
        workers = SampleWorkers(self._loading, self._workers, self._workers)
        with closing(workers), closing(workers.load(jobs, pin)) as batches:
            for _ in jobs:
                with workers.sparing_the_caller():
                    batch = next(batches)
                yield batch


def _padded(keys: list[Any], loaded: list[Any]) -> tuple[list[str], dict[str, Any]]:
    named = [id_and_fields(key, sample) for key, sample in zip(keys, loaded, strict=True)]
    ids, batch = [name for name, _ in named], {}
    for name, fields in named:
        check_same_streams(name, fields, *named[0])
    for key in named[0][1]:
        column = [fields[key] for _, fields in named]
        found = (numbers(name, key, value) for name, value in zip(ids, column, strict=True))
        arrays = [array for array in found if array is not None and array.ndim]
        if len(arrays) == len(column):
            if f"{key}_lengths" in named[0][1]:
                raise DataError(
                    f"id {ids[0]!r} has '{key}_lengths', which seqchunk adds to the batch itself: "
                    "rename it, or pass a collate_fn"
                )
            lengths = np.array([len(array) for array in arrays], np.int64)
            missing = [[(0, lengths.max() - len(x))] + [(0, 0)] * (x.ndim - 1) for x in arrays]
            batch[key] = stack(key, ids, list(map(np.pad, arrays, missing)))
            batch[f"{key}_lengths"] = lengths
        else:
            batch[key] = stack(key, ids, column)
    return ids, {
        k: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in batch.items()
    }
