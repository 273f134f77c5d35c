"""How well batches mix, and how much ranks decode twice, scored without any data."""

from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.plan.cases import Case, flat, uniform_lengths, variety

# Sequences, their shortest and longest length, candidates, batch size: as in the benchmarks.
WORKLOADS = {
    "separation": (1500, 24_000, 96_000, [32_000], 8),
    "speaker": (800, 64_000, 256_000, [32_000, 40_000, 48_000], 64),
    "features": (1200, 300, 1500, [200, 300, 400], 64),
    "meetings": (12, 9_600_000, 19_200_000, [80_000], 32),
    "sensors": (300, 2000, 6000, [16, 17, 18, 24], 256),
}


def workload(name, **given):
    count, low, high, candidates, size = WORKLOADS[name]
    usual = {"chunk_length": candidates, "batch_size": size, "num_cache_chunks": 1024}
    return Case(uniform_lengths(count, low, high), usual | given)


def take_batches(cache, size, random):
    random.shuffle(cache)
    batches = [cache[first : first + size] for first in range(0, len(cache) - size + 1, size)]
    del cache[: len(batches) * size]
    return batches


def through_caches(case):
    """Whole sequences enter one cache for each length, which is shuffled when it is full."""
    random, caches, batches = np.random.RandomState(0), defaultdict(list), []
    for sequence in random.permutation(len(case.lengths)):
        length = case.lengths[sequence]
        if fitting := [width for width in case.given["chunk_length"] if width < length]:
            width = random.choice(fitting)
            caches[width] += [(sequence,)] * ((length - width) // (width // 2) + 1)
            if len(caches[width]) > 1024:
                batches += take_batches(caches[width], case.settings.batch_size, random)
    return batches + fully_shuffled(caches, case.settings.batch_size)


def fully_shuffled(buckets, size):
    return flat(take_batches(rows, size, np.random.RandomState(1)) for rows in buckets.values())


@pytest.mark.parametrize("name", WORKLOADS)
def test_batches_mix_better_than_caches_and_nearly_as_a_full_shuffle(name):
    case, buckets = workload(name), defaultdict(list)
    batches = case.epoch()
    for row in flat(batches):
        buckets[row[2]].append(row)
    full = variety(fully_shuffled(buckets, case.settings.batch_size))
    assert variety(batches) >= max(variety(through_caches(case)), 0.85 * full)
    assert variety(workload(name, num_cache_chunks="all").epoch()) >= 0.98 * full


@pytest.mark.parametrize("epoch", range(4))
def test_a_wide_range_loses_little_and_still_spreads_and_mixes(epoch):
    case = Case(uniform_lengths(1000, 500, 1501), {"chunk_length": "200-400", "batch_size": 128})
    batches, grid = case.epoch(epoch), case.schedule().plan(epoch).grid
    cut = zip(case.lengths, grid.width.tolist(), strict=True)
    chunks = sum((length - width) // (width // 2) + 1 for length, width in cut)
    assert 0 <= chunks - len(flat(batches)) < 128
    quarters = np.histogram([batch[0][2] for batch in batches], 4, (200, 400))[0]
    assert quarters.min() >= len(batches) / 10
    assert variety(batches) > 50


def test_every_length_of_a_range_and_every_grid_offset_comes_in_time():
    schedule = Case([100] * 40, {"chunk_length": "20-59"}).schedule()
    assert set(flat(schedule.plan(n).grid.width for n in range(40))) == set(range(20, 60))
    rows = flat(Case([11] * 2000, {}).epoch())
    assert all(420 < count < 580 for count in np.bincount([row[1] for row in rows], minlength=4))


@pytest.mark.parametrize("pool", [1024, "all"])
def test_an_epoch_drifts_in_neither_position_nor_length(pool):
    rows = np.array([row[:3] for row in flat(workload("features", num_cache_chunks=pool).epoch())])
    for column in (0, 1):
        assert abs(np.corrcoef(np.arange(len(rows)), rows[:, column])[0, 1]) < 0.15
    assert np.count_nonzero(np.diff(rows[:, 2])) > len(rows) / 64 / 4


def test_without_shuffle_chunks_come_in_the_order_of_the_corpus():
    rows = flat(Case(uniform_lengths(200, 1, 99), {"shuffle": False, "drop_last": False}).epoch())
    assert rows == sorted(rows)


def frames_to_decode(case, rank, world):
    spans, frames, reached = [], 0, Counter()
    for part in case.schedule(rank, world).epoch(0).batches():
        rows = part.rows
        spans += zip(rows.pool, rows.sequence, rows.start, rows.start + rows.width, strict=True)
    for pool, sequence, start, stop in sorted(spans):
        frames += max(0, stop - max(start, reached[pool, sequence]))
        reached[pool, sequence] = max(stop, reached[pool, sequence])
    return frames


@pytest.mark.parametrize("size", [64, 512])
def test_eight_ranks_decode_little_more_than_one(size):
    case = workload("speaker", batch_size=size)
    alone = frames_to_decode(case, 0, 1)
    assert alone < 1.1 * sum(case.lengths)
    assert sum(frames_to_decode(case, rank, 8) for rank in range(8)) < 1.5 * alone
