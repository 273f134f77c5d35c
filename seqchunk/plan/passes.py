"""One pass over the corpus, as one rank sees it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan import shard
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import MAX_CHUNKS, Grid
from seqchunk.plan.indices import laps, shuffled_part, slices
from seqchunk.plan.lengths import Candidates
from seqchunk.plan.losses import Losses
from seqchunk.plan.orders.balanced import BalancedOrder
from seqchunk.plan.orders.pooled import PooledOrder
from seqchunk.plan.orders.weighted import WeightedOrder
from seqchunk.plan.rows import Batches
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.widths import Widths, shared_widths


@dataclass(frozen=True)
class Catalog:
    """All that a plan knows of the data. The arrays have an entry for each sequence."""

    lengths: np.ndarray
    forms: np.ndarray
    """Sequences of one form agree in rates and shapes."""
    candidates: list[Candidates]
    """For each form."""
    groups: np.ndarray
    """Sequences of different groups never share a batch. A group is of one form."""
    labels: np.ndarray | None
    members: np.ndarray
    """The sequences to visit, in order."""
    weights: np.ndarray | None = None
    """For each number in `labels`. Without them, classes take equal turns."""

    # Only losses need the rest. With `lengths`, these frames add up to the lengths as stored.
    unaligned: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The frames that each stream does not cover."""
    short_in: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The frames of the sequences that are too short in each crop stream."""
    skipped: np.ndarray | None = None
    classes: Mapping[str, tuple[np.ndarray, Sequence[str]]] = field(default_factory=dict)
    """For each label stream, the class of each sequence and the names of the classes."""


class Visits:
    """The sequences that one pass visits, cut into chunks that have no order yet."""

    def __init__(self, catalog: Catalog, settings: OrderSettings, number: int) -> None:
        self.draws = draws = Draws(settings.seed, number if settings.shuffle else 0)
        visits, candidates = catalog.members, catalog.candidates
        if settings.num_samples_per_epoch is not None:
            visits = visits[visit_order(len(visits), settings, number)]
        visits = np.asarray(visits)
        # Members that rise through all sequences need no copy of their lengths.
        is_all = len(visits) == len(catalog.lengths) and (visits[1:] > visits[:-1]).all()
        lengths = np.asarray(catalog.lengths) if is_all else catalog.lengths[visits]
        forms = catalog.forms[visits] if len(candidates) > 1 else 0

        def of_each_visit(of_each_form: list[int]) -> np.ndarray:
            return np.broadcast_to(np.array(of_each_form)[forms], len(visits))

        shared = []
        for form, each in enumerate(candidates):
            own_lengths = lengths[forms == form] if len(candidates) > 1 else lengths
            shared.append(shared_widths(each, own_lengths, settings, draws.fork("palette")))
        self.widths = Widths(catalog.forms, candidates, shared)
        bits = np.empty(len(visits), np.uint64)
        width = of_each_visit([each.shortest for each in candidates])
        if draws_widths := catalog.labels is None and self.widths.vary:
            width = width.copy()
        for part in slices(len(visits)):
            bits[part] = draws.fork("cut").at(np.arange(*part.indices(len(visits))))
            if draws_widths:
                width[part] = self.widths.draw(visits[part], lengths[part], bits[part])
        multiple = of_each_visit([each.multiple for each in candidates])
        shift = of_each_visit([each.shift for each in candidates])
        self.grid = Grid.cut(settings, visits, lengths, multiple, width, shift, bits)
        if (chunks := self.grid.count.sum(dtype=float)) > MAX_CHUNKS:
            raise ConfigError(
                f"a pass would hold {chunks:.0f} chunks, and the limit is {MAX_CHUNKS}: "
                "raise chunk_length or the shift, or lower crops"
            )


def _order(catalog: Catalog, visits: Visits) -> PooledOrder | BalancedOrder | WeightedOrder:
    grid, draws = visits.grid, visits.draws
    groups = catalog.groups[grid.sequence]
    if catalog.labels is None:
        return PooledOrder(grid, groups, draws)
    labels = catalog.labels[grid.sequence]
    if catalog.weights is None:
        return BalancedOrder(grid, groups, labels, visits.widths, draws)
    if not ((catalog.weights > 0)[labels] & (grid.count > 0)).any():
        return PooledOrder(replace(grid, count=np.zeros_like(grid.count)), groups, draws)
    return WeightedOrder(grid, groups, labels, catalog.weights, visits.widths, draws)


class Pass:
    """Nothing in a pass changes once it is made, so threads may share it.

    With `rank` None, each batch holds the rows that all ranks get at that step.
    """

    def __init__(
        self, catalog: Catalog, settings: OrderSettings, number: int, rank: int | None
    ) -> None:
        self.number, self._catalog, self._settings, self._rank = number, catalog, settings, rank
        visits = Visits(catalog, settings, number)
        self.grid, self._order = visits.grid, _order(catalog, visits)
        self.leftovers = self._order.leftovers
        last, size, world_size = self.leftovers.batches, settings.batch_size, settings.world_size
        global_steps = self._order.full_steps + len(last)
        redealt = shard.steps_to_redeal(last.sizes, global_steps, size, world_size)
        self.portable_steps = global_steps - redealt
        """These first steps are the same global batches on any number of ranks."""
        self._redealt = last.steps(0, 0)
        if redealt:
            ending = Batches.join(list(self._global_batches(self.portable_steps)))
            self._redealt = shard.redeal(ending, size, rank, world_size)

    def _global_batches(self, step: int) -> Iterator[Batches]:
        yield from self._order.full_batches(step)
        last, skipped = self.leftovers.batches, max(0, step - self._order.full_steps)
        if skipped < len(last):
            yield last.steps(skipped, len(last))

    def __len__(self) -> int:
        return self.portable_steps + len(self._redealt)

    def batches(self, step: int) -> Iterator[Batches]:
        """This rank's batches from `step` on."""
        for batches in limit(self._global_batches(step), self.portable_steps - step):
            yield shard.share(batches, self._rank, self._settings.world_size)
        if (skipped := max(0, step - self.portable_steps)) < len(self._redealt):
            yield self._redealt.steps(skipped, len(self._redealt))

    def in_use(self) -> np.ndarray:
        """For each visit, whether it has chunks, in a group that is large enough for a batch."""
        count, settings = self.grid.count, self._settings
        if len(self.leftovers.dropped) == 0:
            return count > 0
        groups = self._catalog.groups[self.grid.sequence]
        return (count > 0) & (np.bincount(groups, count) >= settings.global_batch_size)[groups]

    def losses(self) -> Losses:
        catalog = self._catalog
        # Chunks that grow or move cover more than their grid. Only a report can tell how much.
        on_the_grid = catalog.labels is None or (
            catalog.weights is None and all(each.count == 1 for each in catalog.candidates)
        )
        return replace(
            sequence_losses(catalog, self._settings, self.grid.sequence, self.in_use()),
            tail_frames=self.grid.tail_frames() if on_the_grid else 0,
            leftover_chunks=len(self.leftovers.dropped),
            trimmed_chunks=len(self.leftovers.trimmed_off),
        )


