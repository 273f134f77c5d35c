"""Opening and listing any path, so that nobody else needs to know where it leads."""

import glob
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

from seqchunk.core.fill import open_file
from seqchunk.errors import DataError, Problem, kind_of, without_secrets
from seqchunk.storage.blob import Blob, OwningPart, Version
from seqchunk.storage.client import client
from seqchunk.storage.local import LocalFile
from seqchunk.storage.remote import RemoteObject
from seqchunk.storage.tar import Member
from seqchunk.storage.urls import is_url, is_web


def open_blob(path: str, version: Version | None = None) -> Blob:
    """With a `version`, the bytes must still have it. Close the blob, as by `with`."""
    if member := Member.at(path):
        tar = open_blob(member.tar, member.version)
        return OwningPart(tar, member.start, member.size, shown(path))
    return RemoteObject(path, version) if is_url(path) else LocalFile(path, version)


def open_stream(path: str) -> BinaryIO:
    """A buffered, seekable file object, for what is read from start to end. It raises OSError."""
    if is_url(path):
        return io.BufferedReader(RemoteObject(path).file())
    return open(path, "rb", opener=lambda name, _: open_file(name))


def shown(path: str) -> str:
    """For messages, ids and telling a file by its extension: a URL loses its query and password."""
    if member := Member.at(path):
        return f"{without_secrets(member.tar)}::{member.name}"
    return without_secrets(path)


def absolute(path: str, folder: str = "") -> str:
    """A relative path starts from `folder`, or else from the working directory."""
    if is_url(path):
        return path
    return os.path.join(folder or os.getcwd(), os.path.expanduser(path))


def is_file(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    if not path.partition("://")[2].partition("/")[2] or path.endswith("/"):
        return False
    with _reporting("read", path):
        try:
            client().get(path, 0, 1)
        except FileNotFoundError:
            return False
    return True


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    # Asked first, since keys that may read an object need not be allowed to list.
    if is_web(path) or is_file(path):
        return False
    with _reporting("list", path):
        return client().has_objects(path)


def split_glob(path: str) -> tuple[str, str]:
    """The fixed folder and the pattern below it, which is "" unless the path is a glob."""
    if not is_url(path):
        folder = next(each for each in [Path(path), *Path(path).parents] if each.is_dir())
        rest = os.path.relpath(path, folder)
        is_glob = glob.escape(rest) != rest and not os.path.exists(path)
        return (str(folder), rest) if is_glob else (str(Path(path)), "")
    found = re.fullmatch(r"(\w+://[^/]*(?:/[^*?[]*)?)/([^/]*[*?[].*)", shown(path))
    return (found[1], found[2]) if found and not is_file(path) else (path.rstrip("/"), "")


def list_files(folder: str, pattern: str = "") -> list[str]:
    """Names relative to the folder, in no order: those that match, or else all at any depth.

    Hidden names are left out, unless the pattern spells their dot.
    """
    if is_web(folder):
        raise DataError(
            f"cannot list {shown(folder)}, since a web server has no listing: name the files with "
            "a range such as {000..127}.tar, a list or a table"
        )
    with _reporting("list", folder):
        if is_url(folder):
            parts = (pattern or "**").split("/")
            names = client().names(folder, recursive=len(parts) > 1 or parts == ["**"])
            return [name for name in names if _matches(name.split("/"), parts)]
        if not pattern:
            return list(_walk(folder, "", ()))
        found = set(glob.glob(pattern, root_dir=folder, recursive=True))
        return [name for name in found if not os.path.isdir(os.path.join(folder, name))]


@contextmanager
def _reporting(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        text = f"cannot {verb} {error.filename or shown(path)}: {error.strerror}"
        raise DataError.of(Problem(kind_of(error), text)) from error


def _walk(folder: str, prefix: str, above: tuple[str, ...]) -> Iterator[str]:
    """Follows links, except those back into a folder above."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    """As `glob` would decide, for a path and a pattern that are split at their slashes."""
    if not names or not patterns:
        return not names and not patterns
    is_hidden = names[0].startswith(".") and not patterns[0].startswith(".")
    if patterns[0] != "**":
        fits = not is_hidden and fnmatchcase(names[0], patterns[0])
        return fits and _matches(names[1:], patterns[1:])
    if _matches(names, patterns[1:] or ["*"]):
        return True
    return not is_hidden and _matches(names[1:], patterns)
