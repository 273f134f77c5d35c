"""ESPnet's order over a `Corpus`: plan the epoch from the lengths, then read only its spans."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from seqchunk.batch.assembly import Draft, Step
from seqchunk.batch.roles import CorpusAssembler
from seqchunk.batch.stacking import stack
from seqchunk.batch.steps import batch_steps
from seqchunk.catalog.alignment import align
from seqchunk.catalog.streams import Column, Sequences
from seqchunk.catalog.timebase import Alignment
from seqchunk.corpus import sequences_of
from seqchunk.drivers.base import Run
from seqchunk.drivers.corpus import describe_corpus
from seqchunk.drivers.inventory import choose_members
from seqchunk.engine.cache import Cache
from seqchunk.engine.run import Deliveries, SpeedSettings, deliver
from seqchunk.engine.windows import jobs_for
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.collate import (
    CommonCollateFn,
    check_equally_long,
    collate_again,
    padded,
    without_padding,
)
from seqchunk.espnet.order import ASSUMED_RATE, ChunkOrder, ChunkSettings, EspnetDriver
from seqchunk.espnet.sequences import SequenceIterFactory
from seqchunk.plan.indices import offsets
from seqchunk.plan.rows import Batches
from seqchunk.storage.mapped import loaded

ROWS_AT_A_TIME = 2**16
_MOST_DIGITS = 18  # that an int64 is sure to hold


class EspnetCorpusDriver(EspnetDriver):
    """Reads a corpus as ESPnet would: all streams are cut alike, or are carried whole."""

    def __init__(
        self, key_factory: SequenceIterFactory, settings: ChunkSettings, speed: SpeedSettings
    ) -> None:
        super().__init__(key_factory, settings, speed)
        sequences = sequences_of(key_factory.dataset)
        for name, texts in sequences.texts.items():
            raise ConfigError(
                f"stream {name!r} is of type {texts.kind}, but ESPnet's chunks hold only numbers: "
                "give its tokens as type: text_int, or use seqchunk.ChunkIterFactory"
            )
        collate_fn = _common_collate_fn(key_factory.collate_fn)
        names = [*sequences.streams, *sequences.columns]
        self._last_step = _CastAndCollate(names, self._collated_again, collate_fn)

        streams = dict(sequences.streams)
        for name, stream in streams.items():
            if settings.carried.fullmatch(name) or name in collate_fn.not_sequence:
                streams[name] = replace(stream, spec=replace(stream.spec, role="whole"))
        sequences = replace(sequences, streams=streams, columns=dict(sequences.columns))
        for name in {"utt2category", "utt2fs"}.intersection(names):
            sequences.columns[name] = _one_number_each(sequences, name)
            sequences.streams.pop(name, None)

        self.assembler = _assembler(sequences, self._last_step)
        _check_cut_alike(sequences, self.assembler.alignment)
        self.assembler.check()
        self._cache = Cache(self.assembler.streams, speed.memory)

    def describe_data(self) -> dict[str, Any]:
        return describe_corpus(self.assembler)

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int]:
        key_batches = self._key_batches(epoch, run.shuffle)
        sequences = self.assembler.sequences
        keys = list(chain.from_iterable(key_batches))
        visits = loaded(choose_members(sequences, self.assembler.alignment, keys, "raise"))
        # The order's rows count visits, and one sequence may be padded differently in two.
        visited = Sequences(
            sequences.ids.take(visits),
            {name: stream.take(visits) for name, stream in sequences.streams.items()},
            {name: column.take(visits) for name, column in sequences.columns.items()},
        )
        padded_lengths = _padded_lengths(visited, key_batches)
        last_step = replace(
            self._last_step, float_dtype=self.float_dtype, padded_lengths=padded_lengths
        )
        assembler = _assembler(visited, last_step)
        order = ChunkOrder(self._settings, epoch, run.shuffle)
        batches = self._all_batches(order, visited, loaded(assembler.alignment.lengths))
        jobs = jobs_for(_a_few_at_a_time(batches, step), assembler, self._cache)
        return self._hand_over(step, deliver(jobs, self._speed)), len(batches)

    def _all_batches(self, order: ChunkOrder, visited: Sequences, lengths: np.ndarray) -> Batches:
        """Takes the visited sequences through ESPnet's caches, by their lengths alone."""
        categories = [0] * len(lengths)
        if "utt2category" in visited.columns and not self._settings.several_keys:
            categories = loaded(visited.columns["utt2category"].values)[:, 0].tolist()
        rates = [ASSUMED_RATE] * len(lengths)
        if "utt2fs" in visited.columns:
            rates = loaded(visited.columns["utt2fs"].values)[:, 0].tolist()
        flushed = filter(None, map(order.add, visited.ids, lengths.tolist(), categories, rates))
        return Batches.join([Batches.empty(), *flushed, *order.finish()])

    def _hand_over(self, step: int, deliveries: Deliveries) -> Deliveries:
        if step == 0:
            # ESPnet's DataLoader takes this draw for its seed, and dropout depends on it.
            torch.empty((), dtype=torch.int64).random_()
        if self._collated_again:
            deliveries = collate_again(deliveries, self._last_step.collate_fn)
        yield from deliveries