def sequence_losses(
    catalog: Catalog, settings: OrderSettings, visited: np.ndarray, in_use: np.ndarray
) -> Losses:
    """What the visited sequences lose whatever their chunks are, and the classes not in use."""
    unused = visited[~in_use]
    least = np.array(
        [each.shortest if settings.short == "drop" else 1 for each in catalog.candidates]
    )
    short = unused[catalog.lengths[unused] < least[catalog.forms[unused]]]
    short_in = {name: frames[short] for name, frames in catalog.short_in.items()}
    in_crops = sum(int(frames.sum()) for frames in short_in.values())
    unaligned = {name: int(frames[visited].sum()) for name, frames in catalog.unaligned.items()}
    skipped = 0 if catalog.skipped is None else int(catalog.skipped[visited].sum())
    lost_classes = {}
    if len(unused) and in_use.any():
        for stream, (classes, names) in catalog.classes.items():
            lost = np.zeros(len(names), bool)
            lost[classes[unused]], lost[classes[visited[in_use]]] = True, False
            if lost.any():
                lost_classes[stream] = [names[number] for number in np.flatnonzero(lost).tolist()]
    return Losses(
        sequences=len(visited),
        frames=int(catalog.lengths[visited].sum()) + in_crops + sum(unaligned.values()) + skipped,
        short_sequences=len(short),
        short_frames=int(catalog.lengths[short].sum()) + in_crops,
        skipped_frames=skipped,
        unaligned_frames=sum(unaligned.values()),
        unaligned_by_stream={name: frames for name, frames in unaligned.items() if frames},
        short_by_stream={name: int((x > 0).sum()) for name, x in short_in.items() if x.any()},
        lost_classes=lost_classes,
    )


def count_steps(catalog: Catalog, settings: OrderSettings, number: int) -> int:
    """The length of a pass, where possible without ordering its chunks."""
    if catalog.labels is not None or not settings.drop_last:
        return len(Pass(catalog, settings, number, 0))
    grid = Visits(catalog, settings, number).grid
    chunks = np.bincount(catalog.groups[grid.sequence], grid.count)
    return int((chunks // settings.global_batch_size).sum())


def visit_order(size: int, settings: OrderSettings, number: int) -> np.ndarray:
    """The members that a pass visits. With a limit, passes walk on through all of them."""
    count, parts = settings.num_samples_per_epoch or size, []
    for lap, first, end in laps(size, number * count, (number + 1) * count):
        if settings.shuffle:
            parts.append(shuffled_part(size, Draws(settings.seed, lap, "sequences"), first, end))
        else:
            parts.append(np.arange(first, end))
    return np.concatenate(parts)


def limit(parts: Iterator[Batches], steps: int) -> Iterator[Batches]:
    """The first `steps` batches."""
    while steps > 0 and (part := next(parts, None)) is not None:
        yield part.steps(0, min(steps, len(part)))
        steps -= len(part)
