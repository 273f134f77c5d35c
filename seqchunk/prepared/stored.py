"""The folder in which `seqchunk pack` or `seqchunk index` stores one stream.

docs/large-corpora.md describes the format.
"""

import io
import json
import os
import zlib
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.core.layout import RAW, Layout
from seqchunk.errors import DataError, Unreadable, show
from seqchunk.storage.mapped import Mapped
from seqchunk.storage.paths import is_file, open_stream
from seqchunk.storage.strings import Strings
from seqchunk.storage.writing import ColumnWriter, TextWriter

VERSION = 2
HEAD, VERSION_1_INDEX = "index.json", "index.npz"
# What zipfile, numpy and json raise for bytes that have changed.
DAMAGE = (
    *(BadZipFile, EOFError, LookupError, TypeError, ValueError, Unreadable, RuntimeError),
    *(SyntaxError, TokenError, ArithmeticError, zlib.error),
)
_ONE_FOR_EACH_ID = {
    "frames": ("lengths", "layout", "shard"),
    "labels": ("numbers",),
    "turns": ("lengths", "counts"),
}


@dataclass(frozen=True)
class Stored:
    kind: str
    details: dict[str, Any]
    columns: dict[str, Any]
    """Of numbers or of texts. `ids` is one."""


def head_of(folder: str) -> str:
    old = os.path.join(folder, VERSION_1_INDEX)
    return old if is_file(old) else os.path.join(folder, HEAD)


def load(head_file: str) -> Stored:
    """Raises `OSError`, or one of `DAMAGE`."""
    # Read whole, so that a damaged offset is no error of the file system.
    with open_stream(head_file) as file:
        content = file.read()
    folder = os.path.dirname(head_file)
    if head_file.endswith(VERSION_1_INDEX):
        return _load_version_1(folder, content)
    head = json.loads(content)
    _check_version(folder, head["version"], VERSION)
    if head.pop("checksum") != digest([json.dumps(head)]):
        raise ValueError("its checksum is wrong")
    columns = {
        name: (Strings.mapped if "edges" in about else Mapped)(os.path.join(folder, name), about)
        for name, about in head["columns"].items()
    }
    return Stored(head["kind"], head, columns)


def _load_version_1(folder: str, content: bytes) -> Stored:
    with np.load(io.BytesIO(content)) as saved:
        head = json.loads(saved["head"].tobytes())
        _check_version(folder, head["version"], 1)
        arrays = {name: saved[name].astype(np.int64) for name in saved if name != "head"}
    for name in _ONE_FOR_EACH_ID[head["kind"]]:
        if arrays[name].shape != (len(head["ids"]),) or arrays[name].min() < 0:
            raise ValueError(f"its {name} do not fit its ids")
    return Stored(head["kind"], head, arrays | {"ids": Strings.of(head["ids"])})


def _check_version(folder: str, found: object, expected: int) -> None:
    if found != expected:
        raise DataError(
            f"{folder} has the stored format {show(found)}, and this seqchunk reads up to version "
            f"{VERSION}: upgrade seqchunk"
        )


class StoredWriter:
    """Each column grows at its end. The head is written last."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        self.folder = folder
        self.details: dict[str, Any] = {}
        self._columns: dict[str, ColumnWriter | TextWriter] = {}

    def column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = ColumnWriter(self.folder / name)
        return self._columns[name]

    def texts(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = TextWriter(self.folder / name)
        return self._columns[name]

    def number_of(self, key: str, value: Any) -> int:
        """Its place in the list `details[key]`, to which it is added if it is new."""
        known = self.details.setdefault(key, [])
        if value not in known:
            known.append(value)
        return known.index(value)

    def close(self, marked: dict[str, int]) -> None:
        """`marked` are the ids that must be found without a search, with their rows."""
        columns = {name: writer.close() for name, writer in self._columns.items()}
        columns["ids"]["marked"] = marked
        head = {"version": VERSION, **self.details, "columns": columns}
        with open(self.folder / HEAD, "w", encoding="ascii") as file:
            json.dump(head | {"checksum": digest([json.dumps(head)])}, file)
            file.flush()
            os.fsync(file.fileno())


def layout_as_json(layout: Layout) -> dict[str, Any]:
    channel = list(layout.channel) if isinstance(layout.channel, tuple) else layout.channel
    return {
        "coding": layout.coding,
        "shape": list(layout.stored_shape),
        "rate": layout.rate and str(layout.rate),
        "access": layout.access,
        "channel": channel,
    }


def layouts_from_json(listed: list[dict[str, Any]]) -> list[Layout]:
    return [_layout(**each) for each in listed]


def _layout(
    coding: str, shape: list[int], rate: str | None, access: str = RAW, channel: Any = None
) -> Layout:
    exact = None if rate is None else Fraction(rate)
    rate_or_none = int(exact) if exact and exact % 1 == 0 else exact
    channel = tuple(channel) if isinstance(channel, list) else channel
    layout = Layout(coding, tuple(shape), rate_or_none, access, channel)
    if not layout.is_audio:
        Layout.of_array(layout.stored_dtype, layout.stored_shape)  # raises unless it is a number
    return layout
