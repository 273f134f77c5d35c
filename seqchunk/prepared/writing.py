"""Storing one stream of some sequences, which may come a part at a time. reading.py opens it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqchunk.catalog.alignment import align, alignment_key, form_of
from seqchunk.catalog.kinds.files import FORMATS, format_keys
from seqchunk.catalog.kinds.labels import class_numbers
from seqchunk.catalog.streams import Column, Regions, Sequences, Stream
from seqchunk.errors import ConfigError, without_secrets
from seqchunk.prepared.stored import StoredWriter, layout_as_json
from seqchunk.sources.activity import Activity
from seqchunk.sources.files import Files
from seqchunk.sources.resample import Resampled
from seqchunk.storage.strings import Strings

AddFrames = Callable[[StoredWriter, Sequences, str], None]
"""Stores a stream's frames, or where they lie."""


def store_stream(
    parts: Iterable[Sequences],
    name: str,
    folder: Path,
    add_frames: AddFrames,
    classes: list[str] | None = None,
) -> None:
    """`classes` are a label's in all parts, where there are several."""
    writer, alignment = StoredWriter(folder), _AlignmentWriter()
    faults, marked = [], {}
    for part in parts:
        first, at_fault = len(writer.texts("ids")), []
        writer.texts("ids").add(part.ids)
        for sequence, problems in part.broken().items():
            marked[part.ids[sequence]] = first + sequence
            if own := [(each.id, each.text) for each in problems if each.stream == name]:
                faults += own
                at_fault.append(sequence)
        if name in part.columns:
            _add_column(writer, part.columns[name], classes, at_fault)
            continue
        stream = part.streams[name]
        if isinstance(stream.source, Activity) and part.clock:
            _add_turns(writer, stream, stream.source, part.clock)
        else:
            add_frames(writer, part, name)
        if stream.trimmed is not None:
            writer.column("trimmed").add(stream.trimmed)
        if stream is part.clock:
            alignment.add(writer, part, first)
    alignment.close(writer)
    writer.details["faults"] = faults
    writer.close(marked)


def store_regions(ids: Sequence[str], regions: Regions, folder: Path) -> None:
    writer = StoredWriter(folder)
    writer.texts("ids").add(ids)
    for column in regions.columns.values():
        _add_column(writer, column, None)
    for name in ("sequence", "start", "stop"):
        writer.column(name).add(getattr(regions, name))
    writer.details["kind"] = "regions"
    writer.close({})


def _add_column(
    writer: StoredWriter, column: Column, classes: list[str] | None, at_fault: Sequence[int] = ()
) -> None:
    values = column.values[:]
    if column.classes is None:
        writer.details["kind"] = "numbers"
    else:
        classes = classes or column.classes
        # A missing label is 0 in the whole corpus, and a part may have no class at all.
        values = np.append(class_numbers(column.classes, classes), 0)[values]
        values[list(at_fault)] = 0
        writer.details |= {"kind": "labels", "classes": classes}
    writer.column("numbers").add(values)


def _add_turns(writer: StoredWriter, stream: Stream, source: Activity, clock: Stream) -> None:
    turns, counts = source.turns_of(stream.item[:])
    writer.details |= {"kind": "events" if source.classes else "turns", "classes": source.classes}
    writer.column("lengths").add(clock.lengths)
    writer.column("counts").add(counts)
    writer.column("turns").add(turns.reshape(-1))


