"""The core in numpy. The tests hold the C core to it, and it runs where that was not built."""

import os
from functools import cache

import numpy as np

from seqchunk.core.extents import (
    CHANGED,
    DONE,
    ENDED,
    NONE,
    OUT_OF_BOUNDS,
    Extents,
    FileTable,
)
from seqchunk.core.layout import BYTE_CODINGS, Layout

_SCALES = {"PCM_16": np.float32(2**-15), "PCM_32": np.float32(2**-31)}


def execute(extents: Extents, first: int, stop: int, out: np.ndarray) -> int:
    """Executes these extents into `out`, and returns the number that failed."""
    target = _bytes_of(out)
    chosen = extents.columns[:, first:stop].T.tolist()
    status = [_execute(extents, target, *extent) for extent in chosen]
    extents.status[first:stop] = status
    return len(status) - status.count(DONE)


def _execute(
    extents: Extents,
    target: np.ndarray,
    file: int,
    memory: int,
    offset: int,
    count: int,
    layout_number: int,
    place: int,
    width: int,
    before: int,
    repeats: int,
) -> int:
    """Executes one extent, whose columns are the arguments, and returns its status."""
    after = width - before - count
    if min(offset, count, place, before, after) < 0:
        return OUT_OF_BOUNDS
    if not 0 <= layout_number < len(extents.layouts):
        return OUT_OF_BOUNDS
    layout = extents.layouts[layout_number]
    row_end = place + width * layout.frame_bytes
    if row_end > len(target) or place % layout.dtype.itemsize:
        return OUT_OF_BOUNDS
    row = target[place:row_end].view(layout.dtype).reshape(width, *layout.shape)
    unpadded = row[before : before + count]
    size = count * layout.stored_bytes
    reads_in_place = file != NONE and layout.is_final
    if file != NONE:
        if not 0 <= file < len(extents.files.sizes) or offset + size > extents.files.sizes[file]:
            return OUT_OF_BOUNDS
        stored = _bytes_of(unpadded) if reads_in_place else np.empty(size, np.uint8)
        status = _read(extents.files, file, offset, stored)
        if status != DONE:
            return status
    elif not count:
        stored = target[:0]
    elif 0 <= memory < len(extents.memories) and offset + size <= extents.memories[memory].nbytes:
        stored = _bytes_of(extents.memories[memory])[offset : offset + size]
    else:
        return OUT_OF_BOUNDS
    if not reads_in_place:
        frames = stored.view(layout.stored_dtype).reshape(count, *layout.stored_shape)
        convert(layout, frames, unpadded)
    if count < width:
        _fill_up(row, before, count, repeats, extents.pad_value)
    return DONE


def _fill_up(
    row: np.ndarray, before: int, count: int, repeats: int, pad_value: float | str
) -> None:
    """Fills a row around its `count` frames, which start at `before`."""
    frames = row[before : before + count]
    if pad_value != "edge":
        leading = trailing = pad_value
    elif count:
        leading = frames[0]
        trailing = frames[-1]
    else:
        leading = trailing = 0
    row[:before] = leading
    if repeats and count:
        row[before:] = np.resize(frames, row[before:].shape)
    else:
        row[before + count :] = trailing


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _read(files: FileTable, file: int, offset: int, out: np.ndarray) -> int:
    """Fills `out` from a file, and returns the status."""
    done = 0
    try:
        with open(files.path(file), "rb", buffering=0) as opened:
            # One call reads 2 GiB at most, and may read less from a network.
            while done < len(out):
                count = os.preadv(opened.fileno(), [out[done:].data], offset + done)
                if not count:
                    break
                done += count
            info = os.fstat(opened.fileno())
    except OSError as error:
        return error.errno or ENDED
    if has_changed(info, int(files.sizes[file]), int(files.times[file])):
        return CHANGED
    return DONE if done == len(out) else ENDED


def has_changed(info: os.stat_result, size: int, time: int) -> bool:
    """Returns whether a file is no longer the one that had this size and time of change, in ns.

    A copy may have a coarser time: `tar` keeps whole seconds, and other tools microseconds.
    """
    second, fraction = divmod(time, 10**9)
    second_now, fraction_now = divmod(info.st_mtime_ns, 10**9)
    if info.st_size != size or second_now != second:
        return True
    return fraction != 0 and fraction_now != 0 and abs(fraction - fraction_now) >= 1000


def convert(layout: Layout, stored: np.ndarray, out: np.ndarray) -> None:
    """Turns stored frames into those of a batch, with the channels that the layout takes."""
    if layout.channel is None:
        return _to_numbers(layout, stored, out)
    if not layout.stored_shape:
        stored = stored[..., None]
    if layout.channel != "mean":
        return _to_numbers(layout, stored[..., layout.channel], out)  # type: ignore[index]
    channels = np.empty(stored.shape, layout.dtype)
    _to_numbers(layout, stored, channels)
    np.mean(channels, axis=-1, out=out)


def _to_numbers(layout: Layout, stored: np.ndarray, out: np.ndarray) -> None:
    name = layout.coding[1:]
    if name in _SCALES:
        np.multiply(stored, _SCALES[name], out, dtype=np.float32)
    elif name == "PCM_24":
        np.multiply(stored["high"], np.float32(2**-7), out, dtype=np.float32)
        out += stored["low"] * np.float32(2**-23)
    elif name in BYTE_CODINGS:
        np.take(byte_values(name), stored, out=out, mode="wrap")
    else:
        np.copyto(out, stored, casting="unsafe")


@cache
def byte_values(name: str) -> np.ndarray:
    """Returns the sample that each of the 256 bytes stands for. u-law and A-law follow G.711."""
    byte = np.arange(256)
    if name == "ULAW":
        code = 255 - byte
        size = ((8 * (code % 16) + 132) << (code // 16 % 8)) - 132
        values = np.where(code < 128, size, -size)
    elif name == "ALAW":
        code = byte ^ 0x55
        step = 16 * (code % 16) + 8
        exponent = code // 16 % 8
        size = np.where(exponent > 0, ((step + 256) << exponent) // 2, step)
        values = np.where(code < 128, -size, size)
    elif name == "PCM_U8":
        values = 256 * (byte - 128)
    else:
        values = 256 * ((byte ^ 128) - 128)
    return (values / 2**15).astype(np.float32)
