"""The orders in which the chunks of one pass fill its global batches.

An order knows nothing of ranks, epochs or states: `Schedule` adds those. To add one, write a class
that follows `Order` in a file of its own, and name it in `ORDERS`.
"""

from collections.abc import Iterator
from typing import Protocol

from seqchunk.plan.grid import Grid
from seqchunk.plan.orders.balanced import BalancedOrder
from seqchunk.plan.orders.leftovers import Leftovers
from seqchunk.plan.orders.pooled import PooledOrder
from seqchunk.plan.orders.weighted import WeightedOrder
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory, Visits


class Order(Protocol):
    """The global batches of one pass: `full_steps` full ones, and then those of `leftovers`.

    It takes all random numbers from `visits.draws`. It never changes once it is made, since
    threads share it.
    """

    grid: Grid
    """The chunks that the order draws on, as `Visits.cut` gives them."""
    keeps_to_grid: bool
    """Whether all chunks lie where the grid says, and neither grow nor move."""
    full_steps: int
    leftovers: Leftovers

    def __init__(self, visits: Visits) -> None: ...

    def full_batches(self, step: int) -> Iterator[Batches]:
        """Yields the full batches from `step` on, a few thousand rows at a time."""

    @staticmethod
    def applies(inventory: Inventory, settings: OrderSettings) -> bool:
        """Tells whether the settings ask for this order."""

    @staticmethod
    def is_steady(inventory: Inventory, settings: OrderSettings) -> bool:
        """Tells whether shuffled passes that visit the same sequences are equally long."""

    @staticmethod
    def count_steps(inventory: Inventory, settings: OrderSettings, pass_number: int) -> int | None:
        """Returns the length of a pass, or None if only planning it can tell."""


# The first that applies is taken.
ORDERS: list[type[Order]] = [WeightedOrder, BalancedOrder, PooledOrder]


def choose_order(inventory: Inventory, settings: OrderSettings) -> type[Order]:
    return next(order for order in ORDERS if order.applies(inventory, settings))
