"""Which frames of a corpus go with a chunk. For each stream, its role decides."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.batch.assembly import Assembler, Signal, Spans, Step
from seqchunk.batch.augment import Entry
from seqchunk.batch.augmenting import unread_rows
from seqchunk.batch.random import RandomStream, draw_parts
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.catalog.timebase import Alignment, Rate
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import crop_starts
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.source import Source
from seqchunk.storage.mapped import loaded

# Up to this many ids stay decoded, at about 80 bytes each. More are decoded for every batch.
MOST_IDS_KEPT = 500_000


@dataclass(frozen=True, kw_only=True)
class CorpusAssembler(Assembler):
    """Makes batches from a catalog. A row's sequence is its position in `sequences`."""

    sequences: Sequences
    alignment: Alignment
    steps: Sequence[Step]
    origins: dict[str, str]
    repeats: bool = False
    pads: bool = False
    """Whether chunks may be padded, so that every stream needs its lengths."""
    fit: str | None = None
    shuffle: bool = False
    crop_widths: dict[str, np.ndarray] = field(default_factory=dict)
    """For each stream with the role `crop`, its length in each form."""
    random: dict[str, RandomStream] = field(default_factory=dict)
    augment: Sequence[Entry] = ()
    """The entries of that setting, which decide what a row reads of the random streams."""
    example_rows: Callable[[], Iterable[Rows]] = tuple
    """Gives the chunks on which steps are checked, one row at a time."""

    @cached_property
    def streams(self) -> dict[str, Stream]:
        """All streams that are read, the random ones too."""
        drawn = {name: random.stream for name, random in self.random.items()}
        return self.sequences.streams | drawn

    @cached_property
    def normalized(self) -> dict[str, Stream]:
        return {name: stream for name, stream in self.streams.items() if stream.statistics}

    @cached_property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        return self.sequences.columns

    @cached_property
    def margins(self) -> dict[str, np.ndarray]:
        """For each stream that has margins, the frames before and after a chunk in each form."""
        margins = {}
        for name, stream in self.sequences.streams.items():
            if stream.spec.margin:
                before, after = stream.spec.margin
                rates = self.alignment.time_bases[name].rates
                frames = [(before.frames(rate), after.frames(rate)) for rate in rates]
                margins[name] = np.array(frames)
        return margins

    @cached_property
    def with_lengths(self) -> list[str]:  # type: ignore[override]
        if self.pads or self.fit:
            return list(self.origins)
        return [name for name, origin in self.origins.items() if self._is_ragged(origin)]

    @cached_property
    def with_mask(self) -> list[str]:  # type: ignore[override]
        return [name for name, origin in self.origins.items() if origin in self.margins]

    @cached_property
    def repeated_into_padding(self) -> list[str]:  # type: ignore[override]
        if self.fit == "pad":
            return [name for name in self.random if self.follows_row(name)]
        if self.repeats and not self.fit:
            return list(self.margins)
        return []

    def follows_row(self, name: str) -> bool:
        stream = self.streams[self.origins[name]]
        takes_the_rows_length = stream.role == "random" and stream.spec.length is None
        return bool(self.fit) and (stream.role == "aligned" or takes_the_rows_length)

    def _is_ragged(self, name: str) -> bool:
        stream = self.streams[name]
        if stream.role == "random":
            return stream.spec.length == "whole"
        if stream.role != "whole":
            return False
        usable_lengths = loaded(stream.lengths)[loaded(self.alignment.lengths) > 0]
        return bool((usable_lengths != usable_lengths[:1]).any())

    def ids_of(self, rows: Rows) -> list[str]:
        if self._kept_ids is None:
            return self.sequences.ids.at(rows.sequence)
        return self._kept_ids[rows.sequence].tolist()

    @cached_property
    def _kept_ids(self) -> np.ndarray | None:
        """All ids as Python's strings, unless they are too many or an index holds them on disk."""
        ids = self.sequences.ids
        if len(ids) > MOST_IDS_KEPT or ids.is_mapped:
            return None
        return np.fromiter(ids, object, len(ids))

    @property
    def text_names(self) -> list[str]:
        return list(self.sequences.texts)

    def texts_of(self, rows: Rows) -> dict[str, list[Any]]:
        start = self.starts_of(rows)
        count = np.minimum(rows.width, self.alignment.lengths[rows.sequence] - rows.start)
        filled = count
        if self.repeats and not self.fit:
            filled = np.where(rows.start == 0, rows.width, count)
        return {
            name: texts.of_rows(rows.sequence, start, start + count, filled)
            for name, texts in self.sequences.texts.items()
        }

    def ids_in(self, name: str, rows: Rows) -> list[str]:
        if name in self.random:
            random = self.random[name]
            return random.ids.at(random.draw(rows))
        return self.ids_of(rows)

    def sequences_in(self, name: str, rows: Rows) -> np.ndarray:
        if name in self.random:
            return self.random[name].sequences_for(rows, self.forms_of(rows))
        return rows.sequence

    def is_unread(self, name: str, rows: Rows) -> np.ndarray | bool:
        """Returns for each row whether its `one_of` does without this random stream."""
        return unread_rows(self.augment, name, rows.bits)

    def source(self, name: str) -> Source:
        return self.streams[name].source

    def pad_value(self, name: str) -> float | str:
        if name in self.sequences.texts:
            return self.sequences.texts[name].spec.pad_value or 0
        return self.streams[self.origins[name]].spec.pad_value or 0

    def layout(self, name: str, rows: Rows) -> Layout:
        """Returns the layout that this stream of a batch has in the first of these rows."""
        origin = self.origins[name]
        return self.streams[origin].layout(self.sequences_in(origin, rows[:1])[0])

    def rate(self, name: str, rows: Rows) -> Rate:
        time_base = self.alignment.time_bases.get(self.origins[name])
        if time_base is None:
            return self.layout(name, rows).rate
        return time_base.rates[self.alignment.forms[rows.sequence[0]]]

    def forms_of(self, rows: Rows) -> np.ndarray | int:
        """Returns each row's form, or just 0 if the corpus has only one."""
        if len(self.alignment.examples) == 1:
            return 0
        return self.alignment.forms[rows.sequence]

    def locate(self, batches: Batches) -> dict[str, Spans]:
        located = {}
        for name, stream in self.streams.items():
            if self.follows_row(name):
                located[name] = _fitted(self, name, batches)
            else:
                located[name] = ROLES[stream.role](self, name, batches)
        return located

    def starts_of(self, rows: Rows) -> np.ndarray:
        starts = rows.start.copy()
        regions = self.sequences.cut_from
        if regions is not None:
            starts += regions.start[rows.sequence]
        return starts

    def examples(self) -> Iterator[tuple[str, dict[str, Signal]]]:
        for row in self.example_rows():
            spans = self.locate(Batches.of_size(row, 1))
            signals = {}
            for name, origin in self.origins.items():
                spec = self.streams[origin].spec
                is_whole = "whole" in (spec.role, spec.length)
                frames = None if is_whole else int(spans[origin].width[0])
                layout = self.layout(name, row)
                follows_row = self.follows_row(name)
                dtype = self.streams[origin].batch_dtype(layout.dtype)
                signals[name] = Signal(frames, layout.shape, dtype, layout.rate, follows_row)
            yield self.sequences.ids[int(row.sequence[0])], signals

    def check_free(self, name: str) -> None:
        self.sequences.check_free(name)

    def check(self) -> None:
        if self.fit == "concat" and self.margins:
            raise ConfigError(
                f"data.{next(iter(self.margins))}.margin does not go with fit: concat, whose rows "
                "lie end to end and have no padding: remove the margin, or use fit: pad"
            )
        for name, stream in self.streams.items():
            value = self.pad_value(name)
            for dtype in {stream.batch_dtype(layout.dtype) for layout in stream.source.layouts}:
                if not _can_pad(dtype, value):
                    raise ConfigError(
                        f"data.{name}.pad_value is {value}, which its {dtype} frames cannot hold"
                    )
        super().check()


