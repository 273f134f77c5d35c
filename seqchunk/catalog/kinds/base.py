"""What a stream type is. index/registry.py lists them all.

A stream opens in two steps, so that only the sequences that are wanted are ever opened: its type
lists the ids, and after the join it opens some of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqchunk.catalog.streams import Column, Stream
from seqchunk.errors import Problem
from seqchunk.manifests.segments import Segments
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.formats.base import Format
from seqchunk.sources.source import Source

_ROLE_KEYS = ("role", "length", "margin", "same", "different")
FRAME_KEYS = (*_ROLE_KEYS, "hop", "pad_value", "sample_rate", "channel", "tolerance")
"""The keys of any stream of frames."""
TABLE_KEYS = ("field", "id_field")
"""The keys that go to the table's reader."""


@dataclass(frozen=True)
class Contents:
    """What a stream's path lists: for each id a file, or a value such as a label."""

    table: Table
    segments: Segments | None = None
    """Where the sequences are parts of the table's entries."""
    type: str | None = None
    """The stream's type, where the table tells it."""
    of_files: bool = False
    """The path named the files itself, so their ids are parts of their paths."""
    mixed: bool = False
    """The entries are files of all sorts, as in a folder, and a type takes those that it knows."""
    source: Callable[[np.ndarray], Source] | None = None
    """Where the frames lie in the table itself: the source whose item n is row `rows[n]`."""
    wrap: Callable[[Format], Format] = lambda plain: plain
    """Where the files lie in the table itself: the format that reads them from there."""
    slow_to_shuffle: str | None = None


@dataclass(frozen=True)
class TableReader:
    name: str
    """For a message, as in "a manifest"."""
    reads: Callable[[StreamSpec, str], bool]
    """Whether it is the reader for this path of the stream."""
    read: Callable[[StreamSpec], Contents]
    """All of the stream's paths. The stream's type is None if it is yet to be told."""
    keys: tuple[str, ...] = ()
    """Those of `TABLE_KEYS` that it takes."""


@dataclass(frozen=True)
class Opened:
    """A stream, with a row for each sequence that was asked for."""

    part: Stream | Column
    problems: Sequence[Problem] = ()
    beside: Mapping[str, Column] = field(default_factory=dict)
    """More columns that it adds to the batch."""

    def take(self, rows: np.ndarray) -> "Opened":
        beside = {name: column.take(rows) for name, column in self.beside.items()}
        return Opened(self.part.take(rows), self.problems, beside)


@dataclass(frozen=True)
class Listing:
    """A stream whose ids are known, though none of its files has been opened."""

    spec: StreamSpec
    table: Table
    open: Callable[[np.ndarray], Opened]
    """Takes rows of the table: at least one, and in rising order."""
    classes: Sequence[str] = ()
    """Those that it numbers, so that a recipe can number them alike in all splits."""
    recordings: Sequence[str] | None = None
    """Where the sequences are parts of recordings, the id of each row's."""


@dataclass(frozen=True)
class Follower:
    """A stream without ids or lengths of its own, which takes those of the clock stream."""

    spec: StreamSpec
    open: Callable[[list[str], Stream], Opened]
    classes: Sequence[str] = ()


ReadContents = Callable[[], Contents]


@dataclass(frozen=True)
class StreamType:
    name: str
    keys: tuple[str, ...]
    """The stream keys that it takes beside `path` and `type`."""
    list: Callable[[StreamSpec, ReadContents], Listing | Follower]
    """A type that reads its path by itself does not call the second argument."""
    suffixes: tuple[str, ...] = ()
    """The files that it takes from a folder. An entry that ends so tells the type."""
    named_suffixes: tuple[str, ...] = ()
    """Like `suffixes`, but taken from a folder only if it holds none of those."""
    told_by_path: Callable[[StreamSpec], bool] = lambda spec: False
    told_by_entry: Callable[[StreamSpec, str], bool] = lambda spec, entry: False
    """Asked with a table's first entry, in lower case, if no suffix tells the type."""
