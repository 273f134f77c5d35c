"""Keeps a pack or index that was overwritten, for as long as a running job may read it.

On NFS, a file that one machine removes is gone for all, and another machine's map of it gives
SIGBUS. A file that is only moved stays good. So `--overwrite` moves OUT to `OUT.replaced/NAME`.
A job that looks for a file by its old path, as for a shard or in a spawned worker, looks there too.

Jobs hold a shared lock on what they have mapped. On a shared disk, another machine's lock may not
be seen, so there a copy also stays for a while without one.
"""

import fcntl
import glob
import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO

DAYS_KEPT_ON_A_SHARED_DISK = 7
MOUNTS = Path("/proc/self/mounts")
_LOCAL_FILE_SYSTEMS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay")
_COPY = re.compile(r"(\d+)-[0-9a-f]{8}")


def folder_of_copies(out: Path) -> Path:
    return out.with_name(f"{out.name}.replaced")


def new_place(out: Path) -> Path:
    """Returns where `out` is to be moved. The name says when that was."""
    folder = folder_of_copies(out)
    folder.mkdir(exist_ok=True)
    return folder / f"{int(time.time())}-{uuid.uuid4().hex[:8]}"


def places_of(path: str) -> list[str]:
    """Returns where a file of a stream's folder may lie by now, starting with `path` itself."""
    file = Path(os.path.realpath(path))
    if len(file.parents) < 4:
        return [path]
    out = file.parents[2]
    copies = glob.glob(os.path.join(glob.escape(str(folder_of_copies(out))), "*"))
    return [path, *(os.path.join(copy, file.relative_to(out)) for copy in copies)]


def mark_in_use(file: IO[bytes]) -> None:
    """Takes a lock that lasts until this file and every map of it are closed."""
    with suppress(OSError):  # the file system may have no locks
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)


def remove_unused_copies(out: Path) -> None:
    folder = folder_of_copies(out)
    days_kept = 0 if _is_local(folder) else DAYS_KEPT_ON_A_SHARED_DISK
    with suppress(OSError):
        for copy in list(folder.iterdir()):
            name = _COPY.fullmatch(copy.name)
            if not name or time.time() < int(name[1]) + days_kept * 24 * 3600:
                continue
            if not any(map(_is_in_use, copy.rglob("*.sum"))):
                shutil.rmtree(copy, ignore_errors=True)
        folder.rmdir()


def _is_in_use(path: Path) -> bool:
    # NFS gives an exclusive lock only to a writer.
    mode = "r+b" if os.access(path, os.W_OK) else "rb"
    try:
        with open(path, mode) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, (BlockingIOError, PermissionError))
    return False


def _is_local(folder: Path) -> bool:
    """Returns whether a folder is known to lie on a disk of this machine alone."""
    file_system_at = {}
    with suppress(OSError):
        for line in os.fsdecode(MOUNTS.read_bytes()).splitlines():
            mount_point, file_system = line.split(" ")[1:3]
            file_system_at[Path(mount_point.replace(r"\040", " "))] = file_system
    for place in folder.parents:
        if place in file_system_at:
            return file_system_at[place] in _LOCAL_FILE_SYSTEMS
    return False