def add_locations(writer: StoredWriter, sequences: Sequences, name: str) -> None:
    stream = sequences.streams[name]
    files = stream.source.inner if isinstance(stream.source, Resampled) else stream.source
    if not isinstance(files, Files) or not (stream.format_keys or stream.spec.type in FORMATS):
        raise ConfigError(
            f"data.{name} cannot be indexed, since its frames lie inside {stream.spec.path} and "
            "not in files or tar members of their own: use `seqchunk pack`"
        )
    keys = stream.format_keys or format_keys(stream.spec, files.format)
    if (earlier := writer.details.get("format", keys)["type"]) != keys["type"]:
        raise ConfigError(f"data.{name} holds {earlier} and {keys['type']} files: set its type")
    items, item = np.unique(stream.item[:], return_inverse=True)
    entries, headers = files.scanned(
        items, lambda layout: writer.number_of("header_layouts", layout_as_json(layout))
    )
    if any(without_secrets(x) != x for x in entries):
        raise ConfigError(
            f"data.{stream.spec.name} has URLs with a query or a password, which an index would "
            "have to store: use s3://, gs:// or az:// with keys in the environment"
        )
    writer.details |= {"kind": "files", "format": keys, "slow": stream.slow_to_shuffle}
    writer.details.setdefault("header_layouts", [])
    numbers = [writer.number_of("layouts", layout_as_json(each)) for each in files.layouts]
    writer.column("item").add(item + len(writer.texts("entries")))
    writer.column("origin").add(stream.origin)
    writer.column("lengths").add(stream.lengths)
    writer.texts("entries").add(entries)
    writer.column("headers").add(headers)
    writer.column("frames").add(files.lengths[items])
    writer.column("layout").add(np.array(numbers)[files.layout_of[items]])
    if isinstance(stream.source, Resampled):
        writer.details["rate"] = stream.source.layouts[0].rate
    # A part without any readable audio is not resampled, though the others are.
    if stream.spec.sample_rate or isinstance(stream.source, Resampled):
        writer.column("resampled").add(stream.source.lengths[items])
    if stream.recordings is not None:
        writer.texts("recordings").add(Strings.of(stream.recordings).at(items))


class _AlignmentWriter:
    """Joins the parts' alignments into the one that `align` would give for all of them."""

    def __init__(self) -> None:
        self._forms: dict[str, int] = {}
        self._hashes: dict[str, Any] = {}
        self._about: dict[str, Any] = {
            "examples": [],
            "ratios": {},
            "multiples": [],
            "lost": {},
            "broken": [],
        }
        self._part: Sequences | None = None

    def add(self, writer: StoredWriter, part: Sequences, first: int) -> None:
        found, about, self._part = align(part), self._about, part
        numbers, unreadable = np.zeros(len(found.examples), np.int64), part.broken()
        for form, example in enumerate(found.examples):
            if example in unreadable:  # and so is all of this part
                continue
            if (key := form_of(part, example)) not in self._forms:
                self._forms[key] = len(self._forms)
                about["examples"].append(first + example)
                about["multiples"].append(found.multiples[form])
                for name, ratios in found.ratios.items():
                    about["ratios"].setdefault(name, []).append(str(ratios[form]))
            numbers[form] = self._forms[key]
        forms = numbers[found.forms[:]]
        forms[list(unreadable)] = 0
        writer.column("aligned").add(found.lengths)
        writer.column("forms").add(forms)
        writer.column("unaligned").add(found.stored)
        for number, (name, stream) in enumerate(part.streams.items()):
            if name in found.lost:
                about["lost"][name] = f"lost-{number}"
            writer.column(f"lost-{number}").add(found.lost.get(name, np.zeros_like(forms)))
            own = self._hashes.setdefault(name, hashlib.sha256())
            own.update(stream.lengths[:].astype("<i8").tobytes())
        for sequence, problems in found.broken.items():
            about["broken"] += [
                (first + sequence, x.kind.value, x.text, x.id, x.stream) for x in problems
            ]

    def close(self, writer: StoredWriter) -> None:
        if self._part is not None and self._forms:
            lengths = {name: each.hexdigest()[:16] for name, each in self._hashes.items()}
            key = alignment_key(self._part, lengths, list(self._forms))
            lost = self._about["lost"]
            in_order = {name: lost[name] for name in self._part.streams if name in lost}
            writer.details["alignment"] = self._about | {"key": key, "lost": in_order}
