"""YAML as people write it, within limits, and with nothing in it that can become code."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml

from seqchunk.errors import ConfigError, show

_LETTERS_IN_A_VALUE = 100
# For a line that is not valid YAML.
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"\{(id|[A-Z_]\w*|\d+\.\.\d+)\}|(^|[ \[])\*": "put quotes around a path with braces or stars",
    r'"[^"]*\\': "write paths with /, or in single quotes",
    r"^ *\w+:\S": "put a space after the colon",
}


class _Limits(NamedTuple):
    what: str
    size: int
    depth: int
    values: int


_RECIPE = _Limits("a recipe", 2**20, 20, 200_000)
# A config that ESPnet saved can hold a whole vocabulary.
_CONFIG = _Limits("a config", 2**25, 100, 2**25)


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> Any:
        """Keys are compared as they were written, before `<<` merges others in."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                raise yaml.YAMLError(
                    f"the key {show(key.value)} is given twice, on lines {lines[key.value]} and "
                    f"{key.start_mark.line + 1}: remove one"
                )
            lines[key.value] = key.start_mark.line + 1
        return node

    def construct_number(self, node: Any) -> Any:
        """YAML 1.1 reads 032000 as octal and 1:30 as 90. Such spellings stay text here."""
        text = self.construct_scalar(node).replace("_", "")
        if re.fullmatch(r"[-+]?[0-9]{1,40}", text):
            return node.value if re.match(r"[-+]?0.", text) else int(text)
        if node.tag.endswith("float") and ":" not in text:
            return self.construct_yaml_float(node)
        return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _ConfigLoader(yaml.SafeLoader):
    def construct_tuple(self, node: Any) -> Any:
        return self.construct_sequence(node)


_ConfigLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ConfigLoader.construct_tuple)


def read_yaml(path: str) -> Any:
    try:
        return parse_yaml(_read(path, _RECIPE).decode("utf-8-sig"), path)
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error}): save it as UTF-8") from error


def parse_yaml(text: str, where: str) -> Any:
    if slip := re.search(r"^ *([\w-]+:|-)?\xa0", text, re.M):
        line = text.count("\n", 0, slip.start()) + 1
        raise ConfigError(f"{where}, line {line} has a no-break space: type a plain one there")
    text = re.sub(r"[ \t]+", _untab, text)
    with _errors_named(where):
        _check_size(yaml.parse(text, yaml.SafeLoader), _RECIPE)
        return yaml.load(text, _Loader)


def read_yaml_keys(path: str, keys: Collection[str]) -> dict[str, Any]:
    """These keys of another tool's config, as PyYAML reads them: the last of two equal keys wins.

    The rest, whatever its tags, is never built.
    """
    data, loader = _read(path, _CONFIG), _ConfigLoader("")
    with _errors_named(path):
        _check_size(yaml.parse(data, yaml.CSafeLoader), _CONFIG)
        root = yaml.compose(data, yaml.CSafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise ValueError("it is no config: expected lines such as `chunk_length: 32000`")
        loader.flatten_mapping(root)
        return {
            key.value: loader.construct_object(node, deep=True)
            for key, node in root.value
            if isinstance(key, yaml.ScalarNode) and key.value in keys
        }


def _read(path: str, limits: _Limits) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.size + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limits.size:
        raise ConfigError(
            f"{path} is larger than the limit of {limits.size} bytes: is it {limits.what}?"
        )
    return data


@contextmanager
def _errors_named(where: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise ConfigError(where + _why_invalid(error)) from error
    except (yaml.YAMLError, ValueError, LookupError, OverflowError) as error:
        raise ConfigError(f"{where}: {error}") from error


def _why_invalid(error: yaml.MarkedYAMLError) -> str:
    # A key without its colon is noticed only on a later line.
    mark = error.context_mark if "simple key" in str(error.context) else error.problem_mark
    if mark is None:
        return f" is not valid YAML: {error.problem}"
    line = "".join((mark.buffer or "").splitlines()[mark.line : mark.line + 1])[:1000]
    hint = next((f": {hint}" for slip, hint in _HINTS.items() if re.search(slip, line)), "")
    return f", line {mark.line + 1} is not valid YAML: {error.problem}{hint}"


def _untab(match: re.Match[str]) -> str:
    """PyYAML refuses tabs that YAML allows: after a colon, before a comment, at a line's end."""
    before, after = (
        match.string[match.start() - 1 : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    allowed = before in (":", ",", "-") or after in ("", "\r", "\n", "#")
    return match[0].replace("\t", " ") if allowed else match[0]


def _check_size(events: Iterator[yaml.Event], limits: _Limits) -> None:
    """Counts values and depth as if aliases were written out, before anything is built."""
    anchored: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    depths, total = [0], 0
    for event in events:
        size, depth = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            depths.append(0)
            anchored[event.anchor or ""] = limits.values, 0  # an alias inside itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), size, depth = opened.pop(), 0, depths.pop() + 1
            anchored[anchor or ""] = total - before, depth
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchored.get(event.anchor or "", (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // _LETTERS_IN_A_VALUE
            anchored[event.anchor or ""] = size, 0
        total, depths[-1] = total + size, max(depths[-1], depth)
        if len(opened) + depth > limits.depth:
            raise yaml.YAMLError(f"it is nested deeper than the limit of {limits.depth} levels")
        if total > limits.values:
            raise yaml.YAMLError(
                "with its aliases written out, it holds more than the limit of "
                f"{limits.values} values"
            )
