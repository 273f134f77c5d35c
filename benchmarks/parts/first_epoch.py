"""A first epoch over short compressed files, beside threads that only decode them."""

from collections import defaultdict
from functools import partial

import numpy as np

from benchmarks import limits, loaders
from benchmarks.extras import RATE, first_sequences
from benchmarks.loaders import LABELS
from benchmarks.processes import fresh
from benchmarks.speech import Clips, corpus_of
from benchmarks.tables import table, text, verdict
from benchmarks.targets import PER_CENT_WAITING_FOR_DECODES, TIMES_DECODING
from benchmarks.timing import epoch, forget_packets, holds, race, ready, waiting

# They are stored as LibriSpeech, Common Voice and MLS are.
CORPORA = {
    "FLAC": Clips("flac", 1600, (4, 16)),
    "MP3, 48 to 16 kHz": Clips("mp3", 640, (4, 16), rate=48000, bit_rate="64k"),
    "Opus": Clips("opus", 256, (4, 16), bit_rate="32k"),
}
SETTINGS = {
    "chunk_length": 2 * RATE,
    "batch_size": 32,
    "chunk_shift_ratio": 1,
    "tail": "pad",
    "drop_last": False,
    "num_cache_chunks": 256,
    "shuffle": True,
}
# Opus decoders differ by up to 8% on speech, and a shift of one sample gives 20 to 50%.
MOST_DIFFERENCE = 0.15
# A peer delivers evenly, so this many seconds tell how long it is waited for.
PATIENCE = 3


def data(bench, clips):
    return corpus_of(bench, "short", clips, {"sample_rate": RATE}, SETTINGS)


def sums_by_id(name, workload, workers=None, **options):
    """Adds up the chunks of each file, which gives the same result in any order."""
    sums = defaultdict(float)
    for ids, batch in loaders.make(name, workload, workers, **options)(1):
        for key, chunk in zip(ids, batch["speech"].numpy(), strict=True):
            sums[key] += chunk
    return sums


def check_audio(name, workload, workers, **options):
    theirs = sums_by_id(name, workload, workers, **options)
    for key, ours in sums_by_id("seqchunk", workload).items():
        difference = np.linalg.norm(theirs[key] - ours) / np.linalg.norm(ours)
        if not difference <= MOST_DIFFERENCE:
            path = workload.table()[key]
            raise ValueError(f"{name} and seqchunk differ by {difference:.0%} on {path}")


def entries_for(bench, workload):
    entries = {
        "decode": [partial(limits.decode, workload)],
        "seqchunk": [partial(epoch, "seqchunk", workload, before=forget_packets)],
    }
    # The work is all computing, so a single worker would leave a core idle.
    counts = [count for count in bench.workers if count > 1] or bench.workers
    for name in bench.decoders:
        entries[name] = [partial(epoch, name, workload, count) for count in counts]
    if "spdl" in entries:
        entries["spdl"] += [partial(call, in_threads=True) for call in entries["spdl"]]
    return entries


def waiting_for(name, workload, workers, step_seconds):
    build_iter = ready(name, workload, workers, 1)
    forget_packets()
    patience = float("inf") if name == "seqchunk" else PATIENCE
    return waiting(build_iter(1), partial(holds, step_seconds), patience)


def waiting_shares(bench, workload, results):
    """The step takes one core, and leaves the others twice the time that decoding needs."""
    cpu_seconds = limits.CORES * results["decode"]["seconds"]
    step_seconds = 2 * cpu_seconds / max(limits.CORES - 1, 1) / results["seqchunk"]["steps"]
    shares = {}
    for name in "seqchunk", *bench.decoders:
        workers = results[name]["workers"]
        shares[LABELS[name]] = fresh(waiting_for, name, workload, workers, step_seconds)
    return 1000 * step_seconds, shares


def speed_cells(title, results):
    decoding = results["decode"]["seconds"]
    ratio = decoding / results["seqchunk"]["seconds"]
    cells = {"decoding, s": decoding, "epoch, s": results["seqchunk"]["seconds"], "seqchunk": ratio}
    cells["target"] = verdict(f"{TIMES_DECODING[title]}x", ratio >= TIMES_DECODING[title])
    for name, result in results.items():
        if name not in ("decode", "seqchunk"):
            kind = "threads" if result["options"].get("in_threads") else "processes"
            peers_ratio = text(decoding / result["seconds"])
            cells[LABELS[name]] = f"{peers_ratio} ({result['workers']} {kind})"
    return cells


def run(bench):
    measured, speed, waits = {}, [], []
    for title, clips in CORPORA.items():
        workload = data(bench, clips)
        results = measured[title] = race(entries_for(bench, workload), bench.rounds)
        originals = first_sequences(bench.extra, workload, clips.different)
        for name in bench.decoders:
            best = results[name]
            fresh(check_audio, name, originals, best["workers"], **best["options"])
        speed.append({"files": title} | speed_cells(title, results))
        step, shares = waiting_shares(bench, workload, results)
        is_met = shares["seqchunk"] <= PER_CENT_WAITING_FOR_DECODES
        target = verdict(f"{PER_CENT_WAITING_FOR_DECODES}%", is_met)
        waits.append({"files": title, "step, ms": step, **shares, "target": target})
    note = (
        f"Times the speed of {limits.CORES} threads that only decode and resample each file, with"
        " soundfile and soxr. Files of 4 to 16 s are cut into shuffled batches of 32 chunks of 2 s."
    )
    yield table("First epoch over short compressed files", note, speed, measured)
    note = (
        "Per cent of the time outside a step that holds the GIL, and that leaves the other cores"
        " twice the time that decoding needs. Each runs once: seqchunk for a whole first epoch,"
        f" and a peer for {PATIENCE} s, in processes."
    )
    yield table("Waiting for decodes", note, waits)
