"""Orders of things, as index arrays. The chunk plans and the samplers are built from these."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from seqchunk.plan.draws import Draws

_HALF = np.uint64(32)
SLICE = 2**14
# Up to this length, comparing all pairs in a run is faster than a sort.
SHORT_RUN = 16


def slices(count: int) -> list[slice]:
    """At least one slice over `count` items, each so short that its temporaries stay in cache."""
    return [slice(first, first + SLICE) for first in range(0, max(count, 1), SLICE)]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """`argsort(kind="stable")` of non-negative integers."""
    if len(keys) == 0:
        return np.zeros(0, np.int64)
    if int(keys.max()).bit_length() + len(keys).bit_length() > 64:
        return np.argsort(keys, kind="stable")
    return _order_in_place(keys.astype(np.uint64))


def _order_in_place(keys: np.ndarray) -> np.ndarray:
    """Sorting keys that carry their index in the low bits is several times as fast as argsort."""
    index_bits = len(keys).bit_length()
    keys <<= np.uint64(index_bits)
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    keys &= np.uint64(2**index_bits - 1)
    return keys.view(np.int64)


def order_within(groups: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Sorts by group, and inside each group by the upper half of the random `bits`."""
    minor = bits >> _HALF
    if int(groups.max(initial=0)).bit_length() + len(groups).bit_length() <= 32:
        minor |= groups.astype(np.int64, copy=False).view(np.uint64) << _HALF
        return _order_in_place(minor)
    order = stable_order(minor)
    return order[stable_order(groups[order])]


def shuffled(count: int, draws: Draws) -> np.ndarray:
    """A random permutation."""
    return stable_order(draws.first(count) >> _HALF)


def shuffled_part(count: int, draws: Draws, start: int, stop: int) -> np.ndarray:
    """`shuffled(count, draws)[start:stop]`, with memory for little more than that part.

    The keys are uniform, so the key of rank r lies near r / count of their range. One pass over all
    keys counts those below an estimate of the part, and keeps those within it.
    """
    margin = 4 * math.isqrt(count) + 1  # at least eight standard deviations of a rank
    while 2 * (stop - start + 2 * margin) < count:
        low = max(start - margin, 0) * 2**32 // count
        high = (stop + margin) * 2**32 // count + 1
        lower, kept = 0, []
        for first in range(0, count, SLICE):
            keys = draws.at(np.arange(first, min(first + SLICE, count)))
            keys >>= _HALF
            too_low = keys < np.uint64(low)
            lower += int(np.count_nonzero(too_low))
            kept.append(np.flatnonzero((keys < np.uint64(high)) ^ too_low) + first)
        near = np.concatenate(kept)
        if lower <= start and stop <= lower + len(near):
            return near[stable_order(draws.at(near) >> _HALF)[start - lower : stop - lower]]
        margin *= 2
    return shuffled(count, draws)[start:stop]


def offsets(counts: np.ndarray) -> np.ndarray:
    """Where each of these runs starts when they are laid end to end, and where the last ends."""
    edges = np.zeros(len(counts) + 1, np.int64)
    edges[1:] = counts
    return np.cumsum(edges, out=edges)


def unroll(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs laid end to end: the run that each item is in, and its number in that run."""
    run = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(run))
    number -= offsets(counts).take(run)
    return run, number


def run_edges(values: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and where the last ends."""
    if len(values) == 0:
        return np.zeros(1, np.int64)
    return np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique`, whose first call in a process takes longer than planning a small epoch."""
    values = np.sort(values)
    return values[run_edges(values)[:-1]]


def spread_times(sizes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Random times, as bits, for the items of runs of these sizes.

    A run of n items gets one time in each n-th of the whole, in random order. Sorting by these
    times shuffles, but keeps the items of one run further apart than chance would.
    """
    slot = _shuffled_numbers(sizes, bits)
    slot <<= _HALF
    slot |= bits & np.uint64(2**32 - 1)
    slot //= np.repeat(sizes.astype(np.uint64), sizes)
    slot <<= _HALF
    return slot


def _shuffled_numbers(sizes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """For each run, its numbers from 0 on, in the order of the upper half of their `bits`."""
    longest = int(sizes.max(initial=0))
    if longest > SHORT_RUN:
        run, number = unroll(sizes)
        return number[order_within(run, bits)].view(np.uint64)
    # An item moves up one for each later item of its run that is smaller, and that one moves down.
    index, keys = np.arange(len(bits)), (bits >> _HALF).astype(np.uint32)
    number = (index - np.repeat(offsets(sizes)[:-1], sizes)).astype(np.int8)
    moves = np.zeros(len(bits), np.int8)
    for gap in range(1, longest):
        swapped = ((keys[gap:] < keys[:-gap]) & (number[gap:] >= gap)).view(np.int8)
        moves[:-gap] += swapped
        moves[gap:] -= swapped
    index += moves
    result = np.empty_like(number)
    result[index] = number
    return result.astype(np.uint64)


def laps(size: int, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Items `start` to `stop` of laps over `size` things: each lap, and its first and stop."""
    for lap in range(start // size, -(-stop // size)):
        yield lap, max(start - lap * size, 0), min(stop - lap * size, size)


def walk(size: int, start: int, stop: int, order_of: Callable[[int], np.ndarray]) -> np.ndarray:
    """Those items, where each lap has an order of its own."""
    parts = [order_of(lap)[first:end] for lap, first, end in laps(size, start, stop)]
    return np.concatenate(parts) if parts else np.zeros(0, np.int64)
