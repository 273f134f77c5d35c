"""The table of spans that the core decodes. Its twin is `Source.decode` without a core."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from seqchunk._util.ranges import ceil_div, numbers_in
from seqchunk.core.extents import NO_FILES, NONE, FileTable
from seqchunk.core.filters import Filter
from seqchunk.core.layout import Layout

# These are in the order of c/decode.c.
COLUMNS = range(16)
FILE, OFFSET, SIZE, CODEC, LAYOUT, LENGTH, RATE, START, COUNT, PLACE = COLUMNS[:10]
FROM_BYTE, TO_BYTE, MARK, FILTER, NEW_START, NEW_COUNT = COLUMNS[10:]
UNCODED, FLAC, MP3, OGG, OGG_FROM_START = range(5)
PLAN_AGAIN = -2
"""This stands for a span's codec until `Source.decode` has read an earlier span of its file."""

# A thread cannot be stopped within a decode, and may need room for all its frames.
MOST_FRAMES = 2**21


@dataclass(frozen=True)
class Decodes:
    """A table of spans for the core, in which span n is `columns[:, n]`.

    Its recording is the SIZE bytes from OFFSET of a FILE, in a CODEC, and by its header has LENGTH
    frames at a RATE. COUNT of them, from START on, go to byte PLACE of an output, as
    `layouts[LAYOUT]` stores them. An index may tell that they lie between the recording's
    FROM_BYTE and TO_BYTE, with a MARK of the time there.

    With a FILTER, they are converted as the layout says and resampled by `filters[FILTER]`, and the
    output gets the NEW_COUNT frames from NEW_START on. All other frames count as silence.

    Without a FILE, the bytes come from `memories`. They are pieces of one file, which start at its
    bytes `memory_starts`.

    A span is DECLINED if the core does not take such a file, DAMAGED from the frame that is its
    first detail, or MISSING the bytes between its two details, which no piece holds.
    """

    columns: np.ndarray
    spans: np.ndarray
    """For each span, the place among those asked for of the one that it is, or is a part of."""
    layouts: Sequence[Layout]
    files: FileTable = NO_FILES
    memories: Sequence[np.ndarray] = ()
    memory_starts: Sequence[int] = ()
    filters: Sequence[Filter] = ()
    status: np.ndarray = field(init=False)
    """The status of each span, once it is executed."""
    details: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", np.zeros(len(self.spans), np.int32))
        object.__setattr__(self, "details", np.zeros((len(self.spans), 2), np.int64))

    def __len__(self) -> int:
        return len(self.spans)

    def take(self, chosen: np.ndarray) -> "Decodes":
        """Returns a table of some of the spans."""
        columns = np.ascontiguousarray(self.columns[:, chosen])
        return replace(self, columns=columns, spans=self.spans[chosen])

    def frames_given(self) -> np.ndarray:
        """Returns for each span the number of frames that it gives to the output."""
        return np.where(self.columns[FILTER] == NONE, self.columns[COUNT], self.columns[NEW_COUNT])


def cut(counts: np.ndarray, most: np.ndarray | int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts spans into parts. Returns for each part its span, its start in that, and its count."""
    most = np.broadcast_to(most, counts.shape)
    parts = ceil_div(counts, most)
    span = np.repeat(np.arange(len(counts)), parts)
    skipped = numbers_in(np.zeros_like(parts), parts) * most[span]
    return span, skipped, np.minimum(counts[span] - skipped, most[span])


def new_columns(
    *,
    start: np.ndarray,
    count: np.ndarray,
    size: np.ndarray | int,
    length: np.ndarray | int,
    rate: np.ndarray | int,
    file: np.ndarray | int = NONE,
    offset: np.ndarray | int = 0,
    layout: np.ndarray | int = 0,
    codec: np.ndarray | int = NONE,
) -> np.ndarray:
    """Returns the columns of spans that have no filter and no help from an index so far."""
    columns = np.zeros((len(COLUMNS), len(start)), np.int64)
    columns[FILE] = file
    columns[OFFSET] = offset
    columns[SIZE] = size
    columns[CODEC] = codec
    columns[LAYOUT] = layout
    columns[LENGTH] = length
    columns[RATE] = rate
    columns[START] = start
    columns[COUNT] = count
    columns[FILTER] = NONE
    return columns
