"""What the audio decoders share."""

from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import Arrays, cached

Pieces = Generator[np.ndarray, None, None]
INDEX_BYTES_IN_MEMORY = 2**24
# A smaller file is indexed about as quickly as its stored index would be opened.
SMALLEST_WITH_A_STORED_INDEX = 2**20
_OVERHEAD_OF_AN_INDEX = 600


class Decoder:
    """One way to read audio. `probe` says which of the other two methods suits a file."""

    has_fast_seek = False

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        """None leaves the file to the next decoder."""
        raise NotImplementedError

    def span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        """Fills `out`, where the access is SEEK."""
        raise NotImplementedError

    def pieces(self, blob: Blob, header: Header) -> Pieces:
        """The recording from its start, where the access is SEQUENTIAL."""
        raise NotImplementedError


def layout_of(channels: int, rate: int, access: str, coding: str = "<FLOAT") -> Layout:
    if channels < 1 or rate < 1:
        raise Unreadable(f"its header is damaged: it gives {channels} channels at {rate} Hz")
    return Layout(coding, (channels,) if channels > 1 else (), rate, access)


def copy_span(pieces: Pieces, skip: int, out: np.ndarray) -> None:
    done = 0
    with closing(pieces):
        for piece in pieces:
            part, skip = piece[skip:][: len(out) - done], max(skip - len(piece), 0)
            out[done : done + len(part)] = part
            if (done := done + len(part)) == len(out):
                return
    check_count(done, len(out))


class TooFewFrames(Unreadable):
    pass


def check_count(done: int, wanted: int) -> None:
    if done < wanted:
        raise TooFewFrames(f"it is damaged: only {done} of {wanted} frames could be decoded")


def truncated(detail: str) -> Unreadable:
    return Unreadable(f"it is truncated: {detail}. Copy or write it again.")


def damaged(byte: int) -> Unreadable:
    return Unreadable(f"its audio is damaged from byte {byte} on. Copy or write it again.")


def after_id3(blob: Blob, position: int = 0) -> int:
    """Where the ID3v2 tags that start at `position` end."""
    while len(head := blob.read(position, 10)) == 10 and head.startswith(b"ID3"):
        if max(head[6:]) > 127:
            break
        size = (head[6] << 21) + (head[7] << 14) + (head[8] << 7) + head[9]
        has_footer = head[5] & 16
        position += size + (20 if has_footer else 10)
    return position


class _Indexes:
    """It has no lock, so that no thread waits: at worst, two build the same index."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], Arrays] = {}
        self._bytes = 0

    def clear(self) -> None:
        self._kept, self._bytes = {}, 0

    def get(self, blob: Blob, topic: str, build: Callable[[], Arrays]) -> Arrays:
        key = topic, blob.identity
        if (index := self._kept.get(key)) is not None:
            return index
        is_large = blob.size >= SMALLEST_WITH_A_STORED_INDEX
        index = cached(blob, topic, build) if is_large else build()
        if blob.identity:
            if self._bytes > INDEX_BYTES_IN_MEMORY:
                self.clear()
            self._kept[key] = index
            self._bytes += _OVERHEAD_OF_AN_INDEX + sum(each.nbytes for each in index.values())
        return index


indexes = _Indexes()
