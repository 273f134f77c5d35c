"""`role: random`. Each frame's value tells which sequence and place it came from."""

import logging
import pickle
from collections import Counter

import numpy as np
import pytest
import soundfile

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError
from tests.helpers import chunks, frozen, ramps, write_audio
from tests.manifests.common import assert_stored_alike

SPEAKERS = "aaabbcdd"


def save(folder, lengths):
    folder.mkdir(exist_ok=True)
    for name, streams in ramps(lengths).items():
        np.save(folder / f"{name}.npy", streams["x"])
    return folder


def with_noise(tmp_path, lengths, settings=None, **keys):
    noise = {"path": save(tmp_path / "noise", lengths), "role": "random", **keys}
    corpus = Corpus({"noise": noise, "x": save(tmp_path / "x", [700, 500])})
    settings = {"batch_size": 4, "chunk_length": "6-8", "shuffle": True, **(settings or {})}
    return ChunkIterFactory(corpus, **settings)


def by_speaker(**keys):
    arrays = ramps([300] * len(SPEAKERS))
    for n, each in enumerate(arrays.values()):
        each |= {"other": each["x"], "speaker": SPEAKERS[n], "room": n % 2, "planet": "earth"}
    corpus = Corpus.from_arrays(arrays, {"other": {"role": "random", **keys}})
    return ChunkIterFactory(corpus, 4, chunk_length=5, shuffle=True)


@pytest.mark.parametrize("length", [None, 10, "whole"])
def test_every_item_and_span_is_drawn_and_short_ones_repeat(tmp_path, length):
    lengths = [3, 12, 0, 11]
    factory, starts = with_noise(tmp_path, lengths, length=length), Counter()
    for _, row in chunks(factory.build_iter(1)):
        item, start = divmod(int(row["noise"][0]), 100_000)
        frames, width = item * 100_000 + np.arange(lengths[item]), length or len(row["x"])
        if length == "whole":
            assert row["noise_lengths"] == len(frames)
            assert row["noise"].tolist() == [*frames, *[0] * (len(row["noise"]) - len(frames))]
        else:
            assert start <= max(len(frames) - width, 0)
            assert row["noise"].tolist() == np.resize(frames[start:], width).tolist()
        starts[item, start] += 1
    shares = np.bincount([item for item, _ in starts.elements()]) / starts.total()
    np.testing.assert_allclose(shares, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.08)
    if length == 10:
        assert set(starts) == {(0, 0), (1, 0), (1, 1), (1, 2), (3, 0), (3, 1)}


def test_the_other_streams_stay_as_they_were(tmp_path):
    mixed = frozen(with_noise(tmp_path, [30, 40]).build_iter(1))
    plain = ChunkIterFactory(Corpus({"x": tmp_path / "x"}), 4, chunk_length="6-8", shuffle=True)
    assert [(ids, {"x": batch["x"]}) for ids, batch in mixed] == frozen(plain.build_iter(1))


