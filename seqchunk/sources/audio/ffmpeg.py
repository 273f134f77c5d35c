"""Whatever else FFmpeg reads, through PyAV: M4A, AAC, WebM, WMA, the sound of video files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np

from seqchunk.core.layout import SEEK, SEQUENTIAL, Layout
from seqchunk.errors import ConfigError, MachineFault, Unreadable, import_extra
from seqchunk.sources.audio.claims import check_adts, check_matroska
from seqchunk.sources.audio.decoder import (
    Decoder,
    Pieces,
    copy_span,
    indexes,
    layout_of,
    truncated,
)
from seqchunk.sources.audio.xiph import opus_duration
from seqchunk.sources.formats.base import Header, check_size
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import Arrays

# The index marks a packet every so often. A block starts at a mark, after a run-up of one mark.
SECONDS_IN_A_MARK, MARKS_IN_A_BLOCK = 0.5, 4
# Recorders in browsers give timestamps that are off by tens of milliseconds.
LONGEST_GAP_SECONDS = 0.1
PIECE = 2**14
_FIXED_SIZE = ("aac", "ac3", "eac3", "mp2", "mp3")
_LOSSY = (*_FIXED_SIZE, "opus", "vorbis")
_LOSSLESS = ("alac", "flac", "pcm_")
_CLAIM_THEIR_LENGTH = ("flac", "wv", "tta", "ape", "nistsphere")
# With no protocol, a playlist that poses as audio cannot make FFmpeg open other files or hosts.
_OPTIONS = {"protocol_whitelist": "none"}
_PLENTY_OF_BYTES = 2**28
_NO_TIME = -(2**63)
_SCALES = {"u8": 2.0**-7, "s16": 2.0**-15, "s32": 2.0**-31, "s64": 2.0**-63}


def _av() -> Any:
    try:
        return import_extra("av", "ffmpeg")
    except ConfigError as error:
        raise Unreadable(
            "libsndfile cannot decode it. Unless it is damaged, convert it to WAV or FLAC, or let "
            f"FFmpeg read it: {error}"
        ) from None


@contextmanager
def _opened(blob: Blob, **options: str) -> Iterator[Any]:
    """The file's first audio stream, with a fresh decoder."""
    av, options = _av(), options | _OPTIONS
    with blob.file_for_callbacks() as file:
        try:
            with av.open(file, "r", container_options=options, metadata_errors="ignore") as opened:
                # We read MPEG audio ourselves, and FFmpeg guesses it for any noise.
                if not opened.streams.audio or opened.format.name == "mp3":
                    raise Unreadable("FFmpeg cannot decode it: it holds no audio, or is damaged")
                stream = opened.streams.audio[0]
                if stream.codec_context is None:
                    raise Unreadable("FFmpeg has no decoder for its audio")
                stream.codec_context.thread_count = 1
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
                yield stream
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                _check_memory()
            raise Unreadable(
                f"FFmpeg cannot decode it ({error.strerror}): it is damaged, truncated or no audio"
            ) from None


def _check_memory() -> None:
    """FFmpeg also says that it has no memory when a damaged header claims a huge table."""
    try:
        np.empty(_PLENTY_OF_BYTES, np.uint8)
    except MemoryError:
        raise MachineFault("FFmpeg ran out of memory") from None


def _packets(stream: Any) -> Iterator[Any]:
    """The last is empty, and flushes the decoder."""
    for packet in stream.container.demux(stream):
        if packet.is_corrupt:
            raise Unreadable(f"it is damaged or truncated near byte {packet.pos}")
        yield packet


def _layout(frame: Any, access: str) -> Layout:
    return layout_of(frame.layout.nb_channels, frame.sample_rate, access)


def _decoded(packets: Iterable[Any], layout: Layout) -> Pieces:
    queue = _av().AudioFifo()
    try:
        for packet in packets:
            for frame in packet.decode():
                frame.pts = None
                if frame.sample_rate != layout.rate or not _joins(queue, frame):
                    raise Unreadable(
                        "its rate or its channels change midway: convert it to WAV or FLAC"
                    )
            if queue.samples >= PIECE:
                yield floats(queue.read(), layout)
    except (Unreadable, _av().FFmpegError):
        # What lies before the damage is good, however the pieces happen to fall.
        if queue.samples:
            yield floats(queue.read(), layout)
        raise
    if queue.samples:
        yield floats(queue.read(), layout)


