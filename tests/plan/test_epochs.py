"""Length, resume, ranks and the boundaries of epochs."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from seqchunk.errors import ConfigError, DataError
from seqchunk.plan import indices as order
from seqchunk.plan.draws import Draws
from seqchunk.plan.orders import pooled as pools
from tests.plan.cases import Case, cases, flat, listed, uniform_lengths
from tests.plan.reference import plan_of

small_epochs = st.integers(0, 3)


def planning_once(schedule):
    schedule.plan = cache(schedule.plan)
    return schedule


def epoch_of(case, number, rank=0, world=1):
    for each in range(number + 1):
        assume(len(plan_of(case, each)))
    assume(case.labels is None or not case.settings.num_samples_per_epoch)
    return case.schedule(rank, world).epoch(number)


@settings(max_examples=120)
@given(cases(batch_size=st.sampled_from([6, 24])), small_epochs, st.integers(1, 3), st.booleans())
def test_length_is_exact_and_any_step_resumes(case, number, world, in_small_parts):
    try:
        epoch = epoch_of(case, number, world - 1, world)
        whole = listed(epoch.batches())
    except ConfigError as error:
        assert "cannot be shared" in str(error)
        return
    assert len(whole) == epoch.steps == (case.settings.steps_per_epoch or epoch.steps)
    assume(epoch.steps <= 40)
    with pytest.MonkeyPatch.context() as patch:
        if in_small_parts:
            patch.setattr(order, "SLICE", 7)
            patch.setattr(pools, "ROWS_AT_A_TIME", 20)
        epoch = planning_once(case.schedule(world - 1, world)).epoch(number)
        for step in range(epoch.steps + 1):
            assert listed(epoch.batches(step)) == whole[step:]


@settings(max_examples=60)
@given(cases(batch_size=st.just(24), drop_last=st.just(True)), small_epochs)
def test_global_batches_are_the_same_on_any_number_of_ranks(case, number):
    whole = listed(epoch_of(case, number).batches())
    for world in (2, 3, 8):
        ranks = [case.epoch(number, rank, world) for rank in range(world)]
        assert {len(batch) for batches in ranks for batch in batches} == {24 // world}
        assert [flat(step) for step in zip(*ranks, strict=True)] == whole


def can_be_shared(rows, case, world):
    buckets = Counter((case.groups[sequence], width) for sequence, _, width, _ in rows)
    fewest = sum(-(-count // (case.settings.batch_size // world)) for count in buckets.values())
    return any(pieces % world == 0 for pieces in range(fewest, len(rows) + 1))


@settings(max_examples=150)
@given(
    cases(batch_size=st.sampled_from([24, 6, 8]), drop_last=st.just(False)),
    st.sampled_from([2, 3, 8]),
)
def test_without_drop_last_ranks_share_every_chunk_in_equal_steps(case, world):
    size = case.settings.batch_size
    assume(size % world == 0)
    whole = listed(plan_of(case).batches(0))
    if not can_be_shared(flat(whole), case, world):
        with pytest.raises(ConfigError, match=f"{len(flat(whole))} chunks cannot be shared"):
            case.schedule(0, world).epoch(0)
        return
    plans = [case.schedule(rank, world).plan(0) for rank in range(world)]
    ranks = [listed(plan.batches(0)) for plan in plans]
    assert {len(each) for each in plans + ranks} == {len(plans[0])}
    assert sorted(flat(flat(ranks))) == sorted(flat(whole))
    for batch in flat(ranks):
        assert 1 <= len(batch) <= size // world
        assert len({(case.groups[row[0]], row[2]) for row in batch}) == 1
    portable = plans[0].portable_steps
    assert [flat(step) for step in zip(*ranks, strict=True)][:portable] == whole[:portable]


@settings(max_examples=200)
@given(cases(batch_size=st.sampled_from([2, 4, 8])), st.integers(1, 2))
def test_a_steady_schedule_has_passes_of_one_length(case, world):
    schedule = case.schedule(0, world)
    assume(schedule.steady)

    def outcome(number):
        try:
            return len(schedule.plan(number))
        except ConfigError as error:
            return str(error)

    assert len({outcome(number) for number in range(5)}) == 1


@settings(max_examples=80)
@given(cases(steps_per_epoch=st.integers(1, 12)))
def test_epochs_of_fixed_steps_lay_the_passes_end_to_end(case):
    steps, run, number = case.settings.steps_per_epoch, [], 0
    assume(len(plan_of(case)))
    while len(run) < 4 * steps:
        run += listed(plan_of(case, number).batches(0))
        number += 1
    schedule = planning_once(case.schedule())
    for number in (2, 0, 3, 1):
        epoch = schedule.epoch(number)
        assert listed(epoch.batches()) == run[number * steps : (number + 1) * steps]
        assert sum(taken for _, _, taken in epoch.passes()) == epoch.steps == steps


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [4, 7, 15])
def test_epochs_of_few_sequences_walk_on_through_the_corpus(shuffle, count):
    case = Case([40] * 10, {"num_samples_per_epoch": count, "shuffle": shuffle})
    visits = flat(case.schedule().plan(number).grid.sequence.tolist() for number in range(10))
    cycles = [visits[first : first + 10] for first in range(0, len(visits), 10)]
    assert [sorted(cycle) for cycle in cycles] == [list(range(10))] * count
    assert len(set(map(tuple, cycles))) == (count if shuffle else 1)


def test_seed_and_epoch_are_never_added_and_no_shuffle_repeats_itself():
    def rows(seed, epoch, shuffle=True):
        given = {"seed": seed, "shuffle": shuffle, "chunk_length": "4-20"}
        return tuple(flat(Case(uniform_lengths(30, 20, 90), given).epoch(epoch)))

    assert len({rows(seed, epoch) for seed in range(3) for epoch in range(3)}) == 9
    assert rows(0, 0, False) == rows(0, 10**30, False)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [([3, 4], "2 of 2 sequences as too short"), ([12], "2 chunks that fill no"), ([], "no data")],
)
@pytest.mark.parametrize("steps", [None, 5])
def test_an_epoch_without_a_batch_says_why(lengths, cause, steps):
    with pytest.raises(DataError, match=cause):
        Case(lengths, {"steps_per_epoch": steps}).schedule().epoch(1)


def test_a_far_epoch_is_found_at_once_or_refused():
    assert len(Case([99] * 9, {"steps_per_epoch": 5}).epoch(10**15)) == 5
    with pytest.raises(ConfigError, match="smaller epoch number"):
        Case([99] * 9, {"steps_per_epoch": 5, "chunk_length": "4-9"}).epoch(10**15)


def test_a_pass_too_large_to_plan_is_refused():
    with pytest.raises(ConfigError, match="raise chunk_length"):
        Case([2**40] * 3, {}).epoch()


@settings(max_examples=40)
@given(st.integers(1, 40_000), st.floats(0, 1), st.integers(1, 3000), st.booleans())
def test_a_part_of_a_shuffle_is_picked_without_the_rest(count, where, size, uneven):
    class Uneven(Draws):
        """Keys with many ties, in half of their range, so that the first estimates miss."""

        def at(self, positions):
            return (super().at(positions) >> np.uint64(52)) << np.uint64(51)

    draws, start = (Uneven if uneven else Draws)(count), int(where * (count - 1))
    stop = min(start + size, count)
    part = order.shuffled_part(count, draws, start, stop)
    assert (
        part.tolist()
        == np.argsort(draws.first(count) >> np.uint64(32), kind="stable")[start:stop].tolist()
    )


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count", [3, 7, 16])
def test_passes_walk_on_through_whole_cycles(count, shuffle):
    walked = np.concatenate([order.walk(7, count, number, 5, shuffle) for number in range(7)])
    cycles = walked.reshape(count, 7).tolist()
    assert all(sorted(cycle) == list(range(7)) for cycle in cycles)
    assert len(set(map(tuple, cycles))) == (count if shuffle else 1)


def test_short_runs_are_spread_as_a_sort_would(monkeypatch):
    sizes = np.random.RandomState(0).randint(0, order.SHORT_RUN + 1, 500)
    bits = Draws(0).first(sizes.sum()) >> np.uint64(61) << np.uint64(61)  # with many ties
    by_pairs = order.spread_times(sizes, bits)
    monkeypatch.setattr(order, "SHORT_RUN", 0)
    assert by_pairs.tolist() == order.spread_times(sizes, bits).tolist()


def test_a_remembered_start_gives_the_same_epochs_and_a_false_one_is_refused():
    case = Case(uniform_lengths(30, 9, 99), {"steps_per_epoch": 50, "chunk_length": "4-20"})
    counting, told = case.schedule(), case.schedule()
    told.remember(40, counting.start_of(40))
    for number in (40, 41, 45, 3):
        assert listed(told.epoch(number).batches()) == listed(counting.epoch(number).batches())
    told.remember(10**12, (10**11, 0))  # far too many passes to count
    assert len(listed(told.epoch(10**12 + 1).batches())) == 50
    told.remember(7, (2, 10**6))
    with pytest.raises(ConfigError, match="the state is damaged"):
        told.epoch(7)
    assert told.start_of(7) == counting.start_of(7)
