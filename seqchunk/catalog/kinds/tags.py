"""The kind `tags`: any number of classes for each sequence."""

import logging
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
from seqchunk.catalog.tags import Tags
from seqchunk.errors import ConfigError, DataError, Unreadable, show
from seqchunk.manifests.listed_classes import ListedClasses
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.spec import TABLE_KEYS, StreamSpec
from seqchunk.manifests.tag_cells import TagParser

logger = logging.getLogger("seqchunk")

_FLAGS = frozenset(["0", "1", "0.0", "1.0", "True", "False"])


def _list_tags(spec: StreamSpec, manifest: Manifest) -> ListedStream:
    if spec.role != "whole":
        spec.disallow("tags", "role")
    if manifest.ids_are_paths:
        raise ConfigError(
            f"data.{spec.name} has type: tags, but {manifest.path} names files, and no table of "
            "tags: name the table, or to take them from a column of tables, set field"
        )
    spec, aliases = with_names_of_table(spec, manifest)
    listed = spec.classes or ListedClasses(())
    cells, cell_of_row = distinct_texts(manifest.entries)
    written, faults = _written_tags(spec, cells, listed)
    written = replace(written, values=cell_of_row, aliases=aliases, merged=listed.merged)
    tags = written
    names = written.classes or []
    if not listed:
        _warn_of_spaces(spec, written)
    elif listed.merged or len(names) > len(listed):
        new_numbers = class_numbers(names, listed)
        tags = replace(written.with_numbers(new_numbers, list(listed)), written=written)
        faults |= _unlisted_tags(written, new_numbers, listed)
    unfit_rows = np.flatnonzero(np.isin(cell_of_row, list(faults))).tolist()
    row_faults = {row: faults[cell_of_row[row]] for row in unfit_rows}
    manifest = replace(manifest, entries=[]).with_wrong_entries(row_faults)
    opened = OpenedStream(tags)
    return ListedStream(spec, manifest, opened.take, tags.classes or (), aliases=aliases)


def _written_tags(
    spec: StreamSpec, cells: Sequence[str], listed: ListedClasses
) -> tuple[Tags, dict[int, str]]:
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
    written = Tags.of(np.arange(len(cells)), counts, numbers, names)
    has_repeats = written.counts[:].sum() < counts.sum()
    if has_repeats and _FLAGS.issuperset(place_of) and np.ptp(counts[counts > 0]) == 0:
        example = parser.tags(cells[int(counts.argmax())])
        raise DataError(
            f"data.{spec.name}: {spec.path} has a flag for each class, as in {show(example)}, but "
            "tags name the classes that a row has. List only those, or give each column of flags "
            "a stream of type: number."
        )
    return written, faults


def _unlisted_tags(written: Tags, new_numbers: np.ndarray, listed: ListedClasses) -> dict[int, str]:
    """Returns a fault for each cell that has a tag whose new number is `NO_CLASS`."""
    names = written.classes or []
    numbers = written.numbers[:]
    cell_of_tag = np.repeat(np.arange(len(written.counts)), written.counts[:])
    is_unlisted = new_numbers[numbers] == NO_CLASS
    tag_of_cell = dict(zip(cell_of_tag[is_unlisted].tolist(), numbers[is_unlisted], strict=True))
    fault_of = {tag: unknown_class(names[tag], listed, "tag") for tag in set(tag_of_cell.values())}
    return {cell: fault_of[tag] for cell, tag in tag_of_cell.items()}


def _warn_of_spaces(spec: StreamSpec, tags: Tags) -> None:
    """Warns if no cell has several tags, and the words of one are all tags too."""
    if np.any(tags.counts[:] > 1):
        return
    names = set(tags.classes or ())
    for name in tags.classes or ():
        if " " in name and names.issuperset(name.split()):
            logger.warning(
                "stream %r reads %r as one tag. If spaces part its tags, list them as `classes`.",
                spec.name,
                name,
            )
            return


TAGS = Kind(
    name=Tags.kind,
    keys=("role", "join", "classes", *TABLE_KEYS),
    list=_list_tags,
    holds_values=True,
    holds_tags=True,
    is_per_sequence=True,
    holds_labels=True,
)
