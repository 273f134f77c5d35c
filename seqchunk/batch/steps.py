"""The steps of `augment`: how they are written, and which streams they suit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from seqchunk._util import values
from seqchunk.errors import ConfigError, show, suggest

ACTIONS = ("reverb", "add", "gain")
MOST_DECIBELS = 200
_EXAMPLE = "{add: noise, to: speech, snr: [0, 15]}"


@dataclass(frozen=True)
class Step:
    action: str
    other: str | None
    """The room response, or the stream that is added."""
    to: tuple[str, ...]
    into: str | None
    chance: float
    decibels: tuple[float, float]
    """The range of the gain, or of the signal-to-noise ratio."""

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.into,) if self.into else self.to

    @property
    def changed(self) -> tuple[str, ...]:
        return (*self.targets, self.other) if self.action == "add" and self.other else self.targets

    def __str__(self) -> str:
        """As a state holds it."""
        low, high = self.decibels
        parts = [self.action, self.other, "to " + ", ".join(self.to)]
        if self.into:
            parts.append(f"into {self.into}")
        if self.action != "reverb":
            parts.append(f"at {low} to {high} dB")
        if self.chance < 1:
            parts.append(f"with chance {self.chance}")
        return " ".join(filter(None, parts))


def parse_steps(given: object) -> tuple[Step, ...]:
    if given is None:
        return ()
    if not values.is_list(given):
        raise ConfigError(
            f"augment must be a list of steps, as in [{_EXAMPLE}], got {show(given)}. A function "
            "of your own belongs in transform."
        )
    return tuple(_parse(_label(number), each) for number, each in enumerate(given))


def _label(number: int) -> str:
    return f"augment, step {number + 1}"


def _parse(label: str, given: Any) -> Step:
    actions = [key for key in ACTIONS if key in given] if isinstance(given, Mapping) else []
    if len(actions) != 1:
        raise ConfigError(
            f"{label} must have exactly one of the keys reverb, add and gain, as in {_EXAMPLE}, "
            f"got {show(given)}. Anything else belongs in transform."
        )
    (action,) = actions
    needed = [action, "to", "snr"] if action == "add" else [action, "to"]
    known = [*needed, "into", "chance"]
    for key in given:
        if key not in known:
            raise ConfigError(f"{label}: {action} takes no key {show(key)}; {suggest(key, known)}")
    for key in needed:
        if given.get(key) is None:
            raise ConfigError(f"{label} lacks {key}: {action} needs {' and '.join(needed[1:])}")
    listed = given["to"] if values.is_list(given["to"]) and given["to"] else [given["to"]]
    to = tuple(_name(f"{label}: to", each) for each in listed)
    into = None if given.get("into") is None else _name(f"{label}: into", given["into"])
    other = None if action == "gain" else _name(f"{label}: {action}", given[action])
    if len(to) > 1 and (into or action == "add"):
        why = "into" if into else "add"
        raise ConfigError(f"{label}: with {why}, to names one stream: write a step for each")
    if len({*to, other}) <= len(to):
        raise ConfigError(f"{label} names a stream twice, in {show(given)}: name each once")
    level = {"add": "snr", "gain": "gain"}.get(action)
    decibels = _decibels(f"{label}: {level}", given[level]) if level else (0.0, 0.0)
    return Step(action, other, to, into, _chance(label, given.get("chance")), decibels)


def _name(label: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigError(f"{label} must be the name of a stream, got {show(value)}")
    return value


def _chance(label: str, value: object) -> float:
    number = 1 if value is None else values.exact(value)
    if number is None or not 0 <= number <= 1:
        raise ConfigError(f"{label}: chance must be a number from 0 to 1, got {show(value)}")
    return float(number)


def _decibels(label: str, value: object) -> tuple[float, float]:
    pair = value if values.is_list(value) and len(value) == 2 else [value, value]
    low, high = map(values.exact, pair)
    if low is None or high is None or not -MOST_DECIBELS <= low <= high <= MOST_DECIBELS:
        raise ConfigError(
            f"{label} must be a number of dB or a pair [low, high], between -{MOST_DECIBELS} and "
            f"{MOST_DECIBELS}, got {show(value)}"
        )
    return float(low), float(high)


def origins(steps: Sequence[Step], streams: Collection[str]) -> dict[str, str]:
    """For each stream, also those that `into` makes, the stream of the data that it stems from."""
    found = {name: name for name in streams}
    for number, step in enumerate(steps):
        for name in filter(None, (step.other, *step.to)):
            if name not in found:
                raise ConfigError(
                    f"{_label(number)} names {show(name)}, which is no stream of frames in data, "
                    f"and no earlier step's into; {suggest(name, found)}"
                )
        if step.into in found:
            raise ConfigError(
                f"{_label(number)}: into makes a new stream, but {step.into!r} exists already. To "
                "change it, name it in to."
            )
        if step.into:
            found[step.into] = found[step.to[0]]
    return found


@dataclass(frozen=True)
class Signal:
    """What one stream of a chunk looks like."""

    frames: int | None
    """None for a stream that is carried whole."""
    shape: tuple[int, ...]
    """Of one frame."""
    dtype: np.dtype
    rate: int | Fraction | None


def check_steps(steps: Sequence[Step], signals: Mapping[str, Signal], own_id: str) -> None:
    """`signals` are those of one chunk of the sequence `own_id`."""
    for number, step in enumerate(steps):
        for name in step.to:
            if fault := _fault(step, name, signals):
                raise ConfigError(f"{_label(number)} ({step}), for id {own_id!r}: {fault}")


def _fault(step: Step, name: str, signals: Mapping[str, Signal]) -> str | None:
    for each in filter(None, (name, step.other)):
        signal, is_response = signals[each], step.action == "reverb" and each == step.other
        if signal.dtype not in (np.float32, np.float64):
            return f"{each!r} holds {signal.dtype}. Steps take only audio, float32 and float64."
        if is_response and signal.frames is not None:
            return f"{each!r} is cut, but a room response is needed whole. Set length: whole on it."
        if not is_response and signal.frames is None:
            return f"{each!r} is carried whole, so it has no fixed length. Give it one."
    if step.other is None:
        return None
    target, other = signals[name], signals[step.other]
    if target.rate and other.rate and target.rate != other.rate:
        return (
            f"{name!r} has {target.rate} Hz, but {step.other!r} has {other.rate} Hz. Give both "
            "the same sample_rate."
        )
    if other.shape != target.shape and (step.action == "add" or other.shape):
        return (
            f"a frame of {name!r} has the shape {target.shape}, but one of {step.other!r} has "
            f"{other.shape}. Set channel on them, such as channel: 0 or channel: mean."
        )
    if step.action == "add" and other.frames != target.frames:
        return (
            f"{name!r} has {target.frames} frames, but {step.other!r} has {other.frames}. Make "
            "them equally long, with length or margin."
        )
    return None
