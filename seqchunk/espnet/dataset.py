"""ESPnet's order over a plain dataset: samples are held until their cache is flushed."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from seqchunk.batch.steps import AddColumns, AddLengths
from seqchunk.catalog.arrays import check_same_streams
from seqchunk.drivers.samples import (
    Flush,
    HeldSamples,
    Sample,
    SampleAssembler,
    jobs_for_flushes,
    make_sample,
    unbatch,
)
from seqchunk.engine.run import Deliveries, SpeedSettings, deliver
from seqchunk.errors import DataError, show
from seqchunk.espnet.order import ASSUMED_RATE, ChunkOrder
from seqchunk.espnet.steps import FinishDatasetBatch, collate_again

_ADVICE = "Correct the data, or name it in excluded_key_prefixes."


class EspnetEpoch:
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

    def deliveries(self, speed: SpeedSettings) -> Deliveries:
        with closing(self._flushes()) as flushes:
            # No sample may be asked for before ESPnet would: it may draw from global generators.
            speed = replace(speed, num_workers=0)
            deliveries = deliver(jobs_for_flushes(flushes, self._assembler), speed)
            if self._collated_again:
                deliveries = collate_again(deliveries, self._loader.collate_fn)
            yield from deliveries

    def _flushes(self) -> Generator[Flush, None, None]:
        order = self._order
        held = HeldSamples()
        with closing(self._arrivals()) as arrivals:
            for sample in arrivals:
                category = 0 if self._several_keys else _single_number(sample, "utt2category", 0)
                rate = _single_number(sample, "utt2fs", ASSUMED_RATE)
                chunks_before = order.chunks
                cache = order.add(sample.id, sample.length, category, rate)
                held.add(sample, order.chunks - chunks_before)
                if cache and order.is_full(cache):
                    yield held.flush(order.flush(cache))
        for cache in order.remaining():
            yield held.flush(order.flush(cache))
        order.log()

    def _arrivals(self) -> Generator[Sample, None, None]:
        for collated in self._loader:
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
            if not self._is_carried(key):
                # ESPnet takes padding off only where several keys were collated together.
                to_cut[key] = length if self._several_keys else None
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
        last_step = FinishDatasetBatch(first.names, self._collated_again)
        steps = [AddLengths(), AddColumns(last_step.join), last_step]
        return SampleAssembler(samples, steps, repeats=False, pads=self._collated_again)


def _single_number(sample: Sample, name: str, default: int) -> Any:
    value = np.asarray(sample.repeated.get(name, default))
    if value.size != 1:
        raise DataError(f"id {sample.id!r} must have exactly one number in stream {name!r}")
    return value.item()
