"""Applies `select` and `exclude`: finds the wanted sequences before any of them is opened.

The answer is a mask, so a stored corpus needs no Python object for each of its ids.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice

import numpy as np

from seqchunk.catalog.classes import NO_CLASS, labels_to_select
from seqchunk.catalog.joining import all_rows, joined_by_id
from seqchunk.catalog.keys import PartSpec, Selection
from seqchunk.catalog.kinds.base import AnyStream, ListedStream, OpenedStream
from seqchunk.catalog.kinds.labels import NUMBER
from seqchunk.catalog.kinds.registry import stream_kind
from seqchunk.catalog.near_misses import loose_form, near_miss
from seqchunk.catalog.ranges import LENGTH
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.catalog.transcripts import TextSearch
from seqchunk.errors import ConfigError, DataError, Problem, ProblemKind, counted, show, suggest
from seqchunk.manifests.paths import match_names
from seqchunk.manifests.tables import read_lines
from seqchunk.storage.mapped import Numbers, loaded
from seqchunk.storage.paths import files_of, is_file, shown
from seqchunk.storage.strings import Strings

logger = logging.getLogger("seqchunk")

_LIST_SUFFIXES = (".lst", ".list", ".scp", ".txt")
_FORM_OF_A_FILE = "A file of ids has one on each line, with no header and no commas"
_ABSENT = NO_CLASS
"""The class or the recording of an id that a stream does not list."""

Listed = list[AnyStream] | Sequences
"""A corpus whose ids are known: its streams' manifests, or a catalog that is open already."""


@dataclass(frozen=True)
class NumberColumn:
    """What a number stream has for each id of a corpus."""

    values: np.ndarray
    is_given: np.ndarray
    """False where the stream lacks the id, or has NaN or anything else that is no number."""
    wrong_entries: Mapping[int, Problem]

    @staticmethod
    def of(values: Numbers, wrong_entries: Mapping[int, Problem]) -> "NumberColumn":
        is_given = ~np.isnan(loaded(values))
        is_given[list(wrong_entries)] = False
        return NumberColumn(loaded(values), is_given, wrong_entries)


@dataclass(frozen=True)
class Selectable:
    """The ids of a corpus, with all that a selection may ask about them."""

    ids: Sequence[str]
    """The ids of the first stream, and then those that only other streams have."""
    labels: dict[str, Column]
    """Each id's label as it is written, or `NO_CLASS`."""
    recordings: Sequence[str] | None = None
    """The ids of the recordings, where the sequences are segments."""
    recording_of: Numbers | None = None
    """The place in `recordings` for each id."""
    prefix: str = ""
    """The text that a selection writes before each id."""
    failed: dict[str, Problem] = field(default_factory=dict)
    """Why a label stream has no label for any id."""
    numbers: Mapping[str, Callable[[], NumberColumn]] = field(default_factory=dict)
    """For each number stream, a function that loads it."""
    texts: Mapping[str, TextSearch] = field(default_factory=dict)

    @staticmethod
    def of(corpus: Listed) -> "Selectable":
        """Returns what is known of a corpus without opening any of its files."""
        if not isinstance(corpus, Sequences):
            return _in_manifests(joined_by_id(corpus))
        labels = labels_to_select(corpus)
        numbers = {
            name: partial(_numbers_in_catalog, corpus, name)
            for name, column in corpus.columns.items()
            if column.classes is None
        }
        clock = corpus.clock
        recordings = clock and (clock.recordings or clock.source.recordings)
        if clock is None or not recordings:
            return Selectable(corpus.ids, labels, numbers=numbers)
        return Selectable(corpus.ids, labels, recordings, clock.item, numbers=numbers)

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
    # A list of ids may name those that a manifest skips. The join leaves them out.
    id_lists += [sorted(stream.manifest.skipped) for stream in streams if stream.manifest.skipped]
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
    failed = {}
    number_streams = {}
    recordings: Sequence[str] | None = None
    recording_of = None
    for stream in streams:
        if not stream.manifest.ids:
            continue
        kind = stream_kind(stream.spec)
        content = None
        if kind.holds_labels or kind.is_prepared:  # opening these reads no other file
            opened = stream.open(all_rows(stream.manifest.ids))
            content = opened.content
            if written := opened.written or _stored_labels(stream, opened):
                name = stream.spec.name
                labels[name] = replace(written, values=for_each_id(stream, written.values))
                if stream.manifest.problems and (loaded(written.values) == NO_CLASS).all():
                    failed[name] = stream.manifest.problems[0].of_stream(name)
        if kind is NUMBER or (isinstance(content, Column) and content.classes is None):
            number_streams[stream.spec.name] = partial(_numbers_in_manifest, stream, ids)
        if recordings is not None:
            continue
        if isinstance(content, Stream) and (content.recordings or content.source.recordings):
            recordings = content.recordings or content.source.recordings
            recording_of = for_each_id(stream, content.item)
        elif stream.recordings:
            recordings = stream.recordings
            recording_of = for_each_id(stream, all_rows(stream.manifest.ids))
    return Selectable(ids, labels, recordings, recording_of, failed=failed, numbers=number_streams)


