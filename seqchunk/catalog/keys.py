"""The keys that choose a part of a corpus: `select`, `exclude`, `regions` and `skip`."""

import math
import os
from collections.abc import Mapping, Set
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, show, suggest
from seqchunk.manifests.spec import parse_value

PART_KEYS = ("select", "exclude", "regions", "skip")
_QUIETEST_DB = -300


@dataclass(frozen=True)
class Selection:
    """`select` or `exclude`, in one of its three forms."""

    key: str
    files: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    labels: Mapping[str, tuple[str, ...]] | None = None

    @property
    def keeps(self) -> bool:
        """Whether what it names stays."""
        return self.key == "select"


@dataclass(frozen=True)
class SpanTable:
    paths: tuple[str, ...]
    label: str | None = None
    id_field: str | None = None
    classes: tuple[str, ...] | None = None
    margin: tuple[values.Duration, values.Duration] | None = None


@dataclass(frozen=True)
class Silence:
    decibels: float
    length: values.Duration


@dataclass(frozen=True)
class PartSpec:
    select: Selection | None = None
    exclude: Selection | None = None
    regions: SpanTable | None = None
    skipped: tuple[SpanTable, ...] = ()
    skips_nan: bool = False
    silences: tuple[Silence, ...] = ()

    @property
    def selections(self) -> list[Selection]:
        return [each for each in (self.select, self.exclude) if each]

    @property
    def chooses_ids(self) -> bool:
        return bool(self.select or self.exclude)

    @property
    def chooses_spans(self) -> bool:
        return bool(self.regions or self.skipped or self.skips_nan or self.silences)


def parse_part(given: Mapping[str, Any]) -> PartSpec:
    """Reads those of `PART_KEYS` that are there and not None."""
    select, exclude, regions, skip = map(given.get, PART_KEYS)
    tables, silences, skips_nan = [], [], False
    for each in [] if skip is None else skip if values.is_list(skip) else [skip]:
        if means_nan(each):
            skips_nan = True
        elif isinstance(each, Mapping) and "path" not in each:
            silences.append(_silence(each))
        elif isinstance(each, str) and each == "silence":
            raise ConfigError("skip needs a level for silence, as in {silence: -50, length: 0.5s}")
        else:
            tables.append(_span_table("skip", each, "id_field"))
    return PartSpec(
        None if select is None else _selection("select", select),
        None if exclude is None else _selection("exclude", exclude),
        None if regions is None else parse_regions(regions),
        tuple(tables),
        skips_nan,
        tuple(silences),
    )


def parse_regions(given: object) -> SpanTable:
    return _span_table("regions", given, "label", "id_field", "classes", "margin")


def means_nan(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return isinstance(value, str) and value.lower() == "nan"


def _selection(key: str, given: Any) -> Selection:
    if isinstance(given, (str, os.PathLike)):
        return Selection(key, files=tuple(parse_value(key, "path", given)))
    if isinstance(given, Mapping) and given:
        labels = {
            str(name): _texts(f"{key}.{name}", each if _is_several(each) else [each])
            for name, each in given.items()
        }
        return Selection(key, labels=labels)
    if _is_several(given):
        return Selection(key, ids=_texts(key, given))
    raise ConfigError(
        f"{key} must be a file of ids, a list of ids or {{label stream: [values]}}, got "
        f"{show(given)}"
    )


def _is_several(value: object) -> bool:
    is_array = isinstance(value, np.ndarray) and value.ndim == 1
    return values.is_list(value) or isinstance(value, Set) or is_array


def _texts(key: str, given: Any) -> tuple[str, ...]:
    for each in given:
        if isinstance(each, bool) or not isinstance(each, (str, Integral)):
            raise ConfigError(f"{key} needs names, got {show(each)}: put it in quotes")
    return tuple(map(str, given))


def _span_table(key: str, given: object, *more_keys: str) -> SpanTable:
    keys = dict(given) if isinstance(given, Mapping) else {"path": given}
    _check_keys(key, keys, "path", *more_keys)
    paths = tuple(parse_value(key, "path", keys.pop("path", None)))
    rest = {
        name: parse_value(f"{key}.{name}", "id_field" if name == "label" else name, value)
        for name, value in keys.items()
        if value is not None
    }
    if "classes" in rest and "label" not in rest:
        raise ConfigError(f"{key}.classes needs a label, the column that holds them")
    return SpanTable(paths, **rest)


def _silence(given: Mapping[str, Any]) -> Silence:
    _check_keys("skip", given, "silence", "length")
    level = values.exact(given.get("silence"))
    if level is None or not _QUIETEST_DB <= level < 0:
        raise ConfigError(
            f"skip.silence must be a level in dB from {_QUIETEST_DB} to below 0, such as -50, got "
            f"{show(given.get('silence'))}"
        )
    if given.get("length") is None:
        raise ConfigError("skip.silence needs the shortest stretch to skip, as in length: 0.5s")
    return Silence(float(level), values.duration("skip.length", given["length"]))


def _check_keys(key: str, given: Mapping[str, Any], *known: str) -> None:
    for name in given:
        if name not in known:
            raise ConfigError(f"{key} has the unknown key {show(name)}; {suggest(name, known)}")
