"""Making the streams of a segment start at the same moment.

Each stream rounds a segment's start to its own frames, which would shift a label for every 30 s by
up to 15 s against its signal. So the start moves on to the next frame that all streams have.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from seqchunk.catalog.kinds.base import Opened
from seqchunk.catalog.streams import Stream


def share_starts(opened: dict[str, Opened]) -> dict[str, Opened]:
    parts = {name: each.part for name, each in opened.items()}
    streams = {n: x for n, x in parts.items() if isinstance(x, Stream) and x.role == "aligned"}
    clock = next(iter(streams.values()), None)
    segmented = [name for name, stream in streams.items() if stream.recordings is not None]
    # An index has shared its starts already.
    if clock is None or clock.known_alignment or clock.recordings is None or len(segmented) < 2:
        return opened
    ratios = {name: _ratios(stream, clock) for name, stream in streams.items()}
    # A stream that starts further away than rounding explains has segments of its own.
    together, grid = {}, np.ones(len(clock.origin), np.int64)
    for name, (up, down) in ratios.items():
        apart = np.abs(streams[name].origin * down - clock.origin * up)
        together[name] = (apart < up + down - 1) & (name in segmented)
        grid = np.lcm(grid, np.where(together[name], down, 1))
    later = -clock.origin % grid
    # A stream that was stored for each segment can follow only by whole frames of its own.
    follows = [together[name] | (later * up % down == 0) for name, (up, down) in ratios.items()]
    possible = np.all(follows, axis=0)
    moved = dict(opened)
    for name, (up, down) in ratios.items():
        stream = streams[name]
        own = stream.origin + later * up // down
        origin = np.where(together[name], (clock.origin + later) * up // down, own)
        trimmed = np.where(possible, np.minimum(origin - stream.origin, stream.lengths), 0)
        stream = replace(stream, origin=stream.origin + trimmed, lengths=stream.lengths - trimmed)
        moved[name] = replace(opened[name], part=replace(stream, trimmed=np.maximum(trimmed, 0)))
    return moved


def _ratios(stream: Stream, clock: Stream) -> np.ndarray:
    """For each sequence, the stream's frames to one of the clock's: numerators, denominators."""
    layouts = np.stack([each.source.layout_of[each.item] for each in (stream, clock)])
    _, examples, example_of = np.unique(layouts, axis=1, return_index=True, return_inverse=True)
    ratios = [Fraction(1)] * len(examples)
    for number, sequence in enumerate(examples.tolist()):
        rate, clock_rate = stream.layout(sequence).rate, clock.layout(sequence).rate
        if stream.spec.hop and stream is not clock:
            ratios[number] = Fraction(1, stream.spec.hop)
        elif rate and clock_rate:
            ratios[number] = Fraction(rate) / clock_rate
    return np.array([ratio.as_integer_ratio() for ratio in ratios])[example_of.ravel()].T