def _numbers_in_catalog(sequences: Sequences, name: str) -> NumberColumn:
    wrong_entries = {}
    for problem in sequences.problems:
        if problem.kind is ProblemKind.ENTRY and problem.stream == name:
            row = sequences.position(problem.id)
            if row is not None:
                wrong_entries[row] = problem
    return NumberColumn.of(sequences.columns[name].values, wrong_entries)


def _numbers_in_manifest(stream: ListedStream, ids: Sequence[str]) -> NumberColumn:
    name = stream.spec.name
    listed_ids = stream.manifest.ids
    opened = stream.open(all_rows(listed_ids))
    problems = [problem.of_stream(name) for problem in stream.manifest.problems]
    problems += [problem.of_stream(name) for problem in opened.problems]
    alone = Sequences(Strings.of(listed_ids), problems=problems).with_stream(name, opened.content)
    listed = _numbers_in_catalog(alone, name)
    if listed_ids == ids:
        return listed

    row_of = {listed_id: row for row, listed_id in enumerate(listed_ids)}
    rows = np.array([row_of.get(corpus_id, _ABSENT) for corpus_id in ids])
    places = np.flatnonzero(np.isin(rows, list(listed.wrong_entries))).tolist()
    wrong_entries = {place: listed.wrong_entries[rows[place]] for place in places}
    return NumberColumn(listed.values[rows], _looked_up(listed.is_given, rows), wrong_entries)


def _stored_labels(stream: ListedStream, opened: OpenedStream) -> Column | None:
    """Returns the labels in a stream of a pack or an index, if it holds any."""
    name = stream.spec.name
    problems = [problem.of_stream(name) for problem in opened.problems]
    alone = Sequences(Strings.of(stream.manifest.ids), problems=problems)
    return labels_to_select(alone.with_stream(name, opened.content)).get(name)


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
    # These come last, since only a sequence that is still wanted needs a number.
    for selection in reversed(part.selections):
        for name in selection.numbers:
            kept &= _in_range(corpora, selection, name, kept, region_label) == selection.keeps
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
        if all(label in corpus.texts for corpus in corpora):
            meets = [corpus.texts[label](classes) for corpus in corpora]
            if any(classes) and not any(map(np.any, meets)):
                text = f"{selection.key}.{label} names {show(list(classes))}, but no text is that"
                _report(selection, ConfigError(f"{text} (whole texts match, and no patterns)"))
            yield meets
            continue
        if label != region_label:
            columns = [corpus.labels[label] for corpus in corpora if label in corpus.labels]
            if not columns:
                raise _no_label_stream(corpora, selection, label, region_label)
            failures = [corpus.failed[label] for corpus in corpora if label in corpus.failed]
            if len(failures) == len(columns):
                raise DataError.of(failures[0])
            check_classes(selection, label, columns)
        meets = []
        for corpus in corpora:
            # The label of one corpus's regions may be one of sequences in another.
            if label in corpus.labels:
                meets.append(holds(corpus.labels[label], classes))
            else:
                meets.append(np.full(len(corpus.ids), label == region_label and selection.keeps))
        yield meets


