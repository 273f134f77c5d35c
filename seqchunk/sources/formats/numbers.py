"""Gives numbers the type that the key `dtype` asks for, and changes none in silence.

A fraction may be rounded to a narrower float. A whole number must stay what it is, and a finite
number finite.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from seqchunk.errors import Unreadable

_WRITTEN_WHOLE = re.compile(r"\s*[+-]?\d+(\.0*)?\s*")


def native(coding: str | None) -> np.dtype:
    """Returns the type that a batch has for this value of `dtype`. Without one it is float32."""
    return np.dtype(np.dtype(coding or "f4").name)


def converted(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns the values as `dtype`, or raises `Unreadable` for one that it cannot hold."""
    if values.dtype == dtype:
        return values
    result, is_lost = cast(values, dtype)
    if is_lost.any():
        raise Unreadable(f"it has {cannot_hold(values[is_lost][0], dtype)}")
    return result


def from_texts(
    texts: Sequence[str], numbers: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Returns written numbers as `dtype`, and the places of those that it cannot hold.

    `numbers` are the texts as float64, which suffices for all but large ones.
    """
    result, is_lost = cast(numbers, dtype)
    is_float = dtype.kind in "fc"
    is_large = np.abs(numbers) >= largest_whole(dtype if is_float else numbers.dtype)
    for place in np.flatnonzero(is_large & np.isfinite(numbers)).tolist():
        text = texts[place]
        if is_float and _WRITTEN_WHOLE.fullmatch(text):
            is_lost[place] = Decimal(text) != float(result[place].real)
        elif dtype.kind in "iu":
            exact = Decimal(text)
            limits = np.iinfo(dtype)
            is_lost[place] = not limits.min <= exact <= limits.max or exact != int(exact)
            result[place] = 0 if is_lost[place] else int(exact)
    return result, np.flatnonzero(is_lost)


def largest_whole(dtype: np.dtype) -> int:
    """Returns the number up to which a type of floats holds every whole number."""
    return 2 ** (np.finfo(dtype).nmant + 1)


def cannot_hold(value: object, dtype: np.dtype) -> str:
    """Returns the end of a message about a value."""
    return (
        f"{value}, which {dtype} cannot hold: set the stream's dtype to a type that can, such as "
        "int64 for whole numbers, or float64 beside fractions or gaps"
    )


def cast(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Returns the values as `dtype`, and which of them it does not hold."""
    if values.dtype.kind == "c" and dtype.kind != "c":
        result, is_lost = cast(values.real, dtype)
        return result, is_lost | (values.imag != 0)
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
        if values.dtype.kind in "fc" and dtype.kind in "fc":
            return result, np.isfinite(values) & ~np.isfinite(result)
        is_lost = result.real.astype(values.dtype) != values
    # Beyond the range of whole numbers, a cast may wrap or saturate, and then find its way back.
    return result, is_lost | _is_beyond(values, dtype) | _is_beyond(result.real, values.dtype)


def _is_beyond(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind not in "iu" or values.dtype.kind == "b":
        return np.zeros(values.shape, bool)
    limits = np.iinfo(dtype)
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)
        return (wide < float(limits.min)) | (wide >= float(limits.max + 1))
    held = np.iinfo(values.dtype)
    return (values < max(limits.min, held.min)) | (values > min(limits.max, held.max))
