from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError
from tests.helpers import chunks, frozen, ramps

ENROL = 5


@st.composite
def cases(draw):
    hop = draw(st.sampled_from([1, 1, 2, 3]))
    arrays = {}
    for n, frames in enumerate(draw(st.lists(st.integers(1, 40), min_size=4, max_size=12))):
        base = 1000.0 * (n + 1)
        arrays[f"u{n}"] = {
            "x": base + np.arange(frames * hop + (n % hop)),
            "y": np.stack([np.arange(frames), np.full(frames, n)], 1).astype(np.int16),
            "enrol": base + np.arange(draw(st.integers(3, 12))),
            "words": np.arange(n % 3 + 1),
            "speaker": f"s{n % 2}",
            "room": f"r{n // 2 % 2}",
            "weight": np.float32(n),
        }
    low = draw(st.integers(1, 6)) * hop
    chosen = {
        "batch_size": draw(st.integers(1, 4)),
        "chunk_length": draw(st.sampled_from([low, f"{low}-{3 * low}", [low, 2 * low]])),
        "chunk_shift_ratio": draw(st.sampled_from([0.29, 0.5, 1, 1.5])),
        "num_cache_chunks": draw(st.sampled_from([None, 4, "all"])),
        "num_samples_per_epoch": draw(st.sampled_from([None, None, 7])),
        "shuffle": draw(st.booleans()),
        "short": draw(st.sampled_from(["drop", "pad", "repeat"])),
        "drop_last": draw(st.booleans()),
        "group_by": draw(st.sampled_from([None, "room"])),
        "balance_by": draw(st.sampled_from([None, None, "speaker"])),
        "steps_per_epoch": draw(st.sampled_from([None, None, 9])),
        "seed": draw(st.integers(0, 9)),
    }
    cutting = [{}, {"tail": "pad"}, {"tail": "overlap"}, {"crops": 1}, {"crops": 3}]
    return arrays, hop, chosen | draw(st.sampled_from(cutting))


def corpus_for(arrays, hop):
    streams = {
        "y": {"hop": hop, "pad_value": -1},
        "enrol": {"role": "crop", "length": ENROL},
        "words": {"role": "whole", "pad_value": 99},
    }
    return Corpus.from_arrays(arrays, streams)


def filled(frames, width, repeat, value):
    rows = list(frames)
    while len(rows) < width:
        rows.append(rows[len(rows) % len(frames)] if repeat else np.full_like(frames[0], value))
    return np.array(rows), width if repeat else len(frames)


