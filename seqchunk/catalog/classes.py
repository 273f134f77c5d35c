"""The one place that decides which number a class has.

A label is a name in a table, and a class is a name with a number: its place in a list of classes.
A `Column` carries that list beside its numbers, so it can be numbered anew at any later step.

How classes are numbered:

1. If the recipe lists them under `classes`, that list holds.
2. Otherwise those of the recipe's earlier sections come first (see recipe_classes.py), and then
   the table's other labels, sorted (`class_order`). The whole table counts, whatever is selected.
3. Where corpora are combined, each adds its new classes after those before it (`merged_classes`).

For example, if the top level has `dog` and `cat`, and a split has `ant` and `dog`, then the top
level has the classes `[cat, dog]` and the split has `[cat, dog, ant]`.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, repeat

import numpy as np

from seqchunk.catalog.streams import Column, Sequences
from seqchunk.errors import show
from seqchunk.manifests.spec import StreamSpec
from seqchunk.storage.mapped import loaded
from seqchunk.storage.paths import shown

logger = logging.getLogger("seqchunk")

NO_CLASS = -1
_LONGEST_NUMBER = 19


def class_order(
    labels: Iterable[str],
    listed: Sequence[str] | None = None,
    earlier: Sequence[str] = (),
    *,
    keep_blank: bool = False,
) -> list[str]:
    """Returns the classes of some labels. A class's place in the list is its number.

    Args:
        labels: The names in a table, in any order and with repeats. They are sorted as numbers if
            all new ones are whole numbers, and else as text.
        listed: The recipe's `classes`. If there are any, they are the answer.
        earlier: Classes that have their numbers already.
        keep_blank: Whether an empty label is a class. In a table it is a problem of its row.

    >>> class_order(["10", "9", "", "dog"], earlier=["dog"])
    ['dog', '9', '10']
    """
    if listed:
        return list(listed)
    names = set(labels) - set(earlier)
    if not keep_blank:
        names.discard("")
    new = sorted(names)
    if all(map(_is_whole_number, new)):
        new.sort(key=int)
    return [*earlier, *new]


def _is_whole_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal() and len(name) <= _LONGEST_NUMBER


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Returns the number of each label's class, or `NO_CLASS` where it has none."""
    number_of = {name: number for number, name in enumerate(classes)}
    numbers = map(number_of.get, labels, repeat(NO_CLASS))
    return np.fromiter(numbers, np.int64, len(labels))


def merged_classes(class_lists: Iterable[Sequence[str]]) -> list[str]:
    """Returns the classes of several corpora. Those of the first keep their numbers."""
    return list(dict.fromkeys(chain.from_iterable(class_lists)))


def renumbered(column: Column, classes: list[str]) -> Column:
    """Returns the same labels, numbered by `classes`, which must include the column's own."""
    if column.classes == classes:  # a mapped column then stays unread
        return column
    new_numbers = class_numbers(column.classes or (), classes)
    return Column(new_numbers[loaded(column.values)], classes)


def numbered_alike(
    corpora: Mapping[str | None, Sequences], in_manifests: Mapping[str, list[str]]
) -> dict[str | None, Sequences]:
    """Returns the corpora, with each class under the same number in all of them.

    `in_manifests` has the classes of each stream before any selection, which come first.
    """
    classes = dict(in_manifests)
    for sequences in corpora.values():
        for name, column in sequences.all_columns.items():
            classes[name] = merged_classes([classes.get(name, ()), column.classes or ()])

    def renumber(columns: dict[str, Column]) -> dict[str, Column]:
        labels = [name for name, column in columns.items() if column.classes]
        return columns | {name: renumbered(columns[name], classes[name]) for name in labels}

    alike = {}
    for corpus, sequences in corpora.items():
        regions = sequences.regions
        if regions is not None:
            regions = replace(regions, labels=renumber(regions.labels))
        alike[corpus] = replace(sequences, columns=renumber(sequences.columns), regions=regions)
    return alike


def warn_of_lookalikes(stream: str, classes: Sequence[str], path: str) -> None:
    """Warns once if two classes differ only in case, spaces, Unicode form or a trailing `.0`."""
    first_spelling: dict[str, str] = {}
    for name in classes:
        plain = "".join(unicodedata.normalize("NFKC", name).casefold().split())
        plain = re.sub(r"^(-?\d+)\.0$", r"\1", plain)  # pandas writes 1.0 in a column with gaps
        other = first_spelling.setdefault(plain, name)
        if other != name:
            logger.warning(
                "stream %r: %r and %r in %s are two classes. Spell them alike, or list both "
                "under `classes`.",
                stream,
                other,
                name,
                shown(path),
            )
            return


def stream_classes(spec: StreamSpec, labels: Iterable[str]) -> list[str]:
    """Returns the classes of a stream whose table has these labels, and warns of lookalikes."""
    classes = class_order(labels, spec.classes)
    if not spec.classes:
        warn_of_lookalikes(spec.name, classes, spec.path)
    return classes


def number_labels(spec: StreamSpec, labels: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Returns the number of each label or `NO_CLASS`, and the stream's classes.

    It goes through the labels only once, since each trip through `Strings` decodes them all.
    """
    place_of: dict[str, int] = defaultdict(count().__next__)  # in the order of first appearance
    places = np.fromiter(map(place_of.__getitem__, labels), np.int64, len(labels))
    distinct = list(place_of)
    classes = stream_classes(spec, distinct)
    return class_numbers(distinct, classes)[places], classes


def unknown_class(label: str, classes: Sequence[str]) -> str:
    """Returns the end of a message about a row whose label is none of the classes."""
    if not label:
        return "has no label: add one"
    return f"has the label {show(label)}, which is not among the classes {show(classes)}: add it"
