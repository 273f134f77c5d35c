"""How rows become a batch.

An `Assembler` tells the engine which `Spans` to read for them. The filled arrays then go, as a
`Draft`, through a list of `Step`s, which is in steps.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.catalog.streams import Column, Stream
from seqchunk.catalog.timebase import Rate
from seqchunk.plan.indices import offsets
from seqchunk.plan.rows import Batches, Rows
from seqchunk.sources.source import Source
from seqchunk.storage.mapped import Numbers

# A longer block shares more of a decode, but holds up the first batch that needs it.
LONGEST_BLOCK_IN_CHUNKS = 16
# From this width on, padding is quicker row by row than through a mask.
WIDE_ROW_FRAMES = 2**10


@dataclass(frozen=True)
class Spans:
    """Row n has room for `width[n]` frames, and takes `count[n]` of `item[n]` from `start[n]`."""

    item: np.ndarray
    start: np.ndarray
    count: np.ndarray
    width: np.ndarray
    repeats: np.ndarray | bool = False
    """Whether a short row is filled up with its own frames, and not with padding."""
    before: np.ndarray | int = 0
    """The frames of padding that come first in a row."""
    after: np.ndarray | int = 0
    """The frames at the end of a row that are padding even if it `repeats`."""
    end_to_end: bool = False
    """Whether a batch is an `EndToEnd`, in which the rows may differ in width."""
    is_silent: np.ndarray | bool = False
    """Whether a row that `repeats` reads nothing, and yet counts as filled up."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, index: np.ndarray | slice) -> "Spans":
        """Returns what is to be read for these rows, and not how they are filled up."""
        return Spans(self.item[index], self.start[index], self.count[index], self.width[index])

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of frames in each row that are no padding."""
        is_filled_up = self.repeats & ((self.count > 0) | self.is_silent)
        return np.where(is_filled_up, self.width - self.before - self.after, self.count)

    @cached_property
    def unpadded(self) -> "Unpadded":
        first = np.broadcast_to(self.before, len(self))
        return Unpadded(first, first + self.lengths)

    def blocks(self, gap: int) -> tuple["Spans", np.ndarray]:
        """Joins spans within `gap` frames of each other. Returns the blocks, and each row's."""
        order = np.lexsort((self.start, self.item))
        item = self.item[order]
        start = self.start[order]
        stop = start + self.count[order]
        longest = max(LONGEST_BLOCK_IN_CHUNKS * int(self.width.max()), gap, 1)

        in_another_item = np.diff(item) != 0
        past_the_longest = np.diff(start // longest) != 0
        after_a_gap = start[1:] > stop[:-1] + gap
        opens_a_block = np.ones(len(order), bool)
        opens_a_block[1:] = in_another_item | past_the_longest | after_a_gap

        firsts = np.flatnonzero(opens_a_block)
        count = np.maximum.reduceat(stop, firsts) - start[firsts]
        block_of_row = np.empty_like(order)
        block_of_row[order] = np.cumsum(opens_a_block) - 1
        return Spans(item[firsts], start[firsts], count, count), block_of_row


@dataclass(frozen=True)
class EndToEnd:
    """One stream of a batch under `fit: concat`. Row n is `frames[edges[n]:edges[n + 1]]`."""

    frames: np.ndarray
    edges: np.ndarray

    @staticmethod
    def of(rows: Sequence[np.ndarray]) -> "EndToEnd":
        lengths = np.array([len(row) for row in rows])
        return EndToEnd(np.concatenate(rows), offsets(lengths))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.frames[self.edges[row] : self.edges[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.edges)


@dataclass(frozen=True)
class Unpadded:
    """In row n of a batch, the frames from `first[n]` up to `stop[n]` are data, and no padding."""

    first: np.ndarray
    stop: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> "Unpadded":
        return Unpadded(self.first[rows], self.stop[rows])

    def of_row(self, row: int) -> slice:
        return slice(self.first[row], self.stop[row])

    def mask(self, width: int) -> np.ndarray:
        """Returns a `(row, frame)` array that is False for padding."""
        # Building it from each row's three runs is far faster than comparing every frame.
        runs = np.stack([self.first, self.stop - self.first, width - self.stop], 1)
        run_values = np.tile([False, True, False], len(runs))
        return np.repeat(run_values, runs.ravel()).reshape(len(runs), width)

    def fill_padding(self, array: np.ndarray | EndToEnd, value: float | str) -> None:
        """Overwrites the padding with `value`. With "edge", it takes the nearest frame of data."""
        if isinstance(array, EndToEnd):
            return
        width = array.shape[1]
        padded_rows = np.flatnonzero(self.stop - self.first < width)
        if not len(padded_rows):
            return
        if width >= WIDE_ROW_FRAMES:
            for number in padded_rows.tolist():
                _fill_around(array[number], self.of_row(number), value)
            return
        among_padded, frame = np.nonzero(~self[padded_rows].mask(width))
        row = padded_rows[among_padded]
        if value == "edge":
            nearest = frame.clip(self.first[row], self.stop[row] - 1)
            array[row, frame] = array[row, nearest]
        else:
            array[row, frame] = value


def _fill_around(row: np.ndarray, data: slice, value: float | str) -> None:
    if value == "edge":
        row[: data.start] = row[min(data.start, data.stop - 1)]
        row[data.stop :] = row[data.stop - 1]
    else:
        row[: data.start] = value
        row[data.stop :] = value


@dataclass(slots=True)
class Draft:
    """One batch on its way through the steps."""

    assembler: "Assembler"
    ids: list[str]
    rows: Rows
    values: dict[str, Any]
    """What the batch holds so far, which steps change.

    At first it is one `(row, frame, ...)` array for each stream that was read. A stream whose rows
    differ in dtype or in the shape of a frame has a list. Under `fit: concat`, a stream that
    follows the row is an `EndToEnd`.
    """
    spans: Mapping[str, Spans]
    """What was read for a whole window of batches."""
    place: slice
    """Where this batch's rows lie among `spans`."""
    run_transform: Callable[[Any], dict[str, Any]]
    """Calls the user's transform, in the engine's processes if it has any."""

    def unpadded(self, name: str) -> Unpadded:
        """Returns the frames of this stream that are no padding."""
        return self.spans[self.assembler.origins[name]].unpadded[self.place]


@dataclass(frozen=True)
class Signal:
    """What one stream of a chunk looks like, before any of it is read."""

    frames: int | None
    """It is None for a stream that is carried whole."""
    shape: tuple[int, ...]
    """The shape of one frame."""
    dtype: np.dtype
    rate: Rate
    follows_row: bool = False
    """Whether rows are whole sequences, and this stream is as long as each of them."""


class Step(ABC):
    """One thing that is done to every batch after its frames are read.

    Several threads may apply a step at once, so it keeps nothing from batch to batch. It takes its
    random numbers from `draft.rows.bits`, which are the same for any workers, ranks or resume.

    A step in `batch_steps` serves plain datasets and ESPnet's factories too. It runs for every user
    unless `is_needed` says otherwise, so a new one takes a setting, as `AddStarts` does. The
    streams of frames in `draft.values` are those that `draft.assembler.origins` names.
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
    columns: Mapping[str, Numbers | Column]
    """The values of which each sequence has one, such as labels."""
    with_lengths: Sequence[str]
    """The streams that get `<name>_lengths`."""
    with_mask: Sequence[str]
    """The streams that have margins, and so get `<name>_mask`."""
    fit: str | None = None
    """How whole sequences share a batch: "pad", "crop" or "concat". It is None for chunks."""
    repeated_into_padding: Sequence[str] = ()
    """The streams whose spans may have both `repeats` and `after`."""

    @property
    def text_names(self) -> list[str]:
        """The streams that give text."""
        return []

    @property
    def normalized(self) -> Mapping[str, Stream]:
        """The streams that `normalize` scales."""
        return {}

    def sequences_in(self, name: str, rows: Rows) -> np.ndarray:
        """Returns the sequences of this stream from which the rows are read."""
        return rows.sequence

    def texts_of(self, rows: Rows) -> dict[str, list[Any]]:
        """Returns what each stream of text gives each row."""
        return {}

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
        """Returns a span of each stream for each row.

        Within a batch, a stream has one width, unless its spans lie `end_to_end`.
        """

    @abstractmethod
    def check_free(self, name: str) -> None:
        """Raises a `ConfigError` if the data has a stream of this name."""

    def follows_row(self, name: str) -> bool:
        """Returns whether rows are whole sequences, and this stream is as long as each of them."""
        return False

    def pad_value(self, name: str) -> float | str:
        return 0

    def rate(self, name: str, rows: Rows) -> Rate:
        """Returns the frames in a second that this stream has in the batch of these rows."""
        return None

    def starts_of(self, rows: Rows) -> np.ndarray:
        """Returns a new array of each chunk's first frame in its recording."""
        return rows.start.copy()

    def examples(self) -> Iterator[tuple[str, dict[str, Signal]]]:
        """Yields the id and the streams of a few chunks that stand for all, if they are known."""
        return iter(())

    @cached_property
    def needed_steps(self) -> list[Step]:
        return [step for step in self.steps if step.is_needed(self)]

    def added_keys(self) -> list[str]:
        return [key for step in self.needed_steps for key in step.added_keys(self)]

    def check(self) -> None:
        """Raises a `ConfigError` if any step does not suit the data."""
        for key in self.added_keys():
            self.check_free(key)
        for step in self.needed_steps:
            step.check(self)
