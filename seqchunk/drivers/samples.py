"""Loads, checks and holds the samples of a plain dataset, and makes batches from them."""

import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event
from typing import Any

import numpy as np
import torch

from seqchunk._util.threads import in_order
from seqchunk.batch.assembly import Assembler, Spans, Step
from seqchunk.batch.stacking import numbers
from seqchunk.engine.processes import Processes, SpareWorkers
from seqchunk.engine.windows import JOB_BATCHES, Job, jobs_for
from seqchunk.errors import ConfigError, DataError, Unreadable, show
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.arrays import Arrays, describe
from seqchunk.sources.source import Source

LoadingJob = tuple[list[Any], int]
"""The keys of samples that are collated together, and the seed for loading them."""

_ALL_CUT_ALIKE = (
    "A plain dataset's arrays are all cut alike; for other frame rates and whole values, use a "
    "Corpus, whose streams have hop and role."
)


@dataclass(frozen=True)
class Loading:
    """Loads and collates the samples of a job, with the same random numbers in any worker."""

    dataset: Any
    collate: Callable[[list[Any], list[Any]], Any]
    """It takes the keys and the samples."""
    seeds: bool
    """Whether to seed the global generators. Threads must not, since the caller shares them."""

    def __call__(self, job: LoadingJob) -> Any:
        keys, seed = job
        if self.seeds:
            random.seed(seed)
            np.random.seed([seed >> 32, seed % 2**32])
            torch.default_generator.manual_seed(seed)
        return self.collate(keys, [self._sample(key) for key in keys])

    def _sample(self, key: Any) -> Any:
        try:
            return self.dataset[key]
        except Exception as error:
            raise DataError(f"dataset[{show(key)}] failed: {error!r}") from error


class SampleWorkers:
    """Threads that load ahead, in `processes` if there are any. With none, the caller loads."""

    def __init__(self, loading: Loading, threads: int, processes: int, spare: SpareWorkers) -> None:
        self._threads = threads
        self._aborted = Event()
        self._processes = Processes(loading, processes, spare)

    def load(
        self, jobs: Iterable[LoadingJob], then: Callable[[Any], Any] | None = None
    ) -> Generator[Any, None, None]:
        """Yields what is loaded for each job, in order. `then` is applied in the same thread."""

        def work(job: LoadingJob) -> Any:
            if self._aborted.is_set():
                raise DataError("the workers have stopped")
            result = self._processes(job)
            if then:
                return then(result)
            return result

        return in_order(work, jobs, self._threads, self.abort)

    @contextmanager
    def sparing_the_caller(self) -> Iterator[None]:
        """Puts the global generators back as they were, if the caller itself loads."""
        if self._threads:
            yield
            return
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        torch_state = torch.get_rng_state()
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(torch_state)

    def abort(self) -> None:
        self._aborted.set()
        self._processes.stop()

    def close(self) -> None:
        self._processes.close()


def all_keys(dataset: Any) -> Sequence[Any]:
    if hasattr(dataset, "keys"):
        return list(dataset.keys())
    try:
        return range(len(dataset))
    except TypeError:
        raise ConfigError(
            "the dataset has neither keys() nor len(), so list its keys in batches, as in "
            '[["a"], ["b"]]'
        ) from None


def call_collate(collate_fn: Callable[..., Any], keys: list[Any], samples: list[Any]) -> Any:
    try:
        return collate_fn(samples)
    except Exception as error:
        raise DataError(f"collate_fn failed on the keys {show(keys)}: {error!r}") from error


def id_and_fields(key: Any, given: Any) -> tuple[str, Mapping[str, Any]]:
    """Returns the id and the values in what `dataset[key]` gave."""
    match given:
        case Mapping():
            return str(key), given
        case [sample_id, Mapping() as fields]:
            return str(sample_id), fields
    raise DataError(
        f"dataset[{show(key)}] gave {show(given)}: return (id, {{name: array}}) or {{name: array}}"
    )


@dataclass(frozen=True)
class Sample:
    """What the dataset gave for one key, checked."""

    id: str
    length: int
    names: list[str]
    """The names of all its values, in the dataset's order."""
    chunked: dict[str, np.ndarray]
    """The arrays that are cut. Each has `length` frames, unless `offsets` is set."""
    repeated: dict[str, Any]
    """The values that every chunk gets whole."""
    offsets: dict[int, int] | None = None
    """If `chunked` holds just the chunks, end to end: for each start, where that chunk lies."""

    @property
    def streams(self) -> dict[str, None]:
        """The names that all samples must have in common, as an error shows them."""
        not_cut = [f"{name} (not cut)" for name in self.repeated]
        return dict.fromkeys([*self.chunked, *not_cut])

    @property
    def form(self) -> tuple[tuple[str, str, tuple[int, ...]], ...]:
        """The dtypes, whatever their byte order, and the shapes. A batch has only one form."""
        arrays = sorted(self.chunked.items())
        return tuple((name, array.dtype.str[1:], array.shape[1:]) for name, array in arrays)


