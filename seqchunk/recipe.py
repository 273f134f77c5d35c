"""A recipe: the data, the factory's settings, and overrides for each split."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqchunk._util import values
from seqchunk._util.yamlfile import parse_yaml, read_yaml
from seqchunk.catalog.classes import Numbering
from seqchunk.catalog.composing import (
    DATA_KEYS,
    DataSpec,
    is_all_random,
    open_data,
    parse_data,
    read_labels,
)
from seqchunk.catalog.keys import means_nan
from seqchunk.catalog.opening import Edit
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.variables import check_variables, substituted
from seqchunk.corpus import Corpus, corpus_of, opened_or_written
from seqchunk.errors import ConfigError, show, suggest
from seqchunk.factory import ChunkIterFactory, factory_of
from seqchunk.manifests.spec import KEYS, PATH_KEYS
from seqchunk.settings import Settings
from seqchunk.storage.paths import absolute, open_stream, shown
from seqchunk.storage.urls import is_url

_PARAMETERS = inspect.signature(ChunkIterFactory).parameters
DEFAULTS = {name: each.default for name, each in _PARAMETERS.items() if name != "dataset"}
FROM_PYTHON = ("collate_fn", "transform")
_LONGEST_DOWNLOAD = 2**20
Folder = str | os.PathLike[str] | None


def from_recipe(
    path: str | os.PathLike[str] | Mapping[str, Any],
    split: str | None = None,
    *,
    folder: Folder = None,
    **settings: Any,
) -> ChunkIterFactory:
    """The factory that a recipe describes, with the overrides of `split` and then of `settings`.

    The recipe is a YAML file, or a mapping with the same keys. Relative paths in it start at
    `folder`, by default the file's own or else the working directory. `${NAME}` in it stands for
    that environment variable. `data` may be a `Corpus`.

    >>> import numpy as np, pathlib, seqchunk, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/a.npy", np.arange(10))
    ...     recipe = pathlib.Path(folder, "recipe.yaml")
    ...     _ = recipe.write_text("{data: {x: .}, chunk_length: 4, batch_size: 1}")
    ...     len(seqchunk.from_recipe(recipe, batch_size=2).build_iter(1))
    2
    """
    recipe = Recipe.of(path, folder) if isinstance(path, Mapping) else Recipe.read(path, folder)
    choice = recipe.choose(split, settings)
    return factory_of(corpus_of(choice.data.open().checked()), choice.settings)


@dataclass(frozen=True)
class Data:
    """What a split reads."""

    written: dict[str, Any]
    """Those of `DATA_KEYS` that are set."""
    spec: DataSpec
    numbering: Numbering

    @property
    def above(self) -> Numbering:  # TEMPORARY
        return self.numbering

    def open(self, edit: Edit | None = None) -> Sequences:
        """The sequences with their problems, which `checked` raises."""
        return open_data(self.spec, edit, self.numbering)


@dataclass(frozen=True)
class Choice:
    """What a split and the overrides make of a recipe."""

    data: Data
    settings: Settings
    written: dict[str, Any]
    """The settings as they were given."""


@dataclass(frozen=True)
class Recipe:
    """Its paths no longer depend on where the file is."""

    path: str
    base: dict[str, Any]
    splits: dict[str, dict[str, Any]]

    @staticmethod
    def read(path: str | os.PathLike[str], folder: Folder = None) -> "Recipe":
        if not isinstance(path, (str, os.PathLike)) or "\0" in str(path):
            raise ConfigError(f"a recipe is the path of a YAML file or a mapping, got {show(path)}")
        path = os.path.expanduser(path)
        folder = _start(folder or os.path.dirname(shown(path)))
        if is_url(path):
            # Whoever wrote it could otherwise have the environment sent to a server.
            content = parse_yaml(_download(path), path)
        else:
            content = substituted(read_yaml(path), folder)
        recipe = Recipe._parse(content, path, folder)
        for key in FROM_PYTHON:
            if any(key in section for section in recipe._sections):
                raise ConfigError(
                    f"{path}: {key} is code, which a recipe cannot hold: pass it to from_recipe"
                )
        return recipe

    @staticmethod
    def of(content: Mapping[str, Any], folder: Folder = None) -> "Recipe":
        folder = _start(folder or "")
        return Recipe._parse(substituted(_plain(content), folder), "the recipe", folder)

    @staticmethod
    def _parse(content: Any, path: str, folder: str) -> "Recipe":
        base = _section(content, path, folder, "splits")
        splits = base.pop("splits", None) or {}
        if not isinstance(splits, Mapping):
            raise ConfigError(f"{path}: splits must map names to overrides, got {show(splits)}")
        sections = {
            str(name): _section(section or {}, f"{path}, split {show(name)}", folder)
            for name, section in splits.items()
        }
        return Recipe(path, base, sections)

    @property
    def _sections(self) -> list[dict[str, Any]]:
        return [self.base, *self.splits.values()]

    def choose(self, split: str | None, overrides: dict[str, Any]) -> Choice:
        """Its settings are checked before any table is read."""
        if split is not None and split not in self.splits:
            known = suggest(split, self.splits) if self.splits else "it has no splits"
            raise ConfigError(
                f"{self.path} has no split {show(split)} (name none for its top level); {known}"
            )
        _check_keys(overrides, "the overrides", [*DATA_KEYS, *DEFAULTS])
        own = self.splits[split] if split is not None else {}
        settings = _overridden(_overridden(self.base, own), overrides)
        for key, value in settings.items():
            if key not in overrides:
                check_variables(f"{self.path}: {key}", value)
        if lacking := lacking_key(settings):
            raise ConfigError(f"{self.path} lacks the key {lacking}, which is required")
        data = {key: x for key in DATA_KEYS if (x := settings.pop(key, None)) is not None}
        parsed = Settings.parse(DEFAULTS | settings, of_corpus=True)
        numbering = Numbering(self._sections, data, read_labels)
        return Choice(Data(data, parse_data(_opened(data)), numbering), parsed, settings)


def lacking_key(settings: Mapping[str, Any]) -> str | None:
    required = ["data" if settings.get("corpora") is None else "corpora", "batch_size"]
    return next((key for key in (*required, "chunk_length") if settings.get(key) is None), None)


def _overridden(settings: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """`data` and `corpora` take each other's place. Random streams may stand beside `corpora`."""
    settings = dict(settings)
    if overrides.get("data") is not None and not is_all_random(overrides["data"]):
        settings.pop("corpora", None)
    if overrides.get("corpora") is not None and not is_all_random(settings.get("data")):
        settings.pop("data", None)
    return settings | overrides


