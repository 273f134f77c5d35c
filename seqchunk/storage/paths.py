"""Opening any path, so that nobody else needs to know where it leads.

A path names a local file, an object on a server, or a member of a tar in either place.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from seqchunk.core.fill import open_file
from seqchunk.errors import DataError, Problem, kind_of, without_secrets
from seqchunk.storage.blob import Blob, LocalFile, Version
from seqchunk.storage.remote import RemoteObject, client, is_url, is_web
from seqchunk.storage.tar import Member


def open_blob(path: str, version: Version | None = None) -> Blob:
    """Opens a path's bytes, which must still have the `version`, if one is given.

    The caller closes the blob, as by `with`.
    """
    if member := Member.at(path):
        tar = open_blob(member.tar, member.version)
        return tar.subrange(member.start, member.size, shown(path))
    if is_url(path):
        return RemoteObject(path, version)
    return LocalFile(path, version)


def open_stream(path: str) -> BinaryIO:
    """Opens a buffered, seekable file object, to read from start to end. It raises OSError."""
    if is_url(path):
        return io.BufferedReader(RemoteObject(path).file())
    return open(path, "rb", opener=lambda name, _: open_file(name))


def shown(path: str) -> str:
    """Returns the path for messages, ids and extensions: a URL loses its query and password."""
    if member := Member.at(path):
        return f"{without_secrets(member.tar)}::{member.name}"
    return without_secrets(path)


def absolute(path: str, folder: str = "") -> str:
    """Resolves a relative path from `folder`, or else from the working directory."""
    if is_url(path):
        return path
    return os.path.join(folder or os.getcwd(), os.path.expanduser(path))


def is_file(path: str) -> bool:
    if not is_url(path):
        return os.path.isfile(path)
    host_and_key = path.partition("://")[2]
    key = host_and_key.partition("/")[2]
    if not key or key.endswith("/"):
        return False
    with reporting_failure("read", path):
        try:
            client().get(path, 0, 1)
        except FileNotFoundError:
            return False
    return True


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    # This is asked first, since keys that may read an object need not be allowed to list.
    if is_web(path) or is_file(path):
        return False
    with reporting_failure("list", path):
        return client().has_objects(path)


@contextmanager
def reporting_failure(verb: str, path: str) -> Iterator[None]:
    """Turns an OSError into a `DataError` that says "cannot <verb> <path>"."""
    try:
        yield
    except OSError as error:
        text = f"cannot {verb} {error.filename or shown(path)}: {error.strerror}"
        raise DataError.of(Problem(kind_of(error), text)) from error