def _no_label_stream(
    corpora: Sequence[Selectable], selection: Selection, name: str, region_label: str | None
) -> ConfigError:
    labels = [label for corpus in corpora for label in corpus.labels]
    known = list(dict.fromkeys(filter(None, [*labels, region_label])))
    hint = suggest(name, known) if known else "add one with type: label"
    if name in (LENGTH, "min", "max"):
        hint = f"a range of lengths is written {selection.key}: {{length: {{min: 1s, max: 30s}}}}"
    if any(name in corpus.numbers for corpus in corpora):
        hint = f"it holds numbers, so give a range, as in {name}: {{min: 0, max: 10}}"
    return ConfigError(f"{selection.key} names {show(name)}, which is no label stream; {hint}")


def _in_range(
    corpora: Sequence[Selectable],
    selection: Selection,
    name: str,
    is_wanted: np.ndarray,
    region_label: str | None,
) -> np.ndarray:
    """Returns for the ids of all corpora, end to end, whether their number lies in its range."""
    key = f"{selection.key}.{name}"
    if not any(name in corpus.numbers for corpus in corpora):
        raise _no_number_stream(corpora, key, name, region_label)
    lies_within = np.zeros(len(is_wanted), bool)
    stop = 0
    for corpus in corpora:
        rows = slice(stop, stop + len(corpus.ids))
        stop = rows.stop
        if name in corpus.numbers:
            column = corpus.numbers[name]()
            if column.values.dtype.kind == "c":
                raise ConfigError(f"{key} is a range, but complex numbers have no order: remove it")
            lies_within[rows] = selection.numbers[name].holds(column.values) & column.is_given
            if selection.keeps:
                _report_lacking_numbers(key, corpus, column, is_wanted[rows])
    return lies_within


def _no_number_stream(
    corpora: Sequence[Selectable], key: str, name: str, region_label: str | None
) -> ConfigError:
    if name == region_label or any(name in corpus.labels for corpus in corpora):
        return ConfigError(
            f"{key} is a range, but {name!r} is a label, whose classes have no order: list the "
            "classes, or add a stream with type: number"
        )
    known = dict.fromkeys([LENGTH, *(stream for corpus in corpora for stream in corpus.numbers)])
    return ConfigError(
        f"{key} is a range, but {show(name)} is no stream of type: number; {suggest(name, known)}"
    )


def _report_lacking_numbers(
    key: str, corpus: Selectable, column: NumberColumn, is_wanted: np.ndarray
) -> None:
    """Warns of the ids that `select` leaves out for lack of a number. Most must not be wrong."""
    wrong_entries = [problem for row, problem in column.wrong_entries.items() if is_wanted[row]]
    if 2 * len(wrong_entries) > np.count_nonzero(is_wanted):
        raise DataError.of(wrong_entries[0])
    lacking = np.flatnonzero(is_wanted & ~column.is_given)
    if not len(lacking):
        return
    example = f"the first is {corpus.prefix + corpus.ids[int(lacking[0])]!r}"
    if wrong_entries:
        example = str(wrong_entries[0])
    count = counted(len(lacking), "sequence")
    logger.warning("%s leaves out %s without a number: %s", key, count, example)


def holds(column: Column, classes: Sequence[str]) -> np.ndarray:
    """Returns for each row whether its class is one of these."""
    chosen = {column.aliases.get(name, name) for name in classes}
    is_chosen = np.array([name in chosen for name in column.classes or ()], bool)
    return _looked_up(is_chosen, column.values)


def check_classes(selection: Selection, label: str, columns: Iterable[Column]) -> None:
    """Reports the first class that a selection names for this label, and no column has."""
    known = {name for column in columns for name in [*(column.classes or ()), *column.aliases]}
    names = (selection.labels or {})[label]
    unknown = [name for name in names if name not in known]
    if not unknown:
        return
    class_like = {loose_form(name): name for name in sorted(known.difference(names))}
    for name in unknown:
        if meant := class_like.get(loose_form(name)):
            raise ConfigError(
                f"{selection.key}.{label} names {show(name)}, which is no class of that stream: "
                f"did you mean {meant!r}? Write it so, in quotes, or remove it."
            )
    text = (
        f"{selection.key}.{label} names {show(unknown[0])}, which is no class of that stream, "
        f"whose classes are {show(sorted(known))}"
    )
    _report(selection, ConfigError(text))


