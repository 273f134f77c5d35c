"""The shares of classes: in a part of the corpus, over unlike groups, and as they go round."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ConfigError
from seqchunk.plan import strata
from seqchunk.plan.indices import shuffled_places
from tests.plan.cases import Case, flat, listed, uniform_lengths


def visited(case, passes):
    schedule = case.schedule()
    return [schedule.visits(number).sequence.tolist() for number in range(passes)]


@settings(max_examples=25)
@given(st.lists(st.integers(1, 30), min_size=2, max_size=6), st.integers(1, 60), st.booleans())
def test_passes_of_some_sequences_walk_through_each_class(sizes, count, shuffle):
    labels = np.random.RandomState(0).permutation(np.repeat(range(len(sizes)), sizes)).tolist()
    chosen = {"num_samples_per_epoch": count, "shuffle": shuffle}
    case = Case([8] * len(labels), chosen, labels=labels)
    passes = visited(case, 6)
    seen = Counter()
    for sequences in passes:
        assert len(sequences) == count
        assert count < len(sizes) or len({labels[n] for n in sequences}) == len(sizes)
        seen.update(sequences)
        for label in range(len(sizes)):
            counts = [seen[n] for n in range(len(labels)) if labels[n] == label]
            assert max(counts) - min(counts) <= 1
    if count < len(sizes):
        of_class = np.bincount([labels[n] for n in flat(passes)], minlength=len(sizes))
        assert of_class.max() - of_class.min() <= 1


def test_the_example_and_a_corpus_in_blocks_visit_the_same(monkeypatch):
    case = Case([8] * 5010, {"num_samples_per_epoch": 200}, labels=[0] * 5000 + [1] * 10)
    passes = visited(case, 3)
    assert [sum(n >= 5000 for n in sequences) for sequences in passes] == [10] * 3
    assert len(set(flat(passes))) == 3 * 190 + 10
    assert np.histogram(passes[0], 4, (0, 5000))[0].min() > 25
    monkeypatch.setattr(strata, "BLOCK", 500)
    assert visited(case, 3) == passes


@pytest.mark.parametrize(("weights", "rows"), [(None, [4, 4, 4]), ([3, 0, 1], [9, 0, 3])])
def test_shares_hold_in_each_group_though_most_of_a_small_class_is_too_short(weights, rows):
    labels = ([0] * 200 + [1] * 50 + [2] * 5) * 2
    lengths = ([20] * 251 + [3] * 4) * 2
    chosen = {"num_samples_per_epoch": 12, "batch_size": 12}
    case = Case(lengths, chosen, [0] * 255 + [1] * 255, labels, weights=weights)
    for number in (0, 1, 2, 10**20):
        epoch = case.schedule().epoch(number)
        assert epoch.losses().short_sequences == 1
        for batch in listed(epoch.batches()):
            assert np.bincount([labels[row[0]] for row in batch]).tolist() == rows


def test_weights_need_a_visit_of_every_class():
    case = Case([8] * 9, {"num_samples_per_epoch": 2}, labels=[0, 1, 2] * 3, weights=[5, 1, 1])
    with pytest.raises(ConfigError, match=r"num_samples_per_epoch is 2.*all 3 classes"):
        case.epoch()


def test_shuffled_places_are_a_permutation_and_any_is_as_likely():
    bits = np.repeat(np.arange(3000, dtype=np.uint64), 3)
    places = shuffled_places(np.tile([0, 1, 2], 3000), np.full(9000, 3), bits)
    orders = Counter(map(tuple, places.reshape(-1, 3).tolist()))
    assert all(sorted(order) == [0, 1, 2] and 420 < n < 580 for order, n in orders.items())


@pytest.mark.parametrize(("group_by", "rows"), [(None, [40, 40]), ("group", [40, 4])])
def test_rates_keep_the_shares_between_batches_but_group_by_balances_each_alone(group_by, rows):
    labels = [0] * 40 + [1] * 4
    case = Case([8] * 44, {"group_by": group_by}, labels, labels, multiples=(1, 2))
    assert np.bincount([labels[row[0]] for row in flat(case.epoch())]).tolist() == rows


def test_many_classes_in_pools_of_unequal_size_end_with_the_largest():
    labels = [0] * 11 + list(range(1, 50)) * 2
    case = Case([8] * 109, {"batch_size": 8, "num_cache_chunks": 64}, labels=labels)
    batches = case.epoch()
    assert len(batches) == 69  # 50 classes of 11 rows
    assert all(len({labels[row[0]] for row in batch}) == 8 for batch in batches)
    assert {row[0] for row in flat(batches)} == set(range(109))


@pytest.mark.parametrize("tail", ["drop", "overlap", "pad"])
@pytest.mark.parametrize("multiple", [1, 2])
def test_a_class_that_goes_round_starts_anywhere_alike(tail, multiple):
    chosen = {"chunk_shift_ratio": 1, "tail": tail, "batch_size": 64}
    case = Case([8 * 6000, 18], chosen, labels=[0, 1], multiples=(multiple,))
    starts = [row[1] for row in flat(case.epoch()[1:]) if row[0] == 1]
    counts = np.bincount(starts)[::multiple]
    assert len(counts) == 10 // multiple + 1
    assert counts.max() < 1.25 * counts.min()


def test_many_classes_with_short_sequences_keep_the_mean_length():
    chosen = {"chunk_length": "200-400", "crops": 1, "batch_size": 256}
    labels = [n % 500 for n in range(6000)]
    lengths = np.array(uniform_lengths(6000, 200, 1500))

    def mean_width(lengths):
        listing = Case(lengths, chosen, labels=labels).schedule().epoch(0).batches()
        return np.concatenate([batches.rows.width for batches in listing]).mean()

    assert mean_width(lengths) > 0.99 * mean_width(lengths + 200)


@pytest.mark.parametrize("chunk_length", ["300", "300-3000"])
@pytest.mark.parametrize("classes", [3, 40])
def test_equal_weights_give_the_batches_of_no_weights(classes, chunk_length):
    labels = [n * n % 401 % classes for n in range(200)]
    lengths = uniform_lengths(200, 300, 3500)
    chosen = {"chunk_length": chunk_length, "crops": 2, "batch_size": 8, "num_cache_chunks": 48}
    batches = Case(lengths, chosen, labels=labels).epoch()
    assert Case(lengths, chosen, labels=labels, weights=[0.1] * classes).epoch() == batches
    sizes = Counter(labels)
    assert len(batches) == math.ceil(2 * max(sizes.values()) * len(sizes) / 8)


@pytest.mark.parametrize("weights", [None, [2, 1]])
def test_short_sequences_go_to_the_same_batches_wherever_a_pass_is_entered(weights):
    chosen = {"chunk_length": "300-3000", "crops": 3, "batch_size": 8, "num_cache_chunks": 32}
    case = Case(uniform_lengths(100, 300, 3500), chosen, labels=[0, 1] * 50, weights=weights)
    plan = case.schedule().plan(0)
    whole = listed(plan.batches(0))
    for step in range(1, len(whole), 3):
        assert listed(plan.batches(step)) == whole[step:]
