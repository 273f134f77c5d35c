"""The usual order: chunks into bundles, bundles into pools, pools into batches.

A bucket is the chunks of one group and one width, which may share a batch. A bundle is a few
consecutive chunks of one visit, which stay in one pool so that they can share a decode. A pool is
a few batches of one bucket, whose chunks are shuffled together.

Only bundles and pools are listed for the whole pass. Chunks are listed a few pools at a time, so a
pass starts, or resumes, without ever holding all of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqchunk.plan.draws import Draws, below, scramble
from seqchunk.plan.grid import Grid
from seqchunk.plan.indices import (
    distinct,
    offsets,
    order_within,
    shuffled,
    slices,
    spread_times,
    stable_order,
    unroll,
)
from seqchunk.plan.orders.leftovers import last_batches
from seqchunk.plan.rows import ROWS_AT_A_TIME, Batches, Rows
from seqchunk.plan.settings import OrderSettings

# Short bundles mix well; long ones share more of a decode.
SHORTEST_BUNDLE, LONGEST_BUNDLE = 4, 16
# Pools of this many buckets take turns, so that lengths vary from step to step.
OPEN_POOLS = 4
_MIX = 4


def mix(pool: np.ndarray, run_sizes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Shuffles rows within their pools, and keeps the rows of each run apart."""
    return order_within(pool, spread_times(run_sizes, scramble(bits, _MIX)))


def bundle_size(settings: OrderSettings) -> int:
    """One shuffle over everything needs no bundles."""
    if settings.num_cache_chunks == "all":
        return 1
    return min(max(settings.pool_batches, SHORTEST_BUNDLE), LONGEST_BUNDLE)


