"""The first open of many files, beside a loop of `soundfile.info`, and opening them again."""

import os
from tempfile import TemporaryDirectory
from time import perf_counter

import soundfile

from benchmarks.parts.cold import evict
from benchmarks.processes import fresh
from benchmarks.speech import Clips, corpus_of
from benchmarks.tables import table, verdict
from benchmarks.targets import TIMES_INFO
from benchmarks.timing import medians
from seqchunk import from_recipe

CORPORA = {"WAV": Clips("wav", 10_000, (2, 6)), "FLAC": Clips("flac", 10_000, (2, 6))}


def data(bench, clips):
    return corpus_of(bench, "scan", clips, {}, {"chunk_length": "2s", "batch_size": 8})


def ours(workload, cache):
    os.environ["XDG_CACHE_HOME"] = cache
    start = perf_counter()
    from_recipe(workload.recipe)
    return perf_counter() - start


def loop_of_info(workload):
    paths = workload.files()
    start = perf_counter()
    for path in paths:
        soundfile.info(path)
    return perf_counter() - start


def turn(workload):
    with TemporaryDirectory() as cache:
        return {
            "soundfile.info": fresh(loop_of_info, workload),
            "seqchunk": fresh(ours, workload, cache),
            "seqchunk, again": fresh(ours, workload, cache),
        }


def run(bench):
    rows, measured = [], {}
    for title, clips in CORPORA.items():
        workload = data(bench, clips)
        result = measured[title] = medians([turn(workload) for _ in range(bench.rounds)])
        row = {"files": f"{len(workload.files()):,} {title} files"}
        row |= {column: result[column] for column in result["runs"][0]}
        evict(workload)
        with TemporaryDirectory() as cache:
            row["seqchunk, cold disk"] = fresh(ours, workload, cache)
        ratio = row["x soundfile.info"] = result["soundfile.info"] / result["seqchunk"]
        rows.append(row | {"target": verdict(f"{TIMES_INFO}x", ratio >= TIMES_INFO)})
    note = (
        "Seconds from the recipe to a factory, in a new process with an empty cache folder, and"
        " again with what that left there. Files last 2 to 6 s. The cold disk has one run."
    )
    yield table("First open", note, rows, measured)
