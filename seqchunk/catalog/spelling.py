"""Refuses labels that may not be the classes that they seem to be.

`Dog` beside `dog` may be one class or two, and `owl;wren` one class or two tags. The key `classes`
decides, so only tables without it are checked.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from seqchunk.errors import DataError, show

_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)(\.0*)?")
_LIST = re.compile(r"""\[\s*['"\d].*\]""")
_LIST_ITEM = re.compile(r"""'[^']*'|"[^"]*"|\d+""")
_WORDS_IN_A_SENTENCE = 3
_LABELS_SPLIT = 10_000


def check_labels(key: str, path: str, labels: Sequence[str], earlier: Sequence[str]) -> None:
    """Raises if a table's distinct labels are ambiguous, by themselves or beside `earlier` classes.

    `key` is the stream or table as a message names it, such as "data.speaker".
    """
    known = set(earlier)
    new_labels = [label for label in labels if label not in known]
    if not new_labels:
        return
    if tags := _several_tags(new_labels, known.union(labels)):
        raise DataError(
            f"{key}: {path} has the label {show(tags)}, which looks like several tags, but a label "
            f"is one class. Keep one in each cell, or if it is one, list all under {key}.classes."
        )
    if pair := _lookalikes(new_labels, earlier):
        other, label = pair
        place = "also"
        if other in known:
            place = "an earlier section of the recipe"
        raise DataError(
            f"{key}: {path} has the label {label!r}, and {place} has {other!r}. If they are one "
            f"class, spell them alike. If they are two, list all classes under {key}.classes."
        )


def plain_spelling(label: str) -> str:
    """Returns what is left of a label without its case, spaces, Unicode form and needless zeros.

    >>> [plain_spelling(label) for label in ("Cat  purr", "007", "7.0", "A")]
    ['catpurr', '7', '7', 'A']
    """
    plain = "".join(unicodedata.normalize("NFKC", label).split())
    if number := _WHOLE_NUMBER.fullmatch(plain):  # pandas writes 1.0 in a column with gaps
        return number[1] + number[2]
    # The case of one letter is its meaning, as in the symbols for heartbeats and phones.
    return plain if len(plain) == 1 else plain.casefold()


def _lookalikes(new_labels: Sequence[str], earlier: Sequence[str]) -> tuple[str, str] | None:
    """Returns two spellings of what may be one class. Transcripts may be spelt as they like."""
    sentence_count = sum(label.count(" ") >= _WORDS_IN_A_SENTENCE - 1 for label in new_labels)
    if 2 * sentence_count > len(new_labels):
        return None
    first_spelling = {plain_spelling(name): name for name in earlier}
    for label in new_labels:
        other = first_spelling.setdefault(plain_spelling(label), label)
        if other != label:
            return other, label
    return None


def _several_tags(new_labels: Sequence[str], all_labels: set[str]) -> str | None:
    """Returns a label that is several tags, if most of those with its separator seem to be.

    Among many transcripts, a few such as "yes, no" are bound to look so.
    """
    for label in new_labels:
        if label[0] == "[" and _LIST.fullmatch(label) and len(_LIST_ITEM.findall(label)) > 1:
            return label
    for separator in ";|,":
        separated = [label for label in new_labels if separator in label]
        sample = separated[:: len(separated) // _LABELS_SPLIT + 1]
        parts_of = {label: _parts(label, separator) for label in sample}
        cells_with = Counter(part for parts in parts_of.values() for part in parts)
        tagged = []
        for label, parts in parts_of.items():
            # The parts of names recur too, as in "Smith, Ann", but those have a space.
            is_prose = f"{separator} " in label and separator == ","
            recurring = {part for part in parts if cells_with[part] > 1 and not is_prose}
            if len(parts) > 1 and parts - recurring <= all_labels:
                tagged.append(label)
        if tagged and 2 * len(tagged) >= len(parts_of):
            return tagged[0]
    return None


def _parts(label: str, separator: str) -> set[str]:
    return {part.strip() for part in label.split(separator)} - {""}
