"""What every source offers."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import soundfile

from seqchunk.sources.descriptors import OpenFiles
from seqchunk.sources.layout import Channel, Layout, Unreadable

# What reading can raise when the fault lies with the data; libsndfile's error is a RuntimeError.
READ_ERRORS = (Unreadable, OSError, RuntimeError, ValueError, EOFError, zlib.error)
PLACEHOLDER = Layout("<f4")


class Source(ABC):
    """Numbered items, each a run of frames."""

    lengths: np.ndarray
    layouts: list[Layout]
    layout_of: np.ndarray
    """For each item, its place in `layouts`."""
    broken: dict[int, str]
    """The items that cannot be read at all, and why. Their length is 0."""

    @abstractmethod
    def read(self, item: int, start: int, out: np.ndarray) -> None:
        """Fills `out` with stored frames, or raises one of `READ_ERRORS`."""

    @abstractmethod
    def where(self, item: int) -> str:
        """The item's place, for a message."""

    def read_rows(
        self,
        items: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        out: np.ndarray,
        files: OpenFiles,
    ) -> None:
        """Fills the start of each row of `out`."""
        spans = zip(items.tolist(), starts.tolist(), counts.tolist(), out, strict=True)
        for item, start, count, row in spans:
            self.read(item, start, row[:count])

    def check_unchanged(self, item: int) -> None:  # noqa: B027
        """Raises if frames that were read earlier may be out of date."""

    def layout(self, item: int) -> Layout:
        return self.layouts[self.layout_of[item]]

    def frames(self, item: int, start: int, count: int) -> np.ndarray:
        """One span, as a batch would hold it."""
        layout = self.layout(item)
        stored = layout.empty(count)
        if count:
            self.read(item, start, stored)
        if layout.is_final:
            return stored
        out = np.empty((count, *layout.shape), layout.dtype)
        layout.convert(stored, out)
        return out

    def set_layouts(self, each: Iterable[Layout]) -> None:
        numbers: dict[Layout, int] = {}
        self.layout_of = np.array([numbers.setdefault(x, len(numbers)) for x in each], np.int32)
        self.layouts = list(numbers)

    def pick_channels(self, channel: Channel) -> None:
        wanted = channel if isinstance(channel, tuple) else [channel]
        highest = max(number if isinstance(number, int) else 0 for number in wanted)
        for number, layout in enumerate(self.layouts):
            channels = layout.stored_shape[-1] if layout.stored_shape else 1
            if highest < channels:
                self.layouts[number] = replace(layout, channel=channel)
                continue
            why = f"channel is {channel}, but it has {channels} (they count from 0)"
            for item in np.flatnonzero(self.layout_of == number).tolist():
                self.broken.setdefault(item, why)
                self.lengths[item] = 0


def reason(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError):
        return (
            "there is no such file (a relative path in a table starts from the working "
            "directory, or from the stream's root)"
        )
    if isinstance(error, soundfile.LibsndfileError):
        return f"it is damaged or truncated (libsndfile: {error.error_string.rstrip('.')})"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
