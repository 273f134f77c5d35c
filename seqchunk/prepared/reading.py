"""The stream types of what `seqchunk pack` and `seqchunk index` wrote. writing.py writes it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

import numpy as np

from seqchunk.catalog.alignment import Alignment, KnownAlignment
from seqchunk.catalog.kinds.base import FRAME_KEYS, Listing, Opened, ReadContents, StreamType
from seqchunk.catalog.kinds.files import format_from
from seqchunk.catalog.kinds.frames import adapt
from seqchunk.catalog.streams import Column, Regions, Stream
from seqchunk.errors import DataError, Problem, ProblemKind
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.prepared.packed import Shards
from seqchunk.prepared.stored import DAMAGE, HEAD, Stored, head_of, layouts_from_json, load
from seqchunk.sources.activity import Activity
from seqchunk.sources.files import Files, Scanned
from seqchunk.sources.resample import Resampled
from seqchunk.sources.scan import raise_unless_bad_data
from seqchunk.sources.source import Source
from seqchunk.storage.mapped import Mapped
from seqchunk.storage.paths import is_file
from seqchunk.storage.strings import Strings

REGIONS = "regions"
"""The folder of a corpus's regions, beside those of its streams."""


def _list(spec: StreamSpec, _: ReadContents) -> Listing:
    with _loaded(spec.name, spec.path) as stored:
        part = _column(stored) if stored.kind in ("labels", "numbers") else _stream(spec, stored)
        faults = stored.details.get("faults", [])
        problems = [Problem(ProblemKind.ENTRY, text, name) for name, text in faults]
    beside = {}
    if isinstance(part, Column):
        spec.disallow("a label or number", "hop", "length", "sample_rate", "channel", "tolerance")
    elif isinstance(part.source, Activity):
        spec.disallow("turns or events", "sample_rate", "channel")
        if not part.classes:
            beside[f"{spec.name}_speakers"] = Column(part.source.speakers)
    else:
        part = _adapted(spec, part)
    whole, ids = Opened(part, problems, beside), stored.columns["ids"]
    return Listing(
        spec, Table(spec.path, ids, []), lambda x: whole if len(x) == len(ids) else whole.take(x)
    )


def _column(stored: Stored) -> Column:
    return Column(stored.columns["numbers"], stored.details.get("classes"))


def _stream(spec: StreamSpec, stored: Stored) -> Stream:
    columns, source = stored.columns, _source(spec, stored)
    count = len(columns["ids"])
    return Stream(
        spec,
        source,
        columns.get("item", columns["ids"].positions),
        columns.get("origin", np.broadcast_to(np.int64(0), count)),
        columns["lengths"] if stored.kind == "files" else source.lengths,
        recordings=columns.get("recordings"),
        trimmed=columns.get("trimmed"),
        classes=stored.details.get("classes"),
        slow_to_shuffle=stored.details.get("slow"),
        format_keys=stored.details.get("format"),
        known_alignment=_alignment(stored) if "alignment" in stored.details else None,
    )


def _source(spec: StreamSpec, stored: Stored) -> Source:
    columns, details = stored.columns, stored.details
    if stored.kind == "frames":
        return Shards(spec.path, stored)
    if stored.kind in ("turns", "events"):
        turns = np.asarray(columns["turns"]).reshape(-1, 3)
        samples = np.asarray(columns["lengths"])
        sequence = np.repeat(np.arange(len(samples)), np.asarray(columns["counts"]))
        return Activity(spec.path, turns, sequence, samples, spec.hop or 1, details.get("classes"))
    scanned = Scanned(
        spec.path,
        columns["entries"],
        columns["headers"],
        columns["frames"],
        layouts_from_json(details["header_layouts"]),
        layouts_from_json(details["layouts"]),
        columns["layout"],
    )
    files = Files.restored(format_from(details["format"]), scanned)
    return Resampled(files, details["rate"], columns["resampled"]) if "rate" in details else files


def _adapted(spec: StreamSpec, stream: Stream) -> Stream:
    """A stored recipe keeps `sample_rate`, which loosens the alignment, though it is applied."""
    applied = all(layout.rate == spec.sample_rate for layout in stream.source.layouts)
    rest = replace(spec, sample_rate=None) if applied else spec
    if rest.sample_rate is None and rest.channel is None:
        return stream
    if spec.type == "indexed":
        rest.disallow("an index, unless its recipe had the same", "sample_rate", "channel")
    return Stream.of(spec, adapt(rest, stream.source))


def _alignment(stored: Stored) -> KnownAlignment:
    about, columns = stored.details["alignment"], stored.columns
    broken: dict[int, list[Problem]] = {}
    for sequence, kind, *rest in about["broken"]:
        broken.setdefault(sequence, []).append(Problem(ProblemKind(kind), *rest))
    alignment = Alignment(
        columns["aligned"],
        columns["forms"],
        about["examples"],
        {name: list(map(Fraction, each)) for name, each in about["ratios"].items()},
        about["multiples"],
        columns["unaligned"],
        {name: columns[column] for name, column in about["lost"].items()},
        broken,
    )
    return KnownAlignment(about["key"], alignment)


@contextmanager
def _loaded(name: str, folder: str) -> Iterator[Stored]:
    file = head_of(folder)
    try:
        yield load(file)
    except DataError:
        raise
    except OSError as error:
        raise_unless_bad_data(error, file)
        raise DataError(
            f"stream {name!r}: cannot read {error.filename or file}: {error.strerror}. Use the "
            "recipe.yaml that `seqchunk pack` or `seqchunk index` wrote, beside its folders."
        ) from error
    except DAMAGE as error:
        raise DataError(
            f"stream {name!r}: {file} is damaged ({error}). Copy it again, or index or pack the "
            "data again."
        ) from error


def holds_regions(paths: Sequence[str]) -> bool:
    """Whether these are the stored regions of a pack or index, and no tables."""
    return os.path.basename(paths[0]) == REGIONS and is_file(os.path.join(paths[0], HEAD))


def stored_regions(folder: str, label: str | None, ids: Sequence[str]) -> Regions:
    """Those of the sequences with these `ids`."""
    with _loaded("regions", folder) as stored:
        columns = stored.columns
        labels = {label: _column(stored)} if label else {}
        regions = Regions(columns["sequence"], columns["start"], columns["stop"], labels)
    if columns["ids"] == ids:
        return regions
    position = {name: number for number, name in enumerate(ids)}
    sequence = np.array([position.get(name, -1) for name in columns["ids"]])[regions.sequence]
    rows = np.flatnonzero(sequence >= 0)
    rows = rows[np.argsort(sequence[rows], kind="stable")]
    return replace(regions.take(rows), sequence=sequence[rows])


def verify(name: str, folder: str) -> list[Problem]:
    """Compares every checksum of a stored stream. Damage to its columns is a `DataError`."""
    with _loaded(name, folder) as stored:
        for column in stored.columns.values():
            if isinstance(column, (Mapped, Strings)):
                column.check()
        found = Shards(folder, stored).damage() if stored.kind == "frames" else []
    ids = stored.columns["ids"]
    return [
        Problem(
            ProblemKind.UNREADABLE, f"id {ids[item]!r}, stream {name!r}, {text}", ids[item], name
        )
        for item, text in found
    ]


PACKED = StreamType("packed", FRAME_KEYS, _list)
INDEXED = StreamType("indexed", FRAME_KEYS, _list)
