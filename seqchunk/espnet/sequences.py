"""ESPnet's order of sequences, and its per-sample loader."""

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from seqchunk._util import values
from seqchunk._util.digests import digest
from seqchunk._util.forks import cached_property
from seqchunk.corpus import Corpus, sequences_of
from seqchunk.engine.settings import MAX_WORKERS
from seqchunk.errors import ConfigError
from seqchunk.espnet.base import NO_RESUME, Factory
from seqchunk.espnet.order import random_state
from seqchunk.settings import check_batches, check_dataset, check_function
from seqchunk.state import Position, check_step


class SequenceIterFactory(Factory):
    """A torch `DataLoader` over the keys of each of `batches`, uncut. It never shards by rank.

    Over a `Corpus`, the loader has `state_dict()`.

    >>> import numpy as np
    >>> from seqchunk.espnet import CommonCollateFn, SequenceIterFactory
    >>> dataset = {key: (key, {"x": np.ones(3)}) for key in "abc"}
    >>> factory = SequenceIterFactory(dataset, [["a", "b"], ["c"]], collate_fn=CommonCollateFn())
    >>> [ids for ids, batch in factory.build_iter(1, shuffle=True)]
    [['a', 'b'], ['c']]
    """

    def __init__(
        self,
        dataset: Any,
        batches: Any,
        num_iters_per_epoch: int | None = None,
        seed: int = 0,
        shuffle: bool = False,
        shuffle_within_batch: bool = False,
        num_workers: int = 0,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
    ) -> None:
        check_function("collate_fn", collate_fn)
        super().__init__(seed, shuffle)
        self.dataset, self.collate_fn = check_dataset(dataset), collate_fn
        if isinstance(dataset, Corpus):
            _check_stream_keys(dataset)
        self.num_iters_per_epoch = values.optional_whole(
            "num_iters_per_epoch", num_iters_per_epoch, most=2**31
        )
        self.shuffle_within_batch = values.flag("shuffle_within_batch", shuffle_within_batch)
        self.num_workers = values.whole("num_workers", num_workers, 0, MAX_WORKERS)
        self.pin_memory = values.flag("pin_memory", pin_memory)
        self._batches: Any = batches if hasattr(batches, "generate") else check_batches(batches)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> DataLoader:
        """Worker w seeds `random` and `np.random` with `epoch + seed + w`."""
        epoch, shuffle = self._checked(epoch, shuffle)
        if isinstance(self.dataset, Corpus):
            return self._open(Position(epoch, 0, shuffle, 1))
        return DataLoader(**loader_options(self, epoch, epoch_keys(self, epoch, shuffle)))

    def resume(self, state: Mapping[str, Any]) -> DataLoader:
        """The rest of the epoch in which `state` was saved, over a `Corpus`."""
        if not isinstance(self.dataset, Corpus):
            raise ConfigError(NO_RESUME)
        return self._open(Position.load(state, *self._identity))

    def _open(self, start: Position) -> DataLoader:
        keys = epoch_keys(self, start.epoch, start.shuffle)
        check_step(start.epoch, start.step, len(keys))
        # The epoch has taken its seed from torch's global generator already.
        generator = torch.Generator() if start.step else None
        options = loader_options(self, start.epoch, keys[start.step :])
        loader = _Resumable(**options, generator=generator)
        loader.start, loader.step, loader.identity = start, start.step, self._identity
        return loader

    @cached_property
    def _identity(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The settings and the data that decide the batches."""
        names = "seed", "shuffle", "shuffle_within_batch", "num_iters_per_epoch"
        settings = {name: getattr(self, name) for name in names} | {"batches": keys_digest(self)}
        sequences = sequences_of(self.dataset)
        data = {f"stream {k}": digest(each.lengths) for k, each in sequences.streams.items()}
        return settings, {"sequences": len(sequences.ids), "ids": digest(sequences.ids), **data}


def _check_stream_keys(corpus: Corpus) -> None:
    sequences = sequences_of(corpus)
    if sequences.regions is not None:
        raise ConfigError(
            "ESPnet's classes do not know regions and skip: remove them, or use "
            "seqchunk.ChunkIterFactory"
        )
    keys = {name: "a margin" for name, stream in sequences.streams.items() if stream.spec.margin}
    for name, key in (keys | dict.fromkeys(sequences.random, "role: random")).items():
        raise ConfigError(
            f"data.{name} has {key}, which ESPnet's classes do not know: remove it, or use "
            "seqchunk.ChunkIterFactory"
        )


def epoch_keys(factory: SequenceIterFactory, epoch: int, shuffle: bool) -> list[list[Any]]:
    if (limit := factory.num_iters_per_epoch) is None:
        keys = _pass(factory, epoch, shuffle)
    elif epoch == 0:
        raise ConfigError(
            f"with a limit of {limit} on the sequences or batches in an epoch, ESPnet counts "
            "epochs from 1, so there is no epoch 0: start from 1"
        )
    else:
        (number, first), keys = divmod(limit * (epoch - 1), max(len(factory._batches), 1)), []
        while len(keys) < limit:
            keys += _pass(factory, number, shuffle)[first : first + limit - len(keys)]
            number, first = number + 1, 0
    if not factory.shuffle_within_batch:
        return keys
    flat, size = list(chain.from_iterable(keys)), len(keys[0])
    random_state(epoch, factory.seed).shuffle(flat)
    return [flat[first : first + size] for first in range(0, len(flat), size)]


def keys_digest(factory: SequenceIterFactory) -> str:
    return digest(" ".join(map(str, keys)) for keys in _pass(factory, 0, False))


def _pass(factory: SequenceIterFactory, number: int, shuffle: bool) -> list[list[Any]]:
    generate = getattr(factory._batches, "generate", None)
    keys = check_batches(generate(number + factory.seed)) if generate else list(factory._batches)
    if shuffle:
        random_state(number, factory.seed).shuffle(keys)
    return keys


def loader_options(
    factory: SequenceIterFactory, epoch: int, keys: list[list[Any]]
) -> dict[str, Any]:
    """ESPnet's samples depend on how a `DataLoader` seeds its workers, so ours are not used."""
    return {
        "dataset": factory.dataset,
        "batch_sampler": keys,
        "num_workers": factory.num_workers,
        "collate_fn": factory.collate_fn,
        "pin_memory": factory.pin_memory,
        "worker_init_fn": partial(_seed_worker, epoch + factory.seed),
    }


class _Resumable(DataLoader):
    start: Position
    step: int
    identity: tuple[dict[str, Any], dict[str, Any]]

    def __iter__(self) -> Any:
        self.step = self.start.step
        for batch in super().__iter__():
            self.step += 1
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return replace(self.start, step=self.step).save(*self.identity)


def _seed_worker(base: int, worker: int) -> None:
    random.seed(base + worker)
    np.random.seed(base + worker)
