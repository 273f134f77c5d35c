"""Random cases through `seqchunk.espnet` and the installed ESPnet, compared bit for bit.

python -m benchmarks.espnet_match [--cases 1000] [--first 0]
"""

import argparse
import logging
import random
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import soundfile
import torch
import yaml

import seqchunk
from benchmarks.loaders import espnet as peer


def peer_classes():
    """These can be imported only after `peer` has prepared the way."""
    from espnet2.iterators.category_chunk_iter_factory import CategoryChunkIterFactory
    from espnet2.iterators.multiple_iter_factory import MultipleIterFactory
    from espnet2.iterators.sequence_iter_factory import SequenceIterFactory
    from espnet2.samplers.abs_sampler import AbsSampler

    classes = AbsSampler, CategoryChunkIterFactory, MultipleIterFactory, SequenceIterFactory
    return SimpleNamespace(**vars(peer), **{each.__name__: each for each in classes})


THEIRS, OURS = peer_classes(), seqchunk.espnet


class Dataset:
    def __init__(self, arrays, augments=False):
        self.arrays, self.augments = arrays, augments

    def __getitem__(self, key):
        sample = dict(self.arrays[key])
        if self.augments:
            skip = random.randrange(3)
            speech = sample["speech"] + np.random.randn(*sample["speech"].shape)
            speech = (speech * torch.rand(()).item())[skip:]
            sample["speech"] = speech.astype(random.choice(["f4", "f8"]))
            sample["frames"] = sample["frames"][skip:]
        return key, sample


class Sampler(THEIRS.AbsSampler):
    """Gives other batches for each seed, as ESPnet's samplers may."""

    def __init__(self, batches):
        self.batches = batches

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        return iter(self.batches)

    def generate(self, seed):
        return random.Random(seed).sample(self.batches, len(self))


def make_arrays(rng, ragged):
    numbers, arrays = np.random.default_rng(rng.getrandbits(32)), {}
    shape, extras = rng.choice([(), (), (2,)]), [rng.random() < 0.5 for _ in range(4)]
    for number in range(rng.randint(1, 16)):
        length = rng.choice([8, 10, *range(3, 60, 3), rng.randint(3, 300)])
        sample = {"speech": numbers.uniform(-1, 1, (length, *shape)).astype("f4")}
        sample["frames"] = numbers.integers(0, 99, length).astype("i2")
        optional = {
            "enroll_ref1": numbers.random(rng.randint(1, 6) if ragged else 5),
            "vector": numbers.random(rng.randint(1, 3) if ragged else 3),
            "utt2category": np.array([rng.randrange(3)]),
            "utt2fs": np.array([rng.choice([8000, 16000, 24000])]),
        }
        arrays[f"u{number}"] = sample | {
            key: value for (key, value), used in zip(optional.items(), extras, strict=True) if used
        }
    return arrays


def make_settings(rng):
    return {
        "batch_size": rng.randint(1, 5),
        "chunk_length": rng.choice([4, 10, 100, "8", "4-9", "10,6", "12,4-6,5,5", "5-40"]),
        "chunk_shift_ratio": rng.choice([0.29, 0.3, 0.5, 0.5, 0.7, 1.0, 1.5]),
        "num_cache_chunks": rng.choice([0, 1, 4, 6, 20, 1024]),
        "num_samples_per_epoch": rng.choice([None, None, rng.randint(1, 40)]),
        "seed": rng.choice([0, 7, 2**31]),
        "shuffle": rng.random() < 0.7,
        "excluded_key_prefixes": ["enroll_ref"],
        "discard_short_samples": rng.random() < 0.6,
        "default_fs": rng.choice([None, None, 8000, 4000]),
        "chunk_max_abs_length": rng.choice([None, None, 7, 30]),
    }


def key_batches(rng, arrays, most):
    keys, batches = iter(rng.sample(list(arrays), len(arrays))), []
    while some := list(islice(keys, rng.randint(1, most))):
        batches.append(some)
    return Sampler(batches) if rng.random() < 0.2 else batches


def collate(side, pads):
    return side.CommonCollateFn(*pads, not_sequence=["vector"])


def chunks(rng, folder, name="ChunkIterFactory", most=1, workers=None):
    """Each kind of case gives ESPnet's factory, then those of ours that must match it."""
    settings = make_settings(rng) | {"num_workers": workers or 0}
    arrays = make_arrays(rng, ragged=not settings["discard_short_samples"])
    settings["batches"], pads = key_batches(rng, arrays, most), rng.choice([(), (1.5, -1)])
    dataset = Dataset(arrays, augments=workers is not None)
    for side in THEIRS, OURS:
        yield getattr(side, name)(dataset, collate_fn=collate(side, pads), **settings)
    if workers is None:
        settings |= {"num_workers": rng.choice([0, 2]), "collate_fn": collate(THEIRS, pads)}
        yield getattr(OURS, name)(seqchunk.Corpus.from_arrays(arrays), **settings)