def to_sample(collate_fn: Callable[..., Any] | None, keys: list[Any], given: list[Any]) -> Sample:
    """Returns the sample for a single key. With a `collate_fn`, it is that batch's only row."""
    if collate_fn is None:
        sample_id, fields = id_and_fields(keys[0], given[0])
        return make_sample(sample_id, fields, None, _ALL_CUT_ALIKE)
    collated = call_collate(collate_fn, keys, given)
    sample_id, batch = _id_and_batch(keys[0], given[0], collated)
    fields, lengths = unbatch(sample_id, batch, 0)
    return make_sample(sample_id, fields, lengths, _ALL_CUT_ALIKE)


def _id_and_batch(key: Any, given: Any, collated: Any) -> tuple[str, Mapping[str, Any]]:
    match collated:
        case [[sample_id], Mapping() as batch]:
            return str(sample_id), batch
        case Mapping() if isinstance(given, tuple):
            return str(given[0]), collated
        case Mapping():
            return str(key), collated
    raise DataError(
        f"collate_fn gave {show(collated)}: return (ids, {{name: batch}}) or {{name: batch}}"
    )


def unbatch(
    sample_id: str, batch: Mapping[str, Any], row: int
) -> tuple[dict[str, Any], dict[str, int]]:
    """Returns the values in one row of a collated batch, and the lengths of those that have one."""
    try:
        fields = {key: value[row] for key, value in batch.items() if not key.endswith("_lengths")}
        with_lengths = [key for key in fields if f"{key}_lengths" in batch]
        lengths = {key: int(batch[f"{key}_lengths"][row]) for key in with_lengths}
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise DataError(
            f"collate_fn gave {show(batch)} for id {sample_id!r}: every value must have a row for "
            "each sample, and a length must be one number"
        ) from error
    return fields, lengths


def make_sample(
    sample_id: str,
    fields: Mapping[str, Any],
    lengths: Mapping[str, int | None] | None,
    advice: str,
) -> Sample:
    """Divides a sample's values into those that are cut and those that are repeated.

    Those in `lengths` are cut, as far as their length if they have one. Without `lengths`, all
    arrays are. `advice` ends the error for arrays of unequal length.
    """
    chunked = {}
    repeated = {}
    for key, value in fields.items():
        array = numbers(sample_id, key, value)
        if lengths is not None and key in lengths:
            if array is None or not array.ndim:
                raise DataError(
                    f"id {sample_id!r} has {key}_lengths, but {key!r} is no array to cut"
                )
            chunked[key] = array[: lengths[key]]
        elif array is None:
            repeated[key] = value
        elif lengths is None and array.ndim:
            chunked[key] = array
        else:
            repeated[key] = array
    if not chunked:
        needed = "an array" if lengths is None else "a key with a `<key>_lengths` partner"
        raise DataError(
            f"id {sample_id!r} has nothing to cut among {list(fields)}: that takes {needed}"
        )
    length = _common_length(sample_id, chunked, advice)
    return Sample(sample_id, length, list(fields), chunked, repeated)


def _common_length(sample_id: str, arrays: dict[str, np.ndarray], advice: str) -> int:
    """Returns the number of frames, after checking that each array can be read and has as many."""
    clock = next(iter(arrays))
    length = len(arrays[clock])
    for key, array in arrays.items():
        try:
            describe(array)
        except Unreadable as error:
            raise DataError(f"id {sample_id!r}, stream {key!r}: {error}") from error
        if len(array) != length:
            raise DataError(
                f"id {sample_id!r} has {len(array)} frames in stream {key!r}, but {length} in "
                f"stream {clock!r}. {advice}"
            )
    return length


def only_chunks(sample: Sample, rows: Rows) -> Sample:
    """Returns a copy of just these chunks, if they are at most half of the sample, or else it."""
    if not 0 < 2 * rows.width.sum() <= sample.length:
        return sample
    spans = []
    offsets = {}
    offset = 0
    for start, width in zip(rows.start.tolist(), rows.width.tolist(), strict=True):
        stop = min(start + width, sample.length)
        spans.append(slice(start, stop))
        offsets[start] = offset
        offset += stop - start
    chunked = {}
    for name, array in sample.chunked.items():
        chunked[name] = np.concatenate([array[span] for span in spans])
    return replace(sample, chunked=chunked, offsets=offsets)


