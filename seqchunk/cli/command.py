"""What the commands share: reading RECIPE, --split and --set, and the form of a result."""

import os
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from seqchunk._util.yamlfile import parse_yaml
from seqchunk.catalog.composing import open_catalog
from seqchunk.catalog.kinds.registry import FILE_SUFFIXES
from seqchunk.catalog.opening import NO_HOOKS, Hooks
from seqchunk.epochs import Epochs
from seqchunk.errors import ConfigError, counted, show
from seqchunk.prepared.output import RecipeScope, quiet_epochs
from seqchunk.recipe import FROM_PYTHON, Choice, Recipe


@dataclass(frozen=True)
class Outcome:
    """What a command found, for people and for scripts."""

    text: str
    facts: dict[str, Any]
    """What --json prints."""
    status: int = 0


def parse_scope(arguments: Namespace) -> RecipeScope:
    """Returns the recipe that the arguments name, with their split and overrides."""
    path = arguments.recipe
    if os.path.isdir(path) or path.lower().endswith((*FILE_SUFFIXES, ".scp")):
        raise ConfigError(
            f"{path} is no recipe: name a YAML file, such as the one in `seqchunk --help`"
        )
    return RecipeScope(Recipe.read(path), arguments.split, _parse_overrides(arguments.set))


def _parse_overrides(pairs: list[str]) -> dict[str, Any]:
    overrides = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not equals:
            raise ConfigError(f"--set takes key=value, as in batch_size=8, got {show(pair)}")
        if key in FROM_PYTHON:
            raise ConfigError(f"--set {key}: that is code, which only from_recipe can take")
        overrides[key] = parse_yaml(value, f"--set {key}")
    return overrides


def parse_choice(arguments: Namespace) -> Choice:
    """Returns the split that the arguments name, or else the recipe's top level."""
    scope = parse_scope(arguments)
    return scope.recipe.choose(scope.split, scope.overrides)


def open_epochs(choice: Choice, hooks: Hooks = NO_HOOKS) -> Epochs:
    """Opens the data. Its epochs log no losses, since the commands print those themselves."""
    return quiet_epochs(open_catalog(choice.data, hooks).checked(), choice.settings)


def show_length(length: float, unit: str) -> str:
    """Returns a length for people to read. Its `unit` is "seconds" or "frames"."""
    if unit == "frames":
        return counted(round(length), "frame")
    if length >= 3600:
        return f"{length / 3600:,.1f} h"
    if length >= 60:
        return f"{length / 60:,.1f} min"
    return f"{length:.3g} s"
