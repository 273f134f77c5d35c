"""CSV, TSV and JSON with named columns, and bare lists of paths."""

import gzip
import json

import numpy as np
import pytest

import seqchunk
from seqchunk import ConfigError
from tests.comparing import refusal, table
from tests.manifests.common import assert_wholes, ids_left, jsonl, recordings, write

CSV = 'ID,wav,speaker,mos\nu,a.wav,"Zoë, Z",3.5\nv,b c.flac,007,-1e-1\n'
TSV = CSV.replace(",", "\t").replace('"Zoë\t Z"', "Zoë, Z")
ROWS = [
    {"id": "u", "wav": "a.wav", "speaker": "Zoë, Z", "mos": 3.5},
    {"mos": -0.1, "id": "v", "wav": "b c.flac", "speaker": "007"},
]
SAVED = {
    "clean.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r").rstrip(),
    "excel.csv": "sep=;\n" + TSV.replace("\t", ";") + ";;;\n\n",
    "spaces.csv": CSV.replace(",", ", ").replace(",  Z", ", Z").replace("\n", " \n"),
    "joined.csv": CSV.replace("v,b", "\ufeffID,wav,speaker,mos\nv,b"),
    "pandas.csv": "," + CSV.replace("\nu", "\n0,u").replace("\nv", "\n1,v"),
    "clean.tsv": TSV,
    "quoted.tsv": TSV.replace("007", '"007"'),
    "lone quote.tsv": TSV.replace("mos\n", "mos\ttext\n").replace("3.5", '3.5\t"Hello'),
    "zipped.tsv.gz": TSV,
    "lines.jsonl": "\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps(ROWS, indent=2),
    "by id.json": json.dumps({row["id"]: row for row in ROWS}, indent=2),
    "dumped.json": json.dumps({row["id"]: row for row in ROWS}),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_table_in_every_form(tmp_path, name):
    audio, path = recordings(tmp_path, "a.wav", "b c.flac"), write(tmp_path / name, SAVED[name])
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    data = {
        "x": path,
        "who": {"path": path, "field": "speaker", "type": "label"},
        "mos": {"path": path, "field": "mos", "type": "number"},
    }
    corpus = assert_wholes(data, {"u": audio["a"], "v": audio["b c"]})
    assert [corpus.classes("who")[fields["who"]] for _, fields in corpus] == ["Zoë, Z", "007"]
    [(_, batch)] = seqchunk.ChunkIterFactory(corpus, 2, chunk_length=800).build_iter(1)
    np.testing.assert_array_equal(batch["mos"].numpy(), np.float32([3.5, -0.1]), strict=True)


def test_lists_of_tables_and_their_ids(tmp_path):
    audio = recordings(tmp_path, "one/s/a.wav", "two/t/b.wav", "two/u/b.wav")
    first = write(tmp_path / "one/t.csv", "path,key\ns/a.wav,k1\n")
    second = write(tmp_path / "two/t.csv", "key,path\nk2,t/b.wav\n")
    a, b, other_b = audio.values()
    assert_wholes({"x": [first, second]}, {"a": a, "b": b})
    assert_wholes({"x": {"path": tmp_path / "*/t.csv", "id_field": "key"}}, {"k1": a, "k2": b})
    write(second, "path\nt/b.wav\nu/b.wav\n")
    corpus = assert_wholes(
        {"x": second, "y": {"path": second, "level": 0}}, {"t/b": b, "u/b": other_b}
    )
    assert corpus.classes("y") == ["t", "u"]


def test_a_file_name_matches_an_id_without_its_extension(tmp_path):
    audio = recordings(tmp_path / "audio", "a.1.wav", "b.wav")
    labels = write(tmp_path / "labels.csv", "filename,label\nb.wav,dog\na.1.wav,cat\n")
    for keys in ({"type": "label"}, {"field": "label"}, {"field": "label", "id_field": "filename"}):
        corpus = assert_wholes({"x": tmp_path / "audio", "y": {"path": labels, **keys}}, audio)
        assert [fields["y"] for _, fields in corpus] == [0, 1]


def test_dots_descend_and_lists_are_frames(tmp_path):
    row = {"id": 7, "about": {"who": [{"name": "al"}]}, "units": [3, 1, 4]}
    path = jsonl(tmp_path / "m.jsonl", row)
    data = {
        "x": {"path": path, "field": "units", "type": "text_int"},
        "y": {"path": path, "field": "about.who.0.name"},
    }
    assert assert_wholes(data, {"7": np.int64([3, 1, 4])}).classes("y") == ["al"]
    assert "about.who" in refusal({"x": {"path": path, "field": "about"}}, ConfigError)


@pytest.mark.parametrize("name", ["files.txt", "files.csv", "files"])
@pytest.mark.parametrize("lines", ["a.wav\nb c.wav\n", 'b c.wav\r\n\r\n"a.wav"'])
def test_bare_lists(tmp_path, name, lines):
    audio = recordings(tmp_path, "a.wav", "b c.wav")
    order = sorted(audio, key=lambda name: lines.index(f"{name}.wav"))
    assert_wholes({"x": write(tmp_path / name, lines)}, {name: audio[name] for name in order})
    assert "only paths" in refusal({"y": {"path": tmp_path / name, "type": "label"}})


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_a_plain_table_may_have_any_name(tmp_path, suffix):
    audio = recordings(tmp_path, "a,1.wav")
    files = write(tmp_path / f"wav.{suffix}", f"u\t{tmp_path}/a,1.wav\n")
    labels = {"path": write(tmp_path / f"who.{suffix}", "u\tal, bo\n"), "type": "label"}
    assert assert_wholes({"x": files, "y": labels}, {"u": audio["a,1"]}).classes("y") == ["al, bo"]


