import json
from collections import UserList

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws
from seqchunk.plan.settings import parse_lengths
from tests.plan.cases import DEFAULTS, Case, flat, parse


def lengths(value, rate=None, multiple=1):
    candidates = parse_lengths("chunk_length", value).candidates(rate, multiple)
    return candidates.at(np.arange(candidates.count)).tolist()


@pytest.mark.parametrize(
    ("spellings", "wanted"),
    [
        (["3-5,8", "3-5, 8", " 3 - 5 ,\t8\n", ["3-5", 8], "8,3-4,4-5", (3, 4, 5, 8)], [3, 4, 5, 8]),
        ([np.array([8, 3]), [np.int32(3), 8.0], ["3,8"]], [3, 8]),
        ([16000, 16000.0, "16000.0", np.int64(16000), np.array(16000), [16000]], [16000]),
        ([1e5, "1e5", "1E+5"], [100_000]),
        (["032000", "2s", "2 S", "2000ms", "2s-2s"], [32000]),
        (["1.5min", "90s", "0.025h", "1.5 MIN", "90s-1.5min"], [1_440_000]),
        ([UserList([3, "4"]), range(3, 5)], [3, 4]),
        (["32000,4s", "4s,32000"], [32000, 64000]),
        (["44,100", "100,44"], [44, 100]),
        (["0.125-0.25ms", "0.000125s-0.25ms"], [2, 3, 4]),
    ],
)
def test_ordinary_spellings(spellings, wanted):
    assert [lengths(value, rate=16000) for value in spellings] == [wanted] * len(spellings)


BAD_LENGTHS = ["", " ", "5-3", "3-4-5", "3,,4", "3,", "3 4", "-", 0, "0-4", -3, "-3", True, None]
BAD_LENGTHS += [[], [True], [[3]], {3: 4}, 2.5, "5e-1", "0s", "2s-4", "4m", float("nan"), 2**41]
BAD_LENGTHS += ["1e999999999", "1," * 10**6 + "1", "1" + " " * 10**6 + "x", "\u0663", b"3"]


@pytest.mark.parametrize(
    ("key", "value"),
    [("chunk_length", value) for value in BAD_LENGTHS]
    + [("chunk_shift_ratio", value) for value in (0, -1, True, "half", None)]
    + [("batch_size", value) for value in (0, -1, True, 1.5, None, 2**30)]
    + [("num_cache_chunks", value) for value in (0, "every", True, np.zeros(2))]
    + [(key, 0) for key in ("crops", "steps_per_epoch", "num_samples_per_epoch")]
    + [("seed", -1), ("shuffle", "no"), ("drop_last", None), ("short", "overlap"), ("tail", 1)]
    + [("group_by", ["a"]), ("group_by", ""), ("balance_by", True)]
    + [("chunk_shift", value) for value in (0, -1, 0.5, "1s-2s", True)]
    + [("weights", value) for value in ([1], 3, {"a": -1}, {"a": "x"}, {"a": None}, {1: 1, "1": 2})]
    + [("weights", {"a": value}) for value in (True, float("nan"), float("inf"))],
    ids=lambda value: repr(value)[:20],
)
def test_bad_values_are_refused_briefly_by_name(key, value):
    with pytest.raises(ConfigError, match=rf"^{key}.{{1,450}}$"):
        parse(**{key: value})


@pytest.mark.parametrize(
    "given",
    [
        {"crops": 2, "tail": "pad"},
        {"chunks_per_class": 2},
        {"chunk_shift": 3, "crops": 2},
        {"chunk_shift": 3, "chunk_shift_ratio": 1},
        {"weights": {"a": 2}},
        {"chunks_per_class": 3, "balance_by": "speaker"},
        {"group_by": "speaker", "balance_by": "speaker"},
    ],
)
def test_contradictions_are_refused(given):
    with pytest.raises(ConfigError, match=next(iter(given))):
        parse(**given)


def test_spellings_of_one_setting_give_the_same_json():
    one = parse(chunk_length="3-5, 8", chunk_shift_ratio="5e-1", seed=np.uint8(3))
    other = parse(chunk_length=["3-5", 8.0], chunk_shift_ratio=0.5, seed=3, batch_size=4.0)
    assert json.dumps(one.as_json()) == json.dumps(other.as_json())
    assert set(one.as_json()) == set(DEFAULTS)


@pytest.mark.parametrize(
    ("slip", "rate", "advice"),
    [
        ("2,4s", 16000, '"2s"'),
        ([2, "4s"], 100, '"2s"'),
        ("1s,2-3", 16000, '"2-3s"'),
        ("250,500ms", 16000, '"250ms"'),
        ("22,050", 16000, "22050"),
        ("16,000-32,000", 16000, "16000"),
    ],
)
def test_a_slip_in_the_units_is_refused_with_what_was_meant(slip, rate, advice):
    with pytest.raises(ConfigError, match=advice):
        lengths(slip, rate)


def test_lengths_that_the_data_cannot_give_are_refused():
    with pytest.raises(ConfigError, match=r"chunk_length is 4.0s.*no sample rate"):
        lengths("4s")
    with pytest.raises(ConfigError, match="allows 100 frames"):
        lengths(100, multiple=160)


def test_lengths_snap_to_whole_frames_of_every_stream():
    assert lengths("300-700,1000", multiple=160) == [320, 480, 640, 960]


def test_a_huge_range_stays_a_range():
    candidates = parse(chunk_length="1-2000000000").chunk_length.candidates(None)
    assert candidates.count == 2_000_000_000
    widths = candidates.sample(20, 10**9, Draws(0), shuffle=True)
    assert ((widths - 1) // (10**9 // 20)).tolist() == list(range(20))


@pytest.mark.parametrize(
    ("ratio", "width", "shift"), [(0.29, 100, 29), (1 / 3, 9, 3), (1e-9, 9, 1)]
)
def test_the_shift_is_rounded_down_exactly(ratio, width, shift):
    given = {"chunk_length": width, "chunk_shift_ratio": ratio, "shuffle": False}
    assert [row[1] for row in flat(Case([999], given).epoch())[:3]] == [0, shift, 2 * shift]


@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 9)), min_size=1, max_size=6))
def test_candidates_are_the_union_of_the_ranges(ranges):
    text = ",".join(f"{low}-{low + more}" for low, more in ranges)
    assert lengths(text) == sorted({low + n for low, more in ranges for n in range(more + 1)})


@given(st.text("0123456789-,. esm", max_size=9))
def test_any_text_is_refused_or_parsed_to_what_it_prints(text):
    try:
        parsed = parse_lengths("chunk_length", text)
    except ConfigError as error:
        assert str(error).startswith("chunk_length cannot be")
    else:
        assert parse_lengths("chunk_length", str(parsed)) == parsed
