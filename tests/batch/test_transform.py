import os
import signal
from functools import partial

import numpy as np
import pytest
import torch

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from seqchunk.cli import main
from tests.helpers import chunks, frozen, ramps

CORPUS = Corpus.from_arrays(ramps([40, 60, 80]))
EXECUTORS = [{"num_workers": 0}, {"num_workers": 3}, {"num_workers": 2, "executor": "process"}]


def noisy(chunk, rng):
    start = chunk["x"][0]
    chunk["x"] += 1_000_000
    return {"pair": torch.as_tensor(chunk["x"]).view(2, -1), "at": start, "noise": rng.random()}


def make(transform, batch_size=4, **chosen):
    return ChunkIterFactory(
        CORPUS, batch_size, chunk_length=8, shuffle=True, transform=transform, **chosen
    )


def test_a_transform_may_change_shapes_keys_and_its_own_input():
    done = list(chunks(make(noisy).build_iter(0)))
    for (_, chunk), (_, plain) in zip(done, chunks(make(None).build_iter(0)), strict=True):
        assert list(chunk) == ["pair", "at", "noise"]
        assert np.array_equal(chunk["pair"], plain["x"].reshape(2, 4) + 1_000_000)
    later = list(chunks(make(noisy).build_iter(1)))
    assert len({float(chunk["noise"]) for _, chunk in done + later}) == 2 * len(done)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_chunk_has_the_same_generator_everywhere(executor):
    want = list(make(noisy, num_workers=1).build_iter(3))
    factory = make(noisy, **executor)
    with factory.build_iter(3) as batches:
        head, state = [next(batches)], batches.state_dict()
    assert frozen(head + list(factory.resume(state))) == frozen(want)
    halves = make(noisy, 2, rank=1, world_size=2, **executor).build_iter(3)
    assert [b["noise"].tolist() for _, b in halves] == [b["noise"][2:].tolist() for _, b in want]


def divides_by_zero(chunk, rng):
    return 1 / 0


@pytest.mark.parametrize("executor", EXECUTORS)
def test_its_error_arrives_with_the_cause(executor):
    with pytest.raises(DataError, match="transform failed on id 'u") as caught:
        list(make(divides_by_zero, **executor).build_iter(0))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda chunk, rng: None, "returned None"),
        (lambda chunk, rng: {str(rng.random()): 1}, "same keys"),
        (lambda chunk, rng: {"x": chunk["x"][None, : rng.integers(1, 8)]}, "'x' has the shape"),
        (lambda chunk, rng: {"x": torch.ones(2).bfloat16()}, "'x'.*BFloat16"),
    ],
)
def test_results_that_cannot_be_stacked_are_explained(transform, message):
    with pytest.raises(DataError, match=message):
        list(make(transform).build_iter(0))


def dies(chunk, rng):
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_killed_worker_is_an_error():
    with pytest.raises(DataError, match="exit code -9"):
        list(make(dies, num_workers=2, executor="process").build_iter(0))


# info


def noted(chunk, rng, info):
    return {"id": info.id, "start": info.start, "rates": info.sample_rates, "drawn": rng.random()}


class Noting(torch.nn.Module):
    def forward(self, chunk, rng, info, unused=None):
        return noted(chunk, rng, info)


class NotingByKeyword:
    def __call__(self, chunk, generator, unused=None, *, info):
        return noted(chunk, generator, info)


@pytest.mark.parametrize(
    ("transform", "executor"),
    [
        (noted, EXECUTORS[2]),
        (Noting(), EXECUTORS[1]),
        (partial(Noting(), unused=1), EXECUTORS[0]),
        (NotingByKeyword(), EXECUTORS[0]),
        (partial(lambda unused, chunk, rng, info=None: noted(chunk, rng, info), 1), EXECUTORS[0]),
        (lambda chunk, info, rng: noted(chunk, rng, info), EXECUTORS[0]),
    ],
)
def test_info_tells_of_the_row(transform, executor, tmp_path):
    (tmp_path / "a.uem").write_text("a 1 0.5 1.5\n")
    arrays = {"a": {"x": np.zeros(40), "y": np.zeros(10), "voice": np.zeros(3)}}
    keys = {"x": {"sample_rate": 10}, "y": {"hop": 4}, "voice": {"role": "whole"}}
    corpus = Corpus.from_arrays(arrays, keys, regions=str(tmp_path / "a.uem"))
    chosen = {"batch_size": 1, "chunk_length": 4, "chunk_shift": 4, "num_workers": 0}
    corpus_factory = partial(ChunkIterFactory, corpus, **chosen)
    plain = corpus_factory(emit_starts=True, transform=lambda c, rng: c | {"drawn": rng.random()})
    [(_, want)] = plain.build_iter(0)
    [(_, batch)] = corpus_factory(transform=transform, **executor).build_iter(0)
    assert batch["id"] == ["a"]
    assert batch["start"].tolist() == want["chunk_starts"].tolist() == [8]
    assert batch["rates"] == [{"x": 10, "y": 2.5, "voice": None}]
    assert batch["drawn"] == want["drawn"]


