"""Arithmetic on integers and ranges of them."""

from typing import Any

import numpy as np


def numbers_in(first: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns ranges end to end, of which the nth has `counts[n]` numbers from `first[n]` on."""
    places = np.cumsum(counts) - counts
    return np.arange(counts.sum()) + np.repeat(first - places, counts)


def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Divides integers, or arrays of them, and rounds up."""
    return -(-dividend // divisor)
