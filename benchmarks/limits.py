"""What the machine can do at best, with one thread for each core."""

import os
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter

import numpy as np
import soundfile
import soxr

from benchmarks.extras import RATE

CORES = len(os.sched_getaffinity(0))


def in_threads(function, *columns):
    with ThreadPoolExecutor(CORES) as pool:
        start = perf_counter()
        list(pool.map(function, *columns))
        return perf_counter() - start


def copy_rate():
    """GB/s between arrays that are already mapped, and far larger than the processor's caches."""
    sources, targets = np.ones((2, CORES, 2**28 // CORES), np.uint8)
    return sources.nbytes / 1e9 / median(in_threads(np.copyto, targets, sources) for _ in range(15))


def decode(workload):
    """Every file decoded once, resampled, and thrown away. The rate is in corpora a second."""

    def read(path):
        samples, rate = soundfile.read(path, dtype="float32")
        if rate != RATE:
            soxr.resample(samples, rate, RATE)

    seconds = in_threads(read, workload.files())
    return {"rate": 1 / seconds, "seconds": seconds}
