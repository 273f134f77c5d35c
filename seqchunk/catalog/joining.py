"""Joins the streams of a corpus by id, and opens the rows that all of them have."""

import bisect
import difflib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from seqchunk.catalog.alignment import share_starts
from seqchunk.catalog.kinds.base import AnyStream, ListedStream, OpenedStream
from seqchunk.catalog.random import has_own_ids, with_pools
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.errors import ConfigError, Problem, ProblemKind, counted
from seqchunk.manifests.manifest import Manifest
from seqchunk.storage.mapped import Mapped
from seqchunk.storage.strings import Strings

# Finding the nearest ids is slow, and a few pairs show the pattern.
_IDS_WITH_A_HINT = 5
_IDS_SEARCHED = 2000
_CHARACTERS_COMPARED = 200
_IDS_REPORTED = 10_000


def join(streams: Sequence[AnyStream], wanted: Collection[str] | None = None) -> Sequences:
    """Returns the catalog of the streams, in the order of the first manifest, with its problems.

    Only the `wanted` ids need be in every stream, and no others are opened.
    """
    joined = [stream for stream in streams if not has_own_ids(stream.spec)]
    if not joined:
        raise ConfigError("every stream has role: random, so there is nothing to cut into chunks")
    manifests = {stream.spec.name: stream.manifest for stream in joined_by_id(streams)}
    if not manifests:
        raise _no_clock(joined[0])
    ids, unmatched = _shared_ids(manifests, wanted)
    problems = _manifest_problems(manifests, wanted) + unmatched
    if not ids:
        return replace(Sequences.empty(), problems=problems)
    sequences = _open_streams(joined, ids, problems)
    return with_pools(sequences, [stream for stream in streams if has_own_ids(stream.spec)])


def joined_by_id(streams: Sequence[AnyStream]) -> list[ListedStream]:
    """Returns the streams whose manifests list the corpus's ids."""
    listed = [stream for stream in streams if isinstance(stream, ListedStream)]
    return [stream for stream in listed if not has_own_ids(stream.spec)]


def _no_clock(stream: AnyStream) -> ConfigError:
    return ConfigError(
        f"data.{stream.spec.name} is of type {stream.spec.type}, which has no length of its own: "
        "list the audio before it"
    )


def _open_streams(
    streams: Sequence[AnyStream], ids: list[str], problems: list[Problem]
) -> Sequences:
    """Returns the catalog of these ids, with these problems and those that opening finds."""
    opened_by_id = _open_listed(joined_by_id(streams), ids)
    sequences = Sequences(Strings.of(ids))
    problems = list(problems)
    for stream in streams:
        name = stream.spec.name
        if isinstance(stream, ListedStream):
            opened = opened_by_id[name]
        elif sequences.clock is None:
            raise _no_clock(stream)
        else:
            opened = stream.open(ids, sequences.clock)
        sequences = sequences.with_stream(name, opened.content)
        for column_name, column in opened.extra_columns.items():
            sequences = sequences.with_stream(column_name, column)
        problems += [problem.of_stream(name) for problem in opened.problems]
    return replace(sequences, problems=problems).without_problems_of_others()


def _open_listed(streams: Sequence[ListedStream], ids: Sequence[str]) -> dict[str, OpenedStream]:
    """Opens these ids in each stream, and makes a segment's streams start at one moment."""
    opened = {}
    of_frames = {}
    for stream in streams:
        name = stream.spec.name
        opened[name] = _open_rows(stream, _rows_of(stream.manifest, ids))
        content = opened[name].content
        if isinstance(content, Stream):
            of_frames[name] = content
    for name, moved in share_starts(of_frames).items():
        opened[name] = replace(opened[name], content=moved)
    return opened


def _open_rows(stream: ListedStream, rows: np.ndarray) -> OpenedStream:
    """Opens rows in any order and with repeats, where a kind takes only rising ones."""
    # Mapped rows are all those of a stored corpus, and are not loaded to see that they rise.
    if isinstance(rows, Mapped) or (rows[1:] > rows[:-1]).all():
        return stream.open(rows)
    rising, order = np.unique(rows, return_inverse=True)
    return stream.open(rising).take(order)


def _rows_of(manifest: Manifest, ids: Sequence[str]) -> np.ndarray:
    if manifest.ids == ids:
        return all_rows(ids)
    row_of = {name: row for row, name in enumerate(manifest.ids)}
    return np.array([row_of[name] for name in ids], np.int64)


def all_rows(ids: Sequence[str]) -> np.ndarray:
    """Returns the number of each row.

    For a pack or an index they are `Mapped` and take no memory. Its kind only counts them.
    """
    if isinstance(ids, Strings):
        return cast(np.ndarray, ids.positions)
    return np.arange(len(ids))


def _manifest_problems(
    manifests: dict[str, Manifest], wanted: Collection[str] | None
) -> list[Problem]:
    """Returns the problems of all manifests, except those of ids that are not wanted."""
    problems = []
    for name, manifest in manifests.items():
        problems += [problem.of_stream(name) for problem in manifest.problems]
    if wanted is None or not problems:
        return problems
    unwanted: set[str] = set()
    for manifest in manifests.values():
        unwanted.update(name for name in manifest.ids if name not in wanted)
    return [problem for problem in problems if problem.id not in unwanted]


