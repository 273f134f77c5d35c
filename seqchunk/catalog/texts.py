"""The streams that give text. It stays in `Strings` until a batch asks for its rows."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from seqchunk._util.digests import digest
from seqchunk.manifests.spec import StreamSpec
from seqchunk.storage.mapped import Numbers, loaded
from seqchunk.storage.strings import Strings


@dataclass(frozen=True)
class Texts(ABC):
    """A stream that gives each row of a batch a Python object with text, and no array.

    The catalog, the batches, the state, packs and indexes know a subclass only by these methods.
    """

    kind: ClassVar[str]
    """Its `type` in a recipe, and its kind in a pack or an index."""
    spec: StreamSpec

    @property
    def may_be_cut(self) -> bool:
        """Whether a row may hold only a part of its sequence."""
        return True

    @abstractmethod
    def take(self, rows: np.ndarray) -> "Texts":
        """Returns the stream of these sequences, which may repeat."""

    @abstractmethod
    def followed_by(self, others: Sequence[Any]) -> "Texts":
        """Returns the stream with the sequences of others of its class after its own."""

    @abstractmethod
    def of_sequence(self, sequence: int) -> Any:
        """Returns what goes with the whole of a sequence."""

    @abstractmethod
    def of_rows(
        self, sequence: np.ndarray, start: np.ndarray, stop: np.ndarray, filled: np.ndarray
    ) -> list[Any]:
        """Returns what goes with each row.

        `start` and `stop` count the clock's frames from the start of the sequence, even if the row
        lies in a region of it. They leave out padding. `filled` counts the frames that each row
        has of them, which are more if it repeats them.
        """

    @property
    @abstractmethod
    def digest(self) -> str:
        """The digest of what it gives, which is the same in a pack or an index."""

    @abstractmethod
    def to_columns(self) -> dict[str, Numbers | Strings]:
        """Returns what a pack or an index stores. The columns of its blocks go end to end."""

    @classmethod
    @abstractmethod
    def from_columns(cls, spec: StreamSpec, columns: Mapping[str, Any]) -> "Texts":
        """Returns the stream whose columns were stored, and which are now mapped."""


@dataclass(frozen=True)
class Text(Texts):
    """One text for each sequence, such as its transcript."""

    kind = "text"
    strings: Strings
    checksums: Numbers
    """The CRC-32 of each text, so that the digest of any selection needs none of them."""

    @staticmethod
    def of(spec: StreamSpec, texts: Sequence[str]) -> "Text":
        return Text(spec, Strings.of(texts), checksums_of(texts))

    @property
    def may_be_cut(self) -> bool:
        return self.spec.role == "whole"

    def take(self, rows: np.ndarray) -> "Text":
        return replace(self, strings=self.strings.take(rows), checksums=self.checksums[rows])

    def followed_by(self, others: Sequence["Text"]) -> "Text":
        streams = [self, *others]
        strings = Strings.concat(stream.strings for stream in streams)
        checksums = np.concatenate([loaded(stream.checksums) for stream in streams])
        return replace(self, strings=strings, checksums=checksums)

    def of_sequence(self, sequence: int) -> str:
        return self.strings[sequence]

    def of_rows(
        self, sequence: np.ndarray, start: np.ndarray, stop: np.ndarray, filled: np.ndarray
    ) -> list[str]:
        return self.strings.at(sequence)

    @property
    def digest(self) -> str:
        return digest(self.checksums)

    def to_columns(self) -> dict[str, Numbers | Strings]:
        return {"texts": self.strings, "checksums": self.checksums}

    @classmethod
    def from_columns(cls, spec: StreamSpec, columns: Mapping[str, Any]) -> "Text":
        check_text_role(spec)
        return Text(spec, columns["texts"], columns["checksums"])


def checksums_of(texts: Sequence[str]) -> np.ndarray:
    """Returns the CRC-32 of each text's UTF-8."""
    checksums = (zlib.crc32(text.encode("utf-8", "surrogatepass")) for text in texts)
    return np.fromiter(checksums, np.uint32, len(texts))


def check_text_role(spec: StreamSpec) -> None:
    """Raises unless the stream's role has a meaning for text."""
    if spec.role != "whole":
        spec.disallow("text, whose only role is whole", "role")


def other_ways_to_cut(name: str) -> str:
    """Returns the end of a message about a stream whose text would be cut."""
    return (
        "For text with times, use type: spans. If the text suits any part, as a caption may, "
        f"give stream {name!r} role: whole."
    )
