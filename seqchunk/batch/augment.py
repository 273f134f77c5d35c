"""Running the steps of `augment` on a batch.

Every sum and transform has a size that only its own row decides. So a row has the same bits in
any batch. numpy does the work without the GIL. torch's FFT is not used, since its result may
depend on the number of its threads.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from seqchunk.batch.padding import Real
from seqchunk.batch.steps import Step
from seqchunk.plan.draws import Draws

# Rows go through all steps in groups of about this size, which stay in the processor's cache.
GROUP_BYTES = 2**20
# numpy makes this many transforms at once with vector instructions.
LANES = 4
SHORTEST_SEGMENT = 4096
# These, times a power of two, have only small factors.
_QUICK_SIZES = (16, 18, 20, 24, 25, 27, 30, 32)


def augment(
    steps: Sequence[Step], arrays: dict[str, np.ndarray], real: Mapping[str, Real], bits: np.ndarray
) -> None:
    """Changes `arrays`, and adds new ones. Padding must be zero, and stays so."""
    for step in steps:
        if step.into:
            arrays[step.into] = np.empty_like(arrays[step.to[0]])
    draws = [_draw(step, Draws("augment", number), bits) for number, step in enumerate(steps)]
    size = max(1, GROUP_BYTES // max(arrays[step.to[0]][0].nbytes for step in steps))
    for first in range(0, len(bits), size):
        rows = slice(first, first + size)
        for step, (happens, decibels) in zip(steps, draws, strict=True):
            if step.into:
                arrays[step.into][rows] = arrays[step.to[0]][rows]
            for name in step.targets:
                target, own = arrays[name][rows], real[name][rows]
                if step.other is None:
                    _scale(target, np.where(happens[rows], _amplitude(decibels[rows]), 1))
                    continue
                other, its = arrays[step.other][rows], real[step.other][rows]
                if step.action == "add":
                    _add(target, own, other, its, happens[rows] / _amplitude(decibels[rows]))
                    continue
                for row in np.flatnonzero(happens[rows]).tolist():
                    _reverberate(target[row, own.of(row)], other[row, its.of(row)])


def _draw(step: Step, draws: Draws, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether the step happens, and its level in dB."""
    luck, level = (
        (draws.fork(purpose).at(bits) >> np.uint64(11)) * 2.0**-53 for purpose in ("chance", "dB")
    )
    low, high = step.decibels
    return luck < step.chance, low + (high - low) * level


def _amplitude(decibels: np.ndarray) -> np.ndarray:
    """In single precision, which hides how numpy's vector and scalar powers differ."""
    return (10 ** (decibels / 20)).astype(np.float32).astype(np.float64)


def _scale(rows: np.ndarray, factors: np.ndarray) -> None:
    rows *= factors.astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1))


def _energy(rows: np.ndarray) -> np.ndarray:
    """einsum is faster, but how it adds up a row depends on the number of rows."""
    return np.square(rows).reshape(len(rows), -1).sum(1).astype(np.float64)


def _add(target: np.ndarray, own: Real, added: np.ndarray, its: Real, level: np.ndarray) -> None:
    """`level` is the wanted amplitude of `added`, as a part of the target's."""
    own.pad(added, 0)
    added[level == 0] = 0  # a NaN would survive the scaling
    shared = np.minimum(own.stop, its.stop) - np.maximum(own.first, its.first)
    wanted = _energy(target) * np.maximum(shared, 0) / np.maximum(own.stop - own.first, 1)
    found = _energy(added)
    ratio = np.divide(wanted, found, out=np.zeros(len(found)), where=found > 0)
    _scale(added, level * np.sqrt(ratio))
    target += added


def _reverberate(signal: np.ndarray, response: np.ndarray) -> None:
    """The response's highest peak is the direct sound."""
    if not signal.size or not response.size:
        return
    heights = np.abs(response).ravel()
    highest = int(heights.argmax())
    if not heights[highest]:
        return
    peak = highest // response[0].size
    first = max(peak - len(signal) + 1, 0)  # what lies further from the peak reaches no frame
    response = response[first : peak + len(signal)] / heights[highest]
    channels, responses = (each.reshape(len(each), -1).T for each in (signal, response))
    before = _energy(signal[None])
    for number, channel in enumerate(channels):
        _convolve(channel, responses[number % len(responses)], peak - first)
    if (after := _energy(signal[None]))[0]:
        _scale(signal[None], np.sqrt(before / after))


def _convolve(signal: np.ndarray, response: np.ndarray, delay: int) -> None:
    """Overwrites the signal with the convolution's frames from `delay` on, by overlap-save.

    The response is transformed along with the segments, since a transform by itself takes more
    than twice as long as one in a vector's lane.
    """
    frames, overlap = len(signal), len(response) - 1
    count = LANES * -(-frames // (LANES * max(3 * overlap, SHORTEST_SEGMENT))) - 1
    hop = -(-frames // count)
    lanes = np.zeros((count + 1, _quick_size(hop + overlap)), signal.dtype)
    lanes[-1, : len(response)] = response
    starts = range(0, frames, hop)
    for lane, start in zip(lanes, starts, strict=False):
        first = start + delay - overlap
        part = signal[max(first, 0) : start + delay + hop]
        lane[max(-first, 0) :][: len(part)] = part
    # With its default scaling, numpy would compute in double precision.
    spectra = np.fft.rfft(lanes, norm="ortho")
    spectra[:-1] *= spectra[-1]
    wet = np.fft.irfft(spectra, lanes.shape[1], norm="ortho")
    for lane, start in zip(wet, starts, strict=False):
        part = signal[start : start + hop]
        part[:] = lane[overlap:][: len(part)]


def _quick_size(least: int) -> int:
    unit = 1 << max(least.bit_length() - 5, 0)
    return next(unit * size for size in _QUICK_SIZES if unit * size >= least)
