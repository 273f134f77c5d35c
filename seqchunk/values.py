"""Single setting values, as people spell them in Python and YAML."""

import numbers
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from seqchunk.errors import ConfigError, show, suggest

# The exponent is short so that no spelling can ask for a number with a billion digits.
NUMBER = r"(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})(?:[eE][-+]?[0-9]{1,2})?"
LARGEST = 2**40
_BYTE_UNITS = {"": 1, "b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _BYTE_UNITS |= {_prefix: 1024**_power, f"{_prefix}ib": 1024**_power}
    _BYTE_UNITS[f"{_prefix}b"] = 1000**_power


def exact(value: object) -> Fraction | None:
    """The number as it was written (0.29 is 29/100), or None if it is no number."""
    if isinstance(value, bool):
        return None
    if isinstance(value, numbers.Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if isinstance(value, (str, numbers.Real)):
        text = str(value).strip()
        if re.fullmatch(f"[-+]?{NUMBER}", text):
            return Fraction(text)
    return None


def whole(key: str, value: object, least: int = 1, most: int = LARGEST) -> int:
    number = exact(value)
    if number is None or number.denominator != 1 or number < least:
        raise ConfigError(f"{key} must be a whole number of at least {least}, got {show(value)}")
    if number > most:
        raise ConfigError(f"{key} must be at most {most}, got {show(value)}")
    return int(number)


def optional_whole(key: str, value: object, least: int = 1, most: int = LARGEST) -> int | None:
    return None if value is None else whole(key, value, least, most)


def positive(key: str, value: object) -> Fraction:
    number = exact(value)
    if number is None or not 0 < number <= 10**6:
        raise ConfigError(f"{key} must be a number above 0 (at most 1e6), got {show(value)}")
    # 1 / 3 means a third, although its digits come to a little less.
    simple = number.limit_denominator(10**6)
    return simple if float(simple) == float(number) else number


def flag(key: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise ConfigError(f"{key} must be true or false, got {show(value)}")
    return bool(value)


def choice(key: str, value: object, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        word = value.lower() if isinstance(value, str) else ""
        raise ConfigError(f"{key} cannot be {show(value)}; {suggest(word, options)}")
    return value


def byte_count(key: str, value: object) -> int:
    text = str(value) if isinstance(value, (str, numbers.Real)) else ""
    match = re.fullmatch(rf"\s*({NUMBER})\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in _BYTE_UNITS:
        raise ConfigError(f'{key} must be a size such as "512MiB" or "4GB", got {show(value)}')
    return int(Fraction(match[1]) * _BYTE_UNITS[match[2]])
