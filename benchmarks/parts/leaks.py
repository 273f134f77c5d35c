"""Memory, threads and descriptors over fifty epochs of one factory."""

import os
from time import sleep

from benchmarks import loaders
from benchmarks.processes import fresh, megabytes
from benchmarks.tables import table

EPOCHS = 50
SETTLED = 10


def held_after_each_epoch(workload):
    fifth = max(2, len(workload.table()) // 5)
    build_iter = loaders.make("seqchunk", workload, num_samples_per_epoch=fifth)
    held = []
    for number in range(1, EPOCHS + 1):
        for _ in build_iter(number):
            pass
        sleep(0.005)  # the kernel lists a thread for a moment after it is joined
        threads, descriptors = (len(os.listdir(f"/proc/self/{part}")) for part in ("task", "fd"))
        held.append({"MB": round(megabytes("VmRSS")), "threads": threads, "files": descriptors})
    return held


def run(bench):
    rows, measured = [], {}
    for title, workload in bench.workloads():
        held = measured[title] = fresh(held_after_each_epoch, workload)
        row = {"workload": title}
        for what in held[0]:
            early, late = (max(h[what] for h in span) for span in (held[:SETTLED], held[-SETTLED:]))
            row[what] = f"{early} to {late}"
        rows.append(row)
    note = (
        f"The most the process holds after one of the first {SETTLED} and of the last {SETTLED} of"
        f" {EPOCHS} epochs. Each epoch takes the next fifth of the corpus."
    )
    yield table("Leaks", note, rows, measured)
