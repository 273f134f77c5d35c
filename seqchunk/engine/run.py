"""The engine: jobs in, tensors out, in order and ahead of time.

Where a job needs only the core, the caller starts it and the core's threads fill it. No other
thread then asks for the GIL, so a training step that holds it delays nothing. Python's threads
are for loads (decoding and fetching), and for jobs that wait for those or have a transform.
"""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util.forks import PerProcess
from seqchunk._util.threads import Task, Threads, ahead, drain
from seqchunk.batch.transform import apply_transform
from seqchunk.core.fill import Fill, Pool
from seqchunk.engine.extents import Output
from seqchunk.engine.mending import mend
from seqchunk.engine.outputs import Outputs, PinnedOutputs, can_pin, tensor_maker
from seqchunk.engine.processes import Processes
from seqchunk.engine.settings import SpeedSettings
from seqchunk.engine.windows import Job, batches_in_a_job
from seqchunk.errors import Problem
from seqchunk.plan.rows import Rows

# Each time the caller has waited this long for reads while the process kept less than about one
# core busy, the time went to the storage, and the reads in flight are doubled.
PATIENCE, BUSY_CORES, MOST_READERS = 0.02, 0.9, 64


class Delivery(NamedTuple):
    ids: list[str]
    batch: dict[str, Any]
    rows: Rows
    problems: list[Problem]
    """One for each chunk that was replaced."""


class _Started(NamedTuple):
    work: Fill | Task
    is_reading: Callable[[], bool]
    deliveries: Callable[[], Iterator[Delivery]]
    """To be called once the work has ended."""


def deliver(
    jobs: Iterable[Job], speed: SpeedSettings, transform: Callable[..., Any] | None = None
) -> Generator[Delivery, None, None]:
    """Threads read. Processes, if asked for, run only the transform."""
    with closing(_Engine(speed, transform)) as engine:
        if not speed.num_workers:
            for job in jobs:
                yield from engine.make_now(job)
            return
        for started in ahead(map(engine.start, jobs), _jobs_ahead(speed)):
            engine.wait_for(started)
            deliveries = started.deliveries()
            del started
            yield from deliveries


def batches_held(speed: SpeedSettings, batch_bytes: int) -> int:
    """The most that exist at once: the jobs ahead, the one that is awaited, and the one in use."""
    return (_jobs_ahead(speed) + 2) * batches_in_a_job(batch_bytes)


def _jobs_ahead(speed: SpeedSettings) -> int:
    return speed.num_workers + 1 if speed.num_workers else 0


def _abort(loaders: Threads, transformer: Processes) -> None:
    """As a method, it would keep each epoch's memory in a cycle until the next full collection."""
    loaders.cancel()
    transformer.kill()


