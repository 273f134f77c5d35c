"""NeMo's manifests: a file on each line, or a part of one."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from seqchunk.catalog.kinds.base import Contents
from seqchunk.errors import DataError, ProblemKind, show
from seqchunk.manifests.entries import below_shared_folder, is_relative
from seqchunk.manifests.records import Json, Records, read_columns
from seqchunk.manifests.segments import TO_THE_END, Segments
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.manifests.tars import nemo_members
from seqchunk.manifests.times import seconds
from seqchunk.storage.paths import shown
from seqchunk.storage.urls import is_url

PATH_KEYS = ("audio_filepath", "audio_filename")
# Durations are often written to a tenth of a second.
_ROUNDING = Decimal("0.06")
# NeMo reads up to the end of the file, so these stand for a duration that nobody measured.
_PLACEHOLDERS = {10**power for power in range(3, 9)}


def is_nemo(records: Records) -> bool:
    return isinstance(records, Json) and any(key in records.names for key in PATH_KEYS)


def read_parts(spec: StreamSpec, manifests: Sequence[Records]) -> Segments:
    """Its entries are the files as they are written."""
    id_field = spec.id_field and manifests[0].named(spec.id_field, "id_field")
    listed, columns = read_columns(manifests, [*PATH_KEYS, "offset", "duration", id_field])
    files, times, wrong, open_rows = [], [], {}, []
    for row, (path, name, offset, given, own_id) in enumerate(zip(*columns, strict=True)):
        if not isinstance(file := path or name, str) or not file:
            raise DataError(
                f"{listed.where(row)}: expected one path as audio_filepath, got {show(file)}"
            )
        if id_field and own_id is None:
            raise DataError(f"{listed.where(row)} has no {id_field}: add it")
        files.append(file)
        start, duration = seconds(offset or 0), seconds(given or 0)
        if start is None or duration is None or start < 0:
            wrong[row] = f"needs seconds as offset and duration, got {offset} and {given}"
            start, duration = Decimal(0), Decimal(0)
        times.append((start, start + duration if duration > 0 else TO_THE_END))
        if duration in _PLACEHOLDERS:
            open_rows.append(row)
    stems = below_shared_folder(files)
    ids = list(map(str, columns[-1])) if id_field else _ids(stems, [start for start, _ in times])
    table = replace(listed, ids=ids, entries=files)
    problems = [table.fault(row, what, ProblemKind.ENTRY) for row, what in wrong.items()]
    return Segments(
        table.with_problems([*problems, *table.duplicates()]),
        times,
        undershoot=Decimal(0) if any(start for start, _ in times) else _ROUNDING,
        names=dict(zip(files, stems, strict=True)),
        open_ended=frozenset(ids[row] for row in open_rows),
    )


def _ids(stems: list[str], starts: list[Decimal]) -> list[str]:
    """NeMo numbers its entries by line, so two may have the same file and offset."""
    ids: list[str] = []
    seen: Counter[str] = Counter()
    for stem, start in zip(stems, starts, strict=True):
        name = f"{stem}@{start.normalize():f}" if start else stem
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids


def read_nemo(spec: StreamSpec, manifests: Sequence[Records], column: str | None) -> Contents:
    """`column` names other files than the usual key's, which are cut alike."""
    parts = read_parts(spec, manifests)
    table, shards = parts.table, [None] * len(parts.times)
    if column not in (None, *PATH_KEYS):
        _, [others] = read_columns(manifests, [column])
        for row, file in enumerate(others):
            if not isinstance(file, str) or not file:
                raise DataError.of(table.fault(row, f"needs a path as {column}, got {show(file)}"))
        names = {new: parts.names[old] for new, old in zip(others, table.entries, strict=True)}
        table = replace(table, entries=others)
        parts = replace(parts, table=table, names=names)
    elif "shard_id" in manifests[0].names:
        _, [shards] = read_columns(manifests, ["shard_id"])
    files, rows = parts.files()
    members = None
    if all(isinstance(number, int) for number in shards):
        numbers = [int(shards[row] or 0) for row in rows]
        members = nemo_members(manifests[0].path, spec.root, files.ids, numbers)
    return Contents(replace(files, entries=members or _located(files, spec.root)), parts, "sound")


def _located(files: Table, root: str | None) -> list[str]:
    """NeMo's own rule for a relative path: the working directory, or else the manifest's folder."""
    entries = []
    for row, file in enumerate(files.ids):
        manifest = files.origins[row] if files.origins else files.path
        if root or not is_relative(file) or (not is_url(manifest) and os.path.exists(file)):
            entries.append(os.path.expanduser(file))
        else:
            entries.append(os.path.join(os.path.dirname(shown(manifest)), file))
    return entries
