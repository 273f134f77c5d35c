"""The contenders. Each module's `make(workload, workers, ...)` returns a function from an epoch
number to an iterator of `(ids, {stream: tensor})`, all with the same chunk and batch sizes."""

from importlib import import_module

LABELS = {
    "seqchunk": "seqchunk",
    "espnet": "ESPnet",
    "lhotse": "Lhotse",
    "spans": "DataLoader",
    "spdl": "SPDL",
    "sphn": "sphn",
}


def make(name, workload, workers=None, **options):
    return import_module(f"{__name__}.{name}").make(workload, workers, **options)
