"""The order under `weights`, and for corpora laid end to end: each class has its share.

A queue is the chunks of one class in one group, in shuffled bundles. It goes round as often as its
share asks, and a turn round it is a lap. A slot is the `chunks_per_class` rows, or the one row,
that a batch takes from a queue at once.

Each queue owns a range of a group's tickets, one ticket for each slot of the pass. Of a group's n
pools, each takes every n-th ticket, and deals those out to its batches in turn. So every pool, and
every batch, holds each share give or take a slot, and any pool can be listed alone. However unequal
the classes are, a pass lists only bundles and pools, as the usual order does.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws, below, scramble
from seqchunk.plan.grid import MAX_CHUNKS, Grid
from seqchunk.plan.indices import offsets, order_within, run_edges, stable_order, unroll
from seqchunk.plan.orders.leftovers import Leftovers
from seqchunk.plan.orders.pooled import (
    OPEN_POOLS,
    Bundles,
    bucket_numbers,
    bundle_size,
    mix,
    parts_of,
)
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.widths import Widths, deal_to_fit, swaps_to_fit, widest_possible

# With a range of lengths, pools grow until a class is in this many batches, up to this many rows.
CHOICE_OF_BATCHES, LARGEST_POOL = 32, 2**18
# Dealing to fit takes time for each class and batch, so it covers at most this many batches.
DEALT_TOGETHER = 64


def slots_wanted(
    slots: np.ndarray, group: np.ndarray, label: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """How many slots each queue should get, so that all of its own `slots` come at least once."""
    weight = weights[label]
    if len(slots) == (group[-1] + 1) * np.count_nonzero(np.bincount(label)):
        # Every group has every class, so each group holds the shares by itself.
        return weight * np.maximum.reduceat(slots / weight, run_edges(group)[:-1])[group]
    of_class = np.bincount(label, slots)[label]
    return weight * (of_class / weight).max() * (slots / of_class)


def whole_tickets(
    wanted: np.ndarray, least: np.ndarray, group: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Divides each group's total in proportion to `wanted`. The largest remainders round up."""
    exact = wanted * (totals / np.bincount(group, wanted))[group]
    tickets = np.maximum(exact.astype(np.int64), least)
    missing = totals - np.add.reduceat(tickets, run_edges(group)[:-1])
    tickets[np.lexsort((tickets - exact, group))] += unroll(np.bincount(group))[1] < missing[group]
    return tickets


class Runs(NamedTuple):
    """Run n is the `slots[n]` slots that a pool takes from a queue, after `taken[n]` others."""

    pool: np.ndarray
    queue: np.ndarray
    taken: np.ndarray
    slots: np.ndarray


