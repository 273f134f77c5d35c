"""Runs loads, in the core's threads and in Python's.

Only the thread that iterates starts a load, or decides who finishes it, so there is no lock.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from seqchunk._util.threads import Task, Threads
from seqchunk.core.fill import CoreThreads, Work
from seqchunk.engine.loads import Load

_SECONDS_BETWEEN_LOOKS = 0.1


class StartedLoad:
    """A load under way. It has a `task` if one of Python's threads does it, or finishes it."""

    def __init__(self, load: Load, number: int, core: CoreThreads, threads: Threads) -> None:
        self.number = number
        self.task: Task | None = None
        self._work: Work | None = None
        self._finish = load.finish
        self._is_finished = False
        self._threads = threads
        if load.in_core and load.in_core[0].compiled is not None:
            self._work = core.start_load(load.in_core, number)
        else:
            self.task = threads.submit(partial(core.run_load, load.run, number))

    def has_succeeded(self) -> bool:
        if self.task:
            return self.task.ended and self.task.error is None
        return self._is_finished

    def has_failed_in_the_core(self) -> bool:
        return self._work is not None and self._work.wait(0) and bool(self._work.failed)

    def take_from_the_core(self) -> bool:
        """Finishes the load, or has a thread mend it. Returns False if the core is not done yet."""
        if self._work is None or self.task or self._is_finished:
            return True
        if not self._work.wait(0):
            return False
        if self._work.failed:
            self.task = self._threads.submit(self._finish)
        else:
            self._finish()
            self._is_finished = True
        return True

    def hand_to_a_thread(self) -> Task | None:
        """Returns the task that ends with the load, or None if that has ended without one."""
        if self._work and not self.take_from_the_core():
            finish = partial(_wait_and_finish, self._work, self._finish, self._threads)
            self.task = self._threads.submit(finish)
        return self.task


def _wait_and_finish(work: Work, finish: Callable[[], None], threads: Threads) -> None:
    while not work.wait(_SECONDS_BETWEEN_LOOKS):
        threads.check_usable()
    finish()


class StartedLoads:
    """The loads of one epoch, which are numbered as they start."""

    def __init__(self, threads: Threads) -> None:
        self.started = 0
        self._threads = threads
        self._under_way: deque[StartedLoad] = deque()
        """From the oldest that may not have ended. One that raised stays, for all later jobs."""

    def start(self, loads: Iterable[Load], core: CoreThreads) -> None:
        for load in loads:
            self._under_way.append(StartedLoad(load, self.started, core, self._threads))
            self.started += 1

    def unfinished(self, count: int) -> list[StartedLoad]:
        """Returns those among the first `count` loads that have not succeeded so far."""
        under_way = self._under_way
        for load in under_way:
            if not load.take_from_the_core():
                break
        while under_way and under_way[0].has_succeeded():
            under_way.popleft()
        return [load for load in under_way if load.number < count and not load.has_succeeded()]
