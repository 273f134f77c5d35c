"""Each recipe in conf/, copied beside small data at the paths it names, against those files."""

import shutil
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

import seqchunk

CONF = Path(__file__).resolve().parents[2] / "conf"
RATE = 16000


class Site:
    def __init__(self, folder):
        self.folder, self.rng = folder, np.random.default_rng(0)

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def table(self, name, entries):
        self.path(name).write_text("".join(f"{key} {value}\n" for key, value in entries.items()))

    def sound(self, name, seconds, rate=RATE, channels=1):
        noise = self.rng.uniform(-0.5, 0.5, (round(seconds * rate), channels))
        soundfile.write(self.path(name), noise, rate)
        return soundfile.read(self.path(name), dtype="float32")[0]

    def sounds(self, table, seconds, rates=None):
        """Writes a file for each id and the table that lists them, and gives their samples."""
        files = {key: self.path(f"{table}.files/{key}.wav") for key in seconds}
        self.table(table, files)
        return {k: self.sound(files[k], seconds[k], rates[k] if rates else RATE) for k in seconds}

    def factory(self, name, split=None):
        recipe = shutil.copy(CONF / f"{name}.yaml", self.folder)
        return seqchunk.from_recipe(recipe, split, emit_starts=True)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def numbered(seconds):
    return {f"u{number}": each for number, each in enumerate(seconds)}


def rows(batches):
    """Id, start and fields of each chunk."""
    found = [
        (key, int(batch["chunk_starts"][row]), {k: v[row].numpy() for k, v in batch.items()})
        for ids, batch in batches
        for row, key in enumerate(ids)
    ]
    assert found
    return found


def padded(array, start, width, value=0):
    out = np.full((width, *array.shape[1:]), value, array.dtype)
    out[: len(array[start : start + width])] = array[start : start + width]
    return out


def looped(array, start, width):
    return np.resize(array, width) if len(array) < width else array[start : start + width]


def same(got, expected):
    assert_array_equal(got, expected, strict=True)


def test_every_recipe_has_a_test():
    names = [path.stem for path in CONF.glob("*.yaml")]
    assert names
    assert [name for name in names if f"test_{name}" not in globals()] == []


def test_separation(site):
    names, seconds = ("mix", "s1", "s2"), numbered([3, 4, 9.3, 12, 15.1])
    train = {name: site.sounds(f"data/train/{name}.scp", seconds) for name in names}
    valid = {name: site.sounds(f"data/valid/{name}.scp", numbered([3, 9.3])) for name in names}
    batches = list(site.factory("separation").build_iter(1))
    assert {batch["mix"].shape for _, batch in batches} == {(8, 4 * RATE)}
    for key, start, row in rows(batches):
        for name in names:
            same(row[name], train[name][key][start : start + 4 * RATE])
    factory = site.factory("separation", "valid")
    whole = dict(seqchunk.stitch(factory, lambda batch: {name: batch[name] for name in names}))
    for name in names:
        for key, samples in valid[name].items():
            same(whole[key][name].numpy(), samples)


def test_target_speaker(site):
    seconds = numbered([2.5, 9, 14, 20])
    mix, target = (site.sounds(f"data/train/{name}.scp", seconds) for name in ("mix", "target"))
    enroll = site.sounds("data/train/enroll.scp", numbered([5, 2, 3, 6]))
    vectors = {key: site.rng.normal(size=12).astype("f4") for key in seconds}
    site.table("data/train/xvector.scp", {key: site.path(f"{key}.npy") for key in seconds})
    for key, vector in vectors.items():
        np.save(site.path(f"{key}.npy"), vector)
    factory, places = site.factory("target_speaker"), {key: set() for key in seconds}
    for key, start, row in rows([*factory.build_iter(1), *factory.build_iter(2)]):
        same(row["mix"], looped(mix[key], start, 4 * RATE))
        same(row["target"], looped(target[key], start, 4 * RATE))
        same(row["embedding"], vectors[key])
        place = enroll[key].tobytes().index(row["enroll"][:8].tobytes()) // 4
        same(row["enroll"], looped(enroll[key], place, 3 * RATE))
        places[key].add(place)
    assert places["u1"] == places["u2"] == {0}
    assert len(places["u3"]) > 5


def test_speaker(site):
    speakers = numbered(["talker"] * 24 + [f"s{number % 9}" for number in range(36)])
    speech = site.sounds("data/train/wav.scp", {k: site.rng.uniform(1.5, 5) for k in speakers})
    site.table("data/train/utt2spk", speakers)
    factory = site.factory("speaker")
    classes = factory.dataset.classes("speaker")
    batches = [pair for epoch in (1, 2) for pair in factory.build_iter(epoch)]
    for ids, _ in batches:
        assert list(Counter(speakers[key] for key in ids).values()) == [4] * 8
    widths = {batch["speech"].shape[1] for _, batch in batches}
    assert len(widths) > 1 and min(widths) >= 2 * RATE and max(widths) <= 4 * RATE
    for key, start, row in rows(batches):
        same(row["speech"], looped(speech[key], start, len(row["speech"])))
        assert classes[row["speaker"]] == speakers[key]

    speech = site.sounds("data/valid/wav.scp", numbered([2, 5]))
    site.table("data/valid/utt2spk", numbered(["talker", "new"]))
    valid = rows(site.factory("speaker", "valid").build_iter(1))
    assert {key for key, _, _ in valid} == {"u0", "u1"}
    for key, start, row in valid:
        same(row["speech"], looped(speech[key], start, 3 * RATE))
        assert row["speaker"] == {"u0": classes.index("talker"), "u1": len(classes)}[key]


