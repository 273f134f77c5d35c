"""Gives each stream with `normalize` its statistics. The step in batch/scaling.py applies them.

Note [Whose statistics]

Only the recipe's top level is measured, so that no split's data enters the numbers for training.
Take sequences a and b, of which the top level has the first 70%, and a split with the last 30% of
a, and all of c:

                 top level              the split
    corpus       70% of a and b         the same
    sequence     70% of a; 70% of b     70% of a; all of c

To know that, a split opens the top level too, whose scan is in the cache by then. A pack, an index
or a `Corpus` brings statistics along. They stand unless the top level chooses a smaller part,
and those that a split was stored with serve where the top level's data is not at hand.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from seqchunk.catalog.keys import DataSpec, PartSpec
from seqchunk.catalog.kinds.registry import holds_regions
from seqchunk.catalog.measuring import (
    Measured,
    chosen_spans,
    for_each,
    measure_each,
    measure_together,
    moments_of_each,
    one_shape,
)
from seqchunk.catalog.statistics import Statistics
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.top_level import Opener, TopLevel
from seqchunk.errors import ConfigError, DataError, Problem


def normalized(sequences: Sequences, spec: DataSpec, open_unscaled: Opener) -> Sequences:
    """Returns the catalog that `spec` names, with the statistics of all its streams."""
    top_level = None
    if spec.top_level is not None:
        top_level = TopLevel(spec.top_level, open_unscaled)

    def with_statistics(holder: Sequences) -> Sequences:
        streams = dict(holder.streams)
        problems: list[Problem] = []
        for name, stream in holder.streams.items():
            scope = stream.spec.normalize
            if not scope or not holder.ids:
                continue
            if top_level is None:
                statistics, unreadable = _of_own_part(holder, name, scope, spec)
            elif scope == "corpus":
                statistics, unreadable = _for_a_split(holder, name, spec, top_level)
            else:
                statistics, unreadable = _for_each_in_a_split(holder, name, spec, top_level)
            streams[name] = replace(stream, statistics=statistics)
            problems += unreadable
        if all(streams[name] is holder.streams[name] for name in streams):
            return holder
        return replace(holder, streams=streams, problems=[*holder.problems, *problems])

    pools = {name: with_statistics(pool) for name, pool in sequences.random.items()}
    return replace(with_statistics(sequences), random=pools)


def shared_out(whole: Sequences, corpora: Mapping[str | None, Sequences]) -> list[Sequences]:
    """Returns the corpora that make up `whole`, each with its rows of the statistics."""
    pools = {}
    for name, pool in whole.random.items():
        of_corpora = {key: x.random.get(name, Sequences.empty()) for key, x in corpora.items()}
        pools[name] = shared_out(pool, of_corpora)
    shares = []
    first_row = 0
    for number, (corpus, sequences) in enumerate(corpora.items()):
        stop_row = first_row + len(sequences.ids)
        streams = dict(sequences.streams)
        problems = list(sequences.problems)
        for name, stream in sequences.streams.items():
            if sequences.ids and (statistics := whole.streams[name].statistics):
                rows = np.arange(first_row, stop_row)
                streams[name] = replace(stream, statistics=statistics.take(rows))
                problems += _unreadable_in(whole, name, f"{corpus}/", sequences)
        random = dict(sequences.random)
        if sequences.ids:
            random = {name: pools[name][number] for name in random}
        shares.append(replace(sequences, streams=streams, random=random, problems=problems))
        first_row = stop_row
    return shares


def _unreadable_in(whole: Sequences, name: str, prefix: str, corpus: Sequences) -> list[Problem]:
    """Returns the problems that the scan of a stream has found in one of the corpora."""
    known = {problem.id for problem in corpus.problems if problem.stream == name}
    problems = []
    for problem in whole.problems:
        if problem.stream == name and problem.id and problem.id.startswith(prefix):
            problems.append(replace(problem, id=problem.id.removeprefix(prefix)))
    return [problem for problem in problems if problem.id not in known]


def _of_own_part(holder: Sequences, name: str, scope: str, spec: DataSpec) -> Measured:
    """Returns the statistics of the part that `spec` chooses."""
    if statistics := _standing(holder, name, scope, spec):
        return statistics, []
    if scope == "corpus":
        return measure_together(holder, name)
    return measure_each(holder, name)


def _standing(holder: Sequences, name: str, scope: str, spec: DataSpec) -> Statistics | None:
    """Returns the statistics that the stream has brought along, if they still hold."""
    statistics = holder.streams[name].statistics
    if statistics is None or statistics.scope != scope:
        return None
    is_smaller = _chooses_less(spec) or len(holder.ids) < statistics.measured_together
    if is_smaller and not statistics.is_borrowed:
        return None
    return statistics


def _chooses_less(spec: DataSpec) -> bool:
    """Returns whether a part is chosen, other than by the regions of a pack or index."""
    part = spec.part
    if part.regions and holds_regions(part.regions.paths):
        part = replace(part, regions=None)
    return part != PartSpec() or any(map(_chooses_less, filter(None, spec.corpora.values())))


def _holder_at_top_level(name: str, top_level: TopLevel) -> Sequences | None:
    try:
        return top_level.holder_of(name)
    except (ConfigError, DataError) as error:
        error.args = (
            f"{error}\ndata.{name}.normalize takes its statistics from the recipe's top level. "
            "Where that is not at hand, use a pack or an index of this split, which stores them.",
        )
        raise


def _for_a_split(holder: Sequences, name: str, spec: DataSpec, top_level: TopLevel) -> Measured:
    """Gives all sequences the top level's numbers, for `normalize: corpus`."""
    try:
        top_holder = _holder_at_top_level(name, top_level)
    except (ConfigError, DataError):
        stored = _standing(holder, name, "corpus", spec)
        if stored and stored.is_borrowed:
            return stored, []
        raise
    if top_holder is None:
        return _of_own_part(holder, name, "corpus", spec)
    shape = one_shape(holder, name)
    top_shape = one_shape(top_holder, name)
    if shape != top_shape and None not in (shape, top_shape):
        raise ConfigError(
            f"data.{name}.normalize is corpus, but its frames have the shape {shape} here and "
            f"{top_shape} at the recipe's top level, where they are measured: choose the "
            "same channels, or use normalize: sequence"
        )
    statistics, _ = _of_own_part(top_holder, name, "corpus", top_level.spec)
    return replace(statistics.first_for_all(len(holder.ids)), is_borrowed=True), []


