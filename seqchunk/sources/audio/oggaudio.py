"""Vorbis and Opus in Ogg by span: a fresh decoder gets the span's packets, after a run-up."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, islice, pairwise
from typing import NamedTuple

import numpy as np

from seqchunk.core.layout import SEEK, SEQUENTIAL
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import ogg
from seqchunk.sources.audio.decoder import Decoder, Pieces, damaged, indexes, layout_of, truncated
from seqchunk.sources.audio.sndfile import Sndfile, decode_bytes
from seqchunk.sources.audio.xiph import (
    OPUS_RATE,
    Codec,
    Opus,
    codec_of,
    header_count,
    opus_duration,
)
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob
from seqchunk.storage.cache import Arrays

# An Opus decoder never quite forgets where it started, so it always starts at the same places.
OPUS_BLOCK, OPUS_RUN_UP = OPUS_RATE, OPUS_RATE // 5
_END_BYTES = 2**15
_PAGES_AT_ONCE, _MOST_PAGES_IN_A_PACKET = 32, 256
_NO_DAMAGE = -1


class _Stream(NamedTuple):
    codec: Codec
    serial: int
    audio: int
    """The byte at which the headers end."""


class _Timed(NamedTuple):
    """A page on which packets of audio end, or the last one."""

    page: ogg.Page
    duration: int
    last_begun: int
    """The start of the page on which its last packet begins."""
    follows: bool
    """Whether the pages since the previous such page are all there."""


def _read_headers(blob: Blob) -> _Stream | None:
    """Of the first stream, if it is Vorbis or Opus."""
    run, ended = list[ogg.Page](), 0
    for page in ogg.pages(blob, 0, blob.size, 2**13):
        if run and page.serial != run[0].serial:
            continue
        if page.number != run[-1].number + 1 if run else page.start:
            raise damaged(0)
        run.append(page)
        count = header_count(bytes(run[0].body[:8]))
        ended += len(page.lacing) - page.lacing.count(255)
        # Old encoders let the audio begin on the headers' last page.
        if ended > count or (ended == count and page.lacing.endswith(b"\xff")):
            return None
        if ended == count and len(packets := ogg.Packets(run)) == count > 0:
            return _Stream(codec_of(tuple(packets[n] for n in range(count))), page.serial, page.end)
    raise truncated("it ends within its headers")


def _own_pages(pages: Iterable[ogg.Page], serial: int) -> Iterator[ogg.Page]:
    for page in pages:
        if page.flags & ogg.FIRST:
            raise Unreadable(
                f"another recording starts at byte {page.start}, as when Ogg files are joined with "
                "`cat`: convert it with ffmpeg, or keep the files apart"
            )
        if page.serial == serial:
            yield page


def _timed(pages: Iterable[ogg.Page], stream: _Stream) -> Iterator[_Timed]:
    own, follows = _own_pages(pages, stream.serial), True
    # Among pages that follow each other, their number less their place is the same.
    for _, numbered in groupby(enumerate(own), lambda pair: pair[1].number - pair[0]):
        earlier = list[ogg.Page]()
        while new := [page for _, page in islice(numbered, _PAGES_AT_ONCE)]:
            packets = ogg.Packets(run := earlier + new)
            durations = np.bincount(packets.last_page, stream.codec.durations(packets), len(run))
            last = packets.last_page.searchsorted(np.arange(len(run)), "right") - 1
            for place in range(len(earlier), len(run)):
                page, duration = run[place], int(durations[place])
                if duration or page.flags & ogg.LAST:
                    begun = run[packets.first_page[last[place]]] if duration else page
                    yield _Timed(page, duration, begun.start, follows)
                    follows = True
            earlier = run[packets.first_page[-1] if len(packets) else 0 :]
            if len(earlier) > _MOST_PAGES_IN_A_PACKET:
                raise damaged(earlier[0].start)
        follows = False


def _origin(blob: Blob, stream: _Stream, first: _Timed) -> int:
    """The granule at which the audio starts, which is not 0 in a recording of a broadcast."""
    origin = first.page.granule - first.duration
    if origin > 0 and next(ogg.pages(blob, stream.audio, blob.size, 2**13)).start > stream.audio:
        raise damaged(stream.audio)
    return max(origin, 0) if first.page.flags & ogg.LAST else origin


def _is_steady(pages: list[_Timed]) -> bool:
    """Whether granules advance as the packets do. They do not if an encoder copied timestamps."""
    return all(_agrees(now, before.page.granule) for before, now in pairwise(pages))


def _agrees(timed: _Timed, granule_before: int) -> bool:
    padding = granule_before + timed.duration - timed.page.granule
    return timed.follows and (padding == 0 or bool(timed.page.flags & ogg.LAST))


def _length_from_the_ends(blob: Blob, stream: _Stream) -> int | None:
    """In granules, if the first and the last pages leave no doubt about it."""
    first_pages = islice(ogg.pages(blob, stream.audio, blob.size, _END_BYTES), 3)
    head = list(_timed(first_pages, stream))
    for size in (_END_BYTES, 3 * ogg.LONGEST_PAGE):
        start = max(blob.size - size, stream.audio)
        tail = list(_timed(ogg.pages(blob, start, blob.size), stream))
        if len(tail) >= 3:
            break
    if not (head and tail and tail[-1].page.flags & ogg.LAST):
        return None
    origin = _origin(blob, stream, head[0])
    if origin < 0 or not (_is_steady(head) and _is_steady(tail)):
        return None
    return tail[-1].page.granule - origin


def _build_index(blob: Blob, checks: bool) -> Arrays:
    """A row for each page: the time at its end, where its last packet begins, and its end.

    Times are counted from the packets, as a full decode does. Granules only bridge damage.
    Checksums are most of the work. While packets and granules agree, they can wait for a chunk.
    """
    if not (stream := _read_headers(blob)):
        raise damaged(0)
    rows, length, origin, damage = [(0, stream.audio, stream.audio)], None, None, _NO_DAMAGE
    time = granule = 0
    for timed in _timed(ogg.pages(blob, stream.audio, blob.size, checks=checks), stream):
        page, duration = timed.page, timed.duration
        if origin is None:
            granule = origin = _origin(blob, stream, timed)
        elif not (checks or _agrees(timed, granule)):
            return _build_index(blob, checks=True)
        elif not timed.follows:
            damage = len(rows) - 1 if damage == _NO_DAMAGE else damage
            duration = page.granule - granule
            if not 0 <= duration < 2**40:
                raise damaged(rows[-1][2])
        time += duration
        if page.flags & ogg.LAST:
            padding = min(max(granule + duration - page.granule, 0), duration)
            length = min(time - padding, page.granule - origin)
        granule = page.granule
        if timed.duration:
            rows.append((time, timed.last_begun, page.end))
    if length is None:
        raise truncated("its last Ogg page is missing or damaged")
    headers = stream.codec.headers
    # libsndfile counts Opus's delay from granule 0, even where the audio starts later.
    skipped = max(stream.codec.delay - (origin or 0), 0)
    facts = [stream.serial, length, skipped, damage, (origin or 0) < 0]
    return {
        "rows": np.array(rows, np.int64),
        "facts": np.array([*facts, *accumulate(map(len, headers))]),
        "headers": np.frombuffer(b"".join(headers), np.uint8),
    }


class _Index:
    def __init__(self, blob: Blob, checks: bool = False) -> None:
        topic = "checked-ogg-1" if checks else "ogg-1"
        arrays = indexes.get(blob, topic, lambda: _build_index(blob, checks))
        self.blob, self.rows = blob, arrays["rows"]
        facts = arrays["facts"].tolist()
        self.serial, self.length, self.skipped, self.first_damage, self.starts_early = facts[:5]
        data, ends = arrays["headers"].tobytes(), facts[5:]
        self.codec = codec_of(tuple(data[a:b] for a, b in pairwise([0, *ends])))

    def packets(self, first: int, stop: int) -> tuple[ogg.Packets, np.ndarray]:
        """Those that cover these times and one more before them, and the time at each one's end."""
        times = self.rows[:, 0]
        low = int(np.searchsorted(times, first, "right")) - 1 if first > 0 else 0
        high = int(np.searchsorted(times, stop))
        if high == len(times):
            raise Unreadable(
                "its last Ogg page claims more audio than its packets hold, as when an encoder "
                "copied a gap in the timestamps: convert it with ffmpeg"
            )
        (before, begun, after), (time, _, end) = self.rows[[low, high]].tolist()
        if first - before >= 3 * self.codec.longest_packet:  # the next page has the run-up too
            begun = after
        run = list[ogg.Page]()
        for page in _own_pages(ogg.pages(self.blob, begun, end), self.serial):
            if run and page.number != run[-1].number + 1:
                break
            run.append(page)
        if not run or run[-1].end != end:
            raise damaged(run[-1].end if run else begun)
        packets = ogg.Packets(run)
        ends = np.cumsum(self.codec.durations(packets))
        if not len(ends) or time - ends[-1] > max(first, 0):
            raise damaged(begun)
        return packets, ends + (time - ends[-1])

    def decode(
        self, packets: ogg.Packets, ends: np.ndarray, run_up: int, start: int, out: np.ndarray
    ) -> None:
        """`run_up` is the time from which the decoder must be fed, and `start` that of `out`."""
        codec = self.codec
        first = int(ends.searchsorted(run_up, "right"))
        stop = int(ends.searchsorted(start + len(out) * codec.step)) + 1
        if isinstance(codec, Opus):
            origin = int(ends[first]) - opus_duration(packets[first])
        else:
            first -= 1  # a Vorbis decoder's first packet gives nothing
            origin = int(ends[first])
        data = ogg.write(
            [
                (*ogg.segments_of(codec.headers[:1]), [0]),
                (*ogg.segments_of(codec.headers[1:]), [0, 0]),
                (*packets.segments(first, stop), (ends[first:stop] - origin).tolist()),
            ]
        )
        decode_bytes(data, (start - origin) // codec.step, out)


def _check_pages(blob: Blob) -> None:
    """For an Ogg file of a rarer sort, whose decoder would step over damage."""
    numbers, is_over = dict[int, int](), False
    end = 0
    for page in ogg.pages(blob, 0, blob.size):
        if page.number != numbers.get(page.serial, -1) + 1:
            raise damaged(end)
        numbers[page.serial], is_over, end = page.number, bool(page.flags & ogg.LAST), page.end
    if not is_over:
        raise truncated("its last Ogg page is missing or damaged")


class OggAudio(Decoder):
    has_fast_seek = True

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        if not (stream := _read_headers(blob)):
            _check_pages(blob)
            return None
        codec, length = stream.codec, _length_from_the_ends(blob, stream)
        access = SEQUENTIAL if isinstance(codec, Opus) and not fast else SEEK
        if length is None:
            index = _Index(blob, checks=True)
            if index.starts_early:  # decoders differ on what to trim, so it stays libsndfile's
                _check_pages(blob)
                return None
            length = index.length
        frames = max(length - codec.delay, 0) // codec.step
        # Even silence takes a byte for each packet.
        if frames > blob.size * 2**13:
            raise Unreadable(f"it is damaged: it claims {frames} frames in {blob.size} bytes")
        return Header(frames, layout_of(codec.channels, codec.rate, access))

    def span(self, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        index = _Index(blob)
        step = index.codec.step
        first = (start + index.skipped // step) * step
        stop = first + len(out) * step
        if not isinstance(index.codec, Opus):
            return index.decode(*index.packets(first, stop), first, first, out)
        blocks = range(first - first % OPUS_BLOCK, stop, OPUS_BLOCK)
        packets, ends = index.packets(blocks[0] - OPUS_RUN_UP, stop)
        for block in blocks:
            low, high = max(block, first), min(block + OPUS_BLOCK, stop)
            part = out[(low - first) // step : (high - first) // step]
            index.decode(packets, ends, block - OPUS_RUN_UP, low, part)

    def pieces(self, blob: Blob, header: Header) -> Pieces:
        index, left = _Index(blob, checks=True), header.frames
        time, _, end = index.rows[index.first_damage].tolist()
        if index.first_damage != _NO_DAMAGE:
            left = max(time - index.skipped, 0) // index.codec.step
        for piece in Sndfile().pieces(blob, header):
            yield piece[:left]
            if (left := left - len(piece)) <= 0:
                break
        if index.first_damage != _NO_DAMAGE:
            raise damaged(end)
