"""`normalize`, against numpy's mean and std."""

import json
import pickle
import shutil
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import pytest
import soundfile
import yaml

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.catalog import moments, scanning
from seqchunk.cli import main
from seqchunk.storage import blob
from tests.helpers import frozen

SCOPES = ["sequence", "corpus"]
LENGTHS = {"a": 100, "b": 60, "c": 80}


def series(seed=0, lengths=LENGTHS, dtype="f4"):
    """Returns arrays of two channels that drift, so that each part has numbers of its own."""
    random = np.random.RandomState(seed)
    arrays = {}
    for name, length in lengths.items():
        drift = np.arange(length)[:, None] * random.uniform(1, 3, 2)
        arrays[name] = (random.normal(50, 9, (length, 2)) + drift).astype(dtype)
    return arrays


def saved(folder, arrays):
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return str(folder)


def in_memory(arrays, part=None, **keys):
    samples = {name: {"x": array} for name, array in arrays.items()}
    return Corpus.from_arrays(samples, {"x": keys}, **(part or {}))


def scaled_by(array, *measured):
    values = np.concatenate(measured).astype(np.float64)
    return (array - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)


def expected(scope, arrays, measured=None):
    """Returns each array scaled by its part in `measured`, or by all of those."""
    measured = measured or arrays
    if scope == "corpus":
        return {name: scaled_by(array, *measured.values()) for name, array in arrays.items()}
    return {name: scaled_by(x, measured.get(name, x)) for name, x in arrays.items()}


def assert_close(actual, wanted):
    np.testing.assert_allclose(np.asarray(actual), wanted, rtol=1e-5, atol=1e-5)


def assert_gives(factory, wanted):
    """Compares the batches with these arrays, and to the bit with `corpus[id]`."""
    rows = 0
    for ids, batch in factory.build_iter(1):
        for name, start, row in zip(ids, batch["chunk_starts"], batch["x"].numpy(), strict=True):
            span = slice(start, start + len(row))
            assert_close(row, wanted[name][span])
            np.testing.assert_array_equal(row, factory.dataset[name][1]["x"][span])
            rows += 1
    assert rows


def recipe(path, scope, **keys):
    data = {"x": {"path": path, "normalize": scope}}
    settings = {"chunk_length": 6, "chunk_shift_ratio": 1, "batch_size": 2, "emit_starts": True}
    return {"data": data} | settings | keys


def by_time(path, scope):
    return recipe(
        path, scope, regions={"end": "70%"}, splits={"valid": {"regions": {"start": "70%"}}}
    )


