"""One pass over the corpus, as one rank sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan import shard
from seqchunk.plan.balanced import BalancedOrder
from seqchunk.plan.cut import MOST_LENGTHS, Grid, draw_widths, palette_size
from seqchunk.plan.draws import Draws
from seqchunk.plan.lengths import Candidates
from seqchunk.plan.order import shuffled, slices, walk
from seqchunk.plan.pools import PooledOrder
from seqchunk.plan.report import Losses
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings

MAX_CHUNKS = 2**31


@dataclass(frozen=True)
class Catalog:
    """All that a plan knows of the data. The arrays have an entry for each sequence."""

    lengths: np.ndarray
    kinds: np.ndarray
    """Sequences of one kind agree in rates and shapes."""
    candidates: list[Candidates]
    """For each kind."""
    groups: np.ndarray
    """Sequences of different groups never share a batch. A group is of one kind."""
    labels: np.ndarray | None
    members: np.ndarray
    """The sequences to visit, in order."""


class Pass:
    def __init__(
        self, catalog: Catalog, settings: OrderSettings, number: int, rank: int, world_size: int
    ) -> None:
        self._catalog, self._settings, self._number = catalog, settings, number
        self._rank, self._world_size = rank, world_size
        self._draws = Draws(settings.seed, number if settings.shuffle else 0)
        self.grid = self._cut(self._visits())
        groups = catalog.groups[self.grid.sequence]
        self._order: PooledOrder | BalancedOrder
        if catalog.labels is None:
            self._order = PooledOrder(self.grid, groups, self._draws)
        else:
            labels = catalog.labels[self.grid.sequence]
            self._order = BalancedOrder(self.grid, groups, labels, self._widths, self._draws)
        last = self._order.last
        self.global_steps = self._order.full_steps + len(last)
        redealt = shard.steps_to_redeal(
            last.sizes, self.global_steps, settings.batch_size, world_size
        )
        self.portable_steps = self.global_steps - redealt
        """These first steps are the same global batches on any number of ranks."""

    def _visits(self) -> np.ndarray:
        members, count = self._catalog.members, self._settings.num_samples_per_epoch
        if count is None:
            return members
        return members[visit_order(len(members), self._settings, self._number)]

    def _cut(self, visits: np.ndarray) -> Grid:
        candidates, kinds = self._catalog.candidates, self._catalog.kinds[visits]
        lengths = self._catalog.lengths[visits]
        self._palettes = [
            self._palette(each, lengths[kinds == kind]) for kind, each in enumerate(candidates)
        ]
        bits, draws = np.empty(len(visits), np.uint64), self._draws.fork("cut")
        width = np.array([each.shortest for each in candidates])[kinds]
        for part in slices(len(visits)):
            bits[part] = draws.at(np.arange(*part.indices(len(visits))))
            if self._catalog.labels is None:
                width[part] = self._widths(visits[part], lengths[part], bits[part])
        quantum = np.array([each.quantum for each in candidates])[kinds]
        grid = Grid.cut(self._settings, visits, lengths, quantum, width, bits)
        if (chunks := grid.count.sum(dtype=float)) > MAX_CHUNKS:
            raise ConfigError(
                f"a pass would hold {chunks:.0f} chunks, and the limit is {MAX_CHUNKS}: "
                "raise chunk_length or chunk_shift_ratio, or lower crops"
            )
        return grid

    def _palette(self, candidates: Candidates, lengths: np.ndarray) -> np.ndarray:
        settings, longest = self._settings, int(lengths.max(initial=0))
        lengths = lengths[: 4 * MOST_LENGTHS * settings.batch_size]  # more would change nothing
        middle = int(candidates.at(np.array(candidates.count_up_to(longest) // 2)))
        shift = max(1, int(middle * settings.chunk_shift_ratio))
        chunks = int((np.maximum(lengths - middle, 0) // shift + 1).sum())
        if settings.crops:
            chunks = settings.crops * len(lengths)
        # Long recordings give many chunks, but a bucket needs many sequences to mix.
        size = palette_size(min(chunks, 4 * len(lengths)) // settings.batch_size)
        return candidates.palette(size, longest, self._draws.fork("palette"))

    def _widths(self, sequences: np.ndarray, lengths: np.ndarray, bits: np.ndarray) -> np.ndarray:
        kinds, width = self._catalog.kinds[sequences], np.empty_like(lengths)
        for kind, palette in enumerate(self._palettes):
            these, shortest = kinds == kind, self._catalog.candidates[kind].shortest
            width[these] = draw_widths(lengths[these], palette, shortest, bits[these])
        return width

    def _global_batches(self, step: int) -> Iterator[Batches]:
        yield from self._order.full_batches(step)
        last, skipped = self._order.last, max(0, step - self._order.full_steps)
        if skipped < len(last):
            yield last.steps(skipped, len(last))

    @cached_property
    def _redealt(self) -> Batches | None:
        if self.portable_steps == self.global_steps:
            return None
        ending = Batches.join(list(self._global_batches(self.portable_steps)))
        return shard.redeal(ending, self._settings.batch_size, self._rank, self._world_size)

    def __len__(self) -> int:
        return self.portable_steps + len(self._redealt or ())

    def batches(self, step: int) -> Iterator[Batches]:
        """This rank's batches from `step` on."""
        for batches in limit(self._global_batches(step), self.portable_steps - step):
            yield shard.share(batches, self._rank, self._world_size)
        if self._redealt is not None and step < len(self):
            yield self._redealt.steps(max(0, step - self.portable_steps), len(self._redealt))

    def losses(self) -> Losses:
        return Losses.of(self.grid, self._order.leftover_chunks, self._order.trimmed_frames)


def visit_order(size: int, settings: OrderSettings, number: int) -> np.ndarray:
    """The members that a pass visits. With a limit, passes walk on through all of them."""

    def lap(n: int) -> np.ndarray:
        if settings.shuffle:
            return shuffled(size, Draws(settings.seed, n, "sequences"))
        return np.arange(size)

    count = settings.num_samples_per_epoch or size
    return walk(size, number * count, (number + 1) * count, lap)


def limit(parts: Iterator[Batches], steps: int) -> Iterator[Batches]:
    """The first `steps` batches."""
    while steps > 0 and (part := next(parts, None)) is not None:
        yield part.steps(0, min(steps, len(part)))
        steps -= len(part)
