"""The way in: from a recipe's data keys to a catalog. Start reading at `open_catalog`.

`data` alone is treated as one corpus whose name is None, so one corpus and several take the same
steps.
"""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from seqchunk.catalog.classes import class_order, merged_classes, numbered_alike
from seqchunk.catalog.concat import concat
from seqchunk.catalog.joining import join, joined_by_id, listed_by_segment
from seqchunk.catalog.keys import DataSpec, Earlier, check_variables, naming_corpus, parse_regions
from seqchunk.catalog.kinds.base import AnyStream, ListedStream
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import NO_HOOKS, Hooks, list_stream, list_streams
from seqchunk.catalog.random import has_own_ids, with_pools
from seqchunk.catalog.regions import Narrowing, read_span_table
from seqchunk.catalog.selection import Listed, Selectable, chosen_ids
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import Problem, ProblemKind
from seqchunk.manifests.spec import parse_spec

logger = logging.getLogger("seqchunk")

Corpora = dict[str | None, Sequences]


def open_catalog(spec: DataSpec, hooks: Hooks = NO_HOOKS) -> Sequences:
    """Opens the data that a recipe names. It reads manifests and file headers, but no samples.

    The catalog holds its problems, which `Sequences.checked` raises.
    """
    return combine(spec, open_corpora(spec, hooks), hooks)


def open_corpora(spec: DataSpec, hooks: Hooks) -> Corpora:
    """Returns the catalog of each corpus by itself, in the order of their numbers."""
    specs: dict[str | None, DataSpec] = {None: spec}
    if spec.corpora:
        specs = {name: corpus for name, corpus in spec.corpora.items() if corpus}

    # Classes are fixed before any sequence is chosen, so that no selection changes a number.
    listed, classes = _list_corpora(specs, hooks, spec.earlier)

    # The keys beside `corpora` see all corpora at once, and name an id as `corpus/id`.
    allowed = {}
    if spec.corpora and spec.part.chooses_ids:
        selectable = (Selectable.of(listed[name]).within(str(name)) for name in listed)
        masks = chosen_ids(list(selectable), spec.part, spec.region_label)
        allowed = dict(zip(listed, masks, strict=True))

    # Select, join by id, open only the chosen rows, and narrow them to `regions` less `skip`.
    corpora = {}
    for name, corpus in specs.items():
        with naming_corpus(name):
            # Popping frees a corpus's manifests as soon as it is open.
            sequences = _open_chosen(corpus, listed.pop(name), allowed.get(name))
            is_selection = corpus.part.chooses_ids or name in allowed
            corpora[name] = _narrow(corpus, sequences, spec.earlier, is_selection)
    if not spec.corpora:
        return corpora

    corpora = numbered_alike(_narrow_together(spec, corpora), classes)
    names = [*spec.earlier.corpora, *spec.corpora]
    return {name: corpora.get(name, Sequences.empty()) for name in names}


def combine(spec: DataSpec, corpora: Corpora, hooks: Hooks) -> Sequences:
    """Lays the corpora end to end, and opens the random streams that they share."""
    if not spec.corpora:
        return _with_problem_if_empty(corpora[None])
    shared = list_streams(spec.data, hooks) if spec.data else []
    for stream in shared:
        stream.spec.disallow(
            "a stream beside corpora (give it in each corpus)", "same", "different"
        )
    sequences = concat({str(name): corpus for name, corpus in corpora.items()})
    return _with_problem_if_empty(with_pools(sequences, shared))


