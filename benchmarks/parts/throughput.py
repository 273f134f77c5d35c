"""A whole epoch on a new loader: speed, time to the first batch, and mixing."""

from statistics import fmean

from benchmarks import limits
from benchmarks.loaders import LABELS
from benchmarks.loaders.spans import FullShuffle
from benchmarks.processes import fresh
from benchmarks.tables import RATES, rate_cells, table, verdict
from benchmarks.targets import TIMES_ESPNET
from benchmarks.timing import race, variants


def run(bench):
    copy = fresh(limits.copy_rate)
    measured, speed, first, mixing = {}, [], [], []
    for title, workload in bench.workloads():
        entries = {name: variants(name, workload, bench.workers) for name in bench.names}
        results = measured[title] = race(entries, bench.rounds)
        ours, row = results["seqchunk"], {"workload": title}
        share = {"% of copy limit": 100 * ours["rate"] / copy}
        speed.append(row | rate_cells(results, TIMES_ESPNET[title]) | share)
        first.append(row | {LABELS[name]: 1000 * results[name]["first"] for name in bench.names})
        if title != "speaker":
            first[-1]["target"] = verdict("50 ms", ours["first"] < 0.05)
        mixing.append(row | mixing_cells(title, workload, results))
    note = f"{RATES} {limits.CORES} threads copy {copy:.1f} GB/s."
    yield table("Throughput", note, speed, {"copy": copy, "workloads": measured})
    yield table("First batch", "Milliseconds from `build_iter`, in the runs above.", first)
    note = "Different sequences in a batch, on average. Lhotse and the DataLoader shuffle fully."
    yield table("Mixing", note, mixing)


def mixing_cells(title, workload, results):
    cells = {LABELS[n]: results[n]["mixing"] for n in ("seqchunk", "espnet") if n in results}
    full = fmean(len(set(sequences)) for _, sequences, _ in FullShuffle(workload))
    share = 100 * cells["seqchunk"] / full
    cells |= {"full shuffle": full, "% of full": share}
    if "ESPnet" in cells:
        cells["against ESPnet"] = verdict("as many", cells["seqchunk"] >= cells["ESPnet"])
    if title in ("meetings", "sensors"):
        cells["against full"] = verdict("85%", share >= 85)
    return cells
