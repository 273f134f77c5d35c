"""ESPnet's order over a plain dataset: samples are held until their cache is flushed."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from seqchunk.batch.spans import Spans
from seqchunk.batch.transform import stack
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.base import Deliveries, Run
from seqchunk.drivers.dataset import Arrivals, ArrivingEpoch, Caches, DatasetPlanner
from seqchunk.drivers.held import HeldSamples, Sample, make_sample, unbatch
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.base import NO_RESUME
from seqchunk.espnet.order import ASSUMED_RATE, ChunkCache, ChunkOrder
from seqchunk.espnet.planner import EspnetPlanner, check_equally_long, collate_again
from seqchunk.espnet.sequences import loader_options
from seqchunk.plan.rows import Batches, Rows

_ADVICE = "Correct the data, or name it in excluded_key_prefixes."


class EspnetDatasetPlanner(EspnetPlanner, DatasetPlanner):
    def plan(self, run: Run, epoch: int) -> ArrivingEpoch:
        loader = DataLoader(**loader_options(self.loading, epoch, self.keys(epoch, run.shuffle)))
        order = ChunkOrder(self.settings, epoch, run.shuffle)
        return _Epoch(self._arrivals(loader), order, by_category=not self.several_keys)

    def _arrivals(self, loader: DataLoader) -> Arrivals:
        for collated in loader:
            match collated:
                case [ids, Mapping() as batch]:
                    for row, name in enumerate(ids):
                        yield [self._sample(name, *unbatch(name, batch, row))]
                case _:
                    raise DataError(
                        f"collate_fn gave {show(collated)}: return (ids, {{name: batch}})"
                    )

    def _sample(self, name: str, fields: dict[str, Any], lengths: dict[str, int]) -> Sample:
        # ESPnet takes padding off only where several keys were collated together.
        cut = {
            key: length if self.several_keys else None
            for key, length in lengths.items()
            if not self.is_carried(key)
        }
        if lengths and not cut:
            raise DataError(
                f"id {name!r} has nothing to cut among {list(fields)}: excluded_key_prefixes "
                "names all of its sequences"
            )
        return make_sample(name, fields, cut, _ADVICE)

    def assembler(self, samples: list[Sample]) -> HeldSamples:
        first, *others = samples
        for sample in others:
            check_same_streams(sample.id, sample.streams, first.id, first.streams)
        return _HeldSamples(samples, collated_again=not self.settings.discard_short_samples)

    def hand_over(self, deliveries: Deliveries, step: int) -> Deliveries:
        if self.settings.discard_short_samples or not self.loading.collate_fn:
            return deliveries
        return collate_again(deliveries, self.loading.collate_fn)

    def describe_data(self) -> dict[str, Any]:
        raise ConfigError(NO_RESUME)


class _HeldSamples(HeldSamples):
    """What is collated again may stay ragged, and has the lengths of the streams that are cut."""

    def __init__(self, samples: list[Sample], collated_again: bool) -> None:
        super().__init__(samples, repeats=False, pads=collated_again, emit_starts=False)
        self._names, self._collated_again = samples[0].names, collated_again

    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
    ) -> dict[str, Any]:
        for name, values in arrays.items():
            if isinstance(values, list):  # ESPnet's caches mix dtypes and shapes
                arrays[name] = self.join(name, ids, values)
        return dict.fromkeys(self._names) | super().complete(ids, rows, arrays, spans, place)

    def join(self, name: str, ids: list[str], values: list[Any]) -> Any:
        if self._collated_again:
            return values
        if all(isinstance(value, np.ndarray) and value.ndim for value in values):
            check_equally_long(name, ids, np.array([len(value) for value in values]))
        return stack(name, ids, values)


class _Epoch(ArrivingEpoch, Caches):
    """It has one pass, whose samples arrive one at a time."""

    def __init__(self, arriving: Arrivals, order: ChunkOrder, by_category: bool) -> None:
        self._arriving, self._order, self._by_category = arriving, order, by_category
        self._latest: ChunkCache | None = None

    def passes(self) -> Iterator[tuple[Arrivals, Caches]]:
        yield self._arriving, self

    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        (sample,), before = samples, self._order.chunks
        category = _number(sample, "utt2category", 0) if self._by_category else 0
        rate = _number(sample, "utt2fs", ASSUMED_RATE)
        self._latest = self._order.add(sample.id, sample.length, category, rate)
        return [(sample, self._order.chunks - before)]

    def flush_full(self) -> Iterator[Batches]:
        if self._latest and self._order.is_full(self._latest):
            yield self._order.flush(self._latest)

    def flush_rest(self) -> Iterator[Batches]:
        return map(self._order.flush, self._order.remaining())

    def log(self, steps: int) -> None:
        self._order.log()


def _number(sample: Sample, name: str, default: int) -> Any:
    value = np.asarray(sample.repeated.get(name, default))
    if value.size != 1:
        raise DataError(f"id {sample.id!r} must have exactly one number in stream {name!r}")
    return value.item()
