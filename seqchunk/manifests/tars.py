"""The reader of tar shards: WebDataset, Lhotse Shar and NeMo's tarred sets."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, Unreadable, counted, show
from seqchunk.manifests import samples
from seqchunk.manifests.manifest import Manifest, name_for_all
from seqchunk.manifests.paths import below_shared_folder, suffix_of
from seqchunk.manifests.reader import Blocks, BlockSize, Detection, Reader, usual_file_suffixes
from seqchunk.manifests.samples import SampleMember
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.tag_cells import entry_of
from seqchunk.manifests.texts import item_at, text_in_file
from seqchunk.sources.formats.text import MAX_LINE
from seqchunk.sources.scan import for_each_file, raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage.blob import Blob, Version
from seqchunk.storage.cache import NamedArrays, cached_for_all
from seqchunk.storage.paths import files_of, is_file, list_files, open_blob, real_path, shown
from seqchunk.storage.tar import Member, list_members

logger = logging.getLogger("seqchunk")

Result = TypeVar("Result")

_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)$", re.I)


def is_tar(path: str) -> bool:
    return bool(_TAR.search(shown(path))) and not os.path.isdir(path)


def tars_in(folder: str) -> list[str]:
    return sorted(os.path.join(folder, name) for name in list_files(folder, "*.[tT][aA][rR]"))


def _tars_of(paths: Sequence[str]) -> list[str]:
    """Returns the shards that a stream's paths stand for, none of which may come twice."""
    tars = []
    for path in files_of(paths):
        tars += [path] if is_tar(path) else _all_tars_in(path)
    first_rows: dict[str, int] = {}
    for row, tar in enumerate(tars):
        first_row = first_rows.setdefault(real_path(tar), row)
        if first_row != row:
            raise DataError(
                f"the shard {shown(tars[first_row])} is listed again as {shown(tar)}: name it once"
            )
    return tars


def _all_tars_in(folder: str) -> list[str]:
    """Returns a folder's tars, and raises if one further down or compressed may be a shard too."""
    tars = tars_in(folder)
    stems = {_TAR.sub("", os.path.basename(tar)) for tar in tars}
    series = {re.sub(r"\d+", "0", stem) for stem in stems}
    for name in sorted(filter(_TAR.search, list_files(folder))):
        stem = _TAR.sub("", name)
        is_like_a_shard = name.lower().endswith(".tar") or re.sub(r"\d+", "0", stem) in series
        if is_like_a_shard and stem not in stems:
            raise DataError(
                f"{shown(folder)} also holds {name}, which may or may not be a shard: name the "
                'shards with a glob, as "*.tar" for those at the top or "**/*.tar" for all'
            )
    return tars


class _Shard(NamedTuple):
    """What one tar holds for a stream."""

    manifest: Manifest
    names: list[str]
    """The name of the member in each row."""
    spoiled: list[str]
    """The samples that lack the member, but have one for another stream."""
    passed_over: list[str]
    """The samples that have nothing for any stream."""
    suffixes: set[str]
    version: Version


