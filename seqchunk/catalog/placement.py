"""Places the intervals of a table in the sequences, in time that is linear in both.

A table counts its times from the start of a sequence or, with segments, of a whole recording. Each
of these is a `Timeline`. All timelines are put end to end on one axis, with their intervals in
frames, so that one search finds the overlaps of the whole corpus.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqchunk.catalog.streams import Column, Stream
from seqchunk.catalog.timebase import Rate
from seqchunk.errors import ConfigError, Problem, ProblemKind, counted, show
from seqchunk.manifests.annotations import Annotations
from seqchunk.manifests.intervals import Intervals, nearest_frame, overlapping
from seqchunk.manifests.paths import match_names
from seqchunk.storage.mapped import loaded

# Annotations often run a little past the audio. More than this means other audio or another unit.
_LATEST_START_SECONDS = 1


class Timeline(NamedTuple):
    """The recording or sequence from whose start a table counts its times."""

    id: str
    frames: int
    rate: Rate


@dataclass(frozen=True)
class Placement:
    """A table's intervals within the sequences, and what was learnt in matching the two."""

    intervals: Intervals[Column]
    """What each sequence holds of each interval, by sequence and then in the table's order."""
    rows: np.ndarray
    """For each of `intervals`, its row in the table."""
    listed: np.ndarray
    """For each sequence, whether the table names it or its recording."""
    timelines: list[Timeline]
    """The timeline of each sequence."""
    problems: list[Problem]


def place(annotations: Annotations, ids: list[str], clock: Stream) -> Placement:
    """Cuts the intervals to the sequences. They may be listed for those or for their recordings."""
    recordings: list[str] = []
    if clock.recordings and not annotations.of_sequences:
        recordings = list(clock.recordings)
    id_of = match_names(annotations.owners, [*ids, *recordings])
    listed_ids = set(id_of.values())
    timelines, origins = _timelines(ids, clock, listed_ids, recordings)

    # A segment that is listed beside its recording gets the intervals of both, so it comes twice.
    twice = _listed_twice(ids, timelines, listed_ids, recordings)
    second_timelines, second_origins = _timelines(
        [ids[sequence] for sequence in twice], clock.take(np.array(twice, np.int64)), listed_ids
    )
    all_timelines = timelines + second_timelines
    sequences = np.array([*range(len(ids)), *twice], np.int64)
    origins = np.append(origins, second_origins)
    lengths = clock.lengths[sequences]

    axis = _Axis(annotations, id_of)
    problems = list(annotations.manifest.problems)
    for position in np.flatnonzero(lengths).tolist():
        offset, fault = axis.add(all_timelines[position])
        origins[position] += offset
        if fault:
            problems.append(Problem(ProblemKind.ENTRY, fault, ids[sequences[position]]))
    unmatched = [name for name in annotations.owners if name not in id_of]
    if unmatched:
        problems.append(_unmatched(annotations, unmatched, ids))

    intervals, rows = axis.cut(sequences, origins, lengths)
    listed = np.array([timeline.id in listed_ids for timeline in timelines], bool)
    return Placement(intervals, rows, listed, timelines, problems)


def _timelines(
    ids: list[str],
    clock: Stream,
    listed_ids: Container[str],
    recordings: Sequence[str] = (),
) -> tuple[list[Timeline], np.ndarray]:
    """Returns the timeline of each sequence, and the frame of it at which the sequence starts."""
    trimmed = np.zeros(len(ids), np.int64)
    if clock.trimmed is not None:
        trimmed = loaded(clock.trimmed)
    origins = trimmed.copy()
    timelines = []
    for sequence, (name, item) in enumerate(zip(ids, loaded(clock.item).tolist(), strict=True)):
        rate = clock.source.layout(item).rate
        recording = recordings[item] if recordings else None
        if recording is not None and (recording in listed_ids or name not in listed_ids):
            timelines.append(Timeline(recording, int(clock.source.lengths[item]), rate))
            origins[sequence] = clock.origin[sequence]
        else:
            timelines.append(Timeline(name, int(clock.lengths[sequence] + trimmed[sequence]), rate))
    return timelines, origins


