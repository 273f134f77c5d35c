"""Loading from a plain dataset, with the same random numbers in any worker."""

import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from typing import Any

import numpy as np
import torch

from seqchunk._util.threads import in_order
from seqchunk.engine.processes import Processes
from seqchunk.errors import ConfigError, DataError, show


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


class SampleWorkers:
    """Threads that load ahead, in `processes` if there are any. With none, the caller loads."""

    def __init__(self, loading: Loading, threads: int, processes: int) -> None:
        self._threads, self._aborted = threads, Event()
        self._processes = Processes(loading, processes)

    def load(
        self, jobs: Iterable[tuple[list[Any], int]], then: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """What the loading gives for each job, in order. `then` follows in the same thread."""

        def work(job: tuple[list[Any], int]) -> Any:
            if self._aborted.is_set():
                raise DataError("the workers have stopped")
            loaded = self._processes(job)
            return then(loaded) if then else loaded

        return in_order(work, jobs, self._threads, self.abort)

    @contextmanager
    def sparing_the_caller(self) -> Iterator[None]:
        """Where the caller itself loads, this puts its global generators back as they were."""
        if self._threads:
            yield
            return
        states = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
            torch.set_rng_state(states[2])

    def abort(self) -> None:
        self._aborted.set()
        self._processes.kill()

    def close(self) -> None:
        self._processes.close()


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
