"""Reads tables of intervals: those with a header, Lhotse's cuts, and UEM, RTTM and Kaldi files.

They serve `segments`, `regions`, `skip`, and streams of events or speaker turns. detect.py tells
their formats, and detect_columns.py their columns.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal, NamedTuple

from seqchunk.errors import DataError, Problem, ProblemKind, show
from seqchunk.manifests.detect import UEM_SUFFIXES, has_header, is_rttm, is_uem
from seqchunk.manifests.detect_columns import LABEL_COLUMNS, RECORDING_COLUMNS, time_columns
from seqchunk.manifests.intervals import Intervals, Times, seconds
from seqchunk.manifests.manifest import TO_THE_END, WHOLE, Manifest, Segments, name_for_all
from seqchunk.manifests.paths import (
    below_shared_folder,
    ending_in,
    is_listing,
    list_paths,
    match_names,
)
from seqchunk.manifests.registry import TABLE_SUFFIXES, open_table
from seqchunk.manifests.spec import TABLE_KEYS, StreamSpec
from seqchunk.manifests.tables import TableFile, is_list_of_objects, read_columns, read_lines
from seqchunk.storage.paths import shown

_MOST_CHANNEL_DIGITS = 5
_COMMENT_MARKS = (";", "#")
_RTTM_TYPES_WITHOUT_TURNS = (
    *("END", "SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX"),
    *("NON-SPEECH", "FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
)

Unit = Literal["seconds", "frames"]


@dataclass(frozen=True)
class Annotations:
    """The intervals that some files list, before they are matched with any sequence."""

    manifest: Manifest
    """A row for each interval. Its id is the owner as the file has it, and its entry the label."""
    intervals: Intervals
    owners: dict[str, str | None]
    """Every owner that is listed, even without intervals, and the fault of its first bad row."""
    unit: Unit | None = None
    """The unit of the times. None means seconds wherever there is a rate."""
    has_labels: bool = False
    of_sequences: bool = False
    """Whether the owners are sequences, even where a recording has the same id."""
    other_columns: Sequence[str] = ()
    """The columns that were not read."""
    stated_lengths: dict[str, Decimal] = field(default_factory=dict)
    """The samples in each owner, where the END lines of an RTTM file give them."""

    @property
    def labels(self) -> Sequence[str]:
        """The label of each interval, which is empty where it has none."""
        return self.manifest.entries


class _Collector:
    """Gathers the rows of one or more files into `Annotations`."""

    def __init__(self) -> None:
        self.line_unit = "line"
        self.has_labels = False
        self.of_sequences = False
        self.other_columns: Sequence[str] = ()
        self._owners: dict[str, str | None] = {}
        self._problems: list[Problem] = []
        self._paths: list[str] = []
        self._lines: list[int] = []
        self._ids: list[str] = []
        self._times: list[Times] = []
        self._labels: list[str] = []

    def add_owner(self, owner: str) -> None:
        self._owners.setdefault(owner, None)

    def add(self, path: str, line: int, owner: str, times: Times, label: object = None) -> None:
        self._owners.setdefault(owner, None)
        self._paths.append(path)
        self._lines.append(line)
        self._ids.append(owner)
        self._times.append(times)
        self._labels.append("" if label is None else str(label))

    def add_fault(self, path: str, line: int, owner: str | None, what: str) -> None:
        """Notes a bad row. Without an owner, it is a fault of the whole table."""
        text = f"{path}, {self.line_unit} {line}: {what}"
        if owner is None:
            self._problems.append(Problem(ProblemKind.TABLE, text))
        elif not self._owners.get(owner):
            self._owners[owner] = text

    def finish(self, path: str) -> Annotations:
        manifest = Manifest(
            path, self._ids, self._labels, self._lines, self._problems, self._paths, self.line_unit
        )
        return Annotations(
            manifest,
            Intervals.written(self._ids, self._times),
            self._owners,
            has_labels=self.has_labels or any(self._labels),
            of_sequences=self.of_sequences,
            other_columns=self.other_columns,
        )


def read_annotations(
    paths: Sequence[str], label: str | None = None, id_field: str | None = None
) -> Annotations:
    """Reads tables with a header, Lhotse's cuts and UEM files.

    `label` and `id_field` name columns, where the usual names do not.
    """
    collector = _Collector()
    for path, file_id in _files_and_ids(paths, (*TABLE_SUFFIXES, *UEM_SUFFIXES)):
        if is_uem(path):
            _add_uem(collector, path, label)
            continue
        table = open_table(path)
        collector.line_unit = table.unit
        if "supervisions" in table.names:
            _add_cuts(collector, table, label)
        elif table.names:
            _add_rows(collector, table, file_id, label, id_field)
    return collector.finish(name_for_all(paths))


def _files_and_ids(paths: Sequence[str], suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yields each file, with the id that it has if it describes one recording."""
    for path, file_id in zip(paths, below_shared_folder(paths), strict=True):
        if is_listing(path):
            files, is_mixed = list_paths([path])
            if is_mixed:
                files = ending_in(files, suffixes)
            yield from zip(files.entries, files.ids, strict=True)
        else:
            yield path, file_id


