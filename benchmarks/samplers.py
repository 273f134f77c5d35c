"""Read speed and mixing of the samplers and readers, and the cost of their orders.

    python -m benchmarks.samplers [--quick] [--json]

The contenders take turns, and a ratio is the median of the ratios within each round, so that a
busy spell hurts both sides alike.

Exits with 1 if QuasiShuffler reads below 80% of the sequential speed, or if an item at ten
million costs over three times what it costs at one million (a quadratic order would cost ten).
"""

import argparse
import json
import sys
import tempfile
import time
from collections import deque
from itertools import islice
from pathlib import Path
from statistics import median

import h5py
import numpy as np
import zarr

from seqchunk.readers import QuasiShuffler, Shuffler
from seqchunk.samplers import BalancedRandomBatchSampler, ChunkDataset, SequenceInChunkSampler

# Rows, float32 values in a row, and rows in a storage chunk. A store holds 32 times the cache.
SHAPES = [(2**15, 1024, 256), (2**19, 64, 4096)]
CACHE = 4 * 2**20
BATCH = 64
SPEED_TARGET = 0.8
GROWTH_LIMIT = 3


def make_stores(folder, shape, chunk):
    rows = np.random.default_rng(0).standard_normal(shape, np.float32).round(2)
    chunks = (chunk, shape[1])
    with h5py.File(folder / "rows.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=chunks, compression="gzip")
    path = str(folder / "rows.zarr")
    zarr.open(path, mode="w", shape=shape, chunks=chunks, dtype="f4")[:] = rows
    return {
        "HDF5": h5py.File(folder / "rows.h5", rdcc_nbytes=CACHE)["x"],
        "zarr": zarr.open(path, mode="r"),
    }


def sequential(data, chunk):
    """The fastest plain loop, with no code of ours in it."""
    for start in range(0, data.shape[0], chunk):
        yield from data[start : start + chunk]


def runs(data, chunk):
    """As a Dataset that keeps the last chunk it decoded."""
    home, rows = None, None
    for index in SequenceInChunkSampler(data, 8, chunk):
        if index // chunk != home:
            home = index // chunk
            rows = data[home * chunk : (home + 1) * chunk]
        yield rows[index % chunk]


def queries(data, chunk):
    for home, rows in ChunkDataset([chunk] * (data.shape[0] // chunk)).get_sampler(BATCH):
        yield from data[home * chunk : (home + 1) * chunk][rows]


ORDERS = {
    "sequential": sequential,
    "full shuffle": lambda data, chunk: Shuffler(data),
    "QuasiShuffler, 1% buffer": lambda data, chunk: QuasiShuffler(data, 0.01, chunk),
    "QuasiShuffler, 10% buffer": lambda data, chunk: QuasiShuffler(data, 0.1, chunk),
    "SequenceInChunkSampler": runs,
    "ChunkDataset": queries,
}
# These decode a chunk for each row or batch, so their first rows are enough.
SAMPLED = {"full shuffle": 50, "ChunkDataset": 50 * BATCH}


def seconds(make, *args, limit=None):
    """Building the order is timed too."""
    start = time.perf_counter()
    deque(islice(make(*args), limit), maxlen=0)
    return time.perf_counter() - start


def mixing(order, chunk):
    """Storage chunks in a batch, and how well an item's place in the store predicts its turn."""
    chunks = np.mean([len(set(batch)) for batch in order.reshape(-1, BATCH) // chunk])
    return float(chunks), abs(float(np.corrcoef(order, np.arange(len(order)))[0, 1]))


def measure_reads(count, width, chunk, repeats):
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for store, data in make_stores(Path(folder), (count, width), chunk).items():
            speeds = {name: [] for name in ORDERS}
            for _ in range(repeats):
                for name, read in ORDERS.items():
                    rows = SAMPLED.get(name, count)
                    speeds[name].append(rows / seconds(read, data, chunk, limit=rows))
            for name, read in ORDERS.items():
                order = np.fromiter(read(np.arange(count), chunk), np.int64)
                chunks, correlation = mixing(order, chunk)
                results.append(
                    {
                        "store": f"{store}, {count:,} rows of {width * 4} B",
                        "order": name,
                        "rows_per_s": median(speeds[name]),
                        "of_sequential": median(np.divide(speeds[name], speeds["sequential"])),
                        "chunks_in_batch": chunks,
                        "correlation": correlation,
                    }
                )
    return results


def labels(count):
    return np.arange(count) % 100 // 30


EPOCHS = {
    "SequenceInChunkSampler": lambda n: SequenceInChunkSampler(range(n)),
    "ChunkDataset": lambda n: ChunkDataset([1000] * (n // 1000)).get_sampler(BATCH),
    "BalancedRandomBatchSampler": lambda n: BalancedRandomBatchSampler(labels(n), BATCH),
    "BalancedRandomBatchSampler, oversample": lambda n: BalancedRandomBatchSampler(
        labels(n), BATCH, oversample=True
    ),
    "Shuffler": lambda n: Shuffler(range(n)),
    "QuasiShuffler": lambda n: QuasiShuffler(range(n)),
}


def measure_cost(count, repeats):
    results = []
    for name, make in EPOCHS.items():
        rounds = [[seconds(make, n) for n in (count // 10, count)] for _ in range(repeats)]
        small, large = np.transpose(rounds)
        growth = median(large / small) / 10
        results.append(
            {"order": name, "tenth_s": median(small), "whole_s": median(large), "growth": growth}
        )
    return results


def print_tables(report):
    print("Compressed chunks of 1 MiB: gzip in HDF5, the default codec in zarr.\n")
    print(f"| store | order | rows/s | of sequential | chunks in {BATCH} rows | correlation |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for row in report["reads"]:
        print(
            "| {store} | {order} | {rows_per_s:,.0f} | {of_sequential:.1%} "
            "| {chunks_in_batch:.1f} | {correlation:.2f} |".format(**row)
        )
    items = report["items"]
    print(f"\n| epoch, without reading | {items // 10:,} items | {items:,} items | cost an item |")
    print("| --- | ---: | ---: | ---: |")
    for row in report["cost"]:
        print("| {order} | {tenth_s:.2f} s | {whole_s:.2f} s | {growth:.2f}x |".format(**row))
    for miss in report["missed"]:
        print(f"\nMissed: {miss}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument("--quick", action="store_true", help="small sizes, and no verdict")
    args = parser.parse_args()
    shrink, items, repeats = (8, 10**5, 1) if args.quick else (1, 10**7, 7)
    reads = [
        result
        for rows, width, chunk in SHAPES
        for result in measure_reads(rows // shrink, width, chunk, repeats)
    ]
    cost = measure_cost(items, min(repeats, 3))
    missed = [
        f"{row['order']} on {row['store']} is below {SPEED_TARGET:.0%} of the sequential speed"
        for row in reads
        if row["order"].startswith("Quasi") and row["of_sequential"] < SPEED_TARGET
    ]
    missed += [f"{row['order']} is not linear" for row in cost if row["growth"] > GROWTH_LIMIT]
    missed = [] if args.quick else missed
    report = {"items": items, "reads": reads, "cost": cost, "missed": missed}
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        print_tables(report)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
