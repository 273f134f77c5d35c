"""The driver for a `Corpus`, and seqchunk's own order for one.

An epoch is planned from the lengths, and then only the spans that it uses are read.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from seqchunk._util.digests import digest
from seqchunk.batch.augment import stream_origins
from seqchunk.batch.random import random_stream
from seqchunk.batch.roles import CorpusAssembler
from seqchunk.batch.steps import batch_steps
from seqchunk.catalog.alignment import align
from seqchunk.catalog.regions import cut_into_regions
from seqchunk.catalog.streams import Sequences
from seqchunk.drivers.base import Deliveries, Driver, EpochOrder, Run, other_ranks_error
from seqchunk.drivers.inventory import (
    choose_members,
    crop_widths,
    example_rows,
    take_inventory,
    with_losses_of_recordings,
)
from seqchunk.engine.cache import Cache, Demand, what_to_keep
from seqchunk.engine.settings import SpeedSettings
from seqchunk.engine.substitutes import Substitutes
from seqchunk.engine.windows import jobs_for
from seqchunk.plan.rows import Batches
from seqchunk.plan.schedule import Schedule
from seqchunk.plan.settings import OrderSettings
from seqchunk.settings import Settings
from seqchunk.state import Position


@dataclass(frozen=True)
class PlannedEpoch:
    """What a `CorpusOrder` tells the driver about one epoch."""

    steps: int
    """The length of the whole epoch."""
    batches: Iterable[Batches]
    """The batches that are still to come."""
    assembler: CorpusAssembler
    read_all: bool
    """Whether this process will use most frames of the sequences."""
    substitutes: Substitutes | None = None
    hand_over: Callable[[Deliveries], Deliveries] | None = None
    """Has the last word on the batches, in the thread that takes them."""


class CorpusOrder(EpochOrder):
    """An order that plans a whole epoch before any frame is read."""

    assembler: CorpusAssembler
    """The corpus as this order reads it."""

    @abstractmethod
    def plan(self, run: Run, epoch: int, step: int) -> PlannedEpoch:
        """Returns the epoch, with its batches from `step` on."""

    def describe_data(self) -> dict[str, Any]:
        return _describe_corpus(self.assembler)


class CorpusDriver(Driver):
    """Reads the spans that its order plans, and keeps some frames for later epochs."""

    order: CorpusOrder

    def __init__(
        self, order: CorpusOrder, speed: SpeedSettings, transform: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(order, speed, transform)
        self._cache = Cache(order.assembler.streams, speed.memory)

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int]:
        planned = self.order.plan(run, epoch, step)
        jobs = jobs_for(
            planned.batches,
            planned.assembler,
            self._cache,
            read_all=planned.read_all,
            most_batches=self._batches_in_a_job,
            substitutes=planned.substitutes,
        )
        deliveries = self._deliver(jobs)
        if planned.hand_over:
            deliveries = planned.hand_over(deliveries)
        return deliveries, planned.steps


def _describe_corpus(assembler: CorpusAssembler) -> dict[str, Any]:
    """Returns digests of what the batches hold. Users' states have them, so none may change."""
    sequences = assembler.sequences
    digests: dict[str, Any] = {"sequences": len(sequences.ids), "ids": digest(sequences.ids)}
    for name, stream in sequences.streams.items():
        keys = [stream.role, stream.spec.hop, stream.spec.pad_value]
        widths = None
        if name in assembler.crop_widths:
            widths = assembler.crop_widths[name].tolist()
        layouts = map(stream.layout, assembler.alignment.examples)
        forms = [(layout.dtype.name, layout.shape, str(layout.rate)) for layout in layouts]
        digests[f"stream {name}"] = digest([*keys, widths, *forms, digest(stream.lengths)])
    for name, margin in assembler.margins.items():
        digests[f"margin of {name}"] = digest(margin)
    for name, random in assembler.random.items():
        spec = random.stream.spec
        rules = [spec.same, spec.different, spec.pad_value]
        length = spec.length if random.widths is None else random.widths.tolist()
        contents = [digest(random.ids), digest(random.stream.lengths)]
        digests[f"stream {name}"] = digest([*rules, length, *random.forms(), *contents])
    for name, column in sequences.columns.items():
        digests[f"stream {name}"] = digest(column.values)
    if sequences.cut_from is not None:
        digests["regions and skipped spans"] = digest(sequences.cut_from.start)
    return digests


