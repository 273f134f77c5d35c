"""Times in tables, kept exactly as they were written."""

import re
from decimal import Decimal
from fractions import Fraction

from seqchunk._util import values

_NUMBER = re.compile(f"[-+]?{values.NUMBER}")


def seconds(text: object) -> Decimal | None:
    """None if it is no time."""
    time = Decimal(str(text)) if _NUMBER.fullmatch(str(text)) else None
    return time if time is not None and abs(time) < 10**9 else None


def nearest_frame(time: Decimal, rate: int | Fraction) -> int:
    top, bottom = time.as_integer_ratio()
    return (2 * top * rate + bottom) // (2 * bottom)