Flush = tuple[list[Sample], Batches]
"""Some samples, and batches in which a row's sequence is a place among those."""


class HeldSamples:
    """The samples that have chunks in a cache, by the number of their arrival."""

    def __init__(self) -> None:
        self._samples: dict[int, Sample] = {}
        self._chunks_left: dict[int, int] = {}
        self._arrived = 0

    def add(self, sample: Sample, chunks: int) -> None:
        """Takes the next sample, which has given so many chunks."""
        if chunks:
            self._samples[self._arrived] = sample
            self._chunks_left[self._arrived] = chunks
        self._arrived += 1

    def flush(self, batches: Batches) -> Flush:
        """Takes batches whose sequences are arrivals. It lets go of samples that are used up."""
        arrivals, among_samples, counts = np.unique(
            batches.rows.sequence, return_inverse=True, return_counts=True
        )
        samples = []
        for arrival, count in zip(arrivals.tolist(), counts.tolist(), strict=True):
            samples.append(self._samples[arrival])
            self._chunks_left[arrival] -= count
            if not self._chunks_left[arrival]:
                del self._samples[arrival]
                del self._chunks_left[arrival]
        rows = replace(batches.rows, sequence=among_samples)
        return samples, Batches(rows, batches.edges)


def jobs_for_flushes(
    flushes: Iterable[Flush],
    assembler_of: Callable[[list[Sample]], Assembler],
    skip: int = 0,
    most_batches: int = JOB_BATCHES,
) -> Iterator[Job]:
    """Yields the jobs for all but the first `skip` batches, whose samples are still loaded."""
    for samples, batches in flushes:
        if skip < len(batches):
            wanted = batches.steps(skip, len(batches))
            yield from jobs_for([wanted], assembler_of(samples), most_batches=most_batches)
        skip = max(skip - len(batches), 0)
        del samples  # or they stay while the next cache fills


class SampleAssembler(Assembler):
    """Makes the batches of one flush. A row's sequence is its place among `samples`."""

    def __init__(
        self, samples: list[Sample], steps: Sequence[Step], repeats: bool, pads: bool
    ) -> None:
        first = samples[0]
        self.steps = steps
        self.repeats = repeats
        self.origins = {name: name for name in first.chunked}
        self.with_lengths = list(first.chunked) if pads else []
        self.with_mask = []
        self._names = first.names
        self._ids = np.fromiter((sample.id for sample in samples), object, len(samples))
        self._lengths = np.array([sample.length for sample in samples])
        self._offsets = [sample.offsets for sample in samples]
        self._sources = {
            name: Arrays([sample.chunked[name] for sample in samples], "the dataset")
            for name in first.chunked
        }
        self.columns = {
            name: _column([sample.repeated[name] for sample in samples]) for name in first.repeated
        }
        self.check()

    def check_free(self, name: str) -> None:
        if name in self._names:
            raise ConfigError(f"seqchunk adds {name!r} to the batch itself: rename that stream")

    def ids_of(self, rows: Rows) -> list[str]:
        return self._ids[rows.sequence].tolist()

    def source(self, name: str) -> Source:
        return self._sources[name]

    def locate(self, batches: Batches) -> dict[str, Spans]:
        rows = batches.rows
        count = np.minimum(rows.width, self._lengths[rows.sequence] - rows.start)
        # A short sample is repeated, but the tail of a long one is padded.
        repeats = self.repeats and rows.start == 0
        spans = Spans(rows.sequence, self._held_starts(rows), count, rows.width, repeats)
        return dict.fromkeys(self._sources, spans)

    def _held_starts(self, rows: Rows) -> np.ndarray:
        """Returns where each chunk starts in what is held of its sample."""
        if not any(self._offsets):
            return rows.start
        starts = []
        for sequence, start in zip(rows.sequence.tolist(), rows.start.tolist(), strict=True):
            offsets = self._offsets[sequence]
            starts.append(offsets[start] if offsets else start)
        return np.array(starts)


def _column(values: list[Any]) -> np.ndarray:
    """Returns single numbers as an array of numbers, and anything else as one of objects."""
    if all(map(_is_single_number, values)):
        return np.stack(values)
    return np.fromiter(values, object, len(values))


def _is_single_number(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biufc"
