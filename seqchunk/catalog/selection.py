"""Applies `select` and `exclude`: finds the wanted sequences before any of them is opened.

The answer is a mask, so a stored corpus needs no Python object for each of its ids.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from seqchunk.catalog.classes import NO_CLASS
from seqchunk.catalog.joining import all_rows, joined_by_id
from seqchunk.catalog.keys import PartSpec, Selection
from seqchunk.catalog.kinds.base import AnyStream, ListedStream
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import ConfigError, DataError, counted, show, suggest
from seqchunk.manifests.paths import match_names
from seqchunk.manifests.tables import read_lines
from seqchunk.storage.mapped import Numbers, loaded
from seqchunk.storage.paths import files_of, is_file, shown

logger = logging.getLogger("seqchunk")

_LIST_SUFFIXES = (".lst", ".list", ".scp", ".txt")
_ABSENT = NO_CLASS
"""The class or the recording of an id that a stream does not list."""

Listed = list[AnyStream] | Sequences
"""A corpus whose ids are known: its streams' manifests, or a catalog that is open already."""


@dataclass(frozen=True)
class Selectable:
    """The ids of a corpus, with all that a selection may ask about them."""

    ids: Sequence[str]
    """The ids of the first stream, and then those that only other streams have."""
    labels: dict[str, Column]
    recordings: Sequence[str] | None = None
    """The ids of the recordings, where the sequences are segments."""
    recording_of: Numbers | None = None
    """The place in `recordings` for each id."""
    prefix: str = ""
    """The text that a selection writes before each id."""

    @staticmethod
    def of(corpus: Listed) -> "Selectable":
        """Returns what is known of a corpus without opening any of its files."""
        if not isinstance(corpus, Sequences):
            return _in_manifests(joined_by_id(corpus))
        labels = {name: column for name, column in corpus.columns.items() if column.classes}
        clock = corpus.clock
        if clock is None or clock.recordings is None:
            return Selectable(corpus.ids, labels)
        return Selectable(corpus.ids, labels, clock.recordings, clock.item)

    def within(self, corpus: str) -> "Selectable":
        """Returns it as the keys beside `corpora` see it: as `corpus/id`, with that label."""
        label = Column(np.broadcast_to(0, len(self.ids)), [corpus])
        return replace(self, labels=self.labels | {"corpus": label}, prefix=f"{corpus}/")

    def among(self, names: set[str]) -> np.ndarray:
        """Returns for each id whether it or its recording is one of these."""

        def are_named(ids: Sequence[str]) -> np.ndarray:
            return np.fromiter((self.prefix + name in names for name in ids), bool, len(ids))

        if self.recordings is None or self.recording_of is None:
            return are_named(self.ids)
        return are_named(self.ids) | _looked_up(are_named(self.recordings), self.recording_of)


def _looked_up(answers: np.ndarray, numbers: Numbers) -> np.ndarray:
    """Returns `answers[numbers]`, and False where a number is `_ABSENT`."""
    return np.append(answers, False)[loaded(numbers)]


def _in_manifests(streams: list[ListedStream]) -> Selectable:
    id_lists = [stream.manifest.ids for stream in streams]
    ids: Sequence[str] = id_lists[0] if id_lists else []
    row_of: dict[str, int] = {}
    if any(other_ids != ids for other_ids in id_lists):
        ids = list(dict.fromkeys(chain.from_iterable(id_lists)))
        row_of = {name: row for row, name in enumerate(ids)}

    def for_each_id(stream: ListedStream, numbers: Numbers) -> Numbers:
        if not row_of:
            return numbers
        spread = np.full(len(ids), _ABSENT)
        spread[[row_of[name] for name in stream.manifest.ids]] = loaded(numbers)
        return spread

    labels = {}
    recordings: Sequence[str] | None = None
    recording_of = None
    for stream in streams:
        if not stream.manifest.ids:
            continue
        kind = stream_kind(stream.spec)
        content = None
        if kind.holds_labels or kind.is_prepared:  # opening these reads no other file
            content = stream.open(all_rows(stream.manifest.ids)).content
        if isinstance(content, Column) and content.classes:
            labels[stream.spec.name] = Column(for_each_id(stream, content.values), content.classes)
        if recordings is not None:
            continue
        if isinstance(content, Stream) and content.recordings:
            recordings = content.recordings
            recording_of = for_each_id(stream, content.item)
        elif stream.recordings:
            recordings = stream.recordings
            recording_of = for_each_id(stream, all_rows(stream.manifest.ids))
    return Selectable(ids, labels, recordings, recording_of)


def chosen_ids(
    corpora: Sequence[Selectable], part: PartSpec, region_label: str | None
) -> list[np.ndarray]:
    """Returns for each id of each corpus whether `select` and `exclude` leave it in.

    A condition on `region_label` chooses no ids: it chooses regions, once the corpus is open.
    """
    counts = [len(corpus.ids) for corpus in corpora]
    kept = np.ones(sum(counts), bool)
    for selection in part.selections:
        for meets in _conditions(corpora, selection, region_label):
            kept &= np.concatenate(meets) == selection.keeps
    if len(kept) and not kept.any():
        keys = " and ".join(selection.key for selection in part.selections)
        raise ConfigError(
            f"nothing is left of {counted(len(kept), 'sequence')} after {keys}: choose more"
        )
    return np.split(kept, np.cumsum(counts)[:-1])


