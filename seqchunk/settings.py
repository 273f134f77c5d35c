"""The factory's settings, checked. Whoever holds a `Settings` checks nothing again."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from typeguard import TypeCheckError, check_type

from seqchunk._util import values
from seqchunk._util.ranks import check_ranks
from seqchunk.batch.steps import Step, parse_steps
from seqchunk.engine.settings import SpeedSettings
from seqchunk.errors import ConfigError, show
from seqchunk.plan.settings import OrderSettings

_FUNCTIONS = {
    "collate_fn": (Callable[[Any], Any], "a function of a list of samples"),
    "transform": (Callable[[Any, Any], Any], "a function of a chunk and an rng"),
}


@dataclass(frozen=True)
class Settings:
    order: OrderSettings
    speed: SpeedSettings
    keys: list[Any] | None
    """Those of `batches`, end to end."""
    rank: int | None
    world_size: int | None
    emit_starts: bool
    collate_fn: Callable[..., Any] | None
    transform: Callable[..., Any] | None
    on_error: str
    augment: tuple[Step, ...]

    @staticmethod
    def parse(given: dict[str, Any], of_corpus: bool) -> "Settings":
        """`given` has every argument of the factory, apart from the dataset."""
        if given["chunk_length"] is None:
            raise ConfigError(
                'chunk_length is required: give frames (300, "3-5,8") or seconds ("4s")'
            )
        collate_fn = check_function("collate_fn", given["collate_fn"])
        if of_corpus and collate_fn is not None:
            raise ConfigError(
                "collate_fn is for a plain dataset, and a Corpus is never read a sample at a time: "
                "remove it, or use transform"
            )
        rank, world_size = check_ranks(given["rank"], given["world_size"])
        keys = None
        if given["batches"] is not None:
            keys = [key for batch in check_batches(given["batches"]) for key in batch]
        return Settings(
            order=OrderSettings.parse(given),
            speed=SpeedSettings.parse(given, "thread" if of_corpus else "process"),
            keys=keys,
            rank=rank,
            world_size=world_size,
            emit_starts=values.flag("emit_starts", given["emit_starts"]),
            collate_fn=collate_fn,
            transform=check_function("transform", given["transform"]),
            on_error=values.choice("on_error", given["on_error"], ["raise", "replace"]),
            augment=parse_steps(given["augment"]),
        )


def check_function(key: str, value: Any) -> Callable[..., Any] | None:
    expected, wording = _FUNCTIONS[key]
    try:
        return None if value is None else check_type(value, expected)
    except TypeCheckError as error:
        raise ConfigError(f"{key} must be {wording}, got {show(value)}") from error


def check_dataset(dataset: Any) -> Any:
    if not hasattr(dataset, "__getitem__") or isinstance(dataset, (str, bytes)):
        raise ConfigError(
            f"dataset must be a Corpus, or an object whose [key] gives a sample, got "
            f"{show(dataset)}. For a recipe file, use from_recipe."
        )
    return dataset


def check_batches(batches: Any) -> list[list[Any]]:
    nested = isinstance(batches, Iterable) and not isinstance(batches, (str, Mapping))
    lists = list(batches) if nested else []
    if not lists or not all(
        isinstance(x, (list, tuple, np.ndarray, range)) and len(x) for x in lists
    ):
        raise ConfigError(
            f'batches must be lists of keys, as in [["a"], ["b"]], got {show(lists or batches)}'
        )
    return [each.tolist() if isinstance(each, np.ndarray) else list(each) for each in lists]
