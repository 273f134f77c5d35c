"""MPEG audio in the core, against its twin in Python and against libsndfile's full decode."""

import io
import itertools
import os
import pickle
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import seqchunk
from seqchunk.core import decodes, fill
from seqchunk.core.extents import DECLINED, DONE, NONE
from seqchunk.corpus import sequences_of
from seqchunk.errors import Unreadable
from seqchunk.sources.audio import mpeg
from seqchunk.sources.audio.in_core import table_for
from seqchunk.sources.audio.sound import MP3, Sound
from seqchunk.storage.blob import Bytes
from tests.helpers import chunks

pytestmark = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")
LAME = "lame --quiet -q 9"
TWOLAME = "ffmpeg -v error -i in.wav -f mp2"
ENCODERS = {
    "constant": f"{LAME} -b 128 in.wav -",
    "variable": f"{LAME} -V2 in.wav out; cat out",
    "tagged mono": f"{LAME} -m m -b 64 --resample 48 --tt title --id3v1-only in.wav out; cat out",
    "lean": f"{LAME} -b 32 --resample 48 in.wav -",
    "MPEG-2": f"{LAME} -V7 -m m --resample 16 in.wav out; cat out",
    "a byte a packet": f"{LAME} -p -b 8 --resample 24 -m s in.wav -",
    "MPEG-2.5": f"{LAME} -p --abr 16 --resample 8 in.wav out; cat out",
    "layer 2": f"{TWOLAME} -",
}
NAMES = [*ENCODERS, "cut", "layer 1", "stereo layer 1"]


def layer_1(rng, packets, channels):
    """No encoder writes it. Eight bands at 44.1 kHz get 4 bits each, which are random."""
    data = b""
    # libsndfile's full decode would stop early if the first packet were a padded one.
    for padding in [0, *rng.integers(2, size=packets - 1).tolist()]:
        head = bytes([0xFF, 0xFF, 0x40 | padding << 1, 0xC0 if channels == 1 else 0])
        scales = int("".join(f"{scale:06b}" for scale in rng.integers(9, 40, 8)), 2)
        bits_of_bands = (4 * b"\x33").ljust(16 * channels, b"\0")
        packet = head + bits_of_bands + scales.to_bytes(6, "big") + rng.bytes(48)
        data += packet.ljust(136 + 4 * padding, b"\0")
    return data


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mp3")
    rng = np.random.default_rng(0)
    loudness = np.repeat(rng.random(60) ** 6 * (rng.random(60) > 0.2), 2000)[:, None]
    soundfile.write(folder / "in.wav", rng.uniform(-0.5, 0.5, (120000, 2)) * loudness, 44100)
    files = {
        name: subprocess.check_output(command, shell=True, cwd=folder)
        for name, command in ENCODERS.items()
    }
    lean = files["lean"]
    files["cut"] = lean[mpeg.packet_bounds(lean, 0, mpeg.coding_of(lean), 20)[-1] :]
    files["layer 1"] = layer_1(rng, 200, 1)
    files["stereo layer 1"] = layer_1(rng, 200, 2)
    return files


class Recording:
    def __init__(self, data):
        self.blob = Bytes(data, "a.mp3", identity=abs(hash(data)))
        self.header = MP3.probe(self.blob, fast=False)
        self.memory = np.frombuffer(data, np.uint8)

    def random_spans(self, rng, number):
        frames = self.header.frames
        for start in [0, frames - 1, *rng.integers(frames, size=number - 2).tolist()]:
            yield start, min(int(rng.integers(1, 4000)), frames - start)

    def by_the_twin(self, start, count):
        out = self.header.layout.empty(count)
        MP3.read_span(self.blob, self.header, start, out)
        return out

    def by_the_core(self, start, count, with_points=False, changed_columns=None):
        """Returns the samples, or None if the core does not take the span."""
        table = table_for(self.blob, self.header, start, count)
        MP3.plan_decodes(table, table.spans)
        if with_points:
            MP3.seek_points(self.blob, self.header).plan(table, table.spans)
        if table.columns[decodes.CODEC, 0] == NONE:
            return None
        for column, value in (changed_columns or {}).items():
            table.columns[column] = value
        table = decodes.Decodes(
            table.columns, table.spans, table.layouts, memories=[self.memory], memory_starts=[0]
        )
        out = self.header.layout.empty(count)
        fill.Executable(table).execute(0, 1, out)
        assert table.status[0] in (DONE, DECLINED)
        return out if table.status[0] == DONE else None


def full_decode(data, frames):
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        return file.read(frames, dtype="float32")


