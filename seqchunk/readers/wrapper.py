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
from seqchunk.plan.indices import cycles, walk
from seqchunk.readers.store import Options, Store, store_of

# This length stands for a pass that never ends.
ENDLESS = 2**62
_Self = TypeVar("_Self", bound="Wrapper")


class _Counter:
    """A position that moves with each item, at no cost of a Python call for each."""

    def __init__(self, index: int) -> None:
        self._ticks = iter(range(index + 1, sys.maxsize))

    @property
    def index(self) -> int:
        return sys.maxsize - 1 - length_hint(self._ticks)

    def follow(self, items: Iterator[Any]) -> Iterator[Any]:
        """Returns the items, and moves on by one for each that is taken."""
        return compress(items, self._ticks)  # Every tick is true, so every item passes.


class Wrapper(ABC):
    """A reader whose items are a function of the pass and the position in it.

    Only the outermost wrapper keeps a position, so any stack of them seeks exactly. A subclass
    sets `_length`, and writes `_indices` and `_read`.

    Args:
        reader: A sequence, an array, a dict of equally long arrays, a datadings-style reader, or
            another wrapper.
    """

    _length: int

    def __init__(self, reader: Any) -> None:
        self._inner: Wrapper | Store
        self._store: Store
        if isinstance(reader, Wrapper):
            self._inner = reader
            self._store = reader._store
        else:
            self._store = store_of(reader)
            self._inner = self._store
        self._position = _Counter(0)

    @abstractmethod
    def _indices(self, pass_number: int, start: int, stop: int) -> np.ndarray:
        """Returns the store's indices of items `start` to `stop` of a pass."""

    @abstractmethod
    def _read(self, pass_number: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        """Reads items `start` to `stop` of a pass."""

    def _finite_length(self) -> int:
        if self._inner._length == ENDLESS:
            raise ConfigError(
                f"{type(self).__name__} needs a reader that ends, but got an endless one: "
                "put the Cycler outermost, or cut it short with Range(reader, 0, stop)"
            )
        return self._inner._length

    def _sliced_by(self, chunk_size: int) -> "Wrapper":
        """Returns this wrapper as it is when `iter` is given a `chunk_size`."""
        return self

    def seek(self, index: int) -> None:
        """Makes the next iterator start at `index`, and reads no item that it skips.

        Args:
            index: The position, counted on through all passes: `n * len(reader)` starts pass n.

        >>> from seqchunk.readers import Range
        >>> reader = Range("abc")
        >>> reader.seek(4)
        >>> list(reader), list(reader)
        (['b', 'c'], ['a', 'b', 'c'])
        """
        self._position = _Counter(values.whole("index", index, 0, ENDLESS - 1))

    def iter(
        self,
        yield_key: bool = False,
        raw: bool = False,
        copy: bool = True,
        chunk_size: int | None = None,
    ) -> Iterator[Any]:
        """Returns an iterator over the rest of the current pass.

        Args:
            yield_key: Gives `(key, item)` pairs. A sequence's keys are its indices.
            raw: Gives the undecoded items of a datadings-style reader. A sequence has none.
            copy: It is passed on to a datadings-style reader.
            chunk_size: The items in a slice that is read. The default is the array's storage chunk,
                or else 16. Given to a `QuasiShuffler`, it replaces that reader's `chunk_size`.

        >>> from seqchunk.readers import Range
        >>> list(Range("abc", 1).iter(yield_key=True))
        [(1, 'b'), (2, 'c')]
        """
        size = values.optional_whole("chunk_size", chunk_size)
        options = Options(bool(yield_key), bool(raw), bool(copy), size or self._store.slice_size)
        self._store.check(options)
        pass_number, start = divmod(self._position.index, self._length)
        # A counter of its own: an older iterator that still runs no longer moves the position.
        self._position = _Counter(self._position.index)
        source: Wrapper = self
        if size is not None:
            source = self._sliced_by(size)
        return self._position.follow(source._read(pass_number, start, self._length, options))

    def rawiter(self, yield_key: bool = False) -> Iterator[Any]:
        """Returns `iter(raw=True)`: the undecoded items of a datadings-style reader.

        Args:
            yield_key: Gives `(key, item)` pairs.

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
        if close := getattr(self._store.data, "__exit__", None):
            return close(*error)
        return None


class Range(Wrapper):
    """A reader of items `start` to `stop` of each pass, counted as in a Python slice.

    Args:
        reader: What a `Wrapper` takes.
        start: The first item. If negative, it counts from the end, which `reader` must have.
        stop: The item after the last, counted like `start`. The default is the end.

    >>> list(Range("abcdef", 1, -2))
    ['b', 'c', 'd']
    """

    def __init__(self, reader: Any, start: int = 0, stop: int | None = None) -> None:
        super().__init__(reader)
        size = self._inner._length
        is_endless = size == ENDLESS
        least = 0 if is_endless else -ENDLESS  # There is no end to count back from.
        first = values.whole("start", start, least, ENDLESS - 1)
        last = values.optional_whole("stop", stop, least, ENDLESS - 1)
        selected = range(size)[first:last]
        if not selected:
            how_many = "endless" if is_endless else size
            raise ConfigError(
                f"start={first} and stop={last} select nothing of {how_many} items: start must "
                "lie before stop and before the end"
            )
        self._start = selected.start
        self._length = len(selected)
        if is_endless and last is None:
            self._length = ENDLESS

    def _indices(self, pass_number: int, start: int, stop: int) -> np.ndarray:
        return self._inner._indices(pass_number, self._start + start, self._start + stop)

    def _read(self, pass_number: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        return self._inner._read(pass_number, self._start + start, self._start + stop, options)


class _Passes(Wrapper):
    """A reader whose pass is `_times` passes of the wrapped one."""

    _times: int

    def _indices(self, pass_number: int, start: int, stop: int) -> np.ndarray:
        size = self._inner._length
        first_pass = pass_number * self._times

        def indices_of(cycle: int) -> np.ndarray:
            return self._inner._indices(first_pass + cycle, 0, size)

        return walk(size, start, stop, indices_of)

    def _read(self, pass_number: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        first_pass = pass_number * self._times
        for cycle, begin, end in cycles(self._inner._length, start, stop):
            yield from self._inner._read(first_pass + cycle, begin, end, options)


class Repeater(_Passes):
    """A reader that gives several passes as one. A shuffler inside gives each a new order.

    Args:
        reader: What a `Wrapper` takes. It must end.
        times: The number of passes.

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
    """A reader that gives pass after pass, without end and so without a `len()`.

    Args:
        reader: What a `Wrapper` takes.

    >>> from itertools import islice
    >>> "".join(islice(Cycler("abc"), 7))
    'abcabca'
    """

    def __init__(self, reader: Any) -> None:
        super().__init__(reader)
        self._times = ENDLESS
        self._length = ENDLESS
