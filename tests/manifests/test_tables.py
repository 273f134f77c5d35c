"""Tables, folders, labels and manifests, also as people really save them."""

import gzip
import json
import re

import numpy as np
import pytest

import seqchunk
from tests.comparing import assert_chunks, factory, refusal, table
from tests.manifests.common import jsonl, recordings


def lhotse(name, path, **more):
    source = {"type": "file", "channels": [0], "source": str(path)}
    keys = {"sampling_rate": 8000, "num_samples": 800, "duration": 0.1, "channel_ids": [0]}
    return {"id": name, "sources": [source], **keys, **more}


SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "joined with boms": lambda text: text if "data:" in text else text.replace("\n", "\n\ufeff"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "trailing space": lambda text: text.replace("\n", " \t\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(tmp_path, how):
    def batches(folder, save, a, b):
        recordings(folder, a, b)
        a, b = folder / a, folder / b
        nemo = [{"audio_filepath": str(x), "duration": 0.1, "label": "é"} for x in (a, b)]
        turn = "SPEAKER  {}  1  0.02  0.03  <NA>  <NA>  é  <NA>  <NA>\n"
        texts = {
            "wav.scp": f"r1  {a}\nr2  {b}\n",
            "segments": "u  r1  0.01  0.09\nü  r2  0  0.1\n",
            "lengths": "r1  800\nr2  880,1\n",
            "utt2spk": "ü  Zoë\nu  Al\n",
            "ali": "u  1  2  3  4\nü  5  6  7  8  9\n",
            "rttm": turn.format("r1") + turn.format("r2"),
            "nemo.json": "".join(json.dumps(x, ensure_ascii=False) + "\n" for x in nemo),
            "lhotse.jsonl": f"{json.dumps(lhotse('a', a))}\n{json.dumps(lhotse('b', b))}\n",
            "recipe.yaml": (
                "data:\n x:  {path: wav.scp, segments: segments, lengths: lengths}\n"
                " who:  utt2spk\n ali:  {path: ali, type: text_int, hop: 160}\n turns:  rttm\n"
                "chunk_length:  320\nbatch_size:  2\nsplits:\n lhotse: {data: {x: lhotse.jsonl}}\n"
                " nemo: {data: {x: nemo.json, y: {path: nemo.json, type: label}}}\n"
            ),
        }
        for name, text in texts.items():
            (folder / name).write_bytes(save(text).encode())
        return [
            {name: values.tolist() for name, values in batch.items()}
            for split in (None, "nemo", "lhotse")
            for _, batch in seqchunk.from_recipe(folder / "recipe.yaml", split).build_iter(1)
        ]

    clean = batches(tmp_path / "clean", str, "a.wav", "b.flac")
    assert len(clean) == 11
    assert batches(tmp_path / "données [1] 音", SAVED[how], "à a.WAV", "b 声.Flac") == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a a.wav\nb a.wav\na a.wav\n", "line 3: id 'a' is a duplicate (see line 1)"),
        (b"a a.wav\nb\n", "line 2: expected an id and then a value"),
        (b"\n\n", "no entries"),
        ("a a.wav\n".encode("utf-16"), "UTF-8"),
        ("a a.wav\n".encode("utf-16-le"), "UTF-8"),
        ("a é.wav\n".encode("cp1252"), "UTF-8"),
        (b"a touch ran |\n", "--allow-commands"),
    ],
)
def test_wrong_tables(tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wav.scp").write_bytes(content)
    assert cause in refusal({"x": "wav.scp"})
    assert not (tmp_path / "ran").exists()


def test_gzipped_tables(tmp_path):
    expected, path = recordings(tmp_path, "a.wav"), tmp_path / "wav.scp.gz"
    path.write_bytes(packed := gzip.compress(f"a {tmp_path}/a.wav\n".encode()))
    assert_chunks({"x": path}, expected)
    for damaged in (packed[:-12], packed[:10] + b"\xff" * 30, b"a a.wav\n"):
        path.write_bytes(damaged)
        assert "gzip" in refusal({"x": path})


def test_streams_join_by_id(tmp_path):
    expected = recordings(tmp_path, "b.wav", "a.wav")
    data = {
        "first": {"path": table(tmp_path / "1", {"b": "b.wav", "a": "a.wav"}), "root": tmp_path},
        "x": tmp_path,
    }
    assert_chunks(data, expected)
    table(tmp_path / "1", {"b": "b.wav"})
    assert "id 'a' is in stream 'x'" in refusal(data)
    table(tmp_path / "1", {"b": "b.wav", "a": "b.wav"})
    assert "id 'a' has 880 frames" in refusal(data)


def test_folders_and_globs(tmp_path):
    names = "a.b.wav", "s1/v1/A.WAV", "s1/v2/a.flac", "s2/v1/a.wav"
    expected = recordings(tmp_path, *names)
    recordings(tmp_path, ".hidden/a.wav", "s1/._a.wav")
    (tmp_path / "notes.txt").touch()
    assert_chunks({"x": tmp_path / "**" / "*"}, expected)
    assert seqchunk.Corpus({"x": tmp_path / "s*/*/*.wav"}).ids == ["s1/v1/A", "s2/v1/a"]
    assert seqchunk.Corpus({"x": tmp_path / "s1/**/**/*.FLAC"}).ids == ["v2/a"]
    assert "matches *.ogg" in refusal({"x": tmp_path / "*.ogg"})
    (tmp_path / "s1" / "loop").symlink_to(tmp_path)
    assert_chunks({"x": tmp_path}, expected)
    recordings(tmp_path, "a.b.flac")
    assert "id 'a.b' is a duplicate" in refusal({"x": tmp_path})


@pytest.mark.parametrize(("level", "labels"), [(0, "bbc"), (1, "xyx"), (-2, "xyx"), (-3, "bbc")])
def test_labels_from_paths(tmp_path, level, labels):
    recordings(tmp_path, "b/x/1.wav", "b/y/1.wav", "c/x/1.wav")
    corpus = seqchunk.Corpus({"x": tmp_path, "who": {"path": tmp_path, "level": level}})
    assert "".join(corpus.classes("who")[fields["who"]] for _, fields in corpus) == labels
    assert "level 2" in refusal({"x": tmp_path, "who": {"path": tmp_path, "level": 2}})


def test_a_class_has_one_number_in_every_split(tmp_path):
    recordings(tmp_path / "audio", "a.wav", "b.wav", "c.wav")
    labels = {"train": ["10", "9", "2"], "valid": ["10", "1", "5"], "test": ["5", "0", "9"]}
    for name, each in labels.items():
        table(tmp_path / name, dict(zip("abc", each, strict=True)))
    data = {n: {"data": {"x": "audio", "y": {"path": n, "type": "label"}}} for n in labels}
    recipe = data.pop("train") | {"chunk_length": 800, "batch_size": 3, "splits": data}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    for split, numbers in {"test": [4, 5, 1], "valid": [2, 3, 4], None: [2, 1, 0]}.items():
        [(_, batch)] = seqchunk.from_recipe(tmp_path / "recipe.yaml", split).build_iter(1)
        assert batch["y"].numpy().dtype == np.int64 and batch["y"].tolist() == numbers


def test_a_lengths_table_spares_the_scan(tmp_path):
    expected = recordings(tmp_path, "a.wav", "b.flac", "c.ogg")
    del expected["c"]
    lengths = table(tmp_path / "shape", {"other": 5, "b": "880,1", "a": 800, "c": 960})
    data = {"x": {"path": tmp_path, "lengths": lengths}}
    assert "all files must be like the first" in refusal(data)
    (tmp_path / "c.ogg").write_text("never opened")
    assert list(factory(data, batches=[["a"], ["b"]]).build_iter(1))
    (tmp_path / "c.ogg").unlink()
    assert_chunks(data, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a 800\nb 870", "880 frames, but the lengths table says 870"),
        ("a 800\nb 890", "880 frames, but the lengths table says 890"),
        ("a 10\nb 11", "800 frames, but the lengths table says 10"),
        ("a 800", "no length for id 'b'"),
        ("a 800\nb 880\na 800", "line 3: id 'a' is a duplicate"),
        ("a 0.1\nb 0.11", "line 1: expected an id and a whole number"),
    ],
)
def test_wrong_lengths(tmp_path, text, cause):
    recordings(tmp_path, "a.wav", "b.wav")
    (tmp_path / "lengths").write_text(text)
    assert cause in refusal({"x": {"path": tmp_path, "lengths": tmp_path / "lengths"}})


