"""Wrappers that give each pass a new order."""

import copy
import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.indices import offsets, shuffled, stable_order
from seqchunk.readers.store import Options, integers
from seqchunk.readers.wrapper import Wrapper


def _seed(seed: object) -> int:
    # Not drawn by chance: a restarted job must find the same order to seek in.
    return values.optional_whole("seed", seed, 0, 2**64 - 1) or 0


class Shuffler(Wrapper):
    """A full shuffle, new in each pass. It reads one item at a time.

    >>> reader = Shuffler("abcdef", seed=1)
    >>> first, second = list(reader), list(reader)
    >>> first == second, sorted(first) == sorted(second)
    (False, True)
    """

    def __init__(self, reader: Any, seed: int | None = None) -> None:
        super().__init__(reader)
        self._length = self._finite_length()
        self._seed = _seed(seed)

    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        order = shuffled(self._length, Draws(self._seed, lap, "shuffler"))
        return self._inner._indices(lap, 0, self._length)[order[start:stop]]

    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        for index in integers(self._indices(lap, start, stop)):
            yield self._store.item(index, options)


class QuasiShuffler(Wrapper):
    """Reads slices of `chunk_size` in random order into a buffer, and emits random members.

    `buf_size` is a fraction of the data if below 1, and otherwise a count of items. The buffer
    holds at least one slice. On a chunked store, make `chunk_size` the rows in a storage chunk.

    >>> reader = QuasiShuffler(range(1000), buf_size=100, chunk_size=10)
    >>> whole = list(reader)
    >>> reader.seek(990)
    >>> list(reader) == whole[990:], sorted(whole) == list(range(1000))
    (True, True)
    """

    def __init__(
        self, reader: Any, buf_size: float = 0.01, chunk_size: int = 16, seed: int | None = None
    ) -> None:
        super().__init__(reader)
        self._length = self._finite_length()
        size = values.exact(buf_size)
        if size is None or size <= 0 or (size > 1 and size.denominator != 1):
            raise ConfigError(
                "buf_size must be a fraction of the data between 0 and 1, or a whole number of "
                f"items, got {show(buf_size)}"
            )
        self._room = math.ceil(size * self._length if size < 1 else size)
        self._chunk_size = values.whole("chunk_size", chunk_size)
        self._seed = _seed(seed)

    def _sliced_by(self, chunk_size: int) -> Wrapper:
        other = copy.copy(self)
        other._chunk_size = chunk_size
        return other

    def _plan(self, lap: int) -> tuple[np.ndarray, np.ndarray]:
        """The store's indices as they arrive, and the order in which the arrivals leave."""
        draws = Draws(self._seed, lap, "quasi shuffler")
        indices = self._inner._indices(lap, 0, self._length)
        arriving = shuffled_slices(indices, self._chunk_size, draws.fork("slices"))
        return arriving, through_buffer(self._length, max(self._room, self._chunk_size), draws)

    def _indices(self, lap: int, start: int, stop: int) -> np.ndarray:
        arriving, leaving = self._plan(lap)
        return arriving[leaving[start:stop]]

    def _read(self, lap: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        arriving, leaving = self._plan(lap)
        if start:  # What has left already never arrives.
            due = np.ones(self._length, bool)
            due[leaving[:start]] = False
            arriving, leaving = arriving[due], (np.cumsum(due) - 1)[leaving[start:]]
        blocks = self._blocks(arriving, leaving[: stop - start], options)
        return chain.from_iterable(blocks)

    def _blocks(
        self, arriving: np.ndarray, leaving: np.ndarray, options: Options
    ) -> Iterator[Iterable[Any]]:
        """Plays a plan through a buffer that is one array, so that numpy moves the items."""
        size, store = self._chunk_size, self._store
        edges, gone = turns(slice_edges(arriving, size), leaving)
        room = int((edges[1:] - gone[:-1]).max())
        # Each arrival's slot in the buffer. Slots are used again in the order they fall free.
        slots = np.arange(room + len(leaving))
        buffer = None
        for (first, last), (begin, end) in zip(
            pairwise(integers(edges)), pairwise(integers(gone)), strict=True
        ):
            low = int(arriving[first])
            block = store.block(low, low + last - first, options)
            if buffer is None:
                buffer = np.empty((room, *block.shape[1:]), block.dtype)
            elif block.dtype != buffer.dtype or block.shape[1:] != buffer.shape[1:]:
                raise DataError(
                    f"the rows from {low} on are {block.dtype} of shape {block.shape[1:]}, but "
                    f"others were {buffer.dtype} of shape {buffer.shape[1:]}: an array's rows "
                    "must be alike"
                )
            buffer[slots[first:last]] = block
            freed = slots[room + begin : room + end] = slots[leaving[begin:end]]
            for at in range(0, end - begin, size):
                items = buffer.take(freed[at : at + size], axis=0)
                if options.yield_key:
                    yield store.keyed(arriving[leaving[begin:end][at : at + size]].tolist(), items)
                else:
                    yield items


def slice_edges(indices: np.ndarray, size: int) -> np.ndarray:
    """Cuts indices into stretches that one slice can read, on the store's own grid of `size`."""
    fresh = indices % size == 0
    fresh[1:] |= np.diff(indices) != 1
    fresh[0] = True
    return np.append(np.flatnonzero(fresh), len(indices))


def shuffled_slices(indices: np.ndarray, size: int, draws: Draws) -> np.ndarray:
    """The same indices, with their slices in random order."""
    edges = slice_edges(indices, size)
    order = shuffled(len(edges) - 1, draws)
    sizes = np.diff(edges)[order]
    return indices[np.arange(len(indices)) + np.repeat(edges[order] - offsets(sizes)[:-1], sizes)]


def through_buffer(count: int, room: int, draws: Draws) -> np.ndarray:
    """The order in which arrivals 0, 1, 2, ... leave a buffer.

    Once it is full, each arrival takes a random slot, whose holder leaves. At the end the
    slots are cleared in random order. So each visitor of a slot evicts the one before it, and
    one sort by slot finds them all, with no need to play the pass through.
    """
    room = min(room, count)
    taken = below(draws.fork("places").first(count - room), room)
    visits = stable_order(np.concatenate([np.arange(room), taken, shuffled(room, draws)]))
    evicted = np.empty_like(visits)
    evicted[visits[1:]] = visits[:-1]
    return evicted[room:]


def turns(edges: np.ndarray, leaving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges of the slices that `leaving` needs, and how many can have left at each edge."""
    needed = np.maximum.accumulate(leaving)
    edges = edges[: np.searchsorted(edges, needed[-1], "right") + 1]
    return edges, np.searchsorted(needed, edges)
