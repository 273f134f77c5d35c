"""Epoch after epoch, in the shape that trainers expect."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from operator import itemgetter
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from seqchunk._util import values
from seqchunk.epochs import Batch, BatchIterator, Epochs
from seqchunk.errors import ConfigError
from seqchunk.state import Cursor, Progress


class Loader:
    """Each pass over it is an epoch. Unless `set_epoch` says otherwise, a finished one is followed
    by the next, and a broken-off one starts again.

    It is no `DataLoader`, since trainers would shard one a second time.
    """

    batch_sampler = None

    def __init__(self, epochs: Epochs) -> None:
        self._epochs, self._cursor = epochs, Cursor()
        self._trainer_epoch: int | None = None
        """Lightning's epoch. Within it, the shorter of two loaders goes on to later ones."""

    @property
    def epoch(self) -> int:
        return self._cursor.current.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    @property
    def sampler(self) -> "_LightningSampler":
        """Lightning calls `sampler.set_epoch`."""
        if self._epochs.of_one_length()[1] is None:
            self._epochs.pipeline.planner.warn_once(
                "Lightning reads ahead of a loader that has no length, so its checkpoints will not "
                "resume exactly: set steps_per_epoch, or use a Corpus"
            )
        return _LightningSampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A loaded position in that same epoch is kept."""
        self._cursor.set_epoch(epoch)
        self._trainer_epoch = None

    def __copy__(self) -> "Loader":
        """A copy shares the data, and has a position of its own."""
        other = type(self).__new__(type(self))
        vars(other).update(vars(self), _cursor=deepcopy(self._cursor))
        return other

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same for every epoch."""
        if (steps := self._epochs.of_one_length()[1]) is None:
            raise TypeError("a plain dataset has no known length: set steps_per_epoch")
        return steps

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Batch]:
        (epochs, steps), cursor = self._epochs.of_one_length(), self._cursor
        progress = cursor.begin(next_epoch=cursor.upcoming.epoch)
        first, following = progress.step, cursor.upcoming
        with epochs.open(progress.epoch, step=first) as batches:
            for batch in batches:
                cursor.current, progress.step = progress, batches.step
                # Before the yield: a trainer that knows the length never comes back after the last.
                if progress.step == steps:
                    following.epoch = progress.epoch + 1
                yield batch
        following.epoch = progress.epoch + 1
        if first and progress.step == first and not progress.chosen:
            yield from self  # the loaded epoch had no batch left

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that were handed out. It is the same on every rank."""
        epochs, _ = self._epochs.of_one_length()
        state = epochs.save(epochs.run(), self.epoch, self._cursor.current.step)
        if self._trainer_epoch not in (None, self.epoch):
            state["trainer_epoch"] = self._trainer_epoch
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from this position."""
        epochs, _ = self._epochs.of_one_length()
        position = epochs.restore(state)
        if position.shuffle != epochs.shuffle:
            raise ConfigError(
                f"the state comes from build_iter(shuffle={position.shuffle}), but the loader has "
                f"shuffle={epochs.shuffle}: give this state to factory.resume"
            )
        trainer_epoch = state.get("trainer_epoch")
        self._trainer_epoch = values.optional_whole("the state's trainer_epoch", trainer_epoch, 0)
        self._cursor.load(position.epoch, position.step)

    def for_transformers(self) -> DataLoader:
        """The batches alone, without ids, for `get_train_dataloader` of Hugging Face's `Trainer`.

        The `Trainer` chooses the epoch, and resumes within it without reading what it skips.
        """
        epochs, steps = self._epochs.of_one_length()
        if steps is None:
            raise ConfigError(
                "the Trainer resumes by the length of an epoch, and a plain dataset has none: set "
                "steps_per_epoch, or use a Corpus"
            )
        return _TrainerLoader(
            _BatchesByStep(epochs),
            batch_sampler=_Steps(steps),
            collate_fn=itemgetter(0),
            generator=torch.Generator(),  # or each epoch would draw from the global one
        )


class _LightningSampler(Loader):
    """The same loader, with the `set_epoch` that a trainer needs."""

    def __init__(self, loader: Loader) -> None:
        self.__dict__ = loader.__dict__

    def set_epoch(self, epoch: int) -> None:
        """A loaded position is kept if it was saved in this epoch of the trainer."""
        cursor, epoch = self._cursor, values.whole("epoch", epoch, 0)
        if self._trainer_epoch is None:
            cursor.set_epoch(epoch)
        elif self._trainer_epoch == epoch and cursor.upcoming.step:
            cursor.set_epoch(cursor.upcoming.epoch)
        else:
            cursor.current = cursor.upcoming = Progress(epoch, chosen=True)
        self._trainer_epoch = epoch


class _TrainerLoader(DataLoader):
    """To resume, Accelerate builds a `DataLoader` of the same dataset and skips in the sampler."""

    batch_sampler: "_Steps"

    def set_epoch(self, epoch: int) -> None:
        self.batch_sampler.set_epoch(epoch)


class _Steps:
    """A batch sampler, whose one key for each batch is its epoch and step."""

    def __init__(self, steps: int) -> None:
        self._steps, self._epoch = steps, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        epoch = self._epoch
        return ([(epoch, step)] for step in range(self._steps))


class _BatchesByStep(Dataset[dict[str, Any]]):
    """Consecutive steps come from one iterator, which reads ahead."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs
        self._batches: BatchIterator | None = None

    def __getitem__(self, key: tuple[int, int]) -> dict[str, Any]:
        if self._batches is None or (self._batches.epoch, self._batches.step) != key:
            self._batches = self._epochs.open(key[0], step=key[1])
        return next(self._batches)[1]
