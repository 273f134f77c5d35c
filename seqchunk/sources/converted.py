"""Gives the arrays of a source in another type of number."""

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.sources.formats.numbers import converted
from seqchunk.sources.source import Source, Wrapper


class Converted(Wrapper):
    """The items of `inner` as `dtype`. Those that have this type already are read as before."""

    def __init__(self, inner: Source, dtype: np.dtype) -> None:
        super().__init__(inner)
        self.dtype = dtype
        self.lengths = inner.lengths
        self.layouts = [self._converted_layout(layout) for layout in inner.layouts]

    def _converted_layout(self, layout: Layout) -> Layout:
        if layout.dtype == self.dtype:
            return layout
        access = SEEK if layout.access == RAW else layout.access
        return Layout(self.dtype.str, layout.shape, layout.rate, access)

    def _changes_layout(self) -> np.ndarray:
        return np.array([layout.dtype != self.dtype for layout in self.inner.layouts])

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        if self.inner.layout(item).dtype == self.dtype:
            self.inner.decode(item, start, out)
        else:
            out[...] = converted(self.inner.frames(item, start, len(out)), self.dtype)

    def identity(self, item: int) -> int:
        identity = self.inner.identity(item)
        return identity and hash_key(identity, self.inner.layout(item), self.dtype.name)
