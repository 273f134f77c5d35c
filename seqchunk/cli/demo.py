"""`seqchunk demo`: a small made-up corpus of voices in noise, and one epoch of it."""

import shlex
import tempfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import soundfile

from seqchunk.cli.choosing import quiet_epochs
from seqchunk.cli.outcome import Outcome
from seqchunk.cli.run import run_epoch
from seqchunk.prepared.folders import resolved, staged
from seqchunk.recipe import from_recipe

RATE = 16000
PITCHES = {"soprano": 220, "bass": 110, "alto": 175, "tenor": 140}
CLIPS = {"train": 12, "valid": 3}
RECIPE = """\
data:                     # folders are joined by the paths of the files in them
  mix: train/mix
  clean: train/clean
  speaker: {path: train/mix, type: label, level: 0}    # the top folder's name
chunk_length: 2s
chunk_shift_ratio: 0.5    # each chunk overlaps the next by half
batch_size: 8
shuffle: true
splits:
  valid:
    data:
      mix: valid/mix
      clean: valid/clean
      speaker: {path: valid/mix, type: label, level: 0}
    shuffle: false
    drop_last: false
"""


def execute(arguments: Namespace) -> Outcome:
    if arguments.keep is None:
        with tempfile.TemporaryDirectory(prefix="seqchunk-demo-") as temporary:
            write_corpus(Path(temporary))
            ran = run_epoch(quiet_epochs(from_recipe(Path(temporary, "recipe.yaml"))), 1)
        return Outcome(f"{ran.text}\nto keep this corpus: seqchunk demo --keep demo", ran.facts)
    with staged(resolved(arguments.keep)) as folder:
        write_corpus(folder)
    recipe = str(Path(arguments.keep, "recipe.yaml"))
    ran = run_epoch(quiet_epochs(from_recipe(recipe)), 1)
    text = f"{ran.text}\nnext: seqchunk inspect {shlex.quote(recipe)}"
    return Outcome(text, ran.facts | {"recipe": recipe})


def write_corpus(folder: Path) -> None:
    random = np.random.RandomState(0)  # its numbers are the same in every numpy version
    for split, clips in CLIPS.items():
        for speaker, pitch in PITCHES.items():
            for clip in range(clips):
                # The last clip of each speaker in train is too short for a chunk.
                seconds = random.uniform(1, 2) if clip == 11 else random.uniform(2.5, 8)
                clean = _voice(pitch, int(seconds * RATE), random)
                mix = clean + random.normal(0, 0.05, len(clean))
                for stream, samples in (("mix", mix), ("clean", clean)):
                    path = folder / split / stream / speaker / f"{split}{clip:02}.wav"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    soundfile.write(path, samples, RATE, "PCM_16")
    (folder / "recipe.yaml").write_text(RECIPE)


def _voice(pitch: int, frames: int, random: np.random.RandomState) -> np.ndarray:
    """A wavering tone with overtones, in syllables."""
    time = np.arange(frames, dtype=np.float32) / RATE
    waver, syllables = random.uniform(0.5, 2, 2).tolist()
    phase = 2 * np.pi * pitch * time + 0.1 * pitch / waver * np.sin(2 * np.pi * waver * time)
    tone = np.sin(phase) + np.sin(2 * phase) / 2 + np.sin(3 * phase) / 3
    return 0.3 * tone * np.sin(np.pi * (1 + syllables) * time) ** 2
