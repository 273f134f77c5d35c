import multiprocessing
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from seqchunk.errors import ConfigError, DataError
from seqchunk.samplers import BalancedRandomBatchSampler as Sampler

SAMPLES = Path(__file__).parents[1] / "samples"
LABELS = "aabaabaaba"


def epochs(sampler, count):
    return [[index for batch in sampler for index in batch] for _ in range(count)]


def write(folder, rows, name="order", **attributes):
    with h5py.File(folder / "balanced_order_2.h5", "w") as file:
        file[name] = rows
        file.attrs.update(attributes)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "balanced_order_3.h5"),
        ({"oversample": True}, "balanced_order_3.h5"),
        ({"balance": False}, "order_3.h5"),
    ],
)
def test_orders_are_saved_and_replayed(tmp_path, settings, name):
    folder = tmp_path / "new" / "orders"
    expected = epochs(Sampler(LABELS, 4, seed=1, **settings), 4)
    assert epochs(Sampler(LABELS, 4, 3, path=folder, seed=1, **settings), 4) == expected
    assert [file.name for file in folder.iterdir()] == [name]
    with h5py.File(folder / name) as file:
        assert list(file) == ["order"] and file.attrs["version"] == 1
        assert file["order"][:].tolist() == expected[:3]
    before = (folder / name).read_bytes()
    assert epochs(Sampler(LABELS, 4, 3, path=str(folder), seed=2, **settings), 3) == expected[:3]
    assert (folder / name).read_bytes() == before


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Sampler(LABELS, 4, 2, path="~/orders")
    assert (tmp_path / "orders" / "balanced_order_2.h5").is_file()


def test_the_stored_sample_still_replays(tmp_path):
    shutil.copy(SAMPLES / "balanced_order_2.h5", tmp_path)
    replayed = epochs(Sampler(LABELS, 4, 2, path=tmp_path, seed=9), 2)
    assert replayed == [[8, 1, 9, 7, 2, 4, 6, 5, 0, 3], [0, 7, 5, 1, 6, 2, 3, 4, 9, 8]]


@pytest.mark.parametrize("dtype", ["<i8", ">i2", "<f8"])
def test_a_padded_file_from_another_program(tmp_path, dtype):
    write(tmp_path, np.array([[3, 1, -1, 0, 2, -1], [0, 1, 3, 2, -1, -1]], dtype))
    sampler = Sampler("abab", 3, 2, path=tmp_path)
    assert [list(sampler), list(sampler)] == [[[3, 1, 0], [2]], [[0, 1, 3], [2]]]


def test_padding_in_place_of_items_shortens_that_epoch(tmp_path, caplog):
    write(tmp_path, [[3, 1, -1, -1], [0, 1, 3, 2]])
    sampler = Sampler("abab", 2, 2, path=tmp_path)
    assert "leaves out up to 2 of the 4 items" in caplog.text
    assert (len(sampler), list(sampler)) == (1, [[3, 1]])
    assert (len(sampler), list(sampler)) == (2, [[0, 1], [3, 2]])


@pytest.mark.parametrize(
    ("rows", "extra", "message"),
    [
        ([[0, 1, 2]] * 2, {}, "holds 3 of the 4 items"),
        ([[0, 1, 2, 3, 4]] * 2, {}, "holds 4, which is no index"),
        ([[0, 1, 2, 3], [0, 1, 2, -2]], {}, "epoch 1 holds -2"),
        ([[0, 1, 2, 2.5]] * 2, {}, "holds 2.5"),
        ([[0, 1, 2, np.nan]] * 2, {}, "holds nan"),
        ([[0, 1, 2, 2]] * 2, {}, "repeats item 2"),
        ([[-1] * 4] * 2, {}, "only padding"),
        ([[0, 1, 2, 3]], {}, "holds 1 epochs"),
        ([0, 1, 2, 3], {}, "needs a dataset 'order'"),
        ([[0, 1, 2, 3]] * 2, {"name": "other"}, "needs a dataset 'order'"),
        ([[0, 1, 2, 3]] * 2, {"version": 2}, "has version 2"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_and_kept(tmp_path, rows, extra, message):
    write(tmp_path, rows, **extra)
    before = (tmp_path / "balanced_order_2.h5").read_bytes()
    with pytest.raises(ConfigError, match=f"balanced_order_2.h5.*{message}"):
        Sampler("abab", 2, 2, path=tmp_path)
    assert (tmp_path / "balanced_order_2.h5").read_bytes() == before


def test_a_file_saved_for_other_data_or_shares_is_refused(tmp_path):
    Sampler(LABELS, 4, 2, path=tmp_path)
    with pytest.raises(ConfigError, match=r"items was 10 .* now 11"):
        Sampler(LABELS + "a", 4, 2, path=tmp_path)
    with pytest.raises(ConfigError, match="labels was"):
        Sampler(sorted(LABELS), 4, 2, path=tmp_path)
    with pytest.raises(ConfigError, match="3 of one class and 7 of another"):
        Sampler(LABELS, 4, 2, path=tmp_path, oversample=True)


def test_a_changed_or_broken_file_is_named(tmp_path):
    sampler = Sampler("abab", 2, 2, path=tmp_path)
    write(tmp_path, [[0, 1]] * 2)
    with pytest.raises(DataError, match=r"balanced_order_2\.h5 has changed"):
        list(sampler)
    (tmp_path / "balanced_order_2.h5").write_text("no HDF5")
    with pytest.raises(DataError, match=r"cannot read .*balanced_order_2\.h5"):
        Sampler("abab", 2, 2, path=tmp_path)
    with pytest.raises(ConfigError, match="path must be a folder"):
        Sampler("abab", 2, 2, path=tmp_path / "balanced_order_2.h5")


def run_rank(rank, folder, gate, results):
    gate.wait(60)
    results.put(epochs(Sampler(LABELS * 30, 4, path=folder, rank=rank, world_size=3), 1)[0])


def test_ranks_may_save_at_once(tmp_path):
    context = multiprocessing.get_context("fork")
    gate, results = context.Barrier(3), context.Queue()
    ranks = [context.Process(target=run_rank, args=(r, tmp_path, gate, results)) for r in range(3)]
    for rank in ranks:
        rank.start()
    seen = [index for _ in ranks for index in results.get(timeout=60)]
    for rank in ranks:
        rank.join()
    assert sorted(seen) == list(range(300))
    assert [file.name for file in tmp_path.iterdir()] == ["balanced_order_50.h5"]
