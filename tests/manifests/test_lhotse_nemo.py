"""Which file, which rows and which rate the manifests of Lhotse and NeMo mean."""

import tarfile

import numpy as np
import pytest
import soundfile
import soxr

import seqchunk
from seqchunk.catalog import opening
from seqchunk.cli import main
from tests.comparing import refusal, signal, table
from tests.manifests.common import (
    assert_stored_alike,
    assert_wholes,
    ids_left,
    jsonl,
    recipe,
    write,
)
from tests.storage.server import serving


def constant(path, value, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.full(800, value, np.int16), rate)


def values(data, stream="x"):
    return [round(fields[stream][0] * 2**15) for _, fields in seqchunk.Corpus(data)]


def recording(name, file, rate=8000, channels=(0,)):
    source = {"type": "file", "channels": list(channels), "source": str(file)}
    return {"id": name, "sources": [source], "sampling_rate": rate}


def cut(name, of_recording, start=0, duration=0.1):
    keys = {"type": "MonoCut", "start": start, "duration": duration, "channel": 0}
    return {"id": name, **keys, "recording": of_recording}


@pytest.fixture
def two_folders(tmp_path):
    """NeMo manifests that write the same paths for other files."""
    for language, value in (("en", 1), ("de", 2)):
        constant(tmp_path / language / "wavs/a.wav", value)
        constant(tmp_path / language / "clean.wav", 10 * value)
        entry = {"audio_filepath": "wavs/a.wav", "target": "clean.wav", "language": language}
        jsonl(tmp_path / language / "m.json", entry)
    return [str(tmp_path / language / "m.json") for language in ("en", "de")]


@pytest.mark.parametrize("working_directory", [".", "en", "de"])
def test_each_nemo_manifest_has_its_own_files(
    tmp_path, two_folders, monkeypatch, working_directory
):
    monkeypatch.chdir(tmp_path / working_directory)
    data = {
        "x": two_folders,
        "clean": {"path": two_folders, "field": "target"},
        "language": {"path": two_folders, "field": "language"},
    }
    assert values(data) == [1, 2] and values(data, "clean") == [10, 20]
    corpus = seqchunk.Corpus(data)
    assert [corpus.classes("language")[x["language"]] for _, x in corpus] == ["en", "de"]


@pytest.mark.parametrize("other_entry", [{"audio_filepath": "clean.wav"}, {"_skipme": 1}])
def test_no_file_comes_from_the_manifest_in_the_working_directory(
    tmp_path, two_folders, monkeypatch, other_entry
):
    monkeypatch.chdir(tmp_path / "en")
    jsonl(tmp_path / "en/m.json", {"audio_filepath": "wavs/a.wav"} | other_entry)
    assert values({"x": two_folders})[-1] == 2


def test_a_lone_nemo_manifest_with_two_files_for_a_path_needs_root(
    tmp_path, two_folders, monkeypatch
):
    monkeypatch.chdir(tmp_path / "en")
    german = two_folders[1]
    assert "set the stream's root" in refusal({"x": german}, seqchunk.ConfigError)
    assert values({"x": {"path": german, "root": tmp_path / "de"}}) == [2]
    assert values({"x": {"path": german, "root": "."}}) == [1]
    constant(tmp_path / "en/wavs/a.wav", 2)  # a copy leaves no doubt
    assert values({"x": german}) == [2]


def test_nemo_heeds_sampling_rate_and_not_sample_rate(tmp_path):
    soundfile.write(tmp_path / "a.wav", signal(4800), 48000)
    samples, _ = soundfile.read(tmp_path / "a.wav", dtype="float32")
    stated = {"audio_filepath": "a.wav", "offset": 0.05, "sampling_rate": 8000}
    path = jsonl(tmp_path / "m.json", stated, {"audio_filepath": "a.wav", "sample_rate": 8000})
    (_, resampled), (_, unchanged) = seqchunk.Corpus({"x": path})
    expected = soxr.resample(samples, 48000, 8000)[400:]
    np.testing.assert_allclose(resampled["x"], expected, atol=1e-4)
    assert np.array_equal(unchanged["x"], samples)


