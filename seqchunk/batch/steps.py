"""The list of steps that a batch goes through, and the small steps among them.

To add a step, subclass `assembly.Step` in a file of its own, and list it in `batch_steps`. For one
that recipes name under `augment`, subclass `augment.AugmentStep`, and list it in `AUGMENT_STEPS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from seqchunk.batch.assembly import Assembler, Draft, Step
from seqchunk.batch.augment import AugmentStep, Entry
from seqchunk.batch.augmenting import Augment
from seqchunk.batch.effects import Add, Gain, Reverb
from seqchunk.batch.scaling import Normalize
from seqchunk.batch.stacking import stack
from seqchunk.batch.transform import Transform

AUGMENT_STEPS: list[type[AugmentStep]] = [
    Reverb,
    Add,
    Gain,
]


def batch_steps(
    augment: Sequence[Entry] = (),
    emit_starts: bool = False,
    transform: Callable[..., Any] | None = None,
) -> list[Step]:
    """Returns all steps in their order. An assembler leaves out those that it does not need."""
    return [
        Normalize(),
        PadAfterRepeats(),
        Augment(augment),
        AddLengths(),
        AddColumns(),
        AddTexts(),
        AddStarts(emit_starts),
        Transform(transform),
    ]


class PadAfterRepeats(Step):
    """Restores the padding at the end of a repeated row, which the core has filled up too."""

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(assembler.repeated_into_padding)

    def apply(self, draft: Draft) -> None:
        assembler = draft.assembler
        for name in assembler.repeated_into_padding:
            draft.unpadded(name).fill_padding(draft.values[name], assembler.pad_value(name))


class AddLengths(Step):
    """Tells the padding from the data: adds `<name>_lengths` and `<name>_mask` after a stream."""

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(assembler.with_lengths or assembler.with_mask)

    def added_keys(self, assembler: Assembler) -> list[str]:
        lengths = [f"{name}_lengths" for name in assembler.with_lengths]
        masks = [f"{name}_mask" for name in assembler.with_mask]
        return lengths + masks

    def apply(self, draft: Draft) -> None:
        assembler = draft.assembler
        values = {}
        for name, array in draft.values.items():
            values[name] = array
            if name in assembler.with_mask:
                unpadded = draft.unpadded(name)
                if name in assembler.with_lengths:
                    values[f"{name}_lengths"] = unpadded.stop.copy()
                values[f"{name}_mask"] = unpadded.mask(array.shape[1])
            elif name in assembler.with_lengths:
                spans = draft.spans[assembler.origins[name]]
                values[f"{name}_lengths"] = spans.lengths[draft.place].copy()
        draft.values = values


@dataclass(frozen=True)
class AddColumns(Step):
    """Adds the values of which each sequence has one, such as labels."""

    join: Callable[[str, list[str], list[Any]], Any] = stack
    """Puts together values that are not single numbers. It takes the key, the ids and those."""

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(assembler.columns)

    def apply(self, draft: Draft) -> None:
        for name, column in draft.assembler.columns.items():
            chosen = column[draft.rows.sequence]
            if chosen.dtype == object:
                chosen = self.join(name, draft.ids, list(chosen))
            draft.values[name] = chosen


class AddTexts(Step):
    """Adds each stream of text, as a list with an entry for each row."""

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(assembler.text_names)

    def apply(self, draft: Draft) -> None:
        draft.values |= draft.assembler.texts_of(draft.rows)


@dataclass(frozen=True)
class AddStarts(Step):
    """Adds `chunk_starts`."""

    emit_starts: bool

    def is_needed(self, assembler: Assembler) -> bool:
        return self.emit_starts

    def added_keys(self, assembler: Assembler) -> list[str]:
        return ["chunk_starts"]

    def apply(self, draft: Draft) -> None:
        draft.values["chunk_starts"] = draft.assembler.starts_of(draft.rows)
