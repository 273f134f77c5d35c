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
from seqchunk.manifests.spec import KEYS, parse_spec

Sample = Mapping[str, object]
"""What one sequence holds, by the names of its streams."""

_MOST_KEYS = 8
_SLIPS_FOR_PATH = ("file", "files", "dir", "folder", "data", "array", "arrays", "values", "source")


def data_of_samples(arrays: object, stream_keys: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `{id: {stream: array}}` as a recipe's `data`, for `Corpus.from_arrays`."""
    by_id = dict(arrays) if isinstance(arrays, Mapping) else {}
    samples = list(by_id.values())
    are_mappings = all(issubclass(form, Mapping) for form in set(map(type, samples)))
    if not samples or not are_mappings or not all(samples):
        raise ConfigError(f"from_arrays takes {{id: {{stream: array}}}}, got {show(arrays)}")
    ids = _ids_of(list(by_id))
    names = list(samples[0])
    for sample_id, sample in zip(ids, samples, strict=True):
        check_same_streams(sample_id, sample, ids[0], samples[0])
    data = {}
    for name in names:
        keys = stream_keys.get(name)
        if not isinstance(keys, Mapping):
            parse_spec(name, keys)  # it must be a recipe's path, which the arrays replace
            keys = {}
        data[name] = {**keys, "path": GivenValues(ids, [sample[name] for sample in samples])}
    for name, keys in stream_keys.items():
        if name in names:
            continue
        if not isinstance(keys, Mapping) or "pattern" not in keys:
            raise ConfigError(f"streams names {show(name)}, but the arrays have {names}")
        data[name] = dict(keys)  # its labels come from the ids
    return data


def check_same_streams(sample_id: str, sample: Sample, first_id: str, first: Sample) -> None:
    """Raises a `DataError` unless a sample has the same streams as the first one."""
    if sample.keys() != first.keys():
        raise DataError(
            f"id {sample_id!r} has the streams {list(sample)}, but id {first_id!r} has "
            f"{list(first)}: give every sequence the same streams"
        )


def _ids_of(keys: list[Any]) -> list[str]:
    ids = list(map(str, keys))
    if len(set(ids)) < len(ids):
        raise DataError(f"some ids are the same as text: {show(keys)}")
    return ids


def with_given_values(data: Any) -> Any:
    """Returns a `data` from Python, in which each `{id: value}` is marked as such."""
    if not isinstance(data, Mapping):
        return data
    marked = {}
    for name, stream in data.items():
        if _is_series(stream) or (isinstance(stream, Mapping) and not _are_keys(stream)):
            stream = {"path": stream}
        elif isinstance(stream, Mapping):
            _check_no_ids_among_keys(name, stream)
        if isinstance(stream, Mapping) and _is_by_id(stream.get("path")):
            stream = {**stream, "path": _given_values(name, stream)}
        elif isinstance(stream, Mapping) and stream.get("type") in SPAN_TYPES:
            stream = with_rows_marked(f"stream {name!r}", stream)
        marked[name] = stream
    return marked


def _is_series(value: object) -> bool:
    """Returns whether it is a column of pandas, whose index holds the ids."""
    return hasattr(value, "to_frame") and hasattr(value, "items")


def _is_by_id(value: object) -> bool:
    return isinstance(value, Mapping) or _is_series(value)


def _is_array(value: object) -> bool:
    return bool(getattr(value, "shape", None))


def _are_keys(stream: Mapping[Any, Any]) -> bool:
    """Tells a stream's keys from its values by id. Keys without `path` have an error to come."""
    if "path" in stream:
        return _is_series(stream["path"]) or not _is_array(stream["path"])
    if len(stream) > _MOST_KEYS:
        return False
    keys = [name for name in stream if name in KEYS]
    if len(stream) == 1:  # among several, a name like "pat1" is an id
        keys += filter(_may_mean_path, stream)
    return not stream or not all(_is_array(stream[name]) for name in keys)


def _may_mean_path(name: object) -> bool:
    is_near = difflib.get_close_matches(str(name).lower(), ["path"], cutoff=0.75)
    return bool(is_near) or name in _SLIPS_FOR_PATH


def _check_no_ids_among_keys(name: str, keys: Mapping[Any, Any]) -> None:
    for key, value in keys.items():
        is_misnamed = isinstance(value, Mapping) and key in _SLIPS_FOR_PATH
        if is_misnamed or (_is_array(value) and key not in KEYS):
            raise ConfigError(
                f"data.{name} has data under {show(key)}, which is no stream key: the arrays go "
                "under path, as in {path: {id: array}, hop: 160}"
            )


def _given_values(name: str, keys: Mapping[str, Any]) -> GivenValues:
    pairs = list(keys["path"].items())
    if not pairs:
        raise ConfigError(f"data.{name}.path is an empty mapping: give a value for each id")
    given = GivenValues(_ids_of([key for key, _ in pairs]), [value for _, value in pairs])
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
