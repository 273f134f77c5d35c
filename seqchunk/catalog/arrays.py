"""Makes a catalog of arrays that the user holds, for `Corpus.from_arrays`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from seqchunk.catalog.axes import axis_problems
from seqchunk.catalog.classes import number_labels, unknown_class, written_labels
from seqchunk.catalog.kinds.base import FRAME_KEYS
from seqchunk.catalog.kinds.frames import adapt, read_unrounded
from seqchunk.catalog.kinds.registry import KINDS, stream_kind
from seqchunk.catalog.spelling import check_labels
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.catalog.texts import Text, check_text_role
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, Unreadable, show
from seqchunk.manifests.spec import KEYS, StreamSpec, parse_spec
from seqchunk.sources.arrays import Arrays, as_array
from seqchunk.sources.formats.numbers import converted, native
from seqchunk.storage.strings import Strings

_ALLOWED_KEYS = ("path", "type", "time_axis", "dtype", "classes", *FRAME_KEYS)

Sample = Mapping[str, object]
"""What one sequence holds, by the names of its streams."""


def join_arrays(
    ids: list[str], samples: Sequence[Sample], stream_keys: Mapping[str, object]
) -> Sequences:
    """Returns the samples as a catalog, in which arrays are frames and texts by default labels."""
    names = list(samples[0])
    for sample_id, sample in zip(ids, samples, strict=True):
        check_same_streams(sample_id, sample, ids[0], samples[0])
    for name in stream_keys:
        if name not in names:
            raise ConfigError(f"streams names {show(name)}, but the arrays have {names}")
    sequences = Sequences(Strings.of(ids))
    for name in names:
        spec = parse_spec(name, stream_keys.get(name, {}))
        if spec.type == Text.kind:
            sequences = _with_text(sequences, spec, [sample[name] for sample in samples])
            continue
        arrays = _checked_arrays(spec, ids, samples)
        if _are_labels(spec, arrays):
            spec.disallow("a label", "dtype", "normalize")
            sequences = _with_labels(sequences, spec, arrays)
        elif any(array.shape for array in arrays):
            spec = read_unrounded(spec)
            stream = Stream.of(spec, adapt(spec, Arrays(arrays, time_axis=spec.time_axis or 0)))
            problems = [*sequences.problems, *axis_problems(stream)]
            sequences = replace(sequences.with_stream(name, stream), problems=problems)
        else:
            sequences = sequences.with_stream(name, _numbers(spec, arrays))
    return sequences


def check_same_streams(sample_id: str, sample: Sample, first_id: str, first: Sample) -> None:
    """Raises a `DataError` unless a sample has the same streams as the first one."""
    if sample.keys() != first.keys():
        raise DataError(
            f"id {sample_id!r} has the streams {list(sample)}, but id {first_id!r} has "
            f"{list(first)}: give every sequence the same streams"
        )


def _with_text(sequences: Sequences, spec: StreamSpec, given: list[object]) -> Sequences:
    """Adds a stream of text, and a problem for each sequence that has something else in it."""
    allowed = ("path", "type", "role", "pad_value")
    spec.disallow("text", *(key for key in KEYS if key not in allowed))
    check_text_role(spec)
    texts = []
    problems = list(sequences.problems)
    for row, value in enumerate(given):
        text = _as_text(value)
        texts.append(text or "")
        if text is None:
            sample_id = sequences.ids[row]
            what = f'has {show(value)}, which is no text: give a str or UTF-8, and "" for none'
            message = f"id {sample_id!r}, stream {spec.name!r} {what}"
            problems.append(Problem(ProblemKind.ENTRY, message, sample_id, spec.name))
    return replace(sequences.with_stream(spec.name, Text.of(spec, texts)), problems=problems)


def _as_text(value: object) -> str | None:
    """Returns the text in a str, in bytes as h5py gives them, or in an array without axes."""
    if isinstance(value, np.ndarray) and not value.shape:
        value = value.item()
    if isinstance(value, bytes):
        with suppress(UnicodeDecodeError):
            return value.decode()
    return value if isinstance(value, str) else None


def _asks_for_labels(spec: StreamSpec) -> bool:
    """Returns whether the keys make numbers classes. Beside text, arrays take no other type."""
    if spec.type is None:
        return spec.classes is not None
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


def _are_labels(spec: StreamSpec, arrays: list[Any]) -> bool:
    if _asks_for_labels(spec):
        return True
    if any(array.shape for array in arrays):
        return False
    return any(array.dtype.kind in "US" for array in arrays)


def _check_single_values(spec: StreamSpec, arrays: list[Any]) -> None:
    if any(array.shape or array.dtype.kind == "O" for array in arrays):
        raise DataError(f"stream {spec.name!r} must hold one number or one text for each id")


def _with_labels(sequences: Sequences, spec: StreamSpec, arrays: list[Any]) -> Sequences:
    """Adds a label stream, and a problem for each sequence that has no class in it."""
    _check_single_values(spec, arrays)
    labels = [_label(array) for array in arrays]
    column, unclassed = number_labels(written_labels(labels, spec.classes), spec.classes)
    if not spec.classes:
        check_labels(f"streams.{spec.name}", "the data", column.classes or (), ())
    problems = list(sequences.problems)
    for row in unclassed.tolist():
        sample_id = sequences.ids[row]
        text = f"id {sample_id!r}, stream {spec.name!r} {unknown_class(labels[row], spec.classes)}"
        problems.append(Problem(ProblemKind.ENTRY, text, sample_id, spec.name))
    return replace(sequences.with_stream(spec.name, column), problems=problems)


def _label(array: Any) -> str:
    """Returns one value as text. NaN, which pandas has for a blank cell, is empty."""
    if array.dtype.kind in "US":
        return os.fsdecode(array.item())
    if array.dtype.kind == "f" and np.isnan(array):
        return ""
    return str(array)


def _numbers(spec: StreamSpec, arrays: list[Any]) -> Column:
    spec.disallow("a single number", "normalize")
    _check_single_values(spec, arrays)
    numbers = np.stack(arrays)
    try:
        Layout.of_array(numbers.dtype, ())
        if spec.dtype:
            numbers = converted(numbers, native(spec.dtype))
    except Unreadable as error:
        raise DataError(f"stream {spec.name!r}: {error}") from error
    return Column(numbers)
