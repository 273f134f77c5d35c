"""Tables with a row for each sequence: which column is the stream, and which gives the ids."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from seqchunk.catalog.kinds.audio import SOUND
from seqchunk.catalog.kinds.base import Contents
from seqchunk.catalog.kinds.files import NPY, RAW
from seqchunk.catalog.kinds.labels import one_field
from seqchunk.errors import ConfigError, DataError, ProblemKind, show
from seqchunk.manifests import cells, lhotse, nemo
from seqchunk.manifests.entries import (
    below_shared_folder,
    ids_of_files,
    located,
    without_extension,
)
from seqchunk.manifests.folders import suffix_of
from seqchunk.manifests.records import (
    Records,
    read_columns,
)
from seqchunk.manifests.spans import time_columns
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.formats.columns import is_number
from seqchunk.sources.formats.parquet import InCells
from seqchunk.storage.paths import shown

logger = logging.getLogger("seqchunk")

_TYPES_OF_VALUES = ("label", "number", "text_int")
_PATH = re.compile(r"\.[A-Za-z]\w{1,4}(:\d+(\[.*\])?)?$")
_FILE_SUFFIXES = {x for each in (SOUND, NPY, RAW) for x in (*each.suffixes, *each.named_suffixes)}


def read_sequences(spec: StreamSpec, tables: Sequence[Records]) -> Contents:
    first, field = tables[0], one_field(spec)
    column = field and first.named(field, f"data.{spec.name}.field")
    takes_paths = spec.type not in _TYPES_OF_VALUES or spec.level is not None
    if takes_paths and not column and lhotse.is_lhotse(first):
        spec.disallow("a Lhotse manifest", "id_field", "level")
        return lhotse.read_lhotse(tables)
    if takes_paths and not column and nemo.is_nemo(first):
        column = first.usual(*nemo.PATH_KEYS)
    column = column or _only_column(spec, first, takes_paths)
    example = first.example(column)
    takes_lists = spec.type == "text_int" and isinstance(example, list)
    holds_files = takes_paths and (
        nemo.is_nemo(first) or _parts_of(first, column) != (None, column)
    )
    if isinstance(example, (list, dict, bytes)) and not (takes_lists or holds_files):
        inner = [name for name in first.names if name.startswith(f"{column}.")]
        raise ConfigError(
            f"data.{spec.name}: the column {column!r} of {first.path} holds neither a file nor one "
            f"value in each row. Set field to another{f', such as {show(inner)}' if inner else ''}"
            ", or for lists of integers, set type: text_int. Lists of floats are not read: give "
            "them to Corpus.from_arrays."
        )
    if spec.type is None and isinstance(example, str) and not _PATH.search(shown(example)):
        return Contents(_read_values(spec, tables, column), type="label")
    if spec.type in _TYPES_OF_VALUES:
        return Contents(_read_values(spec, tables, column))
    if nemo.is_nemo(first):
        return nemo.read_nemo(spec, tables, column)
    return _read_files(spec, tables, column)


def _only_column(spec: StreamSpec, first: Records, takes_paths: bool) -> str:
    fitting = files = file_columns(first)
    if not takes_paths:
        ids = first.named(spec.id_field, "id_field") if spec.id_field else first.usual("id")
        fitting = [
            name for name in first.names if name not in (ids, *files, "") and "." not in name
        ]
        if spec.type == "label" and (usual := first.usual("label", "class", "category")):
            return usual
        if spec.type == "label":
            fitting = [name for name in fitting if name.lower() not in ("offset", "duration")]
        if spec.type == "number":
            fitting = [name for name in fitting if is_number(first.example(name))]
    if len(fitting) == 1:
        return fitting[0]
    if takes_paths and not fitting and time_columns(first):
        raise ConfigError(_is_of_spans(spec, first.path))
    if not fitting and all(first.example(name) is None for name in first.names):
        raise DataError(f"{first.path} has no entries: write a row for each sequence")
    choices = show(fitting or first.names)
    raise ConfigError(
        f"data.{spec.name} needs a field, since {'several columns' if fitting else 'no column'} of "
        f"{first.path} can be told to hold {'files' if takes_paths else 'its values'}: name one of "
        f"{choices}{first.advice}"
    )


def _is_of_spans(spec: StreamSpec, path: str) -> str:
    return (
        f"data.{spec.name}: {path} is a table of spans. Set type: events for classes, or type: "
        "rttm for speakers, or name it as a stream's `segments`."
    )


def _has_onsets(first: Records) -> bool:
    return bool(first.usual("onset", "onset_time", "event_label"))


def names_a_file(value: object) -> bool:
    if not isinstance(value, str):
        return isinstance(value, bytes)
    return suffix_of(value) in _FILE_SUFFIXES or bool(re.search(r"\.ark:\d+(\[.*\])?$", value))


def file_columns(first: Records) -> list[str]:
    """Hugging Face's struct of `bytes` and `path` counts as one, and outdoes plain paths."""
    if structs := [name for name in first.names if f"{name}.bytes" in first.names]:
        return structs
    return [name for name in first.names if names_a_file(first.example(name))]


def _parts_of(first: Records, column: str) -> tuple[str | None, str | None]:
    """The columns with the bytes and with the paths."""
    data, paths = (f"{column}.{part}" for part in ("bytes", "path"))
    if data in first.names or paths in first.names:
        has_bytes = data in first.names and first.example(data) == b""
        return data if has_bytes else None, paths if paths in first.names else None
    return (
        (column, None) if column in first.names and first.example(column) == b"" else (None, column)
    )


