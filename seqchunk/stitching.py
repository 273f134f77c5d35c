"""A model's outputs for overlapping chunks, put back into whole sequences."""

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import torch

from seqchunk import values
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.factory import ChunkIterFactory
from seqchunk.iterator import next_delivery
from seqchunk.roads.planned import PlannedRoad

COVERING = {"short": ("pad", "repeat"), "tail": ("overlap", "pad"), "drop_last": (False,)}
COVERING |= dict.fromkeys(["crops", "balance_by", "steps_per_epoch"], (None,))


def stitch(
    factory: ChunkIterFactory,
    model: Callable[[dict[str, Any]], Any],
    *,
    hop: int | float | Fraction = 1,
    window: str = "hann",
) -> Iterator[tuple[str, Any]]:
    """Runs `model(batch)` on every chunk, and yields `(id, output)` as each sequence is complete.

    The model returns a `(batch, time, ...)` tensor, or a dict of them, with one frame for every
    `hop` frames of the first stream (0.5 if it doubles the rate). Overlaps are averaged under a
    `window`: "hann" or "flat". It runs without gradients and shuffling, and on all of the corpus
    whatever the rank. The factory must cover every frame, as this one does:

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(7.0)}})
    >>> factory = seqchunk.ChunkIterFactory(
    ...     corpus, batch_size=2, chunk_length=4, short="pad", tail="overlap", drop_last=False
    ... )
    >>> for name, output in seqchunk.stitch(factory, lambda batch: 2 * batch["x"]):
    ...     print(name, output.round().tolist())
    a [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0]
    """
    step, flat = values.positive("hop", hop), values.choice("window", window, ["hann", "flat"])
    if not isinstance(factory, ChunkIterFactory) or not isinstance(factory._road, PlannedRoad):
        raise ConfigError(
            "stitch must know when a sequence is complete, so it takes a ChunkIterFactory over a "
            "Corpus (Corpus.from_arrays takes arrays in memory)"
        )
    settings = factory._settings
    wrong = [
        f"{k}: {str(v[0]).lower()}" for k, v in COVERING.items() if getattr(settings, k) not in v
    ]
    wrong += ["chunk_shift_ratio: 1 or less"] * (settings.chunk_shift_ratio > 1)
    if wrong:
        listed = ", ".join(wrong).replace("none", "null")
        raise ConfigError(f"stitch needs chunks that cover every frame: set {listed}")
    return _stitched(factory, factory._road, model, step, flat == "flat")


def _stitched(
    factory: ChunkIterFactory,
    road: PlannedRoad,
    model: Callable[..., Any],
    hop: Fraction,
    flat: bool,
) -> Iterator[tuple[str, Any]]:
    run, lengths = factory._alone(), road.catalog.lengths
    planned = [part.rows.sequence for part in road.schedule(run).epoch(0).batches()]
    to_come = np.bincount(np.concatenate(planned), minlength=len(lengths))
    sums: dict[int, dict[Any, _Sum]] = {}
    with factory._open(run, 0, 0) as batches:
        for _ in range(len(batches)):
            ids, batch, rows, faults = next_delivery(batches)
            if faults:
                raise DataError(f"stitch cannot use a replaced chunk: {faults[0][1]}")
            with torch.no_grad():
                result = model(batch)
            outputs = result if isinstance(result, Mapping) else {None: result}
            for output in outputs.values():
                _check_output(output, len(ids), int(rows.width[0]), hop)
            for row, sequence in enumerate(rows.sequence.tolist()):
                own = sums.setdefault(sequence, {})
                for key, output in outputs.items():
                    if key not in own:
                        own[key] = _Sum(output, -(-int(lengths[sequence]) // hop))
                    own[key].add(round(int(rows.start[row]) / hop), output[row], flat)
                to_come[sequence] -= 1
                if not to_come[sequence]:
                    done = {key: each.mean() for key, each in sums.pop(sequence).items()}
                    yield ids[row], done.get(None, done)


def _check_output(output: Any, size: int, width: int, hop: Fraction) -> None:
    frames = width / hop
    if not isinstance(output, torch.Tensor):
        raise ConfigError(f"the model must return a tensor or a dict of them, got {show(output)}")
    if output.ndim < 2 or len(output) != size or abs(output.shape[1] - frames) > 1:
        raise ConfigError(
            f"the model returned the shape {tuple(output.shape)} for {size} chunks of {width} "
            f"frames, but with hop {hop} it must start with ({size}, {round(frames)}): put time "
            "on the second axis, set hop, or pad the output"
        )


class _Sum:
    def __init__(self, like: torch.Tensor, frames: int) -> None:
        self._dtype = like.dtype
        # In double precision, equal values come back from their weighted mean unchanged.
        wide = torch.complex128 if like.is_complex() else torch.float64
        self._total = torch.zeros((frames, *like.shape[2:]), dtype=wide)
        self._weight = torch.zeros((frames, *[1] * (like.ndim - 2)), dtype=torch.float64)

    def add(self, start: int, chunk: torch.Tensor, flat: bool) -> None:
        # Taken at the centres of the frames, the window is nowhere zero.
        centres = (torch.arange(len(chunk), dtype=torch.float64) + 0.5) / len(chunk)
        weight = torch.ones_like(centres) if flat else torch.sin(torch.pi * centres) ** 2
        span = slice(start, start + len(chunk))
        weight = weight[: len(self._total[span])].view(-1, *self._weight.shape[1:])
        self._total[span] += chunk[: len(weight)].cpu() * weight
        self._weight[span] += weight

    def mean(self) -> torch.Tensor:
        # If chunks are no multiple of the hop, a frame can go uncovered: it takes the one before.
        covered = self._weight.flatten() > 0
        nearest = torch.cummax(torch.arange(len(covered)) * covered, 0).values
        mean = (self._total / self._weight)[nearest]
        whole = not (self._dtype.is_floating_point or self._dtype.is_complex)
        return (mean.round() if whole else mean).to(self._dtype)
