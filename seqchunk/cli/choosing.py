"""From RECIPE, --split and --set to data and settings."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from seqchunk.corpus import corpus_of
from seqchunk.errors import ConfigError, show
from seqchunk.factory import ChunkIterFactory
from seqchunk.recipe import FROM_PYTHON, Recipe
from seqchunk.sources.tables import refuse
from seqchunk.yamlfile import parse_yaml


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


def open_factory(path: str, split: str | None, given: dict[str, Any]) -> ChunkIterFactory:
    """With `world_size` but no `rank`, it is that of rank 0."""
    recipe = Recipe.read(path)
    data, settings = recipe.choose(split, given)
    if settings.get("rank") is None:
        settings["rank"] = 0
    return ChunkIterFactory(corpus_of(recipe.open(data, refuse)), **settings)


def distinct_data(
    recipe: Recipe, split: str | None, given: dict[str, Any]
) -> dict[str | None, Any]:
    """The data of `split`, or else of the base (under None) and of each split that has its own."""
    if split is not None or "data" in given:
        return {split: recipe.choose(split, given)[0]}
    names = [name for name, section in recipe.splits.items() if "data" in section]
    base = [None] if "data" in recipe.base or not names else []
    return {name: recipe.choose(name, given)[0] for name in [*base, *names]}


@contextmanager
def without_loss_log() -> Iterator[None]:
    """For a command that prints the losses itself."""

    def other(record: logging.LogRecord) -> bool:
        return record.module != "report"

    logger = logging.getLogger("seqchunk")
    logger.addFilter(other)
    try:
        yield
    finally:
        logger.removeFilter(other)