def _listed_twice(
    ids: list[str],
    timelines: list[Timeline],
    listed_ids: Container[str],
    recordings: Sequence[str],
) -> list[int]:
    """Returns the segments that the table names both by their own id and by their recording's."""
    if not recordings:
        return []
    recording_ids = set(recordings)
    return [
        sequence
        for sequence, name in enumerate(ids)
        if name in listed_ids and name not in recording_ids and timelines[sequence].id != name
    ]


class _Axis:
    """Timelines end to end, with the table's intervals on them in frames."""

    def __init__(self, annotations: Annotations, id_of: dict[str, str]) -> None:
        self._annotations = annotations
        self._starts = annotations.intervals.start.tolist()
        self._stops = annotations.intervals.stop.tolist()
        self._rows_of: dict[str | None, list[int]] = defaultdict(list)
        for row, name in enumerate(annotations.intervals.owner):
            self._rows_of[id_of.get(name)].append(row)
        self._fault_of: dict[str, str] = {}
        for name, timeline_id in id_of.items():
            if fault := annotations.owners[name]:
                self._fault_of.setdefault(timeline_id, fault)

        self._length = 0
        self._added: dict[Timeline, tuple[int, str | None]] = {}
        self._placed: list[tuple[int, int, int]] = []
        """The start, the stop and the table's row of each interval on the axis."""

    def add(self, timeline: Timeline) -> tuple[int, str | None]:
        """Appends a timeline if it is new. Returns its start, and the first fault of its rows."""
        if timeline not in self._added:
            late_start = self._place_intervals(timeline)
            self._added[timeline] = (self._length, self._fault_of.get(timeline.id) or late_start)
            self._length += timeline.frames
        return self._added[timeline]

    def cut(
        self, sequences: np.ndarray, origins: np.ndarray, lengths: np.ndarray
    ) -> tuple[Intervals[Column], np.ndarray]:
        """Returns what lies in these sequences, and the table's row of each interval."""
        starts, stops, rows = np.array(self._placed, np.int64).reshape(-1, 3).T
        position, interval = overlapping(origins, origins + lengths, starts, stops)
        order = np.lexsort((rows[interval], sequences[position]))
        position = position[order]
        interval = interval[order]
        start = np.maximum(starts[interval] - origins[position], 0)
        stop = np.minimum(stops[interval] - origins[position], lengths[position])
        return Intervals(sequences[position], start, stop), rows[interval]

    def _place_intervals(self, timeline: Timeline) -> str | None:
        """Rounds a timeline's intervals to frames. Returns a message if one starts too late."""
        rows = self._rows_of[timeline.id]
        counts_frames = self._annotations.unit == "frames"
        rate = None if counts_frames else timeline.rate
        if rate is None:
            self._check_whole_frames(rows)
        latest_start = timeline.frames + (rate or 0) * _LATEST_START_SECONDS
        message = None
        for row in rows:
            start = nearest_frame(self._starts[row], rate or 1)
            stop = nearest_frame(self._stops[row], rate or 1)
            if start > latest_start and not counts_frames and message is None:
                message = self._starts_late(row, timeline)
            start = max(start, 0)
            stop = min(stop, timeline.frames)
            if start < stop:
                self._placed.append((self._length + start, self._length + stop, row))
        return message

    def _check_whole_frames(self, rows: list[int]) -> None:
        has_fractions = any(self._starts[row] % 1 or self._stops[row] % 1 for row in rows)
        if has_fractions or self._annotations.unit == "seconds":
            raise ConfigError(
                f"{self._annotations.manifest.path} gives seconds, but the first stream has no "
                "sample rate: set sample_rate on it"
            )

    def _starts_late(self, row: int, timeline: Timeline) -> str:
        end = f"frame {timeline.frames}"
        if timeline.rate:
            end = f"{float(timeline.frames / timeline.rate):.3f} s"
        message = (
            f"{self._annotations.manifest.where(row)}: a span of {timeline.id!r} starts at "
            f"{self._starts[row]}, but its data ends at {end}: correct the times"
        )
        if self._annotations.unit:
            message += " (an RTTM file that counts samples needs END lines)"
        return message


def _unmatched(annotations: Annotations, names: list[str], ids: list[str]) -> Problem:
    text = (
        f"{annotations.manifest.path} lists {counted(len(names), 'recording')} that no sequence "
        f"matches: {show(names)}, where the sequences are {show(ids)}. Correct the names, name "
        "their column with id_field, or remove those rows, unless they belong to another split."
    )
    return Problem(ProblemKind.UNUSED, text)
