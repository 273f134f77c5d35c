"""Work done ahead in threads, and handed on in order."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from itertools import islice, repeat, takewhile
from queue import SimpleQueue
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
THREAD_NAME = "seqchunk"


class _Threads:
    """At exit, `ThreadPoolExecutor` waits for its jobs before anything can cut them short."""

    def __init__(self, work: Callable[[Any], Any], count: int, abort: Callable[[], None]) -> None:
        self._work, self._abort, self._pid = work, abort, os.getpid()
        self._todo: SimpleQueue[tuple[Future[Any], Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._count, self._closed = count, False
        self.pending: deque[Future[Any]] = deque()
        atexit.register(self.close)

    def submit(self, jobs: Iterable[Any]) -> None:
        for job in jobs:
            self.pending.append(future := Future[Any]())
            self._todo.put((future, job))
            if self._closed:
                future.cancel()
            elif len(self._threads) < self._count:
                thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
                thread.start()
                self._threads.append(thread)

    def _serve(self) -> None:
        while self._do(self._todo.get()):
            pass
        self._todo.put(None)

    def _do(self, task: tuple[Future[Any], Any] | None) -> bool:
        if task is not None and task[0].set_running_or_notify_cancel():
            try:
                task[0].set_result(self._work(task[1]))
            except BaseException as error:
                task[0].set_exception(error)
        return task is not None

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return
        self._closed = True
        if not all([future.cancel() or future.done() for future in list(self.pending)]):  # noqa: C419
            self._abort()
        self._todo.put(None)
        for thread in self._threads:
            # The garbage collector may close the pool from one of its own threads.
            if threading.current_thread() not in self._threads:
                thread.join()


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
    jobs = iter(jobs)
    with closing(_Threads(work, workers, abort)) as threads:
        threads.submit(islice(jobs, depth or 2 * workers))
        while threads.pending:
            threads.pending[0].result()  # before the next job, so that few results are ever held
            threads.submit(islice(jobs, 1))
            yield threads.pending.popleft().result()


def one_ahead(
    items: Generator[Result, None, None], abort: Callable[[], None]
) -> Generator[Result, None, None]:
    """Makes the next item in a thread while the last is in use."""
    made = in_order(lambda _: next(items, None), repeat(None), 1, abort, depth=1)
    with closing(items), closing(made):
        yield from takewhile(lambda item: item is not None, made)
