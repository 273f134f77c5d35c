"""The factory: settings in, an iterator for each epoch out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from seqchunk.corpus import Corpus, sequences_of
from seqchunk.drivers.arrivals import NativeDatasetPlanner, needs_corpus_error
from seqchunk.drivers.base import Pipeline
from seqchunk.drivers.corpus import CorpusPipeline, NativeCorpusPlanner
from seqchunk.drivers.dataset import DatasetPipeline
from seqchunk.epochs import BatchIterator, Epochs, check_epoch
from seqchunk.loader import Loader
from seqchunk.plan.report import Report
from seqchunk.settings import Settings, check_dataset


class AbsIterFactory(ABC):
    """Anything that gives an epoch's batches. Subclass it to put your own behind the same call.

    >>> import seqchunk
    >>> class Counting(seqchunk.AbsIterFactory):
    ...     def build_iter(self, epoch, shuffle=None):
    ...         return iter(range(epoch))
    >>> list(Counting().build_iter(3))
    [0, 1, 2]
    """

    @abstractmethod
    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterable[Any]:
        """The batches of this epoch. `shuffle` overrides the factory's own setting."""


class ChunkIterFactory(AbsIterFactory):
    """Cuts sequences into chunks, and gives them in batches. docs/recipe.md has every setting.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(6)}})
    >>> factory = seqchunk.ChunkIterFactory(corpus, batch_size=2, chunk_length=4)
    >>> for ids, batch in factory.build_iter(epoch=1):
    ...     print(ids, batch["x"].tolist())
    ['a', 'a'] [[0, 1, 2, 3], [2, 3, 4, 5]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        batches: Iterable[Sequence[Any]] | None = None,
        chunk_length: int | str | Sequence[int | str] | None = None,
        chunk_shift_ratio: float = 0.5,
        num_cache_chunks: int | str | None = None,
        num_samples_per_epoch: int | None = None,
        seed: int = 0,
        shuffle: bool = False,
        num_workers: int | None = None,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
        *,
        chunk_shift: int | str | None = None,
        short: str = "drop",
        tail: str = "drop",
        drop_last: bool = True,
        crops: int | None = None,
        group_by: str | None = None,
        balance_by: str | None = None,
        weights: Mapping[Any, float] | None = None,
        chunks_per_class: int | None = None,
        steps_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        emit_starts: bool = False,
        augment: Sequence[Mapping[str, Any]] | None = None,
        transform: Callable[..., Any] | None = None,
        on_error: str = "raise",
        executor: str | None = None,
        memory: int | str = "1GiB",
    ) -> None:
        given = {
            "batch_size": batch_size,
            "batches": batches,
            "chunk_length": chunk_length,
            "chunk_shift_ratio": chunk_shift_ratio,
            "num_cache_chunks": num_cache_chunks,
            "num_samples_per_epoch": num_samples_per_epoch,
            "seed": seed,
            "shuffle": shuffle,
            "num_workers": num_workers,
            "collate_fn": collate_fn,
            "pin_memory": pin_memory,
            "chunk_shift": chunk_shift,
            "short": short,
            "tail": tail,
            "drop_last": drop_last,
            "crops": crops,
            "group_by": group_by,
            "balance_by": balance_by,
            "weights": weights,
            "chunks_per_class": chunks_per_class,
            "steps_per_epoch": steps_per_epoch,
            "rank": rank,
            "world_size": world_size,
            "emit_starts": emit_starts,
            "augment": augment,
            "transform": transform,
            "on_error": on_error,
            "executor": executor,
            "memory": memory,
        }
        settings = Settings.parse(given, of_corpus=isinstance(dataset, Corpus))
        self.dataset, self._epochs = dataset, make_epochs(dataset, settings)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> BatchIterator:
        """The epoch's `(ids, batch)` pairs, with `len()`, `state_dict()` and `close()`."""
        return self._epochs.open(epoch, shuffle)

    def resume(self, state: Mapping[str, Any]) -> BatchIterator:
        """The rest of the epoch in which `state` was saved."""
        return self._epochs.resume(state)

    def report(self, epoch: int) -> Report:
        """What the epoch uses and loses over all ranks. It reads no samples."""
        return corpus_planner(self._epochs).schedule(self._epochs.run()).report(check_epoch(epoch))

    def loader(self) -> Loader:
        """An iterable of epochs, all of one length, for a trainer or a plain loop."""
        return Loader(self._epochs)


def make_epochs(dataset: Any, settings: Settings) -> Epochs:
    pipeline: Pipeline
    if isinstance(dataset, Corpus):
        planner = NativeCorpusPlanner(sequences_of(dataset), settings)
        pipeline = CorpusPipeline(planner, settings.speed, settings.transform)
    else:
        arriving = NativeDatasetPlanner(check_dataset(dataset), settings)
        pipeline = DatasetPipeline(arriving, settings.speed, settings.transform)
    order, own_share = settings.order, settings.keys is not None
    ranks = settings.rank, settings.world_size
    return Epochs(pipeline, order.shuffle, *ranks, order.steps_per_epoch, own_share)


def factory_of(dataset: Any, settings: Settings) -> ChunkIterFactory:
    factory = ChunkIterFactory.__new__(ChunkIterFactory)
    factory.dataset, factory._epochs = dataset, make_epochs(dataset, settings)
    return factory


def epochs_of(factory: ChunkIterFactory) -> Epochs:
    return factory._epochs


def corpus_planner(
    epochs: Epochs, why: str = "report() reads no samples, so it needs the lengths beforehand"
) -> NativeCorpusPlanner:
    if not isinstance(epochs.pipeline.planner, NativeCorpusPlanner):
        raise needs_corpus_error(why)
    return epochs.pipeline.planner
