"""Who does the work: which core, which threads, how many, and into what memory."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import soundfile
import torch

from seqchunk import ChunkIterFactory, Corpus
from seqchunk.core import fill
from tests.helpers import frozen, ramps, write_audio

needs_core = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")


@needs_core
@pytest.mark.parametrize("channel", [None, "mean", [2, 0]])
@pytest.mark.parametrize("length", [50, 3000])
def test_both_cores_give_the_same_epoch(tmp_path, monkeypatch, channel, length):
    rng = np.random.default_rng(0)
    kinds = ["PCM_16.wav", "PCM_24.wav", "ULAW.wav", "FLOAT.wav", "PCM_16.aiff", "PCM_24.flac"]
    for number, kind in enumerate(kinds):
        samples = rng.uniform(-1, 1, (length * (number + 1) - 7, 3))
        soundfile.write(tmp_path / f"{number}{kind}", samples, 8000, kind.partition(".")[0])

    def epoch():
        corpus = Corpus({"x": {"path": tmp_path, "channel": channel, "pad_value": -2}})
        chosen = {"short": "repeat", "tail": "pad", "shuffle": True}
        return frozen(ChunkIterFactory(corpus, 4, None, length, **chosen).build_iter(1))

    want = epoch()
    monkeypatch.setattr(fill, "compiled", None)
    assert epoch() == want
    assert len(want) > 5


WITHOUT_THE_CORE = """
import sys
sys.modules["seqchunk.core._compiled"] = None
from seqchunk.cli import main
main(["demo", "--keep", "demo"]), main(["run", "demo/recipe.yaml"])
"""


@pytest.mark.slow
def test_without_the_core_it_runs_and_warns_once(tmp_path):
    command = [sys.executable, "-c", WITHOUT_THE_CORE]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count("compiled core was not built") == 1
    assert done.stdout.count("core: numpy") == 2


@needs_core
def test_raw_files_need_no_python_thread(tmp_path):
    corpus = Corpus({"x": write_audio(tmp_path, [400_000] * 8)[0]})
    before = set(threading.enumerate())
    for _ in ChunkIterFactory(corpus, 32, None, 40_000, 0.1, num_workers=2).build_iter(0):
        assert set(threading.enumerate()) == before


class Distant:
    """Like an array on slow storage. It notes the threads that read it."""

    dtype, shape = np.dtype("f4"), (10**8,)

    def __init__(self):
        self.readers = set()

    def __getitem__(self, span):
        self.readers.add(threading.current_thread())
        time.sleep(0.005 if self.is_slow() else 0)
        return np.zeros(span.stop - span.start, np.float32)

    def is_slow(self):
        return len(self.readers) < 16


def test_reads_in_flight_follow_the_wait_unless_their_number_is_given():
    def readers(steps, **chosen):
        corpus = Corpus.from_arrays({"a": {"x": (array := Distant())}})
        factory = ChunkIterFactory(corpus, 8, None, 20_000, crops=8 * steps, memory=0, **chosen)
        for _ in factory.build_iter(0):
            if not array.is_slow():
                break
        return len(array.readers)

    assert readers(500) >= 16
    assert readers(5, num_workers=2) == 2


def test_a_released_batch_gives_its_memory_to_a_later_one():
    factory = ChunkIterFactory(Corpus.from_arrays(ramps([10**6] * 8)), 8, None, 10**5, 0.1)
    addresses = [batch["x"].data_ptr() for _, batch in factory.build_iter(0)]
    assert len(set(addresses)) <= 4 + 3 < len(addresses) // 10


@pytest.mark.parametrize("workers", [0, 2])
def test_the_next_epoch_takes_released_memory_and_none_that_is_held(workers):
    narrow = np.arange(10**5, dtype=np.float32)
    wide = np.stack([narrow] * 3, axis=1)
    corpus = Corpus.from_arrays({f"s{n}": {"x": narrow + n, "y": wide - n} for n in range(8)})
    factory = ChunkIterFactory(corpus, 8, None, 10**4, shuffle=True, num_workers=workers)
    batches = [batch for _, batch in factory.build_iter(0)]
    released = {tensor.data_ptr() for batch in batches[1::2] for tensor in batch.values()}
    held = [tensor for batch in batches[::2] for tensor in batch.values()]
    copies = [tensor.clone() for tensor in held]
    del batches
    # The allocator would give these the released memory, if it had gone back to it.
    others = [np.empty(tensor.nbytes + 64, np.uint8) for tensor in held * 4]
    later = [tensor for _, batch in factory.build_iter(1) for tensor in batch.values()]
    assert released <= {tensor.data_ptr() for tensor in later}
    assert not any(np.shares_memory(x.numpy(), other) for x in later for other in others)
    assert all(map(torch.equal, held, copies))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_pinned_batches_survive_copies_that_are_still_under_way():
    corpus = Corpus.from_arrays(ramps([10**6] * 8))
    chosen = {"chunk_length": 10**5, "emit_starts": True}
    want = frozen(ChunkIterFactory(corpus, 8, **chosen).build_iter(0))
    copies = []
    for ids, batch in ChunkIterFactory(corpus, 8, pin_memory=True, **chosen).build_iter(0):
        assert all(tensor.is_pinned() for tensor in batch.values())
        copies.append((ids, {key: x.to("cuda", non_blocking=True) for key, x in batch.items()}))
    assert (
        frozen((ids, {key: x.cpu() for key, x in batch.items()}) for ids, batch in copies) == want
    )


def test_with_pin_memory_the_core_fills_the_tensors_that_torch_pinned(monkeypatch):
    """Without a GPU torch cannot pin, so this stands in for its allocator."""
    corpus, pinned, empty = Corpus.from_arrays(ramps([100] * 8)), [], torch.empty
    want = frozen(ChunkIterFactory(corpus, 8, None, 10).build_iter(0))

    def allocate(*given, pin_memory, **options):
        pinned.append(empty(*given, **options))
        return pinned[-1]

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)
    with torch.device("meta"):  # which, as the default device, must get no batch
        epoch = list(ChunkIterFactory(corpus, 8, None, 10, pin_memory=True).build_iter(0))
    assert frozen(epoch) == want
    for (_, batch), tensor in zip(epoch, pinned, strict=True):
        assert batch["x"].untyped_storage() is tensor.untyped_storage()
