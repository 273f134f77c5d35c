"""A million sequences with a lengths table, and ten times as many."""

from time import perf_counter

import seqchunk
from benchmarks import loaders
from benchmarks.extras import many_sequences
from benchmarks.processes import fresh, megabytes
from benchmarks.tables import table, text, verdict
from benchmarks.timing import medians

TARGETS = {"open, s": 5, "first batch, s": 1, "resume, s": 1, "peak, MB": 400}
GROWTH = 12


def start(name, workload):
    imports, begun = megabytes("VmRSS"), perf_counter()
    build_iter = loaders.make(name, workload, None if name == "seqchunk" else 0)
    opened = perf_counter()
    batches = build_iter(1)
    next(batches)
    figures = {"open, s": opened - begun, "first batch, s": perf_counter() - opened}
    if name == "seqchunk":
        state = {**batches.state_dict(), "step": len(batches) - 1}
        batches.close()
        del build_iter, batches
        figures["resume, s"] = resume(workload, state)
    return figures | {"peak, MB": megabytes("VmHWM") - imports}


def resume(workload, state):
    factory = seqchunk.from_recipe(workload.recipe)
    begun = perf_counter()
    next(factory.resume(state))
    return perf_counter() - begun


def run(bench):
    count = round(1e6 * bench.scale)
    workload, larger = (many_sequences(bench.extra, n) for n in (count, 10 * count))
    if "lhotse" in bench.peers:
        from benchmarks.loaders.lhotse import write_lazy_manifest

        write_lazy_manifest(workload)
    results = {
        "seqchunk": medians([fresh(start, "seqchunk", workload) for _ in range(bench.rounds)])
    }
    results |= {name: fresh(start, name, workload) for name in bench.peers}
    tenfold = fresh(start, "seqchunk", larger)
    rows = []
    for figure, target in TARGETS.items():
        ours = results["seqchunk"][figure]
        growth = tenfold[figure] / ours
        rows.append(
            {f"{count:,} sequences": figure}
            | {loaders.LABELS[name]: result.get(figure) for name, result in results.items()}
            | {"target": verdict(target, ours < target)}
            | {"seqchunk, ten times as many": f"{text(tenfold[figure])} ({growth:.1f}x)"}
            | {"growth": verdict(f"{GROWTH}x", growth <= GROWTH)}
        )
    note = (
        "Nine chunks to a sequence. Opening is making the loader; resuming is from a newly opened"
        " factory to the epoch's last batch; memory is above the imports. Peers run without"
        " workers, Lhotse from a lazy manifest. They, and ten times as many, run once."
    )
    yield table("A million sequences", note, rows, results | {"tenfold": tenfold})
