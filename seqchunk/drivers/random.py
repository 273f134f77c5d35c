"""Making a corpus's random streams ready to draw from, and finding what is wrong with them."""

import logging
from dataclasses import replace
from fractions import Fraction

import numpy as np

from seqchunk._util import values
from seqchunk.batch.random import Choices, RandomStream, Trait
from seqchunk.catalog.alignment import Alignment
from seqchunk.catalog.random import at_rate, follows_the_chunk, has_own_ids, waveform_rate
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.errors import ConfigError, DataError, counted, show, suggest
from seqchunk.sources.concatenated import Concatenated

logger = logging.getLogger("seqchunk")


def random_stream(
    name: str, sequences: Sequences, alignment: Alignment, members: np.ndarray, on_error: str
) -> RandomStream:
    pool, clock = sequences.random[name], sequences.clock
    assert clock is not None
    stream, usable = pool.streams[name], _readable(name, pool, on_error)
    alike, unlike = _traits(name, sequences, usable)
    if not usable.any():
        raise DataError(f"data.{name} has nothing to draw: all of {stream.spec.path} is empty")
    layouts = [clock.layout(example) for example in alignment.examples]
    wanted = [waveform_rate(x) if follows_the_chunk(stream) else None for x in layouts]
    rates = list(dict.fromkeys(wanted))
    versions = [at_rate(stream, rate) if rate else stream for rate in rates]
    for version in versions:
        _check_one_form(pool, version, np.flatnonzero(usable))
    version_of = np.array([rates.index(rate) for rate in wanted])
    choices = Choices(np.flatnonzero(usable), alike, unlike)
    if alike or unlike:
        _check_choices(stream, sequences, choices, members[alignment.lengths[members] > 0])
    own_rates = [versions[number].layout(int(usable.argmax())).rate for number in version_of]
    pairs = zip(own_rates, layouts, strict=True)
    return RandomStream(
        _end_to_end(versions),
        pool.ids,
        choices,
        firsts=version_of * len(pool.ids),
        ratios=[Fraction(own) / x.rate if own and x.rate else Fraction(1) for own, x in pairs],
        widths=_widths(stream, own_rates),
    )


def _end_to_end(versions: list[Stream]) -> Stream:
    if len(versions) == 1:
        return versions[0]
    source = Concatenated([each.source for each in versions])
    return Stream(
        versions[0].spec,
        source,
        np.concatenate([each.item + source.first_item[n] for n, each in enumerate(versions)]),
        np.concatenate([each.origin for each in versions]),
        np.concatenate([each.lengths for each in versions]),
    )


def _readable(name: str, pool: Sequences, on_error: str) -> np.ndarray:
    usable, broken = pool.streams[name].lengths > 0, pool.broken()
    if not broken:
        return usable
    first, is_minority = next(iter(broken.values()))[0], 2 * len(broken) <= len(usable)
    if on_error == "raise" or not is_minority:
        text = (
            f"{first}\n{len(broken)} of the {len(usable)} sequences of stream {name!r} cannot be "
            "read; `seqchunk check` lists every problem."
        )
        if is_minority:
            text += " `on_error: replace` leaves them out."
        raise DataError.of(replace(first, text=text))
    count = counted(len(broken), "sequence")
    logger.warning("never drawing %s of stream %r that cannot be opened: %s", count, name, first)
    usable[list(broken)] = False
    return usable


def _traits(
    name: str, sequences: Sequences, usable: np.ndarray
) -> tuple[list[Trait], Trait | None]:
    """What an item must share with the chunk, and what not. Items without them become unusable."""
    pool = sequences.random[name]
    spec, alike = pool.streams[name].spec, []
    if corpus := pool.columns.get("corpus"):
        own = sequences.columns["corpus"].values
        alike.append(Trait(own, corpus.values, len(corpus.classes or ())))
    if has_own_ids(spec):
        return alike, None
    if corpus and spec.different == "corpus":
        raise ConfigError(
            f"data.{name}.different is 'corpus', but a chunk draws only from its own corpus's "
            f"{name!r}: remove the key, and give that stream the other corpus's path"
        )
    count = len(pool.ids)
    item = np.arange(count) if sequences.cut_from is None else sequences.cut_from.sequence
    usable &= np.bincount(item, minlength=count) > 0

    def label(key: str, column: str) -> Trait:
        if column not in sequences.columns:
            labels = sequences.columns
            known = suggest(column, labels) if labels else "add one with type: label"
            raise ConfigError(
                f"data.{name}.{key} must name a label stream, and {show(column)} is none; {known}"
            )
        classes, of_sequences = np.unique(sequences.columns[column].values, return_inverse=True)
        of_items = np.zeros(count, np.int64)
        of_items[item] = of_sequences
        if (unclear := of_items[item] != of_sequences).any():
            raise ConfigError(
                f"data.{name}.{key} needs one class for each recording, but {column!r} changes "
                f"within id {pool.ids[item[unclear.argmax()]]!r}: name another label"
            )
        return Trait(of_sequences, of_items, len(classes))

    if spec.same:
        alike.append(label("same", spec.same))
    if spec.different:
        return alike, label("different", spec.different)
    return alike, Trait(item, np.arange(count), count)


def _check_one_form(pool: Sequences, stream: Stream, items: np.ndarray) -> None:
    """Any of the items may meet in a batch."""
    _, firsts = np.unique(stream.source.layout_of[stream.item[items]], return_index=True)
    first, *others = items[np.sort(firsts)].tolist()
    for other in others:
        for word, remedy in (
            ("shape", "set channel on it, such as channel: mean"),
            ("rate", "set sample_rate on it"),
            ("dtype", "store all alike"),
        ):
            one, two = (getattr(stream.layout(each), word) for each in (first, other))
            if one != two:
                raise ConfigError(
                    f"the frames of data.{stream.spec.name} have the {word} {one} for id "
                    f"{pool.ids[first]!r}, but {two} for id {pool.ids[other]!r}, so they cannot "
                    f"share a batch: {remedy}"
                )


def _check_choices(
    stream: Stream, sequences: Sequences, choices: Choices, members: np.ndarray
) -> None:
    spec = stream.spec
    alike, ruled_out = choices.counts(members)
    if not alike.all():
        raise DataError(
            f"data.{spec.name} has nothing readable to draw for id "
            f"{sequences.ids[members[alike.argmin()]]!r}: `seqchunk check` lists every problem"
        )
    if spec.different and (stuck := alike == ruled_out).any():
        within = f" with the same {spec.same}" if spec.same else ""
        raise ConfigError(
            f"data.{spec.name}.different is {spec.different!r}, but id "
            f"{sequences.ids[members[stuck.argmax()]]!r} can draw only from sequences{within} of "
            "its own class: it needs two classes at least"
        )


def _widths(stream: Stream, rates: list[int | Fraction | None]) -> np.ndarray | None:
    spec = stream.spec
    if spec.length in (None, "whole"):
        return None
    length = values.duration(f"data.{spec.name}.length", spec.length)
    return np.array([max(length.frames(rate), 1) for rate in rates])
