"""Memory for batches, used again once the caller has let go of it.

The system allocator hands large blocks back to the kernel, and touching fresh pages then costs
several times as much as filling them.
"""

import math
import sys
import threading
from collections import defaultdict

import numpy as np

SMALLEST, MOST_BLOCKS = 2**17, 128


class Buffers:
    """Every view or tensor of a batch refers to its block, so a count tells when it is free."""

    def __init__(self) -> None:
        # The first block of each list is never lent, and so shows the count of a free one.
        self._blocks: dict[str, list[np.ndarray]] = defaultdict(lambda: [np.empty(0, np.uint8)])
        self._lock = threading.Lock()

    def empty(self, stream: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if (size := math.prod(shape) * dtype.itemsize) < SMALLEST:
            return np.empty(shape, dtype)
        with self._lock:
            blocks = self._blocks[stream]
            counts = list(map(sys.getrefcount, blocks))
            if counts.count(counts[0]) > 1:
                free = counts.index(counts[0], 1)
                if len(blocks[free]) < size:
                    blocks[free] = np.empty(size, np.uint8)
                return np.ndarray(shape, dtype, blocks[free])
            if len(blocks) == MOST_BLOCKS:
                del blocks[1]
            blocks.append(np.empty(size, np.uint8))
            return np.ndarray(shape, dtype, blocks[-1])
