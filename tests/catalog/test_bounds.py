"""`regions: {start, end}`, against Python's own slices."""

import pickle

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.catalog import opening
from seqchunk.cli import main
from tests.helpers import chunks, frozen, ramps, write_audio


def factory(corpus, **keys):
    keys = {"batch_size": 1, "chunk_length": "whole", "drop_last": False} | keys
    return seqchunk.ChunkIterFactory(corpus, **keys)


def pieces(corpus, stream="x", **keys):
    """The frames of each row, by id."""
    rows = {}
    for name, row in chunks(factory(corpus, **keys).build_iter(0)):
        rows.setdefault(name, []).append(row[stream].tolist())
    return {name: sorted(frames) for name, frames in rows.items()}


def twenty(regions, streams=None, **keys):
    return Corpus.from_arrays(ramps([20]), streams, regions=regions, **keys)


@pytest.mark.parametrize(
    ("regions", "part"),
    [
        ({"end": "70%"}, slice(14)),
        ({"start": "72.5%"}, slice(14, None)),
        ({"start": "70 %", "end": "-10%"}, slice(14, 18)),
        ({"start": f"{200 / 3}%"}, slice(13, None)),
        ({"start": np.int64(3), "end": 5000}, slice(3, None)),
        ({"start": -6}, slice(-6, None)),
        ({"start": -600, "end": -6}, slice(-6)),
        ({"start": "1s", "end": "-500ms"}, slice(4, -2)),
        ({"start": None, "end": "100%"}, slice(None)),
        ({"start": "70%", "end": 16, "margin": [3, 1]}, slice(11, 17)),
    ],
)
def test_a_part_is_a_slice(regions, part):
    corpus = twenty(regions, {"x": {"sample_rate": 4}})
    assert pieces(corpus) == {"u0": [list(range(20))[part]]}
    assert corpus.lengths().tolist() == [20]


