"""`seqchunk index` gives the original's batches, however it was made."""

import gc
import io
import json
import os
import pickle
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

import seqchunk
from seqchunk.catalog import opening
from seqchunk.corpus import sequences_of
from seqchunk.prepared import index
from seqchunk.prepared.writing import add_locations, store_stream
from seqchunk.sources.files import IndexedFiles
from tests.helpers import frozen

SAMPLE = Path(__file__).parents[1] / "samples" / "indexed_2"


def assert_indexed(recipe, indexed="out/recipe.yaml", split=None):
    before, after = (seqchunk.from_recipe(each, split) for each in (recipe, indexed))
    assert before.dataset.ids == after.dataset.ids
    assert frozen(before.build_iter(1)) == frozen(pickle.loads(pickle.dumps(after)).build_iter(1))
    assert before.report(1) == after.report(1)
    for saving, resuming in ((before, after), (after, before)):
        batches = saving.build_iter(2)
        next(batches)
        state = json.loads(json.dumps(batches.state_dict()))
        assert frozen(resuming.resume(state)) == frozen(batches)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 3)
    monkeypatch.setattr(opening, "SHARDS_IN_A_BLOCK", 1)
    monkeypatch.setattr(index, "HASHES_AT_ONCE", 4)


@pytest.fixture
def tables(here):
    """A recipe over Kaldi's tables, whose later blocks bring new rates and classes."""
    rows = []
    for number in range(11):
        rate = 16000 if number in (4, 5, 9) else 8000
        here.audio(f"{number}.wav", (rate // 4 + 7 * number, 2), rate)
        here.array(f"{number}.npy", np.arange(3 * (25 - number % 2)).reshape(3, -1) + number)
        rows.append((f"é{number}", f"{number}.wav", f"{number}.npy", 12 - number // 2, number / 7))
    for column, name in enumerate(["wav.scp", "mel.scp", "utt2spk", "mos"], 1):
        here.text(name, "".join(f"{row[0]} {row[column]}\n" for row in rows))
    data = {
        "x": {"path": "wav.scp", "channel": 1},
        "low": {"path": "wav.scp", "channel": "mean", "sample_rate": 4000},
        "mel": {"path": "mel.scp", "time_axis": -1, "sample_rate": 100},
        "who": "utt2spk",
        "mos": {"path": "mos", "type": "number"},
    }
    pytest.importorskip("soxr")
    return lambda **more: here.recipe(data, chunk_length="0.1s", shuffle=True, **more)


@pytest.mark.parametrize("in_blocks", [False, True])
def test_tables_give_the_same_batches(cli, here, tables, request, in_blocks):
    if in_blocks:
        request.getfixturevalue("small_blocks")
    recipe = tables(num_samples_per_epoch=9, splits={"valid": {"balance_by": "who"}})
    assert cli("index", recipe, "out", "--json").facts["sequences"] == 11
    assert not list(here.path.glob("out/**/*.raw")) and not list(here.path.glob("out.*"))
    os.rename("out", "moved")
    for split in (None, "valid"):
        assert_indexed(recipe, "moved/recipe.yaml", split)
    assert (
        cli("check", "moved/recipe.yaml").status == cli("inspect", "moved/recipe.yaml").status == 0
    )
    assert cli("pack", "moved/recipe.yaml", "out").status == 0
    assert_indexed(recipe)
    assert "is an index already" in cli("index", "moved/recipe.yaml", "again").err


def test_an_edited_recipe_is_aligned_anew(cli, tables):
    recipe = tables()
    cli("index", recipe, "out")
    for path in (recipe, Path("out/recipe.yaml")):
        content = yaml.safe_load(path.read_text())
        del content["data"]["mel"]
        path.write_text(yaml.safe_dump(content, sort_keys=False))
    assert_indexed(recipe)


def test_segments_turns_regions_noise_and_corpora(cli, here):
    pytest.importorskip("soxr")
    for name in ("a/r", "a/s", "b/r"):
        here.audio(f"{name}.flac", 16000)
    here.audio("noise/n.flac", 16000, 11025)
    here.text("segments", "u r 0.003 1\nv r 0.9 2\nw s 0 2\n")
    here.text("ali", "".join(f"{name} {' '.join(map(str, range(200)))}\n" for name in "rs"))
    here.text("t.rttm", "SPEAKER r 1 0.5 1 <NA> <NA> al\nSPEAKER s 1 0 1 <NA> <NA> bo\n")
    here.text("lengths", "r 16000\ns 16000\n")
    here.text("all.uem", "r 1 0.1 1.7\ns 1 0.5 2\n")
    parts = {
        "x": {"path": "a", "segments": "segments", "lengths": "lengths"},
        "ali": {"path": "ali", "type": "text_int", "sample_rate": 100, "segments": "segments"},
        "turns": {"path": "t.rttm", "hop": 80},
        "noise": {"path": "noise", "role": "random"},
    }
    splits = {
        "regions": {"regions": "all.uem", "exclude": ["u"]},
        "both": {"corpora": {name: {"data": {"x": name}} for name in "ab"}},
    }
    recipe = here.recipe(parts, chunk_length=1600, shuffle=True, splits=splits)
    assert cli("index", recipe, "out").status == 0
    for split in (None, *splits):
        assert_indexed(recipe, split=split)
    fewer = (
        seqchunk.from_recipe(x, "regions", exclude=["v"], select=["w"])
        for x in (recipe, "out/recipe.yaml")
    )
    assert frozen(next(fewer).build_iter(1)) == frozen(next(fewer).build_iter(1))
    assert cli("index", recipe, "out", "--overwrite").status == 0
    assert cli("check", "out/recipe.yaml").status == 0


def test_no_object_is_kept_for_each_sequence(cli, here):
    count = 3000
    here.array("a.npy", np.arange(500))
    here.text("a.scp", "".join(f"utterance{number} a.npy\n" for number in range(count)))
    here.text("all.uem", "".join(f"utterance{number} 1 7 480\n" for number in range(count)))
    own = {"data": {"x": "a.scp"}}
    here.text("t.csv", "id,start,end,label\n" + "".join(f"utterance{n},0,1,a\n" for n in range(9)))
    timed = {"path": "a.scp", "sample_rate": 100}
    splits = {
        "both": {"corpora": {"a": own, "b": own | {"regions": "all.uem"}}},
        "events": {"data": {"x": timed, "heard": {"path": "t.csv", "type": "events"}}},
    }
    assert cli("index", here.recipe(own["data"], splits=splits), "out").status == 0

    def started(split):
        factory = seqchunk.from_recipe("out/recipe.yaml", split, num_workers=0, memory=0)
        batches = factory.build_iter(1)
        return factory.report(1), next(batches), batches.state_dict(), batches

    for split in (None, *splits):
        started(split)  # for the imports
        gc.collect()
        before, held = sys.getallocatedblocks(), started(split)
        assert sys.getallocatedblocks() - before < count, held[0]


def test_blocks_take_the_type_of_the_first_line_and_may_be_all_wrong(cli, here, small_blocks):
    os.link(here.audio("a.wav", 800), "no_extension")
    here.array("b.npy", np.zeros(900, np.float32))
    files = [*["a.wav"] * 3, "no_extension", "a.wav", "a.wav", "b.npy", *["a.wav"] * 3]
    here.text("wav.scp", "".join(f"u{n} {file}\n" for n, file in enumerate(files)))
    here.text("mos", "".join(f"u{n} {n if n < 9 else 'none'}\n" for n in range(10)))
    data = {"x": "wav.scp", "mos": {"path": "mos", "type": "number"}}
    recipe = here.recipe(data, on_error="replace")
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


def test_an_empty_last_shard_is_no_block_and_two_types_are_refused(cli, here, monkeypatch):
    monkeypatch.setattr(opening, "SHARDS_IN_A_BLOCK", 2)
    for shard in range(5):
        here.array(f"{shard}.npy", np.zeros(900))
        with tarfile.open(f"{shard}.tar", "w") as tar:
            if shard < 4:
                tar.add(here.audio(f"{shard}.wav", 1000), f"{shard}.wav")
    recipe = here.recipe({"x": "{0..4}.tar"})
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)
    for shard in (2, 3):
        with tarfile.open(f"{shard}.tar", "w") as tar:
            tar.add(f"{shard}.npy")
    assert "holds sound and npy files: set its type" in cli("index", recipe, "mixed").err


def test_tar_shards_are_indexed_in_blocks(cli, here, small_blocks):
    for shard in range(3):
        with tarfile.open(f"{shard}.tar", "w") as tar:
            for name in (f"{shard}a", f"{shard}b"):
                tar.add(here.audio(f"{name}.flac", 1000 + 300 * shard), f"{name}.flac")
                label = tarfile.TarInfo(f"{name}.cls")
                label.size = 1
                tar.addfile(label, io.BytesIO(b"cba"[shard : shard + 1]))
    shards = {"path": "{0..2}.tar"}
    recipe = here.recipe({"x": shards, "y": shards | {"field": "cls", "type": "label"}})
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)
    assert seqchunk.from_recipe("out/recipe.yaml").dataset.classes("y") == ["a", "b", "c"]


@pytest.mark.parametrize("broken", [[4], [0, 1, 2, 10]])
def test_broken_sequences_are_left_out_as_in_the_original(cli, here, tables, small_blocks, broken):
    for number in broken:
        here.text(f"{number}.wav", "no audio")
    here.array("7.npy", np.zeros((3, 90), np.int64))
    said = cli("index", tables(), "out").err
    assert f"id 'é{broken[0]}'" in said and "on_error: replace" in said
    recipe = tables(on_error="replace")
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)
    with pytest.raises(seqchunk.DataError, match=f"id 'é{broken[0]}'"):
        seqchunk.from_recipe("out/recipe.yaml", on_error="raise")


def as_csv(here, rows):
    lines = [f"{name},{file},{who}\r\n" for name, file, who in rows]
    for number, own in enumerate([lines[:4], [], lines[4:]]):
        here.text(f"t{number}.csv", "id,wav,who\r\n\r\n" + "".join(own))
    return {"x": "t*.csv", "who": {"path": "t*.csv", "field": "who"}}


def as_json_lines(here, rows):
    records = [{"audio": {"path": file}, "meta": {"who": who}} for _, file, who in rows]
    here.text("t.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    keys = {"path": "t.jsonl", "id_field": "audio.path"}
    return {"x": keys | {"field": "audio.path"}, "who": keys | {"field": "meta.who"}}


def as_cuts(here, rows):
    cuts = []
    for number, (name, _, who) in enumerate(rows):
        source = {"type": "file", "channels": [0], "source": f"{number // 2}.wav"}
        recording = {"id": f"r{number // 2}", "sources": [source], "sampling_rate": 8000}
        cut = {"id": name, "start": number / 100, "duration": 0.2, "channel": 0, "type": "MonoCut"}
        cuts.append(cut | {"recording": recording, "supervisions": [{"speaker": who}]})
    here.text("t.jsonl", "".join(json.dumps(each) + "\n" for each in cuts))
    return {"x": "t.jsonl", "who": {"path": "t.jsonl", "field": "supervisions.0.speaker"}}


@pytest.mark.parametrize("saved_as", [as_csv, as_json_lines, as_cuts])
def test_tables_with_a_header_are_indexed_in_blocks(cli, here, small_blocks, monkeypatch, saved_as):
    # Later blocks start with an id or a label that would be read otherwise in a first row.
    odd = {3: ("v.wav", "7"), 6: ("w", "x.wav")}
    rows = []
    for number in range(11):
        here.audio(f"{number}.wav", 2500 + 7 * number, 8000)
        name, who = odd.get(number, (f"u{number}", f"s{9 - number // 3}"))
        rows.append((name, f"{number}.wav", who))
    os.remove("4.wav")
    recipe = here.recipe(saved_as(here, rows), chunk_length=800, shuffle=True, on_error="replace")
    assert as_rank_1(cli, monkeypatch, recipe) == 2
    assert cli("index", recipe, "out", "--json").facts["sequences"] == 11
    assert_indexed(recipe)


@pytest.mark.parametrize("saved_as", [as_csv, as_json_lines, as_cuts])
@pytest.mark.parametrize("unlabelled", [[0, 1, 2], [3, 4, 5], [7, 9]])
def test_a_block_may_lack_some_labels_or_all(cli, here, small_blocks, saved_as, unlabelled):
    rows = []
    for number in range(10):
        here.audio(f"{number}.wav", 2500)
        rows.append((f"u{number}", f"{number}.wav", "" if number in unlabelled else f"s{-number}"))
    recipe = here.recipe(saved_as(here, rows), shuffle=True, on_error="replace")
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


@pytest.mark.parametrize("folder", ["", "lists/"])
def test_paths_start_from_the_same_folder_in_every_block(cli, here, monkeypatch, folder):
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 50)
    for name in (f"{folder}a.wav", "both.wav", "lists/both.wav"):
        here.audio(name, 800)
    # Judged by its own first paths, the second block would start from the other folder.
    odd = ["both.wav" if folder else "gone.wav"] * 20
    files = [*[""] * 20, *["a.wav"] * 30, *odd, *["a.wav"] * 29, "both.wav"]
    here.text("lists/t.csv", "id,wav\n" + "".join(f"u{n},{x}\n" for n, x in enumerate(files)))
    recipe = here.recipe({"x": "lists/t.csv"}, on_error="replace")
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


def test_an_id_in_two_blocks_is_a_duplicate(cli, here, small_blocks):
    here.audio("a.wav", 800)
    here.text("wav.scp", "".join(f"u{number % 8} a.wav\n" for number in range(9)))
    assert "id 'u0' is a duplicate" in cli("index", here.recipe({"x": "wav.scp"}), "out").err


def test_ranks_share_the_scan_and_a_stopped_one_goes_on(cli, tables, small_blocks, monkeypatch):
    recipe = tables()
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", "2")
        patch.setenv("RANK", "1")
        assert cli("index", recipe, "out", "--json").facts == {"pieces": 2}
        assert cli("index", recipe, "out", "--json").facts == {"pieces": 0}
    # What is done is not read again.
    with spoiled_unseen("3.wav"):
        assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


@contextmanager
def spoiled_unseen(path):
    """The file has its size and its time, and no header."""
    times = (os.stat(path).st_mtime_ns,) * 2
    os.rename(path, "away")
    Path(path).write_bytes(bytes(os.path.getsize("away")))
    os.utime(path, ns=times)
    yield
    os.replace("away", path)


@pytest.mark.parametrize("data", ["wav.scp", "x"])
def test_a_file_that_changed_between_two_runs_is_read_again(
    cli, here, small_blocks, monkeypatch, data
):
    monkeypatch.setattr(index, "HEADERS_IN_A_BLOCK", 3)
    for number in range(6):
        here.audio(f"x/{number}.wav", 100 if number == 4 else 900)
    here.text("wav.scp", "".join(f"{number} x/{number}.wav\n" for number in range(6)))
    recipe = here.recipe({"x": data})
    assert as_rank_1(cli, monkeypatch, recipe) > 0
    here.audio("x/4.wav", 2000)
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


@pytest.mark.parametrize("rank", ["0", "-1"])
def test_the_ranks_of_a_command_are_not_those_of_the_training(cli, tables, monkeypatch, rank):
    recipe = tables()
    alone = cli("inspect", recipe).out
    monkeypatch.setenv("WORLD_SIZE", "5000")
    monkeypatch.setenv("RANK", rank)
    assert cli("inspect", recipe).out == alone
    assert cli("index", recipe, "out").status == 0


def test_rank_0_needs_no_other_rank(cli, here, tables, small_blocks, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "0")
    here.text(f"out.indexing/.{'0' * 32}.partial", "what a kill left")
    assert cli("index", tables(), "out").status == 0
    assert_indexed(tables())
    assert as_rank_1(cli, monkeypatch, tables()) == 0 and not list(here.path.glob("out.*"))


def test_an_error_after_the_scan_names_the_blocks_that_are_kept(cli, here, tables, small_blocks):
    said = cli("index", tables(), "out", "--set", "chunk_length=400").err
    assert "sample rates differ" in said and f"kept in {here.path / 'out.indexing'}" in said
    assert len(list(here.path.glob("out.indexing/*"))) == 4


@pytest.mark.parametrize("url", ["HTTP://h/a?sig=1", "az://c/a?sig=1", "s3://me:secret@b/a"])
def test_no_secret_of_a_url_is_stored(here, tmp_path, url):
    here.array("x/a.npy", np.arange(9))
    sequences = sequences_of(seqchunk.Corpus({"x": "x"}))
    stream = sequences.streams["x"]
    files = stream.source
    source = IndexedFiles(files.format, [url], files.headers, files.layouts, files.layout_of)
    moved = replace(stream, source=source)
    with pytest.raises(seqchunk.ConfigError, match="a query or a password"):
        store_stream([replace(sequences, streams={"x": moved})], "x", tmp_path / "o", add_locations)


@pytest.fixture
def in_any_layout(here, monkeypatch):
    """Splits that are each opened whole, over the same seven files."""
    monkeypatch.setattr(index, "HEADERS_IN_A_BLOCK", 2)
    for number in range(7):
        here.audio(f"x/{number}.wav", 3000 + number)
    here.text("t.csv", "id,path\n" + "".join(f"{n},x/{n}.wav\n" for n in reversed(range(7))))
    here.text("segments", "".join(f"u{n} {n} 0.1 0.3\n" for n in range(7)))
    splits = {
        "table": {"data": {"x": {"path": "t.csv", "field": "path"}}},
        "segments": {"data": {"x": {"path": "x", "segments": "segments"}}},
        "chosen": {"exclude": ["0"]},
        "corpora": {"data": None, "corpora": {name: {"data": {"x": "x"}} for name in "ab"}},
    }
    return here.recipe({"x": "x"}, chunk_length=800, shuffle=True, splits=splits), splits


def as_rank_1(cli, monkeypatch, recipe):
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", "2")
        patch.setenv("RANK", "1")
        return cli("index", recipe, "out", "--json").facts["pieces"]


def test_ranks_share_the_headers_of_any_layout(cli, here, in_any_layout, monkeypatch):
    recipe, splits = in_any_layout
    os.rename("x/5.wav", "mended")
    here.text("x/5.wav", "no audio")
    assert as_rank_1(cli, monkeypatch, recipe) > 0
    assert as_rank_1(cli, monkeypatch, recipe) == 0
    os.replace("mended", "x/5.wav")
    next(Path("out.indexing").glob("*.json")).write_text("[[")
    assert as_rank_1(cli, monkeypatch, recipe) == 1
    # What is done is not read again.
    with spoiled_unseen("x/3.wav"):
        assert cli("index", recipe, "out").status == 0
    for split in (None, *splits):
        assert_indexed(recipe, split=split)
    assert as_rank_1(cli, monkeypatch, recipe) == 0 and not list(here.path.glob("out.*"))


def test_a_file_that_was_corrected_after_an_error_is_read_again(cli, here, in_any_layout):
    for number in range(7):
        here.audio(f"y/{number}.wav", 3000 + number if number else 1000)
    recipe = here.recipe({"x": "x", "y": "y"})
    assert cli("index", recipe, "out").status != 0
    here.audio("y/0.wav", 3000)
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


@pytest.mark.parametrize("keys", [{}, {"dtype": "float64"}], ids=str)
def test_a_resumed_index_reads_changed_arrays_again(cli, here, monkeypatch, small_blocks, keys):
    def write_arrays(frames):
        for number in range(9):
            here.array(f"{number}.npy", np.arange(frames + number, dtype=np.int16))

    write_arrays(3000)
    here.text("x.scp", "".join(f"u{number} {number}.npy\n" for number in range(9)))
    recipe = here.recipe({"x": {"path": "x.scp", **keys}})
    assert as_rank_1(cli, monkeypatch, recipe) > 0
    write_arrays(4000)
    assert cli("index", recipe, "out").status == 0
    assert_indexed(recipe)


def test_a_file_that_changed_since_is_an_error(cli, here):
    here.audio("x/a.wav", 3000)
    here.audio("y/a.flac", 3000)
    cli("index", here.recipe({"x": "x", "y": "y"}), "out")
    for name in ("y/a.flac", "x/a.wav"):
        os.utime(name, (1, 1))
        with pytest.raises(seqchunk.DataError, match=rf"{name}.*changed.*`seqchunk index` again"):
            list(seqchunk.from_recipe("out/recipe.yaml").build_iter(1))


def test_what_lies_in_no_file_of_its_own_is_refused(cli, here):
    h5py = pytest.importorskip("h5py")
    with h5py.File("s.h5", "w") as file:
        file["a"] = np.zeros(900)
    assert "use `seqchunk pack`" in cli("index", here.recipe({"x": "s.h5"}), "out").err


def test_the_stored_sample_opens():
    """Its files are long gone, so it can be planned but not read."""
    factory = seqchunk.from_recipe(SAMPLE / "recipe.yaml")
    assert (factory.dataset.ids, factory.dataset.classes("who")) == (["one", "two"], ["a", "b"])
    assert (factory.report(1).frames, factory.report(1).chunks) == (83, 6)
    with pytest.raises(seqchunk.DataError, match=r"/corpus/x/one\.npy.*no such file"):
        next(factory.build_iter(1))
