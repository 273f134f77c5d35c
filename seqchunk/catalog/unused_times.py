"""Refuses to read whole files where their table's times seem to mean only parts of them."""

from fractions import Fraction

import numpy as np

from seqchunk.catalog.placement import frames_in_unit
from seqchunk.catalog.streams import Stream
from seqchunk.errors import ConfigError
from seqchunk.manifests.manifest import Segments

# Times are often written to a tenth of a second.
_ROUNDING_SECONDS = Fraction(6, 100)
_FEWEST_SAMPLES = 100


def check_unused_times(stream: Stream, times: Segments, rows: np.ndarray) -> None:
    """Raises if one of these rows has times that could be cut out of its file.

    Others are those of a clip within the recording that it was taken from.
    """
    spec = stream.spec
    source = stream.source
    for item, row in enumerate(rows.tolist()):
        start = Fraction(times.intervals.start[row])
        stop = Fraction(times.intervals.stop[row])
        if item in source.broken or stop <= start:
            continue
        rate = source.layout(item).rate
        length = int(source.lengths[item])
        slack = min((rate or 0) * _ROUNDING_SECONDS, Fraction(length, 4))
        per_sample = frames_in_unit("samples", times.manifest.path, spec, source, item)
        scale = rate if rate and times.unit == "seconds" else per_sample
        # A column that is not marked may count milliseconds or samples too.
        scales = (scale, Fraction(scale, 1000), per_sample)
        if any(abs((stop - start) * factor - length) <= slack for factor in scales):
            continue
        fits_as_samples = stop - start >= _FEWEST_SAMPLES and stop * per_sample <= length
        if stop * scale <= length + slack or fits_as_samples:
            raise ConfigError(
                f"{times.manifest.where(row)} has times that are only a part of its file, but "
                f"stream {spec.name!r} would read all of it. To cut the parts out, name the table "
                f"as data.{spec.name}.segments too. To read whole files, write `segments: false`."
            )
