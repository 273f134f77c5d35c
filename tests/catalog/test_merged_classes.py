"""`classes` as a mapping merges labels into classes."""

import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from seqchunk.cli import main
from tests.helpers import chunks, frozen

STAGES = {"wake": "W", "deep": ["N3", "N4"], "light": ["N1"]}
LABELS = {"u0": "N4", "u1": "W", "u2": "N3", "u3": "N1", "u4": "?", "u5": "N4"}
NUMBER_OF = {"W": 0, "N3": 1, "N4": 1, "N1": 2}
SETTINGS = {"chunk_length": 4, "batch_size": 2, "drop_last": False, "chunk_shift_ratio": 1}


@pytest.fixture
def data(tmp_path):
    for name, label in LABELS.items():
        (tmp_path / "x" / label).mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "x" / label / f"{name}.npy", np.arange(40))
    (tmp_path / "x.scp").write_text(
        "".join(f"{name} {tmp_path}/x/{label}/{name}.npy\n" for name, label in LABELS.items())
    )
    (tmp_path / "y.txt").write_text("".join(f"{name} {label}\n" for name, label in LABELS.items()))
    labels = {"path": str(tmp_path / "y.txt"), "type": "label", "classes": STAGES}
    return {"x": str(tmp_path / "x.scp"), "y": labels}


def recipe(folder, **keys):
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump(SETTINGS | keys, sort_keys=False))
    return path


def stored(command, path):
    assert main([command, str(path), str(path.parent / command)]) == 0
    return path.parent / command / "recipe.yaml"


def numbers(corpus):
    return {name: int(sample["y"]) for name, sample in corpus}


@pytest.fixture(params=["table", "level", "arrays", "ClassLabel"])
def opener(request, tmp_path, data):
    if request.param == "arrays":
        arrays = {name: {"x": np.arange(40), "y": label} for name, label in LABELS.items()}
        return lambda **part: Corpus.from_arrays(arrays, {"y": {"classes": STAGES}}, **part)
    if request.param == "level":
        data["y"] = {"path": data["x"], "level": -2, "classes": STAGES}
    if request.param == "ClassLabel":
        names = sorted(set(LABELS.values()))
        table = pa.table({"id": list(LABELS), "label": list(map(names.index, LABELS.values()))})
        info = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
        table = table.replace_schema_metadata({"huggingface": json.dumps(info)})
        pq.write_table(table, tmp_path / "y.parquet")
        data["y"]["path"] = tmp_path / "y.parquet"
    return lambda **part: Corpus(data, **part)


def test_a_selection_names_classes_or_labels(opener):
    corpus = pickle.loads(pickle.dumps(opener(exclude={"y": "?"})))
    assert corpus.classes("y") == ["wake", "deep", "light"]
    assert numbers(corpus) == {key: NUMBER_OF[text] for key, text in LABELS.items() if text != "?"}
    assert opener(select={"y": "deep"}).ids == ["u0", "u2", "u5"]
    assert opener(select={"y": ["N3", "wake"]}).ids == ["u1", "u2"]
    assert numbers(opener(select={"y": "deep"}, exclude={"y": "N4"})) == {"u2": 1}
    assert Corpus(corpus, select={"y": "N4"}).ids == ["u0", "u5"]
    with pytest.raises(DataError, match=r"u4.* the label '\?'.*add it to a class"):
        ChunkIterFactory(opener(), **SETTINGS)


@pytest.mark.parametrize("command", ["pack", "index"])
def test_a_stored_corpus_has_the_same_batches_states_and_labels(tmp_path, data, command):
    path = recipe(tmp_path, data=data, exclude={"y": "?"})
    first = from_recipe(path)
    second = from_recipe(stored(command, path))
    assert frozen(second.build_iter(1)) == frozen(first.build_iter(1))
    assert second.build_iter(1).state_dict() == first.build_iter(1).state_dict()
    chosen = from_recipe(tmp_path / command / "recipe.yaml", select={"y": ["N4", "light"]})
    assert numbers(chosen.dataset) == {"u0": 1, "u3": 2, "u5": 1}


