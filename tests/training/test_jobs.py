"""Real training: two gloo ranks under torchrun, and the same on one process."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.training.data import write_audio
from tests.training.job import SAVED_AT, checkpoints, resume_points, scenarios
from tests.training.trainers import EPOCHS, UNEVEN, chunks, factory_for

TIMEOUT = 600
VALIDATION = {"shuffle": False, "drop_last": False, "chunk_length": 64}
# The ranks meet through files, so gloo's sockets on 127.0.0.1 are the only ones.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
TORCHRUN += ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    "OMP_NUM_THREADS": "1",
}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:::lightning")]


def launch(folder, name, kill_when=lambda: False):
    """Gives the exit code and the output. No process outlives it."""
    command = [*TORCHRUN, f"--rdzv-endpoint={folder / name}.store", f"--log-dir={folder / name}"]
    command += ["-m", "tests.training.job", str(folder), name]
    log, deadline = folder / f"{name}.log", time.monotonic() + TIMEOUT
    with log.open("w") as output:
        root, environment = Path(__file__).parents[2], os.environ | ENVIRONMENT
        job = subprocess.Popen(command, cwd=root, env=environment, stdout=output, stderr=output)
    try:
        while job.poll() is None and not kill_when() and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        if job.poll() is None:
            # torchrun gives each rank a session of its own, so a group kill would miss them.
            for rank in psutil.Process(job.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    rank.kill()
            job.kill()
    return job.wait(), log.read_text(errors="replace")[-6000:]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        write_audio(folder / "audio", UNEVEN)
        for world_size in (1, 2):
            for name, settings in {"train": {}, "valid": VALIDATION}.items():
                # As for spawned ranks: made and measured before there is a process group.
                loader = factory_for(folder, world_size, **settings).loader()
                assert len(loader) > 0
                (folder / f"{name}-{world_size}.pickle").write_bytes(pickle.dumps(loader))
        yield folder


@pytest.fixture(scope="module")
def runs(folder):
    """For each world size, the unbroken and the resumed results of each rank."""

    def waiting():
        return len(list(folder.glob("waiting-*"))) == 2

    code, output = launch(folder, "first", waiting)
    assert waiting() and code == -signal.SIGKILL, output
    code, output = launch(folder, "second")
    assert code == 0, output
    two = [
        [json.loads((folder / f"{name}-{rank}.json").read_text()) for rank in (0, 1)]
        for name in ("first", "second")
    ]
    return {1: [[dict(scenarios(folder, 1, resuming))] for resuming in (False, True)], 2: two}


def global_batches(ranks, name):
    steps = zip(*(rank[name]["seen"] for rank in ranks), strict=True)
    return [[row for share in step for row in share] for step in steps]


def check_resumed(runs, world_size, unbroken, resumed, step):
    for before, after in zip(*runs[world_size], strict=True):
        assert after[resumed]["seen"] == before[unbroken]["seen"][step:] != []
        assert after[resumed]["weights"] == before[unbroken]["weights"]


def test_two_ranks_train_three_epochs_in_step(folder, runs):
    epochs = [list(map(chunks, factory_for(folder, 1).build_iter(n))) for n in range(EPOCHS)]
    assert len(set(map(len, epochs))) > 1
    ranks = runs[2][0]
    assert global_batches(ranks, "by hand") == [batch for epoch in epochs for batch in epoch]
    assert ranks[0]["by hand"]["weights"] == ranks[1]["by hand"]["weights"]


def test_a_given_world_size_overrides_the_process_group_or_needs_a_rank(folder, runs):
    for rank in runs[2][0]:
        assert rank["whole batches"] == len(factory_for(folder, 1).build_iter(0))
        assert "gives 2 ranks: pass rank too" in rank["refusal"]


def test_tensor_parallel_peers_get_the_same_batches_from_the_meshs_data_rank(folder, runs):
    whole = list(map(chunks, factory_for(folder, 1).build_iter(0)))
    assert [rank["tensor peers"] for rank in runs[2][0]] == [whole, whole]


def test_a_killed_job_resumes_to_the_same_weights_and_on_one_rank(folder, runs):
    step = len(factory_for(folder, 1).build_iter(0)) + SAVED_AT[1]
    check_resumed(runs, 2, "by hand", "by hand", step)
    unbroken, (alone,) = runs[2][0], runs[1][1]
    assert alone["by hand"]["seen"] == global_batches(unbroken, "by hand")[step:]
    assert alone["by hand"]["weights"] == pytest.approx(unbroken[0]["by hand"]["weights"], abs=1e-5)


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "fabric"])
def test_trainers_get_fresh_epochs_sharded_once(folder, runs, trainer, world_size):
    loader = factory_for(folder, 1).loader()
    epochs = [list(map(chunks, loader)) for _ in range(EPOCHS)]
    assert epochs[0] != epochs[1] != epochs[2]
    assert global_batches(runs[world_size][0], trainer) == [x for epoch in epochs for x in epoch]


@pytest.mark.parametrize("world_size", [1, 2])
def test_lightning_shows_a_total_and_validates_after_each_epoch(folder, runs, world_size):
    steps, ranks = len(factory_for(folder, 1).loader()), runs[world_size][0]
    assert ranks[0]["lightning"]["totals"] == [steps] * EPOCHS
    everything = factory_for(folder, 1, **VALIDATION).build_iter(0)
    expected = sorted(row for pair in everything for row in chunks(pair))
    for epoch in range(1, EPOCHS + 1):
        shares = [rank["lightning"]["validated"][str(epoch * steps)] for rank in ranks]
        assert sorted(row for share in shares for batch in share for row in batch) == expected


@pytest.mark.parametrize("world_size", [1, 2])
def test_lightning_resumes_exactly_within_and_between_epochs(folder, runs, world_size):
    steps = len(factory_for(folder, 1).loader())
    for name in checkpoints(steps):
        step = int(name.split("-")[1])
        check_resumed(runs, world_size, "lightning", f"lightning {name}", step)
        resumed = runs[world_size][1][0][f"lightning {name}"]
        assert resumed["length"] == steps
        # Whatever the loader, the bar may lack its total in the first epoch after a resume.
        assert resumed["totals"][-1] == steps or len(resumed["totals"]) == 1
        ends = range(steps, EPOCHS * steps + 1, steps)
        assert {str(end) for end in ends if end > step} <= set(resumed["validated"])


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize("trainer", ["accelerate", "fabric"])
def test_own_loops_resume_exactly_within_and_between_epochs(folder, runs, trainer, world_size):
    for step in resume_points(len(factory_for(folder, 1).loader())):
        check_resumed(runs, world_size, trainer, f"{trainer} {step}", step)
