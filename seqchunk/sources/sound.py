"""Everything that libsndfile decodes."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
import soundfile

from seqchunk.sources.formats import Format, Header, check_size
from seqchunk.sources.layout import PIPED, RAW, RAW_CODINGS, SEEK, SEQUENTIAL, Layout, Unreadable
from seqchunk.sources.spool import Spool

PIECE = 2**16
_BYTE_ORDERS = dict.fromkeys(["WAV", "WAVEX", "RF64", "W64", "NIST"], "<")
_BYTE_ORDERS |= dict.fromkeys(["AIFF", "AU", "CAF"], ">")
_SEEKS_EXACTLY = (*RAW_CODINGS, "IMA_ADPCM", "MS_ADPCM")
_UNKNOWN_LENGTH = 2**62
_CLAIMED_SIZE = re.compile(r"^\s*(?:data|SSND|Data Size|riff)\s*: (\d+) \(should be (\d+)", re.M)
_CUT_SHORT = ("does not match value from 'ds64'", "lacks an end-of-stream bit")

# soundfile opens files under a lock of its own, and a fork that copies it held hangs the child.
_opening = threading.Lock()
os.register_at_fork(
    before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release
)


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after each read, which changes what lossy formats give next.
        return False


def _open(fd: int) -> _Decoder:
    try:
        with _opening:
            # libsndfile closes the descriptor when it fails, even if asked not to.
            return _Decoder(os.dup(fd))
    except soundfile.LibsndfileError as error:
        raise Unreadable(
            f"libsndfile cannot decode it ({error.error_string}) If it is audio of another kind, "
            "convert it to WAV or FLAC."
        ) from error


@contextmanager
def _decoding(fd: int, access: str = SEEK) -> Iterator[_Decoder]:
    os.lseek(fd, 0, os.SEEK_SET)
    if access != PIPED:
        with _open(fd) as decoder:
            yield decoder
        return
    outlet, inlet = os.pipe()
    feeder = threading.Thread(target=_feed, args=(fd, inlet), daemon=True)
    feeder.start()
    try:
        with _open(outlet) as decoder:
            yield decoder
    finally:
        os.close(outlet)
        feeder.join()


def _feed(fd: int, inlet: int) -> None:
    with suppress(BrokenPipeError), open(inlet, "wb") as pipe:
        while data := os.read(fd, PIECE):
            pipe.write(data)


def _pieces(fd: int, layout: Layout) -> Iterator[np.ndarray]:
    """The whole file, always in the same pieces, so that it always decodes alike."""
    with _decoding(fd, layout.access) as decoder:
        while len(piece := decoder.read(out=layout.empty(PIECE))):
            yield piece


class Sound(Format):
    def __init__(self) -> None:
        self._spool = Spool()

    def probe(self, entry: str, fd: int, size: int) -> Header:
        with _decoding(fd) as decoder:
            _check_complete(decoder)
            subtype, container, frames = decoder.subtype, decoder.format, decoder.frames
            shape = (decoder.channels,) if decoder.channels > 1 else ()
            if subtype in RAW_CODINGS and container in _BYTE_ORDERS:
                order = {"BIG": ">", "LITTLE": "<"}.get(decoder.endian, _BYTE_ORDERS[container])
                decoder.seek(0)
                layout = Layout(order + subtype, shape, decoder.samplerate, RAW)
                return _checked(Header(frames, layout, os.lseek(fd, 0, os.SEEK_CUR)), fd, size)
            # 16 bits take half the memory, and scale to exactly the floats.
            coding = "<PCM_16" if subtype == "PCM_16" else "<FLOAT"
            layout = Layout(coding, shape, decoder.samplerate, SEEK)
            if subtype in _SEEKS_EXACTLY and frames < _UNKNOWN_LENGTH:
                _check_last_frame(decoder, layout)
                return Header(frames, layout)
        header = _counted(fd, replace(layout, access=SEQUENTIAL))
        if container == "MP3" and os.lseek(fd, 0, os.SEEK_CUR) < size - 128:
            # Without a Xing header libsndfile stops at its guess of the length, but not on a pipe.
            with suppress(Unreadable, soundfile.LibsndfileError):
                piped = _counted(fd, replace(layout, access=PIPED))
                header = piped if piped.frames > header.frames else header
        return header

    def decode(self, entry: str, fd: int, header: Header, start: int, out: np.ndarray) -> None:
        if header.layout.access == SEEK:
            with _decoding(fd) as decoder:
                if start:
                    decoder.seek(start)
                done = len(decoder.read(out=out))
        elif self._spool.read(entry, header, lambda: _pieces(fd, header.layout), start, out):
            return
        else:
            done = 0
            with closing(_pieces(fd, header.layout)) as pieces:  # type: ignore[type-var]
                for piece in pieces:
                    part, start = piece[start:][: len(out) - done], max(start - len(piece), 0)
                    out[done : done + len(part)] = part
                    if (done := done + len(part)) == len(out):
                        break
        if done < len(out):
            raise Unreadable(f"only {done} of {len(out)} frames could be decoded")


def _counted(fd: int, layout: Layout) -> Header:
    return Header(sum(map(len, _pieces(fd, layout))), layout)


def _check_complete(decoder: _Decoder) -> None:
    """libsndfile reads a cut-off file as a shorter one, and says so only in its log."""
    log = decoder.extra_info
    for claimed, held in _CLAIMED_SIZE.findall(log):
        # A writer on a pipe cannot know the size, and claims about 2 or 4 GiB.
        if not any(abs(int(claimed) - limit) <= 2**25 for limit in (2**31, 2**32)):
            check_size(int(claimed), int(held))
    if any(sign in log for sign in _CUT_SHORT):
        raise Unreadable("it is truncated. Copy or write it again.")


def _check_last_frame(decoder: _Decoder, layout: Layout) -> None:
    with suppress(soundfile.LibsndfileError):
        if not decoder.frames or (
            decoder.seek(decoder.frames - 1) >= 0 and len(decoder.read(out=layout.empty(1)))
        ):
            return
    raise Unreadable(
        f"it is truncated: its header claims {decoder.frames} frames, but the last cannot be "
        "decoded. Copy or write it again."
    )


def _checked(header: Header, fd: int, size: int) -> Header:
    if header.frames == 0 and size > header.offset + 1024:
        raise Unreadable(
            f"its header says 0 frames, but the file has {size} bytes: its writer did not "
            "finish. Rewrite it, as with `sox --ignore-length`."
        )
    if sphere := re.match(rb"NIST_1A.*?sample_count -i (\d+)", os.pread(fd, 1024, 0), re.S):
        check_size(header.offset + int(sphere[1]) * header.layout.stored_bytes, size)
    return header
