"""Adds up a model's outputs for the rows of one recording, and takes their weighted mean."""

from fractions import Fraction
from functools import lru_cache

import numpy as np
import torch

from seqchunk._util.ranges import ceil_div


@lru_cache(64)
def _weights(frames: int, window: str) -> np.ndarray:
    if window == "flat":
        return np.ones(frames)
    # Taken at the centres of the frames, the window is nowhere zero.
    return np.sin(np.pi * (np.arange(frames) + 0.5) / frames) ** 2


class WeightedSum:
    """The sum of one output's chunks over a recording, with the weight that each frame has got.

    Its arguments count the frames of the model's input.
    """

    def __init__(self, first_chunk: np.ndarray, length: int, hop: Fraction, window: str) -> None:
        frames = ceil_div(length, hop)
        self._total = np.zeros((frames, *first_chunk.shape[1:]), first_chunk.dtype)
        self._weight = np.zeros(frames)
        self._hop = hop
        self._window = window
        self._regions: dict[tuple[int, int], None] = {}

    def add(self, chunk: np.ndarray, start: int, region: tuple[int, int]) -> None:
        """Adds a chunk at the nearest frame, as far as it lies in its region."""
        self._regions[region] = None
        first = round(start / self._hop)
        span = slice(first, min(first + len(chunk), ceil_div(region[1], self._hop)))
        frames_inside = len(self._weight[span])
        weights = _weights(len(chunk), self._window)[:frames_inside]
        self._total[span] += (chunk[:frames_inside].T * weights).T
        self._weight[span] += weights

    def mean(self, dtype: torch.dtype) -> torch.Tensor:
        """Returns the mean. Outside all regions it is NaN, or 0 if the dtype has no NaN."""
        has_nan = dtype.is_floating_point or dtype.is_complex
        output = torch.full(self._total.shape, np.nan if has_nan else 0, dtype=dtype, device="cpu")
        for start, stop in self._regions:
            span = slice(round(start / self._hop), ceil_div(stop, self._hop))
            weight = self._weight[span]
            if not weight.any():
                continue
            nearest = _nearest_covered(weight > 0)
            mean = (self._total[span][nearest].T / weight[nearest]).T
            output[span] = torch.from_numpy(mean if has_nan else mean.round())
        return output


def _nearest_covered(is_covered: np.ndarray) -> np.ndarray:
    """Returns for each frame itself, or one nearby if a receptive field or rounding left it out."""
    nearest = np.arange(len(is_covered))
    covered = np.flatnonzero(is_covered)
    missing = np.flatnonzero(~is_covered)
    place = covered.searchsorted(missing)
    before = covered[np.maximum(place - 1, 0)]
    after = covered[np.minimum(place, len(covered) - 1)]
    # A gap of two frames, which rounding alone can leave, goes to the frame before it.
    is_nearer_the_next = after - missing + 1 < missing - before
    nearest[missing] = np.where(is_nearer_the_next, after, before)
    return nearest
