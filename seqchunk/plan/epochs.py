"""Where epochs begin and end: each is one pass, or the next N batches of an endless run."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass

from seqchunk.errors import ConfigError, DataError
from seqchunk.plan.passes import Catalog, Pass, limit
from seqchunk.plan.report import Losses
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings

MAX_COUNTED_PASSES = 200_000


class Schedule:
    """The passes of one rank. It remembers their lengths, to find where an epoch starts."""

    def __init__(self, catalog: Catalog, settings: OrderSettings, rank: int, world: int) -> None:
        self.catalog, self.settings, self.rank, self.world_size = catalog, settings, rank, world
        self._edges = [0]
        self._latest: tuple[int, Pass] | None = None

    @property
    def steady(self) -> bool:
        """Whether every pass has the same number of batches."""
        settings = self.settings
        if settings.num_samples_per_epoch not in (None, len(self.catalog.members)):
            return False
        one_length = all(each.count == 1 for each in self.catalog.candidates)
        same_chunks = settings.crops and settings.drop_last
        return bool(not settings.shuffle or one_length or same_chunks or settings.balance_by)

    def plan(self, number: int) -> Pass:
        latest = self._latest
        if latest is None or latest[0] != number:
            self._latest = latest = None  # frees the old plan before the new one is made
            latest = number, Pass(self.catalog, self.settings, number, self.rank, self.world_size)
            self._latest = latest
        return latest[1]

    def steps_in(self, number: int) -> int:
        plan = self.plan(number)
        if len(plan) == 0:
            raise DataError(plan.losses().why_empty(self.settings))
        return len(plan)

    def locate(self, step: int) -> tuple[int, int]:
        """The pass that holds this step of the endless run, and the step within it."""
        if len(self._edges) == 1:
            self._edges.append(self.steps_in(0))
        if self.steady:
            return divmod(step, self._edges[1])
        if step // self._edges[1] > MAX_COUNTED_PASSES:
            raise ConfigError(
                f"with steps_per_epoch, step {step} lies about {step // self._edges[1]} passes "
                f"into the run, and the limit is {MAX_COUNTED_PASSES}: use a smaller epoch number"
            )
        while self._edges[-1] <= step:
            self._edges.append(self._edges[-1] + len(self.plan(len(self._edges) - 1)))
        number = bisect_right(self._edges, step) - 1
        return number, step - self._edges[number]

    def epoch(self, epoch: int) -> "Epoch":
        steps = self.settings.steps_per_epoch
        if steps is None:
            return Epoch(self, epoch, 0, self.steps_in(epoch))
        return Epoch(self, *self.locate(epoch * steps), steps)


@dataclass(frozen=True)
class Epoch:
    """`steps` batches, from step `first_step` of pass `first_pass` on."""

    schedule: Schedule
    first_pass: int
    first_step: int
    steps: int

    def passes(self) -> Iterator[tuple[Pass, int, int]]:
        """Each pass that the epoch draws on, with the first step and the number of steps taken."""
        number, first, left = self.first_pass, self.first_step, self.steps
        while left > 0:
            plan = self.schedule.plan(number)
            taken = min(len(plan) - first, left)
            yield plan, first, taken
            number, first, left = number + 1, 0, left - taken

    def batches(self, step: int = 0) -> Iterator[Batches]:
        for plan, first, taken in self.passes():
            if step < taken:
                yield from limit(plan.batches(first + step), taken - step)
            step = max(0, step - taken)

    def losses(self) -> Losses:
        """Of the first pass, which is the only one unless `steps_per_epoch` is set."""
        return self.schedule.plan(self.first_pass).losses()