def _list_corpora(
    specs: dict[str | None, DataSpec], hooks: Hooks, earlier: Earlier
) -> tuple[dict[str | None, Listed], dict[str, list[str]]]:
    """Returns each corpus with its manifests read, and each stream's classes in all corpora."""
    listed: dict[str | None, Listed] = {}
    in_each: dict[tuple[str | None, str], list[str]] = {}
    in_all: dict[str, list[str]] = {}
    for name, spec in specs.items():
        if isinstance(spec.data, Sequences):
            listed[name] = spec.data
            continue
        with naming_corpus(name):
            streams = list_streams(spec.data, hooks)
            for stream in streams:
                stream_name = stream.spec.name
                classes = list(stream.classes)
                # The first corpus brings the classes of earlier sections; the others add theirs.
                if not listed and classes and not stream.spec.classes:
                    classes = classes_in_recipe(stream_name, classes, earlier)
                in_each[name, stream_name] = classes
                in_all[stream_name] = merged_classes([in_all.get(stream_name, ()), classes])
        listed[name] = streams

    def with_classes(name: str | None, stream: AnyStream) -> AnyStream:
        classes = in_each[name, stream.spec.name]
        # Labels can be numbered anew once they are open, but the columns of events cannot.
        if stream_kind(stream.spec).has_class_axis:
            classes = in_all[stream.spec.name]
        if stream.spec.classes or classes == list(stream.classes):
            return stream
        return list_stream(replace(stream.spec, classes=tuple(classes)))

    for name, corpus in listed.items():
        if isinstance(corpus, Sequences):
            continue
        with naming_corpus(name):
            streams = _with_values_for_segments([with_classes(name, stream) for stream in corpus])
            # A pack or index opens at once, and is then chosen from without listing its ids.
            listed[name] = join(streams) if _is_one_prepared_corpus(streams) else streams
    return listed, in_all


def classes_in_recipe(name: str, labels: Iterable[str], earlier: Earlier) -> list[str]:
    """Returns the classes of a stream that has these labels, and no `classes` key."""
    classes: list[str] = []
    for data in earlier.data:
        if isinstance(data, Mapping) and name in data:
            check_variables(f"an earlier section's data.{name}", data[name])
            spec = parse_spec(name, data[name])
            classes = class_order(list_stream(spec).classes, spec.classes, classes)
    return class_order(labels, earlier=classes)


def _classes_before_regions(spec: DataSpec, earlier: Earlier) -> list[str]:
    """Returns the classes that earlier sections have for the label of this one's regions."""
    label = spec.part.regions and spec.part.regions.label
    classes: list[str] = []
    for regions in earlier.regions:
        if label and isinstance(regions, Mapping) and regions.get("label") == label:
            check_variables("an earlier section's regions", regions)
            table = parse_regions(regions)
            labels = () if table.classes else read_span_table(table).labels
            classes = class_order(labels, table.classes, classes)
    return classes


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


def _open_chosen(spec: DataSpec, corpus: Listed, allowed: np.ndarray | None) -> Sequences:
    """Opens the sequences that a corpus's own keys choose, of those that are `allowed`."""
    if allowed is None and not spec.part.chooses_ids:
        return corpus if isinstance(corpus, Sequences) else join(corpus)
    selectable = Selectable.of(corpus)
    [is_chosen] = chosen_ids([selectable], spec.part, spec.region_label)
    if allowed is not None:
        is_chosen &= allowed
    if not isinstance(corpus, Sequences):
        return join(corpus, set(compress(selectable.ids, is_chosen)))

    # The pools that are joined by id shrink with the corpus.
    rows = np.flatnonzero(is_chosen)
    pools = dict(corpus.random)
    for name, pool in corpus.random.items():
        if not has_own_ids(pool.streams[name].spec):
            pools[name] = pool.take(rows)
    return replace(corpus.take(rows), random=pools)


def _narrow(
    spec: DataSpec, sequences: Sequences, earlier: Earlier, is_selection: bool
) -> Sequences:
    """Applies a corpus's own `regions` and `skip`."""
    narrowing = Narrowing(spec.part, {None: sequences}, _classes_before_regions(spec, earlier))
    sequences = narrowing.apply(sequences)
    narrowing.check_names({None: sequences}, is_selection)
    if not is_selection:
        return sequences
    # A selection is bound to leave rows that match no sequence.
    kept = [problem for problem in sequences.problems if problem.kind is not ProblemKind.UNUSED]
    return replace(sequences, problems=kept)


def _narrow_together(spec: DataSpec, corpora: Corpora) -> Corpora:
    """Applies the `regions` and `skip` beside `corpora`."""
    narrowing = Narrowing(spec.part, corpora, _classes_before_regions(spec, spec.earlier))
    narrowed = {}
    for name, sequences in corpora.items():
        with naming_corpus(name):
            narrowed[name] = narrowing.apply(sequences, name)
    sections = [spec, *filter(None, spec.corpora.values())]
    narrowing.check_names(narrowed, any(section.part.chooses_ids for section in sections))
    for name, sequences in narrowed.items():
        if _has_no_spans(sequences):
            logger.warning(
                "corpus %r gives no chunks: nothing is left after regions and skip", name
            )
    return narrowed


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
