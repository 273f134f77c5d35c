"""Resamples with soxr, where there is no core or it has no filter for the ratio."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqchunk._util.ranges import ceil_div
from seqchunk.errors import import_extra
from seqchunk.sources.source import Source

# These count frames of the lower rate. soxr's filter has died away well within the margin.
TILE = 8192
MARGIN = 512
TILES_IN_A_READ = 128
TILES_IN_A_CALL = 16


def resample_with_soxr(
    source: Source, item: int, rates: tuple[int, int], start: int, out: np.ndarray
) -> None:
    """Fills `out` with an item's frames at the second of the rates, from the new frame `start`."""
    tiling = _Tiling(*rates)
    end_tile = ceil_div(start + len(out), tiling.tile_out)
    for first_tile in range(start // tiling.tile_out, end_tile, TILES_IN_A_READ):
        stop_tile = min(first_tile + TILES_IN_A_READ, end_tile)
        read_start = first_tile * tiling.tile_in - tiling.margin_in
        read_stop = stop_tile * tiling.tile_in + tiling.margin_in
        frames = _read_padded(source, item, read_start, read_stop)
        tiles = tiling.resample(frames, is_start=first_tile == 0)
        for number, tile in enumerate(tiles, first_tile):
            place_in_out = number * tiling.tile_out - start
            wanted = tile[max(-place_in_out, 0) : len(out) - place_in_out]
            first_row = max(place_in_out, 0)
            out[first_row : first_row + len(wanted)] = wanted


def _read_padded(source: Source, item: int, start: int, stop: int) -> np.ndarray:
    """Returns frames of an item, with silence where they lie outside it."""
    real_start = max(start, 0)
    real_stop = min(stop, int(source.lengths[item]))
    frames = source.frames(item, real_start, real_stop - real_start)
    frames = frames.astype(np.float32, copy=False)
    if len(frames) == stop - start:
        return frames
    padded = np.zeros((stop - start, *frames.shape[1:]), np.float32)
    padded[real_start - start : real_stop - start] = frames
    return padded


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
