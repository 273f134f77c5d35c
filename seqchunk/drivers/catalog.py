"""What a plan needs to know of a corpus."""

import logging
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from seqchunk._util.values import Duration
from seqchunk.catalog.alignment import Alignment, channels_first
from seqchunk.catalog.regions import Cut
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import ConfigError, DataError, counted, show, suggest
from seqchunk.plan.indices import slices
from seqchunk.plan.lengths import Candidates, Lengths, parse_lengths
from seqchunk.plan.passes import Catalog
from seqchunk.plan.settings import OrderSettings

# A chunk_length under this many seconds has probably lost its unit.
SHORTEST_LIKELY = 0.004
logger = logging.getLogger("seqchunk")


def choose_members(
    sequences: Sequences, alignment: Alignment, keys: list[Any] | None, on_error: str
) -> np.ndarray:
    """The sequences to visit: those of `keys`, which are ids or positions, or else all."""
    members = sequences.positions if keys is None else positions(sequences, keys)
    broken = alignment.broken
    if not broken or not (lost := np.isin(members, list(broken))).any():
        return members
    first, count = broken[int(members[lost.argmax()])][0], int(lost.sum())
    if on_error == "raise" or 2 * count > len(members):
        text = (
            f"{first}\n{count} of {len(members)} sequences cannot be read; `seqchunk check` lists "
            "every problem."
        )
        if 2 * count <= len(members):
            text += " `on_error: replace` leaves them out."
        raise DataError.of(replace(first, text=text))
    logger.warning("leaving out %s that cannot be opened: %s", counted(count, "sequence"), first)
    return members[~lost]


def positions(sequences: Sequences, keys: list[Any]) -> np.ndarray:
    found = [sequences.position(key) for key in keys]
    if None in found:
        raise ConfigError(
            f"batches names {show(keys[found.index(None)])}, which is no id in the corpus (such "
            f"as {sequences.ids[0]!r}) and no position in it"
        )
    return np.array(found, np.int64)


def crop_widths(sequences: Sequences, alignment: Alignment) -> dict[str, np.ndarray]:
    widths = {}
    for name, stream in sequences.streams.items():
        if stream.role == "crop":
            length = parse_lengths(f"data.{name}.length", stream.spec.length)
            each = [
                length.candidates(rate) for rate in _rates(sequences, alignment, stream, length)
            ]
            if any(candidates.count > 1 for candidates in each):
                raise ConfigError(f"data.{name}.length must be a single length, got {length}")
            widths[name] = np.array([candidates.shortest for candidates in each])
    return widths


def make_catalog(
    sequences: Sequences,
    alignment: Alignment,
    settings: OrderSettings,
    members: np.ndarray,
    crops: dict[str, np.ndarray],
) -> Catalog:
    clock, forms = sequences.clock, alignment.forms
    rates = _rates(sequences, alignment, clock, settings.chunk_length)
    if (shift := settings.chunk_shift) and not shift.seconds:
        _check_one_rate(sequences, alignment, rates, shift)
    candidates = list(map(settings.candidates, rates, alignment.multiples))
    _check_slips(sequences, alignment, settings, candidates[0])
    lengths, short_in = alignment.lengths, {}
    for name, width in crops.items():
        least = width[forms] if settings.short == "drop" else 1
        short_in[name] = np.where(sequences.streams[name].lengths < least, lengths, 0)
        lengths = lengths - short_in[name]
    groups, labels, weights = forms, None, None
    if settings.group_by:
        column = _label(sequences, "group_by", settings.group_by)
        groups = _numbered(column)[1]
        if len(candidates) > 1:
            groups = np.unique(forms * (groups.max() + 1) + groups, return_inverse=True)[1]
    if settings.balance_by:
        column = _label(sequences, "balance_by", settings.balance_by)
        present, labels = _numbered(column)
        if settings.weights or column.of_corpora:
            weights = _weights(column, present, settings)
    classes = {name: (x.values, x.classes) for name, x in sequences.columns.items() if x.classes}
    return Catalog(
        lengths=lengths,
        forms=forms,
        candidates=candidates,
        groups=groups,
        labels=labels,
        members=members,
        weights=weights,
        unaligned=alignment.lost,
        short_in=short_in,
        classes=classes,
    )


