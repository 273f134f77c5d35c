"""`augment`, against plain loops in double precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus
from tests.helpers import chunks, frozen, ramps

STEPS = [
    {"reverb": "rir", "to": "clean", "into": "noisy", "chance": 0.5},
    {"add": "noise", "to": "noisy", "snr": [0, 15]},
    {"gain": [-6, 6], "to": ["clean", "noise", "noisy"]},
]
ROLES = {"noise": {"role": "random"}, "rir": {"role": "random", "length": "whole"}}


def signals(lengths, shape=(), rir_shape=(), longest_rir=300):
    rng, arrays = np.random.default_rng(0), {}
    for n, length in enumerate(lengths):
        rir = 0.1 * rng.standard_normal((rng.integers(1, longest_rir), *rir_shape), np.float32)
        rir[rng.integers(len(rir))] = 1
        arrays[f"u{n}"] = {
            "clean": (n + 1) * rng.standard_normal((length, *shape), np.float32),
            "noise": rng.standard_normal((2 * length, *shape), np.float32) / (n + 1),
            "rir": rir,
        }
    return arrays


def factory(arrays, steps, streams=None, **settings):
    corpus = Corpus.from_arrays(arrays, ROLES | (streams or {}))
    settings = {"batch_size": 4, "chunk_length": 100, "shuffle": True, **settings}
    return ChunkIterFactory(corpus, augment=steps, **settings)


def before_and_after(arrays, steps, streams=None, **settings):
    epochs = (factory(arrays, each, streams, **settings).build_iter(1) for each in (None, steps))
    return [(a, b) for (_, a), (_, b) in zip(*map(chunks, epochs), strict=True)]


def decibels(signal, other):
    return 10 * np.log10(np.mean(signal.astype(float) ** 2) / np.mean(other.astype(float) ** 2))


def reverberated(dry, rir):
    peak = np.abs(rir).reshape(len(rir), -1).max(1).argmax()
    columns = dry.reshape(len(dry), -1).T.astype(float)
    responses = np.broadcast_to(rir.reshape(len(rir), -1).T, (len(columns), len(rir)))
    wet = [np.convolve(x, h)[peak : peak + len(x)] for x, h in zip(columns, responses, strict=True)]
    wet = np.stack(wet, 1).reshape(dry.shape)
    return wet * 10 ** (decibels(dry, wet) / 20)


@settings(max_examples=25)
@given(
    width=st.sampled_from([1, 7, 100, 1001, 17000]),
    shapes=st.sampled_from([((), ()), ((2,), ()), ((3,), (3,))]),
    pad_value=st.sampled_from([0, 9, "edge"]),
    margin=st.sampled_from([0, 5]),
    short=st.sampled_from(["pad", "repeat"]),
)
def test_the_steps_match_a_plain_loop(width, shapes, pad_value, margin, short):
    arrays = signals([width // 2 + 1, width, 2 * width + 1], *shapes)
    streams = {
        "clean": {"margin": [margin, margin], "pad_value": pad_value},
        "noise": {"role": "random", "length": width + 2 * margin},
    }
    steps = [
        {"reverb": "rir", "to": "clean", "into": "noisy"},
        {"add": "noise", "to": "noisy", "snr": 7},
        {"gain": -20, "to": ["noisy", "noise"]},
    ]
    order = {"chunk_length": width, "short": short, "tail": "pad", "drop_last": False}
    for raw, made in before_and_after(arrays, steps, streams, **order):
        real = np.flatnonzero(raw["clean_mask"])
        wet = reverberated(raw["clean"][real], raw["rir"][: raw["rir_lengths"]])
        noise = raw["noise"][real] * 10 ** ((decibels(wet, raw["noise"][real]) - 7) / 20)
        ends = [(real[0], len(raw["clean"]) - 1 - real[-1]), *[(0, 0)] * len(shapes[0])]
        padding = {"mode": "edge"} if pad_value == "edge" else {"constant_values": pad_value}
        noisy = np.pad((wet + noise) / 10, ends, **padding)
        np.testing.assert_allclose(made["noisy"], noisy, atol=1e-5)
        np.testing.assert_allclose(made["noise"], np.pad(noise / 10, ends), atol=1e-5)
        assert made["noisy"].dtype == np.float32
        assert made["noisy_mask"].tolist() == raw["clean_mask"].tolist()
        for name in "clean", "rir":
            np.testing.assert_array_equal(made[name], raw[name])


def test_levels_and_chances_are_those_of_the_recipe():
    steps = [
        {"add": "noise", "to": "clean", "into": "noisy", "snr": [5, 15], "chance": 0.7},
        {"gain": [-6, 2], "to": ["clean", "noise", "noisy"]},
        {"reverb": "rir", "to": "noisy", "into": "wet", "chance": 0.25},
    ]
    pairs = before_and_after(signals([20_000] * 3), steps)
    snrs = [decibels(x["clean"], x["noise"]) for _, x in pairs if x["noise"].any()]
    gains = [decibels(x["clean"], raw["clean"]) for raw, x in pairs]
    assert len(snrs) / len(pairs) == pytest.approx(0.7, abs=0.04)
    assert np.mean([(x["wet"] != x["noisy"]).any() for _, x in pairs]) == pytest.approx(0.25, 0.2)
    places = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(snrs, places), 5 + 10 * places, atol=0.5)
    np.testing.assert_allclose(np.quantile(gains, places), -6 + 8 * places, atol=0.4)
    assert 5 - 1e-4 < min(snrs) < max(snrs) < 15 + 1e-4
    for _, made in pairs:
        np.testing.assert_allclose(made["noisy"], made["clean"] + made["noise"], atol=1e-5)


def test_the_padding_of_the_added_stream_has_no_power():
    arrays = signals([100] * 4)
    streams = {"noise": {"role": "crop", "length": 300, "pad_value": 5}}
    steps = [{"add": "noise", "to": "clean", "into": "noisy", "snr": 3}]
    for _, made in before_and_after(arrays, steps, streams, chunk_length=300, short="pad"):
        assert decibels(made["clean"][:100], made["noise"][:100]) == pytest.approx(3, abs=1e-4)
        assert made["noisy_lengths"] == 100
        assert not made["noisy"][100:].any()


@pytest.mark.parametrize("silent", ["clean", "noise", "rir"])
@pytest.mark.parametrize("factor", [0, 1e-22, 1e-42])
def test_silence_gives_no_nan(silent, factor):
    arrays = signals([300, 400])
    for each in arrays.values():
        each[silent] *= np.float32(factor)
    for _, row in chunks(factory(arrays, STEPS).build_iter(1)):
        assert all(np.isfinite(values).all() for values in row.values())
        assert (np.abs(row["noisy"]).max() < 1e-15) == (silent == "clean")


@pytest.mark.parametrize("width", [333, 20_011])
def test_a_row_has_the_same_bits_on_any_ranks_and_workers_and_after_a_resume(width):
    arrays = signals([width // 3, 5 * width, 7 * width, 3 * width], longest_rir=3000)
    order = {"chunk_length": width, "short": "pad", "emit_starts": True}

    def rows(size, state=None, **speed):
        found = {}
        for rank in range(12 // size):
            ranks = {"batch_size": size, "rank": rank, "world_size": 12 // size}
            own = factory(arrays, STEPS, **order, **ranks, **speed)
            for name, row in chunks(own.resume(state) if state else own.build_iter(1)):
                streams = [row[key].tobytes() for key in ("clean", "noise", "noisy")]
                found[name, int(row["chunk_starts"])] = streams
        return found

    whole = rows(12, num_workers=0)
    assert len(whole) == 24
    assert rows(1, num_workers=1) == rows(4, num_workers=3) == whole
    batches = factory(arrays, STEPS, batch_size=12, **order).build_iter(1)
    next(batches)
    rest = rows(3, batches.state_dict())
    assert len(rest) == 12
    assert rest == {key: whole[key] for key in rest}


def test_the_transform_comes_after_and_the_data_stays():
    arrays = signals([300, 400])
    made = factory(arrays, STEPS, transform=lambda chunk, rng: {"noisy": chunk["noisy"]})
    expected = frozen(factory(arrays, STEPS).build_iter(1))
    assert frozen(made.build_iter(1)) == [(ids, {"noisy": x["noisy"]}) for ids, x in expected]
    np.testing.assert_equal(arrays, signals([300, 400]))


def test_a_state_knows_the_steps():
    arrays = signals([300, 400])
    state = factory(arrays, STEPS).build_iter(1).state_dict()
    for steps in None, [*STEPS[:2], {**STEPS[2], "gain": [-6, 5]}]:
        with pytest.raises(ConfigError, match="augment was"):
            factory(arrays, steps).resume(state)


ADD = {"add": "noise", "to": "clean", "snr": 0}


@pytest.mark.parametrize(
    ("step", "streams", "message"),
    [
        ("gain", {}, "exactly one of the keys"),
        ({"pitch": 2, "to": "clean"}, {}, "exactly one of the keys"),
        (ADD | {"gain": 3}, {}, "exactly one of the keys"),
        (ADD | {"chanse": 1}, {}, "no key 'chanse'.*'chance'"),
        ({"gain": 3, "to": "clean", "snr": 3}, {}, "gain takes no key 'snr'"),
        (ADD | {"add": None}, {}, "lacks add"),
        ({"gain": 3}, {}, "lacks to"),
        (ADD | {"snr": [5, 0]}, {}, "snr must be"),
        (ADD | {"snr": float("nan")}, {}, "snr must be"),
        ({"gain": [0, 1e9], "to": "clean"}, {}, "gain must be"),
        (ADD | {"chance": 50}, {}, "chance must be"),
        (ADD | {"to": []}, {}, "to must be the name of a stream"),
        (ADD | {"to": "claen"}, {}, "'claen', which is no stream.*'clean'"),
        (ADD | {"add": "speaker"}, {}, "'speaker', which is no stream of frames"),
        (ADD | {"to": "noise"}, {}, "names a stream twice"),
        (ADD | {"to": ["clean", "stereo"]}, {}, "to names one stream"),
        (ADD | {"into": "rir"}, {}, "'rir' exists already"),
        (ADD | {"to": "stereo"}, {}, r"shape \(2,\).*channel"),
        ({"reverb": "rir", "to": "whole"}, {}, "holds int64"),
        ({"reverb": "noise", "to": "clean"}, {}, "length: whole"),
        (ADD | {"add": "rir"}, {}, "'rir' is carried whole"),
        (ADD, {"clean": {"margin": [1, 0]}}, "51 frames, but 'noise' has 50"),
        (ADD, {"noise": {"role": "random", "length": 50}}, "100 frames, but 'noise' has 50"),
        (
            ADD,
            {"clean": {"sample_rate": 100}, "noise": {"role": "random", "sample_rate": 50}},
            "100 Hz, but 'noise' has 50 Hz",
        ),
    ],
)
def test_a_bad_step_is_named_before_any_batch(step, streams, message):
    arrays = signals([300])
    arrays["u0"] |= {"stereo": np.ones((300, 2)), "whole": np.arange(300), "speaker": "a"}
    with pytest.raises(ConfigError, match=f"augment, step 2.*{message}"):
        factory(arrays, [{"gain": 0, "to": "clean"}, step], streams, chunk_length="50-100")


def test_other_misuses_are_named():
    with pytest.raises(ConfigError, match="augment must be a list of steps"):
        factory(signals([300]), ADD)
    for taken in ("rir_lengths", "speaker"):
        with pytest.raises(ConfigError, match=f"into .* the batch holds '{taken}' already"):
            factory({"u0": signals([300])["u0"] | {"speaker": "a"}}, [ADD | {"into": taken}])
    with pytest.raises(ConfigError, match=r"augment needs .* Use a Corpus"):
        ChunkIterFactory(list(ramps([9]).items()), 1, chunk_length=4, augment=[ADD])


def test_noise_that_is_not_added_brings_no_nan():
    arrays = signals([300, 400])
    for each in arrays.values():
        each["noise"][::50] = np.nan
    steps = [{"add": "noise", "to": "clean", "snr": 0, "chance": 0}]
    for before, after in before_and_after(arrays, steps):
        assert np.array_equal(before["clean"], after["clean"]) and not after["noise"].any()


def test_each_step_that_adds_one_stream_has_its_own_chance():
    arrays = {"u": {"x": np.ones(8), "n": np.arange(1.0, 9)}}
    steps = [
        {"add": "n", "to": "x", "into": "one", "snr": 0, "chance": 0.5},
        {"gain": 0, "to": "n", "into": "in_one"},
        {"add": "n", "to": "x", "into": "two", "snr": 20, "chance": 0.5},
    ]
    settings = {"chunk_length": 8, "crops": 1000, "shuffle": True, "augment": steps}
    _, batch = next(ChunkIterFactory(Corpus.from_arrays(arrays), 1000, **settings).build_iter(1))
    first, second = ((batch[name] - batch["x"]).numpy() for name in ("one", "two"))
    np.testing.assert_allclose(first, batch["in_one"], atol=1e-9)
    np.testing.assert_allclose(second, batch["n"], atol=1e-9)
    np.testing.assert_allclose(np.square(second[second.any(1)]).mean(1), 0.01, rtol=1e-5)
    shares = np.bincount(2 * first.any(1) + second.any(1)) / 1000
    np.testing.assert_allclose(shares, 0.25, atol=0.05)
