"""Tells which paths lead to one file, whatever links or packs lie between."""

import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from seqchunk._util.digests import hash_key

NO_FILE = -1
# So many files of a list are asked whether they are links. If one is, all are.
_SAMPLE_OF_A_POOL = 4096
_SAMPLE_OF_A_BLOCK = 64


class FileNumbers:
    """Numbers the files of a pool, and finds them again among those of a corpus.

    A file is an `Origin.file`: a path, a URL, or the `file_key` that a pack has in place of either.
    """

    def __init__(self, files: Sequence[str]) -> None:
        self._real_folder = cache(os.path.realpath)
        distinct = list(dict.fromkeys(filter(None, files)))
        has_links = _has_links(distinct, _SAMPLE_OF_A_POOL)
        self._numbers: dict[str, int] = {}
        for number, file in enumerate(distinct):
            real = self._real(file, has_links)
            self._numbers[file] = self._numbers.setdefault(real, number)
        self._names = {file.rpartition("/")[2] for file in self._numbers}
        self._has_keys = any(file.isdecimal() for file in distinct)
        self._by_key: dict[int, int] = {}
        self.stop = len(distinct)

    def numbers(self, files: Sequence[str]) -> np.ndarray:
        """Returns the number of each file, or `NO_FILE`."""
        has_links = _has_links(files, _SAMPLE_OF_A_BLOCK)
        return np.fromiter((self._number(file, has_links) for file in files), np.int64)

    def _number(self, file: str, may_be_link: bool) -> int:
        if file in self._numbers:
            return self._numbers[file]
        if file.isdecimal():
            return self._number_of_key(int(file))
        if not (may_be_link or self._has_keys or file.rpartition("/")[2] in self._names):
            return NO_FILE  # without asking the disk
        real = self._real(file, may_be_link)
        if self._has_keys and real not in self._numbers:
            return self._number_of_key(hash_key(real))
        return self._numbers.get(real, NO_FILE)

    def _number_of_key(self, key: int) -> int:
        if not self._by_key:
            for file, number in self._numbers.items():
                self._by_key[int(file) if file.isdecimal() else hash_key(file)] = number
        return self._by_key.get(key, NO_FILE)

    def _real(self, file: str, may_be_link: bool) -> str:
        if not file.startswith("/"):
            return file
        if may_be_link and os.path.islink(file):
            return os.path.realpath(file)
        folder, name = os.path.split(file)
        return os.path.join(self._real_folder(folder), name)


def file_key(file: str) -> int:
    """Returns what a pack stores of the file that an item came from, or 0 if that is not known."""
    if not file or file.isdecimal():
        return int(file or 0)
    return hash_key(os.path.realpath(file) if file.startswith("/") else file)


def _has_links(files: Sequence[str], sample_size: int) -> bool:
    sample = files[:: len(files) // sample_size + 1]
    return any(file.startswith("/") and os.path.islink(file) for file in sample)
