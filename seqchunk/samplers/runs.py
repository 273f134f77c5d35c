"""Runs of consecutive indices, one storage chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import order_within, shuffled
from seqchunk.readers.store import count_items, integers
from seqchunk.samplers.base import EpochSampler


class SequenceInChunkSampler(EpochSampler[int]):
    """Visits one storage chunk at a time, and yields its runs of `seq_len` in random order.

    Every index comes once, and a short last run comes last. Chunks come in random order unless
    `shuffle_chunks` is false. A run that crosses into the next chunk comes with the chunk that
    it starts in.

    >>> list(SequenceInChunkSampler(range(14), seq_len=3, chunksize=6))
    [0, 1, 2, 3, 4, 5, 9, 10, 11, 6, 7, 8, 12, 13]
    """

    def __init__(
        self,
        data_source: Any,
        seq_len: int = 6,
        chunksize: int = 6000,
        *,
        shuffle_chunks: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(seed, rank, world_size)
        self._count = count_items("data_source", data_source)
        self._seq_len = values.whole("seq_len", seq_len)
        self._chunksize = values.whole("chunksize", chunksize)
        self._shuffle_chunks = values.flag("shuffle_chunks", shuffle_chunks)

    def _settings(self) -> dict[str, Any]:
        return {
            "sampler": "SequenceInChunkSampler",
            "items": self._count,
            "seq_len": self._seq_len,
            "chunksize": self._chunksize,
            "shuffle_chunks": self._shuffle_chunks,
        }

    def _steps(self, epoch: int, world: int) -> int:
        return -(-self._count // world)

    def _items(self, epoch: int, start: int, rank: int, world: int) -> Iterator[int]:
        draws = Draws(self._seed, epoch, "sequence in chunk")
        order = runs_in_chunks(
            self._count, self._seq_len, self._chunksize, self._shuffle_chunks, rank, world, draws
        )
        return integers(order[start:])


def runs_in_chunks(
    count: int, run: int, chunk: int, mix_chunks: bool, rank: int, world: int, draws: Draws
) -> np.ndarray:
    """One rank's indices: whole runs, chunk by chunk, and then perhaps a short one."""
    share = count // (run * world)
    starts = np.arange(share * world) * run
    home = starts // chunk
    if mix_chunks:
        home = shuffled(-(-count // chunk), draws.fork("chunks"))[home]
    starts = starts[order_within(home, draws.fork("runs").first(len(starts)))]
    # A share in one piece, so that two ranks seldom decode the same chunk.
    whole = (starts[rank * share : (rank + 1) * share, None] + np.arange(min(run, count))).ravel()
    # The end of the data makes one last run for each rank. They overlap if it does not divide.
    used = share * world * run
    short = -(-(count - used) // world)
    first = min(used + rank * short, count - short)
    return np.concatenate([whole, np.arange(first, first + short)])