def expected_chunk(sample, hop, chosen, got, longest_words):
    """What a plain loop cuts, given where the chunk and its enrolment crop start."""
    start, width = int(got["chunk_starts"]), len(got["x"])
    common = len(sample["y"]) * hop
    assert start % hop == width % hop == 0
    assert start < common
    repeat = chosen["short"] == "repeat"
    short = repeat and common < width
    first = int(got["enrol"][0] - sample["enrol"][0])
    assert 0 <= first <= max(len(sample["enrol"]) - ENROL, 0)
    pairs = {
        "x": filled(sample["x"][:common][start : start + width], width, short, 0),
        "y": filled(sample["y"][start // hop : (start + width) // hop], width // hop, short, -1),
        "enrol": filled(sample["enrol"][first : first + ENROL], ENROL, repeat, 0),
        "words": filled(sample["words"], longest_words, False, 99),
    }
    want = {name: frames for name, (frames, _) in pairs.items()}
    if "pad" in (chosen["short"], chosen.get("tail")):
        want |= {f"{name}_lengths": length for name, (_, length) in pairs.items()}
    else:
        assert (pairs["x"][1], pairs["enrol"][1]) == (width, ENROL)
    labels = {"speaker": int(sample["speaker"][1]), "room": int(sample["room"][1])}
    others = {"weight": sample["weight"], "chunk_starts": start}
    return want | labels | others | {"words_lengths": len(sample["words"])}


def first_epoch(corpus, **chosen):
    try:
        return ChunkIterFactory(corpus, emit_starts=True, **chosen).build_iter(1)
    except DataError as error:
        assert "no batch" in str(error)
        return None


@given(cases())
@settings(max_examples=150)
def test_any_settings_agree_with_a_plain_loop(case):
    arrays, hop, chosen = case
    if (batches := first_epoch(corpus_for(arrays, hop), **chosen, num_workers=0)) is None:
        return
    promised, steps = len(batches), 0
    for ids, batch in batches:
        steps += 1
        longest_words = max(len(arrays[name]["words"]) for name in ids)
        for name, got in chunks([(ids, batch)]):
            want = expected_chunk(arrays[name], hop, chosen, got, longest_words)
            assert got.keys() == want.keys()
            for key in want:
                np.testing.assert_array_equal(got[key], want[key], err_msg=key)
        assert (batch["x"].dtype, batch["y"].dtype) == (torch.float64, torch.int16)
        assert not chosen["group_by"] or len(set(batch["room"].tolist())) == 1
    assert steps == promised


@given(cases(), st.sampled_from([0, 300, 3000]), st.integers(0, 20))
@settings(max_examples=60)
def test_workers_memory_ranks_and_resume_change_nothing(case, memory, step):
    arrays, hop, chosen = case
    chosen |= {"drop_last": True}
    corpus, size = corpus_for(arrays, hop), chosen.pop("batch_size")
    if (batches := first_epoch(corpus, batch_size=2 * size, **chosen, num_workers=0)) is None:
        return
    whole = list(batches)
    factory = ChunkIterFactory(
        corpus, 2 * size, emit_starts=True, **chosen, num_workers=3, memory=memory
    )
    with factory.build_iter(1) as batches:
        head = [next(batches) for _ in range(min(step, len(whole)))]
        state = batches.state_dict()
    assert frozen(head + list(factory.resume(state))) == frozen(whole)
    ranks = [first_epoch(corpus, batch_size=size, **chosen, rank=r, world_size=2) for r in (0, 1)]
    for (ids, batch), (ids0, batch0), (ids1, batch1) in zip(whole, *ranks, strict=True):
        assert ids == ids0 + ids1
        for key in ("x", "y", "enrol"):
            assert torch.equal(batch[key], torch.cat([batch0[key], batch1[key]]))


@pytest.mark.parametrize("tail", ["pad", "overlap"])
def test_validation_sees_every_frame(tail):
    arrays = ramps([1, 7, 8, 9, 30, 31])
    factory = ChunkIterFactory(
        Corpus.from_arrays(arrays), 4, chunk_length=8, short="pad", tail=tail, drop_last=False
    )
    seen = set()
    for _, chunk in chunks(factory.build_iter(0)):
        assert chunk["x_lengths"] > 0
        seen.update(chunk["x"][: chunk["x_lengths"]].tolist())
    assert seen == {value for sample in arrays.values() for value in sample["x"].tolist()}


def test_a_crop_stream_starts_anywhere_and_anew_each_epoch():
    corpus = Corpus.from_arrays(
        {"a": {"x": np.arange(400), "enrol": np.arange(8)}},
        {"enrol": {"role": "crop", "length": 5}},
    )
    factory = ChunkIterFactory(corpus, 400, chunk_length=1, shuffle=True)
    first, second = (next(factory.build_iter(epoch))[1] for epoch in (1, 2))
    counts = Counter(first["enrol"][:, 0].tolist())
    assert sorted(counts) == [0, 1, 2, 3]
    assert min(counts.values()) > 70
    starts = [each["enrol"][each["x"][:, 0].argsort(), 0] for each in (first, second)]
    assert not torch.equal(*starts)


def test_arrays_of_different_rates_line_up_by_time():
    arrays = {"a": {"fast": np.arange(300) / 30, "slow": np.arange(201) / 20}}
    corpus = Corpus.from_arrays(arrays, {"fast": {"sample_rate": 30}, "slow": {"sample_rate": 20}})
    factory = ChunkIterFactory(corpus, 2, chunk_length="1s-2s", shuffle=True)
    for epoch in range(5):
        for _, chunk in chunks(factory.build_iter(epoch)):
            assert chunk["fast"][0] == pytest.approx(chunk["slow"][0])
            assert 2 * len(chunk["fast"]) == 3 * len(chunk["slow"])


@pytest.mark.parametrize(
    ("frames", "keys"), [(99, {}), (101, {}), (4, {"hop": 10}), (16, {"hop": 10})]
)
def test_streams_that_do_not_line_up_are_refused(frames, keys):
    corpus = Corpus.from_arrays({"a": {"x": np.ones(100), "y": np.ones(frames)}}, {"y": keys})
    with pytest.raises(DataError, match=rf"'a' has {frames} frames in stream 'y'.* 100 frames"):
        ChunkIterFactory(corpus, 1, chunk_length=10)


@pytest.mark.parametrize(
    ("streams", "chosen", "message"),
    [
        ({"y": {"pad_value": -1}}, {}, "pad_value is -1.*uint8"),
        ({"y": {"role": "crop", "length": "2-3"}}, {}, "single length"),
        ({"x": {"hop": 2}}, {}, "data.x.hop"),
        ({}, {"short": "pad"}, "x_lengths"),
        ({}, {"group_by": "y"}, "group_by must name a label"),
        ({}, {"chunk_length": "1s"}, "sample_rate"),
    ],
)
def test_settings_that_do_not_fit_the_streams_are_refused(streams, chosen, message):
    arrays = {"a": {"x": np.ones(9), "y": np.ones(9, np.uint8), "x_lengths": 9}}
    with pytest.raises(ConfigError, match=message):
        ChunkIterFactory(Corpus.from_arrays(arrays, streams), 1, **{"chunk_length": 4} | chosen)


@pytest.mark.parametrize("width", [4, 5000])
def test_a_batch_belongs_to_the_caller(width):
    arrays = ramps([30 * width] * 8)
    factory = ChunkIterFactory(Corpus.from_arrays(arrays), 8, chunk_length=width, emit_starts=True)
    want, kept = frozen(factory.build_iter(0)), []
    for step, (ids, batch) in enumerate(factory.build_iter(0)):
        assert frozen([(ids, batch)]) == [want[step]]
        assert all(value.is_contiguous() for value in batch.values())
        for value in batch.values():
            value.fill_(-step)
        # A view keeps its memory too, after the batch itself is gone.
        kept.append(batch["x"][1:].numpy() if step % 3 == 0 else None)
    assert all((view == -step).all() for step, view in enumerate(kept) if view is not None)
    assert frozen(factory.build_iter(0)) == want
    assert arrays["u0"]["x"].min() == 0
