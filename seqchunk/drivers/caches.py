"""seqchunk's own order for a plain dataset, which plans as samples arrive.

Each rank loads its own keys. Their chunks wait in a cache for each *bucket*, that is, for each
group and width, and a cache is shuffled into batches when it is full.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.batch.steps import batch_steps
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.base import Run, other_ranks_error
from seqchunk.drivers.dataset import Arrivals, ArrivingEpoch, Caches, DatasetOrder
from seqchunk.drivers.samples import (
    Loading,
    Sample,
    SampleAssembler,
    SampleWorkers,
    all_keys,
    only_chunks,
    to_sample,
)
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import MAX_CHUNKS, Grid
from seqchunk.plan.indices import offsets, run_sizes, shuffled, stable_order, unroll
from seqchunk.plan.orders.leftovers import last_batches
from seqchunk.plan.orders.pooled import OPEN_POOLS, bucket_numbers, mix
from seqchunk.plan.report import Losses
from seqchunk.plan.rows import Batches, Rows
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import visit_order
from seqchunk.plan.widths import FEWEST_LENGTHS, draw_widths
from seqchunk.settings import Settings
from seqchunk.state import Position

# Samples are cut a few at a time, which numpy does about as fast as one.
SAMPLES_AT_A_TIME = 32
FRAMES_AT_A_TIME = 2**21


def needs_corpus_error(why: str) -> ConfigError:
    return ConfigError(
        f"{why}, and a plain dataset cannot tell them. Use a Corpus (Corpus.from_arrays takes "
        "arrays in memory or on disk)."
    )


class CachedOrder(DatasetOrder):
    """Decides which keys a rank loads, and with which seeds. `_BucketCaches` batches them."""

    def __init__(self, dataset: Any, settings: Settings) -> None:
        _check_needs_no_corpus(settings)
        self.settings = settings
        self.keys: Sequence[Any] = all_keys(dataset) if settings.keys is None else settings.keys
        if not len(self.keys):
            raise DataError("the dataset is empty")
        in_threads = settings.speed.executor == "thread" and settings.speed.num_workers
        collate = partial(to_sample, settings.collate_fn)
        self.loading = Loading(dataset, collate, seeds=not in_threads)

    def begin(self, run: Run, epoch: int) -> ArrivingEpoch:
        settings = run.applied_to(self.settings.order)
        key_count = settings.num_samples_per_epoch or len(self.keys)
        if key_count < run.world_size:
            raise ConfigError(
                f"{key_count} keys cannot be shared among {run.world_size} ranks: use fewer ranks, "
                "or a Corpus, whose chunks are shared"
            )
        if run.world_size > 1 and run.steps_per_epoch is None:
            self.warn_once(
                f"with a plain dataset the {run.world_size} ranks make different numbers of steps, "
                "which hangs distributed training: set steps_per_epoch, or use a Corpus"
            )
        return _CachedEpoch(self, settings, run.rank, epoch)

    def saved_settings(self, run: Run) -> dict[str, Any]:
        return run.applied_to(self.settings.order).as_json()

    def describe_data(self) -> dict[str, Any]:
        # A range is hashed as its own text, since it may be vast.
        lines = [self.keys] if isinstance(self.keys, range) else self.keys
        return {"sequences": len(self.keys), "keys": digest(lines)}

    def start_of(self, run: Run, epoch: int) -> tuple[int, int]:
        return epoch, 0  # makes the state one of version 2, whose order needs no warning

    def restore(self, run: Run, saved: Position) -> Position:
        if saved.step and saved.world_size != run.world_size:
            why = "with a plain dataset, each rank makes its batches from its own keys"
            raise other_ranks_error(run, saved, why)
        self.warn_of_version_1(saved, run.applied_to(self.settings.order))
        return saved


def _check_needs_no_corpus(settings: Settings) -> None:
    if settings.order.balance_by:
        why = "balance_by needs every sequence's class and length before it reads any"
        raise needs_corpus_error(why)
    if settings.augment:
        why = "augment needs every stream's rate and shape before it reads any"
        raise needs_corpus_error(why)
    if settings.on_error != "raise":
        why = "on_error: replace keeps the step count, which needs the lengths beforehand"
        raise needs_corpus_error(why)
    settings.order.candidates(rate=None)  # raises for a time, which needs a rate


class _CachedEpoch(ArrivingEpoch):
    """One epoch of one rank."""

    def __init__(self, order: CachedOrder, settings: OrderSettings, rank: int, epoch: int) -> None:
        self._order = order
        self._settings = settings
        self._rank = rank
        self._epoch = epoch
        self._steps = batch_steps(
            emit_starts=order.settings.emit_starts, transform=order.settings.transform
        )
        self._losses_of_earlier_passes = Losses()

    def start_workers(self) -> None:
        speed = self._order.settings.speed
        self._workers = SampleWorkers(self._order.loading, speed.num_workers, speed.processes)

    def abort(self) -> None:
        self._workers.abort()

    def close(self) -> None:
        self._workers.close()

    def assembler(self, samples: list[Sample]) -> SampleAssembler:
        repeats = self._settings.short == "repeat"
        return SampleAssembler(samples, self._steps, repeats, self._settings.pads)

    def passes(self) -> Iterator[tuple[Arrivals, Caches]]:
        settings = self._settings
        # Unshuffled, all epochs have the same chunks, but their samples still get other seeds.
        epoch_of_chunks = self._epoch if settings.shuffle else 0
        for pass_in_epoch in count():
            draws = Draws(settings.seed, epoch_of_chunks, pass_in_epoch)
            self._caches = _BucketCaches(settings, draws, self._rank)
            pass_number = self._epoch if pass_in_epoch == 0 else draws.salt % 2**31
            sample_draws = Draws(settings.seed, self._epoch, pass_in_epoch)
            yield self._arrivals(pass_number, sample_draws), self._caches
            self._check_made_batches()
            if not settings.steps_per_epoch:
                return
            self._losses_of_earlier_passes += self._caches.losses

    def _check_made_batches(self) -> None:
        if self._caches.steps:
            return
        why = self._caches.losses.why_empty(self._caches.settings)
        if self._settings.world_size > 1:
            why = f"on rank {self._rank}, with its own keys and batch_size, {why}"
        raise DataError(why)

    def log(self, steps: int) -> None:
        losses = self._losses_of_earlier_passes + self._caches.losses
        losses.log(self._epoch, steps)

    def _arrivals(self, pass_number: int, draws: Draws) -> Arrivals:
        keys = self._order.keys
        visited = visit_order(len(keys), self._settings, pass_number)
        seeds = draws.fork("augment").first(len(visited))
        visits_of_rank = range(self._rank, len(visited), self._settings.world_size)
        jobs = (([keys[int(visited[visit])]], int(seeds[visit])) for visit in visits_of_rank)
        with closing(self._workers.load(jobs)) as samples:
            while few := self._next_few(samples):
                yield few

    def _next_few(self, samples: Iterator[Sample]) -> list[Sample]:
        few = []
        frames = 0
        with self._workers.sparing_the_caller():
            for sample in islice(samples, SAMPLES_AT_A_TIME):
                few.append(sample)
                frames += sample.length
                if frames > FRAMES_AT_A_TIME:
                    break
        return few


class _BucketCaches(Caches):
    """The caches of one pass of one rank, which batches its own samples."""

    def __init__(self, settings: OrderSettings, draws: Draws, rank: int) -> None:
        self.settings = replace(settings, world_size=1)
        self.steps = 0
        self.losses = Losses()
        self._capacity = settings.pool_batches * settings.batch_size
        self._candidates = self.settings.candidates(rate=None)
        self._draws_of_all_ranks = draws
        self._draws = draws.fork("rank", rank)

        self._first_id_and_streams: tuple[str, dict[str, None]] | None = None
        self._group_numbers: dict[Hashable, int] = {}
        self._arrived = 0
        self._length_limit = 1
        self._chunks_ever_in_bucket: Counter[tuple[int, int]] = Counter()

        # These are the waiting chunks, oldest first, and their samples' lengths and groups.
        self._rows = Rows.empty()
        self._lengths = np.zeros(0, np.int64)
        self._groups = np.zeros(0, np.int64)
        # New chunks join them only when a cache may be full, or a vast one would take square time.
        self._new: list[tuple[Rows, np.ndarray, np.ndarray]] = []
        self._waiting = 0

    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        if self._first_id_and_streams is None:
            self._first_id_and_streams = (samples[0].id, samples[0].streams)
        for sample in samples:
            check_same_streams(sample.id, sample.streams, *self._first_id_and_streams)
        groups = np.array([self._group_of(sample) for sample in samples])
        lengths = np.array([sample.length for sample in samples])
        rows, counts = self._cut(lengths, groups)
        if self.settings.leaves_gaps(self._candidates):
            rows_of_each_sample = Batches(rows, offsets(counts))
            samples = list(map(only_chunks, samples, rows_of_each_sample))
        return list(zip(samples, counts.tolist(), strict=True))

    def _group_of(self, sample: Sample) -> int:
        key = (sample.form, _group_value(sample, self.settings.group_by))
        return self._group_numbers.setdefault(key, len(self._group_numbers))

    def _cut(self, lengths: np.ndarray, groups: np.ndarray) -> tuple[Rows, np.ndarray]:
        """Caches the chunks of the next samples. Returns them, and how many each sample gives."""
        grid, bits = self._next_grid(lengths)
        for group, width, chunks in np.stack([groups, grid.width, grid.count], 1).tolist():
            self._chunks_ever_in_bucket[group, width] += chunks
        sample, index_in_sample = unroll(grid.count)
        chunk_bits = self._draws.fork("chunks").at(bits[sample] + index_in_sample.view(np.uint64))
        rows = grid.rows(sample, index_in_sample, chunk_bits, np.zeros_like(sample))
        self._new.append((rows, lengths[sample], groups[sample]))
        self._waiting += len(rows)
        self.losses += Losses.of(grid)
        return rows, grid.count

    def _next_grid(self, lengths: np.ndarray) -> tuple[Grid, np.ndarray]:
        """Returns the grid of the next samples, and each one's random bits."""
        candidates = self._candidates
        arrival = np.arange(self._arrived, self._arrived + len(lengths))
        self._arrived += len(lengths)
        # The limit grows in powers of two, so that the choice of widths soon settles.
        self._length_limit = max(self._length_limit, 2 ** int(lengths.max()).bit_length())
        palette_draws = self._draws_of_all_ranks.fork("palette")
        palette = candidates.sample(FEWEST_LENGTHS, self._length_limit, palette_draws)
        bits = self._draws.fork("cut").at(arrival)
        width = draw_widths(lengths, palette, candidates.shortest, bits)
        multiple = np.ones_like(lengths)
        shift = np.full_like(lengths, candidates.shift)
        grid = Grid.cut(self.settings, arrival, lengths, multiple, width, shift, bits)
        if grid.count.sum(dtype=float) > MAX_CHUNKS // 64:
            raise ConfigError(
                f"one sequence gives {grid.count.max()} chunks, too many for a cache: raise "
                "chunk_length or the shift, or lower crops"
            )
        return grid, bits

    def flush_full(self) -> Iterator[Batches]:
        """Flushes the fullest cache, for as long as it is full or all together hold too much."""
        while self._waiting >= self._capacity:
            bucket, sizes = self._buckets()
            if sizes.max() < self._capacity and self._waiting < OPEN_POOLS * self._capacity:
                return
            is_fullest = np.arange(len(sizes)) == sizes.argmax()
            batches = self._take(bucket, sizes * is_fullest)
            if not len(batches):
                return
            self.steps += len(batches)
            yield batches

    def flush_rest(self) -> Iterator[Batches]:
        bucket, sizes = self._buckets()
        full = self._take(bucket, sizes)
        keys = list(zip(self._groups.tolist(), self._rows.width.tolist(), strict=True))
        left_over = Counter(keys)
        # This is the chance that a chunk of the row's bucket had to be left over.
        chance = np.array([left_over[key] / self._chunks_ever_in_bucket[key] for key in keys])
        last, dropped, trimmed = last_batches(
            self._rows, self._groups, self._lengths, chance, self.settings
        )
        self.losses += Losses(leftover_chunks=len(dropped), trimmed_chunks=len(trimmed))
        self.steps += len(full) + len(last)
        yield Batches.join([full, last])

    def _buckets(self) -> tuple[np.ndarray, np.ndarray]:
        """Takes in the new chunks. Returns each waiting chunk's bucket, and each bucket's size."""
        older = (self._rows, self._lengths, self._groups)
        rows, lengths, groups = zip(older, *self._new, strict=True)
        self._rows = Rows.join(rows)
        self._lengths = np.concatenate(lengths)
        self._groups = np.concatenate(groups)
        self._new = []
        numbers = bucket_numbers(self._groups, self._rows.width)
        _, bucket, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        return bucket, sizes

    def _take(self, bucket: np.ndarray, offered: np.ndarray) -> Batches:
        """Removes as many full batches as each bucket's `offered` number of chunks makes.

        It takes the oldest chunks, so that those which are left keep few samples in memory.
        """
        batch_size = self.settings.batch_size
        wanted = offered // batch_size * batch_size
        sorted_bucket, index_in_bucket = unroll(np.bincount(bucket, minlength=len(offered)))
        taken = stable_order(bucket)[index_in_bucket < wanted[sorted_bucket]]
        rows = self._rows[taken]
        if self.settings.shuffle and len(taken):
            chunks_of_each_sample = run_sizes(rows.sequence)
            batches = mix(bucket[taken], chunks_of_each_sample, rows.bits).reshape(-1, batch_size)
            batch_order = shuffled(len(batches), self._draws.fork(self._arrived))
            rows = rows[batches[batch_order].ravel()]

        stays = np.ones(len(bucket), bool)
        stays[taken] = False
        self._rows = self._rows[stays]
        self._lengths = self._lengths[stays]
        self._groups = self._groups[stays]
        self._waiting = len(self._rows)
        return Batches.of_size(rows, batch_size)


def _group_value(sample: Sample, group_by: str | None) -> Hashable:
    if group_by is None:
        return None
    if group_by not in sample.repeated or np.size(sample.repeated[group_by]) != 1:
        raise ConfigError(
            f"group_by must name a single value in each sample, and {show(group_by)} is none in id "
            f"{sample.id!r}, whose values are {list(sample.repeated)}"
        )
    return np.asarray(sample.repeated[group_by]).item()
