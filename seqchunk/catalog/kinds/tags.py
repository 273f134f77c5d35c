"""The kind `tags`: any number of classes for each sequence."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from seqchunk.catalog.classes import (
    NO_CLASS,
    class_numbers,
    class_order,
    distinct_texts,
    unknown_class,
)
from seqchunk.catalog.kinds.base import Kind, ListedStream, OpenedStream
from seqchunk.catalog.kinds.labels import with_names_of_table
from seqchunk.catalog.spelling import check_no_spaces_between_tags
from seqchunk.catalog.tags import Tags
from seqchunk.errors import ConfigError, Unreadable
from seqchunk.manifests.listed_classes import ListedClasses
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.spec import TABLE_KEYS, StreamSpec
from seqchunk.manifests.tag_cells import TagParser


def _list_tags(spec: StreamSpec, manifest: Manifest) -> ListedStream:
    if manifest.ids_are_paths:
        raise ConfigError(
            f"data.{spec.name} has type: tags, but {manifest.path} names files, and no table of "
            "tags: name the table, or to take them from a column of tables, set field"
        )
    spec, aliases = with_names_of_table(spec, manifest)
    tags, faults = _number_tags(spec, manifest.entries, aliases)
    manifest = replace(manifest, entries=[]).with_wrong_entries(faults)
    opened = OpenedStream(tags)
    return ListedStream(spec, manifest, opened.take, tags.classes or (), aliases=aliases)


def _number_tags(
    spec: StreamSpec, entries: Sequence[str], aliases: dict[str, str]
) -> tuple[Tags, dict[int, str]]:
    """Returns the tags in these entries, and what is wrong with each row that is unfit."""
    if spec.role != "whole":
        spec.disallow("tags", "role")
    listed = spec.classes or ListedClasses(())
    cells, cell_of_row = distinct_texts(entries)
    written, faults = _written_tags(cells, listed)
    written = replace(written, values=cell_of_row, aliases=aliases, merged=listed.merged)
    tags = written
    names = written.classes or []
    if not listed and any(" " in name for name in names):
        check_no_spaces_between_tags(f"data.{spec.name}", cells)
    if listed and (listed.merged or len(names) > len(listed)):
        new_numbers = class_numbers(names, listed)
        tags = replace(written.with_numbers(new_numbers, list(listed)), written=written)
        cell_of_tag = np.repeat(np.arange(len(cells)), written.counts[:])
        for place in np.flatnonzero(new_numbers[written.numbers[:]] == NO_CLASS).tolist():
            cell = int(cell_of_tag[place])
            if cell not in faults:
                faults[cell] = unknown_class(names[written.numbers[place]], listed, "tag")
    unfit_rows = np.flatnonzero(np.isin(cell_of_row, list(faults))).tolist()
    return tags, {row: faults[cell_of_row[row]] for row in unfit_rows}


def _written_tags(cells: Sequence[str], listed: ListedClasses) -> tuple[Tags, dict[int, str]]:
    """Returns the cells with a class for each tag, listed or not, and the faults of the cells."""
    parser = TagParser(listed.labels)
    place_of: dict[str, int] = defaultdict(count().__next__)
    places = array("q")
    counts = np.zeros(len(cells), np.int64)
    faults = {}
    for number, cell in enumerate(cells):
        try:
            tags = parser.tags(cell)
        except Unreadable as error:
            faults[number] = f"has tags that cannot be read: {error}"
            continue
        places.extend(map(place_of.__getitem__, tags))
        counts[number] = len(tags)
    names = class_order(place_of, earlier=listed.labels)
    numbers = class_numbers(list(place_of), names)[np.frombuffer(places, np.int64)]
    return Tags.of(np.arange(len(cells)), counts, numbers, names), faults


TAGS = Kind(
    name=Tags.kind,
    keys=("role", "join", "classes", *TABLE_KEYS),
    list=_list_tags,
    holds_values=True,
    holds_tags=True,
    is_per_sequence=True,
    holds_labels=True,
)
