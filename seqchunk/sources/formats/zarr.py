"""Arrays in zarr stores, of format 2 or 3.

We walk the folders and read the metadata before zarr does. zarr trusts consolidated metadata,
however stale, and zarr 2 can unpickle a fill value while it opens an array.
"""

import json
import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from seqchunk.errors import Unreadable, import_extra, show

_OPEN_ARRAYS = 1024
# These turn bytes into numbers and do nothing else.
_CODECS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "pcodec", "zfpy", "zlib", "zstd"),
    *("adler32", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
    *("astype", "base64", "bitround", "delta", "fixedscaleoffset", "packbits", "quantize"),
    *("bytes", "endian", "sharding_indexed", "shuffle", "transpose"),
}


class Zarr:
    def __init__(self) -> None:
        self.array = lru_cache(_OPEN_ARRAYS)(_open_array)
        import_extra("zarr", "zarr")

    def walk(self, store: str, group: str) -> Iterator[tuple[str, str]]:
        """Each name below the group, and what it is: an array, an axis or a dead link."""
        top = os.path.join(store, group)
        if not os.path.isdir(top):
            raise Unreadable(f"{top} is no folder (unpack a store that is zipped)")
        return _walk(top, "", ())

    def paths(self, store: str, name: str) -> list[str]:
        """zarr renames each chunk into place, which dates its folder. These hold the first."""
        folder = os.path.join(store, name)
        return [folder, f"{folder}/c", f"{folder}/c/0", f"{folder}/0"]


def _walk(folder: str, name: str, above: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    try:
        metadata = _array_metadata(folder)
        is_axis = bool(name and metadata) and _dimensions(folder, metadata) == [name.split("/")[-1]]
    except Unreadable:  # opening the array will say so
        metadata, is_axis = [{}], False
    if metadata:
        yield name, "axis" if is_axis else "array"
    elif not os.path.exists(folder):
        yield name, "dead link"
    elif os.path.isdir(folder) and (real := os.path.realpath(folder)) not in above:
        for child in os.listdir(folder):
            yield from _walk(f"{folder}/{child}", f"{name}/{child}".lstrip("/"), (*above, real))


def _dimensions(folder: str, metadata: list[dict[str, Any]]) -> Any:
    """xarray stores the coordinates of an axis as an array that is named after its one axis."""
    attributes = _read_json(f"{folder}/.zattrs") or {}
    return metadata[0].get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS")


def _array_metadata(folder: str) -> list[dict[str, Any]]:
    """Of both formats, since the version of zarr decides which one counts."""
    found = [_read_json(f"{folder}/{name}") for name in ("zarr.json", ".zarray")]
    return [each for each in found if each is not None and each.get("node_type") != "group"]


def _read_json(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            return {**json.load(file)}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError, RecursionError) as error:
        raise Unreadable(f"{path} is damaged ({error}): write the array again") from error


def _codecs_in(value: Any) -> Iterator[object]:
    if isinstance(value, list):
        for each in value:
            yield from _codecs_in(each)
    elif isinstance(value, dict):
        yield from [value[key] for key in ("id", "name") if key in value] or [value]
        inner = value.get("configuration")
        if isinstance(inner, dict):  # a shard has codecs of its own
            yield from _codecs_in([inner.get("codecs"), inner.get("index_codecs")])
    elif value is not None:
        yield value


def _open_array(store: str, name: str) -> Any:
    zarr, folder = import_extra("zarr", "zarr"), os.path.join(store, name)
    if not (metadata := _array_metadata(folder)):
        raise Unreadable(
            "it is a group, not an array: name an array in it"
            if os.path.isdir(folder)
            else "there is no such array, or it is a link to one that is gone"
        )
    listed = [each.get(key) for each in metadata for key in ("compressor", "filters", "codecs")]
    for codec in _codecs_in(listed):
        if str(codec).removeprefix("numcodecs.") not in _CODECS:
            raise Unreadable(
                f"it uses the codec {show(codec)}, which is not among those known to run no code "
                "from the data: store plain numbers with a usual compressor, such as zstd"
            )
    is_zarr_2 = zarr.__version__.startswith("2.")
    if is_zarr_2 and metadata[-1].get("zarr_format") == 3:
        raise Unreadable("it is of zarr's format 3: run `pip install 'zarr>=3'`")
    local = zarr.storage.DirectoryStore if is_zarr_2 else zarr.storage.LocalStore
    try:
        return zarr.open_array(local(folder), mode="r")
    except OSError:
        raise
    except Exception as error:  # its errors about metadata share no other base
        raise Unreadable(f"zarr cannot open it ({error!r}): write the array again") from error
