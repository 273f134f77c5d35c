"""Sequences that are parts of recordings: reading the `segments` key, and finding their frames."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np

from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, show
from seqchunk.manifests.annotations import RECORDING_COLUMNS, parse_times, time_columns, wrong_times
from seqchunk.manifests.intervals import Intervals, Times, nearest_frame, seconds
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.paths import match_names
from seqchunk.manifests.registry import TABLE_SUFFIXES, has_header, open_table
from seqchunk.manifests.tables import read_columns, read_lines
from seqchunk.sources.source import Source
from seqchunk.storage.paths import shown

TO_THE_END = Decimal(-1)
WHOLE: Times = (Decimal(0), TO_THE_END)
# Kaldi and Lhotse both forgive an end that lies less than this far past the recording's.
_OVERSHOOT_SECONDS = Decimal("0.5")
# Framing loses up to this many frames at the end, however long a frame is.
_OVERSHOOT_FRAMES = 5
_MOST_CHANNEL_DIGITS = 5

Channels = int | tuple[int, ...] | None
"""The channels of its recording that a segment takes. None means all."""


@dataclass(frozen=True)
class Segments:
    """A manifest whose sequences are each an interval of a recording, in seconds."""

    manifest: Manifest
    """A row for each segment."""
    intervals: Intervals
    """The owner of each is an id in the manifest of recordings."""
    undershoot: Decimal = Decimal(0)
    """An end this close before the recording's means the recording's."""
    channels: Sequence[Channels] = ()
    """The channels of each segment, if any takes only some of its recording's."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What other tables call a recording, where that is not its name here."""
    open_ended: frozenset[str] = frozenset()
    """The ids whose end may lie anywhere past the recording's."""

    @staticmethod
    def of(
        manifest: Manifest,
        times: Sequence[Times],
        undershoot: Decimal = Decimal(0),
        channels: Sequence[Channels] = (),
        names: Mapping[str, str] | None = None,
        open_ended: frozenset[str] = frozenset(),
    ) -> "Segments":
        """Returns the segments of a manifest whose entries name recordings."""
        intervals: Intervals = Intervals.written(manifest.entries, times)
        return Segments(manifest, intervals, undershoot, channels, names or {}, open_ended)

    def take(self, rows: np.ndarray) -> "Segments":
        channels = [self.channels[row] for row in rows.tolist()] if self.channels else ()
        manifest = self.manifest.take(rows)
        intervals = self.intervals.take(rows)
        return replace(self, manifest=manifest, intervals=intervals, channels=channels)

    def name_of(self, recording: str) -> str:
        """Returns what other tables call a recording."""
        return self.names.get(recording, recording)

    def files(self) -> tuple[Manifest, list[int]]:
        """Returns a manifest that lists each recording's file once, and its first row here."""
        first_rows: dict[str, int] = {}
        for row, file in enumerate(self.intervals.owner):
            first_rows.setdefault(file, row)
        rows = list(first_rows.values())
        files = self.manifest.take(np.array(rows))
        return replace(files, ids=list(first_rows), problems=()), rows

    def locate(
        self, source: Source, items: list[int]
    ) -> tuple[np.ndarray, np.ndarray, list[Problem]]:
        """Returns the first frame and the length of each segment, and those that do not fit.

        `items` has each segment's item in the source, or -1 if it has none.
        """
        origins = np.zeros(len(items), np.int64)
        lengths = np.zeros(len(items), np.int64)
        problems = []
        for row, item in enumerate(items):
            if item < 0 or item in source.broken:
                continue
            if frames := self._frames(source, item, row):
                first, stop = frames
                origins[row] = first
                lengths[row] = stop - first
            else:
                problems.append(self._past_the_end(source, item, row))
        return origins, lengths, problems

    def _frames(self, source: Source, item: int, row: int) -> tuple[int, int] | None:
        """Returns a segment's first frame and its stop, or None if it lies past the end."""
        rate = source.layout(item).rate
        if rate is None:
            raise ConfigError(
                f"{self.manifest.path} gives seconds, but {source.where(item)} has no sample "
                "rate: set sample_rate on the stream"
            )
        length = int(source.lengths[item])
        first = nearest_frame(self.intervals.start[row], rate)
        if first >= length:
            return None
        end = self.intervals.stop[row]
        stop = length if end == TO_THE_END else nearest_frame(end, rate)

        overshoot = stop - length
        if (
            overshoot > _OVERSHOOT_FRAMES
            and overshoot >= nearest_frame(_OVERSHOOT_SECONDS, rate)
            and self.manifest.ids[row] not in self.open_ended
        ):
            return None
        if stop >= length - nearest_frame(self.undershoot, rate):
            return first, length
        return first, stop

    def _past_the_end(self, source: Source, item: int, row: int) -> Problem:
        times = f"from {self.intervals.start[row]:.10} s"
        if self.intervals.stop[row] != TO_THE_END:
            times += f" to {self.intervals.stop[row]:.10} s"
        rate = source.layout(item).rate
        assert rate is not None
        duration = float(int(source.lengths[item]) / rate)
        what = f"runs {times}, past the end of {source.where(item)} at {duration:.3f} s"
        return self.manifest.fault(row, f"{what}: correct the times", ProblemKind.ENTRY)


