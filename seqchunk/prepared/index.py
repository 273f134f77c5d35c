"""Writes an index: where a recipe's data lies, stored so that it opens at once.

The data is opened by the code that opens it for training. Where the manifests can be read in
blocks, each block is opened and indexed alone, and those small indexes are then merged, so memory
holds one block at a time. Other data is opened whole, and only its headers are read in blocks.

Finished blocks wait in the folder `OUT.indexing`. A block appears whole or not at all, and rank 0
makes any that is missing. So ranks share the work without talking or waiting, and a run that was
killed goes on where it stopped, once rank 0 has dropped what is outdated by a change to a local
file. There are two sorts of block:

    KEY-N/                an index of block N of the manifests
    headers-DIGEST.json   the headers of some files, where the manifests can only be read whole
"""

import hashlib
import json
import os
import random
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from seqchunk._util.atomic import replacing
from seqchunk._util.digests import as_lines, digest
from seqchunk._util.ranges import ceil_div
from seqchunk._util.ranks import launched_ranks
from seqchunk.catalog.alignment import align
from seqchunk.catalog.classes import class_order
from seqchunk.catalog.composing import open_catalog
from seqchunk.catalog.joining import join
from seqchunk.catalog.keys import DataSpec, PartSpec
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.opening import (
    Hooks,
    StreamBlocks,
    list_stream,
    list_streams,
    parse_streams,
    split_streams,
)
from seqchunk.catalog.recipe_classes import ClassTable, number_classes
from seqchunk.catalog.streams import Sequences
from seqchunk.core.twin import has_changed
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind
from seqchunk.manifests.spec import StreamSpec
from seqchunk.prepared.format import INDEXED, StreamWriter
from seqchunk.prepared.output import (
    KEPT_KEYS,
    RECIPE_FILE,
    RecipeScope,
    Section,
    SplitGroup,
    staged,
    store_whole,
    stored_stream_keys,
    write_output,
)
from seqchunk.prepared.writing import add_frames, add_locations, store_stream
from seqchunk.sources.files import Files
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.header_cache import layouts_as_fields, layouts_from_fields
from seqchunk.sources.headers import DECODER, LAYOUT, OFFSET, SIZE, STAMP, Headers, read_headers
from seqchunk.sources.resample import Resampled
from seqchunk.sources.scan import for_each_file
from seqchunk.sources.source import Wrapper
from seqchunk.storage.blob import Version
from seqchunk.storage.remote import is_url
from seqchunk.storage.tar import Member

_WORK_VERSION = 2
"""It rises when the same data would give other blocks."""
HASHES_AT_ONCE = 2**24
_HASHES_FILE = "hashes.npy"
HEADERS_IN_A_BLOCK = 10_000

# Each sort of block, and the draft that a kill may leave of it.
_WORK_FILE = re.compile(
    r"headers-[0-9a-f]{16}\.json|\.[0-9a-f]{32}\.partial|[0-9a-f]{16}-\d+(\.[0-9a-f]{8}\.partial)?"
)


def write_index(scope: RecipeScope, out: Path, overwrite: bool, work: "WorkFolder") -> int:
    """Indexes a recipe's data into the folder `out`, and returns how many sequences it has."""

    def store_group(group: SplitGroup, folder: Path) -> tuple[Section, int]:
        if indexer := _BlockIndexer.of(group, work):
            indexer.drop_outdated_blocks()
            indexer.index_blocks(work.share_of(indexer.blocks.count))
            indexer.index_blocks(range(indexer.blocks.count))
            return indexer.merge(folder)
        group = replace(group, data=_without_lengths(group.data))
        with work.sharing_headers() as hooks:
            return store_whole(group, folder, hooks, INDEXED, _add_locations_or_frames)

    sequence_count = write_output(scope, out, overwrite, store_group)
    work.clean()
    return sequence_count


def help_rank_0(scope: RecipeScope, work: "WorkFolder") -> None:
    """Makes another rank's share of the blocks, for `write_index` on rank 0."""
    try:
        for group in scope.groups():
            work.check_needed()
            if indexer := _BlockIndexer.of(group, work):
                indexer.index_blocks(work.share_of(indexer.blocks.count))
                continue
            with work.sharing_headers() as hooks:
                open_catalog(_without_lengths(group.data), hooks)
    except NoLongerNeeded:
        if work.blocks_made:  # its last block may have come after rank 0 had cleaned up
            work.clean()


def _without_lengths(spec: DataSpec) -> DataSpec:
    """Drops the key `lengths`, which would put off the headers that an index must hold."""

    def strip(keys: Any) -> Any:
        return {**keys, "lengths": None} if isinstance(keys, Mapping) else keys

    data = spec.data and {name: strip(keys) for name, keys in spec.data.items()}
    corpora = {name: corpus and _without_lengths(corpus) for name, corpus in spec.corpora.items()}
    return replace(spec, data=data, corpora=corpora)


