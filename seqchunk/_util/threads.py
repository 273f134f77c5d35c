"""Work done ahead in threads, and handed on in order."""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import repeat, takewhile
from queue import SimpleQueue
from typing import Any, TypeVar

from seqchunk._util.forks import Origin
from seqchunk.errors import DataError

Job = TypeVar("Job")
Result = TypeVar("Result")
THREAD_NAME = "seqchunk"


class Task:
    """Any number of threads may wait for it, and one may take its result."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work: Callable[[], Any] | None = work
        self._results: list[Any] = []
        self.error: BaseException | None = None
        self.ended = False
        self._running = threading.Lock()
        self._running.acquire()

    def run(self, cancelled: bool) -> None:
        work, self._work = self._work, None
        if cancelled or work is None:
            # It is not raised, since its traceback would keep `work` and the corpus in a cycle.
            self.error = DataError("the workers have stopped")
            return
        try:
            self._results.append(work())
        except BaseException as error:
            self.error = error

    def end(self) -> None:
        self.ended = True
        self._running.release()

    def wait(self, seconds: float = -1) -> bool:
        if not self.ended and self._running.acquire(timeout=seconds):
            self._running.release()
        return self.ended

    def take_result(self) -> Any:
        self.wait()
        if self.error is not None:
            raise self.error
        return self._results.pop()


class Threads:
    """Up to `count` threads, which start when there is work for them.

    At an early end, `abort` cuts short the tasks under way. `ThreadPoolExecutor` would wait for
    them at exit, before anything could.
    """

    def __init__(
        self, count: int, abort: Callable[[], None] = lambda: None, grace: float | None = None
    ) -> None:
        """With `grace`, closing waits only so many seconds for the tasks under way."""
        self._grace = grace
        self.count, self._abort, self._origin = count, abort, Origin()
        self._todo: SimpleQueue[Task | None] = SimpleQueue()
        self._unfinished: set[Task] = set()
        self._threads: list[threading.Thread] = []
        self._closed, self._owner = False, threading.current_thread()
        atexit.register(self.close)

    def check_usable(self) -> None:
        if self._origin.forked:
            raise DataError(
                "this iterator's workers belong to the process that this one was forked from: "
                "call build_iter or resume after the fork"
            )
        if self._closed:
            raise DataError("the workers have stopped, since the program is ending")

    def submit(self, work: Callable[[], Any]) -> Task:
        self.check_usable()
        task = Task(work)
        self._unfinished.add(task)
        self._todo.put(task)
        self.start_threads()
        return task

    def start_threads(self) -> None:
        while len(self._threads) < min(self.count, len(self._unfinished)):
            thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _serve(self) -> None:
        while self._do(self._todo.get()):
            pass
        self._todo.put(None)

    def _do(self, task: Task | None) -> bool:
        if task is not None:
            task.run(self._closed)
            if self._closed and task.error is not None:
                task.error.__traceback__ = None  # it would keep the corpus in a cycle
            self._unfinished.discard(task)
            task.end()
        return task is not None

    def cancel(self) -> None:
        """Tasks that have not begun end with an error."""
        self._closed = True

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._origin.forked:
            return
        self.cancel()
        if self._unfinished:
            self._abort()
        self._todo.put(None)
        # The garbage collector may close the pool from any worker, which ours may be waiting for.
        current = threading.current_thread()
        if current is self._owner or current.name != THREAD_NAME:
            end = time.monotonic() + (self._grace or 0)
            for thread in self._threads:
                thread.join(None if self._grace is None else max(end - time.monotonic(), 0))


def ahead(items: Iterable[Result], depth: int) -> Iterator[Result]:
    """Takes `depth` items early. An error in taking one comes in its turn."""
    taken: deque[Result] = deque()
    try:
        for item in items:
            taken.append(item)
            if len(taken) > depth:
                yield taken.popleft()
    except Exception:
        yield from drain(taken)
        raise
    yield from drain(taken)


def drain(items: deque[Result]) -> Iterator[Result]:
    """Lets go of each item as it gives it."""
    while items:
        yield items.popleft()


def in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    abort: Callable[[], None] = lambda: None,
    depth: int | None = None,
) -> Generator[Result, None, None]:
    """`map(work, jobs)`, with `depth` jobs under way. At an early end, `abort` cuts them short."""
    if workers == 0:
        yield from map(work, jobs)
        return
    with closing(Threads(workers, abort)) as threads:
        tasks = (threads.submit(partial(work, job)) for job in jobs)
        for task in ahead(tasks, depth or 2 * workers):
            threads.check_usable()
            yield task.take_result()


def one_ahead(
    items: Generator[Result, None, None], abort: Callable[[], None]
) -> Generator[Result, None, None]:
    """Makes the next item in a thread while the last is in use."""
    made = in_order(lambda _: next(items, None), repeat(None), 1, abort, depth=1)
    try:
        with closing(made):
            yield from takewhile(lambda item: item is not None, made)
    finally:
        # If the thread was not waited for, `items` is still running, and ends when it is dropped.
        with suppress(ValueError):
            items.close()
