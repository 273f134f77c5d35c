"""The scan for `skip: nan` and for silence. What it finds is kept in the user's cache."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from seqchunk._util.digests import hash_key
from seqchunk.catalog.alignment import align
from seqchunk.catalog.keys import Silence
from seqchunk.catalog.streams import Sequences
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.errors import DataError, Problem, ProblemKind
from seqchunk.manifests.intervals import Intervals as Regions
from seqchunk.sources.scan import raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage import cache

TOPIC = "skipped-1"
PIECE_BYTES = 2**21
# A format that cannot seek may have to decode from the start for each piece.
SEQUENTIAL_FACTOR = 32
THREADS, SEQUENCES_IN_A_JOB = min(os.cpu_count() or 1, 8), 64
_NO_SPANS = np.zeros((0, 2), np.int64)


def scan(
    sequences: Sequences, rows: np.ndarray, nan: bool, silences: Sequence[Silence]
) -> tuple[list[Regions], list[Problem]]:
    """The spans to skip in these sequences, and a problem for each that cannot be read."""
    alignment, clock = align(sequences), sequences.clock
    assert clock is not None
    rows = rows[alignment.lengths[rows] > 0]
    found, problems = [], []
    for name, ratios in alignment.ratios.items():
        stream = sequences.streams[name]
        own_silences = silences if stream is clock else ()
        may_be_nan = np.array([nan and _can_hold_nan(x) for x in stream.source.layouts])
        own = rows if own_silences else rows[may_be_nan[stream.source.layout_of[stream.item[rows]]]]
        if not len(own):
            continue
        stream_scan = _Scan(sequences, name, nan, own_silences)
        with cache.one_process_first(TOPIC, stream_scan.cache_name):
            spans = stream_scan.spans_of(own)
        problems += [stream_scan.problems[row] for row in sorted(stream_scan.problems)]
        sequence = np.repeat(own, [len(each) for each in spans])
        first, last = np.concatenate(spans).T
        up, down = np.array([x.as_integer_ratio() for x in ratios])[alignment.forms[sequence]].T
        start, stop = first * down // up, np.minimum(-(-last * down // up), clock.lengths[sequence])
        found.append(Regions(sequence, start, stop).take(np.flatnonzero(start < stop)))
    return found, problems


def _can_hold_nan(layout: Layout) -> bool:
    return layout.stored_dtype.kind in "fc"


class _Scan:
    """One pass over one stream, in threads."""

    def __init__(
        self, sequences: Sequences, name: str, nan: bool, silences: Sequence[Silence]
    ) -> None:
        self._sequences, self._name, self._stream = sequences, name, sequences.streams[name]
        self._nan, self._silences = nan, silences
        settings = [nan, *(f"{each.decibels} {each.length}" for each in silences)]
        self.cache_name = f"{self._stream.spec.path} {settings}"
        self._known: dict[int, np.ndarray] = {}
        self._new: dict[int, np.ndarray] = {}
        self._stopped, self._lock = threading.Event(), threading.Lock()
        self.problems: dict[int, Problem] = {}

    def spans_of(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each sequence, rows of start and stop in the stream's own frames."""
        self._known = _load(self.cache_name)
        step = min(len(rows) // (4 * THREADS) + 1, SEQUENCES_IN_A_JOB)
        jobs = [rows[first : first + step].tolist() for first in range(0, len(rows), step)]
        title, total = f"scanning {self._name} for skip", int(self._stream.lengths[rows].sum())
        bar = tqdm(
            desc=title,
            total=total,
            unit="frame",
            unit_scale=True,
            delay=1,
            leave=False,
            disable=None,
        )

        def advance(frames: int) -> None:
            with self._lock:
                bar.update(frames)

        pool = ThreadPoolExecutor(THREADS)
        try:
            done = pool.map(lambda job: [self._of_one(row, advance) for row in job], jobs)
            return [spans for part in done for spans in part]
        finally:
            self._stopped.set()
            pool.shutdown(cancel_futures=True)
            bar.close()
            # Also after an interruption, so that a long scan goes on where it stopped.
            if self._new:
                _save(self.cache_name, self._known | self._new)

    def _of_one(self, row: int, advance: Callable[[int], None]) -> np.ndarray:
        if (key := self._key(row)) in self._known:
            advance(int(self._stream.lengths[row]))
            return self._known[key]
        rate, found = self._stream.layout(row).rate, [_NO_SPANS]
        windows = [_QuietWindows(x.decibels, max(x.length.frames(rate), 1)) for x in self._silences]
        try:
            for start, frames in self._pieces(row):
                if self._nan and not (finite := np.isfinite(frames)).all():
                    found.append(_runs(~finite.all(axis=1)) + start)
                found += [each.add(frames) for each in windows]
                advance(len(frames))
        except DataError as error:
            if error.problem is None or not error.problem.is_bad_data:
                raise
            self.problems[row] = replace(error.problem, kind=ProblemKind.ENTRY)
            return _NO_SPANS
        spans = np.concatenate(found)
        if key and not self._stopped.is_set():
            self._new[key] = spans
        return spans

    def _key(self, row: int) -> int:
        """0 if its frames could change unseen."""
        stream = self._stream
        try:
            identity = stream.source.identity(int(stream.item[row]))
        except READ_ERRORS as error:
            raise_unless_bad_data(error, stream.where(row))
            return 0
        span = int(stream.origin[row]), int(stream.lengths[row])
        return identity and hash_key(identity, stream.layout(row), span)

    def _pieces(self, row: int) -> Iterator[tuple[int, np.ndarray]]:
        """As (frames, values), so that no recording has to fit in memory."""
        layout, length = self._stream.layout(row), int(self._stream.lengths[row])
        most = PIECE_BYTES * (1 if layout.access in (RAW, SEEK) else SEQUENTIAL_FACTOR)
        step = max(1, most // max(layout.frame_bytes, layout.stored_bytes))
        for start in range(0, length, step):
            if self._stopped.is_set():
                return
            frames = self._sequences.read(self._name, row, start, min(step, length - start))
            yield start, frames.reshape(len(frames), -1)


class _QuietWindows:
    """Every window of `length` frames whose RMS is under the level, as the frames come in."""

    def __init__(self, decibels: float, length: int) -> None:
        self._length, self._limit = length, 10 ** (decibels / 10) * length
        self._held, self._first = np.zeros(0), 0

    def add(self, frames: np.ndarray) -> np.ndarray:
        # Capping a frame at more than any quiet window holds keeps the running sum precise.
        power = np.concatenate([self._held, np.fmin(_power(frames) / self._limit, 2)])
        sums = np.append(0, np.cumsum(power))
        quiet = sums[self._length :] - sums[: -self._length] < 1
        spans = _runs(quiet) + np.array([self._first, self._first + self._length - 1])
        self._held, self._first = power[len(quiet) :], self._first + len(quiet)
        return spans


def _power(frames: np.ndarray) -> np.ndarray:
    """The mean square of each frame. Full scale is 1, or for integers the end of their range."""
    scale = -float(np.iinfo(frames.dtype).min) if frames.dtype.kind == "i" else 1.0
    real = np.abs(frames) if frames.dtype.kind == "c" else frames
    with np.errstate(over="ignore", invalid="ignore"):
        return np.square(real, dtype=np.float64).mean(axis=1) / scale**2


def _runs(marked: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def _load(name: str) -> dict[int, np.ndarray]:
    if not (saved := cache.load(TOPIC, name)):
        return {}
    spans = np.split(saved["spans"], np.cumsum(saved["counts"])[:-1])
    return dict(zip(saved["keys"].tolist(), spans, strict=True))


def _save(name: str, known: dict[int, np.ndarray]) -> None:
    keys, spans = np.array(list(known), np.int64), list(known.values())
    counts = np.array([len(each) for each in spans])
    cache.save(TOPIC, name, {"keys": keys, "counts": counts, "spans": np.concatenate(spans)})
