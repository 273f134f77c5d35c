"""The one place that decides which number a class has.

A label is a name in a table, and a class is a name with a number: its place in a list of classes.
A `Column` carries that list beside its numbers, so it can be numbered anew at any later step.

How classes are numbered:

1. If the recipe lists them under `classes`, that list holds.
2. Otherwise those of the recipe's earlier sections come first (`Numbering`), and then the table's
   other labels in sorted order (`class_order`). The whole table counts, whatever is selected.
3. Where corpora are combined, each adds its new classes after those before it (`merged_classes`).

For example, if the top level has `dog` and `cat`, and a split has `ant` and `dog`, then the top
level has the classes `[cat, dog]` and the split has `[cat, dog, ant]`.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count, repeat
from typing import Any

import numpy as np

from seqchunk.catalog.keys import SpanTable, parse_regions
from seqchunk.catalog.streams import Column, Sequences
from seqchunk.catalog.variables import check_variables
from seqchunk.errors import show
from seqchunk.manifests.spec import StreamSpec, parse_spec
from seqchunk.storage.mapped import loaded
from seqchunk.storage.paths import shown

logger = logging.getLogger("seqchunk")

NO_CLASS = -1
_LONGEST_NUMBER = 19

Section = Mapping[str, Any]
"""The top level of a recipe, one of its splits, or one of their corpora, as it is written."""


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
    return {name: _with_classes(sequences, classes) for name, sequences in corpora.items()}


def _with_classes(sequences: Sequences, classes: Mapping[str, list[str]]) -> Sequences:
    def renumber(columns: dict[str, Column]) -> dict[str, Column]:
        labels = [name for name, column in columns.items() if column.classes]
        return columns | {name: renumbered(columns[name], classes[name]) for name in labels}

    regions = sequences.regions
    if regions is not None:
        regions = replace(regions, labels=renumber(regions.labels))
    return replace(sequences, columns=renumber(sequences.columns), regions=regions)


@dataclass(frozen=True)
class Numbering:
    """What the rest of a recipe says about the class numbers of the data that is being opened.

    The default says nothing, as for data that belongs to no recipe.
    """

    sections: Sequence[Section] = ()
    """The recipe's top level, and then each of its splits."""
    written: Section = field(default_factory=dict)
    """The data keys that are being opened. Each value is one of a section's, or an override."""
    read_labels: Callable[[StreamSpec | SpanTable], Iterable[str]] = lambda table: ()
    """Returns the labels in the table of a stream, or of `regions`."""

    def of_stream(self, name: str, labels: Iterable[str]) -> list[str]:
        """Returns the classes of a stream that has these labels, and no `classes` key."""
        earlier: list[str] = []
        for section in self._earlier_data():
            data = section.get("data")
            if isinstance(data, Mapping) and name in data:
                check_variables(f"an earlier section's data.{name}", data[name])
                spec = parse_spec(name, data[name])
                earlier = class_order(self.read_labels(spec), spec.classes, earlier)
        return class_order(labels, earlier=earlier)

    def of_listed(self, spec: StreamSpec, classes: Sequence[str]) -> list[str]:
        """Returns the classes within the recipe of a stream that has these by itself."""
        if spec.classes or not classes:
            return list(classes)
        return self.of_stream(spec.name, classes)

    def before_regions(self, label: str) -> list[str]:
        """Returns the classes that come before those of the regions with this label."""
        earlier: list[str] = []
        for section in [*self._earlier_data(), *self._sections_before("regions")]:
            regions = section.get("regions")
            if isinstance(regions, Mapping) and regions.get("label") == label:
                check_variables("an earlier section's regions", regions)
                table = parse_regions(regions)
                labels = () if table.classes else self.read_labels(table)
                earlier = class_order(labels, table.classes, earlier)
        return earlier

    def of_corpora(self, names: Iterable[str]) -> list[str]:
        """Returns the classes of the stream `corpus`, where these corpora are combined."""
        earlier = [str(name) for corpora in self._earlier_corpora() for name in corpora]
        return merged_classes([earlier, list(names)])

    def for_later_corpora(self) -> "Numbering":
        """Returns the numbering of the streams of every corpus but the first.

        The first corpus brings the classes of the earlier sections, and the others add theirs.
        """
        return Numbering()

    def _earlier_data(self) -> list[Section]:
        """Returns the sections before the one that gives the data, and then their corpora."""
        sections = self._sections_before(self._data_key)
        for corpora in self._earlier_corpora():
            sections += [corpus for corpus in corpora.values() if isinstance(corpus, Mapping)]
        return sections

    def _earlier_corpora(self) -> list[Mapping[Any, Any]]:
        given = [section.get("corpora") for section in self._sections_before(self._data_key)]
        return [corpora for corpora in given if isinstance(corpora, Mapping)]

    @property
    def _data_key(self) -> str:
        return "corpora" if "corpora" in self.written else "data"

    def _sections_before(self, key: str) -> list[Section]:
        """Returns the sections before the one that gives this key. An override has none."""
        if key in self.written:
            for place, section in enumerate(self.sections):
                if section.get(key) is self.written[key]:
                    return list(self.sections[:place])
        return []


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
