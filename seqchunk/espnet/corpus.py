"""ESPnet's order over a `Corpus`: plan the epoch from the lengths, then read only its spans."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from seqchunk.batch.assembly import Assembly
from seqchunk.batch.spans import Spans
from seqchunk.batch.transform import stack
from seqchunk.catalog.alignment import align
from seqchunk.catalog.streams import Column, Sequences
from seqchunk.corpus import sequences_of
from seqchunk.drivers.base import Deliveries, Run
from seqchunk.drivers.catalog import choose_members
from seqchunk.drivers.corpus import CorpusPlanner, PlannedEpoch
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.collate import CommonCollateFn, padded
from seqchunk.espnet.order import ASSUMED_RATE, ChunkCache, ChunkOrder
from seqchunk.espnet.planner import EspnetPlanner, check_equally_long, collate_again
from seqchunk.plan.indices import offsets
from seqchunk.plan.rows import Batches, Rows

ROWS_AT_A_TIME = 2**16


@dataclass(frozen=True, kw_only=True)
class EspnetAssembly(Assembly):
    """A batch's keys, dtypes and padding as ESPnet has them."""

    pads: bool = True
    names: list[str]
    """The keys of a batch, in order."""
    collated_again: bool
    """If so, the batch may be ragged, and has `<stream>_lengths` for `collate_again`."""
    float_dtype: str | None = None
    """If given, numbers are cast as ESPnet's dataset does."""
    carried: dict[str, np.ndarray] = field(default_factory=dict)
    """For whole streams that were padded along with their key batch, each sequence's length."""
    collate_fn: CommonCollateFn

    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
    ) -> dict[str, Any]:
        made, batch = super().complete(ids, rows, arrays, spans, place), {}
        for name, values in made.items():
            if isinstance(values, np.ndarray):
                made[name] = self._cast(values)
            elif name in arrays:  # ESPnet's caches mix dtypes and shapes
                unlike = [self._cast(row) for row in values]
                made[name] = unlike if self.collated_again else stack(name, ids, unlike)
        for name in self.names:
            batch[name] = made[name]
            if name not in arrays:
                continue
            lengths = made[f"{name}_lengths"]
            if name in self.carried:
                real = [row[:length] for row, length in zip(batch[name], lengths, strict=True)]
                lengths = self.carried[name][rows.sequence]
                batch[name] = padded(self.collate_fn, name, ids, real, lengths.max())
            if self.collated_again:
                batch[f"{name}_lengths"] = lengths
            else:
                check_equally_long(name, ids, lengths)
        return batch

    def _cast(self, values: Any) -> Any:
        if not self.float_dtype or values.dtype.kind not in "fi":
            return values
        return values.astype(self.float_dtype if values.dtype.kind == "f" else "i8", copy=False)


