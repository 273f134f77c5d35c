"""The header cache, files that change, limits, and processes."""

import multiprocessing
import os
import pickle
import resource
import struct
import tarfile
import threading
import time
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import seqchunk
from seqchunk.sources.audio import sound
from seqchunk.sources.formats import text
from seqchunk.storage import tar
from seqchunk.storage.blob import FRESH_NS
from tests.comparing import assert_chunks, factory, refusal, signal, table

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def recordings(folder, count, extension="wav", frames=500, seed=0, subtype=None):
    expected = {}
    for number in range(count):
        path = folder / f"{number:03}.{extension}"
        soundfile.write(path, signal(frames + number, seed=seed + number), 8000, subtype)
        expected[path.stem] = soundfile.read(path, dtype="float32")[0]
    time.sleep(2 * FRESH_NS / 1e9)
    return expected


def in_children(work, count):
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(count)]
    for child in children:
        child.start()
    deadline = time.monotonic() + 30
    for child in children:
        child.join(max(deadline - time.monotonic(), 0))
        child.kill()
    assert [child.exitcode for child in children] == [0] * count


def assert_wholes(corpus, expected):
    assert corpus.ids == list(expected)
    assert all(np.array_equal(fields["x"], expected[name]) for name, fields in corpus)


@pytest.fixture
def probed(monkeypatch):
    names, probe = [], sound.Sound.probe

    def counting(self, entry, *more):
        names.append(os.path.basename(entry))
        return probe(self, entry, *more)

    monkeypatch.setattr(sound.Sound, "probe", counting)
    return names


def test_only_changed_files_are_scanned_again(tmp_path, probed):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(1000), 8000)
    expected = recordings(tmp_path, 2, "ogg")
    seqchunk.Corpus({"x": tmp_path})
    probed.clear()
    assert_wholes(seqchunk.Corpus({"x": tmp_path}), expected | {"a": np.zeros(1000)})
    assert not probed
    # The same size and the same time, as after `cp -p`.
    before = path.stat()
    soundfile.write(path, np.zeros((500, 2)), 8000)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_wholes(seqchunk.Corpus({"x": tmp_path}), expected | {"a": np.zeros((500, 2))})
    assert probed == ["a.wav"]


def test_a_damaged_cache_costs_only_a_scan(tmp_path, cache_folder):
    expected = recordings(tmp_path, 2)
    seqchunk.Corpus({"x": tmp_path})
    [path] = cache_folder.glob("*.npz")
    good = path.read_bytes()
    flipped = [good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :] for n in range(0, len(good), 8)]
    for content in [b"", good[:200], pickle.dumps({}), *flipped]:
        path.write_bytes(content)
        assert_wholes(seqchunk.Corpus({"x": tmp_path}), expected)


def test_an_unwritable_cache(tmp_path, cache_folder):
    cache_folder.write_text("a file, where the folder should be")
    expected = recordings(tmp_path, 2)
    assert_wholes(seqchunk.Corpus({"x": tmp_path}), expected)


@pytest.mark.parametrize("in_a_tar", [False, True])
def test_of_ranks_that_start_together_only_one_scans(tmp_path, cache_folder, monkeypatch, in_a_tar):
    (path := tmp_path / "audio").mkdir()
    expected, log = recordings(path, 10, "aiff"), tmp_path / "log"
    if in_a_tar:
        with tarfile.open(tmp_path / "0.tar", "w") as archive:
            archive.add(path, ".")
        path = tmp_path / "0.tar"
        time.sleep(2 * FRESH_NS / 1e9)

    def slow(work):
        def logged(*arguments):
            with open(log, "a") as file:
                print(work.__name__, file=file)
            time.sleep(0.1)
            return work(*arguments)

        return logged

    monkeypatch.setattr(sound.Sound, "probe", slow(sound.Sound.probe))
    monkeypatch.setattr(tar, "_walk", slow(tar._walk))
    in_children(lambda: assert_wholes(seqchunk.Corpus({"x": path}), expected), 4)
    assert log.read_text().count("probe") == 10 and log.read_text().count("walk") == in_a_tar
    assert {path.suffix or path.name for path in cache_folder.iterdir()} == {".npz", ".tally"}


def test_a_rank_that_dies_while_it_scans_holds_nobody_up(tmp_path, monkeypatch):
    expected = recordings(tmp_path, 2, "aiff")
    with monkeypatch.context() as dying:
        dying.setattr(sound.Sound, "probe", lambda *_: os._exit(0))
        in_children(lambda: seqchunk.Corpus({"x": tmp_path}), 2)
    assert_wholes(seqchunk.Corpus({"x": tmp_path}), expected)


