"""Storage on which every open and every read takes 5 ms more."""

import os
from contextlib import ExitStack
from functools import partial
from time import sleep
from unittest.mock import patch

from soundfile import SoundFile

from benchmarks.extras import first_sequences
from benchmarks.tables import rate_cells, table
from benchmarks.timing import epoch, race

LATENCY = 0.005
SEQUENCES = 200
WORKERS = [None, 4, 16, 64]
PEER_WORKERS = [4, 16]  # more processes than this only slow them down
# seqchunk reads uncompressed audio through os, and the peers through soundfile.
CALLS = [(os, "open"), (os, "preadv"), (SoundFile, "__init__"), (SoundFile, "read")]


def slow_epoch(name, workload, workers):
    def slow_down():
        for owner, call in CALLS:
            stack.enter_context(patch.object(owner, call, delayed(getattr(owner, call))))

    with ExitStack() as stack:
        return epoch(name, workload, workers, before=slow_down)


def delayed(function):
    def call(*args, **kwargs):
        sleep(LATENCY)
        return function(*args, **kwargs)

    return call


def run(bench):
    workload = first_sequences(bench.extra, bench.workload("separation"), SEQUENCES)
    rows, measured = [], {}
    for workers in WORKERS:
        names = bench.names if workers in PEER_WORKERS else ["seqchunk"]
        entries = {name: [partial(slow_epoch, name, workload, workers)] for name in names}
        # Sleeping varies little, so one round is enough.
        results = measured[workers or "default"] = race(entries, rounds=1)
        rows.append({"workers": workers or "default", **rate_cells(results)})
    note = (
        f"Output GB/s on the first {SEQUENCES} sequences of `separation`, in one run each. Opening"
        " a file and reading from it each sleep 5 ms; ~ marks a rate from part of an epoch."
    )
    yield table("Storage with 5 ms of latency", note, rows, measured)