def _read_tars(detection: Detection, prefixes: Mapping[str, str] | None = None) -> Manifest:
    """Reads a stream's shards. A block of an index is given the `prefixes` of the whole set."""
    spec = detection.spec
    tars = detection.shared.once(_tars_of, spec.paths)
    shards = _for_each_tar(tars, _shard_reader(detection))
    if prefixes is None:
        prefixes = _id_prefixes(tars, shards)
    if prefixes:
        shards = [_prefixed(shard, prefixes[shard.manifest.path]) for shard in shards]
    manifest = Manifest.concat([shard.manifest for shard in shards], name_for_all(tars))
    wanted = _wanted(spec)
    if not manifest.ids:
        suffixes = show(sorted({suffix for shard in shards for suffix in shard.suffixes}))
        if "'llc'" in suffixes:
            suffixes += " (lilcom is not read: export the arrays as numpy)"
        key = ", or to a key such as json.text" if detection.told.holds_text else ""
        raise DataError(
            f"stream {spec.name!r}: no sample in {manifest.path} has {wanted}. Its members end in "
            f"{suffixes}: set field to one of these{key}."
        )
    names = [name for shard in shards for name in shard.names]
    manifest = manifest.with_problems(replace(manifest, entries=names).duplicates())
    if any(shard.spoiled for shard in shards):
        manifest = _with_spoiled_samples(detection, manifest, shards)
    incomplete = [shard for shard in shards if shard.passed_over]
    if not incomplete:
        return manifest
    count = counted(sum(len(shard.passed_over) for shard in incomplete), "sample")
    text = (
        f"stream {spec.name!r}: passing over {count} without {wanted}, such as "
        f"{incomplete[0].passed_over[0]!r} in {incomplete[0].manifest.path}"
    )
    problem = Problem(ProblemKind.UNUSED, text)
    logger.warning("%s", problem)
    return manifest.with_problems([problem])


def _wanted(spec: StreamSpec) -> str:
    return str(spec.field or "audio or an array")


def _id_prefixes(tars: list[str], shards: Iterable[_Shard]) -> dict[str, str]:
    """Returns what each tar's ids start with, if the keys start afresh in each. Two shards tell."""
    with_members = (shard for shard in shards if shard.names)
    keys = [set(shard.manifest.ids) for shard in islice(with_members, 2)]
    if len(keys) < 2 or 2 * len(keys[0] & keys[1]) <= min(map(len, keys)):
        return {}
    return {tar: f"{name}/" for tar, name in zip(tars, below_shared_folder(tars), strict=True)}


def _prefixed(shard: _Shard, prefix: str) -> _Shard:
    ids = [prefix + key for key in shard.manifest.ids]
    problems = [replace(problem, id=f"{prefix}{problem.id}") for problem in shard.manifest.problems]
    manifest = replace(shard.manifest, ids=ids, problems=problems)
    return shard._replace(manifest=manifest, spoiled=[prefix + key for key in shard.spoiled])


def _with_spoiled_samples(detection: Detection, whole: Manifest, shards: list[_Shard]) -> Manifest:
    """Gives each sample that lacks only this stream's member a row with a wrong entry.

    It is then left out or refused like any bad sequence.
    """
    listed_ids = set(whole.ids)  # a sample may go on in the next shard
    # The first entry tells the kind, so an empty file takes the extension of the real ones.
    extension = next(suffix_of(shard.names[0]) for shard in shards if shard.names)
    blocks = []
    for shard in shards:
        path = shard.manifest.path
        ids = [key for key in shard.spoiled if key not in listed_ids]
        listed_ids.update(ids)
        entries = [""] * len(ids)
        if not detection.told.holds_values:
            entries = [Member(path, 0, 0, shard.version, key + extension).path for key in ids]
        faults = dict.fromkeys(range(len(ids)), f"has no member for {_wanted(detection.spec)}")
        blocks += [shard.manifest, Manifest(path, ids, entries).with_wrong_entries(faults)]
    return Manifest.concat(blocks, whole.path).with_problems(whole.problems)


def _split_tars(streams: Sequence[Detection], size: BlockSize) -> Blocks | None:
    """Cuts a set of shards that all streams share."""
    paths = streams[0].spec.paths
    if any(stream.spec.paths != paths for stream in streams):
        return None
    tars = streams[0].shared.once(_tars_of, paths)
    # The last block takes the rest, which alone might be only an empty shard.
    count = len(tars) // size.shards
    if count < 2:
        return None
    edges = [*range(0, count * size.shards, size.shards), len(tars)]
    readers = []
    for stream in streams:
        shards = map(partial(_in_tar, _shard_reader(stream)), tars)
        read = partial(_read_tars, prefixes=_id_prefixes(tars, shards))
        readers.append(replace(TAR_SHARDS, read=read))

    def walk() -> Iterator[list[Detection]]:
        for start, stop in pairwise(edges):
            first, *more = tars[start:stop]
            block = []
            for stream, reader in zip(streams, readers, strict=True):
                spec = replace(stream.spec, path=first, more_paths=tuple(more))
                block.append(replace(stream, spec=spec, reader=reader))
            yield block

    return Blocks(count, tars, walk)


