"""What can go wrong: problems as records, the two errors that users catch, and their wording."""

import difflib
import errno
import importlib
import re
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from types import ModuleType

# Running out of something, or losing the way to the storage, says nothing about the file.
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)
_UNREACHABLE = (errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH)
_DISCONNECTED = (errno.ENOTCONN, errno.ECONNRESET, errno.ECONNREFUSED, errno.ECONNABORTED)
_MACHINE_ERRNOS = {
    *_OUT_OF_RESOURCES,
    *_DISK_FAULTS,
    *_UNREACHABLE,
    *_DISCONNECTED,
    errno.ETIMEDOUT,
}
_LOGIN = re.compile(r"(https?://|(?:s3|gs|az)://(?=[^/\s@]*:))[^/\s]*@", re.I)
# A path may hold spaces. A `?` after one, or on Azure, is known as a query by its `name=`.
_QUERY = re.compile(
    r"(https?://[^?\s]*|(?:https?|az)://[^?\n]*(?=\?[\w.%-]+=))"
    r"""\?\S*?(?=[:,;.'")\]]*(?:\s|$))""",
    re.I,
)


def without_secrets(text: str) -> str:
    """Takes the user, the password and the query out of each URL in a text."""
    if "://" not in text:
        return text
    without_logins = _LOGIN.sub(r"\1", text)
    return _QUERY.sub(r"\1", without_logins)


class ProblemKind(Enum):
    """What a problem lies with, which decides whether the work can go on without the item."""

    UNREADABLE = "unreadable"
    """The item is missing, damaged or has changed."""
    ENTRY = "entry"
    """One sequence's segment, duration, turn or length is wrong, and the others may be fine."""
    VALUES = "values"
    """One sequence is empty, or holds values that are not finite. Only `check` looks."""
    UNUSED = "unused"
    """Part of a table belongs to no sequence. It stops nothing, and `check` lists it."""
    TABLE = "table"
    """A table is malformed or does not match the others, so that the corpus is in doubt."""
    COMMAND = "command"
    """A table's entry is a command."""
    MACHINE = "machine"
    """The machine or the network failed, so the data may be fine."""


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with the data, or with the machine that reads it.

    Args:
        kind: What it lies with.
        text: The whole message. Its URLs lose their secrets.
        id: The sequence that it concerns, if that is known.
        stream: The stream that it concerns, if that is known.
    """

    kind: ProblemKind
    text: str
    id: str | None = None
    stream: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", without_secrets(self.text))

    def __str__(self) -> str:
        return self.text

    def of_stream(self, stream: str) -> "Problem":
        """Returns the problem with this stream, unless it names one already."""
        return replace(self, stream=self.stream or stream)

    @property
    def is_bad_data(self) -> bool:
        """Whether the data is at fault. Only then may it be replaced or left out."""
        return self.kind is not ProblemKind.MACHINE


class Unreadable(Exception):
    """One item cannot be read. Whoever catches this adds the id, the stream and the file."""


class MachineFault(Exception):
    """A failure that lies with the machine or the network, whichever item met it."""


def kind_of(error: BaseException) -> ProblemKind:
    """Returns whether an error in reading lies with the machine or with the item."""
    is_system_fault = isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS
    if is_system_fault or isinstance(error, MachineFault):
        return ProblemKind.MACHINE
    return ProblemKind.UNREADABLE


class _WithoutSecrets(Exception):
    """An error whose message may quote a URL, and so loses any password or signature."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(arg) if isinstance(arg, str) else arg for arg in args))


class ConfigError(_WithoutSecrets, ValueError):
    """A setting, recipe or saved state is wrong. The message names the key.

    >>> import seqchunk
    >>> seqchunk.ChunkIterFactory([], batch_size=0, chunk_length=4)
    Traceback (most recent call last):
    seqchunk.errors.ConfigError: batch_size must be a whole number of at least 1, got 0

    Args:
        *args: The message, as for any exception. Its URLs lose their passwords and queries.
    """


class DataError(_WithoutSecrets, RuntimeError):
    """The data is wrong or unreadable. The message names the id, the stream and the file.

    >>> import numpy as np, seqchunk
    >>> seqchunk.Corpus.from_arrays({"a": {"x": np.ones(9)}, "b": {"y": np.ones(9)}})
    Traceback (most recent call last):
    seqchunk.errors.DataError: id 'b' has the streams ['y'], but id 'a' has ['x']...

    Args:
        *args: The message, as for any exception. Its URLs lose their passwords and queries.

    Attributes:
        problem: The same as a record, if the error was made from one.
    """

    problem: Problem | None = None

    @staticmethod
    def of(problem: Problem) -> "DataError":
        """Returns the error that reports a problem.

        Args:
            problem: Gives the message, and becomes the attribute `problem`.
        """
        error = DataError(problem.text)
        error.problem = problem
        return error


class _Short(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        # Shortening would cut out the `?` by which a query is known.
        return super().repr_str(without_secrets(text), level)


_short = _Short()
_short.maxstring = _short.maxother = 120
_short.maxlevel = 3


def show(value: object) -> str:
    """Returns a repr that stays short, whatever the user passed."""
    return _short.repr(value)


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 batch" or "1,200 batches"."""
    if count != 1:
        noun += "es" if noun.endswith(("ch", "s")) else "s"
    return f"{count:,} {noun}"


def show_bytes(count: float) -> str:
    """Returns a size in the largest unit that suits it, as in "1.5 MiB"."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count:.0f} B"


def suggest(word: object, known: Iterable[str]) -> str:
    """Returns the end of a message about an unknown name."""
    names = list(known)
    nearest = difflib.get_close_matches(str(word)[:100], names, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return f"choose from: {', '.join(names)}"


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"this needs {module}, seqchunk's {extra!r} extra: run `pip install {module}`"
        ) from error
