"""The sorts of file in which the cache keeps named arrays. Reading a damaged one raises."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

NamedArrays = dict[str, np.ndarray]
_CRC_BYTES = 4


class Archive(NamedTuple):
    suffix: str
    write: Callable[[IO[bytes], Mapping[str, Any]], None]
    read: Callable[[IO[bytes]], NamedArrays]


def _write_npz(file: IO[bytes], arrays: Mapping[str, Any]) -> None:
    np.savez(file, _count=len(arrays), **arrays)


def _read_npz(file: IO[bytes]) -> NamedArrays:
    with np.load(file) as saved:
        # A damaged directory can hide a member, so the first one counts them.
        if saved["_count"] != len(saved) - 1:
            raise ValueError("a member is missing")
        return {key: saved[key] for key in saved if key != "_count"}


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES, "little")


def _write_flat(file: IO[bytes], arrays: Mapping[str, Any]) -> None:
    """Writes a CRC, a line that lists the arrays, and then their bytes."""
    listing = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    contents = [array.tobytes() for array in arrays.values()]
    data = b"".join([json.dumps(listing).encode(), b"\n", *contents])
    file.write(_crc(data) + data)


def _read_flat(file: IO[bytes]) -> NamedArrays:
    stated_crc = file.read(_CRC_BYTES)
    data = file.read()
    if _crc(data) != stated_crc:
        raise ValueError("the CRC differs")
    position = data.index(b"\n") + 1
    arrays = {}
    for name, dtype, shape in json.loads(data[:position]):
        # A copy is aligned.
        array = np.frombuffer(data, dtype, math.prod(shape), position).copy()
        arrays[name] = array.reshape(shape)
        position += array.nbytes
    return arrays


NPZ = Archive(".npz", _write_npz, _read_npz)
"""It takes any arrays, and never holds a second copy of them all."""
FLAT = Archive(".flat", _write_flat, _read_flat)
"""It takes arrays of numbers. For small ones it is many times faster."""
