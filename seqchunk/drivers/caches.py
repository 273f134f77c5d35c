"""Planning as sequences arrive, for a dataset that cannot tell its lengths: a cache a bucket."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.dataset import Caches
from seqchunk.drivers.held import Sample, only_chunks
from seqchunk.errors import ConfigError, show
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import MAX_CHUNKS, Grid
from seqchunk.plan.indices import offsets, run_edges, shuffled, stable_order, unroll
from seqchunk.plan.losses import Losses
from seqchunk.plan.orders.leftovers import last_batches
from seqchunk.plan.orders.pooled import OPEN_POOLS, bucket_numbers, mix
from seqchunk.plan.rows import Batches, Rows
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.widths import FEWEST_LENGTHS, draw_widths


class NativeCaches(Caches):
    """One pass of one rank, which batches its own samples."""

    def __init__(self, order: OrderSettings, draws: Draws, rank: int) -> None:
        self.settings = settings = replace(order, world_size=1)
        self.steps, self._limit = 0, order.pool_batches * order.batch_size
        self._group_numbers: dict[Any, int] = {}
        self._first: tuple[str, dict[str, None]] | None = None
        self._candidates = settings.candidates(None)
        self._shared_draws, self._draws = draws, draws.fork("rank", rank)
        self._longest, self._arrivals = 1, 0
        self._rows = Rows.empty()
        self._lengths = self._groups = np.zeros(0, np.int64)
        """Of each row's sample."""
        self._chunks_in_bucket: Counter[tuple[int, int]] = Counter()
        self.losses = Losses()
        # Joined to `rows` only when a cache may be full, or a vast one would take quadratic time.
        self._new: list[tuple[Rows, np.ndarray, np.ndarray]] = []
        self._count = 0

    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        self._first = self._first or (samples[0].id, samples[0].streams)
        for sample in samples:
            check_same_streams(sample.id, sample.streams, *self._first)
        keys = [(sample.form, _group(sample, self.settings.group_by)) for sample in samples]
        numbers = self._group_numbers
        groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        rows, counts = self._cut(np.array([sample.length for sample in samples]), groups)
        if self.settings.leaves_gaps(self._candidates):
            samples = list(map(only_chunks, samples, Batches(rows, offsets(counts))))
        return list(zip(samples, counts.tolist(), strict=True))

    def _cut(self, lengths: np.ndarray, groups: np.ndarray) -> tuple[Rows, np.ndarray]:
        """The chunks of the next samples, and how many each gives."""
        arrival = np.arange(self._arrivals, self._arrivals + len(lengths))
        self._arrivals += len(lengths)
        # In powers of two, so that the choice of lengths soon settles.
        self._longest = max(self._longest, 2 ** int(lengths.max()).bit_length())
        draws, bits = self._shared_draws.fork("palette"), self._draws.fork("cut").at(arrival)
        widths = self._candidates.sample(FEWEST_LENGTHS, self._longest, draws)
        width = draw_widths(lengths, widths, self._candidates.shortest, bits)
        multiple, shift = np.ones_like(lengths), np.full_like(lengths, self._candidates.shift)
        grid = Grid.cut(self.settings, arrival, lengths, multiple, width, shift, bits)
        if grid.count.sum(dtype=float) > MAX_CHUNKS // 64:
            raise ConfigError(
                f"one sequence gives {grid.count.max()} chunks, too many for a cache: raise "
                "chunk_length or the shift, or lower crops"
            )
        for group, frames, count in np.stack([groups, width, grid.count], 1).tolist():
            self._chunks_in_bucket[group, frames] += count
        visit, number = unroll(grid.count)
        chunk_bits = self._draws.fork("chunks").at(bits[visit] + number.view(np.uint64))
        new = grid.rows(visit, number, chunk_bits, np.zeros_like(visit))
        self._new.append((new, lengths[visit], groups[visit]))
        self._count += len(new)
        self.losses += Losses.of(grid)
        return new, grid.count

    def flush_full(self) -> Iterator[Batches]:
        """The fullest cache, while it is full or all together hold too much."""
        while self._count >= self._limit:
            _, bucket, sizes = self._buckets()
            if sizes.max() < self._limit and len(self._rows) < OPEN_POOLS * self._limit:
                return
            batches = self._take(bucket, sizes * (np.arange(len(sizes)) == sizes.argmax()))
            if not len(batches):
                return
            self.steps += len(batches)
            yield batches

    def flush_rest(self) -> Iterator[Batches]:
        _, bucket, sizes = self._buckets()
        full, left = self._take(bucket, sizes), self._rows
        buckets = list(zip(self._groups.tolist(), left.width.tolist(), strict=True))
        spare = Counter(buckets)
        chance = np.array([spare[each] / self._chunks_in_bucket[each] for each in buckets])
        last, dropped, ends = last_batches(left, self._groups, self._lengths, chance, self.settings)
        self.losses += Losses(leftover_chunks=len(dropped), trimmed_chunks=len(ends))
        self.steps += len(full) + len(last)
        yield Batches.join([full, last])

    def _buckets(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, lengths, groups = zip(
            (self._rows, self._lengths, self._groups), *self._new, strict=True
        )
        self._rows, self._new = Rows.join(rows), []
        self._lengths, self._groups = np.concatenate(lengths), np.concatenate(groups)
        numbers = bucket_numbers(self._groups, self._rows.width)
        return np.unique(numbers, return_inverse=True, return_counts=True)

    def _take(self, bucket: np.ndarray, offered: np.ndarray) -> Batches:
        """Full batches from the oldest rows, so that the rows left hold few sequences in memory."""
        size = self.settings.batch_size
        owner, age = unroll(np.bincount(bucket, minlength=len(offered)))
        taken = stable_order(bucket)[age < (offered // size * size)[owner]]
        rows, kept = self._rows[taken], np.ones(len(bucket), bool)
        if self.settings.shuffle and len(taken):
            runs = np.diff(run_edges(rows.sequence))
            order = mix(bucket[taken], runs, rows.bits).reshape(-1, size)
            rows = rows[order[shuffled(len(order), self._draws.fork(self._arrivals))].ravel()]
        kept[taken] = False
        self._rows = self._rows[kept]
        self._lengths, self._groups = self._lengths[kept], self._groups[kept]
        self._count = len(self._rows)
        return Batches(rows, np.arange(0, len(rows) + 1, size))


def _group(sample: Sample, name: str | None) -> Any:
    if name is None:
        return None
    if name not in sample.repeated or np.size(sample.repeated[name]) != 1:
        raise ConfigError(
            f"group_by must name a single value in each sample, and {show(name)} is none in id "
            f"{sample.id!r}, whose values are {list(sample.repeated)}"
        )
    return np.asarray(sample.repeated[name]).item()
