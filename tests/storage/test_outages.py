"""Servers that fail for a while, for good, or in silence, and what ends the wait for them."""

import itertools
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import seqchunk
from seqchunk._util.threads import Walker, in_order
from seqchunk.cli import main
from seqchunk.storage import paths, remote, retries
from tests.comparing import factory, refusal
from tests.storage.server import serving
from tests.storage.test_files import assert_wholes, recordings
from tests.storage.test_remote import listed

SHIPPED_PAUSES = retries.FIRST_PAUSE, retries.LONGEST_PAUSE


@pytest.fixture
def pauses(monkeypatch):
    """The pauses as they are shipped, which here move a clock in place of taking time."""
    taken = []
    monkeypatch.setattr(retries, "FIRST_PAUSE", SHIPPED_PAUSES[0])
    monkeypatch.setattr(retries, "LONGEST_PAUSE", SHIPPED_PAUSES[1])
    monkeypatch.setattr(retries, "pause", taken.append)
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: sum(taken)))
    return taken


@pytest.fixture
def s3(tmp_path, server, monkeypatch):
    """The URL and the folder of a bucket on the tests' own server."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    (folder := tmp_path / f"bucket{server.server_port}").mkdir()
    yield f"s3://{folder.name}", folder
    remote.client().disconnect()


@pytest.mark.parametrize("fault", [503, 429, 408, "reset", "cut"])
def test_a_request_is_retried_for_three_minutes(tmp_path, server, pauses, caplog, fault):
    (tmp_path / "a").write_bytes(bytes(range(100)))
    server.faults = (fault if sum(pauses) < 170 else None for _ in itertools.count())
    assert paths.open_blob(f"{server.url}/a").read(0, 100) == bytes(range(100))
    assert caplog.text.count("Retrying") == 1

    pauses.clear()
    server.faults = itertools.repeat(fault)
    with pytest.raises(seqchunk.DataError, match="tried for 180 s"):
        paths.is_file(f"{server.url}/a")
    assert pauses[:8] == sorted(pauses[:8])
    assert pauses[0] <= 0.1 and 7 < max(pauses) <= 15


def test_the_requests_of_an_epoch_share_the_three_minutes(tmp_path, server, pauses):
    made = factory(listed(tmp_path, server.url, recordings(tmp_path, 6)), num_workers=0)
    server.faults = itertools.repeat(503)
    with pytest.raises(seqchunk.DataError, match="503"):
        list(made.build_iter(1))
    assert sum(pauses) == pytest.approx(180)
    pauses.append(3600)  # a later outage is a new one
    server.faults = iter([503] * 3)
    assert list(made.build_iter(1))


def test_a_listing_is_retried(server, s3, pauses, monkeypatch):
    url, folder = s3
    (folder / "a.wav").touch()
    monkeypatch.setattr(remote, "RETRIES_OF_A_PAGE", 0)
    for glob in "*.wav", "**/*.wav":
        server.faults = iter([503, "reset", "cut"] * 5)
        assert paths.list_files(url, glob) == ["a.wav"]
    server.faults = iter([503] * 15)
    assert remote.client().has_objects(url)


@pytest.mark.parametrize("fault", [400, 401, 403, 301, 501, "whole"])
def test_a_refusal_is_not_retried(tmp_path, server, pauses, fault):
    (tmp_path / "a").write_bytes(b"bytes")
    server.faults = itertools.repeat(fault)
    with pytest.raises(seqchunk.DataError):
        paths.is_file(f"{server.url}/a")
    assert pauses == []


def test_only_a_host_that_has_answered_is_waited_for(tmp_path, pauses):
    pytest.importorskip("obstore")
    with serving(tmp_path) as server:
        assert not paths.is_file(f"{server.url}/a")
    remote.client().disconnect()
    for port, seconds in (0, 3), (server.server_port, 180):
        pauses.clear()
        with socket.socket() as deaf:  # it holds the port, and does not listen
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port)
            deaf.bind(("127.0.0.1", port))
            with pytest.raises(seqchunk.DataError, match="connection was refused"):
                paths.is_file(f"http://127.0.0.1:{deaf.getsockname()[1]}/a")
        assert sum(pauses) == pytest.approx(seconds)


def test_a_host_that_is_silent_from_the_start_is_waited_for(pauses, monkeypatch):
    pytest.importorskip("obstore")
    monkeypatch.setitem(remote.OPTIONS, "connect_timeout", "5ms")
    silent = socket.create_server(("127.0.0.1", 0))  # it finishes no handshake
    with silent, pytest.raises(seqchunk.DataError, match=r"timed out.*tried for 180 s"):
        paths.is_file(f"https://127.0.0.1:{silent.getsockname()[1]}/a")


def test_the_host_of_an_index_is_waited_for_at_the_first_request(tmp_path, pauses):
    pytest.importorskip("obstore")
    recordings(tmp_path, 1)
    with serving(tmp_path) as server:
        (tmp_path / "wav.scp").write_text(f"a {server.url}/000.wav\n")
        recipe = tmp_path / "r.yaml"
        recipe.write_text("{data: {x: wav.scp}, chunk_length: 9, batch_size: 1, num_workers: 0}")
        assert main(["index", str(recipe), str(tmp_path / "out")]) == 0
    remote.client().disconnect()
    retries._hosts.clear()  # as in the job, which is another process
    with socket.socket() as deaf:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        deaf.bind(("127.0.0.1", server.server_port))
        with pytest.raises(seqchunk.DataError, match=r"refused.*tried for 180 s"):
            list(seqchunk.from_recipe(tmp_path / "out/recipe.yaml").build_iter(0))


@pytest.mark.parametrize(
    ("fault", "where"),
    [
        *itertools.product(["hang", 503], ["main thread", "walker", "pool in a pool"]),
        (503, "epoch"),
    ],
)
def test_ctrl_c_ends_the_wait(tmp_path, server, monkeypatch, ctrl_c, fault, where):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 60)
    made = factory(listed(tmp_path, server.url, recordings(tmp_path, 1)), num_workers=1)

    def interrupting():
        threading.Event().wait(0.05)  # until the caller has started its threads
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        yield from itertools.repeat(fault)

    def ask(_=None):
        return paths.is_file(f"{server.url}/000.wav")

    def walk(_=None):
        return Walker("asking", 1, "file").map(ask, [0])

    waits = {
        "main thread": ask,
        "walker": walk,
        "pool in a pool": lambda: list(in_order(walk, [0], 1)),
        "epoch": lambda: list(made.build_iter(1)),
    }
    server.faults = interrupting()
    with pytest.raises(KeyboardInterrupt):
        waits[where]()
    assert "seqchunk" not in [thread.name for thread in threading.enumerate()]
    assert not server.gave_up_hanging


def test_ctrl_c_ends_the_wait_of_a_users_executor():
    script = """
from concurrent.futures import ThreadPoolExecutor
from seqchunk._util.waiting import pause
pool = ThreadPoolExecutor()
pool.submit(pause, 1000)
raise KeyboardInterrupt
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert ended.stderr.endswith(b"KeyboardInterrupt\n")


def test_an_empty_file_is_bad_data_where_it_is_sent_whole(tmp_path, server):
    (tmp_path / "empty.wav").touch()
    server.faults = itertools.repeat("whole")
    assert "is empty" in refusal(listed(tmp_path, server.url, ["empty"]))


def test_a_pack_opens_where_a_missing_object_is_refused(tmp_path, server, s3):
    url, folder = s3
    expected = recordings(folder, 2)
    (recipe := folder / "r.yaml").write_text("{data: {x: '*.wav'}, chunk_length: 9, batch_size: 1}")
    assert main(["pack", str(recipe), str(folder / "pack")]) == 0
    server.missing_status = 403
    assert_wholes(seqchunk.from_recipe(f"{url}/pack/recipe.yaml").dataset, expected)
    # The right to list may be limited to a prefix, which leaves missing objects refused.
    assert_wholes(seqchunk.Corpus({"x": f"{url}/*.wav"}), expected)
    assert paths.is_folder(f"{url}/pack")
