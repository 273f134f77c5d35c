"""Even shares of the same global batches."""

import logging
import threading
from collections import Counter

import pytest
import torch

from seqchunk import ConfigError, Corpus
from seqchunk.engine import run
from seqchunk.samplers import SequenceInChunkSampler
from tests.training.data import (
    LENGTHS,
    Augmented,
    arrays,
    joined,
    listed,
    make,
    on_ranks,
    write_audio,
)

SETTINGS = [
    {},
    {"shuffle": False},
    {"chunk_length": "4-12"},
    {"short": "pad", "tail": "pad"},
    {"crops": 7},
    {"group_by": "speaker"},
    {"balance_by": "speaker"},
    {"num_samples_per_epoch": 13},
    {"steps_per_epoch": 11, "chunk_length": "4,8"},
    {"num_cache_chunks": None},
    {"transform": lambda chunk, rng: {"x": chunk["x"] + rng.random()}},
]


def starts(batches):
    return Counter(int(row[0]) for batch in batches for _, row in batch)


def whole_grid(lengths=LENGTHS):
    return Counter(1000 * n + s for n, size in enumerate(lengths) for s in range(0, size - 7, 4))


@pytest.mark.parametrize("settings", SETTINGS)
def test_global_batches_are_the_same_on_any_ranks(settings):
    alone = listed(make(**settings).build_iter(2))
    assert len(alone) > 2
    for world_size in (1, 2, 3, 8):
        iterators = [factory.build_iter(2) for factory in on_ranks(world_size, **settings)]
        assert {len(each) for each in iterators} == {len(alone)}
        assert joined(iterators) == alone


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
@pytest.mark.parametrize("group_by", [None, "speaker"])
def test_without_drop_last_every_chunk_comes_once_in_equal_steps(world_size, group_by):
    for extra in range(0, 24, 2):  # so that the last batch has all kinds of sizes
        lengths = [*LENGTHS, 8 + 4 * extra]
        settings = {"drop_last": False, "shuffle": False, "group_by": group_by}
        factories = on_ranks(world_size, Corpus.from_arrays(arrays(lengths)), **settings)
        shares = [listed(factory.build_iter(1)) for factory in factories]
        assert {len(share) for share in shares} == {len(factories[0].build_iter(1))}
        batches = [batch for share in shares for batch in share]
        assert all(1 <= len(batch) <= 24 // world_size for batch in batches)
        assert starts(batches) == whole_grid(lengths)


@pytest.mark.parametrize(("chunks", "batch_size"), [(3, 24), (9, 8)])
def test_every_rank_says_at_the_start_that_chunks_cannot_be_shared(chunks, batch_size):
    corpus = Corpus.from_arrays(arrays([8] * chunks))
    for factory in on_ranks(8, corpus, batch_size, drop_last=False):
        with pytest.raises(ConfigError, match=f"{chunks} chunks cannot be shared among 8 ranks"):
            factory.build_iter(1)


@pytest.mark.parametrize("memory", ["1GiB", "4MiB"])
def test_eight_ranks_decode_little_more_than_twice_what_one_does(tmp_path, decoded, memory):
    corpus = write_audio(tmp_path / "flac", [16000 * s for s in (12, 90, 30, 160, 45)], "flac")

    def total(world_size):
        decoded.clear()
        settings = {"chunk_length": "4s", "num_cache_chunks": None, "memory": memory}
        for factory in on_ranks(world_size, corpus, 8, **settings):
            assert sum(1 for _ in factory.build_iter(1)) > 10
        return sum(decoded)

    assert 0 < total(8) <= 2.2 * total(1)


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize("settings", [{}, {"chunk_length": "4,16"}, {"drop_last": False}])
@pytest.mark.parametrize("steps", [1, 4, 25])
def test_epochs_of_fixed_steps_are_the_passes_end_to_end(world_size, settings, steps):
    def run_of(epochs, **more):
        factories = on_ranks(world_size, **settings, **more)
        return [joined(each.build_iter(epoch) for each in factories) for epoch in range(epochs)]

    passes = [batch for epoch in run_of(10) for batch in epoch]
    epochs = run_of(50 // steps, steps_per_epoch=steps)
    assert epochs == [passes[n * steps : (n + 1) * steps] for n in range(50 // steps)]


@pytest.mark.parametrize("dataset", [None, Augmented()])
def test_batches_are_the_own_share_and_never_sharded_again(dataset):
    settings = {"batches": [[1], [7, 12]], "batch_size": 4}
    share = listed(make(dataset, rank=1, world_size=2, **settings).build_iter(1))
    assert share == listed(make(dataset, **settings).build_iter(1))
    assert {name for batch in share for name, _ in batch} == {"u1", "u7", "u12"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"rank": -1, "world_size": 2}, "rank must be a whole number"),
        ({"world_size": 0}, "world_size must be a whole number"),
        ({"world_size": 2}, "gives 1 rank: pass rank too"),
        ({"rank": 1}, "gives 1 rank: pass world_size too"),
    ],
)
def test_impossible_ranks_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        make(**settings).build_iter(1)


def test_without_a_process_group_the_environment_gives_the_ranks(monkeypatch, caplog):
    whole = listed(make().build_iter(1))
    factory = make(batch_size=8)
    sampler = SequenceInChunkSampler(range(60))
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert (sampler.rank, sampler.world_size) == (0, 1)
    shares = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        shares.append(factory.build_iter(1))
        assert (sampler.rank, sampler.world_size) == (rank, 3)
    assert joined(shares) == whole == listed(make(world_size=1).build_iter(1))
    assert joined(factory.build_iter(1) for factory in on_ranks(2)) == whole
    make(batches=[[1], [7]]).build_iter(1)
    assert "not shared out among the 3 ranks" in caplog.text


@pytest.mark.parametrize(("rank", "world_size"), [("2", "2"), ("first", "2"), ("0", "0")])
def test_impossible_ranks_in_the_environment_are_refused(monkeypatch, rank, world_size):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", world_size)
    with pytest.raises(ConfigError, match=f"RANK='{rank}' and WORLD_SIZE='{world_size}'"):
        make().build_iter(1)
    assert listed(make(world_size=1).build_iter(1))


@pytest.mark.parametrize("world_size", [2, 3, 8])
def test_ranks_share_the_keys_of_a_plain_dataset(world_size):
    dataset = Augmented()
    factories = on_ranks(world_size, dataset, shuffle=False, drop_last=False)
    assert starts(b for each in factories for b in listed(each.build_iter(1))) == whole_grid()
    dataset.loaded.clear()
    for factory in on_ranks(world_size, dataset, drop_last=False):
        list(factory.build_iter(1))
    assert sorted(dataset.loaded) == list(range(len(LENGTHS)))


def test_steps_per_epoch_evens_out_a_plain_dataset_without_a_warning(caplog):
    for factory in on_ranks(3, Augmented(), steps_per_epoch=20):
        batches = factory.build_iter(1)
        assert len(batches) == 20
        assert [len(batch) for batch in listed(batches)] == [8] * 20
    assert "set steps_per_epoch" not in caplog.text


@pytest.mark.parametrize(("world_size", "warnings"), [(1, 0), (2, 1)])
def test_a_plain_dataset_warns_once_of_uneven_steps(caplog, world_size, warnings):
    factory = on_ranks(world_size, Augmented())[0]
    with caplog.at_level(logging.WARNING, "seqchunk"):
        for batches in (factory.build_iter(1), factory.build_iter(2), factory.loader()):
            list(batches)
    assert caplog.text.count("set steps_per_epoch") == warnings


@pytest.mark.parametrize("dataset", [None, Augmented()])
@pytest.mark.parametrize("num_workers", [0, 2])
def test_pin_memory_changes_no_batch_and_pins_where_there_is_a_gpu(dataset, num_workers):
    batches = list(make(dataset, pin_memory=True, num_workers=num_workers).build_iter(1))
    assert listed(batches) == listed(make(dataset).build_iter(1))
    assert {batch["x"].is_pinned() for _, batch in batches} == {torch.cuda.is_available()}


@pytest.mark.parametrize("dataset", [None, Augmented()])
def test_pinning_takes_the_final_batches_off_the_callers_thread(monkeypatch, dataset):
    calls = set()

    def pin(array):
        calls.add((threading.current_thread() is threading.main_thread(), array.shape))
        return torch.from_numpy(array)

    monkeypatch.setattr(run, "tensor_maker", lambda pin_memory: pin_memory and pin)
    settings = {"transform": lambda chunk, rng: {"x": chunk["x"][:5]}, "executor": "thread"}
    list(make(dataset, pin_memory=True, num_workers=2, **settings).build_iter(1))
    assert calls == {(False, (24, 5))}
