"""The driver for a plain dataset, which cannot tell its lengths.

Samples are cut as they arrive, and are held until the caches of their chunks have been flushed
into batches.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from seqchunk._util.threads import one_ahead
from seqchunk.drivers.base import Deliveries, Driver, EpochOrder, Run
from seqchunk.drivers.samples import Sample, SampleAssembler
from seqchunk.engine.cache import Cache
from seqchunk.engine.windows import Job, jobs_for
from seqchunk.plan.rows import Batches

Arrivals = Generator[list[Sample], None, None]
"""The samples of one pass, a few at a time."""
Flush = tuple[list[Sample], Batches]
"""Some samples, and batches in which a row's sequence is a place among those."""


class Caches(ABC):
    """The chunks of one pass that are in no batch yet.

    In the batches that they give, a row's sequence is the number of its sample's arrival.
    """

    @abstractmethod
    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        """Cuts the next samples. Returns for each what must be held, and its number of chunks."""

    @abstractmethod
    def flush_full(self) -> Iterator[Batches]:
        """Yields the batches of the caches that are full."""

    @abstractmethod
    def flush_rest(self) -> Iterator[Batches]:
        """Yields the batches that end the pass."""


class ArrivingEpoch(ABC):
    """What a `DatasetOrder` tells the driver about one epoch."""

    @abstractmethod
    def passes(self) -> Iterator[tuple[Arrivals, Caches]]:
        """Yields one pass, or with `steps_per_epoch` as many as are asked for."""

    @abstractmethod
    def assembler(self, samples: list[Sample]) -> SampleAssembler:
        """Returns what makes the batches of one flush."""

    @abstractmethod
    def log(self, steps: int) -> None:
        """Logs what the epoch lost, once its last batch is planned."""

    def hand_over(self, deliveries: Deliveries) -> Deliveries:
        """Has the last word on the batches, in the thread that takes them."""
        return deliveries

    def start_workers(self) -> None:  # noqa: B027
        """Starts whatever loads samples. It is called when the first batch is asked for."""

    def abort(self) -> None:  # noqa: B027
        """Cuts short the loading that is under way in another thread."""

    def close(self) -> None:  # noqa: B027
        """Stops what `start_workers` has started."""


class DatasetOrder(EpochOrder):
    """An order that plans batches while samples arrive."""

    @abstractmethod
    def begin(self, run: Run, epoch: int) -> ArrivingEpoch:
        """Returns the epoch, of which nothing is loaded yet."""


class DatasetDriver(Driver):
    """Holds the samples that its order loads, until all their chunks are in batches."""

    order: DatasetOrder

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        arriving = self.order.begin(run, epoch)
        deliveries = self._deliveries(arriving, step, run.steps_per_epoch)
        return arriving.hand_over(deliveries), run.steps_per_epoch

    def _deliveries(self, epoch: ArrivingEpoch, step: int, steps: int | None) -> Deliveries:
        if step == steps:
            return
        epoch.start_workers()
        with closing(epoch):
            flushes = _flushes(epoch, steps)
            if self._speed.num_workers:
                flushes = one_ahead(flushes, epoch.abort)
            with closing(flushes):
                yield from self._deliver(self._jobs(epoch, flushes, step))

    def _jobs(self, epoch: ArrivingEpoch, flushes: Iterable[Flush], skip: int) -> Iterator[Job]:
        """Yields the jobs for all but the first `skip` batches, whose samples are still loaded."""
        for samples, batches in flushes:
            if skip < len(batches):
                yield from jobs_for(
                    [batches.steps(skip, len(batches))],
                    epoch.assembler(samples),
                    Cache({}, 0),
                    read_all=True,
                    most_batches=self._batches_in_a_job,
                )
            skip = max(skip - len(batches), 0)
            del samples  # or they stay while the next cache fills


def _flushes(epoch: ArrivingEpoch, wanted_steps: int | None) -> Generator[Flush, None, None]:
    """Yields the flushes of pass after pass, up to `wanted_steps` batches if that is set."""
    steps = 0
    for arrivals, caches in epoch.passes():
        with closing(arrivals):
            for samples, batches in _flushes_of_pass(arrivals, caches):
                if wanted_steps and steps + len(batches) >= wanted_steps:
                    epoch.log(wanted_steps)
                    yield samples, batches.steps(0, wanted_steps - steps)
                    return
                steps += len(batches)
                yield samples, batches
                del samples  # or they stay while the next cache fills
    epoch.log(steps)


def _flushes_of_pass(arrivals: Arrivals, caches: Caches) -> Iterator[Flush]:
    held = _HeldSamples()
    for samples in arrivals:
        held.add(caches.add(samples))
        yield from map(held.flush, filter(len, caches.flush_full()))
    yield from map(held.flush, filter(len, caches.flush_rest()))


class _HeldSamples:
    """The samples that have chunks in a cache, by the number of their arrival."""

    def __init__(self) -> None:
        self._samples: dict[int, Sample] = {}
        self._chunks_left: dict[int, int] = {}
        self._arrived = 0

    def add(self, samples: list[tuple[Sample, int]]) -> None:
        """Takes the next samples, each with its number of chunks."""
        for arrival, (sample, chunks) in enumerate(samples, self._arrived):
            if chunks:
                self._samples[arrival] = sample
                self._chunks_left[arrival] = chunks
        self._arrived += len(samples)

    def flush(self, batches: Batches) -> Flush:
        """Pairs the batches with their samples, and lets go of those that have no chunk left."""
        arrivals, among_samples, counts = np.unique(
            batches.rows.sequence, return_inverse=True, return_counts=True
        )
        samples = []
        for arrival, count in zip(arrivals.tolist(), counts.tolist(), strict=True):
            samples.append(self._samples[arrival])
            self._chunks_left[arrival] -= count
            if not self._chunks_left[arrival]:
                del self._samples[arrival]
                del self._chunks_left[arrival]
        rows = replace(batches.rows, sequence=among_samples)
        return samples, Batches(rows, batches.edges)
