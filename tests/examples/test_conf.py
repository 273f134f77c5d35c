"""Each recipe in conf/, copied beside small data at the paths it names, against those files."""

import io
import json
import shutil
from collections import Counter
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from numpy.testing import assert_allclose, assert_array_equal

import seqchunk
from seqchunk.cli import main
from tests.helpers import frozen

CONF = Path(__file__).resolve().parents[2] / "conf"
RATE = 16000


class Site:
    def __init__(self, folder):
        self.conf, self.folder, self.rng = CONF, folder, np.random.default_rng(0)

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
        recipe = shutil.copy(self.conf / f"{name}.yaml", self.folder)
        return seqchunk.from_recipe(recipe, split, emit_starts=True)

    def job(self, name, steps=None):
        """The factory and its first batches, once all that every job needs has been tried."""
        factory, recipe = self.factory(name), str(self.folder / f"{name}.yaml")
        with factory.build_iter(1) as epoch:
            length, batches, state = len(epoch), [next(epoch)], json.dumps(epoch.state_dict())
            batches += islice(epoch, steps and steps - 1)
        assert len(batches) == (steps or length) > 1
        assert length == (1000 if steps else len(batches))

        half = {"batch_size": len(batches[0][0]) // 2, "world_size": 2, "emit_starts": True}
        shares = []
        for rank in (0, 1):
            share = seqchunk.from_recipe(recipe, rank=rank, **half)
            with share.resume(json.loads(state)) as rest:
                assert len(rest) == length - 1
                shares.append(list(islice(rest, len(batches) - 1)))
        joined = [
            (ids + more_ids, {key: torch.cat([batch[key], more[key]]) for key in batch})
            for (ids, batch), (more_ids, more) in zip(*shares, strict=True)
        ]
        assert frozen(joined) == frozen(batches[1:])

        # On so little data, a long epoch would plan a thousand passes.
        shorter = ["--set", f"steps_per_epoch={steps}"] if steps else []
        assert main(["check", recipe, *shorter]) == 0
        with redirect_stdout(io.StringIO()) as output:
            assert main(["inspect", recipe, *shorter]) == 0
        assert f" {len(batches)} batches" in output.getvalue()
        return factory, batches


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def numbered(seconds):
    return {f"u{number}": each for number, each in enumerate(seconds)}


def rows(batches):
    """Id, start and fields of each chunk."""

    def plain(value):
        return value.numpy() if isinstance(value, torch.Tensor) else value

    found = [
        (key, int(batch["chunk_starts"][row]), {k: plain(v[row]) for k, v in batch.items()})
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


def place_of(piece, arrays):
    """The key of the array from which `piece` was cut and then scaled."""
    for key, array in arrays.items():
        array = np.tile(array, 2 + len(piece) // len(array))
        size = len(array) + len(piece)
        match = np.fft.irfft(np.fft.rfft(array, size) * np.fft.rfft(piece, size).conj(), size)
        span = array[match[: len(array) - len(piece) + 1].argmax() :][: len(piece)]
        if np.allclose(span * (piece @ span) / (span @ span), piece, atol=1e-4):
            return key
    raise AssertionError("no array holds this piece")


def decibels(signal, noise):
    return 10 * np.log10(np.square(signal).sum() / np.square(noise).sum())


def turns(rng, frames, speakers):
    """Who speaks in each 10 ms, and the same as (speaker, start, duration) in seconds."""
    activity, spoken = np.zeros((frames, 3), "f4"), []
    for turn, first in enumerate(range(30, frames - 400, 270)):
        who, length = turn % speakers, int(rng.integers(50, 400))
        activity[first : first + length, who] = 1
        spoken.append((f"s{who}", first / 100, length / 100))
    return activity, spoken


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


def test_mixed_rates(site):
    rates, seconds = numbered([8000, 16000, 48000] * 2), numbered([5, 6.5, 4, 3.2, 7, 5])
    noisy = site.sounds("data/train/noisy.scp", seconds, rates)
    clean = site.sounds("data/train/clean.scp", seconds, rates)
    site.table("data/train/utt2fs", rates)
    factory = site.factory("mixed_rates")
    batches = list(factory.build_iter(1))
    assert {batch["noisy"].shape for _, batch in batches} == {(4, 16000), (4, 32000), (4, 96000)}
    for ids, batch in batches:
        assert {rates[key] for key in ids} == {
            int(factory.dataset.classes("rate")[batch["rate"][0]])
        }
    for key, start, row in rows(batches):
        same(row["noisy"], noisy[key][start : start + 2 * rates[key]])
        same(row["clean"], clean[key][start : start + 2 * rates[key]])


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


def test_enhancement(site):
    pytest.importorskip("soxr")
    ids = [f"{who}/{who}_001" for who in ("p225", "p226", "p227", "p232", "p257")]
    speech = {key: site.sound(f"data/speech/{key}.flac", 15) for key in ids}
    noise = {n: site.sound(f"data/noise/free-sound/{n}.wav", n) for n in (1, 20)}
    echo = np.zeros((800, 2))
    echo[50], echo[450] = 0.8, 0.4
    soundfile.write(site.path("data/rirs/room.wav"), echo, RATE, "FLOAT")
    _, batches = site.job("enhancement")
    valid, seen = site.factory("enhancement", "valid").build_iter(1), set()
    for allowed, chunks in ((ids[:3], rows(batches)), (ids[3:], rows(valid)[::3])):
        for key, start, row in chunks:
            clean = speech[key][start : start + 4 * RATE]
            assert key in allowed
            same(row["clean"], clean)
            is_dry = np.array_equal(row["wet"], clean)
            wet = clean + np.pad(clean, (400, 0))[: len(clean)] / 2
            wet *= np.linalg.norm(clean) / np.linalg.norm(wet)
            assert is_dry or np.allclose(row["wet"], wet, atol=1e-4)
            voices = row["wet"] + row["other"]
            assert_allclose(row["mixture"], voices + row["noise"], atol=1e-5)
            assert place_of(row["noise"], noise) and 0 <= decibels(voices, row["noise"]) <= 15
            if row["other"].any():
                assert place_of(row["other"], {k: speech[k] for k in allowed}) != key
                assert 0 <= decibels(row["wet"], row["other"]) <= 10
            seen.add((is_dry, row["other"].any()))
    assert len(seen) == 4


def test_codec(site):
    soxr = pytest.importorskip("soxr")
    song = site.sound("data/music/000/a song.mp3", 8, 44100, channels=2)
    talk = site.sound("data/speech/talk.flac", 9)
    talk[3 * RATE : 6 * RATE] = 0
    soundfile.write(site.path("data/speech/talk.flac"), talk, RATE)
    audio = {
        "music/000/a song": soxr.resample(song.mean(1), 44100, 24000),
        "speech/talk": soxr.resample(talk, RATE, 24000),
        "sounds/click": site.sound("data/sounds/click.wav", 0.4, 24000),
        "sounds/bird": site.sound("data/sounds/bird.ogg", 3, 24000),
    }
    _, batches = site.job("codec", steps=3)
    for ids, _ in batches:
        assert Counter(key.split("/")[0] for key in ids) == {"speech": 8, "music": 4, "sounds": 4}
    for key, start, row in rows(batches):
        assert_allclose(row["audio"], padded(audio[key], start, 24000), atol=1e-4)
        assert row["audio_lengths"] == min(24000, len(audio[key]))
        assert key != "speech/talk" or not 2.01 < start / 24000 < 5.99


def test_vocoder(site):
    audio = {f"LJ001-{n:04}": None for n in range(36)}
    audio = {
        key: site.sound(f"data/wavs/{key}.wav", site.rng.uniform(0.5, 1), 22050) for key in audio
    }
    mels = {key: site.rng.random((80, 1 + len(audio[key]) // 256), "f4") for key in audio}
    for key, mel in mels.items():
        np.save(site.path(f"data/mels/{key}.npy"), mel)
    site.path("data/validation.txt").write_text("LJ001-0003\nLJ001-0007.wav\n")
    train = rows(site.job("vocoder")[1])
    valid = rows(site.factory("vocoder", "valid").build_iter(1))
    assert [key for key, _, _ in valid] == ["LJ001-0003", "LJ001-0007"]
    assert len({key for key, _, _ in train + valid}) == 32 + 2
    for key, start, row in train + valid:
        assert start % 256 == 0
        same(row["audio"], audio[key][start : start + 8192])
        same(row["mel"], mels[key][:, start // 256 :][:, :32].T)


def test_music_separation(site):
    songs = [
        "A Classic Education - NightOwl",
        "Actions",
        "Actions - One Minute Smile",
        "Dr. No - 1.5",
    ]
    stems = {
        name: {
            song: site.sound(f"data/musdb/train/{song}/{name}.wav", 9 + number / 100, 8000, 2)
            for song in songs
        }
        for number, name in enumerate(["vocals", "drums", "mixture", "bass", "other"])
    }
    site.path("data/validation.txt").write_text(f"{songs[2]}\n")
    chunks = rows(site.job("music_separation")[1])
    assert {key for key, _, _ in chunks} == set(songs) - {songs[2]}
    for key, start, row in chunks:
        for name in stems:
            same(row[name], stems[name][key][start : start + 48000])
    valid = site.factory("music_separation", "valid")
    [(key, vocals)] = seqchunk.stitch(valid, lambda batch: batch["vocals"])
    assert key == songs[2]
    same(vocals.numpy(), stems["vocals"][key])


def write_m4a(path, samples):
    """Gives the samples of a full decode."""
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", RATE, {"aac_coder": "fast"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None].astype("f4"), "fltp", "mono")
        frame.rate, frame.pts = RATE, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(str(path)) as file:
        return np.concatenate([each.to_ndarray()[0] for each in file.decode()])[: len(samples)]


def test_speaker(site):
    def clip(split, key, seconds):
        samples = site.rng.uniform(-0.3, 0.3, round(seconds * 10) * RATE // 10)
        return write_m4a(site.path(f"data/voxceleb/{split}/aac/{key}.m4a"), samples)

    ids = [f"id{n % 9:05}/21Uxsk56VDQ/{n:05}" for n in range(18)]
    ids += [f"id00000/-2gGLXNL4ow/{n:05}" for n in range(4)]
    speech = {key: clip("dev", key, site.rng.uniform(1.5, 5)) for key in ids}
    speech |= {key: clip("test", key, n) for n, key in [(2, "id00001/a/1"), (5, "id00017/b/1")]}
    noise = {name: site.sound(f"data/musan/{name}/{name}-0.wav", 6) for name in ("music", "noise")}
    for name in ("README", "music/ANNOTATIONS", "music/LICENSE"):
        site.path(f"data/musan/{name}").write_text("notes")
    factory, batches = site.job("speaker")
    classes = factory.dataset.classes("speaker")
    for _, batch in batches:
        assert list(Counter(batch["speaker"].tolist()).values()) == [4] * 8
        assert 2 * RATE <= batch["speech"].shape[1] <= 4 * RATE
    for key, start, row in rows(batches):
        clean = looped(speech[key], start, len(row["speech"]))
        assert_allclose(row["speech"], clean + row["noise"], atol=1e-6)
        assert not row["noise"].any() or 5 <= decibels(clean, row["noise"]) <= 20
        assert classes[row["speaker"]] == key.split("/")[0]
    added = [row["noise"] for _, _, row in rows(batches[:1]) if row["noise"].any()]
    assert {place_of(piece, noise) for piece in added} == set(noise)

    for key, start, row in rows(site.factory("speaker", "valid").build_iter(1)):
        same(row["speech"], looped(speech[key], start, 3 * RATE))
        assert row["speaker"] == {"id00001/a/1": 1, "id00017/b/1": len(classes)}[key]


def test_diarization(site):
    counts, speech, activity = {"ES2002a": 3, "IS1000a": 2, "ES2011a": 3}, {}, {}
    for key, count in counts.items():
        speech[key] = site.sound(f"data/amicorpus/{key}/audio/{key}.Mix-Headset.wav", 70)
        site.sound(f"data/amicorpus/{key}/audio/{key}.Headset-0.wav", 1)
        activity[key], spoken = turns(site.rng, 7000, count)
        lines = [f"SPEAKER {key} 1 {a} {b} <NA> <NA> {who} <NA> <NA>\n" for who, a, b in spoken]
        part = "dev" if key == "ES2011a" else "train"
        site.path(f"data/rttms/{part}/{key}.rttm").write_text("".join(lines))
        site.path(f"data/uems/{part}/{key}.uem").write_text(f"{key} 1 5.000 66.500\n")
    site.path("data/lists/train.meetings.txt").write_text("ES2002a\nIS1000a\n")
    site.path("data/lists/dev.meetings.txt").write_text("ES2011a\n")
    for key, start, row in rows(site.job("diarization")[1]):
        assert key != "ES2011a" and 5 * RATE <= start <= 56.5 * RATE and start % 160 == 0
        assert row["activity_speakers"] == counts[key]
        same(row["speech"], speech[key][start : start + 10 * RATE])
        same(row["activity"], activity[key][start // 160 :][:1000])
    valid = rows(site.factory("diarization", "valid").build_iter(1))
    real = [row["activity"][: row["activity_lengths"]] for _, _, row in valid]
    same(np.concatenate(real), activity["ES2011a"][500:6650])


def test_diarization_lhotse(site):
    lhotse = pytest.importorskip("lhotse")
    site.sound("data/meeting.wav", 120)
    recording = lhotse.Recording.from_file(site.path("data/meeting.wav"))
    cuts, activity = {}, {}
    for key, start in (("first", 2), ("second", 60)):
        activity[key], spoken = turns(site.rng, 5500, 3)
        supervisions = [
            lhotse.SupervisionSegment(f"{key}-{a}", recording.id, a, b, speaker=who)
            for who, a, b in spoken
        ]
        cuts[key] = lhotse.MonoCut(key, start, 55, 0, supervisions, recording=recording)
    lhotse.CutSet.from_cuts(cuts.values()).to_file(site.path("data/cuts.jsonl.gz"))
    for key, start, row in rows(site.job("diarization_lhotse")[1]):
        same(row["speech"], cuts[key].load_audio()[0, start : start + 10 * RATE])
        same(row["activity"], activity[key][start // 160 :][:1000])


@pytest.mark.parametrize("layout", ["webdataset", "parquet"])
def test_pretraining(site, monkeypatch, layout):
    speech = {f"u{n}": site.sound(f"u{n}.flac", 5 + n / 4) for n in range(18)}
    files = [(key, site.path(f"{key}.flac").read_bytes()) for key in speech]
    if layout == "webdataset":
        pattern = str(site.path("shards/%03d.tar"))
        with pytest.importorskip("webdataset").ShardWriter(pattern, maxcount=7) as shards:
            for key, data in files:
                shards.write({"__key__": key, "flac": data, "json": {"language": "en"}})
    else:
        arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        cells = [{"audio": {"bytes": data, "path": f"{key}.flac"}} for key, data in files]
        parquet.write_table(arrow.Table.from_pylist(cells), site.path("shards/0.parquet"), 5)
        # As the recipe's comment says.
        text = (CONF / "pretraining.yaml").read_text().replace("*.tar", "*.parquet")
        site.path("conf/pretraining.yaml").write_text(text.replace("field: flac", "field: audio"))
        site.conf = site.folder / "conf"
    monkeypatch.setenv("SHARDS", str(site.folder / "shards"))
    for key, start, row in rows(site.job("pretraining", steps=3)[1]):
        assert 4 * RATE <= len(row["speech"]) <= 8 * RATE
        same(row["speech"], speech[key][start : start + len(row["speech"])])


def test_sleep_staging(site):
    subjects = {"n1": "s01", "n2": "s01", "n3": "s02", "n4": "s03"}
    scored = ["W"] * 6 + ["N1"] + ["N2"] * 12 + ["?"] + ["N3"] * 3 + ["REM"] * 2
    eeg, stages, lines = {}, {}, ["night,onset,duration,stage"]
    for number, night in enumerate(subjects):
        eeg[night], stages[night] = site.rng.random((2, 75_000), "f4"), np.roll(scored, number)
        np.save(site.path(f"data/eeg/{night}.npy"), eeg[night])
        lines += [f"{night},{30 * n},30,{stage}" for n, stage in enumerate(stages[night])]
    site.path("data/stages.csv").write_text("\n".join(lines))
    nights = "".join(f"{night},{subject},33\n" for night, subject in subjects.items())
    site.path("data/nights.csv").write_text("night,subject,age\n" + nights)
    site.path("data/artefacts.csv").write_text("night,start,end\nn1,305,311.5\nn4,59,61\n")
    factory, batches = site.job("sleep_staging")
    classes = factory.dataset.classes("stage")
    for _, batch in batches:
        counts = Counter(classes[number] for number in batch["stage"])
        assert counts == dict.fromkeys(set(scored) - {"?"}, 4)
    train = rows(batches)
    valid = rows(site.factory("sleep_staging", "valid").build_iter(1))
    assert {key for key, _, _ in train} == {"n1", "n2", "n3"}
    assert ("n1", 30_000) not in [(key, start) for key, start, _ in train]
    windows = [("n4", 3000 * n) for n in range(25) if n not in (1, 2, 22)]
    assert [(key, start) for key, start, _ in valid] == windows
    for key, start, row in train + valid:
        assert start % 3000 == 0 and classes[row["stage"]] == stages[key][start // 3000]
        same(row["eeg"], eeg[key][:, start : start + 3000].T)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_forecasting(site, suffix):
    motion = {key: site.rng.integers(-999, 999, (900, 3)).astype("f4") / 8 for key in "ab"}
    motion["a"][400:420, 1] = np.nan
    for key, values in motion.items():
        path = site.path(f"data/recordings/{key}.{suffix}")
        if suffix == "csv":
            lines = [f"{n / 50},{x},{y},{z},walk\n" for n, (x, y, z) in enumerate(values)]
            path.write_text("time,ax,ay,az,activity\n" + "".join(lines).replace("nan", ""))
        else:
            table = pytest.importorskip("pyarrow").table([*values.T.copy()], ["ax", "ay", "az"])
            pytest.importorskip("pyarrow.parquet").write_table(table, path)
    for key, start, row in rows(site.job("forecasting")[1]):
        first = max(start - 200, 420 if key == "a" and start >= 400 else 0)
        real = motion[key][first : start + 50]
        assert len(real) >= 50 and np.isfinite(real).all()
        same(row["motion"], np.pad(real, ((250 - len(real), 0), (0, 0))))
        same(row["motion_mask"], np.arange(250) >= 250 - len(real))


def test_robot(site):
    demos = {
        f"demo_{number}": {
            "actions": site.rng.normal(size=(steps, 7)),
            "obs/robot0_eef_pos": site.rng.normal(size=(steps, 3)),
            "obs/agentview_image": site.rng.integers(256, size=(steps, 8, 8, 3), dtype="u1"),
        }
        for number, steps in enumerate([9, 40, 47])
    }
    with pytest.importorskip("h5py").File(site.path("data/demos.hdf5"), "w") as file:
        file["mask/train"] = [b"demo_0"]
        for key, demo in demos.items():
            for name, values in demo.items():
                file[f"data/{key}/{name}"] = values
    chunks = rows(site.job("robot")[1])
    assert len({(key, start) for key, start, _ in chunks}) == 9 + 40 + 47
    for key, start, row in chunks:
        actions, position, image = demos[key].values()
        coming, last = np.arange(start, start + 16), [max(start - 1, 0), start]
        same(row["action"], actions[np.minimum(coming, len(actions) - 1)])
        same(row["action_mask"], coming < len(actions))
        same(row["position"], position[last])
        same(row["image"], image[last])


def test_tokens(site):
    tokens = {name: site.rng.integers(50_257, size=30_000, dtype="u2") for name in ("train", "val")}
    for name, values in tokens.items():
        values.tofile(site.path(f"data/{name}.bin"))
    valid = rows(site.factory("tokens", "valid").build_iter(1))
    for key, start, row in rows(site.job("tokens")[1]) + valid:
        same(row["tokens"], tokens[key][start : start + 1025])
    same(np.concatenate([row["tokens"][1:] for *_, row in valid]), tokens["val"][1 : 1 + 29 * 1024])


def test_sound_events(site):
    audio = {key: site.sound(f"data/audio/{key}.wav", 60) for key in ("street", "park", "quiet")}
    events = [("street", 1, 50, "car"), ("street", 20.5, 21, "siren"), ("park", 58, 59.5, "dog")]
    events += [("park", 10, 30, "car")]
    classes, active = ["car", "dog", "siren"], {key: np.zeros((3000, 3), "f4") for key in audio}
    lines = ["filename\tonset\toffset\tevent_label", "quiet.wav\t\t\t"]
    for key, onset, offset, label in events:
        active[key][round(onset * 50) : round(offset * 50), classes.index(label)] = 1
        lines.append(f"{key}.wav\t{onset}\t{offset}\t{label}")
    site.path("data/events.tsv").write_text("\n".join(lines))
    factory, batches = site.job("sound_events")
    assert factory.dataset.classes("events") == classes
    for key, start, row in rows(batches):
        same(row["audio"], padded(audio[key], start, 5 * RATE))
        same(row["events"], padded(active[key], start // 320, 250))
        assert row["events"][:, row["event_label"]].any()
    assert all(batch["event_label"].bincount().tolist() == [4, 4, 4] for _, batch in batches)
    for command in ("pack", "index"):
        assert main([command, str(site.path("sound_events.yaml")), str(site.path(command))]) == 0
        stored = seqchunk.from_recipe(site.folder / command / "recipe.yaml", emit_starts=True)
        assert frozen(stored.build_iter(1)) == frozen(batches)


def whole_job(site, name):
    """An epoch's batches, once a resume and the commands have been tried."""
    factory, recipe = site.factory(name), str(site.folder / f"{name}.yaml")
    with factory.build_iter(1) as epoch:
        batches = [next(epoch)]
        state = json.dumps(epoch.state_dict())
        batches += epoch
    assert len(batches) == len(epoch) > 1
    assert frozen(site.factory(name).resume(json.loads(state))) == frozen(batches[1:])
    assert main(["check", recipe]) == main(["inspect", recipe]) == 0
    return batches


def test_recognition(site):
    speech, text = {}, {}
    chapters = {
        "train-clean-100/19/198": [0.5, 21, *range(10, 20)],
        "train-other-500/20/205": [*range(2, 21)],
        "dev-clean/84/121123": [0.5, 21],
    }
    for chapter, durations in chapters.items():
        name = "-".join(chapter.split("/")[1:])
        said = {f"{name}-{n:04}": f"IT'S LINE {n} OF {name}" for n in range(len(durations))}
        site.table(f"data/LibriSpeech/{chapter}/{name}.trans.txt", said)
        text |= said
        for key, seconds in zip(said, durations, strict=True):
            speech[key] = site.sound(f"data/LibriSpeech/{chapter}/{key}.flac", seconds, rate=1000)
    train = whole_job(site, "recognition")
    valid = list(site.factory("recognition", "valid").build_iter(1))
    assert all(batch["speech"].numel() <= 200_000 for _, batch in train)
    assert all(1000 <= len(speech[key]) <= 20_000 for key, _, _ in rows(train))
    assert sorted(key for key, _, _ in rows(valid)) == ["84-121123-0000", "84-121123-0001"]
    for key, _, row in rows(train + valid):
        same(row["speech"], padded(speech[key], 0, len(row["speech"])))
        assert (row["speech_lengths"], row["text"]) == (len(speech[key]), text[key])


def test_long_form(site):
    speech = {key: site.sound(f"data/audio/{key}.wav", 120) for key in ("call", "talk")}
    starts = range(1, 110, 10)
    lines = [f'{key},{n},{n + 8.5},"Well, {key} at {n}."\n' for key in speech for n in starts]
    site.path("data/segments.csv").write_text("".join(["recording,start,end,text\n", *lines]))
    windows = rows(whole_job(site, "long_form"))
    expected = [(key, n * RATE) for key in speech for n in starts[::3]]
    assert sorted((key, start) for key, start, _ in windows) == expected
    for key, start, row in windows:
        first = start // RATE
        inside = [n for n in starts if first <= n < first + 30]
        spans = [(n - first, n - first + 8.5, f"Well, {key} at {n}.") for n in inside]
        assert row["segments"] == spans
        samples = speech[key][start:][: round(spans[-1][1] * RATE)]
        assert row["speech_lengths"] == len(samples)
        same(row["speech"], padded(samples, 0, len(row["speech"])))
