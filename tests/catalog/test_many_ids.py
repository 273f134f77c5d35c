"""What keeps a very large corpus small in memory changes nothing else."""

import gc
import io
import pickle
import weakref

import numpy as np
import pytest

import seqchunk
from seqchunk.corpus import sequences_of
from seqchunk.manifests.lists import read_list
from seqchunk.sources.formats import text
from tests.helpers import frozen

NAMES = ["a", "é b", "音声", "two\nlines", "\U0001f50a"]


@pytest.fixture
def data(tmp_path):
    for number in range(len(NAMES)):
        np.save(tmp_path / f"{number}.npy", np.arange(40 + 9 * number))
    rows = "".join(f'"{name}",{tmp_path}/{number}.npy\n' for number, name in enumerate(NAMES))
    (tmp_path / "t.csv").write_text(f"id,path\n{rows}", "utf-8")
    return {"x": {"path": str(tmp_path / "t.csv"), "field": "path"}}


def test_odd_ids_give_the_same_batches_and_states_after_pickling(data):
    plain = seqchunk.ChunkIterFactory(seqchunk.Corpus(data), 2, chunk_length=8, shuffle=True)
    corpus = pickle.loads(pickle.dumps(seqchunk.Corpus(data)))
    assert corpus.ids == NAMES and corpus["音声"][0] == "音声"
    other = seqchunk.ChunkIterFactory(corpus, 2, chunk_length=8, shuffle=True)
    batches = plain.build_iter(1)
    next(batches)
    assert frozen(other.resume(batches.state_dict())) == frozen(batches)


@pytest.mark.parametrize("block", [1, 2, 3, 7, 1000])
def test_a_table_is_the_same_wherever_its_blocks_end(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text, "_BLOCK", block)
    written = "\ufeffa x/1\r\n\r\nlone\nb\t x/é 2 \r\rc x/\u20283\n \n\ufeffd x/4"
    lines = io.StringIO(written, newline="").readlines()
    assert list(text.lines_of(io.BytesIO(written.encode()), text.DISTINCT_LINES)) == lines
    (tmp_path / "t").write_bytes(written.encode())
    table = read_list(str(tmp_path / "t"))
    assert (table.ids, list(table.lines)) == (list("abcd"), [1, 4, 6, 8])
    assert list(table.entries) == ["x/1", "x/é 2", "x/\u20283", "x/4"]
    [problem] = table.problems
    assert "line 3: expected an id and then a value, got 'lone'" in problem.text
    (tmp_path / "t").write_bytes(written.replace("é", "\0").encode())
    with pytest.raises(seqchunk.DataError, match="line 4 holds a zero byte"):
        read_list(str(tmp_path / "t"))


def test_an_epoch_that_was_closed_early_lets_go_of_its_corpus(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(50_000))
    (tmp_path / "a.scp").write_text("".join(f"u{n} {tmp_path}/a.npy\n" for n in range(2000)))
    (tmp_path / "lengths").write_text("".join(f"u{n} 50000\n" for n in range(2000)))
    keys = {"path": str(tmp_path / "a.scp"), "lengths": str(tmp_path / "lengths")}
    corpus = seqchunk.Corpus({"x": keys})
    source = weakref.ref(sequences_of(corpus).streams["x"].source)
    gc.disable()
    try:
        factory = seqchunk.ChunkIterFactory(corpus, 32, chunk_length=16000, shuffle=True)
        for epoch in range(8):  # whether a load is cut short is a matter of timing
            with factory.build_iter(epoch) as batches:
                next(batches)
        del corpus, factory, batches
        assert source() is None
    finally:
        gc.enable()
