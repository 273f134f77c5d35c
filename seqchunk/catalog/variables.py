"""`${NAME}` in a recipe. Only the values that are used need their variables to be set."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqchunk.errors import ConfigError, show
from seqchunk.storage.paths import absolute

_VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


@dataclass(frozen=True)
class _Unset:
    """In place of a text that names a variable which is not set."""

    text: str
    variable: str


def substituted(value: Any, folder: str) -> Any:
    """A path that exists below `folder` as it is written stays as it is."""
    if isinstance(value, Mapping):
        return {key: substituted(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [substituted(each, folder) for each in value]
    if not isinstance(value, str) or not (found := list(_VARIABLE.finditer(value))):
        return value
    end = found[-1].end()
    if os.path.exists(absolute(value[:end] + value[end:].partition("/")[0], folder)):
        return value
    for match in found:
        if match[1] not in os.environ:
            return _Unset(value, match[1])
    return _VARIABLE.sub(lambda match: os.environ[match[1]], value)


def check_variables(where: str, value: object) -> None:
    """Raises if something that `substituted` gave lacks a variable."""
    if isinstance(value, _Unset):
        raise ConfigError(
            f"{where} holds {show(value.text)}, but the environment variable {value.variable} is "
            "not set: set it, or write the value in its place"
        )
    if isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            check_variables(where, each)
