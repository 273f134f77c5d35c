"""The compiled core against its numpy twin, and the twin against libsndfile and a plain loop.

Nothing here imports torch, so that it runs quickly under the sanitizers too.
"""

import errno
import io
import multiprocessing
import os
import resource
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from seqchunk.core import extents as columns
from seqchunk.core import fill, twin
from seqchunk.core.extents import CHANGED, DONE, OUT_OF_BOUNDS, Extents, FileTable, new_columns
from seqchunk.core.layout import RAW_CODINGS, Layout

needs_core = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")
TYPES = ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
CODINGS = [order + name for order in "<>" for name in (*RAW_CODINGS, *TYPES)]
UNTOUCHED = 0xA5


def file_table(*paths):
    found = [os.stat(path) for path in paths]
    return FileTable.of(paths, [x.st_size for x in found], [x.st_mtime_ns for x in found])


def random_layout(rng, coding):
    channels = int(rng.choice([1, 2, 2, 3, 7, 8, 9, 21, 128, 129, 300]))
    shape = [(), (channels,), (channels,), (2, channels)][rng.integers(4)]
    picks = rng.integers(channels if shape else 1, size=rng.integers(1, 4)).tolist()
    channel = [None, "mean", picks[0], tuple(picks)][rng.integers(4)]
    return Layout(coding, shape, channel=channel)


def random_frames(rng, layout, count):
    """Any bytes, but no NaN, whose payload no sum promises to keep."""
    dtype, values = layout.stored_dtype, count * layout.stored_bytes // layout.stored_dtype.itemsize
    if dtype.kind not in "bfc":
        return rng.bytes(count * layout.stored_bytes)
    numbers = rng.standard_normal(values) * rng.choice([0, 1e-3, 1, 100], values)
    return (numbers * (1 + 2j if dtype.kind == "c" else 1)).astype(dtype).tobytes()


