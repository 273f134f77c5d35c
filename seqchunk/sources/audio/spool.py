"""Long recordings that can only be decoded from their start, decoded once into a temporary file."""

import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from contextlib import closing

import numpy as np

from seqchunk.errors import MachineFault, ProblemKind, Unreadable, kind_of
from seqchunk.sources.audio.decoder import Pieces
from seqchunk.sources.formats.base import Header
from seqchunk.sources.source import READ_ERRORS
from seqchunk.storage.local import read_into

SHORTEST = 2**20
MAX_BYTES = 2**34
logger = logging.getLogger("seqchunk")


class _File:
    """It has no name, so it goes with its last reader or the process, however that ends."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor, self.size = file.fileno(), 0


class _Recording:
    def __init__(self, file: _File, size: int) -> None:
        self.file, self.position = file, file.size
        file.size += size
        self.lock = threading.Lock()
        self.frames: int | None = None
        """How many were stored, once that was tried."""


class Spool:
    """Only ever a short cut: what it cannot store or give back, the caller decodes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: _File | None = None
        self._recordings: dict[Hashable, _Recording] = {}
        self._warned = False

    def read(
        self, key: Hashable, header: Header, pieces: Pieces, start: int, out: np.ndarray
    ) -> bool:
        """Fills `out` and gives True, if the recording is worth keeping and there is room."""
        if header.frames < SHORTEST or len(out) == header.frames:
            return False
        frame_bytes = header.layout.stored_bytes
        if not (recording := self._reserve(key, header.frames * frame_bytes)):
            return False
        with recording.lock:
            if recording.frames is None:
                recording.frames = self._store(recording, header, pieces)
        if start + len(out) > recording.frames:
            return False
        try:
            read_into(recording.file.descriptor, out, recording.position + start * frame_bytes)
        except (OSError, Unreadable) as error:
            raise MachineFault(
                f"a temporary file in {tempfile.gettempdir()} could not be read back ({error})"
            ) from error
        return True

    def _reserve(self, key: Hashable, size: int) -> _Recording | None:
        """A full spool starts afresh, which suits a reader that takes one file after another."""
        with self._lock:
            if key in self._recordings:
                return self._recordings[key]
            try:
                used = self._file.size if self._file else 0
                room = min(MAX_BYTES, (shutil.disk_usage(tempfile.gettempdir()).free + used) // 4)
                if used + size > room:
                    self._warn("it is too small for them all")
                    if size > room:
                        return None
                    self._file, self._recordings = None, {}
                self._file = self._file or _File()
            except OSError as error:
                self._warn(error.strerror)
                return None
            return self._recordings.setdefault(key, _Recording(self._file, size))

    def _store(self, recording: _Recording, header: Header, pieces: Pieces) -> int:
        done = 0
        try:
            with closing(pieces):
                for piece in pieces:
                    piece = np.ascontiguousarray(piece[: header.frames - done])
                    position = recording.position + done * header.layout.stored_bytes
                    if not self._write(recording.file, piece, position):
                        break
                    if (done := done + len(piece)) == header.frames:
                        break
        except READ_ERRORS as error:
            # What lies before damage is good. Whoever asks for more meets the error again.
            if kind_of(error) is ProblemKind.MACHINE:
                raise
        return done

    def _write(self, file: _File, piece: np.ndarray, position: int) -> bool:
        try:
            if os.pwrite(file.descriptor, piece.data, position) == piece.nbytes:
                return True
            self._warn("it is full")
        except OSError as error:
            self._warn(error.strerror)
        return False

    def _warn(self, why: str | None) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "Recordings that can only be decoded from their start are kept decoded in the "
                "temporary folder, but not all can be (%s), so shuffled reads decode them again. "
                "Set TMPDIR to a larger folder, or use `seek: fast` or `seqchunk pack`.",
                why,
            )