class _Engine:
    """The workers of one epoch."""

    def __init__(self, speed: SpeedSettings, transform: Callable[..., Any] | None) -> None:
        self._adapts, self._transforms = speed.adapts, transform is not None
        self._to_tensor = tensor_maker(speed.pin_memory)
        # A transform's results are stacked anew, and pinned then.
        fills_pinned = can_pin(speed.pin_memory) and transform is None
        self._outputs = PinnedOutputs() if fills_pinned else Outputs()
        # Processes are forked before any thread starts.
        count = speed.processes if transform else 0
        self._transformer = Processes(partial(apply_transform, transform), count)  # type: ignore[arg-type]
        # Nothing cuts short a request to a server that does not answer, so it is left behind.
        self._loaders = Threads(speed.num_workers, grace=2)
        self._workers = Threads(
            speed.num_workers, partial(_abort, self._loaders, self._transformer)
        )
        self._pool = PerProcess(Pool)
        self._pool.get().grow(speed.num_workers)
        self._loads: deque[Any] = deque()
        """Those that have been started, from the oldest that may not have ended."""
        self._waited = self._busy = 0.0

    def close(self) -> None:
        with closing(self._pool.get()), closing(self._transformer), closing(self._loaders):
            self._workers.close()

    def make_now(self, job: Job) -> Iterator[Delivery]:
        self._loads.extend(job.loads)
        while len(self._loads) > job.early:
            self._loads.popleft()()
        return self._deliveries(job, *self._fill(job))

    def start(self, job: Job) -> _Started:
        self._workers.check_usable()
        loads = self._loads
        loads.extend(map(self._loaders.submit, job.loads))
        while loads and loads[0].ended and loads[0].error is None:
            loads.popleft()
        needed = list(islice(loads, max(len(loads) - job.early, 0)))
        computes = self._transforms or job.window.assembler.needs_a_worker
        if needed or computes or not job.window.is_compiled:
            return self._start_in_a_worker(job, needed)
        lacking = job.window.lacking(job.steps)
        arrays, parts = job.window.allocate(job.steps, self._outputs)
        fill = self._pool.get().start(parts)

        def deliveries() -> Iterator[Delivery]:
            failed = job.window.failed(job.steps) if fill.failed else []
            return self._deliveries(job, deque(arrays), lacking + failed)

        return _Started(fill, lambda: True, deliveries)

    def _start_in_a_worker(self, job: Job, loads: list[Task]) -> _Started:
        made: deque[Delivery] = deque()
        reading = True

        def work() -> None:
            nonlocal reading
            for load in loads:
                while not load.wait(0.1):
                    self._loaders.check_usable()
                if load.error is not None:
                    raise load.error
            filled = self._fill(job)
            reading = False
            made.extend(self._deliveries(job, *filled))

        def deliveries() -> Iterator[Delivery]:
            yield from drain(made)  # also those that were made before an error
            task.take_result()

        task = self._workers.submit(work)
        return _Started(task, lambda: reading, deliveries)

    def wait_for(self, started: _Started) -> None:
        self._workers.check_usable()
        ended = started.work.wait(0)
        while not ended:
            clock, busy = time.perf_counter(), time.process_time()
            ended = started.work.wait(PATIENCE)
            if self._adapts and (started.is_reading() or not self._transforms):
                self._adapt(time.perf_counter() - clock, time.process_time() - busy)

    def _adapt(self, waited: float, busy: float) -> None:
        self._waited += waited
        self._busy += busy
        if self._waited < PATIENCE:
            return
        if self._busy < BUSY_CORES * self._waited and self._loaders.count < MOST_READERS:
            self._loaders.count = min(2 * self._loaders.count, MOST_READERS)
            self._loaders.start_threads()
            self._pool.get().grow(self._loaders.count)
        self._waited = self._busy = 0.0

    def _fill(self, job: Job) -> tuple[deque[dict[str, Output]], list[int]]:
        """The arrays of each batch, and the rows that could not be filled."""
        lacking = job.window.lacking(job.steps)
        arrays, parts = job.window.allocate(job.steps, self._outputs)
        if job.window.is_compiled:
            fill = self._pool.get().start(parts)
            while not fill.wait(PATIENCE):
                pass
            failures = fill.failed
        else:
            failures = sum(table.execute(first, stop, out) for table, first, stop, out in parts)
        return deque(arrays), lacking + (job.window.failed(job.steps) if failures else [])

    def _deliveries(
        self, job: Job, filled: deque[dict[str, Output]], failed: list[int]
    ) -> Iterator[Delivery]:
        assembler = job.window.assembler
        for step in job.steps:
            window, arrays = job.window, filled.popleft()
            problems: list[Problem] = []
            first, stop = window.edges[step], window.edges[step + 1]
            rows = window.rows[first:stop]
            if failed and (suspects := {row - first for row in failed if first <= row < stop}):
                window, arrays, problems = mend(
                    assembler, rows, sorted(suspects), job.substitutes, self._outputs
                )
                rows, first, stop = window.rows, 0, len(rows)
            ids = assembler.ids_of(rows)
            batch = assembler.complete(ids, rows, arrays, window.spans, slice(first, stop))
            if self._transforms:
                batch = self._transformer((ids, batch, rows.bits.tolist()))
            for key, value in batch.items():
                if isinstance(value, np.ndarray):
                    batch[key] = self._to_tensor(value)
            yield Delivery(ids, batch, rows, problems)
