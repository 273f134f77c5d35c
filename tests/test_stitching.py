from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, stitch
from tests.helpers import ramps

COVERING = {"short": "pad", "tail": "overlap", "drop_last": False, "num_workers": 0}


def factory_for(arrays, size=3, length=8, **chosen):
    return ChunkIterFactory(Corpus.from_arrays(arrays), size, None, length, **COVERING | chosen)


@given(
    lengths=st.lists(st.integers(1, 50), min_size=1, max_size=6),
    length=st.sampled_from([1, 7, 8, "4-12"]),
    chosen=st.fixed_dictionaries(
        {
            "chunk_shift_ratio": st.sampled_from([0.25, 0.5, 1]),
            "tail": st.sampled_from(["pad", "overlap"]),
            "short": st.sampled_from(["pad", "repeat"]),
            "shuffle": st.booleans(),
        }
    ),
    window=st.sampled_from(["hann", "flat"]),
)
@settings(max_examples=50)
def test_an_identity_model_returns_the_input(lengths, length, chosen, window):
    rng = np.random.default_rng(0)
    arrays = {
        str(n): {"x": rng.random((frames, 2), np.float32), "y": np.arange(frames)}
        for n, frames in enumerate(lengths)
    }
    factory = factory_for(arrays, length=length, rank=1, world_size=2, **chosen)
    done = list(stitch(factory, lambda batch: {k: batch[k] for k in "xy"}, window=window))
    assert sorted(name for name, _ in done) == sorted(arrays)
    for name, output in done:
        for key in "xy":
            assert torch.equal(output[key], torch.from_numpy(arrays[name][key]))


@pytest.mark.parametrize("window", ["hann", "flat"])
def test_overlaps_are_weighted_as_a_plain_loop_weights_them(window):
    total, weights = np.zeros(21), np.zeros(21)
    weight = np.sin(np.pi * (np.arange(8) + 0.5) / 8) ** 2 if window == "hann" else np.ones(8)
    for start in [0, 4, 8, 12, 13]:
        total[start : start + 8] += start * weight
        weights[start : start + 8] += weight
    done = stitch(
        factory_for(ramps([21])), lambda b: b["x"][:, :1].expand(-1, 8) * 1.0, window=window
    )
    np.testing.assert_allclose(dict(done)["u0"], total / weights, rtol=1e-6)


@pytest.mark.parametrize("length", [3, 8, 21, 24])
def test_outputs_at_another_frame_rate(length):
    arrays = ramps([length])
    factory, x = factory_for(arrays, tail="pad"), arrays["u0"]["x"]
    assert dict(stitch(factory, lambda b: b["x"][:, ::4], hop=4))["u0"].tolist() == x[::4].tolist()
    for hop in (0.5, Fraction(1, 2)):
        doubled = stitch(factory, lambda b: b["x"].repeat_interleave(2, 1), hop=hop)
        assert dict(doubled)["u0"].tolist() == x.repeat(2).tolist()


def test_a_sequence_is_handed_on_once_it_is_complete():
    calls = []
    done = stitch(factory_for(ramps([16] * 50)), lambda batch: calls.append(1) or batch["x"])
    assert (next(done)[0], len(calls)) == ("u0", 1)


def test_what_cannot_be_stitched_is_explained():
    with pytest.raises(ConfigError, match="set short: pad, drop_last: false"):
        stitch(factory_for(ramps([9]), short="drop", drop_last=True), print)
    with pytest.raises(ConfigError, match="Corpus"):
        stitch(ChunkIterFactory(ramps([9]), 1, None, 4, **COVERING), print)
    with pytest.raises(ConfigError, match=r"shape \(2, 1, 8\).*second axis"):
        list(stitch(factory_for(ramps([9])), lambda batch: batch["x"][:, None]))
    with pytest.raises(ConfigError, match="set num_samples_per_epoch: null"):
        stitch(factory_for(ramps([9, 9]), num_samples_per_epoch=1), print)
    with pytest.raises(ConfigError, match=r"shape \(2, 0\).*start with \(2, 1\)"):
        list(stitch(factory_for(ramps([9])), lambda batch: batch["x"][:, :0], hop=16))
