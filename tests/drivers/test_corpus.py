import logging
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from tests.helpers import chunks, frozen, ramps, write_audio


def test_real_recordings_give_slices_of_the_full_decode(real, tmp_path):
    paths = {path.stem: path for path in [*real.glob("*.wav"), *real.glob("*.flac")]}
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"data: {{speech: '{real}'}}\nchunk_length: 0.5s-1s\nbatch_size: 3\n")
    factory = from_recipe(recipe, shuffle=True, emit_starts=True, drop_last=False)
    audio = {name: soundfile.read(path, dtype="float32")[0] for name, path in paths.items()}
    seen = set()
    for name, chunk in chunks(factory.build_iter(1)):
        want = audio[name][chunk["chunk_starts"] :][: len(chunk["speech"])]
        assert np.array_equal(chunk["speech"], want)
        seen.add(name)
    assert seen == set(paths)


def test_length_and_report_need_no_samples(tmp_path, caplog):
    table, _ = write_audio(tmp_path, [50, 100, 330, 420])
    factory = ChunkIterFactory(Corpus({"x": table}), 4, chunk_length=100, emit_starts=True)
    epoch = list(factory.build_iter(1))
    used = {(n, c["chunk_starts"] + k) for n, c in chunks(epoch) for k in range(100)}
    for path in tmp_path.glob("*.wav"):
        path.unlink()
    caplog.clear()
    with caplog.at_level(logging.INFO, "seqchunk"):
        assert len(factory.build_iter(1)) == len(epoch) == 3
    (line,) = caplog.messages
    assert "1 of 4 sequences as too short" in line
    report = factory.report(1)
    assert (report.batches, report.chunks, report.leftover_chunks) == (3, 12, 1)
    assert (report.frames, report.frames_used, report.tail_frames) == (900, len(used), 50)


def test_an_epoch_without_a_batch_says_why():
    factory = ChunkIterFactory(Corpus.from_arrays(ramps([5, 12])), 8, chunk_length=8)
    with pytest.raises(DataError, match=r"no batch.*too short.*2 chunks that fill no batch"):
        factory.build_iter(0)


def test_shuffle_decides_whether_epochs_differ():
    factory = ChunkIterFactory(Corpus.from_arrays(ramps([50] * 9)), 2, None, "7-9", shuffle=True)
    assert frozen(factory.build_iter(1)) == frozen(factory.build_iter(1))
    assert frozen(factory.build_iter(1)) != frozen(factory.build_iter(2))
    assert frozen(factory.build_iter(1, False)) == frozen(factory.build_iter(2, shuffle=False))


def test_batches_names_this_processes_own_share():
    corpus = Corpus.from_arrays(ramps([4] * 6))
    factory = ChunkIterFactory(corpus, 1, [["u4"], ["u1", 5]], 4, rank=1, world_size=2)
    assert [ids for ids, _ in factory.build_iter(0)] == [["u4"], ["u1"], ["u5"]]
    with pytest.raises(ConfigError, match="batches names 'u9'"):
        ChunkIterFactory(corpus, 1, [["u9"]], 4)


SCRIPT = """
import numpy as np, seqchunk
arrays = {n: {"x": np.arange(30 + n), "who": f"s{n % 5}", "room": f"r{n % 2}"} for n in range(20)}
options = dict(shuffle=True, balance_by="who", group_by="room")
factory = seqchunk.ChunkIterFactory(seqchunk.Corpus.from_arrays(arrays), 4, None, "5-9", **options)
batches = factory.build_iter(1)
print([(ids, batch["x"].tolist()) for ids, batch in batches], batches.state_dict())
"""


@pytest.mark.slow
def test_the_hash_seed_changes_nothing():
    programs = [
        subprocess.Popen(
            [sys.executable, "-O", "-c", SCRIPT],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "12"
    ]
    first, second = (program.communicate()[0] for program in programs)
    assert first == second != b""
