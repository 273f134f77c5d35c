"""What a plan knows of the sequences, and which of them a pass visits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqchunk.errors import ConfigError
from seqchunk.plan.draws import Draws
from seqchunk.plan.grid import MAX_CHUNKS, Grid
from seqchunk.plan.indices import slices, walk
from seqchunk.plan.settings import Candidates, OrderSettings
from seqchunk.plan.widths import Widths, shared_widths
from seqchunk.storage.mapped import Numbers, loaded


@dataclass(frozen=True)
class Inventory:
    """All that a plan knows of the corpus.

    A column has an entry for each sequence, unless it says otherwise. It may be mapped from a huge
    index, so a pass reads only the rows that it visits.
    """

    lengths: Numbers
    forms: Numbers
    """Sequences of one form agree in rates and shapes."""
    candidates: list[Candidates]
    """Each form has its candidate lengths."""
    groups: Numbers
    """Sequences of different groups never share a batch. A group is of one form."""
    labels: Numbers | None
    """Under `balance_by`, each sequence has the number of its class."""
    members: Numbers
    """These are the sequences to visit, in order."""
    weights: np.ndarray | None = None
    """Each number in `labels` has a weight. Without weights, each group is balanced alone."""
    of_corpora: bool = False
    """Whether the classes are combined corpora, and not those of a label."""

    # Only losses need the rest. With `lengths`, these frames add up to the lengths as stored.
    unaligned: Mapping[str, Numbers] = field(default_factory=dict)
    """The frames that each stream does not cover."""
    short_in: Mapping[str, Numbers] = field(default_factory=dict)
    """The frames of the sequences that are too short in each crop stream."""
    skipped: np.ndarray | None = None
    """The frames that lie outside the regions, or in skipped spans."""
    classes: Mapping[str, tuple[Numbers, Sequence[str]]] = field(default_factory=dict)
    """For each label stream, the class of each sequence and the names of the classes."""

    @property
    def has_one_width(self) -> bool:
        """Tells whether every form has a single candidate length."""
        return all(candidates.count == 1 for candidates in self.candidates)

    @property
    def has_equal_classes(self) -> bool:
        """Tells whether the classes are a label's, with weights that are equal or left out."""
        if self.of_corpora:
            return False
        return self.weights is None or bool(self.weights.min() == self.weights.max())

    def is_too_short(self, sequences: np.ndarray, settings: OrderSettings) -> np.ndarray:
        """Tells for each of these sequences whether it is too short to give a chunk."""
        if settings.short != "drop":
            return self.lengths[sequences] < 1
        shortest = np.array([candidates.shortest for candidates in self.candidates])
        return self.lengths[sequences] < shortest[self.forms[sequences]]


class Visits:
    """The sequences that one pass visits, from which an order is made.

    `visited` has their places among the members. By default, `visit_order` chooses them.

    Attributes:
        sequence: The sequence of each visit. With `num_samples_per_epoch`, one may come twice.
        length: The frames of each visit.
        draws: The pass's random numbers. Without `shuffle`, all passes have the same.
        widths: The widths that the pass's chunks share.
    """

    def __init__(
        self,
        inventory: Inventory,
        settings: OrderSettings,
        pass_number: int,
        visited: np.ndarray | None = None,
    ) -> None:
        self.inventory = inventory
        self.settings = settings
        self.draws = Draws(settings.seed, pass_number if settings.shuffle else 0)
        if settings.num_samples_per_epoch is None:
            self.sequence = loaded(inventory.members)
        else:
            if visited is None:
                visited = visit_order(len(inventory.members), settings, pass_number)
            self.sequence = inventory.members[visited]
        # Visits that rise through all sequences need no copy of their lengths.
        is_all = len(self.sequence) == len(inventory.lengths)
        if is_all and (self.sequence[1:] > self.sequence[:-1]).all():
            self.length = loaded(inventory.lengths)
        else:
            self.length = inventory.lengths[self.sequence]
        self._form: np.ndarray | int = 0
        if len(inventory.candidates) > 1:
            self._form = inventory.forms[self.sequence]

        draws = self.draws.fork("palette")
        shared = [
            shared_widths(candidates, self.lengths_of_form(form), settings, draws)
            for form, candidates in enumerate(inventory.candidates)
        ]
        self.widths = Widths(inventory.forms, inventory.candidates, shared)

    def lengths_of_form(self, form: int) -> np.ndarray:
        """Returns the frames of each visit of this form."""
        if len(self.inventory.candidates) == 1:
            return self.length
        return self.length[self._form == form]

    def groups(self) -> np.ndarray:
        """Returns the group of each visit."""
        return self.inventory.groups[self.sequence]

    def labels(self) -> np.ndarray:
        """Returns the class of each visit, under `balance_by`."""
        assert self.inventory.labels is not None
        return self.inventory.labels[self.sequence]

    def cut(self, *, draw_widths: bool) -> Grid:
        """Cuts each visit into chunks of a width that it draws, or else of the shortest candidate.

        See Note [Widths] in `widths.py`.
        """
        candidates = self.inventory.candidates
        multiple = self._by_form([of_form.multiple for of_form in candidates])
        shift = self._by_form([of_form.shift for of_form in candidates])
        width = self._by_form([of_form.shortest for of_form in candidates])

        visits = len(self.sequence)
        draws = self.draws.fork("cut")
        bits = np.empty(visits, np.uint64)
        for some in slices(visits):
            bits[some] = draws.at(np.arange(*some.indices(visits)))
        if draw_widths and self.widths.vary:
            width = np.empty_like(width)
            for some in slices(visits):
                width[some] = self.widths.draw(self.sequence[some], self.length[some], bits[some])

        grid = Grid.cut(self.settings, self.sequence, self.length, multiple, width, shift, bits)
        chunks = grid.count.sum(dtype=float)
        if chunks > MAX_CHUNKS:
            raise ConfigError(
                f"a pass would hold {chunks:.0f} chunks, and the limit is {MAX_CHUNKS}: "
                "raise chunk_length or the shift, or lower crops"
            )
        return grid

    def _by_form(self, value_of_form: list[int]) -> np.ndarray:
        """Returns the value of each visit's form. With one form, that takes no memory."""
        return np.broadcast_to(np.array(value_of_form)[self._form], len(self.sequence))


def visit_order(size: int, settings: OrderSettings, pass_number: int) -> np.ndarray:
    """Returns which of `size` members a pass visits: `num_samples_per_epoch` of them, or all."""
    count = settings.num_samples_per_epoch or size
    return walk(size, count, pass_number, settings.seed, settings.shuffle)
