"""Resampling in the core, against soxr on the whole recording."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr

import seqchunk
from seqchunk.core import decodes, fill
from seqchunk.core.extents import DONE, OUT_OF_BOUNDS
from seqchunk.core.filters import filter_between
from seqchunk.corpus import sequences_of
from seqchunk.sources import resample
from seqchunk.sources.resample import Resampled

pytestmark = pytest.mark.skipif(not fill.compiled, reason="the compiled core was not built")
RATES = [8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 88200, 96000]
# Between them, these have every kind of pass, and every way in which soxr starts.
PAIRS = [
    (44100, 16000),
    (48000, 16000),
    (96000, 16000),
    (8000, 16000),
    (16000, 24000),
    (44100, 48000),
    (48000, 44100),
    (11025, 48000),
    (16000, 14400),
    (500, 16000),
]


def source_of(path, samples, rate, new_rate, subtype="FLOAT", **keys):
    soundfile.write(path, samples, rate, subtype)
    corpus = seqchunk.Corpus({"x": {"path": path.parent, "sample_rate": new_rate, **keys}})
    return sequences_of(corpus).streams["x"].source


def noise(*shape):
    return np.random.default_rng(0).choice(np.float32([-1, 1]), shape)


def plan(source, start, count):
    (table,) = source.decodes(np.array([0]), np.array([start]), np.array([count]))
    return table


def planned(source, start, count):
    """A span as the core's threads would give it."""
    out = np.full((count, *source.layout(0).shape), 7, np.float32)
    table = plan(source, start, count)
    fill.Executable(table).execute(0, 1, out)
    assert table.status.tolist() == [DONE]
    assert table.columns[decodes.FILTER].tolist() == [0]
    return out


def whole(source):
    return planned(source, 0, int(source.lengths[0]))