def test_turns_tell_the_recordings_of_two_folders_apart(tmp_path, two_folders):
    lines = [f"SPEAKER {x}/wavs/a 1 0 {y} - - s\n" for x, y in (("en", 0.01), ("de", 0.02))]
    corpus = seqchunk.Corpus({"x": two_folders, "y": write(tmp_path / "rttm", "".join(lines))})
    assert [fields["y"].sum() for _, fields in corpus] == [80, 160]


def test_each_tarred_set_and_each_shard_has_its_own_members(tmp_path):
    for number, name in enumerate(["one", "two"]):
        rows = [{"audio_filepath": "a.wav", "shard_id": shard} for shard in (0, 1)]
        jsonl(tmp_path / name / "m.json", *rows)
        for shard in (0, 1):
            constant(tmp_path / "a.wav", 10 * number + shard)
            with tarfile.open(tmp_path / name / f"audio_{shard}.tar", "w") as tar:
                tar.add(tmp_path / "a.wav", "a.wav")
    assert values({"x": tmp_path / "*/m.json"}) == [0, 1, 10, 11]


@pytest.mark.parametrize("is_cut", [False, True])
def test_each_lhotse_manifest_on_a_server_has_its_own_files(tmp_path, is_cut):
    pytest.importorskip("obstore")
    for name, value in (("en", 1), ("de", 2)):
        constant(tmp_path / name / "a.wav", value)
        entry = recording(name, "a.wav")
        jsonl(tmp_path / name / "m.jsonl", cut(name, entry) if is_cut else entry)
    with serving(tmp_path) as server:
        assert values({"x": [f"{server.url}/{name}/m.jsonl" for name in ("en", "de")]}) == [1, 2]


def test_two_lhotse_recordings_in_one_file_keep_their_turns(tmp_path):
    constant(tmp_path / "a.wav", 1)
    cuts = [cut(f"{name}-0", recording(name, tmp_path / "a.wav")) for name in "pq"]
    turns = write(tmp_path / "rttm", "SPEAKER p 1 0 0.01 - - s\nSPEAKER q 1 0 0.02 - - s\n")
    corpus = seqchunk.Corpus({"x": jsonl(tmp_path / "cuts.jsonl", *cuts), "y": turns})
    assert [fields["y"].sum() for _, fields in corpus] == [80, 160]


def test_skipped_nemo_entries_are_in_no_stream(tmp_path):
    marks = [{}, {"_skipme": "noisy"}, {"_skipme": ""}, {"_skipme": True}, {"_skipme": 0}]
    marks += [{"custom": {"_skipme": 1}}, {"_skipme": False}]
    rows = []
    for number, mark in enumerate(marks):
        constant(tmp_path / f"{number}.wav", number)
        rows.append({"audio_filepath": f"{number}.wav", "label": f"c{number}", **mark})
    (tmp_path / "1.wav").unlink()
    unfit = [{"_skipme": 1}, {"_skipme": 1, "audio_filepath": "0.wav", "offset": "?"}]
    path = jsonl(tmp_path / "m.json", *rows, *unfit)
    data = {"x": path, "y": {"path": path, "type": "label"}}
    assert values(data) == [0, 2, 4, 6]
    assert seqchunk.Corpus(data).classes("y") == ["c0", "c2", "c4", "c6"]
    # Another table may list them or not, and may come first.
    files = table(tmp_path / "wav.scp", {str(n): tmp_path / f"{n}.wav" for n in (0, 1, 2, 4, 6)})
    assert ids_left({"x": files, "y": path}) == ids_left({"x": path, "y": files}) == list("0246")
    for key, left in (("select", ["2"]), ("exclude", ["0", "4", "6"])):
        chosen = seqchunk.from_recipe(recipe(tmp_path, data, **{key: ["1", "2"]}))
        assert chosen.dataset.ids == left
    assert "_skipme" in refusal({"x": jsonl(path, rows[1])})


