"""Hugging Face's `ClassLabel`: a column of numbers, whose names are in its file's metadata."""

from collections.abc import Callable, Sequence
from typing import Any

from seqchunk.manifests.columnar import ColumnarTable
from seqchunk.manifests.tables import TableFile


def named_cells(
    tables: Sequence[TableFile],
    column: str,
    cells: list[Any],
    listed: Sequence[str] | None,
    origin: Callable[[int], str],
) -> tuple[list[Any], list[str]]:
    """Returns the cells of all tables with names in place of numbers, and those names in order.

    The cells stay as they are unless the column is a `ClassLabel`, or if the `listed` classes are
    none of its names, and so must be its numbers. A number without a name, such as the -1 of an
    unlabelled row, stays too, and so is none of the classes. `origin` gives the nth cell's path.
    """
    typed_tables = [table for table in tables if isinstance(table, ColumnarTable)]
    names_in = {table.path: _class_names(table, column) for table in typed_tables}
    all_names = list(dict.fromkeys(name for names in names_in.values() for name in names))
    if not all_names or len(typed_tables) < len(tables):
        return cells, []
    if listed and set(listed).isdisjoint(all_names):
        return cells, []
    named = []
    for row, cell in enumerate(cells):
        # A file that pandas saved anew has lost its names.
        names = names_in[origin(row)] or all_names
        named.append(_named(cell, names))
    return named, all_names


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    if isinstance(cell, int) and 0 <= cell < len(names):
        return names[cell]
    return cell


def _class_names(table: ColumnarTable, column: str) -> list[str]:
    """Returns the names of a column's numbers, or none if the file does not give them."""
    try:
        feature = table.features()
        for key in [column] if column in feature else column.split("."):
            feature = feature[key]
        # Releases of `datasets` differ in how they describe a list of them.
        if isinstance(feature, list):
            [feature] = feature
        elif feature["_type"] in ("Sequence", "List", "LargeList"):
            feature = feature["feature"]
        if feature["_type"] != "ClassLabel":
            return []
        names = [str(name) for name in feature["names"]]
    except (LookupError, TypeError, ValueError):
        return []
    if len(set(names)) < len(names) or not all(map(str.strip, names)):
        # Early releases let two classes share a name, as ImageNet's two cranes do.
        return [str(number) for number in range(len(names))]
    return names
