"""Requests to object storage and web servers, through obstore, which also retries them."""

import errno
import importlib.util
import posixpath
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from seqchunk._util.digests import hash_key
from seqchunk._util.forks import Origin, PerProcess
from seqchunk.errors import ConfigError, MachineFault, import_extra, without_secrets
from seqchunk.storage.blob import Version
from seqchunk.storage.urls import is_web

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
_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_MOST_STORES = 1024
_ORIGIN = Origin()


class ServerFault(MachineFault, OSError):
    """Also an OSError, so that whoever reports a file that cannot be read reports this too."""


class Client:
    def __init__(self) -> None:
        inherited = _ORIGIN.forked and "obstore" in sys.modules
        self._library = _fresh_library() if inherited else import_extra("obstore", "remote")
        self._store_types = self._library._store if inherited else self._library.store
        self._store: Any = lru_cache(_MOST_STORES)(self._connect)

    def get(self, url: str, start: int, stop: int) -> tuple[memoryview, Version]:
        """Fewer bytes if the object ends earlier. If it ends before `start`, its size is 0."""
        with self._request(url) as (store, key):
            try:
                answer = self._library.get(store, key, options={"range": (start, stop)})
            except self._library.exceptions.GenericError as error:
                if _status(error).startswith("416"):
                    return memoryview(b""), Version(0, 0)
                raise
            about = answer.meta
            mark = about["e_tag"] or about["last_modified"].timestamp()
            return memoryview(answer.bytes()), Version(about["size"], hash_key(mark) if mark else 0)

    def names(self, folder: str, recursive: bool) -> list[str]:
        """Of the objects below a folder. obstore follows the pages of a long listing."""
        with self._request(folder) as (store, key):
            if recursive:
                pages = self._library.list(store, key, chunk_size=1000)
            else:
                pages = [self._library.list_with_delimiter(store, key)["objects"]]
            prefix = key and key + "/"
            paths = (each["path"] for page in pages for each in page)
            return [path[len(prefix) :] for path in paths if path.startswith(prefix)]

    def has_objects(self, folder: str) -> bool:
        with self._request(folder) as (store, key):
            return bool(next(self._library.list(store, key, chunk_size=1), None))

    def disconnect(self) -> None:
        self._store.cache_clear()

    @contextmanager
    def _request(self, url: str) -> Iterator[tuple[Any, str]]:
        """obstore's errors quote the URL and the server's answer, so none is passed on."""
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
            if type(error).__name__ != "PanicException":  # Rust's, which cannot be imported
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


_client, _making = PerProcess(Client), PerProcess(threading.Lock)


def client() -> Client:
    with _making.get():  # or else each thread of a forked process would load its own library
        return _client.get()


def _fresh_library() -> Any:
    """obstore's threads do not survive a fork, and it starts them only once, so a child's first
    request would wait for good. A second copy of its compiled module starts threads of its own.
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
    return library


def _split(url: str) -> tuple[str, str]:
    """What to connect to, and the object's key there."""
    # A signature covers the path as it is spelled, and a key cannot tell %2F from a slash.
    if is_web(url) and re.search(r"\?|%2[Ff]", url):
        return url, ""
    scheme, _, rest = url.partition("://")
    host, _, key = rest.partition("/")
    key = posixpath.normpath("/" + (unquote(key) if is_web(url) else key))
    return f"{scheme}://{host}", key.strip("/")


def _explain(error: Exception) -> str:
    if re.search("Range request not supported|non-partial response", str(error)):
        return (
            "the server ignores requests for a range of bytes, so every chunk would cost the "
            "whole file. Download the data, or use a server that takes ranges"
        )
    if not (status := _status(error)):
        return f"the request failed ({_cause(error)}). Check the address, the keys and the network"
    if code := re.search(r"<Code>(\w+)</Code>", str(error)):
        status += f" ({code[1]})"
    if status.startswith(("401", "403")):
        return (
            f"the server answered {status}. Check that the keys in the environment, or the URL's "
            "signature, allow this and have not expired"
        )
    retries = re.search(r"after \d+ retries", str(error))
    return f"the server answered {status}" + (f", {retries[0]}" if retries else "")


def _status(error: Exception) -> str:
    found = re.search(r"status code: (\d{3}[A-Za-z ]*)", str(error))
    return found[1].strip() if found else ""


def _cause(error: Exception) -> str:
    if "TimedOut" in str(error):
        return "it timed out"
    return without_secrets(str(error).partition("\n")[0].rpartition(" - ")[2])