def read_segments(path: str, recordings: list[str]) -> Segments:
    """Reads Kaldi's `segments` file, or a table with a header, such as Lhotse's supervisions."""
    if shown(path).lower().endswith(TABLE_SUFFIXES) and has_header(path):
        return _read_with_header(path, recordings)
    segments = _read_kaldi(path)
    if _is_uem(segments.manifest, set(recordings)):
        raise DataError(
            f"{path} is a UEM file (recording, channel, start, end), but segments takes Kaldi's "
            f"lines of id, recording, start and end. Write `regions: {path}` beside `data`."
        )
    return segments


def _is_uem(manifest: Manifest, recordings: set[str]) -> bool:
    """Tells whether the lines start with a recording and a channel, not an id and a recording."""
    has_suffix = shown(manifest.path).lower().endswith(".uem")
    starts_with_recordings = has_suffix or not recordings.isdisjoint(manifest.ids)
    has_channels = all(name.isdecimal() or name in ("A", "B", "NA") for name in manifest.entries)
    return starts_with_recordings and has_channels and recordings.isdisjoint(manifest.entries)


def _read_with_header(path: str, recordings: list[str]) -> Segments:
    table = open_table(path)
    recording_column = table.usual(*RECORDING_COLUMNS)
    time_names = time_columns(table)
    if time_names is None or recording_column is None:
        raise DataError(
            f"{path} has the columns {show(table.names)}, but a table of segments needs a header "
            "such as id, recording, start, end"
        )
    places, columns = read_columns([table], [table.usual("id"), recording_column, *time_names])
    written_ids, written_recordings, *time_cells = columns
    if not written_recordings:
        raise DataError(f"{path} has no entries: write a row for each segment")
    names = list(map(str, written_recordings))
    recording_of = match_names(names, recordings)
    known = set(recordings)

    ids = []
    owners = []
    all_times = []
    faults = {}
    rows = zip(written_ids, names, *time_cells, strict=True)
    for row, (written_id, name, *cells) in enumerate(rows):
        times = parse_times(*cells)
        if times is None:
            faults[row] = f"is no segment: {wrong_times(*cells)}"
            times = WHOLE
        segment_id = None if written_id is None else str(written_id)
        # One table may list both the files, under the segments' ids, and the times.
        unmatched = segment_id if segment_id in known else name
        owner = recording_of.get(name, unmatched)
        ids.append(segment_id or f"{owner}@{times[0].normalize():f}")
        owners.append(owner)
        all_times.append(times)
    manifest = replace(places, ids=ids, entries=owners)
    return Segments.of(manifest.with_wrong_entries(faults).with_duplicates_noted(), all_times)


def _read_kaldi(path: str) -> Segments:
    """Reads lines of `id recording start end`, and perhaps a channel."""
    ids: list[str] = []
    recordings = []
    lines = array("I")
    all_times = []
    channels: list[Channels] = []
    faults = {}
    for number, line in read_lines(path):
        segment_id, *fields = line.split()
        times = _kaldi_times(fields)
        channel = _kaldi_channel(fields)
        need = None
        if times is None:
            need = "a recording, a start and a later end in seconds"
        elif len(fields) == 4 and channel is None:
            need = "a channel from 0 on after its end, or nothing"
        if need:
            faults[len(ids)] = f"needs {need}, got {show(' '.join(fields))}"
        ids.append(segment_id)
        recordings.append(fields[0] if fields else "")
        lines.append(number)
        all_times.append(times or WHOLE)
        channels.append(channel)
    if not ids:
        raise DataError(f"{path} has no entries: write `id recording start end` on each line")
    manifest = Manifest(path, ids, recordings, lines)
    manifest = manifest.with_wrong_entries(faults).with_duplicates_noted()
    if set(channels) == {None}:
        channels = []
    return Segments.of(manifest, all_times, channels=channels)


def _kaldi_times(fields: list[str]) -> Times | None:
    """Returns the times in the fields after a segment's id, or None if they are wrong."""
    if len(fields) not in (3, 4):
        return None
    start = seconds(fields[1])
    end = seconds(fields[2])
    if start is None or end is None or start < 0:
        return None
    if end <= start and end != TO_THE_END:
        return None
    return start, end


def _kaldi_channel(fields: list[str]) -> int | None:
    """Returns the channel in the fields after a segment's id, or None if it is missing or wrong."""
    if len(fields) == 4 and fields[3].isdecimal() and len(fields[3]) <= _MOST_CHANNEL_DIGITS:
        return int(fields[3])
    return None
