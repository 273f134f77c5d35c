import os
import signal

import numpy as np
import pytest
import torch

from seqchunk import ChunkIterFactory, Corpus, DataError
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
