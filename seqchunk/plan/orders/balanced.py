"""The order under `balance_by` without weights: every class comes equally often.

Note [Balanced order]
---------------------
The terms are explained in `__init__.py`.

Classes fill the slots of the batches in rounds, and a round holds every class once, in random
order. A class's chunks are shuffled once, and its slots cycle through them, so none repeats before
all have come. The pass lasts until the largest class is used up. Each group has rounds of its own,
and the groups' batches take turns at random.

Example: batches of 4, slots of one row, and classes A, B and C of 5, 2 and 1 chunks. To use up A
takes 5 rounds of 3 slots, so 4 batches. Each batch has room for one whole round. Its fourth slot
comes from further rounds, which run on from batch to batch: here B A C, and then B. With seed 0:

    step    whole round    fourth slot
    0       A4 B0 C0       B1
    1       B0 A1 C0       A0
    2       C0 B1 A3       C0
    3       C0 B0 A2       B1

Each chunk of A comes once, B makes three cycles, and the one chunk of C comes five times.

With a range of lengths, chunks then change places so that short sequences lie in narrow batches:
see Note [Widths] in `widths.py`.

This order lists a number for every row of the pass, so a pass has at most `MAX_ROWS`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqchunk._util.ranges import ceil_div, numbers_in
from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import (
    offsets,
    order_within,
    run_at,
    run_edges,
    run_of_items,
    shuffled,
    spread_times,
    stable_order,
    unroll,
)
from seqchunk.plan.orders import Order
from seqchunk.plan.rows import ROWS_AT_A_TIME, Batches
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory, Visits
from seqchunk.plan.widths import swaps_to_fit, width_limits

MAX_ROWS = 2**27


def steps_to_use_up(class_sizes: np.ndarray, batch_size: int, slot_size: int = 1) -> int:
    """Returns how many batches of equal shares it takes to use up the largest class."""
    rounds = ceil_div(int(class_sizes.max()), slot_size)
    return ceil_div(rounds * len(class_sizes) * slot_size, batch_size)


class Turns(NamedTuple):
    """The rows of some batches in which classes of these `class_sizes` have equal shares."""

    class_sizes: np.ndarray
    row_class: np.ndarray
    turn: np.ndarray
    """For each row, this many earlier rows are of its class."""

    @staticmethod
    def draw(class_sizes: np.ndarray, batch_size: int, slot_size: int, draws: Draws) -> "Turns":
        """Draws the rows of as many batches as use up the largest class."""
        steps = steps_to_use_up(class_sizes, batch_size, slot_size)
        slot_class = _fill_slots(len(class_sizes), batch_size // slot_size, steps, draws)
        row_class = np.repeat(slot_class.ravel(), slot_size)
        turn = np.empty_like(row_class)
        turn[stable_order(row_class)] = unroll(np.bincount(row_class))[1]
        return Turns(class_sizes, row_class, turn)

    def members(self) -> np.ndarray:
        """Returns what each row takes, where the members lie class after class."""
        first_member = offsets(self.class_sizes)
        return first_member[self.row_class] + self.turn % self.class_sizes[self.row_class]

    def cycles(self) -> np.ndarray:
        """Returns numbers that are equal for the rows of one cycle through one class."""
        first_cycle = offsets(np.bincount(self.row_class) // self.class_sizes + 1)
        return first_cycle[self.row_class] + self.turn // self.class_sizes[self.row_class]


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


class BalancedOrder(Order):
    """The order of Note [Balanced order]. Its batches are always full."""

    @staticmethod
    def applies(inventory: Inventory, settings: OrderSettings) -> bool:
        return inventory.labels is not None

    def __init__(self, visits: Visits) -> None:
        super().__init__(visits)
        self.grid = visits.cut(draw_widths=False)
        self.keeps_to_grid = not visits.widths.vary
        # The chunks of the pass are numbered visit after visit.
        self._chunk_edges = offsets(self.grid.count)

        groups = list(_split_into_groups(self.grid.count, visits.groups(), visits.labels()))
        steps_of_group = self._count_steps_of_groups([class_sizes for _, class_sizes in groups])
        self.full_steps = int(steps_of_group.sum())

        # Groups take turns, each in its own order, which keeps its classes' cycles whole.
        shuffle = shuffled(self.full_steps, self._draws.fork("groups"))
        steps_by_group = stable_order(run_of_items(steps_of_group)[shuffle])
        edges = offsets(steps_of_group)
        self._chunks = np.empty((self.full_steps, self._batch_size), np.int64)
        for number, (of_group, class_sizes) in enumerate(groups):
            steps = steps_by_group[edges[number] : edges[number + 1]]
            self._chunks[steps] = self._fill_batches(number, of_group, class_sizes, steps)

    def _count_steps_of_groups(self, groups: list[np.ndarray]) -> np.ndarray:
        settings = self.settings
        slots = self._batch_size // settings.slot_size
        counts = []
        rows = 0
        for class_sizes in groups:
            if settings.chunks_per_class and slots > len(class_sizes):
                raise ConfigError(
                    f"a global batch of {self._batch_size} with chunks_per_class "
                    f"{settings.chunks_per_class} needs {slots} classes, but "
                    f"{settings.balance_by!r} has chunks of only {len(class_sizes)}: lower "
                    "batch_size or raise chunks_per_class"
                )
            steps = steps_to_use_up(class_sizes, self._batch_size, settings.slot_size)
            rows += steps * self._batch_size
            if rows > MAX_ROWS:
                raise ConfigError(
                    f"balance_by would bring {len(class_sizes)} classes up to the largest one's "
                    f"{class_sizes.max()} chunks, and a pass may hold {MAX_ROWS} in all: use "
                    "crops, or set num_samples_per_epoch"
                )
            counts.append(steps)
        return np.array(counts, np.int64)

    def _fill_batches(
        self, number: int, visits: np.ndarray, class_sizes: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Returns the chunks in the batches of group `number`, which come at these steps."""
        chunk_of_member, visit_of_member = self._list_members(number, visits, class_sizes)
        slot_size = self.settings.slot_size
        draws = self._draws.fork(number)
        turns = Turns.draw(class_sizes, self._batch_size, slot_size, draws)
        member = turns.members()
        wanted = self._wanted_widths(np.full(len(steps), visits[0]), steps)
        if width_limits(self.grid, visits).min() < wanted.max():
            limit = width_limits(self.grid, visit_of_member)
            bits = draws.fork("fit").first(len(member))
            # A chunk changes batches only within its cycle through its class, which stays whole.
            wanted_of_row = np.repeat(wanted, self._batch_size)
            target, source = swaps_to_fit(turns.cycles(), limit[member], wanted_of_row, bits)
            member[target] = member[source]
            slots = member.reshape(-1, slot_size)
            _swap_slots(slots, len(class_sizes), limit, wanted, bits)
        return chunk_of_member[member].reshape(-1, self._batch_size)

    def _list_members(
        self, number: int, visits: np.ndarray, class_sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the group's chunks class by class, in the order of a cycle, and their visits."""
        count = self.grid.count[visits]
        visit = np.repeat(visits, count)
        chunk = numbers_in(self._chunk_edges[visits], count)
        if not self.settings.shuffle:
            return chunk, visit
        times = spread_times(count, self._draws.fork("members", number).at(chunk))
        order = order_within(run_of_items(class_sizes), times)
        return chunk[order], visit[order]

    def _wanted_widths(self, visit: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Returns the widths that these steps draw, given a visit of each step's group."""
        bits_of_first_rows = self._draws.fork("chunks").at(steps * self._batch_size)
        return self._widths.wanted(self.grid.sequence[visit], bits_of_first_rows)

    def full_batches(self, step: int) -> Iterator[Batches]:
        stride = max(1, ROWS_AT_A_TIME // self._batch_size)
        for first in range(step, self.full_steps, stride):
            yield self._list_batches(first, min(first + stride, self.full_steps))

    def _list_batches(self, first_step: int, stop_step: int) -> Batches:
        chunk = self._chunks[first_step:stop_step].ravel()
        visit = run_at(self._chunk_edges, chunk)
        number_in_visit = chunk - self._chunk_edges[visit]
        row_in_pass = np.arange(first_step * self._batch_size, stop_step * self._batch_size)
        bits = self._draws.fork("chunks").at(row_in_pass)
        rows = self.grid.rows(visit, number_in_visit, bits, pool=row_in_pass // ROWS_AT_A_TIME)
        if self._widths.vary:
            steps = np.arange(first_step, stop_step)
            wanted = self._wanted_widths(visit[:: self._batch_size], steps)
            rows = self._widths.grow(self.grid, rows, visit, wanted)
        return Batches.of_size(rows, self._batch_size)


def _split_into_groups(
    count: np.ndarray, group: np.ndarray, label: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each group's visits that have chunks, class after class, and each class's chunks."""
    visits = np.flatnonzero(count)
    visits = visits[np.lexsort((label[visits], group[visits]))]
    for first, stop in pairwise(run_edges(group[visits])):
        of_group = visits[first:stop]
        class_starts = run_edges(label[of_group])[:-1]
        yield of_group, np.add.reduceat(count[of_group], class_starts)


def _swap_slots(
    slots: np.ndarray, classes: int, limit: np.ndarray, wanted: np.ndarray, bits: np.ndarray
) -> None:
    """Moves whole slots that do not fit, where one round through the classes fills several batches.

    A class has one slot in a round, so a batch still holds different classes. A batch that
    straddles two rounds stays as it is.

    `slots` holds the member in each row, as (slots, rows in a slot), and is changed in place.
    `limit` has an entry for each member, and `wanted` for each batch.
    """
    batches = len(wanted)
    slots_per_batch = len(slots) // batches
    if classes < 2 * slots_per_batch:
        return
    first_slot = np.arange(batches) * slots_per_batch
    first_round = first_slot // classes
    last_round = (first_slot + slots_per_batch - 1) // classes
    unshared_number = first_round[-1] + 1 + np.arange(batches)
    among = np.where(first_round == last_round, first_round, unshared_number)
    target, source = swaps_to_fit(
        among=np.repeat(among, slots_per_batch),
        limit=limit[slots].min(axis=1),
        wanted=np.repeat(wanted, slots_per_batch),
        bits=bits[: len(slots)],
    )
    slots[target] = slots[source]
