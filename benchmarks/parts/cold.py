"""An epoch whose files are not in the page cache."""

import os
from functools import partial

from benchmarks.tables import RATES, rate_cells, table
from benchmarks.timing import race, variants

PEER_WORKERS = [0, 4]


def evict(workload):
    os.sync()  # pages not yet written would stay
    for path in workload.stored():
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run(bench):
    rows, measured = [], {}
    for title, workload in bench.workloads("separation", "meetings"):
        before = partial(evict, workload)
        entries = {n: variants(n, workload, PEER_WORKERS, before=before) for n in bench.names}
        results = measured[title] = race(entries, bench.rounds)
        rows.append({"workload": title, **rate_cells(results)})
    note = f"{RATES} In a virtual machine the host may still cache the disk."
    yield table("Cold page cache", note, rows, measured)
