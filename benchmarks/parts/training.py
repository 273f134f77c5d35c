"""Time spent waiting for data beside a training step of 20 ms."""

from itertools import islice
from time import perf_counter, sleep

from benchmarks.loaders import LABELS
from benchmarks.processes import fresh
from benchmarks.tables import table, verdict
from benchmarks.timing import PATIENCE, ready

STEP = 0.02
STEPS = 140  # enough for ESPnet's cache to run dry on every workload
PEER_WORKERS = 2


def releases():
    sleep(STEP)


def holds():
    end = perf_counter() + STEP
    while perf_counter() < end:
        pass


def waiting(name, workload, number):
    """The per cent of time spent outside each kind of step."""
    workers, shares = None if name == "seqchunk" else PEER_WORKERS, {}
    for gil, step in ("released", releases), ("held", holds):
        batches = ready(name, workload, workers, number)(number)
        next(batches)
        busy, start = 0.0, perf_counter()
        for _ in islice(batches, STEPS):
            begun = perf_counter()
            step()
            ended = perf_counter()
            busy += ended - begun
            if ended - start > PATIENCE.get(name, float("inf")):
                break
        shares[gil] = 100 * (1 - busy / (ended - start))
        del batches
    return shares


def run(bench):
    rows = []
    for title, workload in bench.workloads():
        cases = [(title, 1, bench.names)]
        if title == "speaker":
            cases.append(("speaker, second epoch", 2, ["seqchunk"]))
        for label, number, names in cases:
            shares = {LABELS[name]: fresh(waiting, name, workload, number) for name in names}
            for gil, ours in shares["seqchunk"].items():
                row = {"workload": label, "GIL": gil} | {n: s[gil] for n, s in shares.items()}
                rows.append(
                    row if label == "speaker" else row | {"target": verdict("2%", ours < 2)}
                )
    note = (
        f"Per cent of the time outside the step, in one run of up to {STEPS} steps after the first"
        f" batch. The step sleeps, or loops in Python. Peers have {PEER_WORKERS} workers."
    )
    yield table("Waiting beside a 20 ms step", note, rows)
