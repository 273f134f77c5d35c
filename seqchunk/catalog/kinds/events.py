"""The stream type that lays labelled spans on the first stream, a column for each class."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from seqchunk.catalog.kinds.base import TABLE_KEYS, Follower, Opened, ReadContents, StreamType
from seqchunk.catalog.kinds.labels import classes_of, one_field, unknown_class
from seqchunk.catalog.overlaps import lay_spans
from seqchunk.catalog.streams import Stream
from seqchunk.errors import DataError, counted, show
from seqchunk.manifests.spans import Spans, read_spans
from seqchunk.manifests.spec import StreamSpec
from seqchunk.sources.activity import Activity

logger = logging.getLogger("seqchunk")


def _list(spec: StreamSpec, _: ReadContents) -> Follower:
    spans = read_spans(spec.paths, one_field(spec), spec.id_field)
    labels = spans.table.entries
    if not spans.names and not spans.table.problems:
        raise DataError(f"{spans.table.path} has no entries: write a row for each event")
    if not spans.has_labels:  # then there is one class
        if spec.classes and len(spec.classes) > 1 and labels:
            raise DataError(f"{spans.table.path} has no column of labels: name it with field")
        if spans.other_columns and not spec.classes:
            logger.warning(
                "stream %r: no column of %s has a usual name for labels, so all events are of one "
                "class. Set field to one of %s, or confirm this with `classes: [event]`.",
                *(spec.name, spans.table.path, show(spans.other_columns)),
            )
        labels = [spec.classes[0] if spec.classes else "event"] * len(labels)
        spans = replace(spans, table=replace(spans.table, entries=labels))
    classes = classes_of(spec, labels) or ["event"]
    return Follower(spec, partial(_follow, spec, spans, classes), classes)


def _follow(
    spec: StreamSpec, spans: Spans, classes: list[str], ids: list[str], clock: Stream
) -> Opened:
    table, names = spans.table, dict(spans.names)
    columns = {name: column for column, name in enumerate(classes)}
    numbers = np.array([columns.get(label, -1) for label in table.entries], np.int64)
    for row in np.flatnonzero(numbers < 0).tolist():
        if not names[table.ids[row]]:
            names[table.ids[row]] = table.fault(
                row, unknown_class(table.entries[row], classes)
            ).text
    laid = lay_spans(replace(spans, names=names), ids, clock)
    if names and not laid.listed.any():
        raise DataError(
            f"no id in {table.path} matches a sequence: it has {show(list(names))}, and stream "
            f"{clock.spec.name!r} has {show(ids)}. Set id_field, or mark the part of the paths "
            "that is the id with {id}."
        )
    if len(unlisted := np.flatnonzero(~laid.listed)):
        logger.warning(
            "stream %r: %s does not list %s of %s, such as %r. They have no events.",
            *(spec.name, table.path, len(unlisted), counted(len(ids), "sequence")),
            ids[unlisted[0]],
        )
    events = laid.numbered(np.maximum(numbers, 0))
    activity = Activity(table.path, events, laid.sequence, clock.lengths, spec.hop or 1, classes)
    return Opened(replace(Stream.of(spec, activity), classes=classes), laid.problems)


EVENTS = StreamType("events", ("role", "hop", "pad_value", "margin", "classes", *TABLE_KEYS), _list)
