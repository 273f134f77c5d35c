"""A sampler that gives runs of consecutive indices, one storage chunk at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk._util.ranges import ceil_div
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import order_within, shuffled
from seqchunk.readers.store import count_items, integers
from seqchunk.samplers.base import EpochSampler


class SequenceInChunkSampler(EpochSampler[int]):
    """Visits one storage chunk at a time, and yields its runs of `seq_len` in random order.

    Every index comes once, and a short last run comes last. A run that crosses into the next chunk
    comes with the chunk that it starts in.

    Args:
        data_source: The dataset, of which only the length is used.
        seq_len: The consecutive indices in a run.
        chunksize: The items in a storage chunk, best a multiple of `seq_len`.
        shuffle_chunks: Whether the chunks come in random order, and not in that of the data.
        seed, rank, world_size: See `EpochSampler`.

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

    def _steps(self, epoch: int, world_size: int) -> int:
        return ceil_div(self._count, world_size)

    def _items(self, epoch: int, start: int, rank: int, world_size: int) -> Iterator[int]:
        runs_per_rank = self._count // (self._seq_len * world_size)
        run_starts = self._shuffle_runs(epoch, runs_per_rank * world_size)
        # A rank takes consecutive runs of that order, so two ranks seldom decode the same chunk.
        starts_of_rank = run_starts[rank * runs_per_rank : (rank + 1) * runs_per_rank]
        within_run = np.arange(min(self._seq_len, self._count))
        whole_runs = (starts_of_rank[:, None] + within_run).ravel()
        last_run = self._last_run(len(run_starts) * self._seq_len, rank, world_size)
        return integers(np.concatenate([whole_runs, last_run])[start:])

    def _shuffle_runs(self, epoch: int, runs: int) -> np.ndarray:
        """Returns the starts of the first `runs` runs, chunk by chunk, and shuffled in each."""
        draws = Draws(self._seed, epoch, "sequence in chunk")
        starts = np.arange(runs) * self._seq_len
        place_of_chunk = starts // self._chunksize
        if self._shuffle_chunks:
            chunks = ceil_div(self._count, self._chunksize)
            place_of_chunk = shuffled(chunks, draws.fork("chunks"))[place_of_chunk]
        return starts[order_within(place_of_chunk, draws.fork("runs").first(runs))]

    def _last_run(self, used: int, rank: int, world_size: int) -> np.ndarray:
        """Returns a rank's share of the items from `used` on. Shares overlap to be equally long."""
        size = ceil_div(self._count - used, world_size)
        first = min(used + rank * size, self._count - size)
        return np.arange(first, first + size)
