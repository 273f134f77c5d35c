"""The readers of Lhotse's and NeMo's manifests, whose rows may be segments of recordings."""

import os
from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from seqchunk.errors import DataError, Unreadable, show
from seqchunk.manifests.intervals import Times, nearest_frame, seconds
from seqchunk.manifests.manifest import TO_THE_END, WHOLE, Channels, Manifest, Segments
from seqchunk.manifests.paths import below_shared_folder, is_relative
from seqchunk.manifests.reader import Detection, Reader, RootRule
from seqchunk.manifests.rows import split_rows, with_values
from seqchunk.manifests.tables import is_list_of_objects
from seqchunk.manifests.tars import nemo_members
from seqchunk.storage.paths import shown
from seqchunk.storage.remote import is_url

# Lhotse.

_RECORDING_KEYS: list[str | None] = ["id", "sources", "channel_ids", "transforms"]
_CUT_KEYS: list[str | None] = [
    *("id", "type", "start", "duration", "channel"),
    *("recording.id", "recording.sources", "recording.transforms", "recording.sampling_rate"),
]
_CUT_TYPES = (None, "MonoCut", "MultiCut", "Cut")


def _read_recordings(detection: Detection) -> Manifest:
    places, columns = detection.read_columns()
    files = []
    channels = []
    for row, recording in enumerate(zip(*columns.values(), strict=True)):
        try:
            file, channels_in_file = _file_of(*recording)
        except Unreadable as error:
            raise DataError(f"{places.where(row)}: recording {recording[0]!r} {error}") from error
        files.append(file)
        channels.append(channels_in_file)
    ids = list(map(str, columns["id"]))
    recordings = replace(places, ids=ids, entries=files).with_duplicates_noted()
    if set(channels) == {None}:
        return recordings
    segments = Segments.of(replace(recordings, entries=ids), [WHOLE] * len(ids), channels)
    return replace(recordings, segments=segments)


def _read_cuts(detection: Detection) -> Manifest:
    places, columns = detection.read_columns()
    files = []
    times = []
    channels = []
    recording_of_file = {}
    faults = {}
    for row, cut in enumerate(zip(*columns.values(), strict=True)):
        name, cut_type, start, duration, wanted_channels, recording, sources, transforms, rate = cut
        where = f"{places.where(row)}: cut {name!r}"
        if cut_type not in _CUT_TYPES:
            raise DataError(
                f"{where} is a {cut_type}, but only cuts of one recording are read. Save it with "
                "Lhotse's save_audios, or mix and pad in the recipe."
            )
        if name is None or sources is None:
            raise DataError(f"{where} needs an id and a recording: features alone are not read")
        try:
            file, channels_in_file = _file_of(recording, sources, wanted_channels, transforms)
        except Unreadable as error:
            raise DataError(f"{where} has a recording that {error}") from error
        cut_times = _times_of_cut(start, duration, rate)
        if cut_times is None:
            faults[row] = f"needs a start and a duration in seconds, got {start} and {duration}"
        files.append(file)
        times.append(cut_times or WHOLE)
        channels.append(channels_in_file)
        recording_of_file[file] = str(recording)
    cuts = replace(places, ids=list(map(str, columns["id"])), entries=files)
    cuts = cuts.with_wrong_entries(faults).with_duplicates_noted()
    segments = replace(Segments.of(cuts, times, channels), names=recording_of_file)
    recordings, _ = segments.files()
    return recordings


def _times_of_cut(start: object, duration: object, rate: object) -> Times | None:
    """Returns a cut's start and end. Lhotse rounds the start and the duration, each for itself."""
    first = seconds(start)
    length = seconds(duration)
    if first is None or length is None or first < 0 or length <= 0:
        return None
    exact_rate = seconds(rate)
    if exact_rate is None or exact_rate < 1:
        return first, first + length
    first_sample = nearest_frame(first, int(exact_rate))
    samples = nearest_frame(length, int(exact_rate))
    return first_sample / exact_rate, (first_sample + samples) / exact_rate


def _file_of(name: object, sources: Any, channels: Any, transforms: Any) -> tuple[str, Channels]:
    """Returns the file that holds these channels, and their places in it unless they are all."""
    if name is None or not is_list_of_objects(sources):
        raise Unreadable('lacks "id" or "sources"')
    if transforms:
        raise Unreadable(
            "has transforms, which are not applied. Save it as a plain file first, or if it is "
            "only resampled, take the original and set sample_rate."
        )
    wanted = _as_list(channels)
    source = _source_with_channels(sources, wanted)
    file = source.get("source")
    source_type = source.get("type")
    if source_type == "shar":
        raise Unreadable("lies in Lhotse Shar: name its tars as the path, as in recording.*.tar")
    if source_type not in ("file", "url") or not isinstance(file, str) or not file:
        raise Unreadable(
            f"is not one plain file (its source is of type {show(source_type)}). Save it as a "
            "plain file first."
        )
    held = _as_list(source.get("channels")) or wanted
    places = tuple(place for place, number in enumerate(held) if number in wanted)
    if len(places) in (0, len(held)):
        return file, None
    if len(places) == 1:
        return file, places[0]
    return file, places


def _source_with_channels(sources: list[dict[str, Any]], wanted: list[Any]) -> dict[str, Any]:
    fitting = []
    for source in sources:
        held = _as_list(source.get("channels")) or wanted
        if all(number in held for number in wanted):
            fitting.append(source)
    if len(fitting) != 1:
        raise Unreadable(
            f"is not one plain file that holds its channels {show(wanted)}. Make cuts of one "
            "file's channels, or save it as a plain file first."
        )
    return fitting[0]


