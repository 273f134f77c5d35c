"""Long tables and cells that hold lists, against pandas and pyarrow on files that they wrote."""

import csv
import json
import pickle
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.cli import main
from seqchunk.sources.formats.list_cells import items_of
from tests.comparing import factory
from tests.helpers import chunks, frozen
from tests.manifests.common import (
    assert_stored_alike,
    assert_wholes,
    checked,
    ids_left,
    recipe,
    recordings,
    write,
)
from tests.storage.server import serving

FORMATS = ["csv", "tsv", "jsonl", "parquet", "feather", "arrow"]


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".csv" | ".tsv":
            frame.to_csv(path, sep="," if path.suffix == ".csv" else "\t", index=False)
        case ".jsonl":
            frame.to_json(path, orient="records", lines=True, date_format="iso")
        case ".parquet":
            frame.to_parquet(path, row_group_size=7)
        case ".feather":
            frame.reset_index(drop=True).to_feather(path, chunksize=7)
        case ".arrow":
            save_stream(pa.Table.from_pandas(frame, preserve_index=False), path)
    return path


def save_stream(table, path):
    """As Hugging Face's `save_to_disk` does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def series(lengths=(9, 14, 5), ids=("b", "a", "c")):
    """Nixtla's layout, in order of time, so that the ids are interleaved."""
    random = np.random.default_rng(0)
    parts = []
    for number, (name, length) in enumerate(zip(ids, lengths, strict=True)):
        days = pd.date_range("2020-01-01", periods=length)
        values = random.integers(-800, 800, (2, length)) / 8
        columns = {"ds": days, "y": values[0], "price": values[1], "store": f"s{number % 2}"}
        parts.append(pd.DataFrame({"unique_id": name, **columns, "area": number + 0.5}))
    return pd.concat(parts).sort_values("ds", kind="stable").reset_index(drop=True)


def episodes(lengths=(6, 9, 4)):
    """LeRobot's layout."""
    count = sum(lengths)
    numbers = np.arange(5 * count, dtype="f4").reshape(count, 5) / 4
    return pd.DataFrame(
        {
            "observation.state": list(numbers[:, :3]),
            "action": numbers[:, 3:].tolist(),
            "episode_index": np.repeat(np.arange(len(lengths)), lengths),
            "timestamp": np.concatenate([np.arange(length) / 4 for length in lengths]),
            "next.done": np.arange(count) % 4 == 0,
        }
    )


def grouped(frame, id_field, field, dtype="f4"):
    groups = frame.groupby(id_field, sort=False, observed=True)
    return {str(name): np.array(rows[field].to_numpy().tolist(), dtype) for name, rows in groups}


def long(path, field="y", id_field="unique_id", **keys):
    return {"path": path, "type": "columns", "field": field, "id_field": id_field, **keys}


def lists(path, field="target", **keys):
    return {"path": path, "type": "list", "field": field, **keys}


def read_all(data):
    return list(Corpus(data))


# The rows of an id are a sequence.


