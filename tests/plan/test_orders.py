"""The worked examples in the orders' notes, and what a new order must do."""

import numpy as np

from seqchunk.plan import schedule as scheduling
from seqchunk.plan.orders import Order, pooled, weighted
from seqchunk.plan.rows import Batches, Rows
from tests.plan.cases import Case, listed, parse


def spelled(batches, names):
    """With chunks of one frame, a chunk's start is its number."""
    return [" ".join(f"{names[row[0]]}{row[1]}" for row in batch) for batch in batches]


def test_the_pooled_example():
    case = Case([9, 6, 4], {"chunk_length": 1, "num_cache_chunks": 8})
    first, second, third, fourth = spelled(case.epoch(), "abc")
    assert f"steps 0 and 1   {first},  {second}" in pooled.__doc__
    assert f"steps 2 and 3   {third},  {fourth}" in pooled.__doc__
    spare = case.schedule().plan(0).order.leftovers.dropped
    assert spelled([zip(spare.sequence, spare.start, strict=True)], "abc") == ["a3 b0 a1"]


def test_the_weighted_example():
    case = Case([6, 4], {"chunk_length": 1, "num_cache_chunks": 8}, labels=[0, 1], weights=[3, 1])
    first, second, third, fourth = spelled(case.epoch(), "sm")
    assert f"{first},  {second}" in weighted.__doc__
    assert f"{third},  {fourth}" in weighted.__doc__


def test_the_leftovers_example():
    zeros = np.zeros(9, np.int64)
    rows = Rows(np.arange(9), zeros, np.repeat([4, 8, 6], 3), zeros.view(np.uint64), zeros)

    def last(**given):
        return pooled.last_batches(rows, zeros, zeros + 99, zeros + 1.0, parse(**given))

    batches, dropped, trimmed_off = last(shuffle=False)
    assert [batch.width.tolist() for batch in batches] == [[6] * 4, [4] * 4]
    assert (dropped.width.tolist(), trimmed_off.width.tolist()) == ([4], [2] * 5)
    assert last(drop_last=False).batches.sizes.tolist() == [3, 3, 3]


class Backwards(Order):
    """Gives each sequence's first chunk, the last sequence first."""

    def __init__(self, visits):
        super().__init__(visits)
        self.grid = visits.cut(draw_widths=False)
        visit = np.arange(len(visits.sequence))[::-1]
        rows = self.grid.rows(visit, 0 * visit, visits.draws.at(visit), 0 * visit)
        self._batches = Batches.of_size(rows, visits.settings.global_batch_size)
        self.full_steps = len(self._batches)

    def full_batches(self, step):
        yield self._batches.steps(step, self.full_steps)


def test_a_new_order_gets_ranks_epochs_and_a_report_from_one_line(monkeypatch):
    monkeypatch.setattr(scheduling, "ORDERS", [Backwards, *scheduling.ORDERS])
    schedule = Case([8] * 8, {"steps_per_epoch": 3}).schedule(rank=1, world=2)
    batches = listed(schedule.epoch(1).batches())
    assert [[row[0] for row in batch] for batch in batches] == [[1, 0], [5, 4], [1, 0]]
    assert (schedule.report(1).chunks, schedule.report(1).frames_used) == (12, 64)
