"""What a command found, for people and for scripts."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Outcome:
    text: str
    facts: dict[str, Any]
    """What --json prints."""
    status: int = 0


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('ch', 's')) else 's'}"


def size(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    for least, unit in ((3600, "h"), (60, "min")):
        if seconds >= least:
            return f"{seconds / least:,.1f} {unit}"
    return f"{seconds:.3g} s"
