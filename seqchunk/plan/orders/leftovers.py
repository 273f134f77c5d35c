"""The last batches of a pass, made of the chunks that filled no batch in their own bucket."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqchunk.plan.draws import scramble
from seqchunk.plan.indices import offsets, run_edges, unroll
from seqchunk.plan.rows import Batches, Rows
from seqchunk.plan.settings import OrderSettings

_DROP = 5


class Leftovers(NamedTuple):
    batches: Batches
    dropped: Rows
    trimmed_off: Rows
    """The ends that were cut off chunks in `batches`."""

    @staticmethod
    def none() -> "Leftovers":
        return Leftovers(Batches(Rows.empty(), np.zeros(1, np.int64)), Rows.empty(), Rows.empty())


def last_batches(
    rows: Rows, group: np.ndarray, length: np.ndarray, chance: np.ndarray, settings: OrderSettings
) -> Leftovers:
    """`rows` holds less than a batch of each bucket.

    `group` and `length` are of each row's sequence, and `chance` is the part of its bucket that is
    left over.
    """
    order = np.lexsort((-rows.width, group))
    rows, group, length = rows[order], group[order], length[order]
    if not settings.drop_last:
        edges = np.union1d(run_edges(group), run_edges(rows.width))
        sizes = np.diff(edges)
        largest_first = np.argsort(-sizes, kind="stable")
        batches = Batches.pick(rows, edges[largest_first], sizes[largest_first])
        return Leftovers(batches, Rows.empty(), Rows.empty())

    # Neighbours in length share a batch, cut to its shortest. So each group loses less than one
    # batch of chunks, and less than one batch of frames to trimming, however many buckets it has.
    size, counts = settings.global_batch_size, np.diff(run_edges(group))
    owner, number = unroll(counts)
    kept = number < (counts // size * size)[owner]
    if settings.shuffle:
        # It is as if every chunk of the pass drew a lot from 0 to 1, and those under `chance` were
        # left over. The lowest lots go, so a chunk of a small bucket goes no more often than any.
        lot = (scramble(rows.bits, _DROP) >> np.uint64(32)) * chance[order]
        kept[np.lexsort((-lot, owner))] = kept.copy()
    used = rows[kept]
    width = np.repeat(used.width[size - 1 :: size], size)
    beyond = np.minimum(used.width, length[kept] - used.start) - width
    ends = replace(used, start=used.start + width, width=beyond)[beyond > 0]
    batches = Batches(replace(used, width=width), offsets(np.full(len(used) // size, size)))
    return Leftovers(batches, rows[~kept], ends)
