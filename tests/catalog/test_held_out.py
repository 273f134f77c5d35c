"""What a corpus holds out does not come back through its random and crop streams.

Frame n of song s holds `1000 * s + n`, so each drawn value tells where it came from.
"""

import numpy as np
import pytest
import soundfile
import yaml

from seqchunk import ChunkIterFactory, ConfigError, Corpus, from_recipe
from seqchunk.cli import main
from tests.helpers import frozen

SONGS = ["ann", "bob", "cy"]
SETTINGS = {"chunk_length": 4, "batch_size": 400, "crops": 400, "shuffle": True}
VOCALS = {"path": "songs/{id}/vocals.npy", "sample_rate": 10}
RANDOM = {"role": "random", "sample_rate": 10}
DRUMS = RANDOM | {"path": "songs/{id}/drums.npy"}
POOLS = {
    "the same ids": DRUMS,
    "the same files under other ids": RANDOM | {"path": "renamed.scp"},
    "the same files through a link": RANDOM | {"path": "link/*/vocals.npy"},
    "links with other names": RANDOM | {"path": "babble"},
}


def song(number, start=0, stop=30):
    return set(range(1000 * number + start, 1000 * number + stop))


@pytest.fixture
def home(tmp_path):
    for number, name in enumerate(SONGS):
        (tmp_path / "songs" / name).mkdir(parents=True)
        for stem in ("vocals", "drums"):
            np.save(tmp_path / "songs" / name / stem, 1000 * number + np.arange(30))
    (tmp_path / "link").symlink_to("songs")
    (tmp_path / "babble").mkdir()
    for name in SONGS:
        (tmp_path / f"babble/by_{name}.npy").symlink_to(f"../songs/{name}/vocals.npy")
    files = {
        "renamed.scp": "".join(f"x{name} {tmp_path}/songs/{name}/vocals.npy\n" for name in SONGS),
        "genre": "ann pop\nbob jazz\ncy pop\n",
        "segments": "a1 ann 0 1\na2 ann 1 2\na3 ann 2 3\nb1 bob 0 2\nc1 cy 1 3\n",
        "events.csv": "id,start,end,kind\nann,0,1,hit\nann,2,2.5,test\nbob,1,1.5,hit\n",
        "early.csv": "id,start,end\nann,0,1\nann,2,2.5\nbob,0,0.6\nbob,0.6,1.2\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def opened(home, recipe, **overrides):
    return from_recipe(SETTINGS | recipe, folder=home, **overrides)


def drawn(factory, name="other"):
    """Returns all values that a stream gives in one epoch."""
    rows = np.concatenate([batch[name] for _, batch in factory.build_iter(1)])
    assert (np.diff(rows) == 1).all(), "a span crosses a gap, or a sliver is repeated"
    return set(rows.ravel().tolist())


def stored(home, recipe, command):
    (home / "recipe.yaml").write_text(yaml.safe_dump(SETTINGS | recipe, sort_keys=False))
    assert main([command, str(home / "recipe.yaml"), str(home / command)]) == 0
    return home / command / "recipe.yaml"


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"exclude": ["bob"]}, song(0) | song(2)),
        ({"select": {"genre": "jazz"}}, song(1)),
        ({"regions": "early.csv"}, song(0, 0, 10) | song(0, 20, 25) | song(1, 0, 12)),
        (
            {"skip": "early.csv", "exclude": ["cy"]},
            song(0, 10, 20) | song(0, 25) | song(1, 12),
        ),
    ],
)
def test_a_stream_over_the_corpus_draws_exactly_what_is_kept(home, pool, keys, expected):
    data = {"x": VOCALS, "genre": {"path": "genre", "type": "label"}, "other": POOLS[pool]}
    assert drawn(opened(home, {"data": data} | keys)) == expected
    whole = opened(home, {"data": data}).dataset
    assert drawn(opened(home, {"data": data} | keys, data=whole)) == expected


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("command", ["pack", "index"])
def test_packs_and_indexes_hold_out_the_same_before_and_after(home, pool, command):
    data = {"x": VOCALS | {"segments": "segments"}, "other": POOLS[pool]}
    recipe = {"data": data, "exclude": ["a2"]}
    direct = opened(home, recipe)
    assert drawn(direct) == song(0, 0, 10) | song(0, 20) | song(1) | song(2)
    path = stored(home, recipe, command)
    assert frozen(from_recipe(path).build_iter(1)) == frozen(direct.build_iter(1))
    assert drawn(from_recipe(path, exclude=["a1", "bob"])) == song(0, 20) | song(2)


