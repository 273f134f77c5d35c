"""RTTM files, and the stream type that lays speaker turns on the first stream."""

import os
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from seqchunk.catalog.joining import nearest_id
from seqchunk.catalog.kinds.base import TABLE_KEYS, Follower, Opened, StreamType
from seqchunk.catalog.kinds.labels import class_numbers, one_field
from seqchunk.catalog.overlaps import Laid, lay_spans
from seqchunk.catalog.streams import Column, Stream
from seqchunk.errors import DataError, Problem, ProblemKind, show
from seqchunk.manifests.entries import match_names
from seqchunk.manifests.registry import TABLE_SUFFIXES
from seqchunk.manifests.spans import SpanList, Spans, files_and_ids, read_spans
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import read_lines
from seqchunk.manifests.tables import CsvTable
from seqchunk.manifests.times import seconds
from seqchunk.sources.activity import Activity
from seqchunk.storage.paths import shown

_IDS_WITH_A_HINT = 5
_OTHER_TYPES = (
    *("SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"),
    *("FILLER", "EDIT", "IP", "SU", "CB", "A/P"),
)


class Line(NamedTuple):
    file: str
    number: int
    fields: list[str]


def read_rttm(paths: Sequence[str]) -> tuple[Spans, dict[str, Decimal]]:
    """The turns, and the samples in each recording as END lines give them.

    ESPnet's variant, told by those lines, gives the first and the last sample of a turn.
    """
    found, ends, turns = SpanList(), {}, []
    for file, own_id in files_and_ids(paths, (".rttm",)):
        lines = [Line(file, number, text.split()) for number, text in read_lines(file)]
        lines = [line for line in lines if not line.fields[0].startswith((";", "#"))]
        if not lines:  # what diarizers write for a silent recording
            found.names.setdefault(own_id, None)
        for line in lines:
            word, fields = line.fields[0].upper(), line.fields
            if word not in ("END", *_OTHER_TYPES):
                turns.append(line)
            elif word in ("END", "SPKR-INFO") and len(fields) > 1:
                found.names.setdefault(fields[1], None)
                if word == "END":
                    ends[fields[1]] = seconds(fields[4]) if len(fields) > 4 else None
    for line in turns:
        _add_turn(found, line, bool(ends))
    for line in _numbered_names(turns):
        what = (
            f"{show(' '.join(line.fields[7:9]))} seems to be a name with a space in it, whose "
            "number would be taken for a confidence: write an underscore for the space"
        )
        found.add_fault(line.file, line.number, line.fields[1], what)
    spans = found.spans(paths[0], "frames" if ends else "seconds")
    return spans, {name: end for name, end in ends.items() if end is not None}


def _add_turn(found: SpanList, line: Line, in_samples: bool) -> None:
    file, number, fields = line
    is_turn = fields[0].upper() == "SPEAKER" and len(fields) > 1
    # A name with a space in it would spill into the fields after it.
    if is_turn and 8 <= len(fields) <= 10 and all(map(_is_unset_or_number, fields[8:])):
        start, second = (seconds(text.rstrip("*")) for text in fields[3:5])
        if start is not None and second is not None and start >= 0:
            stop = second + 1 if in_samples else start + second
            if stop >= start and not (in_samples and (start % 1 or stop % 1)):
                return found.add(file, number, fields[1], start, stop, fields[7])
    times = "first-sample last-sample" if in_samples else "start duration"
    what = (
        f"expected `SPEAKER recording 1 {times} <NA> <NA> speaker`, with no space inside a name, "
        f"got {show(' '.join(fields))}"
    )
    found.add_fault(file, number, fields[1] if is_turn else None, what)


def _is_unset_or_number(text: str) -> bool:
    return text.upper().strip("<>") == "NA" or seconds(text.rstrip("*")) is not None


