"""How much more FLAC eight ranks read, and so decode, between them than one does."""

import re
from pathlib import Path
from time import process_time

import numpy as np

from benchmarks.processes import fresh
from benchmarks.tables import table, verdict
from benchmarks.timing import ready

TARGET = 2.2
FIGURES = ("MB read", "CPU seconds")


def spent():
    bytes_read = re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1]
    return np.array([int(bytes_read) / 1e6, process_time()])


def cost_of_an_epoch(workload, rank, world_size):
    size = workload.settings["batch_size"] // world_size
    settings = {"batch_size": size, "rank": rank, "world_size": world_size}
    build_iter = ready("seqchunk", workload, None, 1, **settings)
    before = spent()
    for _ in build_iter(1):
        pass
    return spent() - before


def run(bench):
    workload = bench.workload("speaker")
    one_rank, eight_ranks = (
        sum(fresh(cost_of_an_epoch, workload, rank, world_size) for rank in range(world_size))
        for world_size in (1, 8)
    )
    rows = [
        {"": figure, "1 rank": one, "8 ranks": eight, "ratio": eight / one}
        for figure, one, eight in zip(FIGURES, one_rank, eight_ranks, strict=True)
    ]
    rows[0]["target"] = verdict(f"{TARGET}x at most", rows[0]["ratio"] <= TARGET)
    note = "One first epoch of `speaker`, summed over the ranks, at the same global batch size."
    yield table("Decoding on eight ranks", note, rows)