def _can_pad(dtype: np.dtype, value: float | str) -> bool:
    if value in (0, "edge") or dtype.kind not in "biu":
        return True
    if not isinstance(value, int):
        return False
    if dtype.kind == "b":
        return value == 1
    return np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _fitted(assembler: CorpusAssembler, name: str, batches: Batches) -> Spans:
    """Returns the spans of a stream that follows whole rows.

    Each row is located as if it were alone, and only then widened. So neither what it draws nor
    its margins depend on what it is padded to.
    """
    rows = batches.rows
    frames_left = assembler.alignment.lengths[rows.sequence] - rows.start
    unpadded = replace(rows, width=np.minimum(rows.width, frames_left))
    role = ROLES[assembler.streams[name].role]
    spans = role(assembler, name, Batches(unpadded, batches.edges))
    if assembler.fit == "concat":
        return replace(spans, end_to_end=True)
    if name in assembler.random:
        from_clock = assembler.random[name].time_base.from_clock
    else:
        from_clock = assembler.alignment.time_bases[name].from_clock
    padding = from_clock(rows.width, rows.sequence) - from_clock(unpadded.width, rows.sequence)
    return replace(spans, width=spans.width + padding, after=padding)


def _aligned(assembler: CorpusAssembler, name: str, batches: Batches) -> Spans:
    """Returns the same stretch of time as each chunk, with the stream's margins around it."""
    rows = batches.rows
    stream = assembler.streams[name]
    from_clock = assembler.alignment.time_bases[name].from_clock
    clock_length = assembler.alignment.lengths[rows.sequence]
    start = from_clock(rows.start, rows.sequence)
    width = from_clock(rows.width, rows.sequence)
    count = from_clock(np.minimum(rows.width, clock_length - rows.start), rows.sequence)
    # A short sequence is repeated, but the tail of a long one is padded.
    repeats = assembler.repeats and (rows.start == 0) & (count < width)
    if name not in assembler.margins:
        return _in_the_source(stream, rows.sequence, start, count, width, repeats)

    before, after = assembler.margins[name][assembler.forms_of(rows)].T
    earliest = np.zeros_like(start)
    latest = clock_length
    regions = assembler.sequences.cut_from
    if regions is not None and regions.context is not None:
        # No context follows a chunk's own padding, and none stands around a repeated region.
        context = regions.context[rows.sequence] - regions.start[rows.sequence, None]
        earliest = np.where(repeats, 0, from_clock(context[:, 0], rows.sequence))
        latest = np.where(count < width, clock_length, context[:, 1])
    first = np.maximum(start - before, earliest)
    stop = np.minimum(start + width + after, from_clock(latest, rows.sequence))
    full_width = before + width + after
    spans = _in_the_source(stream, rows.sequence, first, stop - first, full_width, repeats)
    # A repeated sequence fills its chunk, but the margin after that counts as padding.
    return replace(spans, before=first - (start - before), after=repeats * after)


