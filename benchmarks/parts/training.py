"""Time spent waiting for data beside a training step of 20 ms."""

from functools import partial
from itertools import islice
from time import sleep

from benchmarks.loaders import LABELS
from benchmarks.processes import fresh
from benchmarks.tables import table, verdict
from benchmarks.targets import PER_CENT_WAITING
from benchmarks.timing import PATIENCE, holds, ready, waiting

STEP = 0.02
STEPS = 140  # enough for ESPnet's cache to run dry on every workload
PEER_WORKERS = [0, 2]
WITH_PEERS = ["separation", "speaker"]  # to save time; --workloads runs them on any


def waiting_for(name, workload, workers, number, step):
    batches = islice(ready(name, workload, workers, number)(number), 1 + STEPS)
    return waiting(batches, partial(step, STEP), PATIENCE.get(name, float("inf")))


def both_steps(name, workload, number):
    counts = [None] if name == "seqchunk" else PEER_WORKERS
    share, best = min((waiting_for(name, workload, n, number, sleep), n) for n in counts)
    return {"released": share, "held": waiting_for(name, workload, best, number, holds)}


def run(bench):
    rows = []
    for title, workload in bench.workloads():
        names = bench.names if bench.chosen or title in WITH_PEERS else ["seqchunk"]
        cases = [(title, 1, names)]
        if title == "speaker":
            cases.append(("speaker, second epoch", 2, ["seqchunk"]))
        for label, number, names in cases:
            shares = {LABELS[name]: fresh(both_steps, name, workload, number) for name in names}
            for gil, ours in shares["seqchunk"].items():
                row = {"workload": label, "GIL": gil} | {n: s[gil] for n, s in shares.items()}
                if label != "speaker":  # `first_epoch` has the target for waiting on decodes
                    row["target"] = verdict(f"{PER_CENT_WAITING}%", ours < PER_CENT_WAITING)
                rows.append(row)
    note = (
        f"Per cent of the time outside the step, in one run of up to {STEPS} steps after the first"
        " batch. The step sleeps, or loops in Python. Peers get the better of 0 and 2 workers."
    )
    yield table("Waiting beside a 20 ms step", note, rows)
