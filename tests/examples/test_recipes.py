"""A few steps of each training example in recipes/."""

import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import seqchunk

RECIPES = Path(__file__).resolve().parents[2] / "recipes"


@pytest.fixture
def load(monkeypatch):
    """Runs a train.py in this process, which spares each test the import of torch."""

    def load(task, run_name=None):
        monkeypatch.syspath_prepend(RECIPES / task)
        return runpy.run_path(str(RECIPES / task / "train.py"), run_name=run_name)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield load
    torch.set_num_threads(threads)


@pytest.fixture
def train(load, monkeypatch, capsys):
    """Gives the held-out figures that a run prints."""

    def train(task, out, count, *options):
        unit = "--epochs" if task == "speaker" else "--steps"
        arguments = ["train.py", "--out", out, unit, count, *options]
        monkeypatch.setattr(sys, "argv", list(map(str, arguments)))
        load(task, "__main__")
        return [float(x) for x in re.findall(r"held-out .* (\S+) \S+\n", capsys.readouterr().out)]

    return train


def write(path, audio, rate=8000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate)


def write_talkers(folder, seconds):
    """Each says one utterance of noise."""
    rng = np.random.default_rng(0)
    for split in ("train", "valid"):
        for number, length in enumerate(seconds):
            write(folder / split / f"{number}/a.wav", rng.uniform(-0.5, 0.5, int(8000 * length)))
    return folder


def weights(out):
    return torch.load(out / "checkpoint.pt", weights_only=True)["model"]


@pytest.mark.slow
def test_separation_learns(train, tmp_path):
    before, after = train("separation", tmp_path, 25)
    assert after > before + 3


def test_separation_resumes_inside_an_epoch_and_at_its_end(train, tmp_path):
    data = write_talkers(tmp_path / "my data", [9.2, 9.2, 0.5])
    train("separation", tmp_path / "straight", 3, "--data", data)
    assert (
        len(seqchunk.from_recipe(RECIPES / "separation/recipe.yaml", folder=data).build_iter(1))
        == 2
    )
    for steps in (1, 2, 3):
        train("separation", tmp_path / "resumed", steps, "--data", data)
    straight, resumed = weights(tmp_path / "straight"), weights(tmp_path / "resumed")
    torch.testing.assert_close(resumed, straight, rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.slow
def test_two_ranks_go_on_as_one_process_would(train, tmp_path):
    data = write_talkers(tmp_path / "data", [9.2, 9.2])
    train("separation", tmp_path / "one", 3, "--data", data)
    train("separation", tmp_path / "two", 1, "--data", data)
    recipe = shutil.copytree(RECIPES / "separation", tmp_path / "halved") / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("batch_size: 16", "batch_size: 8"))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command += [recipe.with_name("train.py"), "--out=two", "--data=data", "--steps=3"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=180)
    # A step of Adam moves a weight by about 3e-3; the order of the sums moves it far less.
    torch.testing.assert_close(
        weights(tmp_path / "two"), weights(tmp_path / "one"), rtol=0, atol=2e-4
    )


def test_stitched_voices_keep_their_order(tmp_path):
    example, rng = {}, np.random.default_rng(0)
    page = (RECIPES / "separation/README.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example)
    write_talkers(tmp_path, [3.3, 0.5, 70.1, 1, 2.2])

    def perfect_but_in_any_order(mix):
        voices = torch.stack([mix.clamp(min=0), mix.clamp(max=0)], -1)
        return torch.stack([each.flip(1) if rng.integers(2) else each for each in voices])

    separated = dict(example["separate"](perfect_but_in_any_order, tmp_path / "valid"))
    assert [len(voices) for voices in separated.values()] == [26400, 4000, 560800, 8000, 17600]
    for voices in separated.values():
        assert sorted([each.min() >= 0, each.max() <= 0] for each in voices.T) == [[0, 1], [1, 0]]


@pytest.mark.slow
def test_speaker_learns(train, tmp_path):
    pytest.importorskip("lightning")
    before, after = train("speaker", tmp_path, 1)
    assert after < 0.8 * before


def test_equal_error_rate(load):
    pytest.importorskip("lightning")
    rate, speakers = load("speaker")["equal_error_rate"], torch.arange(400) % 4
    assert rate(torch.eye(4)[speakers], speakers) == 0
    chance = torch.randn(400, 8, generator=torch.Generator().manual_seed(0))
    assert rate(chance, speakers) == pytest.approx(0.5, abs=0.02)


@pytest.mark.slow
def test_diarization_learns(train, tmp_path):
    before, after = train("diarization", tmp_path, 40)
    assert after < 35 < before


def test_diarization_error_with_more_speakers_than_outputs(load, tmp_path):
    example, own = load("diarization"), tmp_path / "own/valid"
    write(own / "audio/talk.wav", np.zeros(5 * 8000))
    turns = {"a": (0, 2), "b": (1.5, 1), "c": (2.5, 1), "d": (3.5, 0.25), "e": (4, 0.5)}
    lines = [f"SPEAKER talk 1 {t} {d} <NA> <NA> {who} <NA> <NA>" for who, (t, d) in turns.items()]
    (own / "rttm").write_text("\n".join(lines))

    def one_voice_throughout(speech):
        return torch.tensor([-1.0, 1, -1]).expand(len(speech), 80, 3)

    valid = seqchunk.from_recipe(example["RECIPE"], "valid", folder=tmp_path / "own")
    missed, invented, confused, speech = 0.5, 0.75, 1.75, 4.75
    error = example["error_rate"](one_voice_throughout, valid)
    assert error == pytest.approx((missed + invented + confused) / speech)


@pytest.mark.slow
def test_recognition_learns(train, tmp_path):
    before, after = train("recognition", tmp_path, 80)
    assert after < 40 and before > 80


def test_character_error_rate(load, tmp_path):
    example, chapter = load("recognition"), tmp_path / "dev-clean/1/2"
    write(chapter / "1-2-0000.flac", np.zeros(8 * 320), 16000)
    write(chapter / "1-2-0001.flac", np.zeros(4 * 320), 16000)
    (chapter / "1-2.trans.txt").write_text("1-2-0000 A LOOK\n1-2-0001 O\n")

    def always_book(speech):
        path = [example["ALPHABET"].index(letter) for letter in "BBO_OOKK_"]
        return torch.eye(29)[path].expand(len(speech), -1, -1)

    valid = seqchunk.from_recipe(example["RECIPE"], "valid", folder=tmp_path)
    # "BOOK" misses two characters and has one wrong. The shorter row ends at "BOO": two too many.
    assert example["error_rate"](always_book, valid) == pytest.approx((3 + 2) / (6 + 1))