def test_a_state_follows_the_numbers(tmp_path, data):
    def factory(classes):
        data["y"]["classes"] = classes
        return from_recipe(recipe(tmp_path, data=data, exclude={"y": "?"}))

    state = factory(STAGES).build_iter(1).state_dict()
    factory({"a": "W", "b": ["N4", "N3"], "c": "N1"}).resume(state)
    with pytest.raises(ConfigError, match="stream y"):
        factory({"wake": "W", "deep": "N4", "light": ["N1", "N3"]}).resume(state)


def test_splits_and_corpora_share_the_numbers(tmp_path, data):
    other = data | {"y": data["y"] | {"classes": {"odd": "?", "deep": list(NUMBER_OF)}}}
    corpora = {"a": {"data": data, "exclude": {"y": "?"}}, "b": {"data": other}}
    both = from_recipe(recipe(tmp_path, corpora=corpora, select={"y": ["N4", "odd"]})).dataset
    assert numbers(both) == {"a/u0": 1, "a/u5": 1, "b/u0": 1, "b/u4": 3, "b/u5": 1}
    splits = {"test": {"data": other, "select": {"y": ["odd", "W"]}}}
    test = from_recipe(recipe(tmp_path, data=data, splits=splits), "test").dataset
    assert test.classes("y") == ["wake", "deep", "light", "odd"]
    assert numbers(test) == {"u1": 1, "u4": 3}


@pytest.mark.parametrize(
    ("classes", "labels"),
    [({"odd": "?", "deep": ["S4", "N3"]}, ["S4", "?", "N3"]), (None, ["deep", "odd", "deep"])],
)
def test_combined_corpora_keep_their_labels(classes, labels):
    def corpus(labels, classes):
        arrays = {str(n): {"x": np.arange(4), "y": label} for n, label in enumerate(labels)}
        return Corpus.from_arrays(arrays, {"y": {"classes": classes}})

    first = corpus(["N3", "W", "N4"], STAGES)
    both = Corpus.concat({"a": first, "b": corpus(labels, classes)})
    assert Corpus(both, select={"y": "deep"}, exclude={"y": "N4"}).ids == ["a/0", "b/0", "b/2"]
    assert numbers(Corpus(both, select={"y": ["W", "odd"]})) == {"a/1": 0, "b/1": 3}
    # A label of two classes leaves only the classes to choose from.
    both = Corpus.concat({"a": first, "b": corpus(["N3"], {"light": "N3"})})
    assert Corpus(both, select={"y": "light"}).ids == ["b/0"]
    with pytest.raises(ConfigError, match="names 'N3', which is no class"):
        Corpus(both, select={"y": "N3"})


def test_a_split_that_lacks_the_mapping_is_refused(tmp_path, data):
    splits = {"test": {"data": data | {"y": data["y"] | {"classes": None}}}}
    with pytest.raises(ConfigError, match=r"label 'N1', which .* into the class 'light'"):
        from_recipe(recipe(tmp_path, data=data, splits=splits), "test")


def test_a_pattern_gives_labels_to_merge(data):
    data["y"] = {"path": data["x"], "pattern": "u{label}", "classes": {"b": [1, 2], "a": 0}}
    corpus = Corpus(data, exclude={"y": [3, 4, 5]})
    assert numbers(corpus) == {"u0": 1, "u1": 0, "u2": 0}


def test_weights_name_classes(data):
    corpus = Corpus(data, exclude={"y": "?"})

    def counts(weights):
        factory = ChunkIterFactory(corpus, **SETTINGS, balance_by="y", weights=weights)
        return Counter(int(n) for _, batch in factory.build_iter(1) for n in batch["y"])

    assert set(counts({"deep": 0})) == {0, 2}
    assert counts({"W": 3}) == counts({"wake": 3}) != counts({})
    with pytest.raises(ConfigError, match=r"label 'N3'.* into 'deep': name that"):
        counts({"N3": 2})
    with pytest.raises(ConfigError, match="'wake' twice"):
        counts({"W": 2, "wake": 3})


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("{a: [W, N1], b: W}", "label 'W' under 'a' and under 'b'"),
        ("{a: [W, W]}", "classes.a names 'W' more than once"),
        ("{no: W}", "got False: put it in quotes"),
        ("{a: [yes]}", "got True: put it in quotes"),
        ("{a: , b: W}", "classes.a needs a label"),
        ("{a: {b: W}}", "classes.a needs a name"),
        ("{}", "classes must be a list of names"),
    ],
)
def test_a_wrong_mapping_is_refused(data, classes, message):
    data["y"]["classes"] = yaml.safe_load(classes)
    with pytest.raises(ConfigError, match=message):
        Corpus(data)


