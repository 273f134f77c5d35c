"""Over many seeded epochs, each sequence, class and length comes as often as the manual implies."""

from collections import Counter

import numpy as np
import pytest

from seqchunk import ChunkIterFactory
from seqchunk.plan.draws import Draws
from tests.plan.cases import Case, parse, uniform_lengths

RANGE = {"chunk_length": "200-400", "batch_size": 32}
FEW_SHORT = [200] * 5 + [1000] * 295


def columns(case, epochs):
    """The sequence, start and width of all rows of these epochs."""
    schedule = case.schedule()
    rows = [part.rows for epoch in range(epochs) for part in schedule.epoch(epoch).batches()]
    return (
        np.concatenate([getattr(x, key) for x in rows]) for key in ("sequence", "start", "width")
    )


@pytest.mark.parametrize(
    "given", [{}, {"num_cache_chunks": "all"}, {"short": "pad"}, {"steps_per_epoch": 9}], ids=str
)
def test_the_chunks_that_fill_no_batch_come_from_all_sequences_alike(given):
    sequence, _, _ = columns(Case(FEW_SHORT, RANGE | {"crops": 1} | given), 150)
    seen = np.bincount(sequence) / 150  # 288 of 300 chunks fill a batch
    assert abs(seen[:5].mean() - 0.96) < 0.025 and seen.min() > 0.88


@pytest.mark.parametrize("tail", ["drop", "pad", "overlap"])
def test_on_a_grid_a_short_sequence_is_left_over_no_more_than_any_chunk(tail):
    sequence, _, _ = columns(Case(FEW_SHORT, RANGE | {"tail": tail}), 60)
    assert np.count_nonzero(sequence < 5) >= 0.97 * 5 * 60


def test_leftovers_are_fair_within_each_group():
    case = Case(FEW_SHORT * 2, RANGE | {"crops": 1}, groups=[0] * 300 + [1] * 300)
    seen = np.bincount(next(columns(case, 80))).reshape(2, 300) / 80
    assert seen[:, :5].mean(axis=1).min() > 0.92


def test_a_plain_dataset_starves_no_sequence():
    dataset = [
        (str(n), {"x": np.zeros(length, np.int8)}) for n, length in enumerate(FEW_SHORT[:110])
    ]
    factory = ChunkIterFactory(dataset, crops=1, shuffle=True, num_workers=0, **RANGE)
    seen = Counter(name for n in range(25) for ids, _ in factory.build_iter(n) for name in ids)
    assert sum(seen[str(n)] for n in range(5)) > 0.75 * 5 * 25  # 96 of 110 fill a batch


@pytest.mark.parametrize(
    "given",
    [{"crops": 2}, {"chunk_shift": 400}, {"chunk_shift": 400, "num_samples_per_epoch": 140}],
    ids=str,
)
def test_equal_sequences_come_equally_often_and_draw_every_length_alike(given):
    sequence, _, width = columns(Case([400] * 420, RANGE | given | {"batch_size": 8}), 45)
    seen = np.bincount(sequence)
    assert 0.75 * seen.mean() < seen.min() and seen.max() < 1.1 * seen.mean()
    assert np.abs(np.histogram(width, 4, (200, 401))[0] / len(width) - 0.25).max() < 0.06


def balanced(classes, weighted, **given):
    lengths, labels = uniform_lengths(4000, 150, 1500), [n % classes for n in range(4000)]
    weights = [1] * classes if weighted else None
    return Case(lengths, RANGE | given, labels=labels, weights=weights)


@pytest.mark.parametrize(
    ("classes", "weighted", "given"),
    [
        (2, False, {"batch_size": 256}),
        (10, False, {"batch_size": 256, "crops": 1, "short": "pad"}),
        (200, False, {"batch_size": 256, "crops": 2, "chunks_per_class": 4, "short": "repeat"}),
        (1000, False, {"batch_size": 256, "crops": 1, "chunks_per_class": 2}),
        (1000, False, {"batch_size": 64, "shuffle": False}),
        (1000, True, {"batch_size": 64}),
        (1000, True, {"batch_size": 256}),
        (1000, True, {"batch_size": 256, "crops": 1}),
        (1000, True, {"batch_size": 256, "chunks_per_class": 2}),
        (3, True, {"batch_size": 256}),
        (10, True, {"batch_size": 256, "crops": 2, "num_cache_chunks": 256}),
    ],
)
def test_balance_keeps_the_range_of_lengths_and_every_sequence(classes, weighted, given):
    case = balanced(classes, weighted, **given)
    sequence, _, width = columns(case, 4)
    assert 270 <= np.median(width) <= 330
    assert np.histogram(width, 4, (200, 401))[0].min() > 0.1 * len(width)
    lengths = np.array(case.lengths)
    assert ((width <= lengths[sequence]) | (lengths[sequence] < 200)).all()
    seen = np.bincount(sequence, minlength=4000)
    assert seen[lengths >= 200].min() >= 4
    if case.settings.crops:
        short, long = seen[(lengths >= 200) & (lengths < 400)], seen[lengths >= 400]
        assert 0.9 < short.mean() / long.mean() < 1.1
    of_class = np.bincount(np.array(case.labels)[sequence])
    assert of_class[of_class > 0].min() >= 0.75 * of_class.max()


@pytest.mark.parametrize("small", [[210, 900, 900, 900], [200] * 9 + [1000] * 300])
@pytest.mark.parametrize("weights", [None, [1, 1]])
def test_a_small_class_with_short_sequences_narrows_only_some_batches(small, weights):
    labels = [0] * 2000 + [1] * len(small)
    case = Case([1000] * 2000 + small, RANGE | {"batch_size": 256}, labels=labels, weights=weights)
    sequence, _, width = columns(case, 3)
    assert np.abs(np.histogram(width, 4, (200, 401))[0] / len(width) - 0.25).max() < 0.08
    seen = np.bincount(sequence)[2000:] / ((np.array(small) - 200) // 100 + 1)
    assert seen.max() - seen.min() <= 3


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sequences_of_a_class_that_goes_round_come_equally_often(weighted):
    labels, weights = [0] * 100 + [1] * 7, [1, 1] if weighted else None
    case = Case([50] * 107, {"crops": 1, "batch_size": 8}, labels=labels, weights=weights)
    seen = np.bincount(next(columns(case, 40)))
    assert seen[100:].max() < 1.03 * seen[100:].min() and seen[:100].max() < 1.2 * seen[:100].min()


@pytest.mark.parametrize(("count", "size"), [(13, 12), (16, 12), (24, 12), (100, 64)])
def test_each_length_of_a_short_range_is_as_likely_to_be_shared(count, size):
    candidates = parse(chunk_length=f"1-{count}").candidates(None)
    drawn = np.array([candidates.sample(size, 999, Draws(n), shuffle=True) for n in range(1000)])
    assert (np.diff(drawn) > 0).all()
    assert np.abs(np.bincount(drawn.ravel())[1:] / 1000 - size / count).max() < 0.06
