"""Corpora end to end, recipes as mappings, and the commands on both."""

import json
import pickle
from collections import UserDict, UserList

import numpy as np
import pytest
import yaml

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from seqchunk.cli import main
from seqchunk.sources.arrays import Arrays
from seqchunk.sources.files import Files
from tests.comparing import assert_chunks
from tests.helpers import chunks, frozen, ramps, write_audio

SETTINGS = {"chunk_length": 100, "batch_size": 3, "drop_last": False, "emit_starts": True}


@pytest.fixture
def audio(tmp_path, monkeypatch):
    """Three corpora in the working directory, and what each sequence holds."""
    monkeypatch.chdir(tmp_path)
    held = {}
    for name, suffix, lengths in (("a", "wav", [300, 900]), ("b", "flac", [500] * 3)):
        _, own = write_audio(tmp_path / name, lengths, suffix)
        (tmp_path / name / "utt2spk").write_text("".join(f"{x} {name}{x}\n" for x in own))
        held |= {f"{name}/{x}": frames for x, frames in own.items()}
    return held


def section(name, **part):
    return {"data": {"x": f"{name}/wav.scp", "speaker": f"{name}/utt2spk"}, **part}


def rows(factory):
    return sorted((name, int(x["chunk_starts"])) for name, x in chunks(factory.build_iter(1)))


def test_files_and_arrays_end_to_end(audio):
    own = np.arange(700, dtype=np.float32)
    arrays = Corpus.from_arrays(
        {"u0": {"x": own}, "u1": {"x": own[::2]}}, {"x": {"sample_rate": 8000}}
    )
    files = {name: Corpus({"x": f"{name}/wav.scp"}) for name in "ab"}
    corpus = Corpus.concat({**files, "c": arrays})
    assert_chunks(pickle.loads(pickle.dumps(corpus)), audio | {"c/u0": own, "c/u1": own[::2]})
    assert corpus.classes("corpus") == ["a", "b", "c"]
    assert [int(fields["corpus"]) for _, fields in corpus] == [0, 0, 1, 1, 1, 2, 2]


def test_thirty_corpora_of_raw_frames_are_read_without_decoding(audio, monkeypatch):
    arrays = Corpus.from_arrays({"u0": {"x": audio["a/u0"]}}, {"x": {"sample_rate": 8000}})
    corpora = {f"c{n}": Corpus({"x": "a/wav.scp"}) if n % 3 else arrays for n in range(30)}
    corpus = Corpus.concat(corpora)
    for source in (Files, Arrays):
        monkeypatch.setattr(source, "decode", None)
    assert_chunks(corpus, {name: audio["a/" + name.split("/")[1]] for name in corpus.ids})


def test_a_changed_file_is_named_with_its_corpus(audio, tmp_path):
    factory = from_recipe({"corpora": {x: section(x) for x in "ab"}, **SETTINGS})
    (tmp_path / "b/u1.flac").unlink()
    with pytest.raises(DataError, match=r"'b/u1'.*b/u1\.flac"):
        rows(factory)


def test_each_corpus_keeps_its_own_tolerance():
    def corpus(frames, **keys):
        pairs = {"u0": (20, frames), "u1": (20, 20), "u2": (20, 20)}
        arrays = {name: {"x": np.ones(x), "y": np.ones(y)} for name, (x, y) in pairs.items()}
        return Corpus.from_arrays(arrays, {"y": keys})

    def batches(**corpora):
        return len(ChunkIterFactory(Corpus.concat(corpora), 1, chunk_length=20).build_iter(1))

    assert batches(strict=corpus(20), loose=corpus(28, tolerance=8)) == 6
    with pytest.raises(DataError, match=r"corpus 'strict'.*21 frames"):
        batches(loose=corpus(28, tolerance=8), strict=corpus(21))


def test_parts_inside_and_beside_corpora(audio, tmp_path):
    (tmp_path / "own.uem").write_text("u0 1 0 0.025\nu1 1 0.05 0.1\n")
    (tmp_path / "bad.csv").write_text("id,start,end\na/u1,0.06,0.08\nb/u2,0,0.04\n")
    (tmp_path / "b/u1.flac").unlink()
    corpora = {"a": section("a", regions="own.uem"), "b": section("b", exclude=["u0"])}
    recipe = {"corpora": corpora, "skip": "bad.csv", "exclude": {"speaker": ["bu1"]}, **SETTINGS}
    recipe["chunk_shift_ratio"] = 1
    assert rows(from_recipe(recipe)) == [("a/u0", 0), ("a/u0", 100), ("a/u1", 640), ("b/u2", 320)]
    only = from_recipe(recipe, select={"corpus": ["b"]})
    ((_, row),) = chunks(only.build_iter(1))
    assert (row["corpus"], row["speaker"]) == (1, 4)


