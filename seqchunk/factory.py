"""The factory: settings in, an iterator for each epoch out."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from seqchunk import values
from seqchunk.arguments import check_dataset, check_types
from seqchunk.corpus import Corpus, sequences_of
from seqchunk.engine.samples import key_batches
from seqchunk.engine.settings import Finish, SpeedSettings
from seqchunk.errors import ConfigError
from seqchunk.interface import AbsIterFactory
from seqchunk.iterator import BatchIterator
from seqchunk.loader import Loader
from seqchunk.plan.report import Report
from seqchunk.plan.settings import OrderSettings
from seqchunk.ranks import check_ranks, resolve_ranks
from seqchunk.roads.base import Road, Run
from seqchunk.roads.planned import PlannedRoad
from seqchunk.roads.sampled import SampledRoad
from seqchunk.state import Position

MAX_EPOCH = values.LARGEST**2


class ChunkIterFactory(AbsIterFactory):
    """Cuts sequences into chunks, and gives them in batches. docs/recipe.md has every setting.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(6)}})
    >>> factory = seqchunk.ChunkIterFactory(corpus, batch_size=2, chunk_length=4)
    >>> for ids, batch in factory.build_iter(epoch=1):
    ...     print(ids, batch["x"].tolist())
    ['a', 'a'] [[0, 1, 2, 3], [2, 3, 4, 5]]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        batches: Iterable[Sequence[Any]] | None = None,
        chunk_length: int | str | Sequence[int | str] | None = None,
        chunk_shift_ratio: float = 0.5,
        num_cache_chunks: int | str | None = None,
        num_samples_per_epoch: int | None = None,
        seed: int = 0,
        shuffle: bool = False,
        num_workers: int | None = None,
        collate_fn: Callable[..., Any] | None = None,
        pin_memory: bool = False,
        *,
        short: str = "drop",
        tail: str = "drop",
        drop_last: bool = True,
        crops: int | None = None,
        group_by: str | None = None,
        balance_by: str | None = None,
        chunks_per_class: int | None = None,
        steps_per_epoch: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        emit_starts: bool = False,
        transform: Callable[..., Any] | None = None,
        on_error: str = "raise",
        executor: str | None = None,
        memory: int | str = "1GiB",
    ) -> None:
        planned = isinstance(dataset, Corpus)
        self._settings, speed, finish = parse_settings(locals(), planned)
        self._ranks = check_ranks(rank, world_size)
        keys = None if batches is None else [key for each in key_batches(batches) for key in each]
        self._own_share = keys is not None
        self.dataset = check_dataset(dataset)
        self._road: Road
        if not planned:
            self._road = SampledRoad(dataset, keys, collate_fn, self._settings, speed, finish)
        elif collate_fn is None:
            self._road = PlannedRoad(sequences_of(dataset), keys, self._settings, speed, finish)
        else:
            raise ConfigError(
                "collate_fn is for a plain dataset, and a Corpus is never read a sample at a time: "
                "remove it, or use transform"
            )

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> BatchIterator:
        """The epoch's `(ids, batch)` pairs, with `len()`, `state_dict()` and `close()`."""
        return self._open(self._run(shuffle), values.whole("epoch", epoch, 0, MAX_EPOCH), 0)

    def resume(self, state: Mapping[str, Any]) -> BatchIterator:
        """The rest of the epoch in which `state` was saved."""
        position = self._position(state)
        return self._open(self._run(position.shuffle), position.epoch, position.step)

    def report(self, epoch: int) -> Report:
        """What the epoch uses and loses over all ranks. It reads no samples."""
        return self._road.report(self._run(), values.whole("epoch", epoch, 0, MAX_EPOCH))

    def loader(self) -> Loader:
        """An iterable of epochs, all of one length, for Lightning, Accelerate or a plain loop."""
        return Loader(self)

    def _run(self, shuffle: bool | None = None) -> Run:
        rank, world_size = (0, 1) if self._own_share else resolve_ranks(*self._ranks)
        shuffle = self._settings.shuffle if shuffle is None else values.flag("shuffle", shuffle)
        batch_size = self._settings.batch_size * world_size
        return Run(
            replace(self._settings, batch_size=batch_size, shuffle=shuffle), rank, world_size
        )

    def _alone(self) -> Run:
        """All of the data on this process, unshuffled."""
        return Run(replace(self._settings, shuffle=False), 0, 1)

    def _open(self, run: Run, epoch: int, step: int) -> BatchIterator:
        deliveries, steps = self._road.open(run, epoch, step)
        if steps is not None and step > steps:
            raise ConfigError(f"the state is at step {step}, but epoch {epoch} has {steps} steps")
        return BatchIterator(deliveries, epoch, step, steps, lambda n: self._state(run, epoch, n))

    def _state(self, run: Run, epoch: int, step: int) -> dict[str, Any]:
        position = Position(epoch, step, run.settings.shuffle, run.world_size)
        return position.save(self._saved_settings(run), self._road.fingerprint())

    def _saved_settings(self, run: Run) -> dict[str, Any]:
        return replace(run.settings, shuffle=self._settings.shuffle).as_json()

    def _position(self, state: Mapping[str, Any]) -> Position:
        position = Position.load(state, self._saved_settings(self._run()), self._road.fingerprint())
        run, then = self._run(position.shuffle), position.world_size
        if then == run.world_size or not (
            why := self._road.why_not_portable(run, position.epoch, position.step, then)
        ):
            return position
        if isinstance(self._road, PlannedRoad) and not run.settings.steps_per_epoch:
            # A finished pass is finished on any ranks, in however many steps.
            old, new = (
                self._road.schedule(each).steps_in(position.epoch)
                for each in (Run(run.settings, 0, then), run)
            )
            if position.step == old:
                return replace(position, step=new, world_size=run.world_size)
        raise ConfigError(
            f"the state was saved with world_size {then}, which is now {run.world_size}, and "
            f"{why}. Resume with world_size {then}, or start the next epoch with build_iter."
        )

    def _with_steady_steps(self) -> tuple["ChunkIterFactory", int | None]:
        """A factory whose epochs are all equally long, and that length if it is known."""
        steps, steady = self._road.steady_steps(self._run())
        if steady:
            return self, steps
        fixed = copy.copy(self)
        fixed._settings = replace(self._settings, steps_per_epoch=steps)
        return fixed, steps


def parse_settings(
    given: dict[str, Any], planned: bool
) -> tuple[OrderSettings, SpeedSettings, Finish]:
    if given["chunk_length"] is None:
        raise ConfigError('chunk_length is required: give frames (300, "3-5,8") or seconds ("4s")')
    check_types(given)
    finish = Finish(
        values.flag("emit_starts", given["emit_starts"]),
        given["transform"],
        values.choice("on_error", given["on_error"], ["raise", "replace"]),
    )
    speed = SpeedSettings.parse(given, "thread" if planned else "process")
    return OrderSettings.parse(given), speed, finish
