"""Streams that have been joined: in each, row n belongs to sequence n."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.catalog.timebase import Alignment
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind
from seqchunk.manifests.intervals import Intervals
from seqchunk.manifests.spec import StreamSpec
from seqchunk.sources.source import Source, read_frames
from seqchunk.storage.strings import Strings


@dataclass(frozen=True)
class Stream:
    """Sequence n is `lengths[n]` frames of the source's `item[n]`, from frame `origin[n]` on."""

    spec: StreamSpec
    source: Source
    item: np.ndarray
    origin: np.ndarray
    lengths: np.ndarray
    recordings: Sequence[str] | None = None
    """Where the sequences are parts of recordings, the id of each item."""
    trimmed: np.ndarray | None = None
    """The frames before `origin` that each segment gave up, to start on a frame of every stream."""
    classes: list[str] | None = None
    """For events, the class of each column."""
    format_keys: dict[str, Any] | None = None
    """In an index, the stream keys from which the files' format is made."""
    known_alignment: Alignment | None = None
    """What a pack or index has stored with its clock stream."""
    slow_to_shuffle: str | None = None
    """A warning, where reading in shuffled order decodes far more than the chunks."""

    @staticmethod
    def of(spec: StreamSpec, source: Source) -> "Stream":
        count = len(source.lengths)
        return Stream(spec, source, np.arange(count), np.zeros(count, np.int64), source.lengths)

    @property
    def role(self) -> str:
        return self.spec.role or "aligned"

    def take(self, rows: np.ndarray) -> "Stream":
        item, origin, lengths = self.item[rows], self.origin[rows], self.lengths[rows]
        trimmed = None if self.trimmed is None else self.trimmed[rows]
        return replace(
            self, item=item, origin=origin, lengths=lengths, trimmed=trimmed, known_alignment=None
        )

    def layout(self, sequence: int) -> Layout:
        return self.source.layout(self.item[sequence])

    def where(self, sequence: int) -> str:
        return f"stream {self.spec.name!r}, {self.source.where(int(self.item[sequence]))}"


@dataclass(frozen=True)
class Column:
    """One value for each sequence. For a label, the number of its class."""

    values: np.ndarray
    classes: list[str] | None = None
    of_corpora: bool = False
    """Whether it is the label that combining corpora adds."""

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])


Regions = Intervals  # MOVED


@dataclass(frozen=True)
class Sequences:
    ids: Strings
    streams: dict[str, Stream] = field(default_factory=dict)
    columns: dict[str, Column] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    """Those found in the tables. The sources know which of their items are unreadable."""
    random: dict[str, "Sequences"] = field(default_factory=dict)
    """Each stream with the role `random` has sequences of its own, and is not in `streams`."""
    regions: Intervals[Column] | None = None
    """Where chunks may lie, if `regions` or `skip` say so."""
    cut_from: Intervals[Column] | None = None
    """Once each region has been made a sequence (see regions.py), where they lie in the corpus."""

    def check_free(self, name: str) -> None:
        if name in self.all_columns or name in self.streams or name in self.random:
            raise ConfigError(f"seqchunk adds {name!r} to the batch itself: rename that stream")

    def with_random(self, name: str, pool: "Sequences") -> "Sequences":
        self.check_free(name)
        return replace(self, random=self.random | {name: pool})

    def with_part(self, name: str, part: Stream | Column) -> "Sequences":
        if isinstance(part, Stream) and part.role == "random":
            return self.with_random(name, Sequences(self.ids, {name: part}))
        self.check_free(name)
        if isinstance(part, Column):
            return replace(self, columns=self.columns | {name: part})
        return replace(self, streams=self.streams | {name: part})

    def take(self, rows: np.ndarray) -> "Sequences":
        """`rows` never fall, and repeat only if there are no regions."""
        streams = {name: stream.take(rows) for name, stream in self.streams.items()}
        columns = {name: column.take(rows) for name, column in self.columns.items()}
        if (regions := self.regions) is not None:
            regions = regions.of_owners(rows)
        ids = self.ids.take(rows)
        taken = replace(self, ids=ids, streams=streams, columns=columns, regions=regions)
        kept = [x for x in self.problems if x.kind is not ProblemKind.ENTRY or x.id in taken]
        return replace(taken, problems=kept)

    @property
    def columns_of_regions(self) -> dict[str, Column]:
        return {} if self.regions is None else self.regions.columns

    @property
    def all_columns(self) -> dict[str, Column]:
        return self.columns | self.columns_of_regions

    def checked(self) -> "Sequences":
        """Raises the first problem, unless all are wrong entries of a minority of sequences."""
        entries = [problem for problem in self.problems if problem.kind is ProblemKind.ENTRY]
        if 2 * len({problem.id for problem in entries}) > len(self.ids):
            raise DataError.of(entries[0])
        for problem in self.problems:
            if problem.kind not in (ProblemKind.ENTRY, ProblemKind.UNUSED):
                raise DataError.of(problem)
        for pool in self.random.values():
            pool.checked()
        return self

    def __contains__(self, key: object) -> bool:
        return self.position(key) is not None

    @property
    def clock(self) -> Stream | None:
        return next((each for each in self.streams.values() if each.role == "aligned"), None)

    def ids_at(self, positions: np.ndarray) -> list[str]:
        return self.ids.at(positions)

    @property
    def positions(self) -> np.ndarray:
        """Of all sequences. For a stored corpus they take no memory, and know their digest."""
        return self.ids.positions

    def position(self, key: object) -> int | None:
        """Of the sequence with this id, or at this place."""
        if isinstance(key, str):
            if key in self.ids.known_rows:
                return self.ids.known_rows[key]
            return self._positions.get(key)
        return int(key) if isinstance(key, Integral) and 0 <= int(key) < len(self.ids) else None

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.ids)}

    def broken(self) -> dict[int, list[Problem]]:
        """The sequences that cannot be read at all, with a problem for each stream at fault."""
        found: dict[int, list[Problem]] = {}
        for (sequence, _), problem in self._faults.items():
            found.setdefault(sequence, []).append(problem)
        return dict(sorted(found.items()))

    @cached_property
    def _faults(self) -> dict[tuple[int, str | None], Problem]:
        """By sequence and stream. A wrong entry hides what follows from it."""
        faults: dict[tuple[int, str | None], Problem] = {}
        for problem in self.problems:
            marks = problem.kind in (ProblemKind.ENTRY, ProblemKind.COMMAND)
            if marks and (position := self.position(problem.id)) is not None:
                faults.setdefault((position, problem.stream), problem)
        for name, stream in self.streams.items():
            if broken := stream.source.broken:
                for sequence in np.flatnonzero(np.isin(stream.item, list(broken))).tolist():
                    why, own_id = broken[int(stream.item[sequence])], self.ids[sequence]
                    text = f"id {own_id!r}, {stream.where(sequence)}: {why}"
                    problem = Problem(ProblemKind.UNREADABLE, text, own_id, name)
                    faults.setdefault((sequence, name), problem)
        return faults

    def fault(self, name: str, sequence: int) -> Problem | None:
        """Why this stream of the sequence cannot be read at all."""
        return self._faults.get((sequence, name))

    def read(self, name: str, sequence: int, start: int, count: int) -> np.ndarray:
        """One span, straight from its source."""
        if problem := self.fault(name, sequence):
            raise DataError.of(problem)
        stream = self.streams[name]
        item, first = int(stream.item[sequence]), int(stream.origin[sequence]) + start
        return read_frames(stream.source, item, first, count, self.ids[sequence], name)
