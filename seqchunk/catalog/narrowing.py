"""`regions` and `skip`: the spans of opened sequences that chunks may lie in."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqchunk._util.values import Duration
from seqchunk.catalog.alignment import align
from seqchunk.catalog.keys import PartSpec, SpanTable
from seqchunk.catalog.kinds.labels import class_numbers, class_order, warn_of_lookalikes
from seqchunk.catalog.overlaps import lay_spans
from seqchunk.catalog.selection import check_classes, holds
from seqchunk.catalog.skipping import scan
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import ConfigError, Problem, ProblemKind, counted, show
from seqchunk.manifests.entries import match_names
from seqchunk.manifests.intervals import Intervals as Regions
from seqchunk.manifests.spans import Spans, read_spans
from seqchunk.prepared.reading import holds_regions, stored_regions

logger = logging.getLogger("seqchunk")


def read_table(table: SpanTable) -> Spans:
    return read_spans(table.paths, table.label, table.id_field)


def classes_of(table: SpanTable, spans: Spans, known: Sequence[str]) -> list[str]:
    return list(table.classes or class_order(filter(None, spans.table.entries), known))


def _prefixed(corpus: str | None, ids: Sequence[str]) -> list[str]:
    return list(ids) if corpus is None else [f"{corpus}/{name}" for name in ids]


def _recordings(sequences: Sequences) -> Sequence[str]:
    return (sequences.clock and sequences.clock.recordings) or ()


class Narrowing:
    """One part, whose tables are read and matched once, however many corpora it applies to.

    The tables name a sequence `corpus/id`, unless the corpus's name is None.
    """

    def __init__(
        self, part: PartSpec, corpora: Mapping[Any, Sequences], known_classes: Sequence[str]
    ) -> None:
        self._part, self._known = part, known_classes
        is_stored = part.regions and holds_regions(part.regions.paths)
        tables = [*filter(None, [None if is_stored else part.regions]), *part.skipped]
        held = {name: each for name, each in corpora.items() if each.ids}
        self._spans = {table: read_table(table) for table in tables if held}
        ids: list[str] = []
        for name, each in held.items() if tables else ():
            ids += _prefixed(name, [*each.ids, *_recordings(each)])
        self._id_of = {table: match_names(x.names, ids) for table, x in self._spans.items()}
        self._without_regions: list[str] = []

    def apply(self, sequences: Sequences, corpus: str | None = None) -> Sequences:
        part, regions = self._part, sequences.regions
        if not sequences.ids or not (part.chooses_spans or (part.chooses_ids and regions)):
            return sequences
        if sequences.clock is None:
            align(sequences)  # which says what is missing
        assert sequences.clock is not None
        lengths, problems = sequences.clock.lengths, list(sequences.problems)
        if part.regions:
            listed = self._regions(part.regions, sequences, corpus, problems)
            if part.regions.margin:
                listed = widened(listed, part.regions.margin, sequences.clock)
            regions = listed if regions is None else regions.intersection(listed, lengths)
        regions = self._of_chosen_classes(Regions.whole(lengths) if regions is None else regions)
        for table in part.skipped:
            skipped, _ = self._laid(table, sequences, corpus, problems)
            regions = regions.without(skipped, lengths)
        if part.skips_nan or part.silences:
            rows = np.unique(regions.sequence)
            found, unreadable = scan(sequences, rows, part.skips_nan, part.silences)
            problems += unreadable
            for spans in found:
                regions = regions.without(spans, lengths)
        return replace(sequences, regions=regions, problems=problems)

    def check_names(self, corpora: Mapping[Any, Sequences], is_selection: bool) -> None:
        """Once it has been applied to them all: names that match nothing may be misspelt."""
        for table in self._spans:
            if table is self._part.regions:
                ids, is_suspect = self._without_regions, bool(self._without_regions)
            else:
                ids = next(_prefixed(name, x.ids[:3]) for name, x in corpora.items() if x.ids)
                is_suspect = not (is_selection and self._id_of[table])
            if is_suspect and (text := self._about_unused(table, ids)):
                logger.warning("%s", text)
        for selection in self._part.selections:
            for label in selection.labels or ():
                if any(label in each.columns_of_regions for each in corpora.values()):
                    columns = filter(None, (x.all_columns.get(label) for x in corpora.values()))
                    check_classes(selection, label, columns)

    def _about_unused(self, table: SpanTable, ids: Sequence[str]) -> str | None:
        spans = self._spans[table]
        if not (names := [name for name in spans.names if name not in self._id_of[table]]):
            return None
        return (
            f"{spans.table.path} lists {counted(len(names), 'recording')} that no sequence "
            f"matches: {show(names)}, where there are sequences such as {show(list(ids[:3]))}. "
            "Correct the names, or name their column with id_field, unless they belong to "
            "another split."
        )

    def _laid(
        self, table: SpanTable, sequences: Sequences, corpus: str | None, problems: list[Problem]
    ) -> tuple[Regions, np.ndarray]:
        """The table's spans within the sequences, in no order, and the row of each."""
        spans, ids, clock = self._spans[table], _prefixed(corpus, sequences.ids), sequences.clock
        assert clock is not None
        named = set(self._id_of[table].values())
        recordings = [] if spans.of_sequences else _prefixed(corpus, _recordings(sequences))
        by_recording = np.zeros(len(ids), bool)
        if recordings:
            by_recording = np.array([name in named for name in recordings])[clock.item]
            named.difference_update(recordings)
        by_id = np.array([name in named for name in ids])
        if table is self._part.regions:
            unnamed = np.flatnonzero(~(by_recording | by_id))
            self._without_regions += [ids[row] for row in unnamed[:3]]

        # Laying costs time for each sequence, and a table may name few of a million.
        rows = np.flatnonzero(by_recording | by_id)
        own = replace(clock.take(rows), recordings=recordings or None)
        laid = lay_spans(spans, [ids[row] for row in rows.tolist()], own)
        faults = [x for x in laid.problems if x.kind is not ProblemKind.UNUSED]
        prefix = "" if corpus is None else f"{corpus}/"
        problems += [
            replace(x, id=x.id and x.id.removeprefix(prefix)) for x in dict.fromkeys(faults)
        ]
        if corpus is None and (text := self._about_unused(table, ids)):
            problems.append(Problem(ProblemKind.UNUSED, text))
        return Regions(rows[laid.sequence], laid.start, laid.stop), laid.row

    def _regions(
        self, table: SpanTable, sequences: Sequences, corpus: str | None, problems: list[Problem]
    ) -> Regions:
        if table not in self._spans:
            return stored_regions(table.paths[0], table.label, sequences.ids)
        (regions, rows), spans = self._laid(table, sequences, corpus, problems), self._spans[table]
        if table.label is None:
            return Regions.merged(regions)
        _check_label_is_free(sequences, table.label)
        classes, labels = classes_of(table, spans, self._known), spans.table.entries
        if not table.classes:
            warn_of_lookalikes(table.label, classes, spans.table.path)
        known = set(classes)
        is_class = np.array([each in known for each in labels], bool)[rows]
        for sequence, row in zip(regions.sequence[~is_class], rows[~is_class], strict=True):
            what = f"the {table.label} {labels[row]!r}, which regions.classes lacks"
            what = what if labels[row] else f"no {table.label}"
            text = f"{spans.table.where(row)}: the region has {what}: add it, or remove the row"
            problems.append(Problem(ProblemKind.ENTRY, text, sequences.ids[sequence]))
        numbers = class_numbers([labels[row] for row in rows[is_class].tolist()], classes)
        columns = {table.label: Column(numbers, classes)}
        return Regions.merged(replace(regions.take(np.flatnonzero(is_class)), columns=columns))

    def _of_chosen_classes(self, regions: Regions) -> Regions:
        kept = np.ones(len(regions), bool)
        for selection in self._part.selections:
            for label, column in regions.columns.items():
                if selection.labels and label in selection.labels:
                    kept &= holds(column, selection.labels[label]) == selection.keeps
        return regions.take(np.flatnonzero(kept))


def widened(regions: Regions, margin: tuple[Duration, Duration], clock: Stream) -> Regions:
    layout_of = clock.source.layout_of[clock.item[regions.sequence]]
    used, own = np.unique(layout_of, return_inverse=True)
    rates = [clock.source.layouts[number].rate for number in used.tolist()]
    before, after = (np.array([x.frames(rate) for rate in rates], np.int64)[own] for x in margin)
    start = np.maximum(regions.start - before, 0)
    stop = np.minimum(regions.stop + after, clock.lengths[regions.sequence])
    return replace(regions, start=start, stop=stop).merged()


def _check_label_is_free(sequences: Sequences, label: str) -> None:
    if label in {*sequences.streams, *sequences.columns, *sequences.random}:
        raise ConfigError(
            f"regions.label adds the stream {label!r}, which data has too: rename one"
        )
    if earlier := list(sequences.columns_of_regions):
        raise ConfigError(
            f"regions.label is {label!r}, but the corpus has regions with the label {earlier[0]!r} "
            "already: remove one of the two"
        )
