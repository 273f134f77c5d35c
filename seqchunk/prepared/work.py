"""The folder `OUT.indexing`, in which the finished blocks of an index wait.

A block appears whole or not at all, and rank 0 makes any that is missing. So ranks share the work
without talking or waiting, and a run that was killed goes on where it stopped. There are two
sorts of block:

    KEY-N/                an index of block N of the manifests (see index.py)
    headers-DIGEST.json   the headers of some files, where the manifests can only be read whole
"""

import json
import os
import random
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from seqchunk._util import values
from seqchunk._util.atomic import replacing
from seqchunk._util.digests import digest
from seqchunk._util.ranges import ceil_div
from seqchunk.catalog.opening import Hooks
from seqchunk.errors import ConfigError, DataError, ProblemKind
from seqchunk.prepared.output import RECIPE_FILE
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.headers import (
    DECODER,
    LAYOUT,
    OFFSET,
    SIZE,
    STAMP,
    Headers,
    layouts_as_fields,
    layouts_from_fields,
    read_headers,
)
from seqchunk.storage.blob import Version

HEADERS_IN_A_BLOCK = 10_000

# Each sort of block, and the draft that a kill may leave of it.
_WORK_FILE = re.compile(
    r"headers-[0-9a-f]{16}\.json|\.[0-9a-f]{32}\.partial|[0-9a-f]{16}-\d+(\.[0-9a-f]{8}\.partial)?"
)


class NoLongerNeeded(Exception):
    """Rank 0 has written the index while this rank was still at work."""


class WorkFolder:
    """One rank's view of the folder in which the blocks of the index at `out` wait."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.path = out.with_name(f"{out.name}.indexing")
        self.rank = 0
        self.world_size = 1
        if "RANK" in os.environ:  # as `torchrun` sets them
            self.world_size = values.whole("WORLD_SIZE", os.environ.get("WORLD_SIZE", 1))
            self.rank = values.whole("RANK", os.environ["RANK"], 0, self.world_size - 1)
        self.blocks_made = 0
        """How many blocks this rank has finished in this run."""
        self._recipe_path = out / RECIPE_FILE
        self._replaced_index = self._index_identity() if overwrite else None

    def share_of(self, block_count: int) -> range:
        """Returns the numbers of the blocks that this rank makes first."""
        return range(self.rank, block_count, self.world_size)

    def with_progress(self, blocks: Iterable[Any], count: int) -> Iterable[Any]:
        """Returns the blocks with a progress bar, which only rank 0 shows."""
        return blocks if self.rank > 0 else tqdm(blocks, "indexing", count, disable=None)

    def check_needed(self) -> None:
        """Raises `NoLongerNeeded` on a rank other than 0, once there is a new index."""
        if self.rank > 0 and self._index_identity() not in (None, self._replaced_index):
            raise NoLongerNeeded

    def _index_identity(self) -> tuple[int, int] | None:
        try:
            status = self._recipe_path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def clean(self, pattern: str = "*") -> None:
        """Removes the blocks that match, also those of earlier runs, and nothing else."""
        with suppress(OSError):  # other ranks may be writing or cleaning too
            for path in self.path.glob(pattern):
                if not _WORK_FILE.fullmatch(path.name):
                    continue
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)
            self.path.rmdir()

    @contextmanager
    def sharing_headers(self) -> Iterator[Hooks]:
        """Yields hooks that read headers through this folder, and drops those if the data is bad."""
        try:
            yield Hooks(header_reader=self._read_headers)
        except (ConfigError, DataError) as error:
            # The user may now correct files, and their stored headers would hide that.
            is_machine_fault = isinstance(error.__cause__, OSError)
            if isinstance(error, DataError) and error.problem:
                is_machine_fault = error.problem.kind is ProblemKind.MACHINE
            if not is_machine_fault:
                self.clean("headers-*")
            raise

    def _read_headers(self, file_format: Format, entries: list[str], manifest_path: str) -> Headers:
        """Reads this rank's share of the blocks first, and then any that are still missing."""
        if len(entries) <= HEADERS_IN_A_BLOCK:
            return read_headers(file_format, entries, manifest_path)
        block_count = ceil_div(len(entries), HEADERS_IN_A_BLOCK)
        share = self.share_of(block_count)
        others = [number for number in range(block_count) if number not in share]
        # In a random order, ranks seldom help out with the same block.
        random.Random(self.rank).shuffle(others)
        blocks = {}
        for number in self.with_progress([*share, *others], block_count):
            first = number * HEADERS_IN_A_BLOCK
            block_entries = entries[first : first + HEADERS_IN_A_BLOCK]
            block_name = f"{manifest_path} from entry {first}"
            blocks[number] = self._header_block(file_format, block_entries, block_name)
        return Headers.concat([blocks[number] for number in range(block_count)])

    def _header_block(self, file_format: Format, entries: list[str], name: str) -> Headers:
        path = self.path / f"headers-{digest([file_format.cache_key, *entries])}.json"
        headers = _load_headers(path, file_format, entries, name)
        if headers is not None:
            return headers
        self.check_needed()
        headers = read_headers(file_format, entries, name)
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # rank 0 has just cleaned up
            _save_headers(path, headers)
        self.blocks_made += 1
        self.check_needed()
        return headers


def _save_headers(path: Path, headers: Headers) -> None:
    """Writes the layouts, and a row for each file. That of a broken file is null."""
    fields = headers.rows[:, [LAYOUT, OFFSET, DECODER, SIZE, STAMP]]
    rows = np.column_stack([headers.frames, fields]).tolist()
    for row in headers.broken:
        rows[row] = None
    with replacing(path) as draft:
        draft.write_text(json.dumps([layouts_as_fields(headers.layouts), rows]))


def _load_headers(path: Path, file_format: Format, entries: list[str], name: str) -> Headers | None:
    """Returns None if the block is missing, or was cut short by a crash of its machine."""
    try:
        written_layouts, rows = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    layouts = layouts_from_fields(written_layouts)
    # A file that could not be read may have been mended since.
    failed = [entry for entry, fields in zip(entries, rows, strict=True) if fields is None]
    retried = read_headers(file_format, failed, name) if failed else Headers.unread(0)

    headers = Headers.unread(len(entries))
    retry = 0
    for row, (entry, fields) in enumerate(zip(entries, rows, strict=True)):
        if fields is not None:
            frames, layout, offset, decoder, size, stamp = fields
            header = Header(frames, layouts[layout], offset, decoder)
            headers.put(row, file_format.file_of(entry), header, Version(size, stamp))
            continue
        if mended := retried.get(retry):
            headers.put(row, file_format.file_of(entry), *mended)
        else:
            headers.broken[row] = retried.broken[retry]
        retry += 1
    return headers
