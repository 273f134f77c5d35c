"""Ctrl-C, a fork and the garbage collector come at any moment, and none may cause a hang."""

import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import soundfile

import seqchunk
from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError
from seqchunk.engine import buffers, cache, loads
from tests.helpers import frozen, ramps, write_audio

PATIENCE = 10
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


class Lazy:
    """Like an array in a store. It calls `on_read` before each read."""

    dtype, shape, on_read = np.dtype("f8"), (100,), staticmethod(lambda: None)

    def __getitem__(self, span):
        self.on_read()
        return np.arange(100.0)[span]


def over(array, workers):
    corpus = Corpus.from_arrays({"a": {"x": array}})
    return ChunkIterFactory(corpus, 1, chunk_length=50, num_workers=workers)


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join(PATIENCE)
    return results


def in_a_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(PATIENCE)
    code = child.exitcode
    child.kill()
    child.join()
    return code


def interrupt_at(moment):
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_filename not in (buffers.__file__, cache.__file__, loads.__file__):
            return None
        if event == "line" and next(lines) == moment:
            raise KeyboardInterrupt
        return trace

    return trace


def test_a_factory_works_after_ctrl_c_at_any_line_of_a_load():
    want, tracing = frozen(over(Lazy(), 0).build_iter(0)), sys.gettrace()
    for moment in itertools.count():
        factory = over(Lazy(), 0)
        sys.settrace(interrupt_at(moment))
        try:
            list(factory.build_iter(0)), list(factory.build_iter(1))
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracing)
        assert in_a_thread(lambda factory=factory: frozen(factory.build_iter(0))) == [want]
    assert moment > 30


def test_a_child_forked_in_the_middle_of_a_load_can_use_the_factory():
    array, reading, go_on = Lazy(), threading.Event(), threading.Event()
    array.on_read = lambda: (reading.set(), go_on.wait())
    factory, want = over(array, 2), frozen(over(Lazy(), 0).build_iter(0))
    thread = threading.Thread(target=lambda: list(factory.build_iter(0)))
    thread.start()
    reading.wait()
    array.on_read = lambda: None
    code = in_a_child(lambda: sys.exit(frozen(factory.build_iter(0)) != want))
    go_on.set()
    thread.join()
    assert code == 0


@pytest.mark.parametrize("suffix", ["flac", "mp3", "opus", "wav"])
def test_a_factory_works_after_a_fork_and_ctrl_c_amid_the_cores_decodes(tmp_path, ctrl_c, suffix):
    how = {"format": "OGG", "subtype": "OPUS"} if suffix == "opus" else {}
    soundfile.write(tmp_path / f"0.{suffix}", np.sin(np.arange(16_000) / 5) / 2, 16_000, **how)
    for number in range(1, 16):
        os.link(tmp_path / f"0.{suffix}", tmp_path / f"{number}.{suffix}")
    corpus = Corpus({"x": {"path": tmp_path, "sample_rate": 48_000}})
    settings = {"chunk_length": 2000, "num_cache_chunks": 48, "shuffle": True, "num_workers": 2}
    fresh, factory = (ChunkIterFactory(corpus, 2, **settings) for _ in range(2))

    def first_batches(factory):
        with factory.build_iter(0) as batches:
            return frozen(itertools.islice(batches, 40))

    want = first_batches(fresh)
    with pytest.raises(KeyboardInterrupt), factory.build_iter(1) as batches:
        next(batches)
        assert in_a_child(lambda: sys.exit(first_batches(factory) != want)) == 0
        signal.raise_signal(signal.SIGINT)
    assert first_batches(factory) == want


def fork_in_every_function(folder):
    """Each fork copies the locks that the callers of one function hold."""
    speech, _ = write_audio(folder / "speech", [300, 400])
    noise, _ = write_audio(folder / "noise", [500], "flac")
    data = {"x": speech, "noise": {"path": noise, "role": "random"}}
    settings = {"chunk_length": 200, "shuffle": True, "num_workers": 0}
    settings["augment"] = [{"add": "noise", "to": "x", "snr": 5}]
    package, visited = os.path.dirname(seqchunk.__file__), set()

    def read(corpus):
        return frozen(ChunkIterFactory(corpus, 2, **settings).build_iter(0))

    def fork_at_each_function(frame, event, _):
        code = frame.f_code
        is_named = not code.co_name.startswith("<")
        if is_named and code.co_filename.startswith(package) and code not in visited:
            visited.add(code)
            # The child keeps only the thread that forked, so this one never lets go there.
            codes = in_a_thread(lambda: in_a_child(lambda: sys.exit(read(corpus) != want)))
            assert codes == [0], f"forked in {code}"

    want, corpus = read(Corpus(data)), Corpus(data)
    sys.settrace(fork_at_each_function)
    try:
        assert read(corpus) == want
    finally:
        sys.settrace(None)
    return len(visited)


