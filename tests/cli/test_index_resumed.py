"""A resumed `seqchunk index` finds its work by any path, and takes none of other files."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import seqchunk
from seqchunk.catalog import opening
from seqchunk.corpus import sequences_of
from seqchunk.prepared import index
from tests.cli.test_index import assert_indexed, spoiled_unseen

FILES = 6
# Rank 1 of 2 makes the second block, which holds this file.
DONE_FILE = "corpus/x/4.wav"

# The command with small blocks. If told so, it is killed once two of them are finished.
PROGRAM = """
import os, signal, sys
from seqchunk.catalog import opening
from seqchunk.cli import main
from seqchunk.prepared import index

opening.ROWS_IN_A_BLOCK = index.HEADERS_IN_A_BLOCK = 2

def die_after_two(work):
    if work.blocks_made == 2:
        os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] == "killed":
    index.WorkFolder.check_needed = die_after_two
sys.exit(main(["index", *sys.argv[2:]]))
"""


@pytest.fixture
def corpus(here, monkeypatch):
    """Writes the folder `corpus`, which `link` leads to, and returns a writer of its recipe."""
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 3)
    monkeypatch.setattr(opening, "SHARDS_IN_A_BLOCK", 3)
    monkeypatch.setattr(index, "HEADERS_IN_A_BLOCK", 3)
    numbers = range(FILES)
    for number in numbers:
        with tarfile.open(here.path / f"{number}.tar", "w") as tar:
            tar.add(here.audio(f"corpus/x/{number}.wav", 900 + number), f"{number}.wav")
        os.rename(f"{number}.tar", f"corpus/{number}.tar")
    here.text("corpus/t.csv", "id,wav\n" + "".join(f"{n},x/{n}.wav\n" for n in numbers))
    here.text("corpus/wav.scp", "".join(f"{n} x/{n}.wav\n" for n in numbers))
    here.text("corpus/full.scp", "".join(f"{n} {here.path}/corpus/x/{n}.wav\n" for n in numbers))
    os.symlink("corpus", "link")
    os.mkdir("elsewhere")

    def write_recipe(stream):
        here.text("corpus/r.yaml", f"{{data: {{x: {stream}}}, chunk_length: 300, batch_size: 2}}")

    return write_recipe


def start_in(folder, cli, monkeypatch, recipe, out):
    """Leaves half of the work, and nothing in the user's cache."""
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("XDG_CACHE_HOME", os.path.abspath("other cache"))
        patch.setenv("WORLD_SIZE", "2")
        patch.setenv("RANK", "1")
        return cli("index", recipe, out, "--json").facts["pieces"]


def entries_of(recipe):
    source = sequences_of(seqchunk.from_recipe(recipe).dataset).streams["x"].source
    return [source.where(item).split()[0] for item in range(FILES)]


@pytest.mark.parametrize("stream", ["x", "t.csv", "full.scp", "{path: wav.scp, root: .}"])
@pytest.mark.parametrize("folder", ["../corpus", "../link"])
def test_the_work_is_found_by_other_paths(cli, corpus, monkeypatch, stream, folder):
    corpus(stream)
    assert start_in("corpus", cli, monkeypatch, "r.yaml", "out") > 0
    assert start_in("elsewhere", cli, monkeypatch, f"{folder}/r.yaml", f"{folder}/out") == 0
    with spoiled_unseen(DONE_FILE), monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        assert cli("index", f"{folder}/r.yaml", f"{folder}/out").status == 0
    recipe = f"{Path(folder).name}/r.yaml"
    assert_indexed(recipe, "corpus/out/recipe.yaml")
    assert entries_of("corpus/out/recipe.yaml") == entries_of(recipe)


def test_the_index_needs_no_link_that_an_earlier_run_went_through(cli, corpus, monkeypatch):
    corpus("'{0..5}.tar'")
    assert start_in(".", cli, monkeypatch, "link/r.yaml", "link/out") == 1
    assert start_in("corpus", cli, monkeypatch, "r.yaml", "out") == 0
    os.remove("link")
    assert cli("index", "corpus/r.yaml", "corpus/out").status == 0
    assert_indexed("corpus/r.yaml", "corpus/out/recipe.yaml")


@pytest.mark.parametrize("stream", ["wav.scp", "{path: wav.scp, segments: segments}"])
def test_relative_paths_name_other_files_elsewhere(cli, here, corpus, monkeypatch, stream):
    corpus(stream)
    here.text("corpus/segments", "".join(f"u{n} {n} 0 0.05\n" for n in range(FILES)))
    for number in range(FILES):  # They have the same names, sizes and times, and other headers.
        path = here.audio(f"elsewhere/x/{number}.wav", 2 * (900 + number), subtype="PCM_U8")
        shutil.copystat(f"corpus/x/{number}.wav", path)
    assert start_in("corpus", cli, monkeypatch, "r.yaml", "out") > 0
    monkeypatch.chdir("elsewhere")
    assert cli("index", "../corpus/r.yaml", "../corpus/out").status == 0
    assert_indexed("../corpus/r.yaml", "../corpus/out/recipe.yaml")


@pytest.mark.parametrize("stream", ["wav.scp", "{path: wav.scp, segments: segments}"])
def test_a_run_from_the_wrong_folder_leaves_the_work(cli, here, corpus, monkeypatch, stream):
    corpus(stream)
    here.text("corpus/segments", "".join(f"u{n} {n} 0 0.05\n" for n in range(FILES)))
    assert start_in("corpus", cli, monkeypatch, "r.yaml", "out") > 0
    assert "no such file" in cli("index", "corpus/r.yaml", "corpus/out").err
    assert start_in("corpus", cli, monkeypatch, "r.yaml", "out") == 0


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["x", "t.csv"])
def test_a_killed_process_is_resumed_from_elsewhere(here, corpus, stream):
    def run(fate, folder, *words):
        environment = os.environ | {
            "XDG_CACHE_HOME": str(here.path / fate),
            "PYTHONPATH": str(Path(seqchunk.__file__).parents[1]),
        }
        command = [sys.executable, "-c", PROGRAM, fate, *words]
        return subprocess.run(command, cwd=folder, env=environment, timeout=120).returncode

    corpus(stream)
    assert run("killed", "corpus", "r.yaml", "out") == -signal.SIGKILL
    with spoiled_unseen("corpus/x/3.wav"):
        assert run("left alone", "elsewhere", "../link/r.yaml", "../link/out") == 0
    assert_indexed("link/r.yaml", "corpus/out/recipe.yaml")
    assert not os.path.exists("corpus/out.indexing")