def _opened(section: Any) -> Any:
    """With the sequences in place of each `Corpus`."""
    if isinstance(section, Corpus):
        return _opened({"data": section})
    if not isinstance(section, Mapping):
        return section
    section = {**section, "data": opened_or_written(section.get("data"))}
    if isinstance(corpora := section.get("corpora"), Mapping):
        section["corpora"] = {name: _opened(each) for name, each in corpora.items()}
    return section


def _start(folder: str | os.PathLike[str]) -> str:
    folder = os.path.expanduser(folder)
    return folder if is_url(folder) else os.path.abspath(folder)


def _plain(value: Any) -> Any:
    """Dicts and lists, in place of OmegaConf's and the like."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    is_container = values.is_list(value) and not isinstance(value, (tuple, range))
    return [_plain(each) for each in value] if is_container else value


def _download(url: str) -> str:
    try:
        with open_stream(url) as file:
            content = file.read(_LONGEST_DOWNLOAD + 1)
        if len(content) <= _LONGEST_DOWNLOAD:
            return content.decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot read the recipe {url}: {error}") from error
    raise ConfigError(
        f"{url} is larger than the limit of {_LONGEST_DOWNLOAD} bytes: is it a recipe?"
    )


def _section(content: Any, where: str, folder: str, *more_keys: str) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise ConfigError(f"{where} must hold `key: value` lines, got {show(content)}")
    _check_keys(content, where, [*DATA_KEYS, *DEFAULTS, *more_keys])
    data = content.get("data")
    for name, stream in data.items() if isinstance(data, Mapping) else ():
        if name in KEYS and isinstance(stream, (int, float)):
            raise ConfigError(f"{where}: data.{name} is no stream; {_of_a_stream(name)}")
    return _anchored(content, folder)


def _of_a_stream(key: str) -> str:
    return f"it belongs to a stream, as in data: {{speech: {{path: ..., {key}: ...}}}}"


def _check_keys(given: Mapping[Any, Any], where: str, known: list[str]) -> None:
    for key in given:
        if key not in known:
            hint = "did you mean 'data'?" if key == "dataset" else suggest(key, known)
            if key in KEYS:
                hint = _of_a_stream(key)
            raise ConfigError(f"{where}: unknown key {show(key)}; {hint}")


def _anchored(section: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """With every path in it starting from `folder`."""

    def path(given: Any) -> Any:
        if values.is_list(given):
            return list(map(path, given))
        is_path = isinstance(given, (str, os.PathLike)) and given
        return absolute(os.fspath(given), folder) if is_path else given

    def path_keys(given: Any) -> Any:
        keys = given if isinstance(given, Mapping) else {"path": given}
        return {key: path(value) if key in PATH_KEYS else value for key, value in keys.items()}

    def skipped(given: Any) -> Any:
        return given if means_nan(given) or given == "silence" else path_keys(given)

    found = dict(section)
    if isinstance(data := found.get("data"), Mapping):
        found["data"] = {name: path_keys(stream) for name, stream in data.items()}
    if isinstance(corpora := found.get("corpora"), Mapping):
        found["corpora"] = {
            name: _anchored(x, folder) if isinstance(x, Mapping) else x
            for name, x in corpora.items()
        }
    for key in ("select", "exclude"):
        if isinstance(found.get(key), (str, os.PathLike)):
            found[key] = path(found[key])
    if found.get("regions") is not None:
        found["regions"] = path_keys(found["regions"])
    if (skip := found.get("skip")) is not None:
        found["skip"] = list(map(skipped, skip if values.is_list(skip) else [skip]))
    return found
