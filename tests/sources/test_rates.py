"""Channels, sample rates and times in seconds."""

import numpy as np
import pytest
import soundfile
import soxr

import seqchunk
from seqchunk.core import fill
from tests.comparing import assert_chunks, factory, refusal, signal, table


def written(path, frames, rate=16000, channels=0, **options):
    path.parent.mkdir(exist_ok=True)
    noise = np.random.default_rng(frames).uniform(-0.5, 0.5, (frames, channels or 1))
    soundfile.write(path, noise, rate, **options)
    return soundfile.read(path, dtype="float32")[0]


@pytest.mark.parametrize("channel", [0, 2, [2, 0], [1], "mean"])
def test_channels(tmp_path, channel):
    kinds = {"a.wav": "PCM_16", "b.wav": "PCM_24", "c.wav": "FLOAT", "d.wav": "ULAW"}
    kinds |= {"e.flac": "PCM_16", "f.ogg": "VORBIS"}
    whole = {n[0]: written(tmp_path / n, 7000, channels=3, subtype=s) for n, s in kinds.items()}
    expected = {n: x.mean(axis=1) if channel == "mean" else x[:, channel] for n, x in whole.items()}
    for length in (300, 3000):
        assert_chunks({"x": {"path": tmp_path, "channel": channel}}, expected, length, atol=1e-7)


