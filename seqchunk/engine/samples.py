"""Loading from a plain dataset, with the same random numbers in any worker."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from seqchunk.errors import ConfigError, DataError, show


@contextmanager
def random_states_kept() -> Iterator[None]:
    """For loading in the caller's own process, whose global generators must be left as they are."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


@dataclass(frozen=True)
class Loading:
    """Called with keys and a seed, it gives those samples, put together by `collate`."""

    dataset: Any
    collate: Callable[[list[Any], list[Any]], Any]
    """Takes the keys and the samples."""
    seeds: bool
    """Threads share the global generators with the caller, so they must leave them alone."""

    def __call__(self, job: tuple[list[Any], int]) -> Any:
        keys, seed = job
        if self.seeds:
            random.seed(seed)
            np.random.seed([seed >> 32, seed % 2**32])
            torch.default_generator.manual_seed(seed)
        return self.collate(keys, [self._sample(key) for key in keys])

    def _sample(self, key: Any) -> Any:
        try:
            return self.dataset[key]
        except Exception as error:
            raise DataError(f"dataset[{show(key)}] failed: {error!r}") from error


def call_collate(collate_fn: Callable[..., Any], keys: list[Any], samples: list[Any]) -> Any:
    try:
        return collate_fn(samples)
    except Exception as error:
        raise DataError(f"collate_fn failed on the keys {show(keys)}: {error!r}") from error


def id_and_fields(key: Any, sample: Any) -> tuple[str, Mapping[str, Any]]:
    match sample:
        case Mapping():
            return str(key), sample
        case [name, Mapping() as fields]:
            return str(name), fields
    raise DataError(
        f"dataset[{show(key)}] gave {show(sample)}: return (id, {{name: array}}) or {{name: array}}"
    )


def key_batches(batches: Any) -> list[list[Any]]:
    """The setting `batches`, checked."""
    nested = isinstance(batches, Iterable) and not isinstance(batches, (str, Mapping))
    lists = list(batches) if nested else []
    if not lists or not all(
        isinstance(x, (list, tuple, np.ndarray, range)) and len(x) for x in lists
    ):
        raise ConfigError(
            f'batches must be lists of keys, as in [["a"], ["b"]], got {show(lists or batches)}'
        )
    return [each.tolist() if isinstance(each, np.ndarray) else list(each) for each in lists]


def all_keys(dataset: Any) -> Sequence[Any]:
    if hasattr(dataset, "keys"):
        return list(dataset.keys())
    try:
        return range(len(dataset))
    except TypeError:
        raise ConfigError(
            "the dataset has neither keys() nor len(), so list its keys in batches, as in "
            '[["a"], ["b"]]'
        ) from None
