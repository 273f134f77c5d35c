"""What trainers and plain loops need of `factory.loader()`."""

import copy
import pickle
import threading
from itertools import islice

import pytest
from torch.utils.data import DataLoader

from seqchunk import ConfigError
from tests.training.data import (
    LENGTHS,
    Augmented,
    joined,
    listed,
    make,
    on_ranks,
    rows,
    write_audio,
)
from tests.training.test_ranks import SETTINGS

VARYING = {"chunk_length": "4,16"}
KINDS = {
    "steady": make,
    "varying": lambda: make(**VARYING),
    "plain": lambda: make(Augmented()),
    "plain with steps": lambda: make(Augmented(), steps_per_epoch=5),
}


@pytest.fixture(params=KINDS)
def new(request):
    return lambda: KINDS[request.param]().loader()


def epochs(loader, count):
    return [listed(loader) for _ in range(count)]


def test_it_has_the_shape_that_trainers_look_for(new):
    loader = new()
    assert not isinstance(loader, DataLoader) and loader.batch_sampler is None and loader
    loader.sampler.set_epoch(2)
    assert listed(loader) == epochs(new(), 3)[2]


def test_iter_does_nothing_before_the_first_next():
    dataset = Augmented()
    loader, threads = make(dataset, num_workers=2).loader(), set(threading.enumerate())
    batches = iter(loader)
    assert not dataset.loaded and set(threading.enumerate()) <= threads
    loader.set_epoch(4)
    assert listed(batches) == listed(make(dataset).build_iter(4))


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("settings", [*SETTINGS, VARYING, {"tail": "overlap"}])
def test_every_epoch_has_the_same_length_and_nothing_is_lost_between(settings, drop_last):
    factory = on_ranks(3, drop_last=drop_last, **settings)[1]
    loader = factory.loader()
    length, seen = len(loader), epochs(loader, 6)
    assert [len(epoch) for epoch in seen] == [length] * 6 == [len(loader)] * 6
    passes = [batch for epoch in range(12) for batch in listed(factory.build_iter(epoch))]
    assert [batch for epoch in seen for batch in epoch] == passes[: 6 * length]


def test_fixing_the_steps_leaves_the_factory_alone():
    factory = make(**VARYING)
    loader = factory.loader()
    next(iter(loader))
    assert len({len(factory.build_iter(epoch)) for epoch in range(6)}) > 1
    with pytest.raises(ConfigError, match=r"steps_per_epoch \(which loader\(\) sets itself"):
        factory.resume(loader.state_dict())


def test_a_plain_dataset_has_a_length_only_with_steps_per_epoch():
    assert len(KINDS["plain with steps"]().loader()) == 5
    for unknown in (make(Augmented()).loader(), make(Augmented()).build_iter(1)):
        with pytest.raises(TypeError, match="set steps_per_epoch"):
            len(unknown)


@pytest.mark.parametrize("dataset", [None, Augmented()])
def test_a_plain_loop_goes_from_epoch_to_epoch(dataset):
    factory = make(dataset)
    loader, expected = factory.loader(), [listed(factory.build_iter(n)) for n in range(7)]
    assert epochs(loader, 2) == expected[:2] and expected[0] != expected[1]
    for _ in range(2):
        loader.set_epoch(5)
        assert listed(loader) == expected[5]
    assert listed(loader) == expected[6] and loader.epoch == 6


def test_a_pass_that_stops_after_len_batches_is_finished():
    loader, expected = make().loader(), epochs(make().loader(), 3)
    first = iter(loader)
    assert listed(islice(first, len(loader))) == expected[0]
    assert listed(islice(loader, 2)) == expected[1][:2]
    assert not list(first)  # the late end of an old pass does not move the position
    assert listed(loader) == expected[2]


def test_a_pass_that_is_left_early_is_followed_by_the_next_epoch(new):
    loader, expected = new(), epochs(new(), 4)
    for epoch in range(3):
        assert listed(islice(loader, 2)) == expected[epoch][:2]
    state = loader.state_dict()
    loader.set_epoch(2)
    assert listed(islice(loader, 3)) == expected[2][:3]
    loader.load_state_dict(state)
    assert listed(islice(loader, 1)) == expected[2][2:3]
    assert listed(loader) == expected[3]


def test_set_epoch_during_a_pass_chooses_the_next_and_keeps_the_state_true(new):
    loader, expected = new(), epochs(new(), 4)
    batches = iter(loader)
    next(batches)
    loader.set_epoch(3)
    assert rows(next(batches)) == expected[0][1]
    assert (loader.state_dict()["epoch"], loader.state_dict()["step"]) == (0, 2)
    assert listed(batches) == expected[0][2:]
    assert listed(loader) == expected[3]


