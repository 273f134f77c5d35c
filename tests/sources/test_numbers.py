"""No digit is lost, no series merged and no axis mistaken, wherever the numbers lie."""

import math
import struct
from fractions import Fraction

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ConfigError, Corpus, DataError
from seqchunk.errors import Unreadable
from seqchunk.sources.formats import numbers, parquet
from seqchunk.sources.scan import LOCAL_THREADS
from tests.comparing import assert_chunks, factory, refusal, table
from tests.manifests.common import assert_stored_alike, assert_wholes, ids_left, write

TYPES = ["i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]
EDGES = [0, 2**7, 2**8, 2**11, 2**16, 2**24, 2**31, 2**53, 2**63, 2**64]
NEAR_AN_EDGE = [sign * (edge + step) for edge in EDGES for step in (-1, 0, 1) for sign in (1, -1)]
HOLDERS = ["npy", "hdf5", "zarr", "kaldi", "memory"]


def holds(dtype, whole):
    if dtype.kind != "f":
        return np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max
    return abs(whole) <= float(np.finfo(dtype).max) and Fraction(float(dtype.type(whole))) == whole


@pytest.mark.parametrize("dtype", list(map(np.dtype, TYPES)))
def test_a_whole_number_is_kept_or_refused(dtype):
    texts = list(map(str, NEAR_AN_EDGE))
    parsed, lost = numbers.from_texts(texts, np.array(list(map(float, texts))), dtype)
    for place, whole in enumerate(NEAR_AN_EDGE):
        assert (place not in lost) == holds(dtype, whole)
        assert place in lost or parsed[place].item() == whole
        for stored in map(np.dtype, TYPES):
            if not holds(stored, whole) or stored.kind == dtype.kind == "f":
                continue
            if holds(dtype, whole):
                assert numbers.converted(np.array([whole], stored), dtype).item() == whole
            else:
                with pytest.raises(Unreadable, match="dtype"):
                    numbers.converted(np.array([whole], stored), dtype)


@settings(max_examples=50)
@given(st.floats(), st.sampled_from(list(map(np.dtype, TYPES))))
def test_a_float_is_only_ever_rounded(value, dtype):
    try:
        result = numbers.converted(np.array([value]), dtype).item()
    except Unreadable:
        assert not (value.is_integer() and holds(dtype, int(value)))
        assert dtype.kind != "f" or abs(value) > float(np.finfo(dtype).max)
        return
    assert math.isfinite(result) == math.isfinite(value)
    assert result == value or dtype.kind == "f"


def corpus_of(folder, holder, arrays, **keys):
    """The arrays as the stream `x`, in one of the places where arrays may lie."""
    if holder == "memory":
        return Corpus.from_arrays({name: {"x": x} for name, x in arrays.items()}, {"x": keys})
    path = folder / {"npy": "", "hdf5": "a.h5", "zarr": "a.zarr", "kaldi": "a.scp"}[holder]
    for name, array in arrays.items():
        if holder == "npy":
            np.save(folder / name, array)
        elif holder == "zarr":
            zarr.open(str(path / name), mode="w", shape=array.shape, dtype=array.dtype)[:] = array
        elif holder == "hdf5":
            with h5py.File(path, "a") as file:
                file.require_dataset(name, array.shape, array.dtype, data=array)
        else:
            head = b"x \0BDM " + struct.pack("<bibi", 4, array.shape[0], 4, array.shape[1])
            (folder / f"{name}.ark").write_bytes(head + array.astype("<f8").tobytes())
            table(path, {name: f"{folder / name}.ark:2" for name in arrays})
    return Corpus({"x": {"path": path, **keys}})


@pytest.mark.parametrize("holder", HOLDERS)
def test_dtype_is_the_type_of_the_batch(tmp_path, holder):
    arrays = {"a": np.arange(240.0).reshape(-1, 2), "b": np.arange(220.0).reshape(-1, 2)}
    corpus = corpus_of(tmp_path, holder, arrays, dtype="uint8", channel=1)
    assert_batches(corpus, {name: x[:, 1].astype("u1") for name, x in arrays.items()})
    del corpus
    assert "128.0, which int8 cannot hold" in refusal(
        corpus_of(tmp_path, holder, arrays, dtype="int8")
    )


def assert_batches(corpus, expected):
    for ids, batch in factory(corpus, batch_size=1).build_iter(0):
        start = int(batch["chunk_starts"])
        chunk = expected[ids[0]][start : start + 100]
        np.testing.assert_array_equal(batch["x"][0].numpy(), chunk, strict=True)


def test_dtype_holds_in_a_pack_and_an_index(tmp_path):
    arrays = {"a": np.arange(400, dtype="u2"), "b": np.arange(330, dtype="i8")}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
        write(
            tmp_path / "rec" / f"{name}.csv", "n\n" + "".join(f"{2**60 + int(n)}\n" for n in array)
        )
    about = write(tmp_path / "about.tsv", f"id\tn\tt\na\t{2**60 + 1}\t0.1\nb\t7\t{2**30 + 1}\n")
    data = {
        "x": {"path": tmp_path / "*.npy", "dtype": "int64"},
        "rows": {"path": tmp_path / "rec", "field": "n", "dtype": "int64"},
        "n": {"path": about, "field": "n", "type": "number", "dtype": "int64"},
        "t": {"path": about, "field": "t", "type": "number", "dtype": "float64"},
    }
    assert_chunks(data, {name: array.astype("i8") for name, array in arrays.items()})
    _, a = Corpus(data)["a"]
    assert (a["rows"][3].item(), a["n"].item(), a["t"].item()) == (2**60 + 3, 2**60 + 1, 0.1)
    assert_stored_alike(tmp_path, data)
    data["t"]["dtype"] = None
    assert f"'b' has '{2**30 + 1}', which float32 cannot hold" in refusal(data)
    assert ids_left(data) == ["a"]
    assert "dtype" in refusal(data | {"t": data["n"] | {"dtype": "uint8"}}, ConfigError)


def save(path, **columns):
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(columns), path)
    else:
        pq.write_table(pa.table(columns), path, row_group_size=5)
    return path


