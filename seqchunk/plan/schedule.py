"""Where epochs begin and end: each is one pass, or the next N batches of an endless run."""

from collections.abc import Iterator
from dataclasses import dataclass

from seqchunk.errors import ConfigError, DataError
from seqchunk.plan.losses import Losses
from seqchunk.plan.passes import Catalog, Pass, count_steps, limit
from seqchunk.plan.report import Report, measure
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings

MAX_COUNTED_PASSES = 200_000
ORDER_WAS_CORRECTED = (
    "this state is of version 1, and the order has been corrected since: with a range of lengths, "
    "the last batches of a shuffled pass left out the shortest sequences, and balance_by shrank "
    "the lengths. It resumes at its epoch and step, but some chunks of this epoch may be missed or "
    "come twice."
)


class Schedule:
    """The passes and epochs of one rank.

    It keeps no plan, only the lengths of passes and the starts of epochs that it has found. Any
    thread would find the same, so threads may share a schedule.
    """

    def __init__(self, catalog: Catalog, settings: OrderSettings, rank: int | None = 0) -> None:
        self.catalog, self.settings, self.rank = catalog, settings, rank
        self._steps: dict[int, int] = {}
        self._starts: dict[int, tuple[int, int]] = {}

    def all_ranks(self) -> "Schedule":
        """The schedule whose batches hold the rows of all ranks."""
        whole = Schedule(self.catalog, self.settings, None)
        whole._steps, whole._starts = self._steps, self._starts  # ranks make the same steps
        return whole

    @property
    def leaves_gaps(self) -> bool:
        return any(map(self.settings.leaves_gaps, self.catalog.candidates))

    @property
    def order_was_corrected(self) -> bool:
        """Whether the release that saved states of version 1 may have given other batches."""
        catalog, settings = self.catalog, self.settings
        if all(each.count == 1 for each in catalog.candidates):
            return False
        if catalog.labels is None:
            return settings.shuffle and settings.drop_last
        lengths, forms = catalog.lengths[catalog.members], catalog.forms[catalog.members]
        for form, each in enumerate(catalog.candidates):
            usable = lengths[(forms == form) & (lengths >= each.shortest)]
            if len(usable) and each.count_up_to(usable.min()) < each.count_up_to(usable.max()):
                return True
        return False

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
        plan = Pass(self.catalog, self.settings, number, self.rank)
        self._steps[number] = len(plan)
        return plan

    def steps_in(self, number: int) -> int:
        """The length of a pass that must hold a batch."""
        if (steps := self._count(number)) == 0:
            raise DataError(self.plan(number).losses().why_empty(self.settings))
        return steps

    def _count(self, number: int) -> int:
        if number not in self._steps:
            self._steps[number] = count_steps(self.catalog, self.settings, number)
        return self._steps[number]

    def epoch(self, epoch: int) -> "Epoch":
        steps = self.settings.steps_per_epoch
        if steps is None:
            plan = self.plan(epoch)
            return Epoch(self, plan, 0, self.steps_in(epoch))
        number, step = self.start_of(epoch)
        plan = self.plan(number)
        if step >= len(plan):
            self._starts.pop(epoch, None)
            raise ConfigError(
                f"the state is damaged: it puts epoch {epoch} at step {step} of pass {number}, "
                f"which has {len(plan)} steps"
            )
        return Epoch(self, plan, step, steps)

    def remember(self, epoch: int, start: tuple[int, int]) -> None:
        """Takes an epoch's start from a state, which saves counting the passes before it."""
        if not self.steady:
            self._starts.setdefault(epoch, start)

    def start_of(self, epoch: int) -> tuple[int, int]:
        """The pass in which the epoch starts, and the step within that pass."""
        steps = self.settings.steps_per_epoch
        if steps is None:
            return epoch, 0
        if epoch not in self._starts:
            self._starts[epoch] = self._find_start(epoch, steps)
        return self._starts[epoch]

    def _find_start(self, epoch: int, steps: int) -> tuple[int, int]:
        if self.steady:
            return divmod(epoch * steps, self.steps_in(0))
        known = max((each for each in self._starts.copy() if each < epoch), default=0)
        number, step = self._starts.get(known, (0, 0))
        step += (epoch - known) * steps
        if (passes := step // self.steps_in(number)) > MAX_COUNTED_PASSES:
            raise ConfigError(
                f"with steps_per_epoch, step {epoch * steps} lies about {number + passes} passes "
                f"into the run, and the limit is {MAX_COUNTED_PASSES}: use a smaller epoch number"
            )
        while step >= self._count(number):
            number, step = number + 1, step - self._count(number)
        return number, step

    def report(self, epoch: int) -> Report:
        """What the epoch uses and loses over all ranks."""
        return measure(epoch, self.catalog, self.all_ranks().epoch(epoch).passes())


@dataclass(frozen=True)
class Epoch:
    """`steps` batches, from step `first_step` of the pass `first` on."""

    schedule: Schedule
    first: Pass
    first_step: int
    steps: int

    def passes(self) -> Iterator[tuple[Pass, int, int]]:
        """Each pass that the epoch draws on, with the first step and the number of steps taken."""
        plan, first, left = self.first, self.first_step, self.steps
        while True:
            taken = min(len(plan) - first, left)
            yield plan, first, taken
            if (left := left - taken) == 0:
                return
            plan, first = self.schedule.plan(plan.number + 1), 0

    def batches(self, step: int = 0) -> Iterator[Batches]:
        for plan, first, taken in self.passes():
            if step < taken:
                yield from limit(plan.batches(first + step), taken - step)
            step = max(0, step - taken)

    def losses(self) -> Losses:
        """Of the first pass, which is the only one unless `steps_per_epoch` is set."""
        return self.first.losses()