def _named_ids(corpora: Sequence[Selectable], selection: Selection) -> set[str]:
    """Returns the ids and recordings that a selection's list or files name.

    A line of a file may be an id that holds spaces, or start with one, as in Kaldi or LJSpeech.
    So its beginnings are tried from the longest: first as they are, and then as `match_names`
    would take them. A line that starts with `#` is a comment, unless it is an id.
    """
    place_of: dict[str, tuple[str, int] | None]
    if selection.files:
        place_of = dict(_lines(selection))
        most_words = 1
        if any(" " in line for line in place_of):
            most_words += max((name.count(" ") for name in _all_names(corpora)), default=0)
        readings = {line: _beginnings(line, most_words) for line in place_of}
    else:
        place_of = dict.fromkeys(selection.ids)
        readings = {name: [name] for name in place_of}
    known = _ids_like(set(chain.from_iterable(readings.values())), corpora)

    # Exact names stay among those that are matched, so that no other takes their id.
    for line, names in list(readings.items()):
        if line not in known and selection.files and line.startswith("#"):
            del readings[line]
            continue
        for place, name in enumerate(names):
            if name in known:
                readings[line] = [name]
                break
            stem, _, extension = name.rpartition(".")
            if stem in known and extension.isalnum():
                readings[line] = names[place:]
                break
    named: set[str] = set()
    unmatched = readings
    for turn in range(max(map(len, readings.values()), default=0)):
        tried = {line: names[turn] for line, names in unmatched.items() if turn < len(names)}
        id_of = match_names(tried.values(), known)
        named.update(id_of.values())
        unmatched = {line: readings[line] for line in unmatched if tried.get(line) not in id_of}

    if unknown := list(unmatched):
        if not selection.keeps:
            _refuse_near_miss(corpora, unknown, place_of, named)
        _report_unknown(corpora[0], selection, unknown, place_of[unknown[0]])
    return named


def _beginnings(line: str, most_words: int) -> list[str]:
    """Returns what may be a line's id: all of it, its first cell, or that cell's first words."""
    cell = re.split(r"[|\t]", line, maxsplit=1)[0].rstrip()
    word_ends = [word.end() for word in islice(re.finditer(r"\S+", cell), most_words)]
    return list(dict.fromkeys([line, cell, *(cell[:end] for end in reversed(word_ends))]))


def _all_names(corpora: Sequence[Selectable]) -> Iterator[str]:
    """Yields every id and recording, as a selection writes it."""
    for corpus in corpora:
        for name in chain(corpus.ids, corpus.recordings or ()):
            yield corpus.prefix + name


def _refuse_near_miss(
    corpora: Sequence[Selectable],
    unknown: list[str],
    place_of: Mapping[str, tuple[str, int] | None],
    named: set[str],
) -> None:
    """Raises if a name of `exclude` that matches nothing was probably meant for an id."""
    others = (name for name in _all_names(corpora) if name not in named)
    pair = near_miss(unknown, others, none_matched=not named)
    if pair is None:
        return
    name, meant = pair
    text = (
        f"exclude names {show(name)}, which is no id, so {meant!r} would stay in. Write each id "
        "as the corpus has it, or remove the name if it means something else."
    )
    if place := place_of[name]:
        raise DataError(f"{place[0]}, line {place[1]}: {text} {_FORM_OF_A_FILE}.")
    raise ConfigError(text)


def _ids_like(names: set[str], corpora: Sequence[Selectable]) -> set[str]:
    """Returns the ids and recordings that `match_names` could take for one of the names."""

    def stem(name: str) -> str:
        return name.rpartition("/")[2].partition(".")[0]

    stems = {stem(name) for name in names} | {stem(shown(name)) for name in names}
    return {name for name in _all_names(corpora) if stem(name) in stems}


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
            text += f". {_FORM_OF_A_FILE}"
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
