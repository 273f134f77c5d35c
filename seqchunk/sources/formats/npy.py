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
from seqchunk.sources.formats.base import Format, Header, check_size, read_by_column, split_shape
from seqchunk.storage.blob import Blob

# This is a little more than numpy accepts. A damaged header can claim 4 GiB.
_LONGEST_HEADER = 2**14
# numpy parses a header with `ast`, which in Python 3.11 can fail if two threads are in it.
_parser_lock = PerProcess(threading.Lock)


class Npy(Format):
    """An array whose frames lie along `time_axis`. Fortran's order is C's with axes reversed."""

    def __init__(self, time_axis: int = 0) -> None:
        self._time_axis = time_axis

    @property
    def cache_key(self) -> str:
        return f"Npy {self._time_axis}"

    def probe(self, entry: str, blob: Blob) -> Header:
        shape, is_fortran, dtype, offset = _read_header(blob)
        axis, frame_shape = split_shape(shape, self._time_axis)
        if is_fortran:
            is_raw = axis == len(shape) - 1 and len(frame_shape) <= 1
        else:
            is_raw = math.prod(shape[:axis]) == 1
        layout = Layout.of_array(dtype, frame_shape, RAW if is_raw else SEEK)
        check_size(offset + math.prod(shape) * dtype.itemsize, blob.size)
        return Header(shape[axis], layout, offset)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        shape, is_fortran, _, _ = _read_header(blob)
        axis, _ = split_shape(shape, self._time_axis)
        as_stored = np.moveaxis(out, 0, axis)
        if is_fortran:
            as_stored = as_stored.T
            axis = len(shape) - 1 - axis
        # The span is one run of numbers for each index of the axes before the time axis.
        run_count = math.prod(as_stored.shape[:axis])
        per_frame = math.prod(as_stored.shape[axis + 1 :])
        runs = np.empty((run_count, len(out) * per_frame), out.dtype)
        read_by_column(blob, header.offset, header.frames * per_frame, start * per_frame, runs)
        as_stored[...] = runs.reshape(as_stored.shape)


def _read_header(blob: Blob) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """Returns the shape, whether the order is Fortran's, the type, and where the numbers start."""
    with io.BytesIO(blob.read(0, _LONGEST_HEADER)) as file:
        try:
            if npy_format.read_magic(file) == (1, 0):
                parse = npy_format.read_array_header_1_0
            else:
                parse = npy_format.read_array_header_2_0
            with _parser_lock.get():
                shape, is_fortran, dtype = parse(file)
        except (ValueError, TypeError, SyntaxError, TokenError, MemoryError) as error:
            raise Unreadable(f"it is no npy file ({str(error)[:200]})") from error
        if min(shape, default=0) < 0:
            raise Unreadable(f"its header is damaged: it gives the shape {shape}")
        return shape or (1,), is_fortran, dtype, file.tell()
