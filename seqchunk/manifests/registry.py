"""Every format of table. A new one is a subclass of `TableFile`, and a line in `TABLE_FORMATS`."""

import re

from seqchunk.manifests.parquet import ParquetTable
from seqchunk.manifests.tables import CsvTable, JsonTable, TableFile, first_line, plain_name
from seqchunk.storage.paths import shown

TABLE_FORMATS: tuple[type[TableFile], ...] = (
    CsvTable,
    JsonTable,
    ParquetTable,
)
TABLE_SUFFIXES = tuple(suffix for table in TABLE_FORMATS for suffix in table.suffixes)

_USUAL_FIRST_COLUMNS = {
    *("id", "key", "name", "utt", "utt_id", "recording", "recording_id", "file_id", "path"),
    *("file", "filename", "file_name", "audio", "wav", "audio_filepath", ""),
}


def open_table(path: str, is_json: bool = False) -> TableFile:
    """Opens a table in the format that its name tells, or else as CSV.

    `is_json` says that a text file holds JSON, whatever its name.
    """
    table_format: type[TableFile] = CsvTable
    for candidate in TABLE_FORMATS:
        if shown(path).lower().endswith(candidate.suffixes):
            table_format = candidate
    if is_json and table_format is CsvTable:
        return JsonTable(path)
    return table_format(path)


def has_header(path: str) -> bool:
    """Returns False for a file named .csv or .tsv that is a Kaldi list or a list of paths."""
    if not shown(path).lower().endswith(CsvTable.suffixes):
        return True
    line = first_line(path)
    separators = "\t" if "\t" in line else "[,;|]"
    cells = [cell.strip(' "') for cell in re.split(separators, line)]
    words = line.split() or [""]
    if {plain_name(cells[0]), plain_name(words[0])} & _USUAL_FIRST_COLUMNS:
        return True
    if "\t" not in line and re.search("[,;|]", words[0]):
        return True
    ends_in_a_value = re.search(r"\.\w+$|(^|\s)-?\d+$|\d]$", cells[-1])
    return not ends_in_a_value and (len(words) == 1 or len(cells) > 2)
