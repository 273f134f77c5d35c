"""Ranges in `select` and `exclude`, and `Corpus.lengths`."""

import json
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, from_recipe
from seqchunk.cli import main
from seqchunk.corpus import sequences_of
from seqchunk.storage.mapped import Mapped
from tests.helpers import frozen

# Frames and rate. As floats, 0.07 * 100 is above 7 and 0.29 * 100 is below 29.
CLIPS = {
    "a": (559, 8000),
    "b": (560, 8000),
    "c": (1119, 16000),
    "d": (1120, 16000),
    "e": (2320, 8000),
    "f": (2321, 8000),
}
WITHIN = {"length": {"min": "70ms", "max": "0.29s"}}
SNR = {"path": "snr", "type": "number"}
SETTINGS = {"chunk_length": "10ms", "batch_size": 1}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wavs").mkdir()
    for name, (frames, rate) in CLIPS.items():
        soundfile.write(f"wavs/{name}.wav", np.arange(frames, dtype=np.int16), rate)
    write(snr="a -1\nb 0.1\nc 0.10001\nd 0.7\ne 5\nf 1e1\n", who="a x\nb x\nc y\nd y\ne x\nf y\n")
    return tmp_path


def write(**files):
    for name, text in files.items():
        with open(name.replace("_", "."), "w") as file:
            file.write(text)


def ids(data=None, **keys):
    return "".join(Corpus(data or {"x": "wavs"}, **keys).ids)


def arrays(lengths, **keys):
    samples = {f"s{n}": {"x": 1000 * n + np.arange(length)} for n, length in enumerate(lengths)}
    return Corpus.from_arrays(samples, {"x": {"sample_rate": 100}}, **keys)


def frames_in(corpus, stream="x"):
    """Returns every value that an epoch of the shortest chunks gives."""
    factory = ChunkIterFactory(corpus, batch_size=500, chunk_length=1, drop_last=False)
    return sorted(int(x) for _, batch in factory.build_iter(1) for x in batch[stream].flatten())


# Lengths


def test_both_ends_count_exactly_at_each_rate(home):
    assert ids(select=WITHIN) == "bde"
    assert ids(exclude=WITHIN) == "acf"
    assert ids(select={"length": {"max": 1119, "min": None}}) == "abc"
    assert ids(select={"length": {"min": 1120, "max": math.inf}}) == "def"
    assert ids(select={"length": {"min": 1119, "max": "70ms"}}, exclude=["a", "b"]) == "cd"


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=8),
    ends=st.lists(st.integers(0, 400), min_size=2, max_size=2).map(sorted),
    key=st.sampled_from(["select", "exclude"]),
)
def test_lengths_match_a_plain_loop(lengths, ends, key):
    keys = {key: {"length": {"min": f"{ends[0]}ms", "max": f"{ends[1] / 1000}s"}}}
    expected = [
        n for n in lengths if (ends[0] <= 1000 * Fraction(n, 100) <= ends[1]) == (key == "select")
    ]
    if expected:
        assert arrays(lengths, **keys).lengths().tolist() == expected
    else:
        with pytest.raises(ConfigError, match="nothing is left"):
            arrays(lengths, **keys)


def test_the_length_is_that_of_the_row(home):
    resampled = {"x": {"path": "wavs", "sample_rate": 16000}}
    assert ids(resampled, select={"length": {"min": 1120, "max": 1120}}) == "bd"
    write(segments="p e 0 0.1\nq e 0.1 0.29\nr f 0.2 0.25\n")
    segmented = {"x": {"path": "wavs", "segments": "segments"}}
    assert ids(segmented, select={"length": {"max": "0.1s"}}) == "pr"

    samples = {"a": {"x": np.ones(23), "y": np.ones(2)}, "b": {"x": np.ones(30), "y": np.ones(3)}}
    corpus = Corpus.from_arrays(samples, {"y": {"hop": 10}}, select={"length": {"max": 20}})
    assert (corpus.ids, corpus.lengths().tolist(), corpus.lengths("y").tolist()) == (
        ["a"],
        [23],
        [2],
    )


