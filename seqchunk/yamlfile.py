"""YAML as people write it, within limits, and with nothing in it that can become code."""

import re
from typing import Any

import yaml

from seqchunk.errors import ConfigError, show

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 20, 200_000
_LETTERS_IN_A_VALUE = 100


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


def read_limited(path: str, limit: int, what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise ConfigError(f"{path} is larger than the limit of {limit} bytes: is it {what}?")
    return data


def read_yaml(path: str) -> Any:
    data = read_limited(path, MAX_BYTES, "a recipe")
    try:
        return parse_yaml(data.decode("utf-8-sig"), path)
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error}): save it as UTF-8") from error


def parse_yaml(text: str, where: str) -> Any:
    text = re.sub(r"[ \t]+", _untab, text)
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ": indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
        raise ConfigError(f"{where}{line} is not valid YAML: {error.problem}{hint}") from error
    except (yaml.YAMLError, ValueError, LookupError, OverflowError) as error:
        raise ConfigError(f"{where}: {error}") from error


def _untab(match: re.Match[str]) -> str:
    """PyYAML refuses tabs that YAML allows: after a colon, before a comment, at a line's end."""
    before, after = (
        match.string[match.start() - 1 : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    allowed = before in (":", ",", "-") or after in ("", "\r", "\n", "#")
    return match[0].replace("\t", " ") if allowed else match[0]


def _check_size(text: str) -> None:
    """Counts values and depth as if aliases were written out, before anything is built."""
    anchored: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str | None, int]] = []
    depths, total = [0], 0
    for event in yaml.parse(text, yaml.SafeLoader):
        size, depth = 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            depths.append(0)
            anchored[event.anchor or ""] = MAX_VALUES, 0  # an alias inside itself has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), size, depth = opened.pop(), 0, depths.pop() + 1
            anchored[anchor or ""] = total - before, depth
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchored.get(event.anchor or "", (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // _LETTERS_IN_A_VALUE
            anchored[event.anchor or ""] = size, 0
        total, depths[-1] = total + size, max(depths[-1], depth)
        if len(opened) + depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        if total > MAX_VALUES:
            raise yaml.YAMLError(
                f"with its aliases written out, it holds more than the limit of {MAX_VALUES} values"
            )
