"""Finds the packets of a span in a FLAC file.

libFLAC seeks by decoding the packets that it tries. We only read their numbers.
"""

from typing import NamedTuple

from seqchunk._util.ranges import ceil_div
from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob

# A file is this signature, blocks of metadata of which the first is the stream info, and packets.
_SIGNATURE = b"fLaC"
_METADATA_HEAD_BYTES = 4  # a byte for the type, and three for the size
_IS_LAST_METADATA = 0x80
_MOST_METADATA = 100
# These fields of the stream info are given by their bytes in the file.
_FEWEST_FRAMES_FIELD = slice(8, 10)
_MOST_FRAMES_FIELD = slice(10, 12)
_MOST_BYTES_FIELD = slice(15, 18)
_STREAM_INFO_END = 42

# A packet's head is two bytes of sync, a byte that codes its length and its rate, a byte that
# codes its channels and bits, its number, any length and rate that have no code, and a CRC.
_FIXED_LENGTH_SYNC = b"\xff\xf8"
_PREFIX_BYTES = 3
_NUMBER_START = 4
_BYTES_OF_LENGTH_BY_CODE = {6: 1, 7: 2}
_BYTES_OF_RATE_BY_CODE = {12: 1, 13: 2, 14: 2}
_LONGEST_HEAD = 16
_CRC_POLYNOMIAL = 0x107

_TAIL_BYTES = 2**16
_WIDE_SEARCH_BYTES = 2**16
_MOST_GUESSES = 40


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc <<= 1
        if crc & 0x100:
            crc ^= _CRC_POLYNOMIAL
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


class _Place(NamedTuple):
    """The number of a packet, and the byte at which it starts."""

    packet: int
    byte: int


class _StreamInfo(NamedTuple):
    """What the start of a file says, if all packets but the last have one length."""

    info: bytes
    """The file's first bytes, up to the end of the stream info."""
    packet_frames: int
    audio_start: int
    prefix: bytes
    """The bytes with which each packet of that length starts."""


def is_flac(blob: Blob) -> bool:
    return blob.read(0, len(_SIGNATURE)) == _SIGNATURE


def starts_late(blob: Blob) -> bool:
    """Returns whether a file was cut out of another and kept its numbers, which mislead a seek."""
    if not is_flac(blob):
        return False
    first_head = blob.read(_after_metadata(blob), _LONGEST_HEAD)
    return bool(_packet_number(first_head))


def check_end(blob: Blob, frames: int) -> None:
    """Refuses a FLAC file whose last packets are not those that its length implies."""
    stream = _read_stream(blob)
    if not stream:
        return
    tail_start = max(blob.size - _TAIL_BYTES, stream.audio_start)
    tail = blob.read(tail_start, _TAIL_BYTES)
    places: list[_Place] = []
    offset = len(tail)
    while len(places) < 2:
        offset = tail.rfind(stream.prefix, 0, offset)
        if offset < 0:
            return
        number = _packet_number(tail[offset : offset + _LONGEST_HEAD])
        if number is not None:
            places.append(_Place(number, tail_start + offset))
    last, before_last = places
    # Two numbers in a row are no accident.
    if last.packet != before_last.packet + 1:
        return
    expected = (frames - 1) // stream.packet_frames
    most_bytes = int.from_bytes(stream.info[_MOST_BYTES_FIELD], "big")
    # The very last packet may have another prefix, and is then not among the two.
    if not expected - 2 <= last.packet <= expected:
        fault = f"it ends near frame {last.packet * stream.packet_frames}"
    elif most_bytes and before_last.byte - stream.audio_start > before_last.packet * most_bytes:
        fault = "it has more bytes than those can take"
    else:
        return
    raise Unreadable(
        f"its header says {frames} frames, but {fault}: it is truncated, was joined with `cat`, or "
        "its writer did not finish. Copy it again, or convert it with ffmpeg."
    )


