"""ESPnet's two chunk factories."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

from seqchunk._util import values
from seqchunk.corpus import Corpus
from seqchunk.drivers.base import Pipeline
from seqchunk.drivers.corpus import CorpusPipeline
from seqchunk.drivers.dataset import DatasetPipeline
from seqchunk.engine.settings import SpeedSettings
from seqchunk.epochs import Batch, BatchIterator, Epochs
from seqchunk.errors import ConfigError, show
from seqchunk.espnet.base import NO_RESUME, Factory
from seqchunk.espnet.collate import CommonCollateFn, names_in
from seqchunk.espnet.corpus import EspnetCorpusPlanner
from seqchunk.espnet.dataset import EspnetDatasetPlanner
from seqchunk.espnet.order import ChunkSettings, chunk_ranges
from seqchunk.espnet.planner import Share
from seqchunk.espnet.sequences import SequenceIterFactory
from seqchunk.plan.settings import MAX_BATCH

MEMORY = 2**30


class ChunkIterFactory(Factory):
    """ESPnet's chunks in ESPnet's order. It never shards by rank.

    With a `Corpus` as the dataset it reads only the spans that it needs, and its iterators have
    `len()` and `state_dict()`.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(6)}})
    >>> factory = seqchunk.espnet.ChunkIterFactory(corpus, 2, [["a"]], chunk_length=4)
    >>> for ids, batch in factory.build_iter(1):
    ...     print(ids, batch["x"].tolist())
    ['a', 'a'] [[0, 1, 2, 3], [2, 3, 4, 5]]
    """

    _several_keys = False
    _share = Share()

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        batches: Any,
        chunk_length: int | str,
        chunk_shift_ratio: float = 0.5,
        num_cache_chunks: int = 1024,
        num_samples_per_epoch: int | None = None,
        seed: int = 0,
        shuffle: bool = False,
        num_workers: int = 0,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
        excluded_key_prefixes: list[str] | None = None,
        discard_short_samples: bool = True,
        default_fs: int | None = None,
        chunk_max_abs_length: int | None = None,
    ) -> None:
        super().__init__(seed, shuffle)
        settings = ChunkSettings(
            values.whole("batch_size", batch_size, most=MAX_BATCH),
            chunk_ranges(chunk_length),
            float(values.positive("chunk_shift_ratio", chunk_shift_ratio)),
            values.whole("num_cache_chunks", num_cache_chunks, 0),
            self.seed,
            values.flag("discard_short_samples", discard_short_samples),
            values.optional_whole("default_fs", default_fs),
            values.optional_whole("chunk_max_abs_length", chunk_max_abs_length),
        )
        self.dataset, self.collate_fn = dataset, collate_fn or CommonCollateFn()
        limit = values.optional_whole("num_samples_per_epoch", num_samples_per_epoch, most=2**31)
        self.per_sample_iter_factory = loading = SequenceIterFactory(
            dataset, batches, limit, seed, shuffle, False, num_workers, self.collate_fn
        )
        carried, share = _carried_pattern(excluded_key_prefixes), self._share
        self.excluded_key_pattern = carried.pattern
        pin_memory = values.flag("pin_memory", pin_memory)
        speed = SpeedSettings(loading.num_workers, "thread", MEMORY, pin_memory)
        arguments = loading, settings, carried, self._several_keys, share
        pipeline: Pipeline
        if isinstance(dataset, Corpus):
            pipeline = CorpusPipeline(EspnetCorpusPlanner(*arguments), speed)
        else:
            # No sample may be asked for before ESPnet would: it may draw from global generators.
            in_the_caller = replace(speed, num_workers=0)
            pipeline = DatasetPipeline(EspnetDatasetPlanner(*arguments), in_the_caller)
        self._epochs = Epochs(pipeline, self.shuffle, share.rank, share.world_size)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Batch]:
        """The epoch's `(ids, batch)` pairs. Workers stop at the end, or on `close()`."""
        batches = self._epochs.open(*self._checked(epoch, shuffle))
        return batches if isinstance(self.dataset, Corpus) else _without_state(batches)

    def resume(self, state: Mapping[str, Any]) -> BatchIterator:
        """The rest of the epoch in which `state` was saved, over a `Corpus`."""
        if not isinstance(self.dataset, Corpus):
            raise ConfigError(NO_RESUME)
        return self._epochs.resume(state)


class CategoryChunkIterFactory(ChunkIterFactory):
    """Takes several keys in each of `batches`, and has one set of caches for all categories.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(5)}, "b": {"x": np.arange(5)}})
    >>> factory = seqchunk.espnet.CategoryChunkIterFactory(corpus, 2, [["b", "a"]], 4)
    >>> [ids for ids, batch in factory.build_iter(1)]
    [['b', 'a']]
    """

    _several_keys = True


def _without_state(batches: BatchIterator) -> Generator[Batch, None, None]:
    with batches:
        yield from batches


def _carried_pattern(prefixes: Any) -> re.Pattern[str]:
    """As in ESPnet, a prefix is a regular expression."""
    given = [] if prefixes is None else names_in("excluded_key_prefixes", prefixes)
    always = [name for name in ("utt2category", "utt2fs") if name not in given]
    try:
        return re.compile("|".join(f"({prefix}[0-9]*)" for prefix in given + always))
    except re.error as error:
        raise ConfigError(f"excluded_key_prefixes cannot be {show(given)}: {error}") from error
