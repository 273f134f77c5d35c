"""What a pass leaves out, counted without listing its chunks, and how that is said."""

import logging
from dataclasses import dataclass, field, fields

from seqchunk.errors import counted
from seqchunk.plan.grid import Grid
from seqchunk.plan.settings import OrderSettings

# Framing costs every sequence a few frames. More than this part of them all deserves a warning.
USUAL_UNALIGNED = 0.01
CLASSES_SHOWN = 5
logger = logging.getLogger("seqchunk")


@dataclass(frozen=True)
class Losses:
    """Counts over all ranks. Frames are those of the clock stream, as it is stored."""

    sequences: int = 0
    frames: int = 0
    short_sequences: int = 0
    short_frames: int = 0
    tail_frames: int = 0
    leftover_chunks: int = 0
    trimmed_chunks: int = 0
    skipped_frames: int = 0
    unaligned_frames: int = 0
    unaligned_by_stream: dict[str, int] = field(default_factory=dict, hash=False)
    short_by_stream: dict[str, int] = field(default_factory=dict, hash=False)
    """The short sequences that are short in a crop stream."""
    lost_classes: dict[str, list[str]] = field(default_factory=dict, hash=False)

    @staticmethod
    def of(grid: Grid) -> "Losses":
        short = grid.length[grid.count == 0]
        frames = int(grid.length.sum())
        return Losses(len(grid.length), frames, len(short), int(short.sum()), grid.tail_frames())

    def __add__(self, other: "Losses") -> "Losses":
        """Sums the counts. Only a plain dataset adds losses, and its losses name no stream."""
        names = [each.name for each in fields(Losses) if each.type is int]
        return Losses(**{name: getattr(self, name) + getattr(other, name) for name in names})

    def causes(self) -> list[str]:
        """Each loss, with the setting that avoids it."""
        lines = [
            f"{frames} frames that stream {name!r} does not cover ({self._percent(frames)}; check "
            "its length and hop)"
            for name, frames in self.unaligned_by_stream.items()
        ]
        if frames := self.skipped_frames:
            lines.append(
                f"{frames} frames outside the regions, or skipped ({self._percent(frames)})"
            )
        if self.short_sequences:
            where = "".join(f", {n} in stream {name!r}" for name, n in self.short_by_stream.items())
            lines.append(
                f"{self.short_sequences} of {self.sequences} sequences as too short{where} "
                f"({self._percent(self.short_frames)} of frames; short: pad keeps them)"
            )
        if self.tail_frames:
            lines.append(
                f"{self.tail_frames} frames that the grid misses "
                f"({self._percent(self.tail_frames)}; tail: overlap keeps them)"
            )
        lines += self._last_batches()
        for stream, names in self.lost_classes.items():
            shown = ", ".join(map(repr, names[:CLASSES_SHOWN]))
            more = " and more" if len(names) > CLASSES_SHOWN else ""
            lines.append(f"all of {counted(len(names), 'class')} of {stream!r} ({shown}{more})")
        return lines

    def _last_batches(self, leftover_note: str = "", trimmed_note: str = "") -> list[str]:
        lines = []
        if count := self.leftover_chunks:
            lines.append(
                f"{counted(count, 'chunk')} that {'fills' if count == 1 else 'fill'} no batch "
                f"({leftover_note}drop_last: false keeps them)"
            )
        if count := self.trimmed_chunks:
            lines.append(
                f"the end of {counted(count, 'chunk')}, trimmed so that leftover chunks share a "
                f"batch ({trimmed_note}drop_last: false keeps them)"
            )
        return lines

    def _percent(self, frames: int) -> str:
        return f"{100 * frames / max(self.frames, 1):.1f}%"

    def log(self, epoch: int, steps: int) -> None:
        unusual = self.unaligned_frames > USUAL_UNALIGNED * self.frames
        warn = self.short_sequences or self.lost_classes or unusual
        left_out = "; ".join(self.causes()) or "nothing"
        level = logging.WARNING if warn else logging.INFO
        logger.log(level, "epoch %d: %d batches; left out: %s", epoch, steps, left_out)

    def why_empty(self, settings: OrderSettings) -> str:
        more_crops = "raise crops, " if settings.crops else ""
        return (
            f"the epoch has no batch: with chunk_length {settings.chunk_length} and a global "
            f"batch_size of {settings.global_batch_size}, it leaves out "
            f"{'; '.join(self.causes()) or 'nothing, but there is no data'}. "
            f"Lower chunk_length or batch_size, {more_crops}or change those settings."
        )
