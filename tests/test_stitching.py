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


# Receptive fields

SINCNET = [(251, 10), (3, 3), (5, 1), (3, 3), (5, 1), (3, 3)]
WAV2VEC2 = [(10, 5), *[(3, 2)] * 4, *[(2, 2)] * 2]


def convolutions(layers):
    torch.manual_seed(0)
    stack = torch.nn.Sequential()
    for size, stride in layers:
        stack.extend([torch.nn.Conv1d(1, 1, size, stride), torch.nn.Tanh()])
    stack.double().requires_grad_(False)
    return lambda audio: stack(audio[:, None])[:, 0]


def centres(batch):
    """Gives the centre of each of SincNet's fields, if the input counts the samples."""
    return torch.nn.functional.avg_pool1d(batch["x"][:, None], 991, 270)[:, 0]


@pytest.mark.parametrize(
    ("layers", "hop", "width", "frames"),
    [(SINCNET, 270, 160_000, 589), (WAV2VEC2, 320, 16_000, 49), ([(31, 1)], 1, 1000, 970)],
)
def test_convolutions_give_what_they_give_on_the_whole_recording(layers, hop, width, frames):
    model = convolutions(layers)
    assert model(torch.zeros(1, width).double()).shape == (1, frames)
    rng = np.random.default_rng(0)
    arrays = {str(n): {"x": rng.normal(size=n)} for n in (width // 3, width, 2 * width + 777)}
    factory = factory_for(arrays, length=width, tail="pad", chunk_shift=frames // 2 * hop)
    done = dict(stitch(factory, lambda batch: model(batch["x"]), hop=hop))
    for name, streams in arrays.items():
        [want] = model(torch.from_numpy(streams["x"])[None])
        assert len(done[name]) == -(-len(streams["x"]) // hop)
        np.testing.assert_allclose(done[name][: len(want)], want, atol=1e-12)


@pytest.mark.parametrize(("ratio", "most_hops_off"), [(0.5, 0.5), (0.13, 0.5), (1, 3.5)])
def test_a_chunk_that_starts_between_frames_goes_to_the_nearest(ratio, most_hops_off):
    arrays = {"a": {"x": np.arange(100_001.0)}}
    factory = factory_for(arrays, length=16_000, chunk_shift_ratio=ratio)
    output = dict(stitch(factory, centres, hop=270))["a"].numpy()
    want = np.arange(495, 100_001 - 495, 270)
    assert np.abs(output[: len(want) - 1] - want[:-1]).max() <= most_hops_off * 270
    assert output[-1] == 100_000 - 16_000 + 1 + 55 * 270 + 495


@pytest.mark.parametrize("hop", [1, 135, 160, 256, 265, 275, 320])
def test_a_wrong_hop_is_not_taken_for_a_field(hop):
    factory = factory_for({"a": {"x": np.zeros(160_000)}}, length=160_000)
    with pytest.raises(ConfigError, match=r"\(1, 589\).*set hop"):
        list(stitch(factory, centres, hop=hop))


def test_a_wide_field_takes_the_margin_that_the_error_advises():
    model = convolutions([(61, 4)])
    arrays = {"a": {"x": np.random.default_rng(0).normal(size=999)}}
    with pytest.raises(ConfigError, match=r"margin: \[0, field - hop\]"):
        list(stitch(factory_for(arrays, length=200), lambda batch: model(batch["x"]), hop=4))
    corpus = Corpus.from_arrays(arrays, {"x": {"margin": [0, 57]}})
    factory = ChunkIterFactory(corpus, 3, None, 200, **COVERING | {"tail": "pad"})
    output = dict(stitch(factory, lambda batch: model(batch["x"]), hop=4))["a"]
    [want] = model(torch.from_numpy(arrays["a"]["x"])[None])
    np.testing.assert_allclose(output[: len(want)], want, atol=1e-12)


# Regions and whole sequences

LAYOUTS = [
    {"chunk_length": 8, "short": "pad", "tail": "overlap"},
    {"chunk_length": "4-12", "short": "repeat", "tail": "pad"},
    {"chunk_length": "whole"},
    {"chunk_length": "whole", "fit": "concat", "batch_frames": 70},
]


def covering(corpus, **chosen):
    return ChunkIterFactory(corpus, **{"batch_size": 3, "drop_last": False} | chosen)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_regions_go_to_their_places_in_one_output_for_each_recording(layout, tmp_path):
    spans = [("a", 3, 20, "p"), ("a", 15, 31, "q"), ("a", 40, 42, "p"), ("c", 9, 50, "q")]
    table = tmp_path / "regions.csv"
    table.write_text(
        "id,start,end,kind\n" + "".join(",".join(map(str, row)) + "\n" for row in spans)
    )
    arrays = {name: {"x": np.arange(1.0, 51) * n} for n, name in enumerate("abc", 1)}
    arrays["c"]["x"][30:33] = np.nan
    regions = {"path": str(table), "label": "kind"}
    corpus = Corpus.from_arrays(arrays, {"x": {"sample_rate": 1}}, regions=regions, skip="nan")
    done = list(stitch(covering(corpus, **layout), lambda b: {"x": b["x"], "n": b["x"].long()}))
    assert sorted(name for name, _ in done) == ["a", "c"]
    for name, output in done:
        want = np.full(50, np.nan)
        for _, start, stop, _ in filter(lambda row: row[0] == name, spans):
            want[start:stop] = arrays[name]["x"][start:stop]
        np.testing.assert_allclose(output["x"], want)
        assert output["n"].tolist() == np.nan_to_num(want).tolist()


def test_the_frames_of_a_region_lie_on_the_grid_of_its_recording(tmp_path):
    table = tmp_path / "a.uem"
    table.write_text("a 1 0.7 3.1\na 1 4.05 6.0\n")
    arrays = {"a": {"x": np.arange(100_000.0)}}
    corpus = Corpus.from_arrays(arrays, {"x": {"sample_rate": 16_000}}, regions=str(table))
    factory = covering(corpus, chunk_length="1s", short="pad", tail="overlap")
    output = dict(stitch(factory, centres, hop=270))["a"].numpy()
    begins = np.arange(371) * 270
    near = np.zeros(371, bool)
    for start, stop in [(11_200, 49_600), (64_800, 96_000)]:
        inside = (begins >= start) & (begins + 991 + 270 <= stop)
        assert np.abs(output - begins - 495)[inside].max() <= 135
        near |= (begins >= start - 135) & (begins < stop)
    assert (np.isnan(output) == ~near).all()


@pytest.mark.parametrize("fit", ["pad", "concat"])
@pytest.mark.parametrize(("field", "padding"), [(4, 0), (13, 0), (1, 0), (5, 2), (4, 2)])
def test_whole_sequences_give_what_each_gives_alone(fit, field, padding):
    def alone(x):
        padded = torch.nn.functional.pad(x, (padding, padding))
        return padded.unfold(-1, field, 4).sum(-1)

    def model(batch):
        if fit == "pad":
            return alone(batch["x"])
        return torch.cat([alone(x) for x in batch["x"].split(batch["x_lengths"].tolist())])

    arrays = ramps([14, 15, 16, 17, 41, 66, 99])
    factory = covering(Corpus.from_arrays(arrays), chunk_length="whole", fit=fit)
    done = dict(stitch(factory, model, hop=4))
    for name, streams in arrays.items():
        frames = -(-len(streams["x"]) // 4)
        want = alone(torch.from_numpy(streams["x"]))[:frames]
        assert len(done[name]) == frames
        assert done[name][: len(want)].tolist() == want.tolist()
    with pytest.raises(ConfigError, match="set hop"):
        list(stitch(factory, model, hop=2))


def test_a_model_may_stride_over_rows_that_lie_end_to_end():
    factory = covering(Corpus.from_arrays(ramps([10, 7, 9])), chunk_length="whole", fit="concat")
    for name, output in stitch(factory, lambda batch: batch["x"][::4], hop=4):
        assert set(output.tolist()) <= set(factory.dataset[name][1]["x"].tolist())


def test_frames_that_could_belong_to_either_row_are_refused():
    def rounding(batch):
        """Gives a row its length divided by the hop and rounded, as Kaldi's features may."""
        return torch.cat([x[1::4] for x in batch["x"].split(batch["x_lengths"].tolist())])

    factory = covering(Corpus.from_arrays(ramps([9, 11, 8])), chunk_length="whole", fit="concat")
    with pytest.raises(ConfigError, match=r"where each row ends: use fit: pad"):
        list(stitch(factory, rounding, hop=4))


@pytest.mark.parametrize(
    ("chosen", "advice"),
    [
        ({"fit": "crop"}, "fit: pad"),
        ({"max_length": 20}, "max_length: null"),
        ({"batch_frames": 20}, "batch_frames: 30 or more"),
        ({"drop_last": True}, "drop_last: false"),
        ({}, "short: pad"),
    ],
)
def test_whole_sequences_must_all_come_and_come_whole(chosen, advice):
    arrays = {str(n): {"x": np.zeros(n), "voice": np.zeros(n)} for n in (5, 9, 12, 30)}
    corpus = Corpus.from_arrays(arrays, {"voice": {"role": "crop", "length": 4 if chosen else 6}})
    with pytest.raises(ConfigError, match=f"set {advice}$"):
        stitch(covering(corpus, chunk_length="whole", **chosen), print)
