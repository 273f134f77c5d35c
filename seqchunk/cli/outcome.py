"""What a command found, for people and for scripts."""

from dataclasses import dataclass
from typing import Any

from seqchunk.errors import counted


@dataclass(frozen=True)
class Outcome:
    text: str
    facts: dict[str, Any]
    """What --json prints."""
    status: int = 0


def size(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count:.0f} B"


def amount(value: float, unit: str) -> str:
    """A length in seconds or in frames."""
    if unit == "frames":
        return counted(round(value), "frame")
    for least, name in ((3600, "h"), (60, "min")):
        if value >= least:
            return f"{value / least:,.1f} {name}"
    return f"{value:.3g} s"
