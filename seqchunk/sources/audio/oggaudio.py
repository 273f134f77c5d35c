"""Decodes a span of Vorbis or Opus in Ogg from its own packets.

Note [Ogg run-up]
-----------------
Each span gets a fresh decoder, and a small Ogg file that is put together in memory: the headers,
a run-up of packets whose frames are thrown away, and the packets of the span. Times count granules
from the first packet. A granule is a frame in Vorbis, and 1/48,000 s in Opus.

A Vorbis packet overlaps only the one before it, and a decoder's first packet gives nothing. So one
packet of run-up gives the same bits as a full decode. For example, take frames 10,000 to 11,000
of a steady tone at 44.1 kHz, whose packets give 1,024 frames each:

    packet ends at   9,792    10,816     11,840
    holds            run-up   the span   the span

The decoder's output starts at 9,792, so its first 208 frames are thrown away.

An Opus decoder never quite forgets where it started. Only a decode from the file's start is exact,
and that is what a file gets without `seek: fast`. With it, time is cut into tiles of 1 s, and each
tile has a fresh decoder that starts 0.2 s before it. A frame then has the same bits whichever span
asks for it. For example, take frames 95,000 to 97,000 at 48 kHz, with packets of 960 and a delay of
312. The times 95,312 to 97,312 lie in two tiles:

    tile from   run-up from   packets     thrown away   kept
    48,000      38,400        40 to 99    56,912        688
    96,000      86,400        90 to 101   9,600         1,312
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, islice, pairwise
from typing import NamedTuple

import numpy as np

from seqchunk._util.ranges import ceil_div
from seqchunk.core import decodes
from seqchunk.core.layout import SEEK, SEQUENTIAL
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import ogg
from seqchunk.sources.audio.decoder import (
    CORE_HAS_LIBSNDFILE,
    Blocks,
    Decoder,
    audio_layout,
    damaged,
    joined,
    seek_index,
)
from seqchunk.sources.audio.points import NO_POINTS, SeekPoints
from seqchunk.sources.audio.sndfile import Sndfile, decode_bytes
from seqchunk.sources.formats.base import Header, truncated
from seqchunk.storage.blob import Blob, Bytes
from seqchunk.storage.cache import NamedArrays

# See Note [Ogg run-up].
_OPUS_TILE = ogg.OPUS_RATE
_OPUS_RUN_UP = ogg.OPUS_RATE // 5
_HEADER_READ_BYTES = 2**13
# The length is taken from so many pages at each end, which usually lie within so many bytes.
_PAGES_AT_AN_END = 3
_BYTES_AT_AN_END = 2**15
_PAGES_AT_ONCE = 32
_MOST_PAGES_IN_A_PACKET = 256
# Even silence takes a byte for each packet.
_MOST_FRAMES_IN_A_BYTE = 2**13
_LONGEST_GAP = 2**40
_NO_DAMAGE = -1
_NO_LAST_PAGE = "its last Ogg page is missing or damaged"


class OggAudio(Decoder):
    """Vorbis and Opus. Other Ogg files are checked for damage and left to the next decoder."""

    has_fast_seek = True
    most_bytes_without_points = 2**19

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        stream = _read_headers(blob)
        if not stream:
            _check_all_pages(blob)
            return None
        length = _length_from_the_ends(blob, stream)
        codec = stream.codec
        delay = codec.delay
        if length is None:
            index = _Index(blob, checks=True)
            # Opus does not allow such a start, so it is left to a decoder that bears with it.
            if index.starts_early and isinstance(codec, ogg.Opus):
                _check_all_pages(blob)
                return None
            length = index.length
            delay = index.delay
        frames = max(length - delay, 0) // codec.granules_per_frame
        if frames > blob.size * _MOST_FRAMES_IN_A_BYTE:
            raise Unreadable(f"it is damaged: it claims {frames} frames in {blob.size} bytes")
        can_seek = fast or isinstance(codec, ogg.Vorbis)
        access = SEEK if can_seek else SEQUENTIAL
        return Header(frames, audio_layout(codec.channels, codec.rate, access))

    def plan_decodes(self, table: decodes.Decodes, spans: np.ndarray) -> None:
        if not CORE_HAS_LIBSNDFILE:
            return
        can_seek = np.array([layout.access == SEEK for layout in table.layouts])
        codecs = np.where(can_seek, decodes.OGG, decodes.OGG_FROM_START)
        table.columns[decodes.CODEC, spans] = codecs[table.columns[decodes.LAYOUT, spans]]

    def seek_points(self, blob: Blob, header: Header) -> SeekPoints:
        """Returns a point for each page. Its mark is the time at the page's end."""
        index = _Index(blob)
        if index.starts_early:
            return NO_POINTS
        codec = index.codec
        times, last_packet_starts, page_ends = index.rows.T
        first_served = times
        if isinstance(codec, ogg.Opus):
            first_served = ceil_div(times + _OPUS_RUN_UP, _OPUS_TILE) * _OPUS_TILE
            first_served[0] = 0
        per_frame = codec.granules_per_frame
        skipped = index.delay // per_frame
        return SeekPoints(
            starts=first_served // per_frame - skipped,
            from_bytes=last_packet_starts,
            marks=times,
            stops=times // per_frame - skipped,
            to_bytes=page_ends,
            marks_the_end=True,
        )

    def read_span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        """Decodes the span as Note [Ogg run-up] describes."""
        index = _Index(blob)
        codec = index.codec
        _check_rate(header, codec)
        per_frame = codec.granules_per_frame
        start_time = (start + index.delay // per_frame) * per_frame
        stop_time = start_time + len(out) * per_frame
        if isinstance(codec, ogg.Vorbis):
            packets, end_times = index.read_packets(start_time, stop_time)
            _decode(codec, packets, end_times, start_time, start_time, out)
            return
        first_tile = start_time - start_time % _OPUS_TILE
        packets, end_times = index.read_packets(first_tile - _OPUS_RUN_UP, stop_time)
        for tile in range(first_tile, stop_time, _OPUS_TILE):
            kept_from = max(tile, start_time)
            kept_until = min(tile + _OPUS_TILE, stop_time)
            first_frame = (kept_from - start_time) // per_frame
            stop_frame = (kept_until - start_time) // per_frame
            tile_out = out[first_frame:stop_frame]
            _decode(codec, packets, end_times, tile - _OPUS_RUN_UP, kept_from, tile_out)

    def read_blocks(self, blob: Blob, header: Header) -> Blocks:
        """Yields libsndfile's decode up to the first damage, which libsndfile would step over."""
        index = _Index(blob, checks=True)
        codec = index.codec
        _check_rate(header, codec)
        good_time, _, good_end = index.rows[index.row_before_damage].tolist()
        if index.is_plain:
            yield from Sndfile().read_blocks(blob, header)
        elif good_time:
            # libsndfile is misled by all that is unusual in the pages, so it gets new ones.
            data = _as_a_file(codec, *index.read_packets(0, good_time))
            skip = index.delay // codec.granules_per_frame
            for block in Sndfile().read_blocks(Bytes(data, blob.name), header):
                yield block[skip:]
                skip = max(skip - len(block), 0)
        if index.row_before_damage != _NO_DAMAGE:
            raise damaged(good_end)


def _check_rate(header: Header, codec: ogg.Codec) -> None:
    """Refuses the header that an index may hold for Opus which states no rate: one of 8 kHz."""
    if header.layout.rate != codec.rate:
        raise Unreadable(
            f"it is decoded at {codec.rate} Hz, but was indexed at {header.layout.rate} Hz, which "
            "loses its high frequencies: index it again"
        )


def _decode(
    codec: ogg.Codec,
    packets: ogg.Packets,
    end_times: np.ndarray,
    fed_from: int,
    start_time: int,
    out: np.ndarray,
) -> None:
    """Fills `out` from `start_time` on, with a decoder whose output starts by `fed_from`.

    See Note [Ogg run-up].
    """
    stop_time = start_time + len(out) * codec.granules_per_frame
    first = int(end_times.searchsorted(fed_from, "right"))
    stop = int(end_times.searchsorted(stop_time)) + 1
    if isinstance(codec, ogg.Vorbis):
        first -= 1  # the decoder's first packet gives nothing
        output_start = int(end_times[first])
    else:
        output_start = int(end_times[first]) - ogg.opus_duration(packets[first])
    data = _as_a_file(codec, packets, end_times - output_start, first, stop)
    decode_bytes(data, (start_time - output_start) // codec.granules_per_frame, out)


def _as_a_file(
    codec: ogg.Codec, packets: ogg.Packets, granules: np.ndarray, first: int = 0, stop: int = 0
) -> bytes:
    """Returns an Ogg file of the packets from `first` to `stop`, by default of all."""
    stop = stop or len(packets)
    # The first header has a page of its own, and so do the other headers.
    return ogg.write(
        [
            (*ogg.segments_of(codec.headers[:1]), [0]),
            (*ogg.segments_of(codec.headers[1:]), [0, 0]),
            (*packets.segments(first, stop), granules[first:stop].tolist()),
        ]
    )


# The pages and their times


class _LogicalStream(NamedTuple):
    """The first logical stream of a file."""

    codec: ogg.Codec
    serial: int
    audio_start: int
    """The byte at which the headers end."""


class _TimedPage(NamedTuple):
    """A page on which packets of audio end, or the stream's last page."""

    page: ogg.Page
    duration: int
    last_packet_start: int
    """The start of the page on which its last packet begins."""
    follows: bool
    """Whether the pages since the previous timed page are all there."""


def _read_headers(blob: Blob) -> _LogicalStream | None:
    """Returns the first stream, if it is Vorbis or Opus and its audio starts on a new page."""
    run: list[ogg.Page] = []
    ended = 0
    for page in ogg.pages(blob, 0, blob.size, _HEADER_READ_BYTES):
        if not run:
            is_in_place = page.start == 0
        elif page.serial == run[0].serial:
            is_in_place = page.number == run[-1].number + 1
        else:
            continue
        if not is_in_place:
            raise damaged(0)
        run.append(page)
        header_count = ogg.header_count(bytes(run[0].body[:8]))
        ended += ogg.packets_ended(page.lacing)
        if ended < header_count:
            continue
        # Old encoders let the audio begin on the headers' last page.
        if ended > header_count or ogg.ends_within_a_packet(page):
            return None
        packets = ogg.Packets(run)
        if header_count and len(packets) == header_count:
            headers = tuple(packets[number] for number in range(header_count))
            return _LogicalStream(ogg.codec_of(headers), page.serial, page.end)
    raise truncated("it ends within its headers")


def _check_all_pages(blob: Blob) -> None:
    """Refuses a damaged Ogg file of a rarer sort, whose decoder would step over the damage."""
    next_number_by_serial: dict[int, int] = {}
    previous = None
    for page in ogg.pages(blob, 0, blob.size):
        # The first pages of all streams come before any other.
        if previous and page.flags & ~previous.flags & ogg.FIRST:
            raise joined(page.start)
        if page.number != next_number_by_serial.get(page.serial, 0):
            raise damaged(previous.end if previous else 0)
        next_number_by_serial[page.serial] = page.number + 1
        previous = page
    if not previous or not ogg.ends_stream(blob, previous, previous.end):
        raise truncated(_NO_LAST_PAGE)


def _unbroken_runs(pages: Iterable[ogg.Page]) -> Iterator[Iterator[ogg.Page]]:
    """Splits a stream's pages wherever some are missing."""
    # Among pages that follow each other, their number less their place is the same.
    for _, run in groupby(enumerate(pages), lambda pair: pair[1].number - pair[0]):
        yield (page for _, page in run)


def _timed_pages(
    blob: Blob, pages: Iterable[ogg.Page], stream: _LogicalStream
) -> Iterator[_TimedPage]:
    """Yields the stream's pages that end audio, with the time that their packets give."""
    follows = True
    for run in _unbroken_runs(ogg.pages_of_stream(blob, pages, stream.serial)):
        # A block starts again with the last whole packet, on which the next duration may depend.
        carried: list[ogg.Page] = []
        while new_pages := list(islice(run, _PAGES_AT_ONCE)):
            block = carried + new_pages
            packets = ogg.Packets(block)
            packet_durations = stream.codec.durations(packets)
            page_durations = np.bincount(packets.last_page, packet_durations, len(block))
            last_packet = packets.last_page.searchsorted(np.arange(len(block)), "right") - 1
            for place, page in enumerate(new_pages, len(carried)):
                duration = int(page_durations[place])
                if duration:
                    begun_on = block[packets.first_page[last_packet[place]]]
                elif page.is_last:
                    begun_on = page
                else:
                    continue
                yield _TimedPage(page, duration, begun_on.start, follows)
                follows = True
            carried = block[packets.first_page[-1] :] if len(packets) else block
            if len(carried) > _MOST_PAGES_IN_A_PACKET:
                raise damaged(carried[0].start)
        follows = False


def _first_granule(blob: Blob, stream: _LogicalStream, first: _TimedPage) -> int:
    """Returns the granule at which the audio starts, which is not 0 in a recorded broadcast."""
    granule = first.page.granule - first.duration
    if granule > 0:
        # It is also above 0 if damage took the first page.
        first_intact = next(ogg.pages(blob, stream.audio_start, blob.size, _HEADER_READ_BYTES))
        if first_intact.start > stream.audio_start:
            raise damaged(stream.audio_start)
    if first.page.is_last or first.page.flags & ogg.LAST:  # its granule leaves out the padding
        return max(granule, 0)
    return granule


def _granule_agrees(timed: _TimedPage, granule_before: int) -> bool:
    """Returns whether a page's granule advances by what its packets give, but for padding."""
    if not timed.follows:
        return False
    return timed.page.is_last or timed.page.granule == granule_before + timed.duration


def _length_from_the_ends(blob: Blob, stream: _LogicalStream) -> int | None:
    """Returns the length in granules, if the first and the last pages leave no doubt about it."""
    from_the_start = ogg.pages(blob, stream.audio_start, blob.size, _BYTES_AT_AN_END)
    head = list(_timed_pages(blob, islice(from_the_start, _PAGES_AT_AN_END), stream))
    for tail_bytes in (_BYTES_AT_AN_END, _PAGES_AT_AN_END * ogg.LONGEST_PAGE):
        tail_start = max(blob.size - tail_bytes, stream.audio_start)
        tail = list(_timed_pages(blob, ogg.pages(blob, tail_start, blob.size), stream))
        if len(tail) >= _PAGES_AT_AN_END:
            break
    if not (head and tail and tail[-1].page.is_last) or tail[-1].page.granule == ogg.NO_GRANULE:
        return None
    first_granule = _first_granule(blob, stream, head[0])
    # Granules do not agree with the packets if an encoder copied timestamps.
    neighbours = [*pairwise(head), *pairwise(tail)]
    is_steady = all(_granule_agrees(timed, before.page.granule) for before, timed in neighbours)
    if first_granule < 0 or not is_steady:
        return None
    return tail[-1].page.granule - first_granule


# The index


class _Index:
    """Where each time lies in a file. With `checks`, the CRC of every page has been compared."""

    rows: np.ndarray
    """For each page: the time at its end, its `last_packet_start`, and the byte at its end."""
    length: int
    delay: int
    """The time that a decoder gives before frame 0."""
    is_plain: int
    """Whether the rate is stated, the granules count the packets from 0, and one page is last."""
    row_before_damage: int
    starts_early: int
    """Whether the granule of the first frame is below 0."""

    def __init__(self, blob: Blob, checks: bool = False) -> None:
        topic = "checked-ogg-2" if checks else "ogg-2"
        arrays = seek_index(blob, topic, lambda: _build_index(blob, checks))
        self._blob = blob
        self.rows = arrays["rows"]
        (
            self._serial,
            self.length,
            self.delay,
            self.is_plain,
            self.row_before_damage,
            self.starts_early,
            *header_ends,
        ) = arrays["facts"].tolist()
        data = arrays["headers"].tobytes()
        headers = tuple(data[begin:end] for begin, end in pairwise([0, *header_ends]))
        self.codec = ogg.codec_of(headers)

    def read_packets(self, start_time: int, stop_time: int) -> tuple[ogg.Packets, np.ndarray]:
        """Returns the packets that cover these times and one before, and the time at each end."""
        times = self.rows[:, 0]
        row_before = 0
        if start_time > 0:
            row_before = int(np.searchsorted(times, start_time, "right")) - 1
        last_row = int(np.searchsorted(times, stop_time))
        if last_row == len(times):
            raise Unreadable(
                "its last Ogg page claims more audio than its packets hold, as when an encoder "
                "copied a gap in the timestamps: convert it with ffmpeg"
            )
        time_before, first_byte, next_page_start = self.rows[row_before].tolist()
        last_time, _, end_byte = self.rows[last_row].tolist()
        if start_time - time_before >= 3 * self.codec.longest_packet:
            first_byte = next_page_start  # the next page has the run-up too
        packets = ogg.Packets(self._read_run(first_byte, end_byte))
        elapsed = np.cumsum(self.codec.durations(packets))
        if not len(elapsed):
            raise damaged(first_byte)
        first_time = last_time - elapsed[-1]
        if first_time > max(start_time, 0):
            raise damaged(first_byte)
        return packets, first_time + elapsed

    def _read_run(self, first_byte: int, end_byte: int) -> list[ogg.Page]:
        """Returns the stream's pages within these bytes, or raises if some are missing."""
        run: list[ogg.Page] = []
        pages = ogg.pages(self._blob, first_byte, end_byte)
        for page in ogg.pages_of_stream(self._blob, pages, self._serial):
            if run and page.number != run[-1].number + 1:
                break
            run.append(page)
        if not run:
            raise damaged(first_byte)
        if run[-1].end != end_byte:
            raise damaged(run[-1].end)
        return run


def _build_index(blob: Blob, checks: bool) -> NamedArrays:
    """Returns the arrays of an `_Index`.

    Times are counted from the packets, as a full decode does. Granules only bridge damage.
    CRCs are most of the work. While packets and granules agree, they can wait for a span's read.
    """
    stream = _read_headers(blob)
    if not stream:
        raise damaged(0)
    rows = [(0, stream.audio_start, stream.audio_start)]
    row_before_damage = _NO_DAMAGE
    length = None
    time = 0
    first_granule = 0
    granule_before = None
    is_plain = stream.codec.states_rate
    pages = ogg.pages(blob, stream.audio_start, blob.size, checks=checks)
    for timed in _timed_pages(blob, pages, stream):
        page = timed.page
        duration = timed.duration
        if page.granule == ogg.NO_GRANULE and not duration:  # an empty last page may have none
            page = page._replace(granule=granule_before or 0)
        if granule_before is None:
            first_granule = _first_granule(blob, stream, timed)
            granule_before = first_granule
        elif not checks and not _granule_agrees(timed, granule_before):
            return _build_index(blob, checks=True)
        elif not timed.follows:
            if row_before_damage == _NO_DAMAGE:
                row_before_damage = len(rows) - 1
            duration = page.granule - granule_before
            if not 0 <= duration < _LONGEST_GAP:
                _, _, good_end = rows[-1]
                raise damaged(good_end)
        time += duration
        is_flagged_rightly = page.is_last == bool(page.flags & ogg.LAST)
        if not (is_flagged_rightly and _granule_agrees(timed, granule_before)):
            is_plain = False
        if page.is_last:
            overshoot = granule_before + duration - page.granule
            padding = min(max(overshoot, 0), duration)
            length = min(time - padding, page.granule - first_granule)
        granule_before = page.granule
        if timed.duration:
            rows.append((time, timed.last_packet_start, page.end))
    if length is None:
        raise truncated(_NO_LAST_PAGE)
    is_plain = is_plain and first_granule == 0
    starts_early = first_granule < 0
    header_ends = accumulate(map(len, stream.codec.headers))
    # Vorbis drops what lies before granule 0. libsndfile would drop it from the first page's end.
    delay = stream.codec.delay + max(-first_granule, 0)
    facts = [stream.serial, length, delay, is_plain, row_before_damage, starts_early]
    return {
        "rows": np.array(rows, np.int64),
        "facts": np.array([*facts, *header_ends]),
        "headers": np.frombuffer(b"".join(stream.codec.headers), np.uint8),
    }
