"""Has the core decode one span of a blob, and fetches the bytes that it asks for."""

from dataclasses import replace

import numpy as np

from seqchunk.core import decodes
from seqchunk.core.decodes import Decodes
from seqchunk.core.extents import DAMAGED, DONE, MISSING, NO_FILES, NONE, FileTable
from seqchunk.core.fill import Executable
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob, ends_early

_FEWEST_BYTES_FETCHED = 2**12


class DamagedFlac(Unreadable):
    """The core has found damage in the packets that a span needs."""


def table_for(blob: Blob, header: Header, start: int, count: int) -> Decodes:
    """Returns the decodes, without a codec so far, of a span of the audio that fills a blob."""
    starts = np.arange(start, start + count, decodes.MOST_FRAMES)
    columns = decodes.new_columns(
        start=starts,
        count=np.minimum(start + count - starts, decodes.MOST_FRAMES),
        size=blob.size,
        length=header.frames,
        rate=int(header.layout.rate or 0),
    )
    columns[decodes.PLACE] = (starts - start) * header.layout.stored_bytes
    files = NO_FILES
    if place := blob.in_file():
        path, offset = place
        columns[decodes.FILE] = 0
        columns[decodes.OFFSET] = offset
        size, stamp = blob.version
        files = FileTable.of([path], [size], [stamp])
    return Decodes(columns, np.arange(len(starts)), [header.layout], files)


def decode_in_core(blob: Blob, table: Decodes, out: np.ndarray) -> bool:
    """Fills `out` from a table of `table_for`, or returns False if that is left to Python."""
    if NONE in table.columns[decodes.CODEC].tolist():
        return False
    for span in range(len(table)):
        done = _execute(blob, table, span, out)
        status = done.status[span]
        if status == DAMAGED:
            raise DamagedFlac(
                f"it is damaged from frame {done.details[span, 0]} on: FLAC frames are "
                "corrupt, lost or repeated there, or their rate changes. Copy or write it again."
            )
        # If the file has changed or cannot be read, Python's own read will say so.
        if status != DONE:
            return False
    return True


def _execute(blob: Blob, table: Decodes, span: int, out: np.ndarray) -> Decodes:
    """Executes one span, with more pieces of the blob until none is missing."""
    pieces = list(table.memories)
    piece_starts = list(table.memory_starts)
    while True:
        Executable(table).execute(span, span + 1, out)
        if table.status[span] != MISSING:
            return table
        start, stop = table.details[span].tolist()
        # Each try starts from scratch, so many small pieces would take quadratic time.
        count = max(stop - start, _FEWEST_BYTES_FETCHED, sum(map(len, pieces)) // 2)
        data = blob.read(start, count)
        if len(data) < stop - start:
            raise ends_early(len(data), stop - start)
        pieces.append(np.frombuffer(data, np.uint8))
        piece_starts.append(start)
        table = replace(table, memories=pieces, memory_starts=piece_starts)
