"""Data that stands where a path would. These classes keep it from being taken for paths or keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

GIVEN_PATH = "the given data"
"""What messages call a stream's values, in place of its path."""


@dataclass(frozen=True, eq=False)
class GivenValues:
    """What a stream holds for each id: an array, a label, a number, a text or a list of spans."""

    ids: Sequence[str] = field(repr=False)
    values: Sequence[Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class GivenRows:
    """Rows of spans: tuples `(id, start, end)` with an optional label, or mappings."""

    name: str
    """What messages call them."""
    rows: Sequence[Any] = field(repr=False)
    places: Sequence[int] | None = field(default=None, repr=False)
    """The place of each row in what the user wrote, from 1, unless they simply count up."""
    owners: Sequence[str] = field(default=(), repr=False)
    """The ids, if each has a list of its own, in which `places` count. It may be empty."""
