"""Ordering: chunks into blocks, blocks into pools, pools into batches.

Only blocks and batches are listed for the whole pass. Chunks are listed a few pools at a time,
so a pass starts, or resumes, without ever holding all of them.
"""

from collections.abc import Iterator

import numpy as np

from seqchunk.plan.cut import Grid
from seqchunk.plan.draws import Draws, scramble
from seqchunk.plan.leftovers import last_batches
from seqchunk.plan.order import (
    offsets,
    order_within,
    run_edges,
    shuffled,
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
    """Numbers that are equal where both group and width are."""
    widths = np.unique(width)
    return group * len(widths) + np.searchsorted(widths, width)


class PooledOrder:
    """The global batches of one pass: full ones from pools, then those made of leftovers."""

    def __init__(self, grid: Grid, group: np.ndarray, draws: Draws) -> None:
        self._grid, self._draws, self._settings = grid, draws, grid.settings
        bucket = bucket_numbers(group, grid.width)
        self._lay_blocks(bucket)
        edges = run_edges(bucket[self._block_visit])
        self._lay_pools(self._block_edges[edges])
        self._order_pools(several_buckets=len(edges) > 2)
        pool, position = self._spare_positions(np.flatnonzero(self._pool_spare))
        visit = self._block_visit[self._block_at(position)]
        spare = self._rows(position, self._block_at(position), pool)
        self.last, self.leftover_chunks, self.trimmed_frames = last_batches(
            spare, group[visit], grid.length[visit], self._settings
        )
        self.full_steps = int(self._pool_batches.sum())

    def _lay_blocks(self, bucket: np.ndarray) -> None:
        """Lays all chunks on one line, by bucket, and within it by block."""
        count = self._grid.count
        size = min(max(self._settings.pool_batches, SHORTEST_BLOCK), LONGEST_BLOCK)
        blocks = -(-count // size) if self._settings.shuffle else np.minimum(count, 1)
        visit, place = unroll(blocks)
        if self._settings.shuffle:
            bits = self._draws.fork("blocks").first(len(visit))
            order = order_within(bucket[visit], spread_times(blocks, bits))
        else:
            order = stable_order(bucket[visit])
        visit, place = visit[order], place[order]
        count, blocks = count[visit], blocks[visit]
        self._block_visit, self._block_first = visit, place * count // blocks
        self._block_edges = offsets((place + 1) * count // blocks - self._block_first)

    def _lay_pools(self, bucket_edges: np.ndarray) -> None:
        """Divides each bucket's part of the line evenly; its last pool takes the spare chunks."""
        full, spare = np.divmod(np.diff(bucket_edges), self._settings.batch_size)
        pools = np.maximum(-(-full // self._settings.pool_batches), 1)
        bucket, place = unroll(pools)
        before = place * full[bucket] // pools[bucket]
        self._pool_batches = (place + 1) * full[bucket] // pools[bucket] - before
        self._pool_first = bucket_edges[bucket] + before * self._settings.batch_size
        self._pool_spare = np.where(place == pools[bucket] - 1, spare[bucket], 0)
        self._pool_size = self._pool_batches * self._settings.batch_size + self._pool_spare

    def _order_pools(self, several_buckets: bool) -> None:
        """Puts pools in order, in windows whose batches are shuffled together."""
        pools = np.flatnonzero(self._pool_batches)
        together = 1
        if self._settings.shuffle:
            order = shuffled(len(pools), self._draws.fork("pools"))
            if several_buckets:
                together = len(pools) if self._settings.num_cache_chunks == "all" else OPEN_POOLS
        else:
            order = stable_order(self._block_visit[self._block_at(self._pool_first[pools])])
        self._pools = pools[order]
        self._pool_steps = offsets(self._pool_batches[self._pools])
        self._together = max(together, 1)

    def _block_at(self, position: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._block_edges, position, "right") - 1

    def _rows(self, position: np.ndarray, block: np.ndarray, pool: np.ndarray) -> Rows:
        number = self._block_first[block] + position - self._block_edges[block]
        bits = self._draws.fork("chunks").at(position)
        return self._grid.rows(self._block_visit[block], number, bits, pool)

    def _spare_positions(self, pools: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chunks that fill no batch, from all over their pool so that they mix too."""
        which, place = unroll(self._pool_spare[pools])
        pool = pools[which]
        size, spare = self._pool_size[pool], self._pool_spare[pool]
        if not self._settings.shuffle:
            return pool, self._pool_first[pool] + size - spare + place
        turn = self._draws.fork("spare").at(pool) % size.astype(np.uint64)
        return pool, self._pool_first[pool] + (place * size + turn.astype(np.int64)) // spare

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
        pool, place = unroll(self._pool_size[pools])
        position = self._pool_first[pools][pool] + place
        if self._pool_spare[pools].any():
            keep = ~np.isin(position, self._spare_positions(pools)[1])
            pool, position = pool[keep], position[keep]
        block = self._block_at(position)
        if self._settings.shuffle:
            bits = self._draws.fork("mix").at(position)
            order = mix_order(pool, block * len(pools) + pool, bits).reshape(-1, size)
            # With rows in block order, a block's chunks mostly go to the same rank.
            order.sort(axis=1)
            step = self._pool_steps[first] + np.arange(len(order))
            window = pool[::size] // self._together
            order = order[order_within(window, self._draws.fork("steps").at(step))].ravel()
            pool, position, block = pool[order], position[order], block[order]
        return Batches(self._rows(position, block, pools[pool]), np.arange(0, len(pool) + 1, size))
