"""Short hashes that are the same in every process. Users' states and indexes hold them."""

import hashlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

_LINES_AT_ONCE = 2**16


def digest(column: Any) -> str:
    """Returns 16 hex digits for an array of integers, or for any other values as lines of text.

    A column that has a `digest` of its own is not read.
    """
    if hasattr(column, "digest"):
        return column.digest
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "biu":
            integers = np.ascontiguousarray(column, "<i8").reshape(-1)
            return hashlib.sha256(integers.data).hexdigest()[:16]
        column = column.tolist()
    hasher = hashlib.sha256()
    remaining = iter(column)
    separator = b""
    while some := list(islice(remaining, _LINES_AT_ONCE)):
        hasher.update(separator + as_lines(some))
        separator = b"\n"
    return hasher.hexdigest()[:16]


def as_lines(values: Iterable[object]) -> bytes:
    """Returns the values as UTF-8, with a line feed between each two."""
    return "\n".join(map(str, values)).encode("utf-8", "surrogatepass")


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """Returns 64 bits for each text."""
    hashes = bytearray()
    for text in texts:
        hashes += hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return np.frombuffer(hashes, "<u8")


def hash_key(*facts: object) -> int:
    """Returns 63 bits that stand for these facts, as the key of something that is cached."""
    hashed = hashlib.blake2b(ascii(facts).encode(), digest_size=8).digest()
    return int.from_bytes(hashed, "big") >> 1
