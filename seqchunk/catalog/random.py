"""Opening streams with the role `random`, which chunks draw from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqchunk.catalog.kinds.base import Follower, Listing
from seqchunk.catalog.streams import Sequences, Stream
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError
from seqchunk.manifests.spec import StreamSpec
from seqchunk.sources.resample import Resampled
from seqchunk.storage.strings import Strings


def has_own_ids(spec: StreamSpec) -> bool:
    """`same` and `different` look up the corpus's labels, so those streams are joined by id."""
    return spec.role == "random" and spec.same is None and spec.different is None


def with_random(sequences: Sequences, listings: Sequence[Listing | Follower]) -> Sequences:
    """Opens streams that have their own ids, and gives all random audio the chunks' rate."""
    for listing in listings:
        sequences = sequences.with_random(listing.spec.name, _open(listing))
    if not sequences.random or sequences.clock is None:
        return sequences
    source = sequences.clock.source
    rates = {waveform_rate(layout) for layout in source.layouts if layout.rate}
    if len(rates) != 1 or (rate := rates.pop()) is None:
        return sequences
    random = {
        name: replace(pool, streams={name: at_rate(pool.streams[name], rate)})
        for name, pool in sequences.random.items()
    }
    return replace(sequences, random=random)


def _open(listing: Listing | Follower) -> Sequences:
    name = listing.spec.name
    if isinstance(listing, Listing):
        opened = listing.open(np.arange(len(listing.table.ids)))
        if isinstance(opened.part, Stream) and not opened.beside:
            problems = [x.of_stream(name) for x in (*listing.table.problems, *opened.problems)]
            return Sequences(Strings.of(listing.table.ids), {name: opened.part}, problems=problems)
    raise ConfigError(
        f"data.{name} has role: random, but holds no frames of its own to draw: remove the role"
    )


def waveform_rate(layout: Layout) -> int | None:
    """The rate that random audio takes from such chunks. That of features is no sample rate."""
    is_waveform = layout.is_audio or not layout.shape
    return layout.rate if is_waveform and isinstance(layout.rate, int) else None


def follows_the_chunk(stream: Stream) -> bool:
    return stream.spec.sample_rate is None and any(x.is_audio for x in stream.source.layouts)


def at_rate(stream: Stream, rate: int) -> Stream:
    """Resampled, if it is audio without a `sample_rate`."""
    source = stream.source
    rates = np.array([layout.rate or rate for layout in source.layouts])
    if not follows_the_chunk(stream) or (rates == rate).all():
        return stream
    own = rates[source.layout_of[stream.item]]
    ends = stream.origin, stream.origin + stream.lengths
    origin, stop = ((2 * frame * rate + own) // (2 * own) for frame in ends)
    return replace(stream, source=Resampled(source, rate), origin=origin, lengths=stop - origin)
