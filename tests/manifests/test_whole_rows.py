"""No row or digit of a table is lost, shifted or merged, and a glob of tables is their list."""

import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk import ConfigError, DataError
from seqchunk.sources.formats import text as text_module
from seqchunk.sources.formats.delimited import split_header
from tests.manifests.common import assert_stored_alike, assert_wholes, jsonl, recordings, write
from tests.storage.server import serving


@pytest.fixture
def audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return recordings(tmp_path / "audio", "a.wav", "b.wav")


def error_of(data, error=DataError, **parts):
    with pytest.raises(error) as raised:
        list(seqchunk.Corpus(data, **parts))
    return str(raised.value)


def values(data, stream="x"):
    return {name: fields[stream].tolist() for name, fields in seqchunk.Corpus(data)}


def labels(data):
    corpus = seqchunk.Corpus(data)
    return {name: corpus.classes("y")[fields["y"]] for name, fields in corpus}


def parsed(text):
    header, lines = split_header(iter(io.StringIO(text, newline="")))
    return header.names, list(header.rows(lines))


CELLS = st.text('ab ,;|"#é1.\n', max_size=6).map(str.strip).filter(lambda cell: " \n" not in cell)
ABOVE = ["# made by Ann, Bo\n", "#\n", "\n", "Ratings, March 2024\n\n", "Rate;50\n"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.lists(st.sampled_from(ABOVE), max_size=3),
    st.sampled_from(",;|"),
)
def test_what_a_csv_writer_wrote_is_read_with_its_lines(cells, above, separator):
    file = io.StringIO()
    file.write("".join(above))
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(["who", "note", "mos"])
    expected = []
    for number, (who, note) in enumerate(cells):
        row = [f"x{who}", note, f"{number}.5"]
        # With a separator too, the lines of a cell may look like rows, which is refused.
        assume("\n" not in who + note or separator not in who + note)
        expected.append((file.getvalue().count("\n") + 1, row))
        writer.writerow(row)
    assert parsed(file.getvalue()) == (["who", "note", "mos"], expected)


