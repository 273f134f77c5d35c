"""Every format of table. A new one is a subclass of `TableFile`, and a line in `TABLE_FORMATS`."""

import re

from seqchunk.manifests.parquet import ParquetTable
from seqchunk.manifests.tables import CsvTable, JsonTable, TableFile, first_line
from seqchunk.storage.paths import shown

TABLE_FORMATS: tuple[type[TableFile], ...] = (
    CsvTable,
    JsonTable,
    ParquetTable,
)
TABLE_SUFFIXES = tuple(suffix for table in TABLE_FORMATS for suffix in table.suffixes)


def open_table(path: str, is_json: bool = False) -> TableFile:
    """Opens a table in the format that its name tells, or else as JSON or CSV.

    `is_json` says that a text file holds JSON, whatever its name.
    """
    table_format: type[TableFile] | None = None
    for candidate in TABLE_FORMATS:
        if shown(path).lower().endswith(candidate.suffixes):
            table_format = candidate
    if table_format is None:
        table_format = JsonTable if starts_as_json(path) else CsvTable
    if is_json and table_format is CsvTable:
        return JsonTable(path)
    return table_format(path)


def starts_as_json(path: str) -> bool:
    """Returns whether a text file starts with a JSON object, as no other table does."""
    return bool(re.match(r'\{\s*"', first_line(path)))
