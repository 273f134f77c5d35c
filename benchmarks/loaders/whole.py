"""A loader for a library that decodes: each file is decoded once, and its chunks are shuffled in a
pool as large as seqchunk's. The last chunk of a file is padded."""

import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

FILES_AHEAD = 64
BATCHES_AHEAD = 4


def map_ahead(read, paths, threads):
    with ThreadPoolExecutor(threads) as pool:
        pending = deque()
        for path in paths:
            pending.append(pool.submit(read, path))
            if len(pending) > FILES_AHEAD:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class Chunks(IterableDataset):
    def __init__(self, read, workload, threads):
        self.read = read
        self.threads = threads
        self.table = workload.table()
        self.width = workload.settings["chunk_length"]
        self.pool_size = workload.settings["num_cache_chunks"]
        self.epoch = 0

    def recordings(self):
        ids = random.Random(self.epoch).sample(list(self.table), len(self.table))
        if worker := get_worker_info():
            ids = ids[worker.id :: worker.num_workers]
        paths = map(self.table.get, ids)
        if self.threads:
            return zip(ids, map_ahead(self.read, paths, self.threads), strict=True)
        return zip(ids, map(self.read, paths), strict=True)

    def __iter__(self):
        pool = []
        for key, samples in self.recordings():
            for start in range(0, len(samples), self.width):
                chunk = samples[start : start + self.width]
                if len(chunk) < self.width:
                    chunk = np.pad(chunk, (0, self.width - len(chunk)))
                pool.append((key, {"speech": torch.from_numpy(chunk)}))
            while len(pool) > self.pool_size:
                yield pool.pop(random.randrange(len(pool)))
        yield from random.sample(pool, len(pool))


def make(read, workload, workers, in_threads=False):
    """`read` turns a path into float32 samples at 16 kHz. Workers are processes, or threads."""
    chunks = Chunks(read, workload, threads=workers if in_threads else 0)
    options = {}
    if workers and not in_threads:
        options = {"num_workers": workers, "prefetch_factor": BATCHES_AHEAD}
    loader = DataLoader(chunks, workload.settings["batch_size"], **options)

    def build_iter(epoch):
        chunks.epoch = epoch
        return iter(loader)

    return build_iter
