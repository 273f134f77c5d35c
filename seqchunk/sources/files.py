"""The source whose items are files, tar members or entries of an archive."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk.core import decodes
from seqchunk.core.decodes import Decodes
from seqchunk.core.extents import NONE, FileTable, Locations
from seqchunk.core.layout import RAW, Layout
from seqchunk.errors import Unreadable
from seqchunk.sources.formats.base import Format, Header
from seqchunk.sources.headers import (
    BLOB_START,
    DECODER,
    LAYOUT,
    OFFSET,
    SIZE,
    STAMP,
    HeaderReader,
    Headers,
    read_header,
    read_headers,
)
from seqchunk.sources.scan import raise_unless_bad_data
from seqchunk.sources.source import PLACEHOLDER, READ_ERRORS, Origin, Source
from seqchunk.storage.blob import Version
from seqchunk.storage.paths import open_blob, shown
from seqchunk.storage.remote import is_url
from seqchunk.storage.strings import Strings
from seqchunk.storage.tar import Member

_TRIES_FOR_A_LAYOUT = 100


class FileList(Protocol):
    """What `Files` needs of the manifest that lists them."""

    @property
    def path(self) -> str: ...

    @property
    def entries(self) -> Sequence[str]: ...

    def where(self, row: int) -> str: ...


class _Blobs(NamedTuple):
    """The local files that some items lie in."""

    files: FileTable
    file: np.ndarray
    """For each item, a number in `files`, or NONE."""
    end: np.ndarray
    """For each item, the byte of its file at which it ends."""


class OtherLength(Unreadable):
    """A file is not as long as the `lengths` table says."""


class Files(Source):
    """A source whose item n is the file that row n of a manifest names.

    Args:
        file_format: What reads the files.
        manifest: The rows that name them.
        root: The folder from which relative paths start.
        lengths: The frames of each file, if a table gives them. A header is then read only when
            its file is first needed, and must agree. Otherwise all are read at once.
        header_reader: What reads all headers at once.
    """

    def __init__(
        self,
        file_format: Format,
        manifest: FileList,
        root: str,
        lengths: np.ndarray | None,
        header_reader: HeaderReader = read_headers,
    ) -> None:
        self._manifest = manifest
        self._set_entries(file_format, manifest.entries, os.path.join(root, ""))
        if lengths is None or not self._trust_lengths(lengths):
            self._read_all_headers(header_reader)

    def _set_entries(self, file_format: Format, entries: Sequence[str], root: str) -> None:
        self.format = file_format
        # One entry is found fastest in a list, and many at once in `Strings`. Either may be given.
        self._entries = entries
        self._entry_column = Strings.of(entries)
        self._root = root
        # Once all headers are known, locating takes no Python work for each item.
        self._all_blobs: _Blobs | None = None
        self.broken = {}
        if len(entries) and is_url(self._entry(0)):
            self.medium = "network"
        self.decodes_quickly = file_format.decodes_quickly and self.medium == "file"

    def _read_all_headers(self, header_reader: HeaderReader) -> None:
        entries = list(map(self._absolute, self._entries))
        self.headers = header_reader(self.format, entries, self._manifest.path)
        self.lengths = self.headers.frames
        self.broken = self.headers.broken
        self.layouts = list(self.headers.layouts) or [PLACEHOLDER]
        self.layout_of = self.headers.rows[:, LAYOUT].astype(np.int32)
        self._all_blobs = self._find_blobs(np.arange(len(entries)))
        readable = np.flatnonzero(self.headers.rows[:, SIZE])
        if self.broken:
            entries = [entries[item] for item in readable.tolist()]
        for place, why in self.format.misfits(entries, self.headers.rows[readable, DECODER]):
            self.broken[int(readable[place])] = why
            self.lengths[readable[place]] = 0

    def _trust_lengths(self, lengths: np.ndarray) -> bool:
        """Takes every file to be like the first readable one. Returns False if there is none."""
        for item in range(min(len(lengths), _TRIES_FOR_A_LAYOUT)):
            try:
                header, _ = read_header(self.format, self._entry(item))
                break
            except READ_ERRORS as error:
                raise_unless_bad_data(error, self.where(item))
        else:
            return False
        self.trusts_lengths = True
        self._first_layout = header.layout
        self.headers = replace(Headers.unread(len(lengths)), frames=lengths)
        self.lengths = lengths
        self.layouts = [header.layout]
        self.layout_of = np.zeros(len(lengths), np.int32)
        # A table in the wrong unit could make sequences too short to be read at all.
        if header.frames != lengths[item]:
            self.broken[item] = _other_length(header.frames, lengths[item])
            lengths[item] = 0
        return True

    def entries_at(self, items: np.ndarray) -> list[str]:
        """Returns the entries of these items, with absolute paths."""
        return list(map(self._absolute, self._entry_column.at(items)))

    def origins(self, items: np.ndarray) -> list[Origin]:
        return list(map(Origin, self.entries_at(items)))

    def _entry(self, item: int) -> str:
        return self._absolute(self._entries[item])

    def _absolute(self, entry: str) -> str:
        if entry[0] == "/" or is_url(entry):
            return entry
        return self._root + entry

    def where(self, item: int) -> str:
        path = shown(self._entry(item))
        listed_at = shown(self._manifest.where(item))
        # The folder or tar that lists a file is named by the file's own path.
        if listed_at == shown(self._manifest.path) or path.startswith(listed_at):
            return path
        return f"{path} ({listed_at})"

    def locations(self, items: np.ndarray) -> Locations:
        blobs, rows = self._blobs_and_headers(items)
        has_offset = self._is_raw(blobs, rows)
        offsets = np.where(has_offset, rows[:, BLOB_START] + rows[:, OFFSET], NONE)
        return Locations.in_files(blobs.files, blobs.file, offsets)

    def decodes(self, items: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[Decodes]:
        blobs, rows = self._blobs_and_headers(items)
        is_local = blobs.file != NONE
        if not is_local.any():
            return []
        layouts = list(self.headers.layouts)
        rates = np.array([int(layout.rate or 0) for layout in layouts])
        offsets = rows[:, BLOB_START] + rows[:, OFFSET]
        columns = decodes.new_columns(
            start=starts,
            count=counts,
            size=blobs.end - offsets,
            length=self.headers.frames[items],
            rate=rates[rows[:, LAYOUT]],
            file=blobs.file,
            offset=offsets,
            layout=rows[:, LAYOUT],
            codec=np.where(self._is_raw(blobs, rows), decodes.UNCODED, NONE),
        )
        table = Decodes(columns, np.arange(len(items)), layouts, blobs.files).take(is_local)
        self.format.plan_decodes(table, rows[is_local, DECODER])
        return [table.take(table.columns[decodes.CODEC] != NONE)]

    def _is_raw(self, blobs: _Blobs, rows: np.ndarray) -> np.ndarray:
        """Returns for each item whether it has raw frames in a local file."""
        is_raw_layout = np.array([x.access == RAW for x in self.headers.layouts] or [False])
        return (blobs.file != NONE) & is_raw_layout[rows[:, LAYOUT]]

    def _blobs_and_headers(self, items: np.ndarray) -> tuple[_Blobs, np.ndarray]:
        if self._all_blobs:
            blobs = self._all_blobs
            places = items
        else:
            distinct, places = np.unique(items, return_inverse=True)
            blobs = self._find_blobs(distinct)
        # The headers are taken last, since a thread may meanwhile read one that was put off.
        return _Blobs(blobs.files, blobs.file[places], blobs.end[places]), self.headers.rows[items]

    def _find_blobs(self, items: np.ndarray) -> _Blobs:
        rows = self.headers.rows[items]
        has_file = (rows[:, SIZE] > 0) & (rows[:, BLOB_START] != NONE)
        local = rows[has_file]
        paths = list(map(self.format.file_of, self.entries_at(items[has_file])))
        local_ends = local[:, SIZE].copy()
        # Only the members of a tar start after the first byte of their file.
        for number in np.flatnonzero(local[:, BLOB_START]).tolist():
            if member := Member.at(paths[number]):
                paths[number] = member.tar
                local_ends[number] = member.start + member.size
        ends = np.zeros(len(items), np.int64)
        ends[has_file] = local_ends
        files = FileTable.of(paths, local[:, SIZE], local[:, STAMP])
        return _Blobs(files, np.where(has_file, np.cumsum(has_file) - 1, NONE), ends)

    def identity(self, item: int) -> int:
        entry = self._entry(item)
        with open_blob(self.format.file_of(entry)) as blob:
            return blob.identity and hash_key(blob.identity, shown(entry), self.format.cache_key)

    def decode(self, item: int, start: int, out: np.ndarray) -> None:
        if item in self.broken:
            raise Unreadable(self.broken[item])
        header, version = self.headers.get(item) or self._read_late_header(item)
        entry = self._entry(item)
        with open_blob(self.format.file_of(entry), version) as blob:
            if header.layout.access == RAW:  # it lies on a server, or its header was read only now
                blob.read_into(out, header.offset + start * header.layout.stored_bytes)
            else:
                self.format.decode(entry, blob, header, start, out)

    def check_unchanged(self, item: int) -> None:
        if self.trusts_lengths and not self.headers.get(item):
            self._read_late_header(item)

    def _read_late_header(self, item: int) -> tuple[Header, Version]:
        """Reads a header that `lengths` put off, and checks it against what was assumed."""
        entry = self._entry(item)
        header, version = read_header(self.format, entry)
        if header.frames != self.lengths[item]:
            raise OtherLength(_other_length(header.frames, self.lengths[item]))
        first = self._first_layout
        if replace(header.layout, access=first.access) != first:
            raise Unreadable(
                f"with `lengths`, all files must be like the first ({_describe(first)}), but "
                f"this one is {_describe(header.layout)}: remove `lengths`"
            )
        self.headers.put(item, self.format.file_of(entry), header, version)
        return header, version


class IndexedFiles(Files):
    """Files whose absolute paths and headers an index has kept, so that opening reads nothing.

    `layouts` and `layout_of` are those of the headers, after keys such as `channel` were applied.
    """

    advice = "If the data was changed on purpose, run `seqchunk index` again."

    def __init__(
        self,
        file_format: Format,
        entries: Sequence[str],
        headers: Headers,
        layouts: list[Layout],
        layout_of: np.ndarray,
    ) -> None:
        self._set_entries(file_format, entries, root="")
        self.headers = headers
        self.lengths = headers.frames
        self.layouts = layouts
        self.layout_of = layout_of

    def where(self, item: int) -> str:
        return shown(self._entry(item))


def _other_length(frames: int, listed_frames: int) -> str:
    return (
        f"it has {frames} frames, but the lengths table says {listed_frames}: correct the table, "
        "or remove `lengths`"
    )


def _describe(layout: Layout) -> str:
    rate = f" at {layout.rate} Hz" if layout.rate else ""
    return f"{layout.coding} frames of shape {layout.stored_shape}{rate}"
