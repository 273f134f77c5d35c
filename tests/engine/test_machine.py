"""The number of workers suits the cores that this rank really gets."""

import itertools
import math
import os
import subprocess
import threading

import numpy as np
import psutil
import pytest
import soundfile

from seqchunk import ChunkIterFactory, Corpus
from seqchunk._util import cgroups, cores
from seqchunk.engine import waits
from tests.storage.server import serving

needs_affinity = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
V1 = "cpu,cpuacct"


@pytest.mark.parametrize(
    ("memberships", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/job/step", {"job/cpu.max": "2000 1000", "job/step/cpu.max": "3000 1000"}, 2),
        ("0::/job", {"other/cpu.max": "1000 1000"}, math.inf),
        (
            f"5:memory:/a\n3:{V1}:/docker/b\n0::/",
            {f"{V1}/cpu.cfs_quota_us": "50000", f"{V1}/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, memberships, files, quota):
    for name, text in {"memberships": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert cgroups.cpu_quota(tmp_path, tmp_path / "memberships") == quota


@pytest.mark.parametrize(
    "environment",
    [
        {"LOCAL_WORLD_SIZE": "1024"},
        {"SLURM_STEP_TASKS_PER_NODE": "1024(x2),1023"},
        {"OMPI_COMM_WORLD_LOCAL_SIZE": "1024"},
    ],
)
def test_the_ranks_of_a_machine_share_its_cores(monkeypatch, environment):
    alone = cores.cores_of_this_rank()
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "16")  # a batch script that starts one process
    assert cores.cores_of_this_rank() == alone
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert math.ceil(alone / 2) <= cores.cores_of_this_rank() <= alone
    monkeypatch.delenv("LOCAL_WORLD_SIZE")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cores.cores_of_this_rank() == 1
    dataset = [{"x": np.ones(4)}] * 64
    factory = ChunkIterFactory(dataset, 2, None, 4, num_cache_chunks=2)
    before = set(psutil.Process().children())
    with factory.build_iter(0) as batches:
        next(batches)
        assert len(set(psutil.Process().children()) - before) == 1


@needs_affinity
@pytest.mark.parametrize("suffix", ["flac", "wav"])
def test_a_core_that_another_process_keeps_busy_is_not_slow_storage(tmp_path, suffix):
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, 200_000)
    soundfile.write(tmp_path / f"0.{suffix}", noise, 16000)
    for number in range(1, 80):
        os.link(tmp_path / f"0.{suffix}", tmp_path / f"{number}.{suffix}")
    corpus = Corpus({"x": str(tmp_path)})
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    rival = subprocess.Popen(["sh", "-c", "while :; do :; done"])
    try:
        shift = 0.5 if suffix == "flac" else 0.02
        factory = ChunkIterFactory(corpus, 16, None, 50_000, shift, shuffle=True, memory=0)
        before = psutil.Process().num_threads()
        most = max(psutil.Process().num_threads() for _ in factory.build_iter(0))
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, allowed)
    # There is one worker, one loader and one thread of the core. Two doublings are let pass.
    assert most - before <= 1 + 2 * 4


def test_a_slow_server_gets_more_readers_on_a_busy_machine(tmp_path, monkeypatch):
    pytest.importorskip("obstore")
    looks = itertools.count()
    monkeypatch.setattr(waits, "seconds_without_a_core", lambda: {"1": 100.0 * next(looks)})
    for number in range(32):
        soundfile.write(tmp_path / f"{number}.wav", np.zeros(20_000), 16000)
    with serving(tmp_path) as server:
        factory = ChunkIterFactory(Corpus({"x": server.url + "/{0..31}.wav"}), 8, None, 20_000)
        server.latency = 0.1
        before = set(threading.enumerate())
        with factory.build_iter(0) as batches:
            next(batches)
            names = [thread.name for thread in set(threading.enumerate()) - before]
    assert names.count("seqchunk") > 8
