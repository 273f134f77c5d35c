"""The members of a tar, each a range of its bytes."""

import json
import posixpath
import re
import tarfile
from typing import NamedTuple

import numpy as np

from seqchunk.errors import Unreadable
from seqchunk.storage.blob import Blob, Version
from seqchunk.storage.cache import Arrays, cached_for_all

_COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_ADDRESS = re.compile(r"(.*?)::(\d+),(\d+),(\d+),(-?\d+)::(.*)", re.S)


class Member(NamedTuple):
    tar: str
    start: int
    size: int
    version: Version
    """The tar's, when it was listed."""
    name: str

    @property
    def path(self) -> str:
        """All of this as one text, which stands in a table like any file's path."""
        size, stamp = self.version
        return f"{self.tar}::{self.start},{self.size},{size},{stamp}::{self.name}"

    @staticmethod
    def at(path: str) -> "Member | None":
        if "::" not in path or not (found := _ADDRESS.fullmatch(path)):
            return None
        start, size, *version = map(int, found.group(2, 3, 4, 5))
        return Member(found[1], start, size, Version(*version), found[6])

    @staticmethod
    def file_of(path: str) -> str:
        """The tar of a member's path. Any other path stays as it is."""
        found = "::" in path and _ADDRESS.fullmatch(path)
        return found[1] if found else path


def list_members(path: str, tar: Blob) -> list[Member]:
    """The files in a tar, in its own order."""
    found = cached_for_all(tar, "tar-1", lambda: _walk(tar))
    names = json.loads(found["names"].tobytes())
    spans = zip(found["spans"].tolist(), names, strict=True)
    return [Member(path, start, size, tar.version, name) for (start, size), name in spans]


def _walk(tar: Blob) -> Arrays:
    headers: list[tarfile.TarInfo] = []
    try:
        with tarfile.open(fileobj=tar.file(), mode="r:") as archive:
            headers.extend(archive)
            end = archive.offset
    except (tarfile.TarError, ValueError, RecursionError) as error:
        _raise_if_compressed(tar)
        raise _damaged(str(error), headers) from error
    # tarfile takes a damaged header, or a cut between two members, for the end.
    tail = tar.read(end, 2 * tarfile.RECORDSIZE)
    if not tail.startswith(bytes(tarfile.BLOCKSIZE)):
        raise _damaged(f"byte {end} starts neither a member nor the end", headers)
    if tail.strip(b"\0"):
        raise Unreadable(
            f"more follows its end at byte {end}: it is damaged, or tars were joined with `cat`. "
            "Name each tar by itself, or join them with `tar --concatenate`."
        )
    if sparse := [each.name for each in headers if each.issparse()]:
        raise Unreadable(f"its member {sparse[0]} is sparse: write the tar without --sparse")
    files = [each for each in headers if each.isreg() or each.islnk() or each.issym()]
    by_name = {posixpath.normpath(each.name): each for each in files}
    names = [posixpath.normpath(each.name) for each in files]
    return {
        "names": np.frombuffer(json.dumps(names).encode(), np.uint8),
        "spans": np.array([_span(each, by_name) for each in files], np.int64).reshape(-1, 2),
    }


def _span(file: tarfile.TarInfo, by_name: dict[str, tarfile.TarInfo]) -> tuple[int, int]:
    """A link has the bytes of the file that it names, or none if that is not in the tar."""
    if not file.isreg():
        folder = posixpath.dirname(file.name) if file.issym() else ""
        file = by_name.get(posixpath.normpath(posixpath.join(folder, file.linkname)), file)
    return file.offset_data, file.size if file.isreg() else 0


def _raise_if_compressed(tar: Blob) -> None:
    head = tar.read(0, 8)
    for start, program in _COMPRESSIONS.items():
        if head.startswith(start):
            raise Unreadable(
                "it is compressed, so a member cannot be read without all before it. Decompress "
                f"it once, as with `{program} -dc < FILE > shard.tar`."
            )


def _damaged(why: str, headers: list[tarfile.TarInfo]) -> Unreadable:
    if not headers:
        return Unreadable(f"it is no tar file ({why})")
    return Unreadable(
        f"it is truncated or damaged at or after its member {headers[-1].name} ({why}). Copy or "
        "write it again."
    )
