"""The last batches of a pass, made of the chunks that filled no batch in their own bucket.

Note [Leftovers]
----------------
Each bucket (see Note [Pooled order]) ends with less than a batch of chunks. With many widths, to
drop all of those would lose many batches. So the leftover chunks of a group are sorted by width,
neighbours share a batch, and the batch is trimmed to its narrowest chunk. A group then loses less
than one batch of chunks, and less than one batch of frames to trimming, however many buckets it
has.

Example: batches of 4, and three chunks left over of each of the widths 8, 6 and 4.

    widths          8 8 8 6 | 6 6 4 4 | 4
    trimmed to         6    |    4    | dropped

Five chunks lose 2 frames each, and one chunk is dropped. With `drop_last: false` nothing is
lost: each bucket makes a smaller batch of its own, so here three batches of 3.

The example drops the narrowest chunk, as a pass without `shuffle` does. In training that would
always hit the shortest sequences, so with `shuffle` the dropped chunks are drawn by lot. It is as
if every chunk of the pass drew a lot from 0 to 1, and the lowest ones of each bucket were left
over: where 3 of 12 chunks are left over, their lots lie below 1/4, and where 3 of 300 are, below
1/100. The lowest lots go, so a chunk of a small bucket goes no more often than any other.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqchunk.plan.draws import scramble
from seqchunk.plan.indices import HALF_WORD, run_edges, run_sizes, unroll
from seqchunk.plan.rows import Batches, Rows
from seqchunk.plan.settings import OrderSettings

_DROP_SALT = 5


class Leftovers(NamedTuple):
    """What becomes of the chunks that fill no batch of their own bucket."""

    batches: Batches
    """These end the pass, the largest first."""
    dropped: Rows
    trimmed_off: Rows
    """These ends were cut off chunks in `batches`."""

    @staticmethod
    def none() -> "Leftovers":
        return Leftovers(Batches.empty(), Rows.empty(), Rows.empty())


def last_batches(
    rows: Rows, group: np.ndarray, length: np.ndarray, chance: np.ndarray, settings: OrderSettings
) -> Leftovers:
    """Makes batches of leftover chunks, as Note [Leftovers] describes.

    Args:
        rows: Less than a batch of chunks from each bucket.
        group: The group of each row's sequence.
        length: The length of each row's sequence.
        chance: The fraction of each row's bucket that is left over.
    """
    widest_first = np.lexsort((-rows.width, group))
    rows = rows[widest_first]
    group = group[widest_first]
    if not settings.drop_last:
        return Leftovers(_batch_for_each_bucket(rows, group), Rows.empty(), Rows.empty())
    is_kept = _choose_kept(rows, group, chance[widest_first], settings)
    kept_length = length[widest_first][is_kept]
    batches, trimmed_off = _trim(rows[is_kept], kept_length, settings.global_batch_size)
    return Leftovers(batches, rows[~is_kept], trimmed_off)


def _batch_for_each_bucket(rows: Rows, group: np.ndarray) -> Batches:
    edges = np.union1d(run_edges(group), run_edges(rows.width))
    sizes = np.diff(edges)
    largest_first = np.argsort(-sizes, kind="stable")
    return Batches.pick(rows, edges[largest_first], sizes[largest_first])


def _choose_kept(
    rows: Rows, group: np.ndarray, chance: np.ndarray, settings: OrderSettings
) -> np.ndarray:
    """Tells which rows stay, so that each group has a whole number of batches."""
    batch_size = settings.global_batch_size
    rows_of_group = run_sizes(group)
    kept_of_group = rows_of_group // batch_size * batch_size
    group_number, place = unroll(rows_of_group)
    is_early_place = place < kept_of_group[group_number]
    if not settings.shuffle:
        return is_early_place
    lot = (scramble(rows.bits, _DROP_SALT) >> HALF_WORD) * chance
    highest_lot_first = np.lexsort((-lot, group_number))
    is_kept = np.empty_like(is_early_place)
    is_kept[highest_lot_first] = is_early_place
    return is_kept


def _trim(rows: Rows, length: np.ndarray, batch_size: int) -> tuple[Batches, Rows]:
    """Returns full batches, each cut to the width of its last row, and the ends that are lost."""
    width = np.repeat(rows.width[batch_size - 1 :: batch_size], batch_size)
    frames_without_padding = np.minimum(rows.width, length - rows.start)
    lost = frames_without_padding - width
    ends = replace(rows, start=rows.start + width, width=lost)
    return Batches.of_size(replace(rows, width=width), batch_size), ends[lost > 0]
