"""FLAC by span. libFLAC seeks by decoding the frames that it tries, and we only read their numbers.

What FLAC calls a frame is a packet here, since a frame is one sample of each channel.
"""

from typing import NamedTuple

from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob

_STREAM_INFO_END = 42
_LONGEST_HEAD = 16
_TAIL_BYTES = 2**16
_MOST_STEPS = 40
_MOST_METADATA = 100


def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [((value << 1) & 255) ^ (7 if value & 128 else 0) for value in table]
    return table


_CRC = _crc_table()


class _Place(NamedTuple):
    packet: int
    byte: int


class _Start(NamedTuple):
    info: bytes
    """The file's first bytes, up to the end of the stream info."""
    length: int
    """Of a packet, in frames."""
    audio: int
    prefix: bytes
    """How packets of that length start."""


def _read_start(blob: Blob) -> _Start | None:
    info = blob.read(0, _STREAM_INFO_END)
    length = int.from_bytes(info[8:10], "big")
    if not info.startswith(b"fLaC") or info[8:10] != info[10:12] or not length:
        return None
    audio = _after_metadata(blob)
    head = blob.read(audio, _LONGEST_HEAD)
    if not head.startswith(b"\xff\xf8") or _number(head) != 0:
        return None
    return _Start(info, length, audio, head[:3])


def starts_late(blob: Blob) -> bool:
    """Whether it was cut out of another file and kept its numbers, which would mislead a seek."""
    if blob.read(0, 4) != b"fLaC":
        return False
    return bool(_number(blob.read(_after_metadata(blob), _LONGEST_HEAD)))


def check_end(blob: Blob, frames: int) -> None:
    """Refuses a file whose last packets are not those that its length implies."""
    if not (start := _read_start(blob)):
        return
    position = max(blob.size - _TAIL_BYTES, start.audio)
    tail = blob.read(position, _TAIL_BYTES)
    numbers, at = list[int](), len(tail)
    while len(numbers) < 2 and (at := tail.rfind(start.prefix, 0, at)) >= 0:
        if (number := _number(tail[at : at + _LONGEST_HEAD])) is not None:
            numbers.append(number)
    # Two in a row are no accident. The very last may have another prefix.
    if len(numbers) < 2 or numbers[0] != numbers[1] + 1:
        return
    last, largest = (frames - 1) // start.length, int.from_bytes(start.info[15:18], "big")
    if not last - 2 <= numbers[0] <= last:
        found = f"it ends near frame {numbers[0] * start.length}"
    elif largest and position + at - start.audio > numbers[1] * largest:
        found = "it has more bytes than those can take"
    else:
        return
    raise Unreadable(
        f"its header says {frames} frames, but {found}: it is truncated, was joined with `cat`, or "
        "its writer did not finish. Copy it again, or convert it with ffmpeg."
    )


def span_as_a_file(blob: Blob, frames: int, start: int, count: int) -> tuple[bytes, int] | None:
    """A small FLAC file that holds the span, and how many frames come before the span in it.

    None if the file is no FLAC with packets of one length, or if they are not where they belong.
    """
    if not (found := _read_start(blob)):
        return None
    info, length, audio, prefix = found
    end = _Place(-(-frames // length), blob.size)
    # The last packet is shorter and so has another prefix. It comes with the one before it.
    first = max(min(start // length, end.packet - 2), 0)
    stop = -(-(start + count) // length)
    low = _find(blob, prefix, first, _Place(0, audio), end)
    high = end if stop >= end.packet - 1 or not low else _find(blob, prefix, stop, low, end)
    if not (low and high):
        return None
    # The stream info is marked as the last of the metadata.
    data = b"fLaC\x80" + info[5:] + blob.read(low.byte, high.byte - low.byte)
    return data, start - first * length


def _after_metadata(blob: Blob) -> int:
    position = 4
    for _ in range(_MOST_METADATA):
        head = blob.read(position, 4).ljust(4, b"\xff")
        position += 4 + int.from_bytes(head[1:], "big")
        if head[0] & 128:
            break
    return position


def _number(head: bytes) -> int | None:
    """Of the packet that starts with these bytes, if their checksum is right."""
    if len(head) < _LONGEST_HEAD:
        return None
    # It is written as UTF-8 writes a character, but may be larger.
    ones = 8 - (head[4] ^ 255).bit_length()
    number, end = head[4] & (127 >> ones), 4 + max(ones, 1)
    for byte in head[5:end]:
        number = (number << 6) | (byte & 63)
    end += {6: 1, 7: 2}.get(head[2] >> 4, 0) + {12: 1, 13: 2, 14: 2}.get(head[2] & 15, 0)
    crc = 0
    for byte in head[: end + 1]:
        crc = _CRC[crc ^ byte]
    return None if crc else number


def _find(blob: Blob, prefix: bytes, wanted: int, low: _Place, high: _Place) -> _Place | None:
    """Guesses from the mean size of the packets between two known ones, and narrows them."""
    for step in range(_MOST_STEPS):
        if low.packet == wanted:
            return low
        mean = (high.byte - low.byte) / (high.packet - low.packet)
        # Where loudness is very uneven, halving gets there sooner.
        ahead = (high.packet - low.packet) / 2 if step % 3 == 2 else wanted - low.packet
        position = max(low.byte + int((ahead - 1.5) * mean), low.byte + 1)
        found = _packets_from(blob, prefix, position, 3 * int(mean) + 2**10, low, high)
        if not found and position > low.byte + 1:
            found = _packets_from(blob, prefix, low.byte + 1, 2**16, low, high)
        if not found:
            return None
        for place in found:
            if place.packet > wanted:
                high = place
                break
            low = place
    return None


def _packets_from(
    blob: Blob, prefix: bytes, position: int, count: int, low: _Place, high: _Place
) -> list[_Place]:
    """Those between `low` and `high` that start in so many bytes."""
    data = blob.read(position, min(count, high.byte - position) + _LONGEST_HEAD)
    found, at = [], data.find(prefix)
    while at >= 0:
        number = _number(data[at : at + _LONGEST_HEAD])
        if number is not None and low.packet < number < high.packet and position + at < high.byte:
            found.append(low := _Place(number, position + at))
        at = data.find(prefix, at + 1)
    return found
