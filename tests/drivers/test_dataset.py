import random
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError
from tests.helpers import chunks, frozen, ramps


def plain_grid(length, width, shift, short, tail):
    if length < width:
        return [] if short == "drop" else [0]
    starts = list(range(0, length - width + 1, shift))
    if starts[-1] + width < length and tail == "overlap":
        starts.append(length - width)
    if starts[-1] + width < length and tail == "pad" and starts[-1] + shift < length:
        starts.append(starts[-1] + shift)
    return starts


@given(
    lengths=st.lists(st.integers(1, 60), min_size=1, max_size=50),
    width=st.integers(1, 12),
    ratio=st.sampled_from([0.5, 1, 4]),
    short=st.sampled_from(["drop", "pad", "repeat"]),
    tail=st.sampled_from(["drop", "pad", "overlap"]),
    size=st.integers(1, 5),
    shuffle=st.booleans(),
)
@settings(max_examples=80)
def test_every_chunk_of_the_grid_comes_once(lengths, width, ratio, short, tail, size, shuffle):
    dataset = ramps([*lengths, width])
    chosen = {"short": short, "tail": tail, "drop_last": False, "emit_starts": True}
    chosen |= {"shuffle": shuffle and tail != "drop", "num_workers": 0}
    factory = ChunkIterFactory(dataset, size, None, width, ratio, 6, **chosen)
    got = Counter()
    for name, chunk in chunks(factory.build_iter(0)):
        got[name, int(chunk["chunk_starts"])] += 1
        whole = dataset[name]["x"]
        want = list(whole[chunk["chunk_starts"] :][:width])
        if len(whole) < width and short == "repeat":
            want = (want * width)[:width]
        assert chunk.get("x_lengths", width) == len(want)
        assert chunk["x"].tolist() == want + [0] * (width - len(want))
    shift = max(1, int(width * ratio))
    assert got == Counter(
        (name, start)
        for name, sample in dataset.items()
        for start in plain_grid(len(sample["x"]), width, shift, short, tail)
    )


class Watched:
    """Counts how many of its arrays are alive."""

    def __init__(self, lengths):
        self.lengths, self.alive, self.most = lengths, weakref.WeakValueDictionary(), 0

    def __len__(self):
        return len(self.lengths)

    def __getitem__(self, key):
        self.alive[key] = array = key * 100_000 + np.arange(self.lengths[key])
        self.most = max(self.most, len(self.alive))
        return {"x": array}


def test_a_wide_range_loses_less_than_a_batch_and_mixes():
    dataset = Watched(np.random.default_rng(0).integers(500, 1500, 1000))
    chosen = {"chunk_length": "200-400", "shuffle": True, "num_workers": 0}
    epoch = list(ChunkIterFactory(dataset, 128, **chosen).build_iter(1))
    every = ChunkIterFactory(dataset, 128, **chosen, drop_last=False).build_iter(1)
    assert 0 <= sum(len(ids) for ids, _ in every) - 128 * len(epoch) < 128
    widths = [batch["x"].shape[1] for _, batch in epoch]
    assert (min(widths) < 230, max(widths) > 370, len(set(widths)) >= 10) == (True, True, True)
    assert np.mean([len(set(ids)) for ids, _ in epoch]) > 50


@pytest.mark.parametrize(
    ("chosen", "most"), [({"chunk_length": "200-400"}, 200), ({"chunk_length": 99, "crops": 2}, 70)]
)
def test_the_corpus_is_not_held_in_memory(chosen, most):
    dataset = Watched([1500] * 3000)
    factory = ChunkIterFactory(
        dataset, 8, num_cache_chunks=256, shuffle=True, num_workers=0, **chosen
    )
    for name, chunk in chunks(factory.build_iter(0)):
        assert chunk["x"][0] // 100_000 == int(name)
        assert chunk["x"][-1] - chunk["x"][0] == len(chunk["x"]) - 1
    assert dataset.most < most


class Augmenting:
    def __len__(self):
        return 12

    def __getitem__(self, key):
        draws = [random.random(), np.random.rand(), torch.rand(1).item()]
        x = torch.ones(random.randint(20, 40), 1) * torch.tensor(draws)
        return f"id{key}", {"x": x, "label": key % 2, "text": f"t{key}"}


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_augmentation_is_the_same_for_any_workers_and_spares_the_callers_state():
    def epoch(number, workers):
        chosen = {"chunk_length": "8-10", "shuffle": True, "num_workers": workers}
        return list(ChunkIterFactory(Augmenting(), 4, **chosen).build_iter(number))

    before = random_states()
    first = epoch(1, 0)
    assert frozen(first) == frozen(epoch(1, 1)) == frozen(epoch(1, 3))
    assert random_states() == before
    visits = {tuple(chunk["x"][0].tolist()) for _, chunk in chunks(first + epoch(2, 0))}
    assert len({value for visit in visits for value in visit}) == 3 * len(visits) > 3 * 20
    for ids, batch in first:
        assert batch["text"] == [f"t{name[2:]}" for name in ids]
        assert batch["label"].tolist() == [int(name[2:]) % 2 for name in ids]


def test_groups_and_shapes_never_share_a_batch():
    dataset = {n: {"x": np.ones((20, 1 + n % 2)), "room": "abc"[n % 3]} for n in range(24)}
    chosen = {"group_by": "room", "shuffle": True, "drop_last": False, "num_workers": 0}
    epoch = list(ChunkIterFactory(dataset, 5, chunk_length=10, **chosen).build_iter(0))
    assert all(len({int(name) % 6 for name in ids}) == 1 for ids, _ in epoch)
    assert sum(len(ids) for ids, _ in epoch) == 24 * 3


