"""Work done ahead in threads, and handed on in order."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice, repeat, takewhile
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")
THREAD_NAME = "seqchunk"


def in_order(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    workers: int,
    abort: Callable[[], None] = lambda: None,
    depth: int | None = None,
) -> Generator[Result, None, None]:
    """`map(work, jobs)`, with `depth` jobs under way. At the end, `abort` cuts them short."""
    if workers == 0:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(workers, THREAD_NAME)
    submitted = (pool.submit(work, job) for job in jobs)
    queue: deque[Future[Result]] = deque()
    try:
        queue.extend(islice(submitted, depth or 2 * workers))
        while queue:
            queue[0].exception()  # waits, so that no more than `depth` results are ever held
            queue.extend(islice(submitted, 1))
            yield queue.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        abort()
        # The garbage collector may close this in one of the threads, which cannot join itself.
        pool.shutdown(wait=not threading.current_thread().name.startswith(THREAD_NAME))


def one_ahead(
    items: Generator[Result, None, None], abort: Callable[[], None]
) -> Generator[Result, None, None]:
    """Makes the next item in a thread while the last is in use."""
    made = in_order(lambda _: next(items, None), repeat(None), 1, abort, depth=1)
    with closing(items), closing(made):
        yield from takewhile(lambda item: item is not None, made)
