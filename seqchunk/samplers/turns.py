"""Batches in which classes take equal turns, for a sampler with `oversample`.

Classes fill the batches in rounds, and a round holds every class once, in random order. A class's
turns cycle through its items, so none repeats before all have come. A batch holds as many whole
rounds as fit. Its other slots come from further rounds, which run on from batch to batch.
"""

import numpy as np

from seqchunk._util.ranges import ceil_div
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import offsets, order_within, run_of_items, stable_order, unroll


def steps_to_use_up(class_sizes: np.ndarray, batch_size: int) -> int:
    """Returns how many batches of equal shares it takes to use up the largest class."""
    return ceil_div(int(class_sizes.max()) * len(class_sizes), batch_size)


def take_turns(class_sizes: np.ndarray, batch_size: int, draws: Draws) -> np.ndarray:
    """Returns the item in each row of an epoch, where the items lie class after class."""
    steps = steps_to_use_up(class_sizes, batch_size)
    row_class = _fill_slots(len(class_sizes), batch_size, steps, draws).ravel()
    turn = np.empty_like(row_class)
    turn[stable_order(row_class)] = unroll(np.bincount(row_class))[1]
    return offsets(class_sizes)[row_class] + turn % class_sizes[row_class]


def _fill_slots(classes: int, slots: int, steps: int, draws: Draws) -> np.ndarray:
    """Returns the class in each slot of each batch, as (steps, slots).

    In a batch, and over all batches so far, the counts of two classes differ by at most one.
    """
    whole_rounds, extra_slots = divmod(slots, classes)
    in_whole_rounds = _shuffled_rounds(classes, steps * whole_rounds, draws.fork("rounds"))
    in_extra_slots = _fill_distinct_slots(classes, extra_slots, steps, draws.fork("extra"))
    return np.hstack([in_whole_rounds.reshape(steps, whole_rounds * classes), in_extra_slots])


def _shuffled_rounds(classes: int, rounds: int, draws: Draws) -> np.ndarray:
    round_of_slot = run_of_items(np.full(rounds, classes))
    return order_within(round_of_slot, draws.first(len(round_of_slot))) % classes


def _fill_distinct_slots(classes: int, slots: int, steps: int, draws: Draws) -> np.ndarray:
    """Fills fewer `slots` than there are classes, so that no batch has a class twice."""
    slot_class = _shuffled_rounds(classes, ceil_div(steps * slots, classes), draws)
    is_in_batch = np.zeros(classes, bool)
    for round_start in range(classes, len(slot_class), classes):
        filled = round_start % slots
        if filled == 0:
            continue
        # This batch straddles two rounds: the classes that it already has wait their turn.
        earlier = slot_class[round_start - filled : round_start]
        upcoming = slot_class[round_start : round_start + slots]
        is_in_batch[earlier] = True
        upcoming[:] = upcoming[np.argsort(is_in_batch[upcoming], kind="stable")]
        is_in_batch[earlier] = False
    return slot_class[: steps * slots].reshape(steps, slots)