TAR_SHARDS = Reader("tar shards", _read_tars, split=_split_tars)


def with_other_streams(detections: list[Detection]) -> list[Detection]:
    """Tells each stream of tar shards about the others, which may take from the same samples."""
    specs = [detection.spec for detection in detections if detection.reader is TAR_SHARDS]
    for spec in specs:
        if isinstance(spec.field, tuple):
            raise ConfigError(
                f"data.{spec.name}.field must be one suffix for tar shards, as in wav"
            )
    return [replace(detection, tar_streams=specs) for detection in detections]


def _shard_reader(detection: Detection) -> Callable[[str, Blob], _Shard]:
    spec = detection.spec
    if detection.told.holds_values and not spec.field and not spec.labels_by_name:
        raise ConfigError(f"data.{spec.name} needs a field, such as cls or json.speaker")
    joined = []
    for other in detection.tar_streams:
        if other.name != spec.name and "random" not in (spec.role, other.role):
            joined.append((other, set(detection.shared.once(_tars_of, other.paths))))

    def read(path: str, tar: Blob) -> _Shard:
        others = [other for other, tars in joined if path in tars]
        return _read_shard(detection, others, path, tar)

    return read


def _read_shard(detection: Detection, others: list[StreamSpec], path: str, tar: Blob) -> _Shard:
    """Reads one tar for a stream. The `others` are the streams that are joined with it there."""
    spec = detection.spec
    members = samples.with_samples(list_members(path, tar))
    named_suffixes = {samples.split_field(other)[0].lower() for other in detection.tar_streams}
    samples.check_left_members(spec, members, named_suffixes)
    chosen = samples.choose(spec, detection.kinds, members)
    manifest = _manifest_of(detection, path, tar, chosen)
    names = [member.name for _, member in chosen]

    chosen_ids = set(manifest.ids)
    lacking = [key for key in dict(members) if chosen_ids.isdisjoint(samples.up_to_each_dot(key))]
    taken: dict[str, Member] = {}
    if lacking:
        for other in others:
            taken.update(samples.choose(other, detection.kinds, members))
    spoiled = [key for key in lacking if key in taken]
    passed_over = [key for key in lacking if key not in taken]
    suffixes = {member.name[len(sample) + 1 :] for sample, member in members}
    return _Shard(manifest, names, spoiled, passed_over, suffixes, tar.version)


def _manifest_of(
    detection: Detection, path: str, tar: Blob, chosen: list[SampleMember]
) -> Manifest:
    spec = detection.spec
    ids = [sample for sample, _ in chosen]
    members = [member for _, member in chosen]
    suffix, json_key = samples.split_field(spec)
    if spec.pattern or (not suffix and spec.level is not None):
        return Manifest(path, ids, ids)
    if detection.told.holds_values:
        return _with_values(Manifest(path, ids, []), tar, members, detection)
    if json_key or _is_of_unknown_kind(detection, members):
        raise ConfigError(
            f"data.{spec.name}.field is {spec.field}, which is neither audio nor an npy file: set "
            "the stream's type, such as label or number. For transcripts, set type: text."
        )
    return Manifest(path, ids, [member.path for member in members])


def _is_of_unknown_kind(detection: Detection, members: list[Member]) -> bool:
    if detection.spec.type or detection.spec.dtype or not members:
        return False
    return not members[0].name.lower().endswith(usual_file_suffixes(detection.kinds))


