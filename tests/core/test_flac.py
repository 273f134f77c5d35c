"""The core's FLAC decoder, against libsndfile and against the samples that were encoded."""

import io
import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqchunk.core import fill
from seqchunk.core.extents import DAMAGED, DECLINED, DONE
from tests.core import flac_streams
from tests.core.flac_streams import Recording, assert_decodes, decode, random_stream, spans_of

pytestmark = pytest.mark.skipif(not fill.compiled, reason="needs the compiled core")

# The options of `flac`, and the channels and bits that it is given.
FLAC_CASES = [
    *[(f"-{level}", 1 + level % 2, 16) for level in range(9)],
    ("-0", 2, 8),
    ("-5", 2, 16),
    ("-8", 2, 24),
    ("-8 -b 1152 -S 0.1s", 6, 24),
    ("--lax -l 32 -r 15 -b 32768 -q 15", 2, 16),
    ("--lax -l 32 -b 4099 --no-padding", 1, 24),
    ("-b 17 --no-seektable", 8, 16),
]
FFMPEG_CASES = [
    ("-compression_level 0", 1, 16),
    ("-compression_level 12 -frame_size 3000", 2, 16),
    ("-ch_mode right_side", 2, 24),
]


def voices(frames, channels, bits):
    """Returns related channels of tones and noise, with silence, wasted bits and clipping."""
    rng = np.random.default_rng(0)
    time = np.arange(frames)
    loudness = np.repeat(rng.random(frames // 1500 + 1) ** 6, 1500)[:frames, None]
    tones = np.sin(time * 0.03 + 40 * np.sin(time * 0.0003))[:, None]
    signal = 0.9 * tones + rng.normal(size=(frames, channels)) * loudness
    half = 2 ** (bits - 1)
    samples = (signal * half).astype(np.int64).clip(-half, half - 1)
    samples[frames // 5 : frames * 2 // 5] = 0
    samples[-frames // 4 :] &= -8
    return samples


def by_libsndfile(data, bits):
    samples, rate = soundfile.read(io.BytesIO(data), dtype="int32", always_2d=True)
    return Recording(data, samples >> (32 - bits), bits, rate)


def encoded(command, samples, bits, folder):
    subtype = "PCM_U8" if bits == 8 else f"PCM_{bits}"
    soundfile.write(folder / "in.wav", (samples << (32 - bits)).astype(np.int32), 44100, subtype)
    subprocess.run(shlex.split(command), cwd=folder, check=True, capture_output=True)
    return by_libsndfile((folder / "out.flac").read_bytes(), bits)


@pytest.fixture(scope="module")
def from_encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flac")
    flac = "flac -f --channel-map=none {} in.wav -o out.flac"
    ffmpeg = "ffmpeg -y -i in.wav {} out.flac"
    return {
        (options, channels, bits): encoded(
            command.format(options), voices(80002 // (1 + channels), channels, bits), bits, folder
        )
        for command, cases in [(flac, FLAC_CASES), (ffmpeg, FFMPEG_CASES)]
        for options, channels, bits in cases
    }


@pytest.fixture(scope="module")
def streams():
    return [random_stream(seed) for seed in range(120)]


@pytest.fixture(scope="module")
def long_one():
    """Three minutes whose loudness is so uneven that a guess from the mean size is far off."""
    rng = np.random.default_rng(0)
    loudness = np.repeat(rng.choice([0, 0, 3, 5000], 30), 100000)
    samples = (np.resize(rng.uniform(-1, 1, 99991), len(loudness)) * loudness).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, format="FLAC")
    return Recording(file.getvalue(), samples[:, None], 16, 16000)


@pytest.mark.parametrize("case", FLAC_CASES + FFMPEG_CASES, ids=str)
def test_files_from_encoders(from_encoders, case):
    recording = from_encoders[case]
    assert_decodes(recording)
    floats = soundfile.read(io.BytesIO(recording.data), dtype="float32", always_2d=True)[0]
    assert np.array_equal(decode(recording, 0, len(floats), "<FLOAT").samples, floats)


def test_a_file_that_was_written_to_a_pipe(from_encoders):
    recording = from_encoders[FLAC_CASES[0]]
    assert_decodes(recording._replace(data=recording.data[:22] + bytes(4) + recording.data[26:]))


def test_real_recordings(real):
    for path in real.glob("*.flac"):
        assert_decodes(by_libsndfile(path.read_bytes(), 16))


def test_all_that_the_format_allows(streams):
    for recording, _, _ in streams:
        assert_decodes(recording)
        if recording.bits % 8 == 0:
            theirs = by_libsndfile(recording.data, recording.bits)
            assert np.array_equal(theirs.samples, recording.samples)


@pytest.mark.slow
def test_many_more_streams():
    for seed in range(120, 1000):
        assert_decodes(random_stream(seed)[0])


def test_the_portable_form(from_encoders, streams):
    recordings = [*from_encoders.values(), *(recording for recording, _, _ in streams)]
    program = (
        "import pickle, sys; from seqchunk.core.fill import core_name\n"
        "from tests.core.flac_streams import assert_decodes\n"
        "assert 'AVX2' not in core_name()\n"
        "for recording in pickle.load(sys.stdin.buffer): assert_decodes(recording)"
    )
    subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps(recordings),
        env=os.environ | {"SEQCHUNK_PORTABLE": "1"},
        cwd=Path(__file__).parents[2],
        check=True,
    )


def harmed(rng, packets, number):
    """Returns what takes the place of a packet."""
    data = packets[number][1]
    at = int(rng.integers(len(data)))
    flipped = data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
    stray = packets[rng.integers(len(packets))][1]
    harms = [flipped, flipped, data[:at], b"", bytes(len(data)), b"\xff" * len(data), data + data]
    return rng.choice(np.array([*harms, stray, stray + data, rng.bytes(len(data))], object))


def test_damage_spares_the_spans_that_do_not_touch_it(streams):
    rng = np.random.default_rng(0)
    damaged_spans = 0
    for recording, start_of_file, packets in 3 * streams:
        number = int(rng.integers(len(packets)))
        parts = [data for _, data in packets]
        parts[number] = harmed(rng, packets, number)
        if number == 0 and not parts[0].startswith(packets[0][1][:-1]):
            parts[0] = b"\0" + parts[0]  # or else it may look like a file that starts late
        firsts = [*(first for first, _ in packets), len(recording.samples)]
        damaged = recording._replace(data=start_of_file + b"".join(parts))
        for start, count in spans_of(recording, rng, 5):
            result = decode(damaged, start, count)
            if result.status == DONE:
                assert np.array_equal(result.samples, recording.expected(start, count))
                continue
            damaged_spans += 1
            assert result.status == DAMAGED
            assert start < firsts[number + 1] and start + count > firsts[number]
            assert start <= result.damaged_from <= firsts[min(number + 2, len(packets))]
            is_final = result.samples == recording.expected(start, count)
            assert (is_final | (result.samples == 0)).all()
    assert damaged_spans > 500


def test_every_flipped_bit_of_a_packet_is_noticed(streams):
    recording, start_of_file, packets = next(
        stream for stream in streams if len(stream[2]) > 2 and 250 < len(stream[2][1][1]) < 400
    )
    first_byte = len(start_of_file) + len(packets[0][1])
    for bit in range(8 * len(packets[1][1])):
        data = bytearray(recording.data)
        data[first_byte + bit // 8] ^= 1 << bit % 8
        result = decode(recording._replace(data=bytes(data)), 0, packets[2][0])
        assert (result.status, result.damaged_from) == (DAMAGED, packets[1][0])


def test_samples_that_exceed_their_bits_are_damage():
    rng = np.random.default_rng(1)
    samples = np.tile([[32767, -32768]], (16, 1))
    samples[-1, 0] += 1
    for _ in range(20):
        data = flac_streams.packet(rng, samples, 0, 16, 8000, False)
        recording = Recording(flac_streams.metadata(16, 2, 16, 8000, 16) + data, samples, 16, 8000)
        result = decode(recording, 0, 15)
        assert result.status == DAMAGED or np.array_equal(result.samples, samples[:15])


def with_blocks(recording, blocks):
    audio = recording.data[recording.data.index(b"\xff\xf8") :]
    start = flac_streams.metadata(len(recording.samples), 1, 16, 16000, 4096, blocks)
    return recording._replace(data=start + audio)


def test_a_crop_takes_few_requests(long_one):
    requests = []
    for start in range(0, len(long_one.samples) - 32000, 77777):
        result = decode(long_one, start, 32000, from_a_server=True)
        assert np.array_equal(result.samples, long_one.expected(start, 32000))
        assert sum(stop - first for first, stop in result.fetches) < len(long_one.data) / 2
        requests.append(len(result.fetches))
    assert np.mean(requests) < 7 and max(requests) < 16


@pytest.mark.parametrize("seed", range(3))
def test_lying_seek_tables_pictures_and_tags(long_one, seed):
    rng = np.random.default_rng(seed)
    points = np.zeros(50, [("frame", ">u8"), ("byte", ">u8"), ("length", ">u2")])
    points["frame"] = np.sort(rng.integers(0, len(long_one.samples), 50))
    points["byte"] = rng.integers(0, [2**63, len(long_one.data), 9][seed], 50)
    # The picture is full of packets, which belong to no audio.
    picture = (6, long_one.data[-300000:] * (seed == 2))
    recording = with_blocks(long_one, [(3, points.tobytes()), picture, (1, bytes(99))])
    recording = recording._replace(data=recording.data + b"TAG" + bytes(125))
    for start, count in spans_of(recording, rng, 20)[1:]:
        assert np.array_equal(
            decode(recording, start, count).samples, long_one.expected(start, count)
        )


def test_false_heads_and_stray_runs_do_not_mislead_the_search():
    rng = np.random.default_rng(0)
    samples = rng.integers(-999, 999, (40, 16, 1))
    packets = [flac_streams.packet(rng, samples[n], n, 16, 8000, False) for n in range(40)]
    false_heads = b"".join(data[:12] for data in packets)
    start_of_file = flac_streams.metadata(640, 1, 16, 8000, 16)
    for stray in false_heads, b"".join(packets[3:9] * 5), b"".join(packets[30:] * 3):
        data = start_of_file + b"".join(packets[:20]) + stray + b"".join(packets[20:])
        recording = Recording(data, samples.reshape(-1, 1), 16, 8000)
        for start in {*range(0, 620, 16)} - {19 * 16}:
            assert np.array_equal(
                decode(recording, start, 20).samples, recording.expected(start, 20)
            )


@pytest.fixture(scope="module")
def loud_one():
    """12 MB of noise, in packets of 1152 frames."""
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (6 * 2**20, 1), np.int16)
    file = io.BytesIO()
    soundfile.write(file, samples, 16000, format="FLAC", compression_level=0)
    return Recording(file.getvalue(), samples, 16, 16000)


def byte_of_packet(recording, number):
    prefix = recording.data[recording.data.index(b"\xff\xf8") :][:4]
    head = prefix + flac_streams.to_bytes(flac_streams.coded_number(number))
    return recording.data.index(flac_streams.with_crc(head, 8))


@pytest.mark.parametrize("lost_bytes", [slice(0, 1), slice(99, 100), slice(0, 50000)], ids=str)
def test_damage_does_not_fetch_the_whole_file(loud_one, lost_bytes):
    data = bytearray(loud_one.data)
    byte = byte_of_packet(loud_one, 3000)
    del data[byte + lost_bytes.start : byte + lost_bytes.stop]
    result = decode(loud_one._replace(data=data), 3000 * 1152, 9000, from_a_server=True)
    assert (result.status, result.damaged_from) == (DAMAGED, 3000 * 1152)
    assert sum(stop - first for first, stop in result.fetches) < 3 * 2**20


def test_a_search_that_is_misled_far_away_finds_back(loud_one):
    packets = [byte_of_packet(loud_one, number) for number in (10, 1000, 3500)]
    early_run = loud_one.data[packets[0] : packets[1]]
    data = loud_one.data[: packets[2]] + early_run + loud_one.data[packets[2] :]
    for start in range(2900 * 1152, 4500 * 1152, 150 * 1152):
        result = decode(loud_one._replace(data=data), start, 99)
        assert np.array_equal(result.samples, loud_one.expected(start, 99))


def test_a_second_file_after_the_last_packet_is_damage(from_encoders):
    recording = from_encoders[FLAC_CASES[0]]
    length = len(recording.samples)
    tagged = recording.data + b"TAG" + bytes(125)
    assert decode(recording._replace(data=tagged), 0, length).status == DONE
    assert decode(recording._replace(data=2 * tagged), 0, length).status == DAMAGED


def test_numbers_of_frames_beyond_32_bits():
    rng = np.random.default_rng(0)
    samples = rng.integers(-999, 999, (16, 1))
    length = 2**36 - 1
    data = flac_streams.metadata(length, 1, 16, 8000)
    data += flac_streams.packet(rng, samples, 0, 16, 8000, True)
    data += flac_streams.packet(rng, samples, length - 16, 16, 8000, True)
    recording = Recording(data, np.broadcast_to(0, (length, 1)), 16, 8000)
    assert np.array_equal(decode(recording, length - 16, 16).samples, samples)
    assert decode(recording, 2**35, 16).status == DAMAGED


def test_what_is_left_to_libsndfile(streams):
    recording, start_of_file, packets = next(stream for stream in streams if len(stream[2]) > 2)
    length, channels = recording.samples.shape
    audio = recording.data[len(start_of_file) :]
    adpcm = io.BytesIO()
    soundfile.write(adpcm, np.zeros(length), 8000, "IMA_ADPCM", format="WAV")
    others = [
        b"",
        adpcm.getvalue(),
        start_of_file[:30],
        start_of_file + audio[len(packets[0][1]) :],
        flac_streams.metadata(length, channels, 32, 8000) + audio,
        flac_streams.metadata(length + 1, channels, recording.bits, 8000) + audio,
    ]
    for data in others:
        assert decode(recording._replace(data=data), 0, 1).status == DECLINED
