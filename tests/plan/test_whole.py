"""The order of whole sequences, against a plain loop."""

from collections import Counter
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ConfigError, DataError
from seqchunk.plan.draws import Draws
from seqchunk.plan.schedule import Schedule
from seqchunk.plan.visits import Inventory
from tests.plan.cases import flat, listed, one_of, parse


def schedules(lengths, world=1, groups=None, labels=None, weights=None, multiple=1, **given):
    """The schedule of each rank. `batch_size` is that of one."""
    given = {"chunk_length": "whole", "batch_size": None} | given
    order = parse(**given)
    order = type(order)(**vars(order) | {"world_size": world})
    count = len(lengths)
    inventory = Inventory(
        np.array(lengths, np.int64),
        np.zeros(count, np.int64),
        [order.candidates(None, multiple)],
        np.array(groups or [0] * count, np.int64),
        None if labels is None else np.array(labels, np.int64),
        np.arange(count),
        None if weights is None else np.array(weights, float),
    )
    return [Schedule(inventory, order, rank) for rank in range(world)]


def steps_of(of_ranks, epoch=0):
    """For each step and rank, a list of (sequence, start, width, bits)."""
    batches = [listed(schedule.epoch(epoch).batches()) for schedule in of_ranks]
    return list(zip(*batches, strict=True))


def speech_lengths(count, seed=0):
    """Hundredths of a second, most of them near 14 s."""
    numbers = np.random.RandomState(seed)
    is_usual = numbers.rand(count) < 0.75
    seconds = np.where(is_usual, numbers.normal(14.5, 1.3, count), numbers.uniform(1.4, 13, count))
    return (100 * seconds).astype(int).tolist()


