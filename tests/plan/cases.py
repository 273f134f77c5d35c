"""Inventories, settings and plans as plain lists, for the tests of the planner."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from hypothesis import strategies as st

from seqchunk.plan.schedule import Schedule
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory

DEFAULTS = {
    "batch_size": 4,
    "chunk_length": 8,
    "chunk_shift_ratio": 0.5,
    "num_cache_chunks": None,
    "num_samples_per_epoch": None,
    "seed": 0,
    "shuffle": True,
    "short": "drop",
    "tail": "drop",
    "drop_last": True,
    "crops": None,
    "group_by": None,
    "balance_by": None,
    "chunks_per_class": None,
    "steps_per_epoch": None,
}


def parse(**given):
    return OrderSettings.parse(DEFAULTS | given)


@dataclass
class Case:
    """Group g is of form `g % len(multiples)`. `given` has the global batch size."""

    lengths: list
    given: dict
    groups: list | None = None
    labels: list | None = None
    multiples: tuple = (1,)
    members: list | None = None
    weights: list | None = None

    def __post_init__(self):
        if self.groups is None:
            self.groups = [0] * len(self.lengths)
        if self.members is None:
            self.members = list(range(len(self.lengths)))
        streams = {"balance_by": None if self.labels is None else "class"}
        streams["group_by"] = "group" if len(set(self.groups)) > 1 else None
        self.settings = parse(**streams | self.given)

    def schedule(self, rank=0, world=1):
        groups = np.array(self.groups, np.int64)
        inventory = Inventory(
            np.array(self.lengths, np.int64),
            groups % len(self.multiples),
            [self.settings.candidates(None, multiple) for multiple in self.multiples],
            groups,
            None if self.labels is None else np.array(self.labels, np.int64),
            np.array(self.members, np.int64),
            None if self.weights is None else np.array(self.weights, float),
        )
        return Schedule(inventory, self.settings.on_ranks(world), rank)

    def multiple(self, sequence):
        return self.multiples[self.groups[sequence] % len(self.multiples)]

    def epoch(self, number=0, rank=0, world=1):
        return listed(self.schedule(rank, world).epoch(number).batches())


def listed(parts):
    """A list of (sequence, start, width, bits) for each batch."""
    batches = []
    for part in parts:
        columns = (part.rows.sequence, part.rows.start, part.rows.width, part.rows.bits)
        rows = list(zip(*(column.tolist() for column in columns), strict=True))
        batches += [rows[a:b] for a, b in zip(part.edges[:-1], part.edges[1:], strict=True)]
    return batches


def flat(batches):
    return [row for batch in batches for row in batch]


def variety(batches):
    """The mean number of different sequences in a batch."""
    return np.mean([len({row[0] for row in batch}) for batch in batches])


def uniform_lengths(count, low, high, seed=0):
    # The legacy generator is the one whose numbers numpy promises never to change.
    return np.random.RandomState(seed).randint(low, high, count).tolist()


def one_of(*options):
    return _sampled(options)


# Hypothesis takes longer to make and validate a strategy than to draw from it.
_sampled = cache(st.sampled_from)
_integers = cache(st.integers)
SETTINGS = {
    "batch_size": one_of(4, 1, 2, 3, 6, 8, 24),
    "chunk_length": one_of("8", "5", "4-6,9", "4,12", "4-40", "6-2000000000"),
    "chunk_shift_ratio": one_of(0.5, 0.29, 1, 1.5, 0.1),
    "num_cache_chunks": one_of(None, 1, 7, 30, "all"),
    "seed": st.integers(0, 3),
    "shuffle": st.booleans(),
    "short": one_of("drop", "pad", "repeat"),
    "tail": one_of("drop", "pad", "overlap"),
    "drop_last": st.booleans(),
}
RARELY = st.sampled_from([False, False, True])


@st.composite
def cases(draw, balance=None, **fixed):
    """Small corpora with any combination of settings; `fixed` holds strategies for some."""
    count = draw(_integers(1, 40))
    numbers = np.random.RandomState(draw(_integers(0, 2**16)))
    multiples = draw(one_of((1,), (1,), (4,), (1, 3), (2, 4)))
    lengths = numbers.randint(0, draw(one_of(40, 15, 150)), count).tolist()
    groups = numbers.randint(0, draw(one_of(1, 2, 5)), count).tolist()
    labels = None
    if draw(RARELY) if balance is None else balance:
        labels = (numbers.randint(0, draw(_integers(1, 12)), count) ** 2 // 7).tolist()
    given = {key: draw(strategy) for key, strategy in (SETTINGS | fixed).items()}
    rare_counts = {"num_samples_per_epoch": 2 * count, "crops": 5, "steps_per_epoch": 20}
    for key, most in rare_counts.items():
        if key not in fixed:
            given[key] = draw(_integers(1, most)) if draw(RARELY) else None
    if given["crops"]:
        given["tail"] = "drop"
    if labels is not None:
        size = given["batch_size"]
        divisors = [k for k in range(size, 0, -1) if size % k == 0]
        given["chunks_per_class"] = draw(one_of(*divisors)) if draw(RARELY) else None
    members = numbers.permutation(count)[: count // 2 + 1].tolist() if draw(RARELY) else None
    return Case(lengths, given, groups, labels, multiples, members)
