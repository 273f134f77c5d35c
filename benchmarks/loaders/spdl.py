"""SPDL decodes and resamples a whole file with FFmpeg, without the GIL."""

from functools import partial

import spdl.io

from benchmarks.extras import RATE
from benchmarks.loaders import whole

FILTER = spdl.io.get_audio_filter_desc(sample_rate=RATE)


def read(path):
    return spdl.io.to_numpy(spdl.io.load_audio(path, filter_desc=FILTER))[0]


make = partial(whole.make, read)
