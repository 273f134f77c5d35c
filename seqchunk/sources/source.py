"""What every source offers."""

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import soundfile

from seqchunk.core.extents import NONE, Locations
from seqchunk.core.fill import convert, read_span
from seqchunk.core.layout import Channel, Layout
from seqchunk.errors import DataError, MachineFault, Problem, ProblemKind, Unreadable, kind_of

# What reading can raise, short of a bug; libsndfile's error is a RuntimeError.
READ_ERRORS = (Unreadable, MachineFault, OSError, RuntimeError, ValueError, EOFError, zlib.error)
PLACEHOLDER = Layout("<f4")


class Source(ABC):
    """Numbered items, each a run of frames. A source does not change once it is made."""

    lengths: np.ndarray
    layouts: list[Layout]
    layout_of: np.ndarray
    """For each item, its place in `layouts`."""
    broken: dict[int, str]
    """The items that cannot be read at all, and why. Their length is 0."""
    medium = "file"
    """Where raw frames come from: "memory", "file" or "network"."""
    advice = ""
    """The end of every message about a span that cannot be read."""

    def locations(self, items: np.ndarray) -> Locations:
        """Where these items lie, as far as that is known without reading."""
        return Locations.nowhere(len(items))

    @abstractmethod
    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        """Fills `out` with stored frames of an item whose location has no offset.

        Threads call it at the same time, also for the same span and the same `out`, so it writes
        nothing there but the final values. It raises one of `READ_ERRORS`.
        """

    @abstractmethod
    def where(self, item: int) -> str:
        """The item's place, for a message."""

    def check_unchanged(self, item: int) -> None:  # noqa: B027
        """For an item whose location has no file: raises if it changed since it was opened."""

    def identity(self, item: int) -> int:
        """The key of what is cached about the item's frames, or 0 if they could change unseen."""
        return 0

    def layout(self, item: int) -> Layout:
        return self.layouts[self.layout_of[item]]

    def read(self, item: int, start: int, out: np.ndarray) -> None:
        """Fills `out` with stored frames."""
        found = self.locations(np.array([item]))
        if found.offset[0] == NONE:
            self.decode(item, start, out)
        else:
            read_span(found, self.layout(item).as_bytes, start, out)

    def frames(self, item: int, start: int, count: int) -> np.ndarray:
        """One span, as a batch would hold it."""
        layout, found = self.layout(item), self.locations(np.array([item]))
        out = np.empty((count, *layout.shape), layout.dtype)
        if not count:
            return out
        if found.offset[0] != NONE:
            read_span(found, layout, start, out)
        elif layout.is_final:
            self.decode(item, start, out)
        else:
            stored = layout.empty(count)
            self.decode(item, start, stored)
            convert(layout, stored, out)
        return out

    def with_rate(self, rate: int | Fraction) -> "Source":
        """The same frames, said to have this rate."""
        other = copy.copy(self)
        other.layouts = [replace(layout, rate=rate) for layout in self.layouts]
        return other

    def with_channel(self, channel: Channel) -> "Source":
        """The source of these channels, in which the items that lack them are broken."""
        return self._with_channels(self.layouts, self.layout_of, [channel] * len(self.layouts))

    def with_channel_of_each(self, channels: Sequence[Channel]) -> "Source":
        """Likewise, with a choice for each item. None keeps all of its channels."""
        numbers: dict[tuple[int, Channel], int] = {}
        pairs = zip(self.layout_of.tolist(), channels, strict=True)
        layout_of = np.array([numbers.setdefault(x, len(numbers)) for x in pairs], np.int32)
        layouts = [self.layouts[number] for number, _ in numbers]
        return self._with_channels(layouts, layout_of, [channel for _, channel in numbers])

    def _with_channels(
        self, layouts: list[Layout], layout_of: np.ndarray, channels: list[Channel]
    ) -> "Source":
        other = copy.copy(self)
        other.layouts, other.layout_of, other.broken = [], layout_of, dict(self.broken)
        for number, (layout, channel) in enumerate(zip(layouts, channels, strict=True)):
            wanted = channel if isinstance(channel, tuple) else [channel]
            held = layout.stored_shape[-1] if layout.stored_shape else 1
            if all(each < held for each in wanted if isinstance(each, int)):
                other.layouts.append(replace(layout, channel=channel))
                continue
            other.layouts.append(layout)
            why = f"channel is {channel}, but it has {held} (they count from 0)"
            for item in np.flatnonzero(layout_of == number).tolist():
                other.broken.setdefault(item, why)
            other.lengths = np.where(layout_of == number, 0, other.lengths)
        return other


def read_frames(
    source: Source, item: int, start: int, count: int, id: str, stream: str
) -> np.ndarray:
    """One span, or a `DataError` that says whose it is."""
    try:
        if item in source.broken:
            raise Unreadable(source.broken[item])
        return source.frames(item, start, count)
    except READ_ERRORS as error:
        span = f"frames {start} to {start + count}"
        text = f"id {id!r}, stream {stream!r}, {source.where(item)}, {span}: {reason(error)}"
        kind = kind_of(error)
        if source.advice and kind is not ProblemKind.MACHINE:
            text = f"{text.rstrip('.')}. {source.advice}"
        raise DataError.of(Problem(kind, text, id, stream)) from error


def numbered(each: Iterable[Layout]) -> tuple[list[Layout], np.ndarray]:
    """A source's `layouts` and `layout_of`, from the layout of each item."""
    numbers: dict[Layout, int] = {}
    layout_of = np.array([numbers.setdefault(x, len(numbers)) for x in each], np.int32)
    return list(numbers), layout_of


def reason(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return (
            "there is no such file (a relative path in a table starts from the working "
            "directory, or from the stream's root)"
        )
    if isinstance(error, soundfile.LibsndfileError):
        return f"it is damaged or truncated (libsndfile: {error.error_string.rstrip('.')})"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
