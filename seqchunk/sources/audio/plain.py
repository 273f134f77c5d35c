"""The headers of plain WAV and FLAC files, which the core reads for many files at once."""

from collections.abc import Sequence

import numpy as np

from seqchunk.core import probes
from seqchunk.core.extents import NONE
from seqchunk.core.layout import RAW, SEEK, Layout
from seqchunk.sources.audio.decoder import audio_layout
from seqchunk.sources.formats.base import PlainHeaders

SUFFIXES = (".wav", ".wave", ".flac")

_SUBTYPES = {
    (probes.PCM, 8): "PCM_U8",
    (probes.PCM, 16): "PCM_16",
    (probes.PCM, 24): "PCM_24",
    (probes.PCM, 32): "PCM_32",
    (probes.FLOAT, 32): "FLOAT",
    (probes.FLOAT, 64): "DOUBLE",
    (probes.ALAW, 8): "ALAW",
    (probes.ULAW, 8): "ULAW",
}


def plain_headers(paths: Sequence[str], places: np.ndarray, decoder: int) -> PlainHeaders:
    """Does what `Format.probe_plain` says. `decoder` is the number of libsndfile."""
    probed = probes.probe_audio(paths, places)
    layout_of = np.full(len(probed), NONE)
    layouts: list[Layout] = []
    fields = np.column_stack([probed[name] for name in ("coding", "bits", "channels", "rate")])
    remaining = np.flatnonzero(probed["coding"] != probes.NOT_PLAIN)
    while len(remaining):
        first = fields[remaining[0]]
        is_alike = (fields[remaining] == first).all(axis=1)
        layout_of[remaining[is_alike]] = len(layouts)
        layouts.append(_layout(*first.tolist()))
        remaining = remaining[~is_alike]
    return PlainHeaders(probed["frames"], probed["offset"], layout_of, layouts, decoder)


def _layout(coding: int, bits: int, channels: int, rate: int) -> Layout:
    if coding == probes.FLAC:
        return audio_layout(channels, rate, SEEK, "<PCM_16" if bits == 16 else "<FLOAT")
    return audio_layout(channels, rate, RAW, "<" + _SUBTYPES[coding, bits])