def test_classes_keep_their_numbers_across_corpora_and_splits(audio, tmp_path):
    for name, label in (("a", "dog"), ("b", "cat")):
        table = f"filename,onset,offset,event_label\nu0,0,1,{label}\nu1,,,\nu2,,,\n"
        (tmp_path / name / "events.csv").write_text(table)
    corpora = {name: section(name) for name in "ab"}
    for name, each in corpora.items():
        each["data"]["sounds"] = {"path": f"{name}/events.csv", "type": "events"}
    splits = {"valid": {"corpora": {"b": section("b")}}, "test": section("b")}
    recipe = {"corpora": corpora, "splits": splits, **SETTINGS}

    def first_rows(split):
        return dict(chunks(from_recipe(recipe, split).build_iter(1)))

    train, valid, test = map(first_rows, (None, "valid", "test"))
    assert [train[x]["sounds"][0].tolist() for x in ("a/u0", "b/u0")] == [[1, 0], [0, 1]]
    assert train["b/u1"]["speaker"] == valid["b/u1"]["speaker"] == test["u1"]["speaker"] == 3
    assert valid["b/u1"]["corpus"] == 1 and "corpus" not in test["u1"]


def test_a_label_may_be_of_regions_in_one_corpus_and_of_sequences_in_another(audio, tmp_path):
    (tmp_path / "t.csv").write_text("id,start,end,speaker\nu1,0,0.0125,bu1\nu1,0.05,0.0625,z\n")
    regions = {"path": "t.csv", "label": "speaker"}
    corpora = {"a": {"data": {"x": "a/wav.scp"}, "regions": regions}, "b": section("b")}
    factory = from_recipe({"corpora": corpora, **SETTINGS}, select={"speaker": ["bu1"]})
    found = {(name, int(row["speaker"])) for name, row in chunks(factory.build_iter(1))}
    assert found == {("a/u1", 1), ("b/u1", 1)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"corpora": ["a"]}, "corpora must give each corpus by its name"),
        ({"corpora": {"a/b": section("a")}}, "no /"),
        ({"corpora": {"a": "a/wav.scp"}}, "corpus 'a': it needs data"),
        ({"corpora": {"a": None}}, "no data for any"),
        ({"corpora": {"a": section("a", weight=2)}}, "corpus 'a': it has the unknown key 'weight'"),
        ({"corpora": {"a": section("a", select=["u7"])}}, "corpus 'a': select names 'u7'"),
        ({"corpora": {"a": section("a")}, "select": ["a/u7"]}, "select names 'a/u7'"),
        ({"corpora": {"a": section("a")}, **section("b")}, "in place of data"),
        (
            {"corpora": {"a": {"data": {"x": "a", "corpus": "a/utt2spk"}}}},
            "adds the stream 'corpus', but 'a' has one already",
        ),
        (
            {
                "corpora": {
                    "a": {
                        "data": {
                            "x": "a",
                            "y": {"path": "a", "role": "random", "different": "corpus"},
                        }
                    }
                }
            },
            "draws only from its own corpus",
        ),
        ({"corpora": {"a": section("a"), "b": {"data": {"x": "b"}}}}, "agree in their streams"),
        (
            {
                "corpora": {
                    "a": {"data": {"x": {"path": "a", "pad_value": 1}}},
                    "b": {"data": {"x": "b"}},
                }
            },
            "agree in the pad_value of stream 'x'",
        ),
    ],
)
def test_bad_corpora(audio, keys, message):
    with pytest.raises(ConfigError, match=message):
        from_recipe(keys | SETTINGS)


def test_a_table_beside_corpora_lays_a_row_on_one_sequence_only(audio, tmp_path, caplog):
    """Both corpora have a u0, and only b has a u2."""
    (tmp_path / "t.csv").write_text("id,start,end\nu0,0,0.0125\nu2,0,0.0125\n")
    corpora = {"a": section("a"), "b": section("b")}
    recipe = {"corpora": corpora, "regions": "t.csv"} | SETTINGS
    with pytest.raises(DataError, match="looks like 'a/u0'"):
        from_recipe(recipe)
    (tmp_path / "t.csv").write_text("id,start,end\nu2,0,0.0125\n")
    assert rows(from_recipe(recipe)) == [("b/u2", 0)]
    assert "corpus 'a' gives no chunks" in caplog.text and "corpus 'b'" not in caplog.text


def test_concat_takes_corpora_by_name():
    corpus = Corpus.from_arrays(ramps([3]))
    for wrong in ([corpus], {}, {"a": ramps([3])}, {"a": Corpus.concat({"b": corpus})}):
        with pytest.raises(ConfigError, match=r"concat|'corpus'"):
            Corpus.concat(wrong)


