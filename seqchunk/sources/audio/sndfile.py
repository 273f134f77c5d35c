"""libsndfile, through soundfile: the reader of plain files, and the codec for the other readers."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import soundfile

from seqchunk.core.layout import RAW, RAW_CODINGS, SEEK, SEQUENTIAL, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import flac
from seqchunk.sources.audio.claims import audio_end, check_sphere
from seqchunk.sources.audio.decoder import (
    Decoder,
    Pieces,
    TooFewFrames,
    check_count,
    layout_of,
    truncated,
)
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob

PIECE = 2**16
_BYTE_ORDERS = dict.fromkeys(["WAV", "WAVEX", "RF64", "W64", "NIST"], "<")
_BYTE_ORDERS |= dict.fromkeys(["AIFF", "AU", "CAF"], ">")
_SEEKS_EXACTLY = (*RAW_CODINGS, "IMA_ADPCM", "MS_ADPCM")
_UNKNOWN_LENGTH = 2**62
_MOST_FRAMES_FROM_MEMORY = 2**22
_PACKED_ODDLY = ("PAF", "SDS")


class NotRecognised(Unreadable):
    pass


class _File(soundfile.SoundFile):
    # soundfile opens all files under one lock, so that reads of headers could not overlap, and a
    # fork could copy it held. It guards only the reason for a failure, which we do not use.
    _sf_error_lock: Any = nullcontext()
    position: Callable[[], int]
    """In bytes."""

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which changes what lossy formats give next.
        return False


def _open(file: Any) -> _File:
    try:
        return _File(file)
    except soundfile.LibsndfileError:
        raise NotRecognised("libsndfile cannot decode it: its header is damaged") from None


@contextmanager
def opened(blob: Blob, in_place: tuple[int, int] | None = None) -> Iterator[_File]:
    """With a descriptor where there is one, since each callback has to wait for the GIL."""
    copy = None
    descriptor, start = in_place or (blob.descriptor(), 0)
    if descriptor is not None:
        os.lseek(descriptor, start, os.SEEK_SET)
        with suppress(OSError):
            # libsndfile closes the descriptor when it fails, even if asked not to.
            copy = os.dup(descriptor)
    if descriptor is None or copy is None:
        with blob.file_for_callbacks() as callbacks, _open(callbacks) as file:
            file.position = callbacks.tell
            yield file
        return
    try:
        with _open(copy) as file:
            file.position = lambda: os.lseek(descriptor, 0, os.SEEK_CUR)
            yield file
    except (soundfile.LibsndfileError, Unreadable):
        # libsndfile takes a failed read for damage. If the disk is at fault, this read says so.
        os.read(descriptor, 1)
        raise


def decode_bytes(data: bytes, skip: int, out: np.ndarray) -> None:
    """Fills `out` from a small file that was put together in memory."""
    with _open(_in_memory(data)) as file:
        if file.channels != (*out.shape, 1)[1]:
            raise Unreadable("its number of channels changes midway: convert it to WAV or FLAC")
        if skip:
            file.read(out=np.empty((skip, *out.shape[1:]), out.dtype))
        check_count(len(file.read(out=out)), len(out))


def _in_memory(data: bytes) -> int | io.BytesIO:
    """A descriptor spares the callbacks, but only Linux has them for memory."""
    with suppress(AttributeError, OSError):
        descriptor = os.memfd_create("audio")
        with suppress(OSError):
            if os.pwrite(descriptor, data, 0) == len(data):
                return descriptor
        os.close(descriptor)
    return io.BytesIO(data)


class Sndfile(Decoder):
    def probe(self, blob: Blob, fast: bool) -> Header | None:
        end = audio_end(blob)
        with suppress(NotRecognised), opened(blob) as file:
            subtype, container = file.subtype, file.format
            if subtype in RAW_CODINGS and container in _BYTE_ORDERS:
                order = {"BIG": ">", "LITTLE": "<"}.get(file.endian, _BYTE_ORDERS[container])
                layout = layout_of(file.channels, file.samplerate, RAW, order + subtype)
                file.seek(0)
                offset = file.position()
                if container == "NIST":
                    check_sphere(blob, offset, layout)
                frames = file.frames if end is None else max(end - offset, 0) // layout.stored_bytes
                return Header(frames, layout, offset)
            plain = container not in _PACKED_ODDLY
            # 16 bits take half the memory, and scale to exactly the floats.
            coding = "<PCM_16" if plain and subtype == "PCM_16" else "<FLOAT"
            layout = layout_of(file.channels, file.samplerate, SEEK, coding)
            seeks = plain and subtype in _SEEKS_EXACTLY and not flac.starts_late(blob)
            if seeks and file.frames < _UNKNOWN_LENGTH:
                flac.check_end(blob, file.frames)
                _check_last_frame(blob, header := Header(file.frames, layout))
                return header
            frames = sum(map(len, _pieces(file, layout)))
            return Header(frames, replace(layout, access=SEQUENTIAL))
        return None

    def span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        # FLAC that is read from its start ends by its own count, so it can be read inside a tar.
        is_whole_flac = len(out) == header.frames and blob.read(0, 4) == b"fLaC"
        in_place = blob.in_local_file() if is_whole_flac else None
        is_part = not in_place and len(out) <= _MOST_FRAMES_FROM_MEMORY
        if is_part and (small := flac.span_as_a_file(blob, header.frames, start, len(out))):
            return decode_bytes(*small, out)
        with opened(blob, in_place) as file:
            if start:
                file.seek(start)
            check_count(len(file.read(out=out)), len(out))

    def pieces(self, blob: Blob, header: Header) -> Pieces:
        with opened(blob) as file:
            yield from _pieces(file, header.layout)


def _pieces(file: _File, layout: Layout) -> Pieces:
    """Always the same pieces, so that a file always decodes alike."""
    while len(piece := file.read(out=layout.empty(PIECE))):
        yield piece


def _check_last_frame(blob: Blob, header: Header) -> None:
    try:
        if header.frames:
            Sndfile().span(blob, header, header.frames - 1, header.layout.empty(1))
    except (soundfile.LibsndfileError, NotRecognised, TooFewFrames):
        raise truncated(
            f"its header claims {header.frames} frames, but the last cannot be decoded"
        ) from None
