"""The reader of every path that no other reader takes: Kaldi's tables, and bare lists of paths."""

import os
import re
from array import array
from dataclasses import replace

from seqchunk.catalog.kinds.base import Contents, TableReader
from seqchunk.errors import DataError
from seqchunk.manifests.entries import ids_of_files, located
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table, read_lines, read_table
from seqchunk.storage.urls import is_url

_FILE = re.compile(r".*\.[A-Za-z]\w{1,4}(\?\S*)?")


def _read(spec: StreamSpec) -> Contents:
    if is_bare_list(spec):
        return Contents(_read_bare_lists(spec))
    return Contents(Table.concat([read_table(path) for path in spec.paths]))


def is_bare_list(spec: StreamSpec) -> bool:
    """A line with a space in it is an id and a path, unless a file has all of it as its name."""
    _, written = next(read_lines(spec.path), (0, ""))
    line = _unquoted(written)
    if not _FILE.fullmatch(line):
        return False
    folders = [spec.root] if spec.root else ["", os.path.dirname(spec.path)]
    if any(os.path.isfile(os.path.join(folder, line)) for folder in folders):
        return True
    if len(line.split()) == 1 and not is_url(line) and re.search("[,;]", line):
        raise DataError(
            f"{spec.path} seems to separate its columns by commas or semicolons: put white space "
            "after each id, or give the file a header and the extension .csv"
        )
    return len(line.split()) == 1


def _unquoted(line: str) -> str:
    return line[1:-1] if line.count('"') == 2 and line[0] == line[-1] == '"' else line


def _read_bare_lists(spec: StreamSpec) -> Table:
    if spec.type in ("label", "number", "text_int") and spec.level is None:
        raise DataError(
            f"{spec.path} lists only paths, but stream {spec.name!r} needs an id and a value on "
            "each line. To take a label from a folder's name, set level."
        )
    files, lines, origins = [], array("I"), []
    for path in spec.paths:
        for number, line in read_lines(path):
            files.append(_unquoted(line))
            lines.append(number)
            origins.append(path)
    table = Table(spec.path, ids_of_files(files), files, lines, origins=origins)
    if spec.type != "label":
        table = replace(table, entries=located(table, spec.root))
    return table.with_problems(table.duplicates())


TEXT_TABLE = TableReader("a table without a header", lambda spec, path: True, _read)
