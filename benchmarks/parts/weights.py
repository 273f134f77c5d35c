"""Planning corpora of very different size by weight, beside the plan without balance."""

from itertools import islice
from time import process_time

import numpy as np

from benchmarks.processes import fresh, megabytes
from benchmarks.tables import table, text, verdict
from benchmarks.timing import medians
from seqchunk.plan.schedule import Schedule
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory
from seqchunk.recipe import DEFAULTS

RATE, PARTS_TIMED, TARGET = 16000, 40, 2


def plan(count, chunk_length, weighted):
    given = {"chunk_length": chunk_length, "batch_size": 64, "shuffle": True}
    order = OrderSettings.parse(DEFAULTS | given | {"balance_by": "corpus" if weighted else None})
    members, alike = np.arange(count), np.zeros(count, np.int64)
    lengths = np.random.default_rng(0).integers(RATE, 15 * RATE, count)
    corpus = np.searchsorted([0.9 * count, 0.999 * count], members) if weighted else None
    weights = np.ones(3) if weighted else None
    candidates = [order.candidates(RATE)]
    inventory = Inventory(
        lengths, alike, candidates, alike, corpus, members, weights, of_corpora=weighted
    )
    before, begun = megabytes("VmRSS"), process_time()
    epoch = Schedule(inventory, order).epoch(1)
    epoch.losses()
    parts = epoch.batches(epoch.steps // 2)
    next(parts)
    started = process_time()
    rows = sum(len(part.rows) for part in islice(parts, PARTS_TIMED))
    return {
        "first batch, s": started - begun,
        "each chunk after it, ns": (process_time() - started) / max(rows, 1) * 1e9,
        "peak, MB": megabytes("VmHWM") - before,
    }


def run(bench):
    count, rows = round(1e6 * bench.scale), []
    for chunk_length in "2s", "2s-4s":
        plain, weighted = (
            medians([fresh(plan, count, chunk_length, each) for _ in range(bench.rounds)])
            for each in (False, True)
        )
        for figure in "first batch, s", "each chunk after it, ns", "peak, MB":
            ratio = weighted[figure] / max(plain[figure], 1e-9)
            rows.append(
                {"chunk_length": chunk_length, "figure": figure, "unbalanced": plain[figure]}
                | {"balance_by: corpus": f"{text(weighted[figure])} ({ratio:.1f}x)"}
                | {"target": verdict(f"{TARGET}x", ratio <= TARGET)}
            )
    note = (
        f"The plan alone, in CPU time, resumed in the middle of an epoch. {count:,} sequences of 1"
        " to 15 s lie in three corpora of 90%, 9.9% and 0.1%, which get equal weights."
    )
    yield table("Corpora by weight", note, rows)