@pytest.mark.parametrize("suffix", FORMATS)
def test_ids_may_be_interleaved_and_lie_in_several_files(tmp_path, suffix):
    frame = series()
    frame.loc[[3, 20], "y"] = np.nan
    save(frame[:0], tmp_path / f"0.{suffix}")
    save(frame[:11], tmp_path / f"1.{suffix}")
    save(frame[11:], tmp_path / f"2.{suffix}")
    data = {
        "x": long(tmp_path),
        "both": long(tmp_path, ["price", "y"], dtype="float64"),
        "store": long(tmp_path, "store", type="label"),
        "name": long(tmp_path, "store", type="text"),
        "area": long(tmp_path, "area", type="number"),
    }
    corpus = assert_wholes(data, grouped(frame, "unique_id", "y"))
    assert_wholes(data, grouped(frame, "unique_id", ["price", "y"], "f8"), "both")
    constants = [(fields["store"], fields["name"], fields["area"]) for _, fields in corpus]
    assert constants == [(0, "s0", 0.5), (1, "s1", 1.5), (0, "s0", 2.5)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_lists_are_vectors_with_one_or_many_episodes_in_a_file(tmp_path, suffix):
    frame = episodes()
    path = save(frame, tmp_path / f"all.{suffix}")
    for number, rows in frame.groupby("episode_index"):
        save(rows, tmp_path / "data" / f"{number}.{suffix}")
    states = grouped(frame, "episode_index", "observation.state")
    actions = grouped(frame, "episode_index", "action")
    done = grouped(frame, "episode_index", "next.done")
    joined = {name: np.column_stack([states[name], done[name], actions[name]]) for name in states}
    for keys in [(path, "episode_index"), (tmp_path / "data", None)]:
        data = {
            "x": long(keys[0], "observation.state", keys[1]),
            "all": long(keys[0], ["observation.state", "next.done", "action"], keys[1]),
        }
        assert_wholes(data, states)
        assert_wholes(data, joined, "all")
    with pytest.raises(DataError, match=r"type: columns, id_field: episode_index`$"):
        read_all({"x": long(path, "action", None)})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_refusal_of_a_long_table_ends_in_its_keys(tmp_path, suffix):
    path = save(series(), tmp_path / f"t.{suffix}")
    with pytest.raises(DataError, match="`type: columns, id_field: unique_id`"):
        read_all({"x": {"path": path, "field": "y"}})
    with pytest.raises(ConfigError, match="to columns if each row is a frame"):
        Corpus({"x": long(path, type=None)})
    with pytest.raises(ConfigError, match="set type: columns and id_field"):
        Corpus({"x": lists(path, "y")})


def test_integer_and_categorical_ids_are_the_same_across_formats(tmp_path):
    frame = series(ids=(10, 2, 7))
    first = frame[:9].astype({"unique_id": "category"})
    paths = [save(first, tmp_path / "a.parquet"), save(frame[9:], tmp_path / "b.csv")]
    assert_wholes({"x": long(paths)}, grouped(frame, "unique_id", "y"))


def test_hive_partitions_are_columns(tmp_path):
    frame = series(ids=("a b/c", "d", "e"))
    frame.to_parquet(tmp_path / "t.parquet", partition_cols=["store", "unique_id"])
    path = tmp_path / "t.parquet"
    data = {"x": long(path), "store": long(path, "store", type="label")}
    corpus = assert_wholes(data, grouped(pd.read_parquet(path), "unique_id", "y"))
    assert [fields["store"] for _, fields in corpus] == [0, 0, 1]


def test_wisdm_has_no_header_and_ends_its_lines_with_semicolons(tmp_path):
    path = write(tmp_path / "raw.txt", "33,Jog,5,-0.5,2;\r\n33,Jog,6,1.5,3.5;\r\n17,Sit,1,4,5;\r\n")
    keys = {"columns": ["user", "activity", "timestamp", "x", "y"], "separator": ","}
    data = {"x": long(path, ["x", "y"], "user", **keys)}
    data["activity"] = long(path, "activity", "user", type="label", **keys)
    expected = {"33": np.array([[-0.5, 2], [1.5, 3.5]], "f4"), "17": np.array([[4, 5]], "f4")}
    assert assert_wholes(data, expected).classes("activity") == ["Jog", "Sit"]


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    path = write(
        tmp_path / "t.csv", "\ufeffSales;;\r\n\r\nID;Y;z\r\na;1,5;1\r\n;;\r\nb;2;1\r\na;;1\r\n"
    )
    expected = {"a": np.array([1.5, np.nan], "f4"), "b": np.array([2], "f4")}
    assert_wholes({"x": long(path, id_field="id")}, expected)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_rows_are_not_joined_against_their_times(tmp_path, suffix, caplog):
    frame = series()
    early = save(frame[:12], tmp_path / f"early.{suffix}")
    late = save(frame[9:], tmp_path / f"late.{suffix}")
    shuffled = save(frame.sample(frac=1, random_state=0), tmp_path / f"shuffled.{suffix}")
    for paths in ([early, late], [late, early], shuffled):
        with pytest.raises(DataError, match=r"\d+: id '.' has a ds that is no later.*segments: f"):
            Corpus({"x": long(paths)})
    expected = grouped(pd.concat([frame[:12], frame[9:]]), "unique_id", "y")
    assert_wholes({"x": long([early, late], segments=False)}, expected)
    newest_first = frame.sort_values(["unique_id", "ds"], ascending=False)
    twice = pd.concat([frame, frame[4:5]]).sort_index()
    for rows in (newest_first, twice):
        path = save(rows, tmp_path / f"one.{suffix}")
        with pytest.raises(DataError, match="has a ds that is no later"):
            Corpus({"x": long(path)})
        assert_wholes({"x": long(path, segments=False)}, grouped(rows, "unique_id", "y"))
    assert not caplog.text


def test_a_coarse_clock_gets_a_warning(tmp_path, caplog):
    write(tmp_path / "a.csv", "id,date,y\na,2020-01-01,1\na,2020-01-01,2\na,2020-01-02,2\n")
    write(tmp_path / "b.csv", "id,date,y\na,2020-01-02,2\n")
    assert_wholes({"x": long(tmp_path, id_field="id")}, {"a": np.array([1, 2, 2, 2], "f4")})
    assert "Time stays in 2 rows" in caplog.text


def test_the_files_of_a_folder_come_in_the_order_of_their_numbers(tmp_path):
    for number in (1, 2, 10):
        write(tmp_path / "t" / f"part.{number}.csv", f"unique_id,y,who\na,{number},p\n")
    first = write(tmp_path / "z.csv", "unique_id,y,who\na,0,p\n")
    paths = [first, tmp_path / "t"]
    data = {"x": long(paths), "who": long(paths, "who", type="label")}
    assert_wholes(data, {"a": np.array([0, 1, 2, 10], "f4")})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "arrow"])
