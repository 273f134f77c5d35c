"""Measuring an epoch from its plan alone."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from seqchunk.engine.policy import WINDOWS_HELD, Demand, what_to_keep
from seqchunk.engine.run import batches_held
from seqchunk.epochs import Epochs, check_epoch
from seqchunk.factory import corpus_planner
from seqchunk.plan.indices import distinct
from seqchunk.plan.report import Coverage
from seqchunk.plan.rows import Rows
from seqchunk.prepared.frames import frame_bytes

_SPREAD = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


class Survey:
    """Lengths are in `unit`: seconds where the first stream has a rate, and else frames.

    Its arrays cover only the sequences that the epoch visits, since the corpus may be vast. Where
    there are regions, each is a sequence.
    """

    def __init__(self, epochs: Epochs, epoch: int) -> None:
        self.planner = planner = corpus_planner(epochs)
        self._run, self._catalog, self._assembly = epochs.run(), planner.catalog, planner.assembly
        self.schedule = planner.schedule(self._run)
        self.report, self.order = self.schedule.report(check_epoch(epoch)), self.schedule.settings
        self.sequences = self._assembly.sequences
        self.whole = self.schedule.all_ranks().epoch(epoch)
        """The epoch over all ranks."""
        clock, examples = self.sequences.clock, self._assembly.alignment.examples
        rates = [clock and clock.layout(example).rate for example in examples]
        self.unit = "seconds" if all(rates) else "frames"
        self._rates = np.array(rates if all(rates) else [1] * len(rates), float)

        grids = [(plan.grid.sequence, plan.grid.count) for plan, _, _ in self.whole.passes()]
        self.visited = distinct(np.concatenate([sequence for sequence, _ in grids]))
        self.sizes = self._in_units(self._catalog.lengths)
        self._chunks_in_a_round = np.zeros(len(self.visited), np.int64)
        for sequence, count in grids:
            self._chunks_in_a_round[self.visited.searchsorted(sequence)] = count
        self.chunks_of = np.zeros(len(self.visited), np.int64)
        self.widths: Counter[float] = Counter()
        """How many chunks have each length."""
        self._drawn = {
            name: np.zeros(len(x.ids), bool) for name, x in self._assembly.random.items()
        }
        for part in self.whole.batches():
            self._count(part.rows)

    def rates(self, sequences: np.ndarray) -> np.ndarray:
        """The frames in one unit."""
        return self._rates[self._catalog.forms[sequences]]

    def _in_units(self, frames: np.ndarray) -> np.ndarray:
        return frames[self.visited] / self.rates(self.visited)

    def _count(self, rows: Rows) -> None:
        np.add.at(self.chunks_of, self.visited.searchsorted(rows.sequence), 1)
        widths, counts = np.unique(rows.width / self.rates(rows.sequence), return_counts=True)
        self.widths.update(dict(zip(widths.tolist(), counts.tolist(), strict=True)))
        for name, stream in self._assembly.random.items():
            self._drawn[name][stream.draw(rows)] = True

    @property
    def drawn_by(self) -> list[str]:
        """The settings that make an epoch a sample of the chunks, and not all of them."""
        keys = "crops", "balance_by", "steps_per_epoch"
        return [key for key in keys if getattr(self.order, key)]

    def facts(self) -> dict[str, Any]:
        widths, counts = np.array(sorted(self.widths.items())).T
        quantiles = np.array([*_SPREAD.values()]) * (counts.sum() - 1)
        catalog = self._catalog
        skipped = 0.0 if catalog.skipped is None else float(self._in_units(catalog.skipped).sum())
        unusable = [*catalog.unaligned.values(), *catalog.short_in.values()]
        lost = sum(float(self._in_units(frames).sum()) for frames in unusable)
        return asdict(self.report) | {
            "world_size": self.order.world_size,
            "batch_size": self.order.batch_size,
            "unit": self.unit,
            "total": float(self.sizes.sum()) + lost + skipped,
            "skipped": skipped,
            "used": self._used(),
            "drawn_by": self.drawn_by,
            "left_out": self.report.causes(),
            "sequence_lengths": _spread(np.quantile(self.sizes, [*_SPREAD.values()])),
            "chunk_lengths": _spread(
                widths[np.searchsorted(np.cumsum(counts), quantiles, "right")]
            ),
            "classes": self._classes(),
            "rounds": self._rounds(),
            "random": self._random(),
            "slow": self.planner.slow_reads(self._run),
            **self._on_this_rank(),
        }

    def _used(self) -> float:
        rates = np.unique(self.rates(self.visited[self.chunks_of > 0])).tolist()
        if len(rates) == 1:
            return self.report.frames_used / rates[0]
        covered = {rate: Coverage(self._catalog.lengths) for rate in rates}
        for part in self.whole.batches():
            for rate, coverage in covered.items():
                coverage.add(part.rows[self.rates(part.rows.sequence) == rate])
        return sum(coverage.frames() / rate for rate, coverage in covered.items())

    def _by_class(self, stream: str, counts: np.ndarray) -> dict[str, float]:
        """Sums over the visited sequences, for the classes that occur among them."""
        column = self.sequences.columns[stream]
        classes, names = column.values[self.visited], column.classes or []
        sums, occurring = np.bincount(classes, counts), np.flatnonzero(np.bincount(classes))
        return {names[number]: float(sums[number]) for number in occurring}

    def _classes(self) -> dict[str, dict[str, int]]:
        """For each label stream, the chunks of each class."""
        return {
            stream: {name: int(n) for name, n in self._by_class(stream, self.chunks_of).items()}
            for stream, column in self.sequences.columns.items()
            if column.classes
        }

    def _rounds(self) -> dict[str, dict[str, float]]:
        """For each class of `balance_by`: how much it holds, and how often the epoch goes round."""
        stream = self.order.balance_by
        if stream is None or not self.sequences.columns[stream].classes:
            return {}
        given, sizes = self._by_class(stream, self.chunks_of), self._by_class(stream, self.sizes)
        return {
            name: {"size": sizes[name], "times": given[name] / chunks}
            for name, chunks in self._by_class(stream, self._chunks_in_a_round).items()
            if chunks
        }

    def _random(self) -> dict[str, dict[str, int]]:
        pairs = self._drawn.items()
        return {name: {"sequences": len(x), "drawn": int(x.sum())} for name, x in pairs}

    def _on_this_rank(self) -> dict[str, Any]:
        different = steps = largest = 0
        for part in filter(len, self.schedule.epoch(self.report.epoch).batches()):
            step = np.repeat(np.arange(len(part)), part.sizes)
            different += len(np.unique(step * len(self._catalog.lengths) + part.rows.sequence))
            steps, sizes = steps + len(part), np.zeros(len(part))
            located = self._assembly.locate(part)
            for origin in self._assembly.origins.values():
                source, spans = self._assembly.source(origin), located[origin]
                each = np.array([*map(frame_bytes, source.layouts)])[source.layout_of[spans.item]]
                sizes += np.bincount(step, spans.width * each)
            largest = max(largest, int(sizes.max()))
        return {"sequences_in_a_batch": different / steps, "memory": self._memory(largest)}

    def _memory(self, batch: int) -> dict[str, int]:
        """Upper bounds in bytes, on one rank."""
        speed = self.planner.settings.speed
        planned = self.planner.plan(self._run, self.report.epoch, 0)
        demand = Demand.of(planned.assembly, next(filter(len, planned.batches)), planned.read_all)
        keeping = what_to_keep(self._assembly.streams, speed.memory, demand)
        passing = int(WINDOWS_HELD * demand.window_bytes)
        return {
            "batch": batch,
            "prefetch": min(batches_held(speed, batch), self.report.batches) * batch,
            "cache": min(keeping.wanted_bytes or passing, speed.memory),
            "kept": keeping.kept_bytes,
            "to_keep_all": keeping.wanted_bytes,
        }


def _spread(values: np.ndarray) -> dict[str, float]:
    return dict(zip(_SPREAD, values.tolist(), strict=True))
