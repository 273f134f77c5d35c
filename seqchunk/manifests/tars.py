"""Tar shards: WebDataset, Lhotse Shar and NeMo's tarred sets."""

import json
import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.catalog.kinds.audio import SOUND
from seqchunk.catalog.kinds.base import Contents, TableReader
from seqchunk.catalog.kinds.files import NPY
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, Unreadable, counted, show
from seqchunk.manifests.folders import suffix_of
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.formats.text import MAX_LINE
from seqchunk.sources.scan import for_each_file, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import Arrays, cached_for_all
from seqchunk.storage.paths import is_file, is_folder, list_files, open_blob, shown
from seqchunk.storage.patterns import files_of
from seqchunk.storage.tar import Member, list_members
from seqchunk.storage.urls import is_url

logger = logging.getLogger("seqchunk")
Result = TypeVar("Result")
_Pair = tuple[str, Member]
"""With its id."""

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)$", re.I)
# WebDataset's `__meta__`, and the `._a.wav` that macOS adds.
_HIDDEN = re.compile(r"^__[^/]*__(/|$)|(^|/)\.[^./]")
_SUFFIXES_OF = {each.name: (*each.suffixes, *each.named_suffixes) for each in (SOUND, NPY)}
_DATA_SUFFIXES = (*_SUFFIXES_OF["sound"], *_SUFFIXES_OF["npy"])
_TYPES_OF_TEXT = ("label", "number", "text_int")


def _is_tars(spec: StreamSpec, path: str) -> bool:
    if _is_tar(path):
        return True
    is_object = is_url(path) and suffix_of(path)  # which spares a request for each path
    if is_object or not is_folder(path) or not _tars_in(path):
        return False
    # A tar beside the files is often the download that they came from.
    others = (".parquet",) if spec.field else (*_DATA_SUFFIXES, ".parquet", ".rttm")
    return not any(name.lower().endswith(others) for name in list_files(path))


def _is_tar(path: str) -> bool:
    return bool(_TAR.search(shown(path))) and not os.path.isdir(path)


def _tars_in(folder: str) -> list[str]:
    return sorted(os.path.join(folder, name) for name in list_files(folder, "*.[tT][aA][rR]"))


def _read(spec: StreamSpec) -> Contents:
    if isinstance(spec.field, tuple):
        raise ConfigError(f"data.{spec.name}.field must be one suffix for tar shards, as in wav")
    if spec.type in _TYPES_OF_TEXT and not spec.field and spec.level is None:
        raise ConfigError(f"data.{spec.name} needs a field, such as cls or json.speaker")
    tars = []
    for path in files_of(spec.paths):
        tars += [path] if _is_tar(path) else _tars_in(path)
    shards = _for_each_tar(tars, lambda path, tar: _read_shard(spec, path, tar))
    table = Table.concat([shard.table for shard in shards])
    wanted = spec.field or "audio or an array"
    if not table.ids:
        held = show(sorted({suffix for shard in shards for suffix in shard.suffixes}))
        hint = " (lilcom is not read: export the arrays as numpy)" if "'llc'" in held else ""
        raise DataError(
            f"stream {spec.name!r}: no sample in {table.path} has {wanted}. Its members end in "
            f"{held}{hint}: set field to one of these."
        )
    problems = table.duplicates()
    if lacking := [(name, shard.table.path) for shard in shards for name in shard.lacking]:
        text = (
            f"stream {spec.name!r}: passing over {counted(len(lacking), 'sample')} without "
            f"{wanted}, such as {lacking[0][0]!r} in {lacking[0][1]}"
        )
        problems.append(Problem(ProblemKind.UNUSED, text))
        logger.warning("%s", problems[-1])
    return Contents(table.with_problems(problems))


TARS = TableReader("tar shards", _is_tars, _read, keys=("field",))


class _Shard(NamedTuple):
    table: Table
    lacking: list[str]
    """The samples that have nothing for the stream."""
    suffixes: set[str]


def _read_shard(spec: StreamSpec, path: str, tar: Blob) -> _Shard:
    members = [each for each in list_members(path, tar) if not _HIDDEN.search(each.name)]
    pairs = list(zip(_sample_ids(members), members, strict=True))
    suffix, key = _split_field(str(spec.field or ""))
    chosen = _ending_in(pairs, suffix) if suffix else _only_data(spec, pairs)
    ids, taken = [name for name, _ in chosen], [member for _, member in chosen]
    if not suffix and spec.level is not None:
        table = Table(path, ids, ids)
    elif spec.type in _TYPES_OF_TEXT:
        table = _table_of_values(Table(path, ids, []), tar, taken, str(spec.field))
    elif key or (taken and not spec.type and not taken[0].name.lower().endswith(_DATA_SUFFIXES)):
        raise ConfigError(
            f"data.{spec.name}.field is {spec.field}, which is neither audio nor an npy file: set "
            "the stream's type, such as label or number"
        )
    else:
        table = Table(path, ids, [member.path for member in taken])
    found, samples = set(ids), dict.fromkeys(name for name, _ in pairs)
    lacking = [name for name in samples if found.isdisjoint(_up_to_each_dot(name))]
    return _Shard(table, lacking, {member.name[len(name) + 1 :] for name, member in pairs})


