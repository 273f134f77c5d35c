"""Headers that an earlier run of `seqchunk index` has read, and which of them still count.

That run may have had another working directory, or have reached its files through other links. So
the same path in a table may now name another file, and the same file may have another path.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqchunk._util.atomic import replacing
from seqchunk.core.extents import NONE
from seqchunk.sources.formats.base import Format
from seqchunk.sources.header_cache import layouts_as_fields, layouts_from_fields
from seqchunk.sources.headers import BLOB_START, SIZE, STAMP, Headers, read_headers
from seqchunk.storage.local_blobs import facts_of
from seqchunk.storage.paths import real_path
from seqchunk.storage.remote import is_url
from seqchunk.storage.tar import Member


class EarlierHeaders(NamedTuple):
    """Some entries, with the absolute paths that they had then, and their headers."""

    file_format: Format
    entries: list[str]
    headers: Headers

    def changed(self, read_at: int) -> np.ndarray:
        """Tells for each entry whether its local file has changed since that time, in ns."""
        paths = [Member.file_of(self.file_format.file_of(entry)) for entry in self.entries]
        is_local = np.array([not is_url(path) for path in paths], bool)
        local_paths = [path for path in paths if not is_url(path)]
        facts = facts_of(local_paths, "looking for changes")
        sizes, stamps = self.headers.rows[is_local][:, [SIZE, STAMP]].T
        has_changed = (facts["size"] != sizes) | _differ(facts["modified"], stamps)
        # A file that could not be read has no size here, and may have been mended.
        may_be_mended = facts["changed"] >= read_at
        changed = np.zeros(len(paths), bool)
        changed[is_local] = np.where(sizes > 0, has_changed, may_be_mended)
        return changed


def _differ(times: np.ndarray, other_times: np.ndarray) -> np.ndarray:
    """Compares many times as `has_changed` in core/twin.py does one: a copy's may be coarser."""
    seconds, fractions = np.divmod(times, 10**9)
    other_seconds, other_fractions = np.divmod(other_times, 10**9)
    are_fine = (fractions != 0) & (other_fractions != 0)
    return (seconds != other_seconds) | (are_fine & (abs(fractions - other_fractions) >= 1000))


def read_missing_headers(
    earlier: Sequence[EarlierHeaders],
    file_format: Format,
    entries: list[str],
    manifest_path: str,
    looks_for_changes: bool = True,
) -> Headers:
    """Returns what `read_headers` would, and reads no file that is unchanged since `earlier`."""
    earlier = [some for some in earlier if some.file_format.cache_key == file_format.cache_key]
    known_entries = [entry for some in earlier for entry in some.entries]
    known = Headers.concat([some.headers for some in earlier])
    source_rows = _rows_of_same_entries(file_format, entries, known_entries)

    kept = np.flatnonzero(source_rows != NONE)
    kept = kept[known.rows[source_rows[kept], SIZE] > 0]
    if looks_for_changes:
        local = kept[known.rows[source_rows[kept], BLOB_START] != NONE]
        local_entries = [entries[row] for row in local.tolist()]
        as_read = EarlierHeaders(file_format, local_entries, known.take(source_rows[local]))
        kept = np.setdiff1d(kept, local[as_read.changed(read_at=0)], assume_unique=True)

    missing = np.setdiff1d(np.arange(len(entries)), kept, assume_unique=True)
    read = Headers.unread(0)
    if len(missing):
        read = read_headers(file_format, [entries[row] for row in missing.tolist()], manifest_path)
    source_rows[missing] = len(known_entries) + np.arange(len(missing))
    headers = Headers.concat([known, read]).take(source_rows)
    headers.broken = {int(missing[row]): why for row, why in read.broken.items()}
    headers.sort_layouts()
    return headers


def _rows_of_same_entries(file_format: Format, entries: list[str], known: list[str]) -> np.ndarray:
    """Returns for each entry the row of a known one that names the same bytes, or NONE."""
    row_of = {entry: row for row, entry in enumerate(known)}
    rows = np.array([row_of.get(entry, NONE) for entry in entries], np.int64)
    unmatched = np.flatnonzero(rows == NONE).tolist()
    if unmatched and known:
        real_entry = _resolver(file_format)
        row_of = {real_entry(entry): row for row, entry in enumerate(known)}
        rows[unmatched] = [row_of.get(real_entry(entries[row]), NONE) for row in unmatched]
    return rows


def _resolver(file_format: Format) -> Callable[[str], str]:
    """Returns a function that follows the links in an entry's folder, once for each folder."""
    real_folder = cache(real_path)

    def real_entry(entry: str) -> str:
        folder = _folder_of(file_format, entry)
        return real_folder(folder) + entry[len(folder) :] if folder else entry

    return real_entry


def _folder_of(file_format: Format, entry: str) -> str:
    """Returns the local folder with which an entry starts, or "" for a URL."""
    if is_url(entry):
        return ""
    return Member.file_of(file_format.file_of(entry)).rpartition("/")[0]


def lasting_names(file_format: Format, entries: list[str]) -> list[str]:
    """Returns texts for some entries that stay the same by whatever paths those are reached.

    Other files may have the same texts. Only the first is resolved, as each folder costs requests.
    """
    names = [entry[len(_folder_of(file_format, entry)) :] for entry in entries]
    return [_resolver(file_format)(entries[0]), *names]


def save_headers(path: Path, file_format: Format, entries: list[str], headers: Headers) -> None:
    """Writes the headers. Of the entries it keeps only the folders, as a URL may hold a secret."""
    folders = [_folder_of(file_format, entry) for entry in entries]
    layouts = layouts_as_fields(headers.layouts)
    with replacing(path) as draft:
        draft.write_text(
            json.dumps([folders, headers.frames.tolist(), headers.rows.T.tolist(), layouts])
        )


def load_headers(path: Path, file_format: Format, entries: list[str]) -> EarlierHeaders | None:
    """Reads what was saved for entries with the same `lasting_names`.

    Returns None if the file is missing, or was cut short by a crash of its machine.
    """
    try:
        folders, frames, columns, layouts = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    earlier_entries = [
        folder + entry[len(_folder_of(file_format, entry)) :]
        for folder, entry in zip(folders, entries, strict=True)
    ]
    headers = Headers(np.array(frames), np.array(columns).T, layouts_from_fields(layouts))
    return EarlierHeaders(file_format, earlier_entries, headers)