@pytest.mark.parametrize("split", [None, "valid"])
def test_diarization(site, split):
    folder, seconds, counts = f"data/{split or 'train'}", numbered([61.3, 47]), numbered([3, 2])
    speech, activity, lines = site.sounds(f"{folder}/wav.scp", seconds), {}, []
    for key, length in seconds.items():
        activity[key] = np.zeros((round(length * 100), 3), "f4")
        for turn, first in enumerate(range(30, len(activity[key]) - 400, 270)):
            who, frames = turn % counts[key], site.rng.integers(50, 400)
            activity[key][first : first + frames, who] = 1
            lines += [f"SPEAKER {key} 1 {first / 100} {frames / 100} <NA> <NA> s{who} <NA> <NA>\n"]
    site.path(f"{folder}/rttm").write_text("".join(lines))
    chunks = rows(site.factory("diarization", split).build_iter(1))
    for key, start, row in chunks:
        assert start % 160 == 0 and row["activity_speakers"] == counts[key]
        same(row["speech"], padded(speech[key], start, 10 * RATE))
        same(row["activity"], padded(activity[key], start // 160, 1000))
    for key in seconds if split else ():
        real = [row["activity"][: row["activity_lengths"]] for k, _, row in chunks if k == key]
        same(np.concatenate(real), activity[key])


def test_enhancement(site):
    rates, seconds = numbered([8000, 16000, 48000] * 2), numbered([5, 6.5, 4, 3.2, 7, 5])
    noisy = site.sounds("data/train/noisy.scp", seconds, rates)
    clean = site.sounds("data/train/clean.scp", seconds, rates)
    site.table("data/train/utt2fs", rates)
    factory = site.factory("enhancement")
    batches = list(factory.build_iter(1))
    assert {batch["noisy"].shape for _, batch in batches} == {(4, 16000), (4, 32000), (4, 96000)}
    for ids, batch in batches:
        assert {rates[key] for key in ids} == {
            int(factory.dataset.classes("rate")[batch["rate"][0]])
        }
    for key, start, row in rows(batches):
        same(row["noisy"], noisy[key][start : start + 2 * rates[key]])
        same(row["clean"], clean[key][start : start + 2 * rates[key]])


def test_codec(site):
    soxr = pytest.importorskip("soxr")
    song = site.sound("data/audio/music/a song.flac", 3, 44100, channels=2)
    audio = {
        "music/a song": soxr.resample(song.mean(1), 44100, 24000),
        "speech": soxr.resample(site.sound("data/audio/speech.wav", 2.5), RATE, 24000),
        "click": site.sound("data/audio/click.wav", 0.4, 24000),
    }
    audio |= {f"bird{n}": site.sound(f"data/audio/bird{n}.wav", 2, 24000) for n in range(3)}
    with site.factory("codec").build_iter(1) as batches:
        assert len(batches) == 1000
        chunks = rows(islice(batches, 3))
    assert len(chunks) == 3 * 16 and {key for key, _, _ in chunks} == set(audio)
    for key, start, row in chunks:
        assert_allclose(row["audio"], padded(audio[key], start, 24000), atol=1e-5)
        assert row["audio_lengths"] == min(24000, len(audio[key]))


def test_sensor(site):
    seconds, subjects = numbered([7, 45, 60]), numbered(["ann", "bo", "ann"])
    motion = {key: site.rng.normal(size=(50 * n, 6)).astype("f2") for key, n in seconds.items()}
    activity = {key: site.rng.integers(5, size=n) for key, n in seconds.items()}
    for key in seconds:
        np.save(site.path(f"data/motion/{key}.npy"), motion[key])
        np.save(site.path(f"data/activity/{key}.npy"), activity[key])
    site.table("data/subjects.txt", subjects)
    factory = site.factory("sensor")
    chunks = rows([*factory.build_iter(1), *factory.build_iter(2)])
    assert any(-100 in row["activity"] for _, _, row in chunks)
    for key, start, row in chunks:
        assert start % 50 == 0 and row["motion_lengths"] == min(500, len(motion[key]) - start)
        same(row["motion"], padded(motion[key], start, 500))
        same(row["activity"], padded(activity[key], start // 50, 10, -100))
        assert factory.dataset.classes("subject")[row["subject"]] == subjects[key]
