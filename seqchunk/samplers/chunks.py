"""A dataset whose every batch is one query to one chunk."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import Dataset, default_convert

from seqchunk._util import values
from seqchunk.errors import ConfigError, show
from seqchunk.plan.draws import Draws
from seqchunk.plan.indices import offsets, order_within, spread_times, stable_order, unroll
from seqchunk.readers.store import integers
from seqchunk.samplers.base import EpochSampler, fingerprint

Query = tuple[int, list[int]]


class _Rows(list[Any]):
    """A batch that is a list, told apart from the list that a DataLoader puts around a batch."""


class ChunkDataset(Dataset[Any]):
    """A base class for data in chunks, such as files or tables, of `chunk_lengths` rows.

    A subclass writes `get_data_from_chunk`.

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
        """Reads one batch: these rows of this chunk. The rows are sorted and distinct.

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
        """A sampler of `(chunk_idx, indices_in_chunk)` that gives every row once.

        >>> sorted(ChunkDataset([3, 2]).get_sampler(4))
        [(0, [0, 1, 2]), (1, [0, 1])]
        """
        return _QuerySampler(np.array(self.chunk_lengths), batch_size, seed, rank, world_size)

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        """Takes the batch out of the DataLoader's list of one, and makes its arrays tensors.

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
        return default_convert(list(batch) if type(batch) is _Rows else batch)

    def __len__(self) -> int:
        return sum(self.chunk_lengths)

    def __getitem__(self, query: Query) -> Any:
        if not isinstance(query, (tuple, list)) or len(query) != 2:
            raise ConfigError(
                f"{type(self).__name__} is indexed by (chunk_idx, indices_in_chunk), got "
                f"{show(query)}: give the DataLoader sampler=dataset.get_sampler(batch_size)"
            )
        batch = self.get_data_from_chunk(*query)
        return _Rows(batch) if type(batch) is list else batch


class _QuerySampler(EpochSampler[Query]):
    def __init__(
        self, lengths: np.ndarray, batch_size: int, seed: int, rank: int | None, world: int | None
    ) -> None:
        super().__init__(seed, rank, world)
        self._lengths = lengths
        self._fingerprint = fingerprint(lengths)
        self._batch_size = values.whole("batch_size", batch_size)
        self._batches = int((-(-lengths // self._batch_size)).sum())

    def _settings(self) -> dict[str, Any]:
        return {
            "sampler": "ChunkDataset",
            "chunk_lengths": self._fingerprint,
            "batch_size": self._batch_size,
        }

    def _steps(self, epoch: int, world: int) -> int:
        return -(-self._batches // world)

    def _items(self, epoch: int, start: int, rank: int, world: int) -> Iterator[Query]:
        draws = Draws(self._seed, epoch, "chunk dataset")
        chunk, rows, edges, order = batches_in_chunks(self._lengths, self._batch_size, world, draws)
        return (
            (int(chunk[batch]), rows[edges[batch] : edges[batch + 1]].tolist())
            for batch in integers(order[rank::world][start:])
        )


def batches_in_chunks(
    lengths: np.ndarray, batch: int, world: int, draws: Draws
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Batches of sorted random rows of one chunk each, as many as `world` ranks can share.

    Gives each batch's chunk, the rows of all batches end to end, their edges, and the order in
    which the batches come.
    """
    chunk_of_row, row = unroll(lengths)
    chunk, place = unroll(-(-lengths // batch))
    edges = np.append(offsets(lengths)[chunk] + place * batch, len(row))
    wanted = -(-len(chunk) // world) * world
    edges = _halve_until(wanted, edges)
    chunk = chunk_of_row[edges[:-1]]

    batch_of_row = np.empty_like(row)
    dealt = order_within(chunk_of_row, draws.fork("rows").first(len(row)))
    batch_of_row[dealt] = np.repeat(np.arange(len(chunk)), np.diff(edges))
    times = spread_times(np.bincount(chunk), draws.fork("batches").first(len(chunk)))
    order = np.resize(stable_order(times >> np.uint64(32)), wanted)
    return chunk, row[stable_order(batch_of_row)], edges, order


def _halve_until(wanted: int, edges: np.ndarray) -> np.ndarray:
    """Splits the largest batches until there are `wanted`, or all hold a single row."""
    while (missing := min(wanted, int(edges[-1])) - (len(edges) - 1)) > 0:
        sizes = np.diff(edges)
        split = np.flatnonzero(sizes == sizes.max())[:missing]
        edges = np.insert(edges, split + 1, edges[split] + sizes[split] // 2)
    return edges
