"""The whole folder of a pack or an index: all data of a recipe, and a new recipe that reads it.

    OUT/recipe.yaml
    OUT/00-data/00-speech/      a stream of the recipe's top level (see format.py)
    OUT/00-data/regions/        the regions of that corpus
    OUT/01-valid-00-read/...    the corpus `read` of the split `valid`

The folder appears whole or not at all, and never in place of a user's files.
"""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seqchunk._util.yamlfile import as_yaml
from seqchunk.batch.random import WHILE_PACKING
from seqchunk.catalog.composing import open_corpora
from seqchunk.catalog.keys import DATA_KEYS, DataSpec
from seqchunk.catalog.opening import Hooks
from seqchunk.catalog.random import is_resampled_later
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.catalog.variables import check_variables
from seqchunk.corpus import corpus_of
from seqchunk.epochs import Epochs
from seqchunk.errors import ConfigError, DataError
from seqchunk.factory import epochs_of, factory_of
from seqchunk.prepared.format import PACKED, REGIONS_FOLDER
from seqchunk.prepared.writing import FrameStorer, store_regions, store_stream
from seqchunk.recipe import EPOCH_KEYS, Recipe, lacking_key
from seqchunk.settings import Settings
from seqchunk.storage import replaced

logger = logging.getLogger("seqchunk")

RECIPE_FILE = "recipe.yaml"
KEPT_KEYS = (
    "role",
    "hop",
    "length",
    "pad_value",
    "sample_rate",
    "tolerance",
    "margin",
    "same",
    "different",
    "normalize",
)
"""The stream keys of the new recipe. What the others do is done when the stream is written."""

_HEAD_FILE = re.compile(r"\d+-[\w-]*/\d+-[\w-]*/index\.(npz|json)")
_OTHER_WRITTEN_FILE = re.compile(
    r"recipe\.yaml"
    r"|\d+-[\w-]*/regions/[\w-]+\.(json|col|sum)"
    r"|\d+-[\w-]*/\d+-[\w-]*/(\d+\.raw|[\w-]+\.(col|sum))"
)

Section = dict[str, Any]
"""Keys of the new recipe."""


@dataclass(frozen=True)
class SplitGroup:
    """The splits of a recipe that read the same data, which is opened and stored only once."""

    data: DataSpec
    settings: dict[str | None, Settings]
    """Those of each split. The name of the recipe's top level is None."""

    @property
    def name(self) -> str:
        first_split = next(iter(self.settings))
        return "data" if first_split is None else first_split

    def check_settings(self, sequences: Sequences, strict: bool = False) -> None:
        """Raises for unreadable files, unequal lengths and unsuitable settings.

        With `strict`, a sequence that cannot be used is an error whatever `on_error` says.
        """
        for settings in self.settings.values():
            on_error = WHILE_PACKING if strict else settings.on_error
            quiet_epochs(sequences, replace(settings, on_error=on_error, keys=None))


@dataclass(frozen=True)
class RecipeScope:
    """How much of a recipe is meant: one `split` or else all, with `overrides` of its settings."""

    recipe: Recipe
    split: str | None
    overrides: dict[str, Any]

    def groups(self) -> list[SplitGroup]:
        splits: list[str | None] = [None, *self.recipe.splits]
        if self.split is not None:
            splits = [self.split]
        elif self.recipe.splits and lacking_key(self.recipe.base | self.overrides):
            splits.remove(None)  # a top level that only its splits complete reads no data itself
        groups: dict[object, SplitGroup] = {}
        for split in splits:
            choice = self.recipe.choose(split, self.overrides, in_all_splits=self.split is None)
            # Splits that inherit their data hold the very same objects.
            identity = tuple(id(choice.written.get(key)) for key in DATA_KEYS)
            group = groups.setdefault(identity, SplitGroup(choice.data, {}))
            group.settings[split] = choice.settings
        return list(groups.values())


