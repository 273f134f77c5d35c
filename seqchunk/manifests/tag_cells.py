"""Cells that hold several tags: as a list, as the text of a list, or between separators.

A manifest's entries are text. So a real list becomes JSON there, which `TagParser` reads as it
reads the lists that people write into a CSV file.
"""

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seqchunk.errors import Unreadable, show
from seqchunk.manifests.class_labels import named_cells
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.reader import Detection
from seqchunk.manifests.texts import text_of

SEPARATOR = re.compile("[,;|]")
_BETWEEN_CELLS = "\x1e"
"""It parts the cells of one entry, where `field` names several columns."""
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_ITEM = re.compile(rf"\s*({_QUOTED})\s*,?")
_OPENS_A_LIST = re.compile(r"""\[|[({]\s*(['")}]|-?\d+\s*[,})])""")
_CLOSING = {"[": "]", "(": ")", "{": "}"}
_WHOLE_NUMBERS = re.compile(r"\s*-?\d+(\s+-?\d+)*\s*")
_NO_NAME = re.compile(r"((None|null|nan|NaN|[Tt]rue|[Ff]alse|-?\d+\.\d*)(\s+|$))+")
_NO_BARE_NAMES = re.compile(r"""[\[\]{}"]|[(,\s]'|\.\.\.""")
"""It finds inner lists, quotes, and the dots that numpy prints in place of items."""
_FORMS = "write them as a,b or as ['a', 'b']"


def entry_of(cell: Any) -> str:
    """Returns a cell as the text that `TagParser` reads, and raises `Unreadable` for other data."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list):
        return json.dumps(list(map(_name, cell)), ensure_ascii=False)
    if isinstance(cell, float) and cell.is_integer():  # pandas has floats in a column with gaps
        return str(int(cell))
    return _name(cell)


def _name(item: Any) -> str:
    if isinstance(item, bytes):
        return text_of(item)
    if isinstance(item, bool) or not isinstance(item, (str, int)):
        raise _no_tag(item)
    return str(item)


def _no_tag(item: object) -> Unreadable:
    return Unreadable(f"{show(item)} is no tag: give the names or the whole numbers of classes")


def with_tags(
    detection: Detection, manifest: Manifest, columns: Mapping[Any, list[Any]]
) -> Manifest:
    """Returns the manifest with the tags of these columns, and a problem for each unfit cell."""
    listed = detection.spec.classes and detection.spec.classes.labels
    fields = [str(detection.field), *detection.more_fields]
    class_names: list[str] = []
    cells_by_field = []
    for field in fields:
        cells, names = named_cells(detection.tables, field, columns[field], listed, manifest.origin)
        class_names += names
        cells_by_field.append(cells)
    entries = []
    faults = {}
    for row, row_cells in enumerate(zip(*cells_by_field, strict=True)):
        try:
            entries.append(_BETWEEN_CELLS.join(map(entry_of, row_cells)))
        except Unreadable as error:
            entries.append("")
            faults[row] = f"has no tags as {' or '.join(fields)}: {error}"
    manifest = replace(manifest, entries=entries, class_names=list(dict.fromkeys(class_names)))
    return manifest.with_wrong_entries(faults).with_duplicates_noted()


class TagParser:
    """Finds the tags in an entry. The `listed` labels settle what a space or a separator means.

    >>> TagParser().tags("owl; wren"), TagParser().tags("['Bee, wasp', 'owl']")
    (['owl', 'wren'], ['Bee, wasp', 'owl'])
    >>> TagParser(["Bee, wasp"]).tags("owl, Bee, wasp")
    ['owl', 'Bee, wasp']
    >>> TagParser().tags("owl wren"), TagParser(["owl", "wren"]).tags("owl wren")
    (['owl wren'], ['owl', 'wren'])
    """

    def __init__(self, listed: Sequence[str] = ()) -> None:
        self._listed = frozenset(listed)
        kept_whole = sorted(filter(SEPARATOR.search, listed), key=len, reverse=True)
        choices = [rf"\s*{re.escape(label)}\s*(?![^,;|])" for label in kept_whole]
        self._tag = re.compile("|".join([*choices, "[^,;|]+"]))

    def tags(self, entry: str) -> list[str]:
        """Returns the tags, which may repeat. It raises `Unreadable` if they cannot be told."""
        tags: list[str] = []
        for cell in entry.split(_BETWEEN_CELLS):
            tags += filter(None, map(str.strip, self._items(cell.strip())))
        return tags

    def _items(self, cell: str) -> Iterable[str]:
        parts = self._tag.findall(cell)
        if self._listed.issuperset(map(str.strip, parts)):
            return parts
        if cell in ("set()", "nan", "NaN"):  # as Python prints an empty set, and pandas a gap
            return []
        if _WHOLE_NUMBERS.fullmatch(cell) or self._listed.issuperset(cell.split()):
            return cell.split()
        if cell.startswith('"'):
            raise Unreadable(
                f"{show(cell)} is still in its quotes: set `quotes: true`, or {_FORMS}"
            )
        if not _OPENS_A_LIST.match(cell):
            return parts
        if not cell.endswith(_CLOSING[cell[0]]):
            raise Unreadable(f"{show(cell)} starts as a list, but does not end as one: {_FORMS}")
        inside = cell[1:-1].strip()
        if inside.startswith(("'", '"')):
            return _quoted_items(cell, inside)
        if _WHOLE_NUMBERS.fullmatch(inside):  # numpy prints no commas
            return inside.split()
        if _NO_BARE_NAMES.search(inside):
            raise _no_list(cell)
        items = [item.strip() for item in self._tag.findall(inside)]
        for item in filter(_NO_NAME.fullmatch, items):
            raise _no_tag(item)
        return items


def _quoted_items(cell: str, inside: str) -> list[str]:
    """Returns the texts of a list as JSON, Python or numpy writes it."""
    items = []
    place = 0
    while place < len(inside):
        match = _QUOTED_ITEM.match(inside, place)
        if match is None:
            raise _no_list(cell)
        items.append(_unquoted(cell, match[1]))
        place = match.end()
    return items


def _unquoted(cell: str, quoted: str) -> str:
    if "\\" not in quoted:
        return quoted[1:-1]
    try:
        return json.loads(quoted)  # which alone reads \/ and pairs of surrogates
    except ValueError:
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a backslash that escapes nothing
            return ast.literal_eval(quoted)
    except (ValueError, SyntaxError) as error:
        raise _no_list(cell) from error


def _no_list(cell: str) -> Unreadable:
    return Unreadable(f"{show(cell)} is no list of names, and none of whole numbers: {_FORMS}")
