"""Lhotse's manifests of recordings and of cuts."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

from seqchunk.catalog.kinds.base import Contents
from seqchunk.errors import DataError, ProblemKind, Unreadable, show
from seqchunk.manifests.records import Json, Records, read_columns
from seqchunk.manifests.segments import WHOLE, Channels, Segments
from seqchunk.manifests.times import nearest_frame, seconds

_RECORDING_KEYS = ("id", "sources", "channel_ids", "transforms")
_CUT_TYPES = ("MonoCut", "MultiCut", "Cut")


def is_lhotse(records: Records) -> bool:
    return isinstance(records, Json) and ("sources" in records.names or has_cuts(records))


def has_cuts(records: Records) -> bool:
    return str(records.example("type")).endswith("Cut") or "recording.sources" in records.names


def read_lhotse(manifests: Sequence[Records]) -> Contents:
    return _read_cuts(manifests) if has_cuts(manifests[0]) else _read_recordings(manifests)


def _read_recordings(manifests: Sequence[Records]) -> Contents:
    listed, columns = read_columns(manifests, _RECORDING_KEYS)
    found = []
    for row, (name, sources, channels, transforms) in enumerate(zip(*columns, strict=True)):
        try:
            found.append(_file_of(name, sources, channels, transforms))
        except Unreadable as error:
            raise DataError(f"{listed.where(row)}: recording {name!r} {error}") from error
    table = replace(listed, ids=list(map(str, columns[0])), entries=[file for file, _ in found])
    table = table.with_problems(table.duplicates())
    picked = [channels for _, channels in found]
    if set(picked) == {None}:
        return Contents(table, type="sound")
    parts = Segments(replace(table, entries=table.ids), [WHOLE] * len(picked), channels=picked)
    return Contents(table, parts, "sound")


def _read_cuts(manifests: Sequence[Records]) -> Contents:
    of_recording = [f"recording.{key}" for key in ("id", "sources", "transforms", "sampling_rate")]
    keys = ["id", "type", "start", "duration", "channel", *of_recording]
    listed, columns = read_columns(manifests, keys)
    files, times, picked, names, wrong = [], [], [], {}, {}
    for row, cut in enumerate(zip(*columns, strict=True)):
        name, cut_type, start, duration, channels, recording, sources, transforms, rate = cut
        where = f"{listed.where(row)}: cut {name!r}"
        if cut_type not in (None, *_CUT_TYPES):
            raise DataError(
                f"{where} is a {cut_type}, but only cuts of one recording are read. Save it with "
                "Lhotse's save_audios, or mix and pad in the recipe."
            )
        if name is None or sources is None:
            raise DataError(f"{where} needs an id and a recording: features alone are not read")
        try:
            file, own = _file_of(recording, sources, channels, transforms)
        except Unreadable as error:
            raise DataError(f"{where} has a recording that {error}") from error
        if (span := _span(start, duration, rate)) is None:
            wrong[row] = f"needs a start and a duration in seconds, got {start} and {duration}"
        files.append(file)
        times.append(span or WHOLE)
        picked.append(own)
        names[file] = str(recording)
    table = replace(listed, ids=list(map(str, columns[0])), entries=files)
    problems = [table.fault(row, what, ProblemKind.ENTRY) for row, what in wrong.items()]
    table = table.with_problems([*problems, *table.duplicates()])
    channels = picked if set(picked) != {None} else ()
    parts = Segments(table, times, channels=channels, names=names)
    return Contents(parts.files()[0], parts, "sound")


def _span(start: object, duration: object, rate: object) -> tuple[Decimal, Decimal] | None:
    """Lhotse rounds the start and the duration to samples, each for itself."""
    first, length, exact_rate = seconds(start), seconds(duration), seconds(rate)
    if first is None or length is None or first < 0 or length <= 0:
        return None
    if exact_rate is None or exact_rate < 1:
        return first, first + length
    begin, count = (nearest_frame(time, int(exact_rate)) for time in (first, length))
    return begin / exact_rate, (begin + count) / exact_rate


def _file_of(name: object, sources: Any, channels: Any, transforms: Any) -> tuple[str, Channels]:
    """The file that holds these channels, and their places in it unless they are all of it."""
    if name is None or not (
        isinstance(sources, list) and all(isinstance(x, dict) for x in sources)
    ):
        raise Unreadable('lacks "id" or "sources"')
    if transforms:
        raise Unreadable(
            "has transforms, which are not applied. Save it as a plain file first, or if it is "
            "only resampled, take the original and set sample_rate."
        )
    wanted = _as_list(channels)
    holding = [
        x for x in sources if all(n in (_as_list(x.get("channels")) or wanted) for n in wanted)
    ]
    if len(holding) != 1:
        raise Unreadable(
            f"is not one plain file that holds its channels {show(wanted)}. Make cuts of one "
            "file's channels, or save it as a plain file first."
        )
    source_type, file = holding[0].get("type"), holding[0].get("source")
    if source_type == "shar":
        raise Unreadable("lies in Lhotse Shar: name its tars as the path, as in recording.*.tar")
    if source_type not in ("file", "url") or not isinstance(file, str) or not file:
        raise Unreadable(
            f"is not one plain file (its source is of type {show(source_type)}). Save it as a "
            "plain file first."
        )
    held = _as_list(holding[0].get("channels")) or wanted
    positions = tuple(place for place, number in enumerate(held) if number in wanted)
    if len(positions) in (0, len(held)):
        return file, None
    return file, positions[0] if len(positions) == 1 else positions


def _as_list(channels: Any) -> list[Any]:
    if channels is None:
        return []
    return channels if isinstance(channels, list) else [channels]
