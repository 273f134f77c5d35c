"""Going on from any step."""

import io
import json
from itertools import chain, islice

import numpy as np
import pytest
import soundfile
import torch

from seqchunk import ConfigError, Corpus
from tests.training.data import (
    LENGTHS,
    Augmented,
    arrays,
    joined,
    listed,
    make,
    on_ranks,
    states_and_batches,
    write_audio,
)
from tests.training.test_ranks import SETTINGS


@pytest.mark.parametrize("settings", SETTINGS)
def test_resume_from_every_step_on_any_ranks(settings):
    whole = listed(make(**settings).build_iter(3))
    saved = [states_and_batches(each.build_iter(3))[0] for each in on_ranks(2, **settings)]
    assert saved[0] == saved[1]
    for world_size in (1, 2, 3):
        factories = on_ranks(world_size, **settings)
        for step, state in enumerate(saved[0]):
            iterators = [factory.resume(state) for factory in factories]
            assert {(x.epoch, x.step, len(x)) for x in iterators} == {(3, step, len(whole) - step)}
            assert joined(iterators) == whole[step:]


def test_a_resumed_iterator_saves_the_same_states():
    states, whole = states_and_batches(make().build_iter(1))
    assert states_and_batches(make().resume(states[3])) == (states[3:], whole[3:])


@pytest.mark.parametrize("dataset", [None, Augmented()])
def test_prefetched_batches_do_not_count(dataset):
    whole = listed(make(dataset).build_iter(1))
    with make(dataset, num_workers=2).build_iter(1) as batches:
        assert listed(islice(batches, 2)) == whole[:2]
        state = batches.state_dict()
    assert batches.state_dict() == state
    assert listed(make(dataset, num_workers=1, memory=0).resume(state)) == whole[2:]


def test_a_batch_that_failed_comes_again():
    def failing(chunk, rng):
        if chunk["x"].tolist() == whole[4][5][1]:
            raise OSError("the disk is away")
        return chunk

    whole = listed(make().build_iter(1))
    batches = make(transform=failing, num_workers=2).build_iter(1)
    with pytest.raises(RuntimeError, match="the disk is away"):
        list(batches)
    assert listed(make().resume(batches.state_dict())) == whole[4:]


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_shuffle_given_to_build_iter_is_kept(shuffle):
    states, whole = states_and_batches(make(shuffle=not shuffle).build_iter(1, shuffle))
    assert listed(make(shuffle=not shuffle).resume(states[2])) == whole[2:]


@pytest.mark.parametrize("dataset", [None, Augmented()])
def test_a_state_is_small_and_passes_through_torch_save(dataset):
    batches = make(dataset, seed=2**64).build_iter(2**60)
    next(batches)
    state, file = batches.state_dict(), io.BytesIO()
    torch.save(state, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert loaded == state == json.loads(json.dumps(state))
    assert len(json.dumps(state)) < 1000
    assert listed(make(dataset, seed=2**64).resume(loaded)) == listed(batches)


@pytest.mark.parametrize("how", ["moved", "compressed"])
def test_resume_after_the_data_has_moved(tmp_path, how):
    states, whole = states_and_batches(make(write_audio(tmp_path / "old", LENGTHS)).build_iter(1))
    new = (tmp_path / "old").rename(tmp_path / "new place")
    if how == "compressed":
        for path in list(new.iterdir()):
            soundfile.write(path.with_suffix(".flac"), *soundfile.read(path, dtype="int16"))
            path.unlink()
    assert listed(make(Corpus({"x": str(new)})).resume(states[4])) == whole[4:]


class Watched:
    def __init__(self, length, reads):
        self.array, self.reads = np.arange(length), reads
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def __getitem__(self, span):
        self.reads.append(len(self.array[span]))
        return self.array[span]


@pytest.mark.parametrize("world_size", [1, 3])
@pytest.mark.parametrize(("memory", "slack"), [(0, 1), ("1GiB", 2)])  # a cache reads whole pages
def test_neither_skipped_chunks_nor_those_of_other_ranks_are_read(world_size, memory, slack):
    reads = []
    corpus = Corpus.from_arrays({n: {"x": Watched(100_000 + 999 * n, reads)} for n in range(6)})
    settings = {"chunk_length": 8000, "batch_size": 6, "memory": memory}
    states, whole = states_and_batches(on_ranks(world_size, corpus, **settings)[0].build_iter(1))
    for left in (0, 1, 3):
        factory = on_ranks(world_size, corpus, **settings)[0]
        reads.clear()
        batches = factory.resume(states[len(whole) - left])
        assert not reads
        assert listed(batches) == whole[len(whole) - left :]
        assert bool(left) <= sum(reads) <= slack * left * 8000 * 6 // world_size


@pytest.mark.parametrize(("then", "now"), [(8, 8), (1, 8), (8, 1), (2, 3), (8, 3)])
@pytest.mark.parametrize("group_by", [None, "speaker"])
@pytest.mark.parametrize("extra", [8, 28, 48, 68])
def test_without_drop_last_a_resume_is_exact_or_refused_near_the_end(then, now, group_by, extra):
    corpus = Corpus.from_arrays(arrays([*LENGTHS, extra]))
    settings = {"drop_last": False, "group_by": group_by}
    old, new = on_ranks(then, corpus, **settings), on_ranks(now, corpus, **settings)
    states, _ = states_and_batches(old[0].build_iter(1))
    whole = joined(each.build_iter(1) for each in old)
    for step, state in enumerate(states):
        try:
            rest = joined(each.resume(state) for each in new)
        except ConfigError as error:
            assert f"saved with world_size {then}, which is now {now}" in str(error)
            assert then != now and len(whole) - 4 < step < len(whole)
        else:
            assert sorted(chain(*rest)) == sorted(chain(*whole[step:]))


@pytest.mark.parametrize("world_size", [1, 2])
@pytest.mark.parametrize(
    "settings", [{}, {"steps_per_epoch": 14}, {"chunk_length": "4,8", "drop_last": False}]
)
def test_a_plain_dataset_resumes_from_every_step_with_the_same_noise(world_size, settings):
    def last_rank():
        return on_ranks(world_size, Augmented(), **settings)[-1]

    states, whole = states_and_batches(last_rank().build_iter(2))
    assert len(whole) > 3
    for step, state in enumerate(states):
        assert listed(last_rank().resume(state)) == whole[step:]


def test_a_plain_dataset_resumes_on_other_ranks_only_before_its_first_step():
    states, _ = states_and_batches(on_ranks(2, Augmented(), steps_per_epoch=5)[0].build_iter(1))
    alone = make(Augmented(), steps_per_epoch=5)
    assert listed(alone.resume(states[0])) == listed(alone.build_iter(1))
    with pytest.raises(ConfigError, match=r"world_size 2, which is now 1.*plain dataset"):
        alone.resume(states[1])
