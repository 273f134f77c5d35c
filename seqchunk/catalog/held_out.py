"""Keeps what a corpus holds out from coming back through its `random` and `crop` streams."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from seqchunk.catalog.keys import part_of_stream
from seqchunk.catalog.pool_keys import with_chosen_ids, with_chosen_spans
from seqchunk.catalog.random import has_own_ids, is_resampled_later
from seqchunk.catalog.selectable import Listed
from seqchunk.catalog.skipping import find_in_stream
from seqchunk.catalog.streams import Sequences
from seqchunk.catalog.tracks import Kept, Tracks, has_the_aligned_files
from seqchunk.errors import ConfigError, show
from seqchunk.manifests.intervals import Intervals
from seqchunk.storage.mapped import loaded

_MANY_SEQUENCES = 1_000_000


def draws_spans(corpus: Listed) -> bool:
    """Returns whether a corpus has a stream that could bring back what is held out."""
    if isinstance(corpus, Sequences):
        return bool(corpus.random) or any(x.role == "crop" for x in corpus.streams.values())
    return any(stream.spec.role in ("random", "crop") for stream in corpus)


def without_held_out(kept: Kept, all_corpora: Sequence[Kept], skips_nan: bool) -> Sequences:
    """Returns one corpus, whose streams draw nothing that it or another corpus holds out."""
    sequences = kept.sequences
    by_regions = Kept(sequences)  # a stream that is joined by id has been chosen from already
    streams = dict(sequences.streams)
    problems = list(sequences.problems)
    for name, stream in sequences.streams.items():
        if stream.role == "crop":
            crops = Sequences(sequences.ids, {name: stream})
            # Any other file, such as an enrolment, has a time of its own.
            if by_regions.holds_out and has_the_aligned_files(stream, sequences):
                crops = _narrowed(crops, [by_regions], by_id=True)
            if skips_nan:
                crops = _without_nan(crops, sequences)
            streams[name] = crops.streams[name]
            problems += crops.problems

    pools = {}
    for name, pool in sequences.random.items():
        pool = with_chosen_ids(pool, [kept])
        if has_own_ids(pool.streams[name].spec):
            pool = _narrowed(pool, [kept], by_id=True)
            if len(all_corpora) > 1:
                pool = _narrowed(pool, all_corpora, by_id=False)
        else:
            pool = _narrowed(pool, [by_regions], by_id=True)
        pools[name] = _with_spans_to_draw(pool, sequences, skips_nan)
    return replace(sequences, streams=streams, random=pools, problems=problems, listed_regions=None)


def with_shared_pools_narrowed(
    whole: Sequences, names: Iterable[str], corpora: Sequence[Kept], skips_nan: bool
) -> Sequences:
    """Returns combined corpora, whose shared streams draw nothing that the corpora hold out."""
    pools = dict(whole.random)
    for name in names:
        pool = _narrowed(with_chosen_ids(pools[name], corpora), corpora, by_id=True)
        pools[name] = _with_spans_to_draw(pool, whole, skips_nan)
    return replace(whole, random=pools)


def _with_spans_to_draw(pool: Sequences, corpus: Sequences, skips_nan: bool) -> Sequences:
    [stream] = pool.streams.values()
    if skips_nan or part_of_stream(stream.spec).skips_nan:
        pool = _without_nan(pool, corpus)
    return with_chosen_spans(pool)


def _without_nan(pool: Sequences, corpus: Sequences) -> Sequences:
    [(name, stream)] = pool.streams.items()
    gaps, problems = find_in_stream(pool, name, skips_nan=True)
    lengths = loaded(stream.lengths)
    # A piece of a room response is none, and resampling would spread NaN into the parts.
    if stream.spec.length == "whole" or is_resampled_later(stream, corpus):
        gaps = Intervals.whole(lengths).take(np.unique(gaps.owner))
    if len(gaps):
        stream = stream.with_parts(stream.drawable().without(gaps, lengths))
    return replace(pool, streams={name: stream}, problems=[*pool.problems, *problems])


def _may_matter(kept: Kept, tracks: Tracks, is_alone: bool) -> bool:
    """Returns False if the smaller side of a selection shows that the pool is separate.

    So a huge index beside a noise corpus is not gone through.
    """
    choice = kept.choice
    if kept.sequences.listed_regions is not None or choice is None:
        return kept.holds_out
    if not isinstance(choice.listed, Sequences):
        return kept.holds_out
    left_out = len(choice.is_chosen) - len(kept.sequences.ids)
    if is_alone and left_out > max(len(kept.sequences.ids), _MANY_SEQUENCES):
        return tracks.meet(kept.sequences)
    return tracks.meet(choice.listed.take(np.flatnonzero(~choice.is_chosen)))


def _narrowed(pool: Sequences, corpora: Sequence[Kept], by_id: bool) -> Sequences:
    """Returns the items of one stream, less what the corpora hold out."""
    if not pool.ids or not any(kept.holds_out for kept in corpora):
        return pool
    [(name, stream)] = pool.streams.items()
    tracks = Tracks(pool, stream)
    if not any(_may_matter(kept, tracks, len(corpora) == 1) for kept in corpora):
        return pool
    for kept in corpora:
        tracks.add(kept, by_id)
    narrowing = tracks.allowed()
    if narrowing is None:
        return pool

    lengths = loaded(stream.lengths)
    allowed, is_gone = narrowing
    stream = stream.with_parts(stream.drawable().intersection(allowed, lengths))
    pool = replace(pool, streams={name: stream})
    if not has_own_ids(stream.spec) or not is_gone.any():
        return pool
    if is_gone.all():
        raise ConfigError(
            f"data.{name} has nothing to draw: it has the corpus's ids, and all of its own are "
            f"held out ({show(pool.ids[:3])}). Choose some of them with select, exclude and "
            "regions. If they are other recordings, give them other ids, as in a table."
        )
    # A table of the stream's `skip` may name these, as it may those that are deselected.
    pool = replace(pool.take(np.flatnonzero(~is_gone)), deselected=pool.deselected or {})
    stream = pool.streams[name]
    return replace(pool, streams={name: stream.with_parts(stream.drawable())})
