"""Corpora of whole utterances with their text, whose lengths are like LibriSpeech's."""

import zlib

import numpy as np
import soundfile

from benchmarks.extras import RATE, once, write_table
from benchmarks.workloads import speech_like

LIMIT_SECONDS = 200
SETTINGS = {"chunk_length": "whole", "batch_frames": f"{LIMIT_SECONDS}s", "shuffle": True}
# Seconds by percentile, with a mean of 12.3 s. They are rounded from the figures for the three
# training sets in icefall's egs/librispeech/ASR/local/display_manifest_statistics.py.
PERCENTILES = {
    0: 1.3, 1: 2.4, 5: 3.8, 10: 5.5, 25: 10.5, 50: 13.5,
    75: 15.2, 90: 16.5, 95: 17.2, 99: 18.1, 99.9: 18.8, 100: 30,
}  # fmt: skip
WORDS = ["THE", "OF", "WHICH", "LITTLE", "NEVER", "BEFORE", "HOUSE", "DON'T", "THOUGHT", "AND"]
WORDS_A_SECOND = 2.7
UTTERANCES_IN_A_CHAPTER = 50
REAL_FILES = 256


def draw_lengths(rng, count, rate=RATE):
    seconds = np.interp(rng.uniform(0, 100, count), list(PERCENTILES), list(PERCENTILES.values()))
    return np.round(seconds * rate).astype(int).tolist()


def sentence(rng, frames):
    return " ".join(rng.choice(WORDS, round(WORDS_A_SECOND * frames / RATE)))


def flac_chapters(bench, count):
    """LibriSpeech's layout: a folder for each chapter, with FLAC files and one `*.trans.txt`."""

    def write(made):
        rng = np.random.default_rng(0)
        for number, frames in enumerate(draw_lengths(rng, count)):
            speaker, place = divmod(number, UTTERANCES_IN_A_CHAPTER)
            key = f"{speaker}-1-{place:04}"
            chapter = made.folder / f"train/{speaker}/1"
            chapter.mkdir(parents=True, exist_ok=True)
            start = rng.integers(len(bench.speech.samples))
            samples = bench.speech.samples.take(start + np.arange(frames), mode="wrap")
            soundfile.write(chapter / f"{key}.flac", samples, RATE)
            with open(chapter / f"{speaker}-1.trans.txt", "a" if place else "w") as table:
                print(key, sentence(rng, frames), file=table)
        text = {"path": "train/**/*.trans.txt", "type": "text"}
        return {"data": {"speech": "train/**/{id}.flac", "text": text}, **SETTINGS}

    checksum = zlib.crc32(bench.speech.samples)
    return once(bench.extra / f"chapters-{count}-{checksum:08x}", write).warm()


def many_utterances(extra, count):
    """Kaldi's tables, with one of lengths. The lines share a few real files and sentences."""

    def write(made):
        rng = np.random.default_rng(0)
        lengths = draw_lengths(rng, REAL_FILES)
        paths = [made.folder / f"{number:03}.wav" for number in range(REAL_FILES)]
        for path, frames in zip(paths, lengths, strict=True):
            soundfile.write(path, speech_like(rng, frames, RATE), RATE, subtype="PCM_16")
        sentences = [sentence(rng, frames) for frames in lengths]
        files = rng.integers(REAL_FILES, size=count).tolist()
        for name, values in {"speech.scp": paths, "lengths": lengths, "text": sentences}.items():
            rows = ((f"utt{number:08}", values[file]) for number, file in enumerate(files))
            write_table(made.folder / name, rows)
        speech = {"path": "speech.scp", "type": "sound", "lengths": "lengths"}
        # With this role, the same data may also be cut into chunks.
        text = {"path": "text", "type": "text", "role": "whole"}
        return {"data": {"speech": speech, "text": text}, **SETTINGS}

    return once(extra / f"utterances-{count}", write)
