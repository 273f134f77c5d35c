"""A stream's keys in a recipe, and the checks of their values."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from fractions import Fraction
from itertools import compress
from numbers import Integral
from typing import Any, Literal

import numpy as np

from seqchunk._util import values
from seqchunk.core.layout import Channel, Layout
from seqchunk.errors import ConfigError, Unreadable, show
from seqchunk.manifests.given import GIVEN_PATH, GivenRows, GivenValues
from seqchunk.manifests.id_pattern import IdPattern
from seqchunk.manifests.listed_classes import ListedClasses
from seqchunk.sources.formats.cells import WHITE_SPACE
from seqchunk.sources.formats.description import TableDescription
from seqchunk.sources.formats.edf import VOLTS
from seqchunk.storage.paths import absolute, expand_braces

PATH_KEYS = ("path", "segments", "lengths", "root")
DESCRIPTION_KEYS = ("columns", "separator", "quotes")
"""The keys of a `TableDescription`."""
TABLE_KEYS = ("field", "id_field", *DESCRIPTION_KEYS)
"""The keys that describe a table, or name its columns."""
SEGMENT_KEYS = ("path", "id_field", "unit", *DESCRIPTION_KEYS)
_SEPARATOR_NAMES = {
    **dict.fromkeys(["\\t", "tab"], "\t"),
    **dict.fromkeys([" ", "\\s+", "space", "whitespace"], WHITE_SPACE),
}
POOL_KEYS = ("select", "exclude", "skip")
"""The keys that choose what a random stream draws from. They stay as they are written."""
_MOST_AXES = 8
_MOST_COLUMNS = 2**16
_RANGE_OF_NAMES = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}")
_MOST_NUMBERS_IN_A_FRAME = 2**26


@dataclass(frozen=True)
class StreamSpec:
    """A stream's name and its keys, which docs/recipe.md describes. One that is not set is None."""

    name: str
    path: str = ""
    type: str | None = None
    role: str | None = None
    hop: int | None = None
    length: Any = None
    segments: "StreamSpec | Literal[False] | None" = None
    """The table of segments, with its `SEGMENT_KEYS`."""
    lengths: str | None = None
    sample_rate: int | Fraction | None = None
    channel: Channel = None
    pad_value: float | str | None = None
    root: str | None = None
    level: int | None = None
    field: str | tuple[str, ...] | None = None
    id_field: str | None = None
    time_axis: int | None = None
    tolerance: values.Duration | None = None
    classes: ListedClasses | None = None
    seek: str | None = None
    dtype: str | None = None
    margin: tuple[values.Duration, values.Duration] | None = None
    same: str | None = None
    different: str | None = None
    select: Any = None
    exclude: Any = None
    skip: Any = None
    join: str | None = None
    unit: str | None = None
    pattern: str | None = None
    offset: int | None = None
    shape: tuple[int, ...] | None = None
    normalize: str | None = None
    columns: tuple[str, ...] | None = None
    separator: str | None = None
    quotes: bool | None = None
    more_paths: tuple[str, ...] = ()
    """The paths after the first, where the key `path` is a list or holds a brace range."""
    scaled_dtype: str | None = None
    """With `normalize`, the type that a batch has. `dtype` is then the one that is read."""
    given: GivenValues | GivenRows | None = None
    """The data that stands in place of `path`, until the stream is listed."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, *self.more_paths)

    @property
    def rows_or_paths(self) -> GivenRows | tuple[str, ...]:
        """Where the rows of a table of spans are."""
        return self.given if isinstance(self.given, GivenRows) else self.paths

    @property
    def fields(self) -> tuple[str, ...]:
        """The columns that `field` names, whether it is one name, a list or not set."""
        if isinstance(self.field, str):
            return (self.field,)
        return self.field or ()

    @property
    def description(self) -> TableDescription:
        return TableDescription(self.columns, self.separator, self.quotes)

    @property
    def labels_by_name(self) -> bool:
        """Whether its labels come from ids or paths, so that the files or tables need hold none."""
        return self.level is not None or self.pattern is not None

    def one_field(self) -> str | None:
        """Returns `field`, and raises if it is a list."""
        if isinstance(self.field, tuple):
            advice = ": to unite several columns, set type: tags" if self.type == "label" else ""
            raise ConfigError(
                f"data.{self.name}.field must be one name for type {self.type}{advice}"
            )
        return self.field

    def disallow(self, what: str, *keys: str) -> None:
        """Raises if one of these keys is set: they would have no effect on `what`."""
        for key in keys:
            if getattr(self, key) is not None:
                raise ConfigError(f"data.{self.name}.{key} does not apply to {what}: remove it")

    def disallow_channel_names(self) -> None:
        channels = self.channel if isinstance(self.channel, tuple) else (self.channel,)
        if self.channel != "mean" and any(isinstance(channel, str) for channel in channels):
            raise ConfigError(
                f'data.{self.name}.channel must be an index, a list of them or "mean", got '
                f"{show(self.channel)}: only the channels of type edf have names"
            )


_NO_KEYS = ("name", "more_paths", "scaled_dtype", "given")
KEYS = tuple(key.name for key in fields(StreamSpec) if key.name not in _NO_KEYS)


def parse_spec(name: object, given: object) -> StreamSpec:
    """Checks one item of a recipe's `data`: a mapping of keys, or only the path."""
    if not isinstance(name, str) or not name:
        raise ConfigError(f"a stream's name must be text, got {show(name)}: put it in quotes")
    keys = dict(given) if isinstance(given, Mapping) else {"path": given}
    values.check_keys(f"data.{name}", keys, *KEYS)
    parsed: dict[str, Any] = {}
    if isinstance(keys.get("path"), (GivenValues, GivenRows)):
        parsed = {"given": keys.pop("path"), "path": [GIVEN_PATH]}
    for key, value in keys.items():
        if key == "unit" and keys.get("type") in (None, "edf") and str(value).endswith(("V", "v")):
            parsed[key] = values.choice(f"data.{name}.unit", value, list(VOLTS))
        elif value is not None:
            parsed[key] = parse_value(f"data.{name}.{key}", key, value)
    path, *more_paths = parsed.pop("path", [""])
    spec = StreamSpec(name, path, **parsed, more_paths=tuple(more_paths))
    _check_role(spec)
    return _with_what_columns_imply(spec)


