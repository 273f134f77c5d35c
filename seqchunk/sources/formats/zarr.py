"""Arrays in zarr stores, of format 2 or 3.

We walk the folders and read the metadata before zarr does. zarr trusts consolidated metadata,
however stale, and zarr 2 can unpickle a fill value while it opens an array.
"""

import itertools
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqchunk._util.memo import Memo
from seqchunk._util.ranges import ceil_div
from seqchunk.errors import Unreadable, import_extra, show

_OPEN_ARRAYS = 1024
# These turn bytes into numbers and do nothing else.
_HARMLESS_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "base64", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"),
    *("bytes", "endian", "sharding_indexed", "shuffle", "transpose"),
}
_Document = dict[str, Any]


class _Opened(NamedTuple):
    """An array, and how the files of its chunks are named."""

    array: Any
    chunk_shape: list[int]
    """What one file holds. Where the array has shards, that is a shard."""
    prefix: list[str]
    separator: str


class Zarr:
    """The `StoreReader` of zarr stores."""

    def __init__(self) -> None:
        import_extra("zarr", "zarr")
        self._open_arrays: Memo[_Opened] = Memo(_OPEN_ARRAYS)

    def walk(self, file: str, group: str) -> Iterator[tuple[str, str]]:
        top = os.path.join(file, group)
        if not os.path.isdir(top):
            raise Unreadable(f"{top} is no folder (unpack a store that is zipped)")
        return _walk(top, "", ())

    def array(self, file: str, name: str) -> Any:
        return self._opened(file, name).array

    def paths(self, file: str, name: str) -> list[str]:
        """Returns the folders that may hold an array's first chunk.

        zarr renames each chunk into place, which dates its folder.
        """
        folder = os.path.join(file, name)
        return [folder, f"{folder}/c", f"{folder}/c/0", f"{folder}/0"]

    def chunk_paths(self, file: str, name: str, span: tuple[slice, ...]) -> Iterator[str]:
        """Yields the file of each chunk in a span, and its folders, whose times tell of a loss."""
        array, chunk_shape, prefix, separator = self._opened(file, name)
        numbers = []
        for part, size, step in itertools.zip_longest(span, array.shape, chunk_shape):
            start, stop, _ = (part or slice(None)).indices(size)
            if start >= stop:
                return
            numbers.append(map(str, range(start // step, ceil_div(stop, step))))
        previous: list[str] = []
        for chunk in itertools.product(*numbers):
            levels = separator.join([*prefix, *chunk]).split("/")
            for depth in range(1, len(levels) + 1):
                if levels[:depth] != previous[:depth]:
                    yield os.path.join(file, name, *levels[:depth])
            previous = levels

    def _opened(self, file: str, name: str) -> _Opened:
        return self._open_arrays.get((file, name), lambda: _open_array(os.path.join(file, name)))


def _walk(folder: str, name: str, parents: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    try:
        metadata = _array_metadata(folder)
        is_axis = False
        if name and metadata:
            attributes = _read_json(f"{folder}/.zattrs") or {}
            axes = metadata[0].get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS")
            # xarray stores the coordinates of an axis as an array that is named after its one axis.
            is_axis = axes == [name.split("/")[-1]]
    except Unreadable:  # opening the array will say so
        yield name, "array"
        return
    if metadata:
        yield name, "axis" if is_axis else "array"
    elif not os.path.exists(folder):
        yield name, "dead link"
    elif os.path.isdir(folder):
        target = os.path.realpath(folder)
        if target in parents:
            return
        for child in os.listdir(folder):
            yield from _walk(f"{folder}/{child}", f"{name}/{child}".lstrip("/"), (*parents, target))


def _array_metadata(folder: str) -> list[_Document]:
    """Returns an array's metadata in both formats, since zarr's version decides which counts."""
    metadata = []
    for name in ("zarr.json", ".zarray"):
        document = _read_json(f"{folder}/{name}")
        if document is not None and document.get("node_type") != "group":
            metadata.append(document)
    return metadata


def _read_json(path: str) -> _Document | None:
    try:
        with open(path, "rb") as file:
            return {**json.load(file)}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, RecursionError) as error:
        raise Unreadable(f"{path} is damaged ({error}): write the array again") from error


def _codecs_in(value: object) -> Iterator[object]:
    """Yields the name of each codec in some metadata, or the value itself where it has none."""
    if isinstance(value, list):
        for element in value:
            yield from _codecs_in(element)
    elif isinstance(value, dict):
        names = [value[key] for key in ("id", "name") if key in value]
        yield from names or [value]
        configuration = value.get("configuration")
        if isinstance(configuration, dict):  # a shard has codecs of its own
            yield from _codecs_in([configuration.get("codecs"), configuration.get("index_codecs")])
    elif value is not None:
        yield value


def _chunk_naming(document: _Document) -> tuple[list[int], list[str], str]:
    """Returns the last three fields of `_Opened`."""
    if "chunk_grid" not in document:  # format 2
        return document["chunks"], [], document.get("dimension_separator") or "."
    chunk_shape = document["chunk_grid"]["configuration"]["chunk_shape"]
    encoding = document["chunk_key_encoding"]
    separator = encoding.get("configuration", {}).get("separator")
    if encoding["name"] == "v2":
        return chunk_shape, [], separator or "."
    return chunk_shape, ["c"], separator or "/"


def _open_array(folder: str) -> _Opened:
    zarr = import_extra("zarr", "zarr")
    metadata = _array_metadata(folder)
    if not metadata:
        if os.path.isdir(folder):
            raise Unreadable("it is a group, not an array: name an array in it")
        raise Unreadable("there is no such array, or it is a link to one that is gone")
    for document in metadata:
        for codec in _codecs_in([document.get(key) for key in ("compressor", "filters", "codecs")]):
            if str(codec).removeprefix("numcodecs.") not in _HARMLESS_CODECS:
                raise Unreadable(
                    f"it uses the codec {show(codec)}, which is not among those known to run no "
                    "code from the data: store plain numbers with a usual compressor, such as zstd"
                )
    is_zarr_2 = zarr.__version__.startswith("2.")
    if is_zarr_2 and metadata[-1].get("zarr_format") == 3:
        raise Unreadable("it is of zarr's format 3: run `pip install 'zarr>=3'`")
    local_store = zarr.storage.DirectoryStore if is_zarr_2 else zarr.storage.LocalStore
    try:
        array = zarr.open_array(local_store(folder), mode="r")
        return _Opened(array, *_chunk_naming(metadata[-1 if is_zarr_2 else 0]))
    except OSError:
        raise
    except Exception as error:  # its errors about metadata share no other base
        raise Unreadable(f"zarr cannot open it ({error!r}): write the array again") from error
