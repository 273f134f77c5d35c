"""One module for each part. Its `run(bench)` yields tables."""

PARTS = [
    "throughput",
    "first_epoch",
    "reuse",
    "training",
    "per_sample",
    "drop_in",
    "ranks",
    "million",
    "long",
    "leaks",
    "cold",
    "scan",
    "latency",
    "compressed",
    "mixing",
    "indexed",
    "shards",
    "remote",
    "weights",
]
