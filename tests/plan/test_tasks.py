"""Crops and balance."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk.errors import ConfigError
from tests.plan.cases import Case, cases, flat, listed, uniform_lengths
from tests.plan.reference import plan_of, visits_of


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("multiple", [1, 4])
def test_crops_are_uniform_over_all_positions_and_new_each_epoch(balanced, multiple):
    labels = [0, 1] * 500 if balanced else None
    case = Case([8 + 5 * multiple] * 1000, {"crops": 6}, labels=labels, multiples=(multiple,))
    first, second = (flat(case.epoch(number)) for number in range(2))
    assert Counter(row[0] for row in first) == dict.fromkeys(range(1000), 6)
    starts = Counter(row[1] for row in first)
    assert set(starts) == set(range(0, 6 * multiple, multiple))
    assert all(880 < count < 1120 for count in starts.values())
    same = Counter(row[:2] for row in first) & Counter(row[:2] for row in second)
    assert same.total() < 0.6 * len(first)


@pytest.mark.parametrize(("crops", "starts"), [(1, [15]), (2, [0, 30]), (4, [0, 10, 20, 30])])
def test_unshuffled_crops_are_evenly_spaced(crops, starts):
    case = Case([38], {"crops": crops, "shuffle": False, "drop_last": False})
    assert [row[1] for row in flat(case.epoch())] == starts


@pytest.mark.parametrize("world", [1, 3])
@pytest.mark.parametrize("given", [{}, {"crops": 1}, {"shuffle": False}], ids=str)
def test_a_90_10_corpus_gives_every_rank_ten_of_each(world, given):
    labels = [0] * 90 + [1] * 10
    case = Case(uniform_lengths(100, 8, 60), {"batch_size": 20 * world} | given, labels=labels)
    batches = flat(case.epoch(0, rank, world) for rank in range(world))
    assert {sum(labels[row[0]] for row in batch) for batch in batches} == {10}


@settings(max_examples=250)
@given(cases(balance=True), st.integers(0, 2))
def test_classes_come_equally_often_in_every_batch_and_over_the_pass(case, number):
    plan, per_class = plan_of(case, number), case.settings.chunks_per_class
    chunks = defaultdict(Counter)
    for visit in visits_of(case, plan):
        if visit.starts:
            chunks[case.groups[visit.sequence]][case.labels[visit.sequence]] += len(visit.starts)
    seen = defaultdict(Counter)
    for batch in listed(plan.batches(0)):
        group, counts = case.groups[batch[0][0]], Counter(case.labels[row[0]] for row in batch)
        assert len(batch) == case.settings.batch_size
        assert not per_class or set(counts.values()) == {per_class}
        seen[group] += counts
        in_batch = [counts[label] for label in chunks[group]]
        assert max(in_batch) - min(in_batch) <= (per_class or 1)
    for group, sizes in chunks.items():
        largest = max(sizes.values())
        in_pass = [seen[group][label] for label in sizes]
        assert largest <= min(in_pass) >= max(in_pass) - (per_class or 1)
        rounded_up = -(-largest // (per_class or 1)) * (per_class or 1)
        assert seen[group].total() < len(sizes) * rounded_up + case.settings.batch_size


@settings(max_examples=150)
@given(cases(balance=True, chunk_length=st.just("8"), crops=st.none()))
def test_a_class_is_used_up_before_any_of_it_repeats(case):
    plan, wanted, seen = plan_of(case), defaultdict(list), defaultdict(list)
    for sequence, _, _, starts in visits_of(case, plan):
        key = case.groups[sequence], case.labels[sequence]
        wanted[key] += [(sequence, start) for start in starts]
    for batch in listed(plan.batches(0)):
        for key in {(case.groups[row[0]], case.labels[row[0]]) for row in batch}:
            seen[key] += [row[:2] for row in batch if case.labels[row[0]] == key[1]]
            cycles = len(seen[key]) // len(wanted[key])
            assert not cycles or Counter(wanted[key]) <= Counter(seen[key])
            # With shuffle, later cycles have other starts, so only their sequences can be told.
            columns = 1 if case.settings.shuffle and cycles else 2
            so_far = Counter(row[:columns] for row in seen[key])
            for chunk, count in Counter(row[:columns] for row in wanted[key]).items():
                assert cycles * count <= so_far[chunk] <= (cycles + 1) * count
    assert seen.keys() == {key for key, chunks in wanted.items() if chunks}


def test_the_chunks_of_a_class_stay_on_one_rank():
    labels = np.arange(200) % 25
    given = {"batch_size": 24, "chunks_per_class": 4, "crops": 1}
    case = Case([50] * 200, given, labels=labels.tolist())
    for batch in flat(case.epoch(0, rank, 3) for rank in range(3)):
        assert list(Counter(labels[row[0]] for row in batch).values()) == [4, 4]
        assert len({row[0] for row in batch}) == 8


def test_balanced_batches_draw_lengths_from_the_whole_range():
    given = {"chunk_length": "200-400", "batch_size": 16}
    case = Case(uniform_lengths(400, 400, 900), given, labels=[0, 0, 0, 1] * 100)
    widths = [batch[0][2] for batch in case.epoch()]
    assert np.histogram(widths, 4, (200, 400))[0].min() > len(widths) / 8


def test_balance_that_cannot_be_had_is_refused():
    with pytest.raises(ConfigError, match=r"needs 4 classes, but 'class' has chunks of only 2"):
        Case([40, 40, 3], {"batch_size": 8, "chunks_per_class": 2}, labels=[0, 1, 2]).epoch()
    with pytest.raises(ConfigError, match="use crops"):
        Case([10**9] + [8] * 99, {}, labels=list(range(100))).schedule().epoch(0)
