"""`--overwrite` beside running jobs."""

import gc
import os
import pickle
from pathlib import Path

import pytest

import seqchunk
from seqchunk.storage import replaced


def epoch(factory):
    return [(ids, batch["x"].tolist()) for ids, batch in factory.build_iter(1)]


@pytest.fixture
def overwrite(cli, here):
    """Stores other data at `out` each time, and returns what was printed."""

    def store(command):
        number = len(list(Path().glob("x*")))
        for name, frames in ("a", 900), ("b", 2000), ("c", 1300):
            here.audio(f"x{number}/{name}{number}.wav", frames)
        recipe = here.recipe(None, corpora={"only": {"data": {"x": f"x{number}"}}})
        return cli(command, recipe, "out", "--overwrite").out

    return store


def mount(here, monkeypatch, file_system):
    here.text("mounts", f"/dev/a / ext4 rw 0 0\nhost:/ {here.path} {file_system} rw 0 0\n")
    monkeypatch.setattr(replaced, "MOUNTS", here.path / "mounts")


@pytest.mark.parametrize("command", ["pack", "index"])
def test_a_running_job_keeps_its_data(here, overwrite, monkeypatch, command):
    mount(here, monkeypatch, "xfs")
    overwrite(command)
    job = seqchunk.from_recipe("out/recipe.yaml", memory=0)
    expected = epoch(job)
    sent_to_a_worker = pickle.dumps(job)
    batches = job.build_iter(1)
    next(batches)
    inodes = {path.stat().st_ino for path in Path("out").rglob("*")}
    for _ in range(2):
        assert "out.replaced" in overwrite(command)
    [copy] = Path("out.replaced").iterdir()
    assert {path.stat().st_ino for path in copy.rglob("*")} == inodes  # which NFS's handles name
    assert [(ids, batch["x"].tolist()) for ids, batch in batches] == expected[1:]
    assert epoch(job) == expected
    assert epoch(pickle.loads(sent_to_a_worker)) == expected
    assert seqchunk.from_recipe("out/recipe.yaml").dataset.ids == ["only/a2", "only/b2", "only/c2"]

    del job, batches
    gc.collect()
    assert "out.replaced" not in overwrite(command)
    assert not os.path.exists("out.replaced")


def test_on_a_shared_disk_a_copy_stays_for_jobs_that_cannot_be_seen(here, overwrite, monkeypatch):
    mount(here, monkeypatch, "nfs4")
    overwrite("index")
    overwrite("index")
    [copy] = Path("out.replaced").iterdir()
    seconds, name = copy.name.split("-")
    old = copy.rename(f"out.replaced/{int(seconds) - 8 * 24 * 3600}-{name}")
    here.text("out.replaced/mine/notes.txt", "mine")
    overwrite("index")
    assert not old.exists()
    assert len(list(Path("out.replaced").iterdir())) == 2


def test_the_copies_without_a_job_have_a_bound(here, overwrite, monkeypatch):
    mount(here, monkeypatch, "lustre")
    monkeypatch.setattr(replaced, "BYTES_KEPT_ON_A_SHARED_DISK", 1)
    overwrite("pack")
    job = seqchunk.from_recipe("out/recipe.yaml", memory=0)
    expected = epoch(job)
    for _ in range(3):
        latest = Path("out").stat().st_ino
        overwrite("pack")
    _, spared = sorted(Path("out.replaced").iterdir())
    assert spared.stat().st_ino == latest and epoch(job) == expected
