"""What a file format must tell: where its frames are, or else how to decode them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from seqchunk.core.decodes import Decodes
from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob


class Header(NamedTuple):
    """What a format learns from probing a file. Indexes and the cache folder store it."""

    frames: int
    layout: Layout
    offset: int = 0
    """The byte of the blob at which the frames start."""
    decoder: int = 0
    """The number of the decoder that reads the file, or another of the format's choosing."""


class PlainHeaders(NamedTuple):
    """The headers of some files, as columns with a row for each."""

    frames: np.ndarray
    offsets: np.ndarray
    layout_of: np.ndarray
    """A place in `layouts`, or NONE for a file that is left to `Format.probe`."""
    layouts: list[Layout]
    decoder: int


class Format(ABC):
    """A way in which files hold frames.

    An entry is what a manifest says of a file: its path, and perhaps a place inside it.

    A new format defines `probe`. If the `Layout` that it gives is raw, the core reads the frames,
    and otherwise `decode` does. Recipes reach it through a `Kind` with `make_format`, such as `NPY`
    in catalog/kinds/files.py.
    """

    plain_suffixes: tuple[str, ...] = ()
    """Local files whose names end so, in any case, are offered to `probe_plain` first."""
    decodes_quickly = False
    """Whether `decode` costs little more than reading the bytes."""

    @property
    def cache_key(self) -> str:
        """Names what a header depends on besides the bytes: the format, its keys and library."""
        return type(self).__name__

    def file_of(self, entry: str) -> str:
        """Returns the path in an entry."""
        return entry

    @abstractmethod
    def probe(self, entry: str, blob: Blob) -> Header:
        """Returns the header of a file, or raises `Unreadable`."""

    def probe_plain(self, files: Sequence[str], places: np.ndarray) -> PlainHeaders:
        """Returns what `probe` would for plain files, given the `PLACE` of each (core/probes.py).

        It may stop early, after one file at least.
        """
        raise NotImplementedError

    def misfits(self, entries: Sequence[str], decoders: np.ndarray) -> Iterable[tuple[int, str]]:
        """Gives the place of each file that cannot stand in one stream with the rest, and why."""
        return ()

    def plan_decodes(self, table: Decodes, decoders: np.ndarray) -> None:  # noqa: B027
        """Gives a codec to those spans that the core can decode, and touches no file.

        The table's layouts, and `decoders` for each span, are those of the files' headers.
        """

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        """Fills `out` with the frames from `start` on, where the layout's access is not raw."""
        raise NotImplementedError


class Raw(Format):
    """Files that hold nothing but frames of one type and shape, after `offset` bytes."""

    def __init__(self, dtype: str, offset: int = 0, shape: tuple[int, ...] = ()) -> None:
        self._layout = Layout(dtype, shape)
        self._offset = offset

    @property
    def cache_key(self) -> str:
        key = f"Raw {self._layout.coding}"
        if self._offset or self._layout.stored_shape:
            key += f" {self._offset} {self._layout.stored_shape}"
        return key

    def probe(self, entry: str, blob: Blob) -> Header:
        layout = self._layout
        head = b"" if self._offset else blob.read(0, 12)
        is_wav = head.startswith(b"RIFF") and head[8:] == b"WAVE"
        if is_wav or head.startswith(b"\x93NUMPY"):
            raise Unreadable(
                "it has a header, which would be read as numbers: remove `type: raw` and `dtype`"
            )
        size = blob.size - self._offset
        if size < 0:
            raise Unreadable(f"it has {blob.size} bytes, but `offset` passes over {self._offset}")
        frames, spare_bytes = divmod(size, layout.stored_bytes)
        if spare_bytes:
            after = f" after the first {self._offset}" if self._offset else ""
            of_shape = f" frames of shape {layout.stored_shape}" if layout.stored_shape else ""
            raise Unreadable(
                f"its {size} bytes{after} are no whole number of {layout.dtype}{of_shape}: check "
                "`dtype`, `offset` and `shape`"
            )
        return Header(frames, layout, self._offset)


def read_by_column(blob: Blob, position: int, rows: int, start: int, out: np.ndarray) -> None:
    """Fills `out[column]` with the rows from `start` on, of a matrix that is stored by column."""
    columns, count = out.shape
    unwanted_bytes = (rows - count) * out.itemsize
    if count == rows:
        blob.read_into(out, position)
    elif unwanted_bytes <= blob.cheap_gap:
        matrix = np.empty((columns, rows), out.dtype)
        blob.read_into(matrix, position)
        out[...] = matrix[:, start : start + count]
    else:
        for number, column in enumerate(out):
            blob.read_into(column, position + (number * rows + start) * out.itemsize)


def check_size(end: int, size: int) -> None:
    """Refuses a file of `size` bytes whose header claims data up to byte `end`."""
    if end > size:
        raise truncated(f"its header claims data up to byte {end}, but the file has {size} bytes")


def truncated(detail: str) -> Unreadable:
    return Unreadable(f"it is truncated: {detail}. Copy or write it again.")


def split_shape(shape: tuple[int, ...], time_axis: int) -> tuple[int, tuple[int, ...]]:
    """Returns the number of the time axis, counted from 0, and the shape of one frame."""
    if not -len(shape) <= time_axis < len(shape):
        raise Unreadable(f"time_axis is {time_axis}, but its shape is {shape}")
    axis = time_axis % len(shape)
    return axis, shape[:axis] + shape[axis + 1 :]
