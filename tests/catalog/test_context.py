"""Margins on regions, and the context that a stream's margin reads, against a plain loop."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk.cli import main
from tests.helpers import chunks, frozen
from tests.manifests.common import write

LENGTH = 30
SPANS = st.lists(st.tuples(st.integers(0, LENGTH - 1), st.integers(0, 6)), max_size=4)
SIDES = st.tuples(st.integers(0, 5), st.integers(0, 5))


def spans(path, rows):
    """Each row is a start and a length, and has a class of its own."""
    lines = [f"r,{start},{length},c{n}\n" for n, (start, length) in enumerate(rows)]
    return str(write(path, "id,start,duration,kind\n" + "".join(lines)))


def rows_of(corpus, length, **more):
    usual = {"emit_starts": True, "chunk_shift_ratio": 1, "drop_last": False}
    factory = seqchunk.ChunkIterFactory(corpus, 64, chunk_length=length, **usual | more)
    return [row for _, row in chunks(factory.build_iter(0))]


def frames_of(start, length):
    return set(range(start, start + max(length, 1)))


@settings(max_examples=40)
@given(SPANS.filter(bool), SPANS, SIDES, SIDES, st.sampled_from([None, False]), st.booleans())
def test_windows_match_a_plain_loop(tmp_path, events, skipped, wider, margin, context, is_nested):
    allowed = set(range(LENGTH)).difference(*(frames_of(*span) for span in skipped))

    def joined(one, other):
        return allowed.issuperset(range(min(one, other), max(one, other) + 1))

    expected = []
    for kind, (start, length) in enumerate(events):
        event = frames_of(start, length)
        window = range(start - wider[0], max(event) + 1 + wider[1])
        for frame in window:
            if any(joined(frame, other) for other in event):
                around = range(frame - margin[0], frame + margin[1] + 1)
                limits = window if context is False else around
                values = [n if n in limits and joined(frame, n) else -1 for n in around]
                expected.append((kind, frame, values))
    if not expected:
        return

    regions = {"path": spans(tmp_path / "events.csv", events), "label": "kind"}
    regions |= {"margin": wider, "context": context}
    skip = spans(tmp_path / "skip.csv", skipped)
    arrays = {"r": {"x": np.arange(LENGTH)}}
    streams = {"x": {"margin": margin, "pad_value": -1}}
    if is_nested:
        inner = seqchunk.Corpus.from_arrays(arrays, streams, regions=regions)
        corpus = seqchunk.Corpus(inner, skip=skip)
    else:
        corpus = seqchunk.Corpus.from_arrays(arrays, streams, regions=regions, skip=skip)
    rows = rows_of(corpus, 1)
    got = [(row["kind"], row["chunk_starts"], row["x"].tolist()) for row in rows]
    assert sorted(got) == sorted(expected)
    assert all(np.array_equal(row["x_mask"], row["x"] >= 0) for row in rows)


@pytest.mark.parametrize(
    ("keys", "short", "expected"),
    [
        ({}, "pad", [-1, -1, 4, 5, 6, -1, -1, -1]),
        ({"context": True}, "pad", [2, 3, 4, 5, 6, -1, -1, -1]),
        ({"label": "kind"}, "repeat", [-1, -1, 4, 5, 6, 4, -1, -1]),
    ],
)
def test_a_chunk_itself_never_leaves_its_region(tmp_path, keys, short, expected):
    regions = {"path": spans(tmp_path / "t.csv", [(4, 3)]), **keys}
    streams = {"x": {"margin": [2, 2], "pad_value": -1}}
    corpus = seqchunk.Corpus.from_arrays({"r": {"x": np.arange(20)}}, streams, regions=regions)
    assert [row["x"].tolist() for row in rows_of(corpus, 4, short=short)] == [expected]


def test_an_instant_gets_a_whole_window_on_the_grid_of_a_slower_stream(tmp_path):
    path = spans(tmp_path / "t.csv", [(41, 0), (46, 1), (83, 2)])
    arrays = {"r": {"x": np.arange(120), "y": np.arange(30)}}
    streams = {"y": {"hop": 4, "margin": [3, 3]}}
    regions = {"path": path, "label": "kind", "margin": [8, 8]}
    rows = rows_of(seqchunk.Corpus.from_arrays(arrays, streams, regions=regions), 20)
    assert [row["x"][8] for row in rows] == [40, 44, 80]
    assert [row["y"].tolist() for row in rows] == [list(range(n - 5, n + 6)) for n in (10, 11, 20)]


def stored_recipe(folder, context):
    signal = np.arange(40, dtype="f4")
    signal[20] = np.nan
    corpora = {}
    for name, keys in {"a": {"label": "kind", "context": context}, "b": {"label": "kind"}}.items():
        (folder / name).mkdir(exist_ok=True)
        np.save(folder / name / "r.npy", signal)
        regions = {"path": spans(folder / "t.csv", [(5, 0), (7, 0), (18, 1), (33, 2)]), **keys}
        data = {"x": {"path": name, "margin": [4, 4]}}
        corpora[name] = {"data": data, "regions": regions | {"margin": [1, 1]}}
    recipe = {"corpora": corpora, "skip": "nan", "chunk_length": 3, "batch_size": 2}
    return write(folder / "recipe.yaml", json.dumps(recipe))


@pytest.mark.parametrize("command", ["pack", "index"])
def test_packs_and_indexes_keep_windows_and_context(tmp_path, command):
    path = stored_recipe(tmp_path, context=False)
    batches = list(seqchunk.from_recipe(path).build_iter(0))
    real = {(name, int(row["x_mask"].sum())) for name, row in chunks(batches)}
    assert real == {("a/r", 3), ("a/r", 4), ("b/r", 7), ("b/r", 11)}
    assert main([command, str(path), str(tmp_path / "out")]) == 0
    stored = tmp_path / "out/recipe.yaml"
    assert frozen(seqchunk.from_recipe(stored).build_iter(0)) == frozen(batches)
    stored.write_text(stored.read_text().replace("label: kind", "label: kind\n      context: true"))
    with pytest.raises(seqchunk.ConfigError, match="stored without it"):
        seqchunk.from_recipe(stored)


def test_check_finds_nan_that_only_the_context_reaches(tmp_path, capsys):
    signal = np.arange(40, dtype="f4")
    signal[20] = np.nan
    np.save(tmp_path / "r.npy", signal)
    regions = {"path": spans(tmp_path / "t.csv", [(10, 8)]), "label": "kind"}
    for after, status in [(2, 0), (3, 1)]:
        data = {"x": {"path": "r.npy", "margin": [0, after]}}
        recipe = {"data": data, "regions": regions, "chunk_length": 2, "batch_size": 1}
        assert main(["check", str(write(tmp_path / "r.yaml", json.dumps(recipe)))]) == status
    assert "frame 20" in capsys.readouterr().out