def _with_what_columns_imply(spec: StreamSpec) -> StreamSpec:
    """Fills in the frames' `field`, and the description of `segments` if they are the same file."""
    segments = spec.segments
    if segments and segments.path == spec.path and not segments.description:
        spec = replace(spec, segments=replace(segments, **asdict(spec.description)))
    if not spec.columns:
        return spec
    if isinstance(spec.field, tuple):
        return replace(spec, field=tuple(_with_ranges(f"data.{spec.name}.field", spec.field)))
    if spec.type == "columns" and not spec.field:
        names = tuple(name for name in spec.columns if name not in ("", spec.id_field))
        return replace(spec, field=names[0] if len(names) == 1 else names)
    return spec


def _check_role(spec: StreamSpec) -> None:
    if spec.type in ("text", "spans") and spec.role == "crop":
        spec.disallow(f"{spec.type}, which has no frames to crop", "role")
    if spec.role == "crop" and spec.length is None:
        raise ConfigError(f'data.{spec.name} has role: crop, so it needs a length, such as "3s"')
    if spec.role not in ("crop", "random"):
        what = "a stream whose role is not crop or random (a table of lengths is `lengths`)"
        spec.disallow(what, "length")
    if spec.role not in (None, "aligned"):
        spec.disallow(f"role: {spec.role}", "hop", "margin")
    if spec.role != "random":
        spec.disallow("a stream whose role is not random", "same", "different")
        for key in POOL_KEYS:
            if getattr(spec, key) is not None:
                raise ConfigError(
                    f"data.{spec.name}.{key} is only for a stream with role: random. The others "
                    f"share their sequences, so move {key} out of the stream, to stand beside data."
                )
        return
    spec.disallow("role: random", "tolerance")
    if spec.length not in (None, "whole"):
        values.duration(f'data.{spec.name}.length (unless it is "whole")', spec.length)
    if spec.same and spec.same == spec.different:
        raise ConfigError(f"data.{spec.name} has {spec.same!r} as same and as different: keep one")


