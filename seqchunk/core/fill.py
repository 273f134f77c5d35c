"""Executes extents in the compiled core, or in its numpy twin where that was not built."""

import errno
import importlib
import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from seqchunk.core import twin
from seqchunk.core.decodes import Decodes
from seqchunk.core.extents import CHANGED, DECLINED, DONE, Extents, Locations, new_columns
from seqchunk.core.layout import BYTE_CODINGS, Layout
from seqchunk.errors import Unreadable

compiled: Any
try:
    compiled = importlib.import_module("seqchunk.core._compiled")
except ImportError:
    compiled = None

# These are in the order of c/core.h.
_CONVERSIONS = ("copy", "look up", "i2", "i3", "i4", "i8", "u2", "u4", "u8", "f8")
_this_thread = threading.local()
_SECONDS_OF_A_WAIT = 0.1
logger = logging.getLogger("seqchunk")


def core_name() -> str:
    return f"compiled ({compiled.INSTRUCTIONS})" if compiled else "numpy"


class Executable:
    """A table that is ready to be executed. `compiled` is None if that is left to the twin."""

    def __init__(self, table: Extents | Decodes) -> None:
        self.table = table
        self.compiled = _compile(table) if compiled else None

    def execute(self, first: int, stop: int, out: np.ndarray) -> int:
        """Executes these rows into `out`, and returns the number that failed.

        This thread does the work, but for the decodes within `CoreThreads.run_load`.
        """
        start_load = getattr(_this_thread, "start_load", None)
        if self.compiled is not None and start_load and isinstance(self.table, Decodes):
            work = start_load((self, first, stop, out))
            while not work.wait(_SECONDS_OF_A_WAIT, helps=False):
                pass
            return work.failed
        if self.compiled is not None:
            return compiled.execute(self.compiled, first, stop, out)
        if isinstance(self.table, Extents):
            return twin.execute(self.table, first, stop, out)
        self.table.status[first:stop] = DECLINED
        return stop - first


def _compile(table: Extents | Decodes) -> object | None:
    pad_value: float | str = 0
    of_decodes = []
    if isinstance(table, Extents):
        pad_value = table.pad_value
    else:
        memory_starts = np.array(table.memory_starts, np.int64)
        of_decodes.append((memory_starts, table.details, tuple(table.filters)))
    layouts = tuple(_for_the_core(layout, pad_value) for layout in table.layouts)
    if None in layouts:
        return None
    files = table.files
    return compiled.new_table(
        table.columns,
        table.status,
        files.paths,
        files.edges,
        files.sizes,
        files.times,
        layouts,
        tuple(table.memories),
        *of_decodes,
    )


ExtentRange = tuple[Executable, int, int, np.ndarray]
"""Some rows of a table, from a first to a stop, and the array that they fill."""


class CoreThreads:
    """The core's threads, which need no GIL. Files stay open between their reads."""

    def __init__(self) -> None:
        self._pool = None
        if compiled:
            self._pool = compiled.new_pool()
        else:
            _warn_of_the_twin()

    def grow(self, threads: int) -> None:
        if self._pool:
            compiled.grow_pool(self._pool, threads)

    def start(self, ranges: Sequence[ExtentRange], loads_needed: int = 0) -> "Work":
        """Starts to fill batches, once the loads with numbers below `loads_needed` have ended.

        The tables are compiled ones. If the result is dropped, the work is cancelled.
        """
        return self._start(ranges, is_load=False, loads_before=loads_needed)

    def start_load(self, rows: ExtentRange, number: int) -> "Work":
        """Starts to bring frames into a buffer. Loads with lower numbers go first."""
        return self._start([rows], is_load=True, loads_before=number)

    def run_load(self, load: Callable[[], None], number: int) -> None:
        """Runs a load that needs Python in this thread, but its decodes in the core's threads.

        Dozens of threads may be fetching. If each decoded too, they would crowd out the trainer.
        """
        _this_thread.start_load = partial(self.start_load, number=number)
        try:
            load()
        finally:
            _this_thread.start_load = None

    def _start(self, ranges: Sequence[ExtentRange], is_load: bool, loads_before: int) -> "Work":
        parts = tuple((table.compiled, first, stop, out) for table, first, stop, out in ranges)
        return Work(compiled.start_job(self._pool, parts, is_load, loads_before))

    def close(self) -> None:
        if self._pool:
            compiled.close_pool(self._pool)
            compiled.close_idle_files()


