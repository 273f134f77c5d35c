"""The cache policy: what stays in memory from epoch to epoch.

Large raw chunks are read straight into the batch, so keeping them would gain nothing. Frames that
must be decoded or fetched are kept, and then raw ones whose chunks are too tiny for a system call
each. What does not fit passes through a buffer for each window of batches (see windows.py).
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from seqchunk.batch.assembly import Assembler
from seqchunk.batch.spans import stored_bytes
from seqchunk.catalog.streams import Stream
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.plan.rows import Batches
from seqchunk.sources.source import Source

TINY_CHUNK_BYTES = 2**13
# Two windows are held while one gives way to the next, and pools vary in size.
WINDOWS_HELD = 2.5
# With more blocks than this for each row, next to nothing is shared.
MOSTLY_ALONE = 0.9
# Past this many items, the tables of what is kept would cost more than keeping could gain.
MOST_ITEMS, ITEMS_SAMPLED = 2**22, 2**14


@dataclass(frozen=True)
class Demand:
    """How an epoch reads."""

    read_all: bool
    """Whether this rank uses most frames of the sequences."""
    widest: dict[str, int]
    """Each stream's longest chunk."""
    window_bytes: int
    """What the shared blocks of one window would take up, if nothing were kept."""

    @staticmethod
    def of(assembler: Assembler, batches: Batches, read_all: bool) -> "Demand":
        """Judged by the first pools of these batches."""
        first_pools = batches.steps(0, [*between_pools(batches), len(batches)][0])
        widest, window_bytes = {}, 0
        for name, spans in assembler.locate(first_pools).items():
            source, widest[name] = assembler.source(name), int(spans.width.max())
            if any(
                is_costly(source, x) or _is_tiny(source, x, widest[name]) for x in source.layouts
            ):
                blocks, _ = spans.blocks(0)
                if len(blocks) <= MOSTLY_ALONE * len(spans):
                    window_bytes += int((blocks.count * stored_bytes(source, blocks.item)).sum())
        return Demand(read_all, widest, window_bytes)


def between_pools(batches: Batches) -> list[int]:
    """The steps before which all pools that have begun are used up."""
    pools, step = batches.rows.pool[batches.edges[:-1]], np.arange(len(batches))
    _, pool = np.unique(pools, return_inverse=True)
    last = np.zeros(len(batches), np.int64)
    np.maximum.at(last, pool, step)
    return (np.flatnonzero(np.maximum.accumulate(last[pool]) == step)[:-1] + 1).tolist()


@dataclass(frozen=True)
class Keeping:
    frames: dict[str, np.ndarray]
    """For some streams, how many frames from the start of each item are kept."""
    kept_bytes: int
    wanted_bytes: int
    """What would be kept if `memory` had no limit."""


def what_to_keep(streams: Mapping[str, Stream], memory: int, demand: Demand) -> Keeping:
    """The part that fits, of costly frames first and then of tiny chunks."""
    costly, tiny = {}, {}
    for name, stream in streams.items():
        source, widest = stream.source, demand.widest[name]
        costly[name] = [is_costly(source, layout) for layout in source.layouts]
        tiny[name] = [demand.read_all and _is_tiny(source, x, widest) for x in source.layouts]
    frames: dict[str, np.ndarray] = {}
    kept = wanted = 0
    for layouts in (costly, tiny):
        sizes = {}
        for name in [name for name, chosen in layouts.items() if any(chosen)]:
            if max(len(streams[name].item), len(streams[name].source.lengths)) <= MOST_ITEMS:
                sizes[name] = _sizes(streams[name], layouts[name])
            else:
                wanted += _estimated_size(streams[name], layouts[name])
        total = sum(int(each.sum()) for each in sizes.values())
        room = _room_to_keep(total, max(memory - wanted, 0), demand.window_bytes)
        wanted += total
        for name, own in sizes.items() if room else ():
            source = streams[name].source
            first = _first_frames(source, own, int(own.sum()) * room // total)
            frames[name] = frames.get(name, 0) + first
            kept += int((first * stored_bytes(source, np.arange(len(first)))).sum())
    return Keeping({name: each for name, each in frames.items() if each.any()}, kept, wanted)


def _room_to_keep(wanted: int, memory: int, window_bytes: int) -> int:
    """What is not kept passes through windows, which need room too: the more, the more passes."""
    if wanted <= memory:
        return wanted
    in_proportion, needed = memory * (wanted - memory) // wanted, int(WINDOWS_HELD * window_bytes)
    # Whole windows save several decodes of each frame, so they come first, if they fit at all.
    return memory - (min(needed, 2 * in_proportion) if needed <= memory else in_proportion)


def _is_tiny(source: Source, layout: Layout, width: int) -> bool:
    is_raw_file = layout.access == RAW and source.medium == "file"
    return is_raw_file and width * layout.stored_bytes <= TINY_CHUNK_BYTES


def is_costly(source: Source, layout: Layout) -> bool:
    return layout.access != RAW or source.medium == "network"


def _sizes(stream: Stream, layouts: list[bool]) -> np.ndarray:
    """The bytes of each item that has one of these layouts, if a sequence uses it."""
    source, used = stream.source, np.zeros(len(stream.source.lengths), bool)
    used[stream.item] = True
    each = np.array([layout.stored_bytes for layout in source.layouts]) * layouts
    return source.lengths * used * each[source.layout_of]


def _estimated_size(stream: Stream, layouts: list[bool]) -> int:
    some = slice(None, None, -(-len(stream.item) // ITEMS_SAMPLED))
    each = np.array([layout.stored_bytes for layout in stream.source.layouts]) * layouts
    sizes = stream.lengths[some] * each[stream.source.layout_of[stream.item[some]]]
    return int(sizes.mean() * len(stream.item))


def _first_frames(source: Source, sizes: np.ndarray, room: int) -> np.ndarray:
    """The items from the first on, and the start of the one with which the room runs out."""
    ends = np.cumsum(sizes)
    frames = np.where((ends <= room) & (sizes > 0), source.lengths, 0)
    last = int(ends.searchsorted(room, "right"))
    if last < len(sizes) and (layout := source.layout(last)).access in (RAW, SEEK):
        frames[last] = (room - (ends[last] - sizes[last])) // layout.stored_bytes
    return frames
