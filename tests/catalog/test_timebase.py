"""`TimeBase`, against fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from seqchunk.catalog.timebase import TimeBase


@pytest.mark.parametrize(
    ("rate", "clock_rate", "hop", "ratio", "true_rate"),
    [
        (None, 16000, 160, Fraction(1, 160), 100),
        (50, 16000, 160, Fraction(1, 160), 100),
        (8000, 16000, None, Fraction(1, 2), 8000),
        (None, 16000, None, 1, 16000),
        (50, None, None, 1, 50),
        (None, None, 4, Fraction(1, 4), None),
    ],
)
def test_the_hop_decides_before_the_rates(rate, clock_rate, hop, ratio, true_rate):
    time_base = TimeBase.of(np.zeros(3, np.int64), [rate], [clock_rate], hop)
    assert time_base.ratios == [ratio]
    assert time_base.rates == [true_rate]
    assert time_base.matches_clock == (ratio == 1)


@pytest.mark.parametrize("clock_rates", [[16000], [16000, 44100]])
def test_each_sequence_is_converted_by_its_form(clock_rates):
    forms = np.arange(5) % len(clock_rates)
    time_base = TimeBase.of(forms, [300] * len(clock_rates), clock_rates)
    sequences = np.array([3, 0, 0, 1])
    frames = np.array([1000, 0, 161, 44100])
    ratios = np.array([Fraction(300, clock_rates[form]) for form in forms[sequences]])
    exact = frames.astype(object)
    assert time_base.from_clock(frames, sequences).tolist() == list(map(math.floor, exact * ratios))
    assert time_base.to_clock(frames, sequences).tolist() == list(map(math.floor, exact / ratios))
    rounded_up = time_base.to_clock(frames, sequences, round_up=True)
    assert rounded_up.tolist() == list(map(math.ceil, exact / ratios))
