"""Ogg with unusual pages, FLAC with packets out of order, and files that were joined."""

import io
import json
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk.cli import main
from seqchunk.core import fill
from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import flac, ogg
from seqchunk.storage.blob import Bytes
from tests.sources.audio import FFMPEG, Spans, lively, made_by

FLAGS, GRANULE = 5, slice(6, 14)


def encode(samples, rate, container, subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=container)
    return file.getvalue()


def decode(data, dtype="float32"):
    return soundfile.read(io.BytesIO(data), dtype=dtype)[0]


# Ogg


def pages_of(data):
    return [bytearray(data[x.start : x.end]) for x in ogg.pages(Bytes(data, "a"), 0, len(data))]


def file_of(pages):
    for page in pages:
        page[22:26] = bytes(4)
        page[22:26] = ogg._crc(bytes(page))
    return b"".join(pages)


def start_late(pages, granules=48000):
    for page in pages[2:]:
        page[GRANULE] = struct.pack("<q", struct.unpack("<q", page[GRANULE])[0] + granules)


def start_within_the_delay(pages):
    start_late(pages, 90)


def drop_the_flag(pages):
    pages[-1][FLAGS] &= ~ogg.LAST


def flag_two_pages(pages):
    pages[-2][FLAGS] |= ogg.LAST


def add_an_empty_page(pages):
    empty = pages[-1][:26] + b"\0"
    empty[FLAGS] = ogg.LAST
    empty[GRANULE] = struct.pack("<q", -1)
    empty[18:22] = struct.pack("<I", len(pages))
    pages.append(empty)


def record_a_broadcast(pages):
    start_late(pages, 10**10)
    drop_the_flag(pages)


@pytest.fixture(scope="module", params=["OPUS", "VORBIS"])
def usual_ogg(request):
    data = encode(lively(40001), 16000, "OGG", request.param)
    assert len(pages_of(data)) > 4
    return data, decode(data)


@pytest.mark.parametrize(
    "change",
    [
        start_late,
        start_within_the_delay,
        drop_the_flag,
        flag_two_pages,
        add_an_empty_page,
        record_a_broadcast,
    ],
)
def test_the_same_packets_on_other_pages_give_the_same_samples(usual_ogg, change):
    data, expected = usual_ogg
    change(pages := pages_of(data))
    assert np.array_equal(Spans(file_of(pages)).read(0, 10**6), expected)
    fast = Spans(file_of(pages), "fast").read(30000, 10**6)
    np.testing.assert_allclose(fast, expected[30000:], atol=0.01)


@pytest.mark.parametrize("early", [100, 5000])
def test_vorbis_drops_what_lies_before_the_start_of_its_clock(early):
    data = encode(lively(40001), 16000, "OGG", "VORBIS")
    start_late(pages := pages_of(data), -early)
    assert np.array_equal(Spans(file_of(pages)).read(0, 10**6), decode(data)[early:])


def test_ogg_may_end_with_any_whole_page_but_not_within_one(usual_ogg):
    data, expected = usual_ogg
    whole_pages = b"".join(pages_of(data)[:-1])
    for tag in (b"", b"TAG" + bytes(125)):
        samples = Spans(whole_pages + tag).read(0, 10**6)
        assert len(samples) > 15000 and np.array_equal(samples, expected[: len(samples)])
    unfinished = bytearray(pages_of(data)[-1][:26] + b"\1\xff" + bytes(255))
    unfinished[FLAGS] = 0
    for rest in (b"O", bytes(500), data[len(whole_pages) : -1], file_of([unfinished])):
        with pytest.raises(Unreadable, match="truncated"):
            Spans(whole_pages + rest)


@pytest.mark.parametrize("seek", ["exact", "fast"])
def test_opus_without_an_original_rate_has_48_khz(seek):
    data = encode(lively(20000), 48000, "OGG", "OPUS")
    pages = pages_of(data)
    pages[0][40:44] = bytes(4)
    spans = Spans(file_of(pages), seek)
    assert spans.header.layout.rate == 48000
    assert np.array_equal(spans.read(0, 10**6), decode(data))
    # An index may still hold the header that libsndfile gives.
    at_8_khz = Layout("<FLOAT", (), 8000, spans.header.layout.access)
    spans.header = spans.header._replace(layout=at_8_khz)
    with pytest.raises(Unreadable, match="index it again"):
        spans.read(0, 100)


