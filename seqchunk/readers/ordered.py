"""Wrappers that keep the order of what they wrap."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqchunk import values
from seqchunk.errors import ConfigError
from seqchunk.plan.order import walk
from seqchunk.readers.store import Options
from seqchunk.readers.wrapper import ENDLESS, Wrapper


class Range(Wrapper):
    """Items `start` to `stop` of each pass, counted as in a Python slice.

    >>> list(Range("abcdef", 1, -2))
    ['b', 'c', 'd']
    """

    def __init__(self, reader: Any, start: int = 0, stop: int | None = None) -> None:
        super().__init__(reader)
        size = self._inner._length
        least = 0 if size == ENDLESS else -ENDLESS  # There is no end to count back from.
        first = values.whole("start", start, least, ENDLESS - 1)
        last = values.optional_whole("stop", stop, least, ENDLESS - 1)
        span = range(size)[first:last]
        if not span:
            raise ConfigError(
                f"start={first} and stop={last} select nothing of "
                f"{'endless' if size == ENDLESS else size} items: start must lie before stop "
                "and before the end"
            )
        self._start = span.start
        self._length = ENDLESS if size == ENDLESS and last is None else len(span)

    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        return self._inner._indices(lap, self._start + start, self._start + stop)

    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        return self._inner._read(lap, self._start + start, self._start + stop, options)


class _Passes(Wrapper):
    """Several passes of the wrapped reader as one."""

    _times: int

    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        size, first = self._inner._length, lap * self._times
        return walk(size, start, stop, lambda turn: self._inner._indices(first + turn, 0, size))

    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        size, first = self._inner._length, lap * self._times
        for turn in range(start // size, -(-stop // size)):
            begin, end = max(start - turn * size, 0), min(stop - turn * size, size)
            yield from self._inner._read(first + turn, begin, end, options)


class Repeater(_Passes):
    """`times` passes of the reader as one. A shuffler inside gives each a new order.

    >>> twice = Repeater("abc", 2)
    >>> len(twice), "".join(twice)
    (6, 'abcabc')
    """

    def __init__(self, reader: Any, times: int) -> None:
        super().__init__(reader)
        size = self._finite_length()
        self._times = values.whole("times", times, 1, (ENDLESS - 1) // size)
        self._length = size * self._times


class Cycler(_Passes):
    """Pass after pass of the reader, without end and so without a `len()`.

    >>> from itertools import islice
    >>> "".join(islice(Cycler("abc"), 7))
    'abcabca'
    """

    def __init__(self, reader: Any) -> None:
        super().__init__(reader)
        self._times = self._length = ENDLESS
