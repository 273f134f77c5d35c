"""Epoch after epoch, in the shape that Lightning and Accelerate expect."""

import logging
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from seqchunk import values
from seqchunk.errors import ConfigError
from seqchunk.iterator import Batch
from seqchunk.roads.base import Run

if TYPE_CHECKING:
    from seqchunk.factory import ChunkIterFactory

logger = logging.getLogger("seqchunk")


class Loader:
    """Each pass over it is an epoch. Unless `set_epoch` says otherwise, a finished one is followed
    by the next, and a broken-off one starts again.

    It is no `DataLoader`, since trainers would shard one a second time.
    """

    batch_sampler = None

    def __init__(self, factory: "ChunkIterFactory") -> None:
        self._factory = factory
        self.epoch, self._step = 0, 0
        self._next: tuple[int, int] | None = None
        """The epoch and step of the next pass, once it is chosen or loaded."""
        self._chosen = self._finished = self._warned = False
        self._known: tuple[Run, tuple[ChunkIterFactory, int | None]] | None = None

    @property
    def sampler(self) -> "Loader":
        """Lightning calls `sampler.set_epoch`."""
        if not self._warned and self._steady()[1] is None:
            self._warned = True
            logger.warning(
                "Lightning reads ahead of a loader that has no length, so its checkpoints will not "
                "resume exactly: set steps_per_epoch, or use a Corpus"
            )
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A loaded position in that same epoch is kept."""
        epoch = values.whole("epoch", epoch, 0)
        if self._next is None or self._next[0] != epoch:
            self.epoch, self._step = self._next = epoch, 0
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
        epoch, first = self._next or (self.epoch + self._finished, 0)
        may_go_on = first > 0 and not self._chosen
        self._next, self._chosen = None, False
        self.epoch, self._step, self._finished = epoch, first, first == steps
        with factory._open(factory._run(), epoch, first) as batches:
            for batch in batches:
                # Before the yield: a trainer that knows the length never comes back after the last.
                self.epoch, self._step, self._finished = epoch, batches.step, batches.step == steps
                yield batch
        if steps is None:
            self._finished = True
        if may_go_on and batches.step == first:  # the loaded epoch had no batch left
            yield from self

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were handed out. It is the same on every rank."""
        factory, _ = self._steady()
        return factory._state(factory._run(), self.epoch, self._step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this position."""
        factory, _ = self._steady()
        position = factory._position(state)
        if position.shuffle != factory._settings.shuffle:
            raise ConfigError(
                f"the state comes from build_iter(shuffle={position.shuffle}), but the loader has "
                f"shuffle={factory._settings.shuffle}: give this state to factory.resume"
            )
        self.epoch, self._step = self._next = position.epoch, position.step

    def _steady(self) -> tuple["ChunkIterFactory", int | None]:
        # The process group, and so the global batch, may come into being after the loader.
        run = self._factory._run()
        if self._known is None or self._known[0] != run:
            self._known = run, self._factory._with_steady_steps()
        return self._known[1]
