"""What `build_iter` returns."""

from collections.abc import Callable
from typing import Any

from seqchunk.engine.run import Delivery
from seqchunk.engine.substitutes import Replacements
from seqchunk.roads.base import Deliveries

Batch = tuple[list[str], dict[str, Any]]


class BatchIterator:
    """The batches of one epoch, as `(ids, batch)`.

    Workers start with the first batch. They stop with the last one, with an error, with `close()`,
    at the end of a `with` block, or when the iterator is dropped.
    """

    def __init__(
        self,
        deliveries: Deliveries,
        epoch: int,
        step: int,
        steps: int | None,
        state_at: Callable[[int], dict[str, Any]],
    ) -> None:
        self.epoch, self.step = epoch, step
        self._deliveries, self._first, self._steps = deliveries, step, steps
        self._state_at, self._replacements = state_at, Replacements()

    @property
    def replaced(self) -> dict[str, int]:
        """With `on_error: replace`, how many chunks of each id were replaced so far."""
        return dict(self._replacements.by_id)

    def __len__(self) -> int:
        """The batches that it gives in all: after a resume, the rest of the epoch."""
        if self._steps is None:
            raise TypeError(
                "a plain dataset has no known length: set steps_per_epoch, or use a Corpus"
            )
        return self._steps - self._first

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> "BatchIterator":
        return self

    def __next__(self) -> Batch:
        return next_delivery(self)[:2]

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were handed out, for `factory.resume`."""
        return self._state_at(self.step)

    def close(self) -> None:
        self._deliveries.close()

    def __enter__(self) -> "BatchIterator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def next_delivery(batches: BatchIterator) -> Delivery:
    try:
        delivery = next(batches._deliveries)
        batches._replacements.add(len(delivery.ids), delivery.faults)
        if batches.step + 1 == batches._steps:
            # A trainer that knows the length never asks for the batch after the last.
            batches.close()
            batches._replacements.finish(batches.epoch, whole=batches._first == 0)
    except BaseException:
        batches.close()
        raise
    batches.step += 1
    return delivery
