"""`join: position`: files whose nth line belongs to the first stream's nth row."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import soundfile

import seqchunk
from seqchunk.cli import main
from tests.comparing import factory, refusal
from tests.helpers import frozen
from tests.manifests.common import assert_stored_alike, jsonl, recipe, recordings, write

NAMES = ["c", "a", "b"]


@pytest.fixture
def audio(tmp_path):
    """fairseq's manifest of 800, 880 and 960 samples, in an order that is not sorted."""
    recordings(tmp_path / "wav", *(f"{name}.wav" for name in NAMES))
    rows = "".join(f"{name}.wav\t{800 + 80 * n}\n" for n, name in enumerate(NAMES))
    return write(tmp_path / "train.tsv", f"{tmp_path / 'wav'}\n{rows}")


def beside(audio, name, text, **keys):
    path = write(audio.with_name(name), text)
    return {"audio": audio, "x": {"path": path, "join": "position", **keys}}


def values(data, **part):
    corpus = seqchunk.Corpus(data, **part)
    if data["x"].get("type") == "label":
        return {name: corpus.classes("x")[row["x"]] for name, row in corpus}
    return {name: np.asarray(row["x"]).tolist() for name, row in corpus}


def units_and_text():
    rng = np.random.default_rng(0)
    units = [rng.integers(0, 5, 10 + n).tolist() for n in range(3)]
    return units, "".join(" ".join(map(str, row)) + "\n" for row in units)


def test_hubert(tmp_path, audio, capsys):
    units, text = units_and_text()
    data = beside(audio, "train.km", text, type="text_int", hop=80)
    assert values(data) == dict(zip(NAMES, units, strict=True))
    assert values(data, select=["b", "a"]) == {"a": units[1], "b": units[2]}
    assert values(data, exclude=["c"]) == {"a": units[1], "b": units[2]}
    made = factory(data, "whole", fit="crop", tail="drop", shuffle=True)
    for ids, batch in made.build_iter(1):
        for name, start, row in zip(ids, batch["chunk_starts"] // 80, batch["x"], strict=True):
            assert row.tolist() == units[NAMES.index(name)][start : start + 10]
    assert frozen(pickle.loads(pickle.dumps(made)).build_iter(1)) == frozen(made.build_iter(1))
    assert_stored_alike(tmp_path, data)
    assert main(["check", str(tmp_path / "recipe.yaml")]) == 0
    assert main(["inspect", str(tmp_path / "recipe.yaml")]) == 0
    assert "ids from the rows of stream 'audio', by position" in capsys.readouterr().out
    del data["x"]["type"]
    assert values(data)["c"] == units[0]


@pytest.mark.parametrize(
    ("name", "text", "keys", "expected"),
    [
        ("t.wrd", "# A  B \n\nc d\n", {"type": "text"}, ["# A  B ", "", "c d"]),
        ("t.ltr", "\ufeffA |\r\nB |\r\nC |", {"type": "text"}, ["A |", "B |", "C |"]),
        ("t.wrd", "one\ntwo\nthree\n\n\n", {"type": "text"}, ["one", "two", "three"]),
        ("t.txt", "big dog\n cat \nowl\n\n", {"type": "label"}, ["big dog", "cat", "owl"]),
        ("mos.csv", "1.5\n-2\n3e1\n", {"type": "number"}, [1.5, -2, 30]),
        ("t.csv", "kind\ndog\ncat\nowl\n", {"type": "label"}, ["dog", "cat", "owl"]),
        ("t.csv", "id,y\n9,1\n9,2\n9,3\n", {"type": "number", "field": "y"}, [1, 2, 3]),
        ("t.csv", 'n,text\n1,"u\n\n"\n\n2,v\n3,\n', {"type": "text"}, ["u\n\n", "v", ""]),
        ("t.lst", "1|u\n2|v\n3|w\n", {"type": "text", "columns": ["n", "text"]}, ["u", "v", "w"]),
        ("t.jsonl", '{"y": [1, 2]}\n' * 3, {"type": "list", "role": "whole"}, [[1, 2]] * 3),
    ],
    ids=range(10),
)
def test_values(audio, name, text, keys, expected):
    assert values(beside(audio, name, text, **keys)) == dict(zip(NAMES, expected, strict=True))


def test_a_column_that_pandas_wrote(tmp_path, audio):
    frame = pd.DataFrame({"score": [0.5, 0.25, 4.0], "kind": ["x", "y", "x"]})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv")
    for name in ("t.parquet", "t.csv"):
        keys = {"path": tmp_path / name, "join": "position", "type": "number", "field": "score"}
        assert list(values({"audio": audio, "x": keys}).values()) == frame["score"].tolist()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("clean.lst", "clean/z.wav\nclean/y.wav\nclean/z.wav\n"),
        ("clean.csv", "path\nclean/z.wav\nclean/y.wav\nclean/z.wav\n"),
        ("clean.tsv", "FOLDER\nz.wav\t800\ny.wav\t880\nz.wav\t800\n"),
    ],
    ids=range(3),
)
def test_lists_of_files(tmp_path, audio, name, text):
    clean = recordings(tmp_path / "clean", "z.wav", "y.wav", channels=2)
    data = beside(audio, name, text.replace("FOLDER", str(tmp_path / "clean")), role="whole")
    expected = [clean[name].tolist() for name in "zyz"]
    assert values(data) == dict(zip(NAMES, expected, strict=True))
    assert_stored_alike(tmp_path, data)