@pytest.mark.parametrize(
    ("text", "names", "first_row"),
    [
        ("# ax ay\n1 2\n", ["ax", "ay"], (2, ["1", "2"])),
        ("# of 2024\n# YTID, begin\n\nx, 2\n", ["# YTID", "begin"], (4, ["x", "2"])),
        ("#,word\n1,one\n", ["#", "word"], (2, ["1", "one"])),
        ("#id,word\nal,one\nbo,2\n", ["#id", "word"], (2, ["al", "one"])),
        ("# two words\nwho,word\nal,one\n", ["who", "word"], (3, ["al", "one"])),
        ("who,word\nal,one\nbo,2\n", ["who", "word"], (2, ["al", "one"])),
        ("who,word\n\nal,one\n\nbo,2\n", ["who", "word"], (3, ["al", "one"])),
        ("who,word\nal,start\nbo,stop\n", ["who", "word"], (2, ["al", "start"])),
        ("who,word,\nal,start,x\nbo,stop,\n", ["who", "word", ""], (2, ["al", "start", "x"])),
        (
            "who,word,,\nal,x,y,start\nbo,z,,\n",
            ["who", "word", "", ""],
            (2, ["al", "x", "y", "start"]),
        ),
        ("who,word\n\nal,start\nbo,stop\n", ["who", "word"], (3, ["al", "start"])),
        ("Who, Word\nal, start\nbo, stop\n", ["Who", "Word"], (2, ["al", "start"])),
        ("#who,word\nal,start\nbo,stop\n", ["#who", "word"], (2, ["al", "start"])),
        ("#who,word\n#1,one\n#2,two\n", ["#who", "word"], (2, ["#1", "one"])),
        ("# ax,ay\n#N/A,2\n3,4\n", ["# ax", "ay"], (2, ["#N/A", "2"])),
        ("# ax,ay\n,\n3,4\n", ["# ax", "ay"], (2, ["", ""])),
        ("#by,Ann\n#time,ax\n0,1\n", ["#time", "ax"], (3, ["0", "1"])),
        ("# by Ann, May\nwho,word\nal,one\n", ["who", "word"], (3, ["al", "one"])),
        ("Author,Ann,\nwho,word,mos\nal,one,2\n", ["who", "word", "mos"], (3, ["al", "one", "2"])),
        ("Run 1\nn,acc.xy\n0,1\n", ["n", "acc.xy"], (3, ["0", "1"])),
        ("Title,\n,ax\n0,1\n", ["", "ax"], (3, ["0", "1"])),
        ("who,word\nal,one,\nbo,two\ncy,six\n", ["who", "word"], (2, ["al", "one", ""])),
        ("who,tag,more\nal,x\nbo,y,x\ncy,y\n", ["who", "tag", "more"], (2, ["al", "x"])),
        ("who,n,m\nal,1\nbo,2,3\n", ["who", "n", "m"], (2, ["al", "1"])),
        ("who,word,set\nal,one\nbo,two,dev\n", ["who", "word", "set"], (2, ["al", "one"])),
        ('rate\n""\nlow\n60\n', ["rate"], (2, [""])),
        ("Pulse of Ann\n\nrate\n60\n", ["rate"], (4, ["60"])),
        ("rate\n\nNA\n60\n", ["rate"], (3, ["NA"])),
        ("\tax\n0\t1\n", ["", "ax"], (2, ["0", "1"])),
        (
            'who,text\nal,"One, two\nthree, four"\n',
            ["who", "text"],
            (2, ["al", "One, two\nthree, four"]),
        ),
    ],
)
def test_which_line_is_the_header(text, names, first_row):
    read_names, rows = parsed(text)
    assert (read_names, rows[0]) == (names, first_row)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Title\nid,y,note\na,x,\nb,two,words,\n", "line 4 has 4 cells, but the header (line 2)"),
        ("id\ty\tnote\na\tx\t\t\nb\ttwo\twords\t\t\n", "line 3 has 5 cells"),
        ("Title\nid,y,\naudio,x,z\nstart,x,z\n", "line 2 has 3 cells, but the header (line 1)"),
        ("id,y,set\na,1,dev\nb,dev\n", "line 3 has 2 cells, but the header (line 1) has 3"),
        ("id,word,y\na,one,1\nb,2\n", "'2' may belong to the column 'y'"),
        ("id;y;z\na;1.234;0,5\nb;900;1\n", "line 2 has '1.234' among numbers with both"),
        ("id;y;z\na;1,234;0.5\nb;900;1\n", "line 2 has '1,234' among numbers with both"),
        ('id,y\na,"Well, we set out\nb,and came back."\n', "lines 2 to 3 each look like a row"),
        ("id,y,z\na,x,x\nid,z,y\nb,x,x\n", "line 3 is a second header"),
        ("id,y\na,x\n\nid,y,z\nb,x,1\nc,x,2\nd,x,3\n", "line 4 has 3 cells"),
        ("id;y\na;1.234\nb;2,5\n", "line 2 has '1.234' among numbers with both"),
        ("id;y\na;1.234,5\nb;2,5\n", "line 2: id 'a' needs a finite number"),
        ('id,y\na,"1,234"\nb,5\n', "line 2: id 'a' needs a finite number"),
    ],
)
def test_rows_that_may_be_misread_are_refused(tmp_path, text, cause):
    path = write(tmp_path / "t.csv", text)
    assert cause in error_of({"y": {"path": path, "field": "y", "type": "number"}})


