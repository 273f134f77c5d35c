"""Folders, patterns and single files in place of a table."""

import logging
import os
from collections.abc import Sequence

import numpy as np

from seqchunk.catalog.kinds.base import Contents, StreamType, TableReader
from seqchunk.errors import DataError, Problem, ProblemKind, counted
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.storage.paths import is_folder, shown
from seqchunk.storage.patterns import is_pattern, matches

logger = logging.getLogger("seqchunk")

# Notes, transcripts and the like, which nobody expects to be read from a folder.
_COMPANIONS = {
    *(".txt", ".md", ".pdf", ".html", ".log", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".csv"),
    *(".tsv", ".scp", ".lst", ".lab", ".textgrid", ".phn", ".wrd", ".stm", ".ctm", ".uem", ".srt"),
    *(".vtt", ".rttm", ".png", ".jpg", ".jpeg", ".py", ".sh", ".md5", ".db", ".ini", ".gz", ".mid"),
}


def is_listing(path: str) -> bool:
    return is_pattern(path) or is_folder(path)


def suffix_of(path: str) -> str:
    """In lower case. A web address may have a query after it."""
    return os.path.splitext(shown(path))[1].lower()


def list_files(path: str, suffixes: tuple[str, ...]) -> Table:
    """Those that end in one of `suffixes`, unless a pattern names its own extension."""
    contents = _list([path])
    return _ending_in(contents.table, suffixes) if contents.mixed else contents.table


def files_of_type(table: Table, wanted: StreamType, types: Sequence[StreamType]) -> Table:
    """A type without files of its own, such as a label, takes those of the other `types`."""
    takers = [wanted] if wanted.suffixes or wanted.named_suffixes else types
    usual = tuple(suffix for each in takers for suffix in each.suffixes)
    named = tuple(suffix for each in takers for suffix in each.named_suffixes)
    has_usual = any(entry.lower().endswith(usual) for entry in table.entries)
    taken = usual if has_usual else usual + named
    chosen = _ending_in(table, taken)
    if wanted not in takers or len(chosen.ids) == len(table.ids):
        return chosen
    of_types = {suffix for each in types for suffix in each.suffixes}
    rest = [entry for entry in table.entries if not entry.lower().endswith(taken)]
    passed = [file for file in rest if suffix_of(file) not in of_types and _may_be_data(file)]
    if not passed:
        return chosen
    firsts = {suffix_of(file): file for file in reversed(passed)}
    text = (
        f"{table.path}: passing over {counted(len(passed), 'file')}, such as "
        f"{', '.join(sorted(firsts.values())[:5])}. To read such files, name them in a glob, as "
        f"in **/*{max(firsts) or '.wav'}, or in a table."
    )
    logger.warning("%s", text)
    is_readable = any(suffix in named for suffix in firsts)
    return chosen.with_problems([Problem(ProblemKind.UNUSED, text)]) if is_readable else chosen


def _may_be_data(file: str) -> bool:
    if suffix := suffix_of(file):
        return suffix not in _COMPANIONS
    return os.path.islink(file) and not os.path.exists(file)  # it may have led to a folder


def _ending_in(table: Table, suffixes: tuple[str, ...]) -> Table:
    rows = np.flatnonzero([entry.lower().endswith(suffixes) for entry in table.entries])
    if not len(rows):
        held = f" (it has {os.path.basename(table.entries[0])})" if table.entries else ""
        wanted = ", ".join(suffixes[:6]) + (" or the like" if len(suffixes) > 6 else "")
        raise DataError(
            f"{table.path} holds no file that ends in {wanted}{held}: check the "
            "path, name the files with a glob, or name the table that lists them, such as wav.scp"
        )
    table = table.take(rows)
    return table.with_problems(table.duplicates())


def _list(paths: Sequence[str]) -> Contents:
    """A single file's id is its path below the folder that they all share, without extension."""
    listings = {path for path in paths if is_listing(path)}
    files = [shown(path) for path in paths if path not in listings]
    shared = os.path.commonprefix(files).rfind("/") + 1  # noqa: RUF071
    pairs: list[tuple[str, str]] = []
    for path in paths:
        if path in listings:
            pairs += matches(path)
        else:
            pairs.append((os.path.splitext(shown(path)[shared:])[0], path))
    name = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
    table = Table(name, [each for each, _ in pairs], [file for _, file in pairs])
    # A pattern that names an extension means it, known to us or not.
    mixed = any(not is_pattern(path) or path.endswith(("*", "{id}")) for path in listings)
    problems = [] if mixed else table.duplicates()
    return Contents(table.with_problems(problems), of_files=True, mixed=mixed)


def _read(spec: StreamSpec) -> Contents:
    return _list(spec.paths)


FOLDER = TableReader("a folder or single files", lambda spec, path: is_listing(path), _read)
