"""Indexing a corpus a piece at a time, each into a folder of its own, and merging those."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from seqchunk._util.digests import as_lines
from seqchunk.catalog.alignment import align
from seqchunk.catalog.joining import join
from seqchunk.catalog.kinds.labels import class_order
from seqchunk.catalog.opening import StreamBlocks, list_stream
from seqchunk.catalog.splits import classes_above
from seqchunk.catalog.streams import Sequences
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind
from seqchunk.manifests.spec import StreamSpec
from seqchunk.prepared.folders import staged
from seqchunk.prepared.storing import KEPT_KEYS
from seqchunk.prepared.work import Work
from seqchunk.prepared.writing import add_locations, store_stream

HASHES_AT_ONCE = 2**24
_HASHES = "hashes.npy"


@dataclass(frozen=True)
class Scan:
    pieces: StreamBlocks
    work: Work
    strict: bool
    """Whether a sequence that cannot be used is an error."""

    def run(self) -> None:
        """Indexes those of this rank's pieces that are not done, and on rank 0 then all others."""
        every, rank = range(self.pieces.count), self.work.rank
        self._index(every[rank :: self.work.world_size])
        if rank == 0:
            self._index(every)

    def _index(self, numbers: range) -> None:
        if not (missing := {x for x in numbers if not self._folder(x).exists()}):
            return
        quiet = self.work.rank > 0 or None
        bar = tqdm(iter(self.pieces), "indexing", self.pieces.count, disable=quiet)
        for number, open_piece in enumerate(bar):
            self.work.check_needed()
            if number in missing and not (folder := self._folder(number)).exists():
                piece = self._checked(join(open_piece()))
                try:
                    self._write(piece, folder)
                    self.work.count += 1
                except (OSError, ConfigError):
                    if not folder.exists():  # or else another rank was faster
                        self.work.check_needed()
                        raise
        self.work.check_needed()

    def _checked(self, piece: Sequences) -> Sequences:
        # Whether too many entries are wrong is decided for the whole corpus.
        replace(
            piece, problems=[x for x in piece.problems if x.kind is not ProblemKind.ENTRY]
        ).checked()
        for problem, *_ in align(piece).broken.values() if self.strict else ():
            advice = "Correct it and index again, or set `on_error: replace` to leave it out."
            raise DataError.of(replace(problem, text=f"{problem}\n{advice}"))
        return piece

    def _write(self, piece: Sequences, folder: Path) -> None:
        with staged(folder) as new:
            for number, spec in enumerate(self.pieces.specs):
                store_stream([piece], spec.name, new / str(number), add_locations)
            hashes = [hashlib.blake2b(as_lines([x]), digest_size=8).digest() for x in piece.ids]
            np.save(new / _HASHES, np.frombuffer(b"".join(hashes), "<u8"))

    def merger(self, above: Sequence[Any]) -> Callable[[Sequences, str, Path], None]:
        """What writes one stream of all pieces. `above` is the `data` of earlier sections."""
        self._check_unique()
        specs = {spec.name: spec for spec in self.pieces.specs}

        def merge(_: Sequences, name: str, folder: Path) -> None:
            classes, known = None, self._piece(0).columns.get(name)
            if known and known.classes is not None and not specs[name].classes:
                found = {x for piece in self._all() for x in piece.columns[name].classes or ()}
                classes = class_order(found, classes_above(name, above))
            bar = tqdm(self._all(), f"merging {name}", self.pieces.count, leave=False, disable=None)
            store_stream(bar, name, folder, add_locations, classes)

        return merge

    def _check_unique(self) -> None:
        """Compares the ids' hashes, a share of them at a time."""
        files = [self._folder(number) / _HASHES for number in range(self.pieces.count)]
        shares = sum(file.stat().st_size for file in files) // (8 * HASHES_AT_ONCE) + 1
        for share in range(shares):
            hashes = np.concatenate([x[x % shares == share] for x in map(np.load, files)])
            hashes.sort()
            if len(twice := hashes[1:][hashes[1:] == hashes[:-1]]):
                self._compare_ids(files, twice)

    def _compare_ids(self, files: list[Path], hashes: np.ndarray) -> None:
        seen: dict[str, str] = {}
        for file, piece in zip(files, self._all(), strict=True):
            for sequence in np.flatnonzero(np.isin(np.load(file), hashes)).tolist():
                name = piece.ids[sequence]
                where = next(iter(piece.streams.values())).where(sequence)
                if name in seen:
                    text = f"id {name!r} is a duplicate ({seen[name]} and {where}): rename one"
                    raise DataError.of(Problem(ProblemKind.TABLE, text, name))
                seen[name] = where

    def _all(self) -> Iterator[Sequences]:
        return map(self._piece, range(self.pieces.count))

    def _piece(self, number: int) -> Sequences:
        def stored(place: int, spec: StreamSpec) -> StreamSpec:
            kept = {key: getattr(spec, key) for key in KEPT_KEYS}
            return StreamSpec(spec.name, str(self._folder(number) / str(place)), "indexed", **kept)

        return join([list_stream(stored(*each)) for each in enumerate(self.pieces.specs)])

    def _folder(self, number: int) -> Path:
        return self.work.folder / f"{self.pieces.key}-{number}"
