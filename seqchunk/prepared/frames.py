"""Reading all of a stream in threads, in pieces, so that no recording has to fit in memory."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple, TypeVar

from tqdm import tqdm

from seqchunk._util.threads import in_order
from seqchunk.catalog.streams import Stream
from seqchunk.core.layout import RAW, SEEK, Layout

PIECE_BYTES = 2**22
# A format that cannot seek may have to decode from the start for each piece.
SEQUENTIAL_FACTOR = 16
PIECES_IN_A_JOB = 64
THREADS = min(os.cpu_count() or 1, 8)
Result = TypeVar("Result")


class Piece(NamedTuple):
    sequence: int
    start: int
    frames: int


def frame_bytes(layout: Layout) -> int:
    """In a batch."""
    return layout.dtype.itemsize * math.prod(layout.shape)


def each_piece(stream: Stream, work: Callable[[Piece], Result | None], title: str) -> list[Result]:
    """What `work` gave other than None, in order."""

    def job(pieces: list[Piece]) -> tuple[int, list[Result]]:
        found = [result for result in map(work, pieces) if result is not None]
        return sum(piece.frames for piece in pieces), found

    results, total = [], int(stream.lengths.sum())
    bar = tqdm(desc=title, total=total, unit="frame", unit_scale=True, leave=False, disable=None)
    with bar, closing(in_order(job, _jobs(stream), THREADS)) as done:
        for frames, found in done:
            results += found
            bar.update(frames)
    return results


def _jobs(stream: Stream) -> Iterator[list[Piece]]:
    job, size = [], 0
    for sequence, length in enumerate(stream.lengths.tolist()):
        layout = stream.layout(sequence)
        each = max(frame_bytes(layout), layout.stored_bytes)
        most = PIECE_BYTES * (1 if layout.access in (RAW, SEEK) else SEQUENTIAL_FACTOR)
        step = max(1, most // each)
        for start in range(0, length, step):
            job.append(Piece(sequence, start, min(step, length - start)))
            size += job[-1].frames * each
            if 2 * size > PIECE_BYTES or len(job) == PIECES_IN_A_JOB:
                yield job
                job, size = [], 0
    yield job
