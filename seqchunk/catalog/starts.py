# TEMPORARY: call alignment.share_starts with the streams.
from dataclasses import replace

from seqchunk.catalog import alignment
from seqchunk.catalog.kinds.base import Opened
from seqchunk.catalog.streams import Stream


def share_starts(opened: dict[str, Opened]) -> dict[str, Opened]:
    streams = {name: x.part for name, x in opened.items() if isinstance(x.part, Stream)}
    moved = alignment.share_starts(streams)
    return opened | {name: replace(opened[name], content=stream) for name, stream in moved.items()}
