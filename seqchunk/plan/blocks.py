"""All chunks of a pass on one line: by bucket, and within a bucket block by block."""

from typing import NamedTuple

import numpy as np

from seqchunk.plan.draws import Draws
from seqchunk.plan.order import offsets, slices, spread_times, unroll


class Pieces(NamedTuple):
    """Blocks, or the parts of them that lie in some stretches of the line."""

    stretch: np.ndarray
    size: np.ndarray
    visit: np.ndarray
    origin: np.ndarray
    """A chunk's position on the line, less this, is its number in its visit."""


class Line:
    """Splits each visit's `count` chunks into blocks of at most `size`, and orders the blocks.

    Without `draws`, the blocks of a bucket keep their order.
    """

    def __init__(
        self, count: np.ndarray, bucket: np.ndarray, size: int, draws: Draws | None
    ) -> None:
        self._count = count
        self._visit_edges = offsets((count + (size - 1)) // size)
        total = int(self._visit_edges[-1])
        # Bucket, random time and block number share one word, so one sort in place does it all.
        bucket_bits = np.uint64(max(1, int(bucket.max(initial=0)).bit_length()))
        number_mask = np.uint64(2 ** total.bit_length() - 1)
        keys, sizes = np.empty(total, np.uint64), np.empty(total, np.min_scalar_type(size))
        self._visit = np.empty(total, np.min_scalar_type(len(count)))
        for part in slices(len(count)):
            edges = self._visit_edges[part.start : part.stop + 1]
            blocks, these = np.diff(edges), slice(edges[0], edges[-1])
            key = np.arange(edges[0], edges[-1], dtype=np.uint64)
            if draws is not None:
                key |= spread_times(blocks, draws.at(key)) >> bucket_bits & ~number_mask
            visit, place = unroll(blocks)
            keys[these] = key | bucket[part][visit].astype(np.uint64) << np.uint64(64) - bucket_bits
            self._visit[these] = visit + part.start
            even, odd = np.divmod(count[part], np.maximum(blocks, 1))
            sizes[these] = even[visit] + (place < odd[visit])
        keys.sort()
        keys &= number_mask
        self._blocks = keys.view(np.int64)
        self._edges = offsets(sizes[self._blocks])

    def pieces(self, first: np.ndarray, stop: np.ndarray) -> Pieces:
        """These stretches of the line, none empty, cut wherever a block ends."""
        low = np.searchsorted(self._edges, first, "right") - 1
        stretch, place = unroll(np.searchsorted(self._edges, stop) - low)
        block = low[stretch] + place
        start, end = self._edges[block], self._edges[block + 1]
        size = np.minimum(end, stop[stretch]) - np.maximum(start, first[stretch])
        visit = self._visit[self._blocks[block]].astype(np.int64)
        first_block = self._visit_edges[visit]
        even, odd = np.divmod(self._count[visit], self._visit_edges[visit + 1] - first_block)
        place = self._blocks[block] - first_block
        return Pieces(stretch, size, visit, start - place * even - np.minimum(place, odd))
