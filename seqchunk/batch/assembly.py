"""What a batch holds: a span of each stream, and the lengths and labels beside them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.batch.augment import augment
from seqchunk.batch.padding import Real
from seqchunk.batch.random import RandomStream
from seqchunk.batch.roles import ROLES, Chunks, random
from seqchunk.batch.spans import Spans
from seqchunk.batch.steps import Signal, Step, check_steps, origins
from seqchunk.batch.transform import stack
from seqchunk.catalog.alignment import Alignment
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.source import Source


class Assembler(ABC):
    """All that the engine knows of the data."""

    @abstractmethod
    def ids_of(self, rows: Rows) -> list[str]: ...

    def ids_in(self, name: str, rows: Rows) -> list[str]:
        """Of the sequences from which this stream is read."""
        return self.ids_of(rows)

    @abstractmethod
    def source(self, name: str) -> Source: ...

    def pad_value(self, name: str) -> float | str:
        return 0

    @property
    def needs_a_worker(self) -> bool:
        """Whether `complete` does so much that the caller should not wait for it."""
        return False

    @abstractmethod
    def locate(self, batches: Batches) -> dict[str, Spans]:
        """For each stream, a span for each row. Those of a batch have one width."""

    @abstractmethod
    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
    ) -> dict[str, Any]:
        """One batch, from the filled array of each stream. Its rows are `place` among `spans`.

        Where the rows of a stream differ in dtype or in the shape of a frame, it has a list.
        """


@dataclass(frozen=True)
class Assembly(Assembler):
    """The batches of joined streams."""

    sequences: Sequences
    alignment: Alignment
    repeats: bool = False
    """Whether a sequence shorter than its chunk is repeated, and not padded."""
    pads: bool = False
    shuffle: bool = False
    emit_starts: bool = False
    crop_widths: dict[str, np.ndarray] = field(default_factory=dict)
    """For each stream with the role `crop`, its length for each form."""
    random: dict[str, RandomStream] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    """Those of `augment`."""

    def check(self) -> None:
        added = [f"{name}_lengths" for name in self.with_lengths]
        added += [f"{name}_mask" for name in self.with_mask]
        if self.emit_starts:
            added.append("chunk_starts")
        for name in added:
            self.sequences.check_free(name)
        for name in self.origins.keys() - self.streams.keys():
            if name in added or name in self.sequences.columns:
                raise ConfigError(
                    f"augment: into makes a new stream, but the batch holds {name!r} already: "
                    "rename that into"
                )
        for name, stream in self.streams.items():
            value = self.pad_value(name)
            for dtype in {layout.dtype for layout in stream.source.layouts}:
                if value not in (0, "edge") and dtype.kind in "biu" and not _holds(dtype, value):
                    raise ConfigError(
                        f"data.{name}.pad_value is {value}, which its {dtype} frames cannot hold"
                    )

    def check_steps(self, sequence: int, width: int) -> None:
        """Whether `augment` suits such a chunk."""
        columns = sequence, 0, width, np.uint64(0), 0
        row = Rows(*(np.array([each]) for each in columns))
        spans, signals = self.locate(Batches(row, np.array([0, 1]))), {}
        for name, origin in self.origins.items():
            spec, layout = self.streams[origin].spec, self.layout(name, row)
            frames = None if "whole" in (spec.role, spec.length) else int(spans[origin].width[0])
            signals[name] = Signal(frames, layout.shape, layout.dtype, layout.rate)
        check_steps(self.steps, signals, self.ids_of(row)[0])

    @cached_property
    def streams(self) -> dict[str, Stream]:
        """All that are read."""
        return self.sequences.streams | {name: x.stream for name, x in self.random.items()}

    @cached_property
    def origins(self) -> dict[str, str]:
        """For each stream of frames in a batch, the one that is read for it."""
        return origins(self.steps, self.streams)

    @cached_property
    def margins(self) -> dict[str, np.ndarray]:
        """For the streams that have them, the frames before and after, for each form."""
        found, clock = {}, self.sequences.clock
        for name, stream in self.sequences.streams.items():
            if clock and (margin := stream.spec.margin):
                rates = []
                for example, ratio in zip(
                    self.alignment.examples, self.alignment.ratios[name], strict=True
                ):
                    rate = clock.layout(example).rate
                    rates.append(rate * ratio if rate else stream.layout(example).rate)
                found[name] = np.array([[side.frames(rate) for side in margin] for rate in rates])
        return found

    @cached_property
    def with_lengths(self) -> list[str]:
        def is_ragged(stream: Stream) -> bool:
            if stream.role != "whole":
                return stream.role == "random" and stream.spec.length == "whole"
            usable = stream.lengths[self.alignment.lengths > 0]
            return bool((usable != usable[:1]).any())

        pairs = self.origins.items()
        return [name for name, origin in pairs if self.pads or is_ragged(self.streams[origin])]

    @cached_property
    def with_mask(self) -> list[str]:
        return [name for name, origin in self.origins.items() if origin in self.margins]

    @property
    def needs_a_worker(self) -> bool:
        return bool(self.steps)

    def ids_of(self, rows: Rows) -> list[str]:
        return self.sequences.ids_at(rows.sequence)

    def ids_in(self, name: str, rows: Rows) -> list[str]:
        if drawn := self.random.get(name):
            return [drawn.ids[each] for each in drawn.draw(rows).tolist()]
        return self.ids_of(rows)

    def layout(self, name: str, rows: Rows) -> Layout:
        """Of this stream of a batch, in its first row."""
        origin = self.origins[name]
        sequence = rows.sequence[0]
        if drawn := self.random.get(origin):
            sequence = drawn.draw(rows[:1])[0] + drawn.firsts[self.alignment.forms[sequence]]
        return self.streams[origin].layout(sequence)

    def source(self, name: str) -> Source:
        return self.streams[name].source

    def pad_value(self, name: str) -> float | str:
        return self.streams[self.origins[name]].spec.pad_value or 0

    def locate(self, batches: Batches) -> dict[str, Spans]:
        chunks = Chunks(
            batches, self.alignment, self.repeats, self.shuffle, self.crop_widths, self.margins
        )
        spans = {name: ROLES[x.role](name, x, chunks) for name, x in self.sequences.streams.items()}
        return spans | {name: random(name, x, chunks) for name, x in self.random.items()}

    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
    ) -> dict[str, Any]:
        wanted = self.origins if self.steps else self.with_mask
        real = {name: self._real(self.origins[name], rows, spans, place) for name in wanted}
        for name in self.margins if self.repeats else ():
            # The core has repeated a short sequence into the margin after it, too.
            real[name].pad(arrays[name], self.pad_value(name))
        if self.steps:
            self._augment(arrays, real, rows)
        batch = {}
        for name, array in arrays.items():
            batch[name] = array
            if name in self.with_lengths:
                stop = real[name].stop if name in real else spans[name].lengths[place]
                batch[f"{name}_lengths"] = stop.copy()
            if name in self.with_mask:
                batch[f"{name}_mask"] = real[name].mask(array.shape[1])
        for name, column in self.sequences.columns.items():
            chosen = column.values[rows.sequence]
            batch[name] = stack(name, ids, list(chosen)) if chosen.dtype == object else chosen
        if self.emit_starts:
            batch["chunk_starts"] = rows.start.copy()
            if (regions := self.sequences.cut_from) is not None:
                batch["chunk_starts"] += regions.start[rows.sequence]
        return batch

    def _real(self, name: str, rows: Rows, spans: Mapping[str, Spans], place: slice) -> Real:
        own = spans[name]
        if name not in self.margins:
            return Real(np.zeros(len(rows), np.int64), own.lengths[place])
        first = np.asarray(own.before)[place]
        stop = first + own.lengths[place]
        if self.repeats:
            after = self.margins[name][self.alignment.forms[rows.sequence], 1]
            stop -= np.asarray(own.repeats)[place] * after
        return Real(first, stop)

    def _augment(self, arrays: dict[str, Any], real: dict[str, Real], rows: Rows) -> None:
        named = {name for step in self.steps for name in (*step.to, *step.changed)}
        padded = [name for name in named if self.pad_value(name)]
        for name in arrays.keys() & padded:
            real[name].pad(arrays[name], 0)
        augment(self.steps, arrays, real, rows.bits)
        for name in padded:
            real[name].pad(arrays[name], self.pad_value(name))


def _holds(dtype: np.dtype, value: object) -> bool:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return isinstance(value, int) and low <= value <= high
