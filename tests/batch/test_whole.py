"""Whole rows under each fit: their frames, random streams, margins and `augment`."""

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, ConfigError, Corpus
from seqchunk.engine import outputs
from tests.helpers import frozen, write_audio

LENGTHS = [3, 1500, 40, 1, 700, 41, 2100, 9, 1024, 333, 64, 1800]
WHOLE = {"chunk_length": "whole", "shuffle": True, "emit_starts": True}
FITS = ["pad", "crop", "concat"]
AUGMENT = [
    {"reverb": "rir", "to": "x", "into": "wet", "chance": 0.8},
    {"add": "noise", "to": "wet", "into": "noisy", "snr": 6},
]


def rows_of(batches, end_to_end=(), pad_values=None):
    """Returns each id's real frames in each stream, and checks the padding."""
    rows = {}
    for ids, batch in batches:
        for row, name in enumerate(ids):
            rows[name] = {"start": int(batch["chunk_starts"][row])}
        for key in [key for key in batch if f"{key}_lengths" in batch]:
            lengths = batch[f"{key}_lengths"].tolist()
            if key in end_to_end:
                frames = batch[key].split(lengths)
            else:
                frames = batch[key]
            for name, padded, length in zip(ids, frames, lengths, strict=True):
                padded = padded.numpy()
                rows[name][key] = padded[:length].copy()
                value = (pad_values or {}).get(key, 0)
                assert (padded[length:] == (padded[length - 1] if value == "edge" else value)).all()
    return rows


def noisy_corpus(pad_value=0):
    rng = np.random.default_rng(0)
    arrays = {}
    for n, length in enumerate(LENGTHS):
        sizes = {"x": length, "noise": 30 + 200 * n, "rir": 5 + n}
        arrays[f"u{n}"] = {key: rng.normal(size=size).astype("f4") for key, size in sizes.items()}
    keys = {
        "x": {"pad_value": pad_value},
        "noise": {"role": "random", "pad_value": -7},
        "rir": {"role": "random", "length": "whole"},
    }
    return Corpus.from_arrays(arrays, keys), arrays


@pytest.mark.parametrize("fit", FITS)
def test_each_stream_has_its_own_frames_and_lengths(fit):
    arrays = {}
    for n, length in enumerate(LENGTHS):
        x = n * 10_000 + np.arange(4 * length)
        slow = np.stack([x[::4], -x[::4]], 1)
        arrays[f"u{n}"] = {"x": x, "slow": slow, "all": x[: n + 1], "piece": x[:3], "n": n}
    keys = {
        "slow": {"hop": 4, "pad_value": -1},
        "all": {"role": "whole"},
        "piece": {"role": "crop", "length": 5},
    }
    corpus = Corpus.from_arrays(arrays, keys)
    settings = {"fit": fit, "batch_frames": 9000, "max_length": 6000, "short": "repeat"}
    epoch = list(ChunkIterFactory(corpus, **WHOLE, **settings).build_iter(1))
    rows = rows_of(epoch, ["x", "slow"] if fit == "concat" else [], {"slow": -1})
    assert rows.keys() == arrays.keys()
    for name, row in rows.items():
        given = arrays[name]
        frames = given["x"][row["start"] :][: len(row["x"])]
        assert fit == "crop" or len(frames) == min(len(given["x"]), 6000)
        assert np.array_equal(row["x"], frames)
        assert np.array_equal(row["slow"], np.stack([frames[::4], -frames[::4]], 1))
        assert np.array_equal(row["all"], given["all"])
        assert np.array_equal(row["piece"], np.resize(given["piece"], 5))
    for ids, batch in epoch:
        assert batch["n"].tolist() == [int(name[1:]) for name in ids]


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_files_lie_end_to_end_with_any_workers_and_memory(tmp_path, suffix):
    table, audio = write_audio(tmp_path, LENGTHS, suffix)
    corpus = Corpus({"x": table})
    settings = WHOLE | {"fit": "concat", "batch_frames": 3000}
    epoch = list(ChunkIterFactory(corpus, **settings).build_iter(1))
    for ids, batch in epoch:
        assert np.array_equal(batch["x"], np.concatenate([audio[name] for name in ids]))
    for speed in [{"num_workers": 0}, {"memory": 0}, {"memory": 9000}]:
        assert frozen(ChunkIterFactory(corpus, **settings, **speed).build_iter(1)) == frozen(epoch)


