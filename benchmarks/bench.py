"""What a part is given: the user's choices, and the data."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.speech import Speech
from benchmarks.workloads import WORKLOADS, workload


@dataclass
class Bench:
    root: Path
    peers: list[str]
    decoders: list[str]
    """The peers of `first_epoch`."""
    speech: Speech
    chosen: list[str] | None
    workers: list[int]
    rounds: int
    scale: float

    @property
    def names(self):
        return ["seqchunk", *self.peers]

    @property
    def extra(self):
        return self.root / "extra"

    def workload(self, name):
        return workload(self.root, name, self.scale).warm()

    def workloads(self, *usual):
        for name in self.chosen or usual or WORKLOADS:
            yield name, self.workload(name)
