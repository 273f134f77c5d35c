"""Lists the members of a tar, each of which is a range of its bytes."""

import json
import posixpath
import re
import tarfile
from typing import NamedTuple

import numpy as np

from seqchunk.core.probes import TarListing, list_tar
from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob, LocalFile, Version
from seqchunk.storage.cache import NamedArrays, cached_for_all

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
# A tar is filled up with zeros to a whole record, which is 10 KiB unless its writer chose more.
_MOST_PADDING = 2**24
_MOST_LINKS = 40
_ADDRESS = re.compile(r"::(\d+),(\d+),(\d+),(-?\d+)::")


class Member(NamedTuple):
    """A file in a tar."""

    tar: str
    start: int
    size: int
    version: Version
    """The version that the tar had when it was listed."""
    name: str

    @property
    def path(self) -> str:
        """One text with all these fields, which stands in a table like any file's path."""
        size, stamp = self.version
        return f"{self.tar}::{self.start},{self.size},{size},{stamp}::{self.name}"

    @staticmethod
    def at(path: str) -> "Member | None":
        """Returns the member whose `path` this is, or None for any other path."""
        match = "::" in path and _ADDRESS.search(path)
        if not match:
            return None
        start, size, tar_size, stamp = map(int, match.groups())
        tar = path[: match.start()]
        return Member(tar, start, size, Version(tar_size, stamp), path[match.end() :])

    @staticmethod
    def file_of(path: str) -> str:
        """Returns the tar of a member's path. Any other path stays as it is."""
        match = "::" in path and _ADDRESS.search(path)
        return path[: match.start()] if match else path


def list_members(path: str, tar: Blob) -> list[Member]:
    """Returns the files in a tar, in its own order."""
    listing = cached_for_all(tar, "tar-2", lambda: _walk(tar))
    names = json.loads(listing["names"].tobytes())
    ranges = listing["spans"].tolist()
    return [
        Member(path, start, size, tar.version, name)
        for (start, size), name in zip(ranges, names, strict=True)
    ]


def _walk(tar: Blob) -> NamedArrays:
    listing = list_tar(tar.name, *tar.version) if isinstance(tar, LocalFile) else None
    if listing:
        _check_nothing_follows(tar, listing.end, tar.read(listing.end, _MOST_PADDING))
    else:
        listing = _list_any(tar)
    names = list(map(posixpath.normpath, listing.names))
    return {"names": np.frombuffer(json.dumps(names).encode(), np.uint8), "spans": listing.spans}


def _check_nothing_follows(tar: Blob, end: int, tail: bytes) -> None:
    if tail.strip(b"\0") or end + len(tail) < tar.size:
        raise Unreadable(
            f"more follows its end at byte {end}: it is damaged, or tars were joined with `cat`. "
            "Name each tar by itself, or join them with `tar --concatenate`."
        )


def _list_any(tar: Blob) -> TarListing:
    headers: list[tarfile.TarInfo] = []
    try:
        with tarfile.open(fileobj=tar.file(), mode="r:") as archive:
            headers.extend(archive)
            end = archive.offset
    except (tarfile.TarError, ValueError, RecursionError) as error:
        head = tar.read(0, 8)
        for magic, program in _COMPRESSIONS.items():
            if head.startswith(magic):
                raise Unreadable(
                    "it is compressed, so a member cannot be read without all before it. "
                    f"Decompress it once, as with `{program} -dc < FILE > shard.tar`."
                ) from error
        raise _damaged(str(error), headers) from error
    # tarfile takes a damaged header, or a cut between two members, for the end.
    tail = tar.read(end, _MOST_PADDING)
    if not tail.startswith(bytes(tarfile.BLOCKSIZE)):
        raise _damaged(f"byte {end} starts neither a member nor the end", headers)
    _check_nothing_follows(tar, end, tail)
    for header in headers:
        if header.issparse():
            raise Unreadable(f"its member {header.name} is sparse: write the tar without --sparse")
    files = [header for header in headers if header.isreg() or header.islnk() or header.issym()]
    names = [posixpath.normpath(file.name) for file in files]
    by_name = dict(zip(names, files, strict=True))
    ranges = [_start_and_size(file, by_name) for file in files]
    return TarListing(names, np.array(ranges, np.int64).reshape(-1, 2), end)


def _start_and_size(file: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tuple[int, int]:
    # A link has the bytes of the file that it names, or none if that is not in the tar.
    for _ in range(_MOST_LINKS):
        if file.isreg():
            return file.offset_data, file.size
        folder = posixpath.dirname(file.name) if file.issym() else ""
        file = by_name.get(posixpath.normpath(posixpath.join(folder, file.linkname)), file)
    return file.offset_data, 0


def _damaged(why: str, headers: list[tarfile.TarInfo]) -> Unreadable:
    if not headers:
        return Unreadable(f"it is no tar file ({why})")
    return Unreadable(
        f"it is truncated or damaged at or after its member {headers[-1].name} ({why}). Copy or "
        "write it again."
    )
