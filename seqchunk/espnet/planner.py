"""What ESPnet's planners for a corpus and for a plain dataset have in common."""

import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from seqchunk._util.forks import cached_property
from seqchunk.drivers.base import Deliveries, Planner, Run
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.espnet.order import ChunkSettings
from seqchunk.espnet.sequences import SequenceIterFactory, epoch_keys, keys_digest


@dataclass(frozen=True)
class Share:
    """A rank's place in a job that `from_config` has divided."""

    rank: int = 0
    world_size: int = 1
    float_dtype: str | None = None
    """If given, numbers are cast as ESPnet's dataset does."""
    job_settings: dict[str, Any] = field(default_factory=dict)
    """Saved in place of the rank's own values, so that any rank's state resumes them all."""


class EspnetPlanner(Planner):
    def __init__(
        self,
        loading: SequenceIterFactory,
        settings: ChunkSettings,
        carried: re.Pattern[str],
        several_keys: bool,
        share: Share,
    ) -> None:
        """`carried` matches the streams that are not cut. With `several_keys` in each of
        `batches`, all categories share their caches."""
        self.loading, self.settings, self.is_carried = loading, settings, carried.fullmatch
        self.several_keys, self.share = several_keys, share

    def keys(self, epoch: int, shuffle: bool) -> list[list[Any]]:
        keys = epoch_keys(self.loading, epoch, shuffle)
        if not self.several_keys and len(longest := max(keys, key=len)) > 1:
            raise ConfigError(
                f"each of batches must hold one key, got {show(longest)}: split it, or use "
                "CategoryChunkIterFactory"
            )
        return keys

    def saved_settings(self, run: Run) -> dict[str, Any]:
        own = asdict(self.settings) | {
            "chunk_length": ",".join(f"{low}-{high}" for low, high in self.settings.chunk_length),
            "shuffle": run.shuffle,
            "num_samples_per_epoch": self.loading.num_iters_per_epoch,
            "batches": self._keys_digest,
            "factory": "CategoryChunkIterFactory" if self.several_keys else "ChunkIterFactory",
            "world_size": run.world_size,
        }
        return own | self.share.job_settings

    @cached_property
    def _keys_digest(self) -> str:
        return keys_digest(self.loading)


def check_equally_long(name: str, ids: list[str], lengths: np.ndarray) -> None:
    if lengths.min() < lengths.max():
        raise DataError(
            f"{name!r} is carried whole, and has {lengths.min()} frames for id "
            f"{ids[lengths.argmin()]!r} but {lengths.max()} for id {ids[lengths.argmax()]!r} in "
            "one batch. Make it equally long everywhere, set discard_short_samples=False, which "
            "pads it, or use seqchunk.ChunkIterFactory."
        )


def collate_again(deliveries: Deliveries, collate_fn: Callable[..., Any]) -> Deliveries:
    """This runs in the caller, since a user's function may draw from the global generators."""
    with closing(deliveries):
        for made in deliveries:
            batch = {k: v.numpy() if torch.is_tensor(v) else v for k, v in made.batch.items()}
            for key in [key for key in batch if f"{key}_lengths" in batch]:
                rows = zip(batch[key], batch.pop(f"{key}_lengths"), strict=True)
                batch[key] = [row[:length] for row, length in rows]
            chunks = [(x, {key: batch[key][n] for key in batch}) for n, x in enumerate(made.ids)]
            ids, tensors = collate_fn(chunks)
            yield made._replace(ids=ids, batch=tensors)
