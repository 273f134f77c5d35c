"""Writing what a recipe reads into a folder, with a recipe that gives the same batches from it."""

import re
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from seqchunk.catalog.composing import DATA_KEYS, combined, open_corpora
from seqchunk.catalog.opening import Edit
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.variables import check_variables
from seqchunk.cli.choosing import Part, epochs_for, overrides, parts_of, read_recipe
from seqchunk.cli.outcome import Outcome, size
from seqchunk.errors import ConfigError, DataError, counted
from seqchunk.prepared.folders import file_name, is_free, resolved, staged
from seqchunk.prepared.reading import REGIONS
from seqchunk.prepared.writing import store_regions
from seqchunk.recipe import Recipe

# What the other stream keys do is done by the time the stream is written.
KEPT_KEYS = (
    *("role", "hop", "length", "pad_value", "sample_rate", "tolerance"),
    *("margin", "same", "different"),
)
_INDEX = re.compile(r"\d+-[\w-]*/\d+-[\w-]*/index\.(npz|json)")
_OTHERS = re.compile(
    r"recipe\.yaml|\d+-[\w-]*/regions/[\w-]+\.(json|col|sum)|"
    r"\d+-[\w-]*/\d+-[\w-]*/(\d+\.raw|[\w-]+\.(col|sum))"
)

WritePart = Callable[[Part, Path, str], tuple[dict[str, Any], int]]
"""As `Writer.write`, given the part, the folder and the place in it."""


def write_folder(arguments: Namespace, write_part: WritePart, verb: str) -> Outcome:
    recipe, given = read_recipe(arguments), overrides(arguments)
    parts, out = parts_of(recipe, arguments.split, given), resolved(arguments.out)
    written: dict[str | None, Any] = {}
    count = 0
    try:
        with staged(out, _replaces(out, arguments.overwrite)) as folder:
            for number, part in enumerate(parts):
                section, sequences = write_part(part, folder, file_name(number, part.name))
                written |= dict.fromkeys(part.settings, section)
                count += sequences
            content = _new_recipe(recipe, arguments.split, given, written)
            check_variables(recipe.path, content)
            text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
            (folder / "recipe.yaml").write_text(text, "utf-8")
    except OSError as error:
        why = error if error.filename else error.strerror
        raise DataError(f"cannot write {out}: {why}. It was left as it was.") from error
    nbytes = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    path = str(Path(arguments.out, "recipe.yaml"))
    text = f"{verb} {counted(count, 'sequence')} into {size(nbytes)}; their recipe is {path}"
    return Outcome(text, {"recipe": path, "sequences": count, "bytes": nbytes})


def _replaces(out: Path, overwrite: bool) -> bool:
    """Whether `out` is an earlier pack or index that may go. Raises if it holds anything else."""
    if is_free(out) or not out.is_dir():
        return False
    files = sorted(path.relative_to(out).as_posix() for path in out.rglob("*") if not _bare(path))
    if not any(map(_INDEX.fullmatch, files)):
        raise ConfigError(f"{out} exists and is no pack or index: name a new or empty folder")
    if not overwrite:
        raise ConfigError(f"{out} holds a pack or index: add --overwrite, or name a new folder")
    for file in files:
        if not any(each.fullmatch(file) for each in (_INDEX, _OTHERS)):
            raise ConfigError(
                f"--overwrite would delete {out / file}, which is no part of it: move it, or "
                "name a new folder"
            )
    return True


def _bare(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


@dataclass(frozen=True)
class Writer:
    folder: Path
    write_stream: Callable[[Sequences, str, Path], None]
    type: str
    """The stream type that reads what `write_stream` writes."""

    def write(self, part: Part, place: str, edit: Edit | None = None) -> tuple[dict[str, Any], int]:
        """The keys that read the part from `place`, and how many sequences it has.

        Only the chosen sequences are written, each whole. Their regions are stored beside them.
        """
        spec = part.data.spec
        corpora = open_corpora(spec, edit, part.data.above) if spec.corpora else {}
        sequences = (combined(spec, corpora, edit) if corpora else part.data.open(edit)).checked()
        check_settings(sequences, part, strict=self.type == "packed")
        if not corpora:
            return self._corpus(sequences, spec.data, place), len(sequences.ids)
        written: dict[str, Any] = dict.fromkeys(corpora)
        for number, (name, own) in enumerate(corpora.items()):
            if own.ids and (given := spec.corpora[name]):
                written[name] = self._corpus(own, given.data, f"{place}-{file_name(number, name)}")
        shared = {"data": self.streams(sequences, spec.data, place)} if spec.data else {}
        return {"corpora": written, **shared}, len(sequences.ids)

    def _corpus(self, sequences: Sequences, data: Mapping[str, Any], place: str) -> dict[str, Any]:
        section: dict[str, Any] = {"data": self.streams(sequences, data, place)}
        if sequences.regions is not None:
            store_regions(sequences.ids, sequences.regions, self.folder / place / REGIONS)
            section["regions"] = {"path": f"{place}/{REGIONS}"}
            for label, column in sequences.regions.columns.items():
                section["regions"] |= {"label": label, "classes": list(column.classes or ())}
        return section

    def streams(self, sequences: Sequences, data: Mapping[str, Any], place: str) -> dict[str, Any]:
        streams = {}
        for number, (name, keys) in enumerate(data.items()):
            path = f"{place}/{file_name(number, name)}"
            self.write_stream(sequences.random.get(name, sequences), name, self.folder / path)
            given = keys.items() if isinstance(keys, Mapping) else ()
            kept = {key: value for key, value in given if key in KEPT_KEYS}
            streams[name] = {"path": path, "type": self.type, **kept}
        return streams


def check_settings(sequences: Sequences, part: Part, strict: bool = False) -> None:
    """Finds unreadable files, unequal lengths and unsuitable settings before the long wait."""
    for settings in part.settings.values():
        on_error = "raise" if strict else settings.on_error
        epochs_for(sequences, replace(settings, on_error=on_error, keys=None))


def _new_recipe(
    recipe: Recipe, split: str | None, given: dict[str, Any], written: dict[str | None, Any]
) -> dict[str, Any]:
    """`written` has what `Writer.write` gave, for the base (None) and for each split."""
    if split is not None:
        return written[split] | recipe.choose(split, given).written | {"splits": {split: {}}}
    shared, splits = written.get(None, {}), {}
    for name, section in recipe.splits.items():
        splits[name] = {} if written[name] is shared else dict.fromkeys(shared) | written[name]
        splits[name] |= {k: v for k, v in section.items() if k not in DATA_KEYS and k not in given}
    base = {key: value for key, value in (recipe.base | given).items() if key not in DATA_KEYS}
    return shared | base | ({"splits": splits} if splits else {})
