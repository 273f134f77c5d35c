"""Ids of a stored or a very large corpus, without a Python object for each."""

from collections.abc import Mapping, Sequence

import numpy as np

from seqchunk.manifests.compact import Texts
from seqchunk.storage.mapped import LazyTexts, texts_at

# Below this, a list is small, and gives a batch its ids faster.
MANY = 500_000


def compact(ids: Sequence[str]) -> Sequence[str]:
    if not isinstance(ids, list) or len(ids) < MANY:
        return ids
    texts = Texts()
    texts.extend(ids)
    return texts


def picked(ids: Sequence[str], rows: np.ndarray) -> Sequence[str]:
    """`rows` never fall."""
    return _Picked(ids, rows) if isinstance(ids, LazyTexts) else texts_at(ids, rows)


def end_to_end(corpora: Mapping[str, Sequence[str]]) -> Sequence[str]:
    """Each id after its corpus's name and a slash."""
    if any(isinstance(ids, LazyTexts) for ids in corpora.values()):
        return _EndToEnd(corpora)
    return [f"{name}/{each}" for name, ids in corpora.items() for each in ids]


class _Picked(LazyTexts):
    def __init__(self, ids: LazyTexts, rows: np.ndarray) -> None:
        self._ids, self._rows = ids, rows
        moved = ((name, row, int(rows.searchsorted(row))) for name, row in ids.marked.items())
        self.marked = {name: at for name, row, at in moved if row in rows[at : at + 1]}

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: np.ndarray) -> list[str]:
        return self._ids.take(self._rows[rows])


class _EndToEnd(LazyTexts):
    def __init__(self, corpora: Mapping[str, Sequence[str]]) -> None:
        self._corpora = list(corpora.items())
        self._firsts = np.cumsum([0, *map(len, corpora.values())])
        self.marked = {
            f"{name}/{each}": first + row
            for (name, ids), first in zip(self._corpora, self._firsts.tolist(), strict=False)
            if isinstance(ids, LazyTexts)
            for each, row in ids.marked.items()
        }

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, rows: np.ndarray) -> list[str]:
        owner, found = self._firsts.searchsorted(rows, "right") - 1, np.empty(len(rows), object)
        for number in np.unique(owner).tolist():
            (name, ids), own = self._corpora[number], owner == number
            found[own] = [f"{name}/{x}" for x in texts_at(ids, rows[own] - self._firsts[number])]
        return found.tolist()
