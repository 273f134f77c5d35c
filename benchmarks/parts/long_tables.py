"""A long table of ten million rows and 100,000 ids as Parquet, beside pandas and pyarrow."""

from time import perf_counter

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import torch  # noqa: F401 (its memory is not counted)

from benchmarks.processes import fresh, megabytes
from benchmarks.tables import table
from benchmarks.timing import medians
from seqchunk import ChunkIterFactory, Corpus

DAYS = 100
LAYOUTS = ("by id", "by time", "a file for each day")


def write(folder, layout, id_count):
    """Nixtla's columns, with ids that are text."""
    rows = np.arange(id_count * DAYS)
    owners, days = np.divmod(rows, DAYS) if layout == "by id" else np.divmod(rows, id_count)[::-1]
    names = pd.array([f"series-{number}" for number in range(id_count)], "str")
    frame = pd.DataFrame(
        {
            "unique_id": names[owners],
            "ds": pd.date_range("2020-01-01", periods=DAYS)[days],
            "y": np.random.default_rng(0).normal(size=len(rows)),
        }
    )
    draft = folder.with_suffix(".partial")
    draft.mkdir(parents=True, exist_ok=True)
    size = id_count if layout == "a file for each day" else len(rows)
    for number, first in enumerate(range(0, len(rows), size)):
        frame[first : first + size].to_parquet(draft / f"{number:03}.parquet", index=False)
    draft.rename(folder)


def with_seqchunk(folder):
    imports = megabytes("VmRSS")
    begun = perf_counter()
    keys = {"path": folder, "type": "columns", "id_field": "unique_id", "field": "y"}
    corpus = Corpus({"y": keys})
    factory = ChunkIterFactory(corpus, 256, chunk_length=48, shuffle=True)
    opened = perf_counter()
    chunk_count = sum(len(ids) for ids, _ in factory.build_iter(1))
    figures = {
        "open, s": opened - begun,
        "memory, MB": megabytes("VmHWM") - imports,
        "shuffled chunks/s": chunk_count / (perf_counter() - opened),
    }
    return figures, corpus[len(corpus) - 1][1]["y"]


def with_pandas(folder):
    imports = megabytes("VmRSS")
    begun = perf_counter()
    frame = pd.read_parquet(folder, columns=["unique_id", "y"])
    values = frame.y.to_numpy("f4")
    rows_of = frame.groupby("unique_id", sort=False).indices
    series = [values[rows] for rows in rows_of.values()]
    figures = {"pandas, s": perf_counter() - begun, "pandas, MB": megabytes("VmHWM") - imports}
    return figures, series[-1]


def with_pyarrow(folder):
    begun = perf_counter()
    pq.read_table(folder).group_by("unique_id", use_threads=False).aggregate([("y", "list")])
    return {"pyarrow, s": perf_counter() - begun}


def measure(folder):
    ours, last_series = fresh(with_seqchunk, folder)
    theirs, expected = fresh(with_pandas, folder)
    np.testing.assert_array_equal(last_series, expected)
    figures = ours | theirs | fresh(with_pyarrow, folder)
    for peer in ("pandas", "pyarrow"):
        figures[f"open / {peer}"] = figures["open, s"] / figures[f"{peer}, s"]
    return figures


def run(bench):
    rows = []
    measured = {}
    for share in (0.1, 1):
        id_count = round(100_000 * share * bench.scale)
        for number, layout in enumerate(LAYOUTS):
            folder = bench.extra / f"long-table-{id_count}-{number}"
            if not folder.exists():
                fresh(write, folder, layout, id_count)
            result = medians([measure(folder) for _ in range(bench.rounds)])
            measured[f"{id_count} ids, {layout}"] = result
            cells = {figure: value for figure, value in result.items() if figure != "runs"}
            rows.append({"rows": f"{id_count * DAYS:,}", "order": layout} | cells)
    note = (
        f"Parquet with unique_id, ds and y, and {DAYS} rows for each id. Opening includes the"
        " factory, and the check that times rise. pandas and pyarrow read the table and group it by"
        " id. Memory is the peak above the imports, for seqchunk with a whole shuffled epoch."
    )
    yield table("A long table", note, rows, measured)
