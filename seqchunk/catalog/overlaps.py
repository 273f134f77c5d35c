"""Laying a table's spans on the sequences, in time that is linear in both."""

from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from seqchunk.catalog.streams import Stream
from seqchunk.errors import ConfigError, Problem, ProblemKind, counted, show
from seqchunk.manifests.entries import match_names
from seqchunk.manifests.intervals import nearest_frame, overlapping
from seqchunk.manifests.spans import Spans

# Annotations often run a little past the audio. More than this means other audio or another unit.
_LATEST_START_SECONDS = 1


class Timeline(NamedTuple):
    """What a sequence's spans count from: its recording, or the sequence itself."""

    id: str
    frames: int
    rate: int | Fraction | None


@dataclass(frozen=True)
class Laid:
    """A value for each part of a span that lies in a sequence, by sequence and then by row."""

    sequence: np.ndarray
    start: np.ndarray
    """In frames of the clock, from the sequence's own start."""
    stop: np.ndarray
    row: np.ndarray
    """In the table of spans."""
    listed: np.ndarray
    """For each sequence, whether the table names it or its recording."""
    timelines: list[Timeline]
    """Of each sequence."""
    problems: list[Problem]

    def numbered(self, numbers: np.ndarray) -> np.ndarray:
        """Rows of start, stop and the span's number, given one for each row of the table."""
        return np.column_stack([self.start, self.stop, numbers[self.row]])


def lay_spans(spans: Spans, ids: list[str], clock: Stream) -> Laid:
    """Spans may be listed for the sequences or, with segments, for their recordings."""
    recordings = None if spans.of_sequences else clock.recordings
    id_of = match_names(spans.names, [*ids, *(recordings or ())])
    faults: dict[str, str | None] = {}
    for name, own in id_of.items():
        faults[own] = faults.get(own) or spans.names[name]
    rows_of = defaultdict(list)
    for row, name in enumerate(spans.table.ids):
        rows_of[id_of.get(name)].append(row)

    timelines, origins = _timelines(ids, clock, set(faults), recordings is not None)
    # A segment that is listed beside its recording gets the spans of both.
    of_recordings = set(recordings or ())
    twice = [
        n
        for n, name in enumerate(ids if recordings else ())
        if name in faults and name not in of_recordings and timelines[n].id != name
    ]
    own_timelines, own_origins = _timelines(
        [ids[n] for n in twice], clock.take(np.array(twice, np.int64)), set(faults), False
    )
    owner = np.array([*range(len(ids)), *twice], np.int64)
    origins, lengths = np.append(origins, own_origins), clock.lengths[owner]
    every = timelines + own_timelines
    # All timelines are laid end to end, so that one search serves the whole corpus.
    placed: dict[Timeline, tuple[int, str | None]] = {}
    found: list[tuple[int, int, int]] = []
    problems, end = list(spans.table.problems), 0
    for position in np.flatnonzero(lengths).tolist():
        timeline = every[position]
        if timeline not in placed:
            edges, late = _in_frames(spans, rows_of[timeline.id], timeline)
            found += [(end + start, end + stop, row) for start, stop, row in edges]
            placed[timeline] = end, faults.get(timeline.id) or late
            end += timeline.frames
        base, fault = placed[timeline]
        origins[position] += base
        if fault:
            problems.append(Problem(ProblemKind.ENTRY, fault, ids[owner[position]]))

    starts, stops, rows = np.array(found, np.int64).reshape(-1, 3).T
    which, span = overlapping(origins, origins + lengths, starts, stops)
    order = np.lexsort((rows[span], owner[which]))
    which, span = which[order], span[order]
    sequence, origin, length = owner[which], origins[which], lengths[which]
    start, stop = np.maximum(starts[span] - origin, 0), np.minimum(stops[span] - origin, length)
    listed = np.array([timeline.id in faults for timeline in timelines], bool)
    problems += _unused(spans, [name for name in spans.names if name not in id_of], ids)
    return Laid(sequence, start, stop, rows[span], listed, timelines, problems)


def _timelines(
    ids: list[str], clock: Stream, listed: set[str], of_recordings: bool
) -> tuple[list[Timeline], np.ndarray]:
    """Also the frame of its timeline at which each sequence starts."""
    trimmed = np.zeros(len(ids), np.int64) if clock.trimmed is None else clock.trimmed
    timelines, origins = [], trimmed.copy()
    for sequence, (name, item) in enumerate(zip(ids, clock.item.tolist(), strict=True)):
        rate = clock.source.layout(item).rate
        recording = clock.recordings[item] if of_recordings and clock.recordings else None
        if recording is not None and (recording in listed or name not in listed):
            timelines.append(Timeline(recording, int(clock.source.lengths[item]), rate))
            origins[sequence] = clock.origin[sequence]
        else:
            timelines.append(Timeline(name, int(clock.lengths[sequence] + trimmed[sequence]), rate))
    return timelines, origins


def _in_frames(
    spans: Spans, rows: list[int], timeline: Timeline
) -> tuple[list[tuple[int, int, int]], str | None]:
    """The start, stop and row of each span within the timeline, and a message if one is late."""
    rate = None if spans.unit == "frames" else timeline.rate
    times = [spans.times[row] for row in rows]
    if rate is None and (spans.unit == "seconds" or any(a % 1 or b % 1 for a, b in times)):
        raise ConfigError(
            f"{spans.table.path} gives seconds, but the first stream has no sample rate: set "
            "sample_rate on it"
        )
    latest = timeline.frames + (rate or 0) * _LATEST_START_SECONDS
    edges, late = [], None
    for row, (start, stop) in zip(rows, times, strict=True):
        first, last = nearest_frame(start, rate or 1), nearest_frame(stop, rate or 1)
        if first > latest and spans.unit != "frames" and late is None:
            end = f"{float(timeline.frames / rate):.3f} s" if rate else f"frame {timeline.frames}"
            advice = " (an RTTM file that counts samples needs END lines)" if spans.unit else ""
            late = (
                f"{spans.table.where(row)}: a span of {timeline.id!r} starts at {start}, but its "
                f"data ends at {end}: correct the times{advice}"
            )
        if (first := max(first, 0)) < (last := min(last, timeline.frames)):
            edges.append((first, last, row))
    return edges, late


def _unused(spans: Spans, names: list[str], ids: list[str]) -> list[Problem]:
    if not names:
        return []
    text = (
        f"{spans.table.path} lists {counted(len(names), 'recording')} that no sequence matches: "
        f"{show(names)}, where the sequences are {show(ids)}. Correct the names, name their "
        "column with id_field, or remove those rows, unless they belong to another split."
    )
    return [Problem(ProblemKind.UNUSED, text)]