def _conditions(
    corpora: Sequence[Selectable], selection: Selection, region_label: str | None
) -> Iterator[list[np.ndarray]]:
    """Yields for each condition of a selection which ids of each corpus meet it."""
    if selection.labels is None:
        names = _named_ids(corpora, selection)
        yield [corpus.among(names) for corpus in corpora]
        return
    for label, classes in selection.labels.items():
        if label != region_label:
            columns = [corpus.labels[label] for corpus in corpora if label in corpus.labels]
            if not columns:
                labels = [name for corpus in corpora for name in corpus.labels]
                known = list(dict.fromkeys(filter(None, [*labels, region_label])))
                hint = suggest(label, known) if known else "add one with type: label"
                raise ConfigError(
                    f"{selection.key} names {show(label)}, which is no label stream; {hint}"
                )
            check_classes(selection, label, columns)
        meets = []
        for corpus in corpora:
            # The label of one corpus's regions may be one of sequences in another.
            if label in corpus.labels:
                meets.append(holds(corpus.labels[label], classes))
            else:
                meets.append(np.full(len(corpus.ids), label == region_label and selection.keeps))
        yield meets


def holds(column: Column, classes: Sequence[str]) -> np.ndarray:
    """Returns for each row whether its class is one of these."""
    chosen = set(classes)
    is_chosen = np.array([name in chosen for name in column.classes or ()], bool)
    return _looked_up(is_chosen, column.values)


def check_classes(selection: Selection, label: str, columns: Iterable[Column]) -> None:
    """Reports the first class that a selection names for this label, and no column has."""
    known = {name for column in columns for name in column.classes or ()}
    for name in (selection.labels or {})[label]:
        if name not in known:
            text = (
                f"{selection.key}.{label} names {show(name)}, which is no class of that stream, "
                f"whose classes are {show(sorted(known))}"
            )
            _report(selection, ConfigError(text))
            return


def _named_ids(corpora: Sequence[Selectable], selection: Selection) -> set[str]:
    """Returns the ids and recordings that a selection's list or files name.

    A line of a file may be an id that holds spaces, or start with the id, as in Kaldi or LJSpeech.
    So the whole line and its first word are tried: first as they are, and then as `match_names`
    would take them. A line that starts with `#` is a comment, unless it is an id.
    """
    place_of: dict[str, tuple[str, int] | None]
    if selection.files:
        place_of = dict(_lines(selection))
        word_of = {line: re.split(r"[|\s]", line)[0] for line in place_of}
    else:
        place_of = dict.fromkeys(selection.ids)
        word_of = {name: name for name in place_of}
    known = _ids_like({*place_of, *word_of.values()}, corpora)

    name_of = {}
    for line, word in word_of.items():
        if line in known:
            name_of[line] = line
        elif not (selection.files and line.startswith("#")):
            name_of[line] = word if word in known else line
    id_of_name = match_names(name_of.values(), known)

    unmatched = [line for line, name in name_of.items() if name not in id_of_name]
    words = [word_of[line] for line in unmatched if word_of[line] != line]
    id_of_word = match_names(words, known)

    unknown = [line for line in unmatched if word_of[line] not in id_of_word]
    if unknown:
        _report_unknown(corpora[0], selection, unknown, place_of[unknown[0]])
    return {*id_of_name.values(), *id_of_word.values()}


def _ids_like(names: set[str], corpora: Sequence[Selectable]) -> set[str]:
    """Returns the ids and recordings that `match_names` could take for one of the names."""

    def stem(name: str) -> str:
        return name.rpartition("/")[2].partition(".")[0]

    stems = {stem(name) for name in names} | {stem(shown(name)) for name in names}
    alike: set[str] = set()
    for corpus in corpora:
        ids = chain(corpus.ids, corpus.recordings or ())
        alike.update(corpus.prefix + name for name in ids if stem(name) in stems)
    return alike


def _lines(selection: Selection) -> Iterator[tuple[str, tuple[str, int]]]:
    """Yields each line of a selection's files, with its file and number."""
    for path in files_of(selection.files):
        if not is_file(path):
            raise DataError(
                f"{selection.key} names {path}, which is no file: correct the path, or write ids "
                "as a [list]"
            )
        for number, line in read_lines(path):
            yield line, (path, number)


def _report_unknown(
    corpus: Selectable, selection: Selection, unknown: list[str], place: tuple[str, int] | None
) -> None:
    """Reports names that match no id. `place` is that of the first, if they come from files."""
    examples = [corpus.prefix + name for name in corpus.ids[:3]]
    text = (
        f"{selection.key} names {show(unknown[0])}, which is no id of the first stream (it has "
        f"{show(examples)})"
    )
    if len(unknown) > 1:
        text += f", and {len(unknown) - 1:,} more that are none"
    if place is not None:
        if "," in unknown[0]:
            text += ". A file of ids has one on each line, with no header and no commas"
        path, line = place
        _report(selection, DataError(f"{path}, line {line}: {text}"))
        return
    for name in unknown:
        if name.endswith(_LIST_SUFFIXES):
            raise ConfigError(
                f"{selection.key} is a list, so it holds ids, and {show(name)} is none. To read "
                'ids from files, give one path, or a pattern such as "{dev,test}.lst".'
            )
    _report(selection, ConfigError(text))


def _report(selection: Selection, error: Exception) -> None:
    """Raises the error for `select`, and logs it for `exclude`.

    One list of what to leave out may serve several corpora, so it may name what is not here.
    """
    if selection.keeps:
        raise type(error)(f"{error}. Correct or remove it.")
    logger.warning("%s", error)
