"""Planned batches, divided into windows and jobs.

A window is a run of batches whose extents are made at once, and whose rows share one passing
buffer for each stream. A job is the few batches of a window that are filled together.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from seqchunk.batch.assembly import Assembler
from seqchunk.batch.spans import for_items
from seqchunk.core.fill import Part
from seqchunk.engine.cache import Cache, Kept
from seqchunk.engine.extents import Output, Reads, Route
from seqchunk.engine.outputs import Outputs
from seqchunk.engine.policy import Demand, between_pools
from seqchunk.engine.substitutes import Substitutes
from seqchunk.plan.rows import Batches

# Small batches are made several to a job, since handing work to a thread has its own cost.
JOB_BYTES, JOB_BATCHES = 2**22, 16
# A pool's first batches need most of its loads, so these start well before the batches do.
JOBS_LOADED_AHEAD = 32


class Window:
    def __init__(self, assembler: Assembler, batches: Batches, routes: Mapping[str, Route]) -> None:
        self.assembler, self.rows, self.edges = assembler, batches.rows, batches.edges.tolist()
        self.spans = {name: route.spans for name, route in routes.items()}
        self.reads = {
            name: Reads(route, batches.edges, assembler.pad_value(name))
            for name, route in routes.items()
        }
        loads = [load for reads in self.reads.values() for load in reads.loads]
        self.loads = sorted(loads, key=lambda load: load.row)
        self.is_compiled = all(reads.table.compiled for reads in self.reads.values())

    @staticmethod
    def unshared(assembler: Assembler, batches: Batches, kept: Mapping[str, Kept]) -> "Window":
        """Each row that is not kept is read by itself."""
        return Window(assembler, batches, _routes(assembler, batches, kept, shares=False))

    def allocate(
        self, steps: range, outputs: Outputs
    ) -> tuple[list[dict[str, Output]], list[Part]]:
        """Room for these batches, and what fills it."""
        parts: list[Part] = []
        reads = self.reads.items()
        arrays = [{name: x.allocate(name, n, outputs, parts) for name, x in reads} for n in steps]
        return arrays, parts

    def lacking(self, steps: range) -> list[int]:
        first, stop = self.edges[steps.start], self.edges[steps.stop]
        return [row for reads in self.reads.values() for row in reads.lacking(first, stop)]

    def failed(self, steps: range) -> list[int]:
        first, stop = self.edges[steps.start], self.edges[steps.stop]
        return [row for reads in self.reads.values() for row in reads.failed(first, stop)]


class Job(NamedTuple):
    window: Window
    steps: range
    loads: list[Callable[[], None]]
    """To be started now. The job needs every load of the epoch so far, but the last `early`."""
    early: int
    substitutes: Substitutes | None


def jobs_for(
    parts: Iterable[Batches],
    assembler: Assembler,
    cache: Cache,
    read_all: bool,
    most_batches: int = JOB_BATCHES,
    substitutes: Substitutes | None = None,
) -> Iterator[Job]:
    """`read_all` tells that this process will use most frames of the sequences."""
    kept = None
    for part in filter(len, parts):
        if kept is None:
            kept, memory = cache.begin_epoch(Demand.of(assembler, part, read_all))
        # Two windows are held while one gives way to the next.
        for window in _windows(assembler, part, kept, memory // 2, most_batches):
            steps = len(window.edges) - 1
            size = sum(reads.held_bytes for reads in window.reads.values())
            stride = batches_in_a_job(size // steps, most_batches)
            rows, started = [load.row for load in window.loads], 0
            for first in range(0, steps, stride):
                stop = min(first + stride, steps)
                needed = bisect_left(rows, window.edges[stop])
                due = bisect_left(rows, window.edges[min(stop + JOBS_LOADED_AHEAD * stride, steps)])
                loads, started = [load.run for load in window.loads[started:due]], due
                yield Job(window, range(first, stop), loads, due - needed, substitutes)


def batches_in_a_job(batch_bytes: int, most: int = JOB_BATCHES) -> int:
    return min(max(JOB_BYTES // max(batch_bytes, 1), 1), most)


def _routes(
    assembler: Assembler, batches: Batches, kept: Mapping[str, Kept], shares: bool
) -> dict[str, Route]:
    spans = assembler.locate(batches).items()
    return {name: Route(assembler.source(name), x, kept.get(name), shares) for name, x in spans}


def _windows(
    assembler: Assembler, batches: Batches, kept: Mapping[str, Kept], room: int, most_batches: int
) -> Iterator[Window]:
    """Passing buffers that are shared take up `room` at most, and others a job's worth."""
    routes = _routes(assembler, batches, kept, shares=room > 0)
    passing = sum(route.passing_bytes for route in routes.values())
    if passing and not any(route.shares for route in routes.values()):
        size = passing + sum(map(_output_bytes, routes.values()))
        stride = batches_in_a_job(size // len(batches), most_batches)
        if stride < len(batches):
            for first in range(0, len(batches), stride):
                yield Window.unshared(assembler, batches.steps(first, first + stride), kept)
            return
    elif passing:
        cuts = between_pools(batches)
        if not cuts and passing > room:
            if len(batches) == 1:
                yield Window.unshared(assembler, batches, kept)
                return
            cuts = [len(batches) // 2]
        if cuts:
            del routes
            for first, stop in pairwise([0, *cuts, len(batches)]):
                yield from _windows(assembler, batches.steps(first, stop), kept, room, most_batches)
            return
    yield Window(assembler, batches, routes)


def _output_bytes(route: Route) -> int:
    sizes = [layout.frame_bytes for layout in route.source.layouts]
    return int((route.spans.width * for_items(route.source, route.spans.item, sizes)).sum())
