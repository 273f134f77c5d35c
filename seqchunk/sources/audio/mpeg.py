"""The packets of MPEG audio, and the Xing header that may come first.

What MPEG calls a frame is a packet here, since a frame is one sample of each channel.
"""

import re
from functools import cache
from typing import NamedTuple

from seqchunk.sources.audio.decoder import damaged
from seqchunk.storage.blob import Blob

_SYNC = re.compile(rb"\xff(?=[\xe2-\xe7\xf2-\xf7\xfa-\xff])")
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_LOW_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
# By whether it is MPEG-1, and by layer.
KBPS = {
    (True, 1): tuple(range(32, 449, 32)),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KBPS,
    (False, 3): _LOW_KBPS,
}
_LONGEST_PACKET = 2881
# So many packets in a chain are no accident.
_CHAIN = 3
_JUNK_AFTER_A_PACKET = 2**16
_DECODER_DELAY = 529
ID3V1_BYTES = 128


class Coding(NamedTuple):
    """What all packets of a stream share."""

    is_mpeg1: bool
    layer: int
    rate: int
    channels: int
    frames: int
    sizes: dict[bytes, int]
    """The size of a packet, by its four header bytes."""
    silence: bytes
    """A packet of the lowest bit rate."""

    @property
    def side_bytes(self) -> int:
        return ((9, 17), (17, 32))[self.is_mpeg1][self.channels - 1]


def coding_of(head: bytes) -> Coding | None:
    if len(head) < 4 or not _SYNC.match(head) or head[2] & 12 == 12:
        return None
    coding = _coding(head[1] | 1, head[2] & 12, head[3] >= 192)
    return coding if head[:4] in coding.sizes else None


@cache
def _coding(second: int, rate_bits: int, is_mono: bool) -> Coding:
    version, layer = (second >> 3) & 3, 4 - ((second >> 1) & 3)
    is_mpeg1, rate = version == 3, _RATES[version][rate_bits >> 2]
    frames = {1: 384, 2: 1152, 3: 1152 if is_mpeg1 else 576}[layer]
    slot = 4 if layer == 1 else 1
    fourths = range(192, 256) if is_mono else range(192)
    sizes: dict[bytes, int] = {}
    for number, kbps in enumerate(KBPS[is_mpeg1, layer], 1):
        for low_bits in range(4):
            size = (frames * kbps * 125 // slot // rate + (low_bits >> 1)) * slot
            for with_crc in (second, second - 1):
                start = bytes([255, with_crc, (number << 4) | rate_bits | low_bits])
                sizes |= {start + bytes([fourth]): size for fourth in fourths}
    lowest = next(iter(sizes))
    silence = lowest.ljust(sizes[lowest], b"\0")
    return Coding(is_mpeg1, layer, rate, 1 if is_mono else 2, frames, sizes, silence)


def split(data: bytes, position: int, coding: Coding, most: int) -> list[int]:
    """The bounds of the whole packets that follow each other from `position` on."""
    bounds, size_of, end = [position], coding.sizes.get, len(data)
    for _ in range(most):
        size = size_of(data[position : position + 4])
        if not size or (position := position + size) > end:
            break
        bounds.append(position)
    return bounds


def find_packets(blob: Blob, position: int, stop: int) -> int | None:
    """The first byte in this range at which a chain of packets starts."""
    step = 2**12
    while position < min(stop, blob.size):
        data = blob.read(position, step + _CHAIN * _LONGEST_PACKET)
        for sync in _SYNC.finditer(data, 0, min(step, stop - position) + 1):
            if coding := coding_of(data[sync.start() : sync.start() + 4]):
                bounds = split(data, sync.start(), coding, _CHAIN)
                is_last = blob.size - position - bounds[-1] in (0, ID3V1_BYTES)
                if len(bounds) > _CHAIN or (len(bounds) > 1 and is_last):
                    return position + sync.start()
        position, step = position + step, min(4 * step, 2**20)
    return None


def first_packet(blob: Blob, position: int, most_junk: int) -> int | None:
    """Where MPEG audio starts, if it does so within `most_junk` bytes of `position`."""
    own = coding_of(blob.read(position, 4))
    if own is None and not most_junk:
        return None
    found = find_packets(blob, position, position + max(most_junk, _JUNK_AFTER_A_PACKET))
    # A first packet with damage close behind it is still the start.
    if found is None or own != coding_of(blob.read(found, 4)):
        return found if most_junk else None
    return position


class Start(NamedTuple):
    """The first packet, which may be a Xing header in place of audio."""

    coding: Coding
    audio: int = 0
    """The byte at which the audio starts."""
    packets: int = 0
    delay: int = 0
    """The frames that the encoder and the decoder put before the recording."""
    padding: int = 0
    end: int = 0
    """The byte at which those packets end, if an encoder that counts right wrote the header."""
    is_certain: bool = False
    """Whether the file ends there too."""


def read_start(blob: Blob) -> Start:
    data = blob.read(0, _LONGEST_PACKET)
    if not (coding := coding_of(data)):
        raise damaged(0)
    size = coding.sizes[data[:4]]
    tag = data[4 + coding.side_bytes : size].ljust(160, b"\0")
    if coding.layer != 3 or tag[:4] not in (b"Xing", b"Info"):
        return Start(coding)
    fields, position = [], 8
    for flag, width in ((1, 4), (2, 4), (4, 100), (8, 4)):
        width = width if tag[7] & flag else 0
        fields.append(int.from_bytes(tag[position : position + width], "big"))
        position += width
    packets, claimed_bytes, encoder = fields[0], fields[1], tag[position:]
    if not packets:
        return Start(coding, size)
    delay, padding = divmod(int.from_bytes(encoder[21:24], "big"), 4096) if encoder[0] else (0, 0)
    counts_right = encoder.startswith((b"LAME", b"Lavc", b"Lavf"))
    end = claimed_bytes if counts_right and packets * len(coding.silence) <= claimed_bytes else 0
    is_certain = end > 0 and blob.size - end in (0, ID3V1_BYTES)
    padding = max(padding - _DECODER_DELAY, 0)
    return Start(coding, size, packets, delay + _DECODER_DELAY, padding, end, is_certain)
