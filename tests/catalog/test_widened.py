"""A table of regions with a margin, against the same table widened by hand."""

import numpy as np
import pytest
import soundfile

import seqchunk
from tests.helpers import frozen
from tests.manifests.common import write

RATES = {"a": 100, "b": 200}


def epoch(corpus):
    settings = {"short": "pad", "tail": "pad", "drop_last": False, "emit_starts": True}
    return frozen(seqchunk.ChunkIterFactory(corpus, 2, chunk_length="1s", **settings).build_iter(0))


@pytest.mark.parametrize("label", [None, "what"])
def test_a_margin_widens_each_region_at_its_own_rate(tmp_path, label):
    (tmp_path / "audio").mkdir()
    for name, rate in RATES.items():
        soundfile.write(tmp_path / f"audio/{name}.wav", np.linspace(0, 0.9, 20 * rate), rate)
    spans = [
        ("a", 1, 2, "x"),
        ("a", 5, 6, "x"),
        ("a", 9, 10, "y"),
        ("b", 0, 1, "y"),
        ("b", 18, 19.5, "x"),
    ]
    wide = [(name, max(a - 2, 0), min(b + 1, 20), what) for name, a, b, what in spans]

    def corpus(rows, **keys):
        text = "id,start,end,what\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
        regions = {"path": write(tmp_path / "spans.csv", text), "label": label, **keys}
        return seqchunk.Corpus({"x": tmp_path / "audio"}, regions=regions)

    assert epoch(corpus(spans, margin=["2s", "1s"])) == epoch(corpus(wide)) != epoch(corpus(spans))


def test_a_margin_in_frames_needs_no_rate(tmp_path):
    table, arrays = (
        write(tmp_path / "spans.csv", "id,start,end\na,5,6\n"),
        {"a": {"x": np.arange(9)}},
    )
    corpus = seqchunk.Corpus.from_arrays(arrays, regions={"path": table, "margin": [2, 1]})
    [(_, batch)] = seqchunk.ChunkIterFactory(corpus, 1, chunk_length=4).build_iter(0)
    assert batch["x"].tolist() == [[3, 4, 5, 6]]
    with pytest.raises(seqchunk.ConfigError, match=r"regions\.margin.*no sample rate"):
        seqchunk.Corpus.from_arrays(arrays, regions={"path": table, "margin": ["2s", 0]})
