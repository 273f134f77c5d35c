"""Orders in which every class comes equally often."""

import numpy as np

from seqchunk.plan.draws import Draws
from seqchunk.plan.order import offsets, order_within, stable_order, unroll


def class_slots(classes: int, slots: int, steps: int, draws: Draws) -> np.ndarray:
    """The class in each slot of each batch, as (steps, slots).

    In a batch, and over all batches so far, the counts of two classes differ by at most one.
    """
    rounds, extra = divmod(slots, classes)
    round_of, _ = unroll(np.full(steps * rounds, classes))
    whole_rounds = order_within(round_of, draws.fork("rounds").first(len(round_of))) % classes
    distinct = _distinct_slots(classes, extra, steps, draws)
    return np.hstack([whole_rounds.reshape(steps, rounds * classes), distinct])


def _distinct_slots(classes: int, slots: int, steps: int, draws: Draws) -> np.ndarray:
    rounds = -(-steps * slots // classes)
    round_of, _ = unroll(np.full(rounds, classes))
    dealt = order_within(round_of, draws.fork("extra").first(len(round_of))) % classes
    taken = np.zeros(classes, bool)
    for start in range(classes, len(dealt), classes):
        if (filled := start % slots) == 0:
            continue
        # This batch straddles two rounds: the classes that it already has wait their turn.
        earlier, head = dealt[start - filled : start], dealt[start : start + slots]
        taken[earlier] = True
        head[:] = head[np.argsort(taken[head], kind="stable")]
        taken[earlier] = False
    return dealt[: steps * slots].reshape(steps, slots)


def balanced_rows(
    members: np.ndarray, sizes: np.ndarray, batch: int, per_class: int, steps: int, draws: Draws
) -> np.ndarray:
    """Batches, as (steps, batch), with equal shares of each class, in runs of `per_class`.

    `members` lists class 0's items, then class 1's, and so on, and `sizes` counts them. Each
    class goes round its list, so it is used up before any of it repeats.
    """
    slots = class_slots(len(sizes), batch // per_class, steps, draws)
    row_class = np.repeat(slots.ravel(), per_class)
    turn = np.empty_like(row_class)
    turn[stable_order(row_class)] = unroll(np.bincount(row_class))[1]
    return members[offsets(sizes)[row_class] + turn % sizes[row_class]].reshape(steps, batch)