@pytest.mark.parametrize(
    ("keys", "suits"),
    [
        ({"different": "speaker"}, lambda a, b: SPEAKERS[a] != SPEAKERS[b]),
        ({"same": "speaker"}, lambda a, b: SPEAKERS[a] == SPEAKERS[b] and (a != b or a == 5)),
        (
            {"same": "room", "different": "speaker"},
            lambda a, b: a % 2 == b % 2 and SPEAKERS[a] != SPEAKERS[b],
        ),
    ],
)
def test_exactly_the_pairs_that_suit_are_drawn(keys, suits):
    rows = chunks(by_speaker(**keys).build_iter(1))
    pairs = {(int(name[1:]), int(row["other"][0]) // 100_000) for name, row in rows}
    assert pairs == {(a, b) for a in range(8) for b in range(8) if suits(a, b)}


def test_draws_change_with_the_epoch_only_if_shuffled(tmp_path):
    factory = with_noise(tmp_path, [300, 400])

    def noise(epoch, shuffle):
        return [int(row["noise"][0]) for _, row in chunks(factory.build_iter(epoch, shuffle))]

    assert noise(1, False) == noise(2, False)
    assert len(set(noise(1, False))) > 100
    assert set(noise(1, True)) != set(noise(2, True))
    assert frozen(pickle.loads(pickle.dumps(factory)).build_iter(1)) == frozen(
        factory.build_iter(1)
    )


def test_a_state_notices_other_noise(tmp_path):
    batches = with_noise(tmp_path, [30, 40]).build_iter(1)
    next(batches)
    state = batches.state_dict()
    assert frozen(with_noise(tmp_path, [30, 40]).resume(state)) == frozen(batches)
    for lengths, keys in ([30, 40], {"length": 5}), ([30, 41], {}), ([30, 40, 9], {}):
        with pytest.raises(ConfigError, match="differs in its stream noise"):
            with_noise(tmp_path, lengths, **keys).resume(state)


def tone(path, rate, seconds=1, channels=1):
    path.parent.mkdir(exist_ok=True)
    wave = 0.5 * np.sin(2 * np.pi * 400 * np.arange(seconds * rate) / rate)
    soundfile.write(path, np.stack([wave] * channels, 1), rate)


@pytest.mark.parametrize(
    ("keys", "frames"),
    [({}, 2000), ({"sample_rate": 16000}, 4000), ({"segments": "segments"}, 2000)],
)
def test_audio_takes_the_chunks_rate_unless_it_has_its_own(tmp_path, monkeypatch, keys, frames):
    pytest.importorskip("soxr")
    monkeypatch.chdir(tmp_path)
    table, _ = write_audio(tmp_path / "x", [16000])
    for rate in 8000, 22050, 48000:
        tone(tmp_path / "noise" / f"{rate}.wav", rate)
    (tmp_path / "segments").write_text("a 22050 0.5 1\nb 48000 0.7 1\n")
    corpus = Corpus({"x": table, "noise": {"path": "noise", "role": "random", **keys}})
    for _, row in chunks(ChunkIterFactory(corpus, 5, chunk_length=2000).build_iter(1)):
        assert row["noise"].shape == (frames,)
        assert np.abs(np.fft.rfft(row["noise"])).argmax() == 100


def test_chunks_of_two_rates_each_get_noise_at_their_own(tmp_path):
    pytest.importorskip("soxr")
    for rate in 8000, 16000:
        tone(tmp_path / "x" / f"{rate}.wav", rate)
    for rate in 8000, 22050:
        tone(tmp_path / "noise" / f"{rate}.wav", rate)
    corpus = Corpus({"x": tmp_path / "x", "noise": {"path": tmp_path / "noise", "role": "random"}})
    steps = [{"add": "noise", "to": "x", "snr": 0}]
    factory = ChunkIterFactory(corpus, 2, chunk_length="0.25s", augment=steps)
    rows = list(chunks(factory.build_iter(1)))
    assert {(name, len(row["noise"])) for name, row in rows} == {("8000", 2000), ("16000", 4000)}
    assert {np.abs(np.fft.rfft(row["noise"])).argmax() for _, row in rows} == {100}


def test_a_pack_and_an_index_keep_noise_that_took_the_chunks_rate(tmp_path):
    pytest.importorskip("soxr")
    write_audio(tmp_path / "x", [900, 1000])
    write_audio(tmp_path / "noise", [3000, 50], rate=22050)
    write_audio(tmp_path / "noise/more", [700])
    noise = {"path": str(tmp_path / "noise"), "role": "random"}
    assert_stored_alike(tmp_path, {"x": str(tmp_path / "x"), "noise": noise})


def test_only_the_span_is_read():
    class Endless:
        shape, dtype, read = (10**12,), np.dtype(np.int64), 0

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, span):
            Endless.read += span.stop - span.start
            return np.arange(span.start, span.stop)

    arrays = {"a": {"x": np.arange(50), "noise": Endless()}}
    corpus = Corpus.from_arrays(arrays, {"noise": {"role": "random"}})
    factory = ChunkIterFactory(corpus, 3, chunk_length=10, memory=0)
    assert len(list(chunks(factory.build_iter(1)))) == 9
    assert Endless.read == 90


@pytest.mark.parametrize("when", ["before opening", "after opening"])
def test_unreadable_noise_is_named_or_drawn_again(tmp_path, caplog, when):
    def build(**settings):
        save(tmp_path / "noise", [30] * 5)
        path = tmp_path / "noise/u3.npy"
        if when == "before opening":
            path.write_bytes(b"damaged")
        noise = {"path": tmp_path / "noise", "role": "random"}
        corpus = Corpus({"x": save(tmp_path / "x", [200]), "noise": noise})
        path.write_bytes(b"damaged")
        return ChunkIterFactory(corpus, 4, chunk_length=8, **settings).build_iter(1)

    with pytest.raises(DataError, match=r"id 'u3', stream 'noise'.*u3\.npy"):
        list(build())
    with caplog.at_level(logging.WARNING, "seqchunk"):
        rows = [row for _, row in chunks(build(on_error="replace"))]
    assert caplog.text.count("u3.npy") == 1
    assert [row["x"][0] for row in rows] == list(range(0, 192, 4))
    assert {row["noise"][0] // 100_000 for row in rows} == {0, 1, 2, 4}
    assert frozen(build(on_error="replace", num_workers=0, memory=0)) == frozen(
        build(on_error="replace")
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"different": "planet"}, "data.other.different is 'planet'.* two classes"),
        ({"same": "speaker", "different": "room"}, "id 'u5' .* with the same speaker"),
        ({"same": "speakr"}, "data.other.same must name a label stream.*'speaker'"),
        ({"same": "x"}, "data.other.same must name a label stream"),
        ({"same": "room", "different": "room"}, "as same and as different"),
        ({"role": "whole", "same": "room"}, "data.other.same does not apply"),
        ({"length": "all"}, "data.other.length .*whole"),
        ({"length": "3s"}, "data.other.length is 3.0s, but the data has no sample rate"),
        ({"margin": [1, 1]}, "data.other.margin does not apply to role: random"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(ConfigError, match=message):
        by_speaker(**keys)


def test_data_that_cannot_be_drawn_is_named(tmp_path):
    table, _ = write_audio(tmp_path / "x", [8000, 8000])
    tone(tmp_path / "noise/mono.wav", 8000)
    tone(tmp_path / "noise/stereo.wav", 8000, channels=2)
    (tmp_path / "utt2spk").write_text("u0 a\nu1 b\n")

    def build(**keys):
        noise = {"path": tmp_path / "noise", "role": "random", **keys}
        corpus = Corpus({"x": table, "speaker": tmp_path / "utt2spk", "noise": noise})
        return ChunkIterFactory(corpus, 2, chunk_length=100)

    assert next(build(channel="mean").build_iter(1))[1]["noise"].shape == (2, 100)
    with pytest.raises(ConfigError, match=r"data.noise have the shape .*'stereo'.*set channel"):
        build()
    with pytest.raises(DataError, match=r"'u0' is in stream 'x'.* missing from stream 'noise'"):
        build(different="speaker")
    with pytest.raises(DataError, match=r"data.noise has nothing to draw"):
        build(path=save(tmp_path / "empty", [0]))
    with pytest.raises(ConfigError, match="every stream has role: random"):
        Corpus({"noise": {"path": table, "role": "random"}})