def first_70_percent(arrays):
    return {name: array[: len(array) * 7 // 10] for name, array in arrays.items()}


def stored(command, written, folder, *options):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(written, sort_keys=False))
    assert main([command, str(folder / "recipe.yaml"), str(folder / "out"), *options]) == 0
    return folder / "out" / "recipe.yaml"


def state_of(factory):
    batches = factory.build_iter(1)
    next(batches)
    state = batches.state_dict()
    batches.close()
    return state


@pytest.fixture
def no_scan(monkeypatch):
    """Gives a function, after which any scan fails."""
    return lambda: monkeypatch.delattr(moments, "_moments")


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(
    ("stored_type", "keys", "in_batch"),
    [
        ("f4", {}, "f4"),
        ("f8", {}, "f8"),
        (">i2", {}, "f4"),
        ("u2", {"dtype": "float64"}, "f8"),
        ("f8", {"dtype": "float32"}, "f4"),
    ],
)
def test_each_channel_gets_mean_0_and_deviation_1(tmp_path, scope, stored_type, keys, in_batch):
    arrays = series(dtype=stored_type)
    written = recipe(saved(tmp_path / "x", arrays), scope, shuffle=True)
    written["data"]["x"] |= keys
    factory = seqchunk.from_recipe(written)
    assert_gives(factory, expected(scope, arrays))
    assert factory.dataset["a"][1]["x"].dtype == in_batch
    assert frozen(pickle.loads(pickle.dumps(factory)).build_iter(1)) == frozen(
        factory.build_iter(1)
    )


@pytest.mark.parametrize("scope", SCOPES)
def test_statistics_undo_the_scaling(scope):
    arrays = series()
    corpus = in_memory(arrays, normalize=scope)
    factory = seqchunk.ChunkIterFactory(corpus, batch_size=3, chunk_length=60, chunk_shift_ratio=1)
    [(ids, batch)] = factory.build_iter(1)
    mean, deviation = corpus.statistics("x", ids)
    assert_close(batch["x"].numpy() * deviation + mean, [arrays[name][:60] for name in ids])
    mean, deviation = corpus.statistics("x", "b")
    assert_close(corpus["b"][1]["x"] * deviation + mean, arrays["b"])
    np.testing.assert_array_equal(arrays["a"], series()["a"])
    if scope == "corpus":
        assert_close(corpus.statistics("x")[1], np.concatenate([*arrays.values()]).std(axis=0))
    else:
        with pytest.raises(ConfigError, match=r"statistics\('x', 'a'\)"):
            corpus.statistics("x")


@pytest.mark.parametrize("scope", SCOPES)
def test_gaps_constants_and_large_offsets_in_many_reads(monkeypatch, scope):
    monkeypatch.setattr(scanning, "BYTES_IN_A_READ", 500)
    monkeypatch.setattr(moments, "_VALUES_AT_ONCE", 20)
    noise = series(dtype="f8")
    arrays = {}
    for name, array in noise.items():
        array[:30, 0] = array[41, 1] = np.nan
        constants = np.full((len(array), 3), [0.1, 1e9 + 0.1, np.nan])
        arrays[name] = np.column_stack([array + 1e9, constants])
        arrays[name][7, 2] = np.inf
    corpus = in_memory(arrays, normalize=scope, dtype="float32")
    for name, wanted in expected(scope, noise).items():
        given = corpus[name][1]["x"]
        assert_close(given[:, :2], wanted)
        assert given[7, 2] == np.inf
        assert not given[8:, 2:4].any()
        assert np.isnan(given[:, 4]).all()


def test_a_table_of_text_is_scaled_before_it_is_rounded(tmp_path):
    table = pd.DataFrame(series(dtype="f8")["a"] + 1e9, columns=["p", "q"])
    table.to_csv(tmp_path / "a.csv", index=False)
    keys = {"type": "columns", "field": ["p", "q"], "normalize": "corpus"}
    [(_, streams)] = Corpus({"x": {"path": str(tmp_path / "*.csv"), **keys}})
    assert streams["x"].dtype == np.float32
    assert_close(streams["x"], (table - table.mean()) / table.std(ddof=0))


@pytest.mark.parametrize("scope", SCOPES)
def test_only_the_chosen_part_is_measured_and_each_frame_once(tmp_path, monkeypatch, scope):
    monkeypatch.setattr(scanning, "BYTES_IN_A_READ", 200)
    arrays = series(lengths=LENGTHS | {"d": 20, "e": 90})
    arrays["a"][20, 0] = np.nan
    rows = "a,0,50,p\na,30,70,q\na,90,100,p\nb,10,40,p\nc,0,80,p\nd,0,20,p\n"
    (tmp_path / "regions.csv").write_text(f"id,start,end,kind\n{rows}")
    (tmp_path / "skip.csv").write_text("id,start,end\nb,20,30\n")
    written = recipe(
        saved(tmp_path / "x", arrays),
        scope,
        regions={"path": str(tmp_path / "regions.csv"), "label": "kind"},
        skip=["nan", str(tmp_path / "skip.csv")],
        exclude=["c"],
        select={"length": {"min": 6}},
    )
    written["data"]["x"]["sample_rate"] = 1
    measured = {
        "a": arrays["a"][np.r_[:20, 21:70, 90:100]],
        "b": arrays["b"][np.r_[10:20, 30:40]],
        "d": arrays["d"],
    }
    assert_gives(seqchunk.from_recipe(written), expected(scope, arrays, measured))


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("command", [None, "pack", "index"])
def test_splits_take_the_numbers_of_the_top_level(tmp_path, monkeypatch, no_scan, scope, command):
    arrays = series()
    others = series(seed=1)  # with the same ids
    written = by_time(saved(tmp_path / "x", arrays), scope) | {"exclude": ["c"]}
    written["splits"]["valid"]["exclude"] = None
    test_data = {"x": {"path": saved(tmp_path / "y", others), "normalize": scope}}
    written["splits"]["test"] = {"data": test_data, "regions": None}
    trained = first_70_percent({name: arrays[name] for name in "ab"})
    late = expected(scope, arrays, trained)
    if scope == "sequence":
        late["c"] = scaled_by(arrays["c"], arrays["c"][56:])
    wanted = {
        None: late,
        "valid": late,
        "test": expected(scope, others, trained if scope == "corpus" else None),
    }
    states = {split: state_of(seqchunk.from_recipe(written, split)) for split in wanted}
    if command:
        written = stored(command, written, tmp_path)
        assert main(["check", str(written)]) == 0
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
        no_scan()
    for split, of_split in wanted.items():
        factory = seqchunk.from_recipe(written, split)
        assert_gives(factory, of_split)
        assert state_of(factory) == states[split]
    assert_gives(seqchunk.from_recipe(written, "valid", select=["b"]), late)


@pytest.mark.parametrize("scope", SCOPES)
def test_a_split_that_is_packed_alone_keeps_them(tmp_path, no_scan, scope):
    arrays = series()
    path = stored("pack", by_time(saved(tmp_path / "x", arrays), scope), tmp_path, "--split=valid")
    no_scan()
    wanted = expected(scope, arrays, first_70_percent(arrays))
    assert_gives(seqchunk.from_recipe(path), wanted)
    packed = yaml.safe_load(path.read_text()) | {"select": ["b"]}
    packed["data"]["x"]["sample_rate"] = 10
    assert_gives(seqchunk.from_recipe(packed, folder=path.parent), wanted)
    packed["data"]["x"]["channel"] = 1
    with pytest.raises(ConfigError, match=r"channel .* pack again"):
        seqchunk.from_recipe(packed, folder=path.parent)


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("is_packed", [True, False])
def test_a_pack_or_corpus_is_measured_anew_for_a_smaller_part(tmp_path, scope, is_packed):
    arrays = series()
    data = in_memory(arrays, normalize=scope)
    if is_packed:
        path = stored("pack", recipe(saved(tmp_path / "x", arrays), scope), tmp_path)
        data = yaml.safe_load(path.read_text())["data"]
    written = by_time("", scope) | {"data": data}
    for split in (None, "valid"):
        factory = seqchunk.from_recipe(written, split, folder=tmp_path / "out")
        assert_gives(factory, expected(scope, arrays, first_70_percent(arrays)))


def test_data_as_a_keyword_takes_the_numbers_of_the_recipe(tmp_path):
    arrays = series()
    others = series(seed=1)
    written = recipe(saved(tmp_path / "x", arrays), "corpus")
    data = {"x": {"path": saved(tmp_path / "y", others), "normalize": "corpus"}}
    for given in (data, in_memory(others)):
        assert_gives(seqchunk.from_recipe(written, data=given), expected("corpus", others, arrays))
    scaled = in_memory(others, normalize="corpus")
    assert_gives(seqchunk.from_recipe(written, data=scaled), expected("corpus", others))
    written["data"]["x"]["path"] = "${NOT_SET_FOR_THIS_TEST}"
    with pytest.raises(ConfigError, match=r"(?s)NOT_SET.*top level.*pack or an index"):
        seqchunk.from_recipe(written, data=data)
    del written["data"]
    assert_gives(seqchunk.from_recipe(written, data=data), expected("corpus", others))
    with pytest.raises(ConfigError, match="move the data for training to the top level"):
        seqchunk.from_recipe(written | {"splits": {"valid": {"data": data}}}, "valid")


def test_sequence_opens_no_top_level_that_has_other_files(tmp_path):
    data = {"x": {"path": saved(tmp_path / "y", series()), "normalize": "sequence"}}
    factory = seqchunk.from_recipe(recipe("${NOT_SET_FOR_THIS_TEST}", "sequence"), data=data)
    assert_gives(factory, expected("sequence", series()))


def test_other_arrays_with_the_same_ids_are_other_sequences():
    written = recipe(series(), "sequence", regions={"end": "70%"})
    data = {"x": {"path": series(seed=1), "normalize": "sequence"}}
    factory = seqchunk.from_recipe(written, data=data, regions=None)
    assert_gives(factory, expected("sequence", series(seed=1)))
    factory = seqchunk.from_recipe(written | {"splits": {"a": {"regions": {"start": "70%"}}}}, "a")
    assert_gives(factory, expected("sequence", series(), first_70_percent(series())))


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("command", [None, "pack"])
def test_other_data_inherits_the_key(tmp_path, scope, command):
    arrays = series()
    others = series(seed=1)
    path = saved(tmp_path / "y", others)
    splits = {
        "test": {"data": {"x": path}},
        "mixed": {"corpora": {"p": {"data": {"x": path}}}},
        "raw": {"data": {"x": {"path": path, "normalize": None}}},
    }
    written = recipe(saved(tmp_path / "x", arrays), scope, splits=splits)
    if command:
        written = stored(command, written, tmp_path)
    wanted = expected(scope, others, arrays if scope == "corpus" else None)
    assert_gives(seqchunk.from_recipe(written, "test"), wanted)
    assert_gives(seqchunk.from_recipe(written, "mixed"), {f"p/{k}": x for k, x in wanted.items()})
    assert_gives(seqchunk.from_recipe(written, "raw"), others)
    for data in ({"x": path}, {"x": others}, in_memory(others)):
        assert_gives(seqchunk.from_recipe(written, data=data), wanted)


def test_what_a_keyword_holds_out_is_not_measured(tmp_path):
    arrays = series()
    written = recipe(saved(tmp_path / "x", arrays), "corpus")
    written["splits"] = {"valid": {"data": {"x": saved(tmp_path / "y", series(seed=1))}}}
    trained = {name: arrays[name] for name in "ab"}
    wanted = expected("corpus", arrays, trained)
    assert_gives(seqchunk.from_recipe(written, exclude=["c"]), wanted)
    assert_gives(seqchunk.from_recipe(written, select=["a", "b"]), wanted)
    packed = stored("pack", written, tmp_path, "--set", "exclude=[c]")
    assert_gives(seqchunk.from_recipe(packed), wanted)
    shutil.rmtree(tmp_path / "out" / "00-data")
    assert_gives(seqchunk.from_recipe(packed, "valid"), expected("corpus", series(1), trained))


def test_stored_numbers_yield_to_those_of_another_top_level(tmp_path):
    by_corpus = {"p": series(), "q": series(seed=1)}
    written = by_time("", "corpus") | {"data": None, "corpora": {}}
    for key, some in by_corpus.items():
        written["corpora"][key] = {"data": recipe(saved(tmp_path / key, some), "corpus")["data"]}
    path = stored("pack", written, tmp_path)
    packed = yaml.safe_load(path.read_text())
    packed["corpora"]["q"] = None
    wanted = expected("corpus", series(), first_70_percent(series()))
    for split in (None, "valid"):
        corpus = seqchunk.from_recipe(packed, split, folder=path.parent).dataset
        assert_close(corpus["p/a"][1]["x"], wanted["a"])


@pytest.mark.parametrize("scope", SCOPES)
def test_a_state_tells_one_changed_value_from_another_order_of_sums(tmp_path, scope):
    arrays = {name: x * 1e-6 for name, x in series(lengths={"a": 2000, "b": 900}).items()}
    state = state_of(seqchunk.from_recipe(recipe(saved(tmp_path / "x", arrays), scope)))
    factory = seqchunk.from_recipe(recipe(arrays, scope))
    assert_gives(factory, expected(scope, arrays))
    assert state_of(factory) == state
    arrays["a"][0] *= 2
    with pytest.raises(ConfigError, match="statistics of x"):
        seqchunk.from_recipe(recipe(arrays, scope)).resume(state)


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("command", [None, "pack"])
def test_corpora_are_measured_together(tmp_path, no_scan, scope, command):
    by_corpus = {"p": series(), "q": series(seed=1)}
    arrays = {f"{key}/{name}": x for key, some in by_corpus.items() for name, x in some.items()}
    written = by_time("", scope) | {"data": None, "corpora": {}}
    for key, some in by_corpus.items():
        written["corpora"][key] = {"data": recipe(saved(tmp_path / key, some), scope)["data"]}
    both = Corpus.concat({key: in_memory(x, normalize=scope) for key, x in by_corpus.items()})
    assert_close(both["q/b"][1]["x"], expected(scope, arrays)["q/b"])
    if command:
        written = stored(command, written, tmp_path)
        no_scan()
    for split in (None, "valid"):
        factory = seqchunk.from_recipe(written, split)
        assert_gives(factory, expected(scope, arrays, first_70_percent(arrays)))


@pytest.mark.parametrize("pad_value", [None, -7.5, float("nan"), "edge"])
def test_padding_and_margins_keep_the_pad_value(pad_value):
    array = series(dtype="i2")["b"]
    corpus = in_memory({"b": array}, normalize="sequence", margin=[3, 2], pad_value=pad_value)
    factory = seqchunk.ChunkIterFactory(corpus, batch_size=1, chunk_length=64, short="pad")
    [(_, batch)] = factory.build_iter(1)
    how = {"mode": "edge"} if pad_value == "edge" else {"constant_values": pad_value or 0}
    assert_close(batch["x"][0], np.pad(scaled_by(array, array), ((3, 6), (0, 0)), **how))


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("fit", ["pad", "concat"])
def test_whole_sequences(scope, fit):
    arrays = series(dtype="i4")
    corpus = in_memory(arrays, normalize=scope)
    factory = seqchunk.ChunkIterFactory(corpus, batch_size=3, chunk_length="whole", fit=fit)
    [(ids, batch)] = factory.build_iter(1)
    rows = [expected(scope, arrays)[name] for name in ids]
    if fit == "concat":
        assert_close(batch["x"], np.concatenate(rows))
    else:
        assert_close(batch["x"], [np.pad(row, ((0, 100 - len(row)), (0, 0))) for row in rows])


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("command", [None, "pack"])
def test_the_roles_whole_crop_and_random(tmp_path, scope, command):
    others = series(seed=1)
    keys = {"path": saved(tmp_path / "y", others), "normalize": scope}
    noises = series(seed=2, lengths={"n": 9, "m": 9})
    written = recipe(saved(tmp_path / "x", series()), None, shuffle=True, batch_size=8)
    written["data"] |= {
        "all": keys | {"role": "whole"},
        "some": keys | {"role": "crop", "length": 5},
        "noise": keys | {"path": saved(tmp_path / "n", noises), "role": "random", "length": 9},
    }
    factory = seqchunk.from_recipe(stored(command, written, tmp_path) if command else written)
    wanted = expected(scope, others)
    drawable = np.array([*expected(scope, noises).values()])
    for ids, batch in factory.build_iter(1):
        for row, name in enumerate(ids):
            assert_close(batch["all"][row, : LENGTHS[name]], wanted[name])
            assert not batch["all"][row, LENGTHS[name] :].any()
            crops = np.lib.stride_tricks.sliding_window_view(wanted[name], (5, 2))[:, 0]
            assert abs(crops - batch["some"][row].numpy()).max(axis=(1, 2)).min() < 1e-5
            assert abs(drawable - batch["noise"][row].numpy()).max(axis=(1, 2)).min() < 1e-5
    mean, _ = factory.dataset.statistics("noise", "m")
    assert_close(
        mean, (noises["m"] if scope == "sequence" else np.vstack([*noises.values()])).mean(0)
    )


def test_silence_is_unscaled_and_later_steps_see_scaled_audio(tmp_path):
    samples = np.random.RandomState(0).normal(0.2, 0.1, 3000)
    samples[1000:2000] = 0
    soundfile.write(tmp_path / "a.flac", samples, 8000)
    samples, _ = soundfile.read(tmp_path / "a.flac")
    skip = {"silence": -90, "length": 500}
    factory = seqchunk.from_recipe(
        recipe(str(tmp_path), "sequence", chunk_length=1000, skip=skip),
        augment=[{"gain": 20, "to": "x"}],
        transform=lambda chunk, rng: {"x": chunk["x"] + 1},
    )
    [(_, batch)] = factory.build_iter(1)
    loud = samples[np.r_[:1000, 2000:3000]]
    assert_close(batch["x"].reshape(-1), 10 * scaled_by(loud, loud) + 1)


@pytest.mark.parametrize("scope", SCOPES)
def test_an_unreadable_file_is_left_out_or_an_error(tmp_path, scope):
    arrays = {}
    for name, array in series(lengths=dict.fromkeys("abc", 9000)).items():
        soundfile.write(tmp_path / f"{name}.flac", np.sin(array), 8000)
        arrays[name], _ = soundfile.read(tmp_path / f"{name}.flac")
    content = (tmp_path / "c.flac").read_bytes()
    (tmp_path / "c.flac").write_bytes(content[:5000] + bytes(500) + content[5500:])
    del arrays["c"]
    written = recipe(str(tmp_path), scope, chunk_length=3000)
    with pytest.raises(DataError, match="id 'c'"):
        seqchunk.from_recipe(written)
    assert_gives(seqchunk.from_recipe(written, on_error="replace"), expected(scope, arrays))


@pytest.mark.parametrize("scope", SCOPES)
def test_the_scan_is_cached_and_its_numbers_are_in_the_state(tmp_path, monkeypatch, scope):
    monkeypatch.setattr(blob, "FRESH_NS", 0)
    monkeypatch.setattr(blob, "FRESH_NS_IN_WHOLE_SECONDS", 0)
    arrays = series()
    written = recipe(saved(tmp_path / "x", arrays), scope)
    state = state_of(seqchunk.from_recipe(written))
    with monkeypatch.context() as patch:
        patch.delattr(moments, "_moments")
        assert state_of(seqchunk.from_recipe(written)) == state
    arrays["b"] *= 2
    np.save(tmp_path / "x" / "b.npy", arrays["b"])
    factory = seqchunk.from_recipe(written)
    assert_gives(factory, expected(scope, arrays))
    with pytest.raises(ConfigError, match="statistics of x"):
        factory.resume(state)


def test_sequences_may_differ_in_their_channels_unless_they_share_numbers():
    arrays = series() | {"d": np.hstack([series(1)["a"], series(2)["a"]])}
    corpus = in_memory(arrays, normalize="sequence", time_axis=0)
    for name, wanted in expected("sequence", arrays).items():
        assert_close(corpus[name][1]["x"], wanted)
    with pytest.raises(ConfigError, match=r"\(2,\) for id 'a' and \(4,\) for id 'd'"):
        in_memory(arrays, normalize="corpus", time_axis=0)


@pytest.mark.parametrize(
    ("value", "keys", "message"),
    [
        (np.ones(4), {"normalize": True}, "sequence"),
        (np.ones(4), {"normalize": "corpus", "dtype": "int16"}, "type of floats"),
        (np.ones(4, "c8"), {"normalize": "corpus"}, "real numbers"),
        (3.0, {"normalize": "corpus"}, "normalize does not apply"),
        ("label", {"normalize": "corpus"}, "normalize does not apply"),
    ],
)
def test_what_has_no_meaning_is_refused(value, keys, message):
    with pytest.raises(ConfigError, match=message):
        in_memory({"a": value}, **keys)


def test_inspect_shows_the_numbers(tmp_path, capsys):
    arrays = series()
    path = tmp_path / "recipe.yaml"
    path.write_text(yaml.safe_dump(by_time(saved(tmp_path / "x", arrays), "corpus")))
    assert main(["inspect", str(path), "--split", "valid", "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)["normalize"]["x"]
    assert_close(shown["mean"], np.vstack([*first_70_percent(arrays).values()]).mean(axis=0))
    assert main(["inspect", str(path)]) == 0
    assert f"x: by corpus; mean {shown['mean'][0]:.4g}, " in capsys.readouterr().out


@pytest.mark.parametrize(("values_at_once", "command"), [(50, None), (300, "index")])
def test_a_long_table(tmp_path, monkeypatch, values_at_once, command):
    monkeypatch.setattr(moments, "_VALUES_AT_ONCE", values_at_once)
    monkeypatch.setattr(blob, "FRESH_NS", 0)
    arrays = series(lengths=LENGTHS | {"d": 100}, dtype="f8")
    arrays["b"][0, 0] = arrays["c"][5, 1] = np.nan
    tables = [pd.DataFrame(x + 1e8, columns=["p", "q"]).assign(key=k) for k, x in arrays.items()]
    pd.concat(tables).sort_index(kind="stable").to_parquet(tmp_path / "long.parquet", index=False)
    written = by_time(str(tmp_path / "long.parquet"), "sequence")
    written["data"]["x"] |= {"type": "columns", "id_field": "key", "field": ["p", "q"]}
    if command:
        written = stored(command, written, tmp_path)
    for split in (None, "valid"):
        factory = seqchunk.from_recipe(written, split)
        assert_gives(factory, expected("sequence", arrays, first_70_percent(arrays)))
        assert factory.dataset["a"][1]["x"].dtype == np.float32


def test_edf(tmp_path):
    signals = [edfio.EdfSignal(x, 10, label=f"EEG {n}") for n, x in enumerate(series()["a"].T)]
    edfio.Edf(signals).write(tmp_path / "a.edf")
    array = np.column_stack([x.data for x in edfio.read_edf(tmp_path / "a.edf").signals])
    factory = seqchunk.from_recipe(recipe(str(tmp_path), "corpus"))
    assert_gives(factory, {"a": scaled_by(array, array)})


def test_the_stored_sample_opens_with_its_numbers(no_scan):
    no_scan()
    path = Path(__file__).parents[1] / "samples" / "packed_3_normalize" / "recipe.yaml"
    frames = np.arange(20).reshape(10, 2) ** 2
    assert_gives(seqchunk.from_recipe(path), {"a": scaled_by(frames, frames[:7])})