def test_classes_and_wrong_values(tmp_path, caplog):
    recordings(tmp_path, *(f"{name}.wav" for name in "abcdefghij"))
    rows = ["a.wav,,1", "b.wav,fox,1", "c.wav,cat,high", "d.wav,cat,nan", "e.wav,cat"]
    rows += [f"{name}.wav,dog,1" for name in "fghij"]
    path = write(tmp_path / "t.csv", "\n".join(["file,label,mos", *rows]))
    data = {
        "x": path,
        "y": {"path": path, "type": "label", "classes": ["dog", "cat", "owl"]},
        "z": {"path": path, "type": "number", "field": "mos"},
    }
    assert "line 2: id 'a' needs one value as label" in refusal(data)
    assert ids_left(data) == list("fghij")
    corpus = seqchunk.Corpus(data)
    assert corpus.classes("y") == ["dog", "cat", "owl"] and corpus["j"][1]["y"] == 0


def test_numbers_from_a_plain_table(tmp_path):
    audio = recordings(tmp_path, "a.wav")
    number = {"path": table(tmp_path / "utt2dur", {"a": 0.25}), "type": "number"}
    assert assert_wholes({"x": tmp_path, "y": number}, audio)["a"][1]["y"] == 0.25


@pytest.mark.parametrize(
    ("text", "keys", "cause"),
    [
        ("u,a.wav\nv,a.wav\n", {}, "where a header should"),
        ("id,wav\n", {"field": "wav", "type": "sound"}, "no entries"),
        ("id,wav\nu,a.wav\n", {"field": "wave"}, "did you mean 'wav'"),
        ("id,wav,wav\nu,a.wav,a.wav\n", {"field": "wav"}, "2 columns named 'wav'"),
        ("id,clean,noisy\nu,a.wav,a.wav\n", {}, "one of ['clean', 'noisy']"),
        ("id,wav\nu,a.wav,3\n", {}, "line 2 has 3 cells"),
        ('id,wav\nu,"a.wav\nv,a.wav\n', {}, "line 2 is no valid CSV"),
        ("id,wav\nu,a.wav\n,a.wav\n", {}, "line 3 has nothing in the column 'id'"),
        ("id,wav\nu,a.wav\nu,a.wav\n", {}, "line 3: id 'u' is a duplicate"),
        ("id,digit\nu,3\n", {"field": "digit"}, "set type to label or number"),
        ("utt,digit\nu,3\n", {"field": "digit", "type": "label"}, "id_field"),
        ("id,wav,duration\nu,a.wav,3\n", {"type": "label"}, "needs a field"),
        ("id\tmos\nu\t3,5\n", {"field": "mos", "type": "number"}, "decimal point, got '3,5'"),
        ("filename,onset,offset\na.wav,0,1\na.wav,1,2\n", {}, "type: events"),
    ],
)
def test_wrong_tables_name_the_cause(tmp_path, text, keys, cause):
    recordings(tmp_path, "a.wav")
    data = {"x": {"path": write(tmp_path / "t.csv", text), **keys}}
    assert cause in refusal(data, (ConfigError, seqchunk.DataError))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\x93NUMPY\1\0", "an npy file"), (b"PK\3\4\0", "spreadsheet"), (bytes(range(99)), "binary")],
)
def test_a_binary_file_is_no_table(tmp_path, content, cause):
    recordings(tmp_path, "a.wav")
    (path := tmp_path / "t.csv").write_bytes(content)
    assert cause in refusal({"x": path})
    assert cause in refusal({"x": {"path": tmp_path, "lengths": path}})


@pytest.mark.parametrize("name", ["{}.csv", "{}.tsv.gz"])
def test_a_file_of_numbers_for_each_recording(tmp_path, name):
    numbers = np.random.default_rng(0).normal(size=(700, 2)).astype(np.float32)
    numbers[255:258], numbers[9, 0] = np.nan, np.nan
    expected = {"p1": numbers, "p2": numbers[:512]}
    for own_id, rows in expected.items():
        lines = [f'"é\nè",{y},{x}'.replace("nan", "") for x, y in rows.tolist()]
        text = "\ufeffnote,ay,ax\r\n" + "\r\n\r\n".join(lines)
        content = text.encode()
        if name.endswith(".gz"):
            content = gzip.compress(content.replace(b",", b"\t").replace("é\n".encode(), b""))
        (tmp_path / name.format(own_id)).write_bytes(content)
    corpus = assert_wholes({"x": {"path": tmp_path, "field": ["ax", "ay"]}}, expected)
    made = seqchunk.ChunkIterFactory(corpus, 1, chunk_length=90, emit_starts=True, memory=0)
    for [own_id], batch in made.build_iter(1):
        np.testing.assert_array_equal(batch["x"][0], expected[own_id][batch["chunk_starts"] :][:90])
    single = {"path": tmp_path / name.format("{id}"), "field": "AY"}
    assert_wholes({"x": single}, {own_id: rows[:, 1] for own_id, rows in expected.items()})


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a|b\n1|2,5\n", "line 2 has '2,5' as 'b'"), ("a,b\n1,2\n3", "line 3 ends"), ("a,c\n", "'b'")],
)
def test_wrong_files_of_numbers(tmp_path, text, cause):
    assert cause in refusal({"x": {"path": write(tmp_path / "a.csv", text), "field": ["a", "b"]}})


@pytest.mark.parametrize(("first", "frames"), [("time", [1, 2]), ("ax", [1, np.nan, 2])])
def test_an_empty_row_is_a_gap_unless_rows_have_times(tmp_path, first, frames):
    path = write(tmp_path / "a.csv", f"{first},ay\n0,1\n,\n1,2\n")
    assert_wholes({"x": {"path": path, "field": "ay"}}, {"a": np.float32(frames)})
