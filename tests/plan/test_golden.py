"""The order is a promise: saved states rely on it. No version of numpy may change these."""

import hashlib

import pytest

from tests.plan.cases import Case

LENGTHS = [number * 7919 % 311 for number in range(120)]
GROUPS = [number % 3 for number in range(120)]
LABELS = [number * number % 11 for number in range(120)]
RANGE = {"chunk_length": "12-90"}
PLANS = {
    "one length": Case(LENGTHS, {"num_cache_chunks": 64, "seed": 5}),
    "range": Case(LENGTHS, RANGE | {"batch_size": 16}),
    "one shuffle": Case(LENGTHS, RANGE | {"num_cache_chunks": "all"}),
    "validation": Case(
        LENGTHS, RANGE | {"shuffle": False, "short": "pad", "tail": "overlap", "drop_last": False}
    ),
    "groups and hops": Case(LENGTHS, RANGE | {"tail": "pad"}, groups=GROUPS, multiples=(1, 4)),
    "crops": Case(LENGTHS, RANGE | {"crops": 3, "short": "repeat"}),
    "balance": Case(LENGTHS, RANGE, groups=GROUPS, labels=LABELS),
    "balance, all long": Case([n + 90 for n in LENGTHS], RANGE, groups=GROUPS, labels=LABELS),
    "weights": Case(LENGTHS, RANGE, groups=GROUPS, labels=LABELS, weights=[2.5, 1, 1] * 4),
    "weights by K": Case(LENGTHS, {"chunks_per_class": 2}, labels=LABELS, weights=[2, 1, 1] * 4),
    "fixed shift": Case(LENGTHS, RANGE | {"chunk_shift": 7}),
    "classes by K": Case(LENGTHS, {"crops": 1, "chunks_per_class": 2}, labels=LABELS),
    "fixed steps": Case(LENGTHS, RANGE | {"steps_per_epoch": 90, "num_samples_per_epoch": 50}),
    "many sequences": Case([n * 7919 % 31 for n in range(20_000)], {"batch_size": 64}),
}
DIGESTS = {
    "one length": "931a52ffde26",
    "range": "67ae41c3d74b",
    "one shuffle": "163cad1cbd25",
    "validation": "f74632617661",
    "groups and hops": "72fd2c60bd02",
    "crops": "546888a78b54",
    "balance": "878b86f6e77e",
    "balance, all long": "d9aa9667bb43",
    "weights": "3b67decc43a3",
    "weights by K": "cfcd5fdfd631",
    "fixed shift": "fc4949a73dfa",
    "classes by K": "3743dc9a4f28",
    "fixed steps": "477b34cf3b91",
    "many sequences": "e7f34e5be532",
}
# No correction concerns these, so their digests are those of the second release.
LONG = [length * 20 for length in LENGTHS]
WIDE = {"chunk_length": "240-4800"}
UNEQUAL = {"labels": LABELS, "weights": [2.5, 1, 1] * 4}
RELEASED = {
    "range": (Case(LONG, WIDE | {"batch_size": 16}), "9286a88813a0"),
    "one shuffle": (Case(LONG, WIDE | {"num_cache_chunks": "all"}), "ab25d9eaf28a"),
    "groups and hops": (
        Case(LONG, WIDE | {"tail": "pad"}, GROUPS, multiples=(1, 4)),
        "d82aa6ea44fb",
    ),
    "crops": (Case(LONG, WIDE | {"crops": 3, "short": "repeat"}), "c6a726ae25a3"),
    "fixed steps": (
        Case(LONG, WIDE | {"steps_per_epoch": 90, "num_samples_per_epoch": 50}),
        "2f794cacb5d3",
    ),
    "twelve lengths": (Case(LENGTHS, {"chunk_length": "40-51"}), "f574dc49b4fc"),
    "weights": (Case(LONG, WIDE | {"crops": 2, "num_cache_chunks": 28}, **UNEQUAL), "5e85f3c74499"),
    "unshuffled weights": (
        Case(LONG, WIDE | {"shuffle": False}, GROUPS, **UNEQUAL),
        "539480444435",
    ),
    "a weight of 1": (
        Case(LONG, {"chunk_length": 240, "crops": 2}, None, LABELS, weights=[1] * 11),
        "bc8c84dd5c77",
    ),
}


def digest(case):
    batches = [case.epoch(3), case.epoch(3, rank=1, world=2)]
    return hashlib.sha256(repr(batches).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", PLANS)
def test_the_order_holds_still(name):
    assert digest(PLANS[name]) == DIGESTS[name]


@pytest.mark.parametrize("name", RELEASED)
def test_what_was_right_keeps_the_batches_of_the_release(name):
    case, released = RELEASED[name]
    assert digest(case) == released


def test_a_small_plan_row_by_row():
    batches = Case([9, 14, 3, 20], {"chunk_length": "4,6", "batch_size": 3}).epoch(1)
    assert [[row[:3] for row in batch] for batch in batches] == [
        [(0, 1, 4), (0, 3, 4), (0, 5, 4)],
        [(1, 4, 6), (3, 3, 6), (3, 6, 6)],
        [(1, 1, 6), (1, 7, 6), (3, 9, 6)],
    ]
