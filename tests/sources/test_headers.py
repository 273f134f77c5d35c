"""The columns in which the headers of many files are held."""

import threading
import time

import numpy as np

from seqchunk.sources.formats.npy import Npy
from seqchunk.sources.headers import Headers, read_headers
from seqchunk.sources.scan import LOCAL_THREADS, for_each_header


def test_blocks_of_headers_end_to_end_are_the_headers_of_all_files(tmp_path):
    dtypes = ["i2", "f4", None, None, "f8", "f4", None, "i2"]
    paths = [str(tmp_path / f"{number}.npy") for number in range(len(dtypes))]
    for number, dtype in enumerate(dtypes):
        if dtype:
            np.save(paths[number], np.zeros(10 + number, dtype))

    whole = read_headers(Npy(0), paths, "all")
    joined = Headers.concat([read_headers(Npy(0), paths[n : n + 2], str(n)) for n in (0, 2, 4, 6)])

    assert whole.frames.tolist() == joined.frames.tolist() == [10, 11, 0, 0, 14, 15, 0, 17]
    assert whole.rows.tolist() == joined.rows.tolist()
    assert list(whole.broken) == list(joined.broken) == [2, 3, 6]
    assert joined.get(2) is None
    for number in (0, 1, 4, 5, 7):
        header, version = joined.get(number)
        assert header.layout.dtype == dtypes[number]
        assert version.size == (tmp_path / f"{number}.npy").stat().st_size


def test_once_the_storage_is_slow_many_files_are_in_flight():
    all_threads = threading.Barrier(LOCAL_THREADS, timeout=30)
    waited = set()
    done = []

    def work(row):
        if row == 0:
            time.sleep(0.05)
        elif threading.get_ident() not in waited:
            waited.add(threading.get_ident())
            all_threads.wait()
        done.append(row)

    for_each_header(work, range(100), "", is_remote=False)
    assert sorted(done) == list(range(100))