# Tables with a header


def _parse_times(
    start: object, end: object, duration: object, may_start_early: bool = False
) -> Times | None:
    """Returns the interval in these cells, or None if they hold none.

    The duration counts only where there is no end. A start below 0 needs `may_start_early`.
    """
    first = seconds(start)
    if first is None or (first < 0 and not may_start_early):
        return None
    if end is not None:
        stop = seconds(end)
    else:
        length = seconds(duration)
        stop = None if length is None else first + length
    if stop is None or stop < first:
        return None
    return first, stop


def _wrong_times(start: object, end: object, duration: object) -> str:
    """Returns the message about cells that `_parse_times` refused."""
    cells = ["nothing" if cell is None else show(str(cell)) for cell in (start, end or duration)]
    second = "an end that is not before it" if duration is None else "a duration of at least 0"
    return (
        f"expected a start of at least 0 and {second}, as numbers with a decimal point, got "
        f"{cells[0]} and {cells[1]}"
    )


def _add_rows(
    collector: _Collector, table: TableFile, file_id: str, label: str | None, id_field: str | None
) -> None:
    path = table.path
    time_names = time_columns(table)
    if time_names is None:
        raise DataError(
            f"{path} has the columns {show(table.names)}, but a table of spans needs a start "
            f"and an end or duration in seconds, as in id, start, end, label{table.advice}"
        )
    id_name = table.usual(*RECORDING_COLUMNS)
    if id_field:
        id_name = table.named(id_field, "id_field")
    label_name = table.usual(*LABEL_COLUMNS)
    if label:
        label_name = table.named(label, "the recipe")
    wanted = [id_name, label_name, *time_names]
    understood = {*wanted, table.usual("duration"), ""}
    collector.has_labels |= label_name is not None
    collector.other_columns = [name for name in table.names if name not in understood]

    places, columns = read_columns([table], wanted)
    if id_name is None:
        columns[0] = [file_id] * len(places.lines)
        collector.add_owner(file_id)
    for line, owner, row_label, *cells in zip(places.lines, *columns, strict=True):
        if owner is None:
            collector.add_fault(path, line, None, f"it has no {id_name}: add it, or remove the row")
        elif row_label is None and cells == [None] * 3:
            collector.add_owner(str(owner))  # how DCASE lists a recording without events
        elif times := _parse_times(*cells):
            collector.add(path, line, str(owner), times, row_label)
        else:
            collector.add_fault(path, line, str(owner), _wrong_times(*cells))


