"""The engine's settings, which change the speed and leave the batches alone."""

import os
from dataclasses import dataclass
from typing import Any

from seqchunk._util import values

MAX_WORKERS = 1024


@dataclass(frozen=True)
class SpeedSettings:
    """The workers and the memory that the engine may use."""

    num_workers: int
    executor: str
    memory: int
    pin_memory: bool
    adapts: bool = False
    """Whether more than `num_workers` reads may be in flight while storage keeps them waiting."""

    @classmethod
    def parse(cls, given: dict[str, Any], default_executor: str) -> "SpeedSettings":
        executor = given["executor"]
        if executor is None:
            executor = default_executor
        workers = values.optional_whole("num_workers", given["num_workers"], 0, MAX_WORKERS)
        return cls(
            num_workers=_automatic_workers() if workers is None else workers,
            executor=values.choice("executor", executor, ["thread", "process"]),
            memory=values.byte_count("memory", given["memory"]),
            pin_memory=values.flag("pin_memory", given["pin_memory"]),
            adapts=workers is None,
        )

    @property
    def processes(self) -> int:
        return self.num_workers if self.executor == "process" else 0


def _automatic_workers() -> int:
    allowed_cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    # Beyond four, threads mostly wait for each other's turn at the GIL.
    return min(len(allowed_cores) or os.cpu_count() or 1, 4)
