"""The key `unit` of a table of spans. The same spans in seconds give the answer."""

import pytest

import seqchunk
from tests.comparing import factory, refusal
from tests.helpers import frozen
from tests.manifests.common import assert_stored_alike, jsonl, recipe, recordings, write

# In milliseconds, of audio at 8 kHz.
SPANS = [("a", 10, 50, "dog"), ("a", 60, 90, "cat"), ("b", 20, 110, "dog")]
SCALES = {"s": lambda ms: ms / 1000, "ms": lambda ms: ms, "frames": lambda ms: 8 * ms}
FORMS = {
    "t.csv": ("recording,start,end,label\n", "{0},{1},{2},{4}\n"),
    "t.tsv": ("recording\tonset\tduration\tlabel\n", "{0}\t{1}\t{3}\t{4}\n"),
    "t.rttm": ("", "SPEAKER {0} 1 {1} {3} <NA> <NA> {4} <NA> <NA>\n"),
    "t.uem": ("", "{0} 1 {1} {2}\n"),
    "segments": ("", "{0}{4} {0} {1} {2}\n"),
}


@pytest.fixture
def audio(tmp_path):
    recordings(tmp_path / "wav", "a.wav", "b.wav")
    return tmp_path / "wav"


def table(audio, name, unit):
    header, row = FORMS[name]
    scale = SCALES[unit]
    rows = [row.format(r, scale(a), scale(b), scale(b - a), label) for r, a, b, label in SPANS]
    return write(audio.parent / unit / name, header + "".join(rows))


def corpus(audio, use, keys):
    if use in ("regions", "skip"):
        return seqchunk.Corpus({"audio": audio}, **{use: keys})
    if use == "segments":
        return seqchunk.Corpus({"audio": {"path": audio, "segments": keys}})
    return seqchunk.Corpus({"audio": audio, "x": {"type": use, **keys}})


def rows(corpus):
    return [batch for _, batch in frozen(factory(corpus, 80).build_iter(1))]


@pytest.mark.parametrize(
    ("use", "name"),
    [
        *((use, "t.csv") for use in ("events", "rttm", "spans", "regions", "skip", "segments")),
        *[("events", "t.tsv"), ("rttm", "t.rttm"), ("skip", "t.uem"), ("segments", "segments")],
    ],
)
def test_every_unit_gives_the_same_batches(audio, use, name):
    expected = rows(corpus(audio, use, {"path": table(audio, name, "s")}))
    for unit in SCALES:
        keys = {"path": table(audio, name, unit), "unit": unit}
        assert rows(corpus(audio, use, keys)) == expected
    with pytest.raises(seqchunk.DataError, match=r"unit: ms\W*(or `unit: frames`)?$"):
        rows(corpus(audio, use, {"path": table(audio, name, "ms")}))


@pytest.mark.parametrize("use", ["regions", "segments"])
@pytest.mark.parametrize(
    ("rate", "mark", "length", "warnings"),
    [(8000, "", 200, 0), (16000, "", 200, 1), (16000, "_samples", 400, 0)],
)
def test_frames_are_those_after_resampling(audio, caplog, use, rate, mark, length, warnings):
    path = write(audio.parent / "t.csv", f"recording,start{mark},end{mark}\na,100,300\n")
    keys = {use: {"path": path, "unit": "frames"}}
    stream = {"path": audio, "sample_rate": rate}
    if use == "regions":
        chosen = seqchunk.Corpus({"audio": stream}, **keys)
    else:
        chosen = seqchunk.Corpus({"audio": stream | keys})
    [(_, batch)] = factory(chosen, "whole", tail="drop").build_iter(1)
    assert batch["audio_lengths"].tolist() == [length]
    assert caplog.text.count("start_samples and end_samples") == warnings


def test_segments_in_a_recipe(tmp_path, audio):
    write(tmp_path / "t.csv", "clip,take,start,end\nu,b,20,110\nv,a,0,-1\n".replace("-1", "50"))
    segments = {"path": "t.csv", "unit": "ms", "id_field": "take"}
    data = {"audio": {"path": audio, "segments": segments}}
    opened = seqchunk.from_recipe(recipe(tmp_path, data)).dataset
    assert (opened.ids, opened.lengths().tolist()) == (["b@0.02", "a@0"], [720, 400])
    assert_stored_alike(tmp_path, data)
    path = write(tmp_path / "u.csv", "clip,recording,start,end\nu,b,20,110\n")
    by_clip = segments | {"path": path, "id_field": "clip"}
    assert "is part of 'u'" in refusal({"audio": {"path": audio, "segments": by_clip}})
    path = write(tmp_path / "segments", "u a 50 -1\n")
    assert corpus(audio, "segments", {"path": path, "unit": "ms"}).lengths().tolist() == [400]


@pytest.mark.parametrize(
    ("name", "text", "unit"),
    [
        ("t.csv", "id,start_ms,end_ms\na,1,2\n", "s"),
        ("t.csv", "id,start (s),end\na,1,2\n", "ms"),
        ("t.csv", "id,start_samples,end_samples\na,1,2\n", "ms"),
        ("t.csv", "id,start,end\na,0:00.01,0:00.02\n", "frames"),
        ("t.uem", "a 1 0.000 0.050\n", "ms"),
        ("t.rttm", "SPEAKER a 1 0.01 0.02 <NA> <NA> x\n", "ms"),
        ("t.rttm", "SPEAKER a 1 1 2 <NA> <NA> x\nEND a <NA> <NA> 800\n", "s"),
        ("t.jsonl", {"recording_id": "a", "start": 0, "duration": 1, "channel": 0}, "ms"),
    ],
    ids=range(8),
)
def test_a_unit_that_the_file_contradicts(audio, name, text, unit):
    path = (write if isinstance(text, str) else jsonl)(audio.parent / name, text)
    with pytest.raises(seqchunk.ConfigError, match=f"`unit: {unit}` contradicts .*{name}"):
        corpus(audio, "rttm" if name == "t.rttm" else "regions", {"path": path, "unit": unit})


def test_wrong_keys_and_cells(audio):
    path = write(audio.parent / "t.csv", "id,start,end\na,1.5,20\nb,1,2\n")
    events = {"path": path, "type": "events", "unit": "frames"}
    assert "t.csv, line 2" in refusal({"audio": audio, "x": events})
    for data, cause in [
        ({"audio": audio, "x": events | {"unit": "h"}}, "data.x.unit"),
        ({"audio": {"path": audio, "segments": path, "unit": "ms"}}, "segments: {path"),
        ({"audio": {"path": audio, "segments": {"unit": "ms"}}}, "data.audio.segments.path"),
        ({"audio": {"path": audio, "segments": {"path": path, "units": "s"}}}, "'units'"),
    ]:
        assert cause in refusal(data, seqchunk.ConfigError)
