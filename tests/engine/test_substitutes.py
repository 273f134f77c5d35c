import os

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, Corpus, DataError
from tests.helpers import chunks, frozen, write_audio

CHOSEN = {"chunk_length": 5000, "shuffle": True, "emit_starts": True}


@pytest.fixture(params=["wav", "flac"])
def files(request, tmp_path):
    table, audio = write_audio(tmp_path, [12_500] * 30, request.param)
    return Corpus({"x": table}), audio, [tmp_path / f"{name}.{request.param}" for name in audio]


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 3000)])
@pytest.mark.parametrize("warm", [False, True])
def test_a_file_that_changes_is_an_error_with_its_place(files, damage, warm):
    corpus, _, paths = files
    factory = ChunkIterFactory(corpus, 4, **CHOSEN)
    if warm:
        list(factory.build_iter(0))
    damage(paths[3])
    with pytest.raises(DataError, match=r"id 'u3', stream 'x', .*u3\.\w+ .*line 4.*frames \d+ to"):
        list(factory.build_iter(1))


def test_replacing_keeps_shapes_and_steps_and_is_reproducible(files, caplog):
    corpus, audio, paths = files
    chosen = CHOSEN | {"on_error": "replace"}
    before = list(chunks(ChunkIterFactory(corpus, 4, **chosen).build_iter(1)))
    os.remove(paths[3])
    os.truncate(paths[7], 3000)
    batches = ChunkIterFactory(corpus, 4, **chosen).build_iter(1)
    epoch = list(batches)
    for (old, was), (name, chunk) in zip(before, chunks(epoch), strict=True):
        assert np.array_equal(chunk["x"], audio[name][chunk["chunk_starts"] :][:5000])
        assert old in ("u3", "u7") or (old, was["chunk_starts"]) == (name, chunk["chunk_starts"])
        assert name not in ("u3", "u7")
    assert batches.replaced == {"u3": 4, "u7": 4}
    assert "replaced 8 of 120 chunks" in caplog.text
    again = ChunkIterFactory(corpus, 4, **chosen, num_workers=0, memory=0).build_iter(1)
    assert frozen(again) == frozen(epoch)
    second = ChunkIterFactory(corpus, 2, **chosen, rank=1, world_size=2).build_iter(1)
    assert [ids for ids, _ in second] == [ids[2:] for ids, _ in epoch]


@pytest.mark.parametrize("lost", [18, 30])
def test_replacing_gives_up_when_most_reads_fail(files, lost):
    corpus, _, paths = files
    factory = ChunkIterFactory(corpus, 4, **CHOSEN, on_error="replace")
    for path in paths[:lost]:
        os.remove(path)
    with pytest.raises(DataError, match=r"on_error is replace, but.*no such file"):
        list(factory.build_iter(0))


def test_a_file_that_never_opened_is_left_out_aloud(tmp_path, caplog):
    table, _ = write_audio(tmp_path, [5000] * 5)
    os.remove(tmp_path / "u2.wav")
    with pytest.raises(DataError, match=r"'u2'.*no such file"):
        ChunkIterFactory(Corpus({"x": table}), 1, **CHOSEN)
    factory = ChunkIterFactory(Corpus({"x": table}), 1, **CHOSEN, on_error="replace")
    assert sorted(ids[0] for ids, _ in factory.build_iter(0)) == ["u0", "u1", "u3", "u4"]
    assert "leaving out 1 sequence that" in caplog.text


@pytest.mark.parametrize("change", ["remove", "replace", "rewrite"])
def test_a_change_is_seen_while_the_file_is_kept_open(tmp_path, change):
    table, _ = write_audio(tmp_path, [3_000_000])
    write_audio(tmp_path / "other", [3_000_000])
    batches = ChunkIterFactory(Corpus({"x": table}), 4, **CHOSEN, num_workers=0).build_iter(0)
    next(batches)
    path, other = tmp_path / "u0.wav", tmp_path / "other" / "u0.wav"
    if change == "rewrite":
        path.write_bytes(other.read_bytes())
    else:
        path.unlink() if change == "remove" else other.replace(path)
    with pytest.raises(DataError, match="no such file" if change == "remove" else "has changed"):
        list(batches)
