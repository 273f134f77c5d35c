"""Executing extents: in the compiled core, or in its numpy twin where that was not built."""

import errno
import importlib
import logging
import math
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from seqchunk.core import twin
from seqchunk.core.extents import CHANGED, DONE, Extents, Locations, new_columns
from seqchunk.core.layout import BYTE_CODINGS, Layout
from seqchunk.errors import Unreadable

compiled: Any
try:
    compiled = importlib.import_module("seqchunk.core._compiled")
except ImportError:
    compiled = None

# In the order of c/core.h.
_CONVERSIONS = ("copy", "look up", "i2", "i3", "i4", "i8", "u2", "u4", "u8", "f8")
logger = logging.getLogger("seqchunk")


def core_name() -> str:
    return f"compiled ({compiled.INSTRUCTIONS})" if compiled else "numpy"


class Table:
    """Extents, ready to be executed."""

    def __init__(self, extents: Extents) -> None:
        self.extents, self.compiled = extents, None
        if not compiled:
            return
        layouts = tuple(_for_the_core(layout, extents.pad_value) for layout in extents.layouts)
        if None not in layouts:
            files = extents.files
            self.compiled = compiled.new_table(
                *(extents.columns, extents.status, files.paths, files.edges, files.sizes),
                *(files.times, layouts, tuple(extents.memories)),
            )

    def execute(self, first: int, stop: int, out: np.ndarray) -> int:
        """Executes these extents into `out`, in this thread. Gives the number that failed."""
        if self.compiled is None:
            return twin.execute(self.extents, first, stop, out)
        return compiled.execute(self.compiled, first, stop, out)


Part = tuple[Table, int, int, np.ndarray]
"""Some extents of a table, with their output."""


class Pool:
    """The core's threads, which need no GIL. Files stay open between their reads."""

    def __init__(self) -> None:
        self._pool = compiled.new_pool() if compiled else _warn_of_the_twin()

    def grow(self, threads: int) -> None:
        if self._pool:
            compiled.grow_pool(self._pool, threads)

    def start(self, parts: Sequence[Part]) -> "Fill":
        """The tables must be compiled ones. If the result is dropped, the work is cancelled."""
        given = tuple([(table.compiled, first, stop, out) for table, first, stop, out in parts])
        return Fill(compiled.start_job(self._pool, given))

    def close(self) -> None:
        if self._pool:
            compiled.close_pool(self._pool)
            compiled.close_idle_files()


class Fill:
    """Parts that the pool is executing."""

    def __init__(self, job: object) -> None:
        self._job = job
        self.failed: int | None = None

    def wait(self, seconds: float) -> bool:
        """Helps for about so long at most, and tells whether all is done."""
        self.failed = compiled.wait_for_job(self._job, seconds)
        return self.failed is not None


@cache
def _warn_of_the_twin() -> None:
    logger.warning(
        "seqchunk's compiled core was not built, so it reads several times slower. The batches "
        "are the same. Install a C compiler and Python's headers, then install seqchunk again."
    )


@lru_cache(1024)
def _for_the_core(layout: Layout, pad_value: float | str) -> tuple[Any, ...] | None:
    """A Layout of c/core.h, or None for the rare ones that are left to the twin."""
    name, stored = layout.coding[1:], layout.stored_dtype
    mean, channels, picks = layout.channel == "mean", 1, b""
    if layout.channel is not None:
        channels = layout.stored_shape[-1] if layout.stored_shape else 1
        picks = b"" if mean else np.array(layout.channel, np.int32).tobytes()
    if max(channels, len(picks) // 4) > compiled.MOST_CHANNELS or (mean and layout.dtype != "f4"):
        return None
    table = b""
    if name == "PCM_24":
        conversion, swaps = "i3", layout.coding[0] == ">"
    elif stored.newbyteorder("=") == layout.dtype:
        conversion, swaps = "copy", not stored.isnative
    elif stored.itemsize == 1:
        conversion, swaps = "look up", False
        as_numbers = np.arange(256, dtype=np.uint8).view(stored).astype(np.float32)
        table = (twin.byte_values(name) if name in BYTE_CODINGS else as_numbers).tobytes()
    else:
        conversion, swaps = stored.str[1:], not stored.isnative
    swap = stored.itemsize // 2 if stored.kind == "c" else stored.itemsize
    scale = 2.0 ** (1 - 8 * stored.itemsize) if layout.is_audio else 1.0
    with np.errstate(all="ignore"):
        pad = b"" if pad_value == "edge" else np.array(pad_value).astype(layout.dtype).tobytes()
    return (
        *(_CONVERSIONS.index(conversion), stored.itemsize, layout.dtype.itemsize),
        *(swap if swaps else 0, scale, table, math.prod(layout.stored_shape) // channels),
        *(channels, picks, mean, pad),
    )


def open_file(path: str | bytes) -> int:
    """A descriptor for reading. If the process has none left, the core closes its idle ones."""
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        if not compiled or error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
    compiled.close_idle_files()
    return os.open(path, os.O_RDONLY)


def convert(layout: Layout, stored: np.ndarray, out: np.ndarray) -> None:
    """Contiguous stored frames into those of a batch."""
    found = Locations(np.array([-1]), np.array([0]), np.array([0]), memories=[stored])
    read_span(found, layout, 0, out)


def read_span(found: Locations, layout: Layout, start: int, out: np.ndarray) -> None:
    """Fills `out`, which is contiguous, from the one raw item in `found`, or raises."""
    offset = found.offset + start * layout.stored_bytes
    columns = new_columns(1, file=found.file, memory=found.memory, offset=offset, frames=len(out))
    extents = Extents(columns, [layout], found.files, found.memories)
    if not Table(extents).execute(0, 1, out):
        return
    if (status := int(extents.status[0])) > DONE:
        raise OSError(status, os.strerror(status))
    if status == CHANGED:
        file = int(found.file[0])
        raise changed_file(int(found.files.sizes[file]), os.stat(found.files.path(file)).st_size)
    raise Unreadable(f"it ends before the {len(out)} frames from frame {start} on")


def changed_file(size_before: int, size: int) -> Unreadable:
    return Unreadable(
        f"the file has changed since its header was read (it had {size_before} bytes, and has "
        f"{size}). Open the corpus again once the data is final."
    )
