"""How many slots each queue gets in a pass. The terms are those of Note [Weighted order].

All arrays but `weights` have an entry for each queue, and the queues lie group after group. A
queue's `least` slots are those that it takes to use it up.
"""

import numpy as np

from seqchunk.plan.indices import run_edges, unroll


def slots_by_weight(
    least: np.ndarray, group: np.ndarray, label: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Returns each queue's slots, unrounded: by the weights, and no fewer than its `least`."""
    weight = weights[label]
    groups = group[-1] + 1
    classes = np.count_nonzero(np.bincount(label))
    if len(least) == groups * classes:
        # Every group has every class, so each group holds the shares by itself.
        slots_per_weight = np.maximum.reduceat(least / weight, run_edges(group)[:-1])
        return weight * slots_per_weight[group]
    # A class's slots are divided among its queues by their sizes.
    least_of_class = np.bincount(label, least)[label]
    slots_of_class = weight * (least_of_class / weight).max()
    return slots_of_class * (least / least_of_class)


def equal_slots(
    least: np.ndarray, group: np.ndarray, label: np.ndarray, groups_are_apart: bool
) -> np.ndarray:
    """Returns each queue's slots, which are equal within a group, and use up its largest queue.

    Groups that only rates or shapes keep apart are one corpus to the user. So such a group goes on
    until one of its classes has its share of the whole pass.
    """
    group_starts = run_edges(group)[:-1]
    slots_of_group = np.maximum.reduceat(least, group_starts)
    if not groups_are_apart:
        shares = slots_by_weight(least, group, label, np.ones(label.max() + 1))
        slots_of_group = np.maximum(slots_of_group, np.minimum.reduceat(shares, group_starts))
    return slots_of_group[group].astype(float)


def round_slots(
    exact: np.ndarray, least: np.ndarray, group: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """Divides each group's total in proportion to `exact`. The largest remainders round up."""
    scaled = exact * (totals / np.bincount(group, exact))[group]
    slots = np.maximum(scaled.astype(np.int64), least)
    missing = totals - np.add.reduceat(slots, run_edges(group)[:-1])
    largest_remainder_first = np.lexsort((slots - scaled, group))
    _, place_in_group = unroll(np.bincount(group))
    slots[largest_remainder_first] += place_in_group < missing[group]
    return slots
