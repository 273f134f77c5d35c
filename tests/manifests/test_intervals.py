"""`Intervals`, against sets of frames."""

from decimal import Decimal

import numpy as np
import pytest

from seqchunk.catalog.streams import Column
from seqchunk.manifests.intervals import Intervals, nearest_frame, seconds

LENGTHS = np.array([30, 0, 12, 45])


def random_intervals(seed, labelled=False):
    random = np.random.default_rng(seed)
    owner = random.choice(np.flatnonzero(LENGTHS), 12)
    start = random.integers(0, LENGTHS[owner])
    stop = np.minimum(start + random.integers(1, 10, 12), LENGTHS[owner])
    labels = {"x": Column(random.integers(0, 2, 12), ["a", "b"])} if labelled else {}
    return Intervals(owner, start, stop, labels)


def frames_of(intervals):
    """Gives (owner, frame, class) for each frame, as often as an interval holds it."""
    classes = intervals.labels["x"].values if intervals.labels else [None] * len(intervals)
    rows = zip(intervals.owner, intervals.start, intervals.stop, classes, strict=True)
    return [(owner, n, label) for owner, start, stop, label in rows for n in range(start, stop)]


@pytest.mark.parametrize("seed", range(20))
def test_sums_and_differences(seed):
    one = random_intervals(seed, labelled=True)
    other = random_intervals(seed + 100)
    frames = set(frames_of(one))
    covered = {frame[:2] for frame in frames_of(other)}
    assert sorted(frames_of(one.merged())) == sorted(frames)
    both = one.intersection(other, LENGTHS)
    assert set(frames_of(both)) == {frame for frame in frames if frame[:2] in covered}
    rest = one.without(other, LENGTHS)
    assert set(frames_of(rest)) == {frame for frame in frames if frame[:2] not in covered}


def test_chosen_owners_are_numbered_anew():
    chosen = Intervals.whole(LENGTHS).of_owners(np.array([2, 3]))
    assert chosen.owner.tolist() == [0, 1]
    assert chosen.stop.tolist() == [12, 45]


def test_written_times_stay_exact():
    # As a float, 1.005 is a little less, and would round down.
    intervals = Intervals.written(["a", "b"], [(Decimal(0), Decimal(1)), (seconds("1.005"),) * 2])
    second = intervals.take(np.array([1]))
    assert second.owner.tolist() == ["b"]
    assert nearest_frame(second.start[0], 100) == 101
