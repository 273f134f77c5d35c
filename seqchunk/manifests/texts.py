"""Text in the cells of a table, and in a file or tar member for each id. lists.py has Kaldi's."""

import json
import re
from dataclasses import replace
from typing import Any

from seqchunk.errors import DataError, Unreadable, show
from seqchunk.manifests.detect_spans import time_columns
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.reader import Detection, Reader
from seqchunk.sources.formats.text import MAX_LINE, unzipped, whole_text
from seqchunk.sources.formats.written import WrittenNumber, as_written
from seqchunk.sources.scan import for_small_files, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS, reason
from seqchunk.storage.paths import open_stream, shown

# JSON can escape these, but they are no Unicode text.
_SURROGATE = re.compile("[\ud800-\udfff]")


def text_of(cell: Any) -> str:
    """Returns the text in a cell or a JSON value, and raises `Unreadable` if it holds none."""
    if isinstance(cell, bytes):  # Some writers of Parquet do not mark their strings as such.
        try:
            return cell.decode()
        except UnicodeDecodeError as error:
            raise Unreadable(f"it is not UTF-8 text ({error}): save it as UTF-8") from error
    text = as_written(cell)
    if text is None:
        value = "missing or null" if cell is None else show(cell)
        raise Unreadable(f'it is {value}. Write the text, or "" if there is none.')
    if not text.isascii() and (wrong := _SURROGATE.search(text)):
        raise Unreadable(f"it is not UTF-8 text, since it holds {wrong[0]!a}")
    return text


def with_texts(detection: Detection, manifest: Manifest, cells: list[Any]) -> Manifest:
    """Returns the manifest with the text of these cells, and a problem for each that has none."""
    texts = []
    faults = {}
    for row, cell in enumerate(cells):
        try:
            texts.append(text_of(cell))
        except Unreadable as error:
            texts.append("")
            faults[row] = f"has no {detection.field}: {error}"
    if cells and time_columns(detection.tables[0]) and 2 * len(set(manifest.ids)) <= len(cells):
        raise DataError(
            f"data.{detection.spec.name}: {manifest.path} has times, and several texts for an id. "
            "Set type: spans, or name the column with an id for each text as id_field."
        )
    return replace(manifest, entries=texts).with_wrong_entries(faults).with_duplicates_noted()


def text_in_file(content: bytes, json_key: str) -> str:
    """Returns the text of a file or tar member, or what a dotted key leads to in its JSON."""
    if len(content) > MAX_LINE:
        raise Unreadable(f"it is longer than the limit of {MAX_LINE} bytes")
    text = whole_text(content)
    if not json_key:
        return text
    try:
        value = json.loads(text, parse_float=WrittenNumber)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise Unreadable(f"it is no JSON ({error})") from error
    return text_of(item_at(value, json_key))


def item_at(value: object, dotted_key: str) -> object:
    """Returns what a key leads to in a JSON value, and raises `Unreadable` if it leads nowhere."""
    for key in dotted_key.split("."):
        if isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        if not isinstance(value, dict):
            raise Unreadable(f"in place of {key!r}, it has {show(value)}")
        if key not in value:
            raise Unreadable(f"in place of {key!r}, it has the keys {show(list(value))}")
        value = value[key]
    return value


def _read_text_files(detection: Detection) -> Manifest:
    files = detection.text_files
    assert files, "detect_text.py has listed them"
    json_key = detection.spec.one_field() or ""

    def read(path: str) -> str | Unreadable:
        try:
            with open_stream(path) as file:
                content = unzipped(file, shown(path)).read(MAX_LINE + 1)
            return text_in_file(content, json_key)
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(path))
            return Unreadable(reason(error))

    texts = []
    faults = {}
    for row, text in enumerate(for_small_files(read, files.entries, "reading text")):
        if isinstance(text, Unreadable):
            faults[row] = f"has no {json_key or 'text'}: {text}"
            text = ""
        texts.append(text)
    manifest = replace(files, entries=texts, origins=files.entries, ids_are_paths=False)
    return manifest.with_wrong_entries(faults)


TEXT_FILES = Reader("a file for each id", _read_text_files)
