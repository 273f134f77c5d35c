"""Parts of recordings, by the rules of Kaldi, Lhotse and NeMo."""

from decimal import Decimal

import numpy as np
import pytest

import seqchunk
from tests.comparing import assert_chunks, factory, refusal, table
from tests.manifests.common import (
    assert_stored_alike,
    assert_wholes,
    ids_left,
    jsonl,
    recordings,
    write,
)


def test_kaldi_channels_and_overshoot(tmp_path):
    x = recordings(tmp_path, "r.wav", frames=8000, channels=2)["r"]
    lines = {"b": "r 0.5 1.49 1", "a": "r 0 -1 0", "c": "r 0.25 0.5 1"}
    stream = {"path": tmp_path / "*.wav", "segments": table(tmp_path / "segments", lines)}
    expected = {"b": x[4000:, 1], "a": x[:, 0], "c": x[2000:4000, 1]}
    assert_chunks({"x": stream}, expected, 2000)
    assert_stored_alike(tmp_path / "stored", {"x": stream})
    lengths = table(tmp_path / "lengths", {"r": 8000})
    assert_wholes({"x": stream | {"channel": "mean", "lengths": lengths}}, expected)
    resampled = seqchunk.Corpus({"x": {"path": stream["path"], "channel": 1, "sample_rate": 4000}})
    found = seqchunk.Corpus({"x": stream | {"sample_rate": 4000}})["b"][1]["x"]
    np.testing.assert_array_equal(found, resampled["r"][1]["x"][2000:])


def test_the_channel_of_a_segment_leaves_features_whole(tmp_path):
    np.save(tmp_path / "r.npy", features := np.arange(300).reshape(100, 3))
    segments = table(tmp_path / "segments", {"u": "r 0 0.5 1"})
    stream = {"path": tmp_path, "segments": segments, "sample_rate": 100}
    assert_wholes({"x": stream}, {"u": features[:50]})


@pytest.mark.parametrize(
    "line", ["r 0.5 1.5", "r 1 1.1", "r 0.5 0.2", "r 0,1 0,5", "q 0 1", "r 0 1 A", "r 0 1 1", ""]
)
def test_a_wrong_segment_costs_only_itself(tmp_path, line):
    recordings(tmp_path, "r.wav", frames=8000)
    segments = table(tmp_path / "segments", {"u": "r 0 0.1", "bad": line, "v": "r 0.5 0.6"})
    turns = write(tmp_path / "rttm", "SPEAKER r 1 0 1 <NA> <NA> al\n")
    data = {"x": {"path": tmp_path, "segments": segments}, "y": turns}
    assert "id 'bad'" in refusal(data)
    assert ids_left(data) == ["u", "v"]


@pytest.mark.parametrize("text", ["r 1 0 0.05\n", "r 1 0 0.02\nr 1 0.05 0.1\n"])
def test_uem_is_not_taken_for_segments(tmp_path, text):
    recordings(tmp_path, "r.wav")
    stream = {"path": tmp_path, "segments": write(tmp_path / "all", text)}
    assert "UEM" in refusal({"x": stream}) and "regions" in refusal({"x": stream})


def test_segments_from_a_table_with_a_header(tmp_path, caplog):
    x = recordings(tmp_path, "r.wav")["r"]
    path = write(tmp_path / "t.csv", "id,wav,start,duration\nu,r.wav,0.05,0.025\nv,r.wav,0,0.1\n")
    assert_wholes({"x": {"path": path, "segments": path}}, {"u": x[400:600], "v": x})
    assert not caplog.text
    assert "data.x.segments" in refusal({"x": path}, seqchunk.ConfigError)
    write(path, "id,wav,start,duration\nu,r.wav,30,0.1\nv,r.wav,30,0.1\n")
    assert_wholes({"x": path}, {"u": x, "v": x})
    assert not caplog.text
    write(path, "filename,onset,offset\nr.wav,0.05,0.075\n")
    assert_wholes({"x": {"path": tmp_path, "segments": path}}, {"r@0.05": x[400:600]})


