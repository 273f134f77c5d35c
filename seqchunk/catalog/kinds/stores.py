"""The stream types of HDF5 files and zarr stores."""

import os

import numpy as np

from seqchunk.catalog.kinds.base import FRAME_KEYS, Listing, ReadContents, StreamType
from seqchunk.catalog.kinds.frames import list_frames
from seqchunk.errors import ConfigError, DataError
from seqchunk.manifests.spec import StreamSpec
from seqchunk.manifests.table import Table
from seqchunk.sources.formats.stores import Member, Store, list_arrays, split_store_path, store_type
from seqchunk.storage.patterns import ID, files_with_ids, is_pattern
from seqchunk.storage.urls import is_url


def _list(spec: StreamSpec, _: ReadContents) -> Listing:
    listed = [(path, _members(spec, path)) for path in spec.paths]
    table = Table.concat([Table(path, list(found), []) for path, found in listed])
    members = [member for _, found in listed for member in found.values()]

    def open_store(rows: np.ndarray) -> Store:
        return Store(str(spec.type), [members[row] for row in rows], spec.time_axis or 0)

    return list_frames(spec, table, open_store)


def _members(spec: StreamSpec, path: str) -> dict[str, Member]:
    library, (file, inner) = str(spec.type), split_store_path(path)
    if is_url(file):
        raise ConfigError(
            f"data.{spec.name}: {library} is read only from local files, not from {file}. Copy it "
            "here, or run `seqchunk pack` where it is local and put the pack on the server."
        )
    if not is_pattern(file):
        return list_arrays(library, file, inner)
    if ID in inner or not (inner or library == "zarr"):
        suffix = os.path.splitext(file)[1]
        raise DataError(
            f"data.{spec.name}: {file} is a glob or pattern, so each file is one sequence, and the "
            f"path must name an array, as in {ID}{suffix}:action. To read all arrays of several "
            "files, give a list of them."
        )
    files = files_with_ids(file, folders=library == "zarr")
    return {name: Member(each, inner) for name, each in files.items()}


def _store_type(name: str) -> StreamType:
    keys = (*FRAME_KEYS, "segments", "time_axis")
    return StreamType(name, keys, _list, told_by_path=lambda spec: store_type(spec.path) == name)


HDF5, ZARR = _store_type("hdf5"), _store_type("zarr")
