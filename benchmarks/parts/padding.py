"""How well whole utterances fill a limit, beside Lhotse's buckets. Nothing here is timed."""

import numpy as np

from benchmarks.tables import table
from benchmarks.utterances import LIMIT_SECONDS, draw_lengths
from seqchunk import ChunkIterFactory, Corpus

UTTERANCES = 20_000
RANKS = (1, 8)
BUCKETS = (10, 30)
# Only lengths matter here, so frames of 5 ms stand in for samples.
FRAME_RATE = 200
LIMIT = LIMIT_SECONDS * FRAME_RATE


def our_batches(lengths, rank, ranks):
    """Yields the lengths in each batch, and the width to which it was padded."""
    silence = np.zeros(max(lengths), np.float32)
    arrays = {number: {"speech": silence[:length]} for number, length in enumerate(lengths)}
    corpus = Corpus.from_arrays(arrays)
    settings = {"chunk_length": "whole", "batch_frames": LIMIT, "shuffle": True}
    factory = ChunkIterFactory(corpus, rank=rank, world_size=ranks, **settings)
    for _, batch in factory.build_iter(1):
        yield batch["speech_lengths"].tolist(), batch["speech"].shape[1]


def lhotse_batches(lengths, rank, ranks, buckets):
    from benchmarks.loaders.bucketing import bucketed_seconds

    seconds = [length / FRAME_RATE for length in lengths]
    for batch in bucketed_seconds(seconds, num_buckets=buckets, rank=rank, world_size=ranks):
        frames = [round(duration * FRAME_RATE) for duration in batch]
        yield frames, max(frames)


def figures(batches_by_rank, utterances):
    """Each array here has a line for each rank, and a column for each step."""
    epochs = [list(batches) for batches in batches_by_rank]
    real = np.array([[sum(lengths) for lengths, _ in epoch] for epoch in epochs])
    rows = np.array([[len(lengths) for lengths, _ in epoch] for epoch in epochs])
    widths = np.array([[width for _, width in epoch] for epoch in epochs])
    padded = rows * widths
    is_alike = ((rows == rows[0]) & (widths == widths[0])).all(axis=0)
    return {
        "padding, %": float(100 * (1 - real.sum() / padded.sum())),
        "limit used, %": float(100 * padded.mean() / LIMIT),
        "without padding, %": float(100 * real.mean() / LIMIT),
        "batches over the limit, %": float(100 * (padded > LIMIT).mean()),
        "largest batch, s": float(padded.max() / FRAME_RATE),
        "steps with unlike shapes, %": float(100 * (~is_alike).mean()),
        "waiting for the largest, %": float(100 * (1 - padded.mean() / padded.max(axis=0).mean())),
        "left out": utterances - int(rows.sum()),
    }


def run(bench):
    count = round(UTTERANCES * bench.scale)
    lengths = draw_lengths(np.random.default_rng(0), count, FRAME_RATE)
    rows = []
    for ranks in RANKS:
        samplers = {"seqchunk": [our_batches(lengths, rank, ranks) for rank in range(ranks)]}
        if "lhotse" in bench.peers:
            for buckets in BUCKETS:
                epochs = [lhotse_batches(lengths, rank, ranks, buckets) for rank in range(ranks)]
                samplers[f"Lhotse, {buckets} buckets"] = epochs
        for name, epochs in samplers.items():
            rows.append({"ranks": ranks, "sampler": name} | figures(epochs, count))
    note = (
        f"One epoch of {count:,} lengths like LibriSpeech's, with a limit of {LIMIT_SECONDS} s. A"
        " batch's size includes its padding. Waiting is how far a rank's batch falls short of the"
        " step's largest. Lhotse's is `DynamicBucketingSampler`. Both drop what fills no batch."
    )
    yield table("Padding of whole utterances", note, rows)
