"""The scan for `skip: nan` and for silence. What it finds is kept in the user's cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.threads import Walker
from seqchunk.catalog.alignment import align, clock_of
from seqchunk.catalog.span_keys import Silence
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.core.layout import RAW, SEEK
from seqchunk.errors import DataError, Problem, ProblemKind
from seqchunk.manifests.intervals import Intervals
from seqchunk.sources.resample import Resampled
from seqchunk.sources.scan import raise_unless_bad_data
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage import cache
from seqchunk.storage.mapped import loaded

BYTES_IN_A_READ = 2**21
# A format that cannot seek may have to decode from the start for each read.
_SEQUENTIAL_FACTOR = 32
_CACHE_TOPIC = "skipped-1"
_NO_SPANS = np.zeros((0, 2), np.int64)


def find_skipped(
    sequences: Sequences, rows: np.ndarray, skips_nan: bool, silences: Sequence[Silence]
) -> tuple[list[Intervals[Column]], list[Problem]]:
    """Scans these sequences: every aligned stream for NaN, and the clock stream for silence.

    Returns what to skip for each stream that was scanned, and a problem for each failed read.
    """
    alignment = align(sequences)
    clock = clock_of(sequences)
    rows = rows[alignment.lengths[rows] > 0]
    skipped: list[Intervals[Column]] = []
    problems = []
    for name, time_base in alignment.time_bases.items():
        stream = sequences.streams[name]
        stream_silences = silences if stream is clock else ()
        if stream_silences:
            scanned_rows = rows
        elif skips_nan:
            scanned_rows = rows[_can_hold_nan(stream, rows)]
        else:
            continue
        if not len(scanned_rows):
            continue
        scan = _StreamScan(sequences, name, skips_nan, stream_silences)
        spans = scan.spans_of(scanned_rows)
        problems += [scan.problems[row] for row in sorted(scan.problems)]

        owner = np.repeat(scanned_rows, list(map(len, spans)))
        stream_start, stream_stop = np.concatenate(spans).T
        start = time_base.to_clock(stream_start, owner)
        stop = time_base.to_clock(stream_stop, owner, round_up=True)
        skipped.append(Intervals(owner, start, np.minimum(stop, clock.lengths[owner])).not_empty())
    return skipped, problems


def find_nan(sequences: Sequences, name: str) -> tuple[Intervals[Column], list[Problem]]:
    """Scans one stream by itself. Returns the spans in its own frames, and the failed reads."""
    stream = sequences.streams[name]
    rows = np.setdiff1d(np.flatnonzero(loaded(stream.lengths)), list(sequences.broken()))
    rows = rows[_can_hold_nan(stream, rows)]
    scan = _StreamScan(sequences, name, skips_nan=True, silences=())
    spans = scan.spans_of(rows) if len(rows) else []
    owner = np.repeat(rows, list(map(len, spans)))
    start, stop = np.concatenate([_NO_SPANS, *spans]).T
    return Intervals(owner, start, stop), [scan.problems[row] for row in sorted(scan.problems)]


def _can_hold_nan(stream: Stream, rows: np.ndarray) -> np.ndarray:
    source = stream.source
    if isinstance(source, Resampled):
        source = source.inner
    is_floating = np.array([layout.stored_dtype.kind in "fc" for layout in source.layouts])
    return is_floating[source.layout_of[stream.item[rows]]]


class _StreamScan:
    """One pass over one stream, in threads. Its spans are rows of start and stop, in its frames."""

    def __init__(
        self, sequences: Sequences, name: str, skips_nan: bool, silences: Sequence[Silence]
    ) -> None:
        self._sequences = sequences
        self._name = name
        self._stream = sequences.streams[name]
        self._skips_nan = skips_nan
        self._silences = silences
        settings = [skips_nan, *(f"{silence.decibels} {silence.length}" for silence in silences)]
        self._cache_name = f"{self._stream.spec.path} {settings}"
        self._cached: dict[int, np.ndarray] = {}
        self._new: dict[int, np.ndarray] = {}
        self.problems: dict[int, Problem] = {}
        """Why a sequence could not be read, by its row."""

    def spans_of(self, rows: np.ndarray) -> list[np.ndarray]:
        """Returns the spans to skip in each of these sequences."""
        with cache.one_process_first(_CACHE_TOPIC, self._cache_name):
            self._cached = _load_spans(self._cache_name)
            frames = int(self._stream.lengths[rows].sum())
            walker = Walker(f"scanning {self._name} for skip", frames, "frame")
            try:
                return walker.map(partial(self._spans_of_one, walker), rows.tolist())
            finally:
                # Also after an interruption, so that a long scan goes on where it stopped.
                if self._new:
                    _save_spans(self._cache_name, self._cached | self._new)

    def _spans_of_one(self, walker: Walker, row: int) -> np.ndarray:
        key = self._cache_key(row)
        if key in self._cached:
            walker.advance(int(self._stream.lengths[row]))
            return self._cached[key]
        try:
            spans = self._scan(walker, row)
        except DataError as error:
            if error.problem is None or not error.problem.is_bad_data:
                raise
            self.problems[row] = replace(error.problem, kind=ProblemKind.ENTRY)
            return _NO_SPANS
        if key and not walker.stopped:
            self._new[key] = spans
        return spans

    def _cache_key(self, row: int) -> int:
        """Returns a key that changes with the sequence's frames, or 0 if they may change unseen."""
        stream = self._stream
        try:
            identity = stream.source.identity(int(stream.item[row]))
        except READ_ERRORS as error:
            raise_unless_bad_data(error, stream.where(row))
            return 0
        if not identity:
            return 0
        span = (int(stream.origin[row]), int(stream.lengths[row]))
        return hash_key(identity, stream.layout(row), span)

    def _scan(self, walker: Walker, row: int) -> np.ndarray:
        rate = self._stream.layout(row).rate
        detectors = [
            _SilenceDetector(silence.decibels, max(silence.length.frames(rate), 1))
            for silence in self._silences
        ]
        spans = [_NO_SPANS]
        for start, count in self._reads(row):
            if walker.stopped:
                break
            frames = self._sequences.read(self._name, row, start, count)
            frames = frames.reshape(len(frames), -1)
            if self._skips_nan:
                is_finite = np.isfinite(frames)
                if not is_finite.all():
                    spans.append(_runs(~is_finite.all(axis=1)) + start)
            spans += [detector.add(frames) for detector in detectors]
            walker.advance(len(frames))
        return np.concatenate(spans)

    def _reads(self, row: int) -> Iterator[tuple[int, int]]:
        """Yields the start and count of each read, so that no recording has to fit in memory."""
        layout = self._stream.layout(row)
        most_bytes = BYTES_IN_A_READ
        if layout.access not in (RAW, SEEK):
            most_bytes *= _SEQUENTIAL_FACTOR
        step = max(1, most_bytes // max(layout.frame_bytes, layout.stored_bytes))
        length = int(self._stream.lengths[row])
        for start in range(0, length, step):
            yield start, min(step, length - start)


class _SilenceDetector:
    """Finds every window of `length` frames whose RMS is under the level, as the frames come in."""

    def __init__(self, decibels: float, length: int) -> None:
        self._length = length
        self._energy_limit = 10 ** (decibels / 10) * length
        self._pending = np.zeros(0)
        """The energy of each frame whose window is not complete yet, as a share of the limit."""
        self._pending_start = 0

    def add(self, frames: np.ndarray) -> np.ndarray:
        """Takes the next frames, and returns the spans of the quiet windows that they complete."""
        # Capping a frame at more than any quiet window holds keeps the running sum precise.
        capped = np.fmin(_power(frames) / self._energy_limit, 2)
        energy = np.concatenate([self._pending, capped])
        sums = np.append(0, np.cumsum(energy))
        is_quiet = sums[self._length :] - sums[: -self._length] < 1
        spans = _runs(is_quiet) + self._pending_start
        spans[:, 1] += self._length - 1  # to the end of the run's last window
        self._pending = energy[len(is_quiet) :]
        self._pending_start += len(is_quiet)
        return spans


def _power(frames: np.ndarray) -> np.ndarray:
    """Returns each frame's mean square. Full scale is 1, or for integers the end of their range."""
    scale = -float(np.iinfo(frames.dtype).min) if frames.dtype.kind == "i" else 1.0
    magnitudes = np.abs(frames) if frames.dtype.kind == "c" else frames
    with np.errstate(over="ignore", invalid="ignore"):
        return np.square(magnitudes, dtype=np.float64).mean(axis=1) / scale**2


def _runs(marked: np.ndarray) -> np.ndarray:
    """Returns a row of start and stop for each run of true values."""
    return np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)


def _load_spans(name: str) -> dict[int, np.ndarray]:
    saved = cache.load(_CACHE_TOPIC, name)
    if not saved:
        return {}
    spans = np.split(saved["spans"], np.cumsum(saved["counts"])[:-1])
    return dict(zip(saved["keys"].tolist(), spans, strict=True))


def _save_spans(name: str, spans_by_key: dict[int, np.ndarray]) -> None:
    spans = list(spans_by_key.values())
    arrays = {
        "keys": np.array(list(spans_by_key), np.int64),
        "counts": np.array(list(map(len, spans))),
        "spans": np.concatenate(spans),
    }
    cache.save(_CACHE_TOPIC, name, arrays)
