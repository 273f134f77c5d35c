"""The one threaded pass over files or sequences."""

import threading
import time

import pytest

from seqchunk._util.threads import Walker


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_results_come_in_the_order_of_the_items(container, count):
    squares = Walker("", count, "file", 3).map(lambda x: x * x, container(range(count)))
    assert squares == [x * x for x in range(count)]


def test_an_error_stops_long_work_and_waits_for_it():
    walker, begun, ended = Walker("", 2, "frame", 2), threading.Event(), []

    def work(item):
        if item == 0:
            begun.wait(10)
            raise KeyError(item)
        begun.set()
        while not walker.stopped:
            time.sleep(0.001)
        ended.append(item)

    with pytest.raises(KeyError):
        walker.map(work, [0, 1])
    assert ended == [1]


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_ranges_cover_each_unit_once_however_little_a_call_does(count):
    covered = []

    def work(first, stop):
        some = range(first, stop)[:7]
        covered.extend(some)
        return len(some)

    Walker("", count, "file", 3).cover(work)
    assert sorted(covered) == list(range(count))
