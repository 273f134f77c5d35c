"""The samplers under a DataLoader with workers, on compressed stores."""

import h5py
import numpy as np
import pytest
import torch
import zarr
from torch.utils.data import DataLoader, Dataset

from seqchunk.samplers import BalancedRandomBatchSampler, ChunkDataset, SequenceInChunkSampler

ROWS = np.arange(50 * 3, dtype=np.float32).reshape(50, 3)


@pytest.fixture(params=["hdf5", "zarr"])
def opened(request, tmp_path):
    if request.param == "zarr":
        zarr.open(str(tmp_path / "x"), mode="w", shape=(50, 3), chunks=(20, 3), dtype="f4")[:] = (
            ROWS
        )
        return lambda: zarr.open(str(tmp_path / "x"), mode="r")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=ROWS, chunks=(20, 3), compression="gzip")
    return lambda: h5py.File(tmp_path / "x.h5")["x"]


class Rows(Dataset):
    def __init__(self, opened):
        self.opened = opened

    def __getitem__(self, index):
        return self.opened()[index]


class Parts(ChunkDataset):
    def __init__(self, opened):
        super().__init__([20, 20, 10])
        self.opened = opened

    def get_data_from_chunk(self, chunk_idx, indices_in_chunk):
        return self.opened()[[20 * chunk_idx + row for row in indices_in_chunk], :]


def test_runs(opened):
    sampler = SequenceInChunkSampler(opened(), 4, 20)
    loader = DataLoader(Rows(opened), 8, sampler=sampler, num_workers=2)
    expected = SequenceInChunkSampler(ROWS, 4, 20)
    for _ in range(2):
        np.testing.assert_array_equal(torch.cat(list(loader)), ROWS[list(expected)])


@pytest.mark.parametrize("batch_size", [1, None])
def test_chunk_dataset(opened, batch_size):
    data = Parts(opened)
    collate = data.collate_fn if batch_size else None
    sampler = data.get_sampler(6)
    loader = DataLoader(data, batch_size, sampler=sampler, collate_fn=collate, num_workers=2)
    assert len(loader) == 10
    for batch, (chunk, rows) in zip(loader, data.get_sampler(6), strict=True):
        assert torch.equal(batch, torch.from_numpy(ROWS[20 * chunk :][rows]))


def test_balanced(opened):
    sampler = BalancedRandomBatchSampler(ROWS[:, 0] < 30, 10)
    batches = list(DataLoader(Rows(opened), batch_sampler=sampler, num_workers=2))
    assert [int((batch[:, 0] < 30).sum()) for batch in batches] == [2] * 5
    assert sorted(torch.cat(batches).tolist()) == ROWS.tolist()
