"""What `segments` names: Kaldi's file, or a table of spans such as Lhotse's supervisions."""

from array import array
from dataclasses import replace

from seqchunk.errors import DataError, ProblemKind, show
from seqchunk.manifests.paths import match_names
from seqchunk.manifests.registry import TABLE_SUFFIXES, has_header, open_table
from seqchunk.manifests.segments import TO_THE_END, WHOLE, Channels, Segments
from seqchunk.manifests.spans import RECORDING_NAMES, span_of, time_columns, wrong_span
from seqchunk.manifests.table import Table, read_lines
from seqchunk.manifests.tables import read_columns
from seqchunk.manifests.times import seconds
from seqchunk.storage.paths import shown


def read_segments(path: str, recordings: list[str]) -> Segments:
    if shown(path).lower().endswith(TABLE_SUFFIXES) and has_header(path):
        return _read_with_header(path, recordings)
    segments = _read_kaldi(path)
    table, known = segments.table, set(recordings)
    has_channels = all(name.isdecimal() or name in ("A", "B", "NA") for name in table.entries)
    starts_with_recordings = shown(path).lower().endswith(".uem") or not known.isdisjoint(table.ids)
    if starts_with_recordings and has_channels and known.isdisjoint(table.entries):
        raise DataError(
            f"{path} is a UEM file (recording, channel, start, end), but segments takes Kaldi's "
            f"lines of id, recording, start and end. Write `regions: {path}` beside `data`."
        )
    return segments


def _read_with_header(path: str, recordings: list[str]) -> Segments:
    records = open_table(path)
    names, own = records.usual(*RECORDING_NAMES), records.usual("id")
    if (times := time_columns(records)) is None or names is None:
        raise DataError(
            f"{path} has the columns {show(records.names)}, but a table of segments needs a header "
            "such as id, recording, start, end"
        )
    listed, (ids, written, *cells) = read_columns([records], [own, names, *times])
    if not written:
        raise DataError(f"{path} has no entries: write a row for each segment")
    id_of, known = match_names(map(str, written), recordings), set(recordings)
    entries, spans, wrong = [], [], {}
    for row, (name, *values) in enumerate(zip(map(str, written), *cells, strict=True)):
        if (span := span_of(*values)) is None or span[0] < 0:
            wrong[row], span = f"is no segment: {wrong_span(*values)}", WHOLE
        spans.append(span)
        # One table may list both the files, under the segments' ids, and the times.
        own_id = None if ids[row] is None else str(ids[row])
        entries.append(id_of.get(name, own_id if own_id in known else name))
        ids[row] = own_id or f"{entries[-1]}@{span[0].normalize():f}"
    table = replace(listed, ids=ids, entries=entries)
    problems = [table.fault(row, what, ProblemKind.ENTRY) for row, what in wrong.items()]
    return Segments(table.with_problems([*problems, *table.duplicates()]), spans)


def _read_kaldi(path: str) -> Segments:
    """Lines of `id recording start end`, and perhaps a channel."""
    ids: list[str] = []
    recordings, lines, times, wrong = [], array("I"), [], {}
    channels: list[Channels] = []
    for number, line in read_lines(path):
        name, *fields = line.split()
        start, end = map(seconds, fields[1:3]) if len(fields) in (3, 4) else (None, None)
        channel = fields[3] if len(fields) == 4 else "0"
        has_channel = channel.isdecimal() and len(channel) < 6
        if start is None or end is None or start < 0 or not (end > start or end == TO_THE_END):
            wrong[len(ids)] = "needs a recording, a start and a later end in seconds", fields
            start, end = WHOLE
        elif not has_channel:
            wrong[len(ids)] = "needs a channel from 0 on after its end, or nothing", fields
        ids.append(name)
        recordings.append(fields[0] if fields else "")
        lines.append(number)
        times.append((start, end))
        channels.append(int(channel) if len(fields) == 4 and has_channel else None)
    if not ids:
        raise DataError(f"{path} has no entries: write `id recording start end` on each line")
    table = Table(path, ids, recordings, lines)
    problems = [
        table.fault(row, f"{what}, got {show(' '.join(fields))}", ProblemKind.ENTRY)
        for row, (what, fields) in wrong.items()
    ]
    table = table.with_problems([*problems, *table.duplicates()])
    return Segments(table, times, channels=channels if set(channels) != {None} else ())
