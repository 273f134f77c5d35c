"""Binary Kaldi archives, through entries such as `feats.ark:17[0:99,0:12]`."""

import re
import struct
from typing import NamedTuple

import numpy as np

from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.sound import Sound
from seqchunk.sources.formats.base import Format, Header, check_size, read_columns
from seqchunk.storage.blob import Blob

ENTRY = re.compile(r"(.*?)(?::(\d{1,18}))?(?:\[([\d: ]{0,40})(?:,([\d: ]{0,40}))?\])?")
_PLAIN = {b"FM": "<f4", b"DM": "<f8", b"FV": "<f4", b"DV": "<f8"}
_COMPRESSED = {b"CM": "u1", b"CM2": "<u2", b"CM3": "u1"}
# Each number of an integer vector comes after a byte that gives its size.
_SIZED_INT = np.dtype([("size", "u1"), ("value", "<i4")])
# Kaldi lets a row range overshoot this much, since segments are rounded to frames.
_OVERSHOOT = 3


class _Matrix(NamedTuple):
    token: bytes
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int
    low: float = 0
    spread: float = 0

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * (*self.shape, 1)[1]


class KaldiArk(Format):
    def __init__(self, seek: str | None = None) -> None:
        self._sound = Sound(seek)

    @property
    def cache_key(self) -> str:
        return f"KaldiArk {self._sound.cache_key}"

    def file_of(self, entry: str) -> str:
        return _parts(entry)[0]

    def probe(self, entry: str, blob: Blob) -> Header:
        if audio := _audio_bytes(entry, blob):
            header = self._sound.probe(entry, _part(blob, audio))
            return header._replace(offset=audio.start + header.offset)
        matrix, rows, columns = _locate(entry, blob)
        end = matrix.offset + matrix.shape[0] * matrix.row_bytes
        check_size(end, blob.size)
        # Posteriors and nested vectors start like an integer vector, but have more numbers.
        if not matrix.token and blob.read(end, 1) == b"\4":
            raise Unreadable("it holds posteriors or nested vectors: store one vector or matrix")
        raw = matrix.token in _PLAIN and len(columns) == (*matrix.shape, 1)[1]
        dtype = np.dtype(_PLAIN.get(matrix.token, "<f4" if matrix.token else "<i4"))
        layout = Layout.of_array(
            dtype, (len(columns),) * len(matrix.shape[1:]), RAW if raw else SEEK
        )
        return Header(len(rows), layout, matrix.offset + rows.start * matrix.row_bytes)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        if header.layout.is_audio and (audio := _audio_bytes(entry, blob)):
            header = header._replace(offset=header.offset - audio.start)
            return self._sound.decode(entry, _part(blob, audio), header, start, out)
        matrix, rows, columns = _locate(entry, blob)
        start += rows.start
        if matrix.token == b"CM":
            frames = _by_quartiles(blob, matrix, start, len(out))
        else:
            frames = np.empty((len(out), *matrix.shape[1:]), matrix.dtype)
            blob.read_into(frames, matrix.offset + start * matrix.row_bytes)
            if matrix.token in _COMPRESSED:
                frames = _scaled(frames, matrix)
            elif not matrix.token:
                frames = frames["value"]
        out[...] = frames[:, columns.start : columns.stop] if frames.ndim == 2 else frames


def _parts(entry: str) -> tuple[str, ...]:
    match = ENTRY.fullmatch(entry)
    return match.groups("") if match else (entry, "", "", "")


def _audio_bytes(entry: str, blob: Blob) -> range | None:
    """Kaldi stores a WAV file as it is. ESPnet stores any audio file after AUDIO and its size."""
    _, offset, rows, columns = _parts(entry)
    start = int(offset or 0)
    head = blob.read(start, 16).ljust(16, b"\0")
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little") + 8
    elif head.startswith(b"AUDIO") and head[5] <= 8:
        start, size = start + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    else:
        return None
    if rows or columns:
        raise Unreadable("it is audio, which takes no [range]: use `segments` or `channel`")
    check_size(start + size, blob.size)
    return range(start, start + size)


def _part(blob: Blob, audio: range) -> Blob:
    return blob.part(audio.start, len(audio), f"{blob.name}:{audio.start}")


def _locate(entry: str, blob: Blob) -> tuple[_Matrix, range, range]:
    _, offset, rows, columns = _parts(entry)
    matrix = _read_header(blob, int(offset or 0))
    if min(matrix.shape) < 0:
        raise Unreadable(f"its header is damaged: it gives the shape {matrix.shape}")
    height, width = (*matrix.shape, 1)[:2]
    return matrix, _range(rows, height, _OVERSHOOT), _range(columns, width, 0)


def _range(text: str, size: int, overshoot: int) -> range:
    """Kaldi's ranges include their end."""
    if text.strip() in ("", ":"):
        return range(size)
    first, _, last = text.replace(" ", "").partition(":")
    numbers = first.isdecimal() and last.isdecimal()
    if not (numbers and int(first) <= min(int(last), size - 1) and int(last) < size + overshoot):
        raise Unreadable(f"the range [{text}] does not lie within 0:{size - 1}")
    return range(int(first), min(int(last) + 1, size))


def _read_header(blob: Blob, position: int) -> _Matrix:
    head = blob.read(position, 32).ljust(32, b"\xff")
    token = head[2:].partition(b" ")[0] if head.startswith(b"\0B") else None
    if head.startswith(b"\0B\4"):
        return _Matrix(b"", _SIZED_INT, struct.unpack_from("<i", head, 3), position + 7)
    if token in _PLAIN:
        shape = struct.unpack_from("<xixi" if token.endswith(b"M") else "<xi", head, 5)
        return _Matrix(token, np.dtype(_PLAIN[token]), shape, position + 5 + 5 * len(shape))
    if token in _COMPRESSED:
        low, spread, rows, columns = struct.unpack_from("<ffii", head, len(token) + 3)
        offset = position + len(token) + 19 + 8 * columns * (token == b"CM")
        return _Matrix(token, np.dtype(_COMPRESSED[token]), (rows, columns), offset, low, spread)
    raise Unreadable(
        f"byte {position} starts no binary Kaldi matrix or vector. Check the offset; rewrite a "
        "text archive with copy-feats."
    )


def _scaled(codes: np.ndarray, matrix: _Matrix) -> np.ndarray:
    step = np.float32(matrix.spread / np.iinfo(codes.dtype).max)
    return np.float32(matrix.low) + codes.astype(np.float32) * step


def _by_quartiles(blob: Blob, matrix: _Matrix, start: int, count: int) -> np.ndarray:
    """Each column's bytes 0, 64, 192 and 255 stand for four stored values, with lines between."""
    rows, columns = matrix.shape
    marks = np.empty((columns, 4), "<u2")
    blob.read_into(marks, matrix.offset - marks.nbytes)
    codes = np.empty((columns, count), np.uint8)
    read_columns(blob, matrix.offset, rows, start, codes)
    knots, byte = np.array([0, 64, 192, 255]), np.arange(256)
    part = np.searchsorted(knots[1:], byte)
    along = ((byte - knots[part]) / np.diff(knots)[part]).astype(np.float32)
    points = _scaled(marks, matrix)
    table = points[:, part] + np.diff(points)[:, part] * along
    return np.take_along_axis(table, codes, axis=1).T