def quiet_epochs(sequences: Sequences, settings: Settings) -> Epochs:
    """Returns epochs that log no losses. With `world_size` but no `rank`, they are rank 0's.

    The ranks that a command was launched with, as for `index`, are not those of the training.
    """
    if not settings.rank:
        settings = replace(settings, rank=0, world_size=settings.world_size or 1)
    factory = factory_of(corpus_of(sequences), settings)
    return replace(epochs_of(factory), logs_losses=False)


GroupStorer = Callable[[SplitGroup, Path], tuple[Section, int]]
"""A function that stores a group in a new folder. It returns its keys, and counts its sequences."""


def write_output(scope: RecipeScope, out: Path, overwrite: bool, store_group: GroupStorer) -> int:
    """Makes the folder `out`, with each group and the new recipe. Returns how many sequences."""
    groups = scope.groups()
    sections: dict[str | None, Section] = {}
    sequence_count = 0
    replaced.remove_unused_copies(out)  # their room may be needed
    try:
        with staged(out, _may_replace(out, overwrite)) as folder:
            for number, group in enumerate(groups):
                section, count = store_group(group, folder / file_name(number, group.name))
                sections |= dict.fromkeys(group.settings, section)
                sequence_count += count
            new_recipe = _new_recipe(scope, sections)
            check_variables(scope.recipe.path, new_recipe)
            (folder / RECIPE_FILE).write_text(as_yaml(new_recipe), "utf-8")
    except OSError as error:
        why = error if error.filename else error.strerror
        raise DataError(f"cannot write {out}: {why}. It was left as it was.") from error
    replaced.remove_unused_copies(out)
    return sequence_count


def _may_replace(out: Path, overwrite: bool) -> bool:
    """Returns whether `out` is an earlier pack or index that may go. Other files are an error."""
    if _is_free(out) or not out.is_dir():
        return False
    paths = [path for path in out.rglob("*") if path.is_symlink() or not path.is_dir()]
    files = sorted(path.relative_to(out).as_posix() for path in paths)
    if not any(map(_HEAD_FILE.fullmatch, files)):
        raise ConfigError(f"{out} exists and is no pack or index: name a new or empty folder")
    if not overwrite:
        raise ConfigError(f"{out} holds a pack or index: add --overwrite, or name a new folder")
    for file in files:
        if not _HEAD_FILE.fullmatch(file) and not _OTHER_WRITTEN_FILE.fullmatch(file):
            raise ConfigError(
                f"--overwrite would delete {out / file}, which is no part of it: move it, or "
                "name a new folder"
            )
    return True


def _new_recipe(scope: RecipeScope, sections: dict[str | None, Section]) -> Section:
    """Returns the recipe with each split's data keys replaced by its entry in `sections`."""
    recipe = scope.recipe
    if scope.split is not None:
        settings = _without(recipe.choose(scope.split, scope.overrides).written, *DATA_KEYS)
        not_inherited = {key: settings[key] for key in EPOCH_KEYS if key in settings}
        return sections[scope.split] | settings | {"splits": {scope.split: not_inherited}}

    top_section = sections.get(None, {})
    top_settings = _without(recipe.base | scope.overrides, *DATA_KEYS)
    splits = {}
    for name, written in recipe.splits.items():
        section = {}
        if sections[name] is not top_section:
            # The Nones keep the split from inheriting data keys of the top level.
            section = dict.fromkeys(top_section) | sections[name]
        splits[name] = section | _without(written, *DATA_KEYS, *scope.overrides)
        # An unshuffled split does not inherit these, but it does take them from the overrides.
        chosen = recipe.choose(name, scope.overrides).written
        splits[name] |= {key: chosen.get(key) for key in EPOCH_KEYS if key in scope.overrides}
    new_recipe = top_section | top_settings
    if splits:
        new_recipe["splits"] = splits
    return new_recipe


def _without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in keys}


