"""`margin` and `pad_value: edge`, against a plain loop over frames."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, espnet, stitch
from tests.helpers import chunks, frozen, ramps, write_audio


def expected(frames, start, width, margin, pad_value, repeats):
    if repeats and len(frames) < width:
        frames = np.resize(frames, (width, *frames.shape[1:]))
    row, mask = [], []
    for n in range(start - margin[0], start + width + margin[1]):
        mask.append(0 <= n < len(frames))
        nearest = frames[min(max(n, 0), len(frames) - 1)]
        is_copied = mask[-1] or pad_value == "edge"
        row.append(nearest if is_copied else np.full_like(nearest, pad_value))
    return np.array(row), mask


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    margin=st.tuples(st.integers(0, 20), st.integers(0, 20)),
    pad_value=st.sampled_from([0, -7, "edge"]),
    short=st.sampled_from(["drop", "pad", "repeat"]),
    tail=st.sampled_from(["drop", "pad", "overlap"]),
    shuffle=st.booleans(),
    workers=st.sampled_from([0, 2]),
)
def test_margins_match_a_plain_loop(lengths, margin, pad_value, short, tail, shuffle, workers):
    arrays = ramps([3 * length for length in [*lengths, 9]])
    for each in arrays.values():
        each["y"] = np.stack([each["x"][::3], -each["x"][::3]], 1).astype(np.float32)
    keys = {"margin": margin, "pad_value": pad_value}
    order = {"short": short, "tail": tail, "shuffle": shuffle, "num_workers": workers}

    def epoch(keys):
        corpus = Corpus.from_arrays(arrays, {"x": keys, "y": {"hop": 3, **keys}})
        factory = ChunkIterFactory(
            corpus, 3, chunk_length="9-18", drop_last=False, emit_starts=True, **order
        )
        return list(chunks(factory.build_iter(1)))

    for (name, row), (plain_name, plain) in zip(epoch(keys), epoch({}), strict=True):
        start = int(plain["chunk_starts"])
        assert (name, row["chunk_starts"]) == (plain_name, start)
        for stream, hop in ("x", 1), ("y", 3):
            frames, width = arrays[name][stream], len(plain[stream])
            values, mask = expected(
                frames, start // hop, width, margin, pad_value, short == "repeat"
            )
            np.testing.assert_array_equal(row[stream], values, strict=True)
            assert row[f"{stream}_mask"].tolist() == mask
            if f"{stream}_lengths" in plain:
                assert row[f"{stream}_lengths"] == np.flatnonzero(mask)[-1] + 1


@pytest.mark.parametrize("suffix", ["wav", "flac"])
@pytest.mark.parametrize("memory", [0, "1GiB"])
def test_a_margin_in_time_stops_at_a_segments_ends(tmp_path, suffix, memory):
    table, audio = write_audio(tmp_path, [16000], suffix)
    (tmp_path / "segments").write_text("a u0 0.25 1\nb u0 1 1.75\n")
    keys = {"segments": tmp_path / "segments", "margin": ["100ms", "0.3s"], "pad_value": "edge"}
    corpus = Corpus({"x": {"path": table, **keys}})
    factory = ChunkIterFactory(corpus, 2, chunk_length="0.25s", emit_starts=True, memory=memory)
    parts = {"a": audio["u0"][2000:8000], "b": audio["u0"][8000:14000]}
    rows = list(chunks(factory.build_iter(1)))
    assert len(rows) == 10
    for name, row in rows:
        values, mask = expected(parts[name], row["chunk_starts"], 2000, (800, 2400), "edge", False)
        np.testing.assert_array_equal(row["x"], values)
        assert row["x_mask"].tolist() == mask


def test_a_margin_stops_at_a_skipped_span():
    frames = np.arange(1.0, 21)
    frames[8:10] = np.nan
    corpus = Corpus.from_arrays({"a": {"x": frames}}, {"x": {"margin": [3, 5]}}, skip="nan")
    rows = list(chunks(ChunkIterFactory(corpus, 1, chunk_length=4, emit_starts=True).build_iter(1)))
    assert [row["chunk_starts"] for _, row in rows] == [0, 2, 4, 10, 12, 14, 16]
    for _, row in rows:
        first, stop = (0, 8) if row["chunk_starts"] < 8 else (10, 20)
        values, mask = expected(
            frames[first:stop], row["chunk_starts"] - first, 4, (3, 5), 0, False
        )
        assert (row["x"].tolist(), row["x_mask"].tolist()) == (values.tolist(), mask)


def test_turns_take_a_margin(tmp_path):
    table, _ = write_audio(tmp_path, [8000])
    (tmp_path / "a.rttm").write_text("SPEAKER u0 1 0.4 0.3 <NA> <NA> ann <NA> <NA>\n")
    turns = {"path": tmp_path / "a.rttm", "hop": 800, "margin": ["0.2s", "0.1s"]}
    factory = ChunkIterFactory(Corpus({"x": table, "turns": turns}), 1, chunk_length="0.5s")
    _, batch = next(factory.build_iter(1))
    assert batch["turns"][0, :, 0].tolist() == [0, 0, 0, 0, 0, 0, 1, 1]


def test_a_time_counts_in_the_streams_own_frames():
    arrays = {"a": {"x": np.arange(100), "y": np.arange(10)}}
    streams = {"x": {"sample_rate": 100}, "y": {"hop": 10, "margin": ["0.2s", 1]}}
    factory = ChunkIterFactory(Corpus.from_arrays(arrays, streams), 1, chunk_length="1s")
    [(_, batch)] = factory.build_iter(1)
    assert list(batch) == ["x", "y", "y_mask"]
    assert batch["y"].tolist() == [[0, 0, *range(10), 0]]


def test_edge_pads_a_short_sequence_without_a_margin():
    corpus = Corpus.from_arrays(ramps([3]), {"x": {"pad_value": "edge"}})
    [(_, batch)] = ChunkIterFactory(corpus, 1, chunk_length=5, short="pad").build_iter(1)
    assert {key: value.tolist() for key, value in batch.items()} == {
        "x": [[0, 1, 2, 2, 2]],
        "x_lengths": [3],
    }


def with_margin(margin, **settings):
    corpus = Corpus.from_arrays(ramps([20, 9]), {"x": {"margin": margin}})
    return ChunkIterFactory(corpus, 2, chunk_length=4, **settings)


def test_a_state_knows_the_margin():
    batches = with_margin([1, 2]).build_iter(1)
    next(batches)
    state = batches.state_dict()
    assert frozen(with_margin([1, 2]).resume(state)) == frozen(batches)
    with pytest.raises(ConfigError, match="margin of x"):
        with_margin([2, 1]).resume(state)


def test_stitch_gives_a_model_its_context():
    factory = with_margin([1, 1], short="pad", tail="overlap", drop_last=False)
    outputs = dict(stitch(factory, lambda batch: batch["x"][:, :-2] + batch["x"][:, 2:]))
    assert outputs["u0"].tolist() == np.convolve(np.arange(20), [1, 0, 1], "same").tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"margin": 3}, r"data.y.margin must be \[before, after\]"),
        ({"margin": [1, 2, 3]}, r"data.y.margin must be \[before, after\]"),
        ({"margin": [-1, 2]}, "data.y.margin must be whole frames"),
        ({"margin": [1.5, 2]}, "data.y.margin must be whole frames"),
        ({"margin": ["1s", 0]}, "data.y.margin is 1.0s, but the data has no sample rate"),
        ({"margin": [1, 1], "role": "whole"}, "data.y.margin does not apply to role: whole"),
        ({"pad_value": "reflect"}, "data.y.pad_value must be a number or edge"),
        ({"margin": [1, 1]}, "adds 'y_mask' to the batch itself"),
    ],
)
def test_bad_keys_are_named(keys, message):
    arrays = {"a": dict.fromkeys(["x", "y", "y_mask"], np.arange(8))}
    with pytest.raises(ConfigError, match=message):
        ChunkIterFactory(Corpus.from_arrays(arrays, {"y": keys}), 1, chunk_length=4)


@pytest.mark.parametrize("keys", [{"margin": [1, 1]}, {"role": "random"}], ids=str)
def test_the_espnet_classes_name_what_they_cannot_do(keys):
    corpus = Corpus.from_arrays({"a": dict.fromkeys("xy", np.arange(8))}, {"y": keys})
    common = {"batches": [["a"]], "collate_fn": espnet.CommonCollateFn()}
    with pytest.raises(ConfigError, match=f"data.y has .*{next(iter(keys))}"):
        espnet.ChunkIterFactory(corpus, 1, chunk_length=4, **common).build_iter(1)
    with pytest.raises(ConfigError, match=f"data.y has .*{next(iter(keys))}"):
        espnet.SequenceIterFactory(corpus, **common)


def test_a_margin_that_no_memory_holds_is_named():
    corpus = Corpus.from_arrays({"a": {"x": np.ones((8, 2**14))}}, {"x": {"margin": [0, 2**31]}})
    with pytest.raises(ConfigError, match=r"no memory for stream 'x'.* margin"):
        next(ChunkIterFactory(corpus, 1, chunk_length=4).build_iter(1))
