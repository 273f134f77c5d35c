"""A run of bytes. A file, a member of a tar and an object on a server are the same to a format."""

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.errors import Unreadable


class Version(NamedTuple):
    """Of a whole file or object. Reading one whose version has changed is an error."""

    size: int
    stamp: int
    """A file's time of change in ns, or a hash of an object's ETag or time: 0 if it has none."""


class Blob(ABC):
    """Opened for one job by one thread, and then closed."""

    name: str
    """For messages, so it holds no secret."""
    size: int
    version: Version
    identity: int
    """The key of what is cached about these bytes, or 0 if they could yet change unseen."""
    cheap_gap = 2**13
    """Reading this many bytes in vain costs less than another read."""

    @abstractmethod
    def read(self, position: int, count: int) -> bytes:
        """Gives fewer bytes only at the end."""

    def read_into(self, out: np.ndarray, position: int) -> None:
        """Fills a contiguous array, or raises."""
        data = self.read(position, out.nbytes)
        if len(data) < out.nbytes:
            raise ends_early(len(data), out.nbytes)
        out.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8)

    def descriptor(self) -> int | None:
        """If this is a whole local file. The blob closes it, and does not mind its position."""
        return None

    def in_local_file(self) -> tuple[int, int] | None:
        """The descriptor of the file that holds these bytes, and where they start in it."""
        descriptor = self.descriptor()
        return None if descriptor is None else (descriptor, 0)

    def part(self, start: int, size: int, name: str | None = None) -> "Blob":
        """A view, which is valid until this blob is closed."""
        return Part(self, start, size, name or self.name)

    def file(self) -> "BlobFile":
        """A seekable, unbuffered file object."""
        return BlobFile(self)

    @contextmanager
    def file_for_callbacks(self) -> Iterator["BlobFile"]:
        """For C libraries, which lose exceptions.

        A failed read looks like the file's end to the library, and is raised when the block ends.
        """
        file = _QuietFile(self)
        try:
            yield file
        finally:
            if file.failure:
                raise file.failure

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> "Blob":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Part(Blob):
    def __init__(self, whole: Blob, start: int, size: int, name: str) -> None:
        self._whole, self._start = whole, start
        self.name, self.version, self.cheap_gap = name, whole.version, whole.cheap_gap
        self.size = max(min(size, whole.size - start), 0)
        self.identity = whole.identity and hash_key(whole.identity, start, size)

    def read(self, position: int, count: int) -> bytes:
        count = min(count, self.size - position)
        return self._whole.read(self._start + position, count) if count > 0 else b""

    def read_into(self, out: np.ndarray, position: int) -> None:
        if position + out.nbytes > self.size:
            raise ends_early(max(self.size - position, 0), out.nbytes)
        self._whole.read_into(out, self._start + position)

    def in_local_file(self) -> tuple[int, int] | None:
        found = self._whole.in_local_file()
        return found and (found[0], found[1] + self._start)


class OwningPart(Part):
    """Closes the whole when it is closed."""

    def close(self) -> None:
        self._whole.close()


class Bytes(Blob):
    """Bytes that are in memory already."""

    def __init__(self, data: bytes | memoryview, name: str, identity: int = 0) -> None:
        self._data, self.name, self.identity = data, name, identity
        self.size = len(data)
        self.version = Version(self.size, 0)

    def read(self, position: int, count: int) -> bytes:
        return bytes(self._data[position : position + count])


class BlobFile(io.RawIOBase):
    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._blob.size)[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        data = self._read(self._blob.size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def _read(self, count: int) -> bytes:
        return self._blob.read(self._position, count)


class _QuietFile(BlobFile):
    failure: BaseException | None = None

    def _read(self, count: int) -> bytes:
        if self.failure is None:
            try:
                return super()._read(count)
            except BaseException as error:
                self.failure = error
        return b""


def ends_early(found: int, wanted: int) -> Unreadable:
    return Unreadable(f"the file ends after {found} of the {wanted} bytes wanted")
