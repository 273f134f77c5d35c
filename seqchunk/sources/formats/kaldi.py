"""Binary Kaldi archives, through entries such as `feats.ark:17[0:99,0:12]`."""

import re
import struct
from typing import NamedTuple

import numpy as np

from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.sound import Sound
from seqchunk.sources.formats.base import Format, Header, check_size, read_by_column, split_shape
from seqchunk.storage.blob import Blob

# The groups are the path, the offset, the range of rows and the range of columns.
_ENTRY = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[([\d: ]{0,40})(?:,([\d: ]{0,40}))?\])?")
# Kaldi lets a row range overshoot this much, since segments are rounded to frames.
_OVERSHOOT = 3

# An object starts with this mark, a token that names its type, and a space.
_BINARY = b"\0B"
_PLAIN_TYPES = {b"FM": "<f4", b"DM": "<f8", b"FV": "<f4", b"DV": "<f8"}
_COMPRESSED_TYPES = {b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
_BY_QUARTILES = b"CM"
_INTEGER_VECTOR = b""  # it has no token
# An integer comes after a byte that gives its size.
_SIZE_OF_INT = b"\4"
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
# A compressed matrix gives its lowest value, its range of values, its rows and its columns.
_COMPRESSED_HEADER = struct.Struct("<ffii")
# In a matrix by quartiles, these codes stand for four 16-bit values that each column stores.
_QUARTILE_CODES = np.array([0, 64, 192, 255])
_QUARTILE_BYTES = 8


class _Matrix(NamedTuple):
    """The header of a matrix or a vector."""

    token: bytes
    dtype: np.dtype
    """The type of the stored numbers."""
    shape: tuple[int, ...]
    offset: int
    """The byte at which the numbers start."""
    lowest: float = 0
    spread: float = 0

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) == 2 else 1

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * self.width


class KaldiArk(Format):
    """Matrices, vectors and audio files inside an archive."""

    def __init__(self, seek: str | None = None, time_axis: int = 0) -> None:
        self._sound = Sound(seek)
        self._time_axis = time_axis

    @property
    def cache_key(self) -> str:
        return f"KaldiArk {self._time_axis} {self._sound.cache_key}"

    def file_of(self, entry: str) -> str:
        return _split_entry(entry)[0]

    def probe(self, entry: str, blob: Blob) -> Header:
        if audio := _audio_bytes(entry, blob):
            if self._time_axis:
                raise Unreadable("it is audio, which takes no time_axis: remove that key")
            header = self._sound.probe(entry, _audio_blob(blob, audio))
            return header._replace(offset=audio.start + header.offset)
        matrix, rows, columns = _locate(entry, blob)
        end = matrix.offset + matrix.shape[0] * matrix.row_bytes
        check_size(end, blob.size)
        if matrix.token == _INTEGER_VECTOR:
            # Posteriors and nested vectors start like an integer vector, but have more numbers.
            if blob.read(end, 1) == _SIZE_OF_INT:
                raise Unreadable(
                    "it holds posteriors or nested vectors: store one vector or matrix"
                )
            dtype = "<i4"
        else:
            dtype = _PLAIN_TYPES.get(matrix.token, "<f4")
        shape = (len(rows), len(columns))[: len(matrix.shape)]
        axis, frame_shape = split_shape(shape, self._time_axis)
        is_raw = matrix.token in _PLAIN_TYPES and len(columns) == matrix.width and not axis
        layout = Layout.of_array(np.dtype(dtype), frame_shape, RAW if is_raw else SEEK)
        return Header(shape[axis], layout, matrix.offset + rows.start * matrix.row_bytes)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        if header.layout.is_audio and (audio := _audio_bytes(entry, blob)):
            header = header._replace(offset=header.offset - audio.start)
            self._sound.decode(entry, _audio_blob(blob, audio), header, start, out)
            return
        matrix, rows, columns = _locate(entry, blob)
        if self._time_axis % len(matrix.shape):
            first = columns.start + start
            out[...] = _read_rows(blob, matrix, rows.start, len(rows)).T[first : first + len(out)]
            return
        frames = _read_rows(blob, matrix, rows.start + start, len(out))
        if frames.ndim == 2:
            frames = frames[:, columns.start : columns.stop]
        out[...] = frames


def _split_entry(entry: str) -> tuple[str, ...]:
    """Returns the path, offset, rows and columns as written. What is left out is empty."""
    match = _ENTRY.fullmatch(entry)
    return match.groups("") if match else (entry, "", "", "")


def _audio_bytes(entry: str, blob: Blob) -> range | None:
    """Returns the bytes of the audio file that an entry points to, if it does point to one."""
    _, offset, rows, columns = _split_entry(entry)
    start = int(offset or 0)
    head = blob.read(start, 16).ljust(16, b"\0")
    if head.startswith(b"RIFF"):
        # Kaldi stores a WAV file as it is.
        size = int.from_bytes(head[4:8], "little") + 8
    elif head.startswith(b"AUDIO") and head[5] <= 8:
        # ESPnet stores any audio file after AUDIO, the width of its size, and its size.
        size_end = 6 + head[5]
        size = int.from_bytes(head[6:size_end], "little")
        start += size_end
    else:
        return None
    if rows or columns:
        raise Unreadable("it is audio, which takes no [range]: use `segments` or `channel`")
    check_size(start + size, blob.size)
    return range(start, start + size)


