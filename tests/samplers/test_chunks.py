import sqlite3
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from seqchunk.errors import ConfigError
from seqchunk.samplers import ChunkDataset

LENGTHS = st.lists(st.integers(0, 30), min_size=1, max_size=8).filter(any)


def every_row(lengths):
    return [(chunk, row) for chunk, rows in enumerate(lengths) for row in range(rows)]


@given(LENGTHS, st.integers(1, 12))
def test_every_row_once_in_sorted_batches(lengths, size):
    sampler = ChunkDataset(lengths).get_sampler(size)
    queries = list(sampler)
    assert len(queries) == len(sampler) == sum(len(range(0, rows, size)) for rows in lengths)
    assert all(rows == sorted(rows) and 0 < len(rows) <= size for _, rows in queries)
    assert sorted((chunk, row) for chunk, rows in queries for row in rows) == every_row(lengths)


@given(LENGTHS, st.integers(1, 12), st.integers(2, 6))
def test_ranks_make_equal_steps_and_repeat_only_if_rows_run_out(lengths, size, world):
    seen = Counter()
    for rank in range(world):
        sampler = ChunkDataset(lengths).get_sampler(size, rank=rank, world_size=world)
        queries = list(sampler)
        assert len(queries) == len(sampler)
        assert all(rows == sorted(rows) and 0 < len(rows) <= size for _, rows in queries)
        seen.update((chunk, row) for chunk, rows in queries for row in rows)
    assert sorted(seen) == every_row(lengths)
    assert seen.total() == max(sum(lengths), len(sampler) * world)


def test_chunks_come_in_proportion_all_through_the_epoch():
    queries = list(ChunkDataset([3000, 1000]).get_sampler(10))
    for start in range(0, 400, 40):
        assert 9 <= sum(chunk for chunk, _ in queries[start : start + 40]) <= 11
    assert min(rows[-1] - rows[0] for _, rows in queries) > 100


def test_remainders_are_spread_over_the_epoch():
    queries = list(ChunkDataset([33] * 200).get_sampler(8))
    fifths = Counter(at // 200 for at, (_, rows) in enumerate(queries) if len(rows) == 1)
    assert all(20 <= fifths[fifth] <= 60 for fifth in range(5))


class Database(ChunkDataset):
    def __init__(self):
        super().__init__(np.array([4, 3]))
        self.db = sqlite3.connect(":memory:")
        self.db.execute("create table items (part, row)")
        self.db.executemany("insert into items values (?, ?)", every_row([4, 3]))

    def get_data_from_chunk(self, chunk_idx, indices_in_chunk):
        marks = ",".join("?" * len(indices_in_chunk))
        query = f"select 10 * part + row from items where part = ? and row in ({marks})"
        return [value for (value,) in self.db.execute(query, [chunk_idx, *indices_in_chunk])]


@pytest.mark.parametrize(("batch_size", "collate"), [(1, True), (None, True), (None, False)])
def test_batches_that_are_lists_stay_whole(batch_size, collate):
    data = Database()
    collate_fn = data.collate_fn if collate else None
    loader = DataLoader(data, batch_size, sampler=data.get_sampler(3), collate_fn=collate_fn)
    assert list(loader) == [[10 * c + row for row in rows] for c, rows in data.get_sampler(3)]
    assert len(data) == 7


def test_a_wrongly_built_loader_says_what_to_do():
    data = Database()
    with pytest.raises(ConfigError, match="get_sampler"):
        list(DataLoader(data))
    with pytest.raises(ConfigError, match="joined 2 batches"):
        list(DataLoader(data, 2, sampler=data.get_sampler(3), collate_fn=data.collate_fn))


@pytest.mark.parametrize("lengths", [[], [0, 0], [3, -1], [2.5], 7, "12", np.array(7)])
def test_bad_lengths(lengths):
    with pytest.raises(ConfigError, match="chunk_lengths"):
        ChunkDataset(lengths)


def test_bad_batch_size():
    with pytest.raises(ConfigError, match="batch_size"):
        ChunkDataset([3]).get_sampler(0)
