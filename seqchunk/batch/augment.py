"""The setting `augment`: how its steps are written, which streams they suit, and how they run.

What each of them does to the frames is in effects.py.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from seqchunk._util import values
from seqchunk._util.forks import cached_property
from seqchunk.batch.assembly import Assembler, Draft, EndToEnd, Signal, Step, Unpadded
from seqchunk.errors import ConfigError, show, suggest
from seqchunk.plan.draws import Draws

# Rows go through all steps in groups of about this size, which stay in the processor's cache.
GROUP_BYTES = 2**20
MOST_DECIBELS = 200
_EXAMPLE = "{add: noise, to: speech, snr: [0, 15]}"


class Frames(NamedTuple):
    """One stream of a group of rows. Padding is zero, and must stay so."""

    array: np.ndarray
    """Its shape is `(row, frame, ...)`."""
    unpadded: Unpadded

    def copy(self) -> "Frames":
        return Frames(self.array.copy(), self.unpadded)


@dataclass(frozen=True, kw_only=True)
class AugmentStep(ABC):
    """One entry of `augment`, such as `{add: noise, to: speech, snr: [0, 15]}`.

    A row must come out with the same bits in any batch, so no result may depend on the other rows
    or on their number.
    """

    action: ClassVar[str]
    """The key that names this kind of step."""
    more_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that it needs besides `action` and `to`."""
    changes_other: ClassVar[bool] = False
    """Whether `apply` writes into `other`, which then serves one target only."""

    to: tuple[str, ...]
    into: str | None
    chance: float
    other: str | None = None
    """A second stream that the step reads, such as the room response."""
    decibels: tuple[float, float] | None = None
    """The range from which each row draws a level."""

    @classmethod
    @abstractmethod
    def parse(cls, label: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the fields that `action` and `more_keys` set. Errors start with `label`.

        These keys are present and not None, but their values are unchecked: a step that is written
        `{invert: true, to: speech}` must itself refuse `false`. A subclass with fields of its own
        is a frozen dataclass too, and adds them to `__str__`.
        """

    def check(self, name: str, signals: Mapping[str, Signal]) -> str | None:
        """Returns what is wrong with running on the stream `name` of this chunk, if anything."""
        return check_float(name, signals[name]) or check_cut(name, signals[name])

    @abstractmethod
    def apply(
        self, target: Frames, other: Frames | None, happens: np.ndarray, decibels: np.ndarray
    ) -> None:
        """Changes the rows of `target` for which the step `happens`, in place.

        `happens` is a mask of the rows, and `decibels` has each row's level. The caller has dealt
        with `into` and `chance`, and calls this for each of the step's `targets`.
        """

    @property
    def targets(self) -> tuple[str, ...]:
        if self.into:
            return (self.into,)
        return self.to

    def __str__(self) -> str:
        """Returns the step as a state holds it. A subclass appends any fields of its own."""
        words = [self.action]
        if self.other:
            words.append(self.other)
        words.append("to " + ", ".join(self.to))
        if self.into:
            words.append(f"into {self.into}")
        if self.decibels:
            low, high = self.decibels
            words.append(f"at {low} to {high} dB")
        if self.chance < 1:
            words.append(f"with chance {self.chance}")
        return " ".join(words)


def check_float(name: str, signal: Signal) -> str | None:
    if signal.dtype not in (np.float32, np.float64):
        return f"{name!r} holds {signal.dtype}. Steps take only audio, float32 and float64."
    return None


def check_cut(name: str, signal: Signal) -> str | None:
    if signal.frames is None:
        return f"{name!r} is carried whole, so it has no fixed length. Give it one."
    return None


@dataclass(frozen=True)
class Augment(Step):
    """Runs the steps of `augment` on a batch, and adds the streams that `into` makes."""

    steps: Sequence[AugmentStep]
    is_slow = True

    def is_needed(self, assembler: Assembler) -> bool:
        return bool(self.steps)

    def check(self, assembler: Assembler) -> None:
        taken = {*assembler.added_keys(), *assembler.columns, *assembler.text_names}
        for step in self.steps:
            if step.into in taken:
                raise ConfigError(
                    f"augment: into makes a new stream, but the batch holds {step.into!r} already: "
                    "rename that into"
                )
        for sequence_id, signals in assembler.examples():
            for number, step in enumerate(self.steps):
                for name in step.to:
                    if fault := step.check(name, signals):
                        where = f"{_label(number)} ({step}), for id {sequence_id!r}"
                        raise ConfigError(f"{where}: {fault}")

    def apply(self, draft: Draft) -> None:
        arrays = draft.values
        # Steps need zeros as padding, so any other pad_value is taken out and then put back.
        pad_value = draft.assembler.pad_value
        padded = [name for name in self._touched_streams if pad_value(name)]
        for name in arrays.keys() & padded:
            draft.unpadded(name).fill_padding(arrays[name], 0)
        self._apply_in_groups(draft)
        for name in padded:
            draft.unpadded(name).fill_padding(arrays[name], pad_value(name))

    @cached_property
    def _touched_streams(self) -> set[str]:
        """The streams that are changed or copied."""
        names: set[str] = set()
        for step in self.steps:
            names.update(step.to, step.targets)
            if step.changes_other and step.other:
                names.add(step.other)
        return names

    def _apply_in_groups(self, draft: Draft) -> None:
        arrays = draft.values
        bits = draft.rows.bits
        for step in self.steps:
            if step.into:
                arrays[step.into] = _room_like(arrays[step.to[0]])
        drawn = [_draw(step, number, bits) for number, step in enumerate(self.steps)]
        group_size = 1  # whole rows differ in length
        if not draft.assembler.fit:
            row_bytes = max(arrays[step.to[0]][0].nbytes for step in self.steps)
            group_size = max(1, GROUP_BYTES // row_bytes)

        for first in range(0, len(bits), group_size):
            self._apply_to_group(draft, slice(first, first + group_size), drawn)

    def _apply_to_group(
        self, draft: Draft, rows: slice, drawn: list[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        def frames_of(name: str) -> Frames:
            return Frames(_group_of(draft, name, rows), draft.unpadded(name)[rows])

        # A step silences the rows that it does not add, and a later step may still add them.
        unsilenced: dict[str, Frames] = {}
        for step, (happens, decibels) in zip(self.steps, drawn, strict=True):
            if step.into:
                _group_of(draft, step.into, rows)[:] = _group_of(draft, step.to[0], rows)
            other = frames_of(step.other) if step.other else None
            if other and step.changes_other and step.other in self._added_again:
                if step.other in unsilenced:
                    is_silent = ~other.array.reshape(len(other.array), -1).any(axis=1)
                    other.array[is_silent] = unsilenced[step.other].array[is_silent]
                unsilenced[step.other] = other.copy()
            for name in step.targets:
                if name in unsilenced:
                    spare = other.copy() if other else None
                    step.apply(unsilenced[name], spare, happens[rows], decibels[rows])
                step.apply(frames_of(name), other, happens[rows], decibels[rows])

    @cached_property
    def _added_again(self) -> set[str]:
        """The streams that several steps scale and add."""
        added = [step.other for step in self.steps if step.changes_other and step.other]
        return {name for name in added if added.count(name) > 1}


def _room_like(stream: np.ndarray | EndToEnd) -> np.ndarray | EndToEnd:
    if isinstance(stream, EndToEnd):
        return EndToEnd(np.empty_like(stream.frames), stream.edges)
    return np.zeros(stream.shape, stream.dtype)  # the copy of a whole row leaves out its padding


def _group_of(draft: Draft, name: str, rows: slice) -> np.ndarray:
    """Returns a view of these rows. A whole row comes as wide as it would be in a batch of its own.

    Even zeros change the order in which a sum is taken, and so its last bits.
    """
    stream = draft.values[name]
    if not draft.assembler.follows_row(name):
        return stream[rows]
    row = stream[rows.start]
    spans = draft.spans[draft.assembler.origins[name]]
    padding = np.broadcast_to(spans.after, len(spans))[draft.place][rows.start]
    return row[None, : len(row) - padding]


def _draw(step: AugmentStep, number: int, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each row whether the step happens, and its level in dB."""
    draws = Draws("augment", number)
    happens = _from_0_to_1(draws.fork("chance").at(bits)) < step.chance
    low, high = step.decibels or (0.0, 0.0)
    decibels = low + (high - low) * _from_0_to_1(draws.fork("dB").at(bits))
    return happens, decibels


def _from_0_to_1(bits: np.ndarray) -> np.ndarray:
    return (bits >> np.uint64(11)) * 2.0**-53


def stream_origins(steps: Sequence[AugmentStep], streams: Collection[str]) -> dict[str, str]:
    """Returns for each stream, also one that `into` makes, the stream that is read for it."""
    origins = {name: name for name in streams}
    for number, step in enumerate(steps):
        for name in filter(None, (step.other, *step.to)):
            if name not in origins:
                raise ConfigError(
                    f"{_label(number)} names {show(name)}, which is no stream of frames in data, "
                    f"and no earlier step's into; {suggest(name, origins)}"
                )
        if step.into in origins:
            raise ConfigError(
                f"{_label(number)}: into makes a new stream, but {step.into!r} exists already. To "
                "change it, name it in to."
            )
        if step.into:
            origins[step.into] = origins[step.to[0]]
    return origins


def parse_augment(given: object, known: Sequence[type[AugmentStep]]) -> tuple[AugmentStep, ...]:
    """Returns the steps that the setting `augment` lists, each of one of the `known` classes."""
    if given is None:
        return ()
    if not values.is_list(given):
        raise ConfigError(
            f"augment must be a list of steps, as in [{_EXAMPLE}], got {show(given)}. A function "
            "of your own belongs in transform."
        )
    return tuple(_parse_step(_label(number), entry, known) for number, entry in enumerate(given))


def _label(number: int) -> str:
    return f"augment, step {number + 1}"


def _parse_step(label: str, given: Any, known: Sequence[type[AugmentStep]]) -> AugmentStep:
    step_class = _class_of(label, given, known)
    _check_keys(label, given, step_class)
    listed = given["to"]
    if not (values.is_list(listed) and listed):
        listed = [listed]
    to = tuple(parse_stream_name(f"{label}: to", name) for name in listed)
    into = given.get("into")
    if into is not None:
        into = parse_stream_name(f"{label}: into", into)
    if len(to) > 1 and (into or step_class.changes_other):
        why = "into" if into else step_class.action
        raise ConfigError(f"{label}: with {why}, to names one stream: write a step for each")
    fields = step_class.parse(label, given)
    if len(set(to)) < len(to) or fields.get("other") in to:
        raise ConfigError(f"{label} names a stream twice, in {show(given)}: name each once")
    return step_class(to=to, into=into, chance=_parse_chance(label, given.get("chance")), **fields)


def _class_of(label: str, given: Any, known: Sequence[type[AugmentStep]]) -> type[AugmentStep]:
    if isinstance(given, Mapping):
        named = [step_class for step_class in known if step_class.action in given]
        if len(named) == 1:
            return named[0]
    *actions, last_action = (step_class.action for step_class in known)
    raise ConfigError(
        f"{label} must have exactly one of the keys {', '.join(actions)} and {last_action}, as in "
        f"{_EXAMPLE}, got {show(given)}. Anything else belongs in transform."
    )


def _check_keys(label: str, given: Mapping[str, Any], step_class: type[AugmentStep]) -> None:
    action = step_class.action
    needed = ["to", *step_class.more_keys]
    allowed = [action, *needed, "into", "chance"]
    for key in given:
        if key not in allowed:
            advice = suggest(key, allowed)
            raise ConfigError(f"{label}: {action} takes no key {show(key)}; {advice}")
    for key in (action, *needed):
        if given.get(key) is None:
            raise ConfigError(f"{label} lacks {key}: {action} needs {' and '.join(needed)}")


def parse_stream_name(label: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigError(f"{label} must be the name of a stream, got {show(value)}")
    return value


def parse_decibels(label: str, value: object) -> tuple[float, float]:
    """Returns the lowest and the highest level, from one number or from a pair."""
    if values.is_list(value) and len(value) == 2:
        low, high = map(values.exact, value)
    else:
        low = high = values.exact(value)
    if low is None or high is None or not -MOST_DECIBELS <= low <= high <= MOST_DECIBELS:
        raise ConfigError(
            f"{label} must be a number of dB or a pair [low, high], between -{MOST_DECIBELS} and "
            f"{MOST_DECIBELS}, got {show(value)}"
        )
    return float(low), float(high)


def _parse_chance(label: str, value: object) -> float:
    if value is None:
        return 1.0
    chance = values.exact(value)
    if chance is None or not 0 <= chance <= 1:
        raise ConfigError(f"{label}: chance must be a number from 0 to 1, got {show(value)}")
    return float(chance)