@pytest.mark.parametrize("cut", [False, True])
def test_segments_of_a_stream_follow_their_recordings(home, cut):
    vocals = VOCALS | {"segments": "segments"} if cut else VOCALS
    data = {"x": vocals, "other": DRUMS | {"segments": "segments"}}
    assert drawn(opened(home, {"data": data, "exclude": ["ann"]})) == song(1, 0, 20) | song(2, 10)


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("beside", [False, True])
def test_keys_and_streams_below_and_beside_corpora(home, pool, shared, beside):
    corpus = {"data": {"x": VOCALS}}
    recipe = {"corpora": {"one": corpus}, "data": {}}
    (recipe if shared else corpus)["data"]["other"] = POOLS[pool]
    recipe["data"] = recipe["data"] or None
    if beside:
        recipe["exclude"] = ["one/bob"]
    else:
        corpus["exclude"] = ["bob"]
    assert drawn(opened(home, recipe)) == song(0) | song(2)


def test_a_stream_over_another_corpus_follows_that_one(home):
    drums = {"path": DRUMS["path"], "sample_rate": 10}
    renamed = POOLS["the same files under other ids"]
    corpora = {
        "sung": {"data": {"x": VOCALS, "other": renamed}, "exclude": ["bob"]},
        "played": {"data": {"x": drums, "other": renamed}},
    }
    assert drawn(opened(home, {"corpora": corpora})) == song(0) | song(2)


@pytest.mark.parametrize(
    "other", [VOCALS | {"role": "crop", "length": 4}, DRUMS | {"different": "genre"}]
)
def test_streams_that_are_joined_by_id_keep_to_the_regions(home, other):
    data = {"x": VOCALS, "genre": {"path": "genre", "type": "label"}, "other": other}
    recipe = {"data": data, "regions": "early.csv"}
    direct = opened(home, recipe)
    assert drawn(direct) == song(0, 0, 10) | song(0, 20, 25) | song(1, 0, 12)
    packed = from_recipe(stored(home, recipe, "pack"))
    assert frozen(packed.build_iter(1)) == frozen(direct.build_iter(1))


def test_an_enrolment_as_long_as_its_sequence_is_not_cut_to_the_regions(home):
    data = {"x": VOCALS, "other": DRUMS | {"role": "crop", "length": 20}}
    assert drawn(opened(home, {"data": data, "regions": "early.csv"})) == song(0) | song(1)


def test_a_crop_that_no_region_holds_repeats_the_longest(home):
    data = {"x": VOCALS, "other": VOCALS | {"role": "crop", "length": 12}}
    factory = opened(home, {"data": data, "regions": "early.csv"}, crops=1, batch_size=4)
    [(ids, batch)] = factory.build_iter(1)
    crops = dict(zip(ids, batch["other"].tolist(), strict=True))
    assert crops == {"ann": [*range(10), 0, 1], "bob": list(range(1000, 1012))}


@pytest.mark.parametrize("other", [VOCALS | {"role": "crop", "length": 4}, DRUMS])
@pytest.mark.parametrize(
    ("regions", "keys", "expected"),
    [
        ({"label": "kind"}, {}, song(0)),
        ({"context": True}, {}, song(0)),
        ({"label": "kind"}, {"exclude": {"kind": "test"}}, song(0, 0, 20) | song(0, 25)),
    ],
)
def test_regions_with_context_hold_out_only_the_excluded(home, other, regions, keys, expected):
    recipe = {"data": {"x": VOCALS, "other": other}, "regions": {"path": "events.csv"} | regions}
    assert drawn(opened(home, recipe | keys)) == expected | song(1)


def test_a_region_excluded_in_a_corpus_stays_out_under_an_outer_skip(home):
    (home / "noisy.csv").write_text("id,start,end\none/bob,2,3\n")
    regions = {"path": "events.csv", "label": "kind"}
    corpus = {"data": {"x": VOCALS, "other": DRUMS}, "regions": regions}
    recipe = {"corpora": {"one": corpus | {"exclude": {"kind": "test"}}}, "skip": "noisy.csv"}
    assert drawn(opened(home, recipe)) == song(0, 0, 20) | song(0, 25) | song(1, 0, 20)


@pytest.mark.parametrize("listed", [["ann", "bob", "bob"], ["bob"]])
def test_noise_that_overlaps_the_corpus_in_part_loses_that_part(home, listed):
    folders = ["songs", "link", "songs"]
    files = [f"{folder}/{name}/vocals.npy" for folder, name in zip(folders, listed, strict=False)]
    lines = [f"n{number} {home}/{file}\n" for number, file in enumerate(files)]
    (home / "noise.scp").write_text("".join(lines) + f"hum {home}/songs/cy/drums.npy\n")
    data = {"x": VOCALS, "other": RANDOM | {"path": "noise.scp"}}
    expected = song(2) | (song(0) if "ann" in listed else set())
    assert drawn(opened(home, {"data": data, "exclude": ["bob"]})) == expected


def test_a_corpus_of_links_is_known_by_their_targets(home):
    data = {"x": VOCALS | {"path": "babble"}, "other": POOLS["the same files under other ids"]}
    assert drawn(opened(home, {"data": data, "select": ["by_bob"]})) == song(1)