@pytest.mark.parametrize(
    ("text", "kind", "cause"),
    [
        ("1\n2\n", "label", "has 2 lines, and"),
        ("1\n2\n3\n4\n", "text", "has 4 lines, and"),
        ("", "number", "has 0 lines, and"),
        ("1\n\n2\n3\n", "label", "x.txt, line 2"),
        ("1\n3\n\n", "label", "has 2 lines, and"),
        ("1\n\n2\n\n", "text", "x.txt, line 2"),
    ],
)
def test_other_counts_are_refused(audio, text, kind, cause):
    message = refusal(beside(audio, "x.txt", text, type=kind))
    assert cause in message and "x.txt has" in message and "train.tsv has 3 rows" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y,z\n1,1\n,\n2,2\n3,3\n", "line 3 is empty"),
        ('y\n""\n1\n2\n', "line 2 is empty"),
        ("y\n1\n\n2\n3\n", "line 3 is empty"),
        ("u\nv\nw\n", "columns: [label]"),
    ],
)
def test_rows_that_a_table_would_lose(audio, text, cause):
    assert cause in refusal(beside(audio, "x.csv", text, type="label", field=text[0]))


def test_a_blank_line_spoils_only_its_row(audio, caplog):
    data = beside(audio, "x.txt", "1\n\n3\n", type="number")
    assert "line 2: id 'a' has a blank line" in refusal(data)
    batches = factory(data, on_error="replace").build_iter(1)
    pairs = {pair for ids, batch in batches for pair in zip(ids, batch["x"].tolist(), strict=True)}
    assert pairs == {("c", 1), ("b", 3)}
    assert values(beside(audio, "x.wrd", "1\n2\n\n", type="text"))["b"] == ""
    assert "ends in a blank line" in caplog.text


def test_several_files(tmp_path):
    recordings(tmp_path, "a.wav", "b.wav", "c.wav")
    lists = [write(tmp_path / "1.lst", "b.wav\na.wav\n"), write(tmp_path / "2.lst", "c.wav\n")]
    labels = [write(tmp_path / "y_2.txt", "1\n2\n\n"), write(tmp_path / "y_10.txt", "3")]
    whole = tmp_path / "all.gz"
    whole.write_bytes(gzip.compress(b"1\n2\n3\n"))

    def data(path):
        return {"audio": lists, "x": {"path": path, "type": "number", "join": "position"}}

    assert values(data(labels)) == values(data(whole)) == {"b": 1, "a": 2, "c": 3}
    assert "y_10.txt has 1 line, and" in refusal(data(labels[::-1]))
    assert "y_10.txt comes before" in refusal(data(tmp_path / "y_*.txt"))


def test_segments(tmp_path, audio):
    segments = write(tmp_path / "segments", "s2 b 0.02 0.05\ns1 c 0 0.03\n")
    units, text = units_and_text()
    data = beside(audio, "x.txt", "dog\ncat\n", type="label")
    data["audio"] = {"path": audio, "segments": segments}
    assert values(data) == {"s2": "dog", "s1": "cat"}
    data["x"] = beside(audio, "x.km", text, segments=segments, sample_rate=100)["x"]
    assert values(data) == {"s2": units[2][2:5], "s1": units[0][:3]}


