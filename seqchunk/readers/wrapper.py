"""What all wrappers share, and those that keep the order of what they wrap."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import compress
from operator import length_hint
from typing import Any, TypeVar

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError
from seqchunk.plan.indices import walk
from seqchunk.readers.store import Options, Store, store_of

ENDLESS = 2**62
_Self = TypeVar("_Self", bound="Wrapper")


class _Cursor:
    """A position that moves with each item, at no cost of a Python call for each."""

    def __init__(self, index: int) -> None:
        self._ticks = iter(range(index + 1, sys.maxsize))

    @property
    def index(self) -> int:
        return sys.maxsize - 1 - length_hint(self._ticks)

    def follow(self, items: Iterator[Any]) -> Iterator[Any]:
        return compress(items, self._ticks)  # Every tick is true, so every item passes.


class Wrapper(ABC):
    """A wrapper's items are a function of the pass (`lap`) and the position in it.

    Only the outermost wrapper keeps a position, so any stack of them seeks exactly.
    """

    _length: int

    def __init__(self, reader: Any) -> None:
        self._inner: Wrapper | Store = reader if isinstance(reader, Wrapper) else store_of(reader)
        self._store: Store = self._inner if isinstance(self._inner, Store) else self._inner._store
        self._cursor = _Cursor(0)

    @abstractmethod
    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        """Where in the store this part of a pass lies."""

    @abstractmethod
    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        """The items of this part of a pass."""

    def _finite_length(self) -> int:
        if self._inner._length == ENDLESS:
            raise ConfigError(
                f"{type(self).__name__} needs a reader that ends, but got an endless one: "
                "put the Cycler outermost, or cut it short with Range(reader, 0, stop)"
            )
        return self._inner._length

    def _sliced_by(self, chunk_size: int) -> "Wrapper":
        """This wrapper as it is when `iter` is given a `chunk_size`."""
        return self

    def seek(self, index: int) -> None:
        """Makes the next iterator start at `index`. Past the end lie the later passes.

        >>> from seqchunk.readers import Range
        >>> reader = Range("abc")
        >>> reader.seek(4)
        >>> list(reader), list(reader)
        (['b', 'c'], ['a', 'b', 'c'])
        """
        self._cursor = _Cursor(values.whole("index", index, 0, ENDLESS - 1))

    def iter(
        self,
        yield_key: bool = False,
        raw: bool = False,
        copy: bool = True,
        chunk_size: int | None = None,
    ) -> Iterator[Any]:
        """The rest of the current pass. The options go to the wrapped reader.

        >>> from seqchunk.readers import Range
        >>> list(Range("abc", 1).iter(yield_key=True))
        [(1, 'b'), (2, 'c')]
        """
        size = values.optional_whole("chunk_size", chunk_size)
        options = Options(bool(yield_key), bool(raw), bool(copy), size or self._store.slice_size)
        self._store.check(options)
        lap, start = divmod(self._cursor.index, self._length)
        # A cursor of its own: an older iterator that still runs no longer moves the position.
        self._cursor = _Cursor(self._cursor.index)
        source = self if size is None else self._sliced_by(size)
        return self._cursor.follow(source._read(lap, start, self._length, options))

    def rawiter(self, yield_key: bool = False) -> Iterator[Any]:
        """Short for `iter(raw=True)`: the undecoded items of a datadings-style reader.

        >>> from seqchunk.readers import Range
        >>> class Digits(list):
        ...     def get(self, index, raw, **options):
        ...         return self[index] if raw else int(self[index])
        ...     def slice(self, start, stop, **options):
        ...         return [self.get(index, **options) for index in range(start, stop)]
        >>> reader = Range(Digits([b"7", b"8", b"9"]), 1)
        >>> list(reader), list(reader.rawiter())
        ([8, 9], [b'8', b'9'])
        """
        return self.iter(yield_key=yield_key, raw=True)

    def __iter__(self) -> Iterator[Any]:
        return self.iter()

    def __len__(self) -> int:
        if self._length == ENDLESS:  # list() and tqdm take a TypeError to mean "no length".
            raise TypeError(f"this {type(self).__name__} is endless, so it has no len()")
        return self._length

    def __bool__(self) -> bool:
        return True

    def __enter__(self: _Self) -> _Self:
        if hasattr(self._store.data, "__enter__"):
            self._store.data.__enter__()
        return self

    def __exit__(self, *error: object) -> bool | None:
        close = getattr(self._store.data, "__exit__", None)
        return close(*error) if close else None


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
