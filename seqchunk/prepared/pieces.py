"""Opening a large corpus a piece at a time, where its tables allow that.

The pieces, end to end, are the corpus. That holds for tar shards or tables with a header that all
streams share, and for Kaldi's tables that list the same ids in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, pairwise, zip_longest
from operator import itemgetter
from typing import TypeVar

from tqdm import tqdm

from seqchunk._util.digests import digest
from seqchunk.catalog.joining import join
from seqchunk.catalog.kinds.base import Contents, Follower, Listing
from seqchunk.catalog.opening import list_stream, reader_of, type_told_by_path
from seqchunk.catalog.streams import Sequences
from seqchunk.manifests.headed import HEADED, open_tables
from seqchunk.manifests.lhotse import has_cuts, is_lhotse
from seqchunk.manifests.nemo import is_nemo
from seqchunk.manifests.records import ROWS_FOR_EXAMPLES, Numbered, Records, TextRecords
from seqchunk.manifests.rows import read_sequences
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table, read_lines
from seqchunk.manifests.tars import TARS
from seqchunk.manifests.texts import TEXT_TABLE, is_bare_list
from seqchunk.sources.scan import for_each_file
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob
from seqchunk.storage.patterns import files_of

LINES, SHARDS = 200_000, 16
_TYPES = (None, "sound", "npy", "kaldi_ark", "raw", "label", "number")
Row = TypeVar("Row")
Listings = list[Listing | Follower]
Line = tuple[str, int, list[str]]
"""A table's path, a line's number, and its id and entry."""


@dataclass(frozen=True)
class Pieces:
    specs: Sequence[StreamSpec]
    count: int
    each: Callable[[], Iterator[Callable[[], Sequences]]]
    """For each piece, what opens it."""
    key: str
    """It changes with the streams' keys, and with their tables or shards."""


def pieces_of(specs: Sequence[StreamSpec]) -> Pieces | None:
    """None if the corpus can only be opened whole, or is no more than one piece."""
    for spec in specs:
        if type_told_by_path(spec) not in _TYPES or spec.segments or spec.role == "random":
            return None
    first = specs[0]
    if all(x.paths == first.paths and reader_of(x, x.path) is TARS for x in specs):
        return _of_shards(specs)
    if all(x.paths == first.paths and reader_of(x, x.path) is HEADED for x in specs):
        return _of_rows([replace(spec, type=type_told_by_path(spec)) for spec in specs])
    if all(reader_of(spec, path) is TEXT_TABLE for spec in specs for path in spec.paths):
        return _of_lines(specs)
    return None


