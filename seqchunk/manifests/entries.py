"""Paths in tables that give no ids: where they start from, and which ids they make."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, islice

from seqchunk.manifests.table import Table
from seqchunk.storage.paths import shown
from seqchunk.storage.urls import is_url

_PATHS_TRIED = 20
_EXTENSION = re.compile(r"\.([A-Za-z][A-Za-z0-9]{1,6}|3gp)$")


def without_extension(path: str) -> str:
    return os.path.splitext(shown(path))[0]


def below_shared_folder(files: Sequence[str]) -> list[str]:
    """Without extension, and without the folder that all share, so that parallel tables join."""
    stems = list(map(without_extension, files))
    shared = os.path.commonprefix(stems).rfind("/") + 1  # noqa: RUF071
    return [stem[shared:] for stem in stems]


def ids_of_files(files: Sequence[str]) -> list[str]:
    """The files' names without extension or, if those repeat, with the folders that differ."""
    paths = below_shared_folder(files)
    names = [path.rpartition("/")[2] for path in paths]
    return names if len(set(names)) == len(names) else paths


def match_names(names: Iterable[str], ids: Iterable[str]) -> dict[str, str]:
    """The id that each name means, if any: itself, itself without its extension, or its file name.

    File names are compared only where they cannot be confused.
    """
    known = set(ids)
    stems = {name: name if name in known else _EXTENSION.sub("", shown(name)) for name in names}
    # `a.left` and `a.right` are two recordings, and neither is `a`.
    counts = Counter(stems.values())
    stems = {name: stem for name, stem in stems.items() if name == stem or counts[stem] == 1}
    found = {name: stem for name, stem in stems.items() if stem in known}
    free = _by_file_name(known.difference(found.values())) if len(found) < len(stems) else {}
    others = {name: stem for name, stem in stems.items() if name not in found}
    unambiguous = _by_file_name(set(others.values()))
    for name, stem in others.items():
        file_name = stem.rpartition("/")[2]
        own = free.get(file_name) if unambiguous[file_name] else None
        if own and (f"/{own}".endswith(f"/{stem}") or stem.endswith(f"/{own}")):
            found[name] = own
    return found


def _by_file_name(paths: Iterable[str]) -> dict[str, str | None]:
    """None for a file name that several have."""
    found: dict[str, str | None] = {}
    for path in paths:
        name = path.rpartition("/")[2]
        found[name] = None if name in found else path
    return found


def is_relative(path: str) -> bool:
    return not (path.startswith(("/", "~")) or is_url(path))


def located(table: Table, root: str | None) -> list[str]:
    """Relative entries start from `root`, the working directory, or else the table's folder."""
    entries: list[str] = []
    rows = range(len(table.entries))
    for path, own in groupby(rows, lambda row: table.origins[row] if table.origins else table.path):
        files = [table.entries[row] for row in own]
        tried = islice(filter(is_relative, filter(None, files)), _PATHS_TRIED)
        stays = root or (not is_url(path) and any(map(_exists, tried)))
        folder = "" if stays else os.path.join(os.path.dirname(shown(path)), "")
        entries += [folder + x if is_relative(x) else os.path.expanduser(x) for x in files]
    return entries


def _exists(entry: str) -> bool:
    """An entry of a Kaldi archive has an offset after its path."""
    return os.path.exists(entry) or os.path.isfile(entry.rpartition(".ark:")[0] + ".ark")
