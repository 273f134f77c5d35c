"""Copying a stream's frames into the shards that `formats/packed.py` reads."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np

from seqchunk.catalog.streams import Sequences
from seqchunk.cli.outcome import size
from seqchunk.core.layout import Layout
from seqchunk.prepared.frames import Piece, each_piece
from seqchunk.prepared.packed import checksums_of, locate, shard_name
from seqchunk.prepared.stored import StoredWriter, layout_as_json
from seqchunk.prepared.writing import store_stream
from seqchunk.sources.scan import for_each_file

SHARD_BYTES = 2**31


def write_stream(sequences: Sequences, name: str, folder: Path) -> None:
    store_stream([sequences], name, folder, copy_frames)


def _stored_as(layout: Layout) -> Layout:
    """The smallest plain coding that gives the very same numbers."""
    if not layout.is_audio:
        return Layout(layout.dtype.newbyteorder("<").str, layout.shape, layout.rate)
    averaged = layout.channel == "mean" and bool(layout.stored_shape)
    narrow = layout.stored_dtype.itemsize <= 2 and not averaged
    return Layout("<PCM_16" if narrow else "<FLOAT", layout.shape, layout.rate)


def copy_frames(writer: StoredWriter, sequences: Sequences, name: str) -> None:
    stream, folder = sequences.streams[name], writer.folder
    used, own = np.unique(stream.source.layout_of[stream.item], return_inverse=True)
    stored = [_stored_as(stream.source.layouts[number]) for number in used]
    layouts = list(dict.fromkeys(stored))
    layout_of = np.array([layouts.index(each) for each in stored])[own]
    sizes = stream.lengths * np.array([each.stored_bytes for each in layouts])[layout_of]
    if (needed := int(sizes.sum())) > (free := shutil.disk_usage(folder).free):
        why = f"stream {name!r} needs {size(needed)}, and only {size(free)} is free"
        raise OSError(errno.ENOSPC, why)
    shard = np.unique((np.cumsum(sizes) - sizes) // SHARD_BYTES, return_inverse=True)[1]
    offsets, shard_sizes = locate(sizes, shard)
    paths = [folder / shard_name(number) for number in range(len(shard_sizes))]

    def copy(piece: Piece) -> None:
        layout, frames = layouts[layout_of[piece.sequence]], sequences.read(name, *piece)
        if layout.coding == "<PCM_16":
            frames *= 2**15
        with open(paths[shard[piece.sequence]], "r+b") as file:
            file.seek(offsets[piece.sequence] + piece.start * layout.stored_bytes)
            file.write(np.ascontiguousarray(frames, layout.stored_dtype).data)

    for path in paths:
        path.touch()
    each_piece(stream, copy, f"packing {name}")
    for path in paths:
        with open(path, "r+b") as file:
            os.fsync(file.fileno())
    columns = {"lengths": stream.lengths, "layout": layout_of, "shard": shard, "offset": offsets}
    for key, values in columns.items():
        writer.column(key).add(values)
    writer.details |= {
        "kind": "frames",
        "layouts": list(map(layout_as_json, layouts)),
        "sizes": shard_sizes.tolist(),
    }
    for each in for_each_file(checksums_of, list(map(str, paths)), f"checksums of {name}"):
        writer.column("checksums").add(np.array(each, np.int64))