@pytest.mark.parametrize(
    ("header", "times", "is_part"),
    [
        ("start,end", "0.25,0.5", True),
        ("start_ms,end_ms", "0,500", True),
        ("start,stop", "1000,5000", True),
        ("start,stop", "0,8000", False),
        ("start,end", "0,0.98", False),
        ("start,end", "2000,3000", False),
        ("start,end", "30,40", False),
    ],
)
def test_times_that_could_be_cut_out_are_not_ignored(tmp_path, header, times, is_part):
    x = recordings(tmp_path, "r.wav", frames=8000)
    path = write(tmp_path / "t.csv", f"id,wav,{header}\nr,r.wav,{times}\n")
    assert_wholes({"x": {"path": path, "segments": False}}, x)
    if is_part:
        assert "`segments: false`" in refusal({"x": path}, seqchunk.ConfigError)
    else:
        assert_wholes({"x": path}, x)


@pytest.mark.parametrize("rates", [(120, 120, 4), (120, 40, 30), (4, 120, 120), (30, 40, 120)])
def test_the_streams_of_a_segment_start_together(tmp_path, rates):
    """Each frame holds the moment at which it starts, in 120ths of a second."""
    starts = [Decimal(int(n)) / 1000 for n in np.random.default_rng(0).integers(0, 5000, 30)]
    segments = table(tmp_path / "segments", {f"u{t}": f"r {t} {t + 3}" for t in starts})
    data = {}
    for name, rate in zip("xyz", rates, strict=True):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "r.npy", np.arange(0, 1200, 120 // rate))
        data[name] = {"path": tmp_path / name, "sample_rate": rate, "segments": segments}
    made = factory(data, "1s")
    for ids, batch in made.build_iter(1):
        assert batch["x"][:, 0].tolist() == batch["y"][:, 0].tolist() == batch["z"][:, 0].tolist()
        for name, first, last in zip(ids, batch["x"][:, 0], batch["x"][:, -1], strict=True):
            start = float(name[1:]) * 120
            assert start - 60 / rates[0] <= first and last < start + 360
    assert made.report(1).frames == len(set(starts)) * 3 * rates[0]


def test_what_is_listed_for_a_segment_follows_its_new_start(tmp_path):
    for name, array in {
        "x/r": np.arange(1000),
        "y/r": np.arange(10),
        "z/u": np.arange(144, 900),
    }.items():
        (tmp_path / name).parent.mkdir()
        np.save(tmp_path / f"{name}.npy", array)
    segments = table(tmp_path / "segments", {"u": "r 1.44 9"})
    data = {
        "x": {"path": tmp_path / "x", "sample_rate": 100, "segments": segments},
        "y": {"path": tmp_path / "y", "sample_rate": 1, "hop": 100, "segments": segments},
        "z": tmp_path / "z",
        "turns": write(tmp_path / "rttm", "SPEAKER u 1 1 1 <NA> <NA> al\n"),
    }
    fields = seqchunk.Corpus(data)["u"][1]
    assert fields["x"].tolist() == fields["z"].tolist() == list(range(200, 900))
    assert fields["y"].tolist() == list(range(2, 9))
    assert fields["x"][fields["turns"][:, 0] == 1].tolist() == list(range(244, 344))


def test_nemo_repeats_placeholders_and_fields(tmp_path):
    x = recordings(tmp_path, "a.wav", "clean.wav", frames=8000)
    durations = [0.25, 0.5, 100000, 1000.0, -1, 0, None, 1.0]
    rows = [{"audio_filename": "a.wav", "offset": 0.25, "duration": each} for each in durations]
    path = jsonl(tmp_path / "m.json", *(x | {"target": "clean.wav", "who": 3} for x in rows))
    ids = ["a@0.25", *(f"a@0.25#{n}" for n in range(2, 9))]
    stops = dict(zip(ids, [4000, 6000, *[None] * 6], strict=True))
    data = {
        "x": path,
        "clean": {"path": path, "field": "target"},
        "who": {"path": path, "field": "who", "type": "label"},
    }
    assert_wholes(data, {name: x["a"][2000:stop] for name, stop in stops.items()})
    assert_wholes(data, {name: x["clean"][2000:stop] for name, stop in stops.items()}, "clean")


@pytest.mark.parametrize("keys", [{"duration": 7}, {"duration": "long"}, {"offset": -1}])
def test_a_wrong_nemo_duration_costs_only_itself(tmp_path, keys):
    recordings(tmp_path, "a.wav", "b.wav", "c.wav")
    rows = [{"audio_filepath": f"{name}.wav"} for name in "abc"]
    data = {"x": jsonl(tmp_path / "m.json", rows[0], rows[1] | keys, rows[2])}
    assert "m.json, line 2" in refusal(data)
    assert ids_left(data) == ["a", "c"]


@pytest.fixture
def lhotse():
    return pytest.importorskip("lhotse")


@pytest.fixture
def meeting(tmp_path, lhotse):
    """Channels 0 to 2 in one file, and 3 in another."""
    recordings(tmp_path, "three.wav", frames=8000, channels=3)
    recordings(tmp_path, "one.flac", frames=8000)
    sources = [
        lhotse.AudioSource("file", [0, 1, 2], str(tmp_path / "three.wav")),
        lhotse.AudioSource("file", [3], str(tmp_path / "one.flac")),
    ]
    return lhotse.Recording("m", sources, 8000, 8000, 1.0)


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.json"])
def test_cuts_read_as_lhotse_reads_them(tmp_path, lhotse, meeting, name):
    times = np.random.default_rng(0).uniform(0.1, 0.5, (8, 2)).tolist()
    cuts = [
        (lhotse.MultiCut if isinstance(channel, list) else lhotse.MonoCut)(
            f"c{number}", *times[number], channel, recording=meeting
        )
        for number, channel in enumerate([0, 2, 3, 2, [0, 1, 2], [0, 2], [3], 1])
    ]
    lhotse.CutSet.from_cuts(cuts).to_file(path := tmp_path / name)
    assert_wholes({"x": path}, {cut.id: cut.load_audio().T.squeeze() for cut in cuts})
    lhotse.CutSet.from_cuts(cuts[4:6]).to_file(path)
    assert_wholes({"x": {"path": path, "channel": 1}}, {x.id: x.load_audio()[1] for x in cuts[4:6]})
    for cut, cause in [
        (cuts[0].mix(cuts[1], preserve_id="left"), "cut 'c0' is a MixedCut"),
        (cuts[0].perturb_speed(1.1), "transforms"),
        (meeting.to_cut(), "not one plain file"),
    ]:
        lhotse.CutSet.from_cuts([cuts[3], cut]).to_file(path)
        assert cause in refusal({"x": path})


def test_supervisions_as_turns_labels_and_segments(tmp_path, lhotse, meeting):
    spans = [("s1", 0.1, 0.4, "al"), ("s2", 0.3, 0.6, "bo")]
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(name, "m", start, duration, 3, speaker=who)
        for name, start, duration, who in spans
    )
    whole = lhotse.MonoCut("m", 0, 1, 3, list(supervisions), recording=meeting)
    cuts = lhotse.CutSet.from_cuts([whole.truncate(offset=0.25, duration=0.5, preserve_id=True)])
    cuts.to_file(cut_file := tmp_path / "cuts.jsonl")
    supervisions.to_file(turn_file := tmp_path / "supervisions.jsonl.gz")
    expected = {"m": np.float32(cuts[0].speakers_audio_mask().T)}
    for path in (cut_file, turn_file):
        assert_wholes({"audio": cut_file, "x": {"path": path, "type": "rttm"}}, expected)
    who = {"path": cut_file, "field": "supervisions.1.speaker"}
    assert seqchunk.Corpus({"x": cut_file, "who": who}).classes("who") == ["bo"]
    assert "type: rttm" in refusal({"x": cut_file, "y": turn_file}, seqchunk.ConfigError)

    one = lhotse.Recording.from_file(tmp_path / "one.flac", "m")
    lhotse.RecordingSet.from_recordings([one]).to_file(path := tmp_path / "recordings.json")
    data = {
        "x": {"path": path, "segments": turn_file},
        "y": {"path": turn_file, "field": "speaker"},
    }
    assert_wholes(data, {name: one.load_audio(0, a, b)[0] for name, a, b, _ in spans})
