"""Servers on loopback. Every test gives an endpoint and keys of its own."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
import uuid
from contextlib import suppress

import pytest

from seqchunk.storage import retries
from tests.storage.server import serving

KEY, SECRET = "the-tests-own-key", "the-tests-own-secret"


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """None of the user's keys or proxies, and no long pauses between retries."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(retries, "LONGEST_PAUSE", 0.02)
    monkeypatch.setattr(retries, "_hosts", {})


@pytest.fixture
def impatient(monkeypatch):
    """For faults that last."""
    monkeypatch.setattr(retries, "PATIENCE", 0.02)


@pytest.fixture
def server(tmp_path):
    pytest.importorskip("obstore")
    with serving(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """Its address and its folder."""
    pytest.importorskip("obstore")
    if not shutil.which("minio"):
        pytest.skip("needs minio, which conda-forge has as minio-server")
    folder = tmp_path_factory.mktemp("minio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {"UPDATE": "off", "BROWSER": "off", "ROOT_USER": KEY, "ROOT_PASSWORD": SECRET}
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    command = [shutil.which("minio"), "server", "--quiet", "--address", address, folder / "data"]
    with subprocess.Popen(command, env=environment | {"HOME": str(folder)}) as process:
        try:
            wait_until_ready(f"http://{address}", process)
            yield f"http://{address}", folder / "data"
        finally:
            process.kill()


def wait_until_ready(url, process):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"{url}/minio/health/cluster", timeout=5):
            return
        time.sleep(0.05)
    pytest.fail("minio did not start")


class Bucket:
    def __init__(self, name):
        from obstore.store import S3Store

        self.url, self.store = f"s3://{name}", S3Store(name, client_options={"allow_http": True})

    def upload(self, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.store.put(str(path.relative_to(folder)), path.read_bytes())
        return self.url


@pytest.fixture
def bucket(minio, monkeypatch):
    (endpoint, folder), name = minio, uuid.uuid4().hex
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    (folder / name).mkdir()  # obstore makes no buckets, and to MinIO each folder is one
    return Bucket(name)
