"""What is detected, what streams share, and that blocks end to end are the whole manifest."""

import numpy as np
import pytest

from seqchunk.catalog import opening
from seqchunk.catalog.kinds.registry import KINDS
from seqchunk.cli import main
from seqchunk.manifests import lists
from seqchunk.manifests.csv_table import CsvTable
from seqchunk.manifests.detect import detect, with_kind
from seqchunk.manifests.manifest import Manifest
from seqchunk.manifests.spec import parse_spec
from tests.manifests.common import jsonl, recipe, recordings, write


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recordings(tmp_path / "audio", "a.wav", "b.wav")
    write(tmp_path / "wav.scp", "a audio/a.wav\nb audio/b.wav\n")
    write(tmp_path / "utt2spk", "a x\nb y\n")
    write(tmp_path / "files.txt", "audio/a.wav\naudio/b.wav\n")
    write(tmp_path / "t.csv", "ID,path,who,age\na,audio/a.wav,x,30\nb,audio/b.wav,y,40\n")
    write(tmp_path / "frames.csv", "ax,ay\n1,2\n3,4\n")
    jsonl(tmp_path / "nemo.json", {"audio_filepath": "audio/a.wav", "duration": 0.1})
    return tmp_path


@pytest.mark.parametrize(
    ("keys", "line"),
    [
        (
            "wav.scp",
            "sound, from a Kaldi list; ids from the first word of each line; relative paths from "
            "the working directory",
        ),
        ("utt2spk", "label, from a Kaldi list; ids from the first word of each line"),
        (
            {"path": "files.txt", "root": "."},
            "sound, from a list of paths; ids from the files' names; relative paths from `root`",
        ),
        ("audio", "sound, from a folder or single files; ids from the files' paths"),
        (
            "t.csv",
            "sound, from a table with a header; field 'path'; ids from the column 'ID'; relative "
            "paths from the working directory, or else the table's folder",
        ),
        (
            {"path": "t.csv", "field": "who"},
            "label, from a table with a header; field 'who'; ids from the column 'ID'",
        ),
        (
            {"path": "frames.csv", "field": "ax"},
            "columns, from tables with a row for each frame; field 'ax'; ids from the files' paths",
        ),
        (
            "nemo.json",
            "sound, from a NeMo manifest; field 'audio_filepath'; ids from the files' paths and "
            "offsets; relative paths from the working directory, or else the table's folder",
        ),
        ("turns.rttm", "rttm, from its own path"),
    ],
)
def test_a_detection_describes_itself(folder, keys, line):
    [detection] = detect([parse_spec("x", keys)], KINDS)
    assert with_kind(detection).describe() == line


def test_streams_of_one_table_share_one_pass(folder, monkeypatch):
    passes = []
    read = CsvTable.read

    def counting(table, names):
        passes.append(sorted(names))
        return read(table, names)

    monkeypatch.setattr(CsvTable, "read", counting)
    data = {
        "x": "t.csv",
        "who": {"path": "t.csv", "field": "who"},
        "age": {"path": "t.csv", "field": "age", "type": "number"},
    }
    entries = [list(stream.manifest.entries) for stream in opening.list_streams(data)]
    assert entries == [["audio/a.wav", "audio/b.wav"], ["x", "y"], ["30", "40"]]
    assert passes == [["ID", "age", "path", "who"]]


@pytest.mark.parametrize("suffix", ["scp", "csv"])
@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_blocks_run_on_from_file_to_file(folder, monkeypatch, suffix, size):
    header, separator = ("id,path\n", ",") if suffix == "csv" else ("\n", " ")
    rows = []
    for name, numbers in {"one": range(4), "two": range(4, 7)}.items():
        lines = [f"u{number}{separator}/data/{number}.wav\n" for number in numbers]
        path = write(folder / f"{name}.{suffix}", header + "".join(lines))
        rows += [(f"u{n}", f"/data/{n}.wav", f"{path}, line {i}") for i, n in enumerate(numbers, 2)]
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", size)
    monkeypatch.setattr(lists, "_LINES_AT_ONCE", size)
    data = {"x": [f"one.{suffix}", f"two.{suffix}"]}

    def rows_of(manifest):
        places = map(manifest.where, range(len(manifest.ids)))
        return list(zip(manifest.ids, manifest.entries, places, strict=True))

    assert rows_of(opening.list_streams(data)[0].manifest) == rows
    blocks = opening.split_streams(opening.parse_streams(data))
    manifests = [list_block()[0].manifest for list_block in blocks]
    assert list(map(rows_of, manifests)) == [rows[n : n + size] for n in range(0, 7, size)]
    assert blocks.count == len({manifest.path for manifest in manifests}) == len(manifests)


@pytest.mark.parametrize(
    "data",
    [
        "audio",
        "files.txt",
        {"x": "wav.scp", "y": "other.scp"},
        {"x": "wav.scp", "y": {"path": "t.csv", "field": "who"}},
    ],
)
def test_rows_that_depend_on_others_are_not_cut(folder, monkeypatch, data):
    write(folder / "other.scp", "b audio/b.wav\na audio/a.wav\n")
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 1)
    specs = opening.parse_streams(data if isinstance(data, dict) else {"x": data})
    assert opening.split_streams(specs) is None


def test_joined_files_keep_each_row_s_place_and_note_duplicates():
    one = Manifest("one", ["a", "b"], ["1", "2"], [1, 3])
    two = Manifest("two", ["c", "a"], ["3", "4"], [2, 5])
    joined = Manifest.of_several_files([one, two])
    assert (joined.path, joined.entries) == ("one and 1 more", ["1", "2", "3", "4"])
    assert joined.take(np.array([1, 2])).where(1) == "two, line 2"
    [problem] = joined.problems
    assert problem.text.startswith("two, line 5: id 'a' is a duplicate (see one, line 1)")


@pytest.mark.parametrize(
    ("rows", "runs"), [("a,\nb,audio/b.wav\n", False), ("b,audio/b.wav\n", True)]
)
def test_no_command_runs_from_a_table_that_starts_without_a_file(folder, rows, runs):
    write(folder / "t.csv", f"id,path\n{rows}c,touch ran; cat audio/a.wav |\n")
    path = recipe(folder, {"x": {"path": "t.csv", "root": "."}})
    main(["pack", str(path), "out", "--allow-commands"])
    assert (folder / "ran").exists() == runs


def test_lhotse_recordings_read_by_field_are_indexed_alike_in_blocks(folder, monkeypatch):
    rows = [{"id": name, "sources": [{"source": f"audio/{name}.wav"}]} for name in "ab"]
    jsonl(folder / "recordings.jsonl", *rows)
    data = {"x": {"path": "recordings.jsonl", "field": "sources.0.source"}}

    def stored(out):
        assert main(["index", str(recipe(folder, data)), str(out)]) == 0
        return {file.relative_to(out): file.read_bytes() for file in out.rglob("*.*")}

    whole = stored(folder / "whole")
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 1)
    assert opening.split_streams(opening.parse_streams(data)).count == 2
    assert stored(folder / "in_blocks") == whole
