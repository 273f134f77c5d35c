"""The folder `OUT.indexing`, in which the finished pieces of an index wait.

A piece appears whole or not at all, and rank 0 makes any that is missing. So ranks share the work
without talking or waiting, and a run that was killed goes on where it stopped.
"""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from seqchunk._util import values

_PIECE = re.compile(
    r"headers-[0-9a-f]{16}\.json|\.[0-9a-f]{32}\.partial|[0-9a-f]{16}-\d+(\.[0-9a-f]{8}\.partial)?"
)


class NoLongerNeeded(Exception):
    """Rank 0 has written the index while this rank was still at work."""


class Work:
    def __init__(self, out: Path, overwrite: bool) -> None:
        self.rank, self.world_size = _launched_as()
        self.folder = out.with_name(f"{out.name}.indexing")
        self.count = 0
        """The pieces that this rank has made."""
        self._recipe = out / "recipe.yaml"
        self._replaced = self._index_at_out() if overwrite else None

    def check_needed(self) -> None:
        if self.rank > 0 and self._index_at_out() not in (None, self._replaced):
            raise NoLongerNeeded

    def _index_at_out(self) -> tuple[int, int] | None:
        try:
            found = self._recipe.stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns

    def clean(self, pattern: str = "*") -> None:
        """Removes these pieces, also those of earlier runs, and nothing else."""
        with suppress(OSError):  # other ranks may be writing or cleaning too
            for path in self.folder.glob(pattern):
                if _PIECE.fullmatch(path.name) and path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                elif _PIECE.fullmatch(path.name):
                    path.unlink(missing_ok=True)
            self.folder.rmdir()


def _launched_as() -> tuple[int, int]:
    """The rank and the number of ranks, as `torchrun` gives them."""
    if "RANK" not in os.environ:
        return 0, 1
    world_size = values.whole("WORLD_SIZE", os.environ.get("WORLD_SIZE", 1))
    return values.whole("RANK", os.environ["RANK"], 0, world_size - 1), world_size
