"""Sequences that are parts of recordings, given in seconds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np

from seqchunk.errors import ConfigError, Problem, ProblemKind
from seqchunk.manifests.table import Table
from seqchunk.manifests.times import nearest_frame
from seqchunk.sources.source import Source

TO_THE_END = Decimal(-1)
WHOLE = Decimal(0), TO_THE_END
# Kaldi and Lhotse both forgive an end that lies less than this far past the recording's.
_OVERSHOOT = Decimal("0.5")
# Framing loses up to this many frames at the end, however long a frame is.
_OVERSHOOT_FRAMES = 5
Channels = int | tuple[int, ...] | None


@dataclass(frozen=True)
class Segments:
    table: Table
    """Its entries are ids in the table of recordings."""
    times: list[tuple[Decimal, Decimal]]
    undershoot: Decimal = Decimal(0)
    """An end this close before the recording's means the recording's."""
    channels: Sequence[Channels] = ()
    """Of each segment, if any takes only some channels of its recording."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What other tables call a recording, where that is not its entry here."""
    open_ended: frozenset[str] = frozenset()
    """The ids whose end may lie anywhere past the recording's."""

    def take(self, rows: np.ndarray) -> "Segments":
        numbers = rows.tolist()
        times = [self.times[row] for row in numbers]
        channels = [self.channels[row] for row in numbers] if self.channels else ()
        return replace(self, table=self.table.take(rows), times=times, channels=channels)

    def files(self) -> tuple[Table, list[int]]:
        """Where the entries are paths: a table that lists each once, and its first row here."""
        first_rows: dict[str, int] = {}
        for row, file in enumerate(self.table.entries):
            first_rows.setdefault(file, row)
        rows = list(first_rows.values())
        return replace(self.table.take(np.array(rows)), ids=list(first_rows), problems=()), rows

    def locate(self, source: Source, items: list[int]) -> tuple[np.ndarray, list[Problem]]:
        """The first frames and the lengths, given each segment's item or -1."""
        problems, spans = [], np.zeros((2, len(items)), np.int64)
        for row, item in enumerate(items):
            if item < 0 or item in source.broken:
                continue
            if isinstance(span := self._frames(source, item, row), str):
                problems.append(self.table.fault(row, span, ProblemKind.ENTRY))
            else:
                spans[:, row] = span
        return spans, problems

    def _frames(self, source: Source, item: int, row: int) -> tuple[int, int] | str:
        layout, length = source.layout(item), int(source.lengths[item])
        if (rate := layout.rate) is None:
            raise ConfigError(
                f"{self.table.path} gives seconds, but {source.where(item)} has no sample rate: "
                "set sample_rate on the stream"
            )
        start, end = self.times[row]
        first = nearest_frame(start, rate)
        stop = length if end == TO_THE_END else nearest_frame(end, rate)
        if stop > length and self.table.ids[row] in self.open_ended:
            stop = length
        if first >= length or (
            stop > length + _OVERSHOOT_FRAMES and stop >= length + nearest_frame(_OVERSHOOT, rate)
        ):
            times = f"from {start:.10} s" + ("" if end == TO_THE_END else f" to {end:.10} s")
            return (
                f"runs {times}, past the end of {source.where(item)} at "
                f"{float(length / rate):.3f} s: correct the times"
            )
        if stop >= length - nearest_frame(self.undershoot, rate):
            stop = length
        return first, stop - first
