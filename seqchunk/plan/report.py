"""What an epoch uses and loses, measured on its chunks, so that each frame counts once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan.indices import SLICE, distinct
from seqchunk.plan.losses import Losses
from seqchunk.plan.passes import Catalog, Pass, limit, sequence_losses
from seqchunk.plan.rows import Rows


class Coverage:
    """Counts the frames that lie in at least one of the spans added so far."""

    def __init__(self, lengths: np.ndarray) -> None:
        # Each sequence has an equal range of the integers, so nothing is kept for those not seen.
        self._lengths, self._room = lengths, (2**63 - 1) // max(len(lengths), 1)
        self._starts, self._stops = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._unmerged = 0

    def add(self, rows: Rows) -> None:
        length, origin = self._lengths[rows.sequence], rows.sequence * self._room
        if length.max(initial=0) > self._room:
            raise ConfigError(
                f"a report on {len(self._lengths)} sequences can count {self._room} frames in "
                f"each, and one has {length.max()}: select fewer sequences, or split that one"
            )
        self._starts.append(origin + np.minimum(rows.start, length))
        self._stops.append(origin + np.minimum(rows.start + rows.width, length))
        self._unmerged += len(rows)
        if self._unmerged > 2 * len(self._starts[0]) + 64 * SLICE:
            self._merge()

    def frames(self) -> int:
        self._merge()
        return int((self._stops[0] - self._starts[0]).sum())

    def _merge(self) -> None:
        start, stop = np.concatenate(self._starts), np.concatenate(self._stops)
        start.sort()
        stop.sort()
        apart = np.ones(len(start) + 1, bool)
        apart[1:-1] = start[1:] > stop[:-1]
        self._starts, self._stops, self._unmerged = [start[apart[:-1]]], [stop[apart[1:]]], 0


@dataclass(frozen=True, kw_only=True)
class Report(Losses):
    """An epoch over all ranks. `frames` is `frames_used` plus the fields named `*_frames`."""

    epoch: int
    batches: int
    chunks: int
    frames_used: int
    """Frames that lie in at least one chunk."""
    leftover_frames: int
    trimmed_frames: int
    unreached_frames: int

    def causes(self) -> list[str]:
        lines = super().causes()
        if self.unreached_frames:
            lines.append(
                f"{self.unreached_frames} frames that this epoch's crops, weights or steps do not "
                f"reach ({self._percent(self.unreached_frames)})"
            )
        return lines

    def _last_batches(self, leftover_note: str = "", trimmed_note: str = "") -> list[str]:
        notes = (
            f"{n} frames lie in no other; " for n in (self.leftover_frames, self.trimmed_frames)
        )
        return super()._last_batches(*notes)

    def __str__(self) -> str:
        head = (
            f"epoch {self.epoch}: {self.batches} batches, {self.chunks} chunks from "
            f"{self.sequences} sequences; {self.frames_used} of {self.frames} frames used "
            f"({self._percent(self.frames_used)})"
        )
        return "\n  left out: ".join([head, *(self.causes() or ["nothing"])])


def measure(epoch: int, catalog: Catalog, passes: Iterable[tuple[Pass, int, int]]) -> Report:
    """`passes` are those of all ranks, each with its first step and the number of steps taken.

    A frame that is not used counts under the first cause that holds for it: it was trimmed off, it
    lies in a leftover chunk, it lies in a chunk that was not reached, or it lies in no chunk.
    """
    used, cut = Coverage(catalog.lengths), Coverage(catalog.lengths)
    visited = in_use = np.zeros(0, np.int64)
    batches, chunks, leftovers = 0, 0, []
    for plan, first, taken in passes:
        batches += taken
        for part in limit(plan.batches(first), taken):
            chunks += len(part.rows)
            used.add(part.rows)
            cut.add(part.rows)
        for spans in plan.grid.covered():
            cut.add(spans)
        visited = distinct(np.concatenate([visited, plan.grid.sequence]))
        in_use = distinct(np.concatenate([in_use, plan.grid.sequence[plan.in_use()]]))
        leftovers.append(plan.leftovers)
    frames_used = used.frames()
    used.add(trimmed := Rows.join([each.trimmed_off for each in leftovers]))
    with_trimmed = used.frames()
    used.add(dropped := Rows.join([each.dropped for each in leftovers]))
    with_dropped, in_chunks = used.frames(), cut.frames()

    is_in_use = np.zeros(len(visited), bool)
    is_in_use[np.searchsorted(visited, in_use)] = True
    losses = sequence_losses(catalog, plan.grid.settings, visited, is_in_use)
    unusable = losses.short_frames + losses.skipped_frames + losses.unaligned_frames
    losses = replace(
        losses,
        tail_frames=losses.frames - unusable - in_chunks,
        leftover_chunks=len(dropped),
        trimmed_chunks=len(trimmed),
    )
    return Report(
        **vars(losses),
        epoch=epoch,
        batches=batches,
        chunks=chunks,
        frames_used=frames_used,
        trimmed_frames=with_trimmed - frames_used,
        leftover_frames=with_dropped - with_trimmed,
        unreached_frames=in_chunks - with_dropped,
    )
