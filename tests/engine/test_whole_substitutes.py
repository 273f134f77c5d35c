"""`on_error: replace` with whole rows."""

import os

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, Corpus, DataError
from tests.helpers import frozen, write_audio

LENGTHS = [100 + 20 * n for n in range(24)]
WHOLE = {"chunk_length": "whole", "shuffle": True, "emit_starts": True, "on_error": "replace"}


def corpus_without(folder, lengths, lost, suffix="wav"):
    """Returns a corpus whose `lost` files vanish once it is open. Odd and even ids are classes."""
    table, audio = write_audio(folder, lengths, suffix)
    (folder / "parity").write_text("".join(f"u{n} c{n % 2}\n" for n in range(len(lengths))))
    corpus = Corpus({"x": table, "parity": {"path": folder / "parity", "type": "label"}})
    for number in lost:
        os.remove(folder / f"u{number}.{suffix}")
    return corpus, audio


def epochs_of_ranks(corpus, world_size, **settings):
    settings = WHOLE | settings | {"world_size": world_size}
    return [
        list(ChunkIterFactory(corpus, rank=rank, **settings).build_iter(1))
        for rank in range(world_size)
    ]


def check_rows(epoch, audio, fit, max_length=10**9):
    for ids, batch in epoch:
        lengths = batch["x_lengths"].tolist()
        frames = batch["x"].split(lengths) if fit == "concat" else batch["x"]
        for name, row, start, length in zip(
            ids, frames, batch["chunk_starts"], lengths, strict=True
        ):
            assert length == (len(row) if fit == "crop" else min(len(audio[name]), max_length))
            assert np.array_equal(row[:length], audio[name][start:][:length])


@pytest.mark.parametrize("fit", ["pad", "crop", "concat"])
@pytest.mark.parametrize("more", [{}, {"group_by": "parity"}, {"max_length": 400}])
def test_substitutes_are_whole_and_keep_the_limit_and_the_shapes(tmp_path, fit, more):
    corpus, audio = corpus_without(tmp_path, LENGTHS, [0, 1, 11, 22, 23], "flac")
    settings = {"fit": fit, "batch_frames": 900, **more}
    first, second = epochs_of_ranks(corpus, 2, **settings)
    check_rows(first + second, audio, fit, more.get("max_length", 10**9))
    for (_, batch), (_, other) in zip(first, second, strict=True):
        assert max(batch["x"].numel(), other["x"].numel()) <= 900
        assert fit == "concat" or batch["x"].shape == other["x"].shape
        assert "group_by" not in more or len(batch["parity"].unique()) == 1
    slow = epochs_of_ranks(corpus, 2, **settings, num_workers=0, memory=0)
    assert frozen(slow[0]) == frozen(first)


@pytest.mark.parametrize("fit", ["pad", "crop"])
@pytest.mark.parametrize("lost", [[0, 1], [0, 1, 2, 3], [22, 23], [20, 21, 22, 23]])
def test_ranks_agree_where_a_whole_step_is_unreadable(tmp_path, fit, lost):
    corpus, audio = corpus_without(tmp_path, LENGTHS, lost)
    first, second = epochs_of_ranks(corpus, 2, fit=fit, batch_size=1)
    check_rows(first + second, audio, fit)
    assert [x["x"].shape for _, x in first] == [x["x"].shape for _, x in second]


def test_a_wider_substitute_leaves_out_rows_that_would_pass_the_limit(tmp_path):
    corpus, audio = corpus_without(tmp_path, [100, 100, 100, *[290] * 5], [0, 1, 2])
    [epoch] = epochs_of_ranks(corpus, 1, batch_frames=300)
    check_rows(epoch, audio, "pad")
    assert [tuple(batch["x"].shape) for _, batch in epoch] == [(1, 290)] * 6


def test_under_concat_a_row_that_nothing_can_replace_is_left_out(tmp_path):
    corpus, _ = corpus_without(tmp_path, [10, 100, 100, 100, 100], [0])
    settings = WHOLE | {"fit": "concat", "batch_frames": 210, "shuffle": False}
    batches = ChunkIterFactory(corpus, **settings).build_iter(1)
    assert [ids for ids, _ in batches] == [["u1", "u2"], ["u3", "u4"]]
    assert batches.replaced == {"u0": 1}


def test_a_substitute_is_of_the_same_class_and_of_a_near_length(tmp_path):
    corpus, _ = corpus_without(tmp_path, LENGTHS, [])
    settings = {"fit": "concat", "batch_size": 4, "balance_by": "parity"}
    [planned] = epochs_of_ranks(corpus, 1, **settings)
    os.remove(tmp_path / "u11.wav")
    [epoch] = epochs_of_ranks(corpus, 1, **settings)
    pairs = zip(np.ravel([x for x, _ in planned]), np.ravel([x for x, _ in epoch]), strict=True)
    [(old, new)] = [pair for pair in pairs if pair[0] != pair[1]]
    assert old == "u11"
    assert new in ("u3", "u5", "u7", "u9", "u13", "u15", "u17")


def test_a_row_whose_noise_is_unreadable_stays(tmp_path):
    speech, audio = write_audio(tmp_path / "speech", LENGTHS)
    noise, _ = write_audio(tmp_path / "noise", [50] * 6)
    corpus = Corpus({"x": speech, "noise": {"path": noise, "role": "random"}})
    os.remove(tmp_path / "noise" / "u2.wav")
    [epoch] = epochs_of_ranks(corpus, 1, batch_frames=900)
    check_rows(epoch, audio, "pad")
    assert sorted(name for ids, _ in epoch for name in ids) == sorted(audio)


def test_the_only_sequence_of_a_group_has_no_substitute(tmp_path):
    corpus, _ = corpus_without(tmp_path, [100, 120, 140], [1])
    with pytest.raises(DataError, match=r"no readable sequence was found.*u1\.wav"):
        epochs_of_ranks(corpus, 1, batch_frames=900, group_by="parity")


@pytest.mark.parametrize("listed", [119, 121, 12_000])
def test_a_wrongly_listed_length_is_never_delivered_or_left_out_in_silence(
    tmp_path, caplog, listed
):
    table, audio = write_audio(tmp_path, LENGTHS)
    lengths = {name: len(frames) for name, frames in audio.items()} | {"u1": listed}
    (tmp_path / "lengths").write_text("".join(f"{name} {x}\n" for name, x in lengths.items()))
    corpus = Corpus({"x": {"path": table, "lengths": tmp_path / "lengths"}})
    message = f"it has 120 frames, but the lengths table says {listed}"
    with pytest.raises(DataError, match=message):
        epochs_of_ranks(corpus, 1, batch_frames=900, on_error="raise")
    [epoch] = epochs_of_ranks(corpus, 1, batch_frames=900)
    check_rows(epoch, audio, "pad")
    assert message in caplog.text