@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        ([[1, 2], [3, 4], [5, 6, 7], [8, 9]], {}, "a list of 3, where most rows have a list of 2"),
        ([[1, 2], [3, 4], [], [8, 9]], {}, "a list of 0, where"),
        ([[[1], [2]], [[1], [2]], [[1], [2, 3]], [[1], [2]]], {}, "lists of 1 and 2 items"),
        ([1, 2, 300, 4], {"dtype": "uint8"}, "300, which uint8 cannot hold"),
        ([[1, 2], [3, 4], [5, -6], [8, 9]], {"dtype": "uint8"}, "-6, which uint8 cannot"),
        ([1, 2, 2.5, 4], {"dtype": "int64"}, "2.5, which int64 cannot"),
        ([1, 2, None, 4], {"dtype": "int64"}, "which int64 cannot"),
        ([[1, 2], [3, 4], [5, None], [8, 9]], {"dtype": "int64"}, "which int64 cannot"),
        ([1, 2, 2**24 + 1, 4], {}, "16777217, which float32 cannot"),
        ([1, None, 2**24 + 1, 4], {}, "16777217.*, which float32 cannot"),
        ([1.5, 2, 1e300, 4], {}, "which float32 cannot"),
        (["1", "2", "many", "4"], {}, "'many': write a plain number"),
    ],
)
def test_a_wrong_cell_is_named_and_spoils_only_its_id(tmp_path, suffix, cells, keys, message):
    frame = pd.DataFrame({"unique_id": list("abcb"), "y": cells})
    data = {"x": long(save(frame, tmp_path / f"t.{suffix}"), **keys)}
    place = {"csv": "line 4", "jsonl": "line 3"}.get(suffix, "row 3")
    corpus = Corpus(data)
    with pytest.raises(DataError, match=f"t.{suffix}, {place}: id 'c' has, as 'y', .*{message}"):
        corpus["c"]
    assert len(corpus["b"][1]["x"]) == 2


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_gaps_in_vectors_are_nan_and_in_ids_are_errors(tmp_path, suffix):
    frame = pd.DataFrame({"unique_id": list("aaa"), "y": [None, [1, None], [2, 3]]})
    path = save(frame, tmp_path / f"t.{suffix}")
    expected = np.array([[np.nan, np.nan], [1, np.nan], [2, 3]], "f4")
    assert_wholes({"x": long(path)}, {"a": expected})
    assert_wholes({"x": long(path, id_field=None)}, {"t": expected})
    save(frame.assign(unique_id=["a", None, "a"]), path)
    with pytest.raises(DataError, match=r"(line|row) [23] has nothing in the column 'unique_id'"):
        Corpus({"x": long(path)})


def test_a_table_is_not_read_twice(tmp_path):
    for suffix in ("csv", "parquet"):
        save(series().drop(columns="ds"), tmp_path / f"t.{suffix}")
    with pytest.raises(DataError, match=r"t.parquet seem to be the same table"):
        Corpus({"x": long(tmp_path)})


