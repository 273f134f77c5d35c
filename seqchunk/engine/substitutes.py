"""`on_error: replace`: a readable chunk for each unreadable one."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from seqchunk.errors import DataError
from seqchunk.plan.cut import crop_starts
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.passes import Catalog
from seqchunk.plan.rows import Rows

TRIES = 32
ENOUGH_TO_GIVE_UP = 20
logger = logging.getLogger("seqchunk")


@dataclass(frozen=True)
class Substitutes:
    catalog: Catalog

    def find(self, row: Rows, fault_in: Callable[[Rows], DataError | None], why: DataError) -> Rows:
        """Drawn from the chunk's own bits, so it is the same for any workers, ranks or resume."""
        catalog, sequence = self.catalog, row.sequence[0]
        others = catalog.members[catalog.groups[catalog.members] == catalog.groups[sequence]]
        others = others[catalog.lengths[others] >= min(row.width[0], catalog.lengths[sequence])]
        choices = [others]
        if catalog.labels is not None:
            choices.insert(0, others[catalog.labels[others] == catalog.labels[sequence]])
        quantum = catalog.candidates[catalog.kinds[sequence]].quantum
        for attempt in range(TRIES * len(choices)):
            among, bits = choices[attempt // TRIES], Draws("replace", attempt).at(row.bits)
            other = among[below(bits, len(among))]
            start = crop_starts(np.maximum(catalog.lengths[other] - row.width, 0), quantum, bits)
            if fault_in(substitute := replace(row, sequence=other, start=start)) is None:
                return substitute
        raise DataError(
            f"on_error is replace, but {TRIES} substitutes in a row were unreadable too. "
            f"`seqchunk check` lists every problem. The first: {why}"
        ) from why


class Replacements:
    """Counts what was replaced in the batches that were handed out."""

    def __init__(self) -> None:
        self.by_id: Counter[str] = Counter()
        self._chunks = self._replaced = 0
        self._latest = ""

    def add(self, chunks: int, faults: list[tuple[str, str]]) -> None:
        self._chunks += chunks
        for name, self._latest in faults:
            if name not in self.by_id:
                logger.warning("replacing unreadable chunks: %s", self._latest)
            self.by_id[name] += 1
            self._replaced += 1
        # One long file, in an unshuffled epoch, can fill the first batches alone.
        if faults and len(self.by_id) >= ENOUGH_TO_GIVE_UP:
            self._give_up_if_most_failed()

    def finish(self, epoch: int, whole: bool) -> None:
        if self._replaced:
            counts = self._replaced, self._chunks, len(self.by_id)
            logger.warning("epoch %d: replaced %d of %d chunks, from %d sequences", epoch, *counts)
            if whole:
                self._give_up_if_most_failed()

    def _give_up_if_most_failed(self) -> None:
        if 2 * self._replaced > self._chunks:
            raise DataError(
                f"on_error is replace, but most reads fail ({self._replaced} of {self._chunks} "
                f"chunks). `seqchunk check` lists every problem. The latest: {self._latest}"
            )
