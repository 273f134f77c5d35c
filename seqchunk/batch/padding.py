"""Which frames of a batch are real, and which are padding."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Real:
    """In row n, the frames from `first[n]` up to `stop[n]` are real."""

    first: np.ndarray
    stop: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Real":
        return Real(self.first[rows], self.stop[rows])

    def of(self, row: int) -> slice:
        return slice(self.first[row], self.stop[row])

    def mask(self, width: int) -> np.ndarray:
        """Built from each row's three runs, which is far faster than comparing every frame."""
        runs = np.stack([self.first, self.stop - self.first, width - self.stop], 1)
        values = np.tile([False, True, False], len(runs))
        return np.repeat(values, runs.ravel()).reshape(len(runs), width)

    def pad(self, array: np.ndarray, value: float | str) -> None:
        """Overwrites the padding. "edge" takes the nearest real frame."""
        width = array.shape[1]
        rows = np.flatnonzero(self.stop - self.first < width)
        if not len(rows):
            return
        row, frame = np.nonzero(~self[rows].mask(width))
        row = rows[row]
        if value == "edge":
            array[row, frame] = array[row, frame.clip(self.first[row], self.stop[row] - 1)]
        else:
            array[row, frame] = value