def test_a_value_must_not_change_within_an_id(tmp_path):
    path = write(tmp_path / "t.csv", "id,y,who\na,1,\na,2,p\nb,3,q\nc,4,q\nc,5,p\n")
    corpus = Corpus({"x": long(path, "y", "id"), "who": long(path, "who", "id", type="label")})
    assert [corpus[name][1]["who"] for name in "ab"] == [0, 1]
    with pytest.raises(DataError, match="line 6: id 'c' has, as 'who', 'p', but 'q' further up"):
        corpus["c"]


def test_a_damaged_episode_spoils_only_itself(tmp_path):
    for number, rows in episodes().groupby("episode_index"):
        save(rows, tmp_path / f"{number}.parquet")
    write(tmp_path / "1.parquet", "PAR1")
    assert ids_left({"x": long(tmp_path, "action", None)}, 2) == ["0", "2"]


def test_columns_of_other_types_and_tables_beyond_the_memory_are_refused(tmp_path, monkeypatch):
    path = save(series(), tmp_path / "t.parquet")
    with pytest.raises(DataError, match=r"t.parquet: its column 'ds' holds timestamp"):
        Corpus({"x": long(path, "ds")})
    monkeypatch.setattr("seqchunk.manifests.table_scan.SHARE_OF_MEMORY", 1e-12)
    for table in (path, save(series(), tmp_path / "t.csv")):
        with pytest.raises(DataError, match=r"at least 112 B.*`seqchunk pack` on a part"):
            Corpus({"x": long(table)})


# A cell is a sequence.


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_cell_is_a_sequence(tmp_path, suffix):
    targets = [np.arange(length) / 4 for length in (90, 1, 0, 7)]
    codes = [np.arange(2 * length).reshape(2, length) for length in (5, 3, 1, 4)]
    frame = pd.DataFrame({"item_id": list("dcba"), "target": targets, "kind": list("pqqp")})
    frame["codes"] = [array.tolist() for array in codes]
    path = save(frame, tmp_path / f"t.{suffix}")
    expected = {name: array.astype("f4") for name, array in zip("dcba", targets, strict=True)}
    assert_wholes({"x": lists(path, id_field="item_id")}, expected)
    data = {"x": lists(path, "codes", time_axis=-1), "kind": lists(path, "kind", type="label")}
    corpus = assert_wholes(data, {f"t/{row}": array.T for row, array in enumerate(codes, 1)})
    assert [fields["kind"] for _, fields in corpus] == [0, 1, 1, 0]
    with pytest.raises(DataError, match="Set time_axis: 1"):
        Corpus({"x": lists(path, "codes")})


def test_whole_numbers_are_int64_unless_any_list_has_others(tmp_path):
    whole = write(tmp_path / "a.jsonl", '{"id": "a", "target": [1, 9007199254740993]}\n')
    assert_wholes({"x": lists(whole, None)}, {"a": np.array([1, 2**53 + 1])})
    write(whole, '{"id": "a", "target": [1, 2]}\n')
    gluonts = write(tmp_path / "b.jsonl", '{"id": "b", "target": [1, "NaN", NaN, null]}\n')
    expected = {"a": np.array([1, 2], "f4"), "b": np.array([1, *[np.nan] * 3], "f4")}
    assert_wholes({"x": lists([whole, gluonts])}, expected)
    assert_wholes({"x": lists(whole, dtype="int16")}, {"a": np.array([1, 2], "i2")})
    spaced = write(tmp_path / "c.csv", 'id,target\na,1 2\nb,7\nc,"3,?,5"\n')
    assert Corpus({"x": lists(spaced)}).lengths().tolist() == [2, 1, 3]


def test_monash_s_files_are_described(tmp_path):
    top = "# M1\n#\n@relation M1\n@attribute series_name string\n@frequency yearly\n@data\n"
    rows = "T1:1972-01-01 00-00-00:1.5,?,4\nT2:1974-01-01 00-00-00:1,2\n"
    path = write(tmp_path / "m1.tsf", top + rows)
    data = {"x": lists(path, columns=["id", "_", "target"], separator=":")}
    assert_wholes(data, {"T1": np.array([1.5, np.nan, 4], "f4"), "T2": np.array([1, 2], "f4")})
    write(path, top + rows + "T3:1974-01-01 00-00-00:1,x\n")
    with pytest.raises(DataError, match="line 9: id 'T3'"):
        read_all(data)