def parts_of(
    pool_steps: np.ndarray, open_pools: int, step: int, batch_size: int
) -> Iterator[tuple[int, int]]:
    """The ranges of pools to list at a time, from `step` on. Open pools are listed together."""
    count = len(pool_steps) - 1
    first = (int(np.searchsorted(pool_steps, step, "right")) - 1) // open_pools * open_pools
    stride = 1  # so that the first batch comes soon
    while step < pool_steps[count]:
        stop = int(np.searchsorted(pool_steps, step + stride))
        stop = min(-(-stop // open_pools) * open_pools, count)
        yield first, stop
        first, step, stride = stop, int(pool_steps[stop]), max(1, ROWS_AT_A_TIME // batch_size)


def bucket_numbers(group: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Small numbers that are equal where both group and width are."""
    widths = distinct(np.concatenate([distinct(width[part]) for part in slices(len(width))]))
    bucket = np.searchsorted(widths, width)
    for part in slices(len(width)):
        bucket[part] += group[part] * len(widths)
    if bucket.max(initial=0) > len(bucket):
        return np.unique(bucket, return_inverse=True)[1]
    return bucket


class Pieces(NamedTuple):
    """Piece n is the `size[n]` chunks of one bundle that lie in range `within[n]`."""

    within: np.ndarray
    size: np.ndarray
    visit: np.ndarray
    origin: np.ndarray
    """The chunk at position p is chunk number `p - origin` of the visit."""


class Bundles:
    """Gives each chunk of a pass a position: bucket after bucket, and in each, bundle after bundle.

    A visit's `count` chunks are split evenly into bundles of at most `size`. With `draws`, the
    bundles of a bucket are shuffled.
    """

    def __init__(
        self, count: np.ndarray, bucket: np.ndarray, size: np.ndarray | int, draws: Draws | None
    ) -> None:
        self._count = count
        self._visit_edges = offsets((count + (size - 1)) // size)
        total = int(self._visit_edges[-1])
        # One word holds, from the top, the bucket, a random time and the bundle's number, so that
        # one sort in place orders them.
        bucket_bits = np.uint64(max(1, int(bucket.max(initial=0)).bit_length()))
        number_mask = np.uint64(2 ** total.bit_length() - 1)
        keys, sizes = np.empty(total, np.uint64), np.empty(total, np.min_scalar_type(np.max(size)))
        self._visit = np.empty(total, np.min_scalar_type(len(count)))
        for part in slices(len(count)):
            edges = self._visit_edges[part.start : part.stop + 1]
            bundles, these = np.diff(edges), slice(edges[0], edges[-1])
            key = np.arange(edges[0], edges[-1], dtype=np.uint64)
            if draws is not None:
                key |= (spread_times(bundles, draws.at(key)) >> bucket_bits) & ~number_mask
            visit, number = unroll(bundles)
            top = bucket[part].astype(np.uint64) << (np.uint64(64) - bucket_bits)
            keys[these] = key | top[visit]
            self._visit[these] = visit + part.start
            even, odd = np.divmod(count[part], np.maximum(bundles, 1))
            sizes[these] = even[visit] + (number < odd[visit])
        keys.sort()
        keys &= number_mask
        self._order = keys.view(np.int64)
        self._edges = offsets(sizes[self._order])

    def pieces(self, first: np.ndarray, stop: np.ndarray) -> Pieces:
        """These ranges of positions, none empty, cut wherever a bundle ends."""
        low = np.searchsorted(self._edges, first, "right") - 1
        within, later = unroll(np.searchsorted(self._edges, stop) - low)
        turn = low[within] + later
        start, end = self._edges[turn], self._edges[turn + 1]
        size = np.minimum(end, stop[within]) - np.maximum(start, first[within])
        bundle = self._order[turn]
        visit = self._visit[bundle].astype(np.int64)
        first_bundle = self._visit_edges[visit]
        even, odd = np.divmod(self._count[visit], self._visit_edges[visit + 1] - first_bundle)
        number = bundle - first_bundle
        return Pieces(within, size, visit, start - number * even - np.minimum(number, odd))

    def chunks(self, first: np.ndarray, stop: np.ndarray) -> tuple[Pieces, np.ndarray, np.ndarray]:
        """The pieces of these ranges, and for each of their chunks its piece and its position."""
        pieces, sizes = self.pieces(first, stop), stop - first
        position = np.repeat(first - offsets(sizes)[:-1], sizes)
        position += np.arange(len(position))
        return pieces, np.repeat(np.arange(len(pieces.size)), pieces.size), position


class Pools(NamedTuple):
    """Pool n is the `size[n]` chunks from position `first[n]` on."""

    first: np.ndarray
    size: np.ndarray
    batches: np.ndarray
    spare: np.ndarray
    """Chunks that fill no batch. Only a bucket's last pool has any."""
    bucket: np.ndarray

    @staticmethod
    def divide(chunks: np.ndarray, batch_size: int, most_batches: int) -> "Pools":
        """Divides buckets of this many chunks evenly."""
        full, spare = np.divmod(chunks, batch_size)
        pools = np.maximum(-(-full // most_batches), 1)
        bucket, number = unroll(pools)
        before = number * full[bucket] // pools[bucket]
        batches = (number + 1) * full[bucket] // pools[bucket] - before
        spare = np.where(number == pools[bucket] - 1, spare[bucket], 0)
        size = batches * batch_size + spare
        return Pools(offsets(size)[:-1], size, batches, spare, bucket)


class PooledOrder:
    """The global batches of one pass: full ones from pools, then those made of leftovers."""

    def __init__(self, grid: Grid, group: np.ndarray, draws: Draws) -> None:
        settings = grid.settings
        self._grid, self._draws, self._settings = grid, draws, settings
        self._one_shuffle = settings.num_cache_chunks == "all"
        bucket = bucket_numbers(group, grid.width)
        chunks = np.zeros(bucket.max(initial=0) + 1, np.int64)
        np.add.at(chunks, bucket, grid.count)
        self._bundles = self._make_bundles(bucket)
        most_batches = 1 if self._one_shuffle else settings.pool_batches
        chunks = chunks[chunks > 0]
        self._pools = Pools.divide(chunks, settings.global_batch_size, most_batches)
        self._pool_order = self._order_pools()
        self._pool_steps = offsets(self._pools.batches[self._pool_order])
        self._open_pools = OPEN_POOLS if settings.shuffle and len(chunks) > 1 else 1
        self.full_steps = int(self._pool_steps[-1])

        pool, position = self._spare_positions(np.flatnonzero(self._pools.spare))
        _, _, visit, origin = self._bundles.pieces(position, position + 1)
        spare = self._rows(position, visit, position - origin, pool)
        chance = self._pools.spare[pool] / chunks[self._pools.bucket[pool]]
        self.leftovers = last_batches(spare, group[visit], grid.length[visit], chance, settings)

    def _make_bundles(self, bucket: np.ndarray) -> Bundles:
        count = self._grid.count
        if not self._settings.shuffle:
            return Bundles(count, bucket, int(count.max(initial=1)), None)
        return Bundles(count, bucket, bundle_size(self._settings), self._draws.fork("blocks"))

    def _order_pools(self) -> np.ndarray:
        """The pools that hold a batch: shuffled, or else in the order of their first visits."""
        pools = np.flatnonzero(self._pools.batches)
        if self._settings.shuffle:
            return pools[shuffled(len(pools), self._draws.fork("pools"))]
        first = self._pools.first[pools]
        return pools[stable_order(self._bundles.pieces(first, first + 1).visit)]

    def _rows(
        self, position: np.ndarray, visit: np.ndarray, number: np.ndarray, pool: np.ndarray
    ) -> Rows:
        bits = self._draws.fork("chunks").at(position)
        pool = self._pools.bucket[pool] if self._one_shuffle else pool
        return self._grid.rows(visit, number, bits, pool)

    def _spare_positions(self, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chunks that fill no batch, from all over their pool so that they mix too."""
        which, number = unroll(self._pools.spare[pools])
        pool = pools[which]
        first, size = self._pools.first[pool], self._pools.size[pool]
        spare = self._pools.spare[pool]
        if not self._settings.shuffle:
            return pool, first + size - spare + number
        turn = below(self._draws.fork("spare").at(pool), size)
        return pool, first + (number * size + turn) // spare

    def full_batches(self, step: int) -> Iterator[Batches]:
        """The full batches from `step` on."""
        size = self._settings.global_batch_size
        for first, stop in parts_of(self._pool_steps, self._open_pools, step, size):
            batches = self._expand(first, stop)
            yield batches.steps(max(step - int(self._pool_steps[first]), 0), len(batches))

    def _expand(self, first: int, stop: int) -> Batches:
        pools, size = self._pool_order[first:stop], self._settings.global_batch_size
        starts, sizes = self._pools.first[pools], self._pools.size[pools]
        pieces, piece, position = self._bundles.chunks(starts, starts + sizes)
        piece_sizes = pieces.size
        if (spare := self._pools.spare[pools]).any():
            unused = self._spare_positions(pools)[1] - np.repeat(
                starts - offsets(sizes)[:-1], spare
            )
            piece_sizes = piece_sizes - np.bincount(piece[unused], minlength=len(piece_sizes))
            piece, position = np.delete(piece, unused), np.delete(position, unused)
        pool_of_batch = np.repeat(np.arange(len(pools)), self._pools.batches[pools])
        if self._settings.shuffle:
            bits = self._draws.fork("mix").at(position)
            order = mix(np.repeat(pool_of_batch, size), piece_sizes, bits)
            # With rows in the order of their bundles, a bundle's chunks mostly go to one rank.
            order = np.sort(order.astype(np.uint32).reshape(-1, size))
            bits = self._draws.fork("steps").at(self._pool_steps[first] + np.arange(len(order)))
            turns = order_within(pool_of_batch // self._open_pools, bits)
            order, pool_of_batch = order[turns].ravel().astype(np.int64), pool_of_batch[turns]
            piece, position = piece.take(order), position.take(order)
        visit, number = pieces.visit.take(piece), position - pieces.origin.take(piece)
        rows = self._rows(position, visit, number, np.repeat(pools[pool_of_batch], size))
        return Batches(rows, np.arange(0, len(rows) + 1, size))
