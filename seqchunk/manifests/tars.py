"""The reader of tar shards: WebDataset, Lhotse Shar and NeMo's tarred sets."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, Unreadable, counted, show
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.reader import Blocks, BlockSize, Detection, Reader, usual_file_suffixes
from seqchunk.sources.formats.text import MAX_LINE
from seqchunk.sources.scan import for_each_file, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import NamedArrays, cached_for_all
from seqchunk.storage.paths import files_of, is_file, list_files, open_blob, shown
from seqchunk.storage.tar import Member, list_members

logger = logging.getLogger("seqchunk")

Result = TypeVar("Result")
_SampleMember = tuple[str, Member]
"""The id of a member's sample, and the member."""

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)$", re.I)
# WebDataset's `__meta__`, and the `._a.wav` that macOS adds.
_HIDDEN = re.compile(r"^__[^/]*__(/|$)|(^|/)\.[^./]")


def is_tar(path: str) -> bool:
    return bool(_TAR.search(shown(path))) and not os.path.isdir(path)


def tars_in(folder: str) -> list[str]:
    return sorted(os.path.join(folder, name) for name in list_files(folder, "*.[tT][aA][rR]"))


class _Shard(NamedTuple):
    """What one tar holds for a stream, the samples that lack that, and its members' suffixes."""

    manifest: Manifest
    lacking: list[str]
    suffixes: set[str]


def _read_tars(detection: Detection) -> Manifest:
    spec = detection.spec
    if isinstance(spec.field, tuple):
        raise ConfigError(f"data.{spec.name}.field must be one suffix for tar shards, as in wav")
    if detection.told.holds_values and not spec.field and spec.level is None:
        raise ConfigError(f"data.{spec.name} needs a field, such as cls or json.speaker")
    tars = []
    for path in files_of(spec.paths):
        tars += [path] if is_tar(path) else tars_in(path)
    shards = _for_each_tar(tars, partial(_read_shard, detection))
    manifest = Manifest.of_several_files([shard.manifest for shard in shards])
    wanted = spec.field or "audio or an array"
    if not manifest.ids:
        suffixes = show(sorted({suffix for shard in shards for suffix in shard.suffixes}))
        if "'llc'" in suffixes:
            suffixes += " (lilcom is not read: export the arrays as numpy)"
        raise DataError(
            f"stream {spec.name!r}: no sample in {manifest.path} has {wanted}. Its members end in "
            f"{suffixes}: set field to one of these."
        )
    manifest = manifest.with_duplicates_noted()
    incomplete = [shard for shard in shards if shard.lacking]
    if not incomplete:
        return manifest
    samples = counted(sum(len(shard.lacking) for shard in incomplete), "sample")
    text = (
        f"stream {spec.name!r}: passing over {samples} without {wanted}, such as "
        f"{incomplete[0].lacking[0]!r} in {incomplete[0].manifest.path}"
    )
    problem = Problem(ProblemKind.UNUSED, text)
    logger.warning("%s", problem)
    return manifest.with_problems([problem])


def _split_tars(streams: Sequence[Detection], size: BlockSize) -> Blocks | None:
    """Cuts a set of shards that all streams share."""
    paths = streams[0].spec.paths
    if any(stream.spec.paths != paths for stream in streams):
        return None
    shards = files_of(paths)
    # The last block takes the rest, which alone might be only an empty shard.
    count = len(shards) // size.shards
    if count < 2:
        return None
    edges = [*range(0, count * size.shards, size.shards), len(shards)]

    def walk() -> Iterator[list[Detection]]:
        for start, stop in pairwise(edges):
            first, *more = shards[start:stop]
            specs = [replace(stream.spec, path=first, more_paths=tuple(more)) for stream in streams]
            yield [replace(stream, spec=spec) for stream, spec in zip(streams, specs, strict=True)]

    return Blocks(count, shards, walk)


TAR_SHARDS = Reader("tar shards", _read_tars, split=_split_tars)


