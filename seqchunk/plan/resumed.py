"""Goes on with a run under `batch_frames`, whose ranks or limit may have changed.

Note [Resuming under a limit]
-----------------------------
The batches depend on the ranks and the limit, so a step means nothing under others. But the plan
under the earlier settings tells which sequences its steps gave. So the rest of the pass is planned
anew from the other sequences, and its steps are counted on.

A state lists no sequences, only each *stretch* of the pass: its settings, and its steps. A resume
plans the stretches again, one after another.

Example: a pass has 1,000 steps on one rank, and stops after 600. On four ranks the rest takes 100,
which are steps 600 to 699. It stops again at 650, and two ranks end it with steps 650 to 749. Their
states hold the stretches (1 rank, 600 steps) and (4 ranks, 50 steps).

An epoch's steps are counted on too, so its start may lie before step 0 of its pass.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from seqchunk._util.forks import cached_property
from seqchunk._util.ranges import ceil_div
from seqchunk._util.values import Duration
from seqchunk.errors import ConfigError
from seqchunk.plan.orders.whole import Given, WholeOrder
from seqchunk.plan.schedule import Schedule
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory


@dataclass(frozen=True)
class Sharing:
    """The settings that share a pass's rows among steps and ranks."""

    world_size: int
    batch_size: int
    batch_frames: Duration

    @staticmethod
    def of(settings: OrderSettings) -> "Sharing":
        assert settings.batch_frames is not None
        return Sharing(settings.world_size, settings.batch_size, settings.batch_frames)

    def applied_to(self, settings: OrderSettings) -> OrderSettings:
        assert settings.whole is not None
        whole = replace(settings.whole, batch_frames=self.batch_frames)
        settings = replace(settings, world_size=self.world_size, batch_size=self.batch_size)
        return replace(settings, whole=whole)


@dataclass(frozen=True)
class Stretch:
    sharing: Sharing
    steps: int


@dataclass(frozen=True)
class Course:
    """How an epoch runs through the passes."""

    start: tuple[int, int]
    """The pass in which it starts, and the step in that pass."""
    earlier: tuple[Stretch, ...] = ()
    """The stretches of that pass that ran under other settings."""
    steps: int | None = None
    """Its length in place of `steps_per_epoch`, if it was resumed with other settings."""


@dataclass(frozen=True)
class Stop:
    """Where a run stopped, and under which settings."""

    epoch: int
    step: int
    course: Course
    sharing: Sharing
    steps_per_epoch: int | None
    follows_the_pass: bool = False
    """Whether the epoch stands for one pass, so that its length changes with the pass's."""

    @property
    def ends_its_epoch(self) -> bool:
        return self.step == (self.course.steps or self.steps_per_epoch)


class ResumedSchedule(Schedule):
    """The schedule from one epoch on, whose `course` is known. It keeps that epoch's first pass."""

    def __init__(
        self,
        inventory: Inventory,
        settings: OrderSettings,
        rank: int | None,
        epoch: int,
        course: Course,
        first_order: WholeOrder | None = None,
    ) -> None:
        super().__init__(inventory, settings, rank)
        self._epoch = epoch
        self._course = course
        self._start_of_epoch[epoch] = course.start
        if first_order is not None:
            self.first_order = first_order

    @cached_property
    def first_order(self) -> WholeOrder:
        number = self._course.start[0]
        given = None
        for stretch in self._course.earlier:
            then = Schedule(self.inventory, stretch.sharing.applied_to(self.settings))
            step = stretch.steps + (given.steps if given else 0)
            given = _given_before(WholeOrder(then.visits(number), given), step)
        return WholeOrder(self.visits(number), given)

    def order(self, number: int) -> WholeOrder:
        if number == self._course.start[0]:
            return self.first_order
        order = WholeOrder(self.visits(number))
        if order.full_steps == 0:
            # This raises as a new run would. If no pass had a batch, an epoch would never end.
            Schedule(self.inventory, self.settings).steps_in(0)
        return order

    def for_rank(self, rank: int | None) -> "ResumedSchedule":
        return ResumedSchedule(
            self.inventory, self.settings, rank, self._epoch, self._course, self.first_order
        )

    @property
    def steady(self) -> bool:
        return False

    def steps_of_epoch(self, epoch: int) -> int:
        if epoch == self._epoch and self._course.steps is not None:
            return self._course.steps
        return super().steps_of_epoch(epoch)

    def _find_start(self, epoch: int, steps_per_epoch: int) -> tuple[int, int]:
        if epoch > self._epoch + 1:
            self.start_of(self._epoch + 1)  # The others are counted from there.
            return super()._find_start(epoch, steps_per_epoch)
        number, step = self._course.start
        return self.later_place(number, step + self.steps_of_epoch(self._epoch))

    def course_of(self, epoch: int) -> Course:
        """Returns what a state must record of an epoch."""
        if epoch == self._epoch:
            return self._course
        start = self.start_of(epoch)
        if start[0] == self._course.start[0]:
            return Course(start, self._course.earlier)
        return Course(start)


def resumed_schedule(
    inventory: Inventory, settings: OrderSettings, rank: int | None, stop: Stop
) -> ResumedSchedule:
    """Returns the schedule that goes on from the stop: see Note [Resuming under a limit]."""
    settings_then = stop.sharing.applied_to(settings)
    settings_then = replace(settings_then, steps_per_epoch=stop.steps_per_epoch)
    then = ResumedSchedule(inventory, settings_then, rank, stop.epoch, stop.course)
    number, first_step = stop.course.start
    step = first_step + stop.step
    if step < sum(stretch.steps for stretch in stop.course.earlier):
        raise ConfigError("the state is damaged: its step lies before its last resume")
    if settings_then == settings:
        return then
    if stop.steps_per_epoch:
        number, step = then.later_place(number, step)

    order_then = then.order(number)
    earlier = stop.course.earlier if number == stop.course.start[0] else ()
    steps_of_stretch = step - sum(stretch.steps for stretch in earlier)
    if steps_of_stretch:
        earlier += (Stretch(stop.sharing, steps_of_stretch),)
    given = _given_before(order_then, step) if earlier else None
    order = WholeOrder(Schedule(inventory, settings).visits(number), given)

    steps = None
    if settings.steps_per_epoch:
        in_pass = _Change(order_then.full_steps - step, order.full_steps - step)
        steps_left = then.steps_of_epoch(stop.epoch) - stop.step
        steps = stop.step + _steps_left_now(stop, steps_left, in_pass, settings.steps_per_epoch)
    course = Course((number, step - stop.step), earlier, steps)
    return ResumedSchedule(inventory, settings, rank, stop.epoch, course, order)


class _Change(NamedTuple):
    """The steps that the rest of a pass took, and those that it takes now."""

    then: int
    now: int


def _steps_left_now(stop: Stop, steps_left: int, in_pass: _Change, steps_per_epoch: int) -> int:
    """Returns the rest of an epoch of a fixed length, which had `steps_left` before the change."""
    if steps_left <= 0:
        return 0
    if not stop.follows_the_pass:
        return max(steps_per_epoch - stop.step, 0)
    if steps_left <= in_pass.then:
        return ceil_div(steps_left * in_pass.now, in_pass.then)
    in_later_passes = steps_left - in_pass.then
    return in_pass.now + in_later_passes * steps_per_epoch // (stop.steps_per_epoch or 1)


def _given_before(order: WholeOrder, step: int) -> Given:
    if step > order.full_steps:
        raise ConfigError(
            f"the state is damaged: it has made {step} steps of a pass that has {order.full_steps}"
        )
    return order.given_before(step)