@pytest.mark.parametrize("memory", ["1GiB", "10KiB", 0])
@pytest.mark.parametrize("extension", ["wav", "flac", "ogg"])
@pytest.mark.parametrize("change", ["written", "cut", "removed"])
def test_a_file_that_changes_while_training(tmp_path, memory, extension, change):
    soundfile.write(path := tmp_path / f"a.{extension}", signal(9000), 8000)
    os.utime(path, (0, 0))
    made = factory({"x": tmp_path}, 1000, memory=memory)
    list(made.build_iter(1))
    if change == "written":
        soundfile.write(path, signal(9000, seed=1), 8000)
    else:
        os.truncate(path, 1000) if change == "cut" else path.unlink()
    with pytest.raises(seqchunk.DataError, match=rf"id 'a', stream 'x', .*{path.name}, frames 0 "):
        list(made.build_iter(2))


def test_more_files_than_descriptors(tmp_path):
    soundfile.write(tmp_path / "a.wav", signal(200), 8000)
    soundfile.write(tmp_path / "a.flac", signal(200), 8000)
    (tmp_path / "a.bad").write_text("no audio")
    kinds = ["wav", "flac"] * 300 + ["bad"] * 300
    for number, kind in enumerate(kinds):
        os.link(tmp_path / f"a.{kind}", tmp_path / f"n{number}.wav")
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        made = factory({"x": tmp_path / "n*"}, 200, on_error="replace")
        assert len({name for ids, _ in made.build_iter(1) for name in ids}) == 600
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_claims_past_a_limit_are_refused_in_little_memory(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 80)}
        np.lib.format.write_array_header_1_0(file, header)
    (tmp_path / "b.npy").write_bytes(b"\x93NUMPY\2\0\xf0\xff\xff\xff{")
    (tmp_path / "a.ark").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 2**30, 4, 2**30))
    (tmp_path / "b.ark").write_bytes(b"a \0BCM " + struct.pack("<ffii", 0, 1, 2**30, 2**30))
    soundfile.write(tmp_path / "a.flac", signal(5000), 8000)
    with open(tmp_path / "a.flac", "r+b") as file:
        file.seek(22)
        file.write(b"\xff" * 4)
    with open(tmp_path / "long.scp", "w") as file:
        file.write("a " + "x" * 3 * text.MAX_LINE)
    causes = dict.fromkeys(["a.npy", "a.ark:2", "b.ark:2", "a.flac"], "truncated")
    recordings(tmp_path, 1)
    list(factory({"x": tmp_path / "000.wav"}).build_iter(1))  # so that no first import is counted
    tracemalloc.start()
    try:
        for entry, cause in (causes | {"b.npy": "no npy file"}).items():
            assert cause in refusal({"x": table(tmp_path / "scp", {"a": tmp_path / entry})})
        assert "line 1 is longer than the limit" in refusal({"x": tmp_path / "long.scp"})
        assert tracemalloc.get_traced_memory()[1] < 3 * text.MAX_LINE
    finally:
        tracemalloc.stop()


def test_a_pickled_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(sound, "FEWEST_SPOOLED_FRAMES", 100)
    monkeypatch.chdir(tmp_path)
    expected = recordings(tmp_path, 2, subtype="GSM610")  # which cannot be sought in
    scp = table(tmp_path / "wav.scp", {name: f"{name}.wav" for name in expected})
    corpus = seqchunk.Corpus({"x": {"path": scp.name, "sample_rate": 8000}})
    assert_chunks(corpus, expected)
    monkeypatch.chdir("/")
    assert_chunks(pickle.loads(pickle.dumps(corpus)), expected)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_children_read_tables_by_memos_that_hold_no_open_file(tmp_path, name):
    path, numbers = tmp_path / name, np.arange(700, dtype=np.float32)
    if name == "a.csv":
        np.savetxt(path, numbers, header="v", comments="")
    else:
        pq.write_table(pa.table({"v": numbers}), path, row_group_size=256)
    corpus = seqchunk.Corpus({"x": {"path": path, "field": "v", "type": "columns"}})

    def read():
        assert_wholes(corpus, {"a": numbers})
        open_files = [os.path.realpath(f"/dev/fd/{fd}") for fd in os.listdir("/dev/fd")]
        assert os.path.realpath(path) not in open_files

    read()
    in_children(read, 2)
    read()


def test_forking_while_threads_open_and_spool_files(tmp_path, monkeypatch):
    monkeypatch.setattr(sound, "FEWEST_SPOOLED_FRAMES", 100)
    expected = recordings(tmp_path, 12, frames=4000, subtype="GSM610")
    corpus, done = seqchunk.Corpus({"x": tmp_path}), threading.Event()
    factory(corpus, 2000)  # Imports the class: Python cannot fork in the middle of an import.

    def read():
        for ids, batch in factory(corpus, 2000, memory=0, num_workers=0).build_iter(1):
            # No sums of tensors: torch sets each kernel up under a lock, which a fork can copy.
            starts = batch["chunk_starts"].tolist()
            for name, start, x in zip(ids, starts, batch["x"].numpy(), strict=True):
                assert np.array_equal(x, expected[name][start : start + 2000])

    def keep_reading():
        while not done.is_set():
            read()
            corpus[0]

    threads = [threading.Thread(target=keep_reading) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        in_children(read, 8)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    read()
