"""How each stream's frames relate to time, and to the frames of the first stream, the clock.

A corpus may mix rates, so the answer is kept for each *form*: sequences have the same form if they
agree in every stream's rate, shape and dtype. `alignment.py` works these records out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk._util.ranges import ceil_div
from seqchunk.errors import Problem
from seqchunk.storage.mapped import Numbers

Rate = int | Fraction | None
"""Frames in a second, where that is known."""

_ALL = slice(None)
_SHORTEST_LIKELY = 0.004
"""A length in frames that lasts fewer seconds than this has probably lost its unit."""


def lost_unit(key: str, written: object, frames: Fraction, rate: Rate) -> str | None:
    """Returns a warning if a length in frames is so short that it was probably meant as a time."""
    if not rate or not 0 < frames < rate * _SHORTEST_LIKELY:
        return None
    return (
        f"{key} {written} counts frames, and at {rate} Hz that is only "
        f'{float(1000 * frames / rate):.2f} ms. For seconds, write "{written}s".'
    )


@dataclass(frozen=True)
class TimeBase:
    """Converts between the frames of one stream and those of the clock.

    Features with `hop: 160` beside audio at 16 kHz have the ratio 1/160 and the rate 100. Both
    streams count from the start of the sequence, which lies at `Stream.origin` in its source.
    """

    forms: Numbers
    """The form of each sequence."""
    ratios: list[Fraction]
    """For each form, the stream's frames in one frame of the clock."""
    rates: list[Rate]
    """For each form, the stream's frames in a second: by the clock's rate, or else by its own."""

    @staticmethod
    def of(
        forms: Numbers,
        stream_rates: Sequence[Rate],
        clock_rates: Sequence[Rate],
        hop: int | None = None,
    ) -> "TimeBase":
        """Returns the time base that the `hop` gives, or else the rates of each form.

        A stream with neither has a frame for each frame of the clock.
        """
        ratios = []
        rates: list[Rate] = []
        for stream_rate, clock_rate in zip(stream_rates, clock_rates, strict=True):
            if hop:
                ratio = Fraction(1, hop)
            elif stream_rate and clock_rate:
                ratio = Fraction(stream_rate) / clock_rate
            else:
                ratio = Fraction(1)
            ratios.append(ratio)
            rates.append(clock_rate * ratio if clock_rate else stream_rate)
        return TimeBase(forms, ratios, rates)

    @cached_property
    def matches_clock(self) -> bool:
        """Tells whether the stream has one frame for each of the clock's, in every form."""
        return all(ratio == 1 for ratio in self.ratios)

    @cached_property
    def _terms(self) -> np.ndarray:
        return np.array([ratio.as_integer_ratio() for ratio in self.ratios])

    def terms(self, sequences: np.ndarray | slice = _ALL) -> tuple[np.ndarray, np.ndarray]:
        """Returns `up` and `down`: in each sequence, `up` frames last `down` frames of the clock.

        With a single form they have one element, which numpy broadcasts.
        """
        terms = self._terms
        if len(terms) > 1:
            terms = terms[self.forms[sequences]]
        up, down = terms.T
        return up, down

    def from_clock(self, frames: np.ndarray, sequences: np.ndarray | slice = _ALL) -> np.ndarray:
        """Converts frames of the clock, a value for each of these sequences, and rounds down."""
        if self.matches_clock:
            return frames
        up, down = self.terms(sequences)
        return frames * up // down

    def to_clock(
        self, frames: np.ndarray, sequences: np.ndarray | slice = _ALL, round_up: bool = False
    ) -> np.ndarray:
        """Converts frames of the stream, a value for each of these sequences, to the clock's."""
        up, down = self.terms(sequences)
        if round_up:
            return np.asarray(ceil_div(frames * down, up))
        return frames * down // up


@dataclass(frozen=True)
class Alignment:
    """The frames that all aligned streams of each sequence have in common."""

    lengths: Numbers
    """For each sequence, the clock frames that all its aligned streams cover."""
    forms: Numbers
    """The form of each sequence."""
    examples: list[int]
    """A sequence of each form."""
    multiples: list[int]
    """For each form, the fewest clock frames that are whole frames in every stream."""
    stored: Numbers
    """For each sequence, the frames that the clock stream has."""
    lost: dict[str, Numbers]
    """`stored - lengths` of the sequences that are not broken, by the stream that causes it."""
    broken: dict[int, list[Problem]]
    """The sequences that cannot be used, in order. Their `lengths` are 0."""
    time_bases: dict[str, TimeBase] = field(default_factory=dict)
    """The time base of each aligned stream. `align` adds them to an alignment that was stored."""
    key: str | None = None
    """If a pack or index stored it, the `alignment_key` of the streams for which it holds."""
    extremes: list[tuple[int, int]] | None = None
    """If it was stored beside text, the least and the most of `lengths` above 0 in each form."""