def test_arrow_files_that_a_folder_passes_over_are_named(tmp_path, caplog):
    save(series()[:9], tmp_path / "a.csv")
    save(series()[9:], tmp_path / "b.feather")
    Corpus({"x": long(tmp_path)})
    assert caplog.text.count("b.feather") == 1


def test_long_lists_in_csv_are_whole_or_refused(tmp_path):
    target = np.arange(40_000)
    path = save(pd.DataFrame({"id": ["a"], "target": [target.tolist()]}), tmp_path / "t.csv")
    assert_wholes({"x": lists(path)}, {"a": target})
    assert csv.field_size_limit() == 2**17
    save(pd.DataFrame({"id": ["a"], "target": [target]}), path)
    with pytest.raises(DataError, match=r"line 2: id 'a' .* `...` stands for numbers"):
        Corpus({"x": lists(path)})


@settings(max_examples=40)
@given(
    arrays(st.sampled_from(["f4", "i8"]), array_shapes(max_side=4), elements=st.integers(-9, 99))
)
def test_lists_are_read_as_python_and_numpy_write_them(array):
    for text in (str(array), repr(array), str(array.tolist()), str(list(array)), str(tuple(array))):
        items, shape = items_of(text)
        assert (list(map(float, items)), shape) == (array.ravel().tolist(), array.shape), text


@pytest.mark.parametrize("cell", ["[1, 2", "[1] [2]", "[1 2, 3]", "[[1], 2]", "[1]]", ""])
def test_text_that_is_no_list_is_an_error(tmp_path, cell):
    path = write(tmp_path / "t.csv", f'id,target\na,[1]\nb,"{cell}"\nc,[2]\n')
    with pytest.raises(DataError, match="line 3: id 'b' has, as 'target', "):
        read_all({"x": lists(path)})


def test_a_data_set_that_hugging_face_saved(tmp_path):
    samples = [np.arange(length, dtype="f4") / 16 for length in range(3, 12)]
    audio = [{"array": array, "sampling_rate": 8000} for array in samples]
    features = {"label": {"_type": "ClassLabel", "names": ["yes", "no"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    columns = {"audio": audio, "label": [1, 0, 0] * 3, "text": list("abcdefghi")}
    table = pa.table(columns, metadata=metadata)
    save_stream(table, tmp_path / "data-00000-of-00001.arrow")
    save_stream(table, tmp_path / "cache-0123456789abcdef.arrow")
    write(tmp_path / "state.json", "{}")
    data = {
        "x": lists(tmp_path, "audio.array", sample_rate=8000),
        "label": lists(tmp_path, "label", type="label"),
        "text": lists(tmp_path, "text", type="text"),
    }
    expected = {f"data-00000-of-00001/{row}": array for row, array in enumerate(samples, 1)}
    corpus = assert_wholes(data, expected)
    assert corpus.classes("label") == ["yes", "no"]
    assert [(fields["label"], fields["text"]) for _, fields in corpus][:2] == [(1, "a"), (0, "b")]
    with pytest.raises(ConfigError, match="never resampled: set sample_rate: 8000"):
        Corpus({"x": lists(tmp_path, "audio.array", sample_rate=16000)})
    with pytest.raises(ConfigError, match="set type: list"):
        Corpus({"x": {"path": tmp_path, "field": "audio.array"}})


def test_lists_of_fixed_size_and_tensors(tmp_path):
    array = np.arange(24, dtype="f4").reshape(4, 3, 2)
    fixed = pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), 6)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(array)
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"unique_id": [1] * 4, "fixed": fixed, "tensors": tensors}), path)
    assert_wholes({"x": long(path, "fixed")}, {"1": array.reshape(4, 6)})
    assert_wholes({"x": long(path, "tensors")}, {"1": array})
    turned = array.reshape(1, 4, 3, 2).transpose(0, 2, 3, 1)
    tensor_type = pa.fixed_shape_tensor(pa.float32(), [4, 3, 2], permutation=[1, 2, 0])
    tensors = tensor_type.wrap_array(pa.array([array.ravel()], tensor_type.storage_type))
    pq.write_table(pa.table({"unique_id": [1], "y": tensors}), path)
    assert_wholes({"x": long(path)}, {"1": turned})


