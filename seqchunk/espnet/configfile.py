"""A few keys of an ESPnet config. The rest, however long and whatever its tags, is never built."""

from collections.abc import Collection
from typing import Any

import yaml

from seqchunk.errors import ConfigError
from seqchunk.yamlfile import read_limited

MAX_BYTES, MAX_DEPTH = 2**25, 100


class _Constructor(yaml.SafeLoader):
    def construct_tuple(self, node: Any) -> Any:
        return self.construct_sequence(node)


_Constructor.add_constructor("tag:yaml.org,2002:python/tuple", _Constructor.construct_tuple)


def read_config(path: str, keys: Collection[str]) -> dict[str, Any]:
    """As in ESPnet, the last of two equal keys wins, and the text "none" is no value."""
    data = read_limited(path, MAX_BYTES, "a config")
    try:
        found = _construct(data, keys)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line} cannot be read as YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{path} is no ESPnet config: {error}") from error
    return {
        key: value
        for key, value in found.items()
        if value is not None and not (isinstance(value, str) and value.lower() in ("none", "null"))
    }


def _construct(data: bytes, keys: Collection[str]) -> dict[str, Any]:
    depth = 0
    for event in yaml.parse(data, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    root, constructor = yaml.compose(data, yaml.CSafeLoader), _Constructor("")
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("expected lines such as `chunk_length: 32000`")
    constructor.flatten_mapping(root)
    return {
        key.value: constructor.construct_object(node, deep=True)
        for key, node in root.value
        if isinstance(key, yaml.ScalarNode) and key.value in keys
    }
