"""A random stream's own `select`, `exclude` and `skip`. A frame's value tells its origin."""

import numpy as np
import pytest
import soundfile
import yaml

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from seqchunk.cli import main
from tests.helpers import chunks, frozen
from tests.storage.server import serving

LENGTHS = [40, 80, 120, 160, 200, 240]
SETTINGS = {"batch_size": 10, "chunk_length": 4, "shuffle": True, "num_workers": 0}


def ramp(number):
    return 1000.0 * number + np.arange(LENGTHS[number])


def of_arrays(keys, **part):
    arrays = {
        f"u{n}": {"x": ramp(n), "noise": ramp(n), "sex": "fm"[n % 2], "age": 10 * n}
        for n in range(6)
    }
    return Corpus.from_arrays(arrays, {"noise": {"role": "random", **keys}}, **part)


def drawn(factory):
    return np.concatenate([batch["noise"] for _, batch in factory.build_iter(1)])


def items(factory):
    if isinstance(factory, Corpus):
        factory = ChunkIterFactory(factory, **SETTINGS)
    return set((drawn(factory) // 1000).astype(int).ravel().tolist())


@pytest.fixture
def folder(tmp_path):
    for name, prefix in ("x", "u"), ("noise", "n"):
        (tmp_path / name).mkdir()
        for n in range(6):
            np.save(tmp_path / name / f"{prefix}{n}.npy", ramp(n))
    (tmp_path / "sex").write_text("".join(f"u{n} {'fm'[n % 2]}\n" for n in range(6)))
    return tmp_path


def saved(folder, **recipe):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(SETTINGS | recipe, sort_keys=False))
    return folder / "recipe.yaml"


def with_noise(path="noise", **keys):
    sex = {"path": "sex", "type": "label"}
    return {"x": "x", "sex": sex, "noise": {"path": path, "role": "random", **keys}}


@pytest.mark.parametrize("joined", [{}, {"different": "sex"}])
@pytest.mark.parametrize(
    ("keys", "part", "expected"),
    [
        ({"select": ["u1", "u2"]}, {}, {1, 2}),
        ({"exclude": ["u1", "u2"]}, {}, {0, 3, 4, 5}),
        ({"select": ["u0", "u1", "u2"], "exclude": ["u0"]}, {}, {1, 2}),
        ({"select": {"length": {"min": 80, "max": 160}}}, {}, {1, 2, 3}),
        ({"exclude": {"length": {"min": 121}}}, {}, {0, 1, 2}),
        ({"select": {"age": {"min": 20}, "length": {"max": 200}}}, {}, {2, 3, 4}),
        ({"select": ["u1", "u2", "u3"]}, {"exclude": ["u3"]}, {1, 2}),
        ({"exclude": {"age": {"max": 10}}}, {"exclude": ["u5"]}, {2, 3, 4}),
        ({"skip": [{"id": "u5", "start": 0, "end": 240}]}, {"exclude": ["u0"]}, {1, 2, 3, 4}),
    ],
)
def test_only_the_chosen_items_are_drawn(keys, part, expected, joined):
    corpus = of_arrays(keys | joined, **part)
    assert corpus.ids == of_arrays({}, **part).ids
    assert items(corpus) == expected
    assert items(Corpus(corpus, select={"age": {"min": 0}})) == expected


def test_labels_choose_where_the_stream_has_the_ids_of_the_corpus(folder):
    assert items(of_arrays({"select": {"sex": "f"}}, exclude=["u2"])) == {0, 4}
    data = with_noise("x", exclude={"sex": "f"})
    assert items(from_recipe(saved(folder, data=data, exclude=["u1"]))) == {3, 5}
    # One table may list speech and noise.
    assert items(from_recipe(saved(folder, data=data, select={"sex": "f"}))) == {1, 3, 5}
    with pytest.raises(ConfigError, match=r"data.noise: select looks up \['sex'\].*other ids"):
        from_recipe(saved(folder, data=with_noise(select={"sex": "f"})))


def test_a_few_of_the_corpus_s_bare_numbers_are_still_its_own():
    arrays = {n: {"x": ramp(n), "noise": ramp(n)} for n in range(6)}
    keys = {"noise": {"role": "random", "select": [1, 2]}}
    assert items(Corpus.from_arrays(arrays, keys, exclude=[2])) == {1}


@pytest.mark.parametrize("corpora", [None, {"a": {"data": {"x": "x"}}}])
@pytest.mark.parametrize("segments", [None, "segments"])
def test_what_its_ids_leave_out_is_never_opened(folder, segments, corpora):
    pytest.importorskip("obstore")
    (folder / "segments").write_text("".join(f"s{n} n{n} 0 3\n" for n in range(6)))
    with serving(folder) as server:
        lines = [f"n{n} {server.url}/noise/n{n}.npy\n" for n in range(6)]
        (folder / "noise.scp").write_text("".join(lines))
        data = with_noise("noise.scp", segments=segments, sample_rate=10, select=["n1", "n4"])
        data["noise"]["length"] = 4
        if corpora:
            data = {"noise": data["noise"]}
        assert items(from_recipe(saved(folder, data=data, corpora=corpora))) == {1, 4}
        assert server.asked == {"/noise/n1.npy", "/noise/n4.npy"}


@pytest.mark.parametrize("segments", [None, "segments"])
def test_a_few_chosen_stems_of_numbered_songs_are_still_held_out(folder, segments):
    for name in "vocals", "drums":
        (folder / name).mkdir()
        for n in range(6):
            np.save(folder / name / f"{n}.npy", ramp(n))
    (folder / "segments").write_text("".join(f"s{n} {n} 0 3\n" for n in range(6)))
    drums = {"path": "drums", "role": "random", "sample_rate": 10, "segments": segments}
    data = {"x": {"path": "vocals", "sample_rate": 10}, "noise": drums | {"select": ["1", "2"]}}
    assert items(from_recipe(saved(folder, data=data, exclude=["2"]))) == {1}


def test_paths_start_at_the_recipe_in_splits_and_corpora(folder):
    (folder / "train.lst").write_text("n1\nn2\nn3\n")
    (folder / "bad.csv").write_text("id,start,end\nn2,10,110\nn3,0,160\n")
    data = with_noise(select="train.lst", skip="bad.csv")
    shared = with_noise(exclude="train.lst")
    corpora = {name: {"data": {"x": "x"}} for name in "ab"}
    splits = {
        "valid": {"data": shared},
        "shared": {"data": {"noise": shared["noise"]}, "corpora": corpora},
        "apart": {"corpora": {"a": {"data": data}, "b": {"data": with_noise(select=["n5"])}}},
    }
    recipe = saved(folder, data=data, splits=splits)
    allowed = {*ramp(1), *ramp(2)[:10], *ramp(2)[110:]}
    assert {2000, 2119} <= set(drawn(from_recipe(recipe)).ravel()) <= allowed
    assert items(from_recipe(recipe, "valid")) == items(from_recipe(recipe, "shared")) == {0, 4, 5}
    for name, row in chunks(from_recipe(recipe, "apart").build_iter(1)):
        assert set(row["noise"]) <= (allowed if name.startswith("a/") else set(ramp(5)))


def test_a_length_judges_the_pieces_that_skip_leaves(folder):
    for n in range(6):
        np.save(folder / f"noise/n{n}.npy", np.where(np.arange(LENGTHS[n]) == 30, np.nan, ramp(n)))
    data = with_noise(skip="nan", select={"length": {"min": 100}})
    values = drawn(from_recipe(saved(folder, data=data)))
    assert set((values // 1000).ravel()) == {3, 4, 5}
    assert (values % 1000).min() > 30


def test_without_silence_every_chunk_gets_noise(tmp_path):
    rng = np.random.default_rng(0)
    sounds = {"speech/a": rng.uniform(-0.5, 0.5, 40_000), "noise/short": np.zeros(100)}
    for n in range(4):
        sounds[f"noise/{n}"] = np.zeros(40_000)
        sounds[f"noise/{n}"][9000 : 9000 + 700 * n] = rng.uniform(-0.5, 0.5, 700 * n)
    for name, samples in sounds.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", samples, 8000)

    def ratios(**keys):
        data = {"x": "speech", "noise": {"path": "noise", "role": "random", **keys}}
        steps = [{"add": "noise", "to": "x", "into": "noisy", "snr": 0}]
        factory = from_recipe(saved(tmp_path, data=data, augment=steps, chunk_length=800))
        return [row["noise"].std() / row["x"].std() for _, row in chunks(factory.build_iter(1))]

    assert np.median(ratios()) == 0
    np.testing.assert_allclose(ratios(skip={"silence": -50, "length": "0.05s"}), 1, atol=0.02)
    with pytest.raises(DataError, match=r"data\.noise: nothing is left to draw of 2 sequences"):
        ratios(skip={"silence": -50, "length": "0.05s"}, select=["0", "short"])


@pytest.mark.parametrize("command", ["pack", "index"])
@pytest.mark.parametrize("keys", [{}, {"different": "sex"}])
def test_what_is_left_is_checked_stored_and_known_to_a_state(folder, command, keys):
    (folder / "other").mkdir()
    for n in range(6):
        np.save(folder / f"other/u{n}.npy", ramp(n))
    (folder / "other/u0.npy").write_text("damaged")
    (folder / "bad.csv").write_text("id,start,end\nu2,10,110\n")
    keys = keys | {"exclude": ["u0", "u3"], "skip": "bad.csv"}
    recipe = str(saved(folder, data=with_noise("other", **keys)))
    assert main(["check", recipe]) == main(["inspect", recipe]) == 0
    assert main([command, recipe, str(folder / "out")]) == 0
    assert main(["check", str(folder / "out/recipe.yaml")]) == 0
    factory = from_recipe(recipe)
    assert items(factory) == {1, 2, 4, 5}
    state = factory.build_iter(1).state_dict()
    stored = from_recipe(folder / "out/recipe.yaml")
    assert frozen(stored.resume(state)) == frozen(factory.build_iter(1))
    for change in {"exclude": ["u0", "u4"]}, {"exclude": ["u0"]}, {"skip": None}:
        other = from_recipe(saved(folder, data=with_noise("other", **keys | change)))
        with pytest.raises((ConfigError, DataError), match="noise"):
            other.resume(state)


def test_a_pack_warns_of_segments_that_it_would_resample_otherwise(tmp_path, caplog, capsys):
    pytest.importorskip("soxr")
    for name, rate in {"speech/a": 16000, "speech/b": 8000, "noise/n": 16000}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / f"{name}.wav", np.sin(np.arange(4000) / 9) / 2, rate)
    (tmp_path / "segments").write_text("s n 0.05006 0.2\n")
    noise = {"path": "noise", "role": "random", "segments": "segments"}

    def warns_and_is_the_same(command, **keys):
        data = {"x": {"path": "speech", **keys}, "noise": noise}
        recipe = saved(tmp_path, data=data, chunk_length="0.05s")
        caplog.clear()
        assert main([command, str(recipe), str(tmp_path / "out"), "--overwrite"]) == 0
        warns = "several rates" in caplog.text + capsys.readouterr().err
        stored = from_recipe(tmp_path / "out/recipe.yaml")
        return warns, frozen(stored.build_iter(1)) == frozen(from_recipe(recipe).build_iter(1))

    assert warns_and_is_the_same("pack") == (True, False)
    assert warns_and_is_the_same("pack", sample_rate=8000) == (False, True)
    assert warns_and_is_the_same("index") == (False, True)


def test_the_advice_of_a_pack_for_unreadable_noise_works(folder, capsys):
    (folder / "noise/n0.npy").write_text("damaged")
    out = str(folder / "out")
    assert main(["pack", str(saved(folder, data=with_noise(), on_error="replace")), out]) != 0
    assert "leave them out with `exclude`" in capsys.readouterr().err
    assert main(["pack", str(saved(folder, data=with_noise(exclude=["n0"]))), out]) == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"role": None, "select": ["u1"]}, "data.noise.select is only for .*random.*beside data"),
        ({"role": "crop", "length": 3, "skip": "nan"}, "data.noise.skip is only for"),
        ({"select": 3}, "data.noise: select must be a file of ids"),
        ({"skip": {"silence": -50}}, "data.noise: skip.silence needs"),
        ({"select": ["v"]}, "data.noise: select names 'v', which is no id of that stream"),
        ({"select": ["u1"], "exclude": ["u1"]}, "data.noise: nothing is left of 6 sequences"),
        ({"select": {"length": {"min": 999}}}, "data.noise: nothing is left of .* 40 to 240"),
        ({"select": {"six": "f"}}, "data.noise: select names 'six'.*'sex'"),
        ({"select": {"sex": "f"}, "same": "sex"}, "draw for id 'u1'.*select, exclude or skip"),
    ],
)
def test_a_wrong_key_is_named(keys, message):
    with pytest.raises((ConfigError, DataError), match=message):
        items(of_arrays(keys))
