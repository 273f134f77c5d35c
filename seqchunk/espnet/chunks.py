"""ESPnet's two chunk factories, and their driver."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from torch.utils.data import DataLoader

from seqchunk._util import values
from seqchunk._util.forks import cached_property
from seqchunk.corpus import Corpus, sequences_of
from seqchunk.drivers.base import Driver, Run
from seqchunk.drivers.corpus import describe_corpus
from seqchunk.engine.run import Deliveries, SpeedSettings
from seqchunk.epochs import Batch, BatchIterator, Epochs
from seqchunk.errors import ConfigError, show
from seqchunk.espnet.base import NO_RESUME, Factory
from seqchunk.espnet.collate import CommonCollateFn, names_in
from seqchunk.espnet.corpus import EspnetCorpus
from seqchunk.espnet.dataset import EspnetEpoch
from seqchunk.espnet.order import ChunkOrder, ChunkSettings, chunk_ranges
from seqchunk.espnet.sequences import SequenceIterFactory, epoch_keys, keys_digest, loader_options
from seqchunk.plan.settings import MAX_BATCH

MEMORY = 2**30


@dataclass(frozen=True)
class Share:
    """A rank's place in a job that `from_config` has divided."""

    rank: int = 0
    world_size: int = 1
    float_dtype: str | None = None
    """If it is given, numbers are cast as ESPnet's dataset does."""
    job_settings: dict[str, Any] = field(default_factory=dict)
    """A state has these in place of the rank's own values, so that it resumes any rank."""


class EspnetDriver(Driver):
    """Takes an epoch's keys through a `ChunkOrder`, for a corpus or for a plain dataset."""

    def __init__(
        self,
        key_factory: SequenceIterFactory,
        settings: ChunkSettings,
        carried: re.Pattern[str],
        several_keys: bool,
        share: Share,
        speed: SpeedSettings,
    ) -> None:
        """Takes the dataset and each epoch's keys from `key_factory`.

        `carried` matches the streams that are not cut. With `several_keys` in each of `batches`,
        all categories share their caches.
        """
        self._key_factory = key_factory
        self._settings = settings
        self._is_carried = carried.fullmatch
        self._several_keys = several_keys
        self._share = share
        self._speed = speed
        self._collated_again = not settings.discard_short_samples
        if isinstance(key_factory.dataset, Corpus):
            self._corpus = EspnetCorpus(
                sequences_of(key_factory.dataset),
                key_factory.collate_fn,
                self._is_carried,
                self._collated_again,
                share.float_dtype,
                speed,
            )

    def open(self, run: Run, epoch: int, step: int) -> tuple[Deliveries, int | None]:
        key_batches = self._key_batches(epoch, run.shuffle)
        order = ChunkOrder(self._settings, epoch, run.shuffle)
        if isinstance(self._key_factory.dataset, Corpus):
            return self._corpus.open(key_batches, order, not self._several_keys, step)
        loader = DataLoader(**loader_options(self._key_factory, epoch, key_batches))
        arriving = EspnetEpoch(
            loader, order, self._is_carried, self._several_keys, self._collated_again
        )
        return arriving.deliveries(self._speed), None

    def describe_data(self) -> dict[str, Any]:
        return describe_corpus(self._corpus.assembler)

    def _key_batches(self, epoch: int, shuffle: bool) -> list[list[Any]]:
        key_batches = epoch_keys(self._key_factory, epoch, shuffle)
        if self._several_keys:
            return key_batches
        longest = max(key_batches, key=len)
        if len(longest) > 1:
            raise ConfigError(
                f"each of batches must hold one key, got {show(longest)}: split it, or use "
                "CategoryChunkIterFactory"
            )
        return key_batches

    def saved_settings(self, run: Run) -> dict[str, Any]:
        ranges = [f"{low}-{high}" for low, high in self._settings.chunk_length]
        of_this_rank = asdict(self._settings) | {
            "chunk_length": ",".join(ranges),
            "shuffle": run.shuffle,
            "num_samples_per_epoch": self._key_factory.num_iters_per_epoch,
            "batches": self._keys_digest,
            "factory": "CategoryChunkIterFactory" if self._several_keys else "ChunkIterFactory",
            "world_size": run.world_size,
        }
        return of_this_rank | self._share.job_settings

    @cached_property
    def _keys_digest(self) -> str:
        return keys_digest(self._key_factory)


