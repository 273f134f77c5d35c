"""From a recipe's `data` to the listing of each stream: telling its type, and reading its table."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from seqchunk._util import values
from seqchunk.catalog.kinds.base import (
    TABLE_KEYS,
    Contents,
    Follower,
    Listing,
    ReadContents,
    StreamType,
    TableReader,
)
from seqchunk.catalog.kinds.registry import READERS, TYPES
from seqchunk.errors import ConfigError, show
from seqchunk.manifests.folders import FOLDER, files_of_type, is_listing, suffix_of
from seqchunk.manifests.spec import KEYS, StreamSpec, parse_spec
from seqchunk.manifests.texts import TEXT_TABLE
from seqchunk.storage.patterns import existing_folder
from seqchunk.storage.urls import is_url

_TYPES_WITH_FILES = [each for each in TYPES.values() if each.suffixes]
ANY_SUFFIX = tuple(each for entry in TYPES.values() for each in entry.suffixes)
_SLIPS = {
    r"\$\{\w+\}": "variables are filled in only in a recipe that is a local file",
    r"\{(?!id\})[\w.]*\}": "braces hold only {id}, a range such as {0..9}, or names with commas",
    r"\b\w+://": "a URL must start with s3://, gs://, az://, http:// or https://",
}
Edit = Callable[[StreamSpec, Contents], Contents]


def list_streams(data: object, edit: Edit | None = None) -> list[Listing | Follower]:
    """`edit` may change each table that is read."""
    return [list_stream(spec, edit) for spec in parse_streams(data)]


def parse_streams(data: object) -> list[StreamSpec]:
    if not isinstance(data, Mapping) or not data:
        raise ConfigError(
            f"data must name each stream's path, as in {{speech: wav.scp}}, got {show(data)}"
        )
    return [parse_spec(name, given) for name, given in data.items()]


def type_told_by_path(spec: StreamSpec) -> str | None:
    return spec.type or next((name for name, x in TYPES.items() if x.told_by_path(spec)), None)


def list_stream(
    spec: StreamSpec, edit: Edit | None = None, given: Contents | None = None
) -> Listing | Follower:
    """The listing's `spec` has the type that was told. `given` stands for the path's table."""
    _check_path(spec)
    told = type_told_by_path(spec)
    spec = replace(spec, type=told and values.choice(f"data.{spec.name}.type", told, list(TYPES)))
    read_once = cache(lambda: given or _read(spec))
    stream_type = TYPES[spec.type] if spec.type else _tell_type(spec, read_once)
    typed = replace(spec, type=stream_type.name)
    others = [key for key in KEYS if key not in ("path", "type", *stream_type.keys)]
    typed.disallow(f"type {stream_type.name}", *others)

    def read_contents() -> Contents:
        contents = read_once()
        if contents.mixed:
            table = files_of_type(contents.table, stream_type, _TYPES_WITH_FILES)
            contents = replace(contents, table=table, mixed=False)
        return edit(typed, contents) if edit else contents

    return stream_type.list(typed, read_contents)


def _check_path(spec: StreamSpec) -> None:
    if not spec.path:
        raise ConfigError(f"data.{spec.name} needs a path: a table, folder, glob or store")
    if spec.path.lower().endswith(".ark"):
        raise ConfigError(f"data.{spec.name} names an archive: name the .scp file that lists it")
    if is_url(spec.path) or os.path.exists(spec.path):
        return
    below = spec.path[len(existing_folder(spec.path)) :]
    for slip, advice in _SLIPS.items():
        if (found := re.search(slip, below)) and not os.path.exists(spec.path.rpartition(":")[0]):
            raise ConfigError(
                f"data.{spec.name}: there is no {spec.path}, and {found[0]} has no meaning here: "
                f"{advice}"
            )


def _read(spec: StreamSpec) -> Contents:
    reader = reader_of(spec, spec.path)
    for path in spec.more_paths:
        if (other := reader_of(spec, path)) is not reader:
            raise ConfigError(
                f"data.{spec.name}.path lists {spec.path}, which is read as {reader.name}, and "
                f"{path}, which is read as {other.name}: check that both exist and are of one sort"
            )
    spec.disallow(reader.name, *(key for key in TABLE_KEYS if key not in reader.keys))
    return reader.read(spec)


def reader_of(spec: StreamSpec, path: str) -> TableReader:
    if suffix_of(path) in ANY_SUFFIX and spec.type not in ("lhotse", "nemo"):
        return FOLDER
    reader = next(each for each in READERS if each.reads(spec, path))
    return FOLDER if reader is TEXT_TABLE and _is_single_file(spec, path) else reader


def _is_single_file(spec: StreamSpec, path: str) -> bool:
    """Whether it holds one sequence, and no table. A table may have any name."""
    suffix = suffix_of(path)
    if spec.type == "raw":
        return ".scp" not in os.path.basename(path).lower()
    named = any(suffix in (*each.suffixes, *each.named_suffixes) for each in TYPES.values())
    if not os.path.isfile(path):
        return named and is_url(path)
    if suffix == ".gz" or not _is_binary(path):
        return False
    if named or (spec.type and TYPES[spec.type].suffixes):
        return True
    raise ConfigError(
        f"data.{spec.name}: {path} is no text table, and no file of a kind that seqchunk knows. "
        "For audio, set type: sound, and for bare numbers, type: raw with a dtype. Give other "
        "arrays to Corpus.from_arrays, or save each as an npy file."
    )


def _is_binary(path: str) -> bool:
    """Text in another encoding is not, so that the table's reader can name that cause."""
    try:
        with open(path, "rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    is_marked = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not is_marked and bool(re.search(rb"[\x01-\x08\x0e-\x19]|\0{4}", head))


def _tell_type(spec: StreamSpec, read_contents: ReadContents) -> StreamType:
    contents = read_contents()
    if contents.type:
        return TYPES[contents.type]
    entries = contents.table.entries
    if contents.mixed:
        return _type_of_folder(spec, {suffix_of(entry) for entry in entries})
    suffix, types = suffix_of(entries[0]), TYPES.values()
    found = [each for each in types if suffix in each.suffixes]
    if contents.of_files and is_listing(spec.path):
        found.append(TYPES["sound"])  # a pattern's extension need not be one that we know
    found += [each for each in types if each.told_by_entry(spec, entries[0].lower())]
    found += [each for each in types if suffix in each.named_suffixes]
    if not found:
        raise ConfigError(
            f"cannot tell the type of data.{spec.name} from {show(entries[0])} in {spec.path}: "
            "write an id and then a path on each line, or set its type to one of "
            + ", ".join(TYPES)
        )
    return found[0]


def _type_of_folder(spec: StreamSpec, suffixes: set[str]) -> StreamType:
    found = [each for each in TYPES.values() if suffixes.intersection(each.suffixes)]
    if len(found) > 1:
        held = " and ".join(each.name for each in found)
        raise ConfigError(f"{spec.path} holds {held} files: set data.{spec.name}.type")
    if not found and ".rttm" in suffixes:  # turns often lie beside the videos that they describe
        return TYPES["rttm"]
    found += [each for each in TYPES.values() if suffixes.intersection(each.named_suffixes)]
    if not found and suffixes.intersection((".csv", ".tsv", ".parquet")):
        raise ConfigError(
            f"{spec.path} holds tables, and no audio or arrays: set data.{spec.name}.field to the "
            "columns to read, as in field: audio or field: [ax, ay, az]"
        )
    return found[0] if found else TYPES["sound"]  # which says what it misses