def test_the_entries_that_nemo_skips_have_lines(tmp_path):
    recordings(tmp_path, "a.wav", "b.wav")
    entries = [{"audio_filepath": "b.wav"}, {"_skipme": 1}, {"audio_filepath": "a.wav"}]
    manifest = jsonl(tmp_path / "m.json", *entries)
    for kind in ("label", "text"):
        data = beside(manifest, "x.txt", "dog\n\nowl\n", type=kind)
        assert values(data) == {"b": "dog", "a": "owl"}
        assert values(data, exclude={"x": ["dog"]}) == {"a": "owl"}
    data = beside(manifest, "x.txt", "dog\n\nowl\n", type="label")
    assert_stored_alike(tmp_path, data)
    assert "with the 1 that it skips" in refusal(beside(manifest, "x.txt", "u\nv\n", type="label"))


def test_a_kaldi_table_of_units_keeps_its_numbers_as_ids(tmp_path, audio):
    scp = write(tmp_path / "wav.scp", f"7 {tmp_path}/wav/c.wav\n")
    units = {"path": write(tmp_path / "t.km", "7 1 2\n"), "type": "text_int", "hop": 400}
    assert values({"audio": scp, "x": units}) == {"7": [1, 2]}


@pytest.mark.parametrize("command", ["pack", "index"])
def test_beside_a_stored_stream(tmp_path, audio, command):
    assert main([command, str(recipe(tmp_path, {"audio": audio})), str(tmp_path / "out")]) == 0
    kind = {"pack": "packed", "index": "indexed"}[command]
    stored = {"path": tmp_path / "out" / "00-data" / "00-audio", "type": kind}
    by_id = {"path": write(tmp_path / "y", "c c\na a\nb b\n"), "type": "label"}
    by_position = beside(audio, "x.txt", "c\na\nb\n", type="label")["x"]
    for keys in (by_id, by_position, {"pattern": "{label}", "type": "label"}):
        assert values({"audio": stored, "x": keys}) == dict(zip(NAMES, NAMES, strict=True))


def test_classes_are_numbered_across_splits(tmp_path, audio):
    train = beside(audio, "train.y", "owl\ncat\ndog\n", type="label")
    valid = beside(audio, "valid.y", "owl\nant\nowl\n", type="label")
    path = recipe(tmp_path, train, splits={"valid": {"data": valid}})
    classes = seqchunk.from_recipe(path, "valid").dataset.classes("x")
    assert classes == ["cat", "dog", "owl", "ant"]


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("t.km", units_and_text()[1], {"type": "text_int", "hop": 80}),
        ("t.units", units_and_text()[1], {"type": "text_int", "hop": 80}),
        ("t.wrd", "THE CAT\nA DOG\nTHE OWL\n", {"type": "text"}),
        ("t.txt", "dog\ncat\nowl\n", {"type": "label"}),
        ("t.csv", "y\n1\n2\n3\n", {"type": "number"}),
        ("t.lst", "wav/../x.wav\nwav/../y.wav\nwav/../z.wav\n", {}),
    ],
    ids=range(6),
)
def test_a_refusal_ends_in_the_key(tmp_path, audio, name, text, keys):
    recordings(tmp_path, "x.wav", "y.wav", "z.wav")
    data = beside(audio, name, text, **keys)
    assert seqchunk.Corpus(data).ids == NAMES
    del data["x"]["join"]
    message = refusal(data, (seqchunk.ConfigError, seqchunk.DataError))
    assert message.endswith("join: position")


def test_what_has_no_meaning_is_refused(tmp_path, audio):
    data = beside(audio, "x.txt", "c u\na v\nb w\n", type="label")
    assert "start with ids" in refusal(data)
    for changed, cause in [
        ({"x": data["x"], "audio": audio}, "list a stream that has ids before it"),
        (data | {"x": data["x"] | {"id_field": "id"}}, "id_field does not apply"),
        (data | {"x": data["x"] | {"join": "id"}}, "position"),
        (data | {"x": data["x"] | {"type": None}}, "set type: label"),
        (data | {"x": data["x"] | {"type": "events"}}, "join does not apply"),
        (data | {"x": {"path": tmp_path / "wav", "join": "position"}}, "ids of their own"),
        (data | {"x": {"path": audio, "join": "position", "role": "random"}}, "not joined"),
    ]:
        assert cause in refusal(changed, seqchunk.ConfigError)


def test_a_line_that_the_first_stream_cannot_parse(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(800), 8000)
    audio = write(tmp_path / "wav.scp", f"a {tmp_path}/a.wav\nb\nc {tmp_path}/a.wav\n")
    assert "wav.scp, line 2" in refusal(beside(audio, "x.txt", "1\n2\n3\n", type="number"))
