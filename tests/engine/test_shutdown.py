import gc
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest

from seqchunk import ChunkIterFactory, Corpus, DataError
from tests.helpers import ramps, write_audio


def leftovers():
    process = psutil.Process()
    # The helpers of earlier tests' requests have a longer name, and end by themselves at any time.
    ours = [thread for thread in threading.enumerate() if thread.name == "seqchunk"]
    return ours, {child.pid for child in process.children()}, process.num_fds()


def unchanged(chunk, rng):
    return chunk


@pytest.fixture(params=["threads", "processes", "plain"])
def factory(request, tmp_path):
    chosen = {"batch_size": 2, "chunk_length": 5000, "num_workers": 2, "num_cache_chunks": 8}
    if request.param == "plain":
        return ChunkIterFactory(ramps([40_000] * 40), **chosen)
    if request.param == "processes":
        chosen |= {"executor": "process", "transform": unchanged}
    return ChunkIterFactory(
        Corpus({"x": write_audio(tmp_path, [40_000] * 40, "flac")[0]}), **chosen
    )


def test_every_way_out_of_an_epoch_leaves_nothing_behind(factory):
    gc.collect()
    gc.disable()
    try:
        before = leftovers()
        for _ in factory.build_iter(0):
            assert leftovers() != before
            break
        assert leftovers() == before
        with factory.build_iter(0) as batches:
            next(batches)
        assert (leftovers(), list(batches)) == (before, [])
        batches = factory.build_iter(0)
        assert len(list(batches)) > 100
        assert leftovers() == before
    finally:
        gc.enable()


class FailsLate:
    def __len__(self):
        return 100

    def __getitem__(self, key):
        return {"x": np.ones(100) * {}[key] if key == 70 else np.ones(100)}


def test_an_error_leaves_nothing_behind():
    before = leftovers()
    batches = ChunkIterFactory(FailsLate(), 2, None, 10, num_cache_chunks=8).build_iter(0)
    with pytest.raises(DataError, match=r"dataset\[70\]"):
        list(batches)
    assert leftovers() == before


SCRIPT = """
import multiprocessing, sys, time
import numpy as np
import seqchunk

class Slow:
    def __len__(self):
        return 10**6

    def __getitem__(self, key):
        time.sleep(1000 * (key > 100))
        return {"x": np.random.rand(100)}

def noisy(chunk, rng):
    return {"x": chunk["x"] + rng.random()}

def first(workers):
    options = dict(num_cache_chunks=8, num_workers=workers, transform=noisy)
    batches = seqchunk.ChunkIterFactory(Slow(), 2, None, 10, **options).build_iter(0)
    return batches, next(batches)[1]["x"]

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    batches, x = first(1)
    print(bool((x == first(0)[1]).all()), flush=True)
    if sys.stdin.readline() == "go on\\n":
        print("waiting", flush=True)
        list(batches)
"""


@pytest.mark.parametrize(
    ("method", "ending"),
    [("spawn", None), ("fork", None), ("fork", signal.SIGINT), ("fork", signal.SIGKILL)],
)
@pytest.mark.slow
def test_no_worker_outlives_the_program_even_one_that_is_stuck(tmp_path, ctrl_c, method, ending):
    script = tmp_path / "train.py"
    script.write_text(SCRIPT)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, script, method], text=True, **pipes) as program:
        workers = []
        try:
            assert program.stdout.readline() == "True\n"
            workers = psutil.Process(program.pid).children()
            assert len(workers) >= 2
            print("go on" if ending else "stop", file=program.stdin, flush=True)
            if ending:
                program.stdout.readline()
                with pytest.raises(subprocess.TimeoutExpired):
                    program.wait(0.5)
                program.send_signal(ending)
            # The pipes close only when the last worker has gone too.
            errors = program.communicate(timeout=60)[1]
            assert program.returncode == -(ending or 0)
            assert errors.count("Traceback") == (ending == signal.SIGINT)
        finally:
            program.kill()
            for worker in workers:
                if worker.is_running():
                    worker.kill()
