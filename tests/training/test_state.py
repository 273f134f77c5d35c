"""Which states are refused, and that stored ones stay good."""

import json
from itertools import product
from pathlib import Path

import pytest

from seqchunk import ConfigError, Corpus
from tests.training.data import LENGTHS, Augmented, arrays, listed, make

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def state():
    batches = make().build_iter(1)
    next(batches)
    return batches.state_dict()


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"batch_size": 12},
        {"chunk_length": 9},
        {"chunk_shift_ratio": 1},
        {"num_cache_chunks": "all"},
        {"num_samples_per_epoch": 9},
        {"shuffle": False},
        {"short": "pad"},
        {"tail": "overlap"},
        {"drop_last": False},
        {"crops": 3},
        {"group_by": "speaker"},
        {"balance_by": "speaker"},
        {"steps_per_epoch": 5},
    ],
    ids=str,
)
def test_a_changed_setting_is_refused_with_its_name_and_both_values(state, change):
    ((name, value),) = change.items()
    with pytest.raises(ConfigError) as refusal:
        make(**change).resume(state)
    message = str(refusal.value)
    assert name in message and message.count(" and is now ") == 1
    assert str(value) in message.split(" and is now ")[1]


def test_more_ranks_with_the_same_batch_size_are_a_changed_global_batch(state):
    with pytest.raises(ConfigError, match=r"global batch size.* was 24 and is now 48"):
        make(rank=0, world_size=2).resume(state)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (arrays(LENGTHS[:-1]), r"sequences \(16, now 15\)"),
        (arrays([10, *LENGTHS[1:]]), "lengths"),
        ({key.upper(): value for key, value in arrays().items()}, "ids"),
        (dict(reversed(arrays().items())), "ids"),
        (arrays() | {"u0": arrays()["u0"] | {"speaker": 2}}, "stream speaker"),
        ({key: value | {"y": value["x"]} for key, value in arrays().items()}, "stream y"),
        ({key: value | {"x": value["x"] / 2} for key, value in arrays().items()}, "stream x"),
    ],
)
def test_a_changed_corpus_is_refused_by_name(state, data, message):
    with pytest.raises(ConfigError, match=f"the corpus differs in (its [^,;]+, )*its {message}"):
        make(Corpus.from_arrays(data)).resume(state)


def test_another_share_or_plain_dataset_is_refused(state):
    plain = make(Augmented()).build_iter(1).state_dict()
    for factory, saved, message in [
        (make(batches=[[1], [7]]), state, "batches"),
        (make(Augmented()), state, "keys"),
        (make(), plain, "keys"),
        (make(Augmented(LENGTHS[1:])), plain, "sequences"),
    ]:
        with pytest.raises(
            ConfigError, match=f"the corpus differs in (its [^,;]+, )*its {message}"
        ):
            factory.resume(saved)


def test_a_newer_version_is_refused_before_anything_else():
    with pytest.raises(ConfigError, match=r"format version 4.*upgrade seqchunk"):
        make().resume({"version": 4})


def test_a_damaged_state_is_refused_by_name(state):
    for key in state:
        for value in (None, -1, 0.5, "x", [1], float("nan"), 2**90):
            with pytest.raises(ConfigError, match=key):
                make().resume(state | {key: value})
        with pytest.raises(ConfigError, match=key):
            make().resume({k: v for k, v in state.items() if k != key})
    with pytest.raises(ConfigError, match="at step 99, but epoch 1 has 9 steps"):
        make().resume(state | {"step": 99})


@pytest.mark.parametrize("wrong", [None, 3, "state.json", [], {}, {"loader": {"version": 1}}])
def test_what_is_no_state_is_refused(wrong):
    with pytest.raises(ConfigError, match="must come from state_dict"):
        make().resume(wrong)


def whole_sequences(world_size, limit):
    settings = {"chunk_length": "whole", "batch_size": None, "max_length": 40}
    return make(batch_frames=limit, rank=0, world_size=world_size, **settings).loader()


def rest_of(kind, state):
    if kind == "whole sequences":
        loader = whole_sequences(1, 90)
        loader.load_state_dict(state)
        return loader
    if kind == "loader":
        loader = make(chunk_length="4,16").loader()
        loader.load_state_dict(state)
        return loader
    return make(Augmented() if kind == "plain dataset" else None).resume(state)


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        (2, "corpus"),
        (2, "loader"),
        *product([1, 3], ["corpus", "plain dataset", "loader"]),
        (3, "whole sequences"),
    ],
)
def test_stored_states_still_resume(version, kind):
    """Users hold such states, so the samples are never made anew."""
    stored = json.loads((SAMPLES / f"iterator_states_{version}.json").read_text())[kind]
    batches = listed(rest_of(kind, stored["state"]))
    assert [[row[0] for _, row in batch] for batch in batches] == stored["first frames"]


def test_a_state_saves_counting_the_passes_before_its_epoch():
    """Counting them would be refused, as too many."""
    settings = {"chunk_length": "4,16", "steps_per_epoch": 5}
    state = make(**settings).build_iter(3).state_dict() | {"epoch": 10**8}
    with pytest.raises(ConfigError, match="use a smaller epoch number"):
        make(**settings).build_iter(10**8)
    factory, early = make(**settings), make(**settings)
    assert listed(factory.resume(state)) == listed(early.build_iter(3))
    assert listed(factory.build_iter(10**8 + 1)) == listed(early.build_iter(4))
