"""Samples of a plain dataset, held until their chunks have gone into batches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from seqchunk.batch.assembly import Assembler
from seqchunk.batch.spans import Spans
from seqchunk.batch.transform import numbers, stack
from seqchunk.drivers.samples import call_collate, id_and_fields
from seqchunk.errors import ConfigError, DataError, Unreadable, show
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.arrays import Arrays, describe
from seqchunk.sources.source import Source

_ALL_CUT_ALIKE = (
    "A plain dataset's arrays are all cut alike; for other frame rates and whole values, use a "
    "Corpus, whose streams have hop and role."
)


@dataclass(frozen=True)
class Sample:
    id: str
    length: int
    names: list[str]
    """Of all its values, in the dataset's order."""
    chunked: dict[str, Any]
    repeated: dict[str, Any]
    offsets: dict[int, int] | None = None
    """If `chunked` holds just the chunks, end to end: for each start, where that chunk lies."""

    @property
    def streams(self) -> dict[str, None]:
        return dict.fromkeys([*self.chunked, *(f"{name} (not cut)" for name in self.repeated)])

    @property
    def form(self) -> tuple[Any, ...]:
        """Only samples of one form can be stacked."""
        arrays = sorted(self.chunked.items())
        return tuple((name, array.dtype.str[1:], array.shape[1:]) for name, array in arrays)


def to_sample(collate_fn: Callable[..., Any] | None, keys: list[Any], loaded: list[Any]) -> Sample:
    """What the dataset gave for one key."""
    if collate_fn is None:
        return make_sample(*id_and_fields(keys[0], loaded[0]), None, _ALL_CUT_ALIKE)
    name, batch = _collated(keys[0], loaded[0], call_collate(collate_fn, keys, loaded))
    return make_sample(name, *unbatch(name, batch, 0), _ALL_CUT_ALIKE)


def _collated(key: Any, sample: Any, batch: Any) -> tuple[str, Mapping[str, Any]]:
    match batch:
        case [[name], Mapping() as fields]:
            return str(name), fields
        case Mapping():
            return str(sample[0] if isinstance(sample, tuple) else key), batch
    raise DataError(
        f"collate_fn gave {show(batch)}: return (ids, {{name: batch}}) or {{name: batch}}"
    )


def unbatch(name: str, batch: Mapping[str, Any], row: int) -> tuple[dict[str, Any], dict[str, int]]:
    """The values in one row of a collated batch, and the lengths of those that have one."""
    try:
        fields = {key: value[row] for key, value in batch.items() if not key.endswith("_lengths")}
        paired = [key for key in fields if f"{key}_lengths" in batch]
        return fields, {key: int(batch[f"{key}_lengths"][row]) for key in paired}
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise DataError(
            f"collate_fn gave {show(batch)} for id {name!r}: every value must have a row for each "
            "sample, and a length must be one number"
        ) from error


def make_sample(
    name: str, fields: Mapping[str, Any], lengths: Mapping[str, int | None] | None, advice: str
) -> Sample:
    """The values in `lengths` are cut, as far as their length if they have one. Without `lengths`,
    all arrays are. `advice` is for arrays of unequal length."""
    chunked, repeated = {}, {}
    for key, value in fields.items():
        array = numbers(name, key, value)
        if lengths is not None and key in lengths:
            if array is None or not array.ndim:
                raise DataError(f"id {name!r} has {key}_lengths, but {key!r} is no array to cut")
            chunked[key] = array[: lengths[key]]
        elif lengths is None and array is not None and array.ndim:
            chunked[key] = array
        else:
            repeated[key] = value if array is None else array
    if not chunked:
        how = "an array" if lengths is None else "a key with a `<key>_lengths` partner"
        raise DataError(f"id {name!r} has nothing to cut among {list(fields)}: that takes {how}")
    clock, length = next((key, len(array)) for key, array in chunked.items())
    for key, array in chunked.items():
        try:
            describe(array)
        except Unreadable as error:
            raise DataError(f"id {name!r}, stream {key!r}: {error}") from error
        if len(array) != length:
            raise DataError(
                f"id {name!r} has {len(array)} frames in stream {key!r}, but {length} in stream "
                f"{clock!r}. {advice}"
            )
    return Sample(name, length, list(fields), chunked, repeated)


def only_chunks(sample: Sample, rows: Rows) -> Sample:
    """Lets go of a long sample that gave only these few chunks."""
    if not 0 < 2 * rows.width.sum() <= sample.length:
        return sample
    starts, stops = rows.start.tolist(), (rows.start + rows.width).tolist()
    spans = [
        slice(start, min(stop, sample.length)) for start, stop in zip(starts, stops, strict=True)
    ]
    kept = {name: np.concatenate([x[span] for span in spans]) for name, x in sample.chunked.items()}
    offsets = accumulate((span.stop - span.start for span in spans), initial=0)
    return replace(sample, chunked=kept, offsets=dict(zip(starts, offsets, strict=False)))


class HeldSamples(Assembler):
    """The batches of one flush. A row's sequence is its place among `samples`."""

    def __init__(self, samples: list[Sample], repeats: bool, pads: bool, emit_starts: bool) -> None:
        self._repeats, self._pads, self._emit_starts = repeats, pads, emit_starts
        first = samples[0]
        added = [f"{name}_lengths" for name in first.chunked] if pads else []
        for name in [*added, "chunk_starts"] if emit_starts else added:
            if name in first.names:
                raise ConfigError(f"seqchunk adds {name!r} to the batch itself: rename that stream")
        self._ids = np.fromiter((sample.id for sample in samples), object, len(samples))
        self._lengths = np.array([sample.length for sample in samples])
        self._offsets = [sample.offsets for sample in samples]
        self._sources = {
            name: Arrays([sample.chunked[name] for sample in samples], "the dataset")
            for name in first.chunked
        }
        self._columns = {
            name: _column([sample.repeated[name] for sample in samples]) for name in first.repeated
        }

    def ids_of(self, rows: Rows) -> list[str]:
        return self._ids[rows.sequence].tolist()

    def source(self, name: str) -> Source:
        return self._sources[name]

    def locate(self, batches: Batches) -> dict[str, Spans]:
        rows = batches.rows
        count = np.minimum(rows.width, self._lengths[rows.sequence] - rows.start)
        repeats = self._repeats and rows.start == 0  # the tail of a long sample is padded
        starts = rows.start
        if any(self._offsets):
            pairs = zip(map(self._offsets.__getitem__, rows.sequence), starts.tolist(), strict=True)
            starts = np.array([offsets[start] if offsets else start for offsets, start in pairs])
        spans = Spans(rows.sequence, starts, count, rows.width, repeats)
        return dict.fromkeys(self._sources, spans)

    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
    ) -> dict[str, Any]:
        batch = {}
        for name, array in arrays.items():
            batch[name] = array
            if self._pads:
                batch[f"{name}_lengths"] = spans[name].lengths[place].copy()
        for name, column in self._columns.items():
            chosen = column[rows.sequence]
            batch[name] = self.join(name, ids, list(chosen)) if chosen.dtype == object else chosen
        if self._emit_starts:
            batch["chunk_starts"] = rows.start.copy()
        return batch

    def join(self, name: str, ids: list[str], values: list[Any]) -> Any:
        """A batch's repeated values, other than single numbers."""
        return stack(name, ids, values)


def _column(values: list[Any]) -> np.ndarray:
    if all(isinstance(x, np.ndarray) and not x.ndim and x.dtype.kind in "biufc" for x in values):
        return np.stack(values)
    return np.fromiter(values, object, len(values))