def _add_cuts(collector: _Collector, table: TableFile, label: str | None) -> None:
    """Adds the supervisions of Lhotse's cuts. Each counts from its cut, and may begin before it."""
    collector.of_sequences = True
    label_key = (label or "speaker").removeprefix("custom.")
    places, (ids, lists) = read_columns([table], ["id", "supervisions"])
    for line, cut, supervisions in zip(places.lines, map(str, ids), lists, strict=True):
        collector.add_owner(cut)
        if not is_list_of_objects(supervisions):
            collector.add_fault(table.path, line, cut, f"cut {cut!r} has no list of supervisions")
            continue
        for supervision in supervisions:
            start = supervision.get("start")
            duration = supervision.get("duration")
            times = _parse_times(start, None, duration, may_start_early=True)
            if times is None:
                collector.add_fault(table.path, line, cut, _wrong_times(start, None, duration))
                continue
            custom = supervision.get("custom")
            if isinstance(custom, dict):
                supervision = custom | supervision
            collector.add(table.path, line, cut, times, supervision.get(label_key))


# UEM files


def _add_uem(collector: _Collector, path: str, label: str | None) -> None:
    if label:
        raise DataError(f"{path} is a UEM file, which has no column {label!r}: remove that key")
    for number, line in read_lines(path):
        if line.startswith(_COMMENT_MARKS):
            continue
        recording, *fields = line.split()
        times = None
        if len(fields) == 3:
            times = _parse_times(fields[1], fields[2], None)
        if times:
            collector.add(path, number, recording, times)
        else:
            what = f"expected `recording channel start end`, with the end last, got {show(line)}"
            collector.add_fault(path, number, recording, what)


# RTTM files. A line has the fields:
#   0     1          2        3      4         5     6     7        8           9
#   type  recording  channel  start  duration  <NA>  <NA>  speaker  confidence  lookahead


class _RttmLine(NamedTuple):
    path: str
    number: int
    fields: list[str]


def read_turns(spec: StreamSpec) -> Annotations:
    """Reads a stream's speaker turns, from RTTM files or tables with a header."""
    if is_rttm(spec.path):
        spec.disallow("an RTTM file", *TABLE_KEYS)
        return _read_rttm(spec.paths)
    turns = read_annotations(spec.paths, spec.one_field(), spec.id_field)
    if "" in turns.labels:
        where = turns.manifest.where(turns.labels.index(""))
        raise DataError(f"{where} has no speaker: add one, or name their column with field")
    return turns


def _read_rttm(paths: Sequence[str]) -> Annotations:
    """Reads RTTM files. ESPnet's, told by their END lines, give a turn's first and last sample."""
    collector = _Collector()
    end_times: dict[str, Decimal | None] = {}
    turns = []
    for path, file_id in _files_and_ids(paths, (".rttm",)):
        lines = [
            _RttmLine(path, number, text.split())
            for number, text in read_lines(path)
            if not text.startswith(_COMMENT_MARKS)
        ]
        if not lines:  # what diarizers write for a silent recording
            collector.add_owner(file_id)
        for line in lines:
            fields = line.fields
            line_type = fields[0].upper()
            if line_type not in _RTTM_TYPES_WITHOUT_TURNS:
                turns.append(line)
            elif line_type in ("END", "SPKR-INFO") and len(fields) > 1:
                collector.add_owner(fields[1])
                if line_type == "END":
                    end_times[fields[1]] = seconds(fields[4]) if len(fields) > 4 else None

    in_samples = bool(end_times)
    for line in turns:
        _add_turn(collector, line, in_samples)
    for line in _names_with_a_number(turns):
        what = (
            f"{show(' '.join(line.fields[7:9]))} seems to be a name with a space in it, whose "
            "number would be taken for a confidence: write an underscore for the space"
        )
        collector.add_fault(line.path, line.number, line.fields[1], what)
    lengths = {name: end for name, end in end_times.items() if end is not None}
    unit: Unit = "frames" if in_samples else "seconds"
    return replace(collector.finish(paths[0]), unit=unit, stated_lengths=lengths)


