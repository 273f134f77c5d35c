"""The pipeline for a `Corpus`: plan the epoch from the lengths, then read only what it uses."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.batch.assembly import Assembly
from seqchunk.catalog.alignment import align
from seqchunk.catalog.regions import cut_into_regions
from seqchunk.catalog.streams import Sequences
from seqchunk.drivers.base import Deliveries, Pipeline, Planner, Run, other_ranks_error
from seqchunk.drivers.catalog import (
    choose_members,
    crop_widths,
    make_catalog,
    with_losses_of_recordings,
)
from seqchunk.drivers.random import random_stream
from seqchunk.engine.cache import Cache
from seqchunk.engine.policy import Demand, what_to_keep
from seqchunk.engine.run import deliver
from seqchunk.engine.settings import SpeedSettings
from seqchunk.engine.substitutes import Substitutes
from seqchunk.engine.windows import JOB_BATCHES, jobs_for
from seqchunk.plan.rows import Batches
from seqchunk.plan.schedule import ORDER_WAS_CORRECTED, Schedule
from seqchunk.plan.settings import OrderSettings
from seqchunk.settings import Settings
from seqchunk.state import Position


@dataclass(frozen=True)
class PlannedEpoch:
    steps: int
    """Of the whole epoch."""
    batches: Iterable[Batches]
    """Those that are still to come."""
    assembly: Assembly
    read_all: bool
    """Whether this process will use most frames of the sequences."""
    substitutes: Substitutes | None = None


class CorpusPlanner(Planner):
    assembly: Assembly

    @abstractmethod
    def plan(self, run: Run, epoch: int, step: int) -> PlannedEpoch: ...

    def describe_data(self) -> dict[str, Any]:
        sequences, crops = self.assembly.sequences, self.assembly.crop_widths
        examples = self.assembly.alignment.examples
        found: dict[str, Any] = {"sequences": len(sequences.ids), "ids": digest(sequences.ids)}
        for name, stream in sequences.streams.items():
            forms = [(x.dtype.name, x.shape, str(x.rate)) for x in map(stream.layout, examples)]
            keys = stream.role, stream.spec.hop, stream.spec.pad_value
            widths = crops[name].tolist() if name in crops else None
            found[f"stream {name}"] = digest([*keys, widths, *forms, digest(stream.lengths)])
        for name, margin in self.assembly.margins.items():
            found[f"margin of {name}"] = digest(margin)
        for name, drawn in self.assembly.random.items():
            spec = drawn.stream.spec
            widths = spec.length if drawn.widths is None else drawn.widths.tolist()
            contents = digest(drawn.ids), digest(drawn.stream.lengths)
            rules = spec.same, spec.different, spec.pad_value
            found[f"stream {name}"] = digest([*rules, widths, *drawn.forms(), *contents])
        for name, column in sequences.columns.items():
            found[f"stream {name}"] = digest(column.values)
        if sequences.cut_from is not None:
            found["regions and skipped spans"] = digest(sequences.cut_from.start)
        return found


class CorpusPipeline(Pipeline):
    planner: CorpusPlanner

    def __init__(
        self,
        planner: CorpusPlanner,
        speed: SpeedSettings,
        transform: Callable[..., Any] | None = None,
    ) -> None:
        self.planner, self._speed, self._transform = planner, speed, transform
        self._cache = Cache(planner.assembly.streams, speed.memory)

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int]:
        planned = self.planner.plan(run, epoch, step)
        jobs = jobs_for(
            planned.batches,
            planned.assembly,
            self._cache,
            read_all=planned.read_all,
            most_batches=1 if self._transform else JOB_BATCHES,
            substitutes=planned.substitutes,
        )
        deliveries = deliver(jobs, self._speed, self._transform)
        return self.planner.hand_over(deliveries, step), planned.steps


class NativeCorpusPlanner(CorpusPlanner):
    """seqchunk's own order, from `plan/`."""

    def __init__(self, sequences: Sequences, settings: Settings) -> None:
        self.settings, order = settings, settings.order
        uncut = align(sequences)
        self.uncut_lengths = uncut.lengths
        recordings = choose_members(sequences, uncut, settings.keys, settings.on_error)
        cut = cut_into_regions(sequences, uncut, recordings)
        sequences, alignment, members = cut.sequences, cut.alignment, cut.members
        crops = crop_widths(sequences, alignment)
        catalog = make_catalog(sequences, alignment, order, members, crops)
        self.catalog = with_losses_of_recordings(catalog, cut, uncut, recordings)
        random = {
            name: random_stream(name, sequences, alignment, members, settings.on_error)
            for name in sequences.random
        }
        self.assembly = Assembly(
            sequences,
            alignment,
            repeats=order.short == "repeat",
            pads=order.pads,
            emit_starts=settings.emit_starts,
            crop_widths=crops,
            random=random,
            steps=settings.augment,
        )
        self.assembly.check()
        if settings.augment:
            self._check_steps(members)
        self._shuffling = replace(self.assembly, shuffle=True)
        replaces = settings.on_error == "replace"
        self._substitutes = Substitutes(self.catalog, list(random)) if replaces else None
        self._schedules: dict[tuple[OrderSettings, int], Schedule] = {}

    def _check_steps(self, members: np.ndarray) -> None:
        """On the shortest and the longest chunk of each form."""
        catalog = self.catalog
        if len(catalog.candidates) == 1 and catalog.lengths[members[0]]:
            members = members[:1]  # a huge corpus is not gone through
        usable = members[catalog.lengths[members] > 0]
        forms, firsts = np.unique(catalog.forms[usable], return_index=True)
        for form, sequence in zip(forms.tolist(), usable[firsts].tolist(), strict=True):
            candidates = catalog.candidates[form]
            for width in candidates.at(np.array([0, candidates.count - 1])).tolist():
                self.assembly.check_steps(sequence, width)

    def schedule(self, run: Run) -> Schedule:
        key = run.applied_to(self.settings.order), run.rank
        if key not in self._schedules:
            self._schedules.setdefault(key, Schedule(self.catalog, *key))
        return self._schedules[key]

    def plan(self, run: Run, epoch: int, step: int) -> PlannedEpoch:
        planned = self.schedule(run).epoch(epoch)
        if run.logs_losses:
            planned.losses().log(epoch, planned.steps)
            for warning in self.slow_reads(run):
                self.warn_once(warning)
        assembly = self._shuffling if run.shuffle else self.assembly
        read_all = run.world_size == 1 and not planned.schedule.leaves_gaps
        return PlannedEpoch(
            planned.steps, planned.batches(step), assembly, read_all, self._substitutes
        )

    def slow_reads(self, run: Run) -> list[str]:
        """What to say of streams that are slow to read out of order, unless memory holds them."""
        streams = self.assembly.streams
        warnings = [
            f"stream {name!r}: {stream.slow_to_shuffle}"
            for name, stream in streams.items()
            if stream.slow_to_shuffle and (run.shuffle or stream.role == "random")
        ]
        if not warnings:
            return []
        demand = Demand(read_all=False, widest=dict.fromkeys(streams, 0), window_bytes=0)
        keeping = what_to_keep(streams, self.settings.speed.memory, demand)
        return warnings if keeping.kept_bytes < keeping.wanted_bytes else []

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
        lengths, members = digest(self.catalog.lengths), digest(self.catalog.members)
        return super().describe_data() | {"lengths": lengths, "batches": members}

    def start_of(self, run: Run, epoch: int) -> tuple[int, int]:
        return self.schedule(run).start_of(epoch)

    def restore(self, run: Run, saved: Position) -> Position:
        if saved.world_size != run.world_size and not self.settings.order.drop_last:
            saved = self._on_other_ranks(run, saved)
        schedule = self.schedule(run)
        if saved.start is not None:
            schedule.remember(saved.epoch, saved.start)
        elif schedule.order_was_corrected:
            self.warn_once(ORDER_WAS_CORRECTED)
        return saved

    def _on_other_ranks(self, run: Run, saved: Position) -> Position:
        if run.steps_per_epoch:
            why = "with drop_last: false, the number of steps in a pass depends on the ranks"
            raise other_ranks_error(run, saved, why)
        schedule = self.schedule(run)
        earlier = Schedule(self.catalog, schedule.settings.on_ranks(saved.world_size))
        then, now = earlier.epoch(saved.epoch), schedule.epoch(saved.epoch)
        if saved.step <= min(then.first.portable_steps, now.first.portable_steps):
            return saved
        if saved.step == then.steps:  # a finished pass is finished on any ranks
            return replace(saved, step=now.steps)
        why = "with drop_last: false, the last batches of an epoch are dealt out to suit the ranks"
        raise other_ranks_error(run, saved, why)
