"""Rows in place of the table of `regions` or `skip`, against the same table as a file."""

import collections

import numpy as np
import pandas as pd
import pytest
import torch

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.cli import main
from tests.helpers import chunks, frozen, ramps

TABLE = pd.DataFrame(
    {
        "id": ["u1", "u0", "u0"],
        "start": [0.1, 0.3, 1.25],
        "end": [1.7, 0.9, 2.0],
        "stage": ["W", "REM", "W"],
    }
)
Row = collections.namedtuple("Row", "who first last what")
FORMS = {
    "tuples": lambda: list(TABLE.itertuples(index=False, name=None)),
    "lists": lambda: TABLE.to_numpy().tolist(),
    "texts": lambda: TABLE.astype(str).to_numpy().tolist(),
    "records": lambda: TABLE.to_dict("records"),
    "frame": lambda: TABLE,
    "with an index": TABLE.itertuples,
    "other fields": lambda: [Row(*row) for row in TABLE.to_numpy()],
    "array": TABLE.to_numpy,
    "record array": TABLE.to_records,
    "numpy scalars": lambda: zip(
        TABLE["id"].to_numpy(str),
        TABLE["start"].to_numpy(np.float32),
        torch.tensor(TABLE["end"].tolist()),
        TABLE["stage"].to_numpy(bytes),
        strict=True,
    ),
    "durations": lambda: [
        {"filename": name, "onset": start, "duration": round(end - start, 2), "stage": stage}
        for name, start, end, stage in TABLE.to_numpy()
    ],
    "units": lambda: [
        ("u1", "100ms", "1.7s", "W"),
        ("u0", 0.3, "0.015min", "REM"),
        ("u0", "1.25 s", 2, "W"),
    ],
    "values": lambda: dict(enumerate(TABLE.to_numpy())).values(),
    "mixed": lambda: [TABLE.to_dict("records")[0], *TABLE.to_numpy().tolist()[1:]],
}


def epoch(**keys):
    corpus = Corpus.from_arrays(ramps([30, 20, 10]), {"x": {"sample_rate": 10}}, **keys)
    factory = seqchunk.ChunkIterFactory(corpus, batch_size=1, chunk_length="whole")
    return frozen(factory.build_iter(0))


@pytest.fixture
def table(tmp_path):
    TABLE.to_csv(tmp_path / "spans.csv", index=False)
    return tmp_path / "spans.csv"


@pytest.mark.parametrize("form", FORMS)
def test_rows_give_what_their_file_gives(table, form):
    rows = FORMS[form]
    keys = {"label": "stage", "classes": ["W", "REM"], "margin": [1, 0]}
    assert epoch(regions={"path": rows(), **keys}) == epoch(regions={"path": table, **keys})
    assert epoch(regions=rows()) == epoch(regions=table)
    assert epoch(skip=rows()) == epoch(skip=table)


@pytest.mark.parametrize("key", ["regions", "skip"])
def test_rows_that_cannot_be_read_again_or_at_all_are_refused(key):
    rows = TABLE.itertuples()
    epoch(**{key: rows})
    with pytest.raises(ConfigError, match="used up: give a list"):
        epoch(**{key: rows})
    with pytest.raises(ConfigError, match=r"as a list of \(id, start, end\)"):
        epoch(**{key: [object()]})
    with pytest.raises(DataError, match="row 1: expected an id, a start and an end"):
        epoch(**{key: pd.DataFrame([("u0", 0, 1)])})
    with pytest.raises(ConfigError, match="`unit: ms` contradicts"):
        epoch(**{key: {"path": [("u0", 0, "1s")], "unit": "ms"}})


def test_rows_stand_beside_the_other_rules_of_skip(table, tmp_path):
    first, *others = FORMS["tuples"]()
    (tmp_path / "a.csv").write_text("id,start,end\nu1,0.1,1.7\n")
    (tmp_path / "none.csv").write_text("id,start,end\n")
    paths = [str(tmp_path / name) for name in ("a.csv", "none.csv", "none.csv")]
    for skip in (
        ["nan", first, {"silence": -50, "length": 500}, *others],
        [[first], {"path": others}, []],
        [paths, *others],
        [{"path": "u1", "start": 0.1, "end": 1.7}, others],
        [{"path": [("u1", 100, 1700)], "unit": "ms"}, *others],
        [{"path": [{"utt": "u1", "start": 0.1, "end": 1.7}], "id_field": "utt"}, *others],
    ):
        assert epoch(skip=skip) == epoch(skip=table)


def test_rows_in_a_recipe_are_no_paths(tmp_path, capsys):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data" / "7.npy", np.arange(20))
    path = tmp_path / "recipe.yaml"
    path.write_text(
        "data: {x: data}\nchunk_length: whole\nbatch_size: 1\n"
        "regions: {path: [[7, 0, 8, a], {id: '7', start: 10, end: 12, kind: b}], label: kind}\n"
        "skip: [nan, [7, 2, 7]]\n"
        "splits: {valid: {regions: {path: [[7, 15, 17, b]], label: kind}}}\n"
    )

    def rows(recipe, split=None, **keys):
        batches = seqchunk.from_recipe(recipe, split, **keys).build_iter(0)
        return sorted((row["x"].tolist(), int(row["kind"])) for _, row in chunks(batches))

    assert main(["check", str(path)]) == main(["inspect", str(path)]) == 0
    for command in ("pack", "index"):
        assert main([command, str(path), str(tmp_path / command)]) == 0
    for recipe in (path, tmp_path / "pack/recipe.yaml", tmp_path / "index/recipe.yaml"):
        assert rows(recipe) == [([0, 1], 0), ([7], 0), ([10, 11], 1)]
        assert rows(recipe, "valid") == [([15, 16], 1)]
    assert rows(path, skip=iter([("7", 0, 11)])) == [([11], 1)]
    section = {"data": {"x": "data"}, "regions": {"path": [("7", 1, 3, "${a}")], "label": "kind"}}
    recipe = {"corpora": {"c": section}, "skip": [("c/7", 2, 3)], "chunk_length": 1}
    assert rows(recipe, folder=tmp_path, batch_size=1) == [([1], 0)]


@pytest.mark.parametrize("key", ["regions", "skip"])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("u0", 2, 1), "row 2: expected a start of at least 0 and an end not before it"),
        (("u0", float("nan"), 1), "row 2: .* got nothing and '1'"),
        (("u0", "soon", 1), "row 2: .* got 'soon'"),
        (("u0", 1), r"row 2: expected \(id, start, end\)"),
        (("u0", 1, 2, "W", 0.9), r"row 2: expected \(id, start, end\)"),
        ((pd.NA, 1, 2), "row 2: it has no id"),
        ({"utt": "u0", "start": 1, "end": 2}, "row 2: expected an id.* set id_field"),
        ({"id": "u0", "from": 1, "to": 2}, "row 2: expected an id, a start"),
    ],
)
def test_a_wrong_row_is_named(key, row, message):
    with pytest.raises(DataError, match=f"{key}, {message}"):
        epoch(**{key: [("u1", 0, 1), row]})


def test_other_slips_say_what_to_write():
    with pytest.raises(DataError, match="single row goes in a list"):
        epoch(regions=("u0", 0, 1))
    with pytest.raises(ConfigError, match="single row goes in a list"):
        epoch(skip=("u0", 0, 1))
    with pytest.raises(DataError, match="same part of every sequence, write regions"):
        epoch(skip={"start": 0, "end": 1})
    with pytest.raises(DataError, match="label as a fourth item"):
        epoch(regions={"path": [("u0", 0, 1)], "label": "stage"})