def test_quotes_in_a_list_with_bars_are_text_unless_a_writer_put_them():
    raw = ['a|"We set out|1', "b|far,|2", "", 'c|and came back."|3', 'd|"Yes," he said|4']
    lines = [*raw, 'e|"x|y"|5', 'f|"Oh|6', "g|no|7"]
    _, rows = parsed("\n".join(["id|text|n", *lines]))
    expected = [(number, line.split("|")) for number, line in enumerate(lines, 2) if line]
    expected[4] = (7, ["e", "x|y", "5"])
    assert rows == expected


def test_a_frame_that_lacks_a_cell(tmp_path):
    data = {"x": {"path": write(tmp_path / "a.csv", "n,ax,ay\n0,1,2\n1,4\n"), "field": "ax"}}
    assert "line 3 has 2 cells" in error_of(data)
    write(tmp_path / "a.csv", "n,ax,gps\n0,1,2\n1,4\n2,5\n")
    assert values(data) == {"a": [1, 4, 5]}


def test_a_class_in_the_last_frame_is_no_total(tmp_path):
    path = write(tmp_path / "a.csv", "effort,ax\nlow,1\naverage,2\n")
    assert values({"x": {"path": path, "field": "ax"}}) == {"a": [1, 2]}


def test_only_numbers_lose_their_decimal_comma(tmp_path, audio):
    write(
        tmp_path / "t.csv",
        "key;wav;mos\n007,5;audio/a.wav;-1,5e1\n12345678901234567891;audio/b.wav;,25\n",
    )
    keys = {"path": "t.csv", "id_field": "key"}
    data = {"x": keys, "y": {**keys, "field": "mos", "type": "number"}}
    assert values(data, "y") == {"007,5": -15, "12345678901234567891": 0.25}
    assert_stored_alike(tmp_path, data)


def test_any_part_of_a_file_of_numbers_below_a_title(tmp_path):
    expected = np.arange(300, dtype=np.float32) / 4
    rows = "".join(f"{n};{value}\n".replace(".", ",") for n, value in enumerate(expected))
    path = write(tmp_path / "a.csv", f"Données de Zoë\n# é\ntime;ax\n{rows}")
    corpus = seqchunk.Corpus({"x": {"path": path, "field": "ax"}})
    made = seqchunk.ChunkIterFactory(corpus, 1, chunk_length=70, emit_starts=True, memory=0)
    for _, batch in made.build_iter(1):
        np.testing.assert_array_equal(batch["x"][0], expected[batch["chunk_starts"] :][:70])
    write(path, f"Title\ntime;ax\n{rows}Total;5\n")
    assert "line 303 starts with 'Total'" in error_of({"x": {"path": path, "field": "ax"}})


@pytest.mark.parametrize(("rows", "frames"), [("1,2\n,\n,\n", 1), ("1,2\n,\n3,4\n,\n", 4)])
def test_empty_rows_at_the_end_are_gaps_only_among_others(tmp_path, rows, frames):
    path = write(tmp_path / "a.csv", f"ax,ay\n{rows}")
    assert len(values({"x": {"path": path, "field": "ay"}})["a"]) == frames


def test_a_json_key_with_two_values(tmp_path, audio):
    write(tmp_path / "t.json", '{"u": {"wav": "audio/a.wav"}, "u": {"wav": "audio/b.wav"}}')
    assert "t.json: the key 'u' has two values" in error_of({"x": "t.json"})
    good = '{"wav": "audio/a.wav"}\n' * 200
    write(tmp_path / "t.jsonl", good + '{"wav": "audio/a.wav", "wav": "audio/b.wav"}')
    assert "line 201: the key 'wav' has two values" in error_of({"x": "t.jsonl"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("{}.scp", "{0} audio/{0}.wav\n"),
        ("{}.txt", "audio/{0}.wav\n"),
        ("{}.csv", "id,wav\n{0},audio/{0}.wav\n"),
        ("{}.tsv", "{0}\taudio/{0}.wav\n"),
        ("{}.tsv", "clip\tsound\n{0}\taudio/{0}.wav\n"),
        ("{}.list", '{{"wav": "audio/{0}.wav"}}\n'),
    ],
)
def test_a_glob_or_folder_of_tables_of_files(tmp_path, audio, name, text):
    tables = [write(tmp_path / "tables" / name.format(key), text.format(key)) for key in "ab"]
    write(tmp_path / "tables/README.md", "Notes")
    for path in (tables, f"tables/{name.format('*')}", "tables"):
        assert_wholes({"x": path}, audio)


