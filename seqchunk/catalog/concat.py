"""Corpora laid end to end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.catalog.alignment import align
from seqchunk.catalog.classes import merged_classes, renumbered
from seqchunk.catalog.regions import whole_sequences
from seqchunk.catalog.streams import Column, Regions, Sequences, Stream
from seqchunk.errors import ConfigError, show
from seqchunk.sources.concatenated import Concatenated
from seqchunk.storage.strings import Strings

# These keys say what a chunk takes of a stream. The others say how its files are read.
_SHARED_KEYS = ("hop", "length", "margin", "same", "different")
_ANY_LENGTH = values.duration("tolerance", values.LARGEST)


def corpus_names(key: str, corpora: Any) -> list[str]:
    if not isinstance(corpora, Mapping) or not corpora:
        raise ConfigError(f"{key} must give each corpus by its name, got {show(corpora)}")
    for name in corpora:
        if isinstance(name, bool) or not isinstance(name, (str, Integral)) or name == "":
            raise ConfigError(f"{key}: a corpus needs a name, got {show(name)}: put it in quotes")
        if "/" in str(name):
            raise ConfigError(f"{key}: the name {name!r} becomes part of ids, so it can hold no /")
    if len(set(names := list(map(str, corpora)))) < len(names):
        raise ConfigError(f"{key}: some names are the same as text: {show(list(corpora))}")
    return names


def concat(corpora: Mapping[str, Sequences]) -> Sequences:
    """Ids become `name/id`. A corpus without sequences only keeps its number in `corpus`."""
    held = {name: each for name, each in corpora.items() if each.ids}
    for name, each in held.items():
        if "corpus" in {*each.streams, *each.all_columns, *each.random}:
            raise ConfigError(
                f"combining corpora adds the stream 'corpus', but {name!r} has one already: rename "
                "it, or if that is a combination itself, combine all corpora in one step"
            )
    if held:
        _check_alike(held)
        held = _with_own_tolerance(_with_regions_alike(held))
    problems = [
        replace(x, text=f"corpus {name!r}: {x.text}", id=x.id and f"{name}/{x.id}")
        for name, each in (dict(corpora) | held).items()
        for x in each.problems
    ]
    ids = _end_to_end({name: each.ids for name, each in held.items()})
    if not ids:
        return Sequences(ids, problems=problems)
    first, parts = next(iter(held.values())), list(held.values())
    streams = {name: _stream(name, held) for name in first.streams}
    columns = {name: _column([x.columns[name] for x in parts]) for name in first.columns}
    numbers = np.repeat(np.arange(len(corpora)), [len(each.ids) for each in corpora.values()])
    random = {
        name: concat(
            {x: held[x].random[name] if x in held else Sequences(Strings.of([])) for x in corpora}
        )
        for name in first.random
    }
    joined = Sequences(ids, streams, columns, problems, random, _regions(parts))
    return joined.with_part("corpus", Column(numbers, list(corpora), of_corpora=True))


def _check_alike(corpora: Mapping[str, Sequences]) -> None:
    (first_name, first), *others = ((name, _described(each)) for name, each in corpora.items())
    for name, other in others:
        for what in first | other:
            if first.get(what) != other.get(what):
                raise ConfigError(
                    f"corpora must agree in {what}, but {first_name!r} has {show(first.get(what))} "
                    f"and {name!r} has {show(other.get(what))}: make them the same"
                )


def _described(sequences: Sequences) -> dict[str, object]:
    clock = sequences.clock
    found: dict[str, object] = {
        "their streams": sorted([*sequences.streams, *sequences.all_columns, *sequences.random]),
        "their first stream": clock and clock.spec.name,
    }
    for name, column in sequences.all_columns.items():
        found[f"what stream {name!r} holds"] = "labels" if column.classes else "numbers"
    random = {name: pool.streams[name] for name, pool in sequences.random.items()}
    for name, stream in random.items():
        found[f"the sample_rate of stream {name!r}"] = stream.spec.sample_rate
    for name, stream in (sequences.streams | random).items():
        found[f"what stream {name!r} holds"] = "frames"
        found[f"the role of stream {name!r}"] = stream.role
        found[f"the classes of stream {name!r}"] = stream.classes
        found |= {
            f"the {key} of stream {name!r}": getattr(stream.spec, key) for key in _SHARED_KEYS
        }
        found[f"the pad_value of stream {name!r}"] = str(stream.spec.pad_value or 0)
    return found


def _with_regions_alike(corpora: dict[str, Sequences]) -> dict[str, Sequences]:
    """If one corpus has regions, all get them. A label of regions is one in every corpus."""
    if all(each.regions is None for each in corpora.values()):
        return corpora
    labels = {name for each in corpora.values() for name in each.columns_of_regions}

    def with_regions(sequences: Sequences) -> Sequences:
        assert sequences.clock is not None
        regions, columns = sequences.regions, dict(sequences.columns)
        regions = whole_sequences(sequences.clock.lengths) if regions is None else regions
        moved = {name: columns.pop(name).take(regions.sequence) for name in labels & set(columns)}
        regions = replace(regions, columns=regions.columns | moved)
        return replace(sequences, columns=columns, regions=regions)

    return {name: with_regions(each) for name, each in corpora.items()}


def _with_own_tolerance(corpora: dict[str, Sequences]) -> dict[str, Sequences]:
    """Where corpora allow different mismatches in length, each is judged now, by its own keys."""
    allowances = {
        frozenset((name, x.spec.tolerance, not x.spec.sample_rate) for name, x in streams.items())
        for streams in (each.streams for each in corpora.values())
    }
    if len(allowances) == 1 or all(len(each.streams) == 1 for each in corpora.values()):
        return corpora

    def judged(sequences: Sequences) -> Sequences:
        known = sequences.broken()
        found = [x for row, own in align(sequences).broken.items() if row not in known for x in own]
        streams = {
            name: replace(stream, spec=replace(stream.spec, tolerance=_ANY_LENGTH))
            for name, stream in sequences.streams.items()
        }
        return replace(sequences, streams=streams, problems=[*sequences.problems, *found])

    return {name: judged(each) for name, each in corpora.items()}


def _stream(name: str, corpora: Mapping[str, Sequences]) -> Stream:
    streams = [each.streams[name] for each in corpora.values()]
    source = Concatenated([stream.source for stream in streams])
    recordings, trimmed = None, None
    if any(stream.recordings is not None for stream in streams):
        recordings = _end_to_end({corpus: _recordings(x, name) for corpus, x in corpora.items()})
    if any(stream.trimmed is not None for stream in streams):
        trimmed = np.concatenate(
            [0 * x.lengths if x.trimmed is None else x.trimmed for x in streams]
        )
    return replace(
        streams[0],
        source=source,
        item=np.concatenate([x.item + source.first_item[n] for n, x in enumerate(streams)]),
        origin=np.concatenate([stream.origin for stream in streams]),
        lengths=np.concatenate([stream.lengths for stream in streams]),
        recordings=recordings,
        trimmed=trimmed,
        known_alignment=None,
        slow_to_shuffle=next((x.slow_to_shuffle for x in streams if x.slow_to_shuffle), None),
    )


def _recordings(sequences: Sequences, name: str) -> Sequence[str]:
    """The id of each item. A sequence that is no segment is its own recording."""
    stream = sequences.streams[name]
    if stream.recordings is not None:
        return stream.recordings
    names = np.full(len(stream.source.lengths), "", object)
    names[stream.item] = list(sequences.ids)
    return names.tolist()


def _column(columns: list[Column]) -> Column:
    if not columns[0].classes:
        return Column(np.concatenate([column.values for column in columns]))
    classes = merged_classes([column.classes or () for column in columns])
    return Column(np.concatenate([renumbered(x, classes).values for x in columns]), classes)


def _regions(corpora: list[Sequences]) -> Regions | None:
    if not (parts := [each.regions for each in corpora if each.regions is not None]):
        return None
    first_row = np.cumsum([0, *(len(each.ids) for each in corpora)])
    return Regions(
        np.concatenate([each.sequence + first_row[n] for n, each in enumerate(parts)]),
        np.concatenate([each.start for each in parts]),
        np.concatenate([each.stop for each in parts]),
        {name: _column([x.columns[name] for x in parts]) for name in parts[0].columns},
    )


def _end_to_end(ids: Mapping[str, Sequence[str]]) -> Strings:
    """Returns each id after its corpus's name and a slash."""
    return Strings.concat(Strings.of(ids[corpus]).prefixed(f"{corpus}/") for corpus in ids)
