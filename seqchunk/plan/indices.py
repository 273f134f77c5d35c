"""Sorts, shuffles and runs, as index arrays. The orders and the samplers are built from these.

A run is some consecutive items. Runs that lie end to end are given by their sizes, such as
[2, 3], or by their edges, [0, 2, 5].
"""

import math
from collections.abc import Iterator

import numpy as np

from seqchunk._util.ranges import ceil_div
from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws, below, scramble

# Random bits are used in two halves: the upper one sorts, and the lower one places.
HALF_WORD = np.uint64(32)
# The temporaries of this many items stay in the processor's cache.
SLICE = 2**14
# Up to this length, comparing all pairs in a run is faster than a sort.
SHORT_RUN = 6
# A place stays where it is in half of the rounds, so about one in 65,000 never moves.
SWAP_ROUNDS = 16
# A walk lists what it takes, so one that goes round takes at most so many things and cycles.
MAX_WALKED = 2**26
MAX_CYCLES = 2**20
# A shuffle draws a key for each thing, however few of them a pass takes.
MAX_SHUFFLED = 2**32


def slices(count: int) -> list[slice]:
    """Returns at least one slice over `count` items, each of at most `SLICE`."""
    return [slice(first, first + SLICE) for first in range(0, max(count, 1), SLICE)]


def offsets(counts: np.ndarray) -> np.ndarray:
    """Returns the edges of runs of these sizes.

    >>> offsets(np.array([2, 3])).tolist()
    [0, 2, 5]
    """
    edges = np.zeros(len(counts) + 1, np.int64)
    edges[1:] = counts
    return np.cumsum(edges, out=edges)


