"""The items of several sources, numbered end to end."""

from collections.abc import Sequence

import numpy as np

from seqchunk.core.extents import NO_FILES, NONE, FileTable, Locations
from seqchunk.sources.source import Source, numbered


class Concatenated(Source):
    """Item k of source n is item `first_item[n] + k`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = list(sources)
        self.first_item = np.cumsum([0, *(len(source.lengths) for source in sources)])
        self.lengths = np.concatenate([source.lengths for source in sources])
        self.layouts, numbers = numbered(x for source in sources for x in source.layouts)
        own = np.split(numbers, np.cumsum([len(source.layouts) for source in sources])[:-1])
        self.layout_of = np.concatenate([own[n][x.layout_of] for n, x in enumerate(sources)])
        self.broken = {
            int(self.first_item[number]) + item: why
            for number, source in enumerate(sources)
            for item, why in source.broken.items()
        }
        self.advice = next((source.advice for source in sources if source.advice), "")
        media = {source.medium for source in sources}
        self.medium = next(each for each in ("network", "file", "memory") if each in media)

    def locations(self, items: np.ndarray) -> Locations:
        owner = self.first_item.searchsorted(items, "right") - 1
        file, memory, offset = np.full((3, len(items)), NONE)
        tables: list[FileTable] = []
        memories: list[np.ndarray] = []
        for number in np.unique(owner).tolist():
            rows = np.flatnonzero(owner == number)
            found = self._sources[number].locations(items[rows] - self.first_item[number])
            offset[rows] = found.offset
            memory[rows] = np.where(found.memory == NONE, NONE, found.memory + len(memories))
            memories += found.memories
            # A source's table may hold a million files, so only those in use are copied.
            in_file = found.file != NONE
            used, place = np.unique(found.file[in_file], return_inverse=True)
            file[rows[in_file]] = place + sum(len(table.sizes) for table in tables)
            tables.append(_some_files(found.files, used))
        return Locations(file, memory, offset, _end_to_end(tables), memories)

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        source, own = self._owner(item)
        source.decode(own, start, out)

    def where(self, item: int) -> str:
        source, own = self._owner(item)
        return source.where(own)

    def check_unchanged(self, item: int) -> None:
        source, own = self._owner(item)
        source.check_unchanged(own)

    def identity(self, item: int) -> int:
        source, own = self._owner(item)
        return source.identity(own)

    def _owner(self, item: int) -> tuple[Source, int]:
        number = int(self.first_item.searchsorted(item, "right")) - 1
        return self._sources[number], int(item - self.first_item[number])


def _some_files(table: FileTable, files: np.ndarray) -> FileTable:
    starts = table.edges[files]
    counts = table.edges[files + 1] - starts
    edges = np.append(0, np.cumsum(counts))
    paths = table.paths[np.arange(edges[-1]) + np.repeat(starts - edges[:-1], counts)]
    return FileTable(paths, edges, table.sizes[files], table.times[files])


def _end_to_end(tables: list[FileTable]) -> FileTable:
    if not tables:
        return NO_FILES
    return FileTable(
        np.concatenate([table.paths for table in tables]),
        np.cumsum(np.concatenate([[0], *(np.diff(table.edges) for table in tables)])),
        np.concatenate([table.sizes for table in tables]),
        np.concatenate([table.times for table in tables]),
    )