def random_table(rng, coding, path):
    layout = random_layout(rng, coding)
    frames = int(rng.choice([5, 40, 150_000 // layout.stored_bytes + 1]))
    header = int(rng.integers(9))
    path.write_bytes(data := bytes(header) + random_frames(rng, layout, frames))
    start = rng.integers(frames, size=12)
    count = rng.integers(frames - start + 1)
    before = rng.choice([0, 0, 1, 5], 12)
    width = before + count + rng.choice([0, 0, 1, 77], 12)
    ends = np.cumsum(width * layout.frame_bytes)
    table = new_columns(
        12,
        file=rng.integers(-1, 1, 12),
        memory=0,
        offset=header + start * layout.stored_bytes,
        frames=count,
        place=ends - width * layout.frame_bytes,
        width=width,
        before=before,
        repeats=rng.integers(2, size=12),
    )
    memory, pad = np.frombuffer(data, np.uint8), [0, 1, "edge"][rng.integers(3)]
    return Extents(table, [layout], file_table(path), [memory], pad), int(ends[-1])


def by_the_twin(extents, size):
    extents, out = replace(extents), np.full(size, UNTOUCHED, np.uint8)
    assert twin.execute(extents, 0, len(extents.status), out) == np.count_nonzero(extents.status)
    return extents.status.tolist(), out.tobytes()


def by_the_core(extents, size, threads=None):
    table, out = fill.Executable(replace(extents)), np.full(size, UNTOUCHED, np.uint8)
    if threads is None or table.compiled is None:
        failed = table.execute(0, len(extents.status), out)
    else:
        (pool := fill.CoreThreads()).grow(threads)
        job = pool.start([(table, 0, 0, out), (table, 0, len(extents.status), out)])
        while not job.wait(1):
            pass
        failed = job.failed
        pool.close()
    assert failed == np.count_nonzero(table.table.status)
    return table.table.status.tolist(), out.tobytes()


@needs_core
@pytest.mark.parametrize("coding", CODINGS)
def test_both_cores_give_the_same_bits(coding, tmp_path):
    rng = np.random.default_rng(CODINGS.index(coding))
    for threads in [None, 0, 3] * 5:
        extents, size = random_table(rng, coding, tmp_path / "frames")
        want, (layout,) = by_the_twin(extents, size), extents.layouts
        assert want[0] == [DONE] * 12
        assert by_the_core(extents, size, threads) == want, layout
        left_to_the_twin = layout.channel == "mean" and layout.dtype != np.float32
        assert (fill.Executable(extents).compiled is None) == left_to_the_twin


@needs_core
@pytest.mark.parametrize("seed", range(10))
def test_both_cores_refuse_the_same_extents_and_write_nothing_for_them(seed, tmp_path):
    rng, refused = np.random.default_rng(seed), 0
    wild = [-(2**63), -2, -1, 10**6 + 1, 2**31, 2**61, 2**62, 2**63 - 1]
    for _ in range(20):
        extents, size = random_table(rng, str(rng.choice(CODINGS)), tmp_path / "frames")
        for number in range(12):
            column = rng.integers(len(columns.COLUMNS))
            extents.columns[column, number] = rng.choice(wild) if number % 2 else 2**40
        want = by_the_twin(extents, size)
        assert by_the_core(extents, size) == want
        refused += want[0].count(OUT_OF_BOUNDS)
    assert refused > 120


@needs_core
@pytest.mark.parametrize("column", [columns.OFFSET, columns.PLACE, columns.WIDTH, columns.BEFORE])
@pytest.mark.parametrize("file", [-1, 0])
def test_one_byte_or_frame_past_a_buffer_is_refused(column, file, tmp_path):
    (path := tmp_path / "frames").write_bytes(bytes(100))
    table = new_columns(1, file=file, memory=0, offset=0, frames=100)
    extents = Extents(table, [Layout("|u1")], file_table(path), [np.zeros(100, np.uint8)])
    assert by_the_core(extents, 100) == ([DONE], bytes(100))
    table[column] += 1
    assert by_the_core(extents, 100) == ([OUT_OF_BOUNDS], bytes([UNTOUCHED]) * 100)


@needs_core
def test_the_module_checks_its_arguments():
    extents = Extents(new_columns(2, offset=0, frames=0), [Layout("<i2")])
    table, files = fill.Executable(extents), extents.files
    for first, stop, out in [(0, 3, np.zeros(9)), (-1, 1, np.zeros(9)), (0, 1, np.zeros(9)[::2])]:
        with pytest.raises(ValueError):
            table.execute(first, stop, out)
    with pytest.raises(BufferError):
        table.execute(0, 1, b"read only")
    arrays = [extents.columns, extents.status, files.paths, files.edges, files.sizes, files.times]
    for number in (0, 1, 3, 4, 5):
        longer = [*arrays[:number], np.zeros(99, np.int64), *arrays[number + 1 :]]
        with pytest.raises(ValueError, match="differ in length"):
            fill.compiled.new_table(*longer, (), ())
    sound = fill._for_the_core(Layout("<PCM_16", (2,), channel=1), 0)
    wrongs = [(0, 99), (1, 4), (2, 2), (3, 3), (6, 0), (7, 1), (7, 10**6), (8, b""), (9, True)]
    for field, value in [*wrongs, (5, bytes(2000)), (10, bytes(17))]:
        with pytest.raises(ValueError, match="a layout"):
            fill.compiled.new_table(*arrays, ((*sound[:field], value, *sound[field + 1 :]),), ())


@pytest.mark.parametrize("coding", CODINGS[: len(RAW_CODINGS)] + [f">{x}" for x in RAW_CODINGS])
def test_audio_has_the_values_that_libsndfile_gives(coding):
    layout = Layout(coding, (2,))
    data = random_frames(np.random.default_rng(0), layout, 3000)
    options = {"subtype": coding[1:], "endian": "BIG" if coding[0] == ">" else "LITTLE"}
    want, _ = soundfile.read(
        io.BytesIO(data), dtype="float32", samplerate=8000, channels=2, format="RAW", **options
    )
    table = new_columns(1, memory=0, offset=0, frames=3000)
    extents = Extents(table, [layout], memories=[np.frombuffer(data, np.uint8)])
    assert by_the_twin(extents, want.nbytes) == ([DONE], want.tobytes())


@pytest.mark.parametrize("execute", [by_the_twin, by_the_core])
def test_rows_are_padded_or_repeated(execute):
    table = new_columns(
        3, memory=0, offset=2, frames=[2, 2, 0], place=[0, 10, 20], width=5, repeats=[0, 1, 1]
    )
    extents = Extents(table, [Layout(">i2")], memories=[np.arange(9, dtype=">i2")], pad_value=-7)
    rows = np.frombuffer(execute(extents, 30)[1], np.int16).reshape(3, 5)
    assert rows.tolist() == [[1, 2, -7, -7, -7], [1, 2, 1, 2, 1], [-7] * 5]
    table[columns.BEFORE] = 2
    rows = np.frombuffer(execute(replace(extents, pad_value="edge"), 30)[1], np.int16).reshape(3, 5)
    assert rows.tolist() == [[1, 1, 1, 2, 2], [1, 1, 1, 2, 1], [0] * 5]


@pytest.mark.parametrize("execute", [by_the_twin, by_the_core])
@pytest.mark.parametrize("frames", [0, 50_000])
@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda path: os.truncate(path, 10), CHANGED),
        (lambda path: os.utime(path, (5, 5)), CHANGED),
        (os.remove, errno.ENOENT),
    ],
)
def test_a_file_that_changes_gives_a_status(execute, frames, change, status, tmp_path):
    (path := tmp_path / "frames").write_bytes(bytes(100_000))
    table = new_columns(1, file=0, offset=0, frames=frames)
    extents = Extents(table, [Layout("<PCM_16")], file_table(path))
    change(path)
    assert execute(extents, 200_000)[0] == [status]