def _with_values(
    manifest: Manifest, tar: Blob, members: list[Member], detection: Detection
) -> Manifest:
    """Returns the manifest with what the members say as its entries. They are cached."""
    field = str(detection.spec.field)
    _, json_key = samples.split_field(detection.spec)
    sort = "values"
    value_in = _value
    if detection.told.holds_text:
        sort = "texts"
        value_in = text_in_file
    elif detection.told.holds_tags:
        sort = "tags"
        value_in = _tags

    def read() -> NamedArrays:
        values = []
        faults = []
        for row, member in enumerate(members):
            # A failed read is no fault of the member, and must not be cached as one.
            content = tar.read(member.start, min(member.size, MAX_LINE + 1))
            try:
                values.append(value_in(content, json_key))
            except Unreadable as error:
                values.append("")
                faults.append((row, f"has no {field}: {error}"))
        return {"values": np.frombuffer(json.dumps([values, faults]).encode(), np.uint8)}

    cached = cached_for_all(tar, f"{sort}-1-{hash_key(field):x}", read)
    values, faults = json.loads(cached["values"].tobytes())
    return replace(manifest, entries=values).with_wrong_entries(dict(faults))


def _value(content: bytes, json_key: str) -> str:
    value = _item(content, json_key, parse_float=str)
    if isinstance(value, list):
        raise Unreadable(f"it is {show(value)}: for several classes, set type: tags")
    if value is None or isinstance(value, dict) or not str(value).strip():
        raise Unreadable(f"it is {show(value)}")
    return str(value).strip()


def _tags(content: bytes, json_key: str) -> str:
    return entry_of(_item(content, json_key, parse_float=float))


def _item(content: bytes, json_key: str, parse_float: type) -> object:
    """Returns a member's text, or what a dotted key leads to in its JSON."""
    if len(content) > MAX_LINE:
        raise Unreadable(f"the member is longer than the limit of {MAX_LINE} bytes")
    try:
        value: object = content.decode("utf-8-sig")
        if json_key:
            value = json.loads(str(value), parse_float=parse_float)
    except (ValueError, RecursionError) as error:
        expected = "JSON" if json_key else "UTF-8 text"
        raise Unreadable(f"the member is no {expected} ({error})") from error
    if json_key:
        return item_at(value, json_key)
    return value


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
    by_stem = defaultdict(list)
    for shard in _for_each_tar(list(tars.values()), list_members):
        for member in shard:
            by_stem[member.tar, os.path.splitext(member.name)[0]].append(member)
    entries = []
    for file, number in zip(files, shard_ids, strict=True):
        tar = tars[number]
        # NeMo may have changed the codec, and adds -sub1 and so on for more segments of one file.
        stem, extension = os.path.splitext(file)
        members = by_stem.get((tar, stem)) or by_stem[tar, re.sub(r"-sub\d+$", "", stem)]
        if len(members) > 1:
            members = [member for member in members if member.name.endswith(extension)] or members
        if len(members) != 1:
            held = show([member.name for member in members]) if members else "no such member"
            raise DataError(
                f"{table_path} lists {file} in shard {number}, but {tar} has {held}: name the "
                "manifest that was written with these tars"
            )
        entries.append(members[0].path)
    return entries


def _for_each_tar(paths: list[str], work: Callable[[str, Blob], Result]) -> list[Result]:
    return for_each_file(partial(_in_tar, work), paths, "listing tar shards")


def _in_tar(work: Callable[[str, Blob], Result], path: str) -> Result:
    try:
        # Its listing is cached under this path, and so is found through any link.
        with open_blob(real_path(path)) as tar:
            return work(path, tar)
    except (ConfigError, DataError):
        raise
    except READ_ERRORS as error:
        raise_unless_bad_data(error, shown(path))
        why = getattr(error, "strerror", None) or error
        raise DataError(f"cannot read {shown(path)}: {why}") from error
