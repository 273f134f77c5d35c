"""ESPnet's chunk order: one `RandomState`, drawn from sequence by sequence, and many caches."""

import logging
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.plan.lengths import parse_lengths
from seqchunk.plan.rows import Batches, Rows

MAX_SEED = 2**32 - 1
ASSUMED_RATE = 16000
logger = logging.getLogger("seqchunk")


def random_state(epoch: int, seed: int) -> np.random.RandomState:
    return np.random.RandomState(values.whole("epoch + seed", epoch + seed, 0, MAX_SEED))


@dataclass(frozen=True)
class ChunkSettings:
    batch_size: int
    chunk_length: list[tuple[int, int]]
    """Inclusive ranges, in their written order and with their duplicates."""
    chunk_shift_ratio: float
    num_cache_chunks: int
    seed: int
    discard_short_samples: bool
    default_fs: int | None
    chunk_max_abs_length: int | None


def chunk_ranges(chunk_length: object) -> list[tuple[int, int]]:
    lengths = parse_lengths("chunk_length", chunk_length)
    if lengths.needs_rate:
        raise ConfigError(
            f"chunk_length is {show(chunk_length)}, but ESPnet's order takes no seconds: give "
            "frames, with default_fs where the sample rates differ"
        )
    return lengths.in_frames(None)


@dataclass
class ChunkCache:
    """Chunks of one width. At width 0 they are whole short sequences."""

    width: int
    visits: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)


class ChunkOrder:
    """One epoch. The sequences in its rows are visits: the calls of `add`, counted from 0."""

    def __init__(self, settings: ChunkSettings, epoch: int, shuffle: bool) -> None:
        self._settings, self._epoch, self._shuffle = settings, epoch, shuffle
        self._random = random_state(epoch, settings.seed)
        self._limit = max(settings.num_cache_chunks, settings.batch_size)
        self._caches: dict[Hashable, dict[int, ChunkCache]] = {}
        self._short_lengths: dict[int, int] = {}
        self.chunks = self._flushes = 0
        self._visits = self._too_short = self._exact = self._steps = 0

    def add(self, name: str, length: int, category: Hashable, rate: int) -> ChunkCache | None:
        """Cuts the next sequence, and gives the cache that took it, unless it is skipped."""
        if self._settings.default_fs and not (rate >= 1 and rate % 1 == 0):
            raise DataError(f"id {name!r} has {rate} in 'utt2fs': give its sample rate in Hz")
        rate = int(rate) if self._settings.default_fs else 0
        visit, self._visits = self._visits, self._visits + 1
        if width := self._draw_width(length, rate):
            # The product is rounded as a float, so 0.29 of 100 is 28.
            shift = max(1, int(width * self._settings.chunk_shift_ratio))
            slack = (length - width) % shift
            first = int(self._random.randint(0, slack + 1)) if self._shuffle else 0
            starts = range(first, length - width + 1, shift)
        elif self._settings.discard_short_samples:
            exact = any(self._fitting(length + 1, rate))
            self._exact += exact
            self._too_short += not exact
            return None
        else:
            self._short_lengths[visit], starts = length, range(1)
        caches = self._caches.setdefault(category, {})
        cache = caches.get(width) or caches.setdefault(width, ChunkCache(width))
        cache.visits += [visit] * len(starts)
        cache.starts += starts
        self.chunks += len(starts)
        return cache

    def _fitting(self, length: int, rate: int) -> list[int]:
        """For each range, how many of its candidates come out below `length`."""
        default = self._settings.default_fs
        top = (length * default - 1) // rate if default else length - 1
        return [max(0, min(high, top) - low + 1) for low, high in self._settings.chunk_length]

    def _draw_width(self, length: int, rate: int) -> int:
        settings, counts = self._settings, self._fitting(length, rate)
        if not any(counts):
            return 0
        # This takes from the generator what `choice(candidates, size=1)` does.
        place, term = int(self._random.randint(0, sum(counts))), 0
        while place >= counts[term]:
            place, term = place - counts[term], term + 1
        width = settings.chunk_length[term][0] + place
        if settings.default_fs:
            width = max(1, width * rate // settings.default_fs)
        return min(width, settings.chunk_max_abs_length or width)

    def is_full(self, cache: ChunkCache) -> bool:
        return len(cache.visits) > self._limit

    def flush(self, cache: ChunkCache) -> Batches:
        """The cache's full batches. It keeps the rest."""
        size, chunks = self._settings.batch_size, np.array([cache.visits, cache.starts], np.int64)
        if self._shuffle:
            chunks = chunks[:, self._random.permutation(len(cache.visits))]
        count = len(cache.visits) // size * size
        cache.visits, cache.starts = chunks[:, count:].tolist()
        (visit, start), width = chunks[:, :count], np.full(count, cache.width)
        if not cache.width:
            lengths = np.array([self._short_lengths.pop(each) for each in visit.tolist()], np.int64)
            width = np.repeat(lengths.reshape(-1, size).max(1), size)
        no_bits, pool = np.zeros(count, np.uint64), np.full(count, self._flushes)
        rows = Rows(visit, start, width, no_bits, pool)
        self._flushes += 1
        self._steps += count // size
        return Batches(rows, np.arange(0, count + 1, size))

    def remaining(self) -> Iterator[ChunkCache]:
        """The caches in the order of their last flush."""
        return (cache for caches in self._caches.values() for cache in caches.values())

    def log(self) -> None:
        """What the epoch lost, once all is flushed."""
        left = self.chunks - self._steps * self._settings.batch_size
        costs = {
            f"{self._exact} of {self._visits} sequences exactly one chunk long "
            "(seqchunk.ChunkIterFactory keeps them)": self._exact,
            f"{self._too_short} of {self._visits} sequences as too short "
            "(seqchunk.ChunkIterFactory keeps them with short: pad)": self._too_short,
            f"{left} of {self.chunks} chunks left over in caches "
            "(seqchunk.ChunkIterFactory keeps them with drop_last: false)": left,
        }
        logger.log(
            logging.WARNING if self._exact or self._too_short or not self._steps else logging.INFO,
            "epoch %d: %s; ESPnet's order left out: %s",
            self._epoch,
            f"{self._steps} batches" if self._steps else "no batches, so it is empty",
            "; ".join(line for line, count in costs.items() if count) or "nothing",
        )
