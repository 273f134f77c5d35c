"""Reading the headers of a corpus that is opened whole in pieces, which ranks and runs share."""

import json
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path

from tqdm import tqdm

from seqchunk._util.atomic import replacing
from seqchunk._util.digests import digest
from seqchunk.core.layout import Layout
from seqchunk.errors import ConfigError, DataError, ProblemKind
from seqchunk.prepared.work import Work
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.scan import SCANNER, Found, layouts_from, scan
from seqchunk.storage.blob import Version

ENTRIES = 10_000


@contextmanager
def sharing_headers(work: Work) -> Iterator[None]:
    token = SCANNER.set(partial(_scan_in_pieces, work))
    try:
        yield
    except (ConfigError, DataError) as error:
        # The user may now correct files, and their stored headers would hide that.
        if not _is_machine_fault(error):
            work.clean("headers-*")
        raise
    finally:
        SCANNER.reset(token)


def _is_machine_fault(error: Exception) -> bool:
    if isinstance(error, DataError) and error.problem:
        return error.problem.kind is ProblemKind.MACHINE
    return isinstance(error.__cause__, OSError)


def _scan_in_pieces(work: Work, kind: Format, entries: list[str], name: str) -> list[Found | str]:
    """A rank reads its own pieces first, and then any that are still missing."""
    if len(entries) <= ENTRIES:
        return scan(kind, entries, name)
    numbers = range(-(-len(entries) // ENTRIES))
    own = numbers[work.rank :: work.world_size]
    # In a random order, ranks seldom help out with the same piece.
    others = [number for number in numbers if number not in own]
    random.Random(work.rank).shuffle(others)
    found = {}
    for number in tqdm([*own, *others], "indexing", disable=work.rank > 0 or None):
        first = number * ENTRIES
        piece = entries[first : first + ENTRIES]
        found[number] = _piece(work, kind, piece, f"{name} from entry {first}")
    return [each for number in numbers for each in found[number]]


def _piece(work: Work, kind: Format, entries: list[str], name: str) -> list[Found | str]:
    file = work.folder / f"headers-{digest([kind.cache_key, *entries])}.json"
    if (stored := _load(file)) is not None:
        # A file that could not be read may have been mended since.
        failed = [entry for entry, each in zip(entries, stored, strict=True) if each is None]
        again = iter(scan(kind, failed, name) if failed else ())
        return [each or next(again) for each in stored]
    work.check_needed()
    found = scan(kind, entries, name)
    work.folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # rank 0 has just cleaned up
        _save(file, found)
    work.count += 1
    work.check_needed()
    return found


def _save(file: Path, results: list[Found | str]) -> None:
    numbers: dict[Layout, int] = {}

    def row(header: Header, version: Version) -> list[int]:
        layout = numbers.setdefault(header.layout, len(numbers))
        return list(map(int, (header.frames, layout, header.offset, header.decoder, *version)))

    rows = [None if isinstance(each, str) else row(*each) for each in results]
    with replacing(file) as draft:
        Path(draft).write_text(json.dumps([list(map(astuple, numbers)), rows]))


def _load(file: Path) -> list[Found | None] | None:
    """None if the piece is missing, or was cut short by a crash of its machine."""
    try:
        written, rows = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    layouts = layouts_from(written)

    def found(frames: int, layout: int, offset: int, decoder: int, *version: int) -> Found:
        return Header(frames, layouts[layout], offset, decoder), Version(*version)

    return [found(*row) if row else None for row in rows]
