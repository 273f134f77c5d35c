import weakref
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqchunk.errors import DataError
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.indices import shuffled
from seqchunk.readers import Cycler, QuasiShuffler, Range, Repeater
from seqchunk.readers.wrapper import through_buffer


class Numbers:
    """A sequence that notes what is asked of it."""

    def __init__(self, count):
        self.items = range(count)
        self.reads = []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, span):
        self.reads.append(list(self.items[span]) if isinstance(span, slice) else [span])
        return self.items[span]


@given(st.integers(1, 100), st.integers(1, 30))
def test_the_order_is_that_of_a_buffer_played_through(count, room):
    draws = Draws(count, room)
    buffer, emitted = list(range(min(room, count))), []
    places = below(draws.fork("places").first(count - len(buffer)), len(buffer))
    for arrival, place in enumerate(places, len(buffer)):
        emitted.append(buffer[place])
        buffer[place] = arrival
    emitted += [buffer[place] for place in shuffled(len(buffer), draws)]
    assert through_buffer(count, room, draws).tolist() == emitted


@given(st.integers(1, 40), st.integers(1, 50) | st.just(0.3), st.integers(1, 9))
def test_every_seek_gives_the_tail_and_reads_nothing_else(count, room, size):
    data = Numbers(count)
    reader = QuasiShuffler(data, room, size)
    whole = list(reader)
    assert sorted(whole) == list(range(count))
    assert sorted(data.reads) == [
        list(range(count))[at : at + size] for at in range(0, count, size)
    ]
    for index in range(count):
        data.reads.clear()
        reader.seek(index)
        assert list(reader) == whole[index:]
        assert sorted(item for read in data.reads for item in read) == sorted(whole[index:])


@pytest.mark.parametrize(("buf_size", "room"), [(0.05, 100), (0.2, 400), (300, 300), (1, 10)])
def test_the_buffer_holds_what_was_asked(buf_size, room):
    data = Numbers(2000)
    held = [10 * len(data.reads) - out for out, _ in enumerate(QuasiShuffler(data, buf_size, 10))]
    assert room - 10 <= max(held) < room + 10


def test_a_batch_mixes_many_slices_from_all_over():
    batches = np.array(list(QuasiShuffler(range(6400), 0.1, 16))).reshape(-1, 32)
    assert np.mean([len(set(batch // 16)) for batch in batches]) > 22
    assert abs(np.corrcoef(batches.ravel(), range(6400))[0, 1]) < 0.15


@pytest.mark.parametrize("options", [{}, {"chunk_size": 4}])
@pytest.mark.parametrize("wrap", [Range, Cycler, lambda inner: Repeater(inner, 2)])
def test_wrapping_changes_neither_slices_nor_coverage(wrap, options):
    bare, wrapped = Numbers(200), Numbers(200)
    expected = list(QuasiShuffler(bare, 60, 30))
    assert list(islice(wrap(QuasiShuffler(wrapped, 60, 30)).iter(**options), 200)) == expected
    assert wrapped.reads == bare.reads


def test_its_own_iter_may_set_the_slices_of_one_pass():
    data = Numbers(60)
    reader = QuasiShuffler(data, 30, 20)
    assert sorted(reader.iter(chunk_size=30)) == sorted(reader) == list(range(60))
    assert [len(read) for read in data.reads] == [30, 30, 20, 20, 20]


def test_slices_of_a_range_keep_to_the_storage_chunks():
    data = Numbers(100)
    list(QuasiShuffler(Range(data, 15, 45), 10, 10))
    assert sorted((read[0], len(read)) for read in data.reads) == [
        (15, 5),
        (20, 10),
        (30, 10),
        (40, 5),
    ]


class Rows:
    """An array store whose slices come from `read`."""

    shape, dtype = (40, 3), np.float64

    def __init__(self, read):
        self.read = read

    def __getitem__(self, span):
        return self.read(span)


@pytest.mark.parametrize("kind", [np.array, np.ma.array])
@pytest.mark.parametrize("yield_key", [False, True])
def test_buffered_rows_do_not_keep_their_slices_alive(kind, yield_key):
    slices = []

    def read(span):
        rows = kind(np.ones((40, 3))[span], copy=True)
        slices.append(weakref.ref(rows))
        return rows

    for _ in QuasiShuffler(Rows(read), 30, 4).iter(yield_key=yield_key):
        assert sum(rows() is not None for rows in slices) <= 1


@given(st.integers(1, 60), st.integers(1, 30), st.integers(1, 9), st.data())
def test_rows_outlast_the_buffer_and_keep_their_keys(count, room, size, data):
    rows = np.arange(count * 2).reshape(count, 2)
    start = data.draw(st.integers(0, count - 1))
    stop = data.draw(st.integers(start + 1, count))
    order = list(QuasiShuffler(range(count), room, size))[start:stop]
    found = list(Range(QuasiShuffler(rows, room, size), start, stop).iter(yield_key=True))
    assert [(key, row.tolist()) for key, row in found] == [(i, rows[i].tolist()) for i in order]


def test_stopping_early_reads_no_further():
    data = Numbers(1000)
    list(Range(QuasiShuffler(data, 50, 10), 0, 20))
    assert len(data.reads) <= 7


@pytest.mark.parametrize(
    "read", [lambda at: np.ones((4, 3), "if"[at.start > 0]), lambda at: np.ones((4, at.stop))]
)
def test_unlike_rows_are_refused_and_never_cast(read):
    with pytest.raises(DataError, match="rows must be alike"):
        list(QuasiShuffler(Rows(read), 8, 4))
