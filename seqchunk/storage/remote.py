"""Objects in buckets and on web servers, which are read by ranges through obstore."""

import errno
import importlib.util
import posixpath
import re
import shutil
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import numpy as np

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import Origin, PerProcess
from seqchunk.errors import ConfigError, MachineFault, Unreadable, import_extra, without_secrets
from seqchunk.storage.blob import Blob, Version, ends_early

OPTIONS = {"allow_http": True, "connect_timeout": "5s", "timeout": "30s"}
RETRIES = {
    "max_retries": 10,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {
        "init_backoff": timedelta(milliseconds=100),
        "max_backoff": timedelta(seconds=15),
        "base": 2,
    },
}
FIRST_READ = 2**14
SHORTEST_READ = 2**15
# A request of this size arrives within the client's timeout even on a slow line.
LONGEST_REQUEST = 2**22

_WEB_SCHEMES = ("http://", "https://")
_SCHEMES = ("s3://", "gs://", "az://", *_WEB_SCHEMES)
_RANGES_KEPT = 4
_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_MOST_STORES = 1024
_ORIGIN = Origin()


def is_url(path: str) -> bool:
    return path[:8].lower().startswith(_SCHEMES)


def is_web(path: str) -> bool:
    """Returns whether the path is on a web server, which lists nothing and takes `?` as a query."""
    return path[:8].lower().startswith(_WEB_SCHEMES)


class ServerFault(MachineFault, OSError):
    """A failed request. As an OSError, it is reported wherever an unreadable file is."""


class ChangedObject(Unreadable, OSError):
    """An object has changed since it was opened. The readers of tables catch it as an OSError."""


class RemoteObject(Blob):
    """An object on a server.

    `read` fetches ahead, since parsers ask for little at a time. `read_into` does not.
    """

    cheap_gap = 2**17

    def __init__(self, url: str, version: Version | None = None) -> None:
        self._url = url
        self.name = without_secrets(url)
        self._fetched: deque[tuple[int, memoryview]] = deque(maxlen=_RANGES_KEPT)
        """The start and the bytes of the latest ranges that were fetched."""
        self._bytes_ahead = SHORTEST_READ
        if version is None:
            # A signed URL allows no HEAD request, and the first bytes are wanted anyway.
            data, version = client().get(url, 0, FIRST_READ)
            self._fetched.append((0, data))
        self.version = version
        self.size = version.size
        self.identity = version.stamp and hash_key(url, *version)

    def read(self, position: int, count: int) -> bytes:
        stop = min(position + count, self.size)
        ranges = []
        while position < stop:
            data = self._held_from(position) or self._fetch_ahead(position, stop)
            ranges.append(data[: stop - position])
            position += len(ranges[-1])
        return b"".join(ranges)

    def read_into(self, out: np.ndarray, position: int) -> None:
        stop = position + out.nbytes
        if stop > self.size:
            raise ends_early(max(self.size - position, 0), out.nbytes)
        unfilled = out.reshape(-1).view(np.uint8)
        while len(unfilled):
            data = self._held_from(position)[: len(unfilled)] or self._fetch(position, stop)
            unfilled[: len(data)] = np.frombuffer(data, np.uint8)
            unfilled = unfilled[len(data) :]
            position += len(data)

    def _held_from(self, position: int) -> memoryview:
        """Returns the bytes from this position on that need no request, which may be none."""
        for start, data in self._fetched:
            if start <= position < start + len(data):
                return data[position - start :]
        return memoryview(b"")

    def _fetch_ahead(self, position: int, stop: int) -> memoryview:
        """Fetches more than is wanted. Requests grow while the reader keeps going forward."""
        last_start, last = self._fetched[-1] if self._fetched else (0, b"")
        gap = position - last_start - len(last)
        if len(last) >= SHORTEST_READ and 0 <= gap < SHORTEST_READ:
            self._bytes_ahead = min(2 * self._bytes_ahead, LONGEST_REQUEST)
        else:
            self._bytes_ahead = SHORTEST_READ
        # Parsers search backwards from the end.
        start = min(position, max(self.size - SHORTEST_READ, 0))
        data = self._fetch(start, max(stop, position + self._bytes_ahead))
        self._fetched.append((start, data))
        return self._held_from(position)

    def _fetch(self, start: int, stop: int) -> memoryview:
        stop = min(stop, start + LONGEST_REQUEST, self.size)
        data, version = client().get(self._url, start, stop)
        if version != self.version or not data:
            raise ChangedObject(
                errno.EINVAL,
                "the object has changed since it was opened (the server gives another ETag, time "
                "or size). Open the corpus again once the data is final.",
            )
        return data