def test_with_regions_each_piece_is_judged(home):
    write(
        regions_csv="id,start,end,kind\ns0,0,0.02,u\ns0,0.1,0.15,u\ns0,0.5,0.9,u\ns1,0,0.05,v\n",
        skip_csv="id,start,end\ns0,0.53,0.6\n",
    )
    keys = {"regions": {"path": "regions.csv", "label": "kind"}, "skip": "skip.csv"}
    wanted = {"length": {"min": 3, "max": "50ms"}}
    corpus = arrays([100, 100], select=wanted, **keys)
    assert frames_in(corpus) == [*range(10, 15), *range(50, 53), *range(1000, 1005)]
    assert corpus.lengths().tolist() == [100, 100]
    corpus = arrays([100, 100], exclude=wanted | {"kind": "v"}, **keys)
    assert frames_in(corpus) == [0, 1, *range(60, 90)]
    with pytest.raises(ConfigError, match=r"nothing is left of 5 regions of 0.02s to 0.3s"):
        arrays([100, 100], select={"length": {"min": "1s"}}, **keys)


def test_an_unreadable_file_stays_to_be_reported(home, caplog):
    (home / "wavs/a.wav").write_bytes(b"no audio")
    recipe = SETTINGS | {"data": {"x": "wavs"}, "select": WITHIN}
    with pytest.raises(DataError, match="id 'a'"):
        from_recipe(recipe)
    corpus = from_recipe(recipe, on_error="replace").dataset
    assert corpus.ids == ["a", "b", "d", "e"]
    assert corpus.lengths().tolist() == [0, 560, 1120, 2320]
    assert "the length is 0 for 1 sequence that cannot be opened: id 'a'" in caplog.text


def test_a_fault_in_another_stream_keeps_no_unwanted_sequence(home):
    write(snr="a 1\nb 1\nc ?\nd ?\ne 1\nf 1\n")
    recipe = SETTINGS | {"data": {"x": "wavs", "snr": SNR}, "select": WITHIN}
    assert from_recipe(recipe, on_error="replace").dataset.ids == ["b", "d", "e"]


def test_a_bare_number_that_may_have_lost_its_unit_gets_a_warning(home, caplog):
    assert ids(select={"length": {"min": 2}}) == "abcdef"
    assert 'For seconds, write "2s"' in caplog.text


# Numbers


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_ends_of_numbers_are_taken_as_written(home, dtype):
    data = {"x": "wavs", "snr": SNR | {"dtype": dtype}}
    assert ids(data, select={"snr": {"max": 0.1}}) == "ab"
    assert ids(data, select={"snr": {"min": 0.7, "max": "1e99"}}) == "def"
    assert ids(data, exclude={"snr": {"min": -1, "max": np.float32(0.7)}}) == "ef"


def test_whole_numbers_are_compared_exactly():
    counts = {"a": 2**60, "b": 2**60 + 1, "c": 3, "d": 2}
    samples = {name: {"x": np.ones(1), "n": count} for name, count in counts.items()}
    assert Corpus.from_arrays(samples, select={"n": {"min": 2.5, "max": 2**60}}).ids == ["a", "c"]
    assert len(Corpus.from_arrays(samples, exclude={"n": {"min": 10**30}})) == 4


def test_what_is_no_number_lies_in_no_range(home, caplog):
    write(snr="f 9\nb nan\nc 3\nd 0\ne 4\n")
    data = {"x": "wavs", "snr": SNR}
    assert ids(data, select={"snr": {"max": 5}}) == "cde"
    assert "select.snr leaves out 2 sequences without a number" in caplog.text
    assert "'nan'" in caplog.text
    assert ids(data, select=list("bcdef"), exclude={"snr": {"max": 5}}) == "bf"

    samples = {"a": {"x": np.ones(1), "n": math.nan}, "b": {"x": np.ones(1), "n": 1.0}}
    assert Corpus.from_arrays(samples, select={"n": {"min": 0}}).ids == ["b"]
    assert Corpus.from_arrays(samples, exclude={"n": {"min": 0}}).ids == ["a"]
    past_floats = {"min": -(10**400), "max": 10**400}
    assert Corpus.from_arrays(samples, select={"n": past_floats}).ids == ["b"]

    write(snr="a 1,5\nb 2,5\nc 3\nd 0,1\ne 4,4\nf 1\n")
    with pytest.raises(DataError, match="decimal point, got '1,5'"):
        ids(data, select={"snr": {"max": 5}})


