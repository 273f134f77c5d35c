"""`seqchunk run`, which times one epoch, and `seqchunk demo`, which runs a made-up corpus."""

import shlex
import tempfile
import time
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from seqchunk.cli.command import Outcome, open_epochs, parse_choice
from seqchunk.core.fill import core_name
from seqchunk.epochs import Epochs
from seqchunk.errors import counted, show_bytes
from seqchunk.factory import corpus_driver, epochs_of
from seqchunk.prepared.output import resolved, staged
from seqchunk.recipe import from_recipe

DEMO_RATE = 16000
DEMO_PITCHES = {"soprano": 220, "bass": 110, "alto": 175, "tenor": 140}
DEMO_CLIPS = {"train": 12, "valid": 3}
DEMO_SHORT_CLIP = 11
"""The last clip of each speaker in train, which is too short for a chunk."""
DEMO_RECIPE = """\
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


def run(arguments: Namespace) -> Outcome:
    return _time_epoch(open_epochs(parse_choice(arguments)), arguments.epoch)


def _time_epoch(epochs: Epochs, epoch: int) -> Outcome:
    chunks_read = 0
    bytes_read = 0
    first_batch: dict[str, str] = {}
    began = time.perf_counter()
    with epochs.open(epoch) as batches:
        for ids, batch in tqdm(batches, f"epoch {epoch}", unit="batch", leave=False, disable=None):
            chunks_read += len(ids)
            bytes_read += sum(tensor.nbytes for tensor in batch.values())
            if not first_batch:
                for name, tensor in batch.items():
                    dtype = str(tensor.dtype).removeprefix("torch.")
                    first_batch[name] = f"{dtype} {list(tensor.shape)}"
    seconds = time.perf_counter() - began

    report = corpus_driver(epochs).schedule(epochs.run()).report(epoch)
    shapes = ", ".join(f"{name} {shape}" for name, shape in first_batch.items())
    share = " (one rank's share)" if chunks_read < report.chunks else ""
    speed = f"{chunks_read / seconds:,.0f} chunks/s, {show_bytes(bytes_read / seconds)}/s"
    lines = [
        str(report),
        f"first batch: {shapes}",
        f"read {counted(chunks_read, 'chunk')}{share} in {seconds:.2f} s: {speed}",
        f"core: {core_name()}",
    ]
    replaced = batches.replaced
    if replaced:
        lines.append(f"replaced {counted(sum(replaced.values()), 'unreadable chunk')}")
    facts = asdict(report) | {
        "first_batch": first_batch,
        "chunks_read": chunks_read,
        "bytes_read": bytes_read,
        "seconds": seconds,
        "replaced": replaced,
        "core": core_name(),
    }
    return Outcome("\n".join(lines), facts)


def demo(arguments: Namespace) -> Outcome:
    if arguments.keep is None:
        with tempfile.TemporaryDirectory(prefix="seqchunk-demo-") as temporary:
            write_demo_corpus(Path(temporary))
            timed = _time_demo(Path(temporary, "recipe.yaml"))
        return Outcome(f"{timed.text}\nto keep this corpus: seqchunk demo --keep demo", timed.facts)

    with staged(resolved(arguments.keep)) as folder:
        write_demo_corpus(folder)
    recipe = Path(arguments.keep, "recipe.yaml")
    timed = _time_demo(recipe)
    text = f"{timed.text}\nnext: seqchunk inspect {shlex.quote(str(recipe))}"
    return Outcome(text, timed.facts | {"recipe": str(recipe)})


def _time_demo(recipe: Path) -> Outcome:
    epochs = epochs_of(from_recipe(recipe))
    return _time_epoch(replace(epochs, logs_losses=False), 1)


def write_demo_corpus(folder: Path) -> None:
    """Writes a few minutes of made-up voices, clean and in noise, and their recipe.yaml."""
    random = np.random.RandomState(0)  # its numbers are the same in every numpy version
    for split, clip_count in DEMO_CLIPS.items():
        for speaker, pitch in DEMO_PITCHES.items():
            for clip in range(clip_count):
                if clip == DEMO_SHORT_CLIP:
                    seconds = random.uniform(1, 2)
                else:
                    seconds = random.uniform(2.5, 8)
                clean = _voice(pitch, int(seconds * DEMO_RATE), random)
                mix = clean + random.normal(0, 0.05, len(clean))
                for stream, samples in (("mix", mix), ("clean", clean)):
                    path = folder / split / stream / speaker / f"{split}{clip:02}.wav"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    soundfile.write(path, samples, DEMO_RATE, "PCM_16")
    (folder / "recipe.yaml").write_text(DEMO_RECIPE)


def _voice(pitch: int, frames: int, random: np.random.RandomState) -> np.ndarray:
    """Returns a wavering tone with overtones, in syllables."""
    seconds = np.arange(frames, dtype=np.float32) / DEMO_RATE
    waver, syllables = random.uniform(0.5, 2, 2).tolist()
    phase = 2 * np.pi * pitch * seconds + 0.1 * pitch / waver * np.sin(2 * np.pi * waver * seconds)
    tone = np.sin(phase) + np.sin(2 * phase) / 2 + np.sin(3 * phase) / 3
    return 0.3 * tone * np.sin(np.pi * (1 + syllables) * seconds) ** 2
