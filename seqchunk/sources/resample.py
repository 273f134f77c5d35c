"""Gives the audio of a source at another sample rate."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqchunk._util.digests import hash_key
from seqchunk._util.ranges import ceil_div
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import Unreadable, import_extra
from seqchunk.sources.source import Source, Wrapper
from seqchunk.storage.mapped import loaded

# These count frames of the lower rate. soxr's filter has died away well within the margin.
TILE = 8192
MARGIN = 512
TILES_IN_A_READ = 128
TILES_IN_A_CALL = 16
# A rate that was written in kHz is off by this much.
_ABSURD_RATIO = 1000
# So low a rate is that of a video's frames, unless the sound's is low too.
_HIGHEST_FRAME_RATE = 120
# A header that states less than this is likely to be damaged.
_LOWEST_USUAL_RATE = 10
_SUSPICIOUS_RATIO = 128


class _Tiling:
    """The frames in a tile and in its margin, before and after resampling."""

    def __init__(self, rate_in: int, rate_out: int) -> None:
        self._rates = (rate_in, rate_out)
        # In one period, both rates have a whole number of frames.
        periods_a_second = math.gcd(rate_in, rate_out)
        period_in = rate_in // periods_a_second
        period_out = rate_out // periods_a_second
        tile_periods = ceil_div(TILE, min(period_in, period_out))
        margin_periods = ceil_div(MARGIN, min(period_in, period_out))
        self.tile_in = tile_periods * period_in
        self.tile_out = tile_periods * period_out
        self.margin_in = margin_periods * period_in
        self.margin_out = margin_periods * period_out

    def resample(self, frames: np.ndarray, is_start: bool) -> Iterator[np.ndarray]:
        """Yields each tile that `frames` holds between a margin on each side, resampled."""
        soxr = import_extra("soxr", "resample")
        width = self.tile_in + 2 * self.margin_in
        if is_start:  # soxr begins a signal otherwise than it would after silence
            yield soxr.resample(frames[self.margin_in : width], *self._rates)[: self.tile_out]
            frames = frames[self.tile_in :]
        for first in range(0, len(frames) - width + 1, TILES_IN_A_CALL * self.tile_in):
            windows = sliding_window_view(frames[first:], width, axis=0)
            tiles = windows[:: self.tile_in][:TILES_IN_A_CALL]  # (tile, channel if any, time)
            # As the channels of one call, tiles share the filter's design, which is half the work.
            as_channels = tiles.reshape(-1, width).T
            resampled = soxr.resample(as_channels, *self._rates)
            without_margins = resampled[self.margin_out : self.margin_out + self.tile_out]
            for tile in without_margins.T.reshape(*tiles.shape[:-1], self.tile_out):
                yield tile.T


class Resampled(Wrapper):
    """Resamples in fixed tiles, so that a frame has the same bits whichever span asks for it.

    `rate` is the new rate, or a list with one for each of the inner layouts. Passing the resampled
    `lengths`, where they are known already, spares a pass over all items.
    """

    def __init__(
        self, inner: Source, rate: int | list[int], lengths: np.ndarray | None = None
    ) -> None:
        super().__init__(inner)
        self.rates = rate if isinstance(rate, list) else [rate] * len(inner.layouts)
        """The new rate for each layout."""
        pairs = list(zip(inner.layouts, self.rates, strict=True))
        self._rates_in = [int(layout.rate or new_rate) for layout, new_rate in pairs]
        self.layouts = [_resampled_layout(layout, new_rate) for layout, new_rate in pairs]
        self.lengths = self._scale_lengths() if lengths is None else lengths

    def _scale_lengths(self) -> np.ndarray:
        """Returns the new lengths, and marks the items whose ratio is absurd as broken."""
        layout_of = loaded(self.layout_of)
        rates_in = np.array(self._rates_in)[layout_of]
        rates_out = np.array(self.rates)[layout_of]
        # Each length is scaled to the nearest frame, with halves rounded up.
        lengths = (2 * loaded(self.inner.lengths) * rates_out + rates_in) // (2 * rates_in)
        for number in range(len(self.rates)):
            if why := self._why_absurd(number):
                items = np.flatnonzero(layout_of == number)
                self.broken = dict.fromkeys(items.tolist(), why) | self.broken
                lengths[items] = 0
        return lengths

    def _why_absurd(self, layout_number: int) -> str | None:
        """Returns why nobody can mean to resample a layout so, or None if somebody may."""
        rate_in = self._rates_in[layout_number]
        rate_out = self.rates[layout_number]
        # Envelopes and EEG come as WAV, which is read raw. A video's sound needs a decoder.
        may_be_video = self.inner.layouts[layout_number].access != RAW
        absurd_rise = _SUSPICIOUS_RATIO if rate_in < _LOWEST_USUAL_RATE else _ABSURD_RATIO
        is_frame_rate = rate_out <= _HIGHEST_FRAME_RATE
        if may_be_video and is_frame_rate and rate_in > rate_out * _SUSPICIOUS_RATIO:
            advice = (
                "only the sound of a video is read, so store its frames as arrays. If the sound "
                "is meant, give sample_rate in samples a second, or store a slow signal as WAV."
            )
        elif rate_in >= rate_out * _ABSURD_RATIO:
            advice = "give sample_rate in samples a second, as in 16000"
        elif rate_out >= rate_in * absurd_rise:
            advice = "correct the file's header, or the stream's sample_rate"
        else:
            return None
        return (
            f"its audio has {rate_in} Hz, which is too far from {rate_out} Hz to be resampled: "
            f"{advice}"
        )

    def _changes_layout(self) -> np.ndarray:
        return np.not_equal(self._rates_in, self.rates)

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        layout_number = self.layout_of[item]
        rate_in = self._rates_in[layout_number]
        rate_out = self.rates[layout_number]
        if rate_in == rate_out:
            self.inner.decode(item, start, out)
            return
        if why := self._why_absurd(layout_number):
            raise Unreadable(why)
        tiling = _Tiling(rate_in, rate_out)
        end_tile = ceil_div(start + len(out), tiling.tile_out)
        for first_tile in range(start // tiling.tile_out, end_tile, TILES_IN_A_READ):
            stop_tile = min(first_tile + TILES_IN_A_READ, end_tile)
            read_start = first_tile * tiling.tile_in - tiling.margin_in
            read_stop = stop_tile * tiling.tile_in + tiling.margin_in
            frames = self._read_padded(item, read_start, read_stop)
            tiles = tiling.resample(frames, is_start=first_tile == 0)
            for number, tile in enumerate(tiles, first_tile):
                place_in_out = number * tiling.tile_out - start
                wanted = tile[max(-place_in_out, 0) : len(out) - place_in_out]
                first_row = max(place_in_out, 0)
                out[first_row : first_row + len(wanted)] = wanted

    def _read_padded(self, item: int, start: int, stop: int) -> np.ndarray:
        """Returns frames at the inner rate, with silence where they lie outside the item."""
        real_start = max(start, 0)
        real_stop = min(stop, int(self.inner.lengths[item]))
        frames = self.inner.frames(item, real_start, real_stop - real_start)
        frames = frames.astype(np.float32, copy=False)
        if len(frames) == stop - start:
            return frames
        padded = np.zeros((stop - start, *frames.shape[1:]), np.float32)
        padded[real_start - start : real_stop - start] = frames
        return padded

    def identity(self, item: int) -> int:
        identity = self.inner.identity(item)
        return identity and hash_key(identity, self.inner.layout(item))


def at_stated_rates(source: Source, stated_rates: Sequence[int]) -> Source:
    """Returns a source whose audio has, item by item, these rates. At 0 an item keeps its own."""
    own_rates = [int(layout.rate or 0) if layout.is_audio else 0 for layout in source.layouts]
    layout_of = loaded(source.layout_of)
    rates_in = np.array(own_rates)[layout_of]
    stated = np.array(stated_rates)
    differs = (stated > 0) & (rates_in > 0) & (stated != rates_in)
    differs[list(source.broken)] = False
    if not differs.any():
        return source
    # Items of one layout may be stated to have different rates, so that layout is listed for each.
    pairs = np.column_stack([layout_of, np.where(differs, stated, rates_in)])
    distinct, pair_of = np.unique(pairs, axis=0, return_inverse=True)
    inner = copy.copy(source)
    inner.layouts = [source.layouts[number] for number in distinct[:, 0]]
    inner.layout_of = pair_of.reshape(-1).astype(np.int32)
    return Resampled(inner, np.maximum(distinct[:, 1], 1).tolist())


def _resampled_layout(layout: Layout, rate: int) -> Layout:
    if layout.rate in (None, rate):
        return replace(layout, rate=rate)
    import_extra("soxr", "resample")
    access = SEEK if layout.access == RAW else layout.access
    return Layout("<FLOAT", layout.shape, rate, access)
