"""Ogg pages: finding and checking them, taking out their packets, and writing new ones."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from seqchunk.storage.blob import Blob

CONTINUES, FIRST, LAST = 1, 2, 4
LONGEST_PAGE = 27 + 255 + 255 * 255
_STEP = 2**19
_HEAD = struct.Struct("<4sBBqIIIB")
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    start: int
    end: int
    flags: int
    granule: int
    """The frames up to the end of the last packet that ends here."""
    serial: int
    number: int
    lacing: bytes
    """The sizes of the body's segments. One under 255 ends a packet."""
    body: memoryview


def _checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with the bits of each byte in the other order, and no inversions."""
    crc = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4, "big").translate(_MIRRORED)


def _page_at(data: bytes, position: int, base: int, checks: bool) -> Page | None:
    if position + _HEAD.size > len(data):
        return None
    _, version, flags, granule, serial, number, _, segments = _HEAD.unpack_from(data, position)
    body = position + _HEAD.size + segments
    lacing = data[body - segments : body]
    end = body + sum(lacing)
    if version or end > len(data):
        return None
    if checks or flags & (FIRST | LAST):
        field = position + 22
        blanked = data[position:field] + bytes(4) + data[field + 4 : end]
        if _checksum(blanked) != data[field : field + 4]:
            return None
    view = memoryview(data)[body:end]
    return Page(base + position, base + end, flags, granule, serial, number, lacing, view)


def pages(
    blob: Blob, start: int, stop: int, step: int = _STEP, checks: bool = True
) -> Iterator[Page]:
    """The sound pages within these bytes. Their numbers show where some are missing.

    Without `checks`, only the checksums of a stream's first and last page are compared.
    """
    data, position = b"", 0
    while True:
        # `data` starts at byte `start`, and has been searched up to `position`.
        unread = min(stop, blob.size) - start - len(data)
        found = data.find(b"OggS", position)
        if found >= 0 and (page := _page_at(data, found, start, checks)):
            yield page
            position = page.end - start
        elif unread > 0 and (found < 0 or len(data) - found < LONGEST_PAGE):
            keep = found if found >= 0 else max(position, len(data) - 3)
            data = blob.read(start + keep, len(data) - keep + min(step, unread))
            start, position, step = start + keep, 0, min(4 * step, _STEP)
        elif found < 0:
            return
        else:
            position = found + 1


class Packets:
    """The whole packets of one stream's pages, of which none is missing."""

    def __init__(self, run: Sequence[Page]) -> None:
        self._body = b"".join([page.body for page in run])
        self._lacing = b"".join([page.lacing for page in run])
        sizes = np.frombuffer(self._lacing, np.uint8)
        bounds = np.flatnonzero(sizes < 255) + 1
        if not (run and run[0].flags & CONTINUES):
            bounds = np.append(0, bounds)
        # Packet n lies between the entries n and n + 1 of these two.
        self._segments = bounds
        self._bytes = np.append(0, np.cumsum(sizes, dtype=np.int64))[bounds]
        page_ends = np.cumsum([len(page.lacing) for page in run])
        self.first_page = page_ends.searchsorted(bounds[:-1], "right")
        self.last_page = page_ends.searchsorted(bounds[1:])

    def __len__(self) -> int:
        return len(self.last_page)

    def __getitem__(self, number: int) -> bytes:
        return self._body[self._bytes[number] : self._bytes[number + 1]]

    def byte(self, place: int) -> np.ndarray:
        """This byte of each packet, or -1 where a packet is shorter."""
        positions = self._bytes[:-1] + place
        values = np.frombuffer(self._body or b"\0", np.uint8).take(positions, mode="clip")
        return np.where(positions < self._bytes[1:], values.astype(np.int64), -1)

    def segments(self, first: int, stop: int) -> tuple[bytes, bytes]:
        """The lacing and the body of these packets."""
        lacing = self._lacing[self._segments[first] : self._segments[stop]]
        return lacing, self._body[self._bytes[first] : self._bytes[stop]]


def segments_of(packets: Sequence[bytes]) -> tuple[bytes, bytes]:
    lacing = [b"\xff" * (len(packet) // 255) + bytes([len(packet) % 255]) for packet in packets]
    return b"".join(lacing), b"".join(packets)


def write(groups: Sequence[tuple[bytes, bytes, Sequence[int]]]) -> bytes:
    """A whole stream. A group starts a page, and is lacing, a body and each packet's granule."""
    parts, number = [], 0
    for place, (all_lacing, body, granules) in enumerate(groups):
        position = ended = 0
        for first in range(0, len(all_lacing), 255):
            lacing = all_lacing[first : first + 255]
            flags = CONTINUES if first and all_lacing[first - 1] == 255 else 0
            if number == 0:
                flags |= FIRST
            if place == len(groups) - 1 and first + 255 >= len(all_lacing):
                flags |= LAST
            ending, size = len(lacing) - lacing.count(255), sum(lacing)
            granule = granules[ended + ending - 1] if ending else -1
            head = _HEAD.pack(b"OggS", 0, flags, granule, 1, number, 0, len(lacing))
            page = head + lacing + body[position : position + size]
            parts += [page[:22], _checksum(page), page[26:]]
            position, ended, number = position + size, ended + ending, number + 1
    return b"".join(parts)