# FLAC

PACKET = 4096
NOISE = np.random.default_rng(0).integers(-99, 99, 9 * PACKET + 50).astype(np.int16)


def packets_of(rate=16000):
    """Returns the metadata and the packets of `NOISE`."""
    data = encode(NOISE, rate, "FLAC")
    prefix = data[data.index(b"\xff\xf8") :][:4]
    starts = [data.index(prefix + bytes([number])) for number in range(9)]
    starts += [data.rindex(b"\xff\xf8"), len(data)]
    return data[: starts[0]], [data[starts[n] : starts[n + 1]] for n in range(10)]


def without_a_length(metadata):
    return metadata[:22] + bytes(4) + metadata[26:]


METADATA, PACKETS = packets_of()
_, AT_ANOTHER_RATE = packets_of(22050)
DISORDERS = {
    "lost": lambda n: PACKETS[:n] + PACKETS[n + 1 :],
    "repeated": lambda n: PACKETS[: n + 1] + PACKETS[n:],
    "swapped": lambda n: [*PACKETS[:n], PACKETS[n + 1], PACKETS[n], *PACKETS[n + 2 :]],
    "stray": lambda n: [*PACKETS[:n], PACKETS[0], *PACKETS[n:]],
    "one at another rate": lambda n: [*PACKETS[:n], AT_ANOTHER_RATE[n], *PACKETS[n + 1 :]],
    "the rest at another rate": lambda n: PACKETS[:n] + AT_ANOTHER_RATE[n:],
}


@settings(max_examples=60)
@given(st.sampled_from(list(DISORDERS)), st.integers(1, 8), st.integers(0, 9 * PACKET), st.data())
def test_flac_out_of_order_gives_no_wrong_sample(disorder, packet, start, data):
    packets = b"".join(DISORDERS[disorder](packet))
    with pytest.raises(Unreadable):
        Spans(METADATA + packets).read(0, 10**6)
    with pytest.raises(Unreadable):
        Spans(without_a_length(METADATA) + packets)
    count = data.draw(st.integers(1, 3 * PACKET))
    try:
        samples = Spans(METADATA + packets).read(start, count)
    except Unreadable:
        return
    assert np.array_equal(samples, NOISE[start : start + count])


@pytest.mark.parametrize("disorder", ["lost", "swapped", "one at another rate"])
def test_flac_out_of_order_fails_check_and_spares_the_other_chunks(tmp_path, capsys, disorder):
    data = METADATA + b"".join(DISORDERS[disorder](4))
    for start in (0, 7 * PACKET):
        assert np.array_equal(Spans(data).read(start, 5000), NOISE[start : start + 5000])
    (tmp_path / "a.flac").write_bytes(data)
    recipe = {"data": {"x": "a.flac"}, "chunk_length": 1000, "batch_size": 1}
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    assert main(["check", str(tmp_path / "r.yaml")]) == 1
    assert "lost or repeated" in capsys.readouterr().out


@pytest.mark.parametrize("disorder", list(DISORDERS)[:-1])
def test_flac_out_of_order_without_the_core(monkeypatch, disorder):
    monkeypatch.setattr(fill, "compiled", None)
    without_sizes = METADATA[:12] + bytes(6) + METADATA[18:]  # or else extra packets are refused
    spans = Spans(without_sizes + b"".join(DISORDERS[disorder](3)))
    assert spans.try_to_read(0, len(NOISE)) is None
    for start in range(0, len(NOISE), 1500):
        samples = spans.try_to_read(start, 5000)
        if samples is None:
            assert 3 * PACKET - 5000 < start < 5 * PACKET
        else:
            assert np.array_equal(samples, NOISE[start : start + 5000])


