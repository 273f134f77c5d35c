"""States that the release of version 2 saved, before its orders were corrected."""

import json
from pathlib import Path

import pytest

from seqchunk import ConfigError
from tests.training.data import Augmented, listed, make

SAMPLE = Path(__file__).parents[1] / "samples" / "iterator_states_2_orders.json"
STORED = json.loads(SAMPLE.read_text())
# The sample has the next batch only where the order was right.
UNCHANGED = [name for name, stored in STORED.items() if "first frames" in stored]
CORRECTED = [name for name in STORED if name not in UNCHANGED]


def factory_for(stored, **changes):
    dataset = Augmented() if stored["kind"] == "plain dataset" else None
    return make(dataset, **stored["settings"] | changes)


def resumed(stored, state):
    """Returns the rest of the state's epoch, and the state after it."""
    factory = factory_for(stored)
    if stored["kind"] != "loader":
        batches = factory.resume(state)
        return listed(batches), batches.state_dict()
    loader = factory.loader()
    loader.load_state_dict(state)
    loader.set_epoch(state["epoch"])
    return listed(loader), loader.state_dict()


def whole_epoch(stored):
    factory = factory_for(stored)
    if stored["kind"] != "loader":
        return listed(factory.build_iter(stored["state"]["epoch"]))
    loader = factory.loader()
    loader.set_epoch(stored["state"]["epoch"])
    return listed(loader)


@pytest.mark.parametrize("name", UNCHANGED)
def test_a_state_of_an_order_that_was_right_resumes_exactly_and_in_silence(name, caplog):
    stored = STORED[name]
    rest, _ = resumed(stored, stored["state"])
    assert [row[0] for _, row in rest[0]] == stored["first frames"][0]
    assert "corrected" not in caplog.text


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", CORRECTED)
def test_a_state_of_a_corrected_order_opens_at_its_epoch_and_step(name, version, caplog):
    stored = STORED[name]
    state = stored["state"] | {"version": version}
    if version == 1:
        del state["start"]
    rest, later_state = resumed(stored, state)
    assert rest == whole_epoch(stored)[state["step"] :]
    assert later_state["version"] == 3
    assert resumed(stored, later_state)[0] == []
    assert caplog.text.count("the order has been corrected") == 1


def test_only_the_length_that_a_loader_chose_for_a_corrected_order_may_differ():
    stored = STORED["loader with longer epochs"]
    with pytest.raises(ConfigError, match="steps_per_epoch"):
        factory_for(stored, steps_per_epoch=6).loader().load_state_dict(stored["state"])
    with pytest.raises(ConfigError, match="steps_per_epoch"):
        factory_for(stored).loader().load_state_dict(stored["state"] | {"version": 3})


def test_an_epoch_too_far_to_count_starts_near_its_stored_start():
    stored = STORED["start past the end of its pass"]
    rest, state = resumed(stored, stored["state"] | {"epoch": 10**8})
    assert len(rest) == 4
    assert state["start"] == [1, 1]  # it was [1, 8], and that pass now has 2 steps


def test_a_plain_dataset_may_end_before_the_stored_step():
    stored = STORED["plain range"]
    assert resumed(stored, stored["state"] | {"step": 50})[0] == []