def parse_value(label: str, key: str, value: Any) -> Any:
    """Checks the value of a stream's key, and returns its normal form. Errors call it `label`."""
    match key:
        case "path":
            return _paths(label, value)
        case "segments":
            return _segments(label, value)
        case "lengths" | "root":
            return _path(label, value)
        case "field" if values.is_list(value):
            return _names(label, value)
        case "type" | "field" | "id_field" | "same" | "different":
            return _name(label, value)
        case "classes":
            return _classes(label, value)
        case "columns":
            return _columns(label, value)
        case "separator":
            return _separator(label, value)
        case "quotes":
            return values.flag(label, value)
        case "time_axis":
            return values.whole(label, value, -32, 31)
        case "tolerance":
            return values.duration(label, value, allow_zero=True)
        case "normalize":
            return values.choice(label, value, ["sequence", "corpus"])
        case "seek":
            return values.choice(label, value, ["exact", "fast"])
        case "dtype":
            return _dtype(label, value)
        case "join":
            return values.choice(label, value, ["position"])
        case "unit":
            return values.choice(label, value, ["s", "ms", "frames"])
        case "pattern":
            IdPattern(label, _name(label, value))  # which raises unless it is one
            return value
        case "offset":
            return values.whole(label, value, 0)
        case "shape":
            return _shape(label, value)
        case "role":
            return values.choice(label, value, ["aligned", "whole", "crop", "random"])
        case "margin":
            return _margin(label, value)
        case "hop":
            return values.whole(label, value, most=2**31)
        case "level":
            return values.whole(label, value, -100, 100)
        case "sample_rate":
            rate = values.positive(label, value)
            return int(rate) if rate.denominator == 1 else rate
        case "channel":
            return _channel(label, value)
        case "pad_value":
            return _pad_value(label, value)
    return value


def _segments(label: str, value: object) -> StreamSpec | Literal[False]:
    if value is False:
        return False
    name = label.removeprefix("data.")
    if not isinstance(value, Mapping):
        return StreamSpec(name, _path(label, value))
    values.check_keys(label, value, *SEGMENT_KEYS)
    parsed = {}
    for key, item in value.items():
        if key != "path" and item is not None:
            parsed[key] = parse_value(f"{label}.{key}", key, item)
    return StreamSpec(name, _path(f"{label}.path", value.get("path")), **parsed)


def _columns(label: str, value: object) -> tuple[str, ...]:
    """Returns the names, with an empty one for each column that is not used."""
    if not values.is_list(value):
        raise ConfigError(f"{label} must be a list of names, as in [id, text], got {show(value)}")
    value = _with_ranges(label, value)
    are_used = [not (name is None or (isinstance(name, str) and name in "_")) for name in value]
    used = iter(_names(label, list(compress(value, are_used))))
    return tuple(next(used) if is_used else "" for is_used in are_used)


def _with_ranges(label: str, names: Iterable[Any]) -> list[Any]:
    """Returns the names with x1, x2 and x3 in place of "x{1..3}", and with two _ for "_{1..2}"."""
    expanded: list[Any] = []
    for name in names:
        if not isinstance(name, str) or not (match := _RANGE_OF_NAMES.fullmatch(name)):
            expanded.append(name)
            continue
        stem, first, last = match.groups()
        numbers = range(int(first), int(last) + 1)
        if not numbers or len(expanded) + len(numbers) > _MOST_COLUMNS:
            raise ConfigError(
                f"{label} has {show(name)}, but a range must rise, and the limit is "
                f"{_MOST_COLUMNS} columns"
            )
        expanded += [stem if stem == "_" else f"{stem}{number}" for number in numbers]
    return expanded


