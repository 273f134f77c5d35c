"""The table that the core executes: where stored frames lie, and where they go."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqchunk.core.layout import Layout

NONE = -1
COLUMNS = FILE, MEMORY, OFFSET, COUNT, LAYOUT, PLACE, WIDTH, BEFORE, REPEATS = range(9)
# These are the statuses of an extent. One above 0 is the errno of a failed system call.
DONE = 0
CHANGED = -1
ENDED = -2
OUT_OF_BOUNDS = -3
# Only a decode can have these: see `Decodes`.
DECLINED = -4
DAMAGED = -5
MISSING = -6


@dataclass(frozen=True)
class FileTable:
    """Local files, each with the size and the time of change (in ns) that it must still have."""

    paths: np.ndarray
    """The bytes of all paths. File n's are `paths[edges[n]:edges[n + 1]]`."""
    edges: np.ndarray
    sizes: np.ndarray
    times: np.ndarray

    @staticmethod
    def of(
        paths: Iterable[str], sizes: Sequence[int] | np.ndarray, times: Sequence[int] | np.ndarray
    ) -> "FileTable":
        encoded = list(map(os.fsencode, paths))
        return FileTable(
            np.frombuffer(b"".join(encoded), np.uint8),
            np.array([0, *map(len, encoded)], np.int64).cumsum(),
            np.ascontiguousarray(sizes, np.int64),
            np.ascontiguousarray(times, np.int64),
        )

    def path(self, file: int) -> bytes:
        return self.paths[self.edges[file] : self.edges[file + 1]].tobytes()


NO_FILES = FileTable.of([], [], [])


@dataclass(frozen=True)
class Locations:
    """The places at which some items lie. Each column has an entry for each item."""

    file: np.ndarray
    """A number in `files`, or NONE. An item that must be decoded names its file too, if it has
    one, so that the core can tell whether frames that were decoded earlier still hold."""
    memory: np.ndarray
    """A number in `memories`, or NONE."""
    offset: np.ndarray
    """The byte at which the raw frames start, or NONE if the item must be decoded."""
    files: FileTable = NO_FILES
    memories: Sequence[np.ndarray] = ()
    """The contiguous arrays that items lie in."""

    @staticmethod
    def nowhere(count: int) -> "Locations":
        """Returns the locations of items that have no file, and must all be decoded."""
        nothing = np.full(count, NONE)
        return Locations(nothing, nothing, nothing)

    @staticmethod
    def in_files(files: FileTable, file: np.ndarray, offset: np.ndarray) -> "Locations":
        return Locations(file, np.full(len(file), NONE), offset, files)


@dataclass(frozen=True)
class Extents:
    """A table of reads for the core, in which extent n is `columns[:, n]`.

    It takes COUNT frames of `layouts[LAYOUT]` from byte OFFSET of its FILE, or else of its MEMORY,
    and converts them into a row of WIDTH frames that starts at byte PLACE of an output. They come
    after BEFORE frames of padding. The rest of the row REPEATS them, or else is padding too. With
    no frames, an extent only checks its file.
    """

    columns: np.ndarray
    layouts: Sequence[Layout]
    files: FileTable = NO_FILES
    memories: Sequence[np.ndarray] = ()
    pad_value: float | str = 0
    """The padding is this number, or with "edge", the nearest real frame."""
    status: np.ndarray = field(init=False)
    """The status of each extent, once it is executed."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "status", np.zeros(self.columns.shape[1], np.int32))


def new_columns(
    count: int,
    *,
    offset: np.ndarray | int,
    frames: np.ndarray | int,
    file: np.ndarray | int = NONE,
    memory: np.ndarray | int = NONE,
    layout: np.ndarray | int = 0,
    place: np.ndarray | int = 0,
    width: np.ndarray | int | None = None,
    before: np.ndarray | int = 0,
    repeats: np.ndarray | bool = False,
) -> np.ndarray:
    """Returns the columns of `count` extents. Without a `width`, nothing is filled up."""
    columns = np.empty((len(COLUMNS), count), np.int64)
    columns[FILE] = file
    columns[MEMORY] = memory
    columns[OFFSET] = offset
    columns[COUNT] = frames
    columns[LAYOUT] = layout
    columns[PLACE] = place
    columns[WIDTH] = frames if width is None else width
    columns[BEFORE] = before
    columns[REPEATS] = repeats
    return columns
