"""Many ranges of numbers as one array."""

import numpy as np


def numbers_in(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Range after range: `counts[n]` numbers from `first[n]` on."""
    return np.arange(counts.sum()) + np.repeat(first + counts - np.cumsum(counts), counts)
