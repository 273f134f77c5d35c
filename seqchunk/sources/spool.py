"""Long recordings that can only be decoded from their start, decoded once into a temporary file."""

import logging
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from seqchunk.sources.formats import Header, read_into

SHORTEST = 2**20
MAX_BYTES = 2**34
logger = logging.getLogger("seqchunk")


class Spool:
    """The file has no name, so it goes with the process, however that ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._positions: dict[str, int] = {}
        self._room, self._warned = 0, False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Spool, ()

    def read(
        self,
        entry: str,
        header: Header,
        decode: Callable[[], Iterator[np.ndarray]],
        start: int,
        out: np.ndarray,
    ) -> bool:
        """Fills `out`, unless the recording is not worth spooling or there is no room for it."""
        if header.frames < SHORTEST or len(out) == header.frames:
            return False
        if entry not in self._positions:
            with self._lock:
                if entry not in self._positions:
                    self._add(entry, header.frames * header.layout.stored_bytes, decode)
        if self._file is None or entry not in self._positions:
            return False
        position = self._positions[entry] + start * header.layout.stored_bytes
        read_into(self._file.fileno(), out, position)
        return True

    def _add(self, entry: str, size: int, decode: Callable[[], Iterator[np.ndarray]]) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._room = MAX_BYTES
        if size > min(self._room, shutil.disk_usage(tempfile.gettempdir()).free // 4):
            if not self._warned:
                logger.warning(
                    "%s cannot be sought in, and no room is left to keep it decoded, so each read "
                    "decodes it from its start. `seqchunk pack` makes such data fast.",
                    entry,
                )
            self._warned = True
            return
        position = self._file.tell()
        self._room -= size
        self._file.writelines(piece.data for piece in decode())
        self._file.flush()
        if self._file.tell() == position + size:
            self._positions[entry] = position
