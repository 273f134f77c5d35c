"""The user's `transform`: the step that hands it a batch, and the calls for each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqchunk.batch.assembly import Assembler, Draft, Step, TransformJob
from seqchunk.batch.stacking import stack
from seqchunk.errors import DataError, show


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
