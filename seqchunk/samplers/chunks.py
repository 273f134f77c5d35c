"""A dataset whose every batch is one query to one chunk."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import Dataset, default_convert

from seqchunk._util import values
from seqchunk._util.ranges import ceil_div
from seqchunk.errors import ConfigError, show
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import (
    HALF_WORD,
    offsets,
    order_within,
    run_of_items,
    spread_times,
    stable_order,
    unroll,
)
from seqchunk.readers.store import integers
from seqchunk.samplers.base import EpochSampler, fingerprint

Query = tuple[int, list[int]]


class _ListBatch(list[Any]):
    """A batch that is a list, told apart from the list that a DataLoader puts around a batch."""


class ChunkDataset(Dataset[Any]):
    """A base class for data in chunks, such as files or tables, of `chunk_lengths` rows.

    A subclass writes `get_data_from_chunk`.

    Args:
        chunk_lengths: The number of rows in each chunk. At least one chunk must hold a row.

    >>> import numpy as np
    >>> from torch.utils.data import DataLoader
    >>> class Tables(ChunkDataset):
    ...     def get_data_from_chunk(self, chunk_idx, indices_in_chunk):
    ...         return 100 * chunk_idx + np.array(indices_in_chunk)
    >>> tables = Tables([3, 2])
    >>> loader = DataLoader(tables, sampler=tables.get_sampler(3), collate_fn=tables.collate_fn)
    >>> sorted(batch.tolist() for batch in loader)
    [[0, 1, 2], [100, 101]]
    """

    def __init__(self, chunk_lengths: Iterable[int]) -> None:
        if hasattr(chunk_lengths, "tolist"):
            chunk_lengths = chunk_lengths.tolist()
        if not isinstance(chunk_lengths, Iterable) or isinstance(chunk_lengths, (str, dict, set)):
            raise ConfigError(
                f"chunk_lengths must list the rows in each chunk, got {show(chunk_lengths)}"
            )
        self.chunk_lengths = [
            values.whole(f"chunk_lengths[{at}]", rows, 0) for at, rows in enumerate(chunk_lengths)
        ]
        if not any(self.chunk_lengths):
            raise ConfigError(
                f"chunk_lengths is {show(self.chunk_lengths)}, so the data is empty: "
                "at least one chunk must hold a row"
            )

    def get_data_from_chunk(self, chunk_idx: int, indices_in_chunk: list[int]) -> Any:
        """Reads one batch from one chunk.

        Args:
            chunk_idx: The chunk's position in `chunk_lengths`.
            indices_in_chunk: The rows to read, which are sorted and distinct.

        >>> class Words(ChunkDataset):
        ...     def get_data_from_chunk(self, chunk_idx, indices_in_chunk):
        ...         return [("cat", "horse")[chunk_idx][row] for row in indices_in_chunk]
        >>> Words([3, 5]).get_data_from_chunk(1, [0, 4])
        ['h', 'e']
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define get_data_from_chunk(chunk_idx, indices_in_chunk)"
        )

    def get_sampler(
        self,
        batch_size: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> EpochSampler[Query]:
        """Returns a sampler of `(chunk_idx, indices_in_chunk)` that gives every row once.

        Args:
            batch_size: The most rows in a batch. A chunk's remainder is a smaller batch.
            seed, rank, world_size: See `EpochSampler`.

        >>> sorted(ChunkDataset([3, 2]).get_sampler(4))
        [(0, [0, 1, 2]), (1, [0, 1])]
        """
        return _QuerySampler(np.array(self.chunk_lengths), batch_size, seed, rank, world_size)

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        """Takes the batch out of the DataLoader's list of one, and makes its arrays tensors.

        Args:
            batch: What `get_data_from_chunk` gave, as the DataLoader hands it over.

        >>> import numpy as np
        >>> ChunkDataset.collate_fn([np.arange(3)])
        tensor([0, 1, 2])
        """
        if type(batch) is list:
            if len(batch) != 1:
                raise ConfigError(
                    f"the DataLoader joined {len(batch)} batches: leave its batch_size at 1 or "
                    "None, and give the size to get_sampler"
                )
            batch = batch[0]
        if type(batch) is _ListBatch:
            batch = list(batch)
        return default_convert(batch)

    def __len__(self) -> int:
        return sum(self.chunk_lengths)

    def __getitem__(self, query: Query) -> Any:
        if not isinstance(query, (tuple, list)) or len(query) != 2:
            raise ConfigError(
                f"{type(self).__name__} is indexed by (chunk_idx, indices_in_chunk), got "
                f"{show(query)}: give the DataLoader sampler=dataset.get_sampler(batch_size)"
            )
        batch = self.get_data_from_chunk(*query)
        if type(batch) is list:
            return _ListBatch(batch)
        return batch


class _QuerySampler(EpochSampler[Query]):
    """A sampler of batches that each hold sorted random rows of one chunk."""

    def __init__(
        self,
        lengths: np.ndarray,
        batch_size: int,
        seed: int,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        super().__init__(seed, rank, world_size)
        self._lengths = lengths
        self._fingerprint = fingerprint(lengths)
        self._batch_size = values.whole("batch_size", batch_size)
        self._batches = int(ceil_div(lengths, self._batch_size).sum())

    def _settings(self) -> dict[str, Any]:
        return {
            "sampler": "ChunkDataset",
            "chunk_lengths": self._fingerprint,
            "batch_size": self._batch_size,
        }

    def _steps(self, epoch: int, world_size: int) -> int:
        return ceil_div(self._batches, world_size)

    def _items(self, epoch: int, start: int, rank: int, world_size: int) -> Iterator[Query]:
        draws = Draws(self._seed, epoch, "chunk dataset")
        wanted_batches = self._steps(epoch, world_size) * world_size
        # The rows of all chunks lie end to end, and so do the batches.
        chunk_of_row, row_in_chunk = unroll(self._lengths)
        edges = _halve_until(wanted_batches, self._batch_edges())
        chunk_of_batch = chunk_of_row[edges[:-1]]

        batch_of_row = np.empty_like(row_in_chunk)
        shuffled_rows = order_within(chunk_of_row, draws.fork("rows").first(len(chunk_of_row)))
        batch_of_row[shuffled_rows] = run_of_items(np.diff(edges))
        rows = row_in_chunk[stable_order(batch_of_row)]

        # Each chunk's batches are spread over the epoch. They repeat only if the rows are too few.
        bits = draws.fork("batches").first(len(chunk_of_batch))
        times = spread_times(np.bincount(chunk_of_batch), bits)
        order = np.resize(stable_order(times >> HALF_WORD), wanted_batches)
        return (
            (int(chunk_of_batch[batch]), rows[edges[batch] : edges[batch + 1]].tolist())
            for batch in integers(order[rank::world_size][start:])
        )

    def _batch_edges(self) -> np.ndarray:
        """Cuts each chunk into full batches and a remainder."""
        chunk_edges = offsets(self._lengths)
        chunk, number = unroll(ceil_div(self._lengths, self._batch_size))
        return np.append(chunk_edges[chunk] + number * self._batch_size, chunk_edges[-1])


def _halve_until(wanted: int, edges: np.ndarray) -> np.ndarray:
    """Splits the largest batches until there are `wanted`, or all hold a single row."""
    wanted = min(wanted, int(edges[-1]))
    while len(edges) - 1 < wanted:
        sizes = np.diff(edges)
        missing = wanted - len(sizes)
        largest = np.flatnonzero(sizes == sizes.max())[:missing]
        edges = np.insert(edges, largest + 1, edges[largest] + sizes[largest] // 2)
    return edges
