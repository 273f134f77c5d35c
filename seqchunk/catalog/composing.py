"""The way in: from a recipe's data keys to a catalog. Start reading at `open_catalog`.

`data` alone is treated as one corpus whose name is None, so one corpus and several take the same
steps. Each step works on all corpora, since the keys beside `corpora` concern them all.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeAlias, TypeVar

import numpy as np

from seqchunk.catalog.classes import Numbering, merged_classes, numbered_alike
from seqchunk.catalog.concat import concat
from seqchunk.catalog.joining import join, joined_by_id, listed_by_segment
from seqchunk.catalog.keys import DataSpec, SpanTable, naming_corpus
from seqchunk.catalog.kinds.base import AnyStream, ListedStream
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import NO_HOOKS, Hooks, list_stream, list_streams
from seqchunk.catalog.random import has_own_ids, with_pools
from seqchunk.catalog.regions import Narrowing, read_span_table
from seqchunk.catalog.selection import Candidates, chosen_ids
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import Problem, ProblemKind
from seqchunk.manifests.spec import StreamSpec

logger = logging.getLogger("seqchunk")

Before = TypeVar("Before")
After = TypeVar("After")

Listed: TypeAlias = list[AnyStream] | Sequences
"""A corpus whose ids are known: its streams' manifests, or a catalog that is open already."""


@dataclass(frozen=True)
class OpenedData:
    """The result of opening `data` or `corpora`."""

    sequences: Sequences
    """The catalog of all the data. It holds its problems, which `Sequences.checked` raises."""
    corpora: dict[str, Sequences]
    """The catalog of each of `corpora` by itself, in the order of their numbers."""


def open_catalog(
    spec: DataSpec, hooks: Hooks = NO_HOOKS, numbering: Numbering | None = None
) -> OpenedData:
    """Opens the data that a recipe names. It reads manifests and file headers, but no samples.

    Args:
        spec: The parsed keys.
        hooks: How a command changes the reading of manifests and headers.
        numbering: What the rest of the recipe says about the numbers of classes.
    """
    numbering = numbering or Numbering()

    # Detect each stream's reader and kind, and read its manifest.
    listed = _for_each(_corpus_specs(spec), lambda _, corpus: _list_corpus(corpus, hooks))
    # Classes are fixed before any sequence is chosen, so that no selection changes a number.
    listed, classes = _with_recipe_classes(listed, numbering)
    listed = _for_each(listed, lambda _, corpus: _ready_to_join(corpus))

    # Select by id and label, join the streams by id, and open only the chosen rows.
    chosen = _select(spec, listed)
    corpora = _for_each(listed, lambda name, corpus: _open(corpus, chosen.get(name)))

    # Narrow each sequence to its `regions`, less what `skip` names.
    corpora = _narrow(spec, corpora, numbering)

    corpora = numbered_alike(corpora, classes)
    return _concatenate(spec, corpora, hooks, numbering)


def _corpus_specs(spec: DataSpec) -> dict[str | None, DataSpec]:
    """Returns the spec of each corpus that has data."""
    if not spec.corpora:
        return {None: spec}
    return {name: corpus for name, corpus in spec.corpora.items() if corpus}


def _for_each(
    corpora: Mapping[str | None, Before], step: Callable[[str | None, Before], After]
) -> dict[str | None, After]:
    """Applies a step to each corpus and its name. An error then says which corpus it concerns."""
    results = {}
    for name, corpus in corpora.items():
        with naming_corpus(name):
            results[name] = step(name, corpus)
    return results


def _list_corpus(spec: DataSpec, hooks: Hooks) -> Listed:
    if isinstance(spec.data, Sequences):
        return spec.data
    return list_streams(spec.data, hooks)


def read_labels(table: StreamSpec | SpanTable) -> Sequence[str]:
    """Returns the labels in the table of a stream or of `regions`, for a `Numbering`."""
    if isinstance(table, SpanTable):
        return read_span_table(table).labels
    return list_stream(table).classes


