"""Which members of a tar make one sample, and which of them a stream's `field` takes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection

from seqchunk.errors import ConfigError, DataError
from seqchunk.manifests.reader import Kinds, usual_file_suffixes
from seqchunk.manifests.spec import StreamSpec
from seqchunk.storage.paths import shown
from seqchunk.storage.tar import Member

SampleMember = tuple[str, Member]
"""The id of a member's sample, and the member."""

# WebDataset's `__meta__`, and the `._a.wav` that macOS adds.
_HIDDEN = re.compile(r"^__[^/]*__(/|$)|(^|/)\.[^./]")
_DOT_OR_END = re.compile(r"\.(?!.*/)|\Z")
_ANY_NAME = "*."
_DECIMALS = re.compile(r"\d+s?[._-]")


def with_samples(members: list[Member]) -> list[SampleMember]:
    """Gives each member its sample. As in WebDataset, `a.json` and `a.noise.wav` are of `a`.

    Elsewhere an id may hold dots, so it ends at an earlier dot only if a member shows that it
    does. In Lhotse Shar, which describes each id in a member of its own, it never does.
    """
    visible = [member for member in members if not _HIDDEN.search(member.name)]
    names = [os.path.splitext(member.name) for member in visible]
    stems = {stem for stem, _ in names}
    described = {stem for stem, extension in names if extension in (".json", ".nometa")}
    if stems == described:
        samples = [stem for stem, _ in names]
    else:
        samples = [next(filter(stems.__contains__, up_to_each_dot(stem))) for stem, _ in names]
    return list(zip(samples, visible, strict=True))


def up_to_each_dot(name: str) -> list[str]:
    """Returns "x.y/a", "x.y/a.b" and "x.y/a.b.c" for the last: dots in folders do not count."""
    if "." not in name:
        return [name]
    return [name[: dot.start()] for dot in _DOT_OR_END.finditer(name)]


def split_field(spec: StreamSpec) -> tuple[str, str]:
    """Returns a member's suffix, and a key within that member's JSON. Either may be empty."""
    field = str(spec.field or "").removeprefix(_ANY_NAME).removeprefix(".")
    if match := re.fullmatch(r"((?:.*?\.)??json)\.(.+)", field):
        return match[1], match[2]
    return field, ""


def choose(spec: StreamSpec, kinds: Kinds, members: list[SampleMember]) -> list[SampleMember]:
    """Returns the members that a stream takes, each after its id."""
    suffix, _ = split_field(spec)
    if not suffix:
        return _only_data(spec, kinds, members)
    takes_any_name = str(spec.field).startswith(_ANY_NAME)
    ending = f".{suffix.lower()}"
    chosen = []
    for sample, member in members:
        stem = member.name[: -len(ending)]
        # `wav` does not take `a.noise.wav` from the sample `a`.
        if member.name.lower().endswith(ending) and (takes_any_name or len(stem) <= len(sample)):
            chosen.append((stem, member))
    return chosen


def _only_data(spec: StreamSpec, kinds: Kinds, members: list[SampleMember]) -> list[SampleMember]:
    """Chooses each sample's audio or array, of which it must have only one."""
    wanted = usual_file_suffixes(kinds)
    if spec.type and kinds[spec.type].suffixes:
        wanted = kinds[spec.type].all_suffixes
    chosen = [pair for pair in members if pair[1].name.lower().endswith(wanted)]
    if spec.labels_by_name:  # only the ids are wanted
        return list(dict(chosen).items())
    first_names: dict[str, str] = {}
    for sample, member in chosen:
        first_name = first_names.setdefault(sample, member.name)
        if first_name != member.name:
            extension = os.path.splitext(first_name)[1]
            raise ConfigError(
                f"{shown(member.tar)} holds both {first_name} and {member.name}: set "
                f'data.{spec.name}.field, as to {first_name[len(sample) + 1 :]}, or to "*'
                f'{extension}" if each such file is a sequence'
            )
    return chosen


def check_left_members(
    spec: StreamSpec, members: list[SampleMember], other_suffixes: Collection[str]
) -> None:
    """Raises if a member that the stream leaves to its sample may well be a sample itself.

    `t_1.5.wav` is a field of `t_1` if another stream takes it, or if `t_1` has a sort of member
    that `t_1.5` lacks. So is `a.noise.wav`, where several samples have a `noise.wav`,
    and `t_1.1.wav` beside `t_1.0.wav`.
    """
    suffix, json_key = split_field(spec)
    if not suffix or str(spec.field).startswith((_ANY_NAME, ".")):
        return
    ending = f".{suffix.lower()}"
    left = []
    for sample, member in members:
        field = member.name[len(sample) + 1 :].lower()
        if field.endswith(ending) and field not in other_suffixes:
            left.append((sample, field, member))
    if not left:
        return
    extensions = defaultdict(set)
    for _, member in members:
        stem, extension = os.path.splitext(member.name)
        extensions[stem].add(extension.lower())
    sample_count = len(dict(members))
    field_counts = Counter(field for _, field, _ in left)
    for sample, field, member in left:
        is_numbered = f"{sample}.0" in extensions
        is_decimal = sample[-1].isdigit() and _DECIMALS.match(field) and not is_numbered
        is_usual = field_counts[field] >= min(sample_count, 2) and not is_decimal
        is_complete = extensions[sample] <= extensions[os.path.splitext(member.name)[0]]
        if is_complete and not is_usual:
            written = ".".join(filter(None, [suffix, json_key]))
            raise DataError(
                f"{shown(member.tar)}: {member.name} may be a sequence of its own, or a field of "
                f'{sample!r}. Set data.{spec.name}.field to "*.{written}" to read such members, or '
                f'to ".{written}" to leave them out.'
            )
