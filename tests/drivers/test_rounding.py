"""A length, shift or margin comes out close to what was asked for, or is refused."""

import re

import numpy as np
import pytest

from seqchunk import ChunkIterFactory, ConfigError, Corpus

RATE = 16000


def factory(video_rate, video_keys=None, **settings):
    arrays = {"audio": np.zeros(12 * RATE, np.int8), "video": np.zeros(int(12 * video_rate))}
    video = {"sample_rate": video_rate, **(video_keys or {})}
    corpus = Corpus.from_arrays({"u": arrays}, {"audio": {"sample_rate": RATE}, "video": video})
    return ChunkIterFactory(corpus, 1, emit_starts=True, **settings)


def width(factory):
    return next(factory.build_iter(1))[1]["audio"].shape[1]


@pytest.mark.parametrize("video_rate", [30000 / 1001, 25, 1])
@pytest.mark.parametrize("seconds", [1.1, 1.9, 2, 2.002, 4, 10])
def test_a_length_is_close_or_the_error_gives_lengths_that_hold(video_rate, seconds):
    try:
        lost = seconds - width(factory(video_rate, chunk_length=f"{seconds}s")) / RATE
    except ConfigError as error:
        assert video_rate != 25 and "'video'" in str(error)
        advised = re.findall(r"(\d+) frames \(([\d.]+s)\)", str(error).partition("Ask for")[2])
        assert len(advised) == 2
        for frames, time in advised:
            assert width(factory(video_rate, chunk_length=time)) == int(frames)
    else:
        assert lost <= max(0.02 * seconds, min(1 / video_rate, 0.2 * seconds))


@pytest.mark.parametrize(
    ("video_rate", "video_keys", "settings", "named"),
    [
        (30000 / 1001, {}, {"chunk_length": "1.8s-2s"}, "chunk_length"),
        (30000 / 1001, {}, {"chunk_shift": "1s"}, "chunk_shift"),
        (1, {}, {"chunk_shift": "0.25s"}, "chunk_shift"),
        (1, {"margin": ["0.4s", 0]}, {}, "video.margin"),
        (1, {"role": "crop", "length": "1.4s"}, {}, "video.length"),
        (1, {"role": "random", "length": "0.2s"}, {}, "video.length"),
    ],
)
def test_far_rounding_is_refused(video_rate, video_keys, settings, named):
    with pytest.raises(ConfigError, match=named):
        factory(video_rate, video_keys, **{"chunk_length": "2.002s", **settings})


def test_a_range_takes_the_lengths_that_lie_within_it():
    assert width(factory(30000 / 1001, chunk_length="1.4s-2s")) == 3 * 8008


@pytest.mark.parametrize(
    ("video_rate", "settings", "frames", "shift"),
    [
        (30, {"chunk_length": "1s", "chunk_shift_ratio": 0.25}, 16000, 3200),
        (50, {"chunk_length": "0.5s", "chunk_shift": 1}, 8000, 320),
        (RATE / 512, {"chunk_length": "0.5s", "chunk_shift": "0.1s"}, 7680, 1536),
        (25, {"chunk_length": "0.5s", "chunk_shift": "0.1s"}, 7680, 1280),
    ],
)
def test_ordinary_rounding_is_silent(video_rate, settings, frames, shift):
    batches = factory(video_rate, **settings).build_iter(1)
    next(batches)
    _, second = next(batches)
    assert second["audio"].shape[1] == frames
    assert second["chunk_starts"].item() == shift