def _read_shard(detection: Detection, path: str, tar: Blob) -> _Shard:
    spec = detection.spec
    visible = [member for member in list_members(path, tar) if not _HIDDEN.search(member.name)]
    sample_members = list(zip(_sample_ids(visible), visible, strict=True))
    suffix, json_key = _split_field(str(spec.field or ""))
    if suffix:
        chosen = _ending_in(sample_members, suffix)
    else:
        chosen = _only_data(detection, sample_members)
    ids = [sample for sample, _ in chosen]
    members = [member for _, member in chosen]

    if not suffix and spec.level is not None:
        manifest = Manifest(path, ids, ids)
    elif detection.told.holds_values:
        manifest = _with_values(Manifest(path, ids, []), tar, members, str(spec.field))
    elif json_key or _is_of_unknown_kind(detection, members):
        raise ConfigError(
            f"data.{spec.name}.field is {spec.field}, which is neither audio nor an npy file: set "
            "the stream's type, such as label or number"
        )
    else:
        manifest = Manifest(path, ids, [member.path for member in members])

    chosen_ids = set(ids)
    samples = dict.fromkeys(sample for sample, _ in sample_members)
    lacking = [sample for sample in samples if chosen_ids.isdisjoint(_up_to_each_dot(sample))]
    suffixes = {member.name[len(sample) + 1 :] for sample, member in sample_members}
    return _Shard(manifest, lacking, suffixes)


def _is_of_unknown_kind(detection: Detection, members: list[Member]) -> bool:
    if detection.spec.type or not members:
        return False
    return not members[0].name.lower().endswith(usual_file_suffixes(detection.kinds))


def _sample_ids(members: list[Member]) -> list[str]:
    """Returns the sample of each member. As in WebDataset, `a.json` and `a.noise.wav` are of `a`.

    Elsewhere an id may hold dots, so it ends at an earlier dot only if a member shows that it
    does. In Lhotse Shar, which describes each id in a member of its own, it never does.
    """
    names = [os.path.splitext(member.name) for member in members]
    stems = {stem for stem, _ in names}
    described = {stem for stem, extension in names if extension in (".json", ".nometa")}
    if stems == described:
        return [stem for stem, _ in names]
    return [next(filter(stems.__contains__, _up_to_each_dot(stem))) for stem, _ in names]


def _up_to_each_dot(name: str) -> list[str]:
    """Returns "x.y/a", "x.y/a.b" and "x.y/a.b.c" for the last: dots in folders do not count."""
    return [name[: dot.start()] for dot in re.finditer(r"\.(?!.*/)|\Z", name)]


def _split_field(field: str) -> tuple[str, str]:
    """Returns a member's suffix, and a key within that member's JSON, which may be empty."""
    if match := re.fullmatch(r"((?:.*?\.)??json)\.(.+)", field):
        return match[1], match[2]
    return field.removeprefix("."), ""


def _ending_in(sample_members: list[_SampleMember], suffix: str) -> list[_SampleMember]:
    """Chooses members by their suffix. `wav` does not take `a.noise.wav` from the sample `a`."""
    ending = f".{suffix.lower()}"
    chosen = []
    for sample, member in sample_members:
        stem = member.name[: -len(ending)]
        if member.name.lower().endswith(ending) and len(stem) <= len(sample):
            chosen.append((stem, member))
    return chosen


def _only_data(detection: Detection, sample_members: list[_SampleMember]) -> list[_SampleMember]:
    """Chooses each sample's audio or array, of which it must have only one."""
    spec = detection.spec
    wanted = usual_file_suffixes(detection.kinds)
    if detection.told.suffixes:
        wanted = detection.told.all_suffixes
    chosen = [pair for pair in sample_members if pair[1].name.lower().endswith(wanted)]
    if spec.level is not None:  # only the ids are wanted
        return list(dict(chosen).items())
    first_names: dict[str, str] = {}
    for sample, member in chosen:
        first_name = first_names.setdefault(sample, member.name)
        if first_name != member.name:
            raise ConfigError(
                f"{member.tar} holds both {first_name} and {member.name}: set "
                f"data.{spec.name}.field, as to {first_name[len(sample) + 1 :]}"
            )
    return chosen


