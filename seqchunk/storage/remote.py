"""Objects on a server, read by ranges."""

import errno
from collections import deque

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.errors import Unreadable, without_secrets
from seqchunk.storage.blob import Blob, Version, ends_early
from seqchunk.storage.client import client

FIRST_READ, SHORTEST_READ = 2**14, 2**15
# Short enough to arrive within the client's timeout on a slow line.
LONGEST_REQUEST = 2**22
_PIECES_KEPT = 4


class ChangedObject(Unreadable, OSError):
    """Also an OSError, for the readers of tables."""


class RemoteObject(Blob):
    """`read` fetches ahead, since parsers ask for little at a time. `read_into` does not."""

    cheap_gap = 2**17

    def __init__(self, url: str, version: Version | None = None) -> None:
        self._url, self.name = url, without_secrets(url)
        self._pieces: deque[tuple[int, memoryview]] = deque(maxlen=_PIECES_KEPT)
        self._ahead = SHORTEST_READ
        if version is None:
            # A signed URL allows no HEAD request, and the first bytes are wanted anyway.
            data, version = client().get(url, 0, FIRST_READ)
            self._pieces.append((0, data))
        self.version, self.size = version, version.size
        self.identity = version.stamp and hash_key(url, *version)

    def read(self, position: int, count: int) -> bytes:
        parts, stop = [], min(position + count, self.size)
        while position < stop:
            held = self._held(position) or self._fetch_ahead(position, stop)
            parts.append(held[: stop - position])
            position += len(parts[-1])
        return b"".join(parts)

    def read_into(self, out: np.ndarray, position: int) -> None:
        if (stop := position + out.nbytes) > self.size:
            raise ends_early(max(self.size - position, 0), out.nbytes)
        rest = out.reshape(-1).view(np.uint8)
        while len(rest):
            data = self._held(position)[: len(rest)] or self._fetch(position, stop)
            rest[: len(data)] = np.frombuffer(data, np.uint8)
            rest, position = rest[len(data) :], position + len(data)

    def _held(self, position: int) -> memoryview:
        for start, data in self._pieces:
            if start <= position < start + len(data):
                return data[position - start :]
        return memoryview(b"")

    def _fetch_ahead(self, position: int, stop: int) -> memoryview:
        """Requests grow while the reader keeps going forward."""
        start, data = self._pieces[-1] if self._pieces else (0, b"")
        goes_on = len(data) >= SHORTEST_READ and 0 <= position - start - len(data) < SHORTEST_READ
        self._ahead = min(2 * self._ahead, LONGEST_REQUEST) if goes_on else SHORTEST_READ
        # Parsers search backwards from the end.
        start = min(position, max(self.size - SHORTEST_READ, 0))
        self._pieces.append((start, self._fetch(start, max(stop, position + self._ahead))))
        return self._held(position)

    def _fetch(self, start: int, stop: int) -> memoryview:
        data, version = client().get(
            self._url, start, min(stop, start + LONGEST_REQUEST, self.size)
        )
        if version != self.version or not data:
            raise ChangedObject(
                errno.EINVAL,
                "the object has changed since it was opened (the server gives another ETag, time "
                "or size). Open the corpus again once the data is final.",
            )
        return data