@pytest.mark.parametrize("name", ["r.csv", "r.parquet"])
def test_large_numbers_in_columns(tmp_path, name):
    stamps = [1_700_000_000 + n for n in range(12)]
    times = [stamp + 0.25 for stamp in stamps]
    power = [3.7e21 * n for n in range(12)]
    path = save(tmp_path / name, stamp=stamps, t=times, gap=[None, *stamps[1:]], power=power)

    def data(field, dtype=None):
        return {"x": {"path": path, "field": field, "dtype": dtype}}

    for stream in data("stamp"), data("t"), data("stamp", "float32"), data("gap", "int64"):
        with pytest.raises(DataError, match="dtype"):
            Corpus(stream)["r"]
    with pytest.raises(DataError, match="1700000001"):
        factory(data(["stamp"]), 4)
    assert_wholes(data("stamp", "int32"), {"r": np.int32(stamps)})
    assert_wholes(data("t", "float32"), {"r": np.float32(times)})
    assert_wholes(data("power"), {"r": np.float32(power)})
    assert_wholes(data(["t", "gap"], "float64"), {"r": np.array([times, [np.nan, *stamps[1:]]]).T})


@pytest.mark.parametrize("name", ["r.csv", "r.parquet"])
def test_a_long_table_is_not_one_series(tmp_path, name):
    y = np.arange(12, dtype="f4")
    stream = {"path": tmp_path / name, "field": "y", "type": "columns"}
    for ids in [*"aaaaaabbbbbb"], [1, 2, 3] * 4:
        save(tmp_path / name, y=y, Item_ID=ids)
        assert "'Item_ID' has" in refusal({"x": stream}, length=4)
    assert_wholes(
        {"x": stream | {"field": ["item_id" if "csv" in name else "Item_ID"]}},
        {"r": np.float32(ids)[:, None]},
    )
    save(tmp_path / name, y=y, shop=[*"aaaaaabbbbbb"], date=[*range(6)] * 2)
    assert "'date' has 6 values" in refusal({"x": stream}, length=4)
    cut = stream | {"segments": write(tmp_path / "segments", "s r 2 6"), "sample_rate": 1}
    assert_wholes({"x": cut}, {"s": y[2:6]})
    assert_wholes({"x": stream | {"segments": False}}, {"r": y})
    for ids in ["a"] * 11 + [None], range(12), [1.0, np.nan] * 6:
        save(tmp_path / name, y=y, id=ids, activity_id=[1, 2] * 6)
        assert_wholes({"x": stream}, {"r": y})
    save(tmp_path / name, y=y, date=[1] * 6 + [2] * 6)
    assert_wholes({"x": stream}, {"r": y})