def many_files(folder, count):
    paths = [folder / str(number) for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(np.full(1, number, "<i4").tobytes())
    each = np.arange(count)
    table = new_columns(count, file=each, offset=0, frames=1, place=4 * each)
    return fill.Executable(Extents(table, [Layout("<i4")], file_table(*paths)))


def read_all(pool, table):
    out = np.full(len(table.table.status), -1, np.int32)
    job = pool.start([(table, 0, len(out), out)])
    while not job.wait(1):
        pass
    return out.tolist()


def open_files():
    return len(os.listdir("/dev/fd"))


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    yield 256
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@needs_core
def test_all_pools_share_one_budget_and_give_it_up_when_none_is_left(tmp_path, few_descriptors):
    table, before = many_files(tmp_path, 300), open_files()
    pools = [fill.CoreThreads() for _ in range(10)]
    assert all(read_all(pool, table) == list(range(300)) for pool in pools)
    assert open_files() - before == few_descriptors // 8
    for needs_one in (lambda: read_all(pools[0], table), lambda: [fill.open_file(__file__)]):
        read_all(pools[1], table)
        taken = []
        try:
            with pytest.raises(OSError, match="Too many"):
                while True:
                    taken.append(os.open(os.devnull, os.O_RDONLY))
            result = needs_one()
            taken += result if len(result) == 1 else []
            assert len(result) == 1 or result == list(range(300))
        finally:
            for descriptor in taken:
                os.close(descriptor)
    for pool in pools:
        pool.close()
    assert open_files() == before


@needs_core
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_jobs_may_be_dropped_and_the_process_forked_while_threads_work(tmp_path):
    table, pool = many_files(tmp_path, 200), fill.CoreThreads()
    pool.grow(4)

    def in_the_child():
        with pytest.raises(ValueError, match="parent"):
            jobs[0].wait(1)
        jobs.clear()
        pool.close()
        assert read_all(fill.CoreThreads(), table) == list(range(200))

    for _ in range(5):
        jobs = [pool.start([(table, 0, 200, np.empty(2**16, np.int32))] * 5) for _ in range(20)]
        child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
        child.start()
        del jobs[::2]
        child.join(30)
        assert child.exitcode == 0
    pool.close()
    assert read_all(pool, table) == list(range(200))  # whoever waits does the work
    pool.close()
