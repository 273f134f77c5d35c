"""Parquet files that pyarrow wrote."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqchunk
from seqchunk.cli import main
from seqchunk.manifests import parquet as parquet_tables
from seqchunk.sources.formats import parquet
from tests.comparing import assert_chunks, factory, refusal
from tests.helpers import frozen
from tests.manifests.common import (
    assert_stored_alike,
    assert_wholes,
    checked,
    ids_left,
    recipe,
    recordings,
    write,
)

NAMES = "a.wav", "b.flac", "c.wav", "d.mp3", "e.flac"
AUDIO = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def shards(folder, cell, **options):
    """As Hugging Face publishes them. `cell` gives the audio of a file."""
    (folder / "data").mkdir(exist_ok=True)
    for number, names in enumerate([NAMES[:3], NAMES[3:]]):
        columns = {
            "file": [f"/gone/{name}" for name in names],
            "audio": pa.array([cell(folder / "audio" / name) for name in names], AUDIO),
            "label": [len(name) for name in names],
            "about": [{"mos": ord(name[0]) / 8} for name in names],
        }
        path = folder / "data" / f"train-{number}.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=2, **options)
    return folder / "data" / "*.parquet"


CELLS = {
    "bytes": lambda file: {"bytes": file.read_bytes(), "path": file.name},
    "paths": lambda file: {"path": str(file)},
    "both": lambda file: CELLS["paths" if file.stem in "be" else "bytes"](file),
}


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("cell", CELLS)
def test_audio_columns_read_as_the_folder(tmp_path, cell, statistics):
    recordings(tmp_path / "audio", *NAMES)
    path = shards(tmp_path, CELLS[cell], write_statistics=statistics)
    folder = seqchunk.Corpus({"x": tmp_path / "audio"})
    corpus = pickle.loads(pickle.dumps(seqchunk.Corpus({"x": path})))
    expected = frozen(factory(folder, 300, shuffle=True).build_iter(1))
    for memory in (0, "1GiB"):
        assert frozen(factory(corpus, 300, shuffle=True, memory=memory).build_iter(1)) == expected


def test_labels_numbers_check_and_pack(tmp_path, capsys):
    recordings(tmp_path / "audio", *NAMES)
    path = shards(tmp_path, lambda file: {"bytes": file.read_bytes()})
    events = write(tmp_path / "events.csv", "id,start,end,label\ntrain-1/2,0,0.05,dog\n")
    data = {
        "x": {"path": path.parent, "field": "audio"},
        "y": {"path": path, "field": "label", "type": "label"},
        "z": {"path": path, "field": "about.mos", "type": "number"},
        "e": {"path": events, "type": "events", "hop": 80, "classes": ["cat", "dog"]},
    }
    corpus = seqchunk.Corpus(data)
    assert corpus.ids == ["train-0/1", "train-0/2", "train-0/3", "train-1/1", "train-1/2"]
    assert [(x["y"], x["z"] * 8) for _, x in corpus] == [
        (0, 97),
        (1, 98),
        (0, 99),
        (0, 100),
        (1, 101),
    ]
    assert "no problems in 5" in checked(tmp_path, data, capsys)
    assert_stored_alike(tmp_path, data)


def test_a_bad_cell_costs_its_sequence(tmp_path):
    recordings(tmp_path / "audio", *NAMES)
    bad = {"a": {"bytes": b"junk", "path": "a.wav"}, "d": {"path": "d.mp3"}}
    path = shards(tmp_path, lambda file: bad.get(file.stem) or CELLS["bytes"](file))
    assert "train-0.parquet, row 1" in refusal({"x": path})
    assert ids_left({"x": path}) == ["b", "c", "e"]


def test_small_row_groups_and_a_damaged_one(tmp_path):
    expected = recordings(tmp_path, *(f"{number:02}.wav" for number in range(40)), frames=200)
    cells = [(tmp_path / f"{name}.wav").read_bytes() for name in expected]
    path = tmp_path / "a.parquet"
    table = pa.table({"id": list(expected), "audio": cells})
    pq.write_table(table, path, row_group_size=1, compression="none", write_page_checksum=True)
    assert_wholes({"x": path}, expected)
    path.write_bytes(path.read_bytes().replace(cells[5], cells[5][::-1]))
    assert ids_left({"x": path}) == [name for name in expected if name != "05"]


@pytest.mark.parametrize("ids", [{}, {"id": ["a", "b"]}])
def test_times_beside_embedded_audio(tmp_path, ids):
    whole = recordings(tmp_path, "a.wav", "b.wav")
    audio = [CELLS["bytes"](tmp_path / f"{name}.wav") for name in whole]
    parts = tmp_path / "parts.parquet"
    pq.write_table(pa.table({**ids, "audio": audio, "start": [0, 0.01], "end": [0.05] * 2}), parts)
    assert "segments: false" in refusal({"x": parts}, seqchunk.ConfigError)
    assert_wholes({"x": {"path": parts, "segments": False}}, whole)
    cut = seqchunk.Corpus({"x": {"path": parts, "segments": parts}})
    expected = [whole["a"][:400].tolist(), whole["b"][80:400].tolist()]
    assert [fields["x"].tolist() for _, fields in cut] == expected
    # AMI and GigaSpeech give each clip's times within the recording that it came from.
    clips = tmp_path / "clips.parquet"
    pq.write_table(pa.table({**ids, "audio": audio, "start": [0, 7], "end": [0.1, 7.11]}), clips)
    assert_wholes({"x": clips}, whole)


def test_files_that_are_damaged_or_change(tmp_path):
    recordings(tmp_path / "audio", *NAMES)
    path = shards(tmp_path, CELLS["bytes"])
    corpus, file = seqchunk.Corpus({"x": path}), path.parent / "train-1.parquet"
    file.write_bytes(file.read_bytes()[:-9])
    assert "changed" in refusal(corpus)
    assert "train-1.parquet: it is damaged" in refusal({"x": path})


def test_other_columns_are_not_read(tmp_path):
    audio = recordings(tmp_path, "a.wav")
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"junk": ["x" * 999], "id": ["a"], "wav": ["a.wav"]}), path)
    content = path.read_bytes()
    path.write_bytes(content[:4] + b"\xff" * 40 + content[44:])
    assert_wholes({"x": {"path": path, "field": "wav"}}, audio)
    assert "damaged" in refusal({"x": {"path": path, "field": "junk", "type": "label"}})


def test_numbers_read_as_from_csv(tmp_path):
    ax, ay = np.random.default_rng(0).normal(size=700), np.arange(700)
    gaps = pa.array(ay, mask=ay % 99 == 0)
    columns = pa.table({"id": ["p"] * 700, "ax": ax, "ay": gaps, "on": ay > 9})
    pq.write_table(columns, tmp_path / "p.parquet", row_group_size=256)
    expected = np.float32([np.where(ay % 99, ay, np.nan), ax, ay > 9]).T
    assert_wholes({"x": {"path": tmp_path, "field": ["ay", "ax", "on"]}}, {"p": expected})
    single = {"path": tmp_path, "field": "ax", "type": "columns"}
    assert_chunks({"x": single}, {"p": np.float32(ax)}, 300)
    assert_stored_alike(tmp_path, {"x": single | {"path": tmp_path / "p.parquet"}})
    assert "holds string" in refusal({"x": {"path": tmp_path, "field": ["ax", "id"]}})
    assert "takes columns of numbers" in refusal({"x": {"path": tmp_path, "field": ["id"]}})


def test_large_row_groups_are_said_to_be_slow(tmp_path, monkeypatch, caplog, capsys):
    audio = recordings(tmp_path / "audio", *(f"{n:02}.wav" for n in range(20)))
    rows = [CELLS["bytes"](tmp_path / "audio" / f"{name}.wav") for name in audio]
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"audio": pa.array(rows, AUDIO)}), path, row_group_size=10)
    factory({"x": path}, shuffle=True, memory=0).build_iter(1).close()
    for module in (parquet, parquet_tables):
        monkeypatch.setattr(module, "KEPT_BYTES", 1024)
    assert_wholes({"x": path}, audio)
    factory({"x": path}, shuffle=False, memory=0).build_iter(1).close()
    assert "row group" not in caplog.text
    factory({"x": path}, shuffle=True, memory=0).build_iter(1).close()
    assert "hold 10 sequences" in caplog.text and "seqchunk pack" in caplog.text
    main(["inspect", str(recipe(tmp_path, {"x": path}, shuffle=True, memory=0))])
    assert "row group" in capsys.readouterr().out
