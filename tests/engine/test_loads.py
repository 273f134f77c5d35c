"""Who decodes: the core's threads where they can, and Python's for the rest."""

import tarfile
import threading
import weakref

import numpy as np
import pytest
import soundfile

from seqchunk import ChunkIterFactory, Corpus
from seqchunk.core import fill
from seqchunk.engine import windows
from seqchunk.sources import resample
from tests.helpers import chunks, frozen, write_audio
from tests.storage.server import serving

needs_core = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")
SETTINGS = {"chunk_length": 2000, "shuffle": True, "num_cache_chunks": 32, "emit_starts": True}


def write(folder, suffix, count=6, frames=12_000, **how):
    folder.mkdir(exist_ok=True)
    audio = {}
    for n in range(count):
        path = folder / f"{suffix}{n}.{suffix}"
        soundfile.write(path, np.sin(np.arange(frames) / (3 + n)) / 2, 16_000, **how)
        audio[path.stem] = soundfile.read(path, dtype="float32")[0]
    return audio


def assert_chunks(batches, audio, tolerance=0):
    seen = set()
    for name, chunk in chunks(batches):
        wanted = audio[name][chunk["chunk_starts"] :][: len(chunk["x"])]
        assert np.abs(chunk["x"] - wanted).max() <= tolerance
        seen.add(name)
    assert seen == set(audio)


@needs_core
@pytest.mark.parametrize("in_a_tar", [False, True])
@pytest.mark.parametrize("rate", [16_000, 8000])
@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3", "ogg", "opus"])
def test_no_thread_of_pythons_lies_between_a_file_and_its_batch(tmp_path, suffix, rate, in_a_tar):
    how = {"format": "OGG", "subtype": "OPUS"} if suffix == "opus" else {}
    path = tmp_path / "audio"
    write(path, suffix, **how)
    stream = {"path": path, "sample_rate": rate}
    if in_a_tar:
        with tarfile.open(tmp_path / "a.tar", "w") as tar:
            for member in sorted(path.iterdir()):
                tar.add(member, member.name)
        stream["path"] = tmp_path / "a.tar"
    corpus = Corpus({"x": stream})
    audio = {name: fields["x"] for name, fields in corpus}
    before = set(threading.enumerate())

    def watched(batches):
        for batch in batches:
            assert set(threading.enumerate()) <= before
            yield batch

    for memory in (0, "1GiB"):
        factory = ChunkIterFactory(corpus, 4, memory=memory, **SETTINGS)
        for epoch in (0, 1):
            assert_chunks(watched(factory.build_iter(epoch)), audio)


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("memory", [0, "1GiB"])
def test_files_that_the_core_declines_are_decoded_by_python(tmp_path, workers, memory):
    audio = write(tmp_path, "flac", 20) | write(tmp_path, "wav", 5, subtype="IMA_ADPCM")
    chosen = {"num_workers": workers, "memory": memory}
    factory = ChunkIterFactory(Corpus({"x": tmp_path}), 2, **chosen, **SETTINGS)
    for epoch in (0, 1):
        assert_chunks(factory.build_iter(epoch), audio)


def test_a_load_that_fails_late_gives_the_same_batches_with_any_workers(tmp_path):
    table, audio = write_audio(tmp_path, [60_000] * 30, "flac")
    for name in ("u3", "u17"):
        data = bytearray((tmp_path / f"{name}.flac").read_bytes())
        data[len(data) // 2] ^= 1
        (tmp_path / f"{name}.flac").write_bytes(data)
    epochs = []
    for workers, transform in [(0, None), (2, None), (2, lambda chunk, rng: chunk)]:
        chosen = {"num_workers": workers, "transform": transform, "on_error": "replace"}
        factory = ChunkIterFactory(Corpus({"x": table}), 16, **chosen, **SETTINGS)
        batches = list(factory.build_iter(0))
        assert_chunks(batches, audio)
        epochs.append(frozen(batches))
    assert epochs[0] == epochs[1] == epochs[2]


def test_a_recording_longer_than_one_decode_arrives_whole(tmp_path):
    table, audio = write_audio(tmp_path, [2**22 + 12_345, 2**21], "flac")
    chosen = {"chunk_length": 2**19, "tail": "drop", "emit_starts": True}
    assert_chunks(ChunkIterFactory(Corpus({"x": table}), 2, **chosen).build_iter(0), audio)


@needs_core
@pytest.mark.parametrize("memory", [0, "1GiB"])
def test_long_resampled_spans_stay_in_the_core(tmp_path, monkeypatch, memory):
    write(tmp_path, "flac", 3, 60_000), write(tmp_path, "wav", 2, 9000)
    corpus = Corpus({"x": {"path": tmp_path, "sample_rate": 8000}})
    audio = {name: fields["x"] for name, fields in corpus}
    monkeypatch.setattr(resample, "_MOST_OLD_BYTES", 30_000)
    monkeypatch.setattr(resample.Resampled, "decode", None)
    assert_chunks(ChunkIterFactory(corpus, 1, memory=memory, **SETTINGS).build_iter(0), audio)


@pytest.mark.parametrize("suffix", ["flac", "mp3"])
def test_two_iterators_of_one_factory_may_load_the_same_frames(tmp_path, suffix):
    audio = write(tmp_path, suffix, 12)
    factory = ChunkIterFactory(Corpus({"x": tmp_path}), 2, **SETTINGS)
    pairs = list(zip(factory.build_iter(0), factory.build_iter(1), strict=False))
    for batches in zip(*pairs, strict=True):
        assert_chunks(batches, audio, tolerance=1e-6)


def test_frames_that_another_iterator_has_loaded_are_not_written_over(tmp_path):
    audio = write(tmp_path, "flac", 12)
    chosen = SETTINGS | {"num_workers": 0, "num_cache_chunks": 4}
    factory = ChunkIterFactory(Corpus({"x": tmp_path}), 2, **chosen)
    slow = factory.build_iter(0)
    first = next(slow)
    list(factory.build_iter(0))
    for path in tmp_path.iterdir():
        soundfile.write(path, np.zeros(12_000), 16_000)
    assert_chunks([first, *slow], audio)


@needs_core
def test_fetched_bytes_are_decoded_by_the_cores_threads(tmp_path, monkeypatch):
    audio = write(tmp_path / "audio", "flac") | write(tmp_path / "audio", "mp3")
    with serving(tmp_path) as server:
        lines = [f"{path.stem} {server.url}/audio/{path.name}\n" for path in tmp_path.glob("*/*")]
        (tmp_path / "wav.scp").write_text("".join(lines))
        factory = ChunkIterFactory(Corpus({"x": tmp_path / "wav.scp"}), 4, **SETTINGS)
        monkeypatch.setattr(fill.compiled, "execute", None)  # it works in the caller's thread
        monkeypatch.setattr(soundfile.SoundFile, "read", None)
        assert_chunks(factory.build_iter(0), audio, tolerance=1e-6)


def test_loads_start_a_window_early_but_no_third_window_is_held(tmp_path, monkeypatch):
    table, _ = write_audio(tmp_path, [20_000] * 80, "flac")
    alive, make = weakref.WeakSet(), windows.Window.__init__
    monkeypatch.setattr(windows.Window, "__init__", lambda w, *x: alive.add(w) or make(w, *x))
    chosen = {"num_cache_chunks": 200, "chunk_shift_ratio": 0.25, "memory": "1MB"}
    factory = ChunkIterFactory(Corpus({"x": table}), 1, None, 2000, num_workers=1, **chosen)
    held = [len(alive) for _ in factory.build_iter(0)]
    assert max(held) == 2 and np.mean(held) > 1.7