class ChunkIterFactory(Factory):
    """ESPnet's chunks in ESPnet's order. It never shards by rank.

    With a `Corpus` as the dataset it reads only the spans that it needs, and its iterators have
    `len()` and `state_dict()`.

    Args:
        dataset: A `Corpus`, or an object whose `[key]` gives `(id, {name: array})`.
        batch_size: The chunks in a batch.
        batches: The keys to read, one in each list, or a sampler of such lists.
        chunk_length: Frames, as `300` or `"3-5,8"`. Each sequence draws one that it exceeds.
        chunk_shift_ratio: The distance between two starts, as a share of the chunk's length.
        num_cache_chunks: A cache is shuffled into batches once it holds more chunks than this.
        num_samples_per_epoch: How many of `batches` an epoch reads. The next one goes on from
            there.
        seed: With the epoch, it decides every random choice.
        shuffle: Whether the keys, the first starts and the chunks come in random order.
        num_workers: The workers that read: threads for a `Corpus`, and else processes.
        collate_fn: Turns a list of samples into `(ids, batch)`. The default is `CommonCollateFn()`,
            and a `Corpus` takes only that class.
        pin_memory: Whether batches come in pinned memory, if there is a GPU.
        excluded_key_prefixes: Regular expressions for the streams that are carried whole. Digits
            may follow in a name. `utt2category` and `utt2fs` are always among them.
        discard_short_samples: With False, a sequence that exceeds no length comes whole and padded.
        default_fs: The sample rate that `chunk_length` is meant for. Lengths are then scaled to
            each sequence's `utt2fs`.
        chunk_max_abs_length: The most frames in a chunk, after that scaling.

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
            batch_size=values.whole("batch_size", batch_size, most=MAX_BATCH),
            chunk_length=chunk_ranges(chunk_length),
            chunk_shift_ratio=float(values.positive("chunk_shift_ratio", chunk_shift_ratio)),
            num_cache_chunks=values.whole("num_cache_chunks", num_cache_chunks, 0),
            seed=self.seed,
            discard_short_samples=values.flag("discard_short_samples", discard_short_samples),
            default_fs=values.optional_whole("default_fs", default_fs),
            chunk_max_abs_length=values.optional_whole(
                "chunk_max_abs_length", chunk_max_abs_length
            ),
        )
        self.dataset = dataset
        self.collate_fn = collate_fn or CommonCollateFn()
        limit = values.optional_whole("num_samples_per_epoch", num_samples_per_epoch, most=2**31)
        self.per_sample_iter_factory = SequenceIterFactory(
            dataset,
            batches,
            num_iters_per_epoch=limit,
            seed=seed,
            shuffle=shuffle,
            num_workers=num_workers,
            collate_fn=self.collate_fn,
        )
        carried = _carried_pattern(excluded_key_prefixes)
        self.excluded_key_pattern = carried.pattern
        speed = SpeedSettings(
            num_workers=self.per_sample_iter_factory.num_workers,
            executor="thread",
            memory=MEMORY,
            pin_memory=values.flag("pin_memory", pin_memory),
        )
        driver = EspnetDriver(
            self.per_sample_iter_factory, settings, carried, self._several_keys, self._share, speed
        )
        self._epochs = Epochs(driver, self.shuffle, self._share.rank, self._share.world_size)

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Batch]:
        """Returns the epoch's `(ids, batch)` pairs. Workers stop at the end, or on `close()`.

        The arguments are those of `AbsIterFactory.build_iter`.
        """
        batches = self._epochs.open(*self._checked(epoch, shuffle))
        if isinstance(self.dataset, Corpus):
            return batches
        return _without_state(batches)

    def resume(self, state: Mapping[str, Any]) -> BatchIterator:
        """Returns the rest of an epoch over a `Corpus`.

        Args:
            state: What `state_dict()` gave in that epoch.
        """
        if not isinstance(self.dataset, Corpus):
            raise ConfigError(NO_RESUME)
        return self._epochs.resume(state)


class CategoryChunkIterFactory(ChunkIterFactory):
    """Takes several keys in each of `batches`, and has one set of caches for all categories.

    The arguments are those of `ChunkIterFactory`.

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
    """Returns the pattern of the streams that are not cut. As in ESPnet, a prefix is a regex."""
    given = [] if prefixes is None else names_in("excluded_key_prefixes", prefixes)
    always = [name for name in ("utt2category", "utt2fs") if name not in given]
    try:
        return re.compile("|".join(f"({prefix}[0-9]*)" for prefix in given + always))
    except re.error as error:
        raise ConfigError(f"excluded_key_prefixes cannot be {show(given)}: {error}") from error
