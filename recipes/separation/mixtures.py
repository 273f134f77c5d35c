"""A small synthetic corpus: mixtures of a low and a high voice, in either order."""

from pathlib import Path

import numpy as np
import soundfile

RATE = 8000


def voice(rng: np.random.Generator, pitch: float, samples: int) -> np.ndarray:
    """Harmonics whose pitch and loudness wander."""

    def wander(low: float, high: float) -> np.ndarray:
        knots = rng.uniform(low, high, 4 * samples // RATE)
        return np.interp(np.linspace(0, len(knots) - 1, samples), np.arange(len(knots)), knots)

    phase = (2 * np.pi * np.cumsum(pitch * wander(0.9, 1.1)) / RATE).astype(np.float32)
    harmonics = sum(rng.uniform(0.3, 1) / k * np.sin(k * phase) for k in range(1, 10))
    return 0.15 * harmonics * wander(0.1, 1)


def write_mixtures(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    for split, count in {"train": 100, "valid": 10}.items():
        for number in range(count):
            samples = int(rng.uniform(2, 6) * RATE)
            pitches = rng.permutation([rng.uniform(90, 150), rng.uniform(190, 320)])
            s1, s2 = (voice(rng, pitch, samples) for pitch in pitches)
            for name, audio in {"mix": s1 + s2, "s1": s1, "s2": s2}.items():
                (folder / split / name).mkdir(parents=True, exist_ok=True)
                soundfile.write(folder / split / name / f"{number:03}.wav", audio, RATE)
    return folder