@pytest.mark.parametrize("id_type", [pa.string_view(), pa.binary_view(), pa.binary(1)])
def test_categories_of_any_text_are_ids_and_whole_decimals_are_exact(tmp_path, id_type):
    ids = pa.DictionaryArray.from_arrays([1, 0], pa.array([b"a", b"b"], id_type))
    values = pa.array([2**53 + 1, 2], pa.decimal128(38))
    save_stream(pa.table({"unique_id": ids, "y": values}), tmp_path / "t.arrow")
    expected = {"b": np.array([2**53 + 1]), "a": np.array([2])}
    assert_wholes({"x": long(tmp_path, dtype="int64")}, expected)


def test_arrow_may_list_files_but_not_hold_them(tmp_path):
    expected = recordings(tmp_path, "a.wav")
    audio_type = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    path = tmp_path / "t.arrow"
    save_stream(pa.table({"audio": pa.array([{"path": "a.wav"}], audio_type)}), path)
    assert_wholes({"x": path}, expected)
    save_stream(pa.table({"audio": pa.array([{"bytes": b"RIFF"}], audio_type)}), path)
    with pytest.raises(DataError, match="only from Parquet"):
        Corpus({"x": path})


def test_the_types_that_polars_writes(tmp_path):
    ids = pa.array(list("aba"), pa.string_view())
    vectors = pa.array([[1, 2], None, [3, None]], pa.large_list(pa.int8()))
    save_stream(pa.table({"unique_id": ids, "y": vectors}), tmp_path / "t.arrow")
    expected = {"a": np.array([[1, 2], [3, np.nan]], "f4"), "b": np.full((1, 2), np.nan, "f4")}
    assert_wholes({"x": long(tmp_path)}, expected)


def test_lists_as_text_without_a_type_are_refused(tmp_path):
    path = write(tmp_path / "t.csv", 'id,target\na,"[1, 2]"\n')
    with pytest.raises(DataError, match="a label is one class") as refusal:
        Corpus({"x": {"path": path, "field": "target"}})
    assert "set type: list" in str(refusal.value)


def test_a_cut_arrow_file_is_an_error(tmp_path):
    for suffix in ("arrow", "feather"):
        path = save(series(), tmp_path / f"t.{suffix}")
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(DataError, match=f"t.{suffix}: it is damaged"):
            Corpus({"x": long(path)})


# With everything else.


@pytest.fixture
def tables(tmp_path):
    frame = series((400, 330, 170))
    path = save(frame, tmp_path / "long.feather")
    cells = frame.groupby("unique_id", sort=False).price.agg(list).reset_index()
    of_lists = save(cells[::-1], tmp_path / "lists.jsonl")
    data = {"x": long(path), "store": long(path, "store", type="label")}
    return frame, data | {"price": lists(of_lists, "price", id_field="unique_id")}


def test_chunks_are_spans_of_the_chosen_ids(tables):
    frame, data = tables
    corpus = Corpus(data, select={"store": "s0"})
    batches = seqchunk.ChunkIterFactory(corpus, 2, chunk_length=50, shuffle=True, emit_starts=True)
    rows = list(chunks(batches.build_iter(1)))
    assert {name for name, _ in rows} == {"b", "c"}
    expected = grouped(frame, "unique_id", ["y", "price"])
    for name, row in rows:
        span = expected[name][int(row["chunk_starts"]) :][:50]
        np.testing.assert_array_equal(np.column_stack([row["x"], row["price"]]), span)
    copy = pickle.loads(pickle.dumps(batches))
    assert frozen(copy.build_iter(1)) == frozen(batches.build_iter(1))


def test_segments_cut_the_ids(tmp_path):
    frame = series()
    segments = write(tmp_path / "parts.csv", "id,recording,start,end\none,a,2,6\n")
    data = {"x": long(save(frame, tmp_path / "t.parquet"), segments=segments, sample_rate=1)}
    assert_wholes(data, {"one": grouped(frame, "unique_id", "y")["a"][2:6]})