def _whole(assembler: CorpusAssembler, name: str, batches: Batches) -> Spans:
    """Returns all frames of each chunk's sequence."""
    return _all_frames(assembler.streams[name], batches.rows.sequence, batches)


def _crop(assembler: CorpusAssembler, name: str, batches: Batches) -> Spans:
    """Returns a span of the stream's own length: a random one, or unshuffled the middle."""
    rows = batches.rows
    stream = assembler.streams[name]
    width = np.broadcast_to(assembler.crop_widths[name][assembler.forms_of(rows)], len(rows))
    bits = rows.bits if assembler.shuffle else None
    first, length = draw_parts(stream, rows.sequence, width, bits)
    count = np.minimum(width, length)
    if assembler.shuffle:
        start = crop_starts(length - count, 1, Draws(name).at(rows.bits))
    else:
        start = (length - count) // 2
    # A sequence that is long enough stays in the epoch, even if none of its parts is.
    repeats = assembler.repeats or (stream.parts is not None and not assembler.pads)
    return _in_the_source(stream, rows.sequence, first + start, count, width, repeats)


def _random(assembler: CorpusAssembler, name: str, batches: Batches) -> Spans:
    """Returns for each chunk any span of any sequence that suits it."""
    rows = batches.rows
    random = assembler.random[name]
    forms = assembler.forms_of(rows)
    sequence = random.sequences_for(rows, forms)
    is_unread = assembler.is_unread(name, rows)
    if random.stream.spec.length == "whole":
        return _all_frames(random.stream, sequence, batches, is_unread)
    if random.widths is None:
        width = random.time_base.from_clock(rows.width, rows.sequence)
        if not assembler.fit:  # a whole row may be shorter than a frame, as in an aligned stream
            width = np.maximum(width, 1)
    else:
        width = np.broadcast_to(random.widths[forms], len(rows))
    first, length = draw_parts(random.stream, sequence, np.maximum(width, 1), rows.bits)
    count = np.minimum(width, length)
    start = crop_starts(length - count, 1, Draws("random span", name).at(rows.bits))
    count = np.where(is_unread, 0, count)
    spans = _in_the_source(random.stream, sequence, first + start, count, width, repeats=True)
    return replace(spans, is_silent=is_unread)


def _all_frames(
    stream: Stream, sequence: np.ndarray, batches: Batches, is_unread: np.ndarray | bool = False
) -> Spans:
    """Returns whole sequences, or whole parts of them, padded to the longest of their batch."""
    first, count = draw_parts(stream, sequence, 1, batches.rows.bits)
    count = np.where(is_unread, 0, count)
    # An unread row has a frame of padding, so that a batch of such rows has some width.
    longest = np.maximum.reduceat(count + is_unread, batches.edges[:-1])
    width = np.repeat(longest, batches.sizes)
    return _in_the_source(stream, sequence, first, count, width, repeats=False)


def _in_the_source(
    stream: Stream,
    sequence: np.ndarray,
    start: np.ndarray | int,
    count: np.ndarray,
    width: np.ndarray,
    repeats: np.ndarray | bool,
) -> Spans:
    """Turns spans of sequences into spans of the source's items."""
    return Spans(stream.item[sequence], stream.origin[sequence] + start, count, width, repeats)


ROLES: dict[str, Callable[[CorpusAssembler, str, Batches], Spans]] = {
    "aligned": _aligned,
    "whole": _whole,
    "crop": _crop,
    "random": _random,
}