def _with_values(manifest: Manifest, tar: Blob, members: list[Member], field: str) -> Manifest:
    """Returns the manifest with what the members say as its entries. They are cached."""
    _, json_key = _split_field(field)

    def read() -> NamedArrays:
        values = []
        faults = []
        for row, member in enumerate(members):
            # A failed read is no fault of the member, and must not be cached as one.
            content = tar.read(member.start, min(member.size, MAX_LINE + 1))
            try:
                values.append(_value(content, json_key))
            except Unreadable as error:
                values.append("")
                faults.append((row, f"has no {field}: {error}"))
        return {"values": np.frombuffer(json.dumps([values, faults]).encode(), np.uint8)}

    cached = cached_for_all(tar, f"values-1-{hash_key(field):x}", read)
    values, faults = json.loads(cached["values"].tobytes())
    return replace(manifest, entries=values).with_wrong_entries(dict(faults))


def _value(content: bytes, json_key: str) -> str:
    """Returns a member's text, or what a dotted key leads to in its JSON."""
    if len(content) > MAX_LINE:
        raise Unreadable(f"the member is longer than the limit of {MAX_LINE} bytes")
    try:
        value: object = content.decode("utf-8-sig")
        if json_key:
            value = json.loads(str(value), parse_float=str)
    except (ValueError, RecursionError) as error:
        expected = "JSON" if json_key else "UTF-8 text"
        raise Unreadable(f"the member is no {expected} ({error})") from error
    if json_key:
        for key in json_key.split("."):
            value = _item_of(value, key)
    if value is None or isinstance(value, (dict, list)) or not str(value).strip():
        raise Unreadable(f"it is {show(value)}")
    return str(value).strip()


def _item_of(value: object, key: str) -> object:
    if isinstance(value, list):
        value = {str(number): item for number, item in enumerate(value)}
    if not isinstance(value, dict):
        raise Unreadable(f"in place of {key!r}, it has {show(value)}")
    if key not in value:
        raise Unreadable(f"in place of {key!r}, it has the keys {show(list(value))}")
    return value[key]


def nemo_members(
    table_path: str, root: str | None, files: Sequence[str], shard_ids: Sequence[int]
) -> list[str] | None:
    """Returns the entries for the files of a tarred NeMo set, or None if there are no such tars.

    They lie in `root`, or beside the manifest, or else beside its folder `sharded_manifests`.
    """
    folder = root or os.path.dirname(shown(table_path)).removesuffix("/sharded_manifests")
    tars = {number: os.path.join(folder, f"audio_{number}.tar") for number in shard_ids}
    if not is_file(tars[shard_ids[0]]):
        return None
    members = {}
    for shard in _for_each_tar(list(tars.values()), list_members):
        for member in shard:
            members[member.tar, os.path.splitext(member.name)[0]] = member
    entries = []
    for file, number in zip(files, shard_ids, strict=True):
        tar = tars[number]
        # NeMo may have changed the codec, and adds -sub1 and so on for more segments of one file.
        stem = os.path.splitext(file)[0]
        match = members.get((tar, stem)) or members.get((tar, re.sub(r"-sub\d+$", "", stem)))
        if match is None:
            raise DataError(
                f"{table_path} lists {file} in shard {number}, but {tar} has no such member: name "
                "the manifest that was written with these tars"
            )
        entries.append(match.path)
    return entries


def _for_each_tar(paths: list[str], work: Callable[[str, Blob], Result]) -> list[Result]:
    def open_and_work(path: str) -> Result:
        try:
            with open_blob(path) as tar:
                return work(path, tar)
        except READ_ERRORS as error:
            raise_unless_bad_data(error, shown(path))
            why = getattr(error, "strerror", None) or error
            raise DataError(f"cannot read {shown(path)}: {why}") from error

    return for_each_file(open_and_work, paths, "listing tar shards")