def test_a_share_has_no_error_of_floating_point():
    assert int(100 * 0.29) == 28
    corpus = Corpus.from_arrays(ramps([100]), regions={"end": "29%"})
    assert pieces(corpus) == {"u0": [list(range(29))]}


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    lengths=st.lists(st.integers(1, 60), min_size=1, max_size=3),
    hop=st.integers(1, 5),
    edge=st.one_of(st.integers(5, 70), st.integers(-70, -1), st.integers(5, 95).map("{}%".format)),
)
def test_two_parts_that_meet_hold_each_frame_once(lengths, hop, edge):
    arrays = ramps([*lengths, 200])
    for sample in arrays.values():
        sample["y"] = sample["x"][: len(sample["x"]) // hop * hop : hop]
    frames = {name: {"x": [], "y": []} for name in arrays}
    for key in ("end", "start"):
        corpus = Corpus.from_arrays(arrays, {"y": {"hop": hop}}, regions={key: edge})
        for name, row in chunks(factory(corpus).build_iter(0)):
            frames[name]["x"] += row["x"].tolist()
            frames[name]["y"] += row["y"].tolist()
    for name, sample in arrays.items():
        assert frames[name]["y"] == sample["y"].tolist()
        assert frames[name]["x"] == sample["x"][: len(sample["y"]) * hop].tolist()


def test_a_margin_looks_past_the_edge_only_if_asked():
    streams = {"x": {"margin": [3, 0], "pad_value": -1}}
    regions = {"start": 14, "end": 16}
    assert pieces(twenty(regions, streams)) == {"u0": [[-1, -1, -1, 14, 15]]}
    regions["context"] = True
    assert pieces(twenty(regions, streams)) == {"u0": [[11, 12, 13, 14, 15]]}
    skipped = twenty(regions, streams, skip=[("u0", 11, 12)])
    assert pieces(skipped) == {"u0": [[-1, 12, 13, 14, 15]]}


def test_forecasts_have_a_past_and_the_scale_of_the_training_part():
    series = np.random.default_rng(0).normal(size=100).cumsum()
    scaled = (series - series[:70].mean()) / series[:70].std()
    recipe = {
        "data": {"x": {"path": {"a": series}, "normalize": "corpus"}},
        "regions": {"end": "70%"},
        "splits": {"valid": {"regions": {"start": "70%", "end": "80%", "margin": [6, 0]}}},
        "chunk_length": 8,
        "chunk_shift": 1,
        "batch_size": 1,
        "shuffle": False,
    }
    for split, first, end in [(None, 0, 70), ("valid", 64, 80)]:
        rows = chunks(seqchunk.from_recipe(recipe, split).build_iter(0))
        wanted = [scaled[start : start + 8] for start in range(first, end - 7)]
        assert np.allclose([row["x"] for _, row in rows], wanted)


def test_a_table_and_its_context_are_cut_at_the_edge():
    rows = [("u0", 2, 4, "a"), ("u0", 8, 12, "b"), ("u0", 15, 18, "c")]
    regions = {"path": rows, "label": "kind", "end": "50%"}
    corpus = twenty(regions, {"x": {"margin": [1, 1], "pad_value": -1}})
    assert pieces(corpus) == {"u0": [[1, 2, 3, 4], [7, 8, 9, -1]]}
    assert corpus.classes("kind") == ["a", "b", "c"]


def test_each_segment_and_each_corpus_has_its_part(tmp_path):
    table, audio = write_audio(tmp_path, [8000])
    (tmp_path / "segments").write_text("s1 u0 0.1 0.2\ns2 u0 0.5 1.0\n")
    section = {"data": {"x": {"path": table, "segments": tmp_path / "segments"}}}
    recipe = {
        "corpora": {"one": section, "two": section | {"regions": {"end": "75%"}}},
        "regions": {"start": "50%"},
        "chunk_length": "whole",
        "batch_size": 1,
    }
    wanted = {"one/s1": (1200, 1600), "one/s2": (6000, 8000)}
    wanted |= {"two/s1": (1200, 1400), "two/s2": (6000, 7000)}
    assert pieces(seqchunk.from_recipe(recipe).dataset) == {
        name: [audio["u0"][start:stop].tolist()] for name, (start, stop) in wanted.items()
    }


def test_random_and_crop_streams_draw_nothing_that_is_held_out(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.arange(100))
    data = {"x": tmp_path, "other": {"path": tmp_path, "role": "random"}}
    data["view"] = {"path": tmp_path, "role": "crop", "length": 5}
    corpus = Corpus(data, regions={"start": "70%"})
    for stream in ("other", "view"):
        drawn = pieces(corpus, stream, chunk_length=2, shuffle=True)
        assert 70 <= np.min(list(drawn.values())) < 80


def test_the_report_stitching_and_resume():
    corpus = Corpus.from_arrays({"a": {"x": np.arange(20.0)}}, regions={"start": -8})
    keys = {"chunk_length": 4, "short": "pad", "tail": "overlap"}
    assert factory(corpus, **keys).report(0).skipped_frames == 12
    [(_, output)] = seqchunk.stitch(factory(corpus, **keys), lambda batch: batch["x"])
    np.testing.assert_allclose(output, [*[np.nan] * 12, *range(12, 20)], rtol=1e-6)

    batches = factory(corpus, **keys).build_iter(0)
    next(batches)
    state = batches.state_dict()
    copy = pickle.loads(pickle.dumps(corpus))
    assert frozen(factory(copy, **keys).resume(state)) == frozen(batches)
    other = Corpus.from_arrays({"a": {"x": np.arange(20.0)}}, regions={"end": 8})
    with pytest.raises(ValueError, match="regions"):
        factory(other, **keys).resume(state)


@pytest.mark.parametrize(("command", "block"), [("pack", 9), ("index", 9), ("index", 1)])
def test_a_split_by_time_is_stored(tmp_path, command, block, monkeypatch, capsys):
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", block)
    for name, sample in ramps([50, 30]).items():
        np.save(tmp_path / f"{name}.npy", sample["x"])
    (tmp_path / "data.csv").write_text("id,path\nu0,u0.npy\nu1,u1.npy\n")
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "data: {x: {path: data.csv, margin: [4, 0]}}\nregions: {end: 70%}\n"
        "chunk_length: 3\nbatch_size: 2\n"
        "splits: {valid: {regions: {start: 70%, margin: [1, 0], context: true}}}\n"
    )
    assert main([command, str(recipe), str(tmp_path / "out")]) == 0
    stored = tmp_path / "out" / "recipe.yaml"
    assert ("70%" in stored.read_text()) == (block == 1)
    for split in (None, "valid"):
        batches = seqchunk.from_recipe(recipe, split).build_iter(0)
        state = batches.state_dict()
        assert frozen(seqchunk.from_recipe(stored, split).resume(state)) == frozen(batches)
    for path in (recipe, stored):
        assert main(["check", str(path)]) == 0
        assert main(["inspect", str(path), "--split", "valid"]) == 0
    last = seqchunk.from_recipe(stored, regions={"start": -3}, batch_size=1).build_iter(0)
    assert [batch["x"][0, 4:].tolist() for _, batch in last] == [
        [47, 48, 49],
        [100_027, 100_028, 100_029],
    ]


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("{end: 0.7}", r'regions.end must be whole frames.*"70%".*got 0.7'),
        ("{end: 170%}", "at most 100%"),
        ("{start: --3}", "regions.start must be"),
        ("{start: true}", "regions.start must be"),
        ("{start: 2017-07-01}", "regions.start must be"),
        ("{start: 80%, end: -30%}", "holds nothing"),
        ("{start: -2, end: -5}", "holds nothing"),
        ("{start: -96, end: 0}", "leave end out"),
        ("{end: 1s}", "no sample rate"),
        ("{end: 5, label: kind}", "regions.label describes a table"),
        ("{stop: 5}", "unknown key 'stop'"),
    ],
)
def test_wrong_edges_are_refused(regions, message):
    with pytest.raises(ConfigError, match=message):
        twenty(yaml.safe_load(regions))


def test_a_start_past_every_sequence_says_so():
    with pytest.raises(DataError, match=r"regions \{start: 20\}.* has 20 frames"):
        twenty({"start": 20})
    corpus = Corpus.from_arrays(ramps([5, 22]), regions={"start": 20})
    assert pieces(corpus) == {"u1": [[100_020, 100_021]]}


def test_streams_that_disagree_are_reported_as_such():
    corpus = Corpus.from_arrays({"a": {"x": np.ones(9), "y": np.ones(5)}}, regions={"end": "50%"})
    with pytest.raises(DataError, match="has 5 frames"):
        factory(corpus)