def _with_recipe_classes(
    listed: dict[str | None, Listed], numbering: Numbering
) -> tuple[dict[str | None, Listed], dict[str, list[str]]]:
    """Gives each stream the classes that it has within the whole recipe.

    Returns the corpora, and by the name of each stream its classes in all of them together.
    """
    first = next(iter(listed))

    def classes_by_stream(name: str | None, corpus: Listed) -> dict[str, list[str]]:
        if isinstance(corpus, Sequences):
            return {}
        rules = numbering if name == first else numbering.for_later_corpora()
        return {stream.spec.name: rules.of_listed(stream.spec, stream.classes) for stream in corpus}

    in_each = _for_each(listed, classes_by_stream)
    in_all: dict[str, list[str]] = {}
    for by_stream in in_each.values():
        for stream_name, classes in by_stream.items():
            in_all[stream_name] = merged_classes([in_all.get(stream_name, ()), classes])

    def renumber(name: str | None, corpus: Listed) -> Listed:
        if isinstance(corpus, Sequences):
            return corpus
        return [_with_classes(stream, in_each[name], in_all) for stream in corpus]

    return _for_each(listed, renumber), in_all


def _with_classes(
    stream: AnyStream, in_corpus: dict[str, list[str]], in_all: dict[str, list[str]]
) -> AnyStream:
    """Lists a stream again if it has other classes within the recipe than by itself."""
    spec = stream.spec
    # Labels can be numbered anew once they are open, but the columns of events cannot.
    classes = in_all[spec.name] if stream_kind(spec).has_class_axis else in_corpus[spec.name]
    if spec.classes or classes == list(stream.classes):
        return stream
    return list_stream(replace(spec, classes=tuple(classes)))


def _ready_to_join(corpus: Listed) -> Listed:
    """Returns the corpus in the form that a selection looks at."""
    if isinstance(corpus, Sequences):
        return corpus
    streams = _with_values_for_segments(corpus)
    # A pack or index opens at once, and is then chosen from without listing its ids.
    if _is_one_prepared_corpus(streams):
        return join(streams)
    return streams


def _with_values_for_segments(streams: list[AnyStream]) -> list[AnyStream]:
    """Returns the streams, in which a recording's label or number reaches each of its segments."""
    segmented = next((stream for stream in joined_by_id(streams) if stream.recordings), None)
    if segmented is None:
        return streams
    relisted = []
    for stream in streams:
        if isinstance(stream, ListedStream) and stream_kind(stream.spec).is_per_sequence:
            stream = listed_by_segment(stream, segmented)
        relisted.append(stream)
    return relisted


def _is_one_prepared_corpus(streams: list[AnyStream]) -> bool:
    """Returns whether all joined streams come from a pack or index, and have the same ids."""
    for stream in streams:
        if not has_own_ids(stream.spec) and not stream_kind(stream.spec).is_prepared:
            return False
    id_columns = [stream.manifest.ids for stream in joined_by_id(streams)]
    return all(ids == id_columns[0] for ids in id_columns)


@dataclass(frozen=True)
class _Chosen:
    """The ids of a corpus, and for each whether it is chosen."""

    ids: Sequence[str]
    mask: np.ndarray


def _select(spec: DataSpec, listed: dict[str | None, Listed]) -> dict[str | None, _Chosen]:
    """Returns what is chosen of each corpus to which a `select` or an `exclude` applies."""
    specs = _corpus_specs(spec)
    candidates = {}
    for name, corpus in listed.items():
        if spec.part.chooses_ids or specs[name].part.chooses_ids:
            candidates[name] = Candidates.of(corpus)

    # The keys beside `corpora` see all corpora at once, and name an id as `corpus/id`.
    allowed = {}
    if spec.corpora and spec.part.chooses_ids:
        prefixed = [corpus.within(str(name)) for name, corpus in candidates.items()]
        masks = chosen_ids(prefixed, spec.part, spec.region_label)
        allowed = dict(zip(candidates, masks, strict=True))

    def choose(name: str | None, corpus: Candidates) -> _Chosen:
        [mask] = chosen_ids([corpus], specs[name].part, specs[name].region_label)
        if name in allowed:
            mask &= allowed[name]
        return _Chosen(corpus.ids, mask)

    return _for_each(candidates, choose)


def _open(corpus: Listed, chosen: _Chosen | None) -> Sequences:
    """Returns the catalog of the chosen sequences, or of all if there is no selection."""
    if isinstance(corpus, Sequences):
        return _take_chosen(corpus, chosen)
    if chosen is None:
        return join(corpus)
    return join(corpus, set(compress(chosen.ids, chosen.mask)))


