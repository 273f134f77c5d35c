"""Lining the streams up with the first one, the clock."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.errors import ConfigError, Problem, ProblemKind

# Framing and resampling lose or add up to this many frames at the end.
TOLERANCE = 5
_EXAMPLES = 100


@dataclass(frozen=True)
class Alignment:
    lengths: np.ndarray
    """For each sequence, the clock frames that all its aligned streams cover."""
    forms: np.ndarray
    """Sequences of one form agree in every stream's rate, shape and dtype."""
    examples: list[int]
    """A sequence of each form."""
    ratios: dict[str, list[Fraction]]
    """For each aligned stream and form, its frames to one of the clock's."""
    multiples: list[int]
    """For each form, the fewest clock frames that are whole frames in every stream."""
    stored: np.ndarray
    """For each sequence, the frames that the clock stream has."""
    lost: dict[str, np.ndarray]
    """`stored - lengths` of the sequences that are not broken, by the stream that causes it."""
    broken: dict[int, list[Problem]]
    """The sequences that cannot be used, in order. Their `lengths` are 0."""


class KnownAlignment(NamedTuple):
    """One that was stored, which holds for the streams that have this `alignment_key`."""

    key: str
    alignment: Alignment


def alignment_key(sequences: Sequences, lengths: dict[str, str], forms: list[str]) -> str:
    """`lengths` has the digest of each stream's."""
    specs = [stream.spec for stream in sequences.streams.values()]
    keys = [(x.name, x.role, x.hop, str(x.tolerance), str(x.sample_rate)) for x in specs]
    return digest([*keys, *lengths.values(), *forms])


def form_of(sequences: Sequences, sequence: int) -> str:
    layouts = [stream.layout(sequence) for stream in sequences.streams.values()]
    return str([(x.dtype.name, x.shape, str(x.rate)) for x in layouts])


def _still_holds(known: KnownAlignment, sequences: Sequences) -> bool:
    lengths = {name: digest(stream.lengths) for name, stream in sequences.streams.items()}
    forms = [form_of(sequences, example) for example in known.alignment.examples]
    same = known.key == alignment_key(sequences, lengths, forms)
    return same and sequences.broken().keys() <= known.alignment.broken.keys()


def align(sequences: Sequences) -> Alignment:
    clock = sequences.clock
    if clock is None:
        raise ConfigError("no stream can be cut into chunks: give one the role `aligned`")
    clock.spec.disallow("the first stream, which sets the clock (list the fastest first)", "hop")
    if clock.known_alignment and _still_holds(clock.known_alignment, sequences):
        return clock.known_alignment.alignment
    broken = sequences.broken()
    readable = np.ones(len(sequences.ids), bool)
    readable[list(broken)] = False
    forms, examples = _forms(sequences, readable)
    ratios, covered = {}, {}
    for name, stream in sequences.streams.items():
        if stream.role != "aligned":
            continue
        ratios[name] = [_ratio(stream, clock, example) for example in examples]
        if stream is clock:
            continue
        up, down = np.array([ratio.as_integer_ratio() for ratio in ratios[name]])[forms].T
        pairs = zip(examples, ratios[name], strict=True)
        slack = np.array([_slack(stream, clock, *pair) for pair in pairs])[forms]
        wrong = readable & (np.abs(stream.lengths * down - clock.lengths * up) > slack)
        for sequence in np.flatnonzero(wrong).tolist():
            problem = _mismatch(sequences, stream, clock, sequence, ratios[name][forms[sequence]])
            broken.setdefault(sequence, []).append(problem)
        covered[name] = stream.lengths * down // up
    multiples = [
        math.lcm(*(r.denominator for r in each)) for each in zip(*ratios.values(), strict=True)
    ]
    readable[list(broken)] = False
    lengths = np.where(readable, clock.lengths, 0) if broken else np.asarray(clock.lengths)
    lost = {}
    for name, frames in covered.items():
        lost[name] = np.maximum(lengths - frames, 0)
        lengths = lengths - lost[name]
    if max(multiples) > 1:
        coarsest = max(covered, key=lambda name: max(x.denominator for x in ratios[name]))
        rest = lengths % np.array(multiples)[forms]
        lost[coarsest] += rest
        lengths = lengths - rest
        if clock.trimmed is not None:
            lost[coarsest] += np.where(readable, clock.trimmed, 0)
    stored = clock.lengths if clock.trimmed is None else clock.lengths + clock.trimmed
    lost = {name: frames for name, frames in lost.items() if frames.any()}
    broken = dict(sorted(broken.items()))
    return Alignment(lengths, forms, examples, ratios, multiples, stored, lost, broken)