def assert_spans_have_the_bits_of_the_whole(source, tile):
    expected = whole(source)
    length = len(expected)
    edges = [0, 1, tile // 2, tile - 1, tile, tile + 1, length - 1, length]
    edges += np.random.default_rng(1).integers(length, size=3).tolist()
    for start in edges:
        for stop in (edge for edge in edges[::2] if edge > start):
            bits = expected[start:stop].tobytes()
            assert planned(source, start, stop - start).tobytes() == bits
            assert source.frames(0, start, stop - start).tobytes() == bits


def assert_like_soxr(path, rate, new_rate):
    frames = np.arange(filter_between(rate, new_rate).old.tile * 5 // 2)
    # Tones up to the lower rate's limit, on the slope there, and beyond it.
    cycles = np.array([0, 0.01, 0.3, 0.45, 0.48, 0.499, 0.51]) * min(new_rate / rate, 1)
    tones = np.cos(2 * np.pi * np.outer(frames, cycles))
    samples = np.column_stack([noise(len(frames), 3), tones]).astype(np.float32)
    resampled = whole(source_of(path, samples, rate, new_rate))
    expected = soxr.resample(samples, rate, new_rate)
    np.testing.assert_allclose(resampled, expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize(("rate", "new_rate"), PAIRS)
def test_full_scale_noise_and_tones_are_soxrs_from_end_to_end(tmp_path, rate, new_rate):
    assert_like_soxr(tmp_path / "a.wav", rate, new_rate)


@pytest.mark.slow
@pytest.mark.parametrize("new_rate", [16000, 22050, 24000, 44100, 48000])
def test_all_usual_rates_are_soxrs(tmp_path, new_rate):
    for rate in set(RATES) - {new_rate}:
        (tmp_path / str(rate)).mkdir()
        assert_like_soxr(tmp_path / str(rate) / "a.wav", rate, new_rate)


@pytest.mark.parametrize("frames", [2, 7, 300, 5292, 5293])
@pytest.mark.parametrize(("rate", "new_rate"), [(44100, 16000), (44100, 48000)])
def test_recordings_within_a_tile(tmp_path, rate, new_rate, frames):
    resampled = whole(source_of(tmp_path / "a.wav", noise(frames), rate, new_rate))
    expected = soxr.resample(noise(frames), rate, new_rate)
    np.testing.assert_allclose(resampled, expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize(
    ("name", "subtype", "channels", "keys"),
    [
        ("a.wav", "PCM_16", 1, {}),
        ("a.wav", "PCM_24", 2, {}),
        ("a.wav", "ULAW", 2, {"channel": 1}),
        ("a.wav", "DOUBLE", 3, {"channel": [2, 0]}),
        ("a.aiff", "PCM_16", 3, {"channel": "mean"}),
        ("a.flac", "PCM_16", 2, {"channel": "mean"}),
        ("a.ogg", "VORBIS", 2, {}),
    ],
)
def test_a_frame_has_the_same_bits_by_every_span_and_path(tmp_path, name, subtype, channels, keys):
    samples = 0.5 * noise(14000, channels)
    source = source_of(tmp_path / name, samples, 44100, 16000, subtype, **keys)
    assert_spans_have_the_bits_of_the_whole(source, filter_between(44100, 16000).new.tile)
    decoded, _ = soundfile.read(tmp_path / name, dtype="float32")
    channel = keys.get("channel", ...)
    chosen = decoded.mean(axis=1) if channel == "mean" else decoded[:, channel]
    expected = soxr.resample(chosen, 44100, 16000)
    np.testing.assert_allclose(whole(source), expected, rtol=0, atol=5e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_number_spoils_the_tiles_that_need_it_in_its_channel(tmp_path, bad):
    filter = filter_between(48000, 16000)
    samples = noise(5 * filter.old.tile, 2)
    samples[filter.old.tile + filter.old.margin, 0] = bad
    samples[4 * filter.old.tile - filter.old.margin, 1] = bad
    source = source_of(tmp_path / "a.wav", samples, 48000, 16000)
    assert_spans_have_the_bits_of_the_whole(source, filter.new.tile)
    is_finite = np.isfinite(whole(source)).reshape(5, filter.new.tile, 2)
    assert np.argwhere(~is_finite.all(axis=1)).tolist() == [[1, 0], [3, 1], [4, 1]]


def test_what_skip_found_in_other_tiles_is_not_reused(tmp_path, monkeypatch):
    source = source_of(tmp_path / "a.wav", noise(100), 48000, 16000)
    monkeypatch.setattr(source.inner, "identity", lambda item: 1)  # A fresh file has none.
    in_the_core = source.identity(0)
    monkeypatch.setattr(fill, "compiled", None)
    assert in_the_core != source.identity(0)


def test_long_spans_are_read_in_parts(tmp_path, monkeypatch):
    source = source_of(tmp_path / "a.wav", noise(60000, 2), 48000, 16000)
    expected = whole(source)[5:19005].tobytes()
    monkeypatch.setattr(resample, "_MOST_OLD_BYTES", 160000)
    table, out = plan(source, 5, 19000), np.empty((19000, 2), np.float32)
    assert len(table) > 3 and table.columns[decodes.COUNT].max() <= 20000
    assert not fill.Executable(table).execute(0, len(table), out)
    assert out.tobytes() == source.frames(0, 5, 19000).tobytes() == expected


@pytest.mark.parametrize(("rate", "new_rate"), [(56000, 16000), (30000, 14000)])
def test_a_loud_start_at_the_filters_slope_is_soxrs(tmp_path, rate, new_rate):
    angles = 2 * np.pi * 0.475 * new_rate / rate * np.arange(500)
    samples = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    resampled = whole(source_of(tmp_path / "a.wav", samples, rate, new_rate))
    expected = soxr.resample(samples, rate, new_rate)
    np.testing.assert_allclose(resampled, expected, rtol=0, atol=5e-6)


def test_a_state_is_refused_if_a_nan_now_spoils_other_spans(tmp_path, monkeypatch):
    samples = noise(48000)
    samples[20000] = np.nan
    soundfile.write(tmp_path / "a.wav", samples, 48000, "FLOAT")

    def factory():
        corpus = seqchunk.Corpus({"x": {"path": tmp_path, "sample_rate": 16000}}, skip="nan")
        return seqchunk.ChunkIterFactory(corpus, 1, chunk_length=1000)

    with monkeypatch.context() as without_a_core:
        without_a_core.setattr(fill, "compiled", None)
        state = factory().build_iter(0).state_dict()
    with pytest.raises(seqchunk.ConfigError, match="skipped spans"):
        factory().resume(state)


def test_spans_of_mixed_rates_are_planned_together(tmp_path):
    for number, rate in enumerate([48000, 16000, 16001, 8000]):
        source = source_of(tmp_path / f"{number}.wav", noise(9000), rate, 16000)
    items = np.array([3, 0, 2, 1, 0])
    starts = np.array([5000, 100, 0, 7, 2000])
    planned_spans = []
    for table in source.decodes(items, starts, np.full(5, 500)):
        for row, span in enumerate(table.spans.tolist()):
            out = np.empty(500, np.float32)
            assert not fill.Executable(table).execute(row, row + 1, out)
            assert np.array_equal(out, source.frames(items[span], starts[span], 500))
            planned_spans.append(span)
    assert sorted(planned_spans) == [0, 1, 3, 4]


def test_what_is_resampled_twice_is_not_planned(tmp_path):
    source = Resampled(source_of(tmp_path / "a.wav", noise(9000), 48000, 16000), 24000)
    assert not any(map(len, source.decodes(np.array([0]), np.array([0]), np.array([4500]))))
    expected = soxr.resample(soxr.resample(noise(9000), 48000, 16000), 16000, 24000)
    np.testing.assert_allclose(source.frames(0, 0, 4500), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("rate", "new_rate"), [(44100, 16001), (11, 10), (16000, 100), (441, 40)])
def test_large_primes_and_steep_ratios_are_left_to_soxr(rate, new_rate):
    assert filter_between(rate, new_rate) is None


def test_portable_instructions_give_the_same_bits(tmp_path):
    for rate in (44100, 48000, 14400, 8000):
        source = source_of(tmp_path / f"{rate}.wav", noise(9000, 2), rate, 16000)
    script = (
        "import sys, seqchunk\n"
        "for _, fields in seqchunk.Corpus({'x': {'path': sys.argv[1], 'sample_rate': 16000}}):\n"
        "    sys.stdout.buffer.write(fields['x'].tobytes())"
    )
    portable = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], env=os.environ | {"SEQCHUNK_PORTABLE": "1"}
    )
    wholes = [source.frames(item, 0, length) for item, length in enumerate(source.lengths)]
    assert portable == np.concatenate(wholes).tobytes()


def test_rows_with_wrong_numbers_stay_within_bounds(tmp_path):
    source = source_of(tmp_path / "a.wav", noise(9000, 2), 44100, 16000)
    out = np.empty((1000, 2), np.float32)
    refused = {
        decodes.FILTER: [-2, 1],
        decodes.NEW_START: [-1, 2**62],
        decodes.NEW_COUNT: [-1, 1001, 2**62],
        decodes.PLACE: [-4, 1, 4],
    }
    for column, values in refused.items():
        for value in values:
            table = plan(source, 2000, 1000)
            table.columns[column] = value
            fill.Executable(table).execute(0, 1, out)
            assert table.status.tolist() == [OUT_OF_BOUNDS]
    for far_from_the_old_frames in (0, 2**41):
        table = plan(source, 2000, 1000)
        table.columns[decodes.NEW_START] = far_from_the_old_frames
        table.columns[decodes.START] = 8999
        table.columns[decodes.COUNT] = 1
        assert not fill.Executable(table).execute(0, 1, out)
        assert not out.any()


def test_a_filter_that_contradicts_itself_is_refused(tmp_path):
    table = plan(source_of(tmp_path / "a.wav", noise(9000), 44100, 16000), 0, 1000)
    (filter,) = table.filters
    sides = [
        filter.old._replace(window=filter.old.window + 8),
        filter.old._replace(window=8 * 11, roots=np.zeros((2, 9, 11), np.float32), margin=0),
        filter.old._replace(margin=-1),
        filter.old._replace(margin=filter.old.window // 2),
        filter.old._replace(irregular=1),
    ]
    wrong = [filter._replace(old=side) for side in sides]
    for spoiled in [*wrong, filter._replace(gains=filter.gains[1:])]:
        with pytest.raises(ValueError, match="a filter contradicts itself"):
            fill.Executable(replace(table, filters=[spoiled]))
