"""ESPnet's chunk order: one `RandomState`, drawn from sequence by sequence, and many caches.

The drivers in corpus.py and dataset.py both take an epoch's keys through it.
"""

import logging
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.drivers.base import Driver, Run
from seqchunk.engine.run import SpeedSettings
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.sequences import SequenceIterFactory, epoch_keys, keys_digest, random_state
from seqchunk.plan.rows import Batches, Rows

ASSUMED_RATE = 16000
logger = logging.getLogger("seqchunk")


@dataclass(frozen=True)
class ChunkSettings:
    """The arguments of ESPnet's chunk factories that decide the order."""

    batch_size: int
    chunk_length: list[tuple[int, int]]
    """Inclusive ranges, in their written order and with their duplicates."""
    chunk_shift_ratio: float
    num_cache_chunks: int
    seed: int
    discard_short_samples: bool
    default_fs: int | None
    chunk_max_abs_length: int | None
    carried: re.Pattern[str]
    """It matches the streams that are not cut."""
    several_keys: bool
    """Whether each of `batches` may hold several keys. All categories then share their caches."""


@dataclass
class _Cache:
    """The chunks of one width that wait for a batch. At width 0 they are whole short sequences."""

    width: int
    visits: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)


class ChunkOrder:
    """The order of one epoch. Its rows name visits, which are the calls of `add` counted from 0."""

    def __init__(self, settings: ChunkSettings, epoch: int, shuffle: bool) -> None:
        self._settings = settings
        self._epoch = epoch
        self._shuffle = shuffle
        self._random = random_state(epoch, settings.seed)
        self._limit = max(settings.num_cache_chunks, settings.batch_size)
        self._caches: dict[Hashable, dict[int, _Cache]] = {}
        self._short_lengths: dict[int, int] = {}
        self.chunks = 0
        self._flushes = 0
        self._visits = 0
        self._steps = 0
        self._too_short = 0
        self._one_chunk_long = 0

    def add(self, name: str, length: int, category: Hashable, rate: int) -> Batches | None:
        """Cuts the next sequence, and returns batches if that fills a cache."""
        if self._settings.default_fs and not (rate >= 1 and rate % 1 == 0):
            raise DataError(f"id {name!r} has {rate} in 'utt2fs': give its sample rate in Hz")
        rate = int(rate) if self._settings.default_fs else 0
        visit = self._visits
        self._visits += 1
        width = self._draw_width(length, rate)
        if width:
            # The product is rounded as a float, so 0.29 of 100 is 28.
            shift = max(1, int(width * self._settings.chunk_shift_ratio))
            slack = (length - width) % shift
            first = int(self._random.randint(0, slack + 1)) if self._shuffle else 0
            starts = range(first, length - width + 1, shift)
        elif self._settings.discard_short_samples:
            if any(self._fitting(length + 1, rate)):
                self._one_chunk_long += 1
            else:
                self._too_short += 1
            return None
        else:
            self._short_lengths[visit] = length
            starts = range(1)
        caches = self._caches.setdefault(category, {})
        if width not in caches:
            caches[width] = _Cache(width)
        cache = caches[width]
        cache.visits += [visit] * len(starts)
        cache.starts += starts
        self.chunks += len(starts)
        return self._flush(cache) if len(cache.visits) > self._limit else None

    def _fitting(self, length: int, rate: int) -> list[int]:
        """Returns, for each range, how many of its candidates come out below `length`."""
        longest = length - 1
        if self._settings.default_fs:
            longest = (length * self._settings.default_fs - 1) // rate
        return [max(0, min(high, longest) - low + 1) for low, high in self._settings.chunk_length]

    def _draw_width(self, length: int, rate: int) -> int:
        """Returns a width for the sequence's chunks, or 0 if it is too short for all."""
        settings = self._settings
        counts = self._fitting(length, rate)
        if not any(counts):
            return 0
        # This takes from the generator what `choice(candidates, size=1)` does.
        place = int(self._random.randint(0, sum(counts)))
        range_number = 0
        while place >= counts[range_number]:
            place -= counts[range_number]
            range_number += 1
        width = settings.chunk_length[range_number][0] + place
        if settings.default_fs:
            width = max(1, width * rate // settings.default_fs)
        return min(width, settings.chunk_max_abs_length or width)

    def _flush(self, cache: _Cache) -> Batches:
        """Takes the full batches out of a cache, which keeps the rest."""
        size = self._settings.batch_size
        chunks = np.array([cache.visits, cache.starts], np.int64)
        if self._shuffle:
            chunks = chunks[:, self._random.permutation(len(cache.visits))]
        count = len(cache.visits) // size * size
        cache.visits, cache.starts = chunks[:, count:].tolist()
        visits, starts = chunks[:, :count]
        if cache.width:
            widths = np.full(count, cache.width)
        else:
            lengths = [self._short_lengths.pop(visit) for visit in visits.tolist()]
            longest_in_batch = np.array(lengths, np.int64).reshape(-1, size).max(1)
            widths = np.repeat(longest_in_batch, size)
        no_bits = np.zeros(count, np.uint64)
        rows = Rows(visits, starts, widths, no_bits, pool=np.full(count, self._flushes))
        self._flushes += 1
        self._steps += count // size
        return Batches.of_size(rows, size)

    def finish(self) -> Iterator[Batches]:
        """Yields the batches that are still in the caches, and then logs what the epoch lost."""
        for caches in self._caches.values():
            yield from map(self._flush, caches.values())
        left = self.chunks - self._steps * self._settings.batch_size
        costs = {
            f"{self._one_chunk_long} of {self._visits} sequences exactly one chunk long "
            "(seqchunk.ChunkIterFactory keeps them)": self._one_chunk_long,
            f"{self._too_short} of {self._visits} sequences as too short "
            "(seqchunk.ChunkIterFactory keeps them with short: pad)": self._too_short,
            f"{left} of {self.chunks} chunks left over in caches "
            "(seqchunk.ChunkIterFactory keeps them with drop_last: false)": left,
        }
        deserves_warning = self._one_chunk_long or self._too_short or not self._steps
        logger.log(
            logging.WARNING if deserves_warning else logging.INFO,
            "epoch %d: %s; ESPnet's order left out: %s",
            self._epoch,
            f"{self._steps} batches" if self._steps else "no batches, so it is empty",
            "; ".join(line for line, count in costs.items() if count) or "nothing",
        )


class EspnetDriver(Driver):
    """A driver that takes the dataset, and each epoch's keys, from a `SequenceIterFactory`."""

    def __init__(
        self, key_factory: SequenceIterFactory, settings: ChunkSettings, speed: SpeedSettings
    ) -> None:
        self._key_factory = key_factory
        self._settings = settings
        self._speed = speed
        self._collated_again = not settings.discard_short_samples
        # Only `from_config` sets these two.
        self.float_dtype: str | None = None
        """If it is set, a corpus's numbers are cast as ESPnet's dataset does."""
        self.job_settings: dict[str, Any] = {}
        """A state has these in place of the rank's own values, so that it resumes any rank."""

    def _key_batches(self, epoch: int, shuffle: bool) -> list[list[Any]]:
        key_batches = epoch_keys(self._key_factory, epoch, shuffle)
        if self._settings.several_keys:
            return key_batches
        longest = max(key_batches, key=len)
        if len(longest) > 1:
            raise ConfigError(
                f"each of batches must hold one key, got {show(longest)}: split it, or use "
                "CategoryChunkIterFactory"
            )
        return key_batches

    def saved_settings(self, run: Run) -> dict[str, Any]:
        saved = vars(self._settings).copy()
        del saved["carried"]  # the digests of the data have each stream's role
        several_keys = saved.pop("several_keys")
        saved |= {
            "chunk_length": ",".join(f"{low}-{high}" for low, high in saved["chunk_length"]),
            "shuffle": run.shuffle,
            "num_samples_per_epoch": self._key_factory.num_iters_per_epoch,
            "batches": self._keys_digest,
            "factory": "CategoryChunkIterFactory" if several_keys else "ChunkIterFactory",
            "world_size": run.world_size,
        }
        return saved | self.job_settings

    @cached_property
    def _keys_digest(self) -> str:
        return keys_digest(self._key_factory)