def test_numbers_may_be_classes_and_labels():
    arrays = {f"u{n}": {"x": np.arange(4), "y": n} for n in range(4)}
    streams = {"y": {"classes": yaml.safe_load("{0: [1, 2], N: 3, none: []}")}}
    corpus = Corpus.from_arrays(arrays, streams, exclude=["u0"])
    assert corpus.classes("y") == ["0", "N", "none"]
    assert numbers(corpus) == {"u1": 0, "u2": 0, "u3": 1}
    # The label 0 is not of the class 0, so neither may pass for the other.
    with pytest.raises(DataError, match="the label '0'"):
        Corpus.from_arrays(arrays, streams)["u0"]
    with pytest.raises(ConfigError, match="names '0', which is a label, but also the class"):
        Corpus.from_arrays(arrays, streams, exclude={"y": 0})


SPANS = [(0, 8, "W"), (8, 16, "N3"), (12, 24, "N4"), (24, 28, "N3"), (28, 32, "?"), (32, 40, "N4")]


def spans(folder, rows):
    lines = [f"u0,{start},{stop},{label}\n" for start, stop, label in rows]
    (folder / "spans.csv").write_text("id,start,end,stage\n" + "".join(lines))
    return str(folder / "spans.csv")


def regions_of(factory):
    return [
        (int(row["x"][0]), int(row["x"][0] + row["x_lengths"]), int(row["stage"]))
        for _, row in chunks(factory.build_iter(1, shuffle=False))
    ]


@pytest.mark.parametrize(
    ("join", "left_out", "expected"),
    [
        (None, [], [(0, 8, 0), (8, 24, 1), (24, 28, 1), (32, 40, 1)]),
        (None, ["N4"], [(0, 8, 0), (8, 16, 1), (24, 28, 1)]),
        (None, ["deep"], [(0, 8, 0)]),
        (40, [], [(0, 8, 0), (8, 28, 1), (32, 40, 1)]),
        (40, ["N4"], [(0, 8, 0), (8, 16, 1), (24, 28, 1)]),
    ],
)
def test_regions_of_one_class_are_joined(tmp_path, data, join, left_out, expected):
    regions = {"path": spans(tmp_path, SPANS), "label": "stage", "classes": STAGES, "join": join}
    keys = {"data": {"x": {"path": data["x"], "sample_rate": 1}}, "regions": regions}
    keys |= {"exclude": {"stage": ["?", *left_out]}, "chunk_length": "whole", "batch_size": 1}
    path = tmp_path / "recipe.yaml"
    path.write_text(yaml.safe_dump(keys, sort_keys=False))
    for source in (path, stored("pack", path)):
        factory = from_recipe(source)
        assert factory.dataset.classes("stage") == ["wake", "deep", "light"]
        assert sorted(regions_of(factory)) == expected


def test_stored_regions_get_new_classes_and_keep_their_edges(tmp_path, data):
    regions = {"path": spans(tmp_path, SPANS), "label": "stage"}
    keys = {"data": {"x": {"path": data["x"], "sample_rate": 1}}, "regions": regions}
    path = tmp_path / "recipe.yaml"
    path.write_text(yaml.safe_dump(keys | {"chunk_length": "whole", "batch_size": 1}))
    pack = stored("pack", path)
    regions = {"path": pack.parent / "00-data/regions", "label": "stage", "classes": STAGES}
    factory = from_recipe(pack, regions=regions, exclude={"stage": ["?", "W"]})
    assert sorted(regions_of(factory)) == [(8, 16, 1), (12, 24, 1), (24, 28, 1), (32, 40, 1)]


def test_events_share_the_column_of_their_class(tmp_path, data):
    rows = [span for span in SPANS if span[2] != "?"]
    events = {"path": spans(tmp_path, rows), "type": "events", "field": "stage", "classes": STAGES}
    corpus = Corpus({"x": {"path": data["x"], "sample_rate": 1}, "y": events})
    expected = np.zeros((40, 3), np.float32)
    for start, stop, label in rows:
        expected[start:stop, NUMBER_OF[label]] = 1
    assert corpus.classes("y") == ["wake", "deep", "light"]
    np.testing.assert_array_equal(corpus["u0"][1]["y"], expected)
