"""A position in training as plain JSON, with a fingerprint of what it is a position in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqchunk import values
from seqchunk.errors import ConfigError, show

VERSION = 1
_SHOWN = ("sequences",)
_EXPLAINED = {
    "batch_size": "the global batch size (batch_size * world_size)",
    "steps_per_epoch": "steps_per_epoch (which loader() sets itself where epochs would vary)",
}


@dataclass(frozen=True)
class Position:
    epoch: int
    step: int
    """The batches that were handed out."""
    shuffle: bool
    world_size: int

    def save(self, settings: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        return {"version": VERSION, **vars(self), "settings": dict(settings), "data": dict(data)}

    @staticmethod
    def load(state: object, settings: dict[str, Any], data: dict[str, Any]) -> "Position":
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError(
                f"state must come from state_dict(), which gives it a version; got {show(state)}"
            )
        if values.whole("the state's version", state["version"]) > VERSION:
            raise ConfigError(
                f"the state has format version {state['version']}, and this seqchunk reads up to "
                f"{VERSION}: upgrade seqchunk"
            )
        then, data_then = state.get("settings"), state.get("data")
        if not isinstance(then, Mapping) or not isinstance(data_then, Mapping):
            raise ConfigError("the state is damaged: it lacks its settings or its data")
        changes = [_change(key, then.get(key), settings.get(key)) for key in {**then, **settings}]
        differing = [
            key + (f" ({data_then.get(key)}, now {data.get(key)})" if key in _SHOWN else "")
            for key in {**data_then, **data}
            if data_then.get(key) != data.get(key)
        ]
        if differing:
            changes.append(f"the corpus differs in its {', its '.join(differing)}")
        if any(changes):
            raise ConfigError(
                f"this state cannot be resumed: {'; '.join(filter(None, changes))}. Restore that, "
                "or start an epoch afresh with build_iter."
            )
        return Position(
            values.whole("the state's epoch", state.get("epoch"), 0, values.LARGEST**2),
            values.whole("the state's step", state.get("step"), 0),
            values.flag("the state's shuffle", state.get("shuffle")),
            values.whole("the state's world_size", state.get("world_size"), 1, 2**20),
        )


def _change(key: str, then: object, now: object) -> str:
    name = _EXPLAINED.get(key, key)
    return "" if then == now else f"{name} was {show(then)} and is now {show(now)}"