@pytest.mark.slow
def test_a_child_can_read_whichever_function_another_thread_was_in(tmp_path):
    # In a new process, since one that has run other tests is large and slow to fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert fresh.submit(fork_in_every_function, tmp_path).result() > 100


FIRST_EPOCHS = """
import sys
from pathlib import Path
from seqchunk import ChunkIterFactory, Corpus

noise = {"path": "flac", "role": "random"}
room = noise | {"length": "whole"}
mixing = [{"reverb": "room", "to": "x"}, {"add": "noise", "to": "x", "snr": 5}]
jobs = [(Corpus({"x": folder}), {}) for folder in Path().iterdir()]
jobs += [
    (Corpus({"x": {"path": "wav", "sample_rate": 16000}}), {"crops": 2}),
    (Corpus({"x": "wav", "noise": noise, "room": room}), {"augment": mixing}),
    (Corpus({"x": "wav"}), {"transform": lambda chunk, rng: chunk}),
    (Corpus({"x": "wav"}), {"drop_last": False}),
]
imported = set(sys.modules)
for corpus, more in jobs:
    made = ChunkIterFactory(corpus, 2, None, "900,2000", shuffle=True, num_workers=2, **more)
    assert list(made.build_iter(1))
print(*sorted(set(sys.modules) - imported))
"""


@pytest.mark.slow
def test_a_first_epoch_imports_nothing_for_a_forked_child_to_wait_for(tmp_path):
    samples = np.random.default_rng(0).uniform(-0.3, 0.3, 8000)
    for suffix in ("wav", "flac", "mp3", "ogg", "npy"):
        (tmp_path / suffix).mkdir()
        path = tmp_path / suffix / f"a.{suffix}"
        np.save(path, samples) if suffix == "npy" else soundfile.write(path, samples, 8000)
    command = [sys.executable, "-c", FIRST_EPOCHS]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == ""


@pytest.mark.parametrize("as_corpus", [True, False])
def test_an_iterator_that_was_begun_before_a_fork_is_refused_in_the_child(as_corpus):
    dataset = ramps([400_000] * 8)
    dataset = Corpus.from_arrays(dataset) if as_corpus else dataset
    factory = ChunkIterFactory(dataset, 8, None, 40_000, 0.1, 16, num_workers=1, memory=0)

    def go_on():
        with pytest.raises(DataError, match="forked"):
            sum(1 for _ in batches)

    with factory.build_iter(0) as batches:
        next(batches)
        assert in_a_child(go_on) == 0
        assert sum(1 for _ in batches) > 80


def test_worker_processes_are_refused_inside_a_daemonic_process():
    def load():
        with pytest.raises(ConfigError, match="num_workers: 0"):
            next(ChunkIterFactory(ramps([20]), 1, None, 10, num_workers=1).build_iter(0))

    assert in_a_child(load) == 0


class Collecting:
    """Runs the garbage collector in a worker, once the iterator has been dropped."""

    def __init__(self):
        self.dropped, self.collected = threading.Event(), threading.Event()

    def __len__(self):
        return 1000

    def __getitem__(self, key):
        if key == 50:
            self.dropped.wait()
            gc.collect()
            self.collected.set()
        return {"x": np.ones(1000)}


def test_the_garbage_collector_may_end_an_epoch_from_a_worker():
    def drop():
        dataset, errors = Collecting(), []
        sys.unraisablehook = errors.append
        gc.disable()
        chosen = {"num_workers": 2, "executor": "thread", "transform": lambda chunk, _: chunk}
        cycle = [ChunkIterFactory(dataset, 2, None, 1000, 1, 8, **chosen).build_iter(0)]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        dataset.dropped.set()
        dataset.collected.wait()
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        assert not errors

    assert in_a_child(drop) == 0


def test_a_read_that_never_ends_does_not_hold_up_the_end_of_an_epoch():
    stuck, go_on = Lazy(), threading.Event()
    stuck.on_read = go_on.wait
    corpus = Corpus.from_arrays({"a": {"x": np.ones(2000)}, "b": {"x": stuck}})
    batches = ChunkIterFactory(corpus, 1, None, 100, 1, num_workers=2).build_iter(0)
    try:
        next(batches)
        assert in_a_thread(batches.close) == [None]
    finally:
        go_on.set()
