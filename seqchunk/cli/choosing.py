"""From RECIPE, --split and --set to data and settings."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from typing import Any

from seqchunk._util.yamlfile import parse_yaml
from seqchunk.catalog.opening import ANY_SUFFIX
from seqchunk.catalog.streams import Sequences
from seqchunk.corpus import corpus_of
from seqchunk.epochs import Epochs
from seqchunk.errors import ConfigError, show
from seqchunk.factory import ChunkIterFactory, epochs_of, factory_of
from seqchunk.recipe import FROM_PYTHON, Data, Recipe, lacking_key
from seqchunk.settings import Settings


def overrides(arguments: Namespace) -> dict[str, Any]:
    found = {}
    for pair in arguments.set:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ConfigError(f"--set takes key=value, as in batch_size=8, got {show(pair)}")
        if key in FROM_PYTHON:
            raise ConfigError(f"--set {key}: that is code, which only from_recipe can take")
        found[key] = parse_yaml(text, f"--set {key}")
    return found


def read_recipe(arguments: Namespace) -> Recipe:
    if os.path.isdir(path := arguments.recipe) or path.lower().endswith((*ANY_SUFFIX, ".scp")):
        raise ConfigError(
            f"{path} is no recipe: name a YAML file, such as the one in `seqchunk --help`"
        )
    return Recipe.read(path)


def open_epochs(arguments: Namespace) -> Epochs:
    recipe = read_recipe(arguments)
    choice = recipe.choose(arguments.split, overrides(arguments))
    return epochs_for(choice.data.open().checked(), choice.settings)


def quiet_epochs(factory: ChunkIterFactory) -> Epochs:
    """They log no losses, since the commands print those themselves."""
    return replace(epochs_of(factory), logs_losses=False)


def epochs_for(sequences: Sequences, settings: Settings) -> Epochs:
    """With `world_size` but no `rank`, they are those of rank 0."""
    settings = replace(settings, rank=settings.rank or 0)
    return quiet_epochs(factory_of(corpus_of(sequences), settings))


@dataclass(frozen=True)
class Part:
    """Some data, with the settings of each split that reads it. The base's name is None."""

    data: Data
    settings: dict[str | None, Settings]

    @property
    def name(self) -> str:
        first = next(iter(self.settings))
        return "data" if first is None else first


def parts_of(recipe: Recipe, split: str | None, given: dict[str, Any]) -> list[Part]:
    """That of `split`, or else all. A base that only its splits complete is no part itself."""
    complete = lacking_key(recipe.base | given) is None
    every = [None, *recipe.splits] if complete or not recipe.splits else list(recipe.splits)
    parts: dict[object, Part] = {}
    for name in every if split is None else [split]:
        choice = recipe.choose(name, given)
        same = tuple((key, id(value)) for key, value in choice.data.written.items())
        parts.setdefault(same, Part(choice.data, {})).settings[name] = choice.settings
    return list(parts.values())