def test_channel_counts_share_no_batch_unless_one_is_chosen(tmp_path):
    whole = {f"c{n}": written(tmp_path / f"c{n}.wav", 900, channels=n) for n in (1, 2, 3)}
    assert_chunks({"x": tmp_path}, whole)
    first = {name: x.reshape(900, -1)[:, 0] for name, x in whole.items()}
    assert_chunks({"x": {"path": tmp_path, "channel": 0}}, first)
    assert "c1.wav: channel is 1, but it has 1" in refusal({"x": {"path": tmp_path, "channel": 1}})


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 16001])
@pytest.mark.parametrize("channels", [0, 2])
def test_resampled_chunks_match_the_resampled_whole(tmp_path, rate, channels):
    expected = {}
    for own, extension in ((8000, "wav"), (11025, "ogg"), (16000, "wav"), (44100, "flac")):
        name = f"{own:05}"
        x = written(tmp_path / f"{name}.{extension}", own * 5 // 4 + 1, own, channels)
        expected[name] = x if own == rate else soxr.resample(x, own, rate)
    assert_chunks({"x": {"path": tmp_path, "sample_rate": rate}}, expected, "0.7s", atol=1e-5)


@pytest.mark.parametrize(("own", "rate"), [(48000, 16000), (16000, 8000), (8000, 44100)])
def test_resampled_lengths_and_very_short_files(tmp_path, own, rate):
    for frames in (1, 2, 3, 4, 5, 40, 601, 24577):
        written(tmp_path / f"{frames}.wav", frames, own, 2)
    corpus = seqchunk.Corpus({"x": {"path": tmp_path, "sample_rate": rate, "channel": "mean"}})
    for name, fields in corpus:
        x = soundfile.read(tmp_path / f"{name}.wav", dtype="float32")[0].mean(axis=1)
        np.testing.assert_allclose(fields["x"], soxr.resample(x, own, rate), rtol=0, atol=1e-5)


def test_mixed_rates(tmp_path):
    expected = {str(r): written(tmp_path / f"{r}.wav", r, r) for r in (16000, 8000)}
    assert_chunks({"x": tmp_path}, expected, "0.1s")
    for ids, batch in factory({"x": tmp_path}, "0.1s", shuffle=True).build_iter(1):
        assert {int(name) // 10 for name in ids} == {batch["x"].shape[1]}
    message = refusal({"x": tmp_path}, seqchunk.ConfigError)
    assert all(part in message for part in ("8000", "16000", "seconds", "sample_rate"))


def test_streams_at_two_rates_cover_the_same_time(tmp_path):
    written(tmp_path / "wide" / "a.wav", 16000)
    narrow = written(tmp_path / "narrow" / "a.wav", 8000, 8000)
    data = {"y": tmp_path / "wide", "x": tmp_path / "narrow"}
    assert_chunks(data, {"a": narrow}, 1000, hop=2)
    written(tmp_path / "narrow" / "a.wav", 7000, 8000)
    assert "7000 frames at 8000 Hz" in refusal(data)


def test_segments_an_hour_in(tmp_path):
    path, rate, hour = tmp_path / "long.wav", 44100, 3600 * 44100
    soundfile.write(path, signal(10), rate)
    head, last = path.read_bytes()[:44], (signal(rate) * 32767).astype("<i2")
    size = 2 * (hour + rate)
    with open(path, "wb") as file:
        file.write(head[:4] + (size + 36).to_bytes(4, "little") + head[8:40])
        file.write(size.to_bytes(4, "little"))
        file.seek(44 + 2 * hour)
        file.write(last.tobytes())
    times = {f"s{n:02}": f"r 3600.{n:02} 3600.{n + 7:02}" for n in range(0, 90, 7)}
    expected = {f"s{n:02}": last[441 * n : 441 * (n + 7)] for n in range(0, 90, 7)}
    times |= {"end": "r 3600.9 -1", "over": "r 3.6009e3 3601.004"}
    expected |= dict.fromkeys(["end", "over"], last[441 * 90 :])
    keys = {"path": table(tmp_path / "wav.scp", {"r": path})}
    keys["segments"] = table(tmp_path / "segments", times)
    assert_chunks({"x": keys}, {n: x / np.float32(32768) for n, x in expected.items()}, 1000)


@pytest.mark.parametrize("extension", ["flac", "ogg"])
@pytest.mark.parametrize("rate", [16000, 8000])
def test_segments_of_compressed_and_resampled_recordings(tmp_path, extension, rate):
    x = written(tmp_path / f"r.{extension}", 48000)
    x = soxr.resample(x, 16000, rate) if rate != 16000 else x
    segments = table(tmp_path / "segments", {"b": "r 1.5 3", "a": "r 0.25 2.0"})
    expected = {"b": x[rate * 3 // 2 :], "a": x[rate // 4 : rate * 2]}
    keys = {"path": tmp_path, "segments": segments, "sample_rate": rate}
    assert_chunks({"x": keys}, expected, 4000, atol=1e-5 * (rate != 16000))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("r 0.5 1.5", "past the end"),
        ("r 1.0 -1", "past the end"),
        ("q 0 1", "'q', not in"),
        *[
            (entry, "a later end")
            for entry in ("r 0.5 0.2", "r 0,1 0,5", "r 0 nan", "r -1 1", "r 0")
        ],
    ],
)
def test_wrong_segments(tmp_path, entry, cause):
    written(tmp_path / "r.wav", 16000)
    segments = table(tmp_path / "segments", {"good": "r 0 1", "bad": entry})
    message = refusal({"x": {"path": tmp_path, "segments": segments}})
    assert cause in message and "segments, line 2: id 'bad'" in message


def test_the_corpus_tells_each_sequences_rate(tmp_path):
    for name, rate in [("a", 8000), ("b", 44100)]:
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(rate), rate)
    corpus = seqchunk.Corpus({"own": tmp_path, "new": {"path": tmp_path, "sample_rate": 16000}})
    assert [corpus.sample_rate("own"), corpus.sample_rate("own", "b")] == [8000, 44100]
    assert corpus.sample_rate("new", "b") == 16000
    assert seqchunk.Corpus.from_arrays({"a": {"x": np.ones(3)}}).sample_rate("x") is None


@pytest.mark.parametrize("channels", [0, 3])
def test_without_a_core_resampled_bits_are_those_of_each_tile(tmp_path, monkeypatch, channels):
    """Seeds promise the same batches in every release, so the tiles must not change."""
    monkeypatch.setattr(fill, "compiled", None)
    soundfile.write(tmp_path / "a.wav", signal(70001, channels), 32000, "FLOAT")
    samples = np.concatenate([signal(70001, channels), 0 * signal(20000, channels)])
    tiles = [soxr.resample(samples[: 16384 + 1024], 32000, 16000)[:8192]]
    for start in range(16384, 70001, 16384):
        piece = samples[start - 1024 : start + 16384 + 1024]
        tiles.append(soxr.resample(piece, 32000, 16000)[512:][:8192])
    expected = {"a": np.concatenate(tiles)[:35001]}
    assert_chunks({"x": {"path": tmp_path, "sample_rate": 16000}}, expected, 9000)
