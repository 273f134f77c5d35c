"""Seek points, which tell the core where a span lies in a long file that cannot be searched."""

from typing import NamedTuple

import numpy as np


class SeekPoints(NamedTuple):
    """Where decoding can begin and end in a recording. All columns are int64.

    Frames count as a span's do, and bytes from the start of the blob that the decoder gets. A span
    that no point serves is left to `Decoder.read_span`.
    """

    starts: np.ndarray
    """For each place to begin, the first frame that has its whole run-up after it. They ascend."""
    from_bytes: np.ndarray
    marks: np.ndarray
    """For each place to begin, what the core's codec needs in order to know the time there."""
    stops: np.ndarray
    """For each place to end, the frame up to which the bytes before it suffice. They ascend."""
    to_bytes: np.ndarray

    def find(self, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Returns FROM_BYTE, TO_BYTE and MARK as three rows. All are 0 for a span not served."""
        places = np.zeros((3, len(starts)), np.int64)
        begin = self.starts.searchsorted(starts, "right") - 1
        end = self.stops.searchsorted(starts + counts)
        is_served = (begin >= 0) & (end < len(self.stops))
        begin = begin[is_served]
        end = end[is_served]
        places[:, is_served] = (self.from_bytes[begin], self.to_bytes[end], self.marks[begin])
        return places


NO_POINTS = SeekPoints(*np.empty((5, 0), np.int64))