class Work:
    """A fill or a load that the core's threads are doing."""

    def __init__(self, job: object) -> None:
        self._job = job
        self.failed: int | None = None
        """The number of extents that failed, once all are done."""

    def wait(self, seconds: float, helps: bool = True) -> bool:
        """Waits or helps for about so long at most, and tells whether all is done."""
        if self.failed is None:
            failed = compiled.wait_for_job(self._job, seconds, helps)
            if failed is not None:  # None must not undo the end that another thread has seen.
                self.failed = failed
        return self.failed is not None


@cache
def _warn_of_the_twin() -> None:
    logger.warning(
        "seqchunk's compiled core was not built, so it reads several times slower. "
        "Install a C compiler and Python's headers, then install seqchunk again."
    )


@lru_cache(1024)
def _for_the_core(layout: Layout, pad_value: float | str) -> tuple[object, ...] | None:
    """Describes a layout to the core, or returns None for the rare ones left to the twin."""
    stored = layout.stored_dtype
    takes_mean = layout.channel == "mean"
    channels = 1
    picks = np.zeros(0, np.int32)
    if layout.channel is not None and layout.stored_shape:
        channels = layout.stored_shape[-1]
    if layout.channel is not None and not takes_mean:
        picks = np.array(layout.channel, np.int32)
    if max(channels, picks.size) > compiled.MOST_CHANNELS or (takes_mean and layout.dtype != "f4"):
        return None
    conversion, swaps_bytes = _conversion_of(layout)
    number_bytes = stored.itemsize // 2 if stored.kind == "c" else stored.itemsize
    pad = b""
    if pad_value != "edge":
        with np.errstate(all="ignore"):
            pad = np.array(pad_value).astype(layout.dtype).tobytes()
    # These are the fields of a `Layout` of c/core.h, in the order that `parse_layout` takes them.
    fields = {
        "conversion": _CONVERSIONS.index(conversion),
        "stored_size": stored.itemsize,
        "size": layout.dtype.itemsize,
        "swap": number_bytes if swaps_bytes else 0,  # the bytes whose order is reversed
        "scale": 2.0 ** (1 - 8 * stored.itemsize) if layout.is_audio else 1.0,
        "look_up": _value_of_each_byte(layout).tobytes() if conversion == "look up" else b"",
        "groups": math.prod(layout.stored_shape) // channels,  # of channels, in a frame
        "channels": channels,
        "picks": picks.tobytes(),
        "mean": takes_mean,
        "pad": pad,
    }
    return tuple(fields.values())


def _conversion_of(layout: Layout) -> tuple[str, bool]:
    """Returns one of `_CONVERSIONS`, and whether the bytes of each number must be reversed."""
    stored = layout.stored_dtype
    if layout.coding[1:] == "PCM_24":
        return "i3", layout.coding[0] == ">"
    if stored.newbyteorder("=") == layout.dtype:
        return "copy", not stored.isnative
    if stored.itemsize == 1:
        return "look up", False
    return stored.str[1:], not stored.isnative


def _value_of_each_byte(layout: Layout) -> np.ndarray:
    name = layout.coding[1:]
    if name in BYTE_CODINGS:
        return twin.byte_values(name)
    return np.arange(256, dtype=np.uint8).view(layout.stored_dtype).astype(np.float32)


def open_file(path: str | bytes) -> int:
    """Opens a descriptor for reading. If the process has none left, the core closes idle ones."""
    try:
        return os.open(path, os.O_RDONLY)
    except OSError as error:
        if not compiled or error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
    compiled.close_idle_files()
    return os.open(path, os.O_RDONLY)


def read_span(locations: Locations, layout: Layout, start: int, out: np.ndarray) -> None:
    """Fills `out`, which is contiguous, from the one raw item in `locations`, or raises."""
    offset = locations.offset + start * layout.stored_bytes
    columns = new_columns(
        1, file=locations.file, memory=locations.memory, offset=offset, frames=len(out)
    )
    extents = Extents(columns, [layout], locations.files, locations.memories)
    if not Executable(extents).execute(0, 1, out):
        return
    status = int(extents.status[0])
    file = int(locations.file[0])
    if status > DONE:
        raise OSError(status, os.strerror(status), os.fsdecode(locations.files.path(file)))
    if status == CHANGED:
        size = os.stat(locations.files.path(file)).st_size
        raise changed_file(int(locations.files.sizes[file]), size)
    raise Unreadable(f"it ends before the {len(out)} frames from frame {start} on")


def changed_file(size_before: int, size: int) -> Unreadable:
    return Unreadable(
        f"the file has changed since its header was read (it had {size_before} bytes, and has "
        f"{size}). Open the corpus again once the data is final."
    )