def _as_list(channels: Any) -> list[Any]:
    if channels is None:
        return []
    if isinstance(channels, list):
        return channels
    return [channels]


LHOTSE_RECORDINGS = Reader(
    "Lhotse's recordings",
    _read_recordings,
    RootRule.WORKING_DIRECTORY,
    columns=lambda _: _RECORDING_KEYS,
)
LHOTSE_CUTS = Reader(
    "Lhotse's cuts",
    _read_cuts,
    RootRule.WORKING_DIRECTORY,
    columns=lambda _: _CUT_KEYS,
    split=split_rows,
)


# NeMo.

NEMO_PATH_KEYS = ("audio_filepath", "audio_filename")
_NEMO_KEYS = (*NEMO_PATH_KEYS, "offset", "duration")
# Durations are often written to a tenth of a second.
_ROUNDING = Decimal("0.06")
# NeMo reads up to the end of the file, so these stand for a duration that nobody measured.
_PLACEHOLDERS = {10**power for power in range(3, 9)}


def _nemo_columns(detection: Detection) -> list[str | None]:
    return [*_NEMO_KEYS, "shard_id", detection.id_column, detection.entry_column]


def _read_nemo_files(detection: Detection) -> Manifest:
    places, columns = detection.read_columns()
    segments = _nemo_segments(places, columns, detection.id_column)
    if detection.field not in NEMO_PATH_KEYS:
        segments = _in_other_files(segments, columns[detection.entry_column], detection.field)
    recordings, first_rows = segments.files()
    root = detection.spec.root
    shard_ids = columns["shard_id"]
    members = None
    is_tarred = detection.field in NEMO_PATH_KEYS and "shard_id" in detection.tables[0].names
    if is_tarred and all(isinstance(number, int) for number in shard_ids):
        shard_of_file = [int(shard_ids[row]) for row in first_rows]
        members = nemo_members(detection.tables[0].path, root, recordings.ids, shard_of_file)
    return replace(recordings, entries=members or _located_as_by_nemo(recordings, root))


def _read_nemo_values(detection: Detection) -> Manifest:
    places, columns = detection.read_columns()
    ids = _nemo_segments(places, columns, detection.id_column).manifest.ids
    return with_values(detection, replace(places, ids=ids), columns[detection.entry_column])


def _nemo_segments(
    places: Manifest, columns: dict[str | None, list[Any]], id_column: str | None
) -> Segments:
    """Returns the rows as segments of their files, which stay as they are written."""
    files = []
    times: list[Times] = []
    faults = {}
    open_ended_rows = []
    cells = zip(*(columns[key] for key in (*_NEMO_KEYS, id_column)), strict=True)
    for row, (filepath, filename, offset, duration, row_id) in enumerate(cells):
        file = filepath or filename
        if not isinstance(file, str) or not file:
            raise DataError(
                f"{places.where(row)}: expected one path as audio_filepath, got {show(file)}"
            )
        if id_column and row_id is None:
            raise DataError(f"{places.where(row)} has no {id_column}: add it")
        files.append(file)
        start = seconds(offset or 0)
        length = seconds(duration or 0)
        if start is None or length is None or start < 0:
            faults[row] = f"needs seconds as offset and duration, got {offset} and {duration}"
            times.append(WHOLE)
            continue
        times.append((start, start + length if length > 0 else TO_THE_END))
        if length in _PLACEHOLDERS:
            open_ended_rows.append(row)

    stems = below_shared_folder(files)
    ids = list(map(str, columns[id_column])) if id_column else _made_ids(stems, times)
    manifest = replace(places, ids=ids, entries=files).with_wrong_entries(faults)
    has_offsets = any(start for start, _ in times)
    return replace(
        Segments.of(manifest.with_duplicates_noted(), times),
        undershoot=Decimal(0) if has_offsets else _ROUNDING,
        names=dict(zip(files, stems, strict=True)),
        open_ended=frozenset(ids[row] for row in open_ended_rows),
    )


def _made_ids(stems: list[str], times: list[Times]) -> list[str]:
    """Makes ids of file and offset. NeMo goes by lines, so two rows may have both alike."""
    ids = []
    seen: Counter[str] = Counter()
    for stem, (start, _) in zip(stems, times, strict=True):
        name = f"{stem}@{start.normalize():f}" if start else stem
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids


def _in_other_files(segments: Segments, files: list[Any], field: str | None) -> Segments:
    """Returns the same cuts of the files that another field names."""
    names = {}
    for row, file in enumerate(files):
        if not isinstance(file, str) or not file:
            what = f"needs a path as {field}, got {show(file)}"
            raise DataError.of(segments.manifest.fault(row, what))
        names[file] = segments.name_of(segments.intervals.owner[row])
    intervals = replace(segments.intervals, owner=np.array(files, object))
    manifest = replace(segments.manifest, entries=files)
    return replace(segments, manifest=manifest, intervals=intervals, names=names)


def _located_as_by_nemo(recordings: Manifest, root: str | None) -> list[str]:
    """Applies NeMo's rule to each path: the working directory, or else the manifest's folder."""
    entries = []
    for row, file in enumerate(recordings.ids):
        table_path = recordings.origin(row)
        if root or not is_relative(file) or (not is_url(table_path) and os.path.exists(file)):
            entries.append(os.path.expanduser(file))
        else:
            entries.append(os.path.join(os.path.dirname(shown(table_path)), file))
    return entries


NEMO_FILES = Reader("a NeMo manifest", _read_nemo_files, RootRule.EITHER, _nemo_columns)
NEMO_VALUES = Reader("a NeMo manifest", _read_nemo_values, columns=_nemo_columns)
