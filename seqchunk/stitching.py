"""Puts a model's outputs for overlapping chunks back into whole sequences."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from seqchunk._util import values
from seqchunk._util.ranges import ceil_div
from seqchunk.drivers.corpus import CorpusDriver
from seqchunk.epochs import Epochs, next_delivery
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.factory import ChunkIterFactory, epochs_of
from seqchunk.plan.settings import Candidates, OrderSettings


def stitch(
    factory: ChunkIterFactory,
    model: Callable[[dict[str, Any]], Any],
    *,
    hop: int | float | Fraction = 1,
    window: str = "hann",
) -> Iterator[tuple[str, Any]]:
    """Runs `model(batch)` on every chunk, and yields `(id, output)` as each sequence is complete.

    It runs without gradients and shuffling, and on all of the corpus whatever the rank. A
    sequence's chunks come with rising starts, and its output spans the frames that all its aligned
    streams share.

    >>> import numpy as np, seqchunk
    >>> corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(7.0)}})
    >>> factory = seqchunk.ChunkIterFactory(
    ...     corpus, batch_size=2, chunk_length=4, short="pad", tail="overlap", drop_last=False
    ... )
    >>> for name, output in seqchunk.stitch(factory, lambda batch: 2 * batch["x"]):
    ...     print(name, output.round().tolist())
    a [0.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0]

    Args:
        factory: A factory over a `Corpus` whose chunks cover every frame, as the one above does.
        model: Takes a batch, and returns a `(batch, time, ...)` tensor or a dict of them.
        hop: The frames of the first stream for each frame of output: 0.5 if the rate is doubled.
        window: The weights under which overlaps are averaged, "hann" or "flat".
    """
    exact_hop = values.positive("hop", hop)
    window = values.choice("window", window, ["hann", "flat"])
    driver = None
    if isinstance(factory, ChunkIterFactory):
        driver = epochs_of(factory).driver
    if not isinstance(driver, CorpusDriver):
        raise ConfigError(
            "stitch must know when a sequence is complete, so it takes a ChunkIterFactory over a "
            "Corpus (Corpus.from_arrays takes arrays in memory)"
        )
    _check_covering(driver.settings.order, driver.inventory.candidates)
    if driver.assembler.sequences.cut_from is not None:
        raise ConfigError("stitch needs chunks that cover every frame: remove regions and skip")
    epochs = replace(epochs_of(factory), shuffle=False, rank=0, world_size=1)
    return _stitched(epochs, driver, model, exact_hop, window)


def _check_covering(settings: OrderSettings, candidates: list[Candidates]) -> None:
    wide_shift = settings.chunk_shift and any(map(settings.leaves_gaps, candidates))
    needed = {
        "short: pad": settings.short == "drop",
        "tail: overlap": settings.tail == "drop",
        "drop_last: false": settings.drop_last,
        "crops: null": settings.crops,
        "balance_by: null": settings.balance_by,
        "steps_per_epoch: null": settings.steps_per_epoch,
        "num_samples_per_epoch: null": settings.num_samples_per_epoch,
        "chunk_shift_ratio: 1 or less": settings.chunk_shift_ratio > 1,
        "chunk_shift: at most the shortest chunk_length": wide_shift,
    }
    missing = [setting for setting, is_needed in needed.items() if is_needed]
    if missing:
        raise ConfigError(f"stitch needs chunks that cover every frame: set {', '.join(missing)}")


def _stitched(
    epochs: Epochs,
    driver: CorpusDriver,
    model: Callable[..., Any],
    hop: Fraction,
    window: str,
) -> Iterator[tuple[str, Any]]:
    lengths = driver.inventory.lengths
    epoch = driver.schedule(epochs.run()).epoch(0)
    planned_sequences = [planned.rows.sequence for planned in epoch.batches()]
    chunks_to_come = np.bincount(np.concatenate(planned_sequences), minlength=len(lengths))
    unfinished: dict[int, dict[Any, _WeightedSum]] = {}
    with epochs.open(0) as batches:
        for _ in range(len(batches)):
            ids, batch, rows, problems = next_delivery(batches)
            if problems:
                raise DataError(f"stitch cannot use a replaced chunk: {problems[0]}")
            with torch.no_grad():
                result = model(batch)
            # A lone tensor goes under the key None.
            outputs = result if isinstance(result, Mapping) else {None: result}
            for key, output in outputs.items():
                _check_output(key, output, len(ids), int(rows.width[0]), hop)
            arrays = {key: _in_double(output) for key, output in outputs.items()}
            for row, sequence in enumerate(rows.sequence.tolist()):
                sums = unfinished.setdefault(sequence, {})
                for key, array in arrays.items():
                    if key not in sums:
                        sums[key] = _WeightedSum(array, ceil_div(int(lengths[sequence]), hop))
                    sums[key].add(round(int(rows.start[row]) / hop), array[row], window)
                chunks_to_come[sequence] -= 1
                if not chunks_to_come[sequence]:
                    del unfinished[sequence]
                    means = {key: total.mean(outputs[key].dtype) for key, total in sums.items()}
                    yield ids[row], means.get(None, means)


def _check_output(key: Any, output: Any, size: int, width: int, hop: Fraction) -> None:
    named = "" if key is None else f" for {show(key)}"
    if not isinstance(output, torch.Tensor):
        raise ConfigError(
            f"the model must return a tensor or a dict of them, got {show(output)}{named}"
        )
    expected_frames = width / hop
    frames = output.shape[1] if output.ndim > 1 else 0
    if not frames or len(output) != size or abs(frames - expected_frames) > 1:
        raise ConfigError(
            f"the model returned the shape {tuple(output.shape)}{named} from {size} chunks of "
            f"{width} frames, but with hop {hop} it must start with "
            f"({size}, {round(expected_frames) or 1}): put time on the second axis, or set hop to "
            "the input frames for each output frame"
        )


def _in_double(output: torch.Tensor) -> np.ndarray:
    # In double precision, equal values come back from their weighted mean unchanged.
    dtype = torch.complex128 if output.is_complex() else torch.float64
    return output.cpu().to(dtype).numpy(force=True)


@lru_cache(64)
def _weights(frames: int, window: str) -> np.ndarray:
    if window == "flat":
        return np.ones(frames)
    # Taken at the centres of the frames, the window is nowhere zero.
    return np.sin(np.pi * (np.arange(frames) + 0.5) / frames) ** 2


class _WeightedSum:
    """The sum of one output's chunks over a sequence, with the weight that each frame has got."""

    def __init__(self, batch: np.ndarray, frames: int) -> None:
        self._total = np.zeros((frames, *batch.shape[2:]), batch.dtype)
        self._weight = np.zeros(frames)

    def add(self, start: int, chunk: np.ndarray, window: str) -> None:
        span = slice(start, start + len(chunk))
        frames_inside = len(self._weight[span])
        weights = _weights(len(chunk), window)[:frames_inside]
        self._total[span] += (chunk[:frames_inside].T * weights).T
        self._weight[span] += weights

    def mean(self, dtype: torch.dtype) -> torch.Tensor:
        # If chunks are no multiple of the hop, a frame can go uncovered: it takes the one before.
        is_covered = self._weight > 0
        nearest = np.maximum.accumulate(np.arange(len(self._weight)) * is_covered)
        mean = (self._total[nearest].T / self._weight[nearest]).T
        if not (dtype.is_floating_point or dtype.is_complex):
            mean = mean.round()
        return torch.from_numpy(mean).to(dtype)