def test_a_plain_dataset_has_info_without_rates():
    factory = ChunkIterFactory(
        {"a": {"x": np.zeros(12)}}, 2, None, 8, num_workers=0, transform=noted
    )
    [(_, batch)] = factory.build_iter(0)
    assert (batch["id"], batch["start"].tolist()) == (["a", "a"], [0, 4])
    assert batch["rates"] == [{"x": None}] * 2


def test_info_needs_no_rng_and_replaces_no_value_that_the_user_bound():
    ids, batch = next(make(lambda chunk, info, n=7: {"id": info.id, "n": n}).build_iter(0))
    assert (batch["id"], batch["n"].tolist()) == (ids, [7] * 4)
    bound = partial(lambda chunk, rng, info: chunk | {"n": info}, info=7)
    _, batch = next(make(bound).build_iter(0))
    assert (list(batch), batch["n"].tolist()) == (["x", "n"], [7] * 4)
    for wrong in (lambda info, chunk: chunk, lambda chunk, rng, info, more: chunk):
        with pytest.raises(ConfigError, match="a chunk, an rng and info"):
            make(wrong)


# Results of unequal length

TEXTS = {"a": "", "b": "hi", "c": "hello", "d": "x", "e": "two words", "f": ""}
ARRAYS = {
    name: {"x": np.arange(1.0, 12 + 3 * n), "text": text}
    for n, (name, text) in enumerate(TEXTS.items())
}


def whole_batches(transform, pad_value=-1, **chosen):
    keys = {"x": {"pad_value": pad_value}, "text": {"type": "text", "pad_value": -100}}
    chosen = {"batch_size": 3, "chunk_length": "whole", "num_workers": 0} | chosen
    corpus = Corpus.from_arrays(ARRAYS, keys)
    return list(ChunkIterFactory(corpus, transform=transform, **chosen).build_iter(0))


def padded(rows, value):
    return [[*row, *[value] * (max(map(len, rows)) - len(row))] for row in rows]


@pytest.mark.parametrize("fit", ["pad", "concat"])
@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("container", [list, np.array, torch.tensor])
def test_tokens_are_padded_integers_with_lengths_in_every_batch(container, size, fit):
    def tokenise(chunk, rng):
        tokens = container(list(chunk["text"].encode()))
        return {"text": tokens, "tokens": tokens, "vector": np.ones(2), "raw": chunk["text"]}

    for ids, batch in whole_batches(tokenise, batch_size=size, fit=fit):
        want = [list(TEXTS[name].encode()) for name in ids]
        for key, pad_value in [("text", -100), ("tokens", 0)]:
            assert batch[key].dtype == torch.int64
            assert batch[key].tolist() == padded(want, pad_value)
            assert batch[f"{key}_lengths"].tolist() == list(map(len, want))
        assert batch["vector"].shape == (size, 2)
        assert batch["raw"] == [TEXTS[name] for name in ids]


def slower(chunk):
    return np.repeat(chunk["x"], 2)


def slower_in_place(chunk, rng):
    chunk["x"] = slower(chunk)
    return chunk


@pytest.mark.parametrize(
    ("transform", "chosen"),
    [
        (slower_in_place, {}),
        (slower_in_place, {"batch_size": 1}),
        (slower_in_place, {"fit": "concat", **EXECUTORS[2]}),
        (lambda chunk, rng: {"x": slower(chunk)}, {}),
        (lambda chunk, rng: {"x_lengths": 2 * chunk["x_lengths"], "x": slower(chunk)}, {}),
        (
            lambda chunk, rng: {"x": slower(chunk), "x_lengths": torch.tensor(chunk["x_lengths"])},
            {},
        ),
    ],
)
def test_a_change_of_speed_sees_no_padding_and_gets_true_lengths(transform, chosen):
    for ids, batch in whole_batches(transform, **chosen):
        want = [slower(ARRAYS[name]).tolist() for name in ids]
        assert batch["x_lengths"].tolist() == list(map(len, want))
        joined = np.concatenate(want).tolist() if "fit" in chosen else padded(want, -1)
        assert batch["x"].tolist() == joined


def test_lengths_that_the_transform_sets_stay():
    def to_one_size(chunk, rng):
        return {"x": np.pad(chunk["x"], (0, 40))[:40], "x_lengths": len(chunk["x"])}

    for ids, batch in whole_batches(to_one_size):
        assert batch["x_lengths"].tolist() == [len(ARRAYS[name]["x"]) for name in ids]


