"""Applies a random stream's own `select`, `exclude` and `skip` to its pool.

`skip` and `length` come after ids, labels and what the corpus holds out (held_out.py), so that only
what may be drawn is scanned.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from seqchunk.catalog.keys import PartSpec, Selection, naming, part_of_stream
from seqchunk.catalog.lengths import rows_in_ranges
from seqchunk.catalog.random import has_own_ids
from seqchunk.catalog.regions import Narrowing, RegionLabels, read_span_table
from seqchunk.catalog.selectable import Selectable
from seqchunk.catalog.selection import chosen_ids
from seqchunk.catalog.skipping import find_in_stream
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.tracks import Kept
from seqchunk.catalog.transcripts import text_searches
from seqchunk.errors import ConfigError, DataError, ProblemKind, counted, show
from seqchunk.storage.mapped import loaded

_NO_LABELS = RegionLabels(read_span_table, {}, {})


class PoolKeys:
    """The keys of the one stream in a pool."""

    def __init__(self, pool: Sequences) -> None:
        [(self._name, stream)] = pool.streams.items()
        self._part = part_of_stream(stream.spec)
        self._has_own_ids = has_own_ids(stream.spec)
        self._listed_count = len(pool.ids)
        self.skips_nan = self._part.skips_nan

    def choose_ids(
        self, pool: Sequences, corpora: Sequence[Kept], hold_out: Callable[[Sequences], Sequences]
    ) -> Sequences:
        """Returns the items that ids and labels choose, less what the corpora hold out."""
        # Only all of its ids tell whether a stream has those of the corpus.
        allowed = hold_out(pool)
        if not self._part.chooses_ids:
            return allowed
        is_chosen = np.ones(len(pool.ids), bool)
        with naming(f"data.{self._name}"):
            for selection in self._part.selections:
                is_chosen &= self._are_chosen(pool, selection, corpora)
            if not is_chosen.any():
                count = counted(len(pool.ids), "sequence")
                keys = " and ".join(selection.key for selection in self._part.selections)
                raise ConfigError(f"nothing is left of {count} after {keys}: choose more")
        chosen = set(compress(pool.ids, is_chosen))
        is_left = np.array([name in chosen for name in allowed.ids])
        if is_left.any():
            return self._with_items(allowed, is_left)
        # A stream that names only files which the corpus leaves out asks for just those.
        return hold_out(self._with_items(pool, is_chosen))

    def _are_chosen(
        self, pool: Sequences, selection: Selection, corpora: Sequence[Kept]
    ) -> np.ndarray:
        part = PartSpec(select=selection) if selection.keeps else PartSpec(exclude=selection)
        if selection.labels is None and self._has_own_ids:
            items = replace(Selectable.of(self._as_corpus(pool)), owner="that stream")
            return chosen_ids([items], part, None)[0]

        selectables = list(map(_selectable, corpora))
        known = {name for selectable in selectables for name in selectable.ids}
        if 2 * sum(name in known for name in pool.ids) <= len(pool.ids):
            raise ConfigError(
                f"{selection.key} looks up {show([*(selection.labels or ()), *selection.numbers])} "
                f"in the corpus, but the stream has other ids, such as {show(pool.ids[:3])}. Give "
                f"{selection.key} a list or a file of those ids, or a range such as "
                "{length: {min: 1s}}."
            )
        named: set[str] = set()
        masks = chosen_ids(selectables, part, None)
        for selectable, is_kept in zip(selectables, masks, strict=True):
            named.update(compress(selectable.ids, is_kept == selection.keeps))
        return np.array([name in named for name in pool.ids]) == selection.keeps

    def choose_spans(self, pool: Sequences) -> Sequences:
        """Returns the pool less `skip` and what `length` leaves out. Its stream loses the keys.

        So they are not applied again if a part of the corpus is chosen later.
        """
        part = self._part
        if part.chooses_spans or part.lengths:
            with naming(f"data.{self._name}"):
                pool = self._without_empty_items(self._without_skipped(pool), "skip")
                if part.lengths:
                    pool = self._without_empty_items(self._in_ranges(pool), "length")
        stream = pool.streams[self._name]
        spec = replace(stream.spec, select=None, exclude=None, skip=None)
        return replace(pool, streams={self._name: replace(stream, spec=spec)})

    def _without_skipped(self, pool: Sequences) -> Sequences:
        stream = pool.streams[self._name]
        lengths = loaded(stream.lengths)
        drawable = stream.drawable()
        problems = list(pool.problems)
        if self._part.skipped:
            corpus = replace(self._as_corpus(pool), regions=drawable)
            narrowing = Narrowing(PartSpec(skipped=self._part.skipped), {None: corpus}, _NO_LABELS)
            corpus = narrowing.apply(corpus)
            is_selection = len(pool.ids) < self._listed_count or not self._has_own_ids
            narrowing.check_names({None: corpus}, is_selection, is_inherited=False)
            assert corpus.regions is not None
            drawable = corpus.regions
            problems = list(corpus.problems)
            if is_selection:  # the table may well name what is left out
                problems = [x for x in problems if x.kind is not ProblemKind.UNUSED]
        if self._part.silences:
            silent, unreadable = find_in_stream(pool, self._name, silences=self._part.silences)
            drawable = drawable.without(silent, lengths)
            problems += unreadable
        return replace(pool, streams={self._name: stream.with_parts(drawable)}, problems=problems)

    def _in_ranges(self, pool: Sequences) -> Sequences:
        """Judges what a span is drawn from: each piece that is left, or else a whole sequence."""
        stream = pool.streams[self._name]
        drawable = stream.drawable()
        corpus = replace(self._as_corpus(pool), regions=drawable if stream.parts else None)
        drawable = drawable.take(np.flatnonzero(rows_in_ranges(corpus, self._part.lengths)))
        return replace(pool, streams={self._name: stream.with_parts(drawable)})

    def _without_empty_items(self, pool: Sequences, key: str) -> Sequences:
        """Leaves out the items that have lost all frames. Faulty ones stay, to be reported."""
        stream = pool.streams[self._name]
        is_kept = stream.longest_parts() > 0
        broken = list(pool.broken())
        if not is_kept.any() and not broken:
            count = counted(len(pool.ids), "sequence")
            raise DataError(f"nothing is left to draw of {count} after {key}: leave out less")
        is_kept |= loaded(stream.lengths) == 0
        is_kept[broken] = True
        return self._with_items(pool, is_kept)

    def _with_items(self, pool: Sequences, is_kept: np.ndarray) -> Sequences:
        if is_kept.all():
            return pool
        stream = pool.streams[self._name]
        rows = np.flatnonzero(is_kept)
        if self._has_own_ids:
            gone = set(compress(pool.ids, ~is_kept))
            problems = [problem for problem in pool.problems if problem.id not in gone]
            pool = replace(pool, problems=problems).take(rows)
            stream = pool.streams[self._name]
            return replace(pool, streams={self._name: stream.with_parts(stream.drawable())})

        # A stream that is joined by id needs a row for each id. So the others become empty spans
        # of a file that stays, which states, packs and indexes then cover as they do any length.
        drawable = stream.drawable()
        readable = np.setdiff1d(rows, list(pool.broken()))
        stand_in = readable[0] if len(readable) else rows[0]
        stream = stream.take(np.where(is_kept, np.arange(len(is_kept)), stand_in))
        stream = replace(stream, lengths=stream.lengths * is_kept)
        stream = stream.with_parts(drawable.take(np.flatnonzero(is_kept[drawable.owner])))
        return replace(pool, streams={self._name: stream})

    def _as_corpus(self, pool: Sequences) -> Sequences:
        """Returns the pool with its stream as the clock, which is what a corpus's keys measure."""
        stream = pool.streams[self._name]
        spec = replace(stream.spec, role=None)
        return replace(pool, streams={self._name: replace(stream, spec=spec, known_alignment=None)})


def _selectable(corpus: Kept) -> Selectable:
    """Returns what is known of all ids of a corpus, also of those that it leaves out."""
    if corpus.choice is None:
        listed = corpus.sequences
        selectable = Selectable.of(listed)
        return replace(selectable, texts=text_searches(listed, selectable.ids))
    return corpus.choice.selectable
