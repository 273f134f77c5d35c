"""The numbers by which `normalize` scales a stream, and the scaling itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.storage.mapped import Numbers, loaded

# A state's fingerprint has the numbers to so many bits, since the last ones depend on the order of
# the sums.
_FINE_BITS = 20
# Audio decoders differ a little between machines, and among the numbers of many sequences, some
# would then be rounded the other way.
_ROUGH_BITS = 10
# numpy is slow along so short a last axis, and faster with one channel at a time.
_FEW_CHANNELS = 4
_ODD_WEIGHT = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Statistics:
    """Tables with a column for each channel. Sequence n is scaled by their row `entry[n]`.

    They are as wide as the widest frames, and hold 0 and 1 for the channels that others lack.
    """

    scope: str
    """The value of `normalize` that they were measured for."""
    mean: Numbers
    deviation: Numbers
    entry: Numbers
    marks: Numbers
    """For each sequence, a hash of its rounded numbers."""
    is_borrowed: bool = False
    """Whether a recipe's top level has lent them, so that they cannot be measured anew."""
    measured_together: int = 0
    """For `corpus`, how many sequences they were measured on. Fewer are measured anew."""

    @staticmethod
    def of(
        scope: str, mean: np.ndarray, deviation: np.ndarray, is_rough: bool = False
    ) -> "Statistics":
        """Returns those of as many sequences as the tables have rows."""
        marks = _marks(mean, deviation, _ROUGH_BITS if is_rough else _FINE_BITS)
        return Statistics(scope, mean, deviation, np.arange(len(mean)), marks)

    @staticmethod
    def concat(blocks: Sequence["Statistics"]) -> "Statistics | None":
        """Returns those of several corpora end to end, unless they must be measured together."""
        scope = blocks[0].scope
        if any(block.scope != scope for block in blocks):
            return None
        width = max(block.mean.shape[1] for block in blocks)
        mean = np.concatenate([_widened(block.mean, width, 0) for block in blocks])
        deviation = np.concatenate([_widened(block.deviation, width, 1) for block in blocks])
        if scope == "corpus" and ((mean != mean[0]).any() or (deviation != deviation[0]).any()):
            return None
        entries = []
        first_entry = 0
        for block in blocks:
            entries.append(loaded(block.entry) + first_entry)
            first_entry += len(block.mean)
        return Statistics(
            scope,
            mean,
            deviation,
            entry=np.concatenate(entries),
            marks=np.concatenate([loaded(block.marks) for block in blocks]),
            is_borrowed=all(block.is_borrowed for block in blocks),
            measured_together=max(block.measured_together for block in blocks),
        )

    @property
    def digest(self) -> str:
        return digest(self.marks)

    def take(self, rows: np.ndarray) -> "Statistics":
        return replace(self, entry=self.entry[rows], marks=self.marks[rows])

    def first_for_all(self, count: int) -> "Statistics":
        """Returns the first sequence's numbers for so many sequences. They take no memory."""
        first = self.take(np.zeros(1, np.int64)).compact()
        entry = np.broadcast_to(loaded(first.entry), count)
        return replace(first, entry=entry, marks=np.broadcast_to(loaded(first.marks), count))

    def compact(self) -> "Statistics":
        """Returns them without the entries that no sequence has."""
        used, entry = np.unique(loaded(self.entry), return_inverse=True)
        return replace(self, mean=self.mean[used], deviation=self.deviation[used], entry=entry)

    def at(self, rows: np.ndarray | int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean and the deviation of sequences whose frames have this shape.

        One sequence has that shape too, and several have `(sequence, 1, *shape)`.
        """
        entries = self.entry[np.atleast_1d(rows)]
        channels = math.prod(shape)
        if np.ndim(rows):
            shape = (len(entries), 1, *shape)
        mean = self.mean[entries][:, :channels]
        deviation = self.deviation[entries][:, :channels]
        return mean.reshape(shape), deviation.reshape(shape)


def scaled(
    frames: np.ndarray, mean: np.ndarray, deviation: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Returns `(frames - mean) / deviation` as `dtype`, and may overwrite `frames`."""
    working_type = np.result_type(dtype, np.float32)
    result = frames
    if frames.dtype != working_type:
        result = np.empty(frames.shape, working_type)
    divisor = deviation.astype(working_type)
    parts: Sequence[int | slice] = [slice(None)]
    if frames.shape[-1] == mean.shape[-1] <= _FEW_CHANNELS:
        parts = range(frames.shape[-1])
    for part in parts:
        # The difference is taken in float64, where a large offset costs no precision.
        np.subtract(frames[..., part], mean[..., part], out=result[..., part], dtype=np.float64)
        result[..., part] /= divisor[..., part]
    return result.astype(dtype, copy=False)


def _widened(table: Numbers, width: int, value: float) -> np.ndarray:
    lacking = width - table.shape[1]
    return np.pad(loaded(table), ((0, 0), (0, lacking)), constant_values=value)


def _marks(mean: np.ndarray, deviation: np.ndarray, bits: int) -> np.ndarray:
    """Returns a hash for each row of the tables, to which a channel of 0 and 1 adds nothing."""
    _, exponent = np.frexp(deviation)
    step = np.ldexp(1.0, exponent - bits)
    rounded_deviation = np.round(deviation / step) * step
    # Adding zero makes -0.0 and 0.0 the same.
    rounded_mean = np.round(mean / rounded_deviation * 2**bits) + 0.0
    pairs = np.stack([rounded_mean, rounded_deviation - 1], axis=-1)
    words = pairs.reshape(len(pairs), -1).view(np.uint64)
    weights = np.cumprod(np.full(words.shape[1], _ODD_WEIGHT))
    hashes = (words ^ (words >> np.uint64(32))) @ weights
    return (hashes >> np.uint64(2)).view(np.int64)  # a column's writer takes their differences