def test_unusual_columns_of_parquet(tmp_path):
    halves = np.arange(12, dtype="f2")
    path = tmp_path / "r.parquet"
    for ids in pa.nulls(12), pa.array([*"abcdefghijkl"]).dictionary_encode(), [[1]] * 12:
        save(path, y=halves, n=[np.nan] * 11 + [2.0**30 + 1], id=ids)
        assert_wholes({"x": {"path": path, "field": ["y"]}}, {"r": np.float32(halves)[:, None]})
    assert f"{2**30 + 1}, which float32" in refusal({"x": {"path": path, "field": ["n"]}})


@pytest.mark.parametrize("holder", HOLDERS)
def test_arrays_that_differ_only_in_a_later_axis(tmp_path, holder):
    arrays = {f"u{n}": np.arange(8.0 * n).reshape(8, n) for n in (110, 130)}
    with pytest.raises(DataError, match="time_axis: 1"):
        corpus_of(tmp_path, holder, arrays)
    corpus = corpus_of(tmp_path, holder, arrays, time_axis=-1)
    assert_batches(corpus, {name: array.T for name, array in arrays.items()})


@pytest.mark.parametrize(
    ("shapes", "keys", "advice"),
    [
        ([(1, 300, 8), (1, 310, 8)], {}, "time_axis: 1"),
        ([(513, 100), (513, 140), (513, 170)], {}, "time_axis: 1"),
        ([(1, 900), (2, 800), (2, 700)], {}, "time_axis: 1"),
        ([(8, 300), (8, 310)], {"role": "random"}, "time_axis: 1"),
        ([(2, 3000)], {}, "time_axis: -1"),
        ([(8, 300), (8, 310)], {"time_axis": 0}, None),
        ([(3000, 19), (3000, 32), (3000, 64)], {}, None),
        ([(50, 768), (60, 768)], {}, None),
    ],
)
def test_which_shapes_need_a_time_axis(shapes, keys, advice):
    arrays = {str(n): {"x": np.zeros(shape, "u1")} for n, shape in enumerate(shapes)}
    if "role" in keys:
        arrays = {name: {"clock": np.zeros(100), **fields} for name, fields in arrays.items()}
    if not advice:
        factory(Corpus.from_arrays(arrays, {"x": keys}), short="pad")
        return
    with pytest.raises(DataError, match=advice):
        factory(Corpus.from_arrays(arrays, {"x": keys}), short="pad")


@pytest.mark.parametrize("rows_in_a_group", [1, 50])
def test_opening_parquet_reads_the_footer_once_and_no_group_for_each_row(
    tmp_path, monkeypatch, rows_in_a_group
):
    calls = []

    def count(name):
        real = getattr(parquet, name)
        monkeypatch.setattr(parquet, name, lambda *given: calls.append(name) or real(*given))

    count("_read_footer")
    count("read_column")
    monkeypatch.setattr(parquet, "KEPT_BYTES", 1)
    cells = pa.table({"cell": [bytes(8)] * 200})
    pq.write_table(cells, tmp_path / "a.parquet", row_group_size=rows_in_a_group)
    corpus = Corpus({"x": {"path": tmp_path / "a.parquet", "field": "cell", "dtype": "uint8"}})
    assert len(corpus.ids) == 200
    assert calls.count("_read_footer") == 1
    assert calls.count("read_column") <= 200 // rows_in_a_group * min(
        rows_in_a_group, LOCAL_THREADS
    )


@pytest.mark.parametrize("path", ["{1..5000}.npy", "{1..5000}.tar", "{1..5000}/*.wav"])
def test_a_long_range_of_missing_files_is_refused_from_a_sample(tmp_path, path):
    assert "names 5,000 files, but of 31 that were tried" in refusal({"x": tmp_path / path})