@pytest.mark.parametrize(
    ("name", "header"), [("utt2spk", ""), ("1.trans.txt", ""), ("t.csv", "id,label\n")]
)
def test_a_glob_of_tables_of_labels(tmp_path, audio, name, header):
    for key in "ab":
        write(tmp_path / f"set/{key}/{name}", header + f"{key}{',' if header else ' '}said {key}\n")
    data = {"x": "audio", "y": {"path": f"set/*/{name}", "type": "label"}}
    assert labels(data) == {"a": "said a", "b": "said b"}


def test_a_glob_of_lists_is_packed_and_indexed(tmp_path, audio):
    for key in "ab":
        write(tmp_path / f"{key}/wav.scp", f"{key} audio/{key}.wav\n")
    assert_stored_alike(tmp_path, {"x": "*/wav.scp"})


def test_json_lines_in_a_folder_of_other_tables_are_read(tmp_path, audio):
    write(tmp_path / "tables/a.csv", "wav\naudio/a.wav\n")
    jsonl(tmp_path / "tables/b.jsonl", {"wav": "audio/b.wav"})
    write(tmp_path / "tables/about.json", '{"wav": "16 kHz"}')
    assert_wholes({"x": {"path": "tables", "field": "wav"}}, audio)


def test_the_first_line_of_a_fairseq_manifest_is_its_root(tmp_path, audio):
    rows = "a.wav\t800\nb.wav\t880\n"
    for folder in (tmp_path / "audio", "audio", "../audio/"):
        assert_wholes({"x": write(tmp_path / "lists/t.tsv", f"{folder}\n{rows}")}, audio)
    path = write(tmp_path / "t.tsv", f"/on/another machine\n{rows}")
    assert_wholes({"x": {"path": path, "root": "audio"}}, audio)
    assert "line 4: expected a file, a tab" in error_of({"x": write(path, f"audio\n{rows}c.wav")})


@pytest.mark.parametrize("start", ["{data_root}", "$data_root", "${data_folder}"])
def test_a_placeholder_stands_for_the_root(tmp_path, audio, start):
    path = write(tmp_path / "t.csv", f"wav\n{start}/a.wav\n{start}/b.wav\n")
    assert_wholes({"x": {"path": path, "root": "audio"}}, audio)
    assert "`root`" in error_of({"x": path}, ConfigError)
    (tmp_path / "audio").rename(tmp_path / start)
    assert_wholes({"x": path}, audio)


def test_lists_in_two_folders_of_a_server_each_give_their_own_files(tmp_path):
    expected = {}
    for name, frames in {"one": 400, "two": 480}.items():
        expected[name] = recordings(tmp_path / name, "a.wav", frames=frames)["a"]
        write(tmp_path / name / "wav.scp", f"{name} a.wav\n")
    pytest.importorskip("obstore")
    with serving(tmp_path) as server:
        assert_wholes({"x": [f"{server.url}/{name}/wav.scp" for name in expected]}, expected)


def test_rttm_under_the_name_of_a_gzipped_table(tmp_path, audio):
    turns = "".join(f"SPEAKER {key} 1 0.02 0.05 <NA> <NA> al <NA> <NA>\n" for key in "ab")
    write(tmp_path / "t.rttm", turns)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(turns.encode()))
    plain, packed = (
        values({"x": "audio", "y": {"path": path, "type": "rttm", "hop": 80}}, "y")
        for path in ("t.rttm", "t.csv.gz")
    )
    assert packed == plain
    assert np.sum(plain["a"]) == 5