def test_files_that_a_number_leaves_out_are_never_opened(home):
    (home / "wavs/a.wav").write_bytes(b"no audio")
    recipe = SETTINGS | {"data": {"x": "wavs", "snr": SNR}, "select": {"snr": {"min": 0}}}
    assert from_recipe(recipe).dataset.ids == list("bcdef")


def test_the_number_of_a_recording_chooses_its_segments(home):
    write(segments="p e 0 0.1\nq e 0.1 0.29\nr f 0.2 0.25\n")
    data = {"x": {"path": "wavs", "segments": "segments"}, "snr": SNR}
    assert ids(data, select={"snr": {"max": 5}}) == "pq"


# Together with the rest


def test_select_needs_all_conditions_and_exclude_any(home):
    data = {"x": "wavs", "snr": SNR, "who": {"path": "who", "type": "label"}}
    conditions = WITHIN | {"snr": {"min": 0.5, "max": 5}, "who": "y"}
    assert ids(data, select=conditions) == "d"
    assert ids(data, exclude=conditions) == "a"
    only_x = Corpus(data, select={"length": {"max": 560}})
    assert only_x.classes("who") == ["x", "y"]
    assert ids(only_x, exclude={"snr": {"max": 0}}) == "b"


def test_ranges_in_and_beside_corpora(home, caplog):
    data = {"x": "wavs", "snr": SNR}
    corpora = {"p": {"data": data, "select": WITHIN}, "q": {"data": data, "select": ["a", "c"]}}
    recipe = SETTINGS | {"corpora": corpora, "exclude": {"length": {"min": 2000}}}
    recipe["splits"] = {"clean": {"select": {"snr": {"min": 0.10001}}}}
    assert from_recipe(recipe).dataset.ids == ["p/b", "p/d", "q/a", "q/c"]
    assert from_recipe(recipe, "clean").dataset.ids == ["p/d", "q/c"]

    corpus = from_recipe(recipe, select=WITHIN).dataset
    assert (corpus.ids, corpus.classes("corpus")) == (["p/b", "p/d"], ["p", "q"])
    assert "corpus 'q' gives no chunks: nothing is left of 2 sequences" in caplog.text
    with pytest.raises(ConfigError, match="nothing is left"):
        from_recipe(recipe, select={"length": {"min": "1h"}})
    corpora["q"]["exclude"] = {"length": {"max": "1h"}}
    with pytest.raises(ConfigError, match="corpus 'q': nothing is left"):
        from_recipe(recipe)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {*range(10), *range(2000, 2012)}),
        ({"exclude": ["s0"]}, {*range(2000, 2012)}),
        ({"regions": "regions.csv"}, {*range(4), *range(1020, 1030)}),
    ],
)
@pytest.mark.parametrize("is_open", [False, True])
def test_random_streams_draw_nothing_that_a_length_leaves_out(home, keys, expected, is_open):
    (home / "npy").mkdir()
    for number, length in enumerate([10, 30, 12]):
        np.save(f"npy/s{number}", 1000 * number + np.arange(length))
    write(regions_csv="id,start,end\ns0,0,4\ns1,0,18\ns1,20,30\n")
    data = {"x": "npy", "other": {"path": "npy", "role": "random"}}
    corpus = Corpus(Corpus(data) if is_open else data, select={"length": {"max": 12}}, **keys)
    factory = ChunkIterFactory(corpus, batch_size=300, chunk_length=2, crops=300, shuffle=True)
    assert {
        int(x) for _, batch in factory.build_iter(1) for x in batch["other"].flatten()
    } == expected


