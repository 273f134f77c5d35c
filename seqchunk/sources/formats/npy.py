"""numpy's .npy files. Nothing is unpickled, and nothing is mapped into memory."""

import io
import math
import threading
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from seqchunk._util.forks import PerProcess
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Format, Header, check_size, read_columns
from seqchunk.storage.blob import Blob

# A little more than numpy accepts. A damaged header can claim 4 GiB.
_LONGEST_HEADER = 2**14
# numpy parses a header with `ast`, which in Python 3.11 can fail if two threads are in it.
_parsing = PerProcess(threading.Lock)


class Npy(Format):
    def __init__(self, time_axis: int = 0) -> None:
        self._time_axis = time_axis

    @property
    def cache_key(self) -> str:
        return f"Npy {self._time_axis}"

    def probe(self, entry: str, blob: Blob) -> Header:
        shape, is_fortran, dtype, offset = _read_header(blob)
        axis = self._axis_of(shape)
        frame = shape[:axis] + shape[axis + 1 :]
        # Fortran's order is C's with the axes reversed.
        is_raw = axis == len(shape) - 1 <= 1 if is_fortran else math.prod(shape[:axis]) == 1
        layout = Layout.of_array(dtype, frame, RAW if is_raw else SEEK)
        check_size(offset + math.prod(shape) * dtype.itemsize, blob.size)
        return Header(shape[axis], layout, offset)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        shape, is_fortran, _, _ = _read_header(blob)
        axis = self._axis_of(shape)
        stored = np.moveaxis(out, 0, axis)
        if is_fortran:
            stored, axis = stored.T, len(shape) - 1 - axis
        before, after = math.prod(stored.shape[:axis]), math.prod(stored.shape[axis + 1 :])
        runs = np.empty((before, len(out) * after), out.dtype)
        read_columns(blob, header.offset, header.frames * after, start * after, runs)
        stored[...] = runs.reshape(stored.shape)

    def _axis_of(self, shape: tuple[int, ...]) -> int:
        if not -len(shape) <= self._time_axis < len(shape):
            raise Unreadable(f"time_axis is {self._time_axis}, but its shape is {shape}")
        return self._time_axis % len(shape)


def _read_header(blob: Blob) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether the order is Fortran's, the type, and where the numbers start."""
    with io.BytesIO(blob.read(0, _LONGEST_HEADER)) as file:
        try:
            old = npy_format.read_magic(file) == (1, 0)
            read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
            with _parsing.get():
                shape, is_fortran, dtype = read(file)
        except (ValueError, TypeError, SyntaxError, TokenError, MemoryError) as error:
            raise Unreadable(f"it is no npy file ({str(error)[:200]})") from error
        if min(shape, default=0) < 0:
            raise Unreadable(f"its header is damaged: it gives the shape {shape}")
        return shape or (1,), is_fortran, dtype, file.tell()