def sequences(rng, folder, workers=0):
    arrays = make_arrays(rng, ragged=True)
    limit = rng.choice([None, rng.randint(1, 20)])
    order = key_batches(rng, arrays, 4), limit, rng.randrange(9)
    flags = rng.random() < 0.7, rng.random() < 0.4
    for side in THEIRS, OURS:
        dataset = Dataset(arrays, augments=True)
        yield side.SequenceIterFactory(dataset, *order, *flags, workers, collate(side, ()))


def multiple(rng, folder):
    parts = [list(chunks(rng, folder)) for _ in range(rng.randint(1, 4))]
    seed, shuffle = rng.randrange(9), rng.random() < 0.7
    for side, factories in zip([THEIRS, OURS, OURS], zip(*parts, strict=True), strict=True):
        yield side.MultipleIterFactory([lambda x=x: x for x in factories], seed, shuffle)


def wav_files(rng, folder):
    """Through `ESPnetDataset`, and through a `Corpus` that `from_config` makes for one rank."""
    settings, arrays, tables = make_settings(rng), make_arrays(rng, ragged=False), []
    subtype = rng.choice(["PCM_16", "PCM_16", "PCM_24", "PCM_32", "FLOAT"])
    for stream in arrays["u0"].keys() - {"vector"}:
        kind, lines = {"speech": "sound", "utt2fs": "text_int"}.get(stream, "npy"), []
        for key, sample in arrays.items():
            entry = folder / f"{key}-{stream}.{'wav' if kind == 'sound' else 'npy'}"
            if kind == "sound":
                soundfile.write(entry, sample[stream], 8000, subtype)
            elif kind == "npy":
                np.save(entry, sample[stream])
            lines.append(f"{key} {sample[stream][0] if kind == 'text_int' else entry}\n")
        (folder / stream).write_text("".join(lines))
        tables.append((str(folder / stream), stream, kind))
    tables.sort(key=lambda table: (table[1] != "speech", table[1]))
    world = rng.randint(1, min(3, len(arrays)))
    rank, dataset = rng.randrange(world), peer.ESPnetDataset(tables)
    settings |= {"shuffle": True, "batches": [[key] for key in arrays][rank::world]}
    for side in THEIRS, OURS:
        yield side.ChunkIterFactory(dataset, collate_fn=side.CommonCollateFn(), **settings)
    config = {key: settings[key] * world for key in ("batch_size", "num_cache_chunks")}
    for key in "chunk_length", "chunk_shift_ratio", "chunk_max_abs_length", "seed":
        config[key] = settings[key]
    for key in "excluded_key_prefixes", "discard_short_samples", "default_fs":
        config[f"chunk_{key}"] = settings[key]
    config["num_iters_per_epoch"] = settings["num_samples_per_epoch"]
    config |= {"train_data_path_and_name_and_type": tables, "num_workers": 0}
    (folder / "config.yaml").write_text(yaml.dump(config))
    for data in None, dataset:
        yield OURS.from_config(folder / "config.yaml", data, rank=rank, world_size=world)


category = partial(chunks, name="CategoryChunkIterFactory", most=4)
KINDS = [
    *[("chunks", chunks)] * 7,
    *[("category", category)] * 4,
    *[("WAV files", wav_files)] * 3,
    ("augmenting, no workers", partial(chunks, workers=0)),
    ("augmenting, two workers", partial(chunks, workers=2)),
    ("augmenting, two workers, category", partial(category, workers=2)),
    ("sequences", sequences),
    ("sequences, two workers", partial(sequences, workers=2)),
    ("multiple", multiple),
]


def record(factory, epoch, shuffle):
    """With draws from the global generators between batches, as a training step makes them."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    seen = []
    for ids, batch in factory.build_iter(epoch, shuffle):
        tensors = [(k, v.dtype, v.shape, v.numpy().tobytes()) for k, v in batch.items()]
        seen.append((ids, sorted(tensors), random.random(), np.random.rand(), torch.rand(1).item()))
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    cases, batches, differing = Counter(), Counter(), []
    for number in range(options.first, options.first + options.cases):
        rng, (title, kind) = random.Random(number), KINDS[number % len(KINDS)]
        epoch, shuffle = rng.randint(1, 9), rng.choice([None, None, None, True, False])
        with tempfile.TemporaryDirectory() as folder:
            expected, *got = [record(each, epoch, shuffle) for each in kind(rng, Path(folder))]
        cases[title] += 1
        batches[title] += len(expected)
        if any(each != expected for each in got):
            differing.append(number)
            print(f"case {number} ({title}) differs: {[each == expected for each in got]}")
    for title, count in cases.items():
        print(f"{title:36}{count:5} cases{batches[title]:7} batches")
    print(f"{options.cases - len(differing)} of {options.cases} cases match")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