@pytest.mark.parametrize("command", ["pack", "index"])
def test_ranges_before_and_after_storing(home, command):
    if command == "index":  # a pack holds no wrong entry
        write(snr="a -1\nb 0.1\nc ?\nd 0.7\ne 5\nf 1e1\n")
    chosen = {"select": WITHIN | {"snr": {"max": 0.7}}}
    recipe = SETTINGS | {"data": {"x": "wavs", "snr": SNR}, "on_error": "replace"}
    write(recipe_yaml=json.dumps(recipe | {"splits": {"chosen": chosen}}))
    assert main([command, "recipe.yaml", "out"]) == 0
    factory = from_recipe("recipe.yaml", "chosen")
    assert factory.dataset.ids == ["b", "d"]
    for stored in (
        from_recipe("out/recipe.yaml", "chosen"),
        from_recipe("out/recipe.yaml", **chosen),
    ):
        stored = pickle.loads(pickle.dumps(stored))
        assert frozen(stored.build_iter(1)) == frozen(factory.build_iter(1))
        assert stored.build_iter(1).state_dict() == factory.build_iter(1).state_dict()

    everything = from_recipe("out/recipe.yaml", select={"length": {"max": "1h"}}).dataset
    assert isinstance(sequences_of(everything).clock.lengths, Mapped)
    assert everything.lengths().tolist() == [frames for frames, _ in CLIPS.values()]


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (
            {"length": {"mim": 3}},
            "select.length is a range, which has no key 'mim'; did you mean 'min'",
        ),
        ({"snr": {}}, "select.snr is an empty range"),
        ({"length": {"min": "2s", "max": "1s"}}, "min 2s is above max 1s"),
        ({"length": {"min": "2s", "max": 30}}, r"above max 30 \(a bare number counts frames"),
        ({"snr": {"min": 2, "max": 1.5}}, "min 2 is above max 1.5"),
        ({"length": {"max": 2.5}}, "select.length.max must be whole frames"),
        ({"length": {"max": 30}}, r"6 sequences of 0.069875s to 0.290125s \(559 to 2,321 frames"),
        ({"snr": {"min": 11}}, "nothing is left"),
        ({"snr": {"min": math.nan}}, "select.snr.min must be a plain number"),
        ({"duration": {"max": "30s"}}, "write length: {max: 30s}"),
        ({"who": {"max": 3}}, "'who' is a label"),
        ({"lenght": {"max": 3}}, "did you mean 'length'"),
        ({"x": {"max": 3}}, "'x' is no stream of type: number"),
        ({"snr": [5]}, "it holds numbers, so give a range"),
        ({"snr": 0.5}, "for a number stream write {min"),
        ({"length": ["1s", "30s"]}, "a range of lengths is written"),
        ({"max": "30s"}, "a range of lengths is written"),
    ],
)
def test_wrong_ranges_are_refused(home, select, message):
    with pytest.raises(ConfigError, match=message):
        ids({"x": "wavs", "snr": SNR, "who": {"path": "who", "type": "label"}}, select=select)


def test_a_time_needs_a_rate():
    with pytest.raises(ConfigError, match=r"select.length.max is 1.0s, but the data has no sample"):
        Corpus.from_arrays({"a": {"x": np.ones(3)}}, select={"length": {"max": "1s"}})


def test_a_stream_named_length_takes_classes_but_no_range(home):
    assert (
        ids({"x": "wavs", "length": {"path": "who", "type": "label"}}, select={"length": "x"})
        == "abe"
    )
    with pytest.raises(ConfigError, match="a stream named 'length' too: rename"):
        ids({"x": "wavs", "length": SNR}, select={"length": {"max": 5}})


# Corpus.lengths


def test_lengths_are_those_of_the_sequences_and_a_copy(home):
    data = {"snr": SNR, "x": {"path": "wavs", "sample_rate": 4000}, "y": "wavs"}
    corpus = Corpus(data | {"noise": {"path": "wavs", "role": "random"}})
    for stream in ("x", "y"):
        assert corpus.lengths(stream).tolist() == [len(sample[stream]) for _, sample in corpus]
    lengths = corpus.lengths()
    assert lengths.dtype == np.int64
    lengths[:] = 0
    assert corpus.lengths().tolist() == [len(sample["x"]) for _, sample in corpus]
    for stream, message in [("snr", "no stream of frames"), ("z", "x, y"), ("noise", "random")]:
        with pytest.raises(ConfigError, match=message):
            corpus.lengths(stream)
