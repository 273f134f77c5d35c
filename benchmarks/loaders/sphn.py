"""sphn decodes a whole file. soxr resamples it, since it is faster than sphn's own resampler."""

from functools import partial

import soxr
import sphn

from benchmarks.extras import RATE
from benchmarks.loaders import whole

# sphn leaves the encoder's delay at the start. These are ffmpeg's, in frames at 48 kHz. Opus
# states 312, but libopus gives speech nearly two frames earlier at 48 kHz than at 16 kHz.
DELAYS = {"flac": 0, "mp3": 1105, "opus": 310}


def read(path):
    suffix = path.rpartition(".")[2]
    channels, rate = sphn.read_opus(path) if suffix == "opus" else sphn.read(path)
    samples = channels[0, DELAYS[suffix] :]
    return samples if rate == RATE else soxr.resample(samples, rate, RATE)


make = partial(whole.make, read)
