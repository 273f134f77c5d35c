"""Each rank's part of the global batches."""

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan.indices import offsets, unroll
from seqchunk.plan.rows import Batches


def share(batches: Batches, rank: int | None, world_size: int) -> Batches:
    """The rank's run of rows from each batch. Lower ranks take the odd rows."""
    if world_size == 1 or rank is None:
        return batches
    even, odd = np.divmod(batches.sizes, world_size)
    firsts = batches.edges[:-1] + rank * even + np.minimum(rank, odd)
    return Batches.pick(batches.rows, firsts, even + (rank < odd))


def steps_to_redeal(last_sizes: np.ndarray, steps: int, batch_size: int, world_size: int) -> int:
    """How many final batches must be dealt anew so that no rank goes without a row.

    `last_sizes` are those of the smaller batches that end the `steps` batches, largest first.
    """
    global_size = batch_size * world_size
    starved = int((last_sizes < world_size).sum())
    # Each batch that can feed every rank adds choices, so world_size of them settle the matter.
    full_sizes = np.full(min(steps - len(last_sizes), world_size), global_size)
    sizes = np.concatenate([full_sizes, last_sizes])
    if starved == 0:
        return 0
    for taken in range(starved, len(sizes) + 1):
        if _pieces_needed(sizes[-taken:], batch_size, world_size) <= sizes[-taken:].sum():
            return taken
    chunks = (steps - len(last_sizes)) * global_size + int(last_sizes.sum())
    raise ConfigError(
        f"drop_last is false, but {chunks} chunks cannot be shared among {world_size} ranks so "
        f"that all make equal steps of 1 to {batch_size} rows. Set drop_last: true, "
        "raise batch_size, or use fewer ranks."
    )


def _pieces_needed(sizes: np.ndarray, batch_size: int, world_size: int) -> int:
    return -(-int((-(-sizes // batch_size)).sum()) // world_size) * world_size


def redeal(batches: Batches, batch_size: int, rank: int | None, world_size: int) -> Batches:
    """Cuts these batches into equally many pieces for each rank, and gives the rank's own."""
    sizes = batches.sizes
    pieces = -(-sizes // batch_size)
    for _ in range(_pieces_needed(sizes, batch_size, world_size) - int(pieces.sum())):
        pieces[np.argmax(sizes / pieces)] += 1
    owner, number = unroll(pieces)
    piece_sizes = sizes[owner] // pieces[owner] + (number < sizes[owner] % pieces[owner])
    if rank is None:
        return Batches(batches.rows, offsets(piece_sizes)[::world_size])
    mine = slice(rank, None, world_size)
    return Batches.pick(batches.rows, offsets(piece_sizes)[:-1][mine], piece_sizes[mine])
