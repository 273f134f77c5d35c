"""The units, instants, channels and names in tables of spans, wherever such a table is used."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.manifests.intervals import clock_time
from tests.comparing import factory, refusal
from tests.helpers import chunks
from tests.manifests.common import (
    assert_stored_alike,
    assert_wholes,
    checked,
    jsonl,
    recordings,
    write,
)

# All mean samples 2000 to 6000 at 8 kHz.
SPELLINGS = {
    "start (s),end (s)": "0.25,0.75",
    "Start [ms],End [ms]": "250,750",
    "onset_ms,duration_ms": "250,500",
    "start_sec,duration (ms)": "0.25,500",
    "start (samples),end (samples)": "2000,6000",
    "start_sample,stop_sample,start,stop": "9,99,0.25,0.75",
    "start_sec,end_sec,start,end": "9,99,0.25,0.75",
    "start,end": "00:00:00.25,0:00.750",
    "Begin Time (hh:mm:ss),duration": '"00:00:00,250",0.5',
    "start;end": "0,25;0,75",
}


def covered(corpus, length=1):
    batches = factory(corpus, length, batch_size=256, chunk_shift_ratio=1).build_iter(0)
    return sorted(int(row["chunk_starts"]) for _, row in chunks(batches))


def ramp(frames, keys=None, name="r", **part):
    return Corpus.from_arrays({name: {"x": np.arange(frames)}}, {"x": keys or {}}, **part)


@pytest.mark.parametrize("header", SPELLINGS)
def test_every_unit_gives_the_same_span_everywhere(tmp_path, header):
    signal = recordings(tmp_path / "audio", "r.wav", frames=8000)["r"]
    mark = ";" if ";" in header else ","
    text = f"# made today\nrecording{mark}{header}\nr{mark}{SPELLINGS[header]}\n"
    path = write(tmp_path / "t.csv", text)
    resampled = {"path": tmp_path / "audio", "sample_rate": 4000}
    assert covered(Corpus({"x": resampled}, regions=path), 1000) == [1000, 2000]
    assert covered(Corpus({"x": tmp_path / "audio"}, skip=path), 2000) == [0, 6000]
    events = {"path": path, "type": "events", "hop": 1000}
    assert_wholes({"audio": resampled, "x": events}, {"r": np.float32([[0], [1], [1], [0]])})
    assert len(Corpus({"x": resampled | {"segments": path}})[0][1]["x"]) == 2000
    segment = Corpus({"x": {"path": tmp_path / "audio", "segments": path}})[0][1]["x"]
    assert np.array_equal(segment, signal[2000:6000])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "id,start (s),end (s)\nr,1,6"),
        ("t.csv", "id,start_time_seconds,end_time_seconds\nr,1,6"),
        ("t.csv", "id,start_ms,end_ms\nr,1000,6000"),
        ("t.csv", "id,start,end\nr,0:01,0:06"),
        ("t.uem", "r 1 1.000 6.000"),
        ("t.jsonl", '{"recording_id": "r", "start": 1, "duration": 5, "channel": 0}'),
    ],
)
def test_times_are_never_taken_for_frames(tmp_path, name, text):
    with pytest.raises(ConfigError, match="set sample_rate"):
        ramp(90, regions=write(tmp_path / name, text))


def test_samples_need_no_rate_and_mix_with_nothing(tmp_path):
    path = write(tmp_path / "t.csv", "id,start_samples,end_samples\nr,2,5")
    assert covered(ramp(9, regions=path)) == [2, 3, 4]
    np.save(tmp_path / "r.npy", np.arange(9))
    assert_wholes({"x": {"path": tmp_path / "*.npy", "segments": path}}, {"r": np.arange(2, 5)})
    with pytest.raises(DataError, match="use one unit"):
        ramp(9, regions=[path, write(tmp_path / "u.csv", "id,start,end\nr,1,2")])
    for header in ("start_samples,duration (s)", "start_ms,duration"):
        with pytest.raises(DataError, match="mark both names"):
            ramp(9, regions=write(path, f"id,{header}\nr,2,5"))


@settings(max_examples=25)
@given(st.timedeltas(timedelta(0), timedelta(days=3)))
def test_clock_times_are_exact(time):
    assert clock_time(time) * 10**6 == time // timedelta(microseconds=1)


@pytest.mark.parametrize("cell", ["1:60", "1:60:00", "1:2", "1:02:03:04", "-0:01", "1:"])
def test_other_cells_are_no_clock_times(cell):
    assert clock_time(cell) is None


def test_times_of_day_and_hours_with_minutes_are_refused(tmp_path):
    night = 8 * 3600
    path = write(tmp_path / "t.csv", "id,start,duration\nr,23:30:00,9\nr,01:00:00,9\nr,02:00:00,9")
    with pytest.raises(DataError, match="times of day"):
        factory(ramp(night, {"sample_rate": 1}, regions=path))
    write(path, "id,start,duration\nr,01:00:00,1\nr,08:00:07,9")
    assert covered(ramp(night, {"sample_rate": 1}, regions=path)) == [3600]
    write(path, "id,start (hh:mm),end (hh:mm)\nr,01:30,02:00")
    with pytest.raises(DataError, match="needs a start"):
        ramp(night, {"sample_rate": 1}, regions=path)


@pytest.mark.parametrize("column", ["View", "Begin File", "split", "Unnamed: 0", "event_id"])
def test_columns_that_describe_a_row_are_no_classes(tmp_path, column):
    recordings(tmp_path / "audio", "r.wav")
    cells = range(20) if column == "event_id" else "aab"
    text = f"{column},file,start,end\n" + "".join(f"{cell},r,0,0.01\n" for cell in cells)
    events = {"path": write(tmp_path / "t.csv", text), "type": "events"}
    assert Corpus({"x": tmp_path / "audio", "y": events}).classes("y") == ["event"]


def test_one_fraction_among_names_makes_no_column_of_measurements(tmp_path):
    recordings(tmp_path / "audio", "r.wav")
    text = "file,start,end,delay,code\nr,0,0.01,0.5,dog\nr,0,0.01,n/a,1.5"
    events = {"path": write(tmp_path / "t.csv", text), "type": "events"}
    assert "one of ['code']" in refusal({"x": tmp_path / "audio", "y": events})


def test_a_clip_whose_times_fit_into_it_by_chance_stays_whole(tmp_path):
    signals = recordings(tmp_path, "a.wav", "b.wav", "c.wav", frames=8000)
    path = write(tmp_path / "t.csv", "wav,start,end\na.wav,0.25,0.75\nb.wav,7,7.5\nc.wav,30,30.5")
    assert_wholes({"x": path}, signals)


def test_an_end_of_zero_is_named(tmp_path):
    with pytest.raises(DataError, match="got '5' and '0'"):
        ramp(9, regions=jsonl(tmp_path / "t.jsonl", {"id": "r", "start": 5, "end": 0}))


@pytest.mark.parametrize("kind", ["events", "rttm"])
def test_instants_and_events_between_two_frames_mark_one(tmp_path, kind):
    recordings(tmp_path / "audio", "r.wav", frames=830)
    spans = [(5, 5), (130, 190), (321, 330), (440, 441), (830, 830)]
    text = "id,start_samples,end_samples,label\n" + "".join(f"r,{a},{b},x\n" for a, b in spans)
    stream = {"path": write(tmp_path / "t.csv", text), "type": kind, "hop": 80}
    data = {"audio": tmp_path / "audio", "x": stream}
    assert_wholes(data, {"r": np.float32([1, 1, 0, 0, 1, 1, 0, 0, 0, 1])[:, None]})
    assert_stored_alike(tmp_path / "stored", data)


def test_a_sliver_of_a_neighbours_event_marks_no_frame(tmp_path):
    recordings(tmp_path / "audio", "r.wav")
    segments = write(tmp_path / "segments", "u r 0 0.05\nv r 0.05 0.1\n")
    events = write(tmp_path / "t.csv", "id,start,end\nr,0.03,0.051\n")
    data = {"audio": {"path": tmp_path / "audio", "segments": segments}}
    data["x"] = {"path": events, "type": "events", "hop": 80}
    assert_wholes(data, {"u": np.float32([0, 0, 0, 1, 1])[:, None], "v": np.zeros((5, 1), "f4")})


def test_a_turn_of_no_duration_still_lists_a_silent_recording(tmp_path):
    recordings(tmp_path / "audio", "a.wav", "b.wav")
    lines = ["a 1 0.01 0 <NA> <NA> al", "b 1 0 0 <NA> <NA> none", "b 1 0.01 0.02 <NA> <NA> al"]
    turns = write(tmp_path / "t.rttm", "".join(f"SPEAKER {line}\n" for line in lines))
    corpus = Corpus({"audio": tmp_path / "audio", "x": turns})
    assert [fields["x_speakers"] for _, fields in corpus] == [0, 1]


def test_skip_takes_out_a_frame_for_an_instant(tmp_path):
    path = write(tmp_path / "t.csv", "id,start,end\nr,1,1\nr,3.6,3.9\n")
    assert covered(ramp(6, {"sample_rate": 1}, skip=path)) == [0, 2, 4, 5]


@pytest.mark.parametrize(
    ("a", "b", "wrong"),
    [
        ([(2, 3), (17, 18), (25, 26), (26, 27)], [], None),
        ([(2, 2.2), (2.2, 2.4), (2.4, 3), (17, 18), (25, 26), (9999, 9999)], [], None),
        ([(2, 3), (3, 4)], [(9999, 9999)], "b"),
        ([(2, 3), (17, 18), (70, 80)], [], "a"),
        ([(0, 2000), (2000, 5000)], [(0, 0), (0, 700)], "a"),
        ([(1, 2), (2, 3), (3, 4)], [(2000, 3000), (4000, 5000)], "b"),
        ([(20, 30)], [], "a"),
    ],
)
def test_spans_past_the_end_stop_only_a_table_in_another_unit(tmp_path, capsys, a, b, wrong):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.zeros(1000))
    rows = [f"{name},{x},{y}\n" for name, spans in {"a": a, "b": b}.items() for x, y in spans]
    path = write(tmp_path / "t.csv", "id,start,end\n" + "".join(rows))
    data = {"x": {"path": tmp_path / "*.npy", "sample_rate": 100}}
    data["y"] = {"path": path, "type": "events"}
    if wrong:
        assert f"a span of {wrong!r} starts at" in refusal(data)
        with pytest.raises(DataError, match="start_ms"):
            factory(Corpus({"x": data["x"]}, skip=path))
    else:
        assert len(covered(Corpus(data, skip=path), 100)) == 19
        assert "No chunk can reach 3 such spans" in checked(tmp_path, data, capsys)


@pytest.mark.parametrize("form", ["supervisions", "cuts", "csv"])
def test_segments_from_a_table_keep_their_channels(tmp_path, form):
    signal = recordings(tmp_path / "audio", "r.wav", channels=3)["r"]
    channels = {"u": 2, "v": [0, 2], "w": [1], "x": [0, 1, 2]}
    span = {"start": 0.025, "duration": 0.05}
    if form == "csv":
        lines = [f'{name},r,0.025,0.05,"{taken}"\n' for name, taken in channels.items()]
        path = write(tmp_path / "t.csv", "id,file,start,duration,channel\n" + "".join(lines))
    elif form == "cuts":  # the file holds the recording's channels 4 to 6
        span["recording"] = {"id": "r", "sources": [{"channels": [0]}, {"channels": [4, 5, 6]}]}
        rows = [{"id": x, "channel": np.add(y, 4).tolist(), **span} for x, y in channels.items()]
        path = jsonl(tmp_path / "t.jsonl", *rows)
    else:
        rows = [{"id": x, "recording_id": "r", "channel": y, **span} for x, y in channels.items()]
        path = jsonl(tmp_path / "t.jsonl", *rows)
    expected = {name: signal[200:600, taken].squeeze() for name, taken in channels.items()}
    assert_wholes({"x": {"path": tmp_path / "audio", "segments": path}}, expected)


def test_a_channel_that_may_count_from_one_or_be_a_filler_picks_none(tmp_path):
    signal = recordings(tmp_path / "audio", "r.wav", channels=3)["r"]
    path = write(tmp_path / "t.csv", "id,file,start,end,channel\nu,r,0,0.1,1\nv,r,0,0.1,2")
    assert_wholes({"x": {"path": tmp_path / "audio", "segments": path}}, {"u": signal, "v": signal})
    row = {"id": "u", "recording_id": "r", "start": 0, "duration": 0.1, "channel": 0}
    stream = {"path": tmp_path / "audio", "segments": jsonl(tmp_path / "t.jsonl", row)}
    assert_wholes({"x": stream}, {"u": signal[:, 0]})
    assert_wholes({"x": stream | {"channel": 2}}, {"u": signal[:, 2]})


SIDES = {
    "t.rttm": "SPEAKER r 1 0 0.05 <NA> <NA> al\nSPEAKER r 2 0.05 0.05 <NA> <NA> bo\n",
    "u.rttm": "SPEAKER r A 0 0.05 <NA> <NA> al\nSPEAKER r B 0.05 0.05 <NA> <NA> bo\n",
    "t.uem": "r 1 0 0.05\nr 2 0.05 0.1\n",
    "t.jsonl": (
        '{"recording_id": "r", "start": 0, "duration": 0.05, "channel": 0, "speaker": "al"}\n'
        '{"recording_id": "r", "start": 0.05, "duration": 0.05, "channel": [1], "speaker": "bo"}\n'
    ),
}


@pytest.mark.parametrize("name", SIDES)
def test_each_side_of_a_call_gets_its_own_spans(tmp_path, name):
    recordings(tmp_path / "audio", "r.wav", channels=2)
    segments = write(tmp_path / "segments", "left r 0 -1 0\nright r 0 -1 1\nboth r 0 -1\n")
    audio = {"path": tmp_path / "audio", "segments": segments, "sample_rate": 4000}
    kind = "events" if name.endswith("uem") else "rttm"
    spans = {"path": write(tmp_path / name, SIDES[name]), "type": kind, "hop": 200}
    active = {x: fields["y"].any(1).tolist() for x, fields in Corpus({"x": audio, "y": spans})}
    assert active == {"left": [1, 0], "right": [0, 1], "both": [1, 1]}


@pytest.mark.parametrize(("channels", "speakers"), [("11", 2), ("00", 2), ("123", 3)])
def test_a_filler_or_the_channels_of_other_files_drop_no_turns(tmp_path, channels, speakers):
    recordings(tmp_path / "audio", "r.wav", "s.wav", channels=2)
    lines = [f"SPEAKER s {channel} 0 0.05 <NA> <NA> p{n}\n" for n, channel in enumerate(channels)]
    turns = write(tmp_path / "t.rttm", SIDES["t.rttm"] + "".join(lines))
    for side in (0, 1):
        corpus = Corpus({"x": {"path": tmp_path / "audio", "channel": side}, "y": turns})
        assert [fields["y_speakers"] for _, fields in corpus] == [1, speakers]
        assert corpus["r"][1]["y"][-1, 0] == side


def test_the_turns_of_cuts_follow_their_channels_into_the_file(tmp_path):
    recordings(tmp_path, "r.wav", channels=2)
    files = {"other.wav": [0], str(tmp_path / "r.wav"): [1, 2]}
    sources = [{"type": "file", "source": file, "channels": held} for file, held in files.items()]
    recording = {"id": "r", "sources": sources, "sampling_rate": 8000}
    left = {"start": 0, "duration": 0.05, "channel": 1, "speaker": "al"}
    right = {"start": 0.05, "duration": 0.05, "channel": 2, "speaker": "bo"}
    cut = {"start": 0, "duration": 0.1, "recording": recording}
    path = jsonl(
        tmp_path / "cuts.jsonl",
        cut | {"id": "u", "type": "MonoCut", "channel": 1, "supervisions": [left]},
        cut | {"id": "v", "type": "MonoCut", "channel": 2, "supervisions": [right]},
        cut | {"id": "w", "type": "MultiCut", "channel": [1, 2], "supervisions": [left, right]},
    )
    turns = {"path": path, "type": "rttm", "hop": 400}
    corpus = Corpus({"x": {"path": path, "channel": 0}, "y": turns})
    assert [fields["y"].any(1).tolist() for _, fields in corpus] == [[1, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize(
    "name", ["REC_07", "rec_7.wav", "rec-07", "x\\rec_07.wav", "rec_07.csv.gz"]
)
def test_a_name_that_just_misses_its_sequence_is_an_error(tmp_path, name):
    recordings(tmp_path / "audio", "rec_07.wav", "rec_08.wav")
    path = write(tmp_path / "t.csv", f"id,start,end\nrec_08,0,0.01\n{name},0,0.01\n")
    data = {"x": tmp_path / "audio"}
    events = {"path": path, "type": "events"}
    for keys in ({"skip": path}, {"regions": path}, {"data": data | {"y": events}}):
        with pytest.raises(DataError, match="looks like 'rec_07'"):
            Corpus(**{"data": data} | keys)


def test_a_skip_that_names_no_sequence_must_come_from_another_split(tmp_path):
    recordings(tmp_path, "train/a.wav", "valid/b.mix.wav", "test/c.wav")
    path = write(tmp_path / "t.csv", "id,start,end\na,0,0.01\n")
    assert Corpus({"x": tmp_path / "test"}, skip=path).ids == ["c"]
    with pytest.raises(DataError, match="skip would leave nothing out"):
        Corpus({"x": tmp_path / "valid"}, skip=path)
    recipe = {"data": {"x": "train"}, "skip": "t.csv", "chunk_length": 80, "batch_size": 1}
    recipe["splits"] = {"valid": {"data": {"x": "valid"}}}
    assert seqchunk.from_recipe(recipe, "valid", folder=tmp_path).dataset.ids == ["b.mix"]
