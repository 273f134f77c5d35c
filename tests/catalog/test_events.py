"""Tables of spans, and events."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk.manifests.intervals import overlapping
from seqchunk.manifests.paths import match_names
from tests.comparing import assert_chunks, refusal, table
from tests.manifests.common import assert_wholes, checked, ids_left, recipe, recordings, write

DCASE = (
    "filename\tonset\toffset\tevent_label\n"
    "a.wav\t0.01\t0.05\tdog\na.wav\t0.04\t0.3\tCat purr\nb.wav\t0\t0.02\tdog\nc.wav\t\t\t\n"
)
FORMS = {
    "dcase.tsv": DCASE,
    "plain.csv": "id,start,end,label\na,0.01,0.05,dog\na,.04,3e-1,Cat purr\nb,0,0.02,dog\nc\n",
    "sheet.csv": DCASE.replace("\t", ";").replace("onset;offset", "Start time (s);End time (s)"),
    "bids.tsv": DCASE.replace("event_label", "trial_type"),
    "paths.txt": DCASE.replace("\n", "\n/data/audio/").removesuffix("/data/audio/"),
    "nemo.jsonl": (
        '{"audio_filepath": "a.wav", "offset": 0.01, "duration": 0.04, "label": "dog"}\n'
        '{"audio_filepath": "a.wav", "offset": 0.04, "duration": 0.26, "label": "Cat purr"}\n'
        '{"audio_filepath": "b.wav", "offset": 0, "duration": 0.02, "label": "dog"}\n'
    ),
}


def expected():
    frames = {name: np.zeros((10 + n, 2), np.float32) for n, name in enumerate("abc")}
    frames["a"][1:5, 1] = frames["a"][4:, 0] = frames["b"][:2, 1] = 1
    return frames


def data(folder, text, name="events.tsv", **keys):
    recordings(folder / "audio", "a.wav", "b.wav", "c.wav")
    events = {"path": write(folder / name, text), "type": "events", "hop": 80, **keys}
    return {"audio": folder / "audio", "x": events}


@pytest.mark.parametrize("name", FORMS)
def test_events_by_their_usual_columns(tmp_path, caplog, name):
    corpus = assert_wholes(data(tmp_path, FORMS[name], name), expected())
    assert corpus.classes("x") == ["Cat purr", "dog"]
    assert ("does not list 1 of 3 sequences, such as 'c'" in caplog.text) == (name == "nemo.jsonl")


def test_classes_in_a_column_of_another_name_are_not_merged(tmp_path):
    text = DCASE.replace("event_label", "species")
    assert "Set field to one of ['species']" in refusal(data(tmp_path, text))
    assert seqchunk.Corpus(data(tmp_path, text, classes=["event"])).classes("x") == ["event"]
    assert_wholes(data(tmp_path, text, field="species"), expected())
    harmless = "id,start,end,score,site\na,0,1,0.5,x\nb,0,1,0.75,x\n"
    assert seqchunk.Corpus(data(tmp_path, harmless)).classes("x") == ["event"]


def test_a_class_keeps_its_column(tmp_path):
    streams = data(tmp_path, DCASE, classes=["dog", "owl", "Cat purr"])
    wide = {name: np.insert(x[:, ::-1], 1, 0, axis=1) for name, x in expected().items()}
    assert_chunks(streams, wide, 240, hop=80)
    valid = data(tmp_path, "id,start,end,label\na,0,1,dog\nb,0,1,bat\nc,,,\n", "valid.csv")
    path = recipe(tmp_path, data(tmp_path, DCASE), splits={"valid": {"data": valid}})
    rows = {
        name: row[0].tolist()
        for ids, batch in seqchunk.from_recipe(path, "valid").build_iter(1)
        for name, row in zip(ids, batch["x"], strict=True)
    }
    assert rows == {"a": [0, 1, 0], "b": [0, 0, 1], "c": [0, 0, 0]}


def test_a_table_for_each_recording_in_frames(tmp_path):
    np.save(tmp_path / "night.npy", np.zeros(6))
    write(tmp_path / "night-stages.csv", "start,end,stage\n0,2,W\n2,6,N1\n")
    events = {"path": tmp_path / "{id}-stages.csv", "type": "events", "field": "stage"}
    stages = np.float32([[0, 1]] * 2 + [[1, 0]] * 4)
    assert_wholes({"eeg": tmp_path, "x": events}, {"night": stages})
    write(tmp_path / "night-stages.csv", "start,end,stage\n0,2.5,W\n")
    assert "sample_rate" in refusal({"eeg": tmp_path, "x": events}, seqchunk.ConfigError)


def test_uem_gives_one_class_and_reaches_segments(tmp_path):
    streams = data(tmp_path, ";; scored\na 1 0.02 0.06\nb 1 0 1\n", "all.uem")
    segments = table(tmp_path / "segments", {"u": "a 0.05 0.08"})
    streams["audio"] = {"path": streams["audio"], "segments": segments}
    assert_wholes(streams, {"u": np.float32([[1], [0], [0]])})


def test_a_segment_listed_beside_its_recording_gets_the_events_of_both(tmp_path):
    streams = data(tmp_path, "id,start,end,label\na,0,0.06,cat\nu,0.02,0.03,dog\n", "t.csv")
    segments = table(tmp_path / "segments", {"u": "a 0.05 0.08", "a": "a 0.04 0.07"})
    streams["audio"] = {"path": streams["audio"], "segments": segments}
    wholes = {"u": [[1, 0], [0, 0], [0, 1]], "a": [[1, 0], [1, 0], [0, 0]]}
    assert_wholes(streams, {name: np.float32(frames) for name, frames in wholes.items()})


@pytest.mark.parametrize(
    "row",
    ["0.05\t0.01\tdog", "0,01\t1\tdog", "9\t10\tdog\nb.wav\t20\t30\tdog", "0\t1\t", "\t\tdog"],
)
def test_a_wrong_event_costs_only_its_sequence(tmp_path, row):
    streams = data(tmp_path, f"{DCASE}b.wav\t{row}\n")
    assert "events.tsv, line 6" in refusal(streams, length=160)
    assert ids_left(streams, 160) == ["a", "c"]


def test_tables_that_do_not_fit(tmp_path, capsys):
    assert "must be a header: add one" in refusal(data(tmp_path, DCASE.partition("\n")[2]))
    assert "no entries" in refusal(data(tmp_path, "id,start,end,label\n"))
    assert "has no label" in refusal(data(tmp_path, "id,start,end,label\na,0,1,\n"), length=160)
    assert "matches a sequence" in refusal(data(tmp_path, DCASE.replace(".wav", "1.wav")))
    assert "not among the classes" in refusal(data(tmp_path, DCASE, classes=["dog"]), length=160)
    assert "'z.wav'" in checked(tmp_path, data(tmp_path, DCASE + "z.wav\t0\t1\tdog\n"), capsys)


def test_labels_that_look_alike_are_refused(tmp_path):
    message = refusal(data(tmp_path, DCASE + "b.wav\t0\t1\tcat\u00a0purr\n"))
    assert "'cat\\xa0purr', and also has 'Cat purr'" in message


def test_file_names_match_only_where_they_are_clear():
    ids = ["a", "a.1", "s/b", "s/c", "t/c", "d", "u/e"]
    names = ["a.wav", "a.1", "b.wav", "c.wav", "/x/d.wav", "/y/d.wav", "v/e.wav"]
    assert match_names(names, ids) == {"a.wav": "a", "a.1": "a.1", "b.wav": "s/b"}
    assert match_names(["a.2", "d", "d.left"], ids) == {"d": "d"}


SPANS = st.lists(st.tuples(st.integers(0, 99), st.integers(1, 70)), max_size=12)


@settings(max_examples=40)
@given(SPANS, SPANS)
def test_overlaps_match_a_plain_loop(own, others):
    edges = [np.array(x, np.int64).reshape(-1, 2).cumsum(1) for x in (own, others)]
    found = sorted(zip(*overlapping(*edges[0].T, *edges[1].T), strict=True))
    assert found == [
        (i, j)
        for i, (a, b) in enumerate(edges[0])
        for j, (c, d) in enumerate(edges[1])
        if a < d and c < b
    ]
