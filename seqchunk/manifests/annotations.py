"""Reads tables of labelled intervals: those with a header, Lhotse's cuts, UEM and RTTM files.

They serve `regions`, `skip`, and streams of events or speaker turns.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Literal, NamedTuple

from seqchunk.errors import DataError, Problem, ProblemKind, show
from seqchunk.manifests.intervals import Intervals, Times, seconds
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.paths import below_shared_folder, is_listing, list_files
from seqchunk.manifests.registry import TABLE_SUFFIXES, open_table
from seqchunk.manifests.tables import CsvTable, TableFile, read_columns, read_lines
from seqchunk.storage.paths import shown

# Where a table has several, the first counts: a supervision's `id` is not its recording's.
RECORDING_COLUMNS = (
    *("recording_id", "recording", "filename", "file_name", "file", "audio_filepath"),
    *("audio_filename", "file_id", "uri", "path", "id", "segment_id"),
)
_START_COLUMNS = (
    *("onset", "start", "start_time", "start_time_seconds", "onset_time", "begin"),
    "begin_time",
)
_END_COLUMNS = ("offset", "end", "end_time", "end_time_seconds", "offset_time", "stop", "stop_time")
_LABEL_COLUMNS = ("event_label", "label", "class", "event", "category", "speaker", "trial_type")
_UEM_SUFFIXES = (".uem", ".uem.gz")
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

    def finish(self, path: str, unit: Unit | None = None) -> Annotations:
        manifest = Manifest(
            path, self._ids, self._labels, self._lines, self._problems, self._paths, self.line_unit
        )
        return Annotations(
            manifest,
            Intervals.written(self._ids, self._times),
            self._owners,
            unit=unit,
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
    for path, file_id in _files_and_ids(paths, (*TABLE_SUFFIXES, *_UEM_SUFFIXES)):
        if _is_uem(path):
            _add_uem(collector, path, label)
            continue
        table = open_table(path)
        collector.line_unit = table.unit
        if "supervisions" in table.names:
            _add_cuts(collector, table, label)
        elif table.names:
            _add_rows(collector, table, file_id, label, id_field)
    if len(paths) > 1:
        return collector.finish(f"{paths[0]} and {len(paths) - 1} more")
    return collector.finish(paths[0])


def _files_and_ids(paths: Sequence[str], suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yields each file, with the id that it has if it describes one recording."""
    for path, file_id in zip(paths, below_shared_folder(paths), strict=True):
        if is_listing(path):
            files = list_files(path, suffixes)
            yield from zip(files.entries, files.ids, strict=True)
        else:
            yield path, file_id


# Tables with a header


def time_columns(table: TableFile) -> tuple[str, str | None, str | None] | None:
    """Returns the columns of start, end and duration. One of the last two is None.

    NeMo's `offset` is a start, and DCASE's an end.
    """
    start = table.usual(*_START_COLUMNS)
    end = table.usual(*_END_COLUMNS)
    duration = table.usual("duration")
    if start and end:
        return start, end, None
    start = start or table.usual("offset")
    if start and duration:
        return start, None, duration
    return None


def parse_times(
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


def wrong_times(start: object, end: object, duration: object) -> str:
    """Returns the message about cells that `parse_times` refused."""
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
    label_name = table.usual(*_LABEL_COLUMNS)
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
        elif times := parse_times(*cells):
            collector.add(path, line, str(owner), times, row_label)
        else:
            collector.add_fault(path, line, str(owner), wrong_times(*cells))


def _add_cuts(collector: _Collector, table: TableFile, label: str | None) -> None:
    """Adds the supervisions of Lhotse's cuts. Each counts from its cut, and may begin before it."""
    collector.of_sequences = True
    label_key = (label or "speaker").removeprefix("custom.")
    places, (ids, lists) = read_columns([table], ["id", "supervisions"])
    for line, cut, supervisions in zip(places.lines, map(str, ids), lists, strict=True):
        collector.add_owner(cut)
        if not _is_list_of_objects(supervisions):
            collector.add_fault(table.path, line, cut, f"cut {cut!r} has no list of supervisions")
            continue
        for supervision in supervisions:
            start = supervision.get("start")
            duration = supervision.get("duration")
            times = parse_times(start, None, duration, may_start_early=True)
            if times is None:
                collector.add_fault(table.path, line, cut, wrong_times(start, None, duration))
                continue
            custom = supervision.get("custom")
            if isinstance(custom, dict):
                supervision = custom | supervision
            collector.add(table.path, line, cut, times, supervision.get(label_key))


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


# UEM files


def _is_uem(path: str) -> bool:
    name = shown(path).lower()
    if name.endswith((*TABLE_SUFFIXES, *_UEM_SUFFIXES)):
        return name.endswith(_UEM_SUFFIXES)
    line = _first_line(path)
    fields = line.split()
    return line.startswith(";;") or (len(fields) == 4 and None not in map(seconds, fields[1:]))


def _first_line(path: str) -> str:
    _, line = next(read_lines(path), (0, ""))
    return line


def _add_uem(collector: _Collector, path: str, label: str | None) -> None:
    if label:
        raise DataError(f"{path} is a UEM file, which has no column {label!r}: remove that key")
    for number, line in read_lines(path):
        if line.startswith(_COMMENT_MARKS):
            continue
        recording, *fields = line.split()
        times = None
        if len(fields) == 3:
            times = parse_times(fields[1], fields[2], None)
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


def is_rttm(path: str) -> bool:
    """Tells whether a file of speaker turns is RTTM, or else a table for `read_annotations`."""
    if not shown(path).lower().endswith(TABLE_SUFFIXES):
        return True
    if not (os.path.isfile(path) and path.lower().endswith(CsvTable.suffixes)):
        return False
    return _first_line(path).startswith(("SPEAKER ", "SPEAKER\t", "SPKR-", ";;"))


def read_rttm(paths: Sequence[str]) -> Annotations:
    """Reads speaker turns.

    ESPnet's variant, which is told by its END lines, gives the first and the last sample of a turn.
    """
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
    annotations = collector.finish(paths[0], "frames" if in_samples else "seconds")
    return replace(annotations, stated_lengths=lengths)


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
