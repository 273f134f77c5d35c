"""Memory for batches, taken back once the caller has let go of it.

The system allocator hands large blocks back to the kernel, and touching fresh pages then costs
several times as much as filling them.
"""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

SMALLEST = 2**17
SPARE_BLOCKS, SPARE_BYTES = 4, 2**25


class Buffers:
    def __init__(self) -> None:
        # No lock: a block can come back in any thread at any time, even within `empty`.
        self._spare: deque[np.ndarray] = deque()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        count = math.prod(shape)
        if (size := count * dtype.itemsize) < SMALLEST:
            return np.empty(shape, dtype)
        block = self._take(size)
        # Made from a memoryview, this array is the base of every view and tensor that follows.
        lease = np.frombuffer(block.data, dtype, count)
        weakref.finalize(lease, _give_back, weakref.ref(self), block).atexit = False
        return lease.reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        """The latest block that fits, as it is the likeliest to be in the processor's cache."""
        with suppress(IndexError):
            for _ in range(len(self._spare)):
                if size <= len(block := self._spare.pop()) <= 2 * size:
                    return block
                self._spare.appendleft(block)
            self._spare.popleft()
        return np.empty(size, np.uint8)


def _give_back(owner: "weakref.ref[Buffers]", block: np.ndarray) -> None:
    if (buffers := owner()) and len(buffers._spare) < max(SPARE_BLOCKS, SPARE_BYTES // len(block)):
        buffers._spare.append(block)
