"""The list of steps that a batch goes through, and the small steps among them.

To add a step, subclass `assembly.Step` in a file of its own, and list it in `batch_steps`. For one
that recipes name under `augment`, subclass `augment.AugmentStep`, and list it in `AUGMENT_STEPS`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqchunk.batch.assembly import Assembler, Draft, Step, TransformJob
from seqchunk.batch.augment import Augment, AugmentStep
from seqchunk.batch.effects import Add, Gain, Reverb
from seqchunk.errors import DataError, show
from seqchunk.sources.arrays import as_array

AUGMENT_STEPS: list[type[AugmentStep]] = [
    Reverb,
    Add,
    Gain,
]


def batch_steps(
    augment: Sequence[AugmentStep] = (),
    emit_starts: bool = False,
    transform: Callable[..., Any] | None = None,
) -> list[Step]:
    """Returns all steps in their order. An assembler leaves out those that it does not need."""
    return [
        PadMargins(),
        Augment(augment),
        AddLengths(),
        AddColumns(),
        AddStarts(emit_starts),
        Transform(transform),
    ]


class PadMargins(Step):
    """Pads the margin after a repeated sequence, into which the core has repeated it too."""

    def is_needed(self, assembler: Assembler) -> bool:
        return assembler.repeats and bool(assembler.with_mask)

    def apply(self, draft: Draft) -> None:
        assembler = draft.assembler
        for name, array in draft.values.items():
            if name in assembler.with_mask:
                draft.unpadded(name).fill_padding(array, assembler.pad_value(name))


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


def numbers(sequence_id: str, key: str, value: Any) -> np.ndarray | None:
    """Returns the value as an array, or None if it is text, a ragged list or some other object."""
    try:
        array = np.asarray(as_array(value))
    except ValueError:
        return None
    except TypeError as error:
        raise DataError(
            f"id {sequence_id!r}, {key!r}: {error}: convert it, as with .float()"
        ) from error
    if array.dtype.kind not in "biufc":
        return None
    return array


def stack(key: str, ids: list[str], values: list[Any]) -> np.ndarray | list[Any]:
    """Returns the rows' values as one array if they are numbers, and else as they are."""
    arrays: list[np.ndarray] = []
    for sequence_id, value in zip(ids, values, strict=True):
        array = numbers(sequence_id, key, value)
        if array is None:
            return values
        arrays.append(array)
    for sequence_id, array in zip(ids, arrays, strict=True):
        if array.shape != arrays[0].shape:
            raise DataError(
                f"{key!r} has the shape {arrays[0].shape} for id {ids[0]!r}, but {array.shape} for "
                f"id {sequence_id!r}, so they cannot share a batch: pad or crop it to one shape"
            )
    return np.stack(arrays)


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


@dataclass(frozen=True)
class Transform(Step):
    """Hands the batch to `apply_transform`. The engine runs that, since it owns the processes."""

    function: Callable[..., Any] | None
    is_slow = True

    def is_needed(self, assembler: Assembler) -> bool:
        return self.function is not None

    def apply(self, draft: Draft) -> None:
        seeds = draft.rows.bits.tolist()
        draft.values = draft.run_transform((draft.ids, draft.values, seeds))


def apply_transform(transform: Callable[..., Any], job: TransformJob) -> dict[str, Any]:
    """Returns the transformed batch. A chunk is its own row, so the transform may write into it."""
    ids, batch, seeds = job
    results: list[Mapping[str, Any]] = []
    for row, (sequence_id, seed) in enumerate(zip(ids, seeds, strict=True)):
        chunk = {key: values[row] for key, values in batch.items()}
        try:
            result = transform(chunk, np.random.default_rng(seed))
        except Exception as error:
            raise DataError(f"the transform failed on id {sequence_id!r}: {error!r}") from error
        if not isinstance(result, Mapping) or (results and result.keys() != results[0].keys()):
            raise _wrong_result(result, results, ids)
        results.append(result)
    return {key: stack(key, ids, [result[key] for result in results]) for key in results[0]}


def _wrong_result(result: object, earlier: list[Mapping[str, Any]], ids: list[str]) -> DataError:
    if isinstance(result, Mapping):
        returned = f"the keys {list(result)}"
    else:
        returned = show(result)
    returned += f" for id {ids[len(earlier)]!r}"
    if earlier:
        returned += f", but {list(earlier[0])} for id {ids[0]!r}"
    return DataError(
        f"the transform returned {returned}: return a dict with the same keys for every chunk"
    )