def _separator(label: str, value: object) -> str:
    if not isinstance(value, str) or not value or not set(value).isdisjoint('"\r\n'):
        raise ConfigError(
            f'{label} must be what stands between two cells, in quotes, such as "|", "\\t", or " " '
            f"for any white space, got {show(value)}"
        )
    return _SEPARATOR_NAMES.get(value, value)


def _shape(label: str, value: object) -> tuple[int, ...]:
    sizes = value if values.is_list(value) else [value]
    if len(sizes) > _MOST_AXES:
        raise ConfigError(f"{label} may have at most {_MOST_AXES} axes, got {show(value)}")
    what = f"{label} (the sizes of one frame, without the axis of time)"
    shape = tuple(values.whole(what, size) for size in sizes)
    if math.prod(shape) > _MOST_NUMBERS_IN_A_FRAME:
        raise ConfigError(
            f"{what} may hold at most {_MOST_NUMBERS_IN_A_FRAME} numbers, got {show(value)}"
        )
    return shape


def _margin(label: str, value: object) -> tuple[values.Duration, ...]:
    if not values.is_list(value) or len(value) != 2:
        raise ConfigError(
            f'{label} must be [before, after], as in [10, 0] or ["1s", "1s"], got {show(value)}'
        )
    return tuple(values.duration(label, side, allow_zero=True) for side in value)


def _channel(label: str, value: object) -> Channel:
    if values.is_list(value) and value:
        return tuple(_one_channel(label, item) for item in value)
    return _one_channel(f'{label} (an index, a name, a list or "mean")', value)


def _one_channel(label: str, value: object) -> int | str:
    if isinstance(value, str) and value:
        return str(value)
    return values.whole(label, value, 0)


def _pad_value(label: str, value: object) -> float | str:
    if isinstance(value, str) and value == "edge":
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return value
    number = values.exact(value)
    if number is None:
        raise ConfigError(f"{label} must be a number or edge, got {show(value)}")
    return int(number) if number.denominator == 1 else float(number)


def _paths(label: str, value: object) -> list[str]:
    written = value if values.is_list(value) and len(value) else [value]
    paths = []
    for path in written:
        paths += expand_braces(label, _path(label, path))
    return paths


def _path(label: str, value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigError(f"{label} must be a path, got {show(value)}")
    return absolute(path)


def _name(label: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, Integral)) or value == "":
        raise ConfigError(f"{label} needs a name, got {show(value)}: put it in quotes")
    return str(value)


def _names(label: str, value: object) -> tuple[str, ...]:
    if not values.is_list(value) or not value:
        raise ConfigError(f"{label} must be a list of names, got {show(value)}")
    names = tuple(_name(label, item) for item in value)
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ConfigError(f"{label} names {show(name)} more than once: remove the others")
    return names


def _classes(key: str, value: object) -> ListedClasses:
    if not isinstance(value, Mapping):
        return ListedClasses(_names(key, value))
    names = _names(key, list(value))
    merged = {}
    class_of: dict[str, str] = {}
    for name, given in zip(names, value.values(), strict=True):
        if given is None:
            raise ConfigError(f"{key}.{name} needs a label, or a list of those that it merges")
        labels = given if values.is_list(given) else [given]
        merged[name] = _names(f"{key}.{name}", labels) if len(labels) else ()
        for label in merged[name]:
            if class_of.setdefault(label, name) != name:
                raise ConfigError(
                    f"{key} has the label {show(label)} under {class_of[label]!r} and under "
                    f"{name!r}, but a label has one class: remove one of the two"
                )
    return ListedClasses(names, merged)


def _dtype(label: str, value: Any) -> str:
    try:
        return Layout.of_array(np.dtype(value), ()).coding
    except (TypeError, ValueError, SyntaxError, Unreadable) as error:
        raise ConfigError(
            f'{label} must be a numpy type of numbers, such as uint16 or ">i2", got {show(value)}'
        ) from error
