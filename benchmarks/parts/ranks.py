"""How much more FLAC eight ranks decode between them than one does."""

from unittest.mock import patch

from soundfile import SoundFile

from benchmarks import loaders
from benchmarks.loaders.spans import lengths_of
from benchmarks.processes import fresh
from benchmarks.tables import table, verdict

TARGET = 2.2


def decoded_frames(workload, rank, world_size):
    counts = []  # appending is safe across threads

    def counting(method, frames):
        original = getattr(SoundFile, method)

        def counted(*args, **kwargs):
            result = original(*args, **kwargs)
            counts.append(frames(result))
            return result

        return patch.object(SoundFile, method, counted)

    size = workload.settings["batch_size"] // world_size
    with counting("read", len), counting("buffer_read_into", int):
        settings = {"batch_size": size, "rank": rank, "world_size": world_size}
        for _ in loaders.make("seqchunk", workload, **settings)(1):
            pass
    return sum(counts)


def run(bench):
    workload = bench.workload("speaker")
    one, eight = (
        sum(fresh(decoded_frames, workload, rank, world_size) for rank in range(world_size))
        for world_size in (1, 8)
    )
    row = {
        "corpus": lengths_of(workload).sum() / 1e6,
        "1 rank": one / 1e6,
        "8 ranks": eight / 1e6,
        "ratio": eight / one,
        "target": verdict(f"{TARGET}x at most", eight <= TARGET * one),
    }
    note = "Millions of frames decoded in an epoch of `speaker`, at the same global batch size."
    yield table("Decoding on eight ranks", note, [row])