def test_a_recipe_may_be_any_mapping_and_its_data_a_corpus(audio, tmp_path, monkeypatch):
    recipe = section("b", select=["u0", "u2"]) | SETTINGS | {"splits": {"all": {"select": None}}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    expected, corpus = frozen(from_recipe("recipe.yaml").build_iter(1)), Corpus(recipe["data"])
    monkeypatch.chdir("a")
    wrapped = UserDict(recipe | {"select": UserList(["u0", "u2"]), "transform": None})
    for factory in (
        from_recipe(wrapped, folder=tmp_path),
        from_recipe(recipe | {"data": corpus}),
        from_recipe(tmp_path / "recipe.yaml", data=corpus),
    ):
        assert frozen(factory.build_iter(1)) == expected
    assert len({name for name, _ in rows(from_recipe(recipe, "all", data=corpus))}) == 3


def test_omegaconf(audio):
    create = pytest.importorskip("omegaconf").OmegaConf.create
    recipe = {"corpora": {"a": section("a", exclude=["u0"], skip=["nan"])}, **SETTINGS}
    config = create({"size": 3, "loader": recipe | {"batch_size": "${size}"}})
    expected = frozen(from_recipe(recipe).build_iter(1))
    assert frozen(from_recipe(config.loader).build_iter(1)) == expected
    assert frozen(from_recipe(SETTINGS, corpora=config.loader.corpora).build_iter(1)) == expected


def command(capsys, *words):
    capsys.readouterr()
    status = main([*words, "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("store", ["pack", "index"])
def test_a_pack_or_an_index_keeps_corpora_and_parts(store, audio, tmp_path, capsys):
    (tmp_path / "t.csv").write_text(
        "id,start,end,speaker\nu0,0,0.03,y\nu1,0.01,0.11,z\nu1,0,0.05,w"
    )
    (tmp_path / "bad.csv").write_text("id,start,end\na/u1,0.060125,0.07\nb/u2,0,1\n")
    regions = {"path": "t.csv", "label": "speaker"}
    corpora = {"a": {"data": {"x": "a/wav.scp"}, "regions": regions}, "b": section("b")}
    for name, each in corpora.items():
        each["data"]["own"] = {"path": name, "role": "random", "length": 7}
    splits = {
        "same": {"batch_size": 2},
        "one": {"select": ["b/u1"]},
        "emptied": {"select": ["a/u1", "b/u2"]},
        "plain": section("b", skip=None, exclude=["u0"]),
    }
    recipe = {"corpora": corpora, "skip": ["bad.csv", "nan"], "exclude": {"speaker": "w"}}
    recipe |= SETTINGS | {"shuffle": True, "splits": splits}
    recipe["data"] = {"noise": {"path": "b", "role": "random"}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    for _ in range(2):
        assert command(capsys, store, "recipe.yaml", "out", "--overwrite")[0] == 0
    for split in (None, *splits):
        batches = from_recipe("recipe.yaml", split).build_iter(1)
        packed = from_recipe("out/recipe.yaml", split).resume(batches.state_dict())
        assert frozen(packed) == frozen(batches) != []
    assert command(capsys, "check", "out/recipe.yaml")[1]["problems"] == []


def test_a_chunk_draws_from_its_own_corpus_and_from_what_they_share(tmp_path, capsys):
    for name, value in (
        ("a/u0", 1),
        ("a/u1", 2),
        ("a/u2", 3),
        ("b/u0", 4),
        ("b/u1", 5),
        ("n/u", 6),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, np.full(400, float(value)))
    (tmp_path / "who").write_text("u0 p\nu1 q\nu2 r\n")
    who = {"path": "who", "type": "label"}
    corpora = {
        name: {
            "data": {
                "x": name,
                "who": who,
                "y": {"path": name, "role": "random", "different": "who"},
            }
        }
        for name in "ab"
    }
    recipe = {"corpora": corpora, "data": {"noise": {"path": "n", "role": "random"}}, **SETTINGS}
    recipe |= {"exclude": {"who": "r"}, "skip": "nan", "shuffle": True}
    batches = from_recipe(recipe, folder=tmp_path).build_iter(1)
    found = {(row["x"][0], row["y"][0], row["noise"][0]) for _, row in chunks(batches)}
    assert found == {(1, 2, 6), (2, 1, 6), (4, 5, 6), (5, 4, 6)}
    np.save(tmp_path / "n/bad", np.full(9, np.nan))
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    assert not command(capsys, "check", str(tmp_path / "recipe.yaml"))[1]["problems"]
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"skip": None}, sort_keys=False))
    (problem,) = command(capsys, "check", str(tmp_path / "recipe.yaml"))[1]["problems"]
    assert "'bad', stream 'noise'" in problem


def test_check_covers_every_corpus_and_passes_over_what_is_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        np.save(name, np.where(np.isin(np.arange(900), [150, 700]), np.nan, 1))
    (tmp_path / "t.csv").write_text("id,start,end\nb,100,200\n")
    skips = {"a": "nan", "b": "t.csv", "c": None}
    corpora = {name: {"data": {"x": f"{name}.npy"}, "skip": skip} for name, skip in skips.items()}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"corpora": corpora, **SETTINGS}))
    status, facts = command(capsys, "check", "recipe.yaml")
    first, second = facts["problems"]
    assert status == 1 and "'b/b'" in first and "700" in first
    assert "'c/c'" in second and "150" in second and "skip: nan" in second
