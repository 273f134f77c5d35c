"""Refuses to read whole files where their table's times seem to mean only parts of them."""

import numpy as np

from seqchunk.catalog.placement import frames_in_unit
from seqchunk.catalog.streams import Stream
from seqchunk.errors import ConfigError
from seqchunk.manifests.manifest import Segments

# Times are often written to a tenth of a second.
_ROUNDING_SECONDS = 0.06
_FEWEST_SAMPLES = 100


def check_unused_times(stream: Stream, times: Segments, rows: np.ndarray) -> None:
    """Raises if these rows have times that could be cut out of their files.

    They may instead be those of clips within the recordings that they were taken from. Some of
    those fit into their clips by chance, so the larger number of rows decides.
    """
    spec = stream.spec
    source = stream.source
    path = times.manifest.path
    parts = []
    clips = 0
    for item, row in enumerate(rows.tolist()):
        start = float(times.intervals.start[row])
        stop = float(times.intervals.stop[row])
        if item in source.broken or stop <= start:
            continue
        rate = float(source.layout(item).rate or 0)
        length = int(source.lengths[item])
        slack = min(rate * _ROUNDING_SECONDS, length / 4)
        per_sample = float(frames_in_unit("samples", path, spec, source, item))
        scale = rate if rate and times.unit == "seconds" else per_sample
        # A column that is not marked may count milliseconds or samples too.
        scales = (scale, scale / 1000, per_sample)
        is_whole = any(abs((stop - start) * factor - length) <= slack for factor in scales)
        fits_as_samples = stop - start >= _FEWEST_SAMPLES and stop * per_sample <= length
        fits = stop * scale <= length + slack or fits_as_samples
        if fits and not is_whole:
            parts.append(row)
        elif not fits and start * scale >= length:
            clips += 1
    if len(parts) > clips:
        raise ConfigError(
            f"{times.manifest.where(parts[0])} has times that are only a part of its file, but "
            f"stream {spec.name!r} would read all of it. To cut the parts out, name the table "
            f"as data.{spec.name}.segments too. To read whole files, write `segments: false`."
        )
