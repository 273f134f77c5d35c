"""Compares how much audio a header claims with how much the file holds.

A library reads the lesser of the two without a word, so a file that was cut off, or whose writer
never finished the header, would pass for a shorter one.
"""

import io
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.decoder import after_id3, damaged, joined
from seqchunk.sources.formats.base import check_size
from seqchunk.storage.blob import Blob

# A writer on a pipe cannot know the size, and claims about this much.
_PLACEHOLDER_SIZES = (0x7F000000, 2**31, 2**32, 2**63, 2**64)
_NEAR_A_PLACEHOLDER = 2**17
# libsndfile claims these sizes for the audio and for the file, until it closes the file.
_UNCLOSED_SIZES = (0, 16)
_MOST_CHUNKS = 1000
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
# A chunk's name and size take this many bytes in RIFF and AIFF. The file is such a chunk too.
_CHUNK_HEAD_BYTES = 8
_AUDIO_CHUNKS = (b"data", b"SSND", b"BODY")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN", b"LIST", b"id3 ")
# So many unexplained bytes may follow the audio, or fewer if the file's own size includes them.
_HARMLESS_BYTES = 1024
_HARMLESS_BYTES_INSIDE = 64
_LARGEST_CLUSTER = 2**20
_MPEG_FORMAT_TAGS = (b"\x50\0", b"\x55\0")

_ADTS_SYNC = re.compile(rb"\xff[\xf0\xf1\xf8\xf9]")
# In the six bytes that start an ADTS packet, 13 bits before the last five give its size.
_ADTS_SIZE_END = 6
_ADTS_SIZE_MASK = 2**13 - 1
_SHORTEST_ADTS_PACKET = 7
# A file has a handful of boxes at its top, unless it is in fragments.
_MOST_MP4_BOXES = 12
# The segment holds all else in a Matroska file.
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"


class _Container(NamedTuple):
    """The shape of the chunks in one sort of file."""

    order: Literal["little", "big"]
    first_chunk: int = 12
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    size_includes: int = 0
    """The bytes of a chunk's head that its size counts."""


_RIFF = _Container("little")
_WAVE64 = _Container(
    "little", first_chunk=40, name_bytes=16, size_bytes=8, alignment=8, size_includes=24
)
_CAF = _Container("big", first_chunk=8, size_bytes=8, alignment=1)
_CONTAINERS = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"BW64": _RIFF,
    b"RIFX": _Container("big"),
    b"FORM": _Container("big"),
    b"riff": _WAVE64,
    b"caff": _CAF,
}
_AU_CONTAINERS = {b".snd": _Container("big"), b"dns.": _Container("little")}


class _Chunk(NamedTuple):
    """A chunk of a container. Its start and its size leave out its head."""

    name: bytes
    start: int
    size: int


def _chunks(blob: Blob, container: _Container, position: int) -> Iterator[_Chunk]:
    head_bytes = container.name_bytes + container.size_bytes
    for _ in range(_MOST_CHUNKS):
        head = blob.read(position, head_bytes)
        if len(head) < head_bytes or not _CHUNK_NAME.match(head):
            return
        stated_size = int.from_bytes(head[container.name_bytes :], container.order)
        size = max(stated_size - container.size_includes, 0)
        yield _Chunk(head[:4], position + head_bytes, size)
        padding = -size % container.alignment
        position += head_bytes + size + padding


def mpeg_in_wav(blob: Blob) -> int | None:
    """Returns where the packets start, if a WAV file holds MPEG audio."""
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
    """Returns the byte at which the audio really ends, in the containers that claim a size."""
    head = blob.read(0, 36)
    if container := _AU_CONTAINERS.get(head[:4]):
        start = int.from_bytes(head[4:8], container.order)
        size = int.from_bytes(head[8:12], container.order)
        return _real_end(blob, container, _Chunk(b"data", start, size), 0)
    container = _CONTAINERS.get(head[:4])
    if container is None:
        return None
    chunks = _chunks(blob, container, container.first_chunk)
    audio = next((chunk for chunk in chunks if chunk.name in _AUDIO_CHUNKS), None)
    if audio is None:
        return None
    claimed_file_size = 0
    if head[12:16] == b"ds64":  # RF64 has both sizes in its first chunk, with 64 bits each
        claimed_file_size = int.from_bytes(head[20:28], "little") + _CHUNK_HEAD_BYTES
        audio = audio._replace(size=int.from_bytes(head[28:36], "little"))
    elif container.size_bytes == 4:
        claimed_file_size = int.from_bytes(head[4:8], container.order) + _CHUNK_HEAD_BYTES
    return _real_end(blob, container, audio, claimed_file_size)


