"""How filled arrays become a batch: an `Assembler` takes a `Draft` through a list of `Step`s.

The list itself is in steps.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.batch.spans import Spans, Unpadded
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.source import Source
from seqchunk.storage.mapped import Numbers

TransformJob = tuple[list[str], dict[str, Any], list[int]]
"""A batch's ids, its values, and a seed for each row."""
TransformRunner = Callable[[TransformJob], dict[str, Any]]


@dataclass(slots=True)
class Draft:
    """One batch on its way through the steps."""

    assembler: "Assembler"
    ids: list[str]
    rows: Rows
    values: dict[str, Any]
    """What the batch holds so far, which steps change.

    At first it is one `(row, frame, ...)` array for each stream that was read. A stream whose rows
    differ in dtype or in the shape of a frame has a list.
    """
    spans: Mapping[str, Spans]
    """What was read for a whole window of batches."""
    place: slice
    """Where this batch's rows lie among `spans`."""
    run_transform: TransformRunner
    """Calls the user's transform, in the engine's processes if it has any."""
    known_unpadded: dict[str, Unpadded]

    def unpadded(self, name: str) -> Unpadded:
        """Returns the frames of this stream that are no padding."""
        origin = self.assembler.origins[name]
        if origin not in self.known_unpadded:
            self.known_unpadded[origin] = self.assembler.unpadded(origin, self)
        return self.known_unpadded[origin]


@dataclass(frozen=True)
class Signal:
    """What one stream of a chunk looks like, before any of it is read."""

    frames: int | None
    """It is None for a stream that is carried whole."""
    shape: tuple[int, ...]
    """The shape of one frame."""
    dtype: np.dtype
    rate: int | Fraction | None


class Step(ABC):
    """One thing that is done to every batch after its frames are read.

    Several threads may apply a step at once, so it keeps nothing from batch to batch. It takes its
    random numbers from `draft.rows.bits`, which are the same for any workers, ranks or resume.
    """

    is_slow = False
    """Whether `apply` does so much that it belongs in a worker, and not in the training loop."""

    def is_needed(self, assembler: "Assembler") -> bool:
        """Returns False if the step has nothing to do. It then costs nothing for each batch."""
        return True

    def added_keys(self, assembler: "Assembler") -> list[str]:
        """Returns the keys that the step adds to a batch, which no stream may have as its name."""
        return []

    def check(self, assembler: "Assembler") -> None:  # noqa: B027
        """Raises a `ConfigError` if the step does not suit the data. No frame has been read."""

    @abstractmethod
    def apply(self, draft: Draft) -> None:
        """Changes or replaces `draft.values`."""


class Assembler(ABC):
    """All that the engine and the steps know of the data: a corpus's, or some held samples'."""

    steps: Sequence[Step]
    repeats: bool
    """Whether a sequence shorter than its chunk is repeated, and not padded."""
    origins: Mapping[str, str]
    """For each stream of frames in a batch, the stream that is read for it."""
    columns: Mapping[str, Numbers]
    """The values of which each sequence has one, such as labels."""
    with_lengths: Sequence[str]
    """The streams that get `<name>_lengths`."""
    with_mask: Sequence[str]
    """The streams that have margins, and so get `<name>_mask`."""

    @abstractmethod
    def ids_of(self, rows: Rows) -> list[str]:
        """Returns each row's id. Ask for many batches at once, since ids may need decoding."""

    def ids_in(self, name: str, rows: Rows) -> list[str]:
        """Returns the ids of the sequences from which this stream is read."""
        return self.ids_of(rows)

    @abstractmethod
    def source(self, name: str) -> Source:
        """Returns the source from which this stream is read."""

    @abstractmethod
    def locate(self, batches: Batches) -> dict[str, Spans]:
        """Returns a span of each stream for each row. Within a batch, a stream has one width."""

    @abstractmethod
    def check_free(self, name: str) -> None:
        """Raises a `ConfigError` if the data has a stream of this name."""

    def pad_value(self, name: str) -> float | str:
        return 0

    def starts_of(self, rows: Rows) -> np.ndarray:
        """Returns a new array of each chunk's first frame in its recording."""
        return rows.start.copy()

    def unpadded(self, origin: str, draft: Draft) -> Unpadded:
        """Returns the frames that are no padding, in a stream that was read."""
        first = np.zeros(len(draft.rows), np.int64)
        return Unpadded(first, draft.spans[origin].lengths[draft.place])

    def examples(self) -> Iterator[tuple[str, dict[str, Signal]]]:
        """Yields the id and the streams of a few chunks that stand for all, if they are known."""
        return iter(())

    @cached_property
    def needed_steps(self) -> list[Step]:
        return [step for step in self.steps if step.is_needed(self)]

    @cached_property
    def needs_a_worker(self) -> bool:
        """Whether `complete` does so much that the caller should not wait for it."""
        return any(step.is_slow for step in self.needed_steps)

    def added_keys(self) -> list[str]:
        return [key for step in self.needed_steps for key in step.added_keys(self)]

    def check(self) -> None:
        """Raises a `ConfigError` if any step does not suit the data."""
        for key in self.added_keys():
            self.check_free(key)
        for step in self.needed_steps:
            step.check(self)

    def complete(
        self,
        ids: list[str],
        rows: Rows,
        arrays: dict[str, Any],
        spans: Mapping[str, Spans],
        place: slice,
        run_transform: TransformRunner,
    ) -> dict[str, Any]:
        """Returns one batch, made from the filled `arrays`. `Draft` describes the arguments."""
        steps = self.needed_steps
        if not steps:
            return arrays
        draft = Draft(self, ids, rows, arrays, spans, place, run_transform, {})
        for step in steps:
            step.apply(draft)
        return draft.values