@pytest.mark.parametrize("set_epoch", [False, True])
def test_it_resumes_from_every_step(new, set_epoch):
    loader, expected = new(), epochs(new(), 3)
    list(loader)
    loader.set_epoch(1)
    states = [loader.state_dict()] + [loader.state_dict() for _ in loader]
    assert [state["step"] for state in states] == list(range(len(expected[1]) + 1))
    for step, state in enumerate(states):
        loader = new()
        loader.load_state_dict(state)
        assert loader.state_dict() == state and loader.epoch == 1
        if set_epoch:
            loader.set_epoch(1)
        # Left to itself, the loader spares a plain loop an empty pass.
        if set_epoch or expected[1][step:]:
            assert listed(loader) == expected[1][step:]
        assert listed(loader) == expected[2]


def test_a_loaded_position_is_used_once_and_only_in_its_epoch(new):
    loader, expected = new(), epochs(new(), 2)
    list(islice(loader, 3))
    state = loader.state_dict()
    loader.set_epoch(0)
    loader.load_state_dict(state)
    assert listed(loader) == expected[0][3:]
    loader.set_epoch(0)
    assert listed(loader) == expected[0]
    loader.load_state_dict(state)
    loader.set_epoch(1)
    assert listed(loader) == expected[1]


@pytest.mark.parametrize("settings", [{}, VARYING])
def test_ranks_share_one_state_and_a_resume_keeps_the_whole_length(settings):
    whole = epochs(make(**settings).loader(), 2)
    old = [factory.loader() for factory in on_ranks(2, num_workers=2, **settings)]
    assert joined(islice(loader, 3) for loader in old) == whole[0][:3]
    assert old[0].state_dict() == old[1].state_dict()
    new = [factory.loader() for factory in on_ranks(3, **settings)]
    for loader in new:
        loader.load_state_dict(old[0].state_dict())
        assert len(loader) == len(whole[0])
    assert [joined(new), joined(new)] == [whole[0][3:], whole[1]]


def test_a_refused_state_leaves_the_position_alone():
    loader = make().loader()
    loader.set_epoch(2)
    for foreign, message in [
        (make(seed=1).build_iter(1), "seed was 1"),
        (make().build_iter(1, shuffle=False), r"build_iter\(shuffle=False\)"),
    ]:
        with pytest.raises(ConfigError, match=message):
            loader.load_state_dict(foreign.state_dict())
    assert listed(loader) == listed(make().build_iter(2))


def test_it_pickles_with_its_position(new):
    loader, expected = new(), epochs(new(), 2)
    batches = iter(loader)
    next(batches)
    assert listed(pickle.loads(pickle.dumps(loader))) == expected[1]
    loader.load_state_dict(loader.state_dict())
    assert epochs(pickle.loads(pickle.dumps(loader)), 2) == [expected[0][1:], expected[1]]


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg"])
def test_a_pickle_holds_no_open_files_and_no_audio(tmp_path, suffix):
    corpus = write_audio(tmp_path / "audio", [100 * length for length in LENGTHS], suffix)
    loader = make(corpus, chunk_length="400,1600", num_workers=2).loader()
    list(loader)
    pickled = pickle.dumps(loader)
    assert len(pickled) < 20_000
    assert listed(pickle.loads(pickled)) == listed(loader)


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_trainer_without_a_length_is_warned_of_inexact_checkpoints(kind, caplog):
    loader = KINDS[kind]().loader()
    loader.set_epoch(1)
    list(loader)
    assert "Lightning" not in caplog.text
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
    assert caplog.text.count("will not resume exactly") == (kind == "plain")


@pytest.mark.parametrize("kind", KINDS)
def test_a_second_loop_over_an_iterator_points_to_the_loader(kind, caplog):
    loader = KINDS[kind]().loader()
    batches = KINDS[kind]().build_iter(1)
    next(batches)
    assert epochs(loader, 2) and listed(batches) and "loader()" not in caplog.text
    assert listed(batches) == listed(batches) == []
    assert caplog.text.count("factory.loader()") == 1


def test_a_trainer_that_stops_at_the_length_is_pointed_to_the_loader_too(caplog):
    batches = make().build_iter(1)
    assert listed(islice(batches, len(batches))) and not listed(batches)
    assert "factory.loader()" in caplog.text


@pytest.mark.parametrize("world_size", [None, 1, 2])
def test_own_batches_on_several_ranks_warn_once(world_size, caplog):
    factory = make(batches=[[1], [7]], rank=0, world_size=world_size)
    assert epochs(factory.loader(), 2) == epochs(make(batches=[[1], [7]]).loader(), 2)
    assert caplog.text.count("batches is not shared out") == (world_size == 2)


def test_its_epoch_can_be_assigned_and_its_sampler_stands_for_it():
    loader = make().loader()
    loader.epoch = 2
    assert (len(loader.sampler), loader.sampler.epoch) == (len(loader), 2)
    assert loader.sampler.state_dict() == loader.state_dict()
    assert listed(loader) == epochs(make().loader(), 3)[2]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_has_a_position_of_its_own(duplicate):
    loader = make().loader()
    first, _ = epochs(duplicate(loader), 2)
    assert loader.epoch == 0 and listed(loader) == first