def _take_chosen(sequences: Sequences, chosen: _Chosen | None) -> Sequences:
    """Narrows an open catalog, and with it the pools that are joined to it by id."""
    if chosen is None:
        return sequences
    rows = np.flatnonzero(chosen.mask)
    pools = dict(sequences.random)
    for name, pool in sequences.random.items():
        if not has_own_ids(pool.streams[name].spec):
            pools[name] = pool.take(rows)
    return replace(sequences.take(rows), random=pools)


def _narrow(
    spec: DataSpec, corpora: dict[str | None, Sequences], numbering: Numbering
) -> dict[str | None, Sequences]:
    """Applies the `regions` and `skip` of each corpus, and then those beside `corpora`."""
    specs = _corpus_specs(spec)

    def narrow_alone(name: str | None, sequences: Sequences) -> Sequences:
        is_selection = spec.part.chooses_ids or specs[name].part.chooses_ids
        narrowing = _narrowing(specs[name], {None: sequences}, numbering)
        sequences = narrowing.apply(sequences)
        narrowing.check_names({None: sequences}, is_selection)
        if is_selection:
            return _without_unused_rows(sequences)
        return sequences

    corpora = _for_each(corpora, narrow_alone)
    if not spec.corpora:
        return corpora
    shared = _narrowing(spec, corpora, numbering)
    corpora = _for_each(corpora, lambda name, sequences: shared.apply(sequences, name))
    any_selection = any(corpus.part.chooses_ids for corpus in (spec, *specs.values()))
    shared.check_names(corpora, any_selection)
    for name, sequences in corpora.items():
        if _has_no_spans(sequences):
            logger.warning(
                "corpus %r gives no chunks: nothing is left after regions and skip", name
            )
    return corpora


def _narrowing(
    spec: DataSpec, corpora: dict[str | None, Sequences], numbering: Numbering
) -> Narrowing:
    regions = spec.part.regions
    earlier_classes = []
    if regions and regions.label:
        earlier_classes = numbering.before_regions(regions.label)
    return Narrowing(spec.part, corpora, earlier_classes)


def _without_unused_rows(sequences: Sequences) -> Sequences:
    """Drops the problems about rows that match no sequence, which a selection is bound to leave."""
    kept = [problem for problem in sequences.problems if problem.kind is not ProblemKind.UNUSED]
    return replace(sequences, problems=kept)


def _concatenate(
    spec: DataSpec, corpora: dict[str | None, Sequences], hooks: Hooks, numbering: Numbering
) -> OpenedData:
    """Lays the corpora end to end, and opens the random streams that they share."""
    if not spec.corpora:
        return OpenedData(_with_problem_if_empty(corpora[None]), {})
    names = numbering.of_corpora(spec.corpora)
    in_order = {name: corpora.get(name, Sequences.empty()) for name in names}
    shared = list_streams(spec.data, hooks) if spec.data else []
    for stream in shared:
        stream.spec.disallow(
            "a stream beside corpora (give it in each corpus)", "same", "different"
        )
    sequences = with_pools(concat(in_order), shared)
    return OpenedData(_with_problem_if_empty(sequences), in_order)


def _has_no_spans(sequences: Sequences) -> bool:
    """Returns whether there are sequences, but no region in any of them."""
    return bool(sequences.ids) and sequences.regions is not None and not len(sequences.regions)


def _with_problem_if_empty(sequences: Sequences) -> Sequences:
    """Adds a problem that says why, if there is nothing to cut chunks from."""
    if not sequences.ids and not sequences.problems:
        text = "nothing is left after select and exclude: choose more"
    elif not _has_no_spans(sequences):
        return sequences
    elif broken := sequences.broken():
        first_problem = next(iter(broken.values()))[0]
        text = f"{first_problem}\nNothing else is left after regions and skip."
    else:
        text = (
            "nothing is left after regions and skip: skip less, or list regions of these "
            f"sequences (such as {sequences.ids[0]!r})"
        )
    return replace(sequences, problems=[*sequences.problems, Problem(ProblemKind.TABLE, text)])
