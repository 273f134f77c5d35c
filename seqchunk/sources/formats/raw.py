"""Files that hold nothing but numbers of one type, such as tokens."""

import numpy as np

from seqchunk.core.layout import Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Format, Header
from seqchunk.storage.blob import Blob


class Raw(Format):
    def __init__(self, dtype: str) -> None:
        self._layout = Layout(dtype)

    @property
    def cache_key(self) -> str:
        return f"Raw {self._layout.coding}"

    def probe(self, entry: str, blob: Blob) -> Header:
        head = blob.read(0, 12)
        if head.startswith(b"\x93NUMPY") or (head.startswith(b"RIFF") and head[8:] == b"WAVE"):
            raise Unreadable(
                "it has a header, which would be read as numbers: remove `type: raw` and `dtype`"
            )
        frames, rest = divmod(blob.size, self._layout.stored_bytes)
        if rest:
            raise Unreadable(
                f"its {blob.size} bytes are no whole number of {self._layout.dtype}: check `dtype`"
            )
        return Header(frames, self._layout)

    def decode(self, entry: str, blob: Blob, header: Header, start: int, out: np.ndarray) -> None:
        blob.read_into(out, start * self._layout.stored_bytes)
