"""What a driver and its order have in common, whether the data is a corpus or a plain dataset.

An *order* decides which chunks come in which batch of an epoch, and what a state must record of
that. A *driver* turns those batches into the engine's work. There are two drivers, in corpus.py and
dataset.py. Each takes seqchunk's own order, or ESPnet's.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from seqchunk._util.forks import cached_property
from seqchunk.engine.run import Delivery, deliver
from seqchunk.engine.settings import SpeedSettings
from seqchunk.engine.windows import JOB_BATCHES, Job
from seqchunk.errors import ConfigError
from seqchunk.plan.settings import OrderSettings
from seqchunk.state import Position

Deliveries = Generator[Delivery, None, None]
logger = logging.getLogger("seqchunk")

_ORDER_WAS_CORRECTED = (
    "this state is of version 1, and the order has been corrected since: with a range of lengths, "
    "the last batches of a shuffled pass left out the shortest sequences, and balance_by shrank "
    "the lengths. It resumes at its epoch and step, but some chunks of this epoch may be missed or "
    "come twice."
)


@dataclass(frozen=True)
class Run:
    """The settings that are settled only when an epoch starts."""

    rank: int
    world_size: int
    shuffle: bool
    steps_per_epoch: int | None
    logs_losses: bool

    def applied_to(self, settings: OrderSettings) -> OrderSettings:
        return replace(
            settings,
            world_size=self.world_size,
            shuffle=self.shuffle,
            steps_per_epoch=self.steps_per_epoch,
        )


class EpochOrder(ABC):
    """The part of an order that saves and restores positions.

    `CorpusOrder` and `DatasetOrder` each add the one method that gives an epoch's batches.
    """

    @abstractmethod
    def saved_settings(self, run: Run) -> dict[str, Any]:
        """Returns all that decides the order, apart from the data, as plain JSON values."""

    @abstractmethod
    def describe_data(self) -> dict[str, Any]:
        """Returns digests of the data, but not of where or how it is stored."""

    def start_of(self, run: Run, epoch: int) -> tuple[int, int] | None:
        """Returns the pass and the step at which the epoch starts.

        With None, the state is one of version 1, which does not record them.
        """
        return None

    def restore(self, run: Run, saved: Position) -> Position:
        """Returns the saved position in this run, which may have another number of ranks."""
        return saved

    def steady_steps(self, run: Run) -> tuple[int | None, bool]:
        """Returns the length of an epoch, if it is known, and whether every epoch has it."""
        return run.steps_per_epoch, True

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning("%s", message)

    def warn_of_version_1(self, saved: Position, settings: OrderSettings) -> None:
        """Warns if the release that saved this state may have given other batches."""
        drops_last_at_random = settings.shuffle and settings.drop_last
        may_differ = settings.chunk_length.varies and (settings.balance_by or drops_last_at_random)
        if saved.start is None and may_differ:
            self.warn_once(_ORDER_WAS_CORRECTED)

    @cached_property
    def _warnings(self) -> set[str]:
        return set()


class Driver(ABC):
    """Opens the epochs that its order plans."""

    def __init__(
        self, order: EpochOrder, speed: SpeedSettings, transform: Callable[..., Any] | None = None
    ) -> None:
        self.order = order
        self._speed = speed
        self._transform = transform
        # A transform is slow, so each of its batches goes to a worker by itself.
        self._batches_in_a_job = 1 if transform else JOB_BATCHES

    @abstractmethod
    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        """Returns the batches from `step` on, and the length of the whole epoch if it is known."""

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """What a state records of the data."""
        return self.order.describe_data()

    def _deliver(self, jobs: Iterable[Job]) -> Deliveries:
        return deliver(jobs, self._speed, self._transform)


def other_ranks_error(run: Run, saved: Position, why: str) -> ConfigError:
    return ConfigError(
        f"the state was saved with world_size {saved.world_size}, which is now {run.world_size}, "
        f"and {why}. Resume with world_size {saved.world_size}, or start the next epoch with "
        "build_iter."
    )
