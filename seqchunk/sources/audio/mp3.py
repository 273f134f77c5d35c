"""MPEG audio by span: a fresh decoder gets the span's packets, after a run-up."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqchunk.core.layout import SEEK
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.decoder import (
    Decoder,
    after_id3,
    damaged,
    indexes,
    layout_of,
    truncated,
)
from seqchunk.sources.audio.mpeg import (
    ID3V1_BYTES,
    KBPS,
    Coding,
    Start,
    coding_of,
    find_packets,
    read_start,
    split,
)
from seqchunk.sources.audio.sndfile import decode_bytes
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import Arrays

PACKETS_IN_A_ROW = 32
SCAN_BYTES = 2**19
# By how many packets a Xing header may miscount.
_SLACK = 4
_APE_HEADER_BYTES = 32


class _Run(NamedTuple):
    """Packets with no damage between them."""

    rows: list[tuple[int, int, int]]
    """Each is a number of packets, their first byte and their end."""

    @property
    def packets(self) -> int:
        return sum(row[0] for row in self.rows)


def _after_tags(blob: Blob, position: int) -> int:
    """Files that were joined have their tags between them."""
    if (head := blob.read(position, 16)).startswith(b"APETAGEX"):
        position += _APE_HEADER_BYTES + int.from_bytes(head[12:], "little")
    if blob.read(position, 3) == b"TAG":
        position += ID3V1_BYTES
    return after_id3(blob, position)


def _runs(blob: Blob, start: Start) -> list[_Run]:
    runs, position = [_Run([])], start.audio
    while position < blob.size:
        data, done = blob.read(position, SCAN_BYTES), 0
        while len(bounds := split(data, done, start.coding, PACKETS_IN_A_ROW)) > 1:
            runs[-1].rows.append((len(bounds) - 1, position + done, position + bounds[-1]))
            done = bounds[-1]
        position += done
        if done:
            continue
        after_tags = _after_tags(blob, position)
        if (found := find_packets(blob, after_tags, blob.size)) is None:
            break
        if coding_of(blob.read(found, 4)) != start.coding:
            raise Unreadable(
                f"its rate or its channels change at byte {found}: convert it to WAV or FLAC"
            )
        if found > after_tags:
            runs.append(_Run([]))
        position = found
    return runs


def _build_index(blob: Blob) -> Arrays:
    """Rows of (first packet, packet after the last, first byte, end) for what is surely in place.

    Damage hides how many packets it took. At a constant bit rate its size tells, and otherwise a
    Xing header's count places the last run. Other runs are left out, so that nothing is shifted.
    """
    start = read_start(blob)
    runs = _runs(blob, start)
    found = sum(run.packets for run in runs)
    packet_bytes = _constant_size(blob, start.coding, runs) if len(runs) > 1 else 0
    rows, number, is_placed, end = [], 0, True, start.audio
    for place, run in enumerate(runs):
        if place and run.rows:
            lost = (run.rows[0][1] - end) / packet_bytes if packet_bytes else 0
            is_placed &= lost > 0.5 and abs(lost - round(lost)) * packet_bytes < 2
            number += round(lost)
            if run is runs[-1] and start.is_certain and start.packets >= found:
                number, is_placed = start.packets - run.packets, True
        for count, first_byte, end in run.rows:
            if is_placed:
                rows.append([number, number + count, first_byte, end])
            number += count
        if is_placed and run.rows and run is not runs[-1]:
            rows[-1][1] -= 1  # the damage may begin inside the last packet
    return {
        "rows": np.array(rows, np.int64).reshape(-1, 4),
        "facts": np.array([number, len(runs) - 1, start.delay, *start.coding.silence[:4]]),
    }


def _constant_size(blob: Blob, coding: Coding, runs: list[_Run]) -> float:
    """The mean size of a packet if the bit rate is constant, or else 0."""
    rows = [row for run in runs for row in run.rows]
    head = blob.read(rows[0][1], 4)
    kbps = KBPS[coding.is_mpeg1, coding.layer][(head[2] >> 4) - 1]
    size = coding.frames * kbps * 125 / coding.rate
    is_constant = all(abs(end - first - count * size) < 2 for count, first, end in rows)
    return size if is_constant else 0


def _index(blob: Blob) -> Arrays:
    return indexes.get(blob, "mp3-2", lambda: _build_index(blob))


def _packets(blob: Blob, rows: np.ndarray, coding: Coding, first: int, stop: int) -> list[bytes]:
    low = int(np.searchsorted(rows[:, 0], first, "right")) - 1
    chosen = rows[max(low, 0) : np.searchsorted(rows[:, 0], stop)].tolist()
    if low < 0 or not chosen:
        raise damaged(0)
    base, packets = chosen[0][2], list[bytes]()
    data, expected, end = blob.read(base, chosen[-1][3] - base), chosen[0][0], base
    for number, after, first_byte, row_end in chosen:
        if number != expected:
            raise damaged(end)
        bounds = split(data, first_byte - base, coding, after - number)
        packets += [data[a:b] for a, b in pairwise(bounds)]
        expected, end = number + len(bounds) - 1, row_end
    if expected < stop:
        raise damaged(end)
    return packets[first - chosen[0][0] : stop - chosen[0][0]]


def _side_start(packet: bytes) -> int:
    return 4 if packet[1] & 1 else 6  # after a CRC


def _borrowed(packet: bytes, coding: Coding) -> int:
    """How many bytes of a layer 3 packet's audio lie in the packets before it."""
    start = _side_start(packet)
    return (packet[start] << 1) | (packet[start + 1] >> 7) if coding.is_mpeg1 else packet[start]


