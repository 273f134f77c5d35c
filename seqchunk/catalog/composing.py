"""From `data` or `corpora`, and the part that is chosen of them, to sequences."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from seqchunk.catalog.classes import Numbering, merged_classes, numbered_alike
from seqchunk.catalog.concat import concat, corpus_names
from seqchunk.catalog.joining import join
from seqchunk.catalog.keys import PART_KEYS, PartSpec, SpanTable, parse_part
from seqchunk.catalog.kinds.base import Follower, Listing
from seqchunk.catalog.narrowing import Narrowing, read_table
from seqchunk.catalog.opening import Edit, list_stream, list_streams
from seqchunk.catalog.random import has_own_ids, with_random
from seqchunk.catalog.recordings import reaching_segments
from seqchunk.catalog.selection import STORED_TYPES, Names, joined_listings, wanted
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, show, suggest
from seqchunk.manifests.spec import StreamSpec, parse_spec
from seqchunk.storage.strings import Strings

logger = logging.getLogger("seqchunk")

DATA_KEYS = ("data", "corpora", *PART_KEYS)
Listed = Sequences | list[Listing | Follower]


@dataclass(frozen=True)
class DataSpec:
    data: Any
    """Each stream's keys, or sequences that are open already. Beside `corpora`, random streams."""
    part: PartSpec
    corpora: Mapping[str, "DataSpec | None"] = field(default_factory=dict)
    """One that is None only keeps its number."""

    @property
    def region_label(self) -> str | None:
        labels = [self.part.regions.label if self.part.regions else None]
        labels += self.data.columns_of_regions if isinstance(self.data, Sequences) else []
        labels += [each.region_label for each in self.corpora.values() if each]
        return next(filter(None, labels), None)


def parse_data(given: Mapping[str, Any]) -> DataSpec:
    """Reads `DATA_KEYS`, and no file."""
    if given.get("corpora") is None:
        return DataSpec(given.get("data"), parse_part(given))
    if given.get("data") is not None and not is_all_random(given["data"]):
        raise ConfigError(
            "corpora stands in place of data: beside it, data may hold only streams with role: "
            "random, which all corpora then draw from"
        )
    corpora: dict[str, DataSpec | None] = {}
    names = corpus_names("corpora", given["corpora"])
    for name, section in zip(names, given["corpora"].values(), strict=True):
        with _naming(name):
            corpora[name] = None if section is None else _parse_corpus(section)
    if not any(corpora.values()):
        raise ConfigError(f"corpora gives no data for any of {show(names)}")
    return DataSpec(given.get("data"), parse_part(given), corpora)


def is_all_random(data: object) -> bool:
    streams = data.values() if isinstance(data, Mapping) else [None]
    return all(isinstance(each, Mapping) and each.get("role") == "random" for each in streams)


def _parse_corpus(section: object) -> DataSpec:
    if not isinstance(section, Mapping) or section.get("data") is None:
        raise ConfigError(f"it needs data, as in {{data: {{audio: folder}}}}, got {show(section)}")
    known = ["data", *PART_KEYS]
    for key in section:
        if key not in known:
            raise ConfigError(f"it has the unknown key {show(key)}; {suggest(key, known)}")
    return parse_data(section)


@contextmanager
def _naming(corpus: str) -> Iterator[None]:
    try:
        yield
    except (ConfigError, DataError) as error:
        error.args = (f"corpus {corpus!r}: {error}",)
        raise


def open_data(
    spec: DataSpec, edit: Edit | None = None, numbering: Numbering | None = None
) -> Sequences:
    """The sequences with their problems, which `checked` raises."""
    numbering = numbering or Numbering()
    if spec.corpora:
        found = combined(spec, open_corpora(spec, edit, numbering), edit)
    else:
        listed = _listed(spec.data, edit, numbering)
        found = _unless_empty(_opened(spec, listed, numbering))
    return found


def combined(spec: DataSpec, corpora: Mapping[str, Sequences], edit: Edit | None) -> Sequences:
    """What `open_corpora` gave, end to end, with the random streams that they share."""
    shared = list_streams(spec.data, edit) if spec.data else []
    for each in shared:
        each.spec.disallow("a stream beside corpora (give it in each corpus)", "same", "different")
    return _unless_empty(with_random(concat(corpora), shared))


def open_corpora(spec: DataSpec, edit: Edit | None, numbering: Numbering) -> dict[str, Sequences]:
    """Each corpus as far as it is chosen, by its own keys and those beside `corpora`."""
    specs = {name: each for name, each in spec.corpora.items() if each}
    listed: dict[str, Listed] = {}
    for name, each in specs.items():
        with _naming(name):
            listed[name] = _listed(
                each.data, edit, numbering.for_later_corpora() if listed else numbering
            )
    classes = _classes_of_all(list(listed.values()))
    of_all = _wanted_of_each(spec, listed)

    corpora = {}
    for name, each in specs.items():
        with _naming(name):
            streams = _with_all_events(listed[name], each.data, classes)
            corpora[name] = _opened(each, streams, numbering, of_all.get(name))
    narrowing = Narrowing(spec.part, corpora, _region_classes(spec, numbering))
    for name in specs:
        with _naming(name):
            corpora[name] = narrowing.apply(corpora[name], name)
    narrowing.check_names(corpora, any(x.part.chooses_ids for x in (spec, *specs.values())))
    for name in filter(lambda name: _has_no_spans(corpora[name]), specs):
        logger.warning("corpus %r gives no chunks: nothing is left after regions and skip", name)
    corpora = numbered_alike(corpora, classes)
    return {
        name: corpora.get(name, Sequences(Strings.of([])))
        for name in numbering.of_corpora(spec.corpora)
    }