def _for_each_in_a_split(
    holder: Sequences, name: str, spec: DataSpec, top_level: TopLevel
) -> Measured:
    """Gives the sequences that the top level has its numbers, and measures the others."""
    prefixes = top_level.shared_prefixes(name, spec)
    top_holder = _holder_at_top_level(name, top_level) if prefixes else None
    if top_holder is None:
        return _of_own_part(holder, name, "sequence", spec)
    brought = holder.streams[name].statistics
    standing = _standing(top_holder, name, "sequence", top_level.spec)
    if brought and standing and brought.scope == standing.scope:
        return replace(brought, is_borrowed=True), []  # both have opened the same pack or Corpus

    is_measured = np.zeros(len(top_holder.ids), bool)
    is_measured[chosen_spans(top_holder, name).owner] = True
    top_row_of = {}
    for row, sequence_id in enumerate(holder.ids):
        position = top_holder.position(sequence_id)
        if position is not None and is_measured[position] and sequence_id.startswith(prefixes):
            top_row_of[row] = position
    top_rows = np.array(list(top_row_of.values()), np.int64)
    shared, _ = moments_of_each(top_holder, name, top_rows)
    by_row = {row: moments for row, moments in zip(top_row_of, shared, strict=True) if len(moments)}

    all_rows = np.arange(len(holder.ids))
    other_rows = np.setdiff1d(all_rows, list(by_row))
    others, problems = moments_of_each(holder, name, other_rows)
    by_row.update(zip(other_rows.tolist(), others, strict=True))
    statistics = for_each(holder, name, [by_row[row] for row in all_rows.tolist()])
    return replace(statistics, is_borrowed=True), problems