def test_a_sound_span_of_flac_needs_no_look_at_the_whole_file(monkeypatch):
    monkeypatch.setattr(fill, "compiled", None)
    samples = np.resize(NOISE, 2**21)
    spans = Spans(encode(samples, 16000, "FLAC"))
    monkeypatch.delattr(flac, "check_order")
    for start in (0, 10**6, len(samples) - 1):
        assert np.array_equal(spans.read(start, 9000), samples[start : start + 9000])


@pytest.mark.parametrize(("rates", "packet"), [((16000, 22050), 9), ((11025, 11001), 4)])
def test_flac_whose_last_packet_or_whose_uncoded_rate_differs(rates, packet):
    (metadata, packets), (_, others) = map(packets_of, rates)
    packets[packet] = others[packet]
    with pytest.raises(Unreadable, match="rate changes"):
        Spans(metadata + b"".join(packets)).read(0, 10**6)


def test_flac_whose_metadata_has_lost_bytes_is_refused_at_once():
    with pytest.raises(Unreadable, match="cannot be decoded"):
        Spans(METADATA[:60] + METADATA[68:] + b"".join(PACKETS))


def test_flac_with_packets_of_varying_length_keeps_its_chunks_before_damage():
    # The stream info allows packets of many lengths.
    metadata = METADATA[:8] + b"\0\x10" + METADATA[10:]
    packets = with_the_numbers_of_frames(PACKETS)
    spans = Spans(metadata + b"".join(packets[:4] + packets[5:]))
    assert np.array_equal(spans.read(5000, 5000), NOISE[5000:10000])
    with pytest.raises(Unreadable, match="lost or repeated"):
        spans.read(4 * PACKET, 100)


def with_the_numbers_of_frames(packets):
    def with_crc(data, polynomial, bits):
        crc = int.from_bytes(data, "big") << bits
        while crc >> bits:
            crc ^= polynomial << (crc.bit_length() - bits - 1)
        return data + crc.to_bytes(bits // 8, "big")

    renumbered = []
    for number, packet in enumerate(packets):
        head_end = 5 if packet[2] == packets[0][2] else 6
        head = b"\xff\xf9" + packet[2:4] + chr(number * PACKET).encode() + packet[5:head_end]
        body = packet[head_end + 1 : -2]
        renumbered.append(with_crc(with_crc(head, 0x107, 8) + body, 0x18005, 16))
    return renumbered


@pytest.mark.parametrize("number", [0, 2])
def test_flac_whose_samples_spell_the_head_of_a_packet(monkeypatch, number):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, 3 * PACKET).astype(np.int16)
    samples[5000:5003] = np.frombuffer(PACKETS[number][:6], ">i2")
    data = encode(samples, 16000, "FLAC")
    assert data.count(PACKETS[number][:6]) == 2  # noise is stored as it is
    monkeypatch.setattr(flac, "_SCAN_BYTES", 1000)
    flac.check_order(Bytes(data, "a"))
    assert np.array_equal(Spans(data).read(0, 10**6), samples)


# Files that were joined


@pytest.mark.parametrize("frames", [5000, 5001])
@pytest.mark.parametrize("container", ["WAV", "AIFF", "AU", "W64", "NIST"])
def test_joined_uncompressed_files_are_refused(container, frames):
    data = encode(lively(frames), 16000, container, "ULAW")
    with pytest.raises(Unreadable, match=r"another recording starts|did not finish"):
        Spans(data + data)


@pytest.mark.parametrize("frames", [len(NOISE), 20000])
def test_joined_flac_files_with_packets_of_two_lengths_are_refused(tmp_path, frames):
    second = made_by(f"flac -s -b 1000 --until={frames} in.wav -o out", tmp_path, NOISE)
    with pytest.raises(Unreadable, match=f"damaged from frame {len(NOISE)} on"):
        Spans(METADATA + b"".join(PACKETS) + second.read_bytes())


@pytest.mark.parametrize("options", ["-f ipod", "-c:a flac -f ogg"])
def test_joined_files_are_refused_where_ffmpeg_would_read_them(tmp_path, options):
    data = made_by(f"{FFMPEG} -t 0.3 {options} out", tmp_path).read_bytes()
    assert Spans(data).frames == 4800
    with pytest.raises(Unreadable, match=f"another recording starts at byte {len(data)}"):
        Spans(data + data)
