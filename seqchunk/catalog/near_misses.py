"""Finds the id or class that a name was probably meant for, though it matches none.

`exclude` may name what another corpus has. But a name that only just misses would leave held-out
data in training, so it is an error.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from seqchunk.catalog.kinds.registry import KINDS

_SUFFIXES = {
    suffix for kind in KINDS.values() for suffix in (*kind.suffixes, *kind.fallback_suffixes)
}
_WHOLE_NUMBER = re.compile(r"0*([0-9]+)(\.0*)?")


def loose_form(name: str) -> str:
    """Returns a name without its case, accent coding, quotes, extension or leading zeros."""
    name = unicodedata.normalize("NFC", name).casefold().strip("\"' ")
    name = name.replace("\\", "/").removeprefix("./").strip("/")
    stem, dot, extension = name.rpartition(".")
    if stem and dot + extension in _SUFFIXES:
        name = stem
    number = _WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else name


def near_miss(
    names: Sequence[str], ids: Iterable[str], none_matched: bool
) -> tuple[str, str] | None:
    """Returns a name and an id that it nearly matches, if there is such a pair.

    A name may also be the end of the id's path or one of its folders, or end in the id. If
    `none_matched` of the whole list, a file name that only one id and one name have is enough, and
    so is a later cell of a line, as in a table whose ids are not its first column.

    Among many bare numbers, a few resemble an id or a folder by chance. So in a list that matches
    in part, numbers count only if most of them nearly match.
    """
    meant: dict[str, str] = {}
    for name, sequence_id in _resemblances(names, ids, none_matched):
        if none_matched or not _is_number(name):
            return name, sequence_id
        meant.setdefault(name, sequence_id)
    if 2 * len(meant) > sum(map(_is_number, names)):
        return next(iter(meant.items()))
    return None


def _is_number(name: str) -> bool:
    return loose_form(re.split(r"[,;|\s]", name)[0]).isdigit()


def _resemblances(
    names: Sequence[str], ids: Iterable[str], none_matched: bool
) -> Iterator[tuple[str, str]]:
    name_of: dict[str, str] = {}
    for name in names:
        first_cell = re.split(r"[|\t]", name)[0]
        first_word = re.split(r"\s", first_cell)[0]
        for cell in (first_cell, re.split(r"[,;]", first_cell)[0], first_word):
            name_of.setdefault(loose_form(cell), name)
    name_of.pop("", None)
    name_of_end = {end: name for form, name in name_of.items() for end in _ends(form)}
    file_names = Counter(form.rpartition("/")[2] for form in name_of)
    if none_matched:
        for name in names:
            for form in map(loose_form, re.split(r"[,;|\t]", name)[1:]):
                if not form.isdigit():
                    name_of_end.update(dict.fromkeys(_ends(form), name))

    namesakes: dict[str, list[str]] = {}
    for sequence_id in ids:
        form = loose_form(sequence_id)
        if form in name_of_end:
            yield name_of_end[form], sequence_id
        for end in _ends(form):
            for part in (end, *_folders(end)):
                if part in name_of:
                    yield name_of[part], sequence_id
        file_name = form.rpartition("/")[2]
        if none_matched and file_names.get(file_name) == 1:
            namesakes.setdefault(file_name, []).append(sequence_id)
    for file_name, alike in namesakes.items():
        if len(alike) == 1 and not file_name.isdigit():
            yield name_of_end[file_name], alike[0]


def _ends(path: str) -> Iterator[str]:
    """Yields `a/b/c`, `b/c` and `c` for the first of them."""
    while path:
        yield path
        path = path.partition("/")[2]


def _folders(path: str) -> Iterator[str]:
    """Yields `a/b` and `a` for `a/b/c`."""
    while path := path.rpartition("/")[0]:
        yield path
