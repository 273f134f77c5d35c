"""`type: spans`, against a plain loop over the table."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
import soundfile
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk.cli import main
from tests.helpers import frozen
from tests.manifests.common import write

EVERY_ROW = {"short": "pad", "tail": "pad", "drop_last": False, "emit_starts": True}
TEXTS = ['  He said "no", twice. ', "", "007", "1e5", "NA", "two\nlines", "日本語 🎧\u2028"]


def table(folder, rows, name="spans.jsonl"):
    objects = [dict(zip(("id", "start", "end", "text"), row, strict=True)) for row in rows]
    return write(folder / name, "".join(json.dumps(row) + "\n" for row in objects))


def arrays(folder, **lengths):
    for name, length in lengths.items():
        np.save(folder / f"{name}.npy", np.arange(length))
    return str(folder / "*.npy")


def audio(folder, seconds, **rates):
    for name, rate in rates.items():
        soundfile.write(folder / f"{name}.wav", np.zeros(seconds * rate), rate)
    return str(folder / "*.wav")


def corpus(clock, path, keys=None, **parts):
    spans = {"path": str(path), "type": "spans", **(keys or {})}
    return seqchunk.Corpus({"x": clock, "said": spans}, **parts)


def rows_of(data, **keys):
    if keys["chunk_length"] != "whole":
        keys |= {"short": "pad", "tail": "pad"}
    factory = seqchunk.ChunkIterFactory(data, 4, drop_last=False, emit_starts=True, **keys)
    for ids, batch in factory.build_iter(1):
        columns = (batch["chunk_starts"].tolist(), batch["x_lengths"].tolist(), batch["said"])
        yield from zip(ids, *columns, strict=True)


def by_a_plain_loop(spans, name, start, length):
    return [
        (first - start, end - start, text)
        for owner, first, end, text in sorted(spans, key=lambda span: span[1])
        if owner == name and first < start + length and (end > start or first == end == start)
    ]


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    return arrays(tmp_path_factory.mktemp("ramps"), a=100, b=57, c=9)


@pytest.mark.parametrize("count", [6, 400], ids=["few", "enough for a search"])
@settings(max_examples=6, derandomize=True, deadline=None)
@given(seed=st.integers(0, 99), width=st.integers(5, 40), joins=st.booleans())
def test_rows_get_the_spans_of_a_plain_loop(tmp_path_factory, ramps, seed, count, width, joins):
    rng = np.random.default_rng(seed)
    spans = [("a", 0, 1, "first"), ("b", 0, 1, "first")]
    for number in range(count):
        start = int(rng.integers(57))
        length = int(rng.choice([0, 1, 5, 12, 40]))
        spans.append((str(rng.choice(["a", "b"])), start, start + length, f"text {number}"))
    path = table(tmp_path_factory.mktemp("spans"), spans)
    data = corpus(ramps, path, regions={"path": path, "join": 25} if joins else None)
    for name, start, length, said in rows_of(data, chunk_length=width, shuffle=True, seed=seed):
        assert said == by_a_plain_loop(spans, name, start, length)
        assert all(tuple(map(type, span)) == (int, int, str) for span in said)
    assert data["b"][1]["said"] == by_a_plain_loop(spans, "b", 0, 57)
    assert data["c"][1]["said"] == []


@pytest.mark.parametrize("sample_rate", [None, 441])
def test_each_span_lies_in_just_one_joined_window(tmp_path, sample_rate):
    rates = {"a": 2205, "b": 800}
    edges = np.cumsum(np.random.default_rng(0).integers(10, 150, 20)).tolist()
    times = list(zip([0, *edges], edges, strict=False))
    spans = [(name, a / 100, b / 100, f"{name}{a}") for name in rates for a, b in times]
    path = table(tmp_path, spans[::-1])
    clock = {"path": audio(tmp_path, 30, **rates), "sample_rate": sample_rate}
    data = corpus(clock, path, regions={"path": path, "join": "4s"})
    seen = []
    for name, start, length, said in rows_of(data, chunk_length="whole"):
        rate = sample_rate or rates[name]
        assert (said[0][0], said[-1][1]) == (0, length / rate)
        assert all(tuple(map(type, span)) == (float, float, str) for span in said)
        seen += [(name, a + start / rate, b + start / rate, text) for a, b, text in said]
    assert len(seen) == len(spans)
    for got, written in zip(sorted(seen), spans, strict=True):
        assert got == pytest.approx(written, abs=0.51 / 441)


@pytest.mark.parametrize("fit", ["pad", "crop", "concat"])
def test_whole_rows_that_are_cropped(tmp_path, ramps, fit):
    spans = [(name, n, n + 4, f"{name}{n}") for name in "ab" for n in range(0, 57, 3)]
    data = corpus(ramps, table(tmp_path, spans))
    rows = list(rows_of(data, chunk_length="whole", fit=fit, max_length=60, shuffle=True))
    assert [row[3] for row in rows] == [by_a_plain_loop(spans, *row[:3]) for row in rows]
    assert len(rows) == 3


def test_a_substitute_brings_its_own_spans(tmp_path):
    spans = [(name, n, n + 5, f"{name}{n}") for name in "abc" for n in (0, 5)]
    data = corpus(arrays(tmp_path, a=10, b=10, c=10), table(tmp_path, spans))
    (tmp_path / "b.npy").unlink()
    rows = list(rows_of(data, chunk_length=10, on_error="replace"))
    assert [row[3] for row in rows] == [by_a_plain_loop(spans, *row[:3]) for row in rows]
    assert len(rows) == 3
    assert "b" not in [row[0] for row in rows]


def test_a_transform_sees_the_spans_of_its_row(tmp_path):
    data = corpus(arrays(tmp_path, a=4, b=4), table(tmp_path, [("a", 0, 1, "so")]))

    def transform(chunk, rng):
        return chunk | {"count": len(chunk["said"])}

    factory = seqchunk.ChunkIterFactory(data, 1, chunk_length=4, transform=transform)
    batches = [(batch["said"], batch["count"].tolist()) for _, batch in factory.build_iter(0)]
    assert batches == [([[(0, 1, "so")]], [1]), ([[]], [0])]


def test_segments_and_cuts_do_not_clip_a_span(tmp_path):
    segments = write(tmp_path / "segments", "s1 a 0 2\ns2 a 2 5\n")
    clock = {"path": audio(tmp_path, 6, a=100), "segments": segments}
    data = corpus(clock, table(tmp_path, [("a", 0, 2, "one"), ("a", 1.5, 6.5, "two")]))
    assert data["s1"][1]["said"] == [(0, 2, "one"), (1.5, 6.5, "two")]
    assert data["s2"][1]["said"] == [(-0.5, 4.5, "two")]
    cut = {"id": "s2", "supervisions": [{"start": -1, "duration": 1.5, "text": " early "}]}
    cuts = write(tmp_path / "cuts.jsonl", json.dumps(cut))
    assert corpus(clock, cuts)["s2"][1]["said"] == [(-1, 0.5, " early ")]


def test_a_window_that_shrinks_to_a_hop_keeps_the_times_true(tmp_path):
    path = table(tmp_path, [("a", 3, 18, "so")])
    (tmp_path / "coarse").mkdir()
    data = {
        "x": arrays(tmp_path, a=20),
        "y": {"path": arrays(tmp_path / "coarse", a=5), "hop": 4},
        "said": {"path": path, "type": "spans"},
    }
    windows = seqchunk.Corpus(data, regions={"path": path, "join": 20})
    assert list(rows_of(windows, chunk_length="whole")) == [("a", 4, 12, [(-1, 14, "so")])]


def test_a_repeated_sequence_repeats_its_spans(tmp_path):
    data = corpus(arrays(tmp_path, a=4), table(tmp_path, [("a", 0, 1, "p"), ("a", 1, 4, "q")]))
    factory = seqchunk.ChunkIterFactory(data, 1, chunk_length=9, short="repeat")
    [(_, batch)] = factory.build_iter(0)
    assert batch["said"] == [[(0, 1, "p"), (1, 4, "q"), (4, 5, "p"), (5, 8, "q"), (8, 9, "p")]]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_text_arrives_as_written(tmp_path, suffix):
    rows = [("a", number, number + 1, text) for number, text in enumerate(TEXTS)]
    path = tmp_path / f"spans.{suffix}"
    if suffix == "csv":
        quoted = ['{},{},{},"{}"'.format(*row[:3], row[3].replace('"', '""')) for row in rows]
        path.write_bytes("\r\n".join(["\ufeffID,Start,End,Text", *quoted]).encode())
    elif suffix == "jsonl":
        table(tmp_path, rows)
    else:
        pyarrow = pytest.importorskip("pyarrow")
        columns = pyarrow.table(list(zip(*rows, strict=True)), ["id", "start", "end", "text"])
        pytest.importorskip("pyarrow.parquet").write_table(columns, path)
    assert corpus(arrays(tmp_path, a=9), path)["a"][1]["said"] == [row[1:] for row in rows]


SUPERVISION = {"id": "s", "recording_id": "a", "start": 1, "duration": 1.5, "channel": 0}


@pytest.mark.parametrize(
    ("name", "content", "keys", "text"),
    [
        ("t.rttm", "SPEAKER a 1 1 1.5 <NA> <NA> ann <NA> <NA>", {}, "ann"),
        ("rttm", ";; turns\nSPEAKER a 1 1 1.5 <NA> <NA> ann <NA> <NA>", {}, "ann"),
        ("t.uem", "a 1 1.0 2.5", {}, ""),
        ("t.csv", "id,start,end\na,1,2.5\nb,,", {}, ""),
        ("t.csv", "id,start,end,words\na,1,2.5,so\nb,,,", {}, "so"),
        ("a.tsv", 'start_ms\tend_ms\twho\ttext\n1000\t2500\tann\t"So"', {}, '"So"'),
        (
            "t.csv",
            "rec,start,end,who,text\na,1,2.5,ann,so",
            {"field": "who", "id_field": "rec"},
            "ann",
        ),
        ("t.csv", "id,start,end,duration\na,1,2.5,1.5", {}, ""),
        ("t.jsonl", json.dumps(SUPERVISION | {"text": "so", "speaker": "ann"}), {}, "so"),
    ],
)
def test_every_table_of_spans_is_read(tmp_path, name, content, keys, text):
    data = corpus(audio(tmp_path, 3, a=100, b=100), write(tmp_path / name, content + "\n"), keys)
    assert [fields["said"] for _, fields in data] == [[(1, 2.5, text)], []]


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("t.csv", "id,start,end,text\nother,1,2,so", {}, "no id in .* matches a sequence"),
        ("t.csv", "id,start,end,text", {}, "has no entries"),
        ("t.csv", "id,start,end,text\na,1,2,so", {"type": None}, "type: spans"),
        ("t.csv", "id,start,end,text\na,1,2,so\na,2,3,no", {"type": "text"}, "type: spans"),
        ("t.csv", "id,start,end,text\na,2,1,so", {}, "line 2: expected a start"),
        ("t.csv", "id,start,end,who,said\na,1,2,ann,so", {}, r"field to one of \['who', 'said'\]"),
        ("t.csv", "id,start,end,text\na,1,2,so", {"field": "txt"}, "no column 'txt'"),
        ("t.csv", "id,start,end,text\na,1,2,so", {"role": "whole"}, r"said\.role"),
        ("t.jsonl", json.dumps(SUPERVISION | {"speaker": "ann"}), {}, "field to one of"),
        ("t.jsonl", json.dumps(SUPERVISION | {"text": None}), {}, "line 1: .*no text"),
        ("t.jsonl", json.dumps(SUPERVISION | {"text": ["so"]}), {}, "line 1: .*no text"),
        (
            "t.jsonl",
            json.dumps({"id": "a", "supervisions": [SUPERVISION]}),
            {},
            "line 1: .*no text",
        ),
    ],
)
def test_bad_input_is_named(tmp_path, name, content, keys, message):
    with pytest.raises((seqchunk.DataError, seqchunk.ConfigError), match=message):
        corpus(audio(tmp_path, 3, a=100), write(tmp_path / name, content + "\n"), keys)


def test_text_that_is_not_utf8_gives_its_line(tmp_path):
    (tmp_path / "t.csv").write_bytes("id,start,end,text\na,0,1,so\na,1,2,été\n".encode("latin-1"))
    with pytest.raises(seqchunk.DataError, match="line 3"):
        corpus(audio(tmp_path, 3, a=100), tmp_path / "t.csv")


def test_a_rate_may_be_a_fraction(tmp_path):
    clock = {"path": arrays(tmp_path, a=100), "sample_rate": Fraction(100, 3)}
    assert corpus(clock, table(tmp_path, [("a", 0.3, 0.9, "so")]))["a"][1]["said"] == [
        (0.3, 0.9, "so")
    ]


def test_a_state_is_refused_once_a_span_differs(tmp_path):
    clock = arrays(tmp_path, a=20)

    def factory(*span):
        data = corpus(clock, table(tmp_path, [("a", 0, 2, "first"), ("a", *span)]))
        return seqchunk.ChunkIterFactory(data, 1, chunk_length=10).loader()

    state = factory(5, 8, "so").state_dict()
    factory(5, 8, "so").load_state_dict(state)
    for span in [(5, 8, "no"), (4, 8, "so"), (5, 9, "so")]:
        with pytest.raises(seqchunk.ConfigError, match="said"):
            factory(*span).load_state_dict(state)


def two_corpora(folder):
    """Returns a recipe whose second corpus has another rate, and no span in what is selected."""
    corpora = {}
    for name, rate in (("one", 100), ("two", 200), ("three", 50)):
        (folder / name).mkdir()
        spans = [(owner, n, n + 0.75, f"{name} {owner} {n} é") for owner in "abc" for n in range(5)]
        path = str(table(folder / name, spans))
        clock = audio(folder / name, 6, a=rate, b=rate, c=rate)
        corpora[name] = {"data": {"x": clock, "said": {"path": path, "type": "spans"}}}
    corpora["one"]["regions"] = {"path": str(folder / "one/spans.jsonl"), "join": "2s"}
    write(folder / "two/spans.jsonl", '{"id": "a", "start": null, "end": null, "text": null}\n')
    keys = {"exclude": ["three/a"], "chunk_length": "2s", "batch_size": 2, **EVERY_ROW}
    return write(
        folder / "recipe.yaml", yaml.safe_dump({"corpora": corpora, **keys}, sort_keys=False)
    )


@pytest.mark.parametrize("command", ["pack", "index"])
def test_packs_and_indexes_hold_the_spans(tmp_path, command, capsys):
    recipe = two_corpora(tmp_path)
    stored = tmp_path / "out/recipe.yaml"
    assert not main([command, str(recipe), str(stored.parent)])
    for keys in ({}, {"select": ["one/c", "three/b"], "exclude": None}):
        first = seqchunk.from_recipe(recipe, **keys)
        second = pickle.loads(pickle.dumps(seqchunk.from_recipe(stored, **keys)))
        assert frozen(second.build_iter(0)) == frozen(first.build_iter(0))
        second.loader().load_state_dict(first.loader().state_dict())
    assert second.dataset["three/b"][1]["said"][4] == (4, 4.76, "three b 4 é")

    for path in tmp_path.glob("*/spans.jsonl"):
        path.unlink()
    assert not main(["check", str(stored)])
    assert not main(["inspect", str(stored)])
    assert "one a 0 é" in capsys.readouterr().out


@pytest.mark.parametrize("rate", [400, 441, 1103])
def test_packed_windows_keep_just_their_spans_at_another_rate(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", np.zeros(8001), 800)
    path = str(table(tmp_path, [("a", n * 0.31, (n + 1) * 0.31, str(n)) for n in range(1, 31)]))
    data = {"x": {"path": str(tmp_path / "a.wav")}, "said": {"path": path, "type": "spans"}}
    keys = {"data": data, "regions": {"path": path, "join": "1s"}, "chunk_length": "whole"}
    recipe = write(tmp_path / "recipe.yaml", json.dumps(keys | {"batch_size": 1}))
    assert not main(["pack", str(recipe), str(tmp_path / "out")])
    keys = yaml.safe_load((tmp_path / "out/recipe.yaml").read_text())
    keys["data"]["x"]["sample_rate"] = rate
    packed = seqchunk.from_recipe(keys, folder=tmp_path / "out").dataset
    rows = sorted(rows_of(packed, chunk_length="whole"))
    assert [text for row in rows for *_, text in row[-1]] == list(map(str, range(1, 31)))
    for _, _, length, said in rows:
        assert (said[0][0], said[-1][1]) == (0, length / rate)


def test_packed_spans_follow_audio_that_is_resampled_later(tmp_path):
    spans = {"path": str(table(tmp_path, [("a", 1, 1.5, "so")])), "type": "spans"}
    keys = {
        "data": {"x": audio(tmp_path, 2, a=800), "said": spans},
        "chunk_length": "1s",
        "batch_size": 1,
    }
    recipe = write(tmp_path / "recipe.yaml", yaml.safe_dump(keys, sort_keys=False))
    assert not main(["pack", str(recipe), str(tmp_path / "out")])
    data = yaml.safe_load((tmp_path / "out/recipe.yaml").read_text())["data"]
    data = {name: keys | {"path": tmp_path / "out" / keys["path"]} for name, keys in data.items()}
    data["x"]["sample_rate"] = 400
    said = [row[-1] for row in rows_of(seqchunk.Corpus(data), chunk_length="1s")]
    assert said == [[], [(0.5, 1, "so")], [(0, 0.5, "so")]]