def _sample_ids(members: list[Member]) -> list[str]:
    """As in WebDataset, `a.json`, `a.wav` and `a.noise.wav` are members of the sample `a`.

    Elsewhere an id may hold dots, so it ends at an earlier dot only if a member shows that it
    does. In Lhotse Shar, which describes each id in a member of its own, it never does.
    """
    parts = [os.path.splitext(member.name) for member in members]
    stems = {stem for stem, _ in parts}
    if stems == {stem for stem, extension in parts if extension in (".json", ".nometa")}:
        return [stem for stem, _ in parts]
    return [next(x for x in _up_to_each_dot(stem) if x in stems) for stem, _ in parts]


def _up_to_each_dot(name: str) -> list[str]:
    """Those in its last part, and then all of it."""
    return [name[: dot.start()] for dot in re.finditer(r"\.(?!.*/)|\Z", name)]


def _split_field(field: str) -> tuple[str, str]:
    """A member's suffix, and a key within that member."""
    found = re.fullmatch(r"((?:.*?\.)??json)\.(.+)", field)
    return (found[1], found[2]) if found else (field.removeprefix("."), "")


def _ending_in(pairs: list[_Pair], suffix: str) -> list[_Pair]:
    """`wav` does not take `a.noise.wav` from the sample `a`."""
    ending = f".{suffix.lower()}"
    return [
        (member.name[: -len(ending)], member)
        for name, member in pairs
        if member.name.lower().endswith(ending) and len(member.name) - len(ending) <= len(name)
    ]


def _only_data(spec: StreamSpec, pairs: list[_Pair]) -> list[_Pair]:
    wanted = _SUFFIXES_OF.get(spec.type or "", _DATA_SUFFIXES)
    chosen = [(name, member) for name, member in pairs if member.name.lower().endswith(wanted)]
    if spec.level is not None:  # only the ids are wanted
        return list(dict(chosen).items())
    firsts: dict[str, str] = {}
    for name, member in chosen:
        if (first := firsts.setdefault(name, member.name)) != member.name:
            raise ConfigError(
                f"{member.tar} holds both {first} and {member.name}: set data.{spec.name}.field, "
                f"as to {first[len(name) + 1 :]}"
            )
    return chosen


def _table_of_values(table: Table, tar: Blob, members: list[Member], field: str) -> Table:
    def read() -> Arrays:
        values, faults = [], []
        for row, member in enumerate(members):
            # A failed read is no fault of the member, and must not be cached as one.
            content = tar.read(member.start, min(member.size, MAX_LINE + 1))
            try:
                values.append(_value(content, _split_field(field)[1]))
            except Unreadable as error:
                values.append("")
                faults.append((row, f"has no {field}: {error}"))
        return {"values": np.frombuffer(json.dumps([values, faults]).encode(), np.uint8)}

    found = cached_for_all(tar, f"values-1-{hash_key(field):x}", read)
    values, faults = json.loads(found["values"].tobytes())
    problems = [table.fault(row, what, ProblemKind.ENTRY) for row, what in faults]
    return replace(table, entries=values, problems=problems)


def _value(content: bytes, key: str) -> str:
    """A member's text, or what a dotted key leads to in its JSON."""
    if len(content) > MAX_LINE:
        raise Unreadable(f"the member is longer than the limit of {MAX_LINE} bytes")
    try:
        value = content.decode("utf-8-sig")
        if key:
            value = json.loads(value, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"the member is no {'JSON' if key else 'UTF-8 text'} ({error})") from error
    for part in key.split(".") if key else ():
        if isinstance(value, list):
            value = {str(number): each for number, each in enumerate(value)}
        if not isinstance(value, dict) or part not in value:
            held = f"the keys {show(list(value))}" if isinstance(value, dict) else show(value)
            raise Unreadable(f"in place of {part!r}, it has {held}")
        value = value[part]
    if value is None or isinstance(value, (dict, list)) or not str(value).strip():
        raise Unreadable(f"it is {show(value)}")
    return str(value).strip()


def nemo_members(
    manifest: str, root: str | None, files: Sequence[str], shard_ids: Sequence[int]
) -> list[str] | None:
    """The entries for the files of a tarred NeMo set, or None if there are no such tars.

    They lie in `root`, or beside the manifest, or else beside its folder `sharded_manifests`.
    """
    folder = root or os.path.dirname(shown(manifest)).removesuffix("/sharded_manifests")
    tars = {number: os.path.join(folder, f"audio_{number}.tar") for number in shard_ids}
    if not is_file(tars[shard_ids[0]]):
        return None
    members = {
        (member.tar, os.path.splitext(member.name)[0]): member
        for listing in _for_each_tar(list(tars.values()), list_members)
        for member in listing
    }
    entries = []
    for file, number in zip(files, shard_ids, strict=True):
        # NeMo may have changed the codec, and adds -sub1 and so on for more parts of one file.
        tar, stem = tars[number], os.path.splitext(file)[0]
        member = members.get((tar, stem)) or members.get((tar, re.sub(r"-sub\d+$", "", stem)))
        if member is None:
            raise DataError(
                f"{manifest} lists {file} in shard {number}, but {tar} has no such member: name "
                "the manifest that was written with these tars"
            )
        entries.append(member.path)
    return entries


def _for_each_tar(paths: list[str], work: Callable[[str, Blob], Result]) -> list[Result]:
    def one(path: str) -> Result:
        try:
            with open_blob(path) as tar:
                return work(path, tar)
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(path))
            why = getattr(error, "strerror", None) or error
            raise DataError(f"cannot read {shown(path)}: {why}") from error

    return for_each_file(one, paths, "listing tar shards")
