"""The per-sample road against ESPnet, both over the same plain dataset."""

from functools import partial

from benchmarks.extras import first_sequences
from benchmarks.tables import rate_cells, table
from benchmarks.timing import epoch, race


def run(bench):
    names = [name for name in bench.names if name in ("seqchunk", "espnet")]
    rows, measured = [], {}
    for title, whole in bench.workloads():
        workload = first_sequences(bench.extra, whole, len(whole.table()) // 2)
        for workers in 0, 2:
            entries = {n: [partial(epoch, n, workload, workers, road="plain")] for n in names}
            results = measured[f"{title}, {workers} workers"] = race(entries, bench.rounds)
            rows.append({"workload": title, **rate_cells(results, target=1)})
    note = "Output GB/s on the first half of each workload, with the worker count in brackets."
    yield table("Per-sample road", note, rows, measured)
