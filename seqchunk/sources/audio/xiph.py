"""What the headers and packets of Vorbis and Opus say about time, without decoding them."""

import struct
from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np

from seqchunk.errors import Unreadable
from seqchunk.sources.audio.ogg import Packets

OPUS_RATE = 48000
_OPUS_RATES = (8000, 12000, 16000, 24000, OPUS_RATE)
# By the first five bits of a packet: SILK, hybrid and CELT.
_OPUS_FRAMES = [480, 960, 1920, 2880] * 3 + [480, 960] * 2 + [120, 240, 480, 960] * 4
# By its last two bits. 0 leaves the count to the second byte.
_OPUS_COUNTS = [1, 2, 2, 0]
# No vendor and no comments, which may hold pictures.
_NO_TAGS = bytes(8)


class Codec(ABC):
    """Times are in granules, of which `step` make a frame."""

    channels: int
    rate: int
    step = 1
    delay = 0
    longest_packet = 5760
    headers: list[bytes]
    """The least that a decoder needs, and with which it skips nothing."""

    @abstractmethod
    def durations(self, packets: Packets) -> np.ndarray:
        """What each gives to a decoder that starts with the first."""


def header_count(first: bytes) -> int:
    """Of a stream that starts with this packet, or 0 if it is of another codec."""
    return 3 if first.startswith(b"\1vorbis") else 2 if first.startswith(b"OpusHead") else 0


@lru_cache(64)
def codec_of(headers: tuple[bytes, ...]) -> Codec:
    return Vorbis(headers) if len(headers) == 3 else Opus(headers)


def _damaged_header() -> Unreadable:
    return Unreadable("its header is damaged. Copy or write it again.")


class Vorbis(Codec):
    def __init__(self, headers: tuple[bytes, ...]) -> None:
        first, _, setup = headers
        if len(first) < 30:
            raise _damaged_header()
        self.channels, self.rate = struct.unpack_from("<BI", first, 11)
        self.headers = [first, b"\3vorbis" + _NO_TAGS + b"\1", setup]
        windows = 1 << (first[28] & 15), 1 << (first[28] >> 4)
        self.longest_packet = max(windows) // 2
        modes = [windows[is_long] // 4 for is_long in _modes(setup)]
        modes += [0] * ((1 << (len(modes) - 1).bit_length()) - len(modes))
        # By a packet's first byte, whose lowest bit is set if it holds no audio.
        self._quarters = np.zeros(256, np.int64)
        self._quarters[::2] = modes * (128 // len(modes))

    def durations(self, packets: Packets) -> np.ndarray:
        """A packet gives the frames between the middles of the previous window and its own."""
        quarters = self._quarters[packets.byte(0)]
        audio, durations = np.flatnonzero(quarters), np.zeros(len(packets), np.int64)
        durations[audio[1:]] = quarters[audio[1:]] + quarters[audio[:-1]]
        return durations


def _modes(setup: bytes) -> list[int]:
    """For each mode, whether its window is the long one.

    The modes end the header, and are read from behind, since all else would have to be parsed to
    reach them. Each has a flag, 32 zero bits and a mapping under 64, and their count precedes them.
    """
    bits = int.from_bytes(setup[-400:], "little")
    end = bits.bit_length() - 1
    flags, modes = list[int](), list[int]()
    while len(flags) < 64 and (end := end - 41) >= 6:
        mode = (bits >> end) & (2**41 - 1)
        if (mode >> 1) & (2**32 - 1) or mode >> 33 >= 64:
            break
        flags.insert(0, mode & 1)
        if (bits >> (end - 6)) & 63 == len(flags) - 1:
            modes = flags[:]
    if not modes:
        raise _damaged_header()
    return modes


def opus_duration(packet: bytes) -> int:
    if not packet:
        return 0
    count = _OPUS_COUNTS[packet[0] & 3] or sum(packet[1:2]) & 63
    return count * _OPUS_FRAMES[packet[0] >> 3]


class Opus(Codec):
    def __init__(self, headers: tuple[bytes, ...]) -> None:
        first = headers[0]
        if len(first) < 19:
            raise _damaged_header()
        self.channels, self.delay, original = struct.unpack_from("<BHI", first, 9)
        # libsndfile decodes at the lowest rate that holds the original's.
        self.rate = next(rate for rate in _OPUS_RATES if rate >= min(original, OPUS_RATE))
        self.step = OPUS_RATE // self.rate
        self.headers = [first[:10] + bytes(2) + first[12:], b"OpusTags" + _NO_TAGS]

    def durations(self, packets: Packets) -> np.ndarray:
        first, second = packets.byte(0), np.maximum(packets.byte(1), 0)
        counts = np.take(_OPUS_COUNTS, first & 3)
        return np.where(counts, counts, second & 63) * np.take(_OPUS_FRAMES, first >> 3)
