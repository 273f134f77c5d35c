"""A small synthetic corpus in LibriSpeech's layout, in which each letter has a sound of its own."""

from itertools import product
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
STORY = (
    "THE QUICK BROWN FOX JUMPS OVER A LAZY DOG AND WE DON'T KNOW WHY HE WAS NEVER SEEN AGAIN BY"
    " THOSE WHO LIVED IN THAT LITTLE HOUSE SIX OF THEM JUST CAME BACK QUITE PUZZLED"
)
LETTERS = sorted(set(STORY))
FORMANTS = dict(zip(LETTERS, product(range(400, 1500, 350), range(1900, 5000, 500)), strict=True))
SPEAKERS = {"train-clean-100": range(100, 124), "dev-clean": range(200, 204)}
UTTERANCES = 10  # of each speaker


def sound(formants: np.ndarray, pitch: float, samples: int) -> np.ndarray:
    """Pulses through two resonances, which fade in and out."""
    pulses = np.diff(np.arange(samples + 1) * pitch // RATE)
    hertz = np.fft.rfftfreq(samples, 1 / RATE)
    timbre = sum(1 / (1 + ((hertz - formant) / 100) ** 2) for formant in formants)
    return np.fft.irfft(np.fft.rfft(pulses) * timbre) * np.hanning(samples)


def write_chapter(rng: np.random.Generator, folder: Path, name: str) -> None:
    """One speaker reads it, with a pitch and a vocal tract of their own."""
    pitch = rng.uniform(90, 240)
    tract = rng.uniform(0.94, 1.06)
    lines = []
    for number in range(UTTERANCES):
        key = f"{name}-{number:04}"
        text = " ".join(rng.choice(STORY.split(), rng.integers(2, 10)))
        sounds = [
            sound(tract * np.array(FORMANTS[letter]), pitch, 160 * rng.integers(6, 13))
            for letter in text
        ]
        audio = np.concatenate(sounds)
        audio += rng.normal(0, audio.std() * rng.uniform(0.3, 2), len(audio))
        soundfile.write(folder / f"{key}.flac", audio / abs(audio).max() / 2, RATE)
        lines.append(f"{key} {text}\n")
    (folder / f"{name}.trans.txt").write_text("".join(lines))


def write_readers(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for subset, speakers in SPEAKERS.items():
        for speaker in speakers:
            chapter = rng.integers(1000, 200_000)
            chapter_folder = folder / subset / str(speaker) / str(chapter)
            chapter_folder.mkdir(parents=True, exist_ok=True)
            write_chapter(rng, chapter_folder, f"{speaker}-{chapter}")
    return folder