def channels_first(sequences: Sequences, shortest_chunk: int) -> str | None:
    """Advice, if the clock's arrays seem to have time on their last axis."""
    clock = sequences.clock
    if clock is None or not len(held := np.flatnonzero(clock.lengths[:_EXAMPLES])):
        return None
    lengths, widths = clock.lengths[held], [_last_axis(clock, each) for each in held.tolist()]
    only_widths_vary = lengths.min() == lengths.max() and len(set(widths)) > 2
    only_widths_fit = lengths.max() < shortest_chunk <= max(widths)
    if only_widths_vary or (only_widths_fit and clock.lengths.max() < shortest_chunk):
        return _time_is_last(clock, int(held[np.argmax(widths)]))
    return None


def _last_axis(stream: Stream, sequence: int) -> int:
    """Its size, if it could be time, and else 0."""
    layout = stream.layout(sequence)
    is_open = layout.stored_shape and not layout.is_audio and stream.spec.time_axis is None
    return layout.stored_shape[-1] if is_open else 0


def _time_is_last(stream: Stream, sequence: int) -> str:
    shape = (int(stream.lengths[sequence]), *stream.layout(sequence).stored_shape)
    return (
        f"Stream {stream.spec.name!r} holds an array of shape {shape}, whose first axis is taken "
        "for time. If time is the last axis, set time_axis: -1 on the stream (and if not, 0)."
    )


def _slack(stream: Stream, clock: Stream, sequence: int, ratio: Fraction) -> int:
    """By how much the lengths may differ, in frames of the stream times the ratio's denominator."""
    up, down = ratio.as_integer_ratio()
    owner = stream if stream.spec.tolerance else clock
    if tolerance := owner.spec.tolerance:
        unit: int | Fraction = up if owner is clock else down
        if tolerance.seconds:
            unit = _frames_in_a_second(stream, clock, sequence, ratio, owner.spec.name) * down
        return min(int(tolerance.amount * unit), 2**62)
    resampled = stream.spec.sample_rate or clock.spec.sample_rate
    reframed = up != down or stream.spec.hop or (resampled and stream.layout(sequence).is_audio)
    return TOLERANCE * max(up, down) if reframed else 0


def _frames_in_a_second(
    stream: Stream, clock: Stream, sequence: int, ratio: Fraction, name: str
) -> int | Fraction:
    if rate := clock.layout(sequence).rate:
        return rate * ratio
    if rate := stream.layout(sequence).rate:
        return rate
    raise ConfigError(
        f"data.{name}.tolerance is a time, but stream {clock.spec.name!r} has no sample rate: give "
        "frames, or set sample_rate on it"
    )


def _forms(sequences: Sequences, readable: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Numbered by first appearance, so that the storage format has no say in the order."""
    forms = np.zeros(len(readable), np.int64)
    for stream in sequences.streams.values():
        numbers: dict[object, int] = {}
        layouts = stream.source.layouts
        numbered = [numbers.setdefault((x.dtype, x.shape, x.rate), len(numbers)) for x in layouts]
        if len(numbers) > 1:
            own = np.array(numbered)[stream.source.layout_of[stream.item]]
            forms = np.unique(forms * len(numbers) + own, return_inverse=True)[1]
    example = int(np.argmax(readable))
    if not forms.any():
        return forms, [example]
    _, first, form = np.unique(forms[readable], return_index=True, return_inverse=True)
    forms[:], forms[readable] = 0, np.argsort(np.argsort(first))[form]
    return forms, np.flatnonzero(readable)[np.sort(first)].tolist() or [example]


def _ratio(stream: Stream, clock: Stream, sequence: int) -> Fraction:
    if stream.spec.hop:
        return Fraction(1, stream.spec.hop)
    rate, clock_rate = stream.layout(sequence).rate, clock.layout(sequence).rate
    return Fraction(rate) / clock_rate if rate and clock_rate else Fraction(1)


def _mismatch(
    sequences: Sequences, stream: Stream, clock: Stream, sequence: int, ratio: Fraction
) -> Problem:
    def described(each: Stream) -> str:
        rate = each.layout(sequence).rate
        return f"{each.lengths[sequence]} frames{f' at {rate} Hz' if rate else ''}"

    expected = f", which makes {int(clock.lengths[sequence] * ratio)}" if ratio != 1 else ""
    remedy = (
        "Correct the data, or set the stream's hop (another frame rate), tolerance (to cut the "
        "common part) or role (not aligned in time)."
    )
    for each, frames in (
        (stream, clock.lengths[sequence] * ratio),
        (clock, stream.lengths[sequence] / ratio),
    ):
        width = _last_axis(each, sequence)
        if width > 1 and abs(width - frames) <= (TOLERANCE if ratio != 1 else 0):
            remedy = _time_is_last(each, sequence)
    text = (
        f"id {sequences.ids[sequence]!r} has {described(stream)} in {stream.where(sequence)}, but "
        f"{described(clock)} in {clock.where(sequence)}{expected}. {remedy}"
    )
    return Problem(ProblemKind.ENTRY, text, sequences.ids[sequence], stream.spec.name)
