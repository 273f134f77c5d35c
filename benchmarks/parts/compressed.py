"""Random crops of compressed audio: CPU time for a chunk, beside a seek and a read."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple

import av
import numpy as np
import soundfile
import soxr
from torch.utils.data import DataLoader

import seqchunk
from benchmarks.extras import once, write_table
from benchmarks.processes import process
from benchmarks.tables import table, verdict
from benchmarks.workloads import speech_like
from seqchunk.sources.audio.decoder import indexes

BATCH_SIZE, DISTINCT_FILES, OPENING_MS = 8, 2, 10


class Case(NamedTuple):
    suffix: str
    rate: int
    channels: int
    seconds: int
    """Of a chunk."""
    keys: dict
    target: float
    files: int = 24
    file_seconds: int = 180
    crops: int = 8


MEAN = {"channel": "mean"}
LONG = {
    "MP3, 44.1 kHz stereo to mono, 1 s": Case("mp3", 44100, 2, 1, MEAN, 3),
    "Vorbis, the same": Case("ogg", 44100, 2, 1, MEAN, 0.8),
    "FLAC, the same": Case("flac", 44100, 2, 1, MEAN, 1),
    "WAV, the same to 16 kHz, 2 s": Case("wav", 44100, 2, 2, MEAN | {"sample_rate": 16000}, 1.2),
    "Opus, 16 kHz, 2 s, `seek: fast`": Case("opus", 16000, 1, 2, {"seek": "fast"}, 0.8),
}
CLIPS = Case("m4a", 16000, 1, 2, {}, 1, files=240, file_seconds=8, crops=1)


def data(extra, case, scale):
    """Encoding takes long and copies cost as much to decode, so only a few files differ."""
    count = max(round(case.files * scale), BATCH_SIZE)

    def write(made):
        rng, frames = np.random.default_rng(0), case.file_seconds * case.rate
        paths = [made.folder / f"speaker{n // 8}" / f"{n}.{case.suffix}" for n in range(count)]
        for number, path in enumerate(paths):
            path.parent.mkdir(exist_ok=True)
            if number >= DISTINCT_FILES:
                shutil.copyfile(paths[number % DISTINCT_FILES], path)
                continue
            channels = [speech_like(rng, frames, case.rate) for _ in range(case.channels)]
            soundfile.write(plain := made.folder / "plain.wav", np.stack(channels, 1), case.rate)
            subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", plain, path], check=True)
            plain.unlink()
        write_table(made.scp("audio"), enumerate(paths))
        return {
            "data": {"audio": {"path": "audio.scp", "type": "sound", **case.keys}},
            "chunk_length": f"{case.seconds}s",
            "batch_size": BATCH_SIZE,
            "memory": "32MiB",
            "shuffle": True,
        }

    return once(extra / f"compressed-{case.suffix}-{count}", write)


def ours(workload, case):
    """Seconds for a chunk and for opening a file, with no header or index cached."""
    with TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        indexes.clear()
        start = process_time()
        factory = seqchunk.from_recipe(workload.recipe, crops=case.crops)
        opened = process_time()
        chunks = sum(len(ids) for ids, _ in factory.build_iter(1))
        return (process_time() - opened) / chunks, (opened - start) / len(workload.table())


def by_soundfile(path, start, count, case):
    samples, _ = soundfile.read(path, count, start, dtype="float32")
    return samples


def by_pyav_whole(path, start, count, case):
    with av.open(path) as file:
        whole = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    return whole[start : start + count]


def by_pyav_seeking(path, start, count, case):
    """Two packets of run-up. Its samples differ from the full decode's."""
    with av.open(path) as file:
        file.seek(max(start - 2048, 0), stream=file.streams.audio[0])
        parts, first = [], None
        for frame in file.decode(audio=0):
            first = frame.pts if first is None else first
            parts.append(frame.to_ndarray()[0])
            if frame.pts + frame.samples >= start + count:
                break
    return np.concatenate(parts)[start - first :][:count]


class Crops:
    def __init__(self, read, workload, case):
        self.read, self.case, self.paths = read, case, list(workload.table().values())
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return len(self.paths) * self.case.crops

    def __getitem__(self, number):
        case, count = self.case, self.case.seconds * self.case.rate
        start = int(self.rng.integers((case.file_seconds - case.seconds) * case.rate))
        samples = self.read(self.paths[number % len(self.paths)], start, count, case)
        if samples.ndim == 2:
            samples = samples @ np.full(case.channels, 1 / case.channels, np.float32)
        if "sample_rate" in case.keys:
            samples = soxr.resample(samples, case.rate, case.keys["sample_rate"])
        return samples


def peer(read, workload, case):
    """Without workers, whose time would not be counted."""
    crops = Crops(read, workload, case)
    start = process_time()
    for _ in DataLoader(crops, BATCH_SIZE, shuffle=True):
        pass
    return ((process_time() - start) / len(crops),)


def measure(bench, case, peers):
    """Median milliseconds. Each has a process, and a first turn that pays for its imports."""
    workload = data(bench.extra, case, bench.scale)
    calls = {"seqchunk": ours} | {name: partial(peer, read) for name, read in peers.items()}
    with ExitStack() as stack:
        pools = {name: stack.enter_context(process()) for name in calls}
        turns = [
            {
                name: pools[name].submit(call, workload, case).result()
                for name, call in calls.items()
            }
            for _ in range(bench.rounds + 1)
        ]
    runs = {name: [turn[name] for turn in turns[1:]] for name in calls}
    times = {name: 1000 * median(run[0] for run in done) for name, done in runs.items()}
    return times, 1000 * median(run[1] for run in runs["seqchunk"])


def row_of(title, case, times, opening, against):
    ratio = times[against] / times["seqchunk"]
    return {
        "files": title,
        **times,
        f"x {against}": ratio,
        "target": verdict(f"{case.target}x", ratio >= case.target),
        "opening a file": opening,
        "its target": verdict(f"{OPENING_MS} ms", opening <= OPENING_MS),
    }


def run(bench):
    rows = [
        row_of(title, case, *measure(bench, case, {"soundfile": by_soundfile}), "soundfile")
        for title, case in LONG.items()
    ]
    note = (
        "Milliseconds of CPU for a chunk in a first epoch, on three-minute files with `crops: 8`"
        " and `memory: 32MiB`. seqchunk's time includes indexing each file. Peers seek, read, take"
        " a matrix product for the channels and call soxr, in a DataLoader."
    )
    yield table("Compressed audio", note, rows)
    peers = {"PyAV": by_pyav_whole, "PyAV, seeking": by_pyav_seeking}
    rows = []
    for crops in (1, 4):
        case = CLIPS._replace(crops=crops)
        rows.append(row_of(f"M4A, `crops: {crops}`", case, *measure(bench, case, peers), "PyAV"))
    note = (
        "The same, for 2 s crops of a tree of 8 s files at 16 kHz. PyAV decodes a file and cuts it,"
        " which is exact, or seeks, which is not."
    )
    yield table("Short M4A files", note, rows)
