"""Values in tables: a class or a number for each sequence, or an integer for each frame."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from seqchunk.catalog.classes import (
    NO_CLASS,
    class_numbers,
    stream_classes,
    unknown_class,
    warn_of_lookalikes,  # noqa: F401  # MOVED
)
from seqchunk.catalog.classes import class_order as stream_order  # TEMPORARY
from seqchunk.catalog.classes import stream_classes as classes_of  # noqa: F401  # MOVED
from seqchunk.catalog.kinds.base import (
    FRAME_KEYS,
    TABLE_KEYS,
    Listing,
    Opened,
    ReadContents,
    StreamType,
)
from seqchunk.catalog.kinds.frames import list_frames
from seqchunk.catalog.streams import Column
from seqchunk.errors import ConfigError, ProblemKind, show
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.arrays import Arrays

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_TABLES_OF_NUMBERS = ("utt2dur", "utt2num_frames", "utt2num_samples")


def class_order(names: Iterable[str], known: Sequence[str] = ()) -> list[str]:  # TEMPORARY
    return stream_order(names, earlier=known)


def one_field(spec: StreamSpec) -> str | None:
    if isinstance(spec.field, tuple):
        raise ConfigError(f"data.{spec.name}.field must be one name for type {spec.type}")
    return spec.field


def path_levels(table: Table, paths: Sequence[str], level: int) -> Table:
    """Labels from one part of each path: 0 is the top folder, and -2 the file's own."""
    labels, problems = [], []
    for row, path in enumerate(paths):
        parts = path.strip("/").split("/")
        if -len(parts) <= level < len(parts) - 1:
            labels.append(parts[level])
        else:
            what = f"has no folder at level {level} of {path!r}: set level, or field for a column"
            problems.append(table.fault(row, what))
            labels.append("")
    return replace(table, entries=labels).with_problems(problems)


def _list_labels(spec: StreamSpec, read_contents: ReadContents) -> Listing:
    if spec.role != "whole":
        spec.disallow("a label", "role")
    contents = read_contents()
    table = contents.table
    if contents.of_files:
        table = path_levels(table, table.ids, spec.level or 0)
    elif spec.level is not None:
        table = path_levels(table, table.entries, spec.level)
    # The classes are those of the whole table, so that every part of it numbers them alike.
    classes = stream_classes(spec, table.entries)
    column = class_numbers(table.entries, classes)
    problems = [
        table.fault(row, unknown_class(table.entries[row], classes), ProblemKind.ENTRY)
        for row in np.flatnonzero(column == NO_CLASS).tolist()
        if table.entries[row]
    ]
    opened = Opened(Column(np.maximum(column, 0), classes))
    return Listing(spec, table.with_problems(problems), opened.take, classes)


def _list_numbers(spec: StreamSpec, read_contents: ReadContents) -> Listing:
    if spec.role != "whole":
        spec.disallow("a number", "role")
    table = read_contents().table
    numbers = np.array([_number(entry) for entry in table.entries], np.float32)
    what = "needs a finite number with a decimal point, got "
    problems = [
        table.fault(row, what + show(table.entries[row]), ProblemKind.ENTRY)
        for row in np.flatnonzero(np.isnan(numbers)).tolist()
        if table.entries[row]
    ]
    return Listing(spec, table.with_problems(problems), Opened(Column(numbers)).take)


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if abs(number) <= _LARGEST_FLOAT else math.nan


def _file_name(spec: StreamSpec) -> str:
    return os.path.basename(spec.path).lower()


def _is_kaldi_label_table(spec: StreamSpec, entry: str) -> bool:
    return _file_name(spec).startswith("utt2") and _file_name(spec) not in _TABLES_OF_NUMBERS


LABEL = StreamType(
    "label",
    ("role", "level", "classes", *TABLE_KEYS),
    _list_labels,
    told_by_path=lambda spec: spec.level is not None or _file_name(spec) == "utt2spk",
    told_by_entry=_is_kaldi_label_table,
)
NUMBER = StreamType("number", ("role", *TABLE_KEYS), _list_numbers)


class FrameLabels(Arrays):
    def __init__(self, arrays: list[np.ndarray], table: Table) -> None:
        super().__init__(arrays)
        self._table = table

    def where(self, item: int) -> str:
        return self._table.where(item)


def _list_frame_labels(spec: StreamSpec, read_contents: ReadContents) -> Listing:
    table, arrays, problems = read_contents().table, [], []
    for row, entry in enumerate(table.entries):
        try:
            arrays.append(np.array(entry.split(), np.int64))
        except (ValueError, OverflowError):
            word = next((x for x in entry.split() if not re.fullmatch(r"-?\d{1,18}", x)), entry)
            what = f"needs whole numbers between spaces, got {show(word)}"
            problems.append(
                table.fault(row, what, ProblemKind.TABLE if spec.segments else ProblemKind.ENTRY)
            )
            arrays.append(np.zeros(0, np.int64))
    table = replace(table, entries=[]).with_problems(problems)
    return list_frames(
        spec, table, lambda rows: FrameLabels([arrays[row] for row in rows], table.take(rows))
    )


TEXT_INT = StreamType("text_int", (*FRAME_KEYS, *TABLE_KEYS, "segments"), _list_frame_labels)
