"""A `lengths` table that says too little loses no file in silence."""

import pytest

import seqchunk
from tests.comparing import factory, refusal, table
from tests.manifests.common import recordings


@pytest.mark.parametrize("keys", [{}, {"channel": "mean"}, {"sample_rate": 4000}])
@pytest.mark.parametrize(("listed", "short"), [(88, "drop"), (0, "pad")])
def test_a_file_that_is_listed_as_too_short(tmp_path, caplog, keys, listed, short):
    recordings(tmp_path / "x", "a.wav", "b.wav")
    recordings(tmp_path / "x", "c.wav", frames=50)
    right = table(tmp_path / "right", {"a": 800, "b": 880, "c": 50})
    wrong = table(tmp_path / "wrong", {"a": 800, "b": listed, "c": 50})
    good = seqchunk.Corpus({"x": {"path": tmp_path / "x", "lengths": right, **keys}})
    bad = seqchunk.Corpus({"x": {"path": tmp_path / "x", "lengths": wrong, **keys}})
    factory(good, short=short)
    for corpus in bad, seqchunk.Corpus.concat({"good": good, "bad": bad}):
        assert "b.wav: it has 880 frames, but the lengths table" in refusal(corpus, short=short)
    factory(bad, short=short, on_error="replace")
    assert "leaving out at least 1 sequence: id 'b'" in caplog.text
