"""Passes in threads over many files or many frames, and the errors that must end such a pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from seqchunk._util.threads import Walker
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, kind_of
from seqchunk.sources.source import reason
from seqchunk.storage.remote import is_url

Result = TypeVar("Result")

LOCAL_THREADS = 8
REQUESTS_IN_FLIGHT = 64

SPAN_BYTES = 2**22
# A format that cannot seek may have to decode from the start for each span.
SEQUENTIAL_FACTOR = 16
MOST_SPANS_IN_A_JOB = 64


class Span(NamedTuple):
    """Some consecutive frames of one sequence."""

    sequence: int
    start: int
    frames: int


def for_each_file(work: Callable[[str], Result], paths: Sequence[str], title: str) -> list[Result]:
    """Returns `work(path)` for each path, from more threads where the files lie on a server."""
    threads = threads_for(paths[0]) if paths else 1
    return Walker(title, len(paths), "file", threads).map(work, paths)


def threads_for(path: str) -> int:
    """Returns how many files Python works on at once, if they lie where this one does."""
    return REQUESTS_IN_FLIGHT if is_url(path) else LOCAL_THREADS


def for_each_span(
    work: Callable[[Span], Result | None],
    lengths: np.ndarray,
    layout_of: Callable[[int], Layout],
    title: str,
) -> list[Result]:
    """Covers sequences with spans of a few MiB, so that no recording has to fit in memory.

    Returns what `work` gave for the spans, in order and without the Nones.
    """
    walker = Walker(title, int(lengths.sum()), "frame")

    def run_job(spans: list[Span]) -> list[Result]:
        results = [result for result in map(work, spans) if result is not None]
        walker.advance(sum(span.frames for span in spans))
        return results

    results_of_jobs = walker.map(run_job, _jobs_of_spans(lengths, layout_of))
    return [result for results in results_of_jobs for result in results]


def _jobs_of_spans(lengths: np.ndarray, layout_of: Callable[[int], Layout]) -> Iterator[list[Span]]:
    job: list[Span] = []
    job_bytes = 0
    for sequence, length in enumerate(lengths.tolist()):
        layout = layout_of(sequence)
        frame_bytes = max(layout.frame_bytes, layout.stored_bytes)
        span_bytes = SPAN_BYTES
        if layout.access not in (RAW, SEEK):
            span_bytes *= SEQUENTIAL_FACTOR
        span_frames = max(1, span_bytes // frame_bytes)
        for start in range(0, length, span_frames):
            span = Span(sequence, start, min(span_frames, length - start))
            job.append(span)
            job_bytes += span.frames * frame_bytes
            if 2 * job_bytes > SPAN_BYTES or len(job) == MOST_SPANS_IN_A_JOB:
                yield job
                job = []
                job_bytes = 0
    yield job


def raise_unless_bad_data(error: BaseException, where: str) -> None:
    """Raises for a missing extra or a fault of the machine, which must not mark a file broken."""
    if isinstance(error, ConfigError):
        raise error
    if kind_of(error) is ProblemKind.MACHINE:
        text = (
            f"cannot read {where}: {reason(error)}. The fault lies with this machine or the "
            "network, so the data may be fine."
        )
        raise DataError.of(Problem(ProblemKind.MACHINE, text)) from error
