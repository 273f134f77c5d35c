"""Loads, and the threads that do them: the core's where they can, and else Python's.

Only the thread that iterates starts a load, or decides who finishes it, so there is no lock.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from seqchunk._util.threads import Task, Threads
from seqchunk.core.decodes import Decodes
from seqchunk.core.fill import CoreThreads, ExtentRange, Work

_SECONDS_BETWEEN_LOOKS = 0.1


class Load(NamedTuple):
    """Work on a buffer that is done before some rows can be filled."""

    first_row: int
    """The first row that needs it."""
    in_core: ExtentRange | None
    """The core's part, which comes first."""
    finish: Callable[[], None]
    """Python's part. After a core that did not fail, it only notes that the frames are there."""

    def run(self) -> None:
        """Does all of it in this thread."""
        if self.in_core:
            table, first, stop, out = self.in_core
            # A load may hold hours of audio, so Ctrl-C gets a turn after each decode.
            step = 1 if isinstance(table.table, Decodes) else stop - first
            for row in range(first, stop, step):
                table.execute(row, row + step, out)
        self.finish()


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


class Loads:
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
