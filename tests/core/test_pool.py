"""The order of the core's loads and fills, and the bounds of a table of decodes."""

import numpy as np
import pytest

from seqchunk.core import decodes, fill
from seqchunk.core.decodes import Decodes
from seqchunk.core.extents import DONE, ENDED, MISSING, OUT_OF_BOUNDS, Extents, new_columns
from seqchunk.core.layout import Layout

pytestmark = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")
BYTES = Layout("|u1")


def copying(source, target, rows=8):
    """The extents that copy one array to another."""
    size = len(source) // rows
    starts = size * np.arange(rows)
    columns = new_columns(rows, memory=0, offset=starts, frames=size, place=starts)
    return fill.Executable(Extents(columns, [BYTES], memories=[source])), 0, rows, target


def wait(work, helps=True):
    while not work.wait(1, helps):
        pass
    return work.failed


@pytest.mark.parametrize("threads", [0, 1, 4])
@pytest.mark.parametrize("helps", [True, False])
def test_a_fill_sees_every_load_that_it_needs(threads, helps):
    rng, pool = np.random.default_rng(0), fill.CoreThreads()
    pool.grow(threads)
    sources = [rng.integers(1, 256, 2 ** rng.integers(10, 21), np.uint8) for _ in range(40)]
    buffers = [np.zeros_like(source) for source in sources]
    batches = [np.zeros_like(source) for source in sources]
    loads = [pool.start_load(copying(sources[n], buffers[n]), n) for n in range(40)]
    order = rng.permutation(40).tolist()
    fills = [pool.start([copying(buffers[n], batches[n])], n + 1) for n in order]
    for n, work in zip(order, fills, strict=True):
        assert wait(work, helps) == 0
        assert np.array_equal(batches[n], sources[n])
        assert all(load.wait(0) for load in loads[: n + 1])
    pool.close()


def test_a_fill_goes_before_the_loads_that_it_does_not_need():
    pool = fill.CoreThreads()
    source, (needed, early, batch) = np.ones(64, np.uint8), np.zeros((3, 64), np.uint8)
    loads = [pool.start_load(copying(source, out), n) for n, out in enumerate([needed, early])]
    assert wait(pool.start([copying(needed, batch)], 1)) == 0
    assert batch.all() and not early.any() and not loads[1].wait(0)


def test_a_dropped_load_holds_up_nothing_and_writes_no_more():
    pool = fill.CoreThreads()
    source, (dropped, batch) = np.ones(64, np.uint8), np.zeros((2, 64), np.uint8)
    load = pool.start_load(copying(source, dropped), 0)
    work = pool.start([copying(source, batch)], 1)
    del load
    pool.grow(1)
    assert wait(work, helps=False) == 0
    assert batch.all() and not dropped.any()
    pool.close()


def span_of_pieces(pieces, start, count):
    columns = decodes.new_columns(
        start=np.array([start]),
        count=np.array([count]),
        offset=10,
        size=90,
        length=100,
        rate=1,
        codec=decodes.UNCODED,
    )
    memories = [np.arange(first, stop, dtype=np.uint8) for first, stop in pieces]
    starts = [first for first, _ in pieces]
    return Decodes(columns, np.arange(1), [BYTES], memories=memories, memory_starts=starts)


@pytest.mark.parametrize(
    ("pieces", "start", "status", "missing"),
    [
        ([(0, 100)], 20, DONE, None),
        ([(45, 70), (0, 35), (33, 46)], 20, DONE, None),
        ([(0, 35), (36, 100)], 20, MISSING, [35, 60]),
        ([], 20, MISSING, [30, 60]),
        ([(0, 200)], 61, ENDED, None),
    ],
)
def test_fetched_pieces_are_read_as_one_file(pieces, start, status, missing):
    table, out = span_of_pieces(pieces, start, 30), np.zeros(30, np.uint8)
    fill.Executable(table).execute(0, 1, out)
    assert table.status[0] == status
    assert status != DONE or out.tolist() == list(range(30, 60))
    assert status != MISSING or table.details[0].tolist() == missing


def test_no_number_in_a_table_of_decodes_leads_outside_the_output():
    rng, statuses = np.random.default_rng(0), set()
    wild = [-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 29, 31, 100, 2**31, 2**62, 2**63 - 1]
    for _ in range(3000):
        table, room = span_of_pieces([(0, 100)], 20, 30), np.full(90, 255, np.uint8)
        for column in rng.choice(decodes.COLUMNS, rng.integers(1, 4)):
            table.columns[column] = rng.choice(wild)
        fill.Executable(table).execute(0, 1, room[30:60])
        assert (room[:30] == 255).all() and (room[60:] == 255).all()
        statuses.add(int(table.status[0]))
    assert {DONE, OUT_OF_BOUNDS} <= statuses
