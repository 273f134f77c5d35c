"""A given seed yields the batches that it did when they were recorded.

A failure here means that users' batches have changed. If that is meant, record the cases that it
concerns anew, as record.py describes.
"""

import pytest
import torch

from tests.pins import pinning
from tests.pins.cases import CASES
from tests.pins.kinds import CONF, Site


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    """Gives all cases one cache, as when they are recorded, in place of a folder for each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("pins"))


@pytest.fixture(scope="module")
def recorded():
    return pinning.load()


@pytest.mark.parametrize("name", CASES)
def test_case_is_as_recorded(name, site, recorded):
    if sentences := pinning.differences(recorded[name], CASES[name].pin(site)):
        advice = f"If this is meant, run: python -m tests.pins.record '{name}'"
        pytest.fail("\n".join([f"{name} has changed:", *sentences, advice]), pytrace=False)


def test_the_recorded_cases_are_those_that_exist(recorded):
    assert sorted(recorded) == sorted(CASES)


def test_every_recipe_in_conf_is_pinned():
    names = [f"conf/{path.stem}" for path in CONF.glob("*.yaml")]
    assert names
    assert [name for name in names if name not in CASES] == []


def test_a_sketch_ignores_rounding_but_not_a_small_change_in_one_row():
    def differs(other):
        pins = [{"epoch": {"ids": "a", "x": pinning.sketched(each)}} for each in (batch, other)]
        return bool(pinning.differences(*pins))

    batch = torch.from_numpy(pinning.DIRECTIONS[0, 5000:9000].reshape(8, 500)).float()
    louder, shifted = batch.clone(), batch.clone()
    louder[3] *= 10 ** (0.1 / 20)
    shifted[3] = batch[3].roll(1)
    assert not differs(batch * (1 + 1e-6))
    assert differs(louder)
    assert differs(shifted)
    assert differs(batch.flip(0))
    assert differs(batch.double())
