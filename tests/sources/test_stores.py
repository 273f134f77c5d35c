"""HDF5 files and zarr stores. These tests run under zarr 2 as well as zarr 3."""

import base64
import json
import os
import pickle
import shutil
import time

import h5py
import numpy as np
import pytest
import zarr

import seqchunk
from seqchunk.storage.blob import FRESH_NS
from tests.comparing import assert_chunks, factory, refusal

X = np.random.default_rng(0).normal(size=(301, 13)).astype(np.float32)


def store(path, arrays):
    if path.suffix == ".zarr":
        group = zarr.open_group(path, mode="w")
        for name, array in arrays.items():
            chunks = (100, *array.shape[1:])
            group.zeros(name=name, shape=array.shape, dtype=array.dtype, chunks=chunks)[:] = array
    else:
        with h5py.File(path.with_suffix(".new"), "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, compression="gzip")
        path.with_suffix(".new").replace(path)
    return path


@pytest.mark.parametrize("name", ["my data.h5", "A.HDF5", "my data.zarr"])
def test_stores(tmp_path, name):
    arrays = {"a": X[:150].astype(">f4"), "g/b": np.arange(301), "g/é": np.ones(99, "?")}
    path = store(tmp_path / name, arrays)
    assert_chunks(pickle.loads(pickle.dumps(seqchunk.Corpus({"x": path}))), arrays, 90)
    assert seqchunk.Corpus({"x": f"{path}:g"}).ids == ["b", "é"]
    assert "cannot open" in refusal({"x": f"{path}:h"})
    assert "cannot open" in refusal({"x": tmp_path / f"no {name}"})
    assert not (tmp_path / f"no {name}").exists()


@pytest.mark.parametrize("memory", ["1GiB", 0])
@pytest.mark.parametrize("change", ["a.h5 written", "a.zarr written", "a.zarr emptied"])
def test_a_store_that_changes_while_training(tmp_path, memory, change):
    path = store(tmp_path / change.split()[0], {"a": X})
    made = factory({"x": path}, memory=memory)
    list(made.build_iter(1))
    if "written" in change:
        store(path, {"a": X + 1})
    else:
        for chunks in (path / "a").glob("[c0-9]*"):
            shutil.rmtree(chunks) if chunks.is_dir() else chunks.unlink()
    with pytest.raises(seqchunk.DataError, match=r"id 'a', stream 'x'.*changed"):
        list(made.build_iter(2))


ZARR_LAYOUTS = [{}, {"dimension_separator": "/"}]
if not zarr.__version__.startswith("2."):
    ZARR_LAYOUTS = [
        {},
        {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"chunk_key_encoding": {"name": "default", "separator": "."}},
        {"shards": (2, 200)},
    ]


@pytest.mark.parametrize("options", ZARR_LAYOUTS)
@pytest.mark.parametrize("change", ["in place", "lost", "permissions"])
def test_a_change_to_the_last_chunk_of_a_zarr_array(tmp_path, options, change):
    create = getattr(zarr, "create_array", zarr.create)
    folder = tmp_path / "s.zarr" / "a"
    create(store=str(folder), shape=(4, 301), chunks=(2, 100), dtype="f4", **options)[:] = X.T[:4]
    corpus = seqchunk.Corpus({"x": {"path": folder.parent, "time_axis": 1}})
    held = factory(corpus, 301)
    list(held.build_iter(1))
    last = max(path for path in folder.rglob("*[0-9]") if path.is_file())
    if change == "permissions":
        last.chmod(0o400)
        assert np.array_equal(corpus["a"][1]["x"], X[:, :4])
        return
    last.unlink() if change == "lost" else last.write_bytes(last.read_bytes())
    with pytest.raises(seqchunk.DataError, match="changed"):
        corpus["a"]
    with pytest.raises(seqchunk.DataError, match="changed"):
        list(held.build_iter(2))


@pytest.mark.parametrize("most_paths", [2, 100])
def test_a_file_server_whose_clock_is_ahead(tmp_path, monkeypatch, most_paths):
    path = store(tmp_path / "a.zarr", {"a": X})
    now = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: now() - 600 * 10**9)
    monkeypatch.setattr("seqchunk.sources.arrays._PATHS_AT_OPENING", most_paths)
    monkeypatch.setattr("seqchunk.sources.arrays._FEWEST_PATHS_OF_AN_ARRAY", most_paths)
    corpus = seqchunk.Corpus({"x": path})
    assert np.array_equal(corpus["a"][1]["x"], X)
    zarr.open(str(path / "a"))[:] = X + 1
    assert "changed" in refusal(corpus)


def test_what_was_found_in_a_zarr_array_is_not_remembered_past_a_change(tmp_path):
    path = store(tmp_path / "a.zarr", {"a": X})
    for chunk_count in 5, 4:
        time.sleep(2 * FRESH_NS / 1e9)
        corpus = seqchunk.Corpus({"x": path}, skip="nan")
        assert len(list(factory(corpus, batch_size=1, tail="drop").build_iter(1))) == chunk_count
        zarr.open(str(path / "a"))[250] = np.nan


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_a_pattern_inside_a_store(tmp_path, name):
    arrays = {"d/demo_1/act": X, "d/demo_0/act": X[:200], "d/demo_0/obs/act2": X, "mask/train": X}
    path = store(tmp_path / name, arrays)
    assert_chunks({"x": f"{path}:d/{{id}}/act"}, {"demo_0": X[:200], "demo_1": X})
    assert seqchunk.Corpus({"x": f"{path}:/d/demo_{{id}}/act"}).ids == ["0", "1"]
    assert "demo_0/act" in refusal({"x": f"{path}:d/{{id}}/actions"})


