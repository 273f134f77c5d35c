"""A DataLoader of span reads, written with care: lengths known beforehand, a numpy plan with a
full shuffle, one call for each batch, files kept open, and reads straight into the batch."""

import resource
from functools import cache

import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader

from benchmarks.workloads import read_table


@cache
def lengths_of(workload):
    table = workload.folder / "lengths"
    if table.exists():
        return np.array([int(frames) for frames in read_table(table).values()])
    paths = workload.table().values()
    if workload.kind == "sound":
        return np.array([soundfile.info(path).frames for path in paths])
    return np.array([len(np.load(path, mmap_mode="r")) for path in paths])


class FullShuffle:
    """Yields (chunk length, sequences, starts). Each sequence draws a length and an offset."""

    def __init__(self, workload):
        self.lengths = lengths_of(workload)
        self.widths = workload.chunk_lengths
        self.size = workload.settings["batch_size"]
        self.epoch = 0

    def __iter__(self):
        rng = np.random.default_rng(self.epoch)
        drawn = rng.choice(self.widths, len(self.lengths))
        batches = []
        for width in self.widths:
            chosen = np.flatnonzero((drawn == width) & (self.lengths >= width))
            steps, slack = np.divmod(self.lengths[chosen] - width, width // 2)
            owner = np.repeat(np.arange(len(chosen)), steps + 1)
            place = np.arange(len(owner)) - (np.cumsum(steps + 1) - steps - 1)[owner]
            starts = rng.integers(slack + 1)[owner] + place * (width // 2)
            order = rng.permutation(len(owner))[: len(owner) // self.size * self.size]
            rows = (column[order].reshape(-1, self.size) for column in (chosen[owner], starts))
            batches += [(width, *pair) for pair in zip(*rows, strict=True)]
        return (batches[n] for n in rng.permutation(len(batches)))


class Spans:
    def __init__(self, workload, in_memory):
        tables = {stream: workload.table(stream) for stream in workload.streams}
        self.ids = list(tables[workload.streams[0]])
        self.paths = {stream: list(table.values()) for stream, table in tables.items()}
        self.read = self.read_sound if workload.kind == "sound" else self.read_arrays
        self.opened = {}
        if in_memory:  # before the workers fork, so that they share it
            self.opened = {p: soundfile.read(p, dtype="float32")[0] for p in workload.files()}
            self.read = self.read_arrays

    def __getitem__(self, spans):
        width, sequences, starts = spans[0], spans[1].tolist(), spans[2].tolist()
        batch = {
            stream: torch.from_numpy(self.read([paths[n] for n in sequences], starts, width))
            for stream, paths in self.paths.items()
        }
        return [self.ids[n] for n in sequences], batch

    def read_sound(self, paths, starts, width):
        pcm = np.empty((len(paths), width), np.int16)
        for row, path, start in zip(pcm, paths, starts, strict=True):
            if path not in self.opened:
                self.opened[path] = soundfile.SoundFile(path)
            self.opened[path].seek(start)
            self.opened[path].read(out=row)
        return np.multiply(pcm, np.float32(1 / 32768))

    def read_arrays(self, paths, starts, width):
        for path in set(paths).difference(self.opened):
            self.opened[path] = np.asarray(np.load(path, mmap_mode="r"))
        spans = zip(paths, starts, strict=True)
        return np.stack([self.opened[path][start : start + width] for path, start in spans])


def unchanged(batch):
    return batch


def make(workload, workers, in_memory=False):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sampler = FullShuffle(workload)
    loader = DataLoader(
        Spans(workload, in_memory),
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        collate_fn=unchanged,
        persistent_workers=workers > 0,
    )

    def build_iter(epoch):
        sampler.epoch = epoch
        return iter(loader)

    return build_iter