def _numbered_names(turns: list[Line]) -> list[Line]:
    """A line of each recording in which `Speaker 1` and `Speaker 2` would become one speaker."""
    doubtful: dict[str, dict[tuple[str, str], Line]] = defaultdict(dict)
    for line in turns:
        if len(line.fields) > 8 and line.fields[8].isdecimal():
            doubtful[line.fields[1]].setdefault((line.fields[7], line.fields[8]), line)
    found = []
    for lines in doubtful.values():
        is_one_name = len(lines) > 1 and len({name for name, _ in lines}) == 1
        found += [x for (name, _), x in lines.items() if is_one_name or name.lower() == "speaker"]
    return found


def _follow(spec: StreamSpec, ids: list[str], clock: Stream) -> Opened:
    ends: dict[str, Decimal] = {}
    if shown(spec.path).lower().endswith(TABLE_SUFFIXES) and not _starts_as_rttm(spec.path):
        spans = read_spans(spec.paths, one_field(spec), spec.id_field)
        if "" in spans.table.entries:
            where = spans.table.where(spans.table.entries.index(""))
            raise DataError(f"{where} has no speaker: add one, or name their column with field")
    else:
        spec.disallow("an RTTM file", *TABLE_KEYS)
        spans, ends = read_rttm(spec.paths)
    if spans.unit == "frames" and clock.spec.sample_rate and clock.spec.type != "packed":
        clock.spec.disallow(f"audio whose turns ({spec.path}) count its own samples", "sample_rate")
    laid = lay_spans(spans, ids, clock)
    speakers = spans.table.entries
    turns = laid.numbered(class_numbers(speakers, list(set(speakers))))
    activity = Activity(spec.path, turns, laid.sequence, clock.lengths, spec.hop or 1)
    problems = [*laid.problems, *_misfits(spec, ids, clock, spans, laid, ends)]
    counts = {f"{spec.name}_speakers": Column(activity.speakers)}
    return Opened(Stream.of(spec, activity), problems, counts)


def _starts_as_rttm(path: str) -> bool:
    if not (os.path.isfile(path) and path.lower().endswith(CsvTable.suffixes)):
        return False
    return next(read_lines(path), (0, ""))[1].startswith(("SPEAKER ", "SPEAKER\t", "SPKR-", ";;"))


def _misfits(
    spec: StreamSpec,
    ids: list[str],
    clock: Stream,
    spans: Spans,
    laid: Laid,
    ends: dict[str, Decimal],
) -> list[Problem]:
    """Turns of other audio, or none at all, would otherwise be read as silence."""
    id_of = match_names(ends, {timeline.id for timeline in laid.timelines})
    end_of = {own: ends[name] for name, own in id_of.items()}
    problems: list[Problem] = []
    known, names = sorted(spans.names), show(list(spans.names))
    for sequence, (name, samples, _) in enumerate(laid.timelines):
        if not clock.lengths[sequence] and laid.listed[sequence]:
            continue
        if not laid.listed[sequence] and (clock.lengths[sequence] or clock.recordings is None):
            hint = nearest_id(name, known) if len(problems) < _IDS_WITH_A_HINT else ""
            text = (
                f"id {name!r} is in stream {clock.spec.name!r}, but is missing from stream "
                f"{spec.name!r} ({spec.path}), whose ids are {names}: add its turns (one of "
                f"duration 0 if it is silent){hint}"
            )
            problems.append(Problem(ProblemKind.TABLE, text, ids[sequence]))
        elif name in end_of and abs(end_of[name] - samples) > samples // 100 + 1:
            text = (
                f"{spec.path}: the END line of {name!r} gives {end_of[name]} samples, but the "
                f"audio has {samples}: count in the samples of that audio"
            )
            problems.append(Problem(ProblemKind.ENTRY, text, ids[sequence]))
    return problems


def _is_rttm(spec: StreamSpec) -> bool:
    name = shown(spec.path).lower()
    return name.endswith(("rttm", ".rttm.gz")) and not os.path.isdir(spec.path)


RTTM = StreamType(
    "rttm",
    ("role", "hop", "pad_value", "margin", *TABLE_KEYS),
    lambda spec, _: Follower(spec, partial(_follow, spec)),
    named_suffixes=(".rttm",),
    told_by_path=_is_rttm,
)
