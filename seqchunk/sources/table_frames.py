"""The source of sequences that were read out of tables, and lie end to end in one array."""

from collections.abc import Sequence

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import NONE, Locations
from seqchunk.core.layout import Layout
from seqchunk.sources.source import Origin, Source


class TableFrames(Source):
    """Items in memory, which the core reads without any Python for each.

    Args:
        values: The numbers of all items, end to end.
        lengths: The frames of each item.
        layouts: The distinct layouts, all with the type of `values`.
        layout_of: For each item, its place in `layouts`.
        places: Each item's table, and the line or row at which it starts there.
        files: Each item's `Origin.file`.
        key: Stands for the tables' bytes and the way that they were read, or is 0 if it cannot.
    """

    medium = "memory"

    def __init__(
        self,
        values: np.ndarray,
        lengths: np.ndarray,
        layouts: list[Layout],
        layout_of: np.ndarray,
        places: Sequence[str],
        files: Sequence[str],
        key: int,
    ) -> None:
        self.lengths = lengths
        self.layouts = layouts
        self.layout_of = layout_of
        self.broken = {}
        self._values = np.ascontiguousarray(values).reshape(-1)
        sizes = lengths * np.array([layout.stored_bytes for layout in layouts])[layout_of]
        self._offsets = sizes.cumsum() - sizes
        self._places = places
        self._files = files
        self._key = key

    def locations(self, items: np.ndarray) -> Locations:
        no_file = np.full(len(items), NONE)
        memory = np.zeros(len(items), np.int64)
        return Locations(no_file, memory, self._offsets[items], memories=[self._values])

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        first_byte = self._offsets[item] + start * self.layout(item).stored_bytes
        first = first_byte // self._values.itemsize
        out[...] = self._values[first : first + out.size].reshape(out.shape)

    def where(self, item: int) -> str:
        return self._places[item]

    def identity(self, item: int) -> int:
        return self._key and hash_key(self._key, self._files[item])

    def origins(self, items: np.ndarray) -> list[Origin]:
        return [Origin(self._files[item]) for item in items.tolist()]
