"""The one place that decides which number a class has.

A label is a name in a table, and a class is a name with a number: its place in a list of classes.
A `Column` carries that list beside its numbers, so it can be numbered anew at any later step.

Each table is opened with its own classes: those that it lists, or else its labels, sorted
(`class_order`). The whole table counts, whatever is selected. Where there are several tables, each
adds its new classes after those before it (`merged_classes`), and `numbered_alike` gives them all
those numbers. recipe_classes.py says in which order the tables of a recipe come.

For example, if the top level has `dog` and `cat`, and a split has `ant` and `dog`, then the top
level has the classes `[cat, dog]` and the split has `[cat, dog, ant]`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, repeat
from typing import TypeVar

import numpy as np

from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import show
from seqchunk.sources.activity import Activity
from seqchunk.sources.source import Concatenated, Source
from seqchunk.storage.mapped import loaded

NO_CLASS = -1
_LONGEST_NUMBER = 19

Name = TypeVar("Name")


def class_order(
    labels: Iterable[str], listed: Sequence[str] | None = None, earlier: Sequence[str] = ()
) -> list[str]:
    """Returns the classes of some labels. A class's place in the list is its number.

    Args:
        labels: The names in a table, in any order and with repeats. A blank one is no class. They
            are sorted as numbers if all new ones are whole numbers, and else as text.
        listed: The table's `classes`. If there are any, they stand in place of the labels.
        earlier: Classes that have their numbers already.

    >>> class_order(["10", "9", "", "dog"], earlier=["dog"])
    ['dog', '9', '10']
    """
    if listed:
        return merged_classes([earlier, listed])
    new = sorted(filter(str.strip, set(labels).difference(earlier)))
    if all(map(_is_whole_number, new)):
        new.sort(key=int)
    return [*earlier, *new]


def _is_whole_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal() and len(name) <= _LONGEST_NUMBER


def merged_classes(class_lists: Iterable[Sequence[str]]) -> list[str]:
    """Returns the classes of several tables. Those of the first keep their numbers."""
    return list(dict.fromkeys(chain.from_iterable(class_lists)))


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Returns the number of each label's class, or `NO_CLASS` where it has none."""
    number_of = {name: number for number, name in enumerate(classes)}
    numbers = map(number_of.get, labels, repeat(NO_CLASS))
    return np.fromiter(numbers, np.int64, len(labels))


def number_labels(labels: Sequence[str], listed: Sequence[str] | None) -> tuple[Column, Column]:
    """Returns the labels numbered by their classes, and then the labels as they are written.

    A row of no class is 0 in the first, so its sequence needs a problem. In the second, a label
    that is not `listed` is one more class, and a blank is `NO_CLASS`.
    """
    # The labels are gone through only once, since each trip through `Strings` decodes them all.
    place_of: dict[str, int] = defaultdict(count().__next__)  # in the order of first appearance
    places = np.fromiter(map(place_of.__getitem__, labels), np.int64, len(labels))
    distinct = list(place_of)
    names = class_order(distinct, earlier=listed or ())
    written = Column(class_numbers(distinct, names)[places], names)
    classes = list(listed or names)
    rows = rows_of_no_class(written, classes)
    if not len(rows):
        return written, written
    numbers = loaded(written.values).copy()
    numbers[rows] = 0
    return Column(numbers, classes), written


def rows_of_no_class(written: Column, classes: Sequence[str]) -> np.ndarray:
    """Returns the rows whose label is blank or not listed, given what `number_labels` returned."""
    numbers = loaded(written.values)
    return np.flatnonzero((numbers == NO_CLASS) | (numbers >= len(classes)))


def unknown_class(label: str, classes: Sequence[str]) -> str:
    """Returns the end of a message about a row whose label is none of the classes."""
    if not label.strip():
        return "has no label: add one"
    return f"has the label {show(label)}, which is not among the classes {show(classes)}: add it"


def filled(column: Column, rows: Sequence[int], number: int) -> Column:
    """Returns the column with this number in these rows."""
    if not rows:
        return column
    values = loaded(column.values).copy()
    values[list(rows)] = number
    return replace(column, values=values)


def labels_to_select(sequences: Sequences) -> dict[str, Column]:
    """Returns each label of the sequences, with `NO_CLASS` for those that have none."""
    labels = {}
    for name, column in sequences.columns.items():
        if column.classes is not None:
            labels[name] = filled(column, sequences.wrong_entries(name), NO_CLASS)
    return labels


def classes_by_stream(sequences: Sequences) -> dict[str, list[str]]:
    """Returns the classes of each label stream and each stream of events."""
    streams: dict[str, Column | Stream] = {**sequences.streams, **sequences.all_columns}
    return {name: stream.classes for name, stream in streams.items() if stream.classes is not None}


def numbered_alike(
    corpora: Mapping[Name, Sequences], earlier: Mapping[str, list[str]]
) -> dict[Name, Sequences]:
    """Returns the corpora, with each class under the same number in all of them.

    `earlier` has for some streams the classes that have their numbers already.
    """
    classes = dict(earlier)
    for sequences in corpora.values():
        for name, names in classes_by_stream(sequences).items():
            classes[name] = merged_classes([classes.get(name, ()), names])
    alike = {}
    for place, (corpus, sequences) in enumerate(corpora.items()):
        alike[corpus] = _with_classes(sequences, classes, is_first=place == 0)
    return alike


def _with_classes(
    sequences: Sequences, classes: Mapping[str, list[str]], is_first: bool = False
) -> Sequences:
    columns = _renumbered_labels(sequences.columns, classes)
    for name, column in sequences.columns.items():
        # A state holds a digest of the numbers, and in it the first table's rows of no class are 0.
        if is_first and columns[name].values is not column.values:
            columns[name] = filled(columns[name], sequences.wrong_entries(name), 0)
    streams = dict(sequences.streams)
    for name, stream in sequences.streams.items():
        if stream.classes and stream.classes != classes[name]:
            source = _renumbered_events(stream.source, classes[name])
            streams[name] = replace(stream, source=source, classes=classes[name])
    regions = sequences.regions
    if regions is not None:
        regions = replace(regions, labels=_renumbered_labels(regions.labels, classes))
    # The pools of combined corpora have the label `corpus` too.
    pools = {name: _with_classes(pool, classes) for name, pool in sequences.random.items()}
    return replace(sequences, columns=columns, streams=streams, regions=regions, random=pools)


def _renumbered_labels(
    columns: dict[str, Column], classes: Mapping[str, list[str]]
) -> dict[str, Column]:
    labels = [name for name, column in columns.items() if column.classes is not None]
    return columns | {name: renumbered(columns[name], classes[name]) for name in labels}


def renumbered(column: Column, classes: list[str]) -> Column:
    """Returns the same labels, numbered by `classes`, which must include the column's own."""
    old_classes = column.classes or []
    if old_classes == classes[: len(old_classes)]:  # a mapped column then stays unread
        return replace(column, classes=classes)
    new_numbers = class_numbers(old_classes, classes)
    return replace(column, values=new_numbers[loaded(column.values)], classes=classes)


def _renumbered_events(source: Source, classes: list[str]) -> Source:
    if isinstance(source, Concatenated):
        return Concatenated([_renumbered_events(inner, classes) for inner in source.sources])
    assert isinstance(source, Activity), "only events have frames and classes"
    return source.with_classes(classes, class_numbers(source.classes or (), classes))
