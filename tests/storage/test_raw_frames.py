"""`offset` and `shape` for files of bare numbers, and `dtype` on every array stream."""

import json
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import seqchunk
from tests.comparing import assert_chunks, refusal
from tests.manifests.common import assert_stored_alike, write


def stored(folder, dtype, offset, shape):
    """Writes two files, and returns what numpy reads from them."""
    expected = {}
    for number, name in enumerate("ab"):
        frames = np.random.default_rng(number).integers(0, 999, (200 + number, *shape))
        (folder / f"{name}.bin").write_bytes(b"\x7f" * offset + frames.astype(dtype).tobytes())
        expected[name] = np.fromfile(folder / f"{name}.bin", dtype, offset=offset).reshape(
            -1, *shape
        )
    return expected


@pytest.mark.parametrize(
    ("dtype", "offset", "shape"),
    [("uint16", 1024, []), ("<i2", 0, [2]), (">f4", 12, [13]), ("float64", 3, [2, 3])],
    ids=["llm.c", "WFDB", "HTK", "odd"],
)
def test_frames_are_numpys(tmp_path, dtype, offset, shape):
    expected = stored(tmp_path, dtype, offset, shape)
    assert_chunks(
        {"x": {"path": tmp_path, "dtype": dtype, "offset": offset, "shape": shape}}, expected
    )


def test_in_a_tar_on_a_server_and_stored(tmp_path, server):
    expected = stored(tmp_path, ">i2", 5, [3])
    with tarfile.open(tmp_path / "s.tar", "w") as tar:
        for name in expected:
            tar.add(tmp_path / f"{name}.bin", f"{name}.bin")
    keys = {"type": "raw", "dtype": ">i2", "offset": 5, "shape": 3}
    assert_chunks({"x": keys | {"path": f"{server.url}/{{a,b}}.bin"}}, expected)
    data = {"x": keys | {"path": tmp_path / "s.tar", "field": "bin", "channel": 1}}
    assert_chunks(data, {name: frames[:, 1] for name, frames in expected.items()})
    assert_stored_alike(tmp_path, data)
    [head] = (tmp_path / "index").glob("*/*/index.json")
    assert json.loads(head.read_text())["version"] == 3


def test_other_keys_read_the_same_file_anew(tmp_path):
    np.arange(12, dtype="u1").tofile(tmp_path / "a.bin")
    for offset, shape in [(0, None), (4, None), (4, 2), (0, 2)]:
        keys = {"path": tmp_path / "a.bin", "dtype": "u1", "offset": offset, "shape": shape}
        [(_, row)] = seqchunk.Corpus({"x": keys})
        assert row["x"].tolist() == np.arange(offset, 12).reshape(-1, *[2] * bool(shape)).tolist()


def test_the_stored_sample_opens():
    """Its file is long gone, so it can be planned but not read."""
    factory = seqchunk.from_recipe(Path(__file__).parents[1] / "samples/indexed_3_raw/recipe.yaml")
    assert factory.report(1).frames == 20
    stream = factory.dataset._sequences.streams["x"]
    assert stream.source.layout(0).shape == (2,) and stream.source.headers.get(0)[0].offset == 6


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"offset": 1}, "99 bytes after the first 1"),
        ({"shape": 3}, "(3,)"),
        ({"offset": 102}, "100"),
    ],
)
def test_sizes_that_do_not_fit(tmp_path, keys, cause):
    (tmp_path / "a.bin").write_bytes(bytes(100))
    message = refusal({"x": {"path": tmp_path / "a.bin", "dtype": "int16", **keys}})
    assert cause in message and "a.bin" in message and "`offset`" in message


@pytest.mark.parametrize(
    "keys",
    [{"offset": -1}, {"offset": 1.5}, {"shape": [-1, 2]}, {"shape": [0]}, {"shape": [2**20] * 3}],
)
def test_wrong_keys(tmp_path, keys):
    message = refusal({"x": {"path": tmp_path, "dtype": "int16", **keys}}, seqchunk.ConfigError)
    assert f"data.x.{next(iter(keys))}" in message


def test_other_kinds_take_neither_but_all_take_dtype(tmp_path):
    frames = np.arange(200) + 100
    np.save(tmp_path / "a.npy", frames)
    with h5py.File(tmp_path / "a.h5", "w") as store:
        store["a"] = frames
    numbers = list(map(str, frames))
    for keys in [
        {"path": tmp_path / "a.npy"},
        {"path": tmp_path / "a.h5"},
        {"path": write(tmp_path / "a.csv", "\n".join(["v", *numbers])), "field": "v"},
        {"path": write(tmp_path / "a.txt", " ".join(["a", *numbers])), "type": "text_int"},
    ]:
        [(_, row)] = seqchunk.Corpus({"x": keys | {"dtype": "int16"}})
        np.testing.assert_array_equal(row["x"], frames.astype("int16"), strict=True)
        assert "uint8" in refusal({"x": keys | {"dtype": "uint8"}})
        assert "offset does not apply" in refusal({"x": keys | {"offset": 8}}, seqchunk.ConfigError)
