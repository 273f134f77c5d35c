"""Speech to cut clips from, the user's or synthetic, and corpora of such clips in any format."""

import shutil
import subprocess
import sys
import zlib
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.extras import RATE, once, write_table
from benchmarks.workloads import speech_like

SHORTEST_RECORDING = 8 * RATE
ENOUGH_FRAMES = 600 * RATE
FILES_IN_A_FOLDER = 100


class Speech(NamedTuple):
    samples: np.ndarray
    origin: str


class Clips(NamedTuple):
    """What a corpus holds. Encoding is slow, and a copy costs as much to decode, so few differ."""

    suffix: str
    files: int
    seconds: tuple[int, int]
    """The shortest and the longest file."""
    rate: int = RATE
    channels: int = 1
    bit_rate: str | None = None
    different: int = 32


def synthetic_speech():
    rng = np.random.default_rng(0)
    voices = [speech_like(rng, SHORTEST_RECORDING, RATE) for _ in range(8)]
    return Speech(np.concatenate(voices), "synthetic")


def real_speech(folder):
    """Joins the first ten minutes of the folder's whole utterances, in the order of their paths."""
    recordings = {}
    for path in sorted([*folder.rglob("*.wav"), *folder.rglob("*.flac")]):
        info = soundfile.info(path)
        if info.samplerate == RATE and info.channels == 1 and info.frames >= SHORTEST_RECORDING:
            recordings[path] = soundfile.read(path, ENOUGH_FRAMES, dtype="int16")[0]
            if sum(map(len, recordings.values())) >= ENOUGH_FRAMES:
                break
    if not recordings:
        sys.exit(
            f"--speech: {folder} has no mono WAV or FLAC file at {RATE} Hz that lasts"
            f" {SHORTEST_RECORDING // RATE} s or more. Name a folder of LibriSpeech, for example."
        )
    samples = np.concatenate(list(recordings.values()))
    names = ", ".join(path.name for path in recordings)
    return Speech(samples, f"{len(samples) / RATE:.0f} s from {folder} ({names})")


def write_clip(path, speech, clips, rng):
    """Each channel starts at a random place in the speech, which repeats as often as needed."""
    shortest, longest = clips.seconds
    frames = np.arange(rng.integers(shortest * RATE, longest * RATE, endpoint=True))
    starts = rng.integers(len(speech.samples), size=clips.channels)
    samples = speech.samples.take(frames[:, None] + starts, mode="wrap")
    source = ["-f", "s16le", "-ar", str(RATE), "-ac", str(clips.channels), "-i", "-"]
    options = ["-ar", str(clips.rate)]
    if clips.bit_rate:
        options += ["-b:a", clips.bit_rate]
    command = ["ffmpeg", "-v", "error", "-y", *source, *options, path]
    if clips.suffix in ("wav", "flac") and clips.rate == RATE:
        soundfile.write(path, samples, RATE)  # libFLAC writes it, as it did LibriSpeech
    else:
        subprocess.run(command, input=samples.tobytes(), check=True)


def corpus_of(bench, part, clips, stream_keys, settings):
    """Writes a corpus once for each speech, and returns its workload."""
    count = max(round(clips.files * bench.scale), 8)

    def write(made):
        rng = np.random.default_rng(0)
        paths = [
            made.folder / f"speaker{number // FILES_IN_A_FOLDER}" / f"{number}.{clips.suffix}"
            for number in range(count)
        ]
        for number, path in enumerate(paths):
            path.parent.mkdir(exist_ok=True)
            if number < clips.different:
                write_clip(path, bench.speech, clips, rng)
            else:
                shutil.copyfile(paths[number % clips.different], path)
        write_table(made.scp("speech"), enumerate(paths))
        stream = {"path": "speech.scp", "type": "sound", **stream_keys}
        return {"data": {"speech": stream}, **settings}

    checksum = zlib.crc32(bench.speech.samples)
    return once(bench.extra / f"{part}-{clips.suffix}-{count}-{checksum:08x}", write).warm()
