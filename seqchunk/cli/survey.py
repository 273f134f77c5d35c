"""Measures an epoch from its plan alone, for `seqchunk inspect`."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from seqchunk.engine.cache import WINDOWS_HELD, what_to_keep
from seqchunk.engine.run import batches_held
from seqchunk.epochs import Epochs, check_epoch
from seqchunk.factory import corpus_driver
from seqchunk.plan.indices import distinct
from seqchunk.plan.report import Coverage
from seqchunk.plan.rows import Rows
from seqchunk.storage.mapped import Numbers

_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}
_DRAWN_BY = ("crops", "balance_by", "steps_per_epoch")
"""The settings that make an epoch a sample of the chunks, and not all of them."""


class Survey:
    """The figures of one epoch.

    Lengths are in `unit`: seconds where the first stream has a rate, and else frames. The arrays
    have a row only for each of the `visited` sequences, since the corpus may be vast. Where there
    are regions, each is a sequence.
    """

    def __init__(self, epochs: Epochs, epoch: int) -> None:
        self.driver = corpus_driver(epochs)
        self.inventory = self.driver.inventory
        self.assembler = self.driver.assembler
        self.sequences = self.assembler.sequences
        self._run = epochs.run()
        self._schedule = self.driver.schedule(self._run)
        self.settings = self._schedule.settings
        self.report = self._schedule.report(check_epoch(epoch))
        self.global_epoch = self._schedule.all_ranks().epoch(epoch)
        """The epoch over all ranks."""

        clock = self.sequences.clock
        examples = self.assembler.alignment.examples
        rates = [clock and clock.layout(example).rate for example in examples]
        if all(rates):
            self.unit = "seconds"
            self._rate_of_form = np.array(rates, float)
        else:
            self.unit = "frames"
            self._rate_of_form = np.ones(len(rates))

        grids = [plan.grid for plan, _, _ in self.global_epoch.passes()]
        self.visited = distinct(np.concatenate([grid.sequence for grid in grids]))
        self.lengths = self._in_units(self.inventory.lengths)
        self._chunks_in_a_round = np.zeros(len(self.visited), np.int64)
        for grid in grids:
            self._chunks_in_a_round[self.visited.searchsorted(grid.sequence)] = grid.count

        self.chunk_counts = np.zeros(len(self.visited), np.int64)
        """How many chunks each visited sequence gives."""
        self.chunk_lengths: Counter[float] = Counter()
        """How many chunks have each length."""
        self._is_drawn = {}
        for name, stream in self.assembler.random.items():
            self._is_drawn[name] = np.zeros(len(stream.ids), bool)
        for batches in self.global_epoch.batches():
            self._count(batches.rows)

    def rates(self, sequences: np.ndarray) -> np.ndarray:
        """Returns the frames in one `unit`, for each of these sequences."""
        return self._rate_of_form[self.inventory.forms[sequences]]

    def _in_units(self, frames: Numbers) -> np.ndarray:
        """Takes a column of the whole corpus, and converts the rows of the visited sequences."""
        return frames[self.visited] / self.rates(self.visited)

    def _count(self, rows: Rows) -> None:
        np.add.at(self.chunk_counts, self.visited.searchsorted(rows.sequence), 1)
        lengths, counts = np.unique(rows.width / self.rates(rows.sequence), return_counts=True)
        self.chunk_lengths.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
        for name, stream in self.assembler.random.items():
            self._is_drawn[name][stream.draw(rows)] = True

    def facts(self) -> dict[str, Any]:
        """Returns what `inspect --json` prints."""
        inventory = self.inventory
        skipped = 0.0
        if inventory.skipped is not None:
            skipped = float(self._in_units(inventory.skipped).sum())
        unusable_frames = [*inventory.unaligned.values(), *inventory.short_in.values()]
        unusable = sum(float(self._in_units(frames).sum()) for frames in unusable_frames)
        sequence_lengths = np.quantile(self.lengths, list(_QUANTILES.values()))
        random_draws = {
            name: {"sequences": len(is_drawn), "drawn": int(is_drawn.sum())}
            for name, is_drawn in self._is_drawn.items()
        }
        return asdict(self.report) | {
            "world_size": self.settings.world_size,
            "batch_size": self.settings.batch_size,
            "unit": self.unit,
            "total": float(self.lengths.sum()) + unusable + skipped,
            "skipped": skipped,
            "used": self._used(),
            "drawn_by": [key for key in _DRAWN_BY if getattr(self.settings, key)],
            "left_out": self.report.causes(),
            "sequence_lengths": _named_quantiles(sequence_lengths),
            "chunk_lengths": _named_quantiles(self._chunk_length_quantiles()),
            "classes": self._chunks_by_class(),
            "rounds": self._rounds(),
            "random": random_draws,
            "slow": self.driver.slow_reads(self._run),
            **self._facts_of_this_rank(),
        }

    def _used(self) -> float:
        """Returns the length of all that lies in at least one chunk."""
        rates = np.unique(self.rates(self.visited[self.chunk_counts > 0])).tolist()
        if len(rates) == 1:
            return self.report.frames_used / rates[0]
        coverages = {rate: Coverage(self.inventory.lengths) for rate in rates}
        for batches in self.global_epoch.batches():
            rows = batches.rows
            for rate, coverage in coverages.items():
                coverage.add(rows[self.rates(rows.sequence) == rate])
        return sum(coverage.frames() / rate for rate, coverage in coverages.items())

    def _chunk_length_quantiles(self) -> np.ndarray:
        lengths, counts = np.array(sorted(self.chunk_lengths.items())).T
        ranks = np.array(list(_QUANTILES.values())) * (counts.sum() - 1)
        return lengths[np.searchsorted(np.cumsum(counts), ranks, "right")]

    def _sum_by_class(self, stream: str, values: np.ndarray) -> dict[str, float]:
        """Sums a value of each visited sequence, for the classes that occur among them."""
        column = self.sequences.columns[stream]
        names = column.classes or []
        numbers = column.values[self.visited]
        sums = np.bincount(numbers, values)
        occurring = np.flatnonzero(np.bincount(numbers))
        return {names[number]: float(sums[number]) for number in occurring}

    def _chunks_by_class(self) -> dict[str, dict[str, int]]:
        """Returns the chunks of each class, for each label stream."""
        by_stream = {}
        for stream, column in self.sequences.columns.items():
            if column.classes:
                sums = self._sum_by_class(stream, self.chunk_counts)
                by_stream[stream] = {name: int(chunks) for name, chunks in sums.items()}
        return by_stream

    def _rounds(self) -> dict[str, dict[str, float]]:
        """Returns how much each class of `balance_by` holds, and how often the epoch goes round."""
        stream = self.settings.balance_by
        if stream is None or not self.sequences.columns[stream].classes:
            return {}
        chunks_given = self._sum_by_class(stream, self.chunk_counts)
        lengths = self._sum_by_class(stream, self.lengths)
        rounds = {}
        for name, chunks in self._sum_by_class(stream, self._chunks_in_a_round).items():
            if chunks:
                rounds[name] = {"size": lengths[name], "times": chunks_given[name] / chunks}
        return rounds

    def _facts_of_this_rank(self) -> dict[str, Any]:
        sequence_count = len(self.inventory.lengths)
        batch_count = 0
        sequences_in_batches = 0
        largest_batch = 0
        for batches in filter(len, self._schedule.epoch(self.report.epoch).batches()):
            batch_of_row = np.repeat(np.arange(len(batches)), batches.sizes)
            pairs = batch_of_row * sequence_count + batches.rows.sequence
            sequences_in_batches += len(np.unique(pairs))
            batch_count += len(batches)

            batch_bytes = np.zeros(len(batches))
            located = self.assembler.locate(batches)
            for origin in self.assembler.origins.values():
                source = self.assembler.source(origin)
                spans = located[origin]
                frame_bytes = np.array([layout.frame_bytes for layout in source.layouts])
                row_bytes = spans.width * frame_bytes[source.layout_of[spans.item]]
                batch_bytes += np.bincount(batch_of_row, row_bytes)
            largest_batch = max(largest_batch, int(batch_bytes.max()))
        return {
            "sequences_in_a_batch": sequences_in_batches / batch_count,
            "memory": self._memory(largest_batch),
        }

    def _memory(self, batch_bytes: int) -> dict[str, int]:
        """Returns upper bounds in bytes, on one rank."""
        speed = self.driver.settings.speed
        demand = self.driver.demand(self._run, self.report.epoch)
        keeping = what_to_keep(self.assembler.streams, speed.memory, demand)
        window_bytes = int(WINDOWS_HELD * demand.window_bytes)
        batches_ahead = min(batches_held(speed, batch_bytes), self.report.batches)
        return {
            "batch": batch_bytes,
            "prefetch": batches_ahead * batch_bytes,
            "cache": min(keeping.wanted_bytes or window_bytes, speed.memory),
            "kept": keeping.kept_bytes,
            "to_keep_all": keeping.wanted_bytes,
        }


def _named_quantiles(values: np.ndarray) -> dict[str, float]:
    return dict(zip(_QUANTILES, values.tolist(), strict=True))
