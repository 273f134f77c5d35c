"""ESPnet's order over a plain dataset: samples are held until their cache is flushed."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from seqchunk.batch.steps import AddColumns, AddLengths
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.base import Deliveries
from seqchunk.drivers.dataset import Arrivals, ArrivingEpoch, Caches
from seqchunk.drivers.samples import Sample, SampleAssembler, make_sample, unbatch
from seqchunk.errors import DataError, show
from seqchunk.espnet.order import ASSUMED_RATE, ChunkCache, ChunkOrder
from seqchunk.espnet.steps import FinishDatasetBatch, collate_again
from seqchunk.plan.rows import Batches

_ADVICE = "Correct the data, or name it in excluded_key_prefixes."


class EspnetEpoch(ArrivingEpoch):
    """An epoch of one pass, whose samples come from a `DataLoader`, one at a time."""

    def __init__(
        self,
        loader: DataLoader,
        order: ChunkOrder,
        is_carried: Callable[[str], object],
        several_keys: bool,
        collated_again: bool,
    ) -> None:
        self._loader = loader
        self._order = order
        self._is_carried = is_carried
        self._several_keys = several_keys
        self._collated_again = collated_again

    def passes(self) -> Iterator[tuple[Arrivals, Caches]]:
        yield self._arrivals(), _EspnetCaches(self._order, by_category=not self._several_keys)

    def _arrivals(self) -> Arrivals:
        for collated in self._loader:
            match collated:
                case [ids, Mapping() as batch]:
                    for row, sample_id in enumerate(ids):
                        yield [self._sample(sample_id, batch, row)]
                case _:
                    raise DataError(
                        f"collate_fn gave {show(collated)}: return (ids, {{name: batch}})"
                    )

    def _sample(self, sample_id: str, batch: Mapping[str, Any], row: int) -> Sample:
        fields, lengths = unbatch(sample_id, batch, row)
        to_cut: dict[str, int | None] = {}
        for key, length in lengths.items():
            if not self._is_carried(key):
                # ESPnet takes padding off only where several keys were collated together.
                to_cut[key] = length if self._several_keys else None
        if lengths and not to_cut:
            raise DataError(
                f"id {sample_id!r} has nothing to cut among {list(fields)}: excluded_key_prefixes "
                "names all of its sequences"
            )
        return make_sample(sample_id, fields, to_cut, _ADVICE)

    def assembler(self, samples: list[Sample]) -> SampleAssembler:
        first, *others = samples
        for sample in others:
            check_same_streams(sample.id, sample.streams, first.id, first.streams)
        last_step = FinishDatasetBatch(first.names, self._collated_again)
        steps = [AddLengths(), AddColumns(last_step.join), last_step]
        return SampleAssembler(samples, steps, repeats=False, pads=self._collated_again)

    def hand_over(self, deliveries: Deliveries) -> Deliveries:
        if self._collated_again:
            return collate_again(deliveries, self._loader.collate_fn)
        return deliveries

    def log(self, steps: int) -> None:
        self._order.log()


class _EspnetCaches(Caches):
    """The caches of a `ChunkOrder`. Only the one that took the latest sample can be full."""

    def __init__(self, order: ChunkOrder, by_category: bool) -> None:
        self._order = order
        self._by_category = by_category
        self._latest: ChunkCache | None = None

    def add(self, samples: list[Sample]) -> list[tuple[Sample, int]]:
        (sample,) = samples
        category = 0
        if self._by_category:
            category = _single_number(sample, "utt2category", 0)
        rate = _single_number(sample, "utt2fs", ASSUMED_RATE)
        chunks_before = self._order.chunks
        self._latest = self._order.add(sample.id, sample.length, category, rate)
        return [(sample, self._order.chunks - chunks_before)]

    def flush_full(self) -> Iterator[Batches]:
        if self._latest and self._order.is_full(self._latest):
            yield self._order.flush(self._latest)

    def flush_rest(self) -> Iterator[Batches]:
        return map(self._order.flush, self._order.remaining())


def _single_number(sample: Sample, name: str, default: int) -> Any:
    value = np.asarray(sample.repeated.get(name, default))
    if value.size != 1:
        raise DataError(f"id {sample.id!r} must have exactly one number in stream {name!r}")
    return value.item()