class EspnetCorpusPlanner(EspnetPlanner, CorpusPlanner):
    assembly: EspnetAssembly

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        sequences, collate_fn = sequences_of(self.loading.dataset), _common(self.loading.collate_fn)
        names = [*sequences.streams, *sequences.columns]
        streams = dict(sequences.streams)
        for name, stream in streams.items():
            if self.is_carried(name) or name in collate_fn.not_sequence:
                streams[name] = replace(stream, spec=replace(stream.spec, role="whole"))
        sequences = replace(sequences, streams=streams, columns=dict(sequences.columns))
        for name in {"utt2category", "utt2fs"}.intersection(names):
            sequences.columns[name] = _one_number_each(sequences, name)
            sequences.streams.pop(name, None)
        alignment = align(sequences)
        if unequal := alignment.broken.keys() - sequences.broken().keys():
            raise DataError(
                f"{alignment.broken[min(unequal)][0]} To carry it whole as ESPnet does, name it in "
                "excluded_key_prefixes."
            )
        for name, stream in sequences.streams.items():
            if stream.role == "crop" or any(x != 1 for x in alignment.ratios.get(name, ())):
                raise ConfigError(
                    f"stream {name!r} is cropped or has a rate of its own, but ESPnet cuts all "
                    "streams alike: name it in excluded_key_prefixes, or use "
                    "seqchunk.ChunkIterFactory"
                )
        self.assembly = EspnetAssembly(
            sequences,
            alignment,
            names=names,
            collated_again=not self.settings.discard_short_samples,
            float_dtype=self.share.float_dtype,
            collate_fn=collate_fn,
        )
        self.assembly.check()

    def plan(self, run: Run, epoch: int, step: int) -> PlannedEpoch:
        keys = self.keys(epoch, run.shuffle)
        sequences, alignment = self.assembly.sequences, self.assembly.alignment
        visits = choose_members(sequences, alignment, list(chain.from_iterable(keys)), "raise")
        # The order's rows count visits, and one sequence may be padded differently in two.
        visited = Sequences(
            self.assembly.sequences.ids.take(visits),
            {name: stream.take(visits) for name, stream in sequences.streams.items()},
            {name: column.take(visits) for name, column in sequences.columns.items()},
        )
        carried = _padded_lengths(visited, np.array([len(each) for each in keys]))
        assembly = replace(
            self.assembly, sequences=visited, alignment=align(visited), carried=carried
        )
        batches = self._batches(ChunkOrder(self.settings, epoch, run.shuffle), assembly)
        size = max(1, ROWS_AT_A_TIME * len(batches) // max(len(batches.rows), 1))
        parts = (batches.steps(first, first + size) for first in range(step, len(batches), size))
        return PlannedEpoch(len(batches), parts, assembly, read_all=True)

    def hand_over(self, deliveries: Deliveries, step: int) -> Deliveries:
        if step == 0:
            # ESPnet's DataLoader takes this draw for its seed, and dropout depends on it.
            torch.empty((), dtype=torch.int64).random_()
        if self.assembly.collated_again:
            deliveries = collate_again(deliveries, self.assembly.collate_fn)
        yield from deliveries

    def _batches(self, order: ChunkOrder, visited: Assembly) -> Batches:
        ids, columns, parts = visited.sequences.ids, visited.sequences.columns, []

        def each(name: str | None, default: int) -> list[int]:
            return columns[name].values[:, 0].tolist() if name in columns else [default] * len(ids)

        for arrival in zip(
            ids,
            visited.alignment.lengths.tolist(),
            each(None if self.several_keys else "utt2category", 0),
            each("utt2fs", ASSUMED_RATE),
            strict=True,
        ):
            if (cache := order.add(*arrival)) and order.is_full(cache):
                parts.append(order.flush(cache))
        parts += map(order.flush, order.remaining())
        order.log()
        return Batches.join(parts or [order.flush(ChunkCache(1))])


def _padded_lengths(visited: Sequences, key_batch_sizes: np.ndarray) -> dict[str, np.ndarray]:
    firsts, found = offsets(key_batch_sizes)[:-1], {}
    for name, stream in visited.streams.items():
        if stream.role == "whole":
            longest = np.repeat(np.maximum.reduceat(stream.lengths, firsts), key_batch_sizes)
            if (longest > stream.lengths).any():
                found[name] = longest
    return found


def _common(collate_fn: Any) -> CommonCollateFn:
    """Ours, in place of ours or ESPnet's. A subclass may do anything, so it is neither."""
    if getattr(collate_fn, "__name__", None) == "common_collate_fn":
        return CommonCollateFn()
    if type(collate_fn).__name__ != "CommonCollateFn":
        raise ConfigError(
            f"collate_fn is {show(collate_fn)}, but a Corpus is never read a sample at a time: "
            "use CommonCollateFn, or pass a plain dataset"
        )
    pads = collate_fn.float_pad_value, collate_fn.int_pad_value
    return CommonCollateFn(*pads, collate_fn.not_sequence)


def _one_number_each(sequences: Sequences, name: str) -> Column:
    """The plan needs these, so they are read once. A label gives its number as it is written."""
    if stream := sequences.streams.get(name):
        spans = enumerate(stream.lengths.tolist())
        arrays = [sequences.read(name, sequence, 0, min(length, 2)) for sequence, length in spans]
        for each, array in zip(sequences.ids, arrays, strict=True):
            if array.shape != (1,):
                raise DataError(f"id {each!r} must have exactly one number in stream {name!r}")
        found = np.stack(arrays)
    else:
        column = sequences.columns[name]
        found, classes = column.values[:, None], column.classes
        if classes and all(each.isdecimal() and len(each) < 19 for each in classes):
            found = np.array(classes).astype(np.int64)[found]
        elif classes and name == "utt2fs":
            raise DataError(f"utt2fs must hold sample rates, such as 16000, got {show(classes)}")
    return Column(found)
