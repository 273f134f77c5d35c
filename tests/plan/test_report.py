"""The report against the batches that the ranks really get, and what a loss says."""

import logging
import threading
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError, stitch
from tests.plan.cases import cases, uniform_lengths


def factory(arrays, streams=None, batch_size=1, **chosen):
    corpus = Corpus.from_arrays(arrays, streams)
    return ChunkIterFactory(corpus, batch_size, num_workers=0, emit_starts=True, **chosen)


@settings(max_examples=100)
@given(cases(), st.integers(1, 2), st.integers(0, 2), st.booleans(), st.booleans())
def test_stored_frames_are_those_used_plus_each_named_loss(case, world, epoch, more, weighted):
    arrays = {str(n): {"x": np.zeros(length + 1, np.int8)} for n, length in enumerate(case.lengths)}
    for n, sample in enumerate(arrays.values()):
        sample["group"] = f"g{case.groups[n]}"
        sample["class"] = f"c{case.labels[n]}" if case.labels else "c"
        if more:
            sample["slow"] = np.zeros(max(len(sample["x"]) // 2 - n % 3, 0))
            sample["other"] = np.zeros(n % 7 + 1)
    streams = {"slow": {"hop": 2}, "other": {"role": "crop", "length": 2}} if more else None
    chosen = case.given | {"group_by": "group", "batches": [case.members] if world == 1 else None}
    if case.labels:
        chosen |= {
            "balance_by": "class",
            "weights": {f"c{case.labels[0]}": 3} if weighted else None,
        }
    try:
        ranks = [factory(arrays, streams, rank=n, world_size=world, **chosen) for n in range(world)]
        report = ranks[-1].report(epoch)
    except (ConfigError, DataError):
        reject()
    if report.batches > 150:
        reject()
    used, chunks = set(), 0
    for each in ranks:
        batches = list(each.build_iter(epoch))
        assert len(batches) == report.batches
        for ids, batch in batches:
            chunks += len(ids)
            for name, start in zip(ids, batch["chunk_starts"].tolist(), strict=True):
                usable = 2 * len(arrays[name]["slow"]) if more else len(arrays[name]["x"])
                used |= {(name, n) for n in range(start, min(start + batch["x"].shape[1], usable))}
    assert (report.chunks, report.frames_used) == (chunks, len(used))
    losses = [frames for name, frames in asdict(report).items() if name.endswith("_frames")]
    assert report.frames == len(used) + sum(losses) and min(losses) >= 0
    if not chosen["num_samples_per_epoch"]:
        visited = case.members if world == 1 else range(len(arrays))
        assert report.frames == sum(case.lengths[n] + 1 for n in visited)
    if not (chosen["crops"] or chosen["steps_per_epoch"]):
        assert report.unreached_frames == 0
    assert bool(report.causes()) >= any(losses)


def test_a_loss_names_its_stream_and_a_class_that_went(caplog):
    def sample(frames, labels, enrolment, who):
        return {"x": np.zeros(frames), "y": np.zeros(labels), "e": np.zeros(enrolment), "who": who}

    arrays = {
        "a": sample(100, 6, 9, "ann"),
        "b": sample(100, 10, 2, "bob"),
        "c": sample(10, 1, 9, "cy"),
    }
    made = factory(arrays, {"y": {"hop": 10}, "e": {"role": "crop", "length": 5}}, chunk_length=20)
    report = made.report(0)
    assert (report.frames, report.frames_used, report.short_frames) == (210, 60, 110)
    assert (report.unaligned_by_stream, report.short_by_stream) == ({"y": 40}, {"e": 1})
    assert report.lost_classes == {"who": ["bob", "cy"]}
    made.build_iter(0).close()
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    for text in "40 frames that stream 'y'", "1 in stream 'e'", "2 classes of 'who' ('bob', 'cy')":
        assert text in caplog.text and text in str(report)


def test_a_group_that_fills_no_batch_is_named_as_a_lost_class(caplog):
    arrays = {str(n): {"x": np.zeros(10), "room": "big" if n else "small"} for n in range(9)}
    factory(arrays, batch_size=4, chunk_length=10, group_by="room").build_iter(0).close()
    assert "all of 1 class of 'room' ('small')" in caplog.text


def test_channels_first_data_is_told_of_time_axis_and_not_to_pad():
    arrays = {"a": {"x": np.zeros((2, 3000))}}
    with pytest.raises(DataError, match="time_axis") as refusal:
        factory(arrays, chunk_length=300)
    assert "pad" not in str(refusal.value)
    with pytest.raises(DataError, match="time_axis"):
        factory(arrays, chunk_length=300, short="pad")


@pytest.mark.parametrize(("rate", "warns"), [(16000, True), (100, False)])
def test_a_few_frames_of_audio_are_taken_for_seconds_without_a_unit(caplog, rate, warns):
    factory({"a": {"x": np.zeros(99)}}, {"x": {"sample_rate": rate}}, chunk_length="2-4")
    assert ('"2-4s"' in caplog.text) == warns


@pytest.mark.parametrize(("shift", "frames"), [(30, 30), ("0.3s", 30), ("0.02min", 120), (35, 30)])
def test_chunk_shift_spaces_the_grid_whatever_the_length(shift, frames):
    arrays = {str(n): {"x": np.zeros(400), "y": np.zeros(40)} for n in range(6)}
    streams = {"x": {"sample_rate": 100}, "y": {"hop": 10}}
    found = {name: [] for name in arrays}
    for ids, batch in factory(arrays, streams, chunk_length="50-90", chunk_shift=shift).build_iter(
        0
    ):
        found[ids[0]].append((int(batch["chunk_starts"]), batch["x"].shape[1]))
    for chunks in found.values():
        width = chunks[0][1]
        assert sorted(chunks) == [(start, width) for start in range(0, 401 - width, frames)]


def test_chunk_shift_serves_a_plain_dataset_and_is_checked_against_the_data():
    plain = ChunkIterFactory(
        [{"x": np.arange(20)}], 1, chunk_length=4, chunk_shift=7, num_workers=0
    )
    assert [int(batch["x"][0, 0]) for _, batch in plain.build_iter(0)] == [0, 7, 14]
    arrays = {"a": {"x": np.zeros(20)}}
    with pytest.raises(ConfigError, match=r"chunk_shift is 1\.0s, but the data has no sample rate"):
        factory(arrays, chunk_length=4, chunk_shift="1s")
    whole = {"short": "pad", "tail": "overlap", "drop_last": False}
    with pytest.raises(ConfigError, match="chunk_shift: at most"):
        stitch(factory(arrays, chunk_length=4, chunk_shift=5, **whole), lambda batch: batch["x"])


def test_threads_that_share_a_factory_get_the_batches_of_one_that_does_not():
    arrays = {
        str(n): {"x": np.zeros(x, np.int8)} for n, x in enumerate(uniform_lengths(300, 9, 99))
    }
    chosen = {"batch_size": 4, "chunk_length": "8-20", "shuffle": True, "steps_per_epoch": 500}
    shared, alone, found = factory(arrays, **chosen), factory(arrays, **chosen), {}

    def first(made, epoch):
        with made.build_iter(epoch) as batches:
            return next(batches)[0]

    def work(thread):
        found[thread] = first(shared, 30 - thread % 3)

    threads = [threading.Thread(target=work, args=[n]) for n in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {n: first(alone, 30 - n % 3) for n in range(6)}


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(("chunk_length", "warnings"), [("8-20", 1), (8, 0)])
def test_a_version_1_state_resumes_with_one_warning_where_its_order_was_corrected(
    caplog, plain, chunk_length, warnings
):
    arrays = {str(n): {"x": np.zeros(99)} for n in range(9)}
    data = arrays if plain else Corpus.from_arrays(arrays)
    made = ChunkIterFactory(data, 4, chunk_length=chunk_length, shuffle=True, num_workers=0)
    with made.build_iter(2) as batches:
        next(batches)
        state, second = batches.state_dict(), next(batches)[0]
    made.resume(state).close()
    assert not caplog.records
    old = {key: value for key, value in state.items() if key != "start"} | {"version": 1}
    assert [next(made.resume(old))[0] for _ in range(2)] == [second] * 2
    assert caplog.text.count("the order has been corrected") == len(caplog.records) == warnings


@pytest.mark.parametrize(
    ("given", "warns"),
    [
        ({}, True),
        ({"chunk_length": [8, 20]}, True),
        ({"balance_by": "label", "shuffle": False}, True),
        ({"shuffle": False}, False),
        ({"drop_last": False, "chunk_length": "8-19"}, False),
        ({"chunk_length": "8,8", "balance_by": "label"}, True),
    ],
)
def test_the_settings_tell_whether_a_version_1_state_warns(caplog, given, warns):
    arrays = {str(n): {"x": np.zeros(12 + 9 * n), "label": "ab"[n % 2]} for n in range(9)}
    settings = {"chunk_length": "8-20", "shuffle": True, "num_workers": 0} | given
    made = ChunkIterFactory(Corpus.from_arrays(arrays), 4, **settings)
    with made.build_iter(2) as batches:
        state = batches.state_dict()
    del state["start"]
    made.resume(state | {"version": 1}).close()
    assert ("the order has been corrected" in caplog.text) == warns


@pytest.mark.parametrize("keys", [None, ["b", "c"]])
def test_frames_outside_the_regions_count_as_skipped(tmp_path, keys):
    arrays = {name: {"x": np.zeros(105), "y": np.zeros(10)} for name in "abc"}
    arrays["b"]["x"][45] = np.nan
    (tmp_path / "regions.csv").write_text("id,start,end\nb,0,105\nc,10,20\nc,50,95\n")
    parts = {"regions": tmp_path / "regions.csv", "skip": "nan"}
    corpus = Corpus.from_arrays(arrays, {"y": {"hop": 10}}, **parts)
    report = ChunkIterFactory(corpus, 1, keys and [keys], chunk_length=20).report(0)
    recordings = len(keys or arrays)
    assert (report.frames, report.unaligned_by_stream) == (105 * recordings, {"y": 5 * recordings})
    # Of b, 0-40 and 50-100 are left. Of c, 50-90 is left, and 10-20, which is too short.
    assert (report.frames_used, report.short_frames) == (130, 10)
    assert report.skipped_frames == 100 * recordings - 140
    assert f"{report.skipped_frames} frames outside the regions" in str(report)
