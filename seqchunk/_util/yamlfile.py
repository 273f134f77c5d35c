"""Reads YAML as people write it, within limits, and with nothing in it that can become code.

It also writes the recipes of packs and indexes, so that they are read as they were meant.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml

from seqchunk.errors import ConfigError, show

_LETTERS_IN_A_VALUE = 100
_TEXT_TAG = "tag:yaml.org,2002:str"
# These are the likely slips in a line that is not valid YAML.
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"separator: *[|,:]": "put quotes around the separator",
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


class Verbatim(str):
    """A text that was tagged `!!str`, in which `${NAME}` stands for no variable."""


class _RecipeLoader(yaml.SafeLoader):
    """A loader for recipes, which refuses repeated keys and leaves odd numbers as text."""

    def compose_scalar_node(self, anchor: Any) -> Any:
        is_tagged_as_text = self.peek_event().tag == _TEXT_TAG
        node = super().compose_scalar_node(anchor)
        if is_tagged_as_text and "${" in node.value:
            node.value = Verbatim(node.value)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        # Keys are compared as they were written, before `<<` merges others in.
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                raise yaml.YAMLError(
                    f"the key {show(key.value)} is given twice, on lines {lines[key.value]} and "
                    f"{key.start_mark.line + 1}: remove one"
                )
            key.value = str(key.value)  # a key takes no variables, so it need not be `Verbatim`
            lines[key.value] = key.start_mark.line + 1
        return node

    def construct_number(self, node: Any) -> Any:
        # YAML 1.1 reads 032000 as octal and 1:30 as 90. Such spellings stay text here.
        text = self.construct_scalar(node).replace("_", "")
        if re.fullmatch(r"[-+]?[0-9]{1,40}", text):
            has_leading_zero = re.match(r"[-+]?0.", text)
            return node.value if has_leading_zero else int(text)
        if node.tag.endswith("float") and ":" not in text:
            return self.construct_yaml_float(node)
        return node.value


_RecipeLoader.add_constructor("tag:yaml.org,2002:int", _RecipeLoader.construct_number)
_RecipeLoader.add_constructor("tag:yaml.org,2002:float", _RecipeLoader.construct_number)
_RecipeLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _ConfigLoader(yaml.SafeLoader):
    """A loader for other tools' configs, which reads Python's tuples as lists."""

    def construct_tuple(self, node: Any) -> Any:
        return self.construct_sequence(node)


_ConfigLoader.add_constructor("tag:yaml.org,2002:python/tuple", _ConfigLoader.construct_tuple)


class _RecipeDumper(yaml.SafeDumper):
    """A dumper whose texts stay texts, whatever they hold."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Only double quotes can hold every character, and keep it on one line.
        return self.represent_scalar(_TEXT_TAG, str(text), None if text.isprintable() else '"')

    def emit(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent) and "${" in event.value:
            event.implicit = (False, False)  # so that its tag is written
        super().emit(event)


_RecipeDumper.add_representer(str, _RecipeDumper.represent_text)
_RecipeDumper.add_multi_representer(str, _RecipeDumper.represent_text)


def as_yaml(recipe: Any) -> str:
    """Returns the text that `parse_yaml` reads as this recipe, with no variable in it."""
    return yaml.dump(
        recipe, None, _RecipeDumper, sort_keys=False, allow_unicode=True, width=math.inf
    )


def read_yaml(path: str) -> Any:
    try:
        return parse_yaml(_read(path, _RECIPE).decode("utf-8-sig"), path)
    except UnicodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text ({error}): save it as UTF-8") from error


def parse_yaml(text: str, where: str) -> Any:
    """Parses a recipe, or a value of one. `where` starts the message of an error."""
    if slip := re.search(r"^ *([\w-]+:|-)?\xa0", text, re.M):
        line = text.count("\n", 0, slip.start()) + 1
        raise ConfigError(f"{where}, line {line} has a no-break space: type a plain one there")
    text = re.sub(r"[ \t]+", _untab, text)
    with _errors_named(where):
        _check_size(yaml.parse(text, yaml.SafeLoader), _RECIPE)
        return yaml.load(text, _RecipeLoader)


def read_yaml_keys(path: str, keys: Collection[str]) -> dict[str, Any]:
    """Returns these keys of another tool's config, as PyYAML reads them.

    The last of two equal keys wins. The rest of the file, whatever its tags, is never built.
    """
    data = _read(path, _CONFIG)
    loader = _ConfigLoader("")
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
        # PyYAML's message quotes a piece of the line, which may be the end of a signed URL.
        raise ConfigError(where + _why_invalid(error)) from None
    except (yaml.YAMLError, ValueError, LookupError, OverflowError) as error:
        raise ConfigError(f"{where}: {error}") from error


def _why_invalid(error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    if "simple key" in str(error.context):
        # A key without its colon is noticed only on a later line.
        mark = error.context_mark
    if mark is None:
        return f" is not valid YAML: {error.problem}"
    message = f", line {mark.line + 1} is not valid YAML: {error.problem}"
    lines = (mark.buffer or "").splitlines()
    line = lines[mark.line][:1000] if mark.line < len(lines) else ""
    for slip, hint in _HINTS.items():
        if re.search(slip, line):
            return f"{message}: {hint}"
    return message


def _untab(blanks: re.Match[str]) -> str:
    """Turns into spaces the tabs that YAML allows and PyYAML refuses.

    Those come after a colon, before a comment, or at a line's end.
    """
    before = blanks.string[blanks.start() - 1 : blanks.start()]
    after = blanks.string[blanks.end() : blanks.end() + 1]
    if before in (":", ",", "-") or after in ("", "\r", "\n", "#"):
        return blanks[0].replace("\t", " ")
    return blanks[0]


def _check_size(events: Iterator[yaml.Event], limits: _Limits) -> None:
    """Counts values and depth as if aliases were written out, before anything is built."""
    size_and_depth_of_anchor: dict[str, tuple[int, int]] = {}
    # For each collection that is open: its anchor, and the values that came before it.
    open_collections: list[tuple[str, int]] = []
    # For the document and each open collection: the depth of its deepest member so far.
    depths = [0]
    total = 0
    for event in events:
        size = 1
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            anchor = event.anchor or ""
            open_collections.append((anchor, total))
            depths.append(0)
            # An alias inside its own anchor has no end.
            size_and_depth_of_anchor[anchor] = (limits.values, 0)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, total_before = open_collections.pop()
            size = 0
            depth = depths.pop() + 1
            size_and_depth_of_anchor[anchor] = (total - total_before, depth)
        elif isinstance(event, yaml.AliasEvent):
            size, depth = size_and_depth_of_anchor.get(event.anchor or "", (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size += len(event.value) // _LETTERS_IN_A_VALUE
            size_and_depth_of_anchor[event.anchor or ""] = (size, 0)
        total += size
        depths[-1] = max(depths[-1], depth)
        if len(open_collections) + depth > limits.depth:
            raise yaml.YAMLError(f"it is nested deeper than the limit of {limits.depth} levels")
        if total > limits.values:
            raise yaml.YAMLError(
                "with its aliases written out, it holds more than the limit of "
                f"{limits.values} values"
            )
