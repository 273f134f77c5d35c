"""Makes a catalog of arrays that the user holds, for `Corpus.from_arrays`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqchunk.catalog.classes import class_numbers, class_order
from seqchunk.catalog.kinds.base import FRAME_KEYS
from seqchunk.catalog.kinds.frames import adapt
from seqchunk.catalog.kinds.registry import KINDS, stream_kind
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, Unreadable, show
from seqchunk.manifests.spec import KEYS, StreamSpec, parse_spec
from seqchunk.sources.arrays import Arrays, as_array
from seqchunk.storage.strings import Strings

_ALLOWED_KEYS = ("path", "type", "time_axis", *FRAME_KEYS)

Sample = Mapping[str, object]
"""What one sequence holds, by the names of its streams."""


def join_arrays(
    ids: list[str], samples: Sequence[Sample], stream_keys: Mapping[str, object]
) -> Sequences:
    """Returns the samples as a catalog, in which arrays are frames and texts are labels."""
    names = list(samples[0])
    for sample_id, sample in zip(ids, samples, strict=True):
        check_same_streams(sample_id, sample, ids[0], samples[0])
    for name in stream_keys:
        if name not in names:
            raise ConfigError(f"streams names {show(name)}, but the arrays have {names}")
    sequences = Sequences(Strings.of(ids))
    for name in names:
        spec = parse_spec(name, stream_keys.get(name, {}))
        arrays = _checked_arrays(spec, ids, samples)
        sequences = sequences.with_stream(name, _stream_or_column(spec, arrays))
    return sequences


def check_same_streams(sample_id: str, sample: Sample, first_id: str, first: Sample) -> None:
    """Raises a `DataError` unless a sample has the same streams as the first one."""
    if sample.keys() != first.keys():
        raise DataError(
            f"id {sample_id!r} has the streams {list(sample)}, but id {first_id!r} has "
            f"{list(first)}: give every sequence the same streams"
        )


def _asks_for_labels(spec: StreamSpec) -> bool:
    """Returns whether `type` makes numbers classes. That is the only type that arrays take."""
    return spec.type in KINDS and stream_kind(spec).holds_labels


def _checked_arrays(spec: StreamSpec, ids: list[str], samples: Sequence[Sample]) -> list[Any]:
    """Returns one stream of each sample as an array, if the stream's keys suit arrays."""
    spec.disallow("arrays", *(key for key in KEYS if key not in _ALLOWED_KEYS))
    if not _asks_for_labels(spec):
        spec.disallow("arrays", "type")
    arrays = []
    for sample_id, sample in zip(ids, samples, strict=True):
        value = sample[spec.name]
        try:
            arrays.append(as_array(value))
        except (TypeError, ValueError) as error:
            raise DataError(
                f"id {sample_id!r}, stream {spec.name!r} cannot become a numpy array: {error}"
            ) from error
    return arrays


def _stream_or_column(spec: StreamSpec, arrays: list[Any]) -> Stream | Column:
    has_frames = any(array.shape for array in arrays)
    if has_frames and not _asks_for_labels(spec):
        source = Arrays(arrays, time_axis=spec.time_axis or 0)
        return Stream.of(spec, adapt(spec, source))
    if has_frames or any(array.dtype.kind == "O" for array in arrays):
        raise DataError(f"stream {spec.name!r} must hold one number or one text for each id")
    is_text = [array.dtype.kind in "US" for array in arrays]
    if _asks_for_labels(spec) or any(is_text):
        pairs = zip(arrays, is_text, strict=True)
        labels = [os.fsdecode(array.item()) if text else str(array) for array, text in pairs]
        classes = class_order(labels, keep_blank=True)
        return Column(class_numbers(labels, classes), classes)
    numbers = np.stack(arrays)
    try:
        Layout.of_array(numbers.dtype, ())
    except Unreadable as error:
        raise DataError(f"stream {spec.name!r}: {error}") from error
    return Column(numbers)
