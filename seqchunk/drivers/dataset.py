"""The pipeline for a plain dataset, which cannot tell its lengths.

Samples are cut as they arrive, and held until a cache of their chunks is full.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

import numpy as np

from seqchunk._util.threads import one_ahead
from seqchunk.batch.assembly import Assembler
from seqchunk.drivers.base import Deliveries, Pipeline, Planner, Run
from seqchunk.drivers.held import Sample
from seqchunk.engine.cache import Cache
from seqchunk.engine.run import deliver
from seqchunk.engine.settings import SpeedSettings
from seqchunk.engine.windows import JOB_BATCHES, Job, jobs_for
from seqchunk.plan.rows import Batches

Arrivals = Generator[list[Sample], None, None]
Flush = tuple[list[Sample], Batches]
"""Batches, and the samples that their rows count as sequences."""


class Caches(ABC):
    """The chunks of one pass that are in no batch yet. Their rows count samples as they arrive."""

    @abstractmethod
    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        """Cuts the next samples. For each, it gives what must be held, and how many chunks."""

    @abstractmethod
    def flush_full(self) -> Iterator[Batches]: ...

    @abstractmethod
    def flush_rest(self) -> Iterator[Batches]: ...


class ArrivingEpoch(AbstractContextManager[Any]):
    """Its workers run from `__enter__` to `__exit__`."""

    @abstractmethod
    def passes(self) -> Iterator[tuple[Arrivals, Caches]]:
        """With `steps_per_epoch`, they follow each other for as long as they are asked for."""

    @abstractmethod
    def log(self, steps: int) -> None:
        """What the epoch lost, once its last batch is planned."""

    def abort(self) -> None:
        """Cuts short the loading that is under way in another thread."""

    def __exit__(self, *_: object) -> None:
        pass


class DatasetPlanner(Planner):
    @abstractmethod
    def plan(self, run: Run, epoch: int) -> ArrivingEpoch: ...

    @abstractmethod
    def assembler(self, samples: list[Sample]) -> Assembler: ...


class DatasetPipeline(Pipeline):
    planner: DatasetPlanner

    def __init__(
        self,
        planner: DatasetPlanner,
        speed: SpeedSettings,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        self.planner, self._speed, self._transform = planner, speed, transform

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        deliveries = self._deliveries(self.planner.plan(run, epoch), step, run.steps_per_epoch)
        return self.planner.hand_over(deliveries, step), run.steps_per_epoch

    def _deliveries(self, epoch: ArrivingEpoch, step: int, steps: int | None) -> Deliveries:
        if step == steps:
            return
        with epoch:
            flushes = _flushes(epoch, steps)
            if self._speed.num_workers:
                flushes = one_ahead(flushes, epoch.abort)
            with closing(flushes):
                yield from deliver(self._jobs(flushes, step), self._speed, self._transform)

    def _jobs(self, flushes: Iterable[Flush], skip: int) -> Iterator[Job]:
        most = 1 if self._transform else JOB_BATCHES
        for samples, batches in flushes:
            if skip < len(batches):
                part = batches.steps(skip, len(batches))
                yield from jobs_for(
                    [part], self.planner.assembler(samples), Cache({}, 0), True, most
                )
            skip = max(skip - len(batches), 0)
            del samples  # or they stay while the next cache fills


def _flushes(epoch: ArrivingEpoch, wanted: int | None) -> Generator[Flush, None, None]:
    steps = 0
    for arrivals, caches in epoch.passes():
        with closing(arrivals):
            for samples, batches in _hold_and_flush(arrivals, caches):
                if wanted and steps + len(batches) >= wanted:
                    epoch.log(wanted)
                    yield samples, batches.steps(0, wanted - steps)
                    return
                steps += len(batches)
                yield samples, batches
                del samples
    epoch.log(steps)


def _hold_and_flush(arrivals: Arrivals, caches: Caches) -> Iterator[Flush]:
    held: dict[int, Sample] = {}
    chunks_left: dict[int, int] = {}

    def flush(batches: Batches) -> Flush:
        rows = batches.rows
        used, sequence, counts = np.unique(rows.sequence, return_inverse=True, return_counts=True)
        samples = [held[arrival] for arrival in used.tolist()]
        for arrival, count in zip(used.tolist(), counts.tolist(), strict=True):
            chunks_left[arrival] -= count
            if not chunks_left[arrival]:
                del held[arrival], chunks_left[arrival]
        return samples, Batches(replace(rows, sequence=sequence), batches.edges)

    arrived = 0
    for some in arrivals:
        for arrival, (sample, chunks) in enumerate(caches.add(some), arrived):
            if chunks:
                held[arrival], chunks_left[arrival] = sample, chunks
        arrived += len(some)
        yield from map(flush, filter(len, caches.flush_full()))
    yield from map(flush, filter(len, caches.flush_rest()))
