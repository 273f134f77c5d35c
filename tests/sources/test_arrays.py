"""npy files, Kaldi archives, arrays in memory and frame labels."""

import h5py
import kaldi_native_io as kaldi
import numpy as np
import pytest
import torch
import zarr

import seqchunk
from tests.comparing import assert_chunks, refusal, table
from tests.sources.test_stores import store

RANDOM = np.random.default_rng(0)
MATRICES = {f"m{n}": RANDOM.normal(size=(n, 13)).astype(np.float32) for n in (150, 301, 77)}


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i2", "<f2", "u1", "?", ">c8", "<i8"])
def test_npy(tmp_path, order, dtype):
    shapes = {"a": (700,), "b": (650, 5), "c": (500, 3, 4), "d": (400, 1), "e": (400, 90)}
    expected = {n: RANDOM.integers(0, 99, s).astype(dtype, order=order) for n, s in shapes.items()}
    for name, array in expected.items():
        with open(tmp_path / f"{name}.npy", "wb") as file:
            np.lib.format.write_array(file, array, {"a": (2, 0), "b": (3, 0)}.get(name))
    assert_chunks({"x": tmp_path}, expected, 200)


@pytest.mark.parametrize(
    "array", [np.array([{}] * 200), np.array(["a"] * 200), np.zeros(200, "i4,f4")], ids=str
)
def test_npy_that_holds_no_numbers(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert "store plain numbers" in refusal({"x": tmp_path})


def archive(folder, writer, arrays, **options):
    with writer(f"ark,scp:{folder}/a.ark,{folder}/a.scp") as file:
        for name, array in arrays.items():
            file.write(name, array, **options)
    return folder / "a.scp"


def read_by_kaldi(scp, reader=kaldi.SequentialFloatMatrixReader):
    with reader(f"scp:{scp}") as file:
        return {name: np.array(array) for name, array in file}


@pytest.mark.parametrize("kind", ["FloatMatrix", "DoubleMatrix", "FloatVector", "DoubleVector"])
def test_kaldi_matrices_and_vectors(tmp_path, kind):
    dtype = np.float32 if "Float" in kind else np.float64
    arrays = {n: (x if "Matrix" in kind else x[:, 0]).astype(dtype) for n, x in MATRICES.items()}
    assert_chunks({"x": archive(tmp_path, getattr(kaldi, f"{kind}Writer"), arrays)}, arrays, 40)


def test_kaldi_alignments(tmp_path):
    numbers = {"a": list(range(-5, 200)), "b": list(range(70000, 70100))}
    scp = archive(tmp_path, kaldi.Int32VectorWriter, numbers)
    assert_chunks({"x": scp}, {name: np.int32(x) for name, x in numbers.items()}, 40)


def test_kaldi_posteriors_are_not_taken_for_alignments(tmp_path):
    scp = archive(tmp_path, kaldi.PosteriorWriter, {"a": [[(3, 1.0)]] * 200})
    assert "posteriors" in refusal({"x": scp})


@pytest.mark.parametrize("method", [None, *kaldi.CompressionMethod.__members__])
def test_kaldi_compression_and_ranges(tmp_path, method):
    options = {"method": getattr(kaldi.CompressionMethod, method)} if method else {}
    arrays = {n: x * 50 if "Integer" in str(method) else x for n, x in MATRICES.items()}
    writer = kaldi.CompressedMatrixWriter if method else kaldi.FloatMatrixWriter
    entries = dict(map(str.split, archive(tmp_path, writer, arrays, **options).open()))
    for number, span in enumerate(["[3:90]", "[3:90,2:5]", "[:,12:12]", "[100:151]", "[0:149,:]"]):
        entries[f"r{number}"] = entries["m150"] + span
    scp = table(tmp_path / "ranges.scp", entries)
    assert_chunks({"x": scp}, read_by_kaldi(scp), 40, atol=2e-6 * bool(method))


def test_wrong_kaldi_entries(tmp_path):
    entry = archive(tmp_path, kaldi.FloatMatrixWriter, MATRICES).read_text().split()[1]
    causes = dict.fromkeys(["[5:3]", "[0:160]", "[0:9,0:13]", "[7]"], "does not lie within")
    for ending, cause in (causes | {"1": "Check the offset"}).items():
        assert cause in refusal({"x": table(tmp_path / "b.scp", {"a": entry + ending})})
    assert ".scp" in refusal({"x": tmp_path / "a.ark"}, seqchunk.ConfigError)
    (tmp_path / "a.ark").write_bytes((tmp_path / "a.ark").read_bytes()[:-1])
    assert "truncated" in refusal({"x": tmp_path / "a.scp"})


def test_a_real_kaldi_archive(real, monkeypatch):
    data = {"x": {"path": real / "kaldi" / "feats.scp", "root": real / "kaldi"}}
    corpus = seqchunk.Corpus(data)
    monkeypatch.chdir(real / "kaldi")
    assert_chunks(corpus, read_by_kaldi("feats.scp"), 200, atol=2e-5)


def test_arrays_of_every_kind(tmp_path):
    x = MATRICES["m301"]
    np.save(tmp_path / "a.npy", x)
    with h5py.File(store(tmp_path / "a.h5", {"x": x})) as file:
        arrays = {
            "map": np.load(tmp_path / "a.npy", mmap_mode="r"),
            "tensor": torch.tensor(x, requires_grad=True),
            "hdf5": file["x"],
            "zarr": zarr.open_group(store(tmp_path / "a.zarr", {"x": x}), mode="r")["x"],
            "columns": np.asfortranarray(x).astype(">f4"),
        }
        corpus = seqchunk.Corpus.from_arrays({name: {"x": a} for name, a in arrays.items()})
        assert_chunks(corpus, dict.fromkeys(arrays, x))
        assert "map" in corpus and "other" not in corpus


def test_frame_labels_follow_their_hop(tmp_path):
    labels = {"a": np.arange(-3, 47), "b": np.arange(100, 131)}
    for name, each in labels.items():
        np.save(tmp_path / f"{name}.npy", np.zeros(len(each) * 10 + 7))
    path = table(tmp_path / "ali", {n: " ".join(map(str, x)) for n, x in labels.items()})
    data = {"clock": tmp_path, "x": {"path": path, "type": "text_int", "hop": 10}}
    assert_chunks(data, labels, hop=10)
    table(path, {"a": "1 " * 200 + "2.5" + " 1" * 200})
    assert "line 1: id 'a' needs whole numbers between spaces, got '2.5'" in refusal(data)


@pytest.mark.parametrize("labels", [("1", "é"), (b"1", "é".encode()), (1, "é")])
def test_text_beside_arrays_becomes_a_label(labels):
    corpus = seqchunk.Corpus.from_arrays({n: {"x": [0], "y": y} for n, y in enumerate(labels)})
    assert corpus.classes("y") == ["1", "é"]


@pytest.mark.parametrize("value", [[[1], [1, 2]], torch.zeros(9, dtype=torch.bfloat16)])
def test_values_that_make_no_array(value):
    with pytest.raises(seqchunk.DataError, match="id 'a', stream 'x'"):
        seqchunk.Corpus.from_arrays({"a": {"x": value}})