def _read_files(spec: StreamSpec, tables: Sequence[Records], column: str) -> Contents:
    data, paths = _parts_of(tables[0], column)
    listed, [written] = read_columns(tables, [paths])
    table = replace(listed, ids=_ids(spec, tables, column, listed))
    inside = cells.cell_entries(tables, data) if data else [None] * len(written)
    lacking = [not (a or (isinstance(b, str) and b)) for a, b in zip(inside, written, strict=True)]
    files = ["" if lacks else str(x) for lacks, x in zip(lacking, written, strict=True)]
    if paths and not all(inside):
        files = _located(replace(table, entries=files), tables, paths, spec.root)
    files = [f"(no {column})" if lacks else x for lacks, x in zip(lacking, files, strict=True)]
    table = replace(table, entries=[a or b for a, b in zip(inside, files, strict=True)])
    problems = [
        table.fault(row, f"needs a file as {column}, got {show(written[row])}", ProblemKind.ENTRY)
        for row in np.flatnonzero(lacking).tolist()
    ]
    duplicates = table.duplicates()
    if not spec.segments and not data and time_columns(tables[0]):
        if duplicates or (spec.hop and not spec.type and _has_onsets(tables[0])):
            raise ConfigError(_is_of_spans(spec, table.path))
        logger.warning(
            "stream %r reads whole files, though %s has times too. To cut them out, name it as "
            "`segments` as well; they must be seconds.",
            *(spec.name, table.path),
        )
    problems += [replace(x, text=f"{x.text}, or set id_field") for x in duplicates]
    table = table.with_problems(problems)
    if not (data and any(inside)):
        # The first entry would tell the type, but it may be one that lacks its file.
        suffix = suffix_of(files[lacking.index(False)]) if lacking[0] and not all(lacking) else ""
        told = next((each.name for each in (SOUND, NPY) if suffix in each.suffixes), None)
        return Contents(table, type=told)
    cost = cells.cost_of_cells(tables, data)
    return Contents(table, type="sound", wrap=partial(InCells, column=data), slow_to_shuffle=cost)


def _located(table: Table, tables: Sequence[Records], column: str, root: str | None) -> list[str]:
    """The top of a file tells where its paths start from, also for a piece from further down."""
    top = next(filter(None, (each.top(column) for each in tables)), [])
    top = [path for path in top if isinstance(path, str)]
    origins = [*table.origins[:1]] * len(top) + [*table.origins]
    with_top = replace(table, entries=[*top, *table.entries], origins=origins)
    return located(with_top, root)[len(top) :]


def _read_values(spec: StreamSpec, tables: Sequence[Records], column: str) -> Table:
    own = _parts_of(tables[0], column)[1] if spec.level is not None else column
    listed, [values] = read_columns(tables, [own])
    is_nemo = nemo.is_nemo(tables[0])
    ids = nemo.read_parts(spec, tables).table.ids if is_nemo else _ids(spec, tables, None, listed)
    entries = [_as_text(value, spec.type == "text_int") for value in values]
    table = replace(listed, ids=ids, entries=entries)
    problems = [
        table.fault(row, f"needs one value as {column}, got {show(values[row])}", ProblemKind.ENTRY)
        for row, entry in enumerate(entries)
        if not entry
    ]
    return table.with_problems([*problems, *table.duplicates()])


def _as_text(value: Any, takes_list: bool) -> str:
    if takes_list and isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None or isinstance(value, (list, dict, bytes)) else str(value)


def _ids(
    spec: StreamSpec, tables: Sequence[Records], files: str | None, listed: Table
) -> list[str]:
    """From the column of ids, or else from the names in the column `files` or the first like it."""
    first = tables[0]
    if not listed.lines:
        raise DataError(f"{listed.path} has no entries: write a row for each sequence")
    key = f"data.{spec.name}.id_field"
    if column := first.named(spec.id_field, key) if spec.id_field else first.usual("id"):
        ids = _filled(listed, read_columns(tables, [column])[1][0], column)
        are_files = names_a_file(first.example(column) or ids[0])
        return list(map(without_extension, ids)) if are_files else ids
    if (files := files or next(iter(file_columns(first)), None)) is None:
        raise ConfigError(
            f"{first.path} has neither a column named id nor one of files: set {key} to one of "
            f"{show(first.names)}. If each row is a frame, only columns of numbers can be read: "
            "write decimals with a point, and give classes as numbers or as a table of spans."
        )
    data, paths = _parts_of(first, files)
    _, [written] = read_columns(tables, [paths])
    if not data or (all(written) and len(set(written)) == len(written)):
        return ids_of_files(_filled(listed, written, files))
    stems = dict(
        zip((x.path for x in tables), below_shared_folder([x.path for x in tables]), strict=True)
    )
    origins = listed.origins or [first.path] * len(written)
    return [f"{stems[path]}/{row}" for path, row in zip(origins, listed.lines, strict=True)]


def _filled(listed: Table, values: list[Any], column: str) -> list[str]:
    texts = [_as_text(value, False) for value in values]
    if "" in texts:
        raise DataError(
            f"{listed.where(texts.index(''))} has nothing in the column {column!r}, which gives "
            "the ids: complete that row, or remove it"
        )
    return texts
