"""How much audio a header claims, against how much the file holds.

A library reads the lesser of the two without a word, so a file that was cut off, or whose writer
never finished the header, would pass for a shorter one.
"""

import io
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.decoder import after_id3, damaged
from seqchunk.sources.formats.base import check_size
from seqchunk.storage.blob import Blob

ByteOrder = Literal["little", "big"]
# A writer on a pipe cannot know the size, and claims about this much.
_PLACEHOLDERS, _NEAR = (0x7F000000, 2**31, 2**32, 2**63, 2**64), 2**17
_MOST_CHUNKS = 1000
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"LIST", b"id3 ")
_HARMLESS_BYTES, _HARMLESS_BYTES_INSIDE = 1024, 64
_MPEG_FORMAT_TAGS = (b"\x50\0", b"\x55\0")


class _Container(NamedTuple):
    order: ByteOrder
    first_chunk: int = 12
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_includes: int = 0


_RIFF = _Container("little")
_CONTAINERS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _Container("big"),
    b"FORM": _Container("big"),
    b"riff": _Container("little", 40, 16, 8, 8, 24),
    b"caff": _Container("big", 8, 4, 8, 1),
}


class Chunk(NamedTuple):
    name: bytes
    start: int
    size: int


def _chunks(blob: Blob, container: _Container, position: int) -> Iterator[Chunk]:
    head_bytes = container.name_bytes + container.size_bytes
    for _ in range(_MOST_CHUNKS):
        head = blob.read(position, head_bytes)
        if len(head) < head_bytes or not re.match(rb"[ -~]{4}", head):
            return
        size = int.from_bytes(head[container.name_bytes :], container.order)
        size = max(size - container.size_includes, 0)
        yield Chunk(head[:4], position + head_bytes, size)
        position += head_bytes + size + -size % container.alignment


def mpeg_in_wav(blob: Blob) -> int | None:
    """Where the MPEG frames of such a file start."""
    is_mpeg = False
    for name, start, _ in _chunks(blob, _RIFF, _RIFF.first_chunk):
        if name == b"fmt ":
            is_mpeg = blob.read(start, 2) in _MPEG_FORMAT_TAGS
            if not is_mpeg:
                break
        elif name == b"data" and is_mpeg:
            audio_end(blob)  # refuses a file that is cut short
            return start
    return None


def audio_end(blob: Blob) -> int | None:
    """The byte at which the audio really ends, in the containers that claim a size."""
    head = blob.read(0, 36)
    if head.startswith((b".snd", b"dns.")):
        container = _Container("big" if head.startswith(b".") else "little")
        start, size = (int.from_bytes(head[n : n + 4], container.order) for n in (4, 8))
        return _real_end(blob, container, Chunk(b"data", start, size), 0)
    if head[:4] not in _CONTAINERS:
        return None
    container = _CONTAINERS[head[:4]]
    chunks = _chunks(blob, container, container.first_chunk)
    data = next((chunk for chunk in chunks if chunk.name in (b"data", b"SSND", b"BODY")), None)
    if data is None:
        return None
    whole = int.from_bytes(head[4:8], container.order) + 8 if container.size_bytes == 4 else 0
    if head[12:16] == b"ds64":
        whole = int.from_bytes(head[20:28], "little") + 8
        data = data._replace(size=int.from_bytes(head[28:36], "little"))
    return _real_end(blob, container, data, whole)


def _real_end(blob: Blob, container: _Container, data: Chunk, whole: int) -> int:
    """`whole` is the size that the header claims for the file, if it claims one."""
    end = data.start + data.size
    is_placeholder = any(abs(data.size - limit) <= _NEAR for limit in _PLACEHOLDERS)
    if end > blob.size:
        # Some writers count the chunk's or the file's header as data.
        counts_header = whole in (blob.size, blob.size + 8) and end - blob.size <= data.start
        if not (is_placeholder or counts_header):
            check_size(end, blob.size)
        return blob.size
    if data.size >= 8 and blob.read(end - 8, 4) == b"LIST" and _chunk_at(blob, container, end - 8):
        return end - 8
    wrapped = end + (blob.size - end) // 2**32 * 2**32
    for candidate in (end, wrapped):
        if _is_explained(blob, container, candidate):
            return candidate
    if is_placeholder or (data.size, whole) == (0, 16):  # libsndfile's own, until it closes a file
        return blob.size
    is_inside = whole == blob.size and data.size
    if blob.size - wrapped <= (_HARMLESS_BYTES_INSIDE if is_inside else _HARMLESS_BYTES):
        return wrapped
    if data.size > 8 and _is_padding(blob, end):
        return end
    claim = f"{data.size} bytes of audio" if data.size > 8 else "0 frames"
    raise Unreadable(
        f"its header says {claim}, but {blob.size - data.start} bytes follow it: its writer did "
        "not finish. Rewrite it, as with `sox --ignore-length`."
    )


def _is_explained(blob: Blob, container: _Container, end: int) -> bool:
    """Whether the file's end, a chunk or a tag comes next, with or without the padding."""
    return any(
        position >= blob.size
        or blob.read(position, 16).startswith(_TAGS)
        or _chunk_at(blob, container, position)
        for position in (end, end + -end % container.alignment)
    )


def _chunk_at(blob: Blob, container: _Container, position: int) -> bool:
    chunk = next(_chunks(blob, container, position), None)
    return chunk is not None and chunk.start + chunk.size <= blob.size + 8


def _is_padding(blob: Blob, end: int) -> bool:
    """Recorders fill a file's last cluster with zeros."""
    return blob.size - end <= 2**20 and not blob.read(end, 2**20).strip(b"\0")


def check_sphere(blob: Blob, offset: int, layout: Layout) -> None:
    """For raw frames that start at `offset`."""
    if sphere := re.match(rb"NIST_1A.*?sample_count -i (\d+)", blob.read(0, 1024), re.S):
        count = int(sphere[1])
        counts_all_channels = offset + count * layout.stored_dtype.itemsize == blob.size
        if not counts_all_channels:
            check_size(offset + count * layout.stored_bytes, blob.size)


def check_adts(blob: Blob) -> None:
    """Bare AAC has no timestamps that would show where FFmpeg stepped over damage."""
    # A recording of a broadcast may start within a packet.
    sync = re.search(rb"\xff[\xf0\xf1\xf8\xf9]", blob.read(0, 2**13))
    position = sync.start() if sync else 0
    with io.BufferedReader(blob.file(), 2**18) as file:
        while file.seek(position) < blob.size:
            head = file.read(6)
            if head.startswith(b"ID3") and (end := after_id3(blob, position)) > position:
                position = end
            elif len(head) == 6 and head[0] == 255 and head[1] & 0xF6 == 0xF0:
                position += max((int.from_bytes(head[3:], "big") >> 5) & 8191, 7)
            elif head.startswith((b"TAG", b"APETAG")):
                return
            else:
                raise damaged(position)
    check_size(position, blob.size)


def check_matroska(blob: Blob) -> None:
    head = blob.read(0, 128)
    start = head.find(b"\x18\x53\x80\x67") + 4  # the segment, which holds all else
    if 4 <= start <= len(head) - 8 and head[start]:
        width = 9 - head[start].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(head[start : start + width], "big") & unknown
        if size != unknown:
            check_size(start + width + size, blob.size)
