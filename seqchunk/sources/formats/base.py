"""What a file format must tell: where its frames are, or else how to decode them."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob


class Header(NamedTuple):
    frames: int
    layout: Layout
    offset: int = 0
    """Where the frames start in the blob."""
    decoder: int = 0
    """Which of the format's decoders reads it, if it has several."""


class Format(ABC):
    @property
    def cache_key(self) -> str:
        """Whatever a header depends on besides the bytes: the format, its keys and its library."""
        return type(self).__name__

    def file_of(self, entry: str) -> str:
        """The path in a table's entry."""
        return entry

    @abstractmethod
    def probe(self, entry: str, blob: Blob) -> Header: ...

    @abstractmethod
    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        """Fills `out` from a file whose frames are not raw."""


def read_columns(blob: Blob, position: int, rows: int, start: int, out: np.ndarray) -> None:
    """Fills `out[column]` with rows from `start` on, of a matrix that is stored by column."""
    if out.shape[1] == rows:
        return blob.read_into(out, position)
    columns, count = out.shape
    if (rows - count) * out.itemsize <= blob.cheap_gap:
        blob.read_into(matrix := np.empty((columns, rows), out.dtype), position)
        out[...] = matrix[:, start : start + count]
        return
    for number, column in enumerate(out):
        blob.read_into(column, position + (number * rows + start) * out.itemsize)


def check_size(end: int, size: int) -> None:
    if end > size:
        raise Unreadable(
            f"it is truncated: its header claims data up to byte {end}, but the file has {size} "
            "bytes. Copy or write it again."
        )
