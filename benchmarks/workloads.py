"""The five benchmark workloads: Kaldi-style data folders, each with its recipe.

The audio is synthetic but compresses about as speech does (FLAC at roughly half the PCM size),
so decoding costs are realistic. Scale 1 writes about 1.4 GB.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import yaml

from seqchunk._util.forks import cached_property

# name: (streams, file type, rate, items, (shortest, longest) in frames, iterator settings)
WORKLOADS = {
    "separation": (
        ["speech_mix", "speech_ref1", "speech_ref2"], "wav", 8000, 1500, (24000, 96000),
        {"chunk_length": 32000, "batch_size": 8},
    ),
    "speaker": (
        ["speech"], "flac", 16000, 800, (64000, 256000),
        {"chunk_length": "32000,40000,48000", "batch_size": 64},
    ),
    "features": (
        ["feats"], "npy", None, 1200, (300, 1500),
        {"chunk_length": "200,300,400", "batch_size": 64},
    ),
    "meetings": (
        ["speech"], "wav", 16000, 12, (9_600_000, 19_200_000),
        {"chunk_length": 80000, "batch_size": 32},
    ),
    "sensors": (
        ["signal"], "npy", None, 300, (2000, 6000),
        {"chunk_length": "16-18,24", "batch_size": 256},
    ),
}  # fmt: skip
FEATURE_DIMS = {"features": 80, "sensors": 6}


@dataclass(frozen=True)
class Workload:
    """A folder with a recipe, as the peers need to see it."""

    folder: Path

    @property
    def recipe(self):
        return self.folder / "recipe.yaml"

    @cached_property
    def settings(self):
        return yaml.safe_load(self.recipe.read_text())

    @property
    def streams(self):
        return list(self.settings["data"])

    @property
    def kind(self):
        return self.settings["data"][self.streams[0]]["type"]

    @property
    def iterator(self):
        return {key: value for key, value in self.settings.items() if key != "data"}

    @property
    def chunk_lengths(self):
        terms = [term.split("-") for term in str(self.settings["chunk_length"]).split(",")]
        return [n for term in terms for n in range(int(term[0]), int(term[-1]) + 1)]

    def scp(self, stream):
        return self.folder / f"{stream}.scp"

    def table(self, stream=None):
        return read_table(self.scp(stream or self.streams[0]))

    def files(self):
        return [path for stream in self.streams for path in self.table(stream).values()]

    def stored(self):
        """Everything in the folder, with the copies that peers keep there."""
        return [path for path in self.folder.rglob("*") if path.is_file()]

    def warm(self):
        for path in self.stored():
            path.read_bytes()
        return self


def read_table(path):
    with open(path) as lines:
        return dict(line.rstrip("\n").split(" ", 1) for line in lines)


def speech_like(rng, frames, rate):
    """Harmonics under a syllable-rate envelope, over a noise floor."""
    t = np.arange(min(frames, 30 * rate), dtype=np.float32) / rate
    pitch = rng.uniform(90, 240)
    voiced = sum(np.sin(2 * np.pi * pitch * k * t) / k for k in range(1, 5))
    envelope = np.maximum(np.sin(2 * np.pi * rng.uniform(2, 4) * t), 0)
    signal = np.resize(0.2 * envelope * voiced, frames)
    signal += 0.0015 * rng.standard_normal(frames, dtype=np.float32)
    return (signal * 32767).astype(np.int16)


def write_workload(root, name, scale):
    streams, kind, rate, items, (shortest, longest), iterator = WORKLOADS[name]
    rng = np.random.default_rng(list(WORKLOADS).index(name))
    folder = (root / name).resolve()
    lengths = rng.integers(shortest, longest, max(2, round(items * scale)))
    for stream in streams:
        (folder / stream).mkdir(parents=True, exist_ok=True)
        lines = []
        for number, frames in enumerate(lengths):
            path = folder / stream / f"utt{number:06d}.{kind}"
            if kind == "npy":
                np.save(path, rng.standard_normal((frames, FEATURE_DIMS[name]), dtype=np.float32))
            else:
                soundfile.write(path, speech_like(rng, frames, rate), rate, subtype="PCM_16")
            lines.append(f"{path.stem} {path}\n")
        (folder / f"{stream}.scp").write_text("".join(lines))
    recipe = {
        "data": {
            s: {"path": f"{s}.scp", "type": "npy" if kind == "npy" else "sound"} for s in streams
        },
        **iterator,
        "chunk_shift_ratio": 0.5,
        "num_cache_chunks": 1024,
        "shuffle": True,
        "seed": 0,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))


def workload(root, name, scale=1.0):
    """The recipe is written last, so a folder that has one is complete."""
    found = Workload(root / name)
    if not found.recipe.exists():
        print(f"writing {found.folder}", flush=True)
        write_workload(root, name, scale)
    return found
