"""Sequences from arrays that the user holds."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqchunk.catalog.classes import class_numbers, class_order
from seqchunk.catalog.kinds.base import FRAME_KEYS
from seqchunk.catalog.kinds.frames import adapt
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, Unreadable, show
from seqchunk.manifests.spec import KEYS, StreamSpec, parse_spec
from seqchunk.sources.arrays import Arrays, as_array
from seqchunk.storage.strings import Strings

_KEYS = ("path", "type", "time_axis", *FRAME_KEYS)


def join_arrays(
    ids: list[str], samples: Sequence[Mapping[str, object]], options: Mapping[str, object]
) -> Sequences:
    """Arrays become streams, numbers a value for each sequence, and text a label."""
    names = list(samples[0])
    for name, sample in zip(ids, samples, strict=True):
        check_same_streams(name, sample, ids[0], samples[0])
    for name in options:
        if name not in names:
            raise ConfigError(f"streams names {show(name)}, but the arrays have {names}")
    joined = Sequences(Strings.of(ids))
    for name in names:
        spec = parse_spec(name, options.get(name, {}))
        spec.disallow("arrays", *(key for key in KEYS if key not in _KEYS))
        if spec.type != "label":
            spec.disallow("arrays", "type")
        arrays = [
            _array(each, name, sample[name]) for each, sample in zip(ids, samples, strict=True)
        ]
        joined = joined.with_part(name, _part(spec, arrays))
    return joined


def _part(spec: StreamSpec, arrays: list[Any]) -> Stream | Column:
    if any(array.shape for array in arrays) and spec.type != "label":
        return Stream.of(spec, adapt(spec, Arrays(arrays, time_axis=spec.time_axis or 0)))
    if any(array.shape or array.dtype.kind == "O" for array in arrays):
        raise DataError(f"stream {spec.name!r} must hold one number or one text for each id")
    if spec.type == "label" or any(array.dtype.kind in "US" for array in arrays):
        labels = [os.fsdecode(x.item()) if x.dtype.kind in "US" else str(x) for x in arrays]
        classes = class_order(labels, keep_blank=True)
        return Column(class_numbers(labels, classes), classes)
    values = np.stack(arrays)
    try:
        Layout.of_array(values.dtype, ())
    except Unreadable as error:
        raise DataError(f"stream {spec.name!r}: {error}") from error
    return Column(values)


def _array(name: str, stream: str, value: object) -> Any:
    try:
        return as_array(value)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"id {name!r}, stream {stream!r} cannot become a numpy array: {error}"
        ) from error


def check_same_streams(
    name: str, sample: Mapping[str, object], first_name: str, first: Mapping[str, object]
) -> None:
    if sample.keys() != first.keys():
        raise DataError(
            f"id {name!r} has the streams {list(sample)}, but id {first_name!r} has "
            f"{list(first)}: give every sequence the same streams"
        )