def test_a_path_that_names_two_files_needs_a_root(tmp_path, audio):
    other = recordings(tmp_path / "test/audio", "b.wav", frames=400)
    path = write(tmp_path / "test/t.csv", "wav\naudio/b.wav\n")
    assert "set the stream's `root`" in error_of({"x": path}, ConfigError)
    assert_wholes({"x": {"path": path, "root": "test"}}, other)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/audio").symlink_to(tmp_path / "audio")
    assert_wholes({"x": write(tmp_path / "linked/t.csv", "wav\naudio/b.wav\n")}, {"b": audio["b"]})


def test_rows_of_tokens_are_named_by_their_numbers(tmp_path):
    path = write(
        tmp_path / "train.jsonl", '\n{"ids": [1, 2], "y": "p"}\n\n{"ids": [3], "y": "q"}\n'
    )
    tokens = {"path": path, "field": "ids", "type": "text_int"}
    assert values({"x": tokens}) == {"train/1": [1, 2], "train/2": [3]}
    assert labels({"x": tokens, "y": {"path": path, "field": "y"}})["train/2"] == "q"
    jsonl(path, {"utt": "a", "ids": [1]})
    assert "id_field" in error_of({"x": tokens}, ConfigError)


def test_most_entries_tell_the_kind(tmp_path, audio):
    write(
        tmp_path / "t.csv", "id,wav,y\nu,missing,St.Louis\na,audio/a.wav,Rome\nb,audio/b.wav,Oslo\n"
    )
    write(tmp_path / "wav.scp", "u gone.npy\na audio/a.wav\nb audio/b.wav\n")
    for x in ("wav.scp", "t.csv", {"path": "t.csv", "field": "wav"}):
        corpus = seqchunk.Corpus({"x": x, "y": {"path": "t.csv", "field": "y"}}, exclude=["u"])
        np.testing.assert_array_equal(corpus["b"][1]["x"], audio["b"])


@pytest.mark.parametrize(
    ("name", "header", "line", "keys"),
    [
        ("wav.scp", "", "a a.wav", {}),
        ("t.csv", "id,wav\n", "a,a.wav", {}),
        ("t.jsonl", "", json.dumps({"wav": "a.wav"}), {}),
        ("t.json", "[\n", "{},", {}),
        ("t.rttm", "", "SPEAKER a 1 0 1 <NA> <NA> al", {}),
        ("t.csv", "ax,ay\n", "0,0", {"field": ["ax"]}),
    ],
)
def test_a_small_gzip_of_endless_lines(tmp_path, audio, monkeypatch, name, header, line, keys):
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress((header + f"{line}\n" * 200_000).encode()))
    for limit in ("manifests.tables.REPEATING_LINES", "sources.formats.columns.FRAME_LINES"):
        monkeypatch.setattr(f"seqchunk.{limit}", text_module.LineLimit(100, 16))
    monkeypatch.setattr("seqchunk.manifests.tables.DISTINCT_LINES", text_module.LineLimit(100, 2))
    assert "the limit for gzip" in error_of({"audio": "audio", "x": {"path": path, **keys}})


def test_a_day_of_equal_frames_at_100_hz_stays_under_the_limit_for_gzip():
    packed = gzip.compress(b"0\n" * 86_400) * 100
    file = text_module.unzipped(io.BytesIO(packed), "t.gz")
    text_module.check_line_count(file, text_module.FRAME_LINES)
    assert file.tell() == 2 * 8_640_000


def test_rows_that_differ_stay_under_the_limit_for_gzip():
    packed = gzip.compress("".join(f"u{n:09} s\n" for n in range(100_000)).encode(), 6)
    limit = text_module.DISTINCT_LINES._replace(lines=0)
    file = text_module.unzipped(io.BytesIO(packed), "t.gz")
    assert sum(map(len, text_module.blocks_of(file, limit))) == 100_000
    assert len(packed) > 100_000
