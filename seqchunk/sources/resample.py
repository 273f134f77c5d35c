"""Audio at another sample rate."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import NONE, Locations
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import import_extra
from seqchunk.sources.source import Source

# In frames of the lower rate. soxr's filter has died away well within the margin.
TILE, MARGIN = 8192, 512
TILES_IN_A_READ, TILES_IN_A_CALL = 128, 16


class _Tiling(NamedTuple):
    rate_in: int
    rate_out: int
    tile_in: int
    tile_out: int
    margin_in: int
    margin_out: int


def _tiling(rate_in: int, rate_out: int) -> _Tiling:
    # In one period, both rates have a whole number of frames.
    periods = [rate // math.gcd(rate_in, rate_out) for rate in (rate_in, rate_out)]
    sizes = (-(-size // min(periods)) * period for size in (TILE, MARGIN) for period in periods)
    return _Tiling(rate_in, rate_out, *sizes)


def _resample(frames: np.ndarray, tiling: _Tiling, is_start: bool) -> Iterator[np.ndarray]:
    """Each of the tiles that `frames` holds, between a margin on each side."""
    soxr = import_extra("soxr", "resample")
    rate_in, rate_out, tile_in, tile_out, margin_in, margin_out = tiling
    width = tile_in + 2 * margin_in
    if is_start:  # soxr begins a signal otherwise than it would after silence
        yield soxr.resample(frames[margin_in:width], rate_in, rate_out)[:tile_out]
        frames = frames[tile_in:]
    for first in range(0, len(frames) - width + 1, TILES_IN_A_CALL * tile_in):
        # As the channels of one call, tiles share the design of the filter, which is half the work.
        tiles = sliding_window_view(frames[first:], width, axis=0)[::tile_in][:TILES_IN_A_CALL]
        done = soxr.resample(tiles.reshape(-1, width).T, rate_in, rate_out)
        for tile in done[margin_out:][:tile_out].T.reshape(*tiles.shape[:-1], tile_out):
            yield tile.T


class Resampled(Source):
    """Resamples in fixed tiles, so that a frame has the same bits whichever span asks for it."""

    def __init__(self, inner: Source, rate: int, lengths: np.ndarray | None = None) -> None:
        """`lengths` spares a pass over all items, where they are known already."""
        self.inner, self._rate, self.broken = inner, rate, inner.broken
        self.layout_of, self.medium, self.advice = inner.layout_of, inner.medium, inner.advice
        self.layouts = [self._resampled(layout) for layout in inner.layouts]
        if lengths is None:
            own = np.array([layout.rate or rate for layout in inner.layouts])[inner.layout_of]
            lengths = (2 * inner.lengths * rate + own) // (2 * own)
        self.lengths = lengths

    def _resampled(self, layout: Layout) -> Layout:
        if layout.rate in (None, self._rate):
            return replace(layout, rate=self._rate)
        import_extra("soxr", "resample")
        access = SEEK if layout.access == RAW else layout.access
        return Layout("<FLOAT", layout.shape, self._rate, access)

    def locations(self, items: np.ndarray) -> Locations:
        found = self.inner.locations(items)
        differs = np.array([each.rate not in (None, self._rate) for each in self.inner.layouts])
        return replace(found, offset=np.where(differs[self.layout_of[items]], NONE, found.offset))

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        own = int(self.inner.layout(item).rate or self._rate)
        if own == self._rate:
            return self.inner.read(item, start, out)
        tiling = _tiling(own, self._rate)
        _, _, tile_in, tile_out, margin_in, _ = tiling
        tiles = range(start // tile_out, -(-(start + len(out)) // tile_out))
        for first in tiles[::TILES_IN_A_READ]:
            stop = min(first + TILES_IN_A_READ, tiles.stop)
            frames = self._padded(item, first * tile_in - margin_in, stop * tile_in + margin_in)
            for tile, done in enumerate(_resample(frames, tiling, is_start=first == 0), first):
                place = tile * tile_out - start
                part = done[max(-place, 0) : len(out) - place]
                out[max(place, 0) :][: len(part)] = part

    def _padded(self, item: int, start: int, stop: int) -> np.ndarray:
        first, last = max(start, 0), min(stop, int(self.inner.lengths[item]))
        own = self.inner.frames(item, first, last - first).astype(np.float32, copy=False)
        if len(own) == stop - start:
            return own
        frames = np.zeros((stop - start, *own.shape[1:]), np.float32)
        frames[first - start : last - start] = own
        return frames

    def where(self, item: int) -> str:
        return self.inner.where(item)

    def identity(self, item: int) -> int:
        identity = self.inner.identity(item)
        return identity and hash_key(identity, self.inner.layout(item))

    def check_unchanged(self, item: int) -> None:
        self.inner.check_unchanged(item)