@pytest.mark.parametrize("name", NAMES)
def test_spans_are_the_twins_and_slices_of_the_full_decode(encoded, capfd, name):
    recording = Recording(encoded[name])
    whole = recording.by_the_core(0, recording.header.frames)
    assert whole.any() and capfd.readouterr().err == ""
    assert np.array_equal(whole, full_decode(encoded[name], len(whole)))
    capfd.readouterr()
    spans = list(recording.random_spans(np.random.default_rng(0), 30))
    served = 0
    for start, count in spans:
        expected = recording.by_the_twin(start, count).tobytes()
        assert expected == whole[start : start + count].tobytes()
        assert recording.by_the_core(start, count).tobytes() == expected
        with_points = recording.by_the_core(start, count, with_points=True)
        assert with_points is None or with_points.tobytes() == expected
        served += with_points is not None
    # At a variable bit rate, the points of what is no local file may leave too short a run-up.
    assert served >= len(spans) * (0.7 if name in ("variable", "MPEG-2", "MPEG-2.5") else 1)
    assert capfd.readouterr().err == ""


def harmed(rng, data):
    """Changes some side information, and perhaps breaks the chain of packets too."""
    bounds = mpeg.packet_bounds(data, 0, mpeg.coding_of(data), len(data))
    data = bytearray(data)
    for start in rng.choice(bounds[:-1], rng.integers(1, 12)).tolist():
        data[start + rng.choice([4, 6, *rng.integers(4, [24, 24])])] = rng.integers(256)
    if rng.random() < 0.5:
        position = int(rng.choice(bounds) + rng.integers(6))
        size = int(rng.integers(1, 600))
        removed, added = [(1, 1), (size, size), (size, 0), (0, size)][rng.integers(4)]
        data[position : position + removed] = rng.bytes(added)
    return bytes(data)