def test_lhotse_manifests(tmp_path):
    expected = recordings(tmp_path, "b.wav", "a.flac")
    path = jsonl(tmp_path / "r.jsonl", lhotse("b", "b.wav"), lhotse("a", tmp_path / "a.flac"))
    (tmp_path / "r.jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert_chunks({"x": {"path": tmp_path / "r.jsonl.gz", "root": tmp_path}}, expected)
    command = {"type": "command", "channels": [0], "source": "cat b.wav"}
    for record, cause in [
        (lhotse("b", "b.wav", transforms=[{"name": "Speed"}]), "has transforms"),
        (lhotse("b", "b.wav", channel_ids=[1]), "holds its channels"),
        (lhotse("b", "b.wav", sources=[command]), "not one plain file"),
        ({"id": "cut", "type": "MixedCut", "tracks": []}, "is a MixedCut"),
        ([], "one JSON object"),
    ]:
        assert re.search(f"r.jsonl, line 1.*{cause}", refusal({"x": jsonl(path, record)}))


def test_nemo_manifests(tmp_path):
    x = recordings(tmp_path / "wav", "a.wav", "b.wav", frames=8000)
    path = jsonl(
        tmp_path / "nemo.json",
        {"audio_filepath": "wav/a.wav", "duration": 0.25, "text": "é"},
        {"audio_filepath": "wav/a.wav", "offset": 0.29, "duration": 0.5},
        {"audio_filepath": "wav/b.wav", "offset": 0.5, "duration": None},
    )
    parts = {"a": x["a"][:2000], "a@0.29": x["a"][2320:6320], "b@0.5": x["b"][4000:]}
    assert_chunks({"x": path}, parts, 1000)
    # Rounded durations mean whole files, and each relative path is looked up for itself.
    files = [str(tmp_path / "wav/a.wav"), "wav/b.wav"]
    jsonl(path, *({"audio_filepath": file, "duration": 1.0} for file in files))
    assert [len(fields["x"]) for _, fields in seqchunk.Corpus({"x": path})] == [8000, 8080]
    assert "past the end" in refusal(
        {"x": jsonl(path, {"audio_filepath": files[0], "duration": 2})}
    )
    assert "line 1" in refusal({"x": jsonl(path, {"audio_filepath": files})})