# The first two need no resampling, and the next two are alike but for the rate that is stated.
RATES = {"a": (8000, 8000), "b": (8000, None), "c": (48000, 16000), "d": (48000, 24000)}
RATES |= {"e": (48000, 48000), "f": (8000, 16000)}


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_recording_has_the_rate_that_its_manifest_states(tmp_path, monkeypatch, is_cut):
    rows = []
    expected = {}
    for name, (rate, stated) in RATES.items():
        soundfile.write(path := tmp_path / f"{name}.wav", signal(rate // 5, 2), rate)
        new_rate = stated or rate
        samples = soxr.resample(soundfile.read(path, dtype="float32")[0], rate, new_rate)
        entry = recording(name, path, stated, channels=(0, 1))
        rows.append(cut(name, entry, 0.05) if is_cut else entry)
        expected[name] = samples[new_rate // 20 : new_rate * 3 // 20, 0] if is_cut else samples
    data = {"x": jsonl(tmp_path / "m.jsonl", *rows)}
    corpus = seqchunk.Corpus(data)
    for name, (rate, stated) in RATES.items():
        assert corpus.sample_rate("x", name) == (stated or rate)
        np.testing.assert_allclose(corpus[name][1]["x"], expected[name], atol=1e-4)

    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 2)
    path = recipe(tmp_path, data, chunk_length="0.02s")
    for command in ("pack", "index"):
        assert main([command, str(path), str(tmp_path / command)]) == 0
        stored = seqchunk.from_recipe(tmp_path / command / path.name).dataset
        assert_wholes(stored, {name: fields["x"] for name, fields in corpus})
        assert stored.sample_rate("x", "d") == 24000


def test_the_stream_s_rate_comes_before_the_manifest_s(tmp_path):
    soundfile.write(tmp_path / "a.wav", signal(4800), 48000)
    manifest = jsonl(tmp_path / "m.jsonl", recording("a", tmp_path / "a.wav", 8000))
    data = {"x": {"path": manifest, "sample_rate": 48000}}
    assert_wholes(data, {"a": soundfile.read(tmp_path / "a.wav", dtype="float32")[0]})
    assert_stored_alike(tmp_path, data)


@pytest.mark.parametrize(
    ("rate", "asked"), [(1, 16000), (16, 16000), (16000, 16), (8000, 60), (44100, 25), (200, 10**6)]
)
def test_an_absurd_ratio_of_rates_is_refused(tmp_path, rate, asked):
    constant(tmp_path / "a.flac", 1, rate)
    constant(tmp_path / "b.wav", 1, asked)
    data = {"x": {"path": tmp_path, "sample_rate": asked}}
    assert f"has {rate} Hz, which is too far from {asked} Hz" in refusal(data)


@pytest.mark.parametrize(("rate", "asked"), [(44100, 64), (16000, 50), (16384, 64), (100, 16000)])
def test_an_envelope_stored_as_wav_is_resampled(tmp_path, rate, asked):
    soundfile.write(tmp_path / "a.wav", np.full(rate, 0.5), rate)
    _, fields = seqchunk.Corpus({"x": {"path": tmp_path, "sample_rate": asked}})[0]
    np.testing.assert_allclose(
        fields["x"], soxr.resample(np.full(rate, 0.5), rate, asked), atol=1e-4
    )


def test_an_absurd_file_costs_only_itself_and_low_rates_may_be_meant(tmp_path):
    for name, rate in {"a": 1, "b": 8000, "c": 48000, "d": 50}.items():
        constant(tmp_path / f"{name}.wav", 1, rate)
    assert ids_left({"x": {"path": tmp_path, "sample_rate": 250}}, 4) == ["b", "c", "d"]
