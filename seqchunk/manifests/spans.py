"""Tables of spans: an id, a start, an end and perhaps a label in each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from seqchunk.errors import DataError, Problem, ProblemKind, show
from seqchunk.manifests.paths import below_shared_folder, is_listing, list_files
from seqchunk.manifests.registry import TABLE_SUFFIXES, open_table
from seqchunk.manifests.table import Table, read_lines
from seqchunk.manifests.tables import TableFile, read_columns
from seqchunk.manifests.times import seconds
from seqchunk.storage.paths import shown

# Where a table has several, the first counts: a supervision's `id` is not its recording's.
RECORDING_NAMES = (
    *("recording_id", "recording", "filename", "file_name", "file", "audio_filepath"),
    *("audio_filename", "file_id", "uri", "path", "id", "segment_id"),
)
_STARTS = (
    "onset",
    "start",
    "start_time",
    "start_time_seconds",
    "onset_time",
    "begin",
    "begin_time",
)
_ENDS = ("offset", "end", "end_time", "end_time_seconds", "offset_time", "stop", "stop_time")
_LABELS = ("event_label", "label", "class", "event", "category", "speaker", "trial_type")
_UEM_SUFFIXES = (".uem", ".uem.gz")


@dataclass(frozen=True)
class Spans:
    table: Table
    """A row for each span. Its id is written as the file has it, and its entry is its label."""
    times: list[tuple[Decimal, Decimal]]
    names: dict[str, str | None]
    """Every id that is listed, with spans or without, and what is wrong with its first bad row."""
    unit: str | None = None
    """Of the times: "seconds" or "frames". None means seconds wherever there is a rate."""
    has_labels: bool = False
    of_sequences: bool = False
    """The ids are those of sequences, even where a recording has the same."""
    other_columns: Sequence[str] = ()
    """Those that were not read."""


@dataclass
class SpanList:
    """Collects the rows of tables of spans."""

    rows: list[tuple[str, str, int, str]] = field(default_factory=list)
    times: list[tuple[Decimal, Decimal]] = field(default_factory=list)
    names: dict[str, str | None] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    line_unit: str = "line"
    has_labels: bool = False
    of_sequences: bool = False
    other_columns: Sequence[str] = ()

    def add(
        self, path: str, line: int, name: str, start: Decimal, end: Decimal, label: str
    ) -> None:
        self.names.setdefault(name, None)
        self.rows.append((name, label, line, path))
        self.times.append((start, end))

    def add_fault(self, path: str, line: int, name: str | None, what: str) -> None:
        """Without a `name`, it is a fault of the whole table."""
        text = f"{path}, {self.line_unit} {line}: {what}"
        if name is None:
            self.problems.append(Problem(ProblemKind.TABLE, text))
        else:
            self.names[name] = self.names.get(name) or text

    def spans(self, path: str, unit: str | None = None) -> Spans:
        columns: list[Any] = [[row[number] for row in self.rows] for number in range(4)]
        ids, labels, lines, origins = columns
        table = Table(path, ids, labels, lines, self.problems, origins, self.line_unit)
        has_labels = self.has_labels or any(labels)
        return Spans(
            table, self.times, self.names, unit, has_labels, self.of_sequences, self.other_columns
        )


def files_and_ids(paths: Sequence[str], suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each file, with the id that it has if it describes one recording."""
    for path, name in zip(paths, below_shared_folder(paths), strict=True):
        if is_listing(path):
            table = list_files(path, suffixes)
            yield from zip(table.entries, table.ids, strict=True)
        else:
            yield path, name


def read_spans(
    paths: Sequence[str], label: str | None = None, id_field: str | None = None
) -> Spans:
    """`label` and `id_field` name columns, where the usual names do not."""
    found = SpanList()
    for file, own_id in files_and_ids(paths, (*TABLE_SUFFIXES, *_UEM_SUFFIXES)):
        if _is_uem(file):
            _add_uem(found, file, label)
            continue
        records = open_table(file)
        found.line_unit = records.unit
        if "supervisions" in records.names:
            _add_cuts(found, records, label)
        elif records.names:
            _add_rows(found, records, own_id, label, id_field)
    return found.spans(paths[0] + (f" and {len(paths) - 1} more" if len(paths) > 1 else ""))