def plain_sorting(line, length, world, limit, cap, pool_rows):
    """Returns the global batches of one group's line."""

    def rows_like(sequence):
        return min(cap, limit // length[sequence])

    unit = world if limit < 2**40 else world * cap
    batches = []
    while line:
        whole_batches = sum(2**30 // rows_like(sequence) for sequence in line) // (2**30 * world)
        whole_batches = max(whole_batches, len(line) // (cap * world))
        pools = max(1, min(-(-len(line) // pool_rows), whole_batches))
        units = len(line) // unit
        ends = []
        for number in range(pools):
            pool = line[number * units // pools * unit : (number + 1) * units // pools * unit]
            pool.sort(key=lambda sequence: -length[sequence])
            while pool:
                size = rows_like(pool[0]) * world
                if len(pool) < size and pools > 1:
                    ends += pool
                else:
                    batches.append(pool[:size])
                del pool[:size]
        line = ends
    return batches


def plain_steps(lengths, groups, world, given):
    """Returns the sequences and the width of each step, in no order, for `drop_last: true`."""
    limit = given["batch_frames"] or 2**40
    cap = given["batch_size"] or 2**24
    length = [min(frames, given["max_length"] or frames) for frames in lengths]
    line = [sequence for sequence, frames in enumerate(length) if 0 < frames <= limit]
    if given["shuffle"]:
        lots = Draws(given["seed"], 0, "line").first(len(lengths)).tolist()
        line.sort(key=lambda sequence: lots[sequence] >> 32)
    steps = []
    for group in set(groups):
        of_group = [sequence for sequence in line if groups[sequence] == group]
        unit = world if given["batch_frames"] else world * cap
        of_group = of_group[: len(of_group) // unit * unit]
        pool_rows = given["num_cache_chunks"] or len(lengths)
        for batch in plain_sorting(of_group, length, world, limit, cap, pool_rows):
            deciding = min if given["fit"] == "crop" else max
            steps.append((batch, deciding(length[sequence] for sequence in batch)))
    return steps


@st.composite
def corpora(draw, **fixed):
    numbers = np.random.RandomState(draw(st.integers(0, 2**16)))
    count = draw(st.integers(1, 90))
    lengths = numbers.randint(0, draw(one_of(12, 40)), count).tolist()
    groups = numbers.randint(0, draw(one_of(1, 1, 3)), count).tolist()
    limit, batch_size = draw(one_of((30, None), (100, None), (60, 3), (None, 3), (None, 1)))
    chosen = {
        "batch_frames": limit,
        "batch_size": batch_size,
        "fit": draw(one_of("pad", "crop", "concat")),
        "max_length": draw(one_of(None, None, 9, 30)),
        "num_cache_chunks": draw(one_of(None, 1, 10, 25)),
        "shuffle": draw(st.booleans()),
        "seed": draw(st.integers(0, 3)),
        "drop_last": draw(st.booleans()),
    }
    chosen |= {key: draw(strategy) for key, strategy in fixed.items()}
    return lengths, groups, draw(one_of(1, 2, 3, 8)), chosen


@settings(max_examples=150)
@given(corpora(fit=one_of("pad", "crop"), drop_last=st.just(True)))
def test_steps_are_those_of_a_plain_loop(case):
    lengths, groups, world, chosen = case
    expected = plain_steps(lengths, groups, world, chosen)
    of_ranks = schedules(lengths, world, groups, **chosen)
    if not expected:
        with pytest.raises(DataError, match="the epoch has no batch"):
            of_ranks[0].epoch(0)
        return
    got = []
    for step in steps_of(of_ranks):
        [(_, width)] = {(len(batch), row[2]) for batch in step for row in batch}
        got.append(([row[0] for row in flat(step)], width))
    assert sorted(got) == sorted(expected)


@settings(max_examples=200)
@given(corpora())
def test_batches_keep_the_limit_and_the_report_counts_them(case):
    lengths, groups, world, chosen = case
    limit = chosen["batch_frames"] or 2**40
    longest = chosen["max_length"] or 2**40
    usable = {n for n, frames in enumerate(lengths) if 0 < min(frames, longest) <= limit}
    of_ranks = schedules(lengths, world, groups, **chosen)
    try:
        steps = steps_of(of_ranks)
    except ConfigError as error:
        assert "drop_last is false" in str(error) and len(usable) % world
        return
    except DataError:
        unit = world if chosen["batch_frames"] else world * chosen["batch_size"]
        assert max(Counter(groups[n] for n in usable).values(), default=0) < unit
        return

    batches = flat(steps)
    for batch in batches:
        assert 0 < len(batch) <= (chosen["batch_size"] or limit)
        assert sum(row[2] for row in batch) <= limit
        assert len({groups[row[0]] for row in batch}) == 1
        assert chosen["fit"] == "concat" or len({row[2] for row in batch}) == 1
    rows = flat(batches)
    used = 0
    for sequence, start, width, _ in rows:
        frames = min(width, lengths[sequence] - start)
        wanted = width if chosen["fit"] == "crop" else min(lengths[sequence], longest)
        assert frames == wanted
        assert frames == width or chosen["fit"] == "pad"
        used += frames
    came = {row[0] for row in rows}
    assert len(came) == len(rows) and came <= usable
    unit = world if chosen["batch_frames"] else world * chosen["batch_size"]
    lost = Counter(groups[sequence] for sequence in usable - came)
    assert max(lost.values(), default=0) < (unit if chosen["drop_last"] else 1)
    for step in range(0, len(steps) + 1, 3):
        assert listed(of_ranks[-1].epoch(0).batches(step)) == [x[-1] for x in steps[step:]]

    report = of_ranks[0].report(0)
    too_long = [frames for frames in lengths if min(frames, longest) > limit]
    widths = sum(row[2] for row in rows)
    assert (report.batches, report.chunks, report.frames_used) == (len(steps), len(rows), used)
    assert (report.long_sequences, report.long_frames) == (len(too_long), sum(too_long))
    assert report.cropped_frames == sum(lengths[sequence] for sequence in came) - used
    assert report.leftover_frames == sum(lengths[sequence] for sequence in usable - came)
    left_out = sum(frames for name, frames in vars(report).items() if name.endswith("_frames"))
    assert report.frames == sum(lengths) == used + left_out
    assert report.padding == pytest.approx(1 - used / widths)
    assert report.rows_in_batch == (min(map(len, batches)), max(map(len, batches)))
    if chosen["batch_frames"]:
        assert report.fullness == pytest.approx(widths / limit / len(batches))


@pytest.mark.parametrize("fit", ["pad", "crop", "concat"])
def test_drop_last_false_shares_a_few_rows_whenever_that_is_possible(fit):
    for count, groups, cap in product(range(1, 13), (1, 3), (1, 2, 9)):
        group = [n % groups for n in range(count)]
        fewest_batches = sum(-(-rows // cap) for rows in Counter(group).values())
        chosen = {"fit": fit, "batch_size": cap, "batch_frames": 200, "drop_last": False}
        of_ranks = schedules(range(1, count + 1), 4, group, **chosen)
        if fewest_batches > count // 4 * 4:
            with pytest.raises(ConfigError, match="cannot be shared among 4 ranks"):
                steps_of(of_ranks)
        else:
            assert sorted(row[0] for row in flat(flat(steps_of(of_ranks)))) == list(range(count))


def test_rows_end_to_end_keep_their_order_and_fill_each_batch():
    lengths = np.random.RandomState(0).randint(1, 30, 200).tolist()
    expected = [[]]
    for sequence, frames in enumerate(lengths):
        if frames + sum(lengths[earlier] for earlier in expected[-1]) > 70:
            expected.append([])
        expected[-1].append(sequence)
    steps = steps_of(schedules(lengths, batch_frames=70, fit="concat", shuffle=False))
    assert [[row[0] for row in batch] for [batch] in steps] == expected


@pytest.mark.parametrize("fit", ["pad", "concat"])
@pytest.mark.parametrize("limits", [{"batch_frames": 60}, {"batch_size": 2}])
def test_no_length_is_left_out_more_often_than_another(fit, limits):
    lengths = list(range(1, 48))
    [schedule, *_] = schedules(lengths, world=8, fit=fit, **limits)
    epochs = 400
    dropped = [schedule.plan(n).order.leftovers.dropped.sequence for n in range(epochs)]
    counts = np.bincount(np.concatenate(dropped), minlength=len(lengths))
    chance = len(dropped[0]) / len(lengths)
    deviation = np.sqrt(epochs * chance * (1 - chance))
    assert chance > 0
    assert np.abs(counts - epochs * chance).max() < 4 * deviation
    assert abs(np.corrcoef(lengths, counts)[0, 1]) < 3 / np.sqrt(len(lengths))


@pytest.mark.parametrize("world", [1, 8])
def test_speech_is_padded_little_and_comes_in_other_company_each_epoch(world):
    lengths = speech_lengths(40_000)
    [schedule, *_] = schedules(lengths, world, batch_frames=20_000)
    report = schedule.report(0)
    assert report.padding < 0.01
    assert report.fullness * (1 - report.padding) > 0.95
    first, second = (listed(schedule.epoch(epoch).batches()) for epoch in (0, 1))
    company = [{frozenset(row[0] for row in batch) for batch in epoch} for epoch in (first, second)]
    assert not company[0] & company[1]
    widths = [batch[0][2] for batch in first]
    assert abs(np.corrcoef(widths[:-1], widths[1:])[0, 1]) < 0.15


def test_a_corpus_of_one_pool_comes_in_every_order_equally_often():
    [schedule] = schedules(range(21, 27), batch_frames=60)
    epochs = [listed(schedule.epoch(epoch).batches()) for epoch in range(180)]
    orders = Counter(tuple(batch[0][0] for batch in epoch) for epoch in epochs)
    assert len(orders) == 6
    assert 15 < min(orders.values()) <= max(orders.values()) < 45


def test_without_a_limit_global_batches_do_not_depend_on_the_ranks():
    lengths = speech_lengths(203)
    for fit in ("pad", "crop", "concat"):
        alone = steps_of(schedules(lengths, 1, batch_size=12, fit=fit))
        shared = steps_of(schedules(lengths, 4, batch_size=3, fit=fit))
        assert list(map(flat, shared)) == list(map(flat, alone))


def test_crops_start_anywhere_on_frames_of_every_stream():
    [schedule] = schedules([40, 8], multiple=4, batch_frames=100, max_length=26)
    rows = flat(flat(listed(schedule.epoch(epoch).batches()) for epoch in range(60)))
    assert {row[1:3] for row in rows if row[0] == 0} == {(start, 24) for start in range(0, 17, 4)}
    [schedule] = schedules([40, 8], multiple=4, batch_frames=100, max_length=26, shuffle=False)
    assert [row[:3] for row in flat(listed(schedule.epoch(0).batches()))] == [
        (0, 8, 24),
        (1, 0, 24),
    ]


@pytest.mark.parametrize("fit", ["pad", "concat"])
@pytest.mark.parametrize("weights", [None, (3, 1, 0), (1, 2, 2)])
def test_shares_count_rows_and_a_class_goes_round_evenly(fit, weights):
    labels = [0] * 3000 + [1] * 700 + [2] * 1000
    lengths = speech_lengths(3000) + [frames // 3 for frames in speech_lengths(1700, 1)]
    of_ranks = schedules(
        lengths, 2, None, labels, weights, balance_by="class", batch_frames=6000, fit=fit
    )
    steps = steps_of(of_ranks)
    rows = flat(flat(steps))
    times = Counter(row[0] for row in rows)
    for label, weight in enumerate(weights or (1, 1, 1)):
        share = Fraction(weight, sum(weights or (1, 1, 1)))
        assert abs(sum(labels[row[0]] == label for row in rows) - share * len(rows)) <= 2
        counts = [times[sequence] for sequence in range(len(labels)) if labels[sequence] == label]
        assert max(counts) - min(counts) <= 1
        first_half = flat(flat(steps[: len(steps) // 2]))
        in_first_half = np.mean([labels[row[0]] == label for row in first_half])
        assert in_first_half == pytest.approx(float(share), abs=0.03)
    assert len({row[3] for row in rows}) == len(rows)
    repeats = sum(len(flat(step)) - len({row[0] for row in flat(step)}) for step in steps)
    assert repeats == 0
