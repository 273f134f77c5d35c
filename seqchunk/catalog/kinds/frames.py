"""What all streams of frames share: `channel`, `sample_rate` and `segments`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from seqchunk.catalog.kinds.base import Listing, Opened
from seqchunk.catalog.streams import Stream
from seqchunk.core.layout import Channel
from seqchunk.errors import ConfigError, Problem, ProblemKind
from seqchunk.manifests.segment_files import read_segments
from seqchunk.manifests.segments import Channels, Segments
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.resample import Resampled
from seqchunk.sources.source import Source


def list_frames(
    spec: StreamSpec,
    table: Table,
    open_source: Callable[[np.ndarray], Source],
    segments: Segments | None = None,
    slow_to_shuffle: str | None = None,
) -> Listing:
    """`open_source(rows)` gives the source whose item n is row `rows[n]` of the table."""

    if spec.segments and segments:
        spec.disallow("a manifest that has offsets of its own", "segments")
    parts = read_segments(spec.segments, table.ids) if spec.segments else segments

    def open_rows(rows: np.ndarray) -> Opened:
        problems: list[Problem] = []
        if parts is None:
            stream = Stream.of(spec, adapt(spec, open_source(rows)))
        else:
            stream, problems = _open_parts(spec, table, open_source, parts.take(rows))
        return Opened(replace(stream, slow_to_shuffle=slow_to_shuffle), problems)

    if parts is None:
        return Listing(spec, table, open_rows)
    recordings = [parts.names.get(entry, entry) for entry in parts.table.entries]
    listed = parts.table.with_problems(table.problems)
    return Listing(spec, listed, open_rows, recordings=recordings)


def _open_parts(
    spec: StreamSpec, table: Table, open_source: Callable[[np.ndarray], Source], parts: Segments
) -> tuple[Stream, list[Problem]]:
    """A recording becomes one item for each choice of its channels."""
    row_of = {name: row for row, name in enumerate(table.ids)}
    channels = parts.channels or [None] * len(parts.times)
    wanted = [(row_of.get(x, -1), y) for x, y in zip(parts.table.entries, channels, strict=True)]
    # A source needs an item even if no segment names a recording that exists.
    used = sorted(dict.fromkeys(x for x in wanted if x[0] >= 0), key=lambda x: x[0]) or [(0, None)]
    source = open_source(np.array([row for row, _ in used]))
    # The columns of features are no channels, whatever their audio had.
    if parts.channels and any(layout.is_audio for layout in source.layouts):
        source = source.with_channel_of_each([_channel(spec, own) for _, own in used])
        source = adapt(replace(spec, channel=None), source)
    else:
        source = adapt(spec, source)
    item_of = {pair: item for item, pair in enumerate(used)}
    items = [item_of.get(pair, -1) for pair in wanted]
    (origin, lengths), problems = parts.locate(source, items)
    for row in [row for row, item in enumerate(items) if item < 0]:
        what = f"is part of {parts.table.entries[row]!r}, not in {table.path}"
        problems.append(parts.table.fault(row, what, ProblemKind.ENTRY))
    names = [parts.names.get(table.ids[row], table.ids[row]) for row, _ in used]
    return Stream(spec, source, np.maximum(items, 0), origin, lengths, names), problems


def _channel(spec: StreamSpec, own: Channels) -> Channel:
    """The stream's `channel` chooses among those of the segment."""
    if own is None or spec.channel is None:
        return spec.channel if own is None else own
    held = own if isinstance(own, tuple) else (own,)
    chosen = 0 if spec.channel == "mean" and len(held) == 1 else spec.channel
    if isinstance(chosen, int) and chosen < len(held):
        return held[chosen]
    if isinstance(chosen, tuple) and max(chosen) < len(held):
        return tuple(held[number] for number in chosen)
    raise ConfigError(
        f"data.{spec.name}.channel is {spec.channel}, but a segment takes only the channels "
        f"{list(held)} of its recording: give places in that list, from 0, or remove the key"
    )


def adapt(spec: StreamSpec, source: Source) -> Source:
    """Applies `channel` and `sample_rate`, which resamples audio and declares an array's rate."""
    if spec.channel is not None:
        source = source.with_channel(spec.channel)
    if spec.sample_rate is None:
        return source
    if not any(layout.is_audio for layout in source.layouts):
        return source.with_rate(spec.sample_rate)
    if not isinstance(spec.sample_rate, int):
        raise ConfigError(
            f"data.{spec.name}.sample_rate must be whole for audio, got {float(spec.sample_rate)}"
        )
    return Resampled(source, spec.sample_rate)