def _joins(queue: Any, frame: Any) -> bool:
    try:
        queue.write(frame)
    except ValueError:
        return False
    return True


def floats(frame: Any, layout: Layout) -> np.ndarray:
    if _layout(frame, layout.access) != layout:
        raise Unreadable("its channels change midway: convert it to WAV or FLAC")
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples
    samples = samples.reshape(frame.samples, *layout.stored_shape)
    name = frame.format.packed.name
    if name not in _SCALES:
        return samples.astype(np.float32, copy=False)
    return (samples.astype(np.float32) - (128 if name == "u8" else 0)) * np.float32(_SCALES[name])


def _counted(stream: Any) -> Iterator[tuple[Any, int, Any]]:
    """Each packet, the frames that it gives, and the first decoded frame once there is one.

    Where the codec tells a packet's length, only the trimmed packets at the ends are decoded.
    """
    codec, first, usual = stream.codec_context.codec.canonical_name, None, 0
    is_bare_ac3 = stream.container.format.name in ("ac3", "eac3")
    for packet in _packets(stream):
        is_plain = packet.size and not (packet.is_discard or packet.has_sidedata("skip_samples"))
        # In bare AC-3, only the decoder's checksum tells a packet from damage.
        if is_plain and usual and codec in _FIXED_SIZE and not is_bare_ac3:
            count = usual
        elif is_plain and usual and codec == "opus":
            count = opus_duration(bytes(packet))
        else:
            frames = packet.decode()
            count = sum(frame.samples for frame in frames)
            usual = count if is_plain and first is not None else usual
            first = frames[0] if frames and first is None else first
        yield packet, count, first


def _build_index(blob: Blob) -> Arrays:
    """A row for each mark: the frames before it, and its packet's number and timestamp."""
    marks, done, expected, first = [(0, 0, _NO_TIME)], 0, None, None
    with _opened(blob) as stream:
        tick = float(stream.time_base)
        for number, (packet, count, first) in enumerate(_counted(stream)):
            if first is None or not packet.size:
                done += count
                continue
            rate, pts = first.sample_rate, packet.pts
            if done - marks[-1][0] >= rate * SECONDS_IN_A_MARK:
                marks.append((done, number, _NO_TIME if pts is None else pts))
            if pts is not None:
                gap = 0 if expected is None else pts * tick - expected
                if gap > max(LONGEST_GAP_SECONDS, 2 * count / rate):
                    raise Unreadable(
                        f"{gap:.2f} s of audio are missing at {done / rate:.2f} s, so the rest "
                        "would be shifted. Copy it again, or fill the gap with ffmpeg's "
                        "`-af aresample=async=1`."
                    )
                expected = pts * tick if done else None
            if expected is not None:
                expected += count / rate
            done += count
    return {"marks": np.array(marks, np.int64), "frames": np.array(done)}


def _index(blob: Blob) -> Arrays:
    return indexes.get(blob, f"ffmpeg-1-{_av().__version__}", lambda: _build_index(blob))


def _without_padding(
    blob: Blob, stream: Any, frames: int, rate: int, packet_frames: int
) -> int | None:
    """The length that an MP4 file states, if these frames exceed it by no more than padding."""
    stated = round((stream.duration or 0) * stream.time_base * rate)
    if len(stream.index_entries) and (delay := -stream.index_entries[0].timestamp) > 0:
        # An edit list, which cuts off the delay, is often rounded up to milliseconds.
        with _opened(blob, ignore_editlist="1") as unedited:
            exact = round(((unedited.duration or 0) - delay) * stream.time_base * rate)
        stated = exact if 0 < stated - exact <= rate / 500 else stated
    tag = stream.container.metadata.get("iTunSMPB", "")
    if itunes := re.match(r"\s*(?:[0-9A-Fa-f]{8} ){3}([0-9A-Fa-f]{16})", tag):
        stated = round(int(itunes[1], 16) * stream.time_base * rate) or stated
    return min(frames, stated) if abs(frames - stated) <= 4 * packet_frames else None


