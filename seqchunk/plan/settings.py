"""The settings that decide which chunks come, and in what order."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from typing import Any

from seqchunk._util import values
from seqchunk.errors import ConfigError, show
from seqchunk.plan.lengths import Candidates, Lengths, parse_lengths

MAX_BATCH = 2**24
USUAL_SHIFT_RATIO = Fraction(1, 2)


@dataclass(frozen=True)
class OrderSettings:
    batch_size: int
    """Of one rank."""
    chunk_length: Lengths
    chunk_shift_ratio: Fraction
    num_cache_chunks: int | str | None
    num_samples_per_epoch: int | None
    seed: int
    shuffle: bool
    short: str
    tail: str
    drop_last: bool
    crops: int | None
    group_by: str | None
    balance_by: str | None
    chunks_per_class: int | None
    steps_per_epoch: int | None
    chunk_shift: values.Duration | None = None
    weights: tuple[tuple[str, Fraction], ...] | None = None
    world_size: int = 1

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "OrderSettings":
        pool = given["num_cache_chunks"]
        if not (isinstance(pool, str) and pool == "all"):
            pool = values.optional_whole('num_cache_chunks (or "all")', pool)
        keys = ["num_samples_per_epoch", "crops", "chunks_per_class", "steps_per_epoch"]
        counts: dict[str, Any] = {
            key: values.optional_whole(key, given[key], most=2**31) for key in keys
        }
        shift = given.get("chunk_shift")
        settings = cls(
            batch_size=values.whole("batch_size", given["batch_size"], most=MAX_BATCH),
            chunk_length=parse_lengths("chunk_length", given["chunk_length"]),
            chunk_shift_ratio=values.positive("chunk_shift_ratio", given["chunk_shift_ratio"]),
            num_cache_chunks=pool,
            seed=values.whole("seed", given["seed"], 0, 2**64),
            shuffle=values.flag("shuffle", given["shuffle"]),
            short=values.choice("short", given["short"], ["drop", "pad", "repeat"]),
            tail=values.choice("tail", given["tail"], ["drop", "pad", "overlap"]),
            drop_last=values.flag("drop_last", given["drop_last"]),
            group_by=_stream_name("group_by", given["group_by"]),
            balance_by=_stream_name("balance_by", given["balance_by"]),
            chunk_shift=None if shift is None else values.duration("chunk_shift", shift),
            weights=_weights(given.get("weights")),
            **counts,
        )
        settings._check_contradictions()
        return settings

    def _check_contradictions(self) -> None:
        if self.crops and self.tail != "drop":
            raise ConfigError(
                f"tail: {self.tail} completes the grid, which crops replaces: remove one of them"
            )
        if self.chunk_shift and self.crops:
            raise ConfigError(
                "chunk_shift spaces the grid, which crops replaces: remove one of them"
            )
        if self.chunk_shift and self.chunk_shift_ratio != USUAL_SHIFT_RATIO:
            raise ConfigError(
                f"chunk_shift ({self.chunk_shift}) stands in place of chunk_shift_ratio "
                f"({float(self.chunk_shift_ratio)}): remove one of them"
            )
        if self.weights and not self.balance_by:
            raise ConfigError("weights needs balance_by, which names the classes, such as corpus")
        if self.chunks_per_class and not self.balance_by:
            raise ConfigError("chunks_per_class needs balance_by, which names the classes")
        if self.chunks_per_class and self.batch_size % self.chunks_per_class:
            raise ConfigError(
                f"batch_size ({self.batch_size}) must be a multiple of chunks_per_class "
                f"({self.chunks_per_class})"
            )
        if self.group_by and self.group_by == self.balance_by:
            raise ConfigError(
                f"group_by and balance_by are both {show(self.group_by)}, but a batch cannot "
                "hold one class and all classes: remove one of them"
            )

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.world_size

    def on_ranks(self, world_size: int) -> "OrderSettings":
        """The same global batches, shared among a number of ranks that divides them."""
        batch_size = self.global_batch_size // world_size
        return replace(self, batch_size=batch_size, world_size=world_size)

    @property
    def pool_batches(self) -> int:
        """The most global batches whose chunks are shuffled together."""
        if isinstance(self.num_cache_chunks, str):
            return 2**40
        size = self.global_batch_size
        return max(1, (self.num_cache_chunks or max(1024, 32 * size)) // size)

    def candidates(self, rate: Fraction | int | None, multiple: int = 1) -> Candidates:
        """The lengths and the shift in frames, for data of this sample rate."""
        shift = max(self.chunk_shift.frames(rate), 1) if self.chunk_shift else 0
        return self.chunk_length.candidates(rate, multiple, shift)

    def leaves_gaps(self, candidates: Candidates) -> bool:
        """Whether frames may lie between the chunks of a sequence."""
        shift = candidates.shift // candidates.multiple * candidates.multiple
        return bool(self.crops) or self.chunk_shift_ratio > 1 or shift > candidates.shortest

    @property
    def pads(self) -> bool:
        return "pad" in (self.short, self.tail)

    def as_json(self) -> dict[str, Any]:
        """What a state records. The batch size is the global one, which fixes the order."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        given["batch_size"] *= given.pop("world_size")
        # Settings that are newer than the first states are left out unless they are set.
        if shift := given.pop("chunk_shift"):
            given["chunk_shift"] = str(shift)
        if weights := given.pop("weights"):
            given["weights"] = {name: str(weight) for name, weight in weights}
        return given | {key: str(given[key]) for key in ("chunk_length", "chunk_shift_ratio")}


def _weights(value: object) -> tuple[tuple[str, Fraction], ...] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise ConfigError(
            f"weights must map classes to numbers, as {{speech: 3, music: 1}}, got {show(value)}"
        )
    weights = {}
    for name, given in value.items():
        weight = values.exact(given)
        if weight is None or not 0 <= weight <= values.LARGEST:
            raise ConfigError(
                f"weights must be numbers from 0 to {values.LARGEST}, but {show(name)} has "
                f"{show(given)}"
            )
        if str(name) in weights:
            raise ConfigError(f"weights names the class {show(str(name))} twice")
        weights[str(name)] = weight
    return tuple(sorted(weights.items())) or None


def _stream_name(key: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and value):
        return value
    raise ConfigError(f"{key} must be the name of one label stream, got {show(value)}")
