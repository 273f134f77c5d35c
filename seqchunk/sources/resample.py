"""Gives the audio of a source at another sample rate."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqchunk._util.digests import hash_key
from seqchunk._util.ranges import ceil_div
from seqchunk.core.extents import NONE, Locations
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import import_extra
from seqchunk.sources.source import Source
from seqchunk.storage.mapped import loaded

# These count frames of the lower rate. soxr's filter has died away well within the margin.
TILE = 8192
MARGIN = 512
TILES_IN_A_READ = 128
TILES_IN_A_CALL = 16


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


class Resampled(Source):
    """Resamples in fixed tiles, so that a frame has the same bits whichever span asks for it.

    Passing the resampled `lengths`, where they are known already, spares a pass over all items.
    """

    def __init__(self, inner: Source, rate: int, lengths: np.ndarray | None = None) -> None:
        self.inner = inner
        self._rate = rate
        self.broken = inner.broken
        self.medium = inner.medium
        self.advice = inner.advice
        self.layout_of = inner.layout_of
        self.layouts = [self._resampled_layout(layout) for layout in inner.layouts]
        if lengths is None:
            rate_by_layout = np.array([layout.rate or rate for layout in inner.layouts])
            rates_in = rate_by_layout[loaded(inner.layout_of)]
            # Each length is scaled to the nearest frame, with halves rounded up.
            lengths = (2 * loaded(inner.lengths) * rate + rates_in) // (2 * rates_in)
        self.lengths = lengths

    def _needs_resampling(self, layout: Layout) -> bool:
        return layout.rate not in (None, self._rate)

    def _resampled_layout(self, layout: Layout) -> Layout:
        if not self._needs_resampling(layout):
            return replace(layout, rate=self._rate)
        import_extra("soxr", "resample")
        access = SEEK if layout.access == RAW else layout.access
        return Layout("<FLOAT", layout.shape, self._rate, access)

    def locations(self, items: np.ndarray) -> Locations:
        inner = self.inner.locations(items)
        by_layout = np.array([self._needs_resampling(layout) for layout in self.inner.layouts])
        is_resampled = by_layout[self.layout_of[items]]
        return replace(inner, offset=np.where(is_resampled, NONE, inner.offset))

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        rate_in = int(self.inner.layout(item).rate or self._rate)
        if rate_in == self._rate:
            self.inner.decode(item, start, out)
            return
        tiling = _Tiling(rate_in, self._rate)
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

    def where(self, item: int) -> str:
        return self.inner.where(item)

    def identity(self, item: int) -> int:
        identity = self.inner.identity(item)
        return identity and hash_key(identity, self.inner.layout(item))

    def check_unchanged(self, item: int) -> None:
        self.inner.check_unchanged(item)
