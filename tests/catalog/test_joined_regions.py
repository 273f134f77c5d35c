"""`join` on regions, against a plain loop."""

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk.corpus import sequences_of
from tests.helpers import chunks
from tests.manifests.common import write


def table(folder, rows, header="id,start,end,what"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    return write(folder / "spans.csv", "\n".join(lines) + "\n")


def windows(corpus):
    regions = sequences_of(corpus).regions
    edges = zip(regions.owner.tolist(), regions.start.tolist(), regions.stop.tolist(), strict=True)
    return [(corpus.ids[owner], start, stop) for owner, start, stop in edges]


def joined(folder, spans, join, keys=None, **parts):
    rows = [("a", start, stop, *(what or ["x"])) for start, stop, *what in spans]
    regions = {"path": table(folder, rows), "join": join, **(keys or {})}
    corpus = seqchunk.Corpus.from_arrays({"a": {"x": np.arange(100)}}, regions=regions, **parts)
    return [window[1:] for window in windows(corpus)]


def by_a_plain_loop(spans, join):
    chains = []
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if chains and span[0] < max(stop for _, stop in chains[-1]):
            chains[-1].append(span)
        else:
            chains.append([span])
    result = []
    for chain in chains:
        whole = (chain[0][0], max(stop for _, stop in chain))
        for start, stop in [whole] if whole[1] - whole[0] <= join else chain:
            if result and (stop <= result[-1][1] or stop - result[-1][0] <= join):
                result[-1] = (result[-1][0], max(stop, result[-1][1]))
            else:
                result.append((start, stop))
    return result


SPANS = st.lists(
    st.tuples(st.integers(0, 70), st.integers(1, 25)).map(lambda x: (x[0], x[0] + x[1])),
    min_size=1,
    max_size=8,
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(SPANS, SPANS, st.integers(1, 50))
def test_windows_are_those_of_a_plain_loop(tmp_path_factory, of_a, of_b, join):
    rows = [("b", *span) for span in of_b] + [("a", *span) for span in of_a]
    path = table(tmp_path_factory.mktemp("join"), rows, "id,start,end")
    arrays = {name: {"x": np.arange(100)} for name in "ab"}
    got = windows(seqchunk.Corpus.from_arrays(arrays, regions={"path": path, "join": join}))
    assert got == [
        (name, *window)
        for name, spans in (("a", of_a), ("b", of_b))
        for window in by_a_plain_loop(spans, join)
    ]
    assert all(stop - start <= join or (name, start, stop) in rows for name, start, stop in got)


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(10, 20), (0, 10), (20, 30), (30, 31)], [(0, 30), (30, 31)]),
        ([(0, 20), (22, 29), (28, 33)], [(0, 20), (22, 33)]),
        ([(0, 25), (20, 45), (46, 50)], [(0, 25), (20, 50)]),
        ([(0, 2), (5, 60), (10, 12), (60, 62)], [(0, 2), (5, 60), (60, 62)]),
    ],
    ids=["touching", "a chain that fits", "a chain that does not", "too long alone"],
)
def test_worked_examples(tmp_path, spans, expected):
    assert joined(tmp_path, spans, 30) == expected


def test_a_span_that_is_too_long_gets_a_warning_whose_advice_works(tmp_path, caplog):
    spans = [(0, 30), (40, 71)]
    assert joined(tmp_path, spans, 30, select={"length": {"max": 30}}) == [(0, 30)]
    assert not caplog.text
    assert joined(tmp_path, spans, 30) == spans
    assert "longer in 1 region, as in id 'a'" in caplog.text
    assert "select: {length: {max: 30}}" in caplog.text


def test_a_join_that_has_lost_its_unit_gets_a_warning(tmp_path, caplog):
    regions = {"path": table(tmp_path, [("a", 0, 0.5, "x")]), "join": 30}
    arrays = {"a": {"x": np.zeros(16000)}}
    seqchunk.Corpus.from_arrays(arrays, {"x": {"sample_rate": 16000}}, regions=regions)
    assert 'write "30s"' in caplog.text
    assert "select" not in caplog.text


@pytest.mark.parametrize("classes", [None, ["x"]])
@pytest.mark.parametrize(
    ("other", "first"), [((9, 11, "y"), [(0, 8)]), ((0, 11, "y"), [(0, 4), (5, 8)])]
)
def test_no_window_reaches_across_another_label(tmp_path, classes, other, first):
    spans = [(0, 4, "x"), (5, 8, "x"), other, (12, 14, "x"), (15, 16, "x")]
    keys = {"label": "what", "classes": classes}
    assert joined(tmp_path, spans, 30, keys, exclude={"what": "y"}) == [*first, (12, 16)]


def test_the_margin_counts_and_skip_cuts(tmp_path):
    spans = [(10, 20), (21, 30), (31, 40)]
    assert joined(tmp_path, spans, 30, {"margin": [2, 1]}) == [(8, 31), (29, 41)]
    skip = write(tmp_path / "skip.csv", "id,start,end\na,24,26\n")
    assert joined(tmp_path, spans, 30, skip=skip) == [(10, 24), (26, 40)]


def test_a_time_counts_at_each_rate_and_chunks_may_cross_the_gaps(tmp_path):
    rates = {"a": 100, "b": 200}
    for name, rate in rates.items():
        soundfile.write(tmp_path / f"{name}.wav", np.zeros(10 * rate), rate)
    rows = [(name, start, start + 1.5, "x") for name in rates for start in (1, 3.5, 6)]
    regions = {"path": table(tmp_path, rows), "join": "4s"}
    corpus = seqchunk.Corpus({"x": tmp_path / "*.wav"}, regions=regions)
    assert windows(corpus) == [
        ("a", 100, 500),
        ("a", 600, 750),
        ("b", 200, 1000),
        ("b", 1200, 1500),
    ]
    factory = seqchunk.ChunkIterFactory(corpus, 1, chunk_length="4s", emit_starts=True)
    starts = [(name, row["chunk_starts"]) for name, row in chunks(factory.build_iter(0))]
    assert sorted(starts) == [("a", 100), ("b", 200)]


@pytest.mark.parametrize(
    ("join", "message"), [("30s", "no sample rate"), (0, "above 0"), (True, "whole frames")]
)
def test_a_wrong_join_is_named(tmp_path, join, message):
    with pytest.raises(seqchunk.ConfigError, match=rf"regions\.join.*{message}"):
        joined(tmp_path, [(0, 1)], join)
