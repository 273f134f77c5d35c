"""Ordering: chunks into blocks, blocks into pools, pools into batches.

Only blocks and batches are listed for the whole pass. Chunks are listed a few pools at a time,
so a pass starts, or resumes, without ever holding all of them.
"""

from collections.abc import Iterator

import numpy as np

from seqchunk.plan.blocks import Line
from seqchunk.plan.cut import Grid
from seqchunk.plan.draws import Draws, below, scramble
from seqchunk.plan.leftovers import last_batches
from seqchunk.plan.order import (
    offsets,
    order_within,
    run_edges,
    shuffled,
    slices,
    spread_times,
    stable_order,
    unroll,
)
from seqchunk.plan.rows import Batches, Rows

# Short blocks mix well; long ones share more of a decode.
SHORTEST_BLOCK, LONGEST_BLOCK = 4, 16
# Pools of this many buckets take turns, so that lengths vary from step to step.
OPEN_POOLS = 4
ROWS_AT_A_TIME = 2**14
_MIX = 4


def mix_order(pool: np.ndarray, runs: np.ndarray, bits: np.ndarray) -> np.ndarray:
    """Shuffles rows within their pools, and keeps the rows of each run of `runs` apart."""
    return order_within(pool, spread_times(np.diff(run_edges(runs)), scramble(bits, _MIX)))


def bucket_numbers(group: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Small numbers that are equal where both group and width are."""
    widths = np.unique(np.concatenate([np.unique(width[part]) for part in slices(len(width))]))
    bucket = np.searchsorted(widths, width)
    for part in slices(len(width)):
        bucket[part] += group[part] * len(widths)
    if bucket.max(initial=0) > len(bucket):
        return np.unique(bucket, return_inverse=True)[1]
    return bucket


class PooledOrder:
    """The global batches of one pass: full ones from pools, then those made of leftovers."""

    def __init__(self, grid: Grid, group: np.ndarray, draws: Draws) -> None:
        self._grid, self._draws, self._settings = grid, draws, grid.settings
        # One shuffle over everything needs no pool: chunks are shuffled alone, not in blocks.
        self._whole = self._settings.num_cache_chunks == "all"
        self._most_batches = 1 if self._whole else self._settings.pool_batches
        bucket = bucket_numbers(group, grid.width)
        chunks = np.zeros(bucket.max(initial=0) + 1, np.int64)
        np.add.at(chunks, bucket, grid.count)
        self._line = self._lay_blocks(bucket)
        self._lay_pools(chunks[chunks > 0])
        self._order_pools(several_buckets=int(np.count_nonzero(chunks)) > 1)
        pool, position = self._spare_positions(np.flatnonzero(self._pool_spare))
        _, _, visit, origin = self._line.pieces(position, position + 1)
        spare = self._rows(position, visit, position - origin, pool)
        self.last, self.leftover_chunks, self.trimmed_frames = last_batches(
            spare, group[visit], grid.length[visit], self._settings
        )
        self.full_steps = int(self._pool_batches.sum())

    def _lay_blocks(self, bucket: np.ndarray) -> Line:
        count = self._grid.count
        if not self._settings.shuffle:
            return Line(count, bucket, int(count.max(initial=1)), None)
        size = 1 if self._whole else min(max(self._most_batches, SHORTEST_BLOCK), LONGEST_BLOCK)
        return Line(count, bucket, size, self._draws.fork("blocks"))

    def _lay_pools(self, chunks: np.ndarray) -> None:
        """Divides each bucket's part of the line evenly; its last pool takes the spare chunks."""
        full, spare = np.divmod(chunks, self._settings.batch_size)
        pools = np.maximum(-(-full // self._most_batches), 1)
        bucket, place = unroll(pools)
        before = place * full[bucket] // pools[bucket]
        self._pool_batches = (place + 1) * full[bucket] // pools[bucket] - before
        self._pool_spare = np.where(place == pools[bucket] - 1, spare[bucket], 0)
        self._pool_size = self._pool_batches * self._settings.batch_size + self._pool_spare
        self._pool_first = offsets(self._pool_size)[:-1]
        self._pool_number = bucket if self._whole else np.arange(len(bucket))

    def _order_pools(self, several_buckets: bool) -> None:
        """Puts pools in order, in windows whose batches are shuffled together."""
        pools = np.flatnonzero(self._pool_batches)
        together = 1
        if self._settings.shuffle:
            order = shuffled(len(pools), self._draws.fork("pools"))
            together = OPEN_POOLS if several_buckets else 1
        else:
            first = self._pool_first[pools]
            order = stable_order(self._line.pieces(first, first + 1).visit)
        self._pools = pools[order]
        self._pool_steps = offsets(self._pool_batches[self._pools])
        self._together = together

    def _rows(
        self, position: np.ndarray, visit: np.ndarray, number: np.ndarray, pool: np.ndarray
    ) -> Rows:
        bits = self._draws.fork("chunks").at(position)
        return self._grid.rows(visit, number, bits, self._pool_number[pool])

    def _spare_positions(self, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chunks that fill no batch, from all over their pool so that they mix too."""
        which, place = unroll(self._pool_spare[pools])
        pool = pools[which]
        size, spare = self._pool_size[pool], self._pool_spare[pool]
        if not self._settings.shuffle:
            return pool, self._pool_first[pool] + size - spare + place
        turn = below(self._draws.fork("spare").at(pool), size)
        return pool, self._pool_first[pool] + (place * size + turn) // spare

    def full_batches(self, step: int) -> Iterator[Batches]:
        """The full batches from `step` on."""
        windows = np.append(np.arange(0, len(self._pools), self._together), len(self._pools))
        steps = self._pool_steps[windows]
        stride = max(1, ROWS_AT_A_TIME // self._settings.batch_size)
        while step < self.full_steps:
            first = int(np.searchsorted(steps, step, "right")) - 1
            stop = min(int(np.searchsorted(steps, step + stride)), len(steps) - 1)
            batches = self._expand(int(windows[first]), int(windows[stop]))
            yield batches.steps(step - int(steps[first]), len(batches))
            step = int(steps[stop])

    def _expand(self, first: int, stop: int) -> Batches:
        pools, size = self._pools[first:stop], self._settings.batch_size
        starts, sizes = self._pool_first[pools], self._pool_size[pools]
        pieces = self._line.pieces(starts, starts + sizes)
        piece = np.repeat(np.arange(len(pieces.size)), pieces.size)
        ahead = starts - offsets(sizes)[:-1]
        position = np.repeat(ahead, sizes) + np.arange(len(piece))
        if self._pool_spare[pools].any():
            spare = self._spare_positions(pools)[1] - np.repeat(ahead, self._pool_spare[pools])
            piece, position = np.delete(piece, spare), np.delete(position, spare)
        if self._settings.shuffle:
            pool, bits = pieces.stretch[piece], self._draws.fork("mix").at(position)
            order = mix_order(pool, piece, bits).reshape(-1, size)
            # With rows in block order, a block's chunks mostly go to the same rank.
            order.sort(axis=1)
            step = self._pool_steps[first] + np.arange(len(order))
            window = pool[::size] // self._together
            order = order[order_within(window, self._draws.fork("steps").at(step))].ravel()
            piece, position = piece[order], position[order]
        number, pool = position - pieces.origin[piece], pools[pieces.stretch][piece]
        rows = self._rows(position, pieces.visit[piece], number, pool)
        return Batches(rows, np.arange(0, len(rows) + 1, size))