def _real_end(blob: Blob, container: _Container, audio: _Chunk, claimed_file_size: int) -> int:
    """Returns where the audio ends, allowing for writers' known mistakes, or refuses the file.

    `claimed_file_size` is 0 if the header claims none.
    """
    end = audio.start + audio.size
    is_placeholder = any(
        abs(audio.size - size) <= _NEAR_A_PLACEHOLDER for size in _PLACEHOLDER_SIZES
    )
    if end > blob.size:
        # Some writers count the chunk's or the file's header as data.
        file_is_whole = claimed_file_size in (blob.size, blob.size + _CHUNK_HEAD_BYTES)
        counts_header = file_is_whole and end - blob.size <= audio.start
        if not (is_placeholder or counts_header):
            check_size(end, blob.size)
        return blob.size
    # Such a size may also reach over the head of the next chunk.
    earlier_end = end - _CHUNK_HEAD_BYTES
    reaches_over_list = earlier_end >= audio.start and blob.read(earlier_end, 4) == b"LIST"
    if reaches_over_list and _is_chunk(blob, container, earlier_end):
        return earlier_end
    # A size of 32 bits wraps around in a file of more than 4 GiB.
    unwrapped_end = end + (blob.size - end) // 2**32 * 2**32
    for candidate in (end, unwrapped_end):
        if _is_explained(blob, container, candidate):
            _check_no_file_follows(blob, container, candidate)
            return candidate
    if is_placeholder or (audio.size, claimed_file_size) == _UNCLOSED_SIZES:
        return blob.size
    is_inside = claimed_file_size == blob.size and audio.size > 0
    harmless_bytes = _HARMLESS_BYTES_INSIDE if is_inside else _HARMLESS_BYTES
    if blob.size - unwrapped_end <= harmless_bytes:
        return unwrapped_end
    claims_audio = audio.size > 8  # AIFF's chunk has 8 bytes before its first frame
    if claims_audio and _is_padding(blob, end):
        return end
    claim = f"{audio.size} bytes of audio" if claims_audio else "0 frames"
    raise Unreadable(
        f"its header says {claim}, but {blob.size - audio.start} bytes follow it: its writer did "
        "not finish. Rewrite it, as with `sox --ignore-length`."
    )


def _is_explained(blob: Blob, container: _Container, end: int) -> bool:
    """Returns whether the file's end, a tag or a chunk comes next, with or without padding."""
    padding = -end % container.alignment
    for position in (end, end + padding):
        if position >= blob.size or blob.read(position, 16).startswith(_TAGS):
            return True
        if _is_chunk(blob, container, position):
            return True
    return False


def _check_no_file_follows(blob: Blob, container: _Container, end: int) -> None:
    """Refuses files that were joined. The second looks like one more chunk of the first."""
    if blob.size - end <= _HARMLESS_BYTES:
        return
    signature = blob.read(0, 4)
    for position in {end, end + -end % container.alignment}:
        for chunk in _chunks(blob, container, position):
            if chunk.name == signature:
                raise joined(chunk.start - container.name_bytes - container.size_bytes)


def _is_chunk(blob: Blob, container: _Container, position: int) -> bool:
    chunk = next(_chunks(blob, container, position), None)
    return chunk is not None and chunk.start + chunk.size <= blob.size + _CHUNK_HEAD_BYTES


def _is_padding(blob: Blob, end: int) -> bool:
    """Returns whether only zeros follow, with which recorders fill a file's last cluster."""
    if blob.size - end > _LARGEST_CLUSTER:
        return False
    return not blob.read(end, _LARGEST_CLUSTER).strip(b"\0")


def check_sphere(blob: Blob, offset: int, layout: Layout) -> None:
    """Refuses a SPHERE file that has fewer raw frames than it claims, or another file after."""
    claim = re.match(rb"NIST_1A.*?sample_count -i (\d+)", blob.read(0, 1024), re.S)
    if not claim:
        return
    count = int(claim[1])
    counts_all_channels = offset + count * layout.stored_dtype.itemsize == blob.size
    if not counts_all_channels:
        end = offset + count * layout.stored_bytes
        check_size(end, blob.size)
        if end < blob.size and blob.read(end, 7) == b"NIST_1A":
            raise joined(end)


def check_mp4(blob: Blob) -> None:
    """Refuses MP4 files that were joined, of which FFmpeg reads only the first."""
    position = 0
    for _ in range(_MOST_MP4_BOXES):
        head = blob.read(position, 16)
        if position and head[4:8] == b"ftyp":
            raise joined(position)
        size = int.from_bytes(head[:4], "big")
        if size == 1:  # it has 64 bits, and follows the box's name
            size = int.from_bytes(head[8:], "big")
        position += size
        if not size or position >= blob.size:
            return


def check_adts(blob: Blob) -> None:
    """Walks the packets of bare AAC, which has no timestamps to show where FFmpeg skips damage."""
    # A recording of a broadcast may start within a packet.
    first_sync = _ADTS_SYNC.search(blob.read(0, 2**13))
    position = first_sync.start() if first_sync else 0
    with io.BufferedReader(blob.file(), 2**18) as file:
        while file.seek(position) < blob.size:
            head = file.read(_ADTS_SIZE_END)
            if len(head) == _ADTS_SIZE_END and _ADTS_SYNC.match(head):
                size = (int.from_bytes(head, "big") >> 5) & _ADTS_SIZE_MASK
                position += max(size, _SHORTEST_ADTS_PACKET)
            elif head.startswith((b"TAG", b"APETAG")):
                return
            else:
                after_tags = after_id3(blob, position)
                if after_tags == position:
                    raise damaged(position)
                position = after_tags
    check_size(position, blob.size)


def check_matroska(blob: Blob) -> None:
    """Refuses a Matroska or WebM file that is shorter than its segment claims."""
    head = blob.read(0, 128)
    segment = head.find(_MATROSKA_SEGMENT)
    size_start = segment + len(_MATROSKA_SEGMENT)
    if segment < 0 or size_start + 8 > len(head) or not head[size_start]:
        return
    # The first set bit of a size tells its width. If all bits after that are set, it is unknown.
    width = 9 - head[size_start].bit_length()
    all_set = 2 ** (7 * width) - 1
    size = int.from_bytes(head[size_start : size_start + width], "big") & all_set
    if size != all_set:
        check_size(size_start + width + size, blob.size)