def with_losses_of_recordings(
    catalog: Catalog, cut: Cut, alignment: Alignment, recordings: np.ndarray
) -> Catalog:
    """Adds what the visited `recordings` lost before they were cut into the catalog's regions.

    A recording's losses go with its first region, or if it has none left, with the first of
    its form, whose frames last as long.
    """
    regions, skipped = cut.sequences.cut_from, cut.skipped
    if regions is None or skipped is None:
        return catalog
    recordings = np.unique(recordings)
    first = regions.sequence.searchsorted(recordings)
    stop = regions.sequence.searchsorted(recordings, "right")
    first_of_form = np.full(len(alignment.examples), cut.members[0])
    forms, firsts = np.unique(alignment.forms[regions.sequence[cut.members]], return_index=True)
    first_of_form[forms] = cut.members[firsts]
    rows = np.where(first < stop, first, first_of_form[alignment.forms[recordings]])

    def by_region(frames: np.ndarray) -> np.ndarray:
        sums = np.zeros(len(catalog.lengths), np.int64)
        np.add.at(sums, rows, frames[recordings])
        return sums

    unaligned = {name: by_region(frames) for name, frames in alignment.lost.items()}
    return replace(catalog, unaligned=unaligned, skipped=by_region(skipped))


def _rates(
    sequences: Sequences, alignment: Alignment, stream: Stream | None, length: Lengths
) -> list[Any]:
    rates = [stream and stream.layout(example).rate for example in alignment.examples]
    if not all(term.seconds for term in length.terms):
        _check_one_rate(sequences, alignment, rates, length)
    return rates


def _check_one_rate(
    sequences: Sequences, alignment: Alignment, rates: list[Any], frames: Lengths | Duration
) -> None:
    if len(set(rates)) > 1:
        other = next(form for form, rate in enumerate(rates) if rate != rates[0])
        first, second = (sequences.ids[alignment.examples[form]] for form in (0, other))
        raise ConfigError(
            f"{frames.key} is {frames} frames, but the sample rates differ: id {first!r} has "
            f'{rates[0]} Hz and id {second!r} has {rates[other]} Hz. Give seconds, such as "4s", '
            "or set sample_rate on the stream."
        )


def _check_slips(
    sequences: Sequences, alignment: Alignment, settings: OrderSettings, candidates: Candidates
) -> None:
    """Names settings that are valid, but hardly what was meant."""
    if advice := channels_first(sequences, candidates.shortest):
        if settings.short == "drop" and alignment.stored.max() < candidates.shortest:
            raise DataError(f"every sequence is shorter than chunk_length. {advice}")
        logger.warning("%s", advice)
    rate = sequences.clock and sequences.clock.layout(alignment.examples[0]).rate
    for term in settings.chunk_length.terms:
        if rate and not term.seconds and term.high < rate * SHORTEST_LIKELY:
            logger.warning(
                f"chunk_length {term} counts frames, and at {rate} Hz that is only "
                f'{float(1000 * term.high / rate):.2f} ms. For seconds, write "{term}s".'
            )
            return


def _label(sequences: Sequences, key: str, name: str) -> Column:
    if name not in sequences.columns:
        known = (
            suggest(name, sequences.columns) if sequences.columns else "add one with type: label"
        )
        raise ConfigError(f"{key} must name a label stream, and {show(name)} is none; {known}")
    return sequences.columns[name]


def _numbered(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The values that occur, and for each sequence the number of its own among them.

    Where every class occurs, that is the column itself, which may be too large to copy.
    """
    if column.classes:
        seen = np.zeros(len(column.classes), bool)
        for part in slices(len(column.values)):
            seen[column.values[part]] = True
        if seen.all():
            return np.arange(len(seen)), column.values
    return np.unique(column.values, return_inverse=True)


def _weights(column: Column, present: np.ndarray, settings: OrderSettings) -> np.ndarray:
    """The weight of each of the column's values that are `present`."""
    given = dict(settings.weights or ())
    names = [column.classes[n] if column.classes else str(n) for n in present.tolist()]
    known = column.classes or names
    if unknown := sorted(given.keys() - set(known)):
        raise ConfigError(
            f"weights names {show(unknown[0])}, which is no class of {settings.balance_by!r}; "
            f"{suggest(unknown[0], get_close_matches(unknown[0], known, 20, 0))}"
        )
    weights = np.array([float(given.get(name, 1)) for name in names])
    if not weights.any():
        raise ConfigError(f"weights gives every class of {settings.balance_by!r} 0: raise one")
    return weights
