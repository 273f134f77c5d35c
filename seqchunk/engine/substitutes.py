"""`on_error: replace`: a readable chunk for each unreadable one."""

import logging
import math
import threading
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from seqchunk._util.forks import PerProcess, cached_property
from seqchunk.errors import DataError, Problem
from seqchunk.plan.draws import Draws, below
from seqchunk.plan.grid import crop_starts
from seqchunk.plan.indices import offsets, stable_order
from seqchunk.plan.passes import Catalog
from seqchunk.plan.rows import Rows

TRIES = 32
ENOUGH_TO_GIVE_UP = 20
logger = logging.getLogger("seqchunk")


class _Choices:
    """Sequences in a fixed order, among which those that are long enough are counted and picked.

    They are divided into about as many runs as a run has sequences, and each run is sorted by
    length once. So a pick looks at one number for each run and at one run, and not at them all.
    """

    def __init__(self, sequences: np.ndarray, lengths: np.ndarray) -> None:
        self._sequences, self._lengths = sequences, lengths[sequences]
        self._size = math.isqrt(len(sequences)) + 1
        self._scale = int(self._lengths.max()) + 1
        self._keys = np.sort(np.arange(len(sequences)) // self._size * self._scale + self._lengths)

    def pick(self, least: int, bits: np.ndarray) -> np.ndarray:
        starts = np.arange(-(-len(self._keys) // self._size)) * self._scale
        counts = self._keys.searchsorted(starts + self._scale) - self._keys.searchsorted(
            starts + least
        )
        edges = offsets(counts)
        number = below(bits, edges[-1])
        run = int(edges.searchsorted(number[0], "right")) - 1
        own = slice(run * self._size, (run + 1) * self._size)
        return self._sequences[own][self._lengths[own] >= least][number - edges[run]]


class Substitutes:
    def __init__(self, catalog: Catalog, random_streams: Collection[str] = ()) -> None:
        self._catalog, self._random_streams = catalog, random_streams
        self._choices: dict[tuple[bool, int], _Choices] = {}
        self._sorting = PerProcess(threading.Lock)

    def find(self, row: Rows, error_in: Callable[[Rows], DataError | None], why: DataError) -> Rows:
        """Drawn from the chunk's own bits, so it is the same for any workers, ranks or resume.

        If only what the chunk drew from a random stream is unreadable, it stays and draws again.
        """
        catalog, sequence = self._catalog, row.sequence[0]
        least = int(min(row.width[0], catalog.lengths[sequence]))
        multiple = catalog.candidates[catalog.forms[sequence]].multiple
        substitute, fault = row, why
        # Under balance_by, the chunk's own class is tried first.
        for attempt in range(TRIES if catalog.labels is None else 2 * TRIES):
            by_class = catalog.labels is not None and attempt < TRIES
            bits = Draws("replace", attempt).at(row.bits)
            if fault.problem and fault.problem.stream in self._random_streams:
                substitute = replace(substitute, bits=bits)
            else:
                other = self._like(sequence, by_class).pick(least, bits)
                room = np.maximum(catalog.lengths[other] - row.width, 0)
                start = crop_starts(room, multiple, bits)
                substitute = replace(substitute, sequence=other, start=start)
            if (error := error_in(substitute)) is None:
                return substitute
            fault = error
        raise DataError(
            f"on_error is replace, but {TRIES} substitutes in a row were unreadable too. "
            f"`seqchunk check` lists every problem. The first: {why}"
        ) from why

    def _like(self, sequence: int, by_class: bool) -> _Choices:
        """The members of this sequence's group, or of its group and class."""
        # Otherwise each worker that meets a bad chunk meanwhile would sort the corpus too.
        with self._sorting.get():
            keys, sorted_keys, members = self._by_class if by_class else self._by_group
            if (by_class, key := int(keys[sequence])) not in self._choices:
                first, stop = sorted_keys.searchsorted((key, key + 1))
                self._choices[by_class, key] = _Choices(members[first:stop], self._catalog.lengths)
            return self._choices[by_class, key]

    @cached_property
    def _by_group(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._sorted_by(self._catalog.groups)

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels = np.asarray(self._catalog.labels)
        return self._sorted_by(self._catalog.groups * (labels.max() + 1) + labels)

    def _sorted_by(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        catalog, members = self._catalog, self._catalog.members
        if catalog.weights is not None and catalog.labels is not None:
            members = members[catalog.weights[catalog.labels[members]] > 0]
        members = members[stable_order(keys[members])]
        return keys, keys[members], members


class Replacements:
    """Counts what was replaced in the batches that were handed out."""

    def __init__(self) -> None:
        self.by_id: Counter[str] = Counter()
        self._chunks = self._replaced = 0
        self._latest = ""

    def add(self, chunks: int, problems: list[Problem]) -> None:
        self._chunks += chunks
        for problem in problems:
            name, self._latest = str(problem.id), problem.text
            if name not in self.by_id:
                logger.warning("replacing unreadable chunks: %s", problem)
            self.by_id[name] += 1
            self._replaced += 1
        # One long file, in an unshuffled epoch, can fill the first batches alone.
        if problems and len(self.by_id) >= ENOUGH_TO_GIVE_UP:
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
