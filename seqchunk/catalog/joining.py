"""Joining streams by id."""

import bisect
import difflib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqchunk.catalog.kinds.base import Follower, Listing, Opened
from seqchunk.catalog.random import has_own_ids, with_random
from seqchunk.catalog.starts import share_starts
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import ConfigError, Problem, ProblemKind, counted
from seqchunk.manifests.table import Table
from seqchunk.storage.mapped import Mapped
from seqchunk.storage.strings import Strings

# Finding the nearest ids is slow, and a few pairs show the pattern.
_IDS_WITH_A_HINT, _IDS_SEARCHED = 5, 2000
_IDS_LISTED = 10_000


def join(streams: Sequence[Listing | Follower], wanted: Collection[str] | None = None) -> Sequences:
    """The sequences come in the order of the first table, and their problems come with them.

    Only the `wanted` ids need be in every stream, and no others are opened.
    """
    apart = [each for each in streams if has_own_ids(each.spec)]
    if not (streams := [each for each in streams if not has_own_ids(each.spec)]):
        raise ConfigError("every stream has role: random, so there is nothing to cut into chunks")
    tables = {each.spec.name: each.table for each in streams if isinstance(each, Listing)}
    if not tables:
        raise _no_clock(streams[0])
    ids, rows, unmatched = _shared_ids(tables, wanted)
    problems = [x.of_stream(name) for name, table in tables.items() for x in table.problems]
    if wanted is not None and problems:
        others = {x for table in tables.values() for x in table.ids if x not in wanted}
        problems = [problem for problem in problems if problem.id not in others]
    problems += unmatched
    joined = Sequences(Strings.of(ids))
    if not ids:
        return replace(joined, problems=problems)
    listed = {
        x.spec.name: open_rows(x, rows[x.spec.name]) for x in streams if isinstance(x, Listing)
    }
    listed = share_starts(listed)
    for each in streams:
        name = each.spec.name
        if isinstance(each, Listing):
            opened = listed[name]
        elif joined.clock is None:
            raise _no_clock(each)
        else:
            opened = each.open(ids, joined.clock)
        for key, part in {name: opened.part, **opened.beside}.items():
            joined = joined.with_part(key, part)
        problems += [problem.of_stream(name) for problem in opened.problems]
    kept = [x for x in problems if x.kind is not ProblemKind.ENTRY or x.id in joined]
    return with_random(replace(joined, problems=kept), apart)


def _no_clock(stream: Listing | Follower) -> ConfigError:
    return ConfigError(
        f"data.{stream.spec.name} is of type {stream.spec.type}, which has no length of its own: "
        "list the audio before it"
    )


def open_rows(listing: Listing, rows: np.ndarray) -> Opened:
    if isinstance(rows, Mapped) or (rows[1:] > rows[:-1]).all():
        return listing.open(rows)
    rising, order = np.unique(rows, return_inverse=True)
    return listing.open(rising).take(order)


def _shared_ids(
    tables: dict[str, Table], wanted: Collection[str] | None
) -> tuple[list[str], dict[str, np.ndarray], list[Problem]]:
    """The ids that every table has, their rows in each, and a problem for each other id."""
    (first_name, first), *others = tables.items()
    problems: list[Problem] = []
    lacking: set[str] = set()
    for name, table in others:
        if table.ids == first.ids:
            if isinstance(table.ids, list) and isinstance(first.ids, list):
                table.ids[:] = first.ids  # one copy of a million strings is enough
            continue
        one, other = _Side.of(first_name, first, table), _Side.of(name, table, first)
        lacking.update(first.ids[row] for row in one.unmatched)
        problems += _unmatched(one, other, wanted) + _unmatched(other, one, wanted)
    ids = first.ids
    if lacking or wanted is not None:
        ids = [x for x in ids if x not in lacking and (wanted is None or x in wanted)]
    return ids, {name: _rows(table, ids) for name, table in tables.items()}, problems


def _rows(table: Table, ids: list[str]) -> np.ndarray:
    if table.ids == ids:
        return ids.positions if isinstance(ids, Strings) else np.arange(len(ids))
    row_of = {each: row for row, each in enumerate(table.ids)}
    return np.array([row_of[each] for each in ids], np.int64)


class _Side(NamedTuple):
    """One of two tables that are compared."""

    stream: str
    table: Table
    unmatched: list[int]
    """The rows whose ids the other lacks."""

    @staticmethod
    def of(stream: str, table: Table, other: Table) -> "_Side":
        present = set(other.ids)
        return _Side(stream, table, [row for row, x in enumerate(table.ids) if x not in present])


def _unmatched(has: _Side, lacks: _Side, wanted: Collection[str] | None) -> list[Problem]:
    rows = [row for row in has.unmatched if wanted is None or has.table.ids[row] in wanted]
    spare = sorted(lacks.table.ids[row] for row in lacks.unmatched) if rows else []
    missing = f"missing from stream {lacks.stream!r} ({lacks.table.path})"
    problems = []
    for number, row in enumerate(rows[:_IDS_LISTED]):
        name = has.table.ids[row]
        hint = nearest_id(name, spare) if number < _IDS_WITH_A_HINT else ""
        text = (
            f"id {name!r} is in stream {has.stream!r} ({has.table.where(row)}), but is {missing}: "
            f"add it there, or remove it{hint}"
        )
        problems.append(Problem(ProblemKind.TABLE, text, name, lacks.stream))
    if (more := len(rows) - _IDS_LISTED) > 0:
        text = f"{counted(more, 'more id')} of stream {has.stream!r} are {missing}"
        problems.append(Problem(ProblemKind.TABLE, text, None, lacks.stream))
    return problems


def nearest_id(name: str, others: list[str]) -> str:
    """The end of a message about an id that matches none of `others`, which are sorted."""
    middle = bisect.bisect(others, name)
    around = others[max(middle - _IDS_SEARCHED // 2, 0) :][:_IDS_SEARCHED]
    nearest = difflib.get_close_matches(name[:200], around, n=1, cutoff=0)
    if not nearest:
        return ""
    return (
        f". The nearest id there is {nearest[0]!r}. If they are the same sequence, mark the part "
        'that the paths share with {id}, as in "songs/{id}/vocals.wav".'
    )
