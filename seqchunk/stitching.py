"""A model's outputs for overlapping chunks, put back into whole sequences."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from seqchunk._util import values
from seqchunk.drivers.corpus import NativeCorpusPlanner
from seqchunk.epochs import Epochs, next_delivery
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.factory import ChunkIterFactory, epochs_of
from seqchunk.plan.lengths import Candidates
from seqchunk.plan.settings import OrderSettings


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
    whatever the rank. A sequence's chunks come with rising starts, and its output spans the frames
    that all its aligned streams share. The factory must cover every frame, as this one does:

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(7.0)}})
    >>> factory = seqchunk.ChunkIterFactory(
    ...     corpus, batch_size=2, chunk_length=4, short="pad", tail="overlap", drop_last=False
    ... )
    >>> for name, output in seqchunk.stitch(factory, lambda batch: 2 * batch["x"]):
    ...     print(name, output.round().tolist())
    a [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0]
    """
    step, window = values.positive("hop", hop), values.choice("window", window, ["hann", "flat"])
    planner = epochs_of(factory).pipeline.planner if isinstance(factory, ChunkIterFactory) else None
    if not isinstance(planner, NativeCorpusPlanner):
        raise ConfigError(
            "stitch must know when a sequence is complete, so it takes a ChunkIterFactory over a "
            "Corpus (Corpus.from_arrays takes arrays in memory)"
        )
    _check_covering(planner.settings.order, planner.catalog.candidates)
    if planner.assembly.sequences.cut_from is not None:
        raise ConfigError("stitch needs chunks that cover every frame: remove regions and skip")
    alone = replace(epochs_of(factory), shuffle=False, rank=0, world_size=1)
    return _stitched(alone, planner, model, step, window == "flat")


def _check_covering(order: OrderSettings, candidates: list[Candidates]) -> None:
    wide_shift = order.chunk_shift and any(map(order.leaves_gaps, candidates))
    needed = {
        "short: pad": order.short == "drop",
        "tail: overlap": order.tail == "drop",
        "drop_last: false": order.drop_last,
        "crops: null": order.crops,
        "balance_by: null": order.balance_by,
        "steps_per_epoch: null": order.steps_per_epoch,
        "num_samples_per_epoch: null": order.num_samples_per_epoch,
        "chunk_shift_ratio: 1 or less": order.chunk_shift_ratio > 1,
        "chunk_shift: at most the shortest chunk_length": wide_shift,
    }
    if listed := ", ".join(setting for setting, is_needed in needed.items() if is_needed):
        raise ConfigError(f"stitch needs chunks that cover every frame: set {listed}")


def _stitched(
    epochs: Epochs,
    planner: NativeCorpusPlanner,
    model: Callable[..., Any],
    hop: Fraction,
    flat: bool,
) -> Iterator[tuple[str, Any]]:
    lengths = planner.catalog.lengths
    planned = [part.rows.sequence for part in planner.schedule(epochs.run()).epoch(0).batches()]
    to_come = np.bincount(np.concatenate(planned), minlength=len(lengths))
    sums: dict[int, dict[Any, _Sum]] = {}
    with epochs.open(0) as batches:
        for _ in range(len(batches)):
            ids, batch, rows, problems = next_delivery(batches)
            if problems:
                raise DataError(f"stitch cannot use a replaced chunk: {problems[0]}")
            with torch.no_grad():
                result = model(batch)
            outputs = result if isinstance(result, Mapping) else {None: result}
            for key, output in outputs.items():
                _check_output(key, output, len(ids), int(rows.width[0]), hop)
            arrays = {key: _in_double(output) for key, output in outputs.items()}
            for row, sequence in enumerate(rows.sequence.tolist()):
                own = sums.setdefault(sequence, {})
                for key, array in arrays.items():
                    if key not in own:
                        own[key] = _Sum(array, -(-int(lengths[sequence]) // hop))
                    own[key].add(round(int(rows.start[row]) / hop), array[row], flat)
                to_come[sequence] -= 1
                if not to_come[sequence]:
                    done = {k: x.mean(outputs[k].dtype) for k, x in sums.pop(sequence).items()}
                    yield ids[row], done.get(None, done)


def _check_output(key: Any, output: Any, size: int, width: int, hop: Fraction) -> None:
    frames, named = width / hop, "" if key is None else f" for {show(key)}"
    if not isinstance(output, torch.Tensor):
        raise ConfigError(
            f"the model must return a tensor or a dict of them, got {show(output)}{named}"
        )
    given = output.shape[1] if output.ndim > 1 else 0
    if not given or len(output) != size or abs(given - frames) > 1:
        raise ConfigError(
            f"the model returned the shape {tuple(output.shape)}{named} from {size} chunks of "
            f"{width} frames, but with hop {hop} it must start with ({size}, {round(frames) or 1})"
            ": put time on the second axis, or set hop to the input frames for each output frame"
        )


def _in_double(output: torch.Tensor) -> np.ndarray:
    """In double precision, equal values come back from their weighted mean unchanged."""
    wide = torch.complex128 if output.is_complex() else torch.float64
    return output.cpu().to(wide).numpy(force=True)


@lru_cache(64)
def _window(frames: int, flat: bool) -> np.ndarray:
    # Taken at the centres of the frames, the window is nowhere zero.
    return np.ones(frames) if flat else np.sin(np.pi * (np.arange(frames) + 0.5) / frames) ** 2


class _Sum:
    def __init__(self, like: np.ndarray, frames: int) -> None:
        self._total, self._weight = (
            np.zeros((frames, *like.shape[2:]), like.dtype),
            np.zeros(frames),
        )

    def add(self, start: int, chunk: np.ndarray, flat: bool) -> None:
        span = slice(start, start + len(chunk))
        weight = _window(len(chunk), flat)[: len(self._weight[span])]
        self._total[span] += (chunk[: len(weight)].T * weight).T
        self._weight[span] += weight

    def mean(self, dtype: torch.dtype) -> torch.Tensor:
        # If chunks are no multiple of the hop, a frame can go uncovered: it takes the one before.
        nearest = np.maximum.accumulate(np.arange(len(self._weight)) * (self._weight > 0))
        mean = (self._total[nearest].T / self._weight[nearest]).T
        whole = not (dtype.is_floating_point or dtype.is_complex)
        return torch.from_numpy(mean.round() if whole else mean).to(dtype)
