"""libsndfile, through soundfile: the reader of plain files, and the codec for the other readers."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import soundfile

from seqchunk.core.decodes import CODEC, COUNT, FLAC, MOST_FRAMES, Decodes
from seqchunk.core.layout import RAW, RAW_CODINGS, SEEK, SEQUENTIAL, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import flac
from seqchunk.sources.audio.claims import audio_end, check_sphere
from seqchunk.sources.audio.decoder import Blocks, Decoder, TooFewFrames, audio_layout, check_count
from seqchunk.sources.audio.in_core import DamagedFlac, decode_in_core, table_for
from seqchunk.sources.formats.base import Header, truncated
from seqchunk.storage.blob import Blob, LocalFile

_FRAMES_IN_A_BLOCK = 2**16
# These containers hold frames one after another, in this byte order unless they state another.
_USUAL_BYTE_ORDERS = {
    **dict.fromkeys(["WAV", "WAVEX", "RF64", "W64", "NIST"], "<"),
    **dict.fromkeys(["AIFF", "AU", "CAF"], ">"),
}
_STATED_BYTE_ORDERS = {"BIG": ">", "LITTLE": "<"}
_ODDLY_PACKED_CONTAINERS = ("PAF", "SDS")
_EXACTLY_SEEKING_SUBTYPES = (*RAW_CODINGS, "IMA_ADPCM", "MS_ADPCM")
_UNKNOWN_LENGTH = 2**62


class _NotRecognised(Unreadable):
    """libsndfile could not open a file."""


class _SoundFile(soundfile.SoundFile):
    """A file that opens without soundfile's lock, and that never seeks unasked."""

    # soundfile opens all files under one lock, so that reads of headers could not overlap, and a
    # fork could copy it held. It guards only the reason for a failure, which we do not use. There
    # is no public way around it.
    _sf_error_lock: Any = nullcontext()
    byte_position: Callable[[], int]

    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which changes what lossy formats give next.
        return False


def _open(file: int | io.IOBase) -> _SoundFile:
    try:
        return _SoundFile(file)
    except soundfile.LibsndfileError:
        raise _NotRecognised("libsndfile cannot decode it: its header is damaged") from None


@contextmanager
def _open_blob(blob: Blob) -> Iterator[_SoundFile]:
    """Opens a blob by a descriptor if it is a whole file, since each callback waits for the GIL."""
    duplicate = None
    if isinstance(blob, LocalFile):
        descriptor = blob.descriptor()
        os.lseek(descriptor, 0, os.SEEK_SET)
        with suppress(OSError):
            # libsndfile closes the descriptor when it fails, even if asked not to.
            duplicate = os.dup(descriptor)
    if duplicate is None:
        with blob.file_for_callbacks() as callbacks, _open(callbacks) as file:
            file.byte_position = callbacks.tell
            yield file
        return
    try:
        with _open(duplicate) as file:
            file.byte_position = lambda: os.lseek(descriptor, 0, os.SEEK_CUR)
            yield file
    except (soundfile.LibsndfileError, Unreadable):
        # libsndfile takes a failed read for damage. If the disk is at fault, this read says so.
        os.read(descriptor, 1)
        raise


def decode_bytes(data: bytes, skip: int, out: np.ndarray) -> None:
    """Fills `out` with the frames after the first `skip` of a small file in memory."""
    channels = out.shape[1] if out.ndim > 1 else 1
    with _open(_in_memory(data)) as file:
        if file.channels != channels:
            raise Unreadable("its number of channels changes midway: convert it to WAV or FLAC")
        if skip:
            file.read(out=np.empty((skip, *out.shape[1:]), out.dtype))
        check_count(len(file.read(out=out)), len(out))


def _in_memory(data: bytes) -> int | io.BytesIO:
    """Returns a file of these bytes. A descriptor spares the callbacks, but only Linux has one."""
    with suppress(AttributeError, OSError):
        descriptor = os.memfd_create("audio")
        with suppress(OSError):
            if os.pwrite(descriptor, data, 0) == len(data):
                return descriptor
        os.close(descriptor)
    return io.BytesIO(data)


