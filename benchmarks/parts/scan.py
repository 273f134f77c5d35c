"""The first header scan, and opening the same corpus again."""

import os
from tempfile import TemporaryDirectory
from time import perf_counter

import seqchunk
from benchmarks.loaders import LABELS
from benchmarks.loaders.spans import lengths_of
from benchmarks.parts.cold import evict
from benchmarks.processes import fresh
from benchmarks.tables import table
from benchmarks.timing import medians


def scan(name, workload, cache=None):
    start = perf_counter()
    if name == "seqchunk":
        os.environ["XDG_CACHE_HOME"] = cache
        batches = seqchunk.from_recipe(workload.recipe).build_iter(1)
        len(batches)
    elif name == "lhotse":
        from benchmarks.loaders import lhotse

        lhotse.scan(workload)
    else:
        lengths_of(workload)
    return perf_counter() - start


def turn(bench, workload):
    with TemporaryDirectory() as warm, TemporaryDirectory() as cold:
        evict(workload)
        seconds = {"seqchunk, cold disk": fresh(scan, "seqchunk", workload, cold)}
        seconds["seqchunk"] = fresh(scan, "seqchunk", workload, warm)
        seconds["seqchunk, again"] = fresh(scan, "seqchunk", workload, warm)
    return seconds | {LABELS[n]: fresh(scan, n, workload) for n in bench.peers if n != "espnet"}


def run(bench):
    rows, measured = [], {}
    for title, workload in bench.workloads("separation", "speaker", "features"):
        result = measured[title] = medians([turn(bench, workload) for _ in range(bench.rounds)])
        cells = {column: result[column] for column in result["runs"][0]}
        rows.append({"workload": title, "files": len(workload.files()), **cells})
    note = (
        "Seconds until the lengths are known, in a new process; for seqchunk, from the recipe to"
        " `len()` of an epoch. The DataLoader scans only the first stream; ESPnet scans nothing."
    )
    yield table("Header scan", note, rows, measured)
