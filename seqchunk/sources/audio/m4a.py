"""Small M4A files, which FFmpeg decodes without coming back to Python for each packet.

PyAV gives up the GIL four times for a packet, so two threads that decode by packets are slower than
one. A filter graph that reads the file itself gives the same samples, many packets at a time.
"""

import gc
import os
from contextlib import suppress

from seqchunk.errors import Unreadable, import_extra
from seqchunk.sources.audio.decoder import Pieces
from seqchunk.sources.audio.ffmpeg import PIECE, Ffmpeg, floats
from seqchunk.sources.formats.base import Header
from seqchunk.storage.blob import Blob

# The graph reads a copy of the whole file.
MOST_BYTES = 2**23


class SmallM4a(Ffmpeg):
    def takes(self, codec: str) -> bool:
        return codec == "aac"  # a graph would not verify the checksums that others have

    def probe(self, blob: Blob, fast: bool) -> Header | None:
        is_small_mp4 = blob.size <= MOST_BYTES and blob.read(4, 4) == b"ftyp"
        return super().probe(blob, fast) if is_small_mp4 else None

    def pieces(self, blob: Blob, header: Header) -> Pieces:
        done = 0
        if hasattr(os, "memfd_create"):  # only Linux can give memory a file's name
            data, av = blob.read(0, blob.size), import_extra("av", "ffmpeg")
            with suppress(av.FFmpegError, OSError, Unreadable):
                for piece in _from_a_graph(data, header):
                    yield piece
                    done += len(piece)
        # Decoding by packets finds out exactly where damage starts, and names it.
        for piece in super().pieces(blob, header):
            yield piece[done:]
            done = max(done - len(piece), 0)


def _from_a_graph(data: bytes, header: Header) -> Pieces:
    """Ends with an error, also at the end of the audio."""
    graph = import_extra("av", "ffmpeg").filter.Graph()
    graph.threads = 1
    try:
        with open(os.memfd_create("audio"), "wb") as file:
            file.write(data)
            file.flush()
            # With the format named, nothing in the file can make FFmpeg open another.
            options = {"format_name": "mov", "streams": "a:0", "dec_threads": "1"}
            graph.link_nodes(
                graph.add("amovie", filename=f"/proc/self/fd/{file.fileno()}", **options),
                graph.add("asetnsamples", nb_out_samples=str(PIECE), pad="0"),
                sink := graph.add("abuffersink"),
            ).configure()
        while True:
            yield floats(sink.pull(), header.layout)
    finally:
        # A graph has no `close`, and it and its filters refer to each other. Unless it forgets
        # them, it keeps a descriptor and the copy until the garbage collector happens to run.
        for held in gc.get_referents(graph):
            if isinstance(held, dict):
                held.clear()
