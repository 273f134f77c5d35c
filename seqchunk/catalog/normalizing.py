"""Gives each stream with `normalize` its statistics. The step in batch/scaling.py applies them.

Note [Whose statistics]

Only the recipe's top level is measured, so that no split's data enters the numbers for training.
Take sequences a and b, of which the top level has the first 70%, and a split with the last 30% of
a, and all of c:

                 top level              the split
    corpus       70% of a and b         the same
    sequence     70% of a; 70% of b     70% of a; all of c

To know that, a split opens the top level too, whose scan is in the cache by then. A pack, an index
or a `Corpus` brings statistics along. They stand unless the top level chooses a smaller part.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.catalog.keys import DataSpec, PartSpec, parse_data
from seqchunk.catalog.kinds.registry import holds_regions
from seqchunk.catalog.measuring import (
    Measured,
    chosen_spans,
    for_all,
    for_each,
    measure_each,
    measure_together,
    moments_of_each,
    one_shape,
)
from seqchunk.catalog.statistics import Statistics
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.variables import check_variables
from seqchunk.errors import ConfigError, DataError, Problem
from seqchunk.manifests.spec import parse_spec
from seqchunk.storage.mapped import loaded

logger = logging.getLogger("seqchunk")

# Two streams that agree in these give an id the same frames.
_KEYS_OF_FRAMES = ("paths", "given", "root", "segments", "id_field", "field", "channel", "unit")

Opener = Callable[[DataSpec], Sequences]
"""A function that opens data, and measures nothing."""


def normalized(sequences: Sequences, spec: DataSpec, open_unscaled: Opener) -> Sequences:
    """Returns the catalog that `spec` names, with the statistics of all its streams."""
    top_level = None
    if spec.top_level is not None:
        top_level = _TopLevel(spec.top_level, open_unscaled)

    def with_statistics(holder: Sequences) -> Sequences:
        streams = dict(holder.streams)
        problems: list[Problem] = []
        for name, stream in holder.streams.items():
            if top_level and not stream.spec.normalize:
                _warn_if_forgotten(name, spec, top_level)
            if not stream.spec.normalize or not holder.ids:
                continue
            if top_level:
                statistics, unreadable = _of_a_split(holder, name, spec, top_level)
            else:
                statistics, unreadable = _own(holder, name, stream.spec.normalize, spec)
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


class _TopLevel:
    """A recipe's top level, which is parsed and opened only if a stream needs its numbers."""

    def __init__(self, written: Mapping[str, object], open_unscaled: Opener) -> None:
        self.written = written
        self._open_unscaled = open_unscaled

    @property
    def has_data(self) -> bool:
        return any(self.written.get(key) is not None for key in ("data", "corpora"))

    @property
    def corpora(self) -> dict[str, Mapping[str, object]]:
        """The keys of each corpus that has any, as written."""
        sections = self.written.get("corpora")
        if not isinstance(sections, Mapping):
            return {}
        return {str(name): keys for name, keys in sections.items() if isinstance(keys, Mapping)}

    @cached_property
    def spec(self) -> DataSpec:
        for key, value in self.written.items():
            check_variables(key, value)
        return parse_data(self.written)

    @property
    def chooses_less(self) -> bool:
        with suppress(ConfigError):  # a variable that only the top level needs may not be set
            return _chooses_less(self.spec)
        return False

    @cached_property
    def _sequences(self) -> Sequences:
        return self._open_unscaled(self.spec).checked()

    def holder_of(self, name: str) -> Sequences | None:
        """Returns the catalog or pool that has a stream, or None if the top level lacks it."""
        try:
            holder = self._sequences.random.get(name, self._sequences)
        except (ConfigError, DataError) as error:
            error.args = (
                f"{error}\nThe recipe's top level names that, and data.{name}.normalize takes its "
                "statistics from there. Where that data is not at hand, use a pack or an index of "
                "this split, which stores them.",
            )
            raise
        return holder if name in holder.streams else None


def _warn_if_forgotten(name: str, spec: DataSpec, top_level: _TopLevel) -> None:
    """Warns of a stream that is scaled for training, and whose keys here do not speak of that."""
    here = _written_keys(name, spec.data, *(x.data for x in spec.corpora.values() if x))
    of_corpora = (section.get("data") for section in top_level.corpora.values())
    scope = _written_keys(name, top_level.written.get("data"), *of_corpora).get("normalize")
    if scope and "normalize" not in here:
        logger.warning(
            "stream %r is not scaled, though it is at the recipe's top level: give it "
            "`normalize: %s` here too, or `normalize: null` if that is meant",
            name,
            scope,
        )


