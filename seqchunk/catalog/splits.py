from typing import Any


def classes_above(name: str, numbering: Any) -> list[str]:  # TEMPORARY
    return numbering.of_stream(name, ())
