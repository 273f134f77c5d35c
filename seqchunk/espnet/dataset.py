"""ESPnet's order over a plain dataset: samples are held until their cache is flushed."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from seqchunk.batch.assembly import Draft, Step
from seqchunk.batch.stacking import stack
from seqchunk.batch.steps import AddColumns, AddLengths
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.base import Run
from seqchunk.drivers.samples import (
    Flush,
    HeldSamples,
    Sample,
    SampleAssembler,
    jobs_for_flushes,
    make_sample,
    unbatch,
)
from seqchunk.engine.run import Deliveries, deliver
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.collate import check_equally_long, collate_again
from seqchunk.espnet.order import ASSUMED_RATE, ChunkOrder, EspnetDriver
from seqchunk.espnet.sequences import NO_RESUME, loader_options

_ADVICE = "Correct the data, or name it in excluded_key_prefixes."


class EspnetDatasetDriver(EspnetDriver):
    """Takes the samples from a `DataLoader`, one at a time."""

    def describe_data(self) -> dict[str, Any]:
        raise ConfigError(NO_RESUME)

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, None]:
        key_batches = self._key_batches(epoch, run.shuffle)
        loader = DataLoader(**loader_options(self._key_factory, epoch, key_batches))
        return self._deliveries(loader, ChunkOrder(self._settings, epoch, run.shuffle)), None

    def _deliveries(self, loader: DataLoader, order: ChunkOrder) -> Deliveries:
        with closing(self._flushes(loader, order)) as flushes:
            # No sample may be asked for before ESPnet would: it may draw from global generators.
            speed = replace(self._speed, num_workers=0)
            deliveries = deliver(jobs_for_flushes(flushes, self._assembler), speed)
            if self._collated_again:
                deliveries = collate_again(deliveries, loader.collate_fn)
            yield from deliveries

    def _flushes(self, loader: DataLoader, order: ChunkOrder) -> Generator[Flush, None, None]:
        held = HeldSamples()
        with closing(self._arrivals(loader)) as arrivals:
            for sample in arrivals:
                category = 0
                if not self._settings.several_keys:
                    category = _single_number(sample, "utt2category", 0)
                rate = _single_number(sample, "utt2fs", ASSUMED_RATE)
                chunks_before = order.chunks
                batches = order.add(sample.id, sample.length, category, rate)
                held.add(sample, order.chunks - chunks_before)
                if batches:
                    yield held.flush(batches)
        yield from map(held.flush, order.finish())

    def _arrivals(self, loader: DataLoader) -> Generator[Sample, None, None]:
        for collated in loader:
            match collated:
                case [ids, Mapping() as batch]:
                    for row, sample_id in enumerate(ids):
                        yield self._sample(sample_id, batch, row)
                case _:
                    raise DataError(
                        f"collate_fn gave {show(collated)}: return (ids, {{name: batch}})"
                    )

    def _sample(self, sample_id: str, batch: Mapping[str, Any], row: int) -> Sample:
        fields, lengths = unbatch(sample_id, batch, row)
        to_cut: dict[str, int | None] = {}
        for key, length in lengths.items():
            if not self._settings.carried.fullmatch(key):
                # ESPnet takes padding off only where several keys were collated together.
                to_cut[key] = length if self._settings.several_keys else None
        if lengths and not to_cut:
            raise DataError(
                f"id {sample_id!r} has nothing to cut among {list(fields)}: excluded_key_prefixes "
                "names all of its sequences"
            )
        return make_sample(sample_id, fields, to_cut, _ADVICE)

    def _assembler(self, samples: list[Sample]) -> SampleAssembler:
        first, *others = samples
        for sample in others:
            check_same_streams(sample.id, sample.streams, first.id, first.streams)
        last_step = _StackLists(first.names, self._collated_again)
        steps = [AddLengths(), AddColumns(last_step.join), last_step]
        return SampleAssembler(samples, steps, repeats=False, pads=self._collated_again)


@dataclass(frozen=True)
class _StackLists(Step):
    """Stacks what is still a list in a plain dataset's batch, and puts the keys in their order."""

    names: list[str]
    collated_again: bool

    def apply(self, draft: Draft) -> None:
        values = draft.values
        for name in draft.assembler.origins:
            if isinstance(values[name], list):  # ESPnet's caches mix dtypes and shapes
                values[name] = self.join(name, draft.ids, values[name])
        draft.values = dict.fromkeys(self.names) | values

    def join(self, name: str, ids: list[str], rows: list[Any]) -> np.ndarray | list[Any]:
        """Stacks the rows' values, unless `collate_fn` will."""
        if self.collated_again:
            return rows
        if all(isinstance(row, np.ndarray) and row.ndim for row in rows):
            check_equally_long(name, ids, np.array([len(row) for row in rows]))
        return stack(name, ids, rows)


def _single_number(sample: Sample, name: str, default: int) -> Any:
    value = np.asarray(sample.repeated.get(name, default))
    if value.size != 1:
        raise DataError(f"id {sample.id!r} must have exactly one number in stream {name!r}")
    return value.item()
