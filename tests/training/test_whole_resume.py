"""Whole sequences on several ranks, and resumes that change the ranks or the limit."""

import json
import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import ChunkIterFactory, ConfigError, Corpus, DataError

LENGTHS = np.random.RandomState(0).randint(1, 25, 120).tolist()
FRAMES = {f"u{n}": 100 * n + np.arange(1, frames + 1) for n, frames in enumerate(LENGTHS)}
CORPUS = Corpus.from_arrays(
    {name: {"x": x, "kind": int(n % 5 == 0)} for n, (name, x) in enumerate(FRAMES.items())}
)


def factories(world, limit, **given):
    given = {"chunk_length": "whole", "shuffle": True, "num_workers": 0} | given
    return [
        ChunkIterFactory(CORPUS, batch_frames=limit, rank=rank, world_size=world, **given)
        for rank in range(world)
    ]


def take(iterators, limit, steps=None):
    """Returns the ids that all ranks get in so many steps, and checks each batch's frames."""
    names = []
    for step in islice(zip(*iterators, strict=True), steps):
        for ids, batch in step:
            rows = [FRAMES[name] for name in ids]
            x = batch["x"].numpy()
            assert x.size <= limit
            assert batch["x_lengths"].tolist() == [len(row) for row in rows]
            if x.ndim == 2:
                rows = [[np.pad(row, (0, x.shape[1] - len(row))) for row in rows]]
            assert np.array_equal(x, np.concatenate(rows))
            names += ids
    return names


def saved(sources):
    [state] = {json.dumps(source.state_dict()) for source in sources}
    return json.loads(state)


SHARINGS = st.tuples(st.sampled_from([1, 2, 3, 5]), st.sampled_from([24, 50, 90]))


@settings(max_examples=25)
@given(
    sharings=st.lists(SHARINGS, min_size=3, max_size=3),
    shares=st.lists(st.floats(0, 1), min_size=2, max_size=2),
    fit=st.sampled_from(["pad", "concat"]),
    shuffle=st.booleans(),
    group_by=st.sampled_from([None, "kind"]),
    num_cache_chunks=st.sampled_from([None, 30]),
)
def test_a_pass_gives_each_sequence_once_whatever_resumes_it(sharings, shares, **chosen):
    names = []
    state = None
    for (world, limit), share in zip(sharings, [*shares, 1], strict=True):
        of_ranks = factories(world, limit, **chosen)
        iterators = [x.resume(state) if state else x.build_iter(3) for x in of_ranks]
        steps = int(share * len(iterators[0]))
        names += take(iterators, limit, steps)
        state = saved(iterators)
    assert all(next(batches, None) is None for batches in iterators)
    assert len(set(names)) == len(names)
    assert len(FRAMES) - len(names) <= (world - 1) * (2 if chosen["group_by"] else 1)
    fresh = factories(world, limit, **chosen)[0]
    for epoch in (3, 4):
        assert take([of_ranks[0].build_iter(epoch)], limit) == take(
            [fresh.build_iter(epoch)], limit
        )


def test_a_resume_with_the_same_settings_gives_the_same_batches_after_a_change_too():
    [first] = factories(1, 50)
    batches = first.build_iter(0)
    take([batches], 50, 7)
    rest = factories(2, 40)[1].resume(saved([batches]))
    take([rest], 40, 4)
    again = factories(2, 40)[1].resume(saved([rest]))
    assert again.step == 11
    assert [ids for ids, _ in again] == [ids for ids, _ in rest]


def test_a_higher_limit_brings_in_what_was_too_long_and_drop_last_false_loses_nothing():
    iterators = [factory.build_iter(0) for factory in factories(2, 15, drop_last=False)]
    names = take(iterators, 15, 9)
    state = saved(iterators)
    names += take([x.resume(state) for x in factories(7, 60, drop_last=False, batch_size=4)], 60)
    assert sorted(names) == sorted(FRAMES)


def test_under_weights_a_resume_gives_each_sequence_as_often_as_it_was_due():
    chosen = {"balance_by": "kind", "weights": {1: 2}, "drop_last": False}
    expected = take([factories(1, 50, **chosen)[0].build_iter(1)], 50)
    iterators = [factory.build_iter(1) for factory in factories(3, 70, **chosen)]
    names = take(iterators, 70, 8)
    state = saved(iterators)
    names += take([factory.resume(state) for factory in factories(2, 50, **chosen)], 50)
    assert Counter(names) == Counter(expected)


