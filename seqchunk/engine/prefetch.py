"""Work done ahead in threads, and handed on in order."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from functools import partial
from itertools import islice, repeat, takewhile
from queue import SimpleQueue
from typing import Any, TypeVar

from seqchunk.errors import DataError

Job = TypeVar("Job")
Result = TypeVar("Result")
Outcome = SimpleQueue[tuple[Any, BaseException | None]]
THREAD_NAME = "seqchunk"


class _Threads:
    """At exit, `ThreadPoolExecutor` waits for its jobs before anything can cut them short."""

    def __init__(self, work: Callable[[Any], Any], count: int, abort: Callable[[], None]) -> None:
        self._work, self._count, self._abort, self._pid = work, count, abort, os.getpid()
        self._todo: SimpleQueue[tuple[Outcome, Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed, self._awaited, self._owner = False, 0, threading.current_thread()
        atexit.register(self.close)

    def submit(self, job: Any) -> Callable[[], Any]:
        """Gives a function that waits for the result."""
        if self._closed:
            raise DataError("the workers have stopped, since the program is ending")
        outcome: Outcome = SimpleQueue()
        self._awaited += 1
        self._todo.put((outcome, job))
        if len(self._threads) < self._count:
            thread = threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)
        return partial(self._wait, outcome)

    def _wait(self, outcome: Outcome) -> Any:
        if os.getpid() != self._pid:
            raise DataError(
                "this iterator's workers belong to the process that this one was forked from: "
                "call build_iter or resume after the fork"
            )
        result, error = outcome.get()
        self._awaited -= 1
        if error is not None:
            raise error
        return result

    def _serve(self) -> None:
        while self._do(self._todo.get()):
            pass
        self._todo.put(None)

    def _do(self, task: tuple[Outcome, Any] | None) -> bool:
        if task is None:
            return False
        try:
            if self._closed:
                raise DataError("the workers have stopped")
            task[0].put((self._work(task[1]), None))
        except BaseException as error:
            task[0].put((None, error))
        return True

    def close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return
        self._closed = True
        if self._awaited:
            self._abort()
        self._todo.put(None)
        # The garbage collector may close the pool from any worker, which ours may be waiting for.
        current = threading.current_thread()
        if current is self._owner or current.name != THREAD_NAME:
            for thread in self._threads:
                thread.join()


def in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    abort: Callable[[], None] = lambda: None,
    depth: int | None = None,
    shortcut: Callable[[Job], Callable[[], Result] | None] = lambda _: None,
) -> Generator[Result, None, None]:
    """`map(work, jobs)`, with `depth` jobs under way. At an early end, `abort` cuts them short.

    A job for which `shortcut` gives a function needs no thread: that is called in its turn.
    """
    if workers == 0:
        yield from map(work, jobs)
        return
    with closing(_Threads(work, workers, abort)) as threads:
        started = (shortcut(job) or threads.submit(job) for job in jobs)
        pending = deque(islice(started, depth or 2 * workers))
        while pending:
            results = [pending.popleft()()]  # in a list, so that none is held during the yield
            pending.extend(islice(started, 1))
            yield results.pop()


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