def _of_shards(specs: Sequence[StreamSpec]) -> Pieces | None:
    shards = files_of(specs[0].paths)
    # The last piece takes the rest, which alone might be only an empty shard.
    if (count := len(shards) // SHARDS) < 2:
        return None
    edges = [*range(0, count * SHARDS, SHARDS), len(shards)]

    def open_piece(path: str, *more: str) -> Sequences:
        return join([list_stream(replace(x, path=path, more_paths=more)) for x in specs])

    openers = [partial(open_piece, *shards[start:stop]) for start, stop in pairwise(edges)]
    return Pieces(specs, count, openers.__iter__, _key(specs, shards))


def _of_rows(specs: Sequence[StreamSpec]) -> Pieces | None:
    found = open_tables(specs[0])
    if isinstance(found, Contents) or not all(_writes_its_ids(spec, found[0]) for spec in specs):
        return None
    tables = [each for each in found if isinstance(each, TextRecords)]
    if len(tables) < len(found) or any(isinstance(open_tables(x), Contents) for x in specs[1:]):
        return None

    def rows() -> Iterator[tuple[TextRecords, Numbered]]:
        return ((table, row) for table in tables for row in table.rows())

    def listings(typed: Sequence[StreamSpec], own: list[tuple[TextRecords, Numbered]]) -> Listings:
        # As in the whole corpus, the first table's first rows tell what each column is.
        parts = [tables[0].excerpt([])]
        parts += [x.excerpt([row for _, row in run]) for x, run in groupby(own, itemgetter(0))]
        name = _piece_name(parts[1].path, own[0][1][0])
        read = [read_sequences(spec, parts) for spec in specs]
        read = [replace(each, table=replace(each.table, path=name)) for each in read]
        return [list_stream(spec, given=each) for spec, each in zip(typed, read, strict=True)]

    bar = tqdm(rows(), "counting rows", unit_scale=True, delay=1, leave=False, disable=None)
    if (count := sum(1 for _ in bar)) <= LINES:
        return None
    paths = [table.path for table in tables]
    return _cut(specs, paths, count, rows, listings, min(LINES, ROWS_FOR_EXAMPLES))


def _writes_its_ids(spec: StreamSpec, first: Records) -> bool:
    """Ids that are made of paths depend on all other rows, and so do most manifests' spans."""
    if is_nemo(first) or (is_lhotse(first) and not has_cuts(first)):
        return False
    return bool(spec.id_field or first.usual("id"))


def _of_lines(specs: Sequence[StreamSpec]) -> Pieces | None:
    count, beside = 0, zip_longest(*map(_lines, specs))
    for row in tqdm(
        beside, "comparing tables", unit_scale=True, delay=1, leave=False, disable=None
    ):
        if not all(line and len(line[2]) == 2 and line[2][0] == row[0][2][0] for line in row):
            return None
        count += 1
    # In a bare list of paths, a path with a space in it only looks like an id and an entry.
    if count <= LINES or any(map(is_bare_list, specs)):
        return None

    def rows() -> Iterator[tuple[Line, ...]]:
        return zip(*map(_lines, specs), strict=True)

    def listings(typed: Sequence[StreamSpec], own: list[tuple[Line, ...]]) -> Listings:
        pairs = zip(typed, zip(*own, strict=True), strict=True)
        return [list_stream(spec, given=_contents(lines)) for spec, lines in pairs]

    return _cut(specs, [path for spec in specs for path in spec.paths], count, rows, listings, 1)


def _cut(
    specs: Sequence[StreamSpec],
    paths: list[str],
    count: int,
    rows: Callable[[], Iterator[Row]],
    listings: Callable[[Sequence[StreamSpec], list[Row]], Listings],
    telling_rows: int,
) -> Pieces | None:
    """`count` rows into pieces. As in the whole table, the first `telling_rows` tell the types."""
    typed = [first.spec for first in listings(specs, list(islice(rows(), telling_rows)))]
    if any(spec.type not in _TYPES for spec in typed):
        return None

    def open_piece(own: list[Row]) -> Sequences:
        return join(listings(typed, own))

    def each() -> Iterator[Callable[[], Sequences]]:
        reader = rows()
        for _ in range(0, count, LINES):
            yield partial(open_piece, list(islice(reader, LINES)))

    return Pieces(specs, -(-count // LINES), each, _key(specs, paths))


def _lines(spec: StreamSpec) -> Iterator[Line]:
    for path in spec.paths:
        for number, line in read_lines(path):
            yield path, number, line.split(None, 1)


def _contents(lines: Sequence[Line]) -> Contents:
    paths, numbers, fields = zip(*lines, strict=True)
    ids, entries = map(list, zip(*fields, strict=True))
    table = Table(_piece_name(paths[0], numbers[0]), ids, entries, numbers, origins=paths)
    return Contents(table.with_problems(table.duplicates()))


def _piece_name(path: str, line: int) -> str:
    """The header cache goes by a table's path, and would otherwise grow to hold all pieces."""
    return f"{path} from line {line}"


def _key(specs: Sequence[StreamSpec], paths: list[str]) -> str:
    def version(path: str) -> Version:
        with open_blob(path) as blob:
            return blob.version

    return digest([LINES, SHARDS, *specs, *for_each_file(version, paths, "listing")])
