"""Data beyond the five workloads, written once under DATA_DIR/extra: about 3 GB at scale 1."""

import numpy as np
import soundfile
import yaml

from benchmarks.workloads import Workload, speech_like

RATE = 16000
REAL_FILES = 64


def once(folder, write):
    """`write` fills the folder and returns the recipe, which marks it complete."""
    made = Workload(folder)
    if not made.recipe.exists():
        print(f"writing {folder}", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        made.recipe.write_text(yaml.safe_dump(write(made), sort_keys=False))
    return made


def write_table(path, rows):
    with open(path, "w") as file:
        file.writelines(f"{key} {value}\n" for key, value in rows)


def speech_recipe(chunk_length, **stream):
    return {
        "data": {"speech": {"path": "speech.scp", "type": "sound", **stream}},
        "chunk_length": chunk_length,
        "batch_size": 32,
        "chunk_shift_ratio": 0.5,
        "num_cache_chunks": 1024,
        "shuffle": True,
        "seed": 0,
    }


def long_recording(extra, extension, minutes):
    def write(made):
        rng = np.random.default_rng(0)
        path = made.folder / f"long.{extension}"
        with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
            for _ in range(minutes):
                file.write(speech_like(rng, 60 * RATE, RATE))
        write_table(made.scp("speech"), [("long", path)])
        return speech_recipe(5 * RATE)

    return once(extra / f"long-{extension}-{minutes}", write)


def many_sequences(extra, count):
    """Nine chunks to a sequence, with a lengths table. The lines share a few real files."""

    def write(made):
        rng = np.random.default_rng(0)
        lengths = rng.integers(10 * RATE, 11 * RATE, REAL_FILES).tolist()
        paths = [str(made.folder / f"{n:02d}.wav") for n in range(REAL_FILES)]
        for path, frames in zip(paths, lengths, strict=True):
            soundfile.write(path, speech_like(rng, frames, RATE), RATE, subtype="PCM_16")
        for table, values in (made.scp("speech"), paths), (made.folder / "lengths", lengths):
            write_table(table, ((f"utt{n:08d}", values[n % REAL_FILES]) for n in range(count)))
        return speech_recipe(2 * RATE, lengths="lengths")

    return once(extra / f"many-{count}", write)


def first_sequences(extra, source, count):
    def write(made):
        for stream in source.streams:
            write_table(made.scp(stream), list(source.table(stream).items())[:count])
        return source.settings

    return once(extra / f"{source.folder.name}-{count}", write)


def wav_copy(extra, source):
    """What a peer's user does in place of packing."""

    def write(made):
        (stream,) = source.streams
        paths = {key: made.folder / f"{key}.wav" for key in source.table()}
        for key, path in source.table().items():
            soundfile.write(paths[key], *soundfile.read(path, dtype="int16"))
        write_table(made.scp(stream), paths.items())
        return source.settings

    return once(extra / f"{source.folder.name}-wav", write)
