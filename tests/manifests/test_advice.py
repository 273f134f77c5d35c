"""A new user's first attempt at a common layout gets a message that leads to the right keys."""

import pytest

import seqchunk
from tests.manifests.common import assert_wholes, ids_left, jsonl, recordings, write

ATTEMPTS = {
    "data.x needs a field": "rows",
    "give classes as numbers": {"path": "rows", "field": "activity"},
    "line 3 is blank": {"path": "pulse", "field": "rate"},
    "or set id_field": "tables/sentences.csv",
    "Set type: events": {"path": "events.tsv", "hop": 80},
    "field for a column": {"path": "tables/*.csv", "level": 0},
    "write {id} in place of": "demos.h5:data/*/actions",
    "not their positions": {"path": "bare.csv", "field": [0, 1]},
    "must be a header: add one": {"path": "audacity.txt", "type": "events"},
    "header.csv has no entries": {"path": "header.csv", "field": "wav"},
    "empty.jsonl has no entries": {"path": "empty.jsonl", "field": "wav"},
}


@pytest.mark.parametrize("advice", ATTEMPTS)
def test_the_message_leads_on(tmp_path, monkeypatch, advice):
    monkeypatch.chdir(tmp_path)
    recordings(tmp_path, "audio/a.wav")
    write(tmp_path / "rows/a.csv", "ax,activity\n0.5,walk\n0.25,run\n")
    write(tmp_path / "events.tsv", "filename\tonset\toffset\tevent_label\na.wav\t0\t0.1\tdog\n")
    write(tmp_path / "tables/train.csv", "id,label\na,dog\n")
    write(tmp_path / "tables/sentences.csv", "id,path\n7,audio/a.wav\n7,audio/b.wav\n")
    write(tmp_path / "pulse/a.csv", "rate\n60\n\n62\n")
    write(tmp_path / "bare.csv", "1,0,2\n3,4,5\n")
    write(tmp_path / "audacity.txt", "0.0\t0.1\tdog\n")
    write(tmp_path / "header.csv", "id,wav\n")
    write(tmp_path / "empty.jsonl", "")
    with pytest.importorskip("h5py").File("demos.h5", "w") as file:
        file["data/a/actions"] = [1.0, 2.0]
    with pytest.raises((seqchunk.ConfigError, seqchunk.DataError)) as error:
        seqchunk.Corpus({"audio": "audio", "x": ATTEMPTS[advice]})["a"]
    assert advice in str(error.value)


def test_a_nested_key_that_looks_like_a_file_name_is_still_a_key(tmp_path):
    expected = recordings(tmp_path, "a.wav")
    assert_wholes({"x": jsonl(tmp_path / "rows.jsonl", {"audio": {"wav": "a.wav"}})}, expected)


def test_blank_lines_after_a_single_column_are_no_gap(tmp_path):
    write(tmp_path / "a.csv", "rate\r\n60\r\n62\r\n\r\n \r\n")
    corpus = seqchunk.Corpus({"x": {"path": tmp_path, "field": "rate"}})
    assert corpus["a"][1]["x"].tolist() == [60, 62]


@pytest.mark.parametrize(
    ("name", "header", "field"),
    [
        ("a.csv", "0,1,2", 1),
        ("a.csv", "1,2,3", 2),
        ("a.csv", "400,410,420", 410),
        ("a.dat", "t,x,y", "x"),
    ],
)
def test_columns_may_have_numbers_as_names_and_files_any_suffix(tmp_path, name, header, field):
    path = write(tmp_path / name, f"{header}\n7,8,9\n")
    assert seqchunk.Corpus({"x": {"path": path, "field": [field]}})["a"][1]["x"].tolist() == [[8]]


def test_a_gap_in_the_first_row_spoils_only_that_row(tmp_path):
    recordings(tmp_path, "a.wav", "b.wav", "c.wav", "d.wav", "e.wav")
    rows = [{"id": name, "wav": f"{name}.wav", "who": "ann"} for name in "abcde"]
    rows[0] |= {"wav": "", "who": ""}
    path = jsonl(tmp_path / "rows.jsonl", *rows)
    assert ids_left({"x": path, "who": {"path": path, "field": "who"}}) == list("bcde")


def test_one_number_spelled_in_two_ways_is_an_error(tmp_path):
    recordings(tmp_path / "audio", "a.wav", "b.wav")
    labels = write(tmp_path / "utt2spk", "a 1\nb 1.0\n")
    with pytest.raises(seqchunk.DataError, match=r"'1\.0', and also has '1'"):
        seqchunk.Corpus({"x": tmp_path / "audio", "y": labels})