def _length(blob: Blob, stream: Any, start: list[int], rate: int) -> int:
    """`start` has the frames of the first packets, of which the last is a whole one."""
    container, usual = stream.container.format.name, start[-1]
    if container.startswith("matroska"):
        check_matroska(blob)
    elif container == "aac":
        check_adts(blob)
    is_mp4 = container.startswith("mov")
    if is_mp4 and len(entries := stream.index_entries):
        last = entries[len(entries) - 1]
        check_size(last.pos + last.size, blob.size)
        # A file in fragments states no count of packets.
        if stream.frames and stream.codec_context.codec.canonical_name != "vorbis":
            frames = sum(start) + (len(entries) - len(start)) * usual
            if stated := _without_padding(blob, stream, frames, rate, usual):
                return stated
    frames = int(_index(blob)["frames"])
    claimed = round((stream.duration or 0) * stream.time_base * rate)
    if container in _CLAIM_THEIR_LENGTH and frames < claimed:
        raise truncated(f"its header claims {claimed} frames, but {frames} can be decoded")
    return (is_mp4 and _without_padding(blob, stream, frames, rate, usual)) or frames


def _from_mark(blob: Blob, mark: list[int], run_up: int, layout: Layout) -> Pieces:
    """The audio from `run_up` packets after the mark on."""
    _, number, pts = mark
    for seeks in (True, False) if pts != _NO_TIME else (False,):
        with _opened(blob) as stream:
            if seeks:
                if (packets := _sought(stream, pts)) is None:
                    continue
            else:
                packets = islice(_packets(stream), number, None)
            for packet in islice(packets, run_up):
                packet.decode()
            yield from _decoded(packets, layout)
            return


def _sought(stream: Any, pts: int) -> Iterator[Any] | None:
    """The packets from the one with this timestamp on, if the container can find it."""
    # Other containers make their timestamps up, and not always alike.
    if not stream.container.format.name.startswith(("mov", "matroska", "aac")):
        return None
    stream.container.seek(pts, stream=stream)
    packets = _packets(stream)
    for packet in packets:
        if packet.pts is None or packet.pts >= pts:
            return chain([packet], packets) if packet.pts == pts else None
    return None


class Ffmpeg(Decoder):
    has_fast_seek = True

    def takes(self, codec: str) -> bool:
        return True

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        with _opened(blob) as stream:
            codec = stream.codec_context.codec.canonical_name
            if not self.takes(codec):
                return None
            start, first = list[int](), None
            for _, count, first in _counted(stream):  # noqa: B007
                start.append(count)
                if count and sum(start) > count:
                    break
            if first is None:
                raise Unreadable("it holds no audio, or is truncated")
            by_span = codec.startswith(_LOSSLESS) or (fast and codec in _LOSSY)
            layout = _layout(first, SEEK if by_span else SEQUENTIAL)
            return Header(_length(blob, stream, start, first.sample_rate), layout)

    def span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        marks, stop = _index(blob)["marks"], start + len(out)
        blocks = marks[::MARKS_IN_A_BLOCK, 0]
        for block in range(np.searchsorted(blocks, start, "right") - 1, len(blocks)):
            own = marks[block * MARKS_IN_A_BLOCK].tolist()
            before = marks[max(block * MARKS_IN_A_BLOCK - 1, 0)].tolist()
            if own[0] >= stop:
                break
            low = max(own[0], start)
            high = blocks[block + 1] if block + 1 < len(blocks) else stop
            pieces = _from_mark(blob, before, own[1] - before[1], header.layout)
            copy_span(pieces, low - own[0], out[low - start : high - start])

    def pieces(self, blob: Blob, header: Header) -> Pieces:
        return _from_mark(blob, [0, 0, _NO_TIME], 0, header.layout)
