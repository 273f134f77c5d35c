from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqchunk._util import values
from seqchunk.errors import ConfigError

NO_NUMBERS = [True, np.True_, None, "", "a", "1,2", "0x10", "1e999999999", [1], b"1", 1j]
NO_NUMBERS += [float("nan"), float("inf"), "9" * 10_000]


@pytest.mark.parametrize(
    "value", [32000, 32000.0, "32000", "032000", " 32000 ", "3.2e4", "+32000", np.int16(32000)]
)
def test_whole_numbers_in_any_ordinary_spelling(value):
    number = values.whole("n", value)
    assert number == 32000 and type(number) is int


@pytest.mark.parametrize("value", [*NO_NUMBERS, 0, -1, 1.5, "5e-1", 2**41], ids=lambda _: "")
def test_what_is_no_whole_number_is_refused_briefly_by_name(value):
    with pytest.raises(ConfigError, match=r"^count must be .{1,200}$"):
        values.whole("count", value)


def test_limits_are_inclusive_and_none_may_be_allowed():
    assert [values.whole("n", n, 0, 3) for n in (0, 3)] == [0, 3]
    assert [values.optional_whole("n", n) for n in (None, "1e5")] == [None, 100_000]


@pytest.mark.parametrize(
    "value", [0.29, "0.29", "29e-2", ".29", np.float32(0.29), np.float64(0.29)]
)
def test_a_ratio_is_the_number_as_written(value):
    assert values.positive("ratio", value) == Fraction(29, 100)


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_a_ratio_made_by_division_is_that_fraction(above, under):
    assert values.positive("ratio", above / under) == Fraction(above, under)


@pytest.mark.parametrize("value", [*NO_NUMBERS, 0, 0.0, "0", -0.5, 1e7], ids=lambda _: "")
def test_what_is_no_ratio_is_refused(value):
    with pytest.raises(ConfigError, match=r"^ratio must be"):
        values.positive("ratio", value)


def test_flags_are_booleans_only():
    assert values.flag("shuffle", np.True_) is True and values.flag("shuffle", False) is False
    for value in ("false", 0, 1, None):
        with pytest.raises(ConfigError, match="shuffle must be true or false"):
            values.flag("shuffle", value)


@pytest.mark.parametrize(
    ("value", "hint"),
    [("padd", "mean 'pad'"), ("DROP", "mean 'drop'"), (None, "from: drop, pad"), ([], "from: ")],
)
def test_a_wrong_choice_gets_a_hint(value, hint):
    with pytest.raises(ConfigError, match=f"^tail cannot be .*{hint}"):
        values.choice("tail", value, ["drop", "pad"])


def test_sizes():
    sizes = {"1GiB": 2**30, "4 GB": 4 * 10**9, "1.5k": 1536, 0: 0, 1e9: 10**9, np.int64(7): 7}
    assert {text: values.byte_count("memory", text) for text in sizes} == sizes
    for value in ("", "GiB", "-1GB", "1 lot", -1, True, None, float("inf")):
        with pytest.raises(ConfigError, match=r"^memory must be a size"):
            values.byte_count("memory", value)


@pytest.mark.parametrize(
    ("value", "frames"),
    [(300, 300), ("3e2", 300), ("250ms", 25), (" 1.5 S", 150), ("2min", 12_000), ("1h", 360_000)],
)
def test_a_duration_is_frames_or_a_time(value, frames):
    assert values.duration("margin", value).frames(100) == frames


@pytest.mark.parametrize("value", [0, "0s", -1, 0.5, True, None, [1], "1s-2s", "4m", "1e99h"])
def test_a_bad_duration_is_refused_by_name(value):
    with pytest.raises(ConfigError, match=r"^margin must be whole frames"):
        values.duration("margin", value)


def test_a_time_needs_a_rate_and_zero_needs_leave():
    assert values.duration("margin", 0, allow_zero=True).frames(None) == 0
    with pytest.raises(ConfigError, match=r"margin is 2\.0s, but the data has no sample rate"):
        values.duration("margin", "2s").frames(None)
