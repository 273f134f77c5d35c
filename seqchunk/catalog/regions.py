"""Sums and differences of regions, and the step that makes each region a sequence."""

from dataclasses import dataclass, replace

import numpy as np

from seqchunk._util.values import Duration
from seqchunk.catalog.alignment import Alignment, align
from seqchunk.catalog.overlaps import overlapping
from seqchunk.catalog.streams import Regions, Sequences, Stream
from seqchunk.errors import DataError


def whole_sequences(lengths: np.ndarray) -> Regions:
    return Regions(np.arange(len(lengths)), np.zeros(len(lengths), np.int64), lengths)


def merged(spans: Regions) -> Regions:
    """Spans of one class that share a frame become one. Those that only touch stay apart."""
    if not len(spans):
        return spans
    keys = [*(column.values for column in spans.columns.values()), spans.sequence]
    order = np.lexsort([spans.start, *keys])
    spans = spans.take(order)
    # Each class of each sequence gets a stretch of its own on one axis.
    opens = np.append(True, np.any([np.diff(key[order]) != 0 for key in keys], axis=0))
    reach = np.maximum.reduceat(spans.stop, np.flatnonzero(opens))
    base = (np.cumsum(reach) - reach)[np.cumsum(opens) - 1]
    covered = np.maximum.accumulate(spans.stop + base)
    firsts = np.flatnonzero(np.append(True, (spans.start + base)[1:] >= covered[:-1]))
    return _in_order(replace(spans.take(firsts), stop=np.maximum.reduceat(spans.stop, firsts)))


def widened(regions: Regions, margin: tuple[Duration, Duration], clock: Stream) -> Regions:
    """Each starts earlier and stops later by the margin, as far as its sequence reaches."""
    layout_of = clock.source.layout_of[clock.item[regions.sequence]]
    used, own = np.unique(layout_of, return_inverse=True)
    rates = [clock.source.layouts[number].rate for number in used.tolist()]
    before, after = (np.array([x.frames(rate) for rate in rates], np.int64)[own] for x in margin)
    start = np.maximum(regions.start - before, 0)
    stop = np.minimum(regions.stop + after, clock.lengths[regions.sequence])
    return merged(replace(regions, start=start, stop=stop))


def common(one: Regions, other: Regions, lengths: np.ndarray) -> Regions:
    """What lies in both, with the labels of both."""
    base = np.cumsum(lengths) - lengths
    edges = [edge + base[x.sequence] for x in (one, other) for edge in (x.start, x.stop)]
    rows, other_rows = overlapping(*edges)
    one, other = one.take(rows), other.take(other_rows)
    start, stop = np.maximum(one.start, other.start), np.minimum(one.stop, other.stop)
    return _in_order(Regions(one.sequence, start, stop, one.columns | other.columns))


def without(regions: Regions, skipped: Regions, lengths: np.ndarray) -> Regions:
    skipped, whole = merged(skipped), whole_sequences(lengths)
    # A gap opens where a sequence starts or a skipped span stops, and closes at the next edge.
    sequence = np.concatenate([whole.sequence, skipped.sequence])
    start = np.concatenate([whole.start, skipped.stop])
    stop = np.concatenate([whole.stop, skipped.start])
    by_start, by_stop = np.lexsort((start, sequence)), np.lexsort((stop, sequence))
    gaps = Regions(sequence[by_start], start[by_start], stop[by_stop])
    return common(regions, gaps.take(np.flatnonzero(gaps.start < gaps.stop)), lengths)


def _in_order(regions: Regions) -> Regions:
    labels = [column.values for column in regions.columns.values()]
    return regions.take(np.lexsort([*labels, regions.stop, regions.start, regions.sequence]))


@dataclass(frozen=True)
class Cut:
    """What is planned and read. If the corpus has regions, each is a sequence here."""

    sequences: Sequences
    alignment: Alignment
    members: np.ndarray
    skipped: np.ndarray | None = None
    """For each sequence of the corpus itself, the aligned frames that lie in no region."""


def cut_into_regions(sequences: Sequences, alignment: Alignment, members: np.ndarray) -> Cut:
    if sequences.regions is None:
        return Cut(sequences, alignment, members)
    cut = as_sequences(sequences, alignment)
    regions = cut.cut_from
    assert regions is not None
    if not len(own := regions.rows_of(members)):
        raise DataError(
            "nothing is left of the chosen sequences after regions and skip: list longer regions, "
            "or skip less"
        )
    covered = merged(replace(regions, columns={}))
    skipped = alignment.lengths.copy()
    np.subtract.at(skipped, covered.sequence, covered.stop - covered.start)
    return Cut(cut, align(cut), own, skipped)


def as_sequences(sequences: Sequences, alignment: Alignment) -> Sequences:
    """A row for each region, which shrinks to whole frames of every aligned stream."""
    regions = sequences.regions
    if regions is None:
        return sequences
    multiple = np.array(alignment.multiples)[alignment.forms[regions.sequence]]
    start = -(-regions.start // multiple) * multiple
    stop = np.minimum(regions.stop // multiple * multiple, alignment.lengths[regions.sequence])
    regions = replace(regions, start=start, stop=stop).take(np.flatnonzero(start < stop))
    cut = replace(sequences, regions=None, problems=()).take(regions.sequence)
    streams, form = dict(cut.streams), alignment.forms[regions.sequence]
    for name, ratios in alignment.ratios.items():
        up, down = np.array([ratio.as_integer_ratio() for ratio in ratios])[form].T
        first, last = regions.start // down * up, regions.stop // down * up
        origin = streams[name].origin + first
        streams[name] = replace(streams[name], origin=origin, lengths=last - first, trimmed=None)
    return replace(cut, streams=streams, columns=cut.columns | regions.columns, cut_from=regions)