def store_whole(
    group: SplitGroup, folder: Path, hooks: Hooks, kind_name: str, store_frames: FrameStorer
) -> tuple[Section, int]:
    """Opens the data of a group as a whole, and stores it for the kind `packed` or `indexed`.

    Only the chosen sequences are stored, each whole. Their regions are stored beside them.
    """
    corpora, whole = open_corpora(group.data, hooks)
    whole.checked()
    group.check_settings(whole, strict=kind_name == PACKED)

    def store(sequences: Sequences, data: Mapping[str, Any], subfolder: str) -> Section:
        stored_data = stored_stream_keys(data, subfolder, kind_name)
        for name, keys in stored_data.items():
            holder = sequences.random.get(name, sequences)
            if kind_name == PACKED and name in sequences.random:
                _warn_if_resampled_alone(holder.streams[name], sequences)
            store_stream([holder], name, folder.parent / keys["path"], store_frames)
        section: Section = {"data": stored_data}
        if sequences.regions is not None:
            path = f"{subfolder}/{REGIONS_FOLDER}"
            store_regions(sequences.ids, sequences.regions, folder.parent / path)
            section["regions"] = {"path": path}
            for label in sequences.regions.labels:
                section["regions"]["label"] = label
        return section

    if not group.data.corpora:
        return store(whole, group.data.data, folder.name), len(whole.ids)
    # A corpus without sequences stays in the recipe as None, and so keeps its number.
    section: Section = {"corpora": dict.fromkeys(corpora)}
    for number, (name, corpus) in enumerate(corpora.items()):
        spec = group.data.corpora.get(str(name))
        if spec and corpus.ids:
            subfolder = f"{folder.name}-{file_name(number, str(name))}"
            section["corpora"][name] = store(corpus, spec.data, subfolder)
    if group.data.data:  # the random streams that they share
        section |= store(replace(whole, regions=None), group.data.data, folder.name)
    return section, len(whole.ids)


def _warn_if_resampled_alone(stream: Stream, sequences: Sequences) -> None:
    """A pack lacks the frames around a segment, and its place, on which resampling depends."""
    if stream.recordings is not None and is_resampled_later(stream, sequences):
        logger.warning(
            "stream %r has segments and is resampled for chunks of several rates, so the pack "
            "gives other spans of it than the original, and may refuse its states. To keep both, "
            "give the first stream a sample_rate, or use `seqchunk index`.",
            stream.spec.name,
        )


def stored_stream_keys(data: Mapping[str, Any], subfolder: str, kind_name: str) -> dict[str, Any]:
    """Returns what a recipe's `data` becomes, once its streams are stored under `subfolder`."""
    stored_data = {}
    for number, (name, written) in enumerate(data.items()):
        keys = {"path": f"{subfolder}/{file_name(number, name)}", "type": kind_name}
        if isinstance(written, Mapping):
            keys |= {key: value for key, value in written.items() if key in KEPT_KEYS}
        stored_data[name] = keys
    return stored_data


def resolved(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def file_name(number: int, text: str) -> str:
    """Returns a name that is safe on any file system, whatever an id or a stream is called."""
    safe_text = re.sub(r"[^A-Za-z0-9_-]+", "_", text)
    return f"{number:02}-{safe_text[-60:]}"


def _is_free(folder: Path) -> bool:
    if not folder.exists():
        return True
    return folder.is_dir() and not any(folder.iterdir())


def check_new_folder(folder: Path) -> None:
    """Raises unless `staged` can put a new folder at this path."""
    if not _is_free(folder):
        raise ConfigError(f"{folder} exists and is no empty folder: name a new one")
    if folder.exists() and (folder.samefile(".") or folder.is_mount()):
        raise ConfigError(
            f"{folder} is the working directory or a mount point: name a new folder inside it"
        )


@contextmanager
def staged(folder: Path, replaces: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `folder` if the block ends without an error.

    If it `replaces` a pack or index, that is moved to where running jobs still find it.
    """
    if not replaces:
        check_new_folder(folder)
    stage = folder.with_name(f"{folder.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    new = stage / "new"
    old = None
    new.mkdir(parents=True)
    try:
        yield new
        if replaces:
            old = replaced.new_place(folder)
            folder.rename(old)
        new.rename(folder)
    finally:
        if old and old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(stage)
