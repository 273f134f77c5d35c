"""What `Epochs` asks of a pipeline and of its planner."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from seqchunk._util.forks import cached_property
from seqchunk.engine.run import Delivery
from seqchunk.errors import ConfigError
from seqchunk.plan.settings import OrderSettings
from seqchunk.state import Position

Deliveries = Generator[Delivery, None, None]
logger = logging.getLogger("seqchunk")


@dataclass(frozen=True)
class Run:
    """What is settled only when an epoch starts."""

    rank: int
    world_size: int
    shuffle: bool
    steps_per_epoch: int | None
    logs_losses: bool

    def applied_to(self, order: OrderSettings) -> OrderSettings:
        steps = self.steps_per_epoch
        return replace(
            order, world_size=self.world_size, shuffle=self.shuffle, steps_per_epoch=steps
        )


class Planner(ABC):
    """Decides which chunks come, and in what order: seqchunk's way, or ESPnet's."""

    @abstractmethod
    def saved_settings(self, run: Run) -> dict[str, Any]:
        """All that decides the order, apart from the data, as plain JSON values."""

    @abstractmethod
    def describe_data(self) -> dict[str, Any]:
        """Digests of the data, but not of where or how it is stored."""

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return self.describe_data()

    def start_of(self, run: Run, epoch: int) -> tuple[int, int] | None:
        """Where in its passes the epoch starts, if a resume would have to find that out."""
        return None

    def restore(self, run: Run, saved: Position) -> Position:
        """The saved position in this run, which may have another number of ranks."""
        return saved

    def steady_steps(self, run: Run) -> tuple[int | None, bool]:
        """The length of an epoch, if it is known, and whether every epoch has it."""
        return run.steps_per_epoch, True

    def hand_over(self, deliveries: Deliveries, step: int) -> Deliveries:
        """The last word on an epoch's batches from `step` on, in the thread that takes them."""
        return deliveries

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)

    @cached_property
    def _warnings(self) -> set[str]:
        return set()


class Pipeline(ABC):
    planner: Planner

    @abstractmethod
    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        """The batches from `step` on, and the length of the whole epoch, if it is known."""


def other_ranks_error(run: Run, saved: Position, why: str) -> ConfigError:
    return ConfigError(
        f"the state was saved with world_size {saved.world_size}, which is now {run.world_size}, "
        f"and {why}. Resume with world_size {saved.world_size}, or start the next epoch with "
        "build_iter."
    )