def test_tables_on_a_server(tmp_path, tables):
    _, data = tables
    with serving(tmp_path) as server:
        remote = {
            name: keys | {"path": f"{server.url}/{keys['path'].name}"}
            for name, keys in data.items()
        }
        batches = frozen(factory(remote, 100).build_iter(1))
    assert batches == frozen(factory(data, 100).build_iter(1))


def test_the_commands(tmp_path, tables, capsys):
    _, data = tables
    assert_stored_alike(tmp_path, data)
    assert main(["inspect", str(recipe(tmp_path, data))]) == 0
    assert "columns, from a long table" in capsys.readouterr().out
    assert main(["check", str(recipe(tmp_path, data))]) == 0
    path = write(tmp_path / "bad.csv", "unique_id,y\na,1\nb,x\nc,2\n")
    assert "bad.csv, line 3: id 'b' has, as 'y', 'x'" in checked(
        tmp_path, {"x": long(path)}, capsys
    )


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "feather"])
def test_a_table_without_keys_is_refused_with_those_that_read_it(tmp_path, suffix):
    def advised(frame, name):
        path = save(frame, tmp_path / f"{name}.{suffix}")
        with pytest.raises(ConfigError) as refusal:
            Corpus({"x": path})
        options = re.findall(r"`(type: [^`]*)`", str(refusal.value))
        return [{"x": {"path": path, **yaml.safe_load(f"{{{keys}}}")}} for keys in options]

    frame = series()[["unique_id", "ds", "y"]]
    [as_frames] = advised(frame, "long")
    assert_wholes(as_frames, grouped(frame, "unique_id", "y"))

    _, as_frames = advised(episodes(), "robot")
    assert_wholes(as_frames, grouped(episodes(), "episode_index", "observation.state"))

    frame = pd.DataFrame({"item_id": ["p", "q"], "target": [[1, 2, 3], [4]]})
    as_lists, _ = advised(frame, "lists")
    assert_wholes(as_lists, {"p": np.array([1, 2, 3]), "q": np.array([4])})


@pytest.mark.parametrize("word", ["Total", "TOTALS", "Grand Total"])
def test_a_row_of_totals_is_no_series_unless_it_has_several_rows(tmp_path, word):
    path = save(series(), tmp_path / "sums.csv")
    path.write_text(path.read_text() + f"{word},,12.5,3,,\n")
    with pytest.raises(DataError, match=rf"sums.csv, line 30 is the only row of '{word}'"):
        Corpus({"x": long(path)})

    frame = series(ids=("b", "a", word))
    path = save(frame, tmp_path / "hierarchy.csv")
    assert_wholes({"x": long(path)}, grouped(frame, "unique_id", "y"))


def test_a_file_without_a_number_comes_before_its_numbered_sequels(tmp_path):
    frame = series()
    for number, name in enumerate(["data", "data2", "data10"]):
        save(frame[10 * number : 10 * number + 10], tmp_path / f"{name}.csv")
    assert_wholes({"x": long(tmp_path)}, grouped(frame, "unique_id", "y"))


@pytest.mark.parametrize("cell", [[0.5, 1.5], [7], np.array([[-1.5, 2], [3, 4]])])
def test_lists_in_a_csv_file_are_no_classes_unless_the_recipe_says_so(tmp_path, cell):
    path = save(pd.DataFrame({"id": ["p", "q"], "v": [cell, cell]}), tmp_path / "lists.csv")
    frames = {"p": np.zeros(3), "q": np.zeros(3)}
    keys = {"path": path, "field": "v"}
    with pytest.raises(DataError, match=r"lists\.csv holds lists .* set type: list"):
        Corpus({"x": frames, "v": keys})
    np.testing.assert_array_equal(dict(Corpus({"v": keys | {"type": "list"}}))["p"]["v"], cell)


def test_the_bins_of_pandas_stay_classes(tmp_path):
    bins = pd.cut([1, 7], [0, 5, 10], right=False)
    path = save(pd.DataFrame({"id": ["p", "q"], "v": bins}), tmp_path / "bins.csv")
    corpus = Corpus({"x": {"p": np.zeros(3), "q": np.zeros(3)}, "v": {"path": path, "field": "v"}})
    assert corpus.classes("v") == ["[0, 5)", "[5, 10)"]