def span_as_a_file(blob: Blob, frames: int, start: int, count: int) -> tuple[bytes, int] | None:
    """Returns a small FLAC file that holds a span, and how many frames come before the span in it.

    Returns None if the blob is no FLAC with packets of one length, or if they are not where they
    belong.
    """
    stream = _read_stream(blob)
    if not stream:
        return None
    file_start = _Place(0, stream.audio_start)
    file_end = _Place(ceil_div(frames, stream.packet_frames), blob.size)
    # The last packet is shorter and so has another prefix. It comes with the one before it.
    last_findable = max(file_end.packet - 2, 0)
    first_packet = min(start // stream.packet_frames, last_findable)
    stop_packet = ceil_div(start + count, stream.packet_frames)
    low = _find(blob, stream.prefix, first_packet, file_start, file_end)
    if not low:
        return None
    high: _Place | None = file_end
    if stop_packet < file_end.packet - 1:
        high = _find(blob, stream.prefix, stop_packet, low, file_end)
    if not high:
        return None
    only_metadata = bytes([_IS_LAST_METADATA]) + stream.info[len(_SIGNATURE) + 1 :]
    data = _SIGNATURE + only_metadata + blob.read(low.byte, high.byte - low.byte)
    return data, start - first_packet * stream.packet_frames


def _read_stream(blob: Blob) -> _StreamInfo | None:
    """Returns None unless the blob is FLAC with packets of one length, numbered from 0."""
    info = blob.read(0, _STREAM_INFO_END)
    if not info.startswith(_SIGNATURE) or info[_FEWEST_FRAMES_FIELD] != info[_MOST_FRAMES_FIELD]:
        return None
    packet_frames = int.from_bytes(info[_FEWEST_FRAMES_FIELD], "big")
    if not packet_frames:
        return None
    audio_start = _after_metadata(blob)
    head = blob.read(audio_start, _LONGEST_HEAD)
    if not head.startswith(_FIXED_LENGTH_SYNC) or _packet_number(head) != 0:
        return None
    return _StreamInfo(info, packet_frames, audio_start, head[:_PREFIX_BYTES])


def _after_metadata(blob: Blob) -> int:
    position = len(_SIGNATURE)
    for _ in range(_MOST_METADATA):
        head = blob.read(position, _METADATA_HEAD_BYTES).ljust(_METADATA_HEAD_BYTES, b"\xff")
        position += _METADATA_HEAD_BYTES + int.from_bytes(head[1:], "big")
        if head[0] & _IS_LAST_METADATA:
            break
    return position


def _packet_number(head: bytes) -> int | None:
    """Returns the number of the packet that starts with these bytes, if their CRC is right."""
    if len(head) < _LONGEST_HEAD:
        return None
    # The number is written as UTF-8 writes a character, but may be larger: the first byte's
    # leading ones count the bytes, and each further byte holds six bits.
    first_byte = head[_NUMBER_START]
    leading_ones = 8 - (first_byte ^ 0xFF).bit_length()
    number = first_byte & (0x7F >> leading_ones)
    end = _NUMBER_START + max(leading_ones, 1)
    for byte in head[_NUMBER_START + 1 : end]:
        number = (number << 6) | (byte & 0x3F)
    end += _BYTES_OF_LENGTH_BY_CODE.get(head[2] >> 4, 0)
    end += _BYTES_OF_RATE_BY_CODE.get(head[2] & 0x0F, 0)
    # The CRC of a head together with its own CRC is 0.
    crc = 0
    for byte in head[: end + 1]:
        crc = _CRC_TABLE[crc ^ byte]
    return None if crc else number


def _find(blob: Blob, prefix: bytes, wanted: int, low: _Place, high: _Place) -> _Place | None:
    """Finds a packet between two known ones, by guesses from the mean size of those between."""
    for guess in range(_MOST_GUESSES):
        if low.packet == wanted:
            return low
        mean_bytes = (high.byte - low.byte) / (high.packet - low.packet)
        packets_ahead: float = wanted - low.packet
        if guess % 3 == 2:
            # Where loudness is very uneven, halving gets there sooner.
            packets_ahead = (high.packet - low.packet) / 2
        # The search covers three packets, with the guess in their middle.
        earliest = low.byte + 1
        position = max(low.byte + int((packets_ahead - 1.5) * mean_bytes), earliest)
        search_bytes = 3 * int(mean_bytes) + 2**10
        places = _packets_between(blob, prefix, position, search_bytes, low, high)
        if not places and position > earliest:
            places = _packets_between(blob, prefix, earliest, _WIDE_SEARCH_BYTES, low, high)
        if not places:
            return None
        for place in places:
            if place.packet > wanted:
                high = place
                break
            low = place
    return None


def _packets_between(
    blob: Blob, prefix: bytes, position: int, count: int, low: _Place, high: _Place
) -> list[_Place]:
    """Returns the packets between `low` and `high` that start in `count` bytes from `position`."""
    data = blob.read(position, min(count, high.byte - position) + _LONGEST_HEAD)
    places = []
    offset = data.find(prefix)
    while offset >= 0:
        number = _packet_number(data[offset : offset + _LONGEST_HEAD])
        byte = position + offset
        if number is not None and low.packet < number < high.packet and byte < high.byte:
            low = _Place(number, byte)
            places.append(low)
        offset = data.find(prefix, offset + 1)
    return places