def _add_locations_or_frames(writer: StreamWriter, sequences: Sequences, name: str) -> None:
    kind = stream_kind(sequences.streams[name].spec)
    if kind.is_index:
        raise ConfigError(f"data.{name} is an index already: name the recipe that it was made from")
    if kind.holds_values:
        # These frames were parsed from a table's text, so they lie nowhere and are copied.
        add_frames(writer, sequences, name)
    else:
        add_locations(writer, sequences, name)


@dataclass(frozen=True)
class _BlockIndexer:
    """Indexes each block of a group's manifests into the work folder, and merges those."""

    group: SplitGroup
    blocks: StreamBlocks
    work: "WorkFolder"

    @staticmethod
    def of(group: SplitGroup, work: "WorkFolder") -> "_BlockIndexer | None":
        """Returns None if the group's data can only be opened whole, or is just one block."""
        if group.data.corpora or group.data.part != PartSpec():
            return None
        specs = [replace(spec, lengths=None) for spec in parse_streams(group.data.data)]
        blocks = split_streams(specs)
        if blocks is None:
            return None
        return _BlockIndexer(group, blocks, work)

    def drop_outdated_blocks(self) -> None:
        """Removes the blocks of earlier runs in which a file has changed since."""
        for number in range(self.blocks.count):
            folder = self._folder(number)
            if folder.name in self.work.left_by_earlier_runs and self._is_outdated(number):
                shutil.rmtree(folder)

    def _is_outdated(self, number: int) -> bool:
        made_at = self._folder(number).stat().st_mtime_ns
        for stream in self._stored_block(number).streams.values():
            source = stream.source
            files = source.inner if isinstance(source, Wrapper) else source
            if not isinstance(files, Files):
                continue
            items = np.arange(len(files.lengths))
            rows = files.headers.rows[items]
            if _any_changed(files.format, files.entries_at(items), rows, made_at):
                return True
        return False

    def index_blocks(self, numbers: range) -> None:
        """Indexes those of these blocks that are still missing."""
        missing = {number for number in numbers if not self._folder(number).exists()}
        if not missing:
            return
        blocks = self.work.with_progress(iter(self.blocks), self.blocks.count)
        for number, list_block in enumerate(blocks):
            self.work.check_needed()
            if number in missing and not self._folder(number).exists():
                block = join(list_block())
                self._check_block(block)
                self._store_block(block, self._folder(number))
        self.work.check_needed()

    def _check_block(self, block: Sequences) -> None:
        # Whether too many entries are wrong is decided for the whole corpus.
        problems = [problem for problem in block.problems if problem.kind is not ProblemKind.ENTRY]
        replace(block, problems=problems).checked()
        if all(settings.on_error != "raise" for settings in self.group.settings.values()):
            return
        for problem, *_ in align(block).broken.values():
            advice = "Correct it and index again, or set `on_error: replace` to leave it out."
            raise DataError.of(replace(problem, text=f"{problem}\n{advice}"))

    def _store_block(self, block: Sequences, folder: Path) -> None:
        try:
            with staged(folder) as new_folder:
                for number, spec in enumerate(self.blocks.specs):
                    store_stream([block], spec.name, new_folder / str(number), add_locations)
                lines = (as_lines([name]) for name in block.ids)
                hashes = b"".join(hashlib.blake2b(line, digest_size=8).digest() for line in lines)
                np.save(new_folder / _HASHES_FILE, np.frombuffer(hashes, "<u8"))
        except (OSError, ConfigError):
            if folder.exists():  # another rank was faster
                return
            self.work.check_needed()
            raise
        self.work.blocks_made += 1

    def merge(self, folder: Path) -> tuple[Section, int]:
        """Stores the blocks end to end, a stream at a time, and checks the result."""
        data = stored_stream_keys(self.group.data.data, folder.name, INDEXED)
        root = folder.parent
        located = {name: keys | {"path": root / keys["path"]} for name, keys in data.items()}
        try:
            self._check_unique_ids()
            for spec in self.blocks.specs:
                self._merge_stream(spec, located[spec.name]["path"])
            sequences = join(list_streams(located)).checked()
            self.group.check_settings(sequences)
        except (ConfigError, DataError) as error:
            # The blocks may have taken hours, and the fault may lie in a setting.
            advice = (
                f"What was read is kept in {self.work.path}: delete that if you change files on "
                "a server."
            )
            error.args = (f"{error}\n{advice}",)
            raise
        return {"data": data}, len(sequences.ids)

    def _merge_stream(self, spec: StreamSpec, folder: Path) -> None:
        classes = None
        column = self._stored_block(0).columns.get(spec.name)
        if column is not None and column.classes is not None:
            # Each block has found its own classes.
            labels: set[str] = set()
            for block in self._stored_blocks():
                labels.update(block.columns[spec.name].classes or ())
            table = ClassTable.of_stream(spec, class_order(labels, spec.classes))
            _, classes = number_classes([table], self.group.data.before_data)
        is_any_resampled = column is None and any(
            isinstance(block.streams[spec.name].source, Resampled)
            for block in self._stored_blocks()
        )
        title = f"merging {spec.name}"
        blocks = tqdm(self._stored_blocks(), title, self.blocks.count, leave=False, disable=None)
        store_frames = partial(add_locations, is_any_resampled=is_any_resampled)
        store_stream(blocks, spec.name, folder, store_frames, classes)

    def _check_unique_ids(self) -> None:
        """Compares the hashes of all blocks' ids, in as many rounds as the memory asks for."""
        paths = [self._folder(number) / _HASHES_FILE for number in range(self.blocks.count)]
        hash_count = sum(path.stat().st_size for path in paths) // 8
        rounds = hash_count // HASHES_AT_ONCE + 1
        for remainder in range(rounds):
            of_blocks = map(np.load, paths)
            hashes = np.concatenate([some[some % rounds == remainder] for some in of_blocks])
            hashes.sort()
            repeated = hashes[1:][hashes[1:] == hashes[:-1]]
            if len(repeated):
                self._compare_ids(paths, repeated)

    def _compare_ids(self, hash_paths: list[Path], hashes: np.ndarray) -> None:
        """Raises if two of the ids that have these hashes are the same."""
        first_seen_at: dict[str, str] = {}
        for path, block in zip(hash_paths, self._stored_blocks(), strict=True):
            for sequence in np.flatnonzero(np.isin(np.load(path), hashes)).tolist():
                name = block.ids[sequence]
                where = next(iter(block.streams.values())).where(sequence)
                if name in first_seen_at:
                    places = f"{first_seen_at[name]} and {where}"
                    text = f"id {name!r} is a duplicate ({places}): rename one"
                    raise DataError.of(Problem(ProblemKind.TABLE, text, name))
                first_seen_at[name] = where

    def _stored_blocks(self) -> Iterator[Sequences]:
        return map(self._stored_block, range(self.blocks.count))

    def _stored_block(self, number: int) -> Sequences:
        streams = []
        for stream_number, spec in enumerate(self.blocks.specs):
            path = str(self._folder(number) / str(stream_number))
            kept_keys = {key: getattr(spec, key) for key in KEPT_KEYS}
            streams.append(list_stream(StreamSpec(spec.name, path, INDEXED, **kept_keys)))
        return join(streams)

    def _folder(self, number: int) -> Path:
        return self.work.path / f"{digest([_WORK_VERSION, self.blocks.key])}-{number}"