def unroll(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for runs of these sizes, the run that each item is in and its number in that run.

    >>> unroll(np.array([2, 3]))
    (array([0, 0, 1, 1, 1]), array([0, 1, 0, 1, 2]))
    """
    run = run_of_items(counts)
    number = np.arange(len(run))
    number -= offsets(counts).take(run)
    return run, number


def run_of_items(counts: np.ndarray) -> np.ndarray:
    """Returns, for runs of these sizes, the run that each item is in."""
    return np.repeat(np.arange(len(counts)), counts)


def run_at(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns the run that holds each position. An empty run holds none."""
    return np.searchsorted(edges, positions, "right") - 1


def run_edges(values: np.ndarray) -> np.ndarray:
    """Returns the edges of the runs of equal values.

    >>> run_edges(np.array([7, 7, 4, 4, 4])).tolist()
    [0, 2, 5]
    """
    if len(values) == 0:
        return np.zeros(1, np.int64)
    changes = np.flatnonzero(values[1:] != values[:-1]) + 1
    return np.concatenate([[0], changes, [len(values)]])


def run_sizes(values: np.ndarray) -> np.ndarray:
    """Returns the sizes of the runs of equal values."""
    return np.diff(run_edges(values))


def distinct(values: np.ndarray) -> np.ndarray:
    """Stands in for `np.unique`, whose first call takes longer than planning a small epoch."""
    values = np.sort(values)
    return values[run_edges(values)[:-1]]


def stable_order(keys: np.ndarray) -> np.ndarray:
    """Returns `argsort(kind="stable")` of non-negative integers, but faster."""
    if len(keys) == 0:
        return np.zeros(0, np.int64)
    if int(keys.max()).bit_length() + len(keys).bit_length() > 64:
        return np.argsort(keys, kind="stable")
    return _order_in_place(keys.astype(np.uint64))


def _order_in_place(keys: np.ndarray) -> np.ndarray:
    """Turns the keys into their own stable argsort.

    Sorting keys that carry their index in the low bits is several times as fast as argsort.
    """
    index_bits = len(keys).bit_length()
    keys <<= np.uint64(index_bits)
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    keys &= np.uint64(2**index_bits - 1)
    return keys.view(np.int64)


def order_within(groups: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Returns the order by group, and inside each group by the upper half of the random `bits`."""
    keys = bits >> HALF_WORD
    if int(groups.max(initial=0)).bit_length() + len(groups).bit_length() <= 32:
        keys |= groups.astype(np.int64, copy=False).view(np.uint64) << HALF_WORD
        return _order_in_place(keys)
    order = stable_order(keys)
    return order[stable_order(groups[order])]


def shuffled(count: int, draws: Draws) -> np.ndarray:
    """Returns a random permutation of `count` items."""
    return stable_order(draws.first(count) >> HALF_WORD)


def shuffled_part(count: int, draws: Draws, start: int, stop: int) -> np.ndarray:
    """Returns `shuffled(count, draws)[start:stop]`, with memory for little more than the result.

    The keys are uniform, so the r-th smallest lies near r / count of their range. One sweep over
    all keys counts those below an estimate of the wanted range, and keeps those within it.
    """
    margin = 4 * math.isqrt(count) + 1  # at least eight standard deviations of a key's place
    while 2 * (stop - start + 2 * margin) < count:
        low = max(start - margin, 0) * 2**32 // count
        high = (stop + margin) * 2**32 // count + 1
        count_below, near = _keys_between(count, draws, low, high)
        if count_below <= start and stop <= count_below + len(near):
            order = stable_order(draws.at(near) >> HALF_WORD)
            return near[order[start - count_below : stop - count_below]]
        margin *= 2
    return shuffled(count, draws)[start:stop]


def _keys_between(count: int, draws: Draws, low: int, high: int) -> tuple[int, np.ndarray]:
    """Returns how many keys lie below `low`, and the items whose keys lie from there to `high`."""
    count_below = 0
    between = []
    for first in range(0, count, SLICE):
        keys = draws.at(np.arange(first, min(first + SLICE, count)))
        keys >>= HALF_WORD
        too_low = keys < np.uint64(low)
        count_below += int(np.count_nonzero(too_low))
        between.append(np.flatnonzero((keys < np.uint64(high)) ^ too_low) + first)
    return count_below, np.concatenate(between)


def shuffled_places(place: np.ndarray, size: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Returns where each place goes in the shuffle of `size` things that its `bits` choose.

    No shuffle is listed. Each round pairs the places by their sum, and a coin swaps each pair.
    """
    for round_number in range(SWAP_ROUNDS):
        bits = scramble(bits, round_number)
        partner = below(bits, size) - place
        partner += size * (partner < 0)
        coin = scramble(bits + np.maximum(place, partner).view(np.uint64), 0) >> np.uint64(63)
        place = np.where(coin, partner, place)
    return place


def spread_times(sizes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Returns a random time, in the upper half of a word, for each item of runs of these sizes.

    A run of n items gets one time in each n-th of the whole, in random order. Sorting by these
    times shuffles, but keeps the items of one run further apart than chance would.
    """
    # In fixed point, the time is (shuffled number + random fraction) / n.
    time = _shuffled_numbers(sizes, bits)
    time <<= HALF_WORD
    time |= bits & np.uint64(2**32 - 1)
    time //= np.repeat(sizes.astype(np.uint64), sizes)
    time <<= HALF_WORD
    return time


def _shuffled_numbers(sizes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Returns each run's numbers from 0 on, in the order of the upper half of their `bits`."""
    longest = int(sizes.max(initial=0))
    if longest > SHORT_RUN:
        run, number = unroll(sizes)
        return number[order_within(run, bits)].view(np.uint64)
    index = np.arange(len(bits))
    keys = (bits >> HALF_WORD).astype(np.uint32)
    number = (index - np.repeat(offsets(sizes)[:-1], sizes)).astype(np.int8)
    # An item moves up one for each later item of its run that is smaller, and that one moves down.
    moves = np.zeros(len(bits), np.int8)
    for gap in range(1, longest):
        in_one_run = number[gap:] >= gap
        swapped = ((keys[gap:] < keys[:-gap]) & in_one_run).view(np.int8)
        moves[:-gap] += swapped
        moves[gap:] -= swapped
    index += moves
    sorted_numbers = np.empty_like(number)
    sorted_numbers[index] = number
    return sorted_numbers.astype(np.uint64)


def cycles(size: int, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Splits items `start` to `stop` of endless cycles through `size` things, cycle by cycle.

    Yields each cycle's number, and the start and stop within it.

    >>> list(cycles(4, 3, 9))
    [(0, 3, 4), (1, 0, 4), (2, 0, 1)]
    """
    for cycle in range(start // size, ceil_div(stop, size)):
        origin = cycle * size
        yield cycle, max(start - origin, 0), min(stop - origin, size)


def check_walk(key: str, count: int | None, size: int) -> None:
    """Refuses a setting that takes far more than the `size` things that there are in each pass."""
    limit = max(size, min(MAX_WALKED, MAX_CYCLES * size))
    if count and size and count > limit:
        raise ConfigError(
            f"{key} is {count}, which would go {count // size} times through all {size} in each "
            f"epoch, and the limit here is {limit}: lower it, or remove it to go through them once"
        )


def walk(size: int, count: int, pass_number: int, seed: int, shuffle: bool) -> np.ndarray:
    """Returns the `count` of `size` things that a pass takes.

    Each pass goes on where the one before it stopped, in endless cycles through all of them.
    """
    start = pass_number * count
    if not shuffle:
        return (start % size + np.arange(count)) % size
    if size > MAX_SHUFFLED:
        raise ConfigError(
            f"the dataset has {size} keys, and at most {MAX_SHUFFLED} can be shuffled: choose "
            "some with batches, or set shuffle: false"
        )
    if count <= size:
        taken = [
            shuffled_part(size, Draws(seed, cycle, "sequences"), first, stop)
            for cycle, first, stop in cycles(size, start, start + count)
        ]
        return np.concatenate(taken)
    # There may be very many small cycles, so they are shuffled together.
    numbers = range(start // size, ceil_div(start + count, size))
    salts = np.fromiter((Draws(seed, cycle, "sequences").salt for cycle in numbers), np.uint64)
    keys = scramble(np.broadcast_to(np.arange(size), (len(salts), size)), salts[:, None])
    keys >>= HALF_WORD
    return np.argsort(keys, kind="stable").ravel()[start % size :][:count]
