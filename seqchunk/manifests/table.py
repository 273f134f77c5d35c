"""Text tables: an id, then white space, then an entry, on each line."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, compress, starmap
from typing import Any

import numpy as np

from seqchunk.errors import DataError, Problem, ProblemKind, Unreadable, kind_of, show
from seqchunk.sources.formats.text import blocks_of, unzipped
from seqchunk.storage.paths import open_stream, shown
from seqchunk.storage.strings import Strings


@dataclass(frozen=True)
class Table:
    """Ids with their entries, from a text file, a folder or a manifest."""

    path: str
    ids: list[str]
    entries: Sequence[str]
    lines: Sequence[int] = ()
    problems: Sequence[Problem] = ()
    origins: Sequence[str] = ()
    """The path of each row, in a table that was made of several."""
    unit: str = "line"
    """What `lines` count, from 1."""

    @staticmethod
    def concat(tables: Sequence["Table"]) -> "Table":
        """End to end, with a problem for each id that comes more than once."""
        if len(tables) == 1:
            return tables[0]
        whole = Table(
            f"{tables[0].path} and {len(tables) - 1} more",
            [name for table in tables for name in table.ids],
            [entry for table in tables for entry in table.entries],
            [line for table in tables for line in table.lines or [0] * len(table.ids)],
            [problem for table in tables for problem in table.problems],
            [path for table in tables for path in table.origins or [table.path] * len(table.ids)],
            tables[0].unit,
        )
        return whole.with_problems(whole.duplicates())

    def take(self, rows: np.ndarray) -> "Table":
        if np.array_equal(rows, np.arange(len(self.ids))):
            return self
        numbers = rows.tolist()

        def part(column: Sequence[Any]) -> list[Any]:
            return [column[row] for row in numbers] if column else []

        ids, lines = part(self.ids), part(self.lines)
        entries = (
            self.entries.take(rows) if isinstance(self.entries, Strings) else part(self.entries)
        )
        return replace(self, ids=ids, entries=entries, lines=lines, origins=part(self.origins))

    def with_problems(self, problems: Sequence[Problem]) -> "Table":
        return replace(self, problems=list(dict.fromkeys([*self.problems, *problems])))

    def where(self, row: int) -> str:
        path = self.origins[row] if self.origins else self.path
        return f"{path}, {self.unit} {self.lines[row]}" if self.lines and self.lines[row] else path

    def fault(self, row: int, what: str, kind: ProblemKind = ProblemKind.TABLE) -> Problem:
        return Problem(kind, f"{self.where(row)}: id {self.ids[row]!r} {what}", self.ids[row])

    def duplicates(self) -> list[Problem]:
        # Sorted hashes take a fraction of the memory of a set of a million ids.
        hashes = np.sort(np.fromiter(map(hash, self.ids), np.int64, len(self.ids)))
        if (hashes[1:] != hashes[:-1]).all():
            return []
        rows: dict[str, int] = {}
        problems = []
        for row, name in enumerate(self.ids):
            if (first := rows.setdefault(name, row)) != row:
                what = f"is a duplicate (see {self._seen_from(row, first)}): give each its own id"
                problems.append(self.fault(row, what))
        return problems

    def _seen_from(self, row: int, other: int) -> str:
        if self.origins and self.origins[row] != self.origins[other]:
            return self.where(other)
        if self.lines and self.lines[other]:
            return f"{self.unit} {self.lines[other]}"
        return self.entries[other] if self.entries else self.where(other)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turns a failure to read a table into a `DataError` that names it."""
    try:
        yield
    except Unreadable as error:
        raise DataError(f"{shown(path)}: {error}") from error
    except OSError as error:
        text = f"cannot read {shown(path)}: {error.strerror or error}"
        advice = "" if kind_of(error) is ProblemKind.MACHINE else ". Check the path."
        raise DataError.of(Problem(kind_of(error), text + advice)) from error


def _read_blocks(path: str) -> Iterator[list[str]]:
    with naming(path), open_stream(path) as file:
        yield from blocks_of(unzipped(file, shown(path)))


def read_text(path: str) -> Iterator[str]:
    """Every line as it is written."""
    return chain.from_iterable(_read_blocks(path))


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that hold something, with their numbers."""
    return chain.from_iterable(starmap(zip, _filled_blocks(path)))


def _filled_blocks(path: str) -> Iterator[tuple[Sequence[int], list[str]]]:
    numbers = range(1, 1)
    for block in _read_blocks(path):
        numbers = range(numbers.stop, numbers.stop + len(block))
        # Joining files leaves byte order marks in the middle too.
        lines = [line.lstrip("\ufeff").strip() for line in block]
        yield list(compress(numbers, lines)), list(filter(None, lines))


def read_table(path: str) -> Table:
    entries = []
    ids, lines, problems = [], array("I"), []
    for numbers, block in _filled_blocks(path):
        pairs = [line.split(None, 1) for line in block]
        if 1 in map(len, pairs):
            for number, line, pair in zip(numbers, block, pairs, strict=True):
                if len(pair) == 1:
                    text = f"expected an id and then a value, got {show(line)}"
                    problems.append(Problem(ProblemKind.TABLE, f"{path}, line {number}: {text}"))
            whole = [len(pair) == 2 for pair in pairs]
            numbers, pairs = list(compress(numbers, whole)), list(compress(pairs, whole))
        ids += [pair[0] for pair in pairs]
        entries.append(Strings.of_paths([pair[1] for pair in pairs]))
        lines.extend(numbers)
    if problems and not ids:
        raise DataError.of(problems[0])
    if not ids:
        raise DataError(f"{path} has no entries: write an id and a value on each line")
    table = Table(path, ids, Strings.concat(entries), lines, problems)
    return table.with_problems(table.duplicates())


def read_lengths(path: str, ids: list[str]) -> np.ndarray:
    """For each id, the first number in a `utt2num_frames` or shape file."""
    listed = array("q", [-1]) * len(ids)  # faster than numpy, a value at a time
    rows: dict[str, int] | None = None
    for place, (number, line) in enumerate(read_lines(path)):
        fields = line.split(None, 1)
        name, text = fields[0], fields[1] if len(fields) > 1 else ""
        if "," in text:
            text = text.partition(",")[0].strip()
        if not (text.isdecimal() and len(text) < 13):
            raise DataError(
                f"{path}, line {number}: expected an id and a whole number of frames, got "
                f"{show(line)}"
            )
        # Tables are usually in the same order, which spares a dictionary of all ids.
        if place >= len(ids) or ids[place] != name:
            rows = rows or {name: row for row, name in enumerate(ids)}
            if name not in rows:
                continue
            place = rows[name]
        if rows and listed[place] >= 0:
            raise DataError(f"{path}, line {number}: id {name!r} is a duplicate: remove one")
        listed[place] = int(text)
    lengths = np.frombuffer(listed, np.int64)
    if (lengths < 0).any():  # a recording comes once for each channel that segments name
        found = {name: length for name, length in zip(ids, lengths, strict=True) if length >= 0}
        lengths = np.array([found.get(name, -1) for name in ids], np.int64)
    if (lengths < 0).any():
        raise DataError(
            f"{path} has no length for id {ids[int(np.argmin(lengths))]!r}: add it, or remove "
            "`lengths` so that the headers are read"
        )
    return lengths
