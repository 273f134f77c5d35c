"""The user's own values beside streams of files, against the same values in files."""

import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from tests.helpers import chunks, frozen, write_audio

LENGTHS = [800, 480, 640]
FEATURES = {
    f"u{n}": np.arange(2 * length // 80, dtype=np.float32).reshape(-1, 2) + 100 * n
    for n, length in enumerate(LENGTHS)
}
BACKWARDS = dict(reversed(FEATURES.items()))
SETTINGS = {"batch_size": 2, "chunk_length": 160, "shuffle": True}


@pytest.fixture
def audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("npy").mkdir()
    for name, features in FEATURES.items():
        np.save(f"npy/{name}.npy", features)
    return write_audio(tmp_path / "wavs", LENGTHS)[0]


def batches(corpus, **keys):
    return seqchunk.ChunkIterFactory(corpus, **(SETTINGS | keys)).build_iter(1)


@pytest.mark.parametrize(
    "keys",
    [
        {"hop": 80},
        {"sample_rate": 100, "margin": [1, 1], "channel": 1, "dtype": "float64"},
        {"hop": 80, "normalize": "sequence"},
        {"role": "whole", "time_axis": 0},
        {"role": "crop", "length": 3},
        {"role": "random", "length": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("part", [{}, {"exclude": ["u1"], "regions": {"end": "50%"}}], ids=str)
def test_arrays_give_the_batches_and_the_state_of_their_files(audio, keys, part):
    # A random stream is drawn from in its own order. Any other follows the first stream's.
    arrays = FEATURES if keys.get("role") == "random" else BACKWARDS
    given = Corpus({"audio": audio, "x": {"path": arrays, **keys}}, **part)
    of_files = batches(Corpus({"audio": audio, "x": {"path": "npy", **keys}}, **part))
    next(of_files)
    factory = seqchunk.ChunkIterFactory(pickle.loads(pickle.dumps(given)), **SETTINGS)
    assert frozen(factory.resume(of_files.state_dict())) == frozen(of_files)


def test_labels_numbers_text_and_tags_stand_beside_files(audio):
    data = {
        "speaker": {"u2": "b", "u0": "b", "u1": "a"},
        "audio": audio,
        "age": {"u0": np.int16(30), "u1": np.int16(40), "u2": np.int16(50)},
        "digit": {"path": pd.Series({"u0": 10, "u1": 9, "u2": 9}), "type": "label"},
        "text": {"path": {"u0": "${HOME}", "u1": "", "u2": b"c"}, "type": "text"},
        "birds": {"path": {"u0": ("owl", "jay"), "u1": "owl", "u2": np.array([])}, "type": "tags"},
    }
    recipe = {"data": data, "chunk_length": "whole", "batch_size": 1}
    corpus = seqchunk.from_recipe(recipe).dataset
    assert corpus.ids == ["u2", "u0", "u1"]
    _, first = corpus["u0"]
    assert [first[name] for name in ("speaker", "age", "digit", "text")] == [1, 30, 1, "${HOME}"]
    assert first["age"].dtype == np.int16
    assert [fields["birds"].tolist() for _, fields in corpus] == [[0, 0], [1, 1], [0, 1]]
    for select in ({"speaker": ["a"]}, {"age": {"min": 35, "max": 45}}, {"text": [""]}):
        assert Corpus(data, select=select).ids == ["u1"]
    assert Corpus(data, exclude={"birds": ["jay"]}).ids == ["u2", "u1"]


def test_arrays_may_come_first_and_are_not_copied(audio):
    with h5py.File("store.h5", "w") as store:
        store.update(FEATURES)
    tensors = {name: torch.zeros(len(features)) for name, features in FEATURES.items()}
    with h5py.File("store.h5") as store:
        corpus = Corpus({"own": tensors, "lazy": store, "files": "npy"})
        tensors["u1"] += 1
        for name, row in chunks(batches(corpus, chunk_length=2)):
            assert np.array_equal(row["lazy"], row["files"])
            assert row["own"].tolist() == [name == "u1"] * 2


def test_a_pickle_holds_only_what_is_chosen():
    arrays = {"small": np.zeros(5), "large": np.zeros(100_000)}
    assert len(pickle.dumps(Corpus({"x": arrays}, select=["small"]))) < 20_000


def test_segments_cut_arrays_and_take_their_recordings_values(audio):
    Path("segments").write_text("s1 u0 0.02 0.06\ns2 u2 0 0.03\n")
    data = {
        "audio": {"path": audio, "segments": "segments"},
        "x": {"path": FEATURES, "segments": "segments", "sample_rate": 100},
        "speaker": {"u0": "b", "u1": "c", "u2": "a"},
    }
    _, fields = Corpus(data)["s1"]
    assert np.array_equal(fields["x"], FEATURES["u0"][2:6])
    assert fields["speaker"] == 1


def test_recipes_take_them_in_keywords_splits_and_corpora(audio):
    Path("recipe.yaml").write_text("data: {audio: wavs}\nchunk_length: 160\nbatch_size: 2\n")
    lists = {name: features.tolist() for name, features in FEATURES.items()}
    data = {"audio": audio, "x": {"path": lists, "hop": 80, "dtype": "float32"}}
    wanted = frozen(batches(Corpus({"audio": audio, "x": {"path": "npy", "hop": 80}})))
    factory = seqchunk.from_recipe("recipe.yaml", data=data, shuffle=True)
    assert frozen(factory.build_iter(1)) == wanted

    def section(label):
        return {"data": {"x": FEATURES, "y": dict.fromkeys(FEATURES, label)}}

    recipe = section("dog") | {"chunk_length": 2, "batch_size": 1}
    recipe["splits"] = {"valid": {"corpora": {"one": section("ant"), "two": section("dog")}}}
    valid = seqchunk.from_recipe(recipe, "valid").dataset
    assert valid.classes("y") == ["dog", "ant"]
    assert valid["one/u2"][1]["y"] == 1


@pytest.mark.parametrize("kind", ["spans", "events"])
def test_spans_by_id_or_as_rows_give_what_their_table_gives(audio, kind):
    Path("spans.csv").write_text(
        "id,start,end,what\nu0,10,50,a\nu0,40,90,b\nu2,0,20,a\n",
    )
    by_id = {
        "u0": [(10, 50, "a"), {"start": 40, "end": 90, "what": "b"}],
        "u1": [],
        "u2": [[np.int64(0), 20, "a"]],
    }
    rows = [("u0", 10, 50, "a"), ("u0", 40, 90, "b"), ("u2", 0, 20, "a")]
    keys = {"type": kind, "unit": "ms", "field": "what"}
    wanted = frozen(batches(Corpus({"audio": audio, "y": {"path": "spans.csv", **keys}})))
    for given in (by_id, rows):
        assert frozen(batches(Corpus({"audio": audio, "y": {"path": given, **keys}}))) == wanted


def test_from_arrays_takes_spans():
    arrays = {"a": {"x": np.zeros(40), "words": [(0.5, 1.5, "one"), (2.5, 3, "two")]}}
    corpus = Corpus.from_arrays(arrays, {"x": {"sample_rate": 10}, "words": {"type": "spans"}})
    rows = chunks(batches(corpus, chunk_length="2s", chunk_shift_ratio=1, shuffle=False))
    assert [row["words"].tolist() for _, row in rows] == [
        [["0.5", "1.5", "one"]],
        [["0.5", "1.0", "two"]],
    ]
    with pytest.raises(DataError, match="type: spans"):
        Corpus.from_arrays(arrays)
    arrays["a"]["words"].append((4, 3, "three"))
    with pytest.raises(DataError, match="id 'a', stream 'words', row 3: expected a start"):
        Corpus.from_arrays(arrays, {"x": {"sample_rate": 10}, "words": {"type": "spans"}})


@pytest.mark.parametrize("value", ["a", 1.5])
@pytest.mark.parametrize(
    "keys", [{"role": "aligned"}, {"role": "random"}, {"role": "crop", "length": 2}], ids=str
)
def test_a_role_changes_nothing_for_a_single_value(value, keys):
    arrays = {"a": {"x": np.arange(320), "y": value}}
    wanted = frozen(batches(Corpus.from_arrays(arrays)))
    assert frozen(batches(Corpus.from_arrays(arrays, {"y": keys}))) == wanted


def test_from_arrays_keeps_the_order_of_its_random_streams():
    sample = dict.fromkeys(["x", "noise", "other", "echo"], np.ones(320)) | {"speaker": "a"}
    random = {"role": "random"}
    streams = {"echo": random, "other": random | {"same": "speaker"}, "noise": random}
    _, batch = next(batches(Corpus.from_arrays({"a": sample, "b": sample}, streams)))
    assert list(batch) == list(sample)
    with pytest.raises(ConfigError, match="16000"):
        Corpus.from_arrays({"a": sample}, {"x": 16000})


def test_other_streams_take_their_ids_from_arrays(audio):
    Path("lines.txt").write_text("c\na\nb\n")
    lines = {"path": "lines.txt", "type": "label", "join": "position"}
    assert Corpus({"x": BACKWARDS, "y": lines})["u2"][1]["y"] == 2
    corpus = Corpus.from_arrays({"dog_1": {"x": np.ones(2)}}, {"y": {"pattern": "{label}_*"}})
    assert corpus.classes("y") == ["dog"]


def test_ids_may_be_named_like_keys():
    corpus = Corpus({"x": {"path": np.ones(2), "length": np.ones(3), 7: np.ones(4)}})
    assert corpus.ids == ["path", "length", "7"]
    for ids in (["pat1", "pat2"], ["pat1", "control1"], ["bath", "data"]):
        data = {"x": dict.fromkeys(ids, np.ones(2)), "y": dict.fromkeys(ids, "a")}
        assert Corpus(data).ids == ids


@pytest.mark.parametrize(
    ("stream", "error", "message"),
    [
        ({"u0": 1, "u1": 2}, DataError, "'u2' is in stream 'audio'.* missing from stream 'x'"),
        (FEATURES | {"u3": np.ones(2)}, DataError, "'u3' is in stream 'x'"),
        ({1: 1, "1": 2}, DataError, "same as text"),
        ({"pth": "npy"}, ConfigError, "did you mean 'path'"),
        ({"file": "npy", "hop": 80}, ConfigError, "unknown key 'file'"),
        ({"hop": 80, **FEATURES}, ConfigError, r"go under path, as in \{path: "),
        ({"arrays": FEATURES}, ConfigError, "go under path"),
        ({"folder": "npy"}, ConfigError, "unknown key 'folder'"),
        ({"u0": "a", "u1": None}, DataError, "but id 'u1' has None"),
        ({"path": {}}, ConfigError, "empty mapping"),
        ({"u0": "npy/u0.npy"}, ConfigError, "holds the values themselves"),
        ({"path": FEATURES, "type": "npy"}, ConfigError, "type does not apply to arrays"),
        ({"path": FEATURES, "field": "a"}, ConfigError, "field does not apply to arrays"),
        ({"u0": ["a", "b"]}, DataError, "set type: tags"),
        ({"path": {"u0": (0, 1, "a")}, "type": "spans"}, DataError, "'u0'.* needs a list of"),
        (list(FEATURES.values()), ConfigError, "must be a path"),
    ],
)
def test_slips_are_named(audio, stream, error, message):
    with pytest.raises(error, match=message):
        Corpus({"audio": audio, "x": stream})