def time_columns(records: TableFile) -> tuple[str, str | None, str | None] | None:
    """The start, and the end or else the duration. NeMo's `offset` is a start, DCASE's an end."""
    start, end, duration = records.usual(*_STARTS), records.usual(*_ENDS), records.usual("duration")
    if start is None and duration and (offset := records.usual("offset")):
        return offset, None, duration
    if start is None or not (end or duration):
        return None
    return start, end, None if end else duration


def span_of(start: object, end: object, duration: object) -> tuple[Decimal, Decimal] | None:
    first, second = seconds(start), seconds(duration if end is None else end)
    if first is None or second is None:
        return None
    stop = first + second if end is None else second
    return (first, stop) if stop >= first else None


def wrong_span(start: object, end: object, duration: object) -> str:
    got = " and ".join(
        show(str(x)) if x is not None else "nothing" for x in (start, end or duration)
    )
    second = "an end that is not before it" if duration is None else "a duration of at least 0"
    return (
        f"expected a start of at least 0 and {second}, as numbers with a decimal point, got {got}"
    )


def _add_rows(
    found: SpanList, records: TableFile, own_id: str, label: str | None, id_field: str | None
) -> None:
    path = records.path
    if (times := time_columns(records)) is None:
        raise DataError(
            f"{path} has the columns {show(records.names)}, but a table of spans needs a start "
            f"and an end or duration in seconds, as in id, start, end, label{records.advice}"
        )
    ids = records.named(id_field, "id_field") if id_field else records.usual(*RECORDING_NAMES)
    labels = records.named(label, "the recipe") if label else records.usual(*_LABELS)
    found.has_labels |= labels is not None
    others = [name for name in records.names if name not in (ids, labels, *times, "")]
    found.other_columns = [name for name in others if name != records.usual("duration")]
    listed, columns = read_columns([records], [ids, labels, *times])
    if ids is None:
        columns[0] = [own_id] * len(listed.lines)
        found.names.setdefault(own_id, None)
    for line, name, what, *cells in zip(listed.lines, *columns, strict=True):
        if name is None:
            found.add_fault(path, line, None, f"it has no {ids}: add it, or remove the row")
        elif what is None and cells == [None] * 3:  # how DCASE lists a recording without events
            found.names.setdefault(str(name), None)
        elif (span := span_of(*cells)) is None or span[0] < 0:
            found.add_fault(path, line, str(name), wrong_span(*cells))
        else:
            found.add(path, line, str(name), *span, "" if what is None else str(what))


def _add_cuts(found: SpanList, records: TableFile, label: str | None) -> None:
    """A supervision counts from the start of its Lhotse cut, and may begin before it."""
    found.of_sequences = True
    listed, (ids, supervisions) = read_columns([records], ["id", "supervisions"])
    for line, name, own in zip(listed.lines, map(str, ids), supervisions, strict=True):
        found.names.setdefault(name, None)
        if not (isinstance(own, list) and all(isinstance(each, dict) for each in own)):
            found.add_fault(records.path, line, name, f"cut {name!r} has no list of supervisions")
            continue
        for each in own:
            cells = each.get("start"), None, each.get("duration")
            if (span := span_of(*cells)) is None:
                found.add_fault(records.path, line, name, wrong_span(*cells))
                continue
            custom = each["custom"] if isinstance(each.get("custom"), dict) else {}
            what = (custom | each).get((label or "speaker").removeprefix("custom."))
            found.add(records.path, line, name, *span, "" if what is None else str(what))


def _is_uem(path: str) -> bool:
    name = shown(path).lower()
    if name.endswith((*TABLE_SUFFIXES, *_UEM_SUFFIXES)):
        return name.endswith(_UEM_SUFFIXES)
    _, first = next(read_lines(path), (0, ""))
    fields = first.split()
    return first.startswith(";;") or (len(fields) == 4 and None not in map(seconds, fields[1:]))


def _add_uem(found: SpanList, path: str, label: str | None) -> None:
    if label:
        raise DataError(f"{path} is a UEM file, which has no column {label!r}: remove that key")
    for number, line in read_lines(path):
        if line.startswith((";", "#")):
            continue
        name, *fields = line.split()
        span = span_of(fields[1], fields[2], None) if len(fields) == 3 else None
        if span is None or span[0] < 0:
            what = f"expected `recording channel start end`, with the end last, got {show(line)}"
            found.add_fault(path, number, name, what)
        else:
            found.add(path, number, name, *span, "")
