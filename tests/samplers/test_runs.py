from collections import Counter
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqchunk.errors import ConfigError
from seqchunk.samplers import SequenceInChunkSampler


def rows_of(order, size):
    return [order[at : at + size] for at in range(0, len(order), size)]


def consecutive(row):
    return row == list(range(row[0], row[0] + len(row)))


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 60), st.booleans())
def test_whole_runs_chunk_by_chunk_then_the_short_one(count, run, chunk, mix):
    sampler = SequenceInChunkSampler(range(count), run, chunk, shuffle_chunks=mix)
    order = list(sampler)
    assert len(order) == len(sampler)
    assert all(type(index) is int for index in order)
    rows = rows_of(order, run)
    assert sorted(rows) == rows_of(list(range(count)), run)
    visits = [home for home, _ in groupby(row[0] // chunk for row in rows if len(row) == run)]
    assert len(visits) == len(set(visits))
    assert mix or visits == sorted(visits)


@given(st.integers(1, 120), st.integers(1, 7), st.integers(1, 40), st.integers(2, 5))
def test_ranks_make_equal_steps_with_the_fewest_repeats(count, run, chunk, world):
    seen = Counter()
    for rank in range(world):
        sampler = SequenceInChunkSampler(range(count), run, chunk, rank=rank, world_size=world)
        order = list(sampler)
        assert len(order) == len(sampler) == -(-count // world)
        assert all(consecutive(row) for row in rows_of(order, run))
        seen.update(order)
    assert set(seen) == set(range(count))


def test_ranks_read_their_own_chunks():
    for rank in range(4):
        sampler = SequenceInChunkSampler(range(960), 6, 60, rank=rank, world_size=4)
        assert len({index // 60 for index in sampler}) == 4


def test_runs_and_chunks_are_shuffled():
    starts = list(SequenceInChunkSampler(range(1200), 6, 120))[::6]
    assert starts[:20] != sorted(starts[:20])
    homes = [start // 120 for start in starts]
    assert homes != sorted(homes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seq_len": 0}, "seq_len"),
        ({"chunksize": -1}, "chunksize"),
        ({"shuffle_chunks": "no"}, "shuffle_chunks"),
        ({"seed": 0.5}, "seed"),
        ({"rank": 2, "world_size": 2}, "rank 2 of 2"),
        ({"data_source": []}, "data_source is empty"),
        ({"data_source": iter("abc")}, "data_source must have a length"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        SequenceInChunkSampler(**{"data_source": range(9), **settings})
