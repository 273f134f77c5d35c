"""Gives the arrays of a source in another type of number."""

from dataclasses import replace

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core.extents import NONE, Locations
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.sources.formats.numbers import converted
from seqchunk.sources.source import Origin, Source


class Converted(Source):
    """The items of `inner` as `dtype`. Those that have this type already are read as before."""

    def __init__(self, inner: Source, dtype: np.dtype) -> None:
        self.inner = inner
        self.dtype = dtype
        self.lengths = inner.lengths
        self.broken = inner.broken
        self.medium = inner.medium
        self.trusts_lengths = inner.trusts_lengths
        self.advice = inner.advice
        self.recordings = inner.recordings
        self.layout_of = inner.layout_of
        self.layouts = [self._converted_layout(layout) for layout in inner.layouts]

    def _converted_layout(self, layout: Layout) -> Layout:
        if layout.dtype == self.dtype:
            return layout
        access = SEEK if layout.access == RAW else layout.access
        return Layout(self.dtype.str, layout.shape, layout.rate, access)

    def locations(self, items: np.ndarray) -> Locations:
        inner = self.inner.locations(items)
        by_layout = np.array([layout.dtype != self.dtype for layout in self.inner.layouts])
        is_converted = by_layout[self.layout_of[items]]
        return replace(inner, offset=np.where(is_converted, NONE, inner.offset))

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        if self.inner.layout(item).dtype == self.dtype:
            self.inner.decode(item, start, out)
        else:
            out[...] = converted(self.inner.frames(item, start, len(out)), self.dtype)

    def where(self, item: int) -> str:
        return self.inner.where(item)

    def origins(self, items: np.ndarray) -> list[Origin]:
        return self.inner.origins(items)

    def identity(self, item: int) -> int:
        identity = self.inner.identity(item)
        return identity and hash_key(identity, self.inner.layout(item), self.dtype.name)

    def check_unchanged(self, item: int) -> None:
        self.inner.check_unchanged(item)