def _written_keys(name: str, *written: object) -> Mapping[str, object]:
    """Returns a stream's keys in the first of these values of `data` that has any."""
    for data in written:
        if isinstance(data, Mapping) and isinstance(data.get(name), Mapping):
            return data[name]
    return {}


def _own(holder: Sequences, name: str, scope: str, spec: DataSpec) -> Measured:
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
    if _chooses_less(spec) and not statistics.is_borrowed:
        return None
    return statistics


def _chooses_less(spec: DataSpec) -> bool:
    """Returns whether a part is chosen, other than by the regions of a pack or index."""
    part = spec.part
    if part.regions and holds_regions(part.regions.paths):
        part = replace(part, regions=None)
    return part != PartSpec() or any(map(_chooses_less, filter(None, spec.corpora.values())))


def _of_a_split(holder: Sequences, name: str, spec: DataSpec, top_level: _TopLevel) -> Measured:
    stream = holder.streams[name]
    scope = str(stream.spec.normalize)
    brought = stream.statistics
    if brought and brought.is_borrowed and brought.scope == scope and not top_level.chooses_less:
        return brought, []
    if scope == "sequence":
        return _of_shared_sequences(holder, name, spec, top_level)
    if not top_level.has_data:
        raise ConfigError(
            f"data.{name}.normalize is corpus, which is measured on the recipe's top level, but "
            "only its splits have data: move the data for training to the top level"
        )
    lender = top_level.holder_of(name)
    if lender is None:
        return _own(holder, name, scope, spec)
    statistics, _ = _own(lender, name, scope, top_level.spec)
    shape = one_shape(holder, name)
    lenders_shape = one_shape(lender, name)
    if shape != lenders_shape and None not in (shape, lenders_shape):
        raise ConfigError(
            f"data.{name}.normalize is corpus, but its frames have the shape {shape} here and "
            f"{lenders_shape} at the recipe's top level, where they are measured: choose the "
            "same channels, or use normalize: sequence"
        )
    first = statistics.take(np.zeros(1, np.int64)).compact()
    lent = for_all(loaded(first.mean), loaded(first.deviation), len(holder.ids))
    return replace(lent, is_borrowed=True), []


def _of_shared_sequences(
    holder: Sequences, name: str, spec: DataSpec, top_level: _TopLevel
) -> Measured:
    """Gives the sequences that the top level has its numbers, and measures the others."""
    prefixes = _prefixes_read_alike(name, spec, top_level)
    lender = top_level.holder_of(name) if prefixes else None
    if lender is None:
        return _own(holder, name, "sequence", spec)
    brought = holder.streams[name].statistics
    standing = _standing(lender, name, "sequence", top_level.spec)
    if brought and standing and brought.scope == standing.scope:
        return replace(brought, is_borrowed=True), []  # both have opened the same pack or Corpus

    is_measured = np.zeros(len(lender.ids), bool)
    is_measured[chosen_spans(lender, name).owner] = True
    lenders_row = {}
    for row, sequence_id in enumerate(holder.ids):
        position = lender.position(sequence_id)
        if position is not None and is_measured[position] and sequence_id.startswith(prefixes):
            lenders_row[row] = position
    lent, _ = moments_of_each(lender, name, np.array(list(lenders_row.values()), np.int64))
    by_row = {row: moments for row, moments in zip(lenders_row, lent, strict=True) if len(moments)}

    all_rows = np.arange(len(holder.ids))
    other_rows = np.setdiff1d(all_rows, list(by_row))
    others, problems = moments_of_each(holder, name, other_rows)
    by_row.update(zip(other_rows.tolist(), others, strict=True))
    statistics = for_each(holder, name, [by_row[row] for row in all_rows.tolist()])
    return replace(statistics, is_borrowed=True), problems


def _prefixes_read_alike(name: str, spec: DataSpec, top_level: _TopLevel) -> tuple[str, ...]:
    """Returns how the ids begin that mean the same frames here and at the top level.

    Two folders may well have files of one name, so the stream must read the same in both.
    """
    prefixes = []
    if _is_read_alike(name, spec.data, top_level.written.get("data")):
        prefixes.append("")
    for corpus, top_section in top_level.corpora.items():
        section = spec.corpora.get(corpus)
        if section and _is_read_alike(name, section.data, top_section.get("data")):
            prefixes.append(f"{corpus}/")
    return tuple(prefixes)


def _is_read_alike(name: str, data: object, other: object) -> bool:
    if not isinstance(data, Mapping) or not isinstance(other, Mapping):
        return data is not None and data is other
    if name not in data or name not in other:
        return False
    with suppress(ConfigError):  # the other may name a variable that is not set
        specs = [parse_spec(name, keys[name]) for keys in (data, other)]
        return all(getattr(specs[0], key) == getattr(specs[1], key) for key in _KEYS_OF_FRAMES)
    return False
