"""Positions in training: as plain JSON with a fingerprint, and as they move from pass to pass.

A key that a state lacks counts as None. So a new setting leaves old states valid if it is saved
as None, or not at all, while it has its default.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from seqchunk._util import values
from seqchunk.errors import ConfigError, show

VERSION = 3
MAX_EPOCH = values.LARGEST**2
_EXPLAINED = {
    "batch_size": "the global batch size (batch_size * world_size)",
    "steps_per_epoch": "steps_per_epoch (which loader() sets itself where epochs would vary)",
}
_IF_UPGRADED = " If you have only upgraded seqchunk, its CHANGELOG.md has the step to take."


@dataclass(frozen=True)
class Position:
    """A place in an epoch, as a saved state holds it."""

    epoch: int
    step: int
    """The number of batches that were handed out."""
    shuffle: bool
    world_size: int
    start: tuple[int, int] | None = None
    """The pass in which the epoch starts, and the step in that pass. Version 1 lacks it."""
    version: int = VERSION
    """The format of the state that it was loaded from. An earlier one may be of another order."""

    def save(self, settings: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
        """Returns the state, with the settings and the facts of the data that decide the order."""
        state: dict[str, Any] = {
            "version": 1,
            "epoch": self.epoch,
            "step": self.step,
            "shuffle": self.shuffle,
            "world_size": self.world_size,
            "settings": dict(settings),
            "data": dict(data),
        }
        if self.start is not None:
            state.update(version=VERSION, start=list(self.start))
        return state

    @staticmethod
    def load(state: Any, settings: dict[str, Any], data: dict[str, Any]) -> "Position":
        """Returns a state's position, or raises if it was saved with other settings or data."""
        position = Position.read(state)
        Differences(state, settings, data).check()
        return position

    @staticmethod
    def read(state: Any) -> "Position":
        """Returns a state's position, whatever its settings and data."""
        version = check_version(state, VERSION)
        return Position(
            values.whole("the state's epoch", state.get("epoch"), 0, MAX_EPOCH),
            values.whole("the state's step", state.get("step"), 0),
            values.flag("the state's shuffle", state.get("shuffle")),
            values.whole("the state's world_size", state.get("world_size"), 1, 2**20),
            _start(state.get("start")) if version >= 2 else None,
            version,
        )


class Differences:
    """The settings, and the facts of the data, that are not as they were when a state was saved."""

    def __init__(
        self, state: Mapping[str, Any], settings: dict[str, Any], data: dict[str, Any]
    ) -> None:
        saved_settings = state.get("settings")
        saved_data = state.get("data")
        if not isinstance(saved_settings, Mapping) or not isinstance(saved_data, Mapping):
            raise ConfigError("the state is damaged: it lacks its settings or its data")
        names = _differing(saved_settings, settings)
        changes = changed_settings(saved_settings, settings, _EXPLAINED)
        self.settings = dict(zip(names, changes, strict=True))
        """For each setting that differs, its two values in words."""
        self.facts = _differing(saved_data, data)
        self._counts = f"sequences ({saved_data.get('sequences')}, now {data.get('sequences')})"
        self._advice = "" if state["version"] == VERSION else _IF_UPGRADED

    def check(self, explained: Collection[str] = ()) -> None:
        """Raises unless all the settings and facts that differ are among those `explained`."""
        changes = [change for name, change in self.settings.items() if name not in explained]
        facts = [fact for fact in self.facts if fact not in explained]
        facts = [self._counts if fact == "sequences" else fact for fact in facts]
        if facts:
            changes.append(f"the corpus differs in its {', its '.join(facts)}")
        if changes:
            raise ConfigError(
                f"this state cannot be resumed: {'; '.join(changes)}. Restore that, or start an "
                f"epoch afresh with build_iter.{self._advice}"
            )


def _start(value: Any) -> tuple[int, int]:
    if not values.is_list(value) or len(value) != 2:
        raise ConfigError(f"the state's start must be a pass and a step, got {show(value)}")
    pass_number = values.whole("the state's start", value[0], 0, MAX_EPOCH**2)
    step = values.whole("the state's start", value[1], 0, MAX_EPOCH**2)
    return pass_number, step


def check_version(state: object, newest: int) -> int:
    """Returns the format version of a state, which must be `newest` at most."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError(
            f"state must come from state_dict(), which gives it a version; got {show(state)}"
        )
    version = values.whole("the state's version", state["version"])
    if version > newest:
        raise ConfigError(
            f"the state has format version {version}, and this seqchunk reads up to {newest}: "
            "upgrade seqchunk"
        )
    return version


def check_step(epoch: int, step: int, steps: int | None) -> None:
    if steps is not None and step > steps:
        raise ConfigError(f"the state is at step {step}, but epoch {epoch} has {steps} steps")


def changed_settings(
    then: Mapping[str, Any], now: Mapping[str, Any], wording: Mapping[str, str]
) -> list[str]:
    """Describes each setting that differs. `wording` gives longer names for some keys."""
    return [
        f"{wording.get(key, key)} was {show(then.get(key))} and is now {show(now.get(key))}"
        for key in _differing(then, now)
    ]


def _differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in {**then, **now} if then.get(key) != now.get(key)]


@dataclass
class Progress:
    """How far one pass has got. Each pass has its own, so an old one cannot move a newer one."""

    epoch: int
    step: int = 0
    chosen: bool = False
    """Whether `set_epoch` asked for this pass."""


class Cursor:
    """The position of an iterable whose passes are epochs, and where its next pass starts."""

    def __init__(self) -> None:
        self.current = self.upcoming = Progress(0)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass. A loaded position in that same epoch is kept."""
        epoch = values.whole("epoch", epoch, 0)
        step = self.upcoming.step if epoch == self.upcoming.epoch else 0
        self.current = self.upcoming = Progress(epoch, step, chosen=True)

    def load(self, epoch: int, step: int) -> None:
        self.current = self.upcoming = replace(self.upcoming, epoch=epoch, step=step)

    def begin(self, next_epoch: int) -> Progress:
        """Starts the upcoming pass. The one after it is in `next_epoch`, unless that is changed."""
        self.current = self.upcoming
        self.upcoming = Progress(next_epoch)
        return self.current