@pytest.mark.parametrize("packed", ["x", "other"])
def test_a_packed_stream_is_known_beside_its_files(home, packed):
    data = {"x": VOCALS, "other": POOLS["the same files under other ids"]}
    path = stored(home, {"data": data}, "pack")
    keys = yaml.safe_load(path.read_text())["data"][packed]
    data[packed] = keys | {"path": f"pack/{keys['path']}"}
    assert drawn(opened(home, {"data": data, "exclude": ["bob"]})) == song(0) | song(2)


@pytest.mark.parametrize(
    ("names", "noises"),
    [("abc", "xyz"), ("abc", "axy"), ("0123456", "01"), ("01", "0123456")],
)
def test_separate_noise_stays_whole(tmp_path, names, noises):
    for folder, ids in {"x": names, "noise": noises}.items():
        (tmp_path / folder).mkdir()
        for number, name in enumerate(ids):
            np.save(tmp_path / folder / name, 1000 * number + np.arange(6))
    data = {"x": "x", "other": {"path": "noise", "role": "random"}}
    everything = set().union(*(song(number, 0, 6) for number in range(len(noises))))
    assert drawn(opened(tmp_path, {"data": data, "exclude": [names[0]]})) == everything


def test_a_stream_of_just_what_the_corpus_leaves_out_is_separate(home):
    noise = RANDOM | {"path": "songs/bob/vocals.npy"}
    assert drawn(opened(home, {"data": {"x": VOCALS, "other": noise}, "exclude": ["bob"]})) == song(
        1
    )
    (home / "pauses").write_text("p1 ann 1 2\np2 bob 1.2 3\n")
    pauses = VOCALS | RANDOM | {"segments": "pauses"}
    recipe = {"data": {"x": VOCALS, "other": pauses}, "regions": "early.csv"}
    assert drawn(opened(home, recipe)) == song(0, 10, 20) | song(1, 12)


def test_a_stem_that_only_held_out_songs_have_is_refused(home):
    for name in ("ann", "cy"):
        (home / "songs" / name / "drums.npy").unlink()
    with pytest.raises(ConfigError, match=r"data.other has nothing to draw.*held out"):
        opened(home, {"data": {"x": VOCALS, "other": DRUMS}, "exclude": ["bob"]})


def test_silence_in_the_first_stream_holds_nothing_out():
    arrays = {"u": {"x": np.repeat([0.0, 1.0], 15), "other": np.arange(30)}}
    skip = {"silence": -50, "length": 5}
    corpus = Corpus.from_arrays(arrays, {"other": {"role": "random"}}, skip=skip)
    assert drawn(ChunkIterFactory(corpus, **SETTINGS)) == song(0)


def test_regions_hold_at_another_rate(tmp_path):
    pytest.importorskip("soxr")
    (tmp_path / "wav").mkdir()
    soundfile.write(tmp_path / "wav/a.wav", np.repeat([0.5, -0.5], 8000), 16000)
    (tmp_path / "train.uem").write_text("a 1 0 0.45\n")
    data = {"x": {"path": "wav", "sample_rate": 8000}, "other": {"path": "wav", "role": "random"}}
    factory = opened(tmp_path, {"data": data, "regions": "train.uem"})
    assert all(batch["other"].min() > 0.2 for _, batch in factory.build_iter(1))


@pytest.mark.parametrize(
    "keys",
    [{"role": "random"}, {"role": "random", "same": "who"}, {"role": "crop", "length": 4}],
)
def test_skip_nan_covers_streams_that_draw(keys):
    arrays = {}
    for number, gaps in enumerate([[10, 12, 20], []]):
        other = 1000.0 * number + np.arange(30)
        other[gaps] = [np.nan, np.inf, np.nan][: len(gaps)]
        arrays[f"u{number}"] = {"x": np.zeros(30), "other": other, "who": "me"}
    corpus = Corpus.from_arrays(arrays, {"other": keys}, skip="nan")
    expected = song(0, 0, 10) | song(0, 13, 20) | song(0, 21) | song(1)
    assert drawn(ChunkIterFactory(corpus, **SETTINGS)) == expected


def test_a_response_with_nan_is_never_drawn():
    responses = {"a": [0.0, 1, np.nan, 3], "b": [5.0, 6, 7]}
    arrays = {name: {"x": np.zeros(9), "other": np.array(x)} for name, x in responses.items()}
    corpus = Corpus.from_arrays(
        arrays, {"other": {"role": "random", "length": "whole"}}, skip="nan"
    )
    assert drawn(ChunkIterFactory(corpus, **SETTINGS)) == {5, 6, 7}


def test_what_is_drawn_again_is_not_held_out(home):
    recipe = {"data": {"x": VOCALS, "other": DRUMS}, "exclude": ["bob"], "on_error": "replace"}
    (home / "songs/dee").mkdir()
    for stem in ("vocals", "drums"):
        np.save(home / "songs/dee" / stem, 3000 + np.arange(30))
    factory = opened(home, recipe, crops=60, batch_size=60)
    (home / "songs/dee/drums.npy").unlink()
    assert song(1).isdisjoint(drawn(factory))
