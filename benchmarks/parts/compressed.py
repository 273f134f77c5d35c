"""Random crops of compressed audio: CPU time for a chunk, beside a seek and a read."""

import os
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
from benchmarks.processes import process
from benchmarks.speech import Clips, corpus_of
from benchmarks.tables import table, verdict
from benchmarks.timing import forget_packets

BATCH_SIZE, OPENING_MS = 8, 10


class Case(NamedTuple):
    clips: Clips
    seconds: int
    """Of a chunk."""
    keys: dict
    target: float
    crops: int = 8


def long_files(suffix, rate=44100, channels=2):
    return Clips(suffix, 24, (180, 180), rate, channels, different=2)


MEAN = {"channel": "mean"}
LONG = {
    "FLAC, 44.1 kHz stereo to mono, 1 s": Case(long_files("flac"), 1, MEAN, 2),
    "MP3, the same": Case(long_files("mp3"), 1, MEAN, 2.5),
    "Vorbis, the same": Case(long_files("ogg"), 1, MEAN, 0.8),
    "Opus, 16 kHz, 2 s, `seek: fast`": Case(long_files("opus", 16000, 1), 2, {"seek": "fast"}, 0.7),
    "WAV, 44.1 kHz stereo to 16 kHz mono, 2 s": Case(
        long_files("wav"), 2, MEAN | {"sample_rate": 16000}, 0.8
    ),
}
SHORT = Case(Clips("m4a", 240, (8, 8), different=2), 2, {}, 1)


def data(bench, case):
    settings = {"chunk_length": f"{case.seconds}s", "batch_size": BATCH_SIZE, "shuffle": True}
    return corpus_of(bench, "crops", case.clips, case.keys, settings)


def ours(workload, case):
    """Seconds for a chunk and for opening a file, with no header or index cached."""
    with TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        forget_packets()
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
        case = self.case
        rate, channels = case.clips.rate, case.clips.channels
        count = case.seconds * rate
        start = int(self.rng.integers(min(case.clips.seconds) * rate - count))
        samples = self.read(self.paths[number % len(self.paths)], start, count, case)
        if samples.ndim == 2:
            samples = samples @ np.full(channels, 1 / channels, np.float32)
        if "sample_rate" in case.keys:
            samples = soxr.resample(samples, rate, case.keys["sample_rate"])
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
    workload = data(bench, case)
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
        "Milliseconds of CPU for a chunk in a first epoch, on three-minute files with `crops: 8`."
        " seqchunk has a new factory with default settings, and its time includes indexing each"
        " file. The peer seeks, reads, takes a matrix product for the channels and calls soxr."
    )
    yield table("Crops of long files", note, rows)
    peers = {"PyAV": by_pyav_whole, "PyAV, seeking": by_pyav_seeking}
    rows = []
    for crops in (1, 4):
        case = SHORT._replace(crops=crops)
        rows.append(row_of(f"M4A, `crops: {crops}`", case, *measure(bench, case, peers), "PyAV"))
    note = (
        "The same, for 2 s crops of a tree of 8 s files at 16 kHz. PyAV decodes a file and cuts it,"
        " which is exact, or seeks, which is not."
    )
    yield table("Short M4A files", note, rows)