class Client:
    """The connections of one process. obstore makes the requests, and also retries them."""

    def __init__(self) -> None:
        if _ORIGIN.forked and "obstore" in sys.modules:
            self._library, self._store_types = _obstore_for_forked_child()
        else:
            self._library = import_extra("obstore", "remote")
            self._store_types = self._library.store
        self._store: Any = lru_cache(_MOST_STORES)(self._connect)

    def get(self, url: str, start: int, stop: int) -> tuple[memoryview, Version]:
        """Returns a range of an object's bytes, and its version.

        There are fewer bytes if the object ends earlier. If it ends before `start`, its size is 0.
        """
        with self._request(url) as (store, key):
            try:
                answer = self._library.get(store, key, options={"range": (start, stop)})
            except self._library.exceptions.GenericError as error:
                if _status(error).startswith("416"):
                    return memoryview(b""), Version(0, 0)
                raise
            about = answer.meta
            mark = about["e_tag"] or about["last_modified"].timestamp()
            stamp = hash_key(mark) if mark else 0
            return memoryview(answer.bytes()), Version(about["size"], stamp)

    def names(self, folder: str, recursive: bool) -> list[str]:
        """Lists the objects below a folder. obstore follows the pages of a long listing."""
        with self._request(folder) as (store, key):
            if recursive:
                pages = self._library.list(store, key, chunk_size=1000)
            else:
                pages = [self._library.list_with_delimiter(store, key)["objects"]]
            prefix = key and key + "/"
            paths = (entry["path"] for page in pages for entry in page)
            return [path[len(prefix) :] for path in paths if path.startswith(prefix)]

    def has_objects(self, folder: str) -> bool:
        with self._request(folder) as (store, key):
            return bool(next(self._library.list(store, key, chunk_size=1), None))

    def disconnect(self) -> None:
        self._store.cache_clear()

    @contextmanager
    def _request(self, url: str) -> Iterator[tuple[Any, str]]:
        """Yields the store and key of a URL, and turns obstore's errors into ours.

        Its errors quote the URL and the server's answer, so none is passed on.
        """
        base, key = _split(url)
        store = self._store(base)
        try:
            yield store, key
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "the server has no such object") from None
        except self._library.exceptions.BaseError as error:
            # The next attempt reads the environment again, which the user may have corrected.
            self.disconnect()
            raise ServerFault(errno.EIO, _explain(error)) from None
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's class cannot be imported.
                raise
            self.disconnect()
            raise ConfigError(
                f"cannot make a request for {url}: check the store's variables in the environment. "
                "An endpoint must start with http:// or https://, and a key may hold no line break."
            ) from None

    def _connect(self, base: str) -> Any:
        store_type = getattr(self._store_types, _STORES.get(base[:2].lower(), "HTTPStore"))
        try:
            return store_type.from_url(base, client_options=OPTIONS, retry_config=RETRIES)
        except (self._library.exceptions.BaseError, ValueError) as error:
            raise ConfigError(
                f"cannot connect to {without_secrets(base)} ({_cause(error)}): check the URL, and "
                "the store's variables in the environment"
            ) from None


_client = PerProcess(Client)
_client_lock = PerProcess(threading.Lock)


def client() -> Client:
    """Returns the client of this process."""
    # Without the lock, each thread of a forked process would load its own library.
    with _client_lock.get():
        return _client.get()


def _obstore_for_forked_child() -> tuple[Any, Any]:
    """Loads obstore again, and returns what stands for `obstore` and for `obstore.store`.

    obstore's threads do not survive a fork, and it starts them only once, so a child's first
    request would wait for good. A second copy of its compiled module starts threads of its own.
    Only this function knows obstore's private names.
    """
    compiled = sys.modules["obstore"]._obstore
    with tempfile.NamedTemporaryFile(suffix=".so") as copy:
        shutil.copyfile(compiled.__file__, copy.name)
        spec: Any = importlib.util.spec_from_file_location(compiled.__name__, copy.name)
        try:
            library = importlib.util.module_from_spec(spec)
        except ImportError as error:
            raise ConfigError(
                f"a forked process must load obstore again, and cannot ({error}): set TMPDIR to a "
                'folder that may hold programs, or start processes with "spawn"'
            ) from error
        spec.loader.exec_module(library)
    return library, library._store


def _split(url: str) -> tuple[str, str]:
    """Returns what to connect to, and the object's key there."""
    # A signature covers the path as it is spelled, and a key cannot tell %2F from a slash.
    if is_web(url) and re.search(r"\?|%2[Ff]", url):
        return url, ""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    if is_web(url):
        key = unquote(key)
    key = posixpath.normpath("/" + key)
    return f"{scheme}://{host}", key.strip("/")


def _explain(error: Exception) -> str:
    if re.search("Range request not supported|non-partial response", str(error)):
        return (
            "the server ignores requests for a range of bytes, so every chunk would cost the "
            "whole file. Download the data, or use a server that takes ranges"
        )
    status = _status(error)
    if not status:
        return f"the request failed ({_cause(error)}). Check the address, the keys and the network"
    if code := re.search(r"<Code>(\w+)</Code>", str(error)):
        status += f" ({code[1]})"
    if status.startswith(("401", "403")):
        return (
            f"the server answered {status}. Check that the keys in the environment, or the URL's "
            "signature, allow this and have not expired"
        )
    if retries := re.search(r"after \d+ retries", str(error)):
        status += f", {retries[0]}"
    return f"the server answered {status}"


def _status(error: Exception) -> str:
    match = re.search(r"status code: (\d{3}[A-Za-z ]*)", str(error))
    return match[1].strip() if match else ""


def _cause(error: Exception) -> str:
    if "TimedOut" in str(error):
        return "it timed out"
    first_line = str(error).partition("\n")[0]
    return without_secrets(first_line.rpartition(" - ")[2])