def passes_in(names):
    """Checks that the names are whole passes and then a part of one, and counts the former."""
    whole_passes = len(names) // len(FRAMES)
    for first in range(0, len(names), len(FRAMES)):
        one_pass = names[first : first + len(FRAMES)]
        assert len(set(one_pass)) == len(one_pass)
    return whole_passes


@pytest.mark.parametrize("steps_per_epoch", [3, 11, 50])
def test_epochs_of_a_fixed_length_go_on_through_the_passes(steps_per_epoch):
    names = []
    state = None
    for world, limit, steps in [(1, 50, 13), (3, 60, 4), (2, 90, 12), (4, 70, 1), (1, 99, 60)]:
        of_ranks = factories(world, limit, steps_per_epoch=steps_per_epoch, drop_last=False)
        iterators = [x.resume(state) if state else x.build_iter(0) for x in of_ranks]
        for _ in range(steps):
            if iterators[0].step == steps_per_epoch:
                iterators = [factory.build_iter(iterators[0].epoch + 1) for factory in of_ranks]
            names += take(iterators, limit, 1)
        state = saved(iterators)
    assert passes_in(names) >= 3


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("worlds", [(1, 4, 2), (4, 1, 3)])
def test_a_loader_ends_its_epoch_with_the_pass_and_goes_on(worlds, shuffle):
    names = []
    state = None
    for world, steps in zip(worlds, [3, 3, None], strict=True):
        loaders = [x.loader() for x in factories(world, 50, drop_last=False, shuffle=shuffle)]
        length = len(loaders[0])
        for loader in loaders if state else []:
            loader.load_state_dict(state)
            loader.set_epoch(0)
        loaders = pickle.loads(pickle.dumps(loaders))
        names += take(loaders, 50, steps)
        state = saved(loaders)
        assert len(loaders[0]) == length
    assert sorted(names) == sorted(FRAMES)
    for _ in range(2):
        assert len(list(zip(*map(pickle.loads, map(pickle.dumps, loaders)), strict=True))) == length
        names += take(loaders, 50)
    assert passes_in(names) >= 2


@pytest.mark.parametrize(
    ("drop_last", "error", "message"),
    [(True, DataError, "Use fewer ranks"), (False, ConfigError, "Resume on fewer ranks")],
)
def test_a_resume_on_more_ranks_than_sequences_is_an_error(drop_last, error, message):
    chosen = {"chunk_length": "whole", "batch_frames": 50, "steps_per_epoch": 9}
    chosen |= {"drop_last": drop_last, "rank": 0}
    batches = ChunkIterFactory(CORPUS, world_size=1, **chosen).build_iter(0)
    take([batches], 50, 2)
    with pytest.raises(error, match=message):
        list(ChunkIterFactory(CORPUS, world_size=200, **chosen).resume(saved([batches])))


@pytest.mark.parametrize("fit", ["pad", "crop", "concat"])
def test_a_limit_between_two_frames_is_not_passed(fit):
    arrays = {f"u{n}": {"x": np.ones(n)} for n in (4, 8)}
    corpus = Corpus.from_arrays(arrays, {"x": {"sample_rate": 30}})
    chosen = {"fit": fit, "batch_frames": "0.25s", "max_length": "0.25s"}
    batches = ChunkIterFactory(corpus, chunk_length="whole", **chosen).build_iter(0)
    assert sorted(batch["x"].numel() for _, batch in batches) == [4, 7]


def test_the_report_speaks_of_rows_and_advises_only_what_they_allow():
    arrays = {f"u{n}": {"x": np.ones(n)} for n in (0, 1, 2, 3, 9)}
    chosen = {"chunk_length": "whole", "batch_frames": 8, "rank": 0, "world_size": 2}
    report = str(ChunkIterFactory(Corpus.from_arrays(arrays), **chosen).report(0))
    for part in ("2 rows from 5", "1 of 5 sequences as empty", "1 row that fills no batch"):
        assert part in report
    for word in ("chunk", "short", "max_length"):
        assert word not in report


