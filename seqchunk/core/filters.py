"""Measures the filters with which the core resamples as soxr does."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from seqchunk._util.ranges import ceil_div
from seqchunk.errors import import_extra

# Note [Tiles]
# soxr is a linear filter, so its response to one impulse gives its gain at every frequency. The
# core takes the spectrum of a *window* of old frames, applies those gains, and turns the result
# into a window of new frames that lasts as long. The ends of a window wrap around, so a *margin* is
# dropped at each, and a *hop* is left. A transform is complex, so it takes two windows at once,
# whose hops are a *tile*.
#
# From 44.1 to 16 kHz, a *period* of 441 old frames gives 160 new ones. A window is 8 periods and a
# margin is one, so tile 1 is the new frames 1920 to 3840, from the old frames 4851 to 11025.
#
# Tiles are counted from the start of the recording, and a span is given all old frames of its
# tiles. So a frame has the same bits in every span, and a NaN spoils the same tiles.
#
# soxr works in stages, and at most ratios one of them drops what rings before time 0. That moves
# the first few dozen frames by up to 0.08. It is linear too, and is measured as `corrections`.

# These are as in c/resample.h.
_FIRST_RADIX = 8
_LARGEST_RADIX = 7
# These count frames of the lower rate. soxr's weights beyond its reach add up to less than 1e-6.
_REACH = 100
_SHORTEST_WINDOW = 1024
# The filter's slope is at so many cycles in a frame of the lower rate.
_RINGING_CYCLES = 0.475
# This counts frames of the higher rate, and bounds a thread's scratch memory to about 1 MB.
_LONGEST_WINDOW = 32768
# soxr's own rounding moves a full-scale sample by up to half as much.
_NOTICEABLE = 2e-6
# The time that it takes to measure the corrections grows with the square of this.
_MOST_IRREGULAR_FRAMES = 600


class Side(NamedTuple):
    """A tile at one of the two rates. The fields are those of `Side` in c/resample.h."""

    window: int
    roots: np.ndarray
    margin: int
    irregular: int

    @property
    def tile(self) -> int:
        return 2 * (self.window - 2 * self.margin)


class Filter(NamedTuple):
    """What resamples at one ratio. The fields are those of `Filter` in c/resample.h."""

    old: Side
    new: Side
    gains: np.ndarray
    corrections: np.ndarray

    def old_spans(
        self, new_starts: np.ndarray | int, new_counts: np.ndarray | int, lengths: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the starts and counts of what new spans need of recordings of these lengths."""
        first_tiles = new_starts // self.new.tile
        stop_tiles = ceil_div(new_starts + new_counts, self.new.tile)
        starts = np.maximum(first_tiles * self.old.tile - self.old.margin, 0)
        stops = np.minimum(stop_tiles * self.old.tile + self.old.margin, lengths)
        return starts, stops - starts


@lru_cache(256)
def filter_between(rate_in: int, rate_out: int) -> Filter | None:
    """Returns the filter from one rate to another, or None if their ratio does not suit one."""
    periods_a_second = math.gcd(rate_in, rate_out)
    ratio = _Ratio(rate_in // periods_a_second, rate_out // periods_a_second)
    periods = _FIRST_RADIX
    while periods * min(ratio) < _SHORTEST_WINDOW:
        periods *= 2
    if periods * max(ratio) > _LONGEST_WINDOW or not all(map(_has_small_factors, ratio)):
        return None
    irregular_frames = _irregular_old_frames(ratio)
    if irregular_frames > _MOST_IRREGULAR_FRAMES:
        return None
    corrections = np.zeros((0, 0), np.float32)
    if irregular_frames:
        corrections = _moves_at_the_start(ratio, np.eye(irregular_frames))
    margin = ratio.periods_of_reach
    old, new = (
        Side(periods * period, _roots(periods * period), margin * period, irregular)
        for period, irregular in zip(ratio, corrections.shape, strict=True)
    )
    return Filter(old, new, _gains(ratio, periods), corrections)


class _Ratio(NamedTuple):
    """The old and the new frames in a period."""

    old: int
    new: int

    @property
    def periods_of_reach(self) -> int:
        return ceil_div(_REACH, min(self))

    def resample(self, samples: np.ndarray) -> np.ndarray:
        return import_extra("soxr", "resample").resample(samples, self.old, self.new)


def _has_small_factors(number: int) -> bool:
    """Tells whether the core's transform has a pass for each prime factor."""
    for factor in range(2, _LARGEST_RADIX + 1):
        while number % factor == 0:
            number //= factor
    return number == 1


def _roots(window: int) -> np.ndarray:
    turns = np.outer(np.arange(_FIRST_RADIX + 1), np.arange(window // _FIRST_RADIX)) / window
    angles = -2 * np.pi * turns
    return np.array([np.cos(angles), np.sin(angles)], np.float32)


def _gains(ratio: _Ratio, periods: int) -> np.ndarray:
    """Returns soxr's gains, in the order of a spectrum, and divided as an inverse needs it."""
    impulse = np.zeros(periods * ratio.old, np.float32)
    impulse[len(impulse) // 2] = 1
    response = np.fft.ifftshift(ratio.resample(impulse)).astype(np.float64)
    # The response is symmetric, so its spectrum is real.
    gains = np.fft.fft(response).real / len(response)
    half = periods * min(ratio) // 2
    return np.concatenate([gains[:half], [0], gains[1 - half :]]).astype(np.float32)


def _irregular_old_frames(ratio: _Ratio) -> int:
    """Returns a bound on the old frames that act otherwise at the start than after silence."""
    reach = ceil_div(_REACH * max(ratio), ratio.new)
    frames = np.arange(reach)[:, None]
    # An impulse for each frame is costly, so signals that start ever later are tried: a chirp, and
    # both phases of the tone at which the filter rings.
    delays = np.append(0, 2 ** np.arange(reach.bit_length()))
    angles = 2 * np.pi * _RINGING_CYCLES * min(ratio) / ratio.old * frames
    signals = [np.cos(frames**2), np.cos(angles), np.sin(angles)]
    delayed = np.hstack([signal * (frames >= delays) for signal in signals])
    moves = _moves_at_the_start(ratio, delayed).reshape(len(signals), len(delays), -1)
    is_moved = np.abs(moves).max(axis=(0, 2)) > _NOTICEABLE
    if not is_moved.any():
        return 0
    return min(2 * int(delays[is_moved][-1]) + 1, reach)


def _moves_at_the_start(ratio: _Ratio, signals: np.ndarray) -> np.ndarray:
    """Returns a row for each column of `signals`: how it differs from the same after silence."""
    reach = ratio.periods_of_reach
    count = signals.shape[1]
    padded = np.zeros((count, 3 * reach * ratio.old), np.float32)
    padded[:, : len(signals)] = signals.T
    at_the_start = ratio.resample(padded[:, : 2 * reach * ratio.old].T).T
    # soxr takes long to set up a channel, so these follow each other in one.
    in_a_row = ratio.resample(np.roll(padded.ravel(), reach * ratio.old))
    after_silence = in_a_row.reshape(count, -1)[:, reach * ratio.new :]
    new_frames = ceil_div(_REACH * max(ratio), ratio.old)
    return np.ascontiguousarray((at_the_start - after_silence)[:, :new_frames])
