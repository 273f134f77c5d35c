"""The `chunk_length` syntax. Ranges stay ranges, however wide."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, show
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.indices import offsets

MAX_TERMS = 10_000
_TERM = re.compile(rf"{values.AMOUNT}\s*(?:-\s*{values.AMOUNT})?")
_THOUSANDS = re.compile(r"(?<![0-9.])[0-9]{1,3},0[0-9]{2}(?![0-9.])")


@dataclass(frozen=True)
class Term:
    low: Fraction
    high: Fraction
    seconds: bool
    unit: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        ends = dict.fromkeys([self.low, self.high])
        return "-".join(f"{float(end)}s" if self.seconds else str(end) for end in ends)


class Candidates:
    """The lengths that a chunk may have, numbered in the order given.

    `multiple` is the fewest clock frames that are whole frames in every stream. Lengths and starts
    are multiples of it, and `ranges` counts in it. `shift` is `chunk_shift` in frames, or 0.
    """

    def __init__(self, ranges: list[tuple[int, int]], multiple: int = 1, shift: int = 0) -> None:
        self.multiple, self.shift = multiple, shift
        self._lows, highs = np.array(ranges, np.int64).T
        self._edges = offsets(highs - self._lows + 1)
        self.count = int(self._edges[-1])
        self.shortest = int(self._lows.min()) * multiple

    def at(self, index: np.ndarray) -> np.ndarray:
        term = np.searchsorted(self._edges, index, "right") - 1
        return (self._lows[term] + index - self._edges[term]) * self.multiple

    def count_up_to(self, frames: int) -> int:
        return int(np.clip(frames // self.multiple - self._lows + 1, 0, np.diff(self._edges)).sum())

    def sample(self, size: int, longest: int, draws: Draws) -> np.ndarray:
        """At most `size` ascending lengths up to `longest`: one from each part of the range."""
        count = max(1, self.count_up_to(longest))
        if count <= size:
            return self.at(np.arange(count))
        edges = np.arange(size + 1) * count // size
        return self.at(edges[:-1] + below(draws.first(size), np.diff(edges)))


@dataclass(frozen=True)
class Lengths:
    """A parsed setting such as "3-5,8" or "2s-4s"."""

    key: str
    terms: tuple[Term, ...]

    def __str__(self) -> str:
        return ",".join(map(str, self.terms))

    @property
    def needs_rate(self) -> bool:
        return any(term.seconds for term in self.terms)

    @property
    def varies(self) -> bool:
        """Tells whether more than one length was written, whatever they come to in frames."""
        return len(set(self.terms)) > 1 or self.terms[0].low != self.terms[0].high

    def in_frames(self, rate: Fraction | int | None) -> list[tuple[int, int]]:
        """Inclusive ranges, as they were written."""
        if self.needs_rate and rate is None:
            raise values.no_rate(self.key, self)
        if self.needs_rate and rate:
            self._check_units(rate)
        scales = [rate if term.seconds and rate else 1 for term in self.terms]
        return [
            (values.to_frames(term.low, scale), values.to_frames(term.high, scale))
            for term, scale in zip(self.terms, scales, strict=True)
        ]

    def _check_units(self, rate: Fraction | int) -> None:
        """A number that lacks its unit, as in "2,4s", is far shorter than the times beside it."""
        timed = min((term for term in self.terms if term.seconds), key=lambda term: term.low)
        for term in self.terms:
            if term.seconds or timed.unit is None:
                continue
            as_frames = timed.low * rate / term.high
            as_time = term.high * values.SECONDS[timed.unit] / timed.low
            if as_frames > as_time and as_frames > 10:
                raise ConfigError(
                    f"{self.key} has {term} frames beside {timed}, which at {rate} Hz is "
                    f"{values.to_frames(timed.low, rate)} frames. Each part needs its own unit: "
                    f'write "{term}{timed.unit}", or give every part in frames.'
                )

    def candidates(
        self, rate: Fraction | int | None, multiple: int = 1, shift: int = 0
    ) -> Candidates:
        """The distinct lengths in ascending order, each a multiple of `multiple`."""
        snapped = []
        for low, high in self.in_frames(rate):
            if not multiple <= high <= values.LARGEST:
                raise ConfigError(
                    f"{self.key} {self} allows {high} frames, but it must come to between "
                    f"{multiple} (one frame of every stream) and {values.LARGEST}"
                )
            snapped.append((max(1, min(-(-low // multiple), high // multiple)), high // multiple))
        merged: list[tuple[int, int]] = []
        for low, high in sorted(snapped):
            if merged and low <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
            else:
                merged.append((low, high))
        return Candidates(merged, multiple, shift)


def parse_lengths(key: str, value: object) -> Lengths:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    items = value if values.is_list(value) else [value]
    texts = []
    for item in items:
        if not isinstance(item, str) and values.exact(item) is None:
            raise _bad_value(key, value, f"{show(item)} is no length")
        texts += str(item).split(",", MAX_TERMS)
        if len(texts) > MAX_TERMS:
            raise _bad_value(key, value, f"it has more than {MAX_TERMS} parts, so use a range")
        if slip := _THOUSANDS.search(str(item)):
            number = slip[0].replace(",", "")
            raise _bad_value(key, value, f"a comma separates lengths, so {slip[0]} is not {number}")
    if not texts:
        raise _bad_value(key, value, "it is empty")
    return Lengths(key, tuple(_parse_term(key, value, text) for text in texts))


def _parse_term(key: str, value: object, text: str) -> Term:
    match = _TERM.fullmatch(" ".join(text.lower().split()))
    if not match:
        raise _bad_value(key, value, f"{show(text)} is neither a positive length nor a range")
    low_text, low_unit, high_text, high_unit = match.groups()
    if high_text is None:
        high_text, high_unit = low_text, low_unit
    if low_unit and not high_unit:
        raise _bad_value(key, value, f"{show(text)} has a unit at its start only")
    low = Fraction(low_text) * values.SECONDS.get(low_unit or high_unit, 1)
    high = Fraction(high_text) * values.SECONDS.get(high_unit, 1)
    if not high_unit and (low.denominator > 1 or high.denominator > 1):
        raise _bad_value(key, value, f"{show(text)} is no whole number of frames")
    if low <= 0 or high > values.LARGEST:
        raise _bad_value(key, value, f"lengths are above 0 and at most {values.LARGEST}")
    if low > high:
        raise _bad_value(key, value, f"the range {show(text)} runs backwards")
    return Term(low, high, bool(high_unit), high_unit)


def _bad_value(key: str, value: object, why: str) -> ConfigError:
    return ConfigError(
        f'{key} cannot be {show(value)}: {why}. Write frames (300, "3-5,8") or a time '
        '("4s", "2s-4s", "250ms", "2min", "1h").'
    )