def test_other_changes_are_refused_by_name():
    batches = factories(1, 50)[0].build_iter(0)
    take([batches], 50, 2)
    state = saved([batches])
    for key, value in {"seed": 1, "fit": "concat", "max_length": 9, "num_cache_chunks": 9}.items():
        with pytest.raises(ConfigError, match=f"{key} was"):
            factories(2, 50, **{key: value})[0].resume(state)
    with pytest.raises(ConfigError, match="batch_frames was '50' and is now None"):
        factories(1, None, batch_size=4)[0].resume(state)
    stretch = {"world_size": 1, "batch_size": 9, "batch_frames": "50", "steps": 1}
    damages = [{"step": 10**6}, {"earlier": 3}, {"earlier": [{}]}, {"start": [0, -3]}]
    for damage in [*damages, {"earlier": [stretch | {"steps": 5}]}]:
        with pytest.raises(ConfigError, match="state"):
            factories(2, 50)[0].resume(state | damage)


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"batch_frames": None}, "needs batch_frames"),
        ({"batch_frames": "0s"}, "batch_frames must be"),
        ({"batch_frames": "2s"}, "batch_frames is 2.0s, but the data has no sample rate"),
        ({"fit": "pack"}, "fit cannot be 'pack'"),
        ({"max_length": 51}, "max_length 51 does not fit batch_frames 50"),
        ({"crops": 1}, "remove crops"),
        ({"tail": "pad"}, "remove tail"),
        ({"short": "pad"}, "short: pad has nothing to do"),
        ({"chunk_shift": 2}, "remove chunk_shift,"),
        ({"chunk_shift_ratio": 1}, "remove chunk_shift_ratio"),
        ({"balance_by": "kind", "chunks_per_class": 2}, "remove chunks_per_class"),
        ({"chunk_length": 4, "batch_size": 2}, "remove batch_frames"),
        ({"chunk_length": 4, "batch_frames": None, "fit": "crop"}, "remove fit"),
        ({"chunk_length": 4, "batch_frames": None, "max_length": 3}, "remove max_length"),
        ({"chunk_length": 4, "batch_frames": None}, "batch_size must be"),
    ],
)
def test_settings_without_a_meaning_are_refused(chosen, message):
    with pytest.raises(ConfigError, match=message):
        ChunkIterFactory(CORPUS, **{"chunk_length": "whole", "batch_frames": 50} | chosen)


def test_data_that_cannot_make_a_batch_is_refused():
    corpus = Corpus.from_arrays({"a": {"x": np.ones(9)}, "b": {"x": np.ones(7)}})
    with pytest.raises(ConfigError, match=r"no sequence fits batch_frames 6.*'b', has 7 frames"):
        ChunkIterFactory(corpus, chunk_length="whole", batch_frames=6)
    with_text = Corpus.from_arrays({"a": {"x": np.ones(9), "t": "hi"}}, {"t": {"type": "text"}})
    with pytest.raises(ConfigError, match=r"has 9 frames\. Raise it\.$"):
        ChunkIterFactory(with_text, chunk_length="whole", batch_frames=6)
    with pytest.raises(DataError, match="no batch: with batch_frames 9 and world_size 3"):
        ChunkIterFactory(
            corpus, chunk_length="whole", batch_frames=9, rank=0, world_size=3
        ).build_iter(0)
    with pytest.raises(ConfigError, match="whole needs the lengths"):
        ChunkIterFactory([{"x": np.ones(9)}], chunk_length="whole", batch_frames=9)


def test_a_max_length_that_has_lost_its_unit_is_named_in_a_warning(caplog):
    corpus = Corpus.from_arrays({"a": {"x": np.ones(900)}}, {"x": {"sample_rate": 16000}})
    for max_length in (20, 800, "1ms"):
        ChunkIterFactory(corpus, 1, chunk_length="whole", max_length=max_length)
    [record] = caplog.records
    assert "max_length 20 counts frames" in record.getMessage()


def test_sequences_that_no_batch_can_hold_are_named_in_a_warning(caplog):
    factories(1, 20)[0].build_iter(0)
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert f"{sum(n > 20 for n in LENGTHS)} of 120 sequences as longer than" in record.getMessage()
