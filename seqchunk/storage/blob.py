"""Blobs: bytes that are read by position, and have a version that tells a change.

A local file, a member of a tar and an object on a server (see remote.py) are the same to a format.
"""

import io
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import cached_property
from seqchunk.core.fill import changed_file, open_file
from seqchunk.core.twin import has_changed
from seqchunk.errors import Unreadable

# A file this fresh could change again within the same tick of the file system's clock.
FRESH_NS = 20_000_000
FRESH_NS_IN_WHOLE_SECONDS = 2_000_000_000


class Version(NamedTuple):
    """The state of a whole file or object. Reading one whose version has changed is an error."""

    size: int
    stamp: int
    """A file's time of change in ns, or a hash of an object's ETag or time: 0 if it has none."""


class Blob(ABC):
    """A run of bytes, which one thread opens for one job and then closes."""

    name: str
    """The name is shown in messages, so it holds no secret."""
    size: int
    version: Version
    identity: int
    """The key of what is cached about these bytes, or 0 if they could yet change unseen."""
    cheap_gap = 2**13
    """Reading this many bytes in vain costs less than another read."""

    @abstractmethod
    def read(self, position: int, count: int) -> bytes:
        """Returns `count` bytes, or fewer if the blob ends before them."""

    def read_into(self, out: np.ndarray, position: int) -> None:
        """Fills a contiguous array, or raises."""
        data = self.read(position, out.nbytes)
        if len(data) < out.nbytes:
            raise ends_early(len(data), out.nbytes)
        out.reshape(-1).view(np.uint8)[:] = np.frombuffer(data, np.uint8)

    def in_file(self) -> tuple[str, int] | None:
        """Returns the local file that holds the bytes and where they start, if there is one."""
        return None

    def subrange(self, start: int, size: int, name: str | None = None) -> "Blob":
        """Returns a view of some of the bytes. Closing either blob closes both."""
        return _Subrange(self, start, size, name or self.name)

    def file(self) -> "BlobFile":
        """Returns a seekable, unbuffered file object."""
        return BlobFile(self)

    @contextmanager
    def file_for_callbacks(self) -> Iterator["BlobFile"]:
        """Yields a file object for C libraries, which lose exceptions.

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


class _Subrange(Blob):
    def __init__(self, whole: Blob, start: int, size: int, name: str) -> None:
        self._whole = whole
        self._start = start
        self.name = name
        self.version = whole.version
        self.cheap_gap = whole.cheap_gap
        self.size = max(min(size, whole.size - start), 0)
        self.identity = whole.identity and hash_key(whole.identity, start, size)

    def read(self, position: int, count: int) -> bytes:
        count = min(count, self.size - position)
        if count <= 0:
            return b""
        return self._whole.read(self._start + position, count)

    def read_into(self, out: np.ndarray, position: int) -> None:
        if position + out.nbytes > self.size:
            raise ends_early(max(self.size - position, 0), out.nbytes)
        self._whole.read_into(out, self._start + position)

    def in_file(self) -> tuple[str, int] | None:
        if place := self._whole.in_file():
            path, start = place
            return path, start + self._start
        return None

    def close(self) -> None:
        self._whole.close()


class Bytes(Blob):
    """A blob whose bytes are in memory already."""

    def __init__(self, data: bytes | memoryview, name: str, identity: int = 0) -> None:
        self._data = data
        self.name = name
        self.identity = identity
        self.size = len(data)
        self.version = Version(self.size, 0)

    def read(self, position: int, count: int) -> bytes:
        return bytes(self._data[position : position + count])


class LocalFile(Blob):
    """A file of this machine.

    Without a `version` to check, it is opened only once it is read, since a cache may spare that.
    """

    def __init__(self, path: str, version: Version | None = None) -> None:
        if "\0" in path:
            raise Unreadable("its path holds a zero byte, which no file's name can")
        self.name = path
        self._fd = -1
        if version is None:
            self._info = os.stat(path)
            if not stat.S_ISREG(self._info.st_mode):
                raise Unreadable("it is no regular file")
            self.version = Version(self._info.st_size, self._info.st_mtime_ns)
        else:
            self.version = version
            self.descriptor()
        self.size = self.version.size
        self._seen_at = time.time_ns()

    @cached_property
    def identity(self) -> int:
        return identity_of(self.name, self._info, self._seen_at)

    def in_file(self) -> tuple[str, int]:
        return self.name, 0

    def descriptor(self) -> int:
        """Returns the file's descriptor. The blob closes it, and does not mind its position."""
        if self._fd < 0:
            self._fd = open_file(self.name)
            try:
                self._info = os.fstat(self._fd)
                if has_changed(self._info, *self.version):
                    raise changed_file(self.version.size, self._info.st_size)
            except BaseException:
                self.close()
                raise
        return self._fd

    def read(self, position: int, count: int) -> bytes:
        count = min(count, self.size - position)
        data = b""
        while len(data) < count:
            more = os.pread(self.descriptor(), count - len(data), position + len(data))
            if not more:
                raise changed_file(self.size, os.fstat(self._fd).st_size)
            data += more
        return data

    def read_into(self, out: np.ndarray, position: int) -> None:
        read_into(self.descriptor(), out, position)

    def close(self) -> None:
        fd = self._fd
        self._fd = -1
        if fd >= 0:
            os.close(fd)


def read_into(fd: int, out: np.ndarray, position: int) -> None:
    """Fills a contiguous array from an open file, or raises."""
    done = os.preadv(fd, [out], position)  # type: ignore[list-item]
    while done < out.nbytes:
        # One call reads 2 GiB at most, and may read less from a network.
        unfilled = out.reshape(-1).view(np.uint8)[done:].data
        count = os.preadv(fd, [unfilled], position + done)
        if not count:
            raise ends_early(done, out.nbytes)
        done += count


def identity_of(path: str, info: os.stat_result, seen_at: int) -> int:
    """Returns the `Blob.identity` of a file or folder that had this `info` at a time in ns."""
    changed_at = info.st_ctime_ns
    tick = FRESH_NS if changed_at % 10**9 else FRESH_NS_IN_WHOLE_SECONDS
    if abs(seen_at - changed_at) < tick:
        return 0
    return hash_key(path, info.st_ino, info.st_size, info.st_mtime_ns, changed_at)


class BlobFile(io.RawIOBase):
    """A blob as a file object, for libraries that want one."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = (0, self._position, self._blob.size)[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            size = self._blob.size
        data = self._blob.read(self._position, size)
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


class _QuietFile(BlobFile):
    """A file object that keeps its first exception, and from then on seems to have ended."""

    failure: BaseException | None = None

    def read(self, size: int | None = -1) -> bytes:
        if self.failure is None:
            try:
                return super().read(size)
            except BaseException as error:
                self.failure = error
        return b""


def ends_early(available: int, wanted: int) -> Unreadable:
    return Unreadable(f"the file ends after {available} of the {wanted} bytes wanted")
