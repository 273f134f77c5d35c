"""A million whole utterances with text, beside chunks of the same corpus."""

import subprocess
import sys
from time import perf_counter

import torch  # noqa: F401 (its memory is not counted)

from benchmarks.processes import PrivateMemory, fresh, megabytes
from benchmarks.tables import table
from benchmarks.timing import medians
from benchmarks.utterances import LIMIT_SECONDS, many_utterances
from seqchunk import from_recipe

# A batch of chunks holds as many frames as one of whole utterances may.
CHUNKS = {"chunk_length": "2s", "batch_frames": None, "batch_size": LIMIT_SECONDS // 2}
# The settings on one rank, and on each of two.
ROWS = {
    "whole": ({}, {}),
    "chunks": (CHUNKS, CHUNKS | {"batch_size": CHUNKS["batch_size"] // 2}),
}


def index_of(workload):
    recipe = workload.folder / "index/recipe.yaml"
    if not recipe.exists():
        command = [sys.executable, "-m", "seqchunk", "index", workload.recipe, recipe.parent]
        subprocess.run(command, check=True)
    return recipe


def memory_used(imports, private):
    return {"private, MB": private.peak, "resident, MB": megabytes("VmHWM") - imports}


def start(recipe, settings):
    imports = megabytes("VmRSS")
    private = PrivateMemory()
    begun = perf_counter()
    factory = from_recipe(recipe, **settings)
    opened = perf_counter()
    with factory.build_iter(1) as batches:
        next(batches)
        return {
            "open, s": opened - begun,
            "first batch, s": perf_counter() - opened,
            "memory": memory_used(imports, private),
            "state": batches.state_dict(),
            "steps": len(batches),
        }


def resume(recipe, settings, state):
    imports = megabytes("VmRSS")
    private = PrivateMemory()
    factory = from_recipe(recipe, **settings)
    opened = perf_counter()
    with factory.resume(state) as batches:
        next(batches)
        return perf_counter() - opened, memory_used(imports, private)


def start_and_resume(recipe, on_one_rank, on_two_ranks):
    """Each of the three runs has a process of its own."""
    figures = fresh(start, recipe, on_one_rank)
    state = figures.pop("state")
    steps = figures.pop("steps")
    peaks = figures.pop("memory")
    for title, settings, step in (
        ("resume, s", on_one_rank, steps - 1),
        ("on other ranks, s", on_two_ranks | {"rank": 1, "world_size": 2}, steps // 2),
    ):
        figures[title], memory = fresh(resume, recipe, settings, state | {"step": step})
        peaks = {kind: max(peaks[kind], memory[kind]) for kind in peaks}
    return figures | peaks


def run(bench):
    count = round(1e6 * bench.scale)
    workload = many_utterances(bench.extra, count)
    rows = []
    measured = {}
    for origin, recipe in {"tables": workload.recipe, "an index": index_of(workload)}.items():
        runs = {name: [] for name in ROWS}
        for _ in range(bench.rounds):
            for name, settings in ROWS.items():
                runs[name].append(start_and_resume(recipe, *settings))
        measured[origin] = {name: medians(runs[name]) for name in ROWS}
        for name, result in measured[origin].items():
            cells = {figure: value for figure, value in result.items() if figure != "runs"}
            rows.append({"from": origin, "rows": name} | cells)
    note = (
        f"{count:,} sequences with their text, whose entries repeat a few files. The first batch"
        " and the resumes are timed from a newly opened factory. A resume goes to the epoch's last"
        " batch, or to its middle on two ranks in place of one. Memory is the highest peak of"
        " the three, above the imports. Resident memory includes the mapped pages of an index."
    )
    yield table("A million utterances with text", note, rows, measured)
