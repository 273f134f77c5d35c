"""Paths as a recipe gives them: with brace ranges, as globs, or with `{id}`.

Only what follows the deepest folder that exists can be a pattern, so a path that exists as it is
written keeps that meaning.
"""

import glob
import itertools
import math
import os
import re
from collections.abc import Iterable, Sequence

from seqchunk.errors import ConfigError, DataError, show
from seqchunk.storage.paths import list_files, shown, split_glob
from seqchunk.storage.urls import is_url, is_web

ID = "{id}"
MAX_PATHS = 10**6
# NeMo spells the braces `_OP_` and `_CL_`, to keep them from the shell.
_BRACES = re.compile(r"(?:\{|_OP_)(\d{1,18})\.\.(\d{1,18})(?:\}|_CL_)|\{([^{},]*(?:,[^{},]*)+)\}")
_WILDCARD = re.compile(r"(\{id\}|\*\*/|\*\*$|\*|\?|\[!?\]?[^\]/]*\])")
_EXTENSION = re.compile(r"(?<=\.)[A-Za-z0-9]+$")


def expand_braces(key: str, path: str) -> list[str]:
    """`{08..10}` gives 08, 09 and 10, and `{a,b}` gives a and b."""
    if not _BRACES.search(path) or _exists(path) or _exists(path.rpartition(":")[0]):
        return [path]
    first = 0 if is_url(path) else len(existing_folder(path))
    last = len(path.partition("?")[0]) if is_web(path) else len(path)
    parts: list[Sequence[str]] = []
    done = 0
    for match in _BRACES.finditer(path, first, last):
        parts += [[path[done : match.start()]], _choices(match)]
        done = match.end()
        if math.prod(map(len, parts)) > MAX_PATHS:
            raise ConfigError(f"{key} names more than the limit of {MAX_PATHS} paths: {show(path)}")
    return ["".join(each) + path[done:] for each in itertools.product(*parts)]


def _choices(match: re.Match[str]) -> list[str]:
    if match[3] is not None:
        return match[3].split(",")
    ends = match[1], match[2]
    width = max(map(len, ends)) if any(end != str(int(end)) for end in ends) else 0
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    return [f"{number:0{width}}" for number in range(first, last + step, step)[: MAX_PATHS + 1]]


def is_pattern(path: str) -> bool:
    """Whether it is a glob, or holds `{id}`."""
    return bool(split_pattern(path)[1])


def split_pattern(path: str) -> tuple[str, str]:
    """The folder that is fixed, and the pattern below it, which is "" if there is none."""
    if not _WILDCARD.search(shown(path)) or _exists(path):
        return path, ""
    if ID not in path:
        return split_glob(path)
    if is_url(path):
        folder = _WILDCARD.split(path, maxsplit=1)[0].rpartition("/")[0]
    else:
        folder = existing_folder(path)
    rest = os.path.normpath(path[len(folder) :].lstrip("/"))
    return (folder, rest) if _WILDCARD.search(rest) else (path, "")


def files_of(paths: Iterable[str]) -> list[str]:
    """The paths, with each pattern replaced by its files in sorted order."""
    files = []
    for path in paths:
        files += sorted(file for _, file in matches(path)) if is_pattern(path) else [path]
    return files


def files_with_ids(path: str, folders: bool = False) -> dict[str, str]:
    """Like `matches`, but an id that comes twice is an error."""
    found: dict[str, str] = {}
    for name, file in matches(path, folders):
        if (other := found.setdefault(name, file)) != file:
            raise DataError(f"{other} and {file} both have the id {name!r}: narrow {path}")
    return found


def matches(path: str, folders: bool = False) -> list[tuple[str, str]]:
    """The id and path of each file of a folder or pattern, sorted. `folders` lets those match too.

    An id is what stands for `{id}`, or else the path below the fixed folder without its extension.
    """
    folder, pattern = split_pattern(path)
    if folders and not is_url(folder):
        stars = _in_any_case(pattern).replace(ID, "*")
        files = list(set(glob.glob(stars, root_dir=folder, recursive=True)))
    else:
        files = list_files(folder, "" if ID in pattern else _in_any_case(pattern))
    if ID in pattern:
        fitting = filter(None, map(_as_regex(pattern).fullmatch, files))
        found = [(match["id"], match[0]) for match in fitting]
    else:
        found = [(os.path.splitext(file)[0], file) for file in files]
    if pattern and not found:
        raise DataError(f"no file in {folder} matches {pattern}: check the pattern")
    return sorted((name, os.path.join(folder, file)) for name, file in found)


def _in_any_case(pattern: str) -> str:
    """`*.wav` must not overlook `A.WAV`."""
    return _EXTENSION.sub(
        lambda extension: "".join(f"[{each.lower()}{each.upper()}]" for each in extension[0]),
        pattern,
    )


def _as_regex(pattern: str) -> re.Pattern[str]:
    """`{id}` may span folders, and stands for the same text wherever it comes again."""
    meanings = {ID: "(?P<id>.+?)", "**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = []
    for number, text in enumerate(_WILDCARD.split(_in_any_case(pattern))):
        if number % 2 == 0:
            parts.append(re.escape(text))
        elif text in meanings:
            parts.append(meanings[text])
            if text == ID:
                meanings[ID] = "(?P=id)"
        else:
            members = re.escape(text[1:-1].removeprefix("!")).replace(r"\-", "-")
            parts.append(f"[^/{members}]" if text[1] == "!" else f"[{members}]")
    try:
        return re.compile("".join(parts), re.S)
    except re.error as error:
        raise ConfigError(f"{show(pattern)} is no valid pattern: {error.msg}") from error


def _exists(path: str) -> bool:
    return not is_url(path) and os.path.exists(path)


def existing_folder(path: str) -> str:
    while path and not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
