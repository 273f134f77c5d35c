"""Orders in which every class comes equally often. A pass lasts until the largest is used up."""

from collections.abc import Iterator

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import Grid
from seqchunk.plan.indices import (
    offsets,
    order_within,
    run_edges,
    shuffled,
    spread_times,
    stable_order,
    unroll,
)
from seqchunk.plan.orders.leftovers import Leftovers
from seqchunk.plan.rows import ROWS_AT_A_TIME, Batches
from seqchunk.plan.widths import Widths, swaps_to_fit, widest_possible

MAX_ROWS = 2**27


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


def class_turns(
    classes: int, batch: int, per_class: int, steps: int, draws: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of `steps` batches, its class, and the number of earlier rows of that class.

    A batch has equal shares of each class, in runs of `per_class`.
    """
    row_class = np.repeat(class_slots(classes, batch // per_class, steps, draws).ravel(), per_class)
    turn = np.empty_like(row_class)
    turn[stable_order(row_class)] = unroll(np.bincount(row_class))[1]
    return row_class, turn


def class_sizes(
    count: np.ndarray, group: np.ndarray, label: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each group: its visits in the order of their classes, and the chunks in each class."""
    visits = np.flatnonzero(count)
    visits = visits[np.lexsort((label[visits], group[visits]))]
    parts = np.split(visits, run_edges(group[visits])[1:-1]) if len(visits) else []
    return [(part, np.add.reduceat(count[part], run_edges(label[part])[:-1])) for part in parts]


class BalancedOrder:
    """The global batches of one pass, which are always full."""

    leftovers = Leftovers.none()

    def __init__(
        self, grid: Grid, group: np.ndarray, label: np.ndarray, widths: Widths, draws: Draws
    ) -> None:
        self._grid, self._draws, self._widths = grid, draws, widths
        size, per_class = grid.settings.global_batch_size, grid.settings.chunks_per_class or 1
        self._chunk_edges = offsets(grid.count)
        groups = class_sizes(grid.count, group, label)
        counts: list[int] = []
        self.full_steps = 0
        for _, sizes in groups:
            counts.append(-(-len(sizes) * -(-int(sizes.max()) // per_class) * per_class // size))
            self.full_steps += counts[-1]
            self._check(sizes, self.full_steps)
        # Groups take turns, each in its own order, which keeps its classes' cycles whole.
        owner, _ = unroll(np.array(counts, np.int64))
        turns = stable_order(owner[shuffled(len(owner), draws.fork("groups"))])
        self._chunks = np.empty((self.full_steps, size), np.int64)
        edges = offsets(np.array(counts, np.int64))
        for number, (visits, sizes) in enumerate(groups):
            steps = turns[edges[number] : edges[number + 1]]
            self._chunks[steps] = self._group_chunks(number, visits, sizes, steps)

    def _group_chunks(
        self, number: int, visits: np.ndarray, sizes: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """The chunks in the batches of one group, which come at these steps."""
        grid, draws = self._grid, self._draws.fork(number)
        size, per_class = grid.settings.global_batch_size, grid.settings.chunks_per_class or 1
        members, visit = self._members(visits, sizes, self._draws.fork("members", number))
        row_class, turn = class_turns(len(sizes), size, per_class, len(steps), draws)
        member = offsets(sizes)[row_class] + turn % sizes[row_class]
        wanted = self._wanted(np.full(len(steps), visits[0]), steps)
        if widest_possible(grid.length[visits], grid.width[visits]).min() < wanted.max():
            limit = widest_possible(grid.length[visit], grid.width[visit])
            bits = draws.fork("fit").first(len(member))
            # A chunk changes batches only within its lap through its class, which stays whole.
            first_lap = offsets(np.bincount(row_class) // sizes + 1)
            laps = first_lap[row_class] + turn // sizes[row_class]
            to, source = swaps_to_fit(laps, limit[member], np.repeat(wanted, size), bits)
            member[to] = member[source]
            _swap_classes(member.reshape(-1, per_class), len(sizes), limit, wanted, bits)
        return members[member].reshape(-1, size)

    def _wanted(self, visit: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The widths that these steps draw. Each holds a chunk of its `visit`."""
        bits = self._draws.fork("chunks").at(steps * self._grid.settings.global_batch_size)
        return self._widths.wanted(self._grid.sequence[visit], bits)

    def _check(self, sizes: np.ndarray, steps: int) -> None:
        settings = self._grid.settings
        size, per_class = settings.global_batch_size, settings.chunks_per_class
        if per_class and size // per_class > len(sizes):
            raise ConfigError(
                f"a global batch of {size} with chunks_per_class {per_class} needs "
                f"{size // per_class} classes, but {settings.balance_by!r} has chunks of only "
                f"{len(sizes)}: lower batch_size or raise chunks_per_class"
            )
        if steps * size > MAX_ROWS:
            raise ConfigError(
                f"balance_by would bring {len(sizes)} classes up to the largest one's "
                f"{sizes.max()} chunks, and a pass may hold {MAX_ROWS} in all: use crops, or set "
                "num_samples_per_epoch"
            )

    def _members(
        self, visits: np.ndarray, sizes: np.ndarray, draws: Draws
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chunks of these visits, class by class, and the visit of each."""
        count = self._grid.count[visits]
        owner, number = unroll(count)
        visit = visits[owner]
        chunks = self._chunk_edges[visit] + number
        if not self._grid.settings.shuffle:
            return chunks, visit
        order = order_within(unroll(sizes)[0], spread_times(count, draws.at(chunks)))
        return chunks[order], visit[order]

    def full_batches(self, step: int) -> Iterator[Batches]:
        stride = max(1, ROWS_AT_A_TIME // self._grid.settings.global_batch_size)
        for first in range(step, self.full_steps, stride):
            yield self._expand(first, min(first + stride, self.full_steps))

    def _expand(self, first: int, stop: int) -> Batches:
        grid, size = self._grid, self._grid.settings.global_batch_size
        chunk = self._chunks[first:stop].ravel()
        visit = np.searchsorted(self._chunk_edges, chunk, "right") - 1
        row = np.arange(first * size, stop * size)
        bits = self._draws.fork("chunks").at(row)
        rows = grid.rows(visit, chunk - self._chunk_edges[visit], bits, row // ROWS_AT_A_TIME)
        if self._widths.vary:
            wanted = self._wanted(visit[::size], np.arange(first, stop))
            rows = self._widths.grow(grid, rows, visit, wanted)
        return Batches(rows, np.arange(0, len(row) + 1, size))


def _swap_classes(
    slots: np.ndarray, classes: int, limit: np.ndarray, wanted: np.ndarray, bits: np.ndarray
) -> None:
    """Moves whole slots that do not fit, where one round through the classes fills several batches.

    A class has one slot in a round, so a batch still holds different classes. A batch that
    straddles two rounds stays as it is.
    """
    per_batch = len(slots) // len(wanted)
    if classes < 2 * per_batch:
        return
    first = np.arange(len(wanted)) * per_batch
    rounds = first // classes
    alone = rounds[-1] + 1 + np.arange(len(wanted))
    among = np.where(rounds == (first + per_batch - 1) // classes, rounds, alone)
    among, wanted = np.repeat(among, per_batch), np.repeat(wanted, per_batch)
    to, source = swaps_to_fit(among, limit[slots].min(axis=1), wanted, bits[: len(slots)])
    slots[to] = slots[source]
