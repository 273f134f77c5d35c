"""`seqchunk check`: decode everything, and list every problem."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seqchunk.catalog.alignment import align
from seqchunk.catalog.composing import DataSpec
from seqchunk.catalog.regions import as_sequences
from seqchunk.catalog.streams import Sequences
from seqchunk.cli.choosing import Part, epochs_for, overrides, parts_of, read_recipe
from seqchunk.cli.outcome import Outcome
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, counted
from seqchunk.manifests.spec import parse_spec
from seqchunk.prepared.frames import Piece, each_piece
from seqchunk.prepared.reading import holds_regions, verify


def execute(arguments: Namespace) -> Outcome:
    recipe = read_recipe(arguments)
    problems: list[str] = []
    counts: dict[str, int] = {}
    for part in parts_of(recipe, arguments.split, overrides(arguments)):
        found: list[str] = []
        try:
            sequences = part.data.open()
            counts[part.name] = counts.get(part.name, 0) + len(sequences.ids)
            found += map(str, sequences.problems)
            found += map(str, _checksums(part.data.spec))
            for text in _check(sequences, part):
                found.append(text)
        except (ConfigError, DataError) as error:
            found.append(str(error))
        problems += found
    problems = list(dict.fromkeys(problems))
    each = ", ".join(f"{name}: {count:,}" for name, count in counts.items())
    summary = (
        f"{counted(len(problems), 'problem') if problems else 'no problems'} in "
        f"{counted(sum(counts.values()), 'sequence')}{f' ({each})' if len(counts) > 1 else ''}"
    )
    facts: dict[str, Any] = {"sequences": counts, "problems": problems}
    return Outcome("\n".join([*problems, summary]), facts, 1 if problems else 0)


def _checksums(spec: DataSpec) -> Iterator[Problem]:
    for name, given in (spec.data or {}).items():
        if (stream := parse_spec(name, given)).type in ("packed", "indexed"):
            yield from verify(name, stream.path)
    if (regions := spec.part.regions) and holds_regions(regions.paths):
        yield from verify("regions", regions.paths[0])
    for corpus in filter(None, spec.corpora.values()):
        yield from _checksums(corpus)


def _check(sequences: Sequences, part: Part) -> Iterator[str]:
    if not sequences.ids:
        return
    yield from _read_all(sequences)
    for pool in sequences.random.values():
        yield from map(str, pool.problems)
        yield from _read_all(pool)
    unusable = align(sequences).broken
    yield from (problem.text for each in unusable.values() for problem in each)
    if not unusable and not any(pool.broken() for pool in sequences.random.values()):
        yield from _plan(sequences, part)


def _read_all(sequences: Sequences) -> Iterator[str]:
    broken = sequences.broken()
    yield from (problem.text for each in broken.values() for problem in each)
    for name, stream in sequences.streams.items():
        for sequence in np.flatnonzero(stream.lengths == 0).tolist():
            if sequence not in broken:
                yield _about(sequences, name, sequence, "it is empty. Remove it.").text
        yield from map(str, _decode(sequences, name))


def _about(sequences: Sequences, name: str, sequence: int, what: str) -> Problem:
    own_id, where = sequences.ids[sequence], sequences.streams[name].where(sequence)
    return Problem(ProblemKind.VALUES, f"id {own_id!r}, {where}: {what}", own_id, name)


def _decode(sequences: Sequences, name: str) -> list[Problem]:
    """The first problem of each kind in each sequence."""
    stream, in_chunks = sequences.streams[name], _frames_in_chunks(sequences, name)
    unreadable: set[int] = set()

    def look(piece: Piece) -> Problem | None:
        if piece.sequence in unreadable:
            return None
        try:
            frames = sequences.read(name, *piece)
        except DataError as error:
            if error.problem is None or not error.problem.is_bad_data:
                raise
            unreadable.add(piece.sequence)
            return error.problem
        if frames.dtype.kind not in "fc" or (finite := np.isfinite(frames)).all():
            return None
        frame = piece.start + np.flatnonzero(~finite.reshape(piece.frames, -1).all(axis=1))
        if not len(frame := in_chunks(piece.sequence, frame)):
            return None
        what = (
            f"it holds NaN or infinite values, the first in frame {frame[0]}. Correct or remove it"
        )
        what += ", or set skip: nan." if stream.role == "aligned" else "."
        return _about(sequences, name, piece.sequence, what)

    firsts: dict[tuple[str | None, ProblemKind], Problem] = {}
    for problem in each_piece(stream, look, f"checking {name}"):
        firsts.setdefault((problem.id, problem.kind), problem)
    return list(firsts.values())


def _frames_in_chunks(sequences: Sequences, name: str) -> Callable[[int, np.ndarray], np.ndarray]:
    """What picks, from some frames of a sequence, those that lie in a region."""
    stream = sequences.streams[name]
    if sequences.regions is None or stream.role != "aligned":
        return lambda sequence, frames: frames
    cut = as_sequences(sequences, align(sequences))

    def within(sequence: int, frames: np.ndarray) -> np.ndarray:
        assert cut.cut_from is not None
        own = cut.streams[name].take(cut.cut_from.rows_of(np.array([sequence])))
        starts = own.origin - stream.origin[sequence]
        begun, ended = (
            np.sort(x).searchsorted(frames, "right") for x in (starts, starts + own.lengths)
        )
        return frames[begun > ended]

    return within


def _plan(sequences: Sequences, part: Part) -> Iterator[str]:
    """Finds settings that do not suit the data."""
    for split, settings in part.settings.items():
        try:
            epochs_for(sequences, settings).open(1).close()
        except (ConfigError, DataError) as error:
            yield str(error) if split is None else f"split {split!r}: {error}"
