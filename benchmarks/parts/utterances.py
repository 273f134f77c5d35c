"""A first epoch from FLAC files and `*.trans.txt` to padded batches with their text."""

import gc
import zlib
from functools import partial
from time import perf_counter

from benchmarks.extras import RATE
from benchmarks.tables import rate_cell, table
from benchmarks.timing import forget_packets, race
from benchmarks.utterances import LIMIT_SECONDS, flac_chapters
from seqchunk import from_recipe

FILES = 1600
# Lhotse needs more utterances than buckets.
FEWEST_FILES = 64
PEERS = {"Lhotse": {}, "Lhotse, plain padding": {"plain": True}}


def ours(workload, workers):
    factory = from_recipe(workload.recipe, drop_last=False)

    def build_iter(epoch):
        return ((batch["speech_lengths"], batch["text"]) for _, batch in factory.build_iter(epoch))

    return build_iter


def first_epoch(make, workload, workers=None, **options):
    """The rate is in seconds of speech a second, so padding earns nothing."""
    next(make(workload, 0, **options)(0))  # Lazy imports are paid for here.
    build_iter = make(workload, workers, **options)
    forget_packets()
    gc.collect()
    utterances = []
    start = perf_counter()
    for lengths, texts in build_iter(1):
        utterances += zip(lengths.tolist(), texts, strict=True)
    seconds = perf_counter() - start
    return {
        "rate": sum(length for length, _ in utterances) / RATE / seconds,
        "seconds": seconds,
        "workers": workers,
        "whole": True,
        "checksum": zlib.crc32(repr(sorted(utterances)).encode()),
    }


def run(bench):
    count = max(round(FILES * bench.scale), FEWEST_FILES)
    workload = flac_chapters(bench, count)
    entries = {"seqchunk": [partial(first_epoch, ours, workload)]}
    if "lhotse" in bench.peers:
        from benchmarks.loaders.bucketing import make

        for name, options in PEERS.items():
            theirs = partial(first_epoch, make, workload, **options)
            entries[name] = [partial(theirs, workers) for workers in bench.workers]
    results = race(entries, bench.rounds)
    rows = []
    for name, result in results.items():
        if result["checksum"] != results["seqchunk"]["checksum"]:
            raise ValueError(f"{name} and seqchunk give different lengths or texts")
        row = {"loader": name, "speech, s a second": rate_cell(result)}
        row["epoch, s"] = result["seconds"]
        if name != "seqchunk":
            row["seqchunk, times that"] = results["seqchunk"]["rate"] / result["rate"]
        rows.append(row)
    note = (
        f"A whole first epoch of {count:,} files, in batches of {LIMIT_SECONDS} s, so each file is"
        " decoded once. Lhotse runs `K2SpeechRecognitionDataset` with `AudioSamples` and 30"
        " buckets. With plain padding, `pad_sequence` replaces that dataset. The best worker count"
        " is in brackets."
    )
    yield table("From FLAC and text to padded batches", note, rows, results)
