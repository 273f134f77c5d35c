"""Gathers the classes that a stream has in the other sections and corpora of its recipe.

The rules that number them are in classes.py. This module reads the tables that those rules need.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from seqchunk.catalog.classes import class_order, merged_classes
from seqchunk.catalog.keys import DataSpec, Earlier, check_variables, naming_corpus, parse_regions
from seqchunk.catalog.kinds.base import AnyStream
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import list_stream
from seqchunk.catalog.regions import read_span_table
from seqchunk.catalog.selection import Listed
from seqchunk.manifests.spec import parse_spec

ClassesByStream = dict[str, list[str]]


def with_recipe_classes(
    listed: dict[str | None, Listed], earlier: Earlier
) -> tuple[dict[str | None, Listed], ClassesByStream]:
    """Gives each stream the classes that it has within the whole recipe.

    Returns the corpora, and the classes of each stream in all of them together.
    """
    unopened = {name: streams for name, streams in listed.items() if isinstance(streams, list)}
    first_name = next(iter(listed), None)
    in_corpus: dict[str | None, ClassesByStream] = {}
    in_all: ClassesByStream = {}
    for name, streams in unopened.items():
        # The first corpus brings the classes of earlier sections, and the others add theirs.
        with naming_corpus(name):
            in_corpus[name] = _classes_of(streams, earlier if name == first_name else None)
        for stream_name, classes in in_corpus[name].items():
            in_all[stream_name] = merged_classes([in_all.get(stream_name, ()), classes])

    renumbered = dict(listed)
    for name, streams in unopened.items():
        with naming_corpus(name):
            renumbered[name] = [_relisted(stream, in_corpus[name], in_all) for stream in streams]
    return renumbered, in_all


def _classes_of(streams: list[AnyStream], earlier: Earlier | None) -> ClassesByStream:
    by_stream = {}
    for stream in streams:
        classes = list(stream.classes)
        if earlier is not None and classes and not stream.spec.classes:
            classes = classes_in_recipe(stream.spec.name, classes, earlier)
        by_stream[stream.spec.name] = classes
    return by_stream


def _relisted(stream: AnyStream, in_corpus: ClassesByStream, in_all: ClassesByStream) -> AnyStream:
    """Lists a stream again if it has other classes within the recipe than by itself."""
    classes = in_corpus[stream.spec.name]
    # Labels can be numbered anew once they are open, but the columns of events cannot.
    if stream_kind(stream.spec).has_class_axis:
        classes = in_all[stream.spec.name]
    if stream.spec.classes or classes == list(stream.classes):
        return stream
    return list_stream(replace(stream.spec, classes=tuple(classes)))


def classes_in_recipe(name: str, labels: Iterable[str], earlier: Earlier) -> list[str]:
    """Returns the classes of a stream that has these labels, and no `classes` key."""
    classes: list[str] = []
    for data in earlier.data:
        if isinstance(data, Mapping) and name in data:
            check_variables(f"an earlier section's data.{name}", data[name])
            spec = parse_spec(name, data[name])
            classes = class_order(list_stream(spec).classes, spec.classes, classes)
    return class_order(labels, earlier=classes)


def classes_before_regions(spec: DataSpec, earlier: Earlier) -> list[str]:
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
