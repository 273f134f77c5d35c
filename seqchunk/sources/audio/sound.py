"""Audio files: which decoder reads each one."""

import logging
from functools import cache
from importlib import metadata

import numpy as np
import soundfile

from seqchunk._util.forks import PerProcess
from seqchunk.core.layout import SEEK
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import claims, mpeg
from seqchunk.sources.audio.decoder import Decoder, after_id3, copy_span
from seqchunk.sources.audio.ffmpeg import Ffmpeg
from seqchunk.sources.audio.m4a import SmallM4a
from seqchunk.sources.audio.mp3 import Mp3
from seqchunk.sources.audio.oggaudio import OggAudio
from seqchunk.sources.audio.sndfile import Sndfile
from seqchunk.sources.audio.spool import Spool
from seqchunk.sources.formats.base import Format, Header
from seqchunk.storage.blob import Blob

# Stored indexes name a decoder by its place here, so a new one goes at the end.
DECODERS = SNDFILE, MP3, OGG, FFMPEG, M4A = Sndfile(), Mp3(), OggAudio(), Ffmpeg(), SmallM4a()
# It rises when a probe changes, so that cached headers are read again.
VERSION = 4
LONG_SECONDS = 30
_JUNK_BEFORE_MP3 = 2**16
logger = logging.getLogger("seqchunk")


class Sound(Format):
    def __init__(self, seek: str | None = None) -> None:
        self._is_fast, self._suggests_fast = seek == "fast", seek is None
        self._spool = PerProcess(Spool)

    @property
    def cache_key(self) -> str:
        return f"Sound {VERSION} {self._is_fast} {_library_versions()}"

    def probe(self, entry: str, blob: Blob) -> Header:
        offset, decoders = _candidates(blob)
        for decoder in decoders:
            if header := decoder.probe(_from(blob, offset), self._is_fast):
                number = DECODERS.index(decoder)
                return header._replace(offset=offset + header.offset, decoder=number)
        raise Unreadable("it holds no audio, or its header is damaged")

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        decoder, audio = DECODERS[header.decoder], _from(blob, header.offset)
        if header.layout.access == SEEK:
            return decoder.span(audio, header, start, out)
        is_long = header.frames >= LONG_SECONDS * (header.layout.rate or 0)
        if self._suggests_fast and is_long and decoder.has_fast_seek:
            self._suggests_fast = False
            logger.warning(
                "%s is decoded from its start, since only that gives its exact samples. For long "
                "files this is slow: set `seek: fast` on the stream to decode only each chunk, or "
                "`seek: exact` to stay as it is without this warning.",
                blob.name,
            )
        key = entry, blob.version
        if not self._spool.get().read(key, header, decoder.pieces(audio, header), start, out):
            copy_span(decoder.pieces(audio, header), start, out)


@cache
def _library_versions() -> str:
    """Another library may decode a lossy file to another length."""
    av = [each.version for each in metadata.distributions(name="av")]
    return f"{soundfile.__libsndfile_version__} {av}"


def _candidates(blob: Blob) -> tuple[int, tuple[Decoder, ...]]:
    """Where the audio's container starts, and the decoders to try."""
    offset = after_id3(blob)
    head = blob.read(offset, 4)
    if head == b"OggS":
        return offset, (OGG, SNDFILE, FFMPEG)
    if head == b"RIFF":
        if (data := claims.mpeg_in_wav(_from(blob, offset))) is None:
            return offset, (SNDFILE, FFMPEG)
        first = mpeg.first_packet(blob, offset + data, _JUNK_BEFORE_MP3)
    elif head == b"fLaC":
        first = None
    else:
        may_hold_junk = offset or blob.name.lower().endswith(".mp3")
        first = mpeg.first_packet(blob, offset, _JUNK_BEFORE_MP3 if may_hold_junk else 0)
    if first is not None:
        return first, (MP3,)
    # Given what only seems to be MP3, libsndfile would print complaints that name no file.
    is_false_mp3 = head == b"RIFF" or mpeg.coding_of(head)
    return offset, (FFMPEG,) if is_false_mp3 else (SNDFILE, M4A, FFMPEG)


def _from(blob: Blob, offset: int) -> Blob:
    return blob.part(offset, blob.size - offset) if offset else blob
