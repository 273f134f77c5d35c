"""The data of the pinned cases, which is the same on every machine.

Each writer fills a folder of its own. All values come from `np.random.RandomState`, whose numbers
numpy never changes. To change a writer changes the pins of every case that uses it.
"""

import gzip
import io
import json
import struct
import tarfile

import numpy as np
import pytest
import soundfile

RATE = 8000
SPEAKERS = ["ann", "bo", "ann", "cy", "bo", "ann", "di", "cy", "ann", "bo", "ann", "di"]
FRAMES = [1200, 640, 2000, 240, 1520, 880, 1760, 400, 2400, 1040, 560, 1360]
HOP = 40


class Folder:
    """A place for files, and the generator of their values."""

    def __init__(self, root):
        self.root = root
        self.random = np.random.RandomState(0)

    def path(self, name):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def lines(self, name, lines):
        text = "".join(f"{line}\n" for line in lines).encode()
        self.path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)

    def table(self, name, entries):
        self.lines(name, [f"{key} {entry}" for key, entry in entries.items()])

    def json_lines(self, name, rows):
        self.lines(name, [json.dumps(row) for row in rows])

    def integers(self, *shape):
        return self.random.randint(-8000, 8000, shape, dtype=np.int16)

    def floats(self, *shape):
        return self.integers(*shape).astype(np.float32) / 8192

    def array(self, name, values):
        np.save(self.path(name), values)

    def sound(self, name, frames, rate=RATE, channels=1):
        """Writes 16-bit noise, and gives the file's path."""
        soundfile.write(self.path(name), self.integers(frames, channels), rate)
        return self.path(name)

    def sounds(self, table, lengths, rate=RATE):
        """Writes a WAV file of each length, and the table that lists them as u0, u1 and so on."""
        files = {}
        for number, frames in enumerate(lengths):
            files[f"u{number}"] = self.sound(f"{table}.files/{number}.wav", frames, rate)
        self.table(table, files)

    def response(self, name, frames, rate=RATE, channels=1):
        """Writes a room response whose direct sound comes after a twentieth of it."""
        decay = np.arange(1, frames + 1)[:, None]
        samples = self.integers(frames, channels) // (1 + decay // 16).astype(np.int16)
        samples[frames // 20] = 30_000
        soundfile.write(self.path(name), samples, rate)

    def turns(self, seconds, speakers):
        """Gives overlapping turns as (speaker, start, duration), in whole hundredths."""
        found = []
        for number in range(8):
            start = seconds * 100 * number // 10
            duration = self.random.randint(seconds * 5, seconds * 20)
            found.append((f"s{number % speakers}", start / 100, duration / 100))
        return found


def utterances():
    """Gives the id, speaker and length of each sequence of the main corpus."""
    for number, (speaker, frames) in enumerate(zip(SPEAKERS, FRAMES, strict=True)):
        yield f"{speaker}/{number:02}", speaker, frames


def speech(folder):
    """The main corpus: short recordings with labels, features, noise and room responses."""
    rooms, alignments = {}, {}
    for number, (key, _, frames) in enumerate(utterances()):
        folder.sound(f"speech/{key}.wav", frames)
        folder.sound(f"stereo/{key}.flac", frames, channels=2)
        folder.sound(f"enroll/{key}.wav", 300 + 130 * number)
        folder.array(f"features/{key}.npy", folder.floats(frames // HOP, 3))
        folder.array(f"uneven/{key}.npy", folder.floats(frames // HOP - number % 3, 2))
        folder.array(f"vectors/{key}.npy", folder.floats(5))
        folder.array(f"words/{key}.npy", folder.integers(2 + number % 4))
        rooms[key] = ["hall", "booth"][number // 2 % 2]
        alignments[key] = " ".join(map(str, folder.integers(frames // HOP)))
    folder.table("rooms.txt", rooms)
    folder.table("alignments.txt", alignments)
    for number, frames in enumerate([90, 700, 3000, 5000, 1500]):
        folder.sound(f"noise/{number}.wav", frames)
        folder.sound(f"wide_noise/{number}.wav", frames * 2, 2 * RATE)
        folder.sound(f"music/{number}.flac", frames + 400)
    for number, frames in enumerate([60, 150, 500]):
        folder.response(f"rirs/{number}.wav", frames)
        folder.response(f"stereo_rirs/{number}.wav", frames, channels=2)
    regions, skipped = ["id,start,end,kind"], ["id,start,end"]
    for key, _, frames in utterances():
        middle = frames // 80 * 40
        regions.append(f"{key},{40 / RATE},{middle / RATE},early")
        regions.append(f"{key},{middle / RATE},{frames / RATE},late")
        if frames > 1500:
            skipped.append(f"{key},{700 / RATE},{790 / RATE}")
    folder.lines("regions.csv", regions)
    folder.lines("skip.csv", skipped)
    folder.lines("chosen.lst", ["# some ids", "bo/04.wav", "ann/00|text", "di/06", "ann/08 more"])


def crowd(folder):
    """Many short sequences in classes of unequal size, for the orders that need numbers."""
    labels = {}
    for number in range(90):
        frames = folder.random.randint(8, 70)
        folder.array(f"x/{number:02}.npy", folder.integers(frames))
        labels[f"{number:02}"] = 10 * (number**2 // 700)
    folder.table("labels.txt", labels)
    folder.table("sides.txt", {key: "ab"[int(key) % 2] for key in labels})


def gaps(folder):
    """Audio with stretches of silence, and arrays with stretches of NaN."""
    for number, frames in enumerate([2000, 3200, 1600]):
        samples, values = folder.integers(frames), folder.floats(frames // HOP, 2)
        samples[500 + 200 * number :][:450] = 0
        values[30 + number :][:3, 1] = np.nan
        soundfile.write(folder.path(f"audio/{number}.wav"), samples, RATE)
        folder.array(f"values/{number}.npy", values)


def damaged(folder):
    """Files of which some hold no audio. With a table of lengths, that shows only in reading."""
    lengths = {f"{'abc'[number % 3]}/{number}": 4400 + 200 * number for number in range(9)}
    folder.table("lengths.txt", lengths)
    for name, unreadable in {
        "sound": [],
        "speech": ["b/1", "c/5"],
        "noise": ["a/6", "c/2"],
    }.items():
        for key, frames in lengths.items():
            path = folder.sound(f"{name}/{key}.wav", frames)
            if key in unreadable:
                path.write_bytes(b"no audio")


LOSSLESS_KINDS = ["PCM_16.wav", "PCM_24.wav", "PCM_32.wav", "PCM_U8.wav", "FLOAT.wav", "ULAW.wav"]
LOSSLESS_KINDS += ["PCM_16.flac", "PCM_24.flac", "PCM_16.aiff", "PCM_16.nist", "PCM_16.w64"]


def lossless(folder):
    """Each lossless container and sample type, and a folder of mixed rates and channels."""
    for kind in LOSSLESS_KINDS:
        subtype, suffix = kind.split(".")
        for number, frames in enumerate([1500, 5000]):
            samples = folder.random.randint(-(2**30), 2**30, (frames, 2), dtype=np.int32)
            if subtype == "FLOAT":
                samples = folder.floats(frames, 2)
            soundfile.write(folder.path(f"{kind}s/{number}.{suffix}"), samples, RATE, subtype)
    for number, rate in enumerate([8000, 16000, 22050] * 2):
        folder.sound(f"mixed/{number}.wav", rate * (4 + number) // 20, rate, 1 + number // 4)
    folder.sound("noise/0.wav", 9000)
    folder.sound("noise/1.wav", 9000, 16000)


LOSSY_RATE = 16000
LOSSY_FRAMES = {"long": 48 * 1024, "short": 13 * 1024}


def mp3(folder):
    _lossy(folder, "mp3", "MPEG_LAYER_III", "MP3")


def vorbis(folder):
    _lossy(folder, "ogg", "VORBIS", "OGG")


def opus(folder):
    _lossy(folder, "opus", "OPUS", "OGG")


def _lossy(folder, suffix, subtype, container):
    """Writes the files, and beside each the samples of a full decode."""
    for key, frames in LOSSY_FRAMES.items():
        path = folder.path(f"audio/{key}.{suffix}")
        soundfile.write(path, folder.floats(frames) / 4, LOSSY_RATE, subtype, format=container)
        folder.array(f"decoded/{key}.npy", soundfile.read(path, dtype="float32")[0])


def m4a(folder):
    """AAC files, and beside each the samples of a full decode."""
    av = pytest.importorskip("av")
    for key, frames in LOSSY_FRAMES.items():
        path = str(folder.path(f"audio/{key}.m4a"))
        with av.open(path, "w") as file:
            options = {"aac_coder": "fast", "aac_pns": "0"}
            stream = file.add_stream("aac", LOSSY_RATE, options, layout="mono")
            frame = av.AudioFrame.from_ndarray(folder.floats(1, frames) / 4, "fltp", "mono")
            frame.rate, frame.pts = LOSSY_RATE, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
        with av.open(path) as file:
            decoded = np.concatenate([each.to_ndarray()[0] for each in file.decode()])
        folder.array(f"decoded/{key}.npy", decoded)


def arrays(folder):
    """Arrays of several types in npy and raw files, and in a Kaldi archive."""
    archive, entries = bytearray(), {"float": {}, "double": {}, "compressed": {}, "integer": {}}
    for key, frames in {"a": 50, "b": 23, "c": 71}.items():
        folder.array(f"half/{key}.npy", folder.floats(frames, 2).astype("f2"))
        folder.array(f"big_endian/{key}.npy", folder.integers(frames).astype(">i4"))
        folder.array(f"fortran/{key}.npy", np.asfortranarray(folder.floats(frames, 3)))
        folder.array(f"time_last/{key}.npy", folder.floats(2, 3, frames))
        folder.array(f"flags/{key}.npy", folder.integers(frames) > 0)
        folder.integers(frames).astype("<u2").tofile(folder.path(f"raw/{key}.bin"))
        shape = struct.pack("<bibi", 4, frames, 4, 3)
        scale = struct.pack("<ffii", -1, 2, frames, 3)
        numbers = [struct.pack("<bi", 4, value) for value in [frames, *folder.integers(frames)]]
        objects = {
            "float": b"FM " + shape + folder.floats(frames, 3).astype("<f4").tobytes(),
            "double": b"DM " + shape + folder.floats(frames, 3).astype("<f8").tobytes(),
            "compressed": b"CM2 " + scale + folder.integers(frames, 3).astype("<u2").tobytes(),
            "integer": b"".join(numbers),
        }
        for kind, content in objects.items():
            archive += f"{key} ".encode()
            entries[kind][key] = f"{folder.path('all.ark')}:{len(archive)}"
            archive += b"\0B" + content
    folder.path("all.ark").write_bytes(archive)
    for kind, table in entries.items():
        folder.table(f"{kind}.scp", table)
    folder.table("range.scp", {key: f"{at}[2:21,1:2]" for key, at in entries["float"].items()})


def _episodes(folder):
    for number, frames in enumerate([30, 55, 17]):
        yield f"data/e{number}/state", folder.floats(frames, 3)
        yield f"data/e{number}/action", folder.integers(frames)


def hdf5(folder):
    with pytest.importorskip("h5py").File(folder.path("store.h5"), "w") as file:
        for name, values in _episodes(folder):
            compression = "gzip" if name.endswith("action") else None
            file.create_dataset(name, data=values, compression=compression)


def zarr(folder):
    group = pytest.importorskip("zarr").open_group(str(folder.path("store.zarr")), mode="w")
    for name, values in _episodes(folder):
        group[name] = values


def _clips(folder):
    """Writes five FLAC files, and gives a table's row for each."""
    rows = []
    for number, frames in enumerate([1600, 900, 2400, 1200, 2000]):
        path = folder.sound(f"clips/c{number}.flac", frames)
        speaker = ["zoe", "al", "mo"][number % 3]
        rows.append({"id": f"c{number}", "wav": str(path), "speaker": speaker, "mos": number / 4})
    return rows[::-1]


def tables(folder):
    """The same clips in every kind of text table, and in tar shards."""
    rows = _clips(folder)
    for name, separator in {"table.csv": ",", "table.tsv": "\t", "table.csv.gz": ";"}.items():
        cells = [rows[0].keys(), *(row.values() for row in rows)]
        folder.lines(name, [separator.join(map(str, line)) for line in cells])
    folder.json_lines("table.jsonl", rows)
    folder.lines("files.txt", [row["wav"] for row in rows])
    folder.table("wav.scp", {row["id"]: row["wav"] for row in rows})
    folder.table("lengths.txt", {row["id"]: soundfile.info(row["wav"]).frames for row in rows})
    nemo = [
        {"audio_filepath": row["wav"], "offset": 0.01, "duration": 0.1, "label": row["speaker"]}
        for row in rows
    ]
    folder.json_lines("nemo.json", nemo)
    for number, shard in enumerate([rows[:3], rows[3:]]):
        with tarfile.open(folder.path(f"shards/{number}.tar"), "w") as tar:
            for row in shard:
                audio = folder.path(f"clips/{row['id']}.flac").read_bytes()
                _add_member(tar, f"{row['id']}.flac", audio)
                _add_member(tar, f"{row['id']}.json", json.dumps(row).encode())


def _add_member(tar, name, content):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))


def parquet(folder):
    """Audio inside a Parquet table, and Parquet files of numbers."""
    arrow = pytest.importorskip("pyarrow")
    write_table = pytest.importorskip("pyarrow.parquet").write_table
    rows = _clips(folder)
    for row in rows:
        name = f"{row['id']}.flac"
        row["audio"] = {"bytes": folder.path(f"clips/{name}").read_bytes(), "path": name}
    write_table(arrow.Table.from_pylist(rows), folder.path("table.parquet"), 2)
    for key, frames in {"a": 60, "b": 35}.items():
        columns = arrow.table(list(folder.floats(3, frames)), ["ax", "ay", "az"])
        write_table(columns, folder.path(f"recordings/{key}.parquet"), 16)


def _lhotse_cuts(folder, path, cuts, seconds):
    """Gives Lhotse's entries for cuts of one recording, from the second at which each starts."""
    info = soundfile.info(path)
    recording = {
        "id": "meeting",
        "sources": [{"type": "file", "channels": [0], "source": str(path)}],
        "sampling_rate": info.samplerate,
        "num_samples": info.frames,
        "duration": info.duration,
        "channel_ids": [0],
    }
    entries = []
    for key, start in cuts.items():
        supervisions = [
            {"id": f"{key}-{at}", "recording_id": "meeting", "start": at, "duration": duration}
            | {"channel": 0, "speaker": speaker}
            for speaker, at, duration in folder.turns(seconds, 3)
        ]
        entries.append(
            {"id": key, "start": start, "duration": seconds, "channel": 0, "type": "MonoCut"}
            | {"supervisions": supervisions, "recording": recording}
        )
    return entries


def _rttm_lines(key, turns):
    return [f"SPEAKER {key} 1 {at} {length} <NA> <NA> {who} <NA> <NA>" for who, at, length in turns]


def meetings(folder):
    """Longer recordings with turns, events, segments and Lhotse cuts."""
    rttm, events, segments = [], ["filename\tonset\toffset\tevent_label"], []
    for key, speakers in {"m0": 3, "m1": 2}.items():
        folder.sound(f"audio/{key}.wav", 2 * RATE)
        turns = folder.turns(2, speakers)
        rttm += _rttm_lines(key, turns)
        events += [f"{key}.wav\t{at}\t{at + length:.2f}\t{who}" for who, at, length in turns]
        segments += [f"{key}-a {key} 0.1003 0.75", f"{key}-b {key} 1.2 -1"]
    folder.lines("turns.rttm", rttm)
    folder.lines("events.tsv", events)
    folder.lines("segments", segments)
    folder.lines("spans.csv", ["recording,start,end", "m1,0.25,1", "m0,0.5,1.75"])
    folder.lines("all.uem", ["m0 1 0.2 1.1", "m1 1 0.0 0.6", "m1 1 1.0 1.9"])
    folder.table("rooms.txt", {"m0": "hall", "m1": "booth"})
    cuts = _lhotse_cuts(folder, folder.path("audio/m0.wav"), {"late": 0.9, "early": 0.1}, 1)
    folder.json_lines("cuts.jsonl.gz", cuts)
    folder.json_lines("recordings.jsonl", [cuts[0]["recording"]])


# The data of the recipes in conf/. Where a recipe leaves the rate open, it is low, for speed.
# Their audio is all lossless, since what is mixed from lossy audio would depend on the encoder.
LOW_RATE = 400


def conf_codec(folder):
    folder.sound("data/music/000/a song.flac", 3 * 44100, 44100, channels=2)
    talk = folder.integers(5 * 16000)
    talk[2 * 16000 : 3 * 16000] = 0
    soundfile.write(folder.path("data/speech/talk.flac"), talk, 16000)
    folder.sound("data/sounds/click.wav", 9600, 24000)
    folder.sound("data/sounds/bird.wav", 50_000, 24000)


def conf_diarization(folder):
    for key, speakers in {"ES2002a": 3, "IS1000a": 2, "ES2011a": 3}.items():
        folder.sound(f"data/amicorpus/{key}/audio/{key}.Mix-Headset.wav", 70 * 1600, 1600)
        folder.lines(f"data/rttms/{key}.rttm", _rttm_lines(key, folder.turns(70, speakers)))
        folder.lines(f"data/uems/{key}.uem", [f"{key} 1 5.000 66.500"])
    folder.lines("data/lists/train.meetings.txt", ["ES2002a", "IS1000a"])
    folder.lines("data/lists/dev.meetings.txt", ["ES2011a"])


def conf_diarization_lhotse(folder):
    path = folder.sound("data/meeting.wav", 120 * 1600, 1600)
    cuts = _lhotse_cuts(folder, path, {"first": 2, "second": 60}, 55)
    folder.json_lines("data/cuts.jsonl.gz", cuts)


def conf_enhancement(folder):
    for speaker in ("p225", "p226", "p227", "p232", "p257"):
        folder.sound(f"data/speech/{speaker}/{speaker}_001.wav", 9 * 16000, 16000)
    for seconds in (1, 6):
        folder.sound(f"data/noise/{seconds}.wav", seconds * 16000, 16000, channels=2)
    for frames in (400, 800):
        folder.response(f"data/rirs/{frames}.wav", frames, 16000, channels=2)


def conf_forecasting(folder):
    for key in "ab":
        rows = [f"{n / 50},{x},{y},{z}" for n, (x, y, z) in enumerate(folder.integers(900, 3) / 8)]
        if key == "a":
            rows[400] = "8.0,1,,2"
        folder.lines(f"data/recordings/{key}.csv", ["time,ax,ay,az", *rows])


def conf_long_form(folder):
    lines = ["recording,start,end,text"]
    for name in ("lecture", "podcast"):
        folder.sound(f"data/audio/{name}.wav", 70 * 16000, 16000)
        for start in range(1, 62, 12):
            lines.append(f"{name},{start},{start + 8.5},{name} from {start}")
    folder.lines("data/segments.csv", lines)


def conf_mixed_rates(folder):
    rates = {f"u{number}": rate for number, rate in enumerate([400, 800, 2400] * 2)}
    for name in ("noisy", "clean"):
        files = {}
        for number, (key, rate) in enumerate(rates.items()):
            files[key] = folder.sound(f"{name}/{key}.wav", rate * (7 + number) // 2, rate)
        folder.table(f"data/train/{name}.scp", files)
    folder.table("data/train/utt2fs", rates)


def conf_music_separation(folder):
    songs = ["A Classic Education - NightOwl", "Actions", "Actions - One Minute", "Dr. No - 1.5"]
    for song in songs:
        for extra, stem in enumerate(["vocals", "drums", "mixture", "bass", "other"]):
            folder.sound(f"data/musdb/train/{song}/{stem}.wav", 4100 + extra, LOW_RATE, channels=2)
    folder.lines("data/validation.txt", [songs[2]])


def conf_pretraining(folder):
    for shard in range(2):
        with tarfile.open(folder.path(f"shards/{shard}.tar"), "w") as tar:
            for number in range(9 * shard, 9 * shard + 9):
                path = folder.sound("member.flac", 66_000 + 2000 * number, 16000)
                _add_member(tar, f"u{number}.flac", path.read_bytes())


def conf_recognition(folder):
    for part, count in {"train-clean-100": 40, "dev-clean": 5}.items():
        chapter = f"data/LibriSpeech/{part}/{count}/7/{count}-7"
        for number in range(count):
            frames = folder.random.randint(LOW_RATE // 2, 24 * LOW_RATE)
            folder.sound(f"{chapter}-{number:04}.flac", frames, LOW_RATE)
        lines = [f"{count}-7-{number:04} IT'S NUMBER {number}" for number in range(count)]
        folder.lines(f"{chapter}.trans.txt", lines)


def conf_robot(folder):
    with pytest.importorskip("h5py").File(folder.path("data/demos.hdf5"), "w") as file:
        for number, steps in enumerate([9, 40, 47]):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = folder.floats(steps, 7).astype("f8")
            demo["obs/robot0_eef_pos"] = folder.floats(steps, 3)
            demo["obs/agentview_image"] = folder.integers(steps, 4, 4, 3).astype("u1")


def conf_sensor(folder):
    for number, seconds in enumerate([7, 45, 60]):
        folder.array(f"data/motion/u{number}.npy", folder.floats(50 * seconds, 6).astype("f2"))
        folder.array(f"data/activity/u{number}.npy", folder.integers(seconds).astype("i8") % 5)
    folder.table("data/subjects.txt", {"u0": "ann", "u1": "bo", "u2": "ann"})


def conf_separation(folder):
    for name in ("mix", "s1", "s2"):
        folder.sounds(f"data/train/{name}.scp", [1200, 1600, 3720, 4800, 6040, 5000], LOW_RATE)
        folder.sounds(f"data/valid/{name}.scp", [1200, 3720], LOW_RATE)


def conf_sleep_staging(folder):
    subjects = {"n1": "s01", "n2": "s01", "n3": "s02", "n4": "s03"}
    scored = ["W"] * 3 + ["N1"] + ["N2"] * 4 + ["?", "N3", "N3", "REM"]
    stages = ["night,onset,duration,stage"]
    for number, night in enumerate(subjects):
        folder.array(f"data/eeg/{night}.npy", folder.floats(2, 36_000))
        stages += [f"{night},{30 * n},30,{x}" for n, x in enumerate(np.roll(scored, number))]
    folder.lines("data/stages.csv", stages)
    folder.lines("data/nights.csv", ["night,subject", *map(",".join, subjects.items())])
    folder.lines("data/artefacts.csv", ["night,start,end", "n1,155,161.5", "n4,59,61"])


def conf_sound_events(folder):
    for key in ("street", "park", "quiet"):
        folder.sound(f"data/audio/{key}.wav", 20 * 16000, 16000)
    events = ["filename\tonset\toffset\tevent_label", "quiet.wav\t\t\t", "street.wav\t1\t15\tcar"]
    events += ["street.wav\t10.5\t11\tsiren", "park.wav\t18\t19.5\tdog", "park.wav\t5\t9\tcar"]
    folder.lines("data/events.tsv", events)


def conf_speaker(folder):
    for number in range(22):
        frames = folder.random.randint(600, 2000)
        folder.sound(f"data/voxceleb/dev/aac/id{number % 9}/video/{number}.wav", frames, LOW_RATE)
    folder.sound("data/voxceleb/test/aac/id1/a/1.wav", 800, LOW_RATE)
    folder.sound("data/voxceleb/test/aac/id17/b/1.wav", 2000, LOW_RATE)
    for name in ("music", "noise"):
        folder.sound(f"data/musan/{name}/0.wav", 2400, LOW_RATE)


def conf_target_speaker(folder):
    for name in ("mix", "target"):
        folder.sounds(f"data/train/{name}.scp", [1000, 3600, 5600, 8000], LOW_RATE)
    folder.sounds("data/train/enroll.scp", [2000, 800, 1200, 2400], LOW_RATE)
    vectors = {f"u{number}": folder.path(f"u{number}.npy") for number in range(4)}
    for path in vectors.values():
        np.save(path, folder.floats(12))
    folder.table("data/train/xvector.scp", vectors)


def conf_tokens(folder):
    for name in ("train", "val"):
        folder.integers(30_000).astype("<u2").tofile(folder.path(f"data/{name}.bin"))


def conf_vocoder(folder):
    for number in range(36):
        frames = folder.random.randint(9000, 14_000)
        folder.sound(f"data/wavs/LJ001-{number:04}.wav", frames, 22050)
        folder.array(f"data/mels/LJ001-{number:04}.npy", folder.floats(80, 1 + frames // 256))
    folder.lines("data/validation.txt", ["LJ001-0003", "LJ001-0007.wav"])
