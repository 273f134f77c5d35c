"""The reader of tables with a header: which files they are, and whether a row is a frame."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from seqchunk.catalog.kinds.base import TABLE_KEYS, Contents, TableReader
from seqchunk.catalog.kinds.files import file_type
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.manifests import cells, records
from seqchunk.manifests.folders import FOLDER
from seqchunk.manifests.records import (
    Delimited,
    Json,
    Records,
    has_header,
    open_records,
)
from seqchunk.manifests.rows import file_columns, names_a_file, read_sequences
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.formats.columns import Columns, is_number
from seqchunk.sources.scan import for_each_file
from seqchunk.storage.paths import is_folder, shown
from seqchunk.storage.patterns import is_pattern


def _reads(spec: StreamSpec, path: str) -> bool:
    name, has_keys = shown(path).lower(), bool(spec.field or spec.id_field)
    if spec.type in ("lhotse", "nemo", "columns") or isinstance(spec.field, tuple):
        return True
    if not name.endswith(records.SUFFIXES):
        return has_keys and (name.endswith(".txt") or is_folder(path))
    if is_pattern(path):  # without a field, labels come from the files' folders
        return has_keys or spec.type != "label"
    return has_keys or has_header(path)


def _read(spec: StreamSpec) -> Contents:
    found = open_tables(spec)
    return found if isinstance(found, Contents) else read_sequences(spec, found)


def open_tables(spec: StreamSpec) -> list[Records] | Contents:
    """The tables whose rows are sequences or, if each file is one sequence, the list of those."""
    files = _list_files(spec)
    open_file = partial(open_records, is_json=spec.type in ("lhotse", "nemo"))
    first = open_file(files.entries[0])
    if isinstance(first, Delimited):
        _check_header(spec, first)
    if _holds_one_sequence(spec, first, len(files.ids)):
        spec.disallow("files that each hold one sequence", "id_field")
        if isinstance(first, Json):
            raise ConfigError(f"data.{spec.name}: rows of frames are read from CSV, TSV or Parquet")
        cost = cells.cost_of_columns(first, _fields(spec), len(files.ids))
        ids = [re.sub(r"\.[ct]sv$", "", name, flags=re.I) for name in files.ids]  # if gzipped
        return Contents(replace(files, ids=ids), type="columns", slow_to_shuffle=cost)
    opened = [first, *for_each_file(open_file, list(files.entries[1:]), "opening tables")]
    if not (tables := [each for each in opened if each.names]):
        raise DataError(f"{first.path} has no entries")
    return tables


HEADED = TableReader("a table with a header", _reads, _read, TABLE_KEYS)
COLUMNS = file_type("columns", lambda spec: Columns(spec.field or ()))


def _list_files(spec: StreamSpec) -> Table:
    contents = FOLDER.read(spec)
    if not contents.mixed:
        return contents.table
    entries = contents.table.entries
    rows = [row for row, entry in enumerate(entries) if entry.lower().endswith(records.SUFFIXES)]
    if not rows:
        raise ConfigError(
            f"data.{spec.name} names a field, but {spec.path} holds no CSV, TSV, JSON or Parquet "
            "file, and no tar: remove that key, or check the path"
        )
    # A table of sequences often lies beside a JSON file that describes it.
    others = [row for row in rows if not entries[row].lower().endswith(records.JSON_SUFFIXES)]
    table = contents.table.take(np.array(others or rows))
    return table.with_problems(table.duplicates())


def _fields(spec: StreamSpec) -> Sequence[str]:
    return [spec.field] if isinstance(spec.field, str) else spec.field or ()


def _check_header(spec: StreamSpec, first: Delimited) -> None:
    if file := next(filter(names_a_file, first.names), None):
        raise DataError(
            f"{first.path} starts with {show(file)}, where a header should name the columns: "
            "add one, such as id,path"
        )
    # Numbers may be names, as wavelengths are. But `field: [0, 1]` must not match a row of data.
    names = [name for name in first.names if name]
    is_count = any(names == [str(start + n) for n in range(len(names))] for start in (0, 1))
    positions = set(map(str, range(len(first.names))))
    if all(map(is_number, names)) and not is_count and positions.intersection(_fields(spec)):
        raise DataError(
            f"{first.path} starts with the numbers {show(names)}, but data.{spec.name}.field takes "
            "the names of columns, not their positions: add a header"
        )


def _holds_one_sequence(spec: StreamSpec, first: Records, count: int) -> bool:
    """Whether a row is a frame. Otherwise it is a sequence."""
    if spec.type == "columns" and not spec.field:
        raise ConfigError(f"data.{spec.name} needs a field: some of {show(first.names)}")
    if spec.type or not spec.field or isinstance(spec.field, tuple):
        return spec.type == "columns" or (not spec.type and bool(spec.field))
    is_text = isinstance(first, (Delimited, Json))  # of Parquet, other columns must stay unread
    if count == 1 and is_text and all(first.example(name) is None for name in first.names):
        raise DataError(f"{first.path} has no entries: write its rows")
    example = first.example(first.named(spec.field, f"data.{spec.name}.field"))
    if example is not None and not is_number(example):
        return False
    if isinstance(first, Json) or file_columns(first) or (count == 1 and first.usual("id")):
        raise ConfigError(
            f"data.{spec.name}.field is {spec.field}, whose first value in {first.path} is "
            f"{'missing' if example is None else example}: set type to label or number, or to "
            "columns if each row is a frame"
        )
    return True
