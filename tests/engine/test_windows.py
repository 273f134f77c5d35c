"""The worked example of Note [Prefetch windows]."""

import numpy as np
import pytest

from seqchunk.batch.assembly import Spans
from seqchunk.core.extents import Locations
from seqchunk.core.layout import SEEK, Layout
from seqchunk.engine.cache import Cache
from seqchunk.engine.windows import jobs_for
from seqchunk.plan.rows import Batches, Rows

SECOND = 16000
CHUNKS = ["a0", "a2", "a3", "a1", "b3", "b0", "b1", "b2", "c2", "c0", "c1", "c3"]


class Files:
    """The assembler and the source of three compressed files, which notes what is decoded."""

    layouts = (Layout("<f4", access=SEEK),)
    layout_of = np.zeros(3, np.int64)
    medium = "file"
    decodes_quickly = False
    normalized = ()

    def __init__(self):
        self.decoded = []

    def source(self, name):
        return self

    def pad_value(self, name):
        return 0

    def locate(self, batches):
        rows = batches.rows
        return {"x": Spans(rows.sequence, rows.start, rows.width, rows.width)}

    def locations(self, items):
        return Locations.nowhere(len(items))

    def decodes(self, items, starts, counts):
        return []

    def layout(self, item):
        return self.layouts[0]

    def decode(self, item, start, out):
        self.decoded.append(("abc"[item], len(out) // SECOND))


def jobs_and_files(memory):
    rows = Rows(
        np.array(["abc".index(chunk[0]) for chunk in CHUNKS]),
        np.array([int(chunk[1]) * SECOND for chunk in CHUNKS]),
        np.full(12, 2 * SECOND),
        np.zeros(12, np.uint64),
        np.repeat([0, 1], [8, 4]),
    )
    files = Files()
    batches = Batches(rows, np.arange(0, 13, 2))
    jobs = list(jobs_for([batches], files, Cache({}, memory), True, 2))
    for job in jobs:
        for load in job.loads:
            load.run()
    return jobs, files


@pytest.mark.parametrize("memory", [2 * 640_000, 10**9])
def test_the_rows_of_a_pool_share_their_decodes(memory):
    jobs, files = jobs_and_files(memory)
    assert [job.steps for job in jobs] == [range(2), range(2, 4), range(2)]
    assert jobs[0].window is jobs[1].window is not jobs[2].window
    assert [len(job.loads) for job in jobs] == [1, 1, 1]
    assert files.decoded == [("a", 5), ("b", 5), ("c", 5)]


@pytest.mark.parametrize(("memory", "seconds"), [(2 * 640_000 - 2, 15), (10**6, 15), (0, 24)])
def test_with_less_memory_each_job_is_a_window(memory, seconds):
    jobs, files = jobs_and_files(memory)
    assert [len(job.window.rows) for job in jobs] == [4, 4, 4]
    assert sum(length for _, length in files.decoded) == seconds