class Sndfile(Decoder):
    """WAV, FLAC, AIFF, SPHERE and whatever else libsndfile reads by itself."""

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        end = audio_end(blob)
        with suppress(_NotRecognised), _open_blob(blob) as file:
            subtype = file.subtype
            container = file.format
            if subtype in RAW_CODINGS and container in _USUAL_BYTE_ORDERS:
                order = _STATED_BYTE_ORDERS.get(file.endian, _USUAL_BYTE_ORDERS[container])
                layout = audio_layout(file.channels, file.samplerate, RAW, order + subtype)
                file.seek(0)
                offset = file.byte_position()
                if container == "NIST":
                    check_sphere(blob, offset, layout)
                if end is None:
                    return Header(file.frames, layout, offset)
                return Header(max(end - offset, 0) // layout.stored_bytes, layout, offset)
            return self._probe_encoded(blob, file, container, subtype)
        return None

    def _probe_encoded(self, blob: Blob, file: _SoundFile, container: str, subtype: str) -> Header:
        is_plain = container not in _ODDLY_PACKED_CONTAINERS
        # 16 bits take half the memory, and scale to exactly the floats.
        coding = "<PCM_16" if is_plain and subtype == "PCM_16" else "<FLOAT"
        layout = audio_layout(file.channels, file.samplerate, SEEK, coding)
        can_seek = is_plain and subtype in _EXACTLY_SEEKING_SUBTYPES and not flac.starts_late(blob)
        if not can_seek or file.frames >= _UNKNOWN_LENGTH:
            flac.check_order(blob)
            frames = sum(map(len, _blocks(file, layout)))
            return Header(frames, replace(layout, access=SEQUENTIAL))
        header = Header(file.frames, layout)
        flac.check_end(blob, header.frames)
        if header.frames and not self._can_decode_end(blob, header):
            flac.check_order(blob)
            raise truncated(
                f"its header claims {header.frames} frames, but the last cannot be decoded"
            )
        return header

    def _can_decode_end(self, blob: Blob, header: Header) -> bool:
        """Tries the last frames, without the look at all of a file that `read_span` may take."""
        last_frames = flac.frames_in_last_packets(blob, header.frames)
        out = header.layout.empty(last_frames or 1)
        start = header.frames - len(out)
        table = table_for(blob, header, start, len(out))
        # The core finds the end even where the audio does not start right after the metadata.
        if last_frames:
            self.plan_decodes(table, table.spans)
        try:
            if not decode_in_core(blob, table, out):
                self._seek_and_read(blob, start, out)
        except (soundfile.LibsndfileError, _NotRecognised, TooFewFrames, DamagedFlac):
            return False
        return True

    def plan_decodes(self, table: Decodes, spans: np.ndarray) -> None:
        # A header does not tell FLAC from ADPCM, which the core declines after one small read.
        table.columns[CODEC, spans[table.columns[COUNT, spans] <= MOST_FRAMES]] = FLAC

    def read_span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        stop = start + len(out)
        try:
            bytes_read = self._seek_and_read(blob, start, out)
        except (soundfile.LibsndfileError, TooFewFrames):
            flac.check_order(blob, stop)  # for the better message
            raise
        if len(out) == header.frames:
            flac.check_order(blob)  # which also finds a second file after the last frame
        else:
            flac.check_span(blob, start, stop, bytes_read)

    def _seek_and_read(self, blob: Blob, start: int, out: np.ndarray) -> range:
        """Fills `out`, and returns the bytes that libsndfile has read after its seek."""
        with _open_blob(blob) as file:
            if start:
                file.seek(start)
            first_byte = file.byte_position()
            check_count(len(file.read(out=out)), len(out))
            return range(first_byte, file.byte_position())

    def read_blocks(self, blob: Blob, header: Header) -> Blocks:
        flac.check_order(blob)
        with _open_blob(blob) as file:
            yield from _blocks(file, header.layout)


def _blocks(file: _SoundFile, layout: Layout) -> Blocks:
    """Yields blocks of one fixed size, so that a file always decodes alike."""
    while True:
        block = file.read(out=layout.empty(_FRAMES_IN_A_BLOCK))
        if not len(block):
            return
        yield block