class ScheduledOrder(CorpusOrder):
    """seqchunk's own order for a corpus, which a `plan.schedule.Schedule` works out."""

    def __init__(self, sequences: Sequences, settings: Settings) -> None:
        self.settings = settings
        uncut = align(sequences)
        self.uncut_lengths = uncut.lengths
        """The frames of each recording, before it is cut into regions."""
        recordings = choose_members(sequences, uncut, settings.keys, settings.on_error)
        # From here on, each region is a sequence.
        cut = cut_into_regions(sequences, uncut, recordings)
        crops = crop_widths(cut.sequences, cut.alignment)
        inventory = take_inventory(cut.sequences, cut.alignment, settings.order, cut.members, crops)
        self.inventory = with_losses_of_recordings(inventory, cut, uncut, recordings)

        random = {
            name: random_stream(name, cut.sequences, cut.alignment, cut.members, settings.on_error)
            for name in cut.sequences.random
        }
        self.assembler = CorpusAssembler(
            sequences=cut.sequences,
            alignment=cut.alignment,
            steps=batch_steps(settings.augment, settings.emit_starts, settings.transform),
            origins=stream_origins(settings.augment, [*cut.sequences.streams, *random]),
            repeats=settings.order.short == "repeat",
            pads=settings.order.pads,
            crop_widths=crops,
            random=random,
            example_rows=partial(example_rows, self.inventory),
        )
        self.assembler.check()
        self._shuffling_assembler = replace(self.assembler, shuffle=True)
        self._substitutes = None
        if settings.on_error == "replace":
            self._substitutes = Substitutes(self.inventory, list(random))
        self._schedules: dict[tuple[OrderSettings, int], Schedule] = {}

    def schedule(self, run: Run) -> Schedule:
        """Returns this run's schedule, which is kept since it remembers where epochs start."""
        settings = run.applied_to(self.settings.order)
        key = (settings, run.rank)
        if key not in self._schedules:
            # Threads that come here at once all get the first one.
            self._schedules.setdefault(key, Schedule(self.inventory, settings, run.rank))
        return self._schedules[key]

    def plan(self, run: Run, epoch: int, step: int) -> PlannedEpoch:
        schedule = self.schedule(run)
        scheduled = schedule.epoch(epoch)
        if run.logs_losses:
            scheduled.losses().log(epoch, scheduled.steps)
            for warning in self.slow_reads(run):
                self.warn_once(warning)
        return PlannedEpoch(
            steps=scheduled.steps,
            batches=scheduled.batches(step),
            assembler=self._shuffling_assembler if run.shuffle else self.assembler,
            read_all=run.world_size == 1 and not schedule.leaves_gaps,
            substitutes=self._substitutes,
        )

    def slow_reads(self, run: Run) -> list[str]:
        """Returns a warning for each stream that is slow out of order, unless memory holds all."""
        streams = self.assembler.streams
        warnings = [
            f"stream {name!r}: {stream.slow_to_shuffle}"
            for name, stream in streams.items()
            if stream.slow_to_shuffle and (run.shuffle or stream.role == "random")
        ]
        if not warnings:
            return []
        demand = Demand(read_all=False, widest=dict.fromkeys(streams, 0), window_bytes=0)
        keeping = what_to_keep(streams, self.settings.speed.memory, demand)
        if keeping.kept_bytes >= keeping.wanted_bytes:
            return []
        return warnings

    def steady_steps(self, run: Run) -> tuple[int, bool]:
        if run.steps_per_epoch:
            return run.steps_per_epoch, True
        schedule = self.schedule(run)
        return schedule.steps_in(0), schedule.steady

    def saved_settings(self, run: Run) -> dict[str, Any]:
        saved = run.applied_to(self.settings.order).as_json()
        if self.settings.augment:
            saved["augment"] = "; ".join(map(str, self.settings.augment))
        return saved

    def describe_data(self) -> dict[str, Any]:
        return super().describe_data() | {
            "lengths": digest(self.inventory.lengths),
            "batches": digest(self.inventory.members),
        }

    def start_of(self, run: Run, epoch: int) -> tuple[int, int]:
        return self.schedule(run).start_of(epoch)

    def restore(self, run: Run, saved: Position) -> Position:
        if saved.world_size != run.world_size and not self.settings.order.drop_last:
            saved = self._on_other_ranks(run, saved)
        schedule = self.schedule(run)
        if saved.start is not None:
            schedule.remember(saved.epoch, saved.start)
        self.warn_of_version_1(saved, schedule.settings)
        return saved

    def _on_other_ranks(self, run: Run, saved: Position) -> Position:
        """Moves a position to another number of ranks, where the last batches depend on that."""
        if run.steps_per_epoch:
            why = "with drop_last: false, the number of steps in a pass depends on the ranks"
            raise other_ranks_error(run, saved, why)
        schedule = self.schedule(run)
        saved_schedule = Schedule(self.inventory, schedule.settings.on_ranks(saved.world_size))
        saved_epoch = saved_schedule.epoch(saved.epoch)
        epoch = schedule.epoch(saved.epoch)
        if saved.step <= min(saved_epoch.first.portable_steps, epoch.first.portable_steps):
            return saved
        if saved.step == saved_epoch.steps:  # a finished pass is finished on any ranks
            return replace(saved, step=epoch.steps)
        why = "with drop_last: false, the last batches of an epoch are dealt out to suit the ranks"
        raise other_ranks_error(run, saved, why)
