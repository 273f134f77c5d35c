"""What the factory asks of a road."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqchunk.engine.run import Delivery
from seqchunk.plan.report import Report
from seqchunk.plan.settings import OrderSettings

Deliveries = Generator[Delivery, None, None]


@dataclass(frozen=True)
class Run:
    """One rank's view of training. The batch size in `settings` is the global one."""

    settings: OrderSettings
    rank: int
    world_size: int


class Road(ABC):
    @abstractmethod
    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        """The batches from `step` on, and the length of the whole epoch, if it is known."""

    @abstractmethod
    def steady_steps(self, run: Run) -> tuple[int | None, bool]:
        """The length of an epoch, if it is known, and whether every epoch has it."""

    @abstractmethod
    def why_not_portable(self, run: Run, epoch: int, step: int, world_size: int) -> str | None:
        """Why this step, saved on `world_size` ranks, means something else in this run."""

    @abstractmethod
    def report(self, run: Run, epoch: int) -> Report: ...

    @abstractmethod
    def fingerprint(self) -> dict[str, Any]:
        """Of the data, but not of where or how it is stored."""


def digest(values: np.ndarray | Iterable[object]) -> str:
    if isinstance(values, np.ndarray):
        data = values.astype("<i8").tobytes()
    else:
        data = "\n".join(map(str, values)).encode("utf-8", "surrogatepass")
    return hashlib.sha256(data).hexdigest()[:16]
