"""Tells the data that a user holds in Python from paths and keys, and marks it for given.py."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

from seqchunk.catalog.given import SPAN_TYPES
from seqchunk.catalog.kinds.registry import FILE_SUFFIXES
from seqchunk.catalog.span_keys import with_rows_marked
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.manifests.given import GivenValues
from seqchunk.manifests.spec import KEYS

Sample = Mapping[str, object]
"""What one sequence holds, by the names of its streams."""

_MOST_KEYS = 8


def data_of_samples(arrays: object, stream_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `{id: {stream: array}}` as a recipe's `data`, for `Corpus.from_arrays`."""
    by_id = dict(arrays) if isinstance(arrays, Mapping) else {}
    samples = list(by_id.values())
    if not samples or not all(isinstance(sample, Mapping) and sample for sample in samples):
        raise ConfigError(f"from_arrays takes {{id: {{stream: array}}}}, got {show(arrays)}")
    ids = _ids_of(by_id)
    names = list(samples[0])
    for sample_id, sample in zip(ids, samples, strict=True):
        check_same_streams(sample_id, sample, ids[0], samples[0])
    for name in stream_keys:
        if name not in names:
            raise ConfigError(f"streams names {show(name)}, but the arrays have {names}")
    data = {}
    for name in names:
        keys = stream_keys.get(name)
        if not isinstance(keys, Mapping):  # a recipe's path, which the arrays replace
            keys = {}
        data[name] = {**keys, "path": GivenValues(ids, [sample[name] for sample in samples])}
    return data


def check_same_streams(sample_id: str, sample: Sample, first_id: str, first: Sample) -> None:
    """Raises a `DataError` unless a sample has the same streams as the first one."""
    if sample.keys() != first.keys():
        raise DataError(
            f"id {sample_id!r} has the streams {list(sample)}, but id {first_id!r} has "
            f"{list(first)}: give every sequence the same streams"
        )


def _ids_of(by_id: Mapping[Any, Any]) -> list[str]:
    ids = [str(name) for name in by_id]
    if len(set(ids)) < len(ids):
        raise DataError(f"some ids are the same as text: {show(list(by_id))}")
    return ids


def with_given_values(data: Any) -> Any:
    """Returns a `data` from Python, in which each `{id: value}` is marked as such."""
    if not isinstance(data, Mapping):
        return data
    marked = {}
    for name, stream in data.items():
        if isinstance(stream, Mapping) and not _are_keys(stream):
            stream = {"path": stream}
        elif isinstance(stream, Mapping):
            _check_no_ids_among_keys(name, stream)
        if isinstance(stream, Mapping) and isinstance(stream.get("path"), Mapping):
            stream = {**stream, "path": _given_values(name, stream)}
        elif isinstance(stream, Mapping) and stream.get("type") in SPAN_TYPES:
            stream = with_rows_marked(f"stream {name!r}", stream)
        marked[name] = stream
    return marked


def _are_keys(stream: Mapping[Any, Any]) -> bool:
    """Tells a stream's keys from its values by id. Keys without `path` have an error to come."""
    if "path" in stream:
        return not getattr(stream["path"], "shape", None)
    if len(stream) > _MOST_KEYS:
        return False
    names = [name for name in stream if isinstance(name, str)]
    suspects = [name for name in names if name in KEYS]
    like_path = difflib.get_close_matches("path", [name.lower() for name in names], cutoff=0.75)
    if len(like_path) == 1:
        suspects += [name for name in names if name.lower() in like_path]
    return not stream or any(not getattr(stream[name], "shape", None) for name in suspects)


def _check_no_ids_among_keys(name: str, keys: Mapping[Any, Any]) -> None:
    for key, value in keys.items():
        if key not in KEYS and getattr(value, "shape", None):
            raise ConfigError(
                f"data.{name} has stream keys beside an array for {show(key)}: the arrays go "
                "under path, as in {path: {id: array}, hop: 160}"
            )


def _given_values(name: str, keys: Mapping[str, Any]) -> GivenValues:
    by_id = keys["path"]
    if not by_id:
        raise ConfigError(f"data.{name}.path is an empty mapping: give a value for each id")
    given = GivenValues(_ids_of(by_id), list(by_id.values()))
    first = given.values[0]
    is_told = any(keys.get(key) is not None for key in ("type", "classes"))
    if isinstance(first, os.PathLike) or (
        isinstance(first, str) and first.lower().endswith(FILE_SUFFIXES) and not is_told
    ):
        raise ConfigError(
            f"data.{name} gives {show(first)} for id {given.ids[0]!r}, but a mapping by id holds "
            "the values themselves. Name the files by a folder, a pattern with {id}, a list or a "
            "table. If it is a label, give it as a str, and set type: label."
        )
    return given
