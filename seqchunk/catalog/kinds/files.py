"""Stream types whose table names a file for each id."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from seqchunk.catalog.kinds.base import FRAME_KEYS, TABLE_KEYS, Listing, ReadContents, StreamType
from seqchunk.catalog.kinds.frames import list_frames
from seqchunk.errors import ConfigError, Problem, ProblemKind, show
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table, read_lengths
from seqchunk.sources.files import Files
from seqchunk.sources.formats.base import Format
from seqchunk.sources.formats.kaldi import KaldiArk
from seqchunk.sources.formats.npy import Npy
from seqchunk.sources.formats.parquet import InCells
from seqchunk.sources.formats.raw import Raw
from seqchunk.sources.source import Source
from seqchunk.storage.paths import shown
from seqchunk.storage.strings import Strings
from seqchunk.storage.urls import is_url

FORMATS: dict[str, Callable[[StreamSpec], Format]] = {}
"""For each type that `file_type` made, so that an index can make its format again."""


def file_type(
    name: str, format_of: Callable[[StreamSpec], Format], *keys: str, suffixes: tuple[str, ...] = ()
) -> StreamType:
    """`keys` are the stream keys that the format takes, and `suffixes` those of its files."""
    FORMATS[name] = format_of

    def list_files(spec: StreamSpec, read_contents: ReadContents) -> Listing:
        contents = read_contents()
        # The working directory means nothing to a table on a server.
        start = os.path.dirname(shown(spec.path)) if is_url(spec.path) else os.getcwd()
        table = contents.table.with_problems(_commands(contents.table))

        def open_files(rows: np.ndarray) -> Source:
            chosen = table.take(rows)
            lengths = read_lengths(spec.lengths, chosen.ids) if spec.lengths else None
            files = replace(chosen, ids=[])  # or else it would keep every id alive
            return Files(contents.wrap(format_of(spec)), files, spec.root or start, lengths)

        open_source = contents.source or open_files
        return list_frames(spec, table, open_source, contents.segments, contents.slow_to_shuffle)

    own = ("segments", "lengths", "root", *keys)
    return StreamType(name, (*FRAME_KEYS, *TABLE_KEYS, *own), list_files, suffixes)


def format_keys(spec: StreamSpec, made: Format) -> dict[str, Any]:
    """What `format_from` needs to make the same format again, as JSON."""
    keys = {key: getattr(spec, key) for key in ("type", "time_axis", "seek", "dtype", "field")}
    return keys | {"cells": made.column} if isinstance(made, InCells) else keys


def format_from(keys: dict[str, Any]) -> Format:
    given: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in keys.items()}
    column = given.pop("cells", None)
    plain = FORMATS[keys["type"]](replace(StreamSpec(""), **given))
    return plain if column is None else InCells(plain, column)


def command_rows(table: Table) -> list[int]:
    if isinstance(table.entries, Strings) and not table.entries.may_hold("|"):
        return []
    return [row for row, entry in enumerate(table.entries) if entry.endswith("|")]


def _commands(table: Table) -> list[Problem]:
    return [
        table.fault(
            row,
            f"is a command, {show(table.entries[row])}, and seqchunk runs none while it loads. If "
            "you trust the table, run them once with `seqchunk pack RECIPE OUT --allow-commands`.",
            ProblemKind.COMMAND,
        )
        for row in command_rows(table)
    ]


def _raw(spec: StreamSpec) -> Raw:
    if spec.dtype is None:
        raise ConfigError(
            f"data.{spec.name}: {spec.path} is taken for bare numbers without a header (type: "
            "raw), so it needs their dtype, such as uint16"
        )
    return Raw(spec.dtype)


NPY = file_type("npy", lambda spec: Npy(spec.time_axis or 0), "time_axis", suffixes=(".npy",))
RAW = replace(
    file_type("raw", _raw, "dtype"),
    named_suffixes=(".bin", ".raw", ".pcm", ".dat"),
    told_by_path=lambda spec: spec.dtype is not None,
)
KALDI_ARK = replace(
    file_type("kaldi_ark", lambda spec: KaldiArk(spec.seek), "seek"),
    told_by_entry=lambda spec, entry: bool(re.search(r":\d+(\[.*\])?$", entry)),
)
