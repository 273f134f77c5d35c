"""Makes each region a sequence of its own before a corpus is planned, so the plan need not know."""

from dataclasses import dataclass, replace

import numpy as np

from seqchunk._util.ranges import ceil_div
from seqchunk.catalog.alignment import align
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.timebase import Alignment
from seqchunk.errors import DataError
from seqchunk.manifests.intervals import Intervals
from seqchunk.storage.mapped import Numbers, loaded


@dataclass(frozen=True)
class Cut:
    """The sequences that are planned and read. If the corpus has regions, each is one of them."""

    sequences: Sequences
    alignment: Alignment
    members: Numbers
    skipped: np.ndarray | None = None
    """For each sequence of the corpus itself, the aligned frames that lie in no region."""


def cut_into_regions(sequences: Sequences, alignment: Alignment, members: Numbers) -> Cut:
    """Returns the regions as sequences. Those within the given `members` are its members."""
    if sequences.regions is None:
        return Cut(sequences, alignment, members)
    cut = as_sequences(sequences, alignment)
    regions = cut.cut_from
    assert regions is not None
    member_regions = regions.rows_of(loaded(members))
    if not len(member_regions):
        raise DataError(
            "nothing is left of the chosen sequences after regions and skip: list longer regions, "
            "or skip less"
        )
    covered = replace(regions, labels={}, context=None).merged()
    skipped = loaded(alignment.lengths).copy()
    np.subtract.at(skipped, covered.owner, covered.stop - covered.start)
    return Cut(cut, align(cut), member_regions, skipped)


def in_whole_frames(regions: Intervals, alignment: Alignment) -> tuple[np.ndarray, np.ndarray]:
    """Returns the starts and stops of regions, shrunk to whole frames of every aligned stream."""
    multiple = np.array(alignment.multiples)[alignment.forms[regions.owner]]
    start = ceil_div(regions.start, multiple) * multiple
    stop = np.minimum(regions.stop // multiple * multiple, alignment.lengths[regions.owner])
    return start, stop


def as_sequences(sequences: Sequences, alignment: Alignment) -> Sequences:
    """Returns a sequence for each region, which shrinks to whole frames of every aligned stream."""
    regions = sequences.regions
    if regions is None:
        return sequences
    start, stop = in_whole_frames(regions, alignment)
    context = None
    has_margins = any(stream.spec.margin for stream in sequences.streams.values())
    if regions.context is not None and has_margins:
        around: Intervals = Intervals(regions.owner, *regions.context.T)
        context = np.column_stack(in_whole_frames(around, alignment))
        if np.array_equal(context, np.column_stack([start, stop])):
            context = None
    regions = replace(regions, start=start, stop=stop, context=context, cores=None).not_empty()

    cut = replace(sequences, regions=None, problems=()).take(regions.owner)
    streams = dict(cut.streams)
    for name, time_base in alignment.time_bases.items():
        stream = streams[name]
        start = time_base.from_clock(regions.start, regions.owner)
        stop = time_base.from_clock(regions.stop, regions.owner)
        origin = stream.origin + start
        streams[name] = replace(stream, origin=origin, lengths=stop - start, trimmed=None)
    return replace(cut, streams=streams, columns=cut.columns | regions.labels, cut_from=regions)
