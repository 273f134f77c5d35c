"""`select` and `exclude`: the sequences that are wanted, found before any of them is opened.

The answer is a mask, so a stored corpus needs no Python object for each of its ids.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from seqchunk.catalog.keys import PartSpec, Selection
from seqchunk.catalog.kinds.base import Follower, Listing
from seqchunk.catalog.random import has_own_ids
from seqchunk.catalog.streams import Column, Sequences, Stream
from seqchunk.errors import ConfigError, DataError, counted, show, suggest
from seqchunk.manifests.entries import match_names
from seqchunk.manifests.table import read_lines
from seqchunk.storage.paths import is_file, shown
from seqchunk.storage.patterns import files_of
from seqchunk.storage.strings import Strings

logger = logging.getLogger("seqchunk")

STORED_TYPES = ("packed", "indexed")
_LIST_SUFFIXES = (".lst", ".list", ".scp", ".txt")


@dataclass(frozen=True)
class Names:
    """What is known of a corpus without opening it. A column has -1 where an id has no value."""

    ids: Sequence[str]
    """Those of the first stream, and then those that only others have."""
    labels: dict[str, Column]
    recordings: Sequence[str] = ()
    recording_of: np.ndarray | None = None
    """Where the sequences are segments, a place in `recordings` for each id."""
    prefix: str = ""
    """What a selection writes before each id."""

    @staticmethod
    def of(data: Sequences | Sequence[Listing | Follower]) -> "Names":
        if not isinstance(data, Sequences):
            return _names_in_tables(joined_listings(data))
        names = Names(data.ids, {name: x for name, x in data.columns.items() if x.classes})
        if (clock := data.clock) and clock.recordings is not None:
            return replace(names, recordings=clock.recordings, recording_of=clock.item)
        return names

    def within(self, corpus: str) -> "Names":
        """As the keys beside `corpora` see them."""
        own = Column(np.broadcast_to(0, len(self.ids)), [corpus])
        return replace(self, labels=self.labels | {"corpus": own}, prefix=f"{corpus}/")

    def among(self, chosen: set[str]) -> np.ndarray:
        """For each id, whether it or its recording is one of these."""

        def are_chosen(texts: Sequence[str]) -> np.ndarray:
            return np.fromiter((self.prefix + each in chosen for each in texts), bool, len(texts))

        if self.recording_of is None:
            return are_chosen(self.ids)
        by_recording = np.append(are_chosen(self.recordings), False)[self.recording_of]
        return are_chosen(self.ids) | by_recording


def joined_listings(streams: Sequence[Listing | Follower]) -> list[Listing]:
    return [each for each in streams if isinstance(each, Listing) and not has_own_ids(each.spec)]


def _names_in_tables(listings: list[Listing]) -> Names:
    ids: Sequence[str] = listings[0].table.ids if listings else []
    row_of: dict[str, int] = {}
    if any(each.table.ids != ids for each in listings):
        ids = list(dict.fromkeys(chain.from_iterable(each.table.ids for each in listings)))
        row_of = {name: row for row, name in enumerate(ids)}

    def for_each_id(listing: Listing, numbers: np.ndarray) -> np.ndarray:
        if not row_of:
            return numbers
        found = np.full(len(ids), -1)
        found[[row_of[name] for name in listing.table.ids]] = numbers
        return found

    names = Names(ids, {})
    for each in (x for x in listings if x.table.ids):
        recordings, items = each.recordings, Strings.of(each.table.ids).positions
        if each.spec.type in ("label", *STORED_TYPES):  # opening these reads no other file
            part = each.open(items).part
            if isinstance(part, Stream):
                recordings, items = part.recordings, part.item
            elif part.classes:
                names.labels[each.spec.name] = Column(for_each_id(each, part.values), part.classes)
        if recordings and not names.recordings:
            names = replace(names, recordings=recordings, recording_of=for_each_id(each, items))
    return names


def wanted(corpora: Sequence[Names], part: PartSpec, region_label: str | None) -> list[np.ndarray]:
    """For each id of each corpus, whether it is chosen. The regions' label chooses no ids."""
    counts = [len(each.ids) for each in corpora]
    kept = np.ones(sum(counts), bool)
    for selection in part.selections:
        for meets in _conditions(corpora, selection, region_label):
            kept &= np.concatenate(meets) == selection.keeps
    if len(kept) and not kept.any():
        keys = " and ".join(each.key for each in part.selections)
        raise ConfigError(
            f"nothing is left of {counted(len(kept), 'sequence')} after {keys}: choose more"
        )
    return np.split(kept, np.cumsum(counts)[:-1])


