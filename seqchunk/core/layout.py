"""How frames are stored, and what they become in a batch."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from seqchunk._util.forks import cached_property
from seqchunk.errors import Unreadable

RAW, SEEK, SEQUENTIAL = "raw", "seek", "sequential"
Channel = int | tuple[int, ...] | str | None
BYTE_CODINGS = ("PCM_U8", "PCM_S8", "ULAW", "ALAW")
_SAMPLE_TYPES = {"PCM_16": "i2", "PCM_32": "i4", "FLOAT": "f4", "DOUBLE": "f8"}
RAW_CODINGS = (*_SAMPLE_TYPES, *BYTE_CODINGS, "PCM_24")
_PCM_24 = {"<": [("low", "<u2"), ("high", "i1")], ">": [("high", "i1"), ("low", ">u2")]}
_TENSOR_TYPES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905


@dataclass(frozen=True)
class Layout:
    coding: str
    """A byte order, then a numpy type ("<f4") or, for audio, a libsndfile subtype ("<PCM_16")."""
    stored_shape: tuple[int, ...] = ()
    rate: int | Fraction | None = None
    access: str = RAW
    """Raw spans cost only their bytes. Others are decoded: from anywhere, or from the start."""
    channel: Channel = None

    @staticmethod
    def of_array(dtype: np.dtype, shape: tuple[int, ...], access: str = RAW) -> "Layout":
        if dtype.str[1:] not in _TENSOR_TYPES:
            raise Unreadable(f"it holds {dtype}, which no tensor can: store plain numbers")
        if 0 in shape:
            raise Unreadable(f"its frames have the shape {shape}, so they hold nothing")
        return Layout(dtype.str, tuple(shape), access=access)

    @cached_property
    def is_audio(self) -> bool:
        return self.coding[1:] in RAW_CODINGS

    @cached_property
    def stored_dtype(self) -> np.dtype:
        order, name = self.coding[0], self.coding[1:]
        if name == "PCM_24":
            return np.dtype(_PCM_24[order])
        return np.dtype("u1" if name in BYTE_CODINGS else order + _SAMPLE_TYPES.get(name, name))

    @cached_property
    def stored_bytes(self) -> int:
        """Of one frame."""
        return self.stored_dtype.itemsize * math.prod(self.stored_shape)

    @cached_property
    def dtype(self) -> np.dtype:
        own = self.stored_dtype.newbyteorder("=")
        floats = self.is_audio or (self.channel == "mean" and own.kind not in "fc")
        return np.dtype(np.float32 if floats else own.name)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of one frame in a batch."""
        if self.channel is None:
            return self.stored_shape
        picked = (len(self.channel),) if isinstance(self.channel, tuple) else ()
        return self.stored_shape[:-1] + picked

    @cached_property
    def is_final(self) -> bool:
        """Whether stored frames can go into a batch as they are."""
        return self.channel is None and self.stored_dtype == self.dtype

    def empty(self, *count: int) -> np.ndarray:
        """Room for stored frames."""
        return np.empty(count + self.stored_shape, self.stored_dtype)

    @cached_property
    def frame_bytes(self) -> int:
        """Of one frame in a batch."""
        return self.dtype.itemsize * math.prod(self.shape)

    @cached_property
    def as_bytes(self) -> "Layout":
        """The layout that copies these frames as they are stored."""
        return Layout("|u1", (self.stored_bytes,))