def _listed(data: Any, edit: Edit | None, numbering: Numbering) -> Listed:
    if isinstance(data, Sequences):
        return data
    streams = reaching_segments([_renumbered(each, numbering) for each in list_streams(data, edit)])
    # A pack or index opens at once, and is then chosen from without listing its ids.
    return join(streams) if _is_one_stored_corpus(streams) else streams


def _is_one_stored_corpus(streams: list[Listing | Follower]) -> bool:
    if any(each.spec.type not in STORED_TYPES for each in streams if not has_own_ids(each.spec)):
        return False
    tables = [each.table for each in joined_listings(streams)]
    return all(table.ids == tables[0].ids for table in tables)


def _wanted_of_each(spec: DataSpec, listed: dict[str, Listed]) -> dict[str, np.ndarray]:
    """By the keys beside `corpora`, which name ids as `corpus/id`."""
    if not spec.part.chooses_ids:
        return {}
    names = [Names.of(each).within(name) for name, each in listed.items()]
    return dict(zip(listed, wanted(names, spec.part, spec.region_label), strict=True))


def _opened(
    spec: DataSpec, listed: Listed, numbering: Numbering, allowed: np.ndarray | None = None
) -> Sequences:
    """`allowed` marks the ids that the keys beside `corpora` choose."""
    is_selection = spec.part.chooses_ids or allowed is not None
    if is_selection:
        sequences = _chosen(spec, listed, allowed)
    else:
        sequences = listed if isinstance(listed, Sequences) else join(listed)
    narrowing = Narrowing(spec.part, {None: sequences}, _region_classes(spec, numbering))
    sequences = narrowing.apply(sequences)
    narrowing.check_names({None: sequences}, is_selection)
    if not is_selection:
        return sequences
    # Rows that match no sequence are what a selection is expected to leave.
    kept = [problem for problem in sequences.problems if problem.kind is not ProblemKind.UNUSED]
    return replace(sequences, problems=kept)


def _chosen(spec: DataSpec, listed: Listed, allowed: np.ndarray | None) -> Sequences:
    names = Names.of(listed)
    (chosen,) = wanted([names], spec.part, spec.region_label)
    if allowed is not None:
        chosen &= allowed
    if not isinstance(listed, Sequences):
        return join(listed, set(compress(names.ids, chosen)))
    rows = np.flatnonzero(chosen)
    random = {
        name: pool if has_own_ids(pool.streams[name].spec) else pool.take(rows)
        for name, pool in listed.random.items()
    }
    return replace(listed.take(rows), random=random)


def _has_no_spans(sequences: Sequences) -> bool:
    return bool(sequences.ids) and sequences.regions is not None and not len(sequences.regions)


def _unless_empty(sequences: Sequences) -> Sequences:
    if not sequences.ids and not sequences.problems:
        text = "nothing is left after select and exclude: choose more"
    elif not _has_no_spans(sequences):
        return sequences
    elif broken := sequences.broken():
        text = f"{next(iter(broken.values()))[0]}\nNothing else is left after regions and skip."
    else:
        text = (
            "nothing is left after regions and skip: skip less, or list regions of these "
            f"sequences (such as {sequences.ids[0]!r})"
        )
    return replace(sequences, problems=[*sequences.problems, Problem(ProblemKind.TABLE, text)])


def _region_classes(spec: DataSpec, numbering: Numbering) -> list[str]:
    if spec.part.regions and spec.part.regions.label:
        return numbering.before_regions(spec.part.regions.label)
    return []


def read_labels(table: StreamSpec | SpanTable) -> Sequence[str]:
    """Returns the labels that a stream or `regions` has in its table, for a `Numbering`."""
    if isinstance(table, SpanTable):
        return read_table(table).table.entries
    return list_stream(table).classes


def _renumbered(stream: Listing | Follower, numbering: Numbering) -> Listing | Follower:
    if stream.spec.classes or not stream.classes:
        return stream
    classes = numbering.of_stream(stream.spec.name, stream.classes)
    if classes == list(stream.classes):
        return stream
    return list_stream(replace(stream.spec, classes=tuple(classes)))


def _classes_of_all(corpora: list[Listed]) -> dict[str, list[str]]:
    """For each stream with classes. They do not depend on what is chosen."""
    found: dict[str, list[Sequence[str]]] = {}
    for listed in corpora:
        for each in [] if isinstance(listed, Sequences) else listed:
            found.setdefault(each.spec.name, []).append(each.classes)
    return {name: merged_classes(each) for name, each in found.items()}


def _with_all_events(listed: Listed, data: Any, classes: dict[str, list[str]]) -> Listed:
    """A class of events has the same column in every corpus, unless the recipe names them."""

    def with_all(stream: Listing | Follower) -> Listing | Follower:
        name = stream.spec.name
        if stream.spec.type != "events" or list(stream.classes) == classes[name]:
            return stream
        spec = parse_spec(name, data[name])
        return stream if spec.classes else list_stream(replace(spec, classes=tuple(classes[name])))

    return listed if isinstance(listed, Sequences) else list(map(with_all, listed))