@dataclass(frozen=True)
class _CastAndCollate(Step):
    """Makes a batch from a `Corpus` what ESPnet's dataset and `collate_fn` would have made it."""

    names: list[str]
    """The keys of a batch, in order."""
    collated_again: bool
    collate_fn: CommonCollateFn
    float_dtype: str | None = None
    """If it is given, numbers are cast as ESPnet's dataset does."""
    padded_lengths: dict[str, np.ndarray] = field(default_factory=dict)
    """For whole streams that were padded along with their key batch, each sequence's length."""

    def apply(self, draft: Draft) -> None:
        streams = draft.assembler.origins
        values = draft.values
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                values[name] = self._cast(value)
            elif name in streams:  # ESPnet's caches mix dtypes and shapes
                rows = [self._cast(row) for row in value]
                values[name] = rows if self.collated_again else stack(name, draft.ids, rows)

        batch = {}
        for name in self.names:
            batch[name] = values[name]
            if name not in streams:
                continue
            lengths = values[f"{name}_lengths"]
            if name in self.padded_lengths:
                rows = without_padding(batch[name], lengths)
                lengths = self.padded_lengths[name][draft.rows.sequence]
                batch[name] = padded(self.collate_fn, name, draft.ids, rows, lengths.max())
            if self.collated_again:
                batch[f"{name}_lengths"] = lengths
            else:
                check_equally_long(name, draft.ids, lengths)
        draft.values = batch

    def _cast(self, array: np.ndarray) -> np.ndarray:
        if self.float_dtype and array.dtype.kind == "f":
            return array.astype(self.float_dtype, copy=False)
        if self.float_dtype and array.dtype.kind == "i":
            return array.astype(np.int64, copy=False)
        return array


def _assembler(sequences: Sequences, last_step: _CastAndCollate) -> CorpusAssembler:
    return CorpusAssembler(
        sequences=sequences,
        alignment=align(sequences),
        steps=[*batch_steps(), last_step],
        origins={name: name for name in sequences.streams},
        pads=True,
    )


def _check_cut_alike(sequences: Sequences, alignment: Alignment) -> None:
    unequally_long = alignment.broken.keys() - sequences.broken().keys()
    if unequally_long:
        problem = alignment.broken[min(unequally_long)][0]
        raise DataError(
            f"{problem} To carry it whole as ESPnet does, name it in excluded_key_prefixes."
        )
    for name, stream in sequences.streams.items():
        time_base = alignment.time_bases.get(name)
        if stream.role == "crop" or (time_base and not time_base.matches_clock):
            raise ConfigError(
                f"stream {name!r} is cropped or has a rate of its own, but ESPnet cuts all "
                "streams alike: name it in excluded_key_prefixes, or use "
                "seqchunk.ChunkIterFactory"
            )


def _a_few_at_a_time(batches: Batches, step: int) -> Iterator[Batches]:
    """Yields the batches from `step` on, in runs of about `ROWS_AT_A_TIME` rows."""
    stride = max(1, ROWS_AT_A_TIME * len(batches) // max(len(batches.rows), 1))
    for first in range(step, len(batches), stride):
        yield batches.steps(first, first + stride)


def _padded_lengths(visited: Sequences, key_batches: list[list[Any]]) -> dict[str, np.ndarray]:
    """Returns the lengths of the whole streams that collating each key batch would have padded."""
    sizes = np.array([len(keys) for keys in key_batches])
    firsts = offsets(sizes)[:-1]
    padded_lengths = {}
    for name, stream in visited.streams.items():
        if stream.role == "whole":
            lengths = loaded(stream.lengths)
            longest = np.repeat(np.maximum.reduceat(lengths, firsts), sizes)
            if (longest > lengths).any():
                padded_lengths[name] = longest
    return padded_lengths


def _common_collate_fn(collate_fn: Any) -> CommonCollateFn:
    """Returns our `CommonCollateFn` for ours or ESPnet's, but not for a subclass of either."""
    if getattr(collate_fn, "__name__", None) == "common_collate_fn":
        return CommonCollateFn()
    if type(collate_fn).__name__ != "CommonCollateFn":  # a subclass may do anything
        raise ConfigError(
            f"collate_fn is {show(collate_fn)}, but a Corpus is never read a sample at a time: "
            "use CommonCollateFn, or pass a plain dataset"
        )
    return CommonCollateFn(
        collate_fn.float_pad_value, collate_fn.int_pad_value, collate_fn.not_sequence
    )


def _one_number_each(sequences: Sequences, name: str) -> Column:
    """Returns `utt2category` or `utt2fs` with the shape `(sequence, 1)`, as the plan needs it."""
    if name in sequences.streams:
        return Column(_read_numbers(sequences, name))
    column = sequences.columns[name]
    numbers = loaded(column.values)[:, None]
    classes = column.classes
    if classes and all(label.isdecimal() and len(label) <= _MOST_DIGITS for label in classes):
        # Such a label gives its number as it is written, and not that of its class.
        return Column(np.array(classes).astype(np.int64)[numbers])
    if classes and name == "utt2fs":
        raise DataError(f"utt2fs must hold sample rates, such as 16000, got {show(classes)}")
    return Column(numbers)


def _read_numbers(sequences: Sequences, name: str) -> np.ndarray:
    arrays = []
    for sequence, length in enumerate(loaded(sequences.streams[name].lengths).tolist()):
        # A second frame is enough to tell that there are too many.
        arrays.append(sequences.read(name, sequence, 0, min(length, 2)))
    for sequence_id, array in zip(sequences.ids, arrays, strict=True):
        if array.shape != (1,):
            raise DataError(f"id {sequence_id!r} must have exactly one number in stream {name!r}")
    return np.stack(arrays)