def _shared_ids(
    manifests: dict[str, Manifest], wanted: Collection[str] | None
) -> tuple[list[str], list[Problem]]:
    """Returns the wanted ids that every manifest has, and a problem for each other wanted id."""
    (first_name, first), *others = manifests.items()
    problems: list[Problem] = []
    lacking: set[str] = set()
    for name, manifest in others:
        if manifest.ids == first.ids:
            if isinstance(manifest.ids, list) and isinstance(first.ids, list):
                manifest.ids[:] = first.ids  # one copy of a million strings is enough
            continue
        only_in_first = _Unmatched.of(first_name, first, manifest)
        only_in_other = _Unmatched.of(name, manifest, first)
        lacking.update(only_in_first.ids)
        problems += only_in_first.problems(only_in_other, wanted)
        problems += only_in_other.problems(only_in_first, wanted)
    ids = first.ids
    if lacking:
        ids = [name for name in ids if name not in lacking]
    if wanted is not None:
        ids = [name for name in ids if name in wanted]
    return ids, problems


@dataclass(frozen=True)
class _Unmatched:
    """The rows of one stream's manifest whose ids another manifest lacks."""

    stream: str
    manifest: Manifest
    rows: list[int]
    ids: list[str]

    @staticmethod
    def of(stream: str, manifest: Manifest, other: Manifest) -> "_Unmatched":
        present = set(other.ids)
        rows = []
        ids = []
        for row, name in enumerate(manifest.ids):
            if name not in present:
                rows.append(row)
                ids.append(name)
        return _Unmatched(stream, manifest, rows, ids)

    def problems(self, other: "_Unmatched", wanted: Collection[str] | None) -> list[Problem]:
        """Returns a problem for each wanted row. The other's unmatched ids serve as hints."""
        rows_and_ids = list(zip(self.rows, self.ids, strict=True))
        if wanted is not None:
            rows_and_ids = [(row, name) for row, name in rows_and_ids if name in wanted]
        if not rows_and_ids:
            return []
        candidates = sorted(other.ids)
        missing = f"missing from stream {other.stream!r} ({other.manifest.path})"
        problems: list[Problem] = []
        for row, name in rows_and_ids[:_IDS_REPORTED]:
            hint = nearest_id(name, candidates) if len(problems) < _IDS_WITH_A_HINT else ""
            text = (
                f"id {name!r} is in stream {self.stream!r} ({self.manifest.where(row)}), but is "
                f"{missing}: add it there, or remove it{hint}"
            )
            problems.append(Problem(ProblemKind.TABLE, text, name, other.stream))
        if unreported := len(rows_and_ids) - len(problems):
            text = f"{counted(unreported, 'more id')} of stream {self.stream!r} are {missing}"
            problems.append(Problem(ProblemKind.TABLE, text, None, other.stream))
        return problems


def nearest_id(name: str, others: list[str]) -> str:
    """Returns the end of a message about an id that matches none of the sorted `others`."""
    first = max(bisect.bisect(others, name) - _IDS_SEARCHED // 2, 0)
    neighbours = others[first : first + _IDS_SEARCHED]
    nearest = difflib.get_close_matches(name[:_CHARACTERS_COMPARED], neighbours, n=1, cutoff=0)
    if not nearest:
        return ""
    return (
        f". The nearest id there is {nearest[0]!r}. If they are the same sequence, mark the part "
        'that the paths share with {id}, as in "songs/{id}/vocals.wav".'
    )


def listed_by_segment(values: ListedStream, segmented: ListedStream) -> ListedStream:
    """Returns a stream of values with a row for each segment: its own, or else its recording's."""
    manifest = values.manifest
    if manifest.ids == segmented.manifest.ids:
        return values
    row_of = {name: row for row, name in enumerate(manifest.ids)}
    listed_as = {}
    for segment, recording in zip(segmented.manifest.ids, segmented.recordings or (), strict=True):
        listed_as[segment] = segment if segment in row_of else recording
    listed_as = {segment: name for segment, name in listed_as.items() if name in row_of}
    if all(segment == name for segment, name in listed_as.items()):
        return values
    rows = np.array([row_of[name] for name in listed_as.values()], np.int64)

    def open_segments(segments: np.ndarray) -> OpenedStream:
        opened = _open_rows(values, rows[segments])
        return replace(opened, problems=_for_each_segment(opened.problems, listed_as))

    of_segments = replace(
        manifest,
        ids=list(listed_as),
        entries=[],
        lines=[manifest.lines[row] for row in rows] if manifest.lines else (),
        origins=[manifest.origins[row] for row in rows] if manifest.origins else (),
        problems=_for_each_segment(manifest.problems, listed_as),
    )
    return replace(values, manifest=of_segments, open=open_segments)


def _for_each_segment(problems: Sequence[Problem], listed_as: dict[str, str]) -> list[Problem]:
    """Returns the problems, with a wrong entry repeated for each segment that takes that entry."""
    if not problems:
        return []
    segments_of = defaultdict(list)
    for segment, name in listed_as.items():
        segments_of[name].append(segment)
    repeated = []
    for problem in problems:
        if problem.kind is ProblemKind.ENTRY:
            repeated += [replace(problem, id=segment) for segment in segments_of[str(problem.id)]]
        else:
            repeated.append(problem)
    return repeated