@pytest.mark.parametrize("rounds", [8, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_damage_gives_the_twins_samples_or_is_declined(encoded, name, rounds):
    rng = np.random.default_rng(rounds)
    taken = 0
    for _ in range(rounds):
        try:
            recording = Recording(harmed(rng, encoded[name]))
        except Unreadable:
            continue
        frames = recording.header.frames
        for start, count in [(frames // 3, frames // 3), *recording.random_spans(rng, 3)]:
            samples = recording.by_the_core(start, count, with_points=rng.random() < 0.5)
            if samples is not None:
                assert samples.tobytes() == recording.by_the_twin(start, count).tobytes()
                taken += 1
    assert taken


def test_tags_at_the_end_are_taken_and_those_in_the_middle_declined(encoded):
    data = encoded["constant"]
    tag = b"TAG" + bytes(125)
    expected = Recording(data).by_the_twin(100000, 2000)
    for tail in (tag, data[:300], b"\xff" * 999):
        assert np.array_equal(Recording(data + tail).by_the_core(100000, 2000), expected)
    joined = Recording(data + tag + data)
    assert joined.by_the_core(100000, 2000) is None
    assert joined.by_the_core(100000, 50000, with_points=True) is None
    after = joined.by_the_core(200000, 2000, with_points=True)
    assert np.array_equal(after, joined.by_the_twin(200000, 2000))


def test_a_row_that_does_not_fit_its_file_is_declined(encoded):
    recording = Recording(encoded["constant"])
    wrong = {
        decodes.RATE: [48000],
        decodes.FROM_BYTE: [-1, 1, 2**62],
        decodes.TO_BYTE: [-1, 0, 20000, 2**62],
        decodes.MARK: [-1, 0, 2**63 - 1],
    }
    for column, values in wrong.items():
        for value in values:
            assert recording.by_the_core(80000, 9, True, {column: value}) is None


@pytest.mark.parametrize("name", NAMES)
def test_the_core_finds_the_packets_that_python_does(encoded, name):
    data = encoded[name][:-200]
    coding = mpeg.coding_of(data)
    expected = mpeg.packet_bounds(data, 0, coding, len(data))
    assert mpeg.all_packet_bounds(data, coding).tolist() == expected


def test_the_core_knows_the_size_of_every_packet():
    data = np.zeros(3000, np.uint8)
    ends = np.zeros(1, np.int64)
    for second_and_third in range(0xC000, 0x10000):
        for mode in (0x40, 0xC0):
            head = b"\xff" + second_and_third.to_bytes(2, "big") + bytes([mode])
            data[:4] = list(head)
            coding = mpeg.coding_of(head)
            try:
                fill.compiled.find_mpeg_ends(head, data, ends)
            except ValueError:
                assert not coding
            else:
                assert ends[0] == coding.sizes[head]


def test_a_resource_fork_in_the_working_directory_is_not_seen(encoded, tmp_path, monkeypatch):
    recording = Recording(encoded["constant"])
    expected = recording.by_the_twin(9000, 500)
    (tmp_path / ".AppleDouble").mkdir()
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(recording.by_the_twin(9000, 500), expected)
    assert np.array_equal(recording.by_the_core(9000, 500), expected)


def test_threads_open_decoders_at_once(encoded):
    recordings = [Recording(encoded[name]) for name in NAMES]
    expected = [recording.by_the_twin(9000, 500).tobytes() for recording in recordings]
    with ThreadPoolExecutor(8) as threads:
        spans = threads.map(lambda one: one.by_the_core(9000, 500).tobytes(), 20 * recordings)
        assert list(spans) == 20 * expected


@pytest.fixture
def long_files(encoded, tmp_path, monkeypatch):
    """Two of over 512 KiB, at a variable and a constant bit rate, and a small one."""
    monkeypatch.setattr("seqchunk.storage.blob.FRESH_NS", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    variable = encoded["variable"]
    audio = variable[mpeg.read_start(Bytes(variable, "a")).audio_start :]
    files = [audio * 14, encoded["constant"] * 13, variable]
    folder = tmp_path / "audio"
    folder.mkdir()
    for number, data in enumerate(files):
        (folder / f"{number}.mp3").write_bytes(b"ID3\3\0\0\0\0\0\5hello" + data)
    return folder, list(map(Recording, files))


def source_of(path, **keys):
    return sequences_of(seqchunk.Corpus({"x": {"path": path, **keys}})).streams["x"].source


def assert_planned(source, recordings, planned_items):
    """Plans spans of all items at once. Those of `planned_items` must be decoded by the core."""
    rng = np.random.default_rng(0)
    items = rng.integers(len(recordings), size=60)
    starts = rng.integers(source.lengths[items] - 500)
    [table] = source.decodes(items, starts, np.full(len(items), 500))
    table = table.take(table.columns[decodes.CODEC] != decodes.PLAN_AGAIN)
    assert table.spans.tolist() == np.flatnonzero(np.isin(items, planned_items)).tolist()
    out = np.empty((len(table), 500, 2), np.float32)
    table.columns[decodes.PLACE] = np.arange(len(table)) * out[0].nbytes
    assert fill.Executable(table).execute(0, len(table), out) == 0
    for samples, item, start in zip(out, items[table.spans], starts[table.spans], strict=True):
        assert np.array_equal(samples, recordings[item].by_the_twin(int(start), 500))


@pytest.mark.parametrize("in_a_tar", [False, True])
def test_a_long_file_is_planned_once_it_has_been_read(long_files, monkeypatch, in_a_tar):
    folder, recordings = long_files
    source = source_of(folder)
    if in_a_tar:
        subprocess.run("tar cf ../a.tar 0.mp3 1.mp3 2.mp3", shell=True, cwd=folder, check=True)
        source = source_of(folder.with_name("a.tar"), field="mp3")
    assert_planned(source, recordings, [2])
    out = np.empty((500, 2), np.float32)
    for item, planned_items in ((1, [1, 2]), (0, [0, 1, 2])):
        with monkeypatch.context() as patched:
            patched.setattr(MP3, "read_span", None)
            source.decode(item, 900000, out)
        assert np.array_equal(out, recordings[item].by_the_twin(900000, 500))
        assert_planned(source, recordings, planned_items)
    assert_planned(pickle.loads(pickle.dumps(source)), recordings, [2])


@pytest.mark.parametrize(("workers", "stalled"), [(0, None), (2, None), (2, 0), (2, 1)])
def test_a_first_window_plans_again_once_its_files_have_points(
    long_files, monkeypatch, workers, stalled
):
    """That holds even if one thread stalls in the read that would make a file's points."""
    folder, recordings = long_files
    one_by_one = []
    numbers = itertools.count()
    decode = Sound.decode

    def counted(*arguments):
        one_by_one.append(1)
        if next(numbers) == stalled:
            time.sleep(0.3)
        decode(*arguments)

    monkeypatch.setattr(Sound, "decode", counted)
    monkeypatch.setattr("seqchunk.engine.loads.FIRST_BYTES_NOT_PUT_OFF", 2**17)
    chosen = {"crops": 30, "shuffle": True, "emit_starts": True, "num_workers": workers}
    factory = seqchunk.ChunkIterFactory(seqchunk.Corpus({"x": folder}), 4, None, 2000, **chosen)
    crops = list(chunks(factory.build_iter(0)))
    assert len(crops) == 88 and len(one_by_one) < 20
    for name, crop in crops:
        expected = recordings[int(name)].by_the_twin(int(crop["chunk_starts"]), 2000)
        assert np.array_equal(crop["x"], expected)


def test_points_do_not_outlive_their_stream(long_files):
    """A copy that keeps the time may put other audio under the same path, size and time."""
    folder, recordings = long_files
    path = folder / "0.mp3"
    out = np.empty((500, 2), np.float32)
    source_of(folder).decode(0, 900000, out)
    info = path.stat()
    data = recordings[0].blob.read(0, info.st_size)
    middle = mpeg.packet_bounds(data, 0, mpeg.coding_of(data), 50)[-1]
    data = data[middle:] + data[:middle]
    path.write_bytes(path.read_bytes()[: -len(data)] + data)
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))
    source_of(folder).decode(0, 900000, out)
    assert np.array_equal(out, Recording(data).by_the_twin(900000, 500))
