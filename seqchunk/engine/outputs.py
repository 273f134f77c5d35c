"""Allocates the arrays of batches, reuses their memory, and turns them into tensors."""

import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch

from seqchunk._util.ranges import ceil_div
from seqchunk.batch.assembly import EndToEnd

SMALLEST_REUSED_BYTES = 2**15
MOST_REMEMBERED = 256
ALIGNMENT = 64
# So much is kept for the next epoch. The C library may hold on to as much by itself.
MOST_SPARE_BYTES = 2**26

Output = np.ndarray | EndToEnd | list[np.ndarray]
"""One stream of a batch: a list where its rows differ in dtype or in the shape of a frame."""


class _Loan:
    """An array made from this keeps it alive, and so does every view and tensor of that array."""

    __slots__ = ("__array_interface__", "__weakref__", "_memory")

    def __init__(self, memory: "_Memory", shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._memory = memory
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (memory.address, False),
        }


class _Memory:
    """Aligned bytes, which are free again once `loan()` gives None."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._bytes = np.empty(size + ALIGNMENT, np.uint8)
        self.address = ceil_div(self._bytes.ctypes.data, ALIGNMENT) * ALIGNMENT
        self.loan: Callable[[], _Loan | None] = lambda: None


_spare: deque[_Memory] = deque()
"""What the last epoch to end has left. Its methods are atomic, so it needs no lock."""


def _take_spare(size: int) -> _Memory | None:
    """Returns spare memory that is free and not much too large."""
    with suppress(IndexError):  # another thread has taken the last
        for _ in range(len(_spare)):
            memory = _spare.pop()
            if memory.loan() is None and size <= memory.size < 2 * size:
                return memory
            _spare.appendleft(memory)
    return None


class Outputs:
    """Allocates batches, and lends their memory again once the caller has let go of them.

    Touching fresh pages costs several times as much as filling them.
    """

    def __init__(self) -> None:
        self._memories: dict[str, deque[_Memory]] = defaultdict(deque)
        """Each stream's memories, from the one that was lent longest ago."""
        self._lock = threading.Lock()

    def empty(
        self, stream: str, shape: tuple[int, ...], dtype: np.dtype, most_bytes: int
    ) -> np.ndarray:
        """Returns an array with room behind it for the largest coming batch, of `most_bytes`."""
        if most_bytes < SMALLEST_REUSED_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            memories = self._memories[stream]
            memory = self._take_released(memories, most_bytes) or _take_spare(most_bytes)
            if memory is None:
                memory = _Memory(most_bytes)
            loan = _Loan(memory, shape, dtype)
            memory.loan = weakref.ref(loan)
            memories.append(memory)
            if len(memories) > MOST_REMEMBERED:
                memories.popleft()
        return np.asarray(loan)

    def close(self) -> None:
        """Leaves some memory to the next epoch, which would otherwise start on fresh pages."""
        # The garbage collector may close an epoch while a worker, even this thread, allocates.
        if not self._lock.acquire(blocking=False):
            return
        memories = list(chain.from_iterable(self._memories.values()))
        self._memories.clear()
        self._lock.release()
        _spare.clear()
        room = MOST_SPARE_BYTES
        for memory in memories:
            if memory.size <= room:
                _spare.append(memory)
                room -= memory.size

    @staticmethod
    def _take_released(memories: deque[_Memory], size: int) -> _Memory | None:
        for number, memory in enumerate(memories):
            if memory.loan() is None:
                del memories[number]
                return memory if memory.size >= size else None
        return None


class PinnedOutputs(Outputs):
    """Allocates batches in pinned memory.

    Only torch knows when a copy to the GPU has finished, so reuse is left to its allocator.
    """

    def __init__(self) -> None:
        super().__init__()
        self._device = torch.cuda.current_device()

    def empty(
        self, stream: str, shape: tuple[int, ...], dtype: np.dtype, most_bytes: int
    ) -> np.ndarray:
        torch_dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        with torch.cuda.device(self._device):
            return torch.empty(shape, dtype=torch_dtype, device="cpu", pin_memory=True).numpy()


def can_pin(pin_memory: bool) -> bool:
    return pin_memory and torch.cuda.is_available()


def tensor_maker(pin_memory: bool) -> Callable[[Any], torch.Tensor]:
    """Returns a function that turns an array into a tensor, pinned if that is asked and works."""
    if not can_pin(pin_memory):
        return torch.from_numpy
    # A new thread starts on GPU 0, and pinning there would cost every rank a context on it.
    device = torch.cuda.current_device()

    def pinned(array: Any) -> torch.Tensor:
        # An array from PinnedOutputs gives its own tensor, for which pin_memory() does nothing.
        owner = array.base if isinstance(array, np.ndarray) else None
        if isinstance(owner, torch.Tensor) and owner.shape == array.shape:
            array = owner
        with torch.cuda.device(device):
            return torch.as_tensor(array, device="cpu").pin_memory()

    return pinned