class NoLongerNeeded(Exception):
    """Rank 0 has written the index while this rank was still at work."""


class WorkFolder:
    """One rank's view of the folder in which the blocks of the index at `out` wait."""

    def __init__(self, out: Path, overwrite: bool) -> None:
        self.path = out.with_name(f"{out.name}.indexing")
        self.rank, self.world_size = launched_ranks()
        self.blocks_made = 0
        """How many blocks this rank has finished in this run."""
        self.left_by_earlier_runs: set[str] = set()
        """The names of the blocks that were there at the start. Only rank 0 checks them."""
        if self.rank == 0 and self.path.is_dir():
            self.left_by_earlier_runs = set(os.listdir(self.path))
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
        """Yields hooks that read headers through this folder, and drops them for bad data."""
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
        key = digest([_WORK_VERSION, file_format.cache_key, *entries])
        path = self.path / f"headers-{key}.json"
        headers = _load_headers(path, file_format, entries, name)
        is_old = path.name in self.left_by_earlier_runs
        if headers and is_old and _any_changed(file_format, entries, headers.rows, time.time_ns()):
            headers = None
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


def _any_changed(file_format: Format, entries: list[str], rows: np.ndarray, read_at: int) -> bool:
    """Returns whether a local file has changed since these rows of `Headers` were read."""
    paths = [Member.file_of(file_format.file_of(entry)) for entry in entries]
    versions = dict(zip(paths, rows[:, [SIZE, STAMP]].tolist(), strict=True))

    def is_changed(path: str) -> bool:
        size, stamp = versions[path]
        try:
            info = os.stat(path)
        except (OSError, ValueError):
            return size > 0
        if size == 0:  # it could not be read, and may have been mended
            return info.st_ctime_ns >= read_at
        return has_changed(info, size, stamp)

    local_paths = [path for path in versions if not is_url(path)]
    return any(for_each_file(is_changed, local_paths, "looking for changes"))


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
