"""Lines of text, gzipped or not."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import IO, NamedTuple, cast

from seqchunk.errors import Unreadable


class LineLimit(NamedTuple):
    """How many lines a gzipped file may hold: so many, and so many more for each of its bytes."""

    lines: int
    lines_in_a_byte: int


MAX_LINE = 2**24
# A row that differs from all others takes about two bytes of a gzip file, however short it is.
DISTINCT_LINES = LineLimit(2**18, 2)
# The lines of indented JSON may well repeat, and frames may all be alike.
REPEATING_LINES = LineLimit(2**22, 16)
FRAME_LINES = LineLimit(2**24, 16)

_BLOCK = 2**13
# A crash leaves a run of zero bytes in a file. A few may be text.
_HOLE = "\0" * 8
_ZERO_IN_FIRST_WORD = re.compile(r"\S*\0")
_SIGNATURES = {
    b"\x93NUMPY": "an npy file: give it the extension .npy, or set type: npy",
    b"\x89HDF": "an HDF5 file: set type: hdf5",
    b"PAR1": "a Parquet file: give it the extension .parquet",
    b"\x1f\x8b": "gzipped: give it the extension .gz",
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
}


def unzipped(file: IO[bytes], name: str) -> IO[bytes]:
    """Returns the file, behind a decompressor if its name ends in .gz."""
    if name.lower().endswith(".gz"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=file))
    return file


def lines_of(file: IO[bytes], limit: LineLimit) -> Iterator[str]:
    """Yields every line of a UTF-8 file as it is written, with its ending."""
    return chain.from_iterable(blocks_of(file, limit))


def blocks_of(file: IO[bytes], limit: LineLimit, allows_zeros: bool = False) -> Iterator[list[str]]:
    """Yields the lines of a UTF-8 file with their endings, many at a time.

    With `allows_zeros`, a zero byte is text, unless it is in the file's first word or a hole.
    """
    text = io.TextIOWrapper(file, "utf-8", newline="")
    line_count = 0
    try:
        while block := text.read(_BLOCK):
            rest_of_line = text.readline(MAX_LINE + 1)
            # The rest may be very long, and StringIO takes four bytes for each character.
            lines = io.StringIO(block + rest_of_line[:1], newline="").readlines()
            if line_count == 0 and _ZERO_IN_FIRST_WORD.match(block):  # as in UTF-16
                allows_zeros = False
            zeros = _HOLE if allows_zeros else "\0"
            if zeros in block + rest_of_line:
                with_zero = (number for number, line in enumerate(lines, 1) if zeros in line)
                line_count += next(with_zero, len(lines))
                raise UnicodeError(f"line {line_count} holds a zero byte")
            line_count += len(lines)
            if len(lines[-1]) + len(rest_of_line) - 1 > MAX_LINE:
                raise Unreadable(
                    f"line {line_count} is longer than the limit of {MAX_LINE} characters: is this "
                    "a text table? Keep long series in npy files."
                )
            if line_count > limit.lines:
                _check_packing(file, line_count, limit)
            lines[-1] += rest_of_line[1:]
            yield lines
    except UnicodeError as error:
        fault = str(error)
        if isinstance(error, UnicodeDecodeError):
            fault = _first_wrong_byte(file) or fault
        file.seek(0)
        raise Unreadable(_why_no_text(file.read(4096), fault)) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise Unreadable(f"it is no complete gzip file ({error})") from error


def whole_text(content: bytes) -> str:
    """Returns all that a UTF-8 file says, without a byte order mark and its last line ending."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        fault = _first_wrong_byte(io.BytesIO(content))
        raise Unreadable(f"it is not UTF-8 text ({fault}): save it as UTF-8") from error
    is_utf16 = len(content) >= 4 and not (any(content[::2]) and any(content[1::2]))
    if is_utf16 or _HOLE in text:
        raise Unreadable("it is not UTF-8 text (it is full of zero bytes): save it as UTF-8")
    return text.removesuffix("\n").removesuffix("\r")


def _first_wrong_byte(file: IO[bytes]) -> str | None:
    """Reads a file again to say where it is not UTF-8. A decoder knows only its own block."""
    file.seek(0)
    text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
    number = 1
    try:
        while line := text.readline(MAX_LINE):
            if wrong := re.search("[\udc80-\udcff]", line):
                return f"line {number} has the byte {ord(wrong[0]) - 0xDC00:#x}"
            number += line.endswith(("\n", "\r"))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        pass
    finally:
        text.detach()  # which leaves the file open
    return None


def check_line_count(file: IO[bytes], limit: LineLimit) -> None:
    """Refuses a gzipped file of endless lines quickly. Other faults are left to `blocks_of`."""
    line_count = 0
    with suppress(gzip.BadGzipFile, EOFError, zlib.error):
        while in_block := file.read(2**18).count(b"\n"):
            line_count += in_block
            _check_packing(file, line_count, limit)


def _check_packing(file: IO[bytes], line_count: int, limit: LineLimit) -> None:
    if not isinstance(file, gzip.GzipFile):
        return
    packed_size = cast(IO[bytes], file.fileobj).tell()
    if line_count > limit.lines + limit.lines_in_a_byte * packed_size:
        raise Unreadable(
            f"its first {packed_size:,} bytes unpack to {line_count:,} lines, but the limit for "
            f"gzip is {limit.lines:,} and {limit.lines_in_a_byte} more for each byte. Only lines "
            "that repeat pack so tightly: if they are meant to, unpack the file."
        )


def _why_no_text(head: bytes, fault: str) -> str:
    for signature, description in _SIGNATURES.items():
        if head.startswith(signature):
            return f"it is no table, but {description}"
    # UTF-16 has zero bytes too, but hardly other control characters.
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not is_utf16 and re.search(rb"[\x01-\x08\x0e-\x1f]|\0\0\0\0", head):
        return (
            "it is a binary file, not a table. If it holds nothing but numbers, set type: raw and "
            "their dtype."
        )
    return f"it is not UTF-8 text ({fault}): save it as UTF-8"
