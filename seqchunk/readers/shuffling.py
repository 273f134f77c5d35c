"""Wrappers that give each pass a new order."""

import copy
import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk._util.ranges import numbers_in
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.indices import shuffled, stable_order
from seqchunk.readers.store import Options, integers
from seqchunk.readers.wrapper import Wrapper


def _check_seed(seed: object) -> int:
    # Not drawn by chance: a restarted job must find the same order to seek in.
    return values.optional_whole("seed", seed, 0, 2**64 - 1) or 0


class Shuffler(Wrapper):
    """A reader that shuffles all items anew in each pass, and reads one item at a time.

    Args:
        reader: What a `Wrapper` takes. It must end.
        seed: With the pass, it decides the order. None means 0.

    >>> reader = Shuffler("abcdef", seed=1)
    >>> first, second = list(reader), list(reader)
    >>> first == second, sorted(first) == sorted(second)
    (False, True)
    """

    def __init__(self, reader: Any, seed: int | None = None) -> None:
        super().__init__(reader)
        self._length = self._finite_length()
        self._seed = _check_seed(seed)

    def _indices(self, pass_number: int, start: int, stop: int) -> np.ndarray:
        order = shuffled(self._length, Draws(self._seed, pass_number, "shuffler"))
        return self._inner._indices(pass_number, 0, self._length)[order[start:stop]]

    def _read(self, pass_number: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        for index in integers(self._indices(pass_number, start, stop)):
            yield self._store.item(index, options)


class QuasiShuffler(Wrapper):
    """Reads slices of `chunk_size` in random order into a buffer, and emits random members.

    Args:
        reader: What a `Wrapper` takes. It must end.
        buf_size: The size of the buffer: a fraction of the data if below 1, and otherwise a count
            of items. It holds at least one slice.
        chunk_size: The items in a slice. On a chunked store, make it the rows in a storage chunk.
        seed: With the pass, it decides the order. None means 0.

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
        if size < 1:
            size *= self._length
        self._buffer_size = math.ceil(size)
        self._chunk_size = values.whole("chunk_size", chunk_size)
        self._seed = _check_seed(seed)

    def _sliced_by(self, chunk_size: int) -> Wrapper:
        resliced = copy.copy(self)
        resliced._chunk_size = chunk_size
        return resliced

    def _plan(self, pass_number: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the store's indices as they arrive, and the order in which the arrivals leave."""
        draws = Draws(self._seed, pass_number, "quasi shuffler")
        indices = self._inner._indices(pass_number, 0, self._length)
        arriving = _shuffle_slices(indices, self._chunk_size, draws.fork("slices"))
        leaving = through_buffer(self._length, max(self._buffer_size, self._chunk_size), draws)
        return arriving, leaving

    def _indices(self, pass_number: int, start: int, stop: int) -> np.ndarray:
        arriving, leaving = self._plan(pass_number)
        return arriving[leaving[start:stop]]

    def _read(self, pass_number: int, start: int, stop: int, options: Options) -> Iterator[Any]:
        arriving, leaving = self._plan(pass_number)
        if start:  # What has left already never arrives.
            is_due = np.ones(self._length, bool)
            is_due[leaving[:start]] = False
            number_among_due = np.cumsum(is_due) - 1
            arriving = arriving[is_due]
            leaving = number_among_due[leaving[start:]]
        return chain.from_iterable(self._play(arriving, leaving[: stop - start], options))

    def _play(
        self, arriving: np.ndarray, leaving: np.ndarray, options: Options
    ) -> Iterator[Iterable[Any]]:
        """Plays a plan through a buffer that is one array, so that numpy moves the items.

        Each turn reads one slice, and then yields all items that can leave, some at a time.
        """
        size = self._chunk_size
        store = self._store
        arrived_edges, left_edges = _plan_turns(_slice_edges(arriving, size), leaving)
        room = int((arrived_edges[1:] - left_edges[:-1]).max())
        # Slots are used again in the order in which they fall free.
        slot_of_arrival = np.arange(room + len(leaving))
        buffer = None
        turns = zip(pairwise(integers(arrived_edges)), pairwise(integers(left_edges)), strict=True)
        for (first_in, stop_in), (first_out, stop_out) in turns:
            first_index = int(arriving[first_in])
            block = store.block(first_index, first_index + stop_in - first_in, options)
            if buffer is None:
                buffer = np.empty((room, *block.shape[1:]), block.dtype)
            elif block.dtype != buffer.dtype or block.shape[1:] != buffer.shape[1:]:
                raise DataError(
                    f"the rows from {first_index} on are {block.dtype} of shape "
                    f"{block.shape[1:]}, but others were {buffer.dtype} of shape "
                    f"{buffer.shape[1:]}: an array's rows must be alike"
                )
            buffer[slot_of_arrival[first_in:stop_in]] = block

            leaving_now = leaving[first_out:stop_out]
            freed = slot_of_arrival[leaving_now]
            slot_of_arrival[room + first_out : room + stop_out] = freed
            for first in range(0, len(freed), size):
                items = buffer.take(freed[first : first + size], axis=0)
                if options.yield_key:
                    indices = arriving[leaving_now[first : first + size]]
                    yield store.keyed(indices.tolist(), items)
                else:
                    yield items


def _slice_edges(indices: np.ndarray, size: int) -> np.ndarray:
    """Cuts indices into runs that one slice can read, on the store's own grid of `size`."""
    starts_a_slice = indices % size == 0
    starts_a_slice[1:] |= np.diff(indices) != 1
    starts_a_slice[0] = True
    return np.append(np.flatnonzero(starts_a_slice), len(indices))


def _shuffle_slices(indices: np.ndarray, size: int, draws: Draws) -> np.ndarray:
    """Returns the same indices, with their slices in random order."""
    edges = _slice_edges(indices, size)
    order = shuffled(len(edges) - 1, draws)
    return indices[numbers_in(edges[order], np.diff(edges)[order])]


def through_buffer(count: int, room: int, draws: Draws) -> np.ndarray:
    """Returns the order in which arrivals 0, 1, 2, ... leave a buffer of `room` slots.

    Once it is full, each arrival takes a random slot, whose holder leaves. At the end the
    slots are cleared in random order. So each use of a slot evicts the one before it, and
    one sort by slot finds them all, with no need to play the pass through.
    """
    room = min(room, count)
    filling = np.arange(room)
    replacing = below(draws.fork("places").first(count - room), room)
    clearing = shuffled(room, draws)
    uses_by_slot = stable_order(np.concatenate([filling, replacing, clearing]))
    evicted = np.empty_like(uses_by_slot)
    evicted[uses_by_slot[1:]] = uses_by_slot[:-1]
    return evicted[room:]


def _plan_turns(edges: np.ndarray, leaving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the edges of the slices that `leaving` needs, and how many can have left at each."""
    latest_needed = np.maximum.accumulate(leaving)
    edges = edges[: np.searchsorted(edges, latest_needed[-1], "right") + 1]
    return edges, np.searchsorted(latest_needed, edges)