def _conditions(
    corpora: Sequence[Names], selection: Selection, region_label: str | None
) -> Iterator[list[np.ndarray]]:
    """For each of its conditions, and each corpus, which ids meet it."""
    if selection.labels is None:
        chosen = _named_ids(corpora, selection)
        yield [each.among(chosen) for each in corpora]
        return
    for label, classes in selection.labels.items():
        columns = [each.labels[label] for each in corpora if label in each.labels]
        if label != region_label:
            if not columns:
                raise _no_label(corpora, selection, label, region_label)
            check_classes(selection, label, columns)
        # The label of one corpus's regions may be one of sequences in another.
        otherwise = label == region_label and selection.keeps
        yield [
            holds(x.labels[label], classes) if label in x.labels else np.full(len(x.ids), otherwise)
            for x in corpora
        ]


def _no_label(
    corpora: Sequence[Names], selection: Selection, label: str, region_label: str | None
) -> ConfigError:
    names = [*(name for each in corpora for name in each.labels), *filter(None, [region_label])]
    hint = suggest(label, list(dict.fromkeys(names))) if names else "add one with type: label"
    return ConfigError(f"{selection.key} names {show(label)}, which is no label stream; {hint}")


def holds(column: Column, classes: Sequence[str]) -> np.ndarray:
    """For each row, whether its class is among these."""
    chosen = set(classes)
    return np.array([*(each in chosen for each in column.classes or ()), False])[column.values]


def check_classes(selection: Selection, label: str, columns: Iterable[Column]) -> None:
    known = {name for column in columns for name in column.classes or ()}
    if unknown := [x for x in (selection.labels or {})[label] if x not in known]:
        text = f"{selection.key}.{label} names {show(unknown[0])}, which is no class of that stream"
        _report(selection, ConfigError(f"{text}, whose classes are {show(sorted(known))}"))


def _named_ids(corpora: Sequence[Names], selection: Selection) -> set[str]:
    """The ids and recordings that its list or its files name."""
    places = dict(_lines(selection)) if selection.files else dict.fromkeys(selection.ids)
    # A line may be an id that holds spaces, or start with the id, as in Kaldi or LJSpeech.
    word_of = {x: re.split(r"[|\s]", x)[0] if selection.files else x for x in places}
    known = _ids_like({*places, *word_of.values()}, corpora)
    names = [x for x in places if x in known or not (selection.files and x.startswith("#"))]
    name_of = {x: word_of[x] if x not in known and word_of[x] in known else x for x in names}
    id_of = match_names(name_of.values(), known)
    rest = [x for x in names if name_of[x] not in id_of]
    of_words = match_names((word_of[x] for x in rest if word_of[x] != x), known)
    if unknown := [x for x in rest if word_of[x] not in of_words]:
        _report_unknown(corpora, selection, unknown, places[unknown[0]])
    return {*id_of.values(), *of_words.values()}


def _ids_like(names: set[str], corpora: Sequence[Names]) -> set[str]:
    """The ids and recordings that `match_names` could take for one of the names."""

    def stem(name: str) -> str:
        return name.rpartition("/")[2].partition(".")[0]

    stems = {stem(each) for name in names for each in (name, shown(name))}
    return {
        corpus.prefix + each
        for corpus in corpora
        for each in chain(corpus.ids, corpus.recordings)
        if stem(each) in stems
    }


def _lines(selection: Selection) -> Iterator[tuple[str, tuple[str, int] | None]]:
    """Each with its file and number."""
    for path in files_of(selection.files):
        if not is_file(path):
            raise DataError(
                f"{selection.key} names {path}, which is no file: correct the path, or write ids "
                "as a [list]"
            )
        for number, line in read_lines(path):
            yield line, (path, number)


def _report_unknown(
    corpora: Sequence[Names],
    selection: Selection,
    unknown: list[str],
    place: tuple[str, int] | None,
) -> None:
    if not place and (file := next((x for x in unknown if x.endswith(_LIST_SUFFIXES)), None)):
        raise ConfigError(
            f"{selection.key} is a list, so it holds ids, and {show(file)} is none. To read ids "
            'from files, give one path, or a pattern such as "{dev,test}.lst".'
        )
    examples = [corpora[0].prefix + each for each in corpora[0].ids[:3]]
    text = (
        f"{selection.key} names {show(unknown[0])}, which is no id of the first stream (it has "
        f"{show(examples)})"
    )
    if len(unknown) > 1:
        text += f", and {len(unknown) - 1:,} more that are none"
    if place and "," in unknown[0]:
        text += ". A file of ids has one on each line, with no header and no commas"
    error = DataError(f"{place[0]}, line {place[1]}: {text}") if place else ConfigError(text)
    _report(selection, error)


def _report(selection: Selection, error: Exception) -> None:
    """One list of what to leave out may serve several corpora, so it may name what is not here."""
    if selection.keeps:
        raise type(error)(f"{error}. Correct or remove it.")
    logger.warning("%s", error)
