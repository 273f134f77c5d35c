"""A small synthetic corpus: two or three voices take turns, with pauses and overlaps."""

from pathlib import Path

import numpy as np
import soundfile

RATE = 8000
PITCHES = [(90, 120), (150, 200), (250, 320)]


def turn(rng: np.random.Generator, pitch: float, samples: int) -> np.ndarray:
    """Harmonics whose pitch and loudness wander."""
    time, knots = np.arange(samples), np.arange(0, samples + 2000, 2000)
    melody = np.interp(time, knots, rng.uniform(0.93, 1.07, len(knots)))
    phase = (2 * np.pi * np.cumsum(pitch * melody) / RATE).astype(np.float32)
    harmonics = sum(rng.uniform(0.3, 1) / k * np.sin(k * phase) for k in range(1, 8))
    return 0.15 * harmonics * np.interp(time, knots, rng.uniform(0.2, 1, len(knots)))


def meeting(rng: np.random.Generator, name: str, seconds: float) -> tuple[np.ndarray, str]:
    """The audio, and its lines of RTTM."""
    pitches = [rng.uniform(*band) for band in rng.permutation(PITCHES)[: rng.integers(2, 4)]]
    audio, lines = rng.normal(0, 0.01, int(seconds * RATE)), ""
    start, speaker = 0.5, 0
    while start < seconds - 3:
        first, samples = round(start * RATE), int(rng.uniform(1, 2.5) * RATE)
        audio[first : first + samples] += turn(rng, pitches[speaker], samples)
        times = f"{start:.3f} {samples / RATE:.3f}"
        lines += f"SPEAKER {name} 1 {times} <NA> <NA> {name}_{speaker} <NA> <NA>\n"
        start += samples / RATE + rng.uniform(-0.5, 0.8)
        speaker = int(speaker + rng.integers(1, len(pitches))) % len(pitches)
    return audio, lines


def write_meetings(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for split, count in {"train": 12, "valid": 3}.items():
        (folder / split / "audio").mkdir(parents=True, exist_ok=True)
        with open(folder / split / "rttm", "w") as rttm:
            for name in [f"{split}{number:02}" for number in range(count)]:
                audio, lines = meeting(rng, name, rng.uniform(90, 210))
                soundfile.write(folder / split / "audio" / f"{name}.wav", audio, RATE)
                rttm.write(lines)
    return folder