def test_with_a_collate_fn_only_keys_with_lengths_are_cut():
    def collate(samples):
        ((name, x),) = samples
        batch = {"x": torch.tensor(x)[None], "x_lengths": torch.tensor([len(x)])}
        return [name], batch | {"vector": torch.tensor([[1.0, 2.0, 3.0]])}

    factory = ChunkIterFactory({"k": ("a", [0, 1, 2])}, 2, [["k"]], 2, collate_fn=collate)
    ((ids, batch),) = factory.build_iter(0)
    assert ids == ["a", "a"]
    lists = {key: value.tolist() for key, value in batch.items()}
    assert lists == {"x": [[0, 1], [1, 2]], "vector": [[1, 2, 3]] * 2}


@pytest.mark.parametrize("as_corpus", [False, True])
def test_limited_epochs_walk_through_the_corpus(as_corpus):
    dataset = Corpus.from_arrays(ramps([4] * 12)) if as_corpus else ramps([4] * 12)
    factory = ChunkIterFactory(dataset, 1, None, 4, num_samples_per_epoch=4, shuffle=True)
    ids = [name for epoch in range(3) for name, _ in chunks(factory.build_iter(epoch))]
    assert sorted(ids) == sorted(f"u{n}" for n in range(12))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"x": np.ones(9), "y": np.ones(7)}, "'b' has 7 frames in stream 'y', but 9 in stream 'x'"),
        ({"x": np.ones(9)}, r"'b' has the streams \['x'\], but id 'a' has \['x', 'y'\]"),
        ({"x": np.ones(9), "y": 1}, "'b'.*'y .not cut.'"),
        (np.ones(9), r"dataset\['b'\] gave"),
        ({"x": 1, "y": 2}, "'b' has nothing to cut"),
        ({"x": np.ones(9), "y": torch.ones(9).bfloat16()}, "'b', 'y'.*BFloat16"),
    ],
)
def test_a_bad_sample_is_named(second, message, workers):
    dataset = {"a": {"x": np.ones(9), "y": np.ones(9)}, "b": second}
    with pytest.raises(DataError, match=message):
        list(ChunkIterFactory(dataset, 1, chunk_length=4, num_workers=workers).build_iter(0))


@pytest.mark.parametrize("values", [[1, None], [None, 1], [[[1], [1, 2]]] * 2, [np.array("a")] * 2])
def test_what_is_not_all_numbers_comes_as_a_list(values):
    dataset = [{"x": np.ones(4), "note": value} for value in values]
    _, batch = next(ChunkIterFactory(dataset, 2, None, 4, num_workers=0).build_iter(0))
    assert isinstance(batch["note"], list)
    assert batch["note"] == values


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"count": 1}, "a row for each sample"),
        ({"x_lengths": 4}, "a row for each sample"),
        ({"x_lengths": [[4, 4]]}, "one number"),
        ({"x": [1]}, "no array to cut"),
        ({"note": [lambda: 1]}, "cannot send back"),
    ],
)
def test_a_bad_result_of_collate_fn_is_explained(changed, message):
    batch = {"x": np.ones((1, 4)), "x_lengths": [4]} | changed
    factory = ChunkIterFactory([0], 1, None, 4, num_workers=1, collate_fn=lambda _: batch)
    with pytest.raises(DataError, match=message):
        list(factory.build_iter(0))


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Failing:
    def __getitem__(self, key):
        raise KeyError("gone") if key == "plain" else Unpicklable("this", "that")


@pytest.mark.parametrize(("key", "cause"), [("plain", "KeyError.*gone"), ("odd", "this and that")])
def test_a_workers_error_arrives_with_its_cause_and_trace(key, cause):
    with pytest.raises(DataError, match=cause) as caught:
        list(ChunkIterFactory(Failing(), 1, [[key]], 4, num_workers=1).build_iter(0))
    assert key != "plain" or isinstance(caught.value.__cause__, KeyError)
    assert "in __getitem__" in str(caught.value.__cause__.__cause__)


def test_what_needs_lengths_is_refused_with_the_reason():
    dataset = ramps([9])
    for chosen in [{"balance_by": "a"}, {"on_error": "replace"}, {"chunk_length": "1s"}]:
        with pytest.raises(ConfigError, match=f"{next(iter(chosen))}.*Corpus"):
            ChunkIterFactory(dataset, 1, **{"chunk_length": 4} | chosen)
    factory = ChunkIterFactory(dataset, 1, chunk_length=10)
    with pytest.raises(ConfigError, match="Corpus"):
        factory.report(0)
    with pytest.raises(TypeError, match="steps_per_epoch"):
        len(factory.build_iter(0))
    with pytest.raises(DataError, match=r"no batch.*too short"):
        list(factory.build_iter(0))


def test_too_little_data_for_the_ranks_is_explained():
    with pytest.raises(ConfigError, match="1 keys cannot be shared among 2 ranks"):
        ChunkIterFactory(ramps([9]), 1, None, 4, rank=0, world_size=2).build_iter(0)
    with pytest.raises(DataError, match="on rank 1, with its own keys"):
        list(ChunkIterFactory(ramps([9, 2]), 1, None, 4, rank=1, world_size=2).build_iter(0))
