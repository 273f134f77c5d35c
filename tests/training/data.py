"""Small corpora whose frames tell where they come from."""

import json

import numpy as np
import soundfile

from seqchunk import ChunkIterFactory, Corpus

LENGTHS = [9, 140, 31, 8, 3, 77, 16, 250, 45, 12, 61, 23, 190, 10, 38, 54]


def arrays(lengths=LENGTHS):
    return {
        f"u{n}": {"x": 1000 * n + np.arange(length), "speaker": n % 3}
        for n, length in enumerate(lengths)
    }


class Augmented:
    """A plain dataset with random noise, which notes the keys that were loaded."""

    def __init__(self, lengths=LENGTHS):
        self.samples, self.loaded = list(arrays(lengths).items()), []

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, key):
        self.loaded.append(key)
        name, fields = self.samples[key]
        return name, {"x": fields["x"] + np.random.rand() / 2}


def make(dataset=None, **settings):
    dataset = Corpus.from_arrays(arrays()) if dataset is None else dataset
    usual = {"batch_size": 24, "chunk_length": 8, "shuffle": True, "num_cache_chunks": 48}
    return ChunkIterFactory(dataset, **usual | {"num_workers": 0} | settings)


def on_ranks(world_size, dataset=None, batch_size=24, **settings):
    """A factory for each rank. `batch_size` is the global one."""
    settings |= {"batch_size": batch_size // world_size, "world_size": world_size}
    return [make(dataset, rank=rank, **settings) for rank in range(world_size)]


def rows(pair):
    ids, batch = pair
    return [[name, row] for name, row in zip(ids, batch["x"].tolist(), strict=True)]


def listed(batches):
    return [rows(pair) for pair in batches]


def joined(iterators):
    """The global batches. It fails if the ranks make unequal steps."""
    steps = zip(*map(listed, iterators), strict=True)
    return [[row for share in step for row in share] for step in steps]


def states_and_batches(batches):
    """The state before each batch and after the last, through JSON, and the batches."""
    states, seen = [batches.state_dict()], []
    for pair in batches:
        states.append(batches.state_dict())
        seen.append(rows(pair))
    return json.loads(json.dumps(states)), seen


def write_audio(folder, lengths, suffix="wav"):
    folder.mkdir()
    noise = np.random.default_rng(0)
    for n, length in enumerate(lengths):
        soundfile.write(folder / f"u{n:02}.{suffix}", noise.uniform(-0.5, 0.5, length), 16000)
    return Corpus({"x": str(folder)})
