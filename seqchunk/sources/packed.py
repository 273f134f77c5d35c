"""A stream that `seqchunk pack` wrote: a folder with an index and shards of raw frames.

docs/commands.md describes the format.
"""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from seqchunk.errors import ConfigError, DataError, show
from seqchunk.sources.base import Source
from seqchunk.sources.descriptors import OpenFiles
from seqchunk.sources.formats import read_into
from seqchunk.sources.layout import Layout, Unreadable
from seqchunk.sources.rttm import Activity
from seqchunk.sources.spec import StreamSpec
from seqchunk.sources.streams import Column
from seqchunk.sources.tables import Table

VERSION = 1
INDEX = "index.npz"
_ONE_FOR_EACH_ID = {
    "frames": ("lengths", "layout", "shard"),
    "labels": ("numbers",),
    "turns": ("lengths", "counts"),
}


@dataclass(frozen=True)
class Index:
    kind: str
    ids: list[str]
    details: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def save(self, folder: Path) -> None:
        head = {"version": VERSION, "kind": self.kind, "ids": self.ids, **self.details}
        arrays: dict[str, Any] = {name: each.astype("<i8") for name, each in self.arrays.items()}
        with open(folder / INDEX, "wb") as file:
            np.savez(file, head=np.frombuffer(json.dumps(head).encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())

    @staticmethod
    def load(folder: str) -> "Index":
        with open(os.path.join(folder, INDEX), "rb") as file, np.load(file) as saved:
            head = json.loads(saved["head"].tobytes())
            if head["version"] != VERSION:
                raise DataError(
                    f"{folder} has the packed format {show(head['version'])}, and this seqchunk "
                    f"reads version {VERSION}: upgrade seqchunk"
                )
            arrays = {name: saved[name].astype(np.int64) for name in saved if name != "head"}
        for name in _ONE_FOR_EACH_ID[head["kind"]]:
            if arrays[name].shape != (len(head["ids"]),) or arrays[name].min() < 0:
                raise ValueError(f"its {name} do not fit its ids")
        return Index(head["kind"], head["ids"], head, arrays)


def open_packed(spec: StreamSpec) -> tuple[Table, Source | Column]:
    spec.refuse("type packed", "lengths", "root")
    try:
        index = Index.load(spec.path)
        table, arrays = Table(spec.path, index.ids, []), index.arrays
        if index.kind == "labels":
            spec.refuse("a label", "hop", "length", "segments", "sample_rate", "channel", "level")
            return table, Column(arrays["numbers"], index.details["classes"])
        if index.kind == "turns":
            spec.refuse("speaker turns", "sample_rate", "channel")
            turns = np.split(arrays["turns"], np.cumsum(arrays["counts"])[:-1])
            return table, Activity(spec.path, turns, arrays["lengths"], spec.hop or 1)
        return table, Shards(spec.path, index)
    except OSError as error:
        raise DataError(
            f"stream {spec.name!r}: cannot read {os.path.join(spec.path, INDEX)}: "
            f"{error.strerror}. Use the recipe.yaml that `seqchunk pack` wrote, beside its folders."
        ) from error
    except (BadZipFile, EOFError, LookupError, TypeError, ValueError, Unreadable) as error:
        if isinstance(error, ConfigError):
            raise
        raise DataError(
            f"stream {spec.name!r}: {os.path.join(spec.path, INDEX)} is damaged ({error}). Copy or "
            "pack it again."
        ) from error


def shard_name(number: int) -> str:
    return f"{number:04}.raw"


def locate(sizes: np.ndarray, shard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items of so many bytes: where each starts in its shard, and the size of each shard."""
    if not np.isin(np.diff(shard, prepend=0), (0, 1)).all():
        raise ValueError("its shards are out of order")
    edges = np.concatenate([[0], np.cumsum(sizes)])
    shard_edges = edges[np.searchsorted(shard, np.arange(shard[-1] + 2))]
    return edges[:-1] - shard_edges[shard], np.diff(shard_edges)


def layout_as_json(layout: Layout) -> dict[str, Any]:
    rate = layout.rate and str(layout.rate)
    return {"coding": layout.coding, "shape": layout.stored_shape, "rate": rate}


def _layout(coding: str, shape: list[int], rate: str | None) -> Layout:
    exact = None if rate is None else Fraction(rate)
    layout = Layout(coding, tuple(shape), int(exact) if exact and exact % 1 == 0 else exact)
    if not layout.is_audio:
        Layout.of_array(layout.stored_dtype, layout.stored_shape)  # refuses what is no number
    return layout


class Shards(Source):
    """No file stays open between reads."""

    def __init__(self, folder: str, index: Index) -> None:
        self.layouts = [_layout(**each) for each in index.details["layouts"]]
        self.lengths, self.layout_of = index.arrays["lengths"], index.arrays["layout"]
        self._shard, self.broken = index.arrays["shard"], {}
        self._frame_bytes = np.array([each.stored_bytes for each in self.layouts])[self.layout_of]
        self._offset, sizes = locate(self.lengths * self._frame_bytes, self._shard)
        self._paths = [os.path.join(folder, shard_name(number)) for number in range(len(sizes))]
        self._stamps = [self._first_stamp(*pair) for pair in enumerate(sizes.tolist())]

    def _first_stamp(self, shard: int, size: int) -> tuple[int, int] | None:
        try:
            info = os.stat(self._paths[shard])
            if info.st_size == size:
                return size, info.st_mtime_ns
            why = f"the shard has {info.st_size} bytes, but its index says {size}"
        except OSError as error:
            why = f"cannot read the shard ({error.strerror})"
        lost = np.flatnonzero(self._shard == shard)
        self.broken |= dict.fromkeys(lost.tolist(), f"{why}. Copy or pack it again.")
        self.lengths[lost] = 0
        return None

    def where(self, item: int) -> str:
        return self._paths[self._shard[item]]

    def read(self, item: int, start: int, out: np.ndarray) -> None:
        with closing(OpenFiles()) as files:
            spans = np.array([[item], [start], [len(out)]])
            self.read_rows(spans[0], spans[1], spans[2], out[None], files)

    def read_rows(
        self,
        items: np.ndarray,
        starts: np.ndarray,
        counts: np.ndarray,
        out: np.ndarray,
        files: OpenFiles,
    ) -> None:
        positions = (self._offset[items] + starts * self._frame_bytes[items]).tolist()
        shards = self._shard[items].tolist()
        for shard in set(shards):
            fd = files.take(self._paths[shard])
            try:
                self._compare(shard, os.fstat(fd))
                for own, row, count, at in zip(
                    shards, out, counts.tolist(), positions, strict=True
                ):
                    if own == shard:
                        read_into(fd, row[:count], at)
            finally:
                files.give_back(self._paths[shard], fd)

    def check_unchanged(self, item: int) -> None:
        self._compare(self._shard[item], os.stat(self.where(item)))

    def _compare(self, shard: int, info: os.stat_result) -> None:
        if (info.st_size, info.st_mtime_ns) != self._stamps[shard]:
            raise Unreadable(
                "the shard has changed since the corpus was opened. Open it again once the data "
                "is final."
            )
