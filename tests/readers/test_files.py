"""The readers on real files."""

import h5py
import msgpack
import numpy as np
import pytest
import torch
import zarr
from datadings.reader import MsgpackReader
from datadings.writer import FileWriter
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from seqchunk.readers import Cycler, QuasiShuffler, Range, Repeater, Shuffler

SAMPLES = [{"key": f"id{number}", "data": bytes([number]) * number} for number in range(45)]
ROWS = np.arange(90 * 3, dtype=np.float32).reshape(90, 3)
WRAPPERS = [
    lambda data: Range(data, 3, 40),
    lambda data: Repeater(Shuffler(data), 2),
    lambda data: QuasiShuffler(data, 0.3, 4),
    lambda data: Range(Cycler(QuasiShuffler(Range(data, 2), 8, 4)), 10, 100),
]


@pytest.fixture
def packed(tmp_path):
    with FileWriter(tmp_path / "samples.msgpack", disable=True) as writer:
        for sample in SAMPLES:
            writer.write(sample)
    return tmp_path / "samples.msgpack"


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_options_reach_a_datadings_file(packed, wrap):
    expected = list(wrap(SAMPLES))
    with wrap(MsgpackReader(packed)) as reader:
        assert list(reader) == expected
        reader.seek(7)
        assert list(reader.iter(yield_key=True)) == [(s["key"], s) for s in expected[7:]]
        reader.seek(0)
        raw = [(key, msgpack.unpackb(data)) for key, data in reader.rawiter(yield_key=True)]
        assert raw == [(sample["key"], sample) for sample in expected]


@pytest.mark.parametrize("wrap", [Range, lambda data: Repeater(QuasiShuffler(data, 9, 9), 1)])
def test_copy_and_chunk_size_are_passed_on(packed, wrap):
    with wrap(MsgpackReader(packed)) as reader:
        views = list(reader.iter(raw=True, copy=False, chunk_size=9))
        assert len({id(view.obj) for view in views}) == 5
        assert {type(data) for data in reader.rawiter()} == {bytes}


def test_leaving_the_block_closes_the_file(packed):
    source = MsgpackReader(packed)
    with Cycler(Shuffler(source)) as reader:
        next(iter(reader))
        file = source._infile
    assert file.closed


class Stream(IterableDataset):
    def __init__(self, opened):
        self.opened = opened

    def __iter__(self):
        worker = get_worker_info().id
        with QuasiShuffler(Range(self.opened(), 45 * worker, 45 * worker + 45), 20, 10) as reader:
            yield from reader


@pytest.fixture(params=["hdf5", "zarr"])
def opened(request, tmp_path):
    if request.param == "zarr":
        zarr.open(str(tmp_path / "x"), mode="w", shape=(90, 3), chunks=(10, 3), dtype="f4")[:] = (
            ROWS
        )
        return lambda: zarr.open(str(tmp_path / "x"), mode="r")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=ROWS, chunks=(10, 3), compression="gzip")
    return lambda: h5py.File(tmp_path / "x.h5")["x"]


def test_workers_share_a_compressed_store(opened):
    rows = torch.cat(list(DataLoader(Stream(opened), 8, num_workers=2))).tolist()
    assert rows != sorted(rows) == ROWS.tolist()


def test_a_store_reads_like_an_array(opened):
    for wrap in WRAPPERS:
        np.testing.assert_array_equal(list(wrap(opened())), list(wrap(ROWS)))
