"""Folders that appear whole or not at all, and never in place of a user's files."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seqchunk.errors import ConfigError


def resolved(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def file_name(number: int, text: str) -> str:
    """A name that is safe on any file system, whatever an id or a stream is called."""
    return f"{number:02}-{re.sub(r'[^A-Za-z0-9_-]+', '_', text)[-60:]}"


def is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def check_free(folder: Path) -> None:
    if not is_free(folder):
        raise ConfigError(f"{folder} exists and is no empty folder: name a new one")
    if folder.exists() and (folder.samefile(".") or folder.is_mount()):
        raise ConfigError(
            f"{folder} is the working directory or a mount point: name a new folder inside it"
        )


@contextmanager
def staged(folder: Path, replace: bool = False) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `folder` if the block ends without an error."""
    if not replace:
        check_free(folder)
    work = folder.with_name(f"{folder.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    (work / "new").mkdir(parents=True)
    try:
        yield work / "new"
        if replace:
            folder.rename(work / "old")
        (work / "new").rename(folder)
    finally:
        if (work / "old").exists() and not folder.exists():
            (work / "old").rename(folder)
        shutil.rmtree(work)