@pytest.mark.parametrize("fit", ["pad", "crop", "concat"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_transform_that_keeps_lengths_keeps_the_batch(fit, rank):
    keys = {"x": {"pad_value": "edge", "margin": None if fit == "concat" else [2, 1]}}
    corpus = Corpus.from_arrays(ramps(range(5, 17)), keys)
    chosen = {"fit": fit, "rank": rank, "world_size": 2, "num_workers": 0}
    factory = partial(ChunkIterFactory, corpus, 2, None, "whole", **chosen)
    done = list(factory(transform=lambda chunk, rng: chunk | {"y": chunk["x"]}).build_iter(0))
    for _, batch in done:
        assert torch.equal(batch.pop("y_lengths"), batch["x_lengths"])
        assert batch.pop("y").shape == batch["x"].shape or fit == "concat"
    assert frozen(done) == frozen(factory().build_iter(0))


def test_a_pad_value_must_suit_the_dtype_of_the_result():
    with pytest.raises(DataError, match=r"data.x.pad_value is -1, which the uint8 frames"):
        whole_batches(lambda chunk, rng: {"x": chunk["x"].astype(np.uint8)})


def test_chunks_gain_lengths_always_with_info_and_else_with_a_warning(caplog):
    def cut(chunk, rng):
        return {"cut": chunk["x"][: rng.integers(1, 9)]}

    assert all(list(batch) == ["cut"] for _, batch in make(cut, 1).build_iter(0))
    assert not caplog.text
    _, batch = next(make(cut, 8).build_iter(0))
    assert batch["cut_lengths"].tolist() == (batch["cut"] > 0).sum(1).tolist()
    assert "only batches whose rows differ" in caplog.text
    for _, batch in make(lambda chunk, rng, info: cut(chunk, rng), 1).build_iter(0):
        assert batch["cut_lengths"].tolist() == [batch["cut"].shape[1]]


@pytest.mark.parametrize("change", [np.negative, np.transpose, lambda x: x[None]])
@pytest.mark.parametrize("frame", [(), (2,)])
def test_a_padded_chunk_keeps_its_length(change, frame):
    corpus = Corpus.from_arrays({str(n): {"x": np.ones((n, *frame))} for n in (3, 8)})
    chosen = {"short": "pad", "transform": lambda row, rng, info: row | {"x": change(row["x"])}}
    factory = ChunkIterFactory(corpus, 2, None, 8, **chosen)
    assert next(factory.build_iter(0))[1]["x_lengths"].tolist() == [3, 8]


@pytest.mark.parametrize("change", [np.transpose, lambda x: x[None]])
def test_a_cropped_row_keeps_its_length_with_channels_first(change):
    corpus = Corpus.from_arrays({str(n): {"x": np.ones((n, 2))} for n in (5, 8)})
    chosen = {"fit": "crop", "transform": lambda row, rng: row | {"x": change(row["x"])}}
    factory = ChunkIterFactory(corpus, 2, None, "whole", **chosen)
    assert next(factory.build_iter(0))[1]["x_lengths"].tolist() == [5, 5]


def test_lengths_of_none_leave_out_the_key_and_the_padding_of_other_ranks():
    def without_lengths(chunk, rng):
        arrays = {"text": list(chunk["text"].encode()), "vector": np.ones(23)}
        return arrays | {"text_lengths": None, "vector_lengths": None, "other": None}

    for ids, batch in whole_batches(without_lengths):
        assert list(batch) == ["text", "vector", "other"]
        assert batch["text"].tolist() == padded([TEXTS[name].encode() for name in ids], -100)
    # Row "e" has 23 frames too, and shares its step with a longer one.
    for rank in (0, 1):
        batches = whole_batches(without_lengths, batch_size=1, rank=rank, world_size=2)
        assert {batch["vector"].shape for _, batch in batches} == {(1, 23)}


@pytest.mark.parametrize("command", ["pack", "index"])
def test_stored_text_and_spans_keep_their_pad_values(command, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.zeros(9))
    (tmp_path / "text").write_text("a hi\nb x\n")
    (tmp_path / "spans.csv").write_text("id,start,end,text\na,0,1,so\n")
    (tmp_path / "recipe.yaml").write_text(
        "data:\n"
        "  x: {path: '*.npy', sample_rate: 1}\n"
        "  text: {path: text, type: text, pad_value: -100}\n"
        "  words: {path: spans.csv, type: spans, pad_value: -1}\n"
        "chunk_length: whole\n"
        "batch_size: 2\n"
    )
    assert main([command, str(tmp_path / "recipe.yaml"), str(tmp_path / "out")]) == 0

    def tokenise(chunk, rng):
        words = np.array([len(text) for _, _, text in chunk["words"]])
        return {"text": list(chunk["text"].encode()), "words": words}

    stored = tmp_path / "out/recipe.yaml"
    [(ids, batch)] = from_recipe(stored, transform=tokenise).build_iter(0)
    assert batch["text"][ids.index("b")].tolist() == [120, -100]
    assert dict(zip(ids, batch["words"].tolist(), strict=True)) == {"a": [2], "b": [-1]}
    unchanged = from_recipe(stored, batch_size=1, transform=lambda chunk, rng: chunk)
    words = {ids[0]: batch["words"] for ids, batch in unchanged.build_iter(0)}
    assert words == {"a": [[(0, 1, "so")]], "b": [[]]}
