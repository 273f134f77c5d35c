"""Files of this machine."""

import os
import stat
import time

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import cached_property
from seqchunk.core.fill import changed_file, open_file
from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob, Version, ends_early

# A file this fresh could change again within the same tick of the file system's clock.
FRESH_NS, FRESH_NS_IN_WHOLE_SECONDS = 20_000_000, 2_000_000_000


class LocalFile(Blob):
    """Without a `version` to check, it is opened only once it is read: a cache may spare that."""

    def __init__(self, path: str, version: Version | None = None) -> None:
        if "\0" in path:
            raise Unreadable("its path holds a zero byte, which no file's name can")
        self.name, self._fd = path, -1
        if version is None:
            self._info = os.stat(path)
            if not stat.S_ISREG(self._info.st_mode):
                raise Unreadable("it is no regular file")
            self.version = Version(self._info.st_size, self._info.st_mtime_ns)
        else:
            self.version = version
            self.descriptor()
        self.size, self._seen = self.version.size, time.time_ns()

    @cached_property
    def identity(self) -> int:
        return identity_of(self.name, self._info, self._seen)

    def descriptor(self) -> int:
        if self._fd < 0:
            self._fd = open_file(self.name)
            try:
                self._info = os.fstat(self._fd)
                if (self._info.st_size, self._info.st_mtime_ns) != self.version:
                    raise changed_file(self.version.size, self._info.st_size)
            except BaseException:
                self.close()
                raise
        return self._fd

    def read(self, position: int, count: int) -> bytes:
        count = min(count, self.size - position)
        data = b""
        while len(data) < count:
            if not (more := os.pread(self.descriptor(), count - len(data), position + len(data))):
                raise changed_file(self.size, os.fstat(self._fd).st_size)
            data += more
        return data

    def read_into(self, out: np.ndarray, position: int) -> None:
        read_into(self.descriptor(), out, position)

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)


def read_into(fd: int, out: np.ndarray, position: int) -> None:
    done = os.preadv(fd, [out], position)  # type: ignore[list-item]
    while done < out.nbytes:
        # One call reads 2 GiB at most, and may read less from a network.
        rest = out.reshape(-1).view(np.uint8)[done:].data
        if not (more := os.preadv(fd, [rest], position + done)):
            raise ends_early(done, out.nbytes)
        done += more


def identity_of(path: str, info: os.stat_result, seen: int) -> int:
    """Of a file or folder that had this `info` at the time `seen`. See `Blob.identity`."""
    changed = info.st_ctime_ns
    tick = FRESH_NS if changed % 10**9 else FRESH_NS_IN_WHOLE_SECONDS
    if abs(seen - changed) < tick:
        return 0
    return hash_key(path, info.st_ino, info.st_size, info.st_mtime_ns, changed)