class WeightedOrder:
    """The global batches of one pass, which lasts until every class has been used up."""

    leftovers = Leftovers.none()

    def __init__(
        self,
        grid: Grid,
        group: np.ndarray,
        label: np.ndarray,
        weights: np.ndarray,
        widths: Widths,
        draws: Draws,
    ) -> None:
        """Some visit must have both chunks and weight."""
        self._grid, self._widths, self._draws, settings = grid, widths, draws, grid.settings
        self._slot_size = settings.chunks_per_class or 1
        self._batch_slots = settings.global_batch_size // self._slot_size
        count = grid.count if weights.all() else grid.count * (weights > 0)[label]
        bucket = bucket_numbers(group, label)
        chunks = np.bincount(bucket, count).astype(np.int64)
        example = np.zeros(len(chunks), np.int64)
        example[bucket] = np.arange(len(bucket))

        # Queues lie in random order, since neighbours among many classes seldom share a pool.
        buckets = np.flatnonzero(chunks)
        group = unroll(np.diff(run_edges(group[example[buckets]])))[0]
        buckets = buckets[order_within(group, draws.fork("queues").first(len(buckets)))]
        self._chunks, self._first_chunk = chunks[buckets], offsets(chunks)[buckets]
        self._group, self._example = group, grid.sequence[example[buckets]]
        least = -(-self._chunks // self._slot_size)
        wanted = slots_wanted(least, group, label[example[buckets]], weights)
        self._pools_of_group, self._pool_batches = self._divide(np.bincount(group, wanted))
        steps = self._pools_of_group * self._pool_batches
        tickets = whole_tickets(wanted, least, group, steps * self._batch_slots)
        _check_distinct_classes(tickets, steps[group], settings)
        self._tickets, self._first_ticket = offsets(tickets), offsets(steps * self._batch_slots)
        self._order_pools()
        self.full_steps = int(self._pool_steps[-1])

        # A bundle is at most what a pool takes from its queue, or it would fill a slot alone.
        sizes = np.ones(len(chunks), np.int64)
        sizes[buckets] = np.clip(tickets // self._pools_of_group[group], 1, bundle_size(settings))
        if settings.shuffle:
            self._bundles = Bundles(count, bucket, sizes[bucket], draws.fork("bundles"))
        else:
            self._bundles = Bundles(count, bucket, int(count.max()), None)

    def _divide(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For groups with this many slots: the number of pools, and the batches in each."""
        settings = self._grid.settings
        if (chunks := math.fsum(slots) * self._slot_size) > MAX_CHUNKS:
            raise ConfigError(
                f"with these weights, using up every class of {settings.balance_by!r} takes "
                f"{chunks:.0f} chunks, and a pass may hold {MAX_CHUNKS}: give the largest class "
                "more weight, use crops, or set num_samples_per_epoch"
            )
        if settings.num_cache_chunks == "all":  # bundles of one chunk shuffle everything already
            settings = replace(settings, num_cache_chunks=None)
        most = settings.pool_batches
        if self._widths.vary:
            # A short sequence finds its narrow batch among those that its class has in the pool.
            classes = int(np.bincount(self._group).max())
            enough = CHOICE_OF_BATCHES * -(-classes // self._batch_slots)
            most = max(most, min(enough, LARGEST_POOL // settings.global_batch_size))
        # A rounding error above a whole number is no reason for another batch.
        steps = np.ceil(slots / self._batch_slots * (1 - 1e-12)).astype(np.int64)
        pools = -(-steps // most)
        return pools, -(-steps // pools)

    def _order_pools(self) -> None:
        """Spreads each group's pools evenly over the pass, and gives each its first ticket."""
        group, number = unroll(self._pools_of_group)
        shuffled = number[order_within(group, self._draws.fork("tickets").first(len(group)))]
        order = np.argsort((number + 0.5) / self._pools_of_group[group], kind="stable")
        self._pool_group, self._pool_offset = group[order], shuffled[order]
        self._pool_steps = offsets(self._pool_batches[self._pool_group])
        self._open_pools = OPEN_POOLS if len(self._pools_of_group) > 1 else 1

    def _taken_before(self, pool: int) -> np.ndarray:
        """For each queue, its tickets that the pools before this one take."""
        pools, origins = self._pools_of_group, offsets(self._pools_of_group)
        earlier = np.sort(origins[self._pool_group[:pool]] + self._pool_offset[:pool])
        origin, group = origins[self._group], self._group
        begin, end = np.searchsorted(earlier, [origin, origin + pools[group]])

        def below_ticket(ticket: np.ndarray) -> np.ndarray:
            rounds, rest = np.divmod(ticket - self._first_ticket[group], pools[group])
            return rounds * (end - begin) + np.searchsorted(earlier, origin + rest) - begin

        return below_ticket(self._tickets[1:]) - below_ticket(self._tickets[:-1])

    def full_batches(self, step: int) -> Iterator[Batches]:
        taken, size = None, self._grid.settings.global_batch_size
        for first, stop in parts_of(self._pool_steps, self._open_pools, step, size):
            taken = self._taken_before(first) if taken is None else taken
            runs = self._runs(first, stop, taken)
            np.add.at(taken, runs.queue, runs.slots)
            batches = self._expand(first, stop, runs)
            yield batches.steps(max(step - int(self._pool_steps[first]), 0), len(batches))

    def _runs(self, first: int, stop: int, taken: np.ndarray) -> Runs:
        """Pool by pool, and within a pool in random order, so that all classes meet."""
        group = self._pool_group[first:stop]
        pool, number = unroll(self._pool_batches[group] * self._batch_slots)
        number *= self._pools_of_group[group][pool]
        number += (self._first_ticket[group] + self._pool_offset[first:stop])[pool]
        queue = np.searchsorted(self._tickets, number, "right") - 1
        edges = run_edges(pool * len(taken) + queue)
        order = order_within(pool[edges[:-1]], self._draws.fork("runs").at(number[edges[:-1]]))
        pool, queue, slots = pool[edges[order]], queue[edges[order]], np.diff(edges)[order]
        by_queue, before = stable_order(queue), np.empty_like(slots)
        sums, queue_edges = offsets(slots[by_queue]), run_edges(queue[by_queue])
        before[by_queue] = sums[:-1] - np.repeat(sums[queue_edges[:-1]], np.diff(queue_edges))
        return Runs(pool, queue, taken[queue] + before, slots)

    def _deal(self, first: int, stop: int, runs: Runs) -> np.ndarray:
        """The step of each slot of the runs, counted from the first pool's, rising in each run."""
        batches = self._pool_batches[self._pool_group[first:stop]]
        pool, step = unroll(batches)[0], self._pool_steps[first] + np.arange(batches.sum())
        # Open pools share their steps at random, but the pools of one group keep their order.
        window = pool // self._open_pools
        key = window * len(self._pools_of_group) + self._pool_group[first + pool]
        steps = np.empty_like(step)
        steps[stable_order(key)] = stable_order(
            key[order_within(window, self._draws.fork("steps").at(step))]
        )
        steps = steps[order_within(pool, self._draws.fork("deal").at(step))]
        # Each pool goes through its steps once for each slot of a batch.
        turns = np.repeat(np.arange(len(batches)), self._batch_slots)
        dealt = np.arange(len(step) * self._batch_slots)
        dealt += np.repeat(offsets(batches)[turns] - offsets(batches[turns])[:-1], batches[turns])
        run = np.repeat(np.arange(len(runs.slots)) * len(step), runs.slots)
        return np.sort(run + steps.take(dealt)) - run

    def _laps(self, runs: Runs) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Cuts the runs where their queues go round: each stretch's run, lap, first and stop."""
        begin, end = runs.taken * self._slot_size, (runs.taken + runs.slots) * self._slot_size
        chunks = self._chunks[runs.queue]
        run, later = unroll((end - 1) // chunks - begin // chunks + 1)
        lap, chunks, origin = (
            (begin // chunks)[run] + later,
            chunks[run],
            self._first_chunk[runs.queue][run],
        )
        first, stop = begin[run] - lap * chunks, end[run] - lap * chunks
        return run, lap, origin + np.maximum(first, 0), origin + np.minimum(stop, chunks)

    def _expand(self, first: int, stop: int, runs: Runs) -> Batches:
        grid, settings, draws = self._grid, self._grid.settings, self._draws
        run, lap, low, high = self._laps(runs)
        pieces, piece, position = self._bundles.chunks(low, high)

        # Each row of the pass has a number of its own, from which its random bits come.
        order, run_rows = np.arange(len(piece)), runs.slots * self._slot_size
        first_row = (self._tickets[runs.queue] + runs.taken) * self._slot_size
        row = order + np.repeat(first_row - offsets(run_rows)[:-1], run_rows)
        bits = draws.fork("chunks").at(row)

        # Chunk `order[n]` comes at `step[n]`. Chunks trade steps within their stretch, so a lap is
        # used up before the next begins.
        stretch = np.repeat(np.arange(len(run)), high - low)
        step = np.repeat(self._deal(first, stop, runs), self._slot_size)
        if settings.shuffle:
            order = mix(stretch, pieces.size, bits)
        if self._widths.vary:
            wanted = self._wanted(first, step, np.repeat(runs.queue, run_rows))
            limit = widest_possible(grid.length[pieces.visit], grid.width[pieces.visit])
            limit = limit[piece[order]]
            step = self._deal_again(runs, step, limit, wanted, bits)
            # A class that goes round quickly may have no narrow batch within a lap.
            for among in stretch, run[stretch]:
                to, source = swaps_to_fit(among, limit, wanted[step], bits)
                order[to], limit[to] = order[source], limit[source]
        order = order.take(stable_order((step << 16) | self._rank_keys(runs, order, first_row)))

        piece, position, bits = piece.take(order), position.take(order), bits.take(order)
        visit, pool = pieces.visit.take(piece), (first + runs.pool[run])[pieces.within].take(piece)
        rows = grid.rows(visit, position - pieces.origin.take(piece), bits, pool)
        if settings.shuffle and not settings.crops:
            laps = lap[pieces.within]
            lap_bits = scramble(draws.fork("laps").at(pieces.visit) + laps.view(np.uint64), 0)
            again = np.flatnonzero(laps.take(piece))
            rows.start[again] = grid.moved(visit[again], rows.start[again], lap_bits[piece[again]])
        if self._widths.vary:
            rows = self._widths.grow(grid, rows, visit, wanted)
        return Batches(rows, np.arange(0, len(rows) + 1, settings.global_batch_size))

    def _deal_again(
        self, runs: Runs, step: np.ndarray, limit: np.ndarray, wanted: np.ndarray, bits: np.ndarray
    ) -> np.ndarray:
        """Gives the narrow batches of a pool to its classes with short sequences."""
        size, run = self._slot_size, unroll(runs.slots)[0]
        step, limit, bits = step[::size].copy(), limit.reshape(-1, size), bits[::size]
        edges = offsets(runs.slots)[run_edges(runs.pool)]
        for first, stop in pairwise(edges.tolist()):
            by_step = (first + stable_order(step[first:stop])).reshape(-1, self._batch_slots)
            for part in np.array_split(by_step, -(-len(by_step) // DEALT_TOGETHER)):
                steps, own = step[part[:, 0]], np.sort(part, axis=None)
                slots, limits = np.diff(run_edges(run[own])), limit[own].ravel()
                if slots.min() >= len(steps) or limits.min() >= wanted[steps].max():
                    continue
                rising = limits[np.lexsort((limits, np.repeat(run[own], size)))][::size]
                dealt = deal_to_fit(slots, rising, wanted[steps], bits[own])
                step[own] = steps[dealt[np.lexsort((dealt, run[own]))]]
        return np.repeat(step, size)

    def _wanted(self, first: int, step: np.ndarray, queue: np.ndarray) -> np.ndarray:
        """The width that each step draws, given the step and the queue of each row."""
        example = np.empty(len(step) // self._grid.settings.global_batch_size, np.int64)
        example[step] = self._example[queue]
        steps = self._pool_steps[first] + np.arange(len(example))
        return self._widths.wanted(example, self._draws.fork("widths").at(steps))

    def _rank_keys(self, runs: Runs, order: np.ndarray, first_row: np.ndarray) -> np.ndarray | int:
        """How far into its run each chunk lies, in 16 bits, which orders the rows of a batch.

        So classes alternate, and a bundle mostly goes to one rank. Larger slots stay in one piece.
        """
        if self._slot_size > 1:
            return 0
        jitter = below(self._draws.fork("ranks").at(first_row), 2**16)
        jitter -= offsets(runs.slots)[:-1] << 16
        return ((order << 16) + np.repeat(jitter, runs.slots)) // np.repeat(runs.slots, runs.slots)


def _check_distinct_classes(
    tickets: np.ndarray, steps: np.ndarray, settings: OrderSettings
) -> None:
    if settings.chunks_per_class and (tickets > steps).any():
        classes = settings.global_batch_size // settings.chunks_per_class
        raise ConfigError(
            f"a global batch of {settings.global_batch_size} with chunks_per_class "
            f"{settings.chunks_per_class} holds {classes} different classes, so none can have more "
            f"than 1/{classes} of the weights, but a class of {settings.balance_by!r} has "
            f"{(tickets / steps).max() / classes:.0%} among those that can share its batches: "
            "lower batch_size, raise chunks_per_class, or change the weights"
        )