@pytest.mark.parametrize("name", ["a.h5", "a.zarr"])
def test_paths_that_name_no_group(tmp_path, name):
    path = store(tmp_path / name, {"x": X})
    assert "is one array" in refusal({"x": f"{path}:x"})
    if name == "a.zarr":
        assert "is one array" in refusal({"x": (path / "x").rename(tmp_path / "x.zarr")})


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_stale_consolidated_metadata(tmp_path):
    path = store(tmp_path / "a.zarr", {"a": X[:100], "gone": X})
    zarr.consolidate_metadata(str(path))
    other = store(tmp_path / "b.zarr", {"a": X, "new": X})
    for name in ("a", "gone"):
        shutil.rmtree(path / name)
    for name in ("a", "new"):
        (other / name).rename(path / name)
    assert_chunks({"x": path}, {"a": X, "new": X})


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("where", ["compressor", "filters", "fill_value", "beside format 3"])
def test_zarr_never_unpickles(tmp_path, where):
    pickled, folder = pickle.dumps(MakesAFolder(tmp_path / "ran")), tmp_path / "s.zarr" / "a"
    metadata = {"zarr_format": 2, "shape": [200], "chunks": [200], "dtype": "<f4", "order": "C"}
    metadata |= {"compressor": None, "filters": [{"id": "pickle"}], "fill_value": 0}
    folder.mkdir(parents=True)
    if where == "compressor":
        metadata |= {"compressor": {"id": "pickle"}, "filters": None}
    elif where == "fill_value":
        metadata |= {"dtype": [["a", "|O"]], "fill_value": base64.b64encode(pickled).decode()}
    elif where == "beside format 3":
        (folder / "zarr.json").write_text('{"zarr_format": 3, "node_type": "array", "codecs": []}')
    (folder.parent / ".zgroup").write_text('{"zarr_format": 2}')
    (folder / ".zarray").write_text(json.dumps(metadata))
    (folder / "0").write_bytes(pickled)
    assert "codec 'pickle'" in refusal({"x": folder.parent})
    assert not (tmp_path / "ran").exists()


def test_damaged_zarr_metadata_costs_one_sequence(tmp_path):
    path = store(tmp_path / "s.zarr", dict.fromkeys("abcde", X))
    for name, text in {"a": "{", "c": "{}"}.items():
        [file] = [x for x in (path / name).iterdir() if x.name in ("zarr.json", ".zarray")]
        file.write_text(text)
    assert "damaged" in refusal({"x": path})
    batches = factory({"x": path}, on_error="replace").build_iter(1)
    assert {name for ids, _ in batches for name in ids} == set("bde")


def pointing(folder, how):
    """A file whose array `a` lies in another, and that other."""
    other = store(folder / "other.h5", {"g/a": X})
    with h5py.File(folder / "s.h5", "w") as file:
        if how == "link":
            file["a"] = h5py.ExternalLink("other.h5", "g/a")
        elif how == "raw":
            X.tofile(other)
            file.create_dataset("a", X.shape, X.dtype, external=[(other, 0, h5py.h5f.UNLIMITED)])
        else:
            layout, source = (
                h5py.VirtualLayout(X.shape, X.dtype),
                h5py.VirtualSource("other.h5", "g/a", X.shape),
            )
            if how == "virtual":
                layout[:] = source
            else:
                layout[:100], layout[100:] = source[:100], source[100:]
            file.create_virtual_dataset("a", layout)
    return folder / "s.h5", other


@pytest.mark.parametrize("how", ["link", "raw", "virtual", "virtual in parts"])
def test_hdf5_that_points_to_another_file(tmp_path, how):
    path, other = pointing(tmp_path, how)
    corpus = seqchunk.Corpus({"x": path})
    assert_chunks(corpus, {"a": X})
    os.utime(other, (1, 1))
    assert "changed" in refusal(corpus)
    del corpus
    if how != "link":
        store(other, {"g/a": X[:100]})
        assert "other.h5" in refusal({"x": path})
    store(other, {"g/b": X[:1]})
    assert "other.h5" in refusal({"x": path})
    other.unlink()
    assert "other.h5" in refusal({"x": path})


def test_a_dead_link_to_a_group_is_not_overlooked(tmp_path):
    with h5py.File(store(tmp_path / "s.h5", {"d/0/act": X}), "a") as file:
        file["d/1"], file["d/0/up"] = h5py.ExternalLink("gone.h5", "/"), file["d"]
    assert "gone.h5" in refusal({"x": f"{tmp_path}/s.h5:d/{{id}}/act"})


@pytest.mark.parametrize("name", ["s.h5", "s.zarr"])
def test_the_coordinates_of_an_axis_are_no_sequence(tmp_path, caplog, name):
    path = store(tmp_path / name, {"a": X[:, 0], "time": np.arange(301.0)})
    if name == "s.h5":
        with h5py.File(path, "a") as file:
            file["a"].dims[0].attach_scale(file["time"])
    else:
        for array in ("a", "time"):
            (path / array / ".zattrs").write_text('{"_ARRAY_DIMENSIONS": ["time"]}')
    assert_chunks({"x": path}, {"a": X[:, 0]})
    assert "time" in caplog.text


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
def test_several_stores(tmp_path, suffix):
    expected = {f"e{n:02}": X[: 100 + n] for n in range(10)}
    paths = [store(tmp_path / f"{n}{suffix}", {"act": x.T, n: x}) for n, x in expected.items()]
    stream = {"path": tmp_path / f"{{id}}{suffix}:act", "time_axis": -1}
    assert {n: x["x"].tolist() for n, x in seqchunk.Corpus({"x": stream})} == {
        name: x.tolist() for name, x in expected.items()
    }
    assert "id 'act' is a duplicate" in refusal({"x": paths[:2]})
    assert "name an array" in refusal({"x": tmp_path / f"*{suffix}"})
