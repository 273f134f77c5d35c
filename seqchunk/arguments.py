"""The types of the settings that are Python objects or names. `values` checks the numbers."""

from collections.abc import Callable
from typing import Any

from typeguard import TypeCheckError, check_type

from seqchunk.errors import ConfigError, show

_TYPES: dict[str, tuple[Any, str]] = {
    "collate_fn": (Callable[[Any], Any] | None, "a function of a list of samples"),
    "transform": (Callable[[Any, Any], Any] | None, "a function of a chunk and an rng"),
    "group_by": (str | None, "the name of a label stream"),
    "balance_by": (str | None, "the name of a label stream"),
}


def check_types(given: dict[str, Any]) -> None:
    for key in _TYPES.keys() & given.keys():
        expected, wording = _TYPES[key]
        try:
            check_type(given[key], expected)
        except TypeCheckError as error:
            raise ConfigError(f"{key} must be {wording}, got {show(given[key])}") from error


def check_dataset(dataset: Any) -> Any:
    if not hasattr(dataset, "__getitem__") or isinstance(dataset, (str, bytes)):
        raise ConfigError(
            f"dataset must be a Corpus, or an object whose [key] gives a sample, got "
            f"{show(dataset)}. For a recipe file, use from_recipe."
        )
    return dataset