def _audio_blob(blob: Blob, audio: range) -> Blob:
    return blob.subrange(audio.start, len(audio), f"{blob.name}:{audio.start}")


def _locate(entry: str, blob: Blob) -> tuple[_Matrix, range, range]:
    """Returns the matrix that an entry points to, and the rows and columns that it asks for."""
    _, offset, rows, columns = _split_entry(entry)
    matrix = _read_header(blob, int(offset or 0))
    if min(matrix.shape) < 0:
        raise Unreadable(f"its header is damaged: it gives the shape {matrix.shape}")
    row_range = _parse_range(rows, matrix.shape[0], _OVERSHOOT)
    column_range = _parse_range(columns, matrix.width, 0)
    return matrix, row_range, column_range


def _parse_range(text: str, size: int, overshoot: int) -> range:
    """Parses a range of Kaldi's, which includes its end."""
    if text.strip() in ("", ":"):
        return range(size)
    first_text, _, last_text = text.replace(" ", "").partition(":")
    if first_text.isdecimal() and last_text.isdecimal():
        first = int(first_text)
        last = int(last_text)
        if first <= last < size + overshoot and first < size:
            return range(first, min(last + 1, size))
    raise Unreadable(f"the range [{text}] does not lie within 0:{size - 1}")


def _read_header(blob: Blob, position: int) -> _Matrix:
    head = blob.read(position, 32).ljust(32, b"\xff")
    if head.startswith(_BINARY + _SIZE_OF_INT):
        shape = struct.unpack_from("<xi", head, len(_BINARY))
        offset = position + len(_BINARY) + _SIZED_INT.itemsize
        return _Matrix(_INTEGER_VECTOR, _SIZED_INT, shape, offset)
    if head.startswith(_BINARY):
        token = head[len(_BINARY) :].partition(b" ")[0]
        after_token = len(_BINARY) + len(token) + 1
        if token in _PLAIN_TYPES:
            sizes = "<xixi" if token.endswith(b"M") else "<xi"
            shape = struct.unpack_from(sizes, head, after_token)
            offset = position + after_token + struct.calcsize(sizes)
            return _Matrix(token, np.dtype(_PLAIN_TYPES[token]), shape, offset)
        if token in _COMPRESSED_TYPES:
            lowest, spread, rows, columns = _COMPRESSED_HEADER.unpack_from(head, after_token)
            offset = position + after_token + _COMPRESSED_HEADER.size
            if token == _BY_QUARTILES:
                offset += columns * _QUARTILE_BYTES
            dtype = np.dtype(_COMPRESSED_TYPES[token])
            return _Matrix(token, dtype, (rows, columns), offset, lowest, spread)
    raise Unreadable(
        f"byte {position} starts no binary Kaldi matrix or vector. Check the offset; rewrite a "
        "text archive with copy-feats."
    )


def _read_rows(blob: Blob, matrix: _Matrix, start: int, count: int) -> np.ndarray:
    if matrix.token == _BY_QUARTILES:
        return _read_by_quartiles(blob, matrix, start, count)
    stored = np.empty((count, *matrix.shape[1:]), matrix.dtype)
    blob.read_into(stored, matrix.offset + start * matrix.row_bytes)
    if matrix.token in _COMPRESSED_TYPES:
        return _scaled(stored, matrix)
    if matrix.token == _INTEGER_VECTOR:
        return stored["value"]
    return stored


def _scaled(codes: np.ndarray, matrix: _Matrix) -> np.ndarray:
    """Spreads unsigned codes evenly over the matrix's range of values."""
    step = np.float32(matrix.spread / np.iinfo(codes.dtype).max)
    return np.float32(matrix.lowest) + codes.astype(np.float32) * step


def _read_by_quartiles(blob: Blob, matrix: _Matrix, start: int, count: int) -> np.ndarray:
    """Reads a matrix that is stored by column, whose codes lie on lines between four values."""
    rows, columns = matrix.shape
    stored_quartiles = np.empty((columns, len(_QUARTILE_CODES)), "<u2")
    blob.read_into(stored_quartiles, matrix.offset - stored_quartiles.nbytes)
    quartiles = _scaled(stored_quartiles, matrix)
    codes = np.empty((columns, count), np.uint8)
    read_by_column(blob, matrix.offset, rows, start, codes)

    every_code = np.arange(256)
    line = np.searchsorted(_QUARTILE_CODES[1:], every_code)
    along_line = (every_code - _QUARTILE_CODES[line]) / np.diff(_QUARTILE_CODES)[line]
    rise = np.diff(quartiles)[:, line] * along_line.astype(np.float32)
    value_of_code = quartiles[:, line] + rise
    return np.take_along_axis(value_of_code, codes, axis=1).T