def _capacity(packet: bytes, coding: Coding) -> int:
    return len(packet) - _side_start(packet) - coding.side_bytes


def _silenced(packet: bytes, coding: Coding, available: int) -> bytes:
    """It decodes to nothing, but hands on the `available` earlier bytes and its own."""
    field = min(available, 511) << 7 if coding.is_mpeg1 else min(available, 255) << 8
    side, start = field.to_bytes(2, "big").ljust(coding.side_bytes, b"\0"), _side_start(packet)
    return packet[:start] + side + packet[start + coding.side_bytes :]


def _with_run_up(
    blob: Blob, rows: np.ndarray, coding: Coding, needed: int, stop: int
) -> list[bytes]:
    """The packets from `needed` to `stop`, after those that they borrow bytes from."""
    if coding.layer != 3:
        return _packets(blob, rows, coding, needed, stop)
    # At the lowest bit rates, a packet has room for a single byte.
    for reach in (3, 12, 48, 512):
        first = max(needed - reach, 0)
        packets = _packets(blob, rows, coding, first, stop)
        lent = sum(_capacity(packet, coding) for packet in packets[: needed - first])
        if not first or lent >= _borrowed(packets[needed - first], coding):
            break
    available = 0
    for number, packet in enumerate(packets):
        if number < needed - first or _borrowed(packet, coding) > available:
            packets[number] = _silenced(packet, coding, available)
        elif available > 511:
            break
        available += _capacity(packet, coding)
    return packets


def _check_count(blob: Blob, start: Start, found: int, end: int) -> None:
    """For an unbroken chain of packets. A Xing header is believed if both its counts are off."""
    packets, size = found - start.packets, end - start.end
    if abs(packets) == 1:  # old encoders count the header as a packet, and tags as its bytes
        is_off = packets * size in start.coding.sizes.values()
    else:
        is_off = packets * size > 0
    is_off = is_off and start.end > 0
    if packets < -_SLACK or (is_off and packets < 0):
        raise truncated(f"its header claims {start.packets} MPEG frames, but it holds {found}")
    if is_off:  # unless another file was joined to it
        has_tags = _after_tags(blob, start.end) > start.end
        if not (has_tags or (packets > _SLACK and coding_of(blob.read(start.end, 4)))):
            raise Unreadable(
                f"its header claims {start.packets} MPEG frames, but it holds {found}, so its "
                "audio may be shifted. Copy it again, or convert it with ffmpeg."
            )


class Mp3(Decoder):
    """The blob starts with the first packet."""

    def probe(self, blob: Blob, fast: bool) -> Header:
        start = read_start(blob)
        coding, packets, padding = start.coding, start.packets, start.padding
        if not start.is_certain:
            index = _index(blob)
            found, gaps = index["facts"][:2].tolist()
            if not gaps:
                _check_count(blob, start, found, int(index["rows"][:, 3].max(initial=start.audio)))
            if not packets or found > packets + _SLACK:
                packets, padding = found, 0
            elif found < packets and not gaps:
                packets, padding = found, max(padding - (packets - found) * coding.frames, 0)
        frames = max(packets * coding.frames - start.delay - padding, 0)
        return Header(frames, layout_of(coding.channels, coding.rate, SEEK))

    def span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        index = _index(blob)
        _, _, delay, *head = index["facts"].tolist()
        if not (coding := coding_of(bytes(head))):
            raise damaged(0)
        start += delay
        # A frame depends on the two granules of 576 frames before its own.
        needed = max(start // coding.frames - math.ceil(2 * 576 / coding.frames), 0)
        stop = -(-(start + len(out)) // coding.frames)
        packets = _with_run_up(blob, index["rows"], coding, needed, stop)
        first = stop - len(packets)
        # libsndfile stops at a length that it guesses from the first packet, so that is a small
        # one. And mpg123 rounds alike only every 512 frames, so silence keeps that rhythm.
        silent = (first - 1) % (8 if coding.frames == 576 else 4) + 1
        data = coding.silence * silent + b"".join(packets) + coding.silence
        decode_bytes(data, start - (first - silent) * coding.frames, out)
