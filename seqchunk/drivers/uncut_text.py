"""Refuses settings that would give a row the text of a sequence, but not exactly its frames.

The answer depends on the lengths alone, so it is the same for every seed and epoch.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqchunk.catalog.cutting import Cut
from seqchunk.catalog.texts import other_ways_to_cut
from seqchunk.catalog.timebase import Alignment
from seqchunk.drivers.whole import frames_and_time
from seqchunk.errors import ConfigError
from seqchunk.plan.indices import slices
from seqchunk.plan.settings import OrderSettings
from seqchunk.plan.visits import Inventory


def check_text_is_uncut(
    cut: Cut, uncut: Alignment, inventory: Inventory, settings: OrderSettings
) -> None:
    """Raises if a sequence with text would be cut. `uncut` is the alignment before `regions`."""
    names = [name for name, texts in cut.sequences.texts.items() if not texts.may_be_cut]
    if not names:
        return
    judge = _Judge(cut, uncut, inventory, settings)
    why = judge.by_regions() or judge.by_length() or judge.by_fit()
    if why:
        raise ConfigError(
            f"stream {names[0]!r} has the text of whole sequences, but {why}. "
            f"{other_ways_to_cut(names[0])}"
        )


@dataclass(frozen=True)
class _Judge:
    """Each `by_` method returns how one setting cuts a sequence and what to do, or else None."""

    cut: Cut
    uncut: Alignment
    inventory: Inventory
    settings: OrderSettings

    def by_regions(self) -> str | None:
        regions = self.cut.sequences.cut_from
        if regions is None:
            return None
        for sequences in self._used():
            whole_lengths = self.uncut.lengths[regions.owner[sequences]]
            is_cut = regions.stop[sequences] - regions.start[sequences] < whole_lengths
            if is_cut.any():
                region = int(sequences[is_cut.argmax()])
                described = self._describe(region, int(whole_lengths[is_cut.argmax()]))
                return (
                    f"regions or skip would cut {described} to its frames {regions.start[region]} "
                    f"to {regions.stop[region]}. Remove them, or exclude the ids that they cut"
                )
        return None

    def by_length(self) -> str | None:
        settings = self.settings
        candidates = self.inventory.candidates
        least = np.zeros(len(candidates), np.int64)
        if settings.whole:
            if settings.whole.max_length is None:
                return None
            most = np.array([of_form.longest for of_form in candidates])
        else:
            # Of a range of lengths, any sequence may draw the shortest.
            most = np.array([of_form.shortest for of_form in candidates])
            if settings.short == "repeat":
                least = most
        if extremes := self.cut.alignment.extremes:
            shortest, longest = np.array(extremes).T
            if (shortest >= least).all() and (longest <= most).all():
                return None
        for sequences in self._used():
            lengths = self.inventory.lengths[sequences]
            forms = self.inventory.forms[sequences]
            is_long = lengths > most[forms]
            if is_long.any():
                return self._too_long(int(sequences[is_long.argmax()]))
            is_short = lengths < least[forms]
            if is_short.any():
                described = self._describe(int(sequences[is_short.argmax()]))
                return (
                    f"short: repeat would repeat {described} to fill chunk_length "
                    f"{settings.chunk_length}. Set short: pad, or else chunk_length: whole"
                )
        return None

    def _too_long(self, sequence: int) -> str:
        described = self._describe(sequence)
        if self.settings.whole:
            limit = self.settings.whole.max_length
            return (
                f"max_length {limit} would crop {described}. Remove it, or leave the long ones "
                f"out with select: {{length: {{max: {limit}}}}}"
            )
        chunk_length = self.settings.chunk_length
        advice = "Set chunk_length: whole"
        if not chunk_length.varies:
            advice += (
                f", or pad the short ones and leave out the long ones, with short: pad and "
                f"select: {{length: {{max: {chunk_length.terms[0]}}}}}"
            )
        return f"chunk_length {chunk_length} would cut {described}. {advice}"

    def by_fit(self) -> str | None:
        if self.settings.fit != "crop":
            return None
        extremes = self.cut.alignment.extremes
        if extremes and all(shortest == longest for shortest, longest in extremes):
            return None
        first_of_group = np.zeros(0, np.int64)
        for used in self._used():
            sequences = np.concatenate([first_of_group, used])
            groups = self.inventory.groups[sequences]
            _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
            first_of_group = sequences[firsts]
            lengths = self.inventory.lengths[sequences]
            differs = lengths != lengths[firsts][places]
            if differs.any():
                pair = np.array([differs.argmax(), firsts[places[differs.argmax()]]])
                shorter, longer = sequences[pair[lengths[pair].argsort()]].tolist()
                return (
                    f"fit: crop would cut {self._describe(longer)} in a batch with "
                    f"{self._describe(shorter)}. Set fit: pad or fit: concat"
                )
        return None

    def _used(self) -> Iterator[np.ndarray]:
        """Yields the sequences that may come in a batch, a slice of an index at a time."""
        inventory = self.inventory
        for some in slices(len(inventory.members)):
            sequences = inventory.members[some]
            is_used = ~inventory.is_too_short(sequences, self.settings)
            if self.settings.whole:
                is_used &= ~inventory.is_too_long(sequences, self.settings)
            if inventory.labels is not None and inventory.weights is not None:
                is_used &= inventory.weights[inventory.labels[sequences]] > 0
            yield sequences[is_used]

    def _describe(self, sequence: int, frames: int | None = None) -> str:
        """Returns a sequence's id and length, as in "id 'a' with 8000 frames (0.5s)"."""
        inventory = self.inventory
        frames = frames or int(inventory.lengths[sequence])
        length = frames_and_time(frames, inventory.rates[inventory.forms[sequence]])
        return f"id {self.cut.sequences.ids[sequence]!r} with {length}"