@pytest.mark.parametrize("pad_value", [0, 5, "edge"])
def test_an_augmented_row_is_the_same_in_any_batch(pad_value):
    corpus, arrays = noisy_corpus(pad_value)
    pad_values = {"noise": -7} | dict.fromkeys(["x", "wet", "noisy"], pad_value)

    def rows(**settings):
        batches = ChunkIterFactory(corpus, **WHOLE, **settings, augment=AUGMENT).build_iter(1)
        return rows_of(batches, pad_values if "fit" in settings else [], pad_values)

    alone = rows(batch_size=1)
    for name, row in alone.items():
        assert np.array_equal(row["x"], arrays[name]["x"])
        assert np.array_equal(row["noisy"], row["wet"] + row["noise"])
        energy = {key: np.square(row[key]).sum() for key in ["x", "wet", "noise"]}
        assert energy["wet"] == pytest.approx(energy["x"], rel=1e-4)
        assert 10 * np.log10(energy["wet"] / energy["noise"]) == pytest.approx(6, abs=1e-3)
    two_ranks = [rows(batch_size=3, rank=rank, world_size=2) for rank in (0, 1)]
    np.testing.assert_equal(two_ranks[0] | two_ranks[1], alone)
    np.testing.assert_equal(rows(batch_size=12), alone)
    np.testing.assert_equal(rows(batch_frames=4000, fit="concat"), alone)


@pytest.mark.parametrize("fit", FITS)
def test_a_random_stream_is_repeated_over_the_real_frames_only(fit):
    arrays = {f"u{n}": {"x": np.ones(n), "noise": np.arange(1, 4)} for n in (1, 2, 7, 11)}
    corpus = Corpus.from_arrays(arrays, {"noise": {"role": "random"}})
    batches = ChunkIterFactory(corpus, 2, **WHOLE, fit=fit).build_iter(1)
    for row in rows_of(batches, ["x", "noise"] if fit == "concat" else []).values():
        assert np.array_equal(
            row["noise"], (row["noise"][0] - 1 + np.arange(len(row["x"]))) % 3 + 1
        )


@pytest.mark.parametrize("fit", FITS)
def test_noise_of_a_fixed_length_cannot_be_added_to_whole_rows(fit):
    arrays = {f"u{n}": {"x": np.ones(n), "noise": np.ones(9)} for n in (5, 6)}
    corpus = Corpus.from_arrays(arrays, {"noise": {"role": "random", "length": 5}})
    with pytest.raises(ConfigError, match="'noise' has a length of its own"):
        ChunkIterFactory(
            corpus, 2, **WHOLE, fit=fit, augment=[{"add": "noise", "to": "x", "snr": 0}]
        )


def test_noise_cannot_be_added_to_whole_rows_with_a_margin():
    arrays = {"a": {"x": np.ones(5), "noise": np.ones(9)}}
    corpus = Corpus.from_arrays(arrays, {"x": {"margin": [1, 1]}, "noise": {"role": "random"}})
    with pytest.raises(ConfigError, match="A random stream can have no margin"):
        ChunkIterFactory(corpus, 1, **WHOLE, augment=[{"add": "noise", "to": "x", "snr": 0}])


def test_the_margin_of_a_region_follows_its_last_frame(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(1, 21))
    (tmp_path / "spans.csv").write_text("id,start,end\na,1,3\na,8,13\na,16,19\n")
    data = {"x": {"path": str(tmp_path / "{id}.npy"), "margin": [2, 2], "sample_rate": 1}}
    corpus = Corpus(data, regions={"path": str(tmp_path / "spans.csv"), "context": True})
    [(_, batch)] = ChunkIterFactory(corpus, 3, **WHOLE).build_iter(1)
    order = batch["chunk_starts"].argsort()
    assert batch["x"][order].tolist() == [
        [0, 1, 2, 3, 4, 5, 0, 0, 0],
        [7, 8, 9, 10, 11, 12, 13, 14, 15],
        [15, 16, 17, 18, 19, 20, 0, 0, 0],
    ]
    assert batch["x_lengths"][order].tolist() == [6, 9, 6]
    assert (batch["x_mask"] == (batch["x"] > 0)).all()
    with pytest.raises(ConfigError, match=r"data\.x\.margin does not go with fit: concat"):
        ChunkIterFactory(corpus, 3, **WHOLE, fit="concat")


@pytest.mark.parametrize("fit", ["pad", "concat"])
def test_batches_of_varying_size_reuse_memory_within_the_limit(monkeypatch, fit):
    sizes = []

    class Counted(outputs._Memory):
        def __init__(self, size):
            sizes.append(size)
            super().__init__(size)

    monkeypatch.setattr(outputs, "_Memory", Counted)
    lengths = [30_000, *np.random.default_rng(0).integers(100, 3000, 2000)]
    zeros = np.zeros(30_000, "f4")
    corpus = Corpus.from_arrays({f"u{n}": {"x": zeros[:x]} for n, x in enumerate(lengths)})
    factory = ChunkIterFactory(corpus, **WHOLE, fit=fit, batch_frames=32_000, num_workers=0)
    assert sum(1 for _ in factory.build_iter(1)) > 90
    assert len(sizes) < 40
    assert max(sizes, default=0) <= 1.25 * 32_000 * 4
