"""seqchunk's own order for a plain dataset: which keys a rank loads, and with which seeds."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

from seqchunk._util.digests import digest
from seqchunk.drivers.base import Run, other_ranks_error
from seqchunk.drivers.caches import NativeCaches
from seqchunk.drivers.dataset import Arrivals, ArrivingEpoch, DatasetPlanner
from seqchunk.drivers.held import HeldSamples, Sample, to_sample
from seqchunk.drivers.samples import Loading, SampleWorkers, all_keys
from seqchunk.errors import ConfigError, DataError
from seqchunk.plan.draws import Draws
from seqchunk.plan.losses import Losses
from seqchunk.plan.passes import visit_order
from seqchunk.plan.schedule import ORDER_WAS_CORRECTED
from seqchunk.plan.settings import OrderSettings
from seqchunk.settings import Settings
from seqchunk.state import Position

# Samples are cut a few at a time, which numpy does about as fast as one.
SAMPLES_AT_A_TIME, FRAMES_AT_A_TIME = 32, 2**21


def needs_corpus_error(why: str) -> ConfigError:
    return ConfigError(
        f"{why}, and a plain dataset cannot tell them. Use a Corpus (Corpus.from_arrays takes "
        "arrays in memory or on disk)."
    )


class NativeDatasetPlanner(DatasetPlanner):
    def __init__(self, dataset: Any, settings: Settings) -> None:
        if settings.order.balance_by:
            why = "balance_by needs every sequence's class and length before it reads any"
            raise needs_corpus_error(why)
        if settings.augment:
            why = "augment needs every stream's rate and shape before it reads any"
            raise needs_corpus_error(why)
        if settings.on_error != "raise":
            why = "on_error: replace keeps the step count, which needs the lengths beforehand"
            raise needs_corpus_error(why)
        self._candidates = settings.order.candidates(None)  # a time needs a rate, which it has not
        self.settings, speed = settings, settings.speed
        self.keys: Sequence[Any] = all_keys(dataset) if settings.keys is None else settings.keys
        if not len(self.keys):
            raise DataError("the dataset is empty")
        seeds = speed.executor == "process" or not speed.num_workers
        self.loading = Loading(dataset, partial(to_sample, settings.collate_fn), seeds)

    def plan(self, run: Run, epoch: int) -> ArrivingEpoch:
        order = run.applied_to(self.settings.order)
        if (keys := order.num_samples_per_epoch or len(self.keys)) < run.world_size:
            raise ConfigError(
                f"{keys} keys cannot be shared among {run.world_size} ranks: use fewer ranks, or a "
                "Corpus, whose chunks are shared"
            )
        if run.world_size > 1 and run.steps_per_epoch is None:
            self.warn_once(
                f"with a plain dataset the {run.world_size} ranks make different numbers of steps, "
                "which hangs distributed training: set steps_per_epoch, or use a Corpus"
            )
        return _Epoch(self, order, run.rank, epoch)

    def assembler(self, samples: list[Sample]) -> HeldSamples:
        order = self.settings.order
        return HeldSamples(samples, order.short == "repeat", order.pads, self.settings.emit_starts)

    def saved_settings(self, run: Run) -> dict[str, Any]:
        return run.applied_to(self.settings.order).as_json()

    def describe_data(self) -> dict[str, Any]:
        keys = [self.keys] if isinstance(self.keys, range) else self.keys
        return {"sequences": len(self.keys), "keys": digest(keys)}

    def start_of(self, run: Run, epoch: int) -> tuple[int, int]:
        return epoch, 0  # makes the state one of version 2, whose order needs no warning

    def restore(self, run: Run, saved: Position) -> Position:
        if saved.step and saved.world_size != run.world_size:
            why = "with a plain dataset, each rank makes its batches from its own keys"
            raise other_ranks_error(run, saved, why)
        draws_lengths = run.shuffle and self._candidates.count > 1
        if saved.start is None and draws_lengths and self.settings.order.drop_last:
            self.warn_once(ORDER_WAS_CORRECTED)
        return saved


@dataclass
class _Epoch(ArrivingEpoch):
    planner: NativeDatasetPlanner
    order: OrderSettings
    rank: int
    epoch: int
    earlier_losses: Losses = field(default_factory=Losses)

    def __enter__(self) -> None:
        speed = self.planner.settings.speed
        self._workers = SampleWorkers(self.planner.loading, speed.num_workers, speed.processes)

    def __exit__(self, *_: object) -> None:
        self._workers.close()

    def abort(self) -> None:
        self._workers.abort()

    def passes(self) -> Iterator[tuple[Arrivals, NativeCaches]]:
        order = self.order
        for lap in count():
            draws = Draws(order.seed, self.epoch if order.shuffle else 0, lap)
            self._caches = caches = NativeCaches(order, draws, self.rank)
            number = self.epoch if lap == 0 else draws.salt % 2**31
            yield self._arrivals(number, Draws(order.seed, self.epoch, lap)), caches
            if not caches.steps:
                whose = f"on rank {self.rank}, with its own keys and batch_size, "
                why = caches.losses.why_empty(caches.settings)
                raise DataError(whose + why if order.world_size > 1 else why)
            if not order.steps_per_epoch:
                return
            self.earlier_losses += caches.losses

    def log(self, steps: int) -> None:
        (self.earlier_losses + self._caches.losses).log(self.epoch, steps)

    def _arrivals(self, number: int, draws: Draws) -> Arrivals:
        keys = self.planner.keys
        visits = visit_order(len(keys), self.order, number)
        seeds = draws.fork("augment").first(len(visits))
        own = range(self.rank, len(visits), self.order.world_size)
        jobs = (([keys[int(visits[visit])]], int(seeds[visit])) for visit in own)
        with closing(self._workers.load(jobs)) as samples:
            while some := self._next_few(samples):
                yield some

    def _next_few(self, samples: Iterator[Sample]) -> list[Sample]:
        some, frames = [], 0
        with self._workers.sparing_the_caller():
            for sample in islice(samples, SAMPLES_AT_A_TIME):
                some.append(sample)
                if (frames := frames + sample.length) > FRAMES_AT_A_TIME:
                    break
        return some