def _add_turn(collector: _Collector, line: _RttmLine, in_samples: bool) -> None:
    path, number, fields = line
    recording = None
    if fields[0].upper() == "SPEAKER" and len(fields) > 1:
        recording = fields[1]
        if times := _times_of_turn(fields, in_samples):
            collector.add(path, number, recording, times, fields[7])
            return
    time_fields = "first-sample last-sample" if in_samples else "start duration"
    what = (
        f"expected `SPEAKER recording 1 {time_fields} <NA> <NA> speaker`, with no space inside a "
        f"name, got {show(' '.join(fields))}"
    )
    collector.add_fault(path, number, recording, what)


def _times_of_turn(fields: list[str], in_samples: bool) -> Times | None:
    # A name with a space in it would spill into the fields after it.
    if not (8 <= len(fields) <= 10 and all(map(_is_unset_or_number, fields[8:]))):
        return None
    start = seconds(fields[3].rstrip("*"))
    second = seconds(fields[4].rstrip("*"))
    if start is None or second is None or start < 0:
        return None
    stop = second + 1 if in_samples else start + second
    if stop < start or (in_samples and (start % 1 or stop % 1)):
        return None
    return start, stop


def _is_unset_or_number(text: str) -> bool:
    return text.upper().strip("<>") == "NA" or seconds(text.rstrip("*")) is not None


def _names_with_a_number(turns: list[_RttmLine]) -> list[_RttmLine]:
    """Returns lines of the recordings in which `Speaker 1` and `Speaker 2` would become one."""
    by_recording: dict[str, dict[tuple[str, str], _RttmLine]] = defaultdict(dict)
    for line in turns:
        fields = line.fields
        if len(fields) > 8 and fields[8].isdecimal():
            by_recording[fields[1]].setdefault((fields[7], fields[8]), line)
    suspects = []
    for first_lines in by_recording.values():
        names = {name for name, _ in first_lines}
        only_numbers_differ = len(first_lines) > 1 and len(names) == 1
        for (name, _), line in first_lines.items():
            if only_numbers_differ or name.lower() == "speaker":
                suspects.append(line)
    return suspects


# The key `segments`


def read_segments(path: str, recordings: list[str]) -> Segments:
    """Reads Kaldi's `segments` file, or a table with a header, such as Lhotse's supervisions."""
    if has_header(path):
        return _read_segment_table(path, recordings)
    segments = _read_kaldi_segments(path)
    manifest = segments.manifest
    known = set(recordings)
    starts_with_recordings = shown(path).lower().endswith(".uem") or not known.isdisjoint(
        manifest.ids
    )
    has_channels = all(name.isdecimal() or name in ("A", "B", "NA") for name in manifest.entries)
    if starts_with_recordings and has_channels and known.isdisjoint(manifest.entries):
        raise DataError(
            f"{path} is a UEM file (recording, channel, start, end), but segments takes Kaldi's "
            f"lines of id, recording, start and end. Write `regions: {path}` beside `data`."
        )
    return segments


def _read_segment_table(path: str, recordings: list[str]) -> Segments:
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
        times = _parse_times(*cells)
        if times is None:
            faults[row] = f"is no segment: {_wrong_times(*cells)}"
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


def _read_kaldi_segments(path: str) -> Segments:
    """Reads lines of `id recording start end`, and perhaps a channel."""
    ids: list[str] = []
    recordings = []
    lines = array("I")
    all_times = []
    channels = []
    faults = {}
    for number, line in read_lines(path):
        segment_id, *fields = line.split()
        times = _kaldi_times(fields)
        channel = None
        if len(fields) == 4 and fields[3].isdecimal() and len(fields[3]) <= _MOST_CHANNEL_DIGITS:
            channel = int(fields[3])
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
    return Segments.of(manifest, all_times, channels)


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
