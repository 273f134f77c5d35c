"""The last batches of a pass, made of the chunks that filled no batch in their own bucket.

Note [Leftovers]
----------------
Each bucket ends with less than a batch of chunks. With many widths, to drop all of those would lose
many batches. So the leftover chunks of a group are sorted by width, neighbours share a batch, and
the batch is trimmed to its narrowest chunk. A group then loses less than one batch of chunks, and
less than one batch of frames to trimming, however many buckets it has.

Example: batches of 4, and three chunks left over of each of the widths 8, 6 and 4.

    widths          8 8 8 6 | 6 6 4 4 | 4
    trimmed to         6    |    4    | dropped

Five chunks lose 2 frames each, and one chunk is dropped. With `drop_last: false` nothing is
lost: each bucket makes a smaller batch of its own, so here three batches of 3.

The example drops the narrowest chunk, as a pass without `shuffle` does. In training that would
always hit the shortest sequences. To drop any of the nine with equal chance would be unfair too: a
chunk of a small bucket is more often among them. So with `shuffle`, each draws a lot between 0 and
the fraction of its bucket that is left over, and the lowest lots go: up to 1/4 where 3 of 12 chunks
are left over, and up to 1/100 where 3 of 300 are. Every chunk of the pass then has the same risk.
"""

from dataclasses import replace

import numpy as np

from seqchunk.plan.draws import scramble
from seqchunk.plan.indices import HALF_WORD, run_edges, run_sizes, unroll
from seqchunk.plan.orders import Leftovers
from seqchunk.plan.rows import Batches, Rows
from seqchunk.plan.settings import OrderSettings

_DROP_SALT = 5


def last_batches(
    rows: Rows, group: np.ndarray, length: np.ndarray, chance: np.ndarray, settings: OrderSettings
) -> Leftovers:
    """Makes batches of leftover chunks, as Note [Leftovers] describes.

    `rows` holds less than a batch from each bucket. `group` and `length` are those of each row's
    sequence, and `chance` is the fraction of its bucket that is left over.
    """
    widest_first = np.lexsort((-rows.width, group))
    rows = rows[widest_first]
    group = group[widest_first]
    if not settings.drop_last:
        edges = np.union1d(run_edges(group), run_edges(rows.width))
        sizes = np.diff(edges)
        largest_first = np.argsort(-sizes, kind="stable")
        return Leftovers(Batches.pick(rows, edges[largest_first], sizes[largest_first]))

    is_kept = _choose_kept(rows, group, chance[widest_first], settings)
    kept = rows[is_kept]
    batch_size = settings.global_batch_size
    width = np.repeat(kept.width[batch_size - 1 :: batch_size], batch_size)
    frames_without_padding = np.minimum(kept.width, length[widest_first][is_kept] - kept.start)
    ends = replace(kept, start=kept.start + width, width=frames_without_padding - width)
    batches = Batches.of_size(replace(kept, width=width), batch_size)
    return Leftovers(batches, rows[~is_kept], ends[ends.width > 0])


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
