"""The scan for `normalize`, which measures each channel of some spans of a stream.

Its results are *moments*: for each channel the count of its finite values, their mean, and the sum
of their squared distances from that mean. Unlike plain sums of squares, these stay precise where a
signal has a large offset. They are always combined in the order of the frames and the sequences,
so the threads have no say in the last bits.
"""

from collections.abc import Sequence

import numpy as np

from seqchunk._util.digests import digest
from seqchunk._util.ranges import numbers_in
from seqchunk._util.threads import Walker
from seqchunk.catalog.scanning import StreamScan
from seqchunk.catalog.streams import Sequences
from seqchunk.manifests.intervals import Intervals

_VALUES_AT_ONCE = 2**17


class MomentScan(StreamScan):
    """Gives each sequence the moments of its `spans`, which are in order and share no frame."""

    key = "normalize"
    topic = "moments-1"
    nothing = np.zeros((0, 3))

    def __init__(self, sequences: Sequences, name: str, spans: Intervals) -> None:
        super().__init__(sequences, name, settings=name)
        self._spans = spans
        self._edges = spans.owner.searchsorted(np.arange(len(sequences.ids) + 1))

    def _spans_of(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        of_row = slice(self._edges[row], self._edges[row + 1])
        return self._spans.start[of_row], self._spans.stop[of_row]

    def _depends_on(self, row: int) -> tuple[object, ...]:
        return tuple(map(digest, self._spans_of(row)))

    def _scan(self, walker: Walker, row: int) -> np.ndarray:
        starts, stops = self._spans_of(row)
        pieces = []
        for start, stop in self._blocks(walker, row):
            within = slice(stops.searchsorted(start, "right"), starts.searchsorted(stop))
            if within.start == within.stop:
                continue
            firsts = np.maximum(starts[within], start)
            ends = np.minimum(stops[within], stop)
            frames = self._read(row, int(firsts[0]), int(ends[-1]))
            if len(firsts) > 1:
                frames = frames[numbers_in(firsts - firsts[0], ends - firsts)]
            step = max(1, _VALUES_AT_ONCE // frames.shape[1])
            for first in range(0, len(frames), step):
                pieces.append(_moments(frames[first : first + step]))
            if len(pieces) > 1:
                pieces = [combined(pieces)]
        return pieces[0] if pieces else self.nothing


def _moments(frames: np.ndarray) -> np.ndarray:
    """Returns a row of moments for each column of the frames."""
    values = np.array(frames.T, np.float64, order="C")
    is_finite = np.isfinite(values)
    has_gaps = not is_finite.all()
    count = np.full(len(values), len(frames))
    # Measured from one of its own values, a constant channel is exactly 0.
    pivot = values[:, 0].copy()
    if has_gaps:
        count = is_finite.sum(axis=1)
        first_finite = values[np.arange(len(values)), is_finite.argmax(axis=1)]
        pivot = np.where(count > 0, first_finite, 0)
        np.copyto(values, pivot[:, None], where=~is_finite)
    values -= pivot[:, None]
    shift = values.sum(axis=1) / np.maximum(count, 1)
    values -= shift[:, None]
    if has_gaps:
        values *= is_finite
    squares = np.square(values, out=values).sum(axis=1)
    return np.array([count, pivot + shift, squares]).T


def combined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the moments of all values of these pieces, which have the same channels."""
    counts, means, squares = np.ascontiguousarray(np.array(pieces).T)
    count = counts.sum(axis=1)
    pivot = means[np.arange(len(means)), counts.argmax(axis=1)]
    distances = np.where(counts > 0, means - pivot[:, None], 0)
    shift = (counts * distances).sum(axis=1) / np.maximum(count, 1)
    between_pieces = counts * np.square(distances - shift[:, None])
    return np.array([count, pivot + shift, (squares + between_pieces).sum(axis=1)]).T


def mean_and_deviation(results: Sequence[np.ndarray], width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns two tables with a row for each result. A channel without spread has deviation 1."""
    table = np.zeros((len(results), width, 3))
    is_measured = np.arange(width) < np.array(list(map(len, results)))[:, None]
    table[is_measured] = np.concatenate([MomentScan.nothing, *results])
    count, mean, squares = np.moveaxis(table, -1, 0)
    deviation = np.sqrt(squares / np.maximum(count, 1))
    return mean.copy(), np.where(deviation > 0, deviation, 1)
