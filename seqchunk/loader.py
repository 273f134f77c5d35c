"""Epoch after epoch, in the shape that Lightning and Accelerate expect."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from seqchunk import values
from seqchunk.iterator import Batch
from seqchunk.roads.base import Run

if TYPE_CHECKING:
    from seqchunk.factory import ChunkIterFactory


class Loader:
    """Each pass over it is an epoch. Unless `set_epoch` says otherwise, a finished one is followed
    by the next, and a broken-off one starts again.

    It is no `DataLoader`, since trainers would shard one a second time.
    """

    batch_sampler = None

    def __init__(self, factory: "ChunkIterFactory") -> None:
        self._factory = factory
        self.epoch, self._step = 0, 0
        self._loaded = self._chosen = self._finished = False
        self._known: tuple[Run, tuple[ChunkIterFactory, int | None]] | None = None

    @property
    def sampler(self) -> "Loader":
        """Lightning calls `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A loaded position in that same epoch is kept."""
        epoch = values.whole("epoch", epoch, 0)
        if not (self._loaded and epoch == self.epoch):
            self.epoch, self._step, self._loaded, self._finished = epoch, 0, False, False
        self._chosen = True

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same for every epoch."""
        if (steps := self._steady()[1]) is None:
            raise TypeError("a plain dataset has no known length: set steps_per_epoch")
        return steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        factory, steps = self._steady()
        may_go_on = self._loaded and not self._chosen
        if self._finished and not self._chosen:
            self.epoch += 1
        first = self._step = self._step if self._loaded else 0
        self._loaded = self._chosen = self._finished = False
        with factory._open(factory._run(), self.epoch, first) as batches:
            for batch in batches:
                # Before the yield: a trainer that knows the length never comes back after the last.
                self._step, self._finished = batches.step, batches.step == steps
                yield batch
        self._finished = True
        if may_go_on and self._step == first:  # the loaded epoch had no batch left
            yield from self

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were handed out. It is the same on every rank."""
        factory, _ = self._steady()
        return factory._state(factory._run(), self.epoch, self._step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this position."""
        position = self._steady()[0]._position(state)
        self.epoch, self._step = position.epoch, position.step
        self._loaded, self._finished = True, False

    def _steady(self) -> tuple["ChunkIterFactory", int | None]:
        # The process group, and so the global batch, may come into being after the loader.
        run = self._factory._run()
        if self._known is None or self._known[0] != run:
            self._known = run, self._factory._with_steady_steps()
        return self._known[1]
