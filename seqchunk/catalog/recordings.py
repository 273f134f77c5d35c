"""A label or number that is given for a recording reaches each of its segments."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqchunk.catalog.joining import open_rows
from seqchunk.catalog.kinds.base import Follower, Listing, Opened
from seqchunk.catalog.random import has_own_ids
from seqchunk.errors import Problem, ProblemKind


def reaching_segments(streams: Sequence[Listing | Follower]) -> list[Listing | Follower]:
    joined = [x for x in streams if isinstance(x, Listing) and not has_own_ids(x.spec)]
    segmented = next((each for each in joined if each.recordings), None)
    if segmented is None:
        return list(streams)
    return [
        _for_segments(each, segmented.table.ids, segmented.recordings or ())
        if isinstance(each, Listing) and each.spec.type in ("label", "number")
        else each
        for each in streams
    ]


def _for_segments(listing: Listing, ids: list[str], recordings: Sequence[str]) -> Listing:
    """A segment's own row counts before that of its recording."""
    table = listing.table
    if table.ids == ids:
        return listing
    row_of = {name: row for row, name in enumerate(table.ids)}
    pairs = zip(ids, recordings, strict=True)
    named = {own: own if own in row_of else recording for own, recording in pairs}
    named = {own: name for own, name in named.items() if name in row_of}
    if all(own == name for own, name in named.items()):
        return listing
    rows = np.array([row_of[name] for name in named.values()], np.int64)

    def for_each_segment(problems: Sequence[Problem]) -> list[Problem]:
        segments = defaultdict(list)
        for own, name in named.items() if problems else ():
            segments[name].append(own)
        return [
            replace(problem, id=own)
            for problem in problems
            for own in (
                segments[str(problem.id)] if problem.kind is ProblemKind.ENTRY else [problem.id]
            )
        ]

    def open_segments(chosen: np.ndarray) -> Opened:
        opened = open_rows(listing, rows[chosen])
        return replace(opened, problems=for_each_segment(opened.problems))

    of_segments = replace(
        table,
        ids=list(named),
        entries=[],
        lines=[table.lines[row] for row in rows] if table.lines else (),
        origins=[table.origins[row] for row in rows] if table.origins else (),
        problems=for_each_segment(table.problems),
    )
    return replace(listing, table=of_segments, open=open_segments)
