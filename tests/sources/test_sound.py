import os
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from seqchunk.sources.audio import sndfile
from seqchunk.sources.audio.sndfile import Sndfile
from seqchunk.sources.audio.sound import Sound
from seqchunk.storage.blob import Bytes, LocalFile
from tests.comparing import assert_chunks, factory, refusal, signal, table
from tests.sources.audio import (
    FFMPEG,
    ID3,
    Spans,
    cut,
    decoded,
    decoded_by_ffmpeg,
    listed,
    lively,
    made_by,
    patch,
    whole,
)

SOX_PIPE = "sox in.wav -t raw - | sox -t raw -r 16000 -e signed -b 16 -"
LONG_TAGS = f"-metadata comment={'x' * 1900} -metadata title={'y' * 1900}"


@pytest.mark.parametrize("container", sorted(set(soundfile.available_formats()) - {"RAW", "SD2"}))
def test_every_coding_that_libsndfile_writes(tmp_path, container):
    files, expected = {}, {}
    for subtype in soundfile.available_subtypes(container):
        for endian, channels in (("FILE", 0), ("BIG", 2), ("LITTLE", 3)):
            path = tmp_path / f"{subtype}-{endian}"
            try:
                soundfile.write(path, signal(6001, channels), 16000, subtype, endian, container)
                expected[path.name] = decoded(path)["a"]
            except (ValueError, soundfile.LibsndfileError):
                continue
            files[path.name] = path
    data = {"x": {"path": table(tmp_path / "wav.scp", files), "type": "sound"}}
    # soundfile seeks before it reads, which changes the last bit of an MP3's samples.
    assert_chunks(data, expected, "0.125s", atol=1e-6 * (container == "MP3"))


@pytest.mark.parametrize(
    "command",
    [
        f"{FFMPEG} -f wav - | cat > out",
        f"{FFMPEG} {LONG_TAGS} -f wav out",
        f"{FFMPEG} -rf64 always -f wav out",
        f"{FFMPEG} -c:a pcm_u8 -f wav out",
        f"{FFMPEG} -c:a adpcm_ms -f wav out",
        f"{FFMPEG} -c:a pcm_s16le -f aiff out",
        f"{FFMPEG} -f opus out",
        f"{SOX_PIPE} -t wav - | cat > out",
        f"{SOX_PIPE} -t aiff - | cat > out",
        "sox in.wav -b 24 -t wav out",
        "sox in.wav -B -t wav out",
        "sox in.wav -B -t sph out",
        "sox in.wav -e u-law -t sph out",
        "sox in.wav -e gsm -t wav out",
        "sox in.wav -t ogg out",
        "flac in.wav -o out",
        "lame -V2 in.wav out",
        "lame -t in.wav out",
    ],
    ids=lambda command: command.replace(LONG_TAGS, "tags"),
)
def test_files_from_other_tools(tmp_path, command):
    path = made_by(command, tmp_path)
    assert_chunks(listed(path), decoded(path), 9000, atol=1e-6 * ("lame" in command))


@pytest.mark.parametrize("command", [f"{FFMPEG} -f flac -", f"{SOX_PIPE} -t flac -"])
def test_flac_without_a_length(tmp_path, command):
    path = made_by(f"{command} | cat > out", tmp_path)
    assert_chunks(listed(path), decoded(tmp_path / "in.wav"), 9000)
    assert "damaged or truncated" in refusal(listed(cut(path)))


@pytest.mark.parametrize(
    "kind",
    [
        *("WAV", "WAV IMA_ADPCM", "WAV GSM610", "WAVEX", "RF64", "W64", "AIFF", "AU", "NIST"),
        *("FLAC", "OGG VORBIS", "OGG OPUS", "MP3"),
    ],
)
def test_a_truncated_file_is_refused(tmp_path, kind):
    container, _, subtype = kind.partition(" ")
    soundfile.write(tmp_path / "out", signal(160000), 16000, subtype or None, format=container)
    message = refusal(listed(cut(tmp_path / "out")))
    assert all(part in message for part in ("truncated", "id 'a'", "stream 'x'", "out", "line 1"))


def test_truncation_behind_long_tags(tmp_path):
    path = cut(made_by(f"{FFMPEG} {LONG_TAGS} -f wav out", tmp_path))
    assert f"has {path.stat().st_size} bytes" in refusal(listed(path))


def test_a_wav_whose_writer_did_not_finish(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, signal(5000), 16000)
    path.write_bytes(path.read_bytes()[:40] + bytes(4) + path.read_bytes()[44:])
    assert "0 frames" in refusal(listed(path))


@pytest.mark.parametrize("options", ["", "-ar 11025 -ac 2 -sample_fmt s32", "-frame_size 300"])
def test_flac_by_span(tmp_path, options):
    lengths, samples = [100, 4096, 4097, 8192, 700001], lively(700001)
    samples[140000:350000] = 0  # so that a guess from the mean size is far off
    outputs = " ".join(f"-af atrim=end_sample={n} {options} {n}.flac" for n in lengths)
    made_by(f"{FFMPEG} {outputs}", tmp_path, samples, 11025 if "-ar" in options else 16000)
    for frames in lengths:
        spans = Spans((path := tmp_path / f"{frames}.flac").read_bytes())
        spans.assert_equal(soundfile.read(path, dtype=spans.header.layout.stored_dtype.name)[0])


def test_a_flac_that_holds_more_than_it_claims(tmp_path):
    for name, frames in [("short", 20000), ("long", 90000)]:
        soundfile.write(tmp_path / name, signal(frames), 16000, format="FLAC")
    short, long = (tmp_path / "short").read_bytes(), (tmp_path / "long").read_bytes()
    for data in (short[:42] + long[42:], short + long, long + short, long + long):
        (tmp_path / "out").write_bytes(data)
        assert "did not finish" in refusal(listed(tmp_path / "out"))


def test_two_flac_files_of_one_length_that_do_not_state_their_sizes(tmp_path):
    path = made_by("flac -sc in.wav | cat > out", tmp_path, signal(200000))
    assert len(whole(listed(path))) == 200000
    path.write_bytes(2 * path.read_bytes())
    assert "another recording starts" in refusal(listed(path))


def test_a_flac_that_was_cut_out_of_another_without_decoding(tmp_path):
    path = made_by(f"{FFMPEG} a.flac && ffmpeg -i a.flac -ss 1 -c copy -f flac out", tmp_path)
    assert_chunks(listed(path), {"a": decoded_by_ffmpeg(path)}, 9000)


def test_damage_inside_a_flac(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, signal(100000), 16000)
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(range(200)))
    for memory in ("1GiB", 0):
        assert "id 'a'" in refusal(listed(path), length=9000, memory=memory)


def test_missing_empty_and_irregular_files(tmp_path):
    path = tmp_path / "a.wav"
    assert "no such file" in refusal(listed(path))
    path.touch()
    assert "empty" in refusal(listed(path))
    os.mkfifo(tmp_path / "b.wav")
    assert "no regular file" in refusal(listed(tmp_path / "b.wav"))


def test_real_recordings(real):
    files = {path.stem: path for path in sorted([*real.glob("*.wav"), *real.glob("*.flac")])}
    expected = {name: decoded(path)["a"] for name, path in files.items()}
    assert_chunks({"x": real}, expected, "1s")


def written(folder, container="WAV", subtype="PCM_16", channels=0):
    path = folder / "out"
    soundfile.write(path, signal(8000, channels), 16000, subtype, format=container)
    return path, decoded(path)["a"]


@pytest.mark.parametrize(
    ("container", "subtype", "marker", "skip", "form"),
    [
        ("WAV", "PCM_16", b"data", 4, "<I"),
        ("WAVEX", "FLOAT", b"data", 4, "<I"),
        ("WAV", "IMA_ADPCM", b"data", 4, "<I"),
        ("RF64", "PCM_24", b"ds64", 16, "<Q"),
        ("AIFF", "PCM_16", b"SSND", 4, ">I"),
        ("AU", "ULAW", b".snd", 8, ">I"),
        ("W64", "PCM_16", b"data", 16, "<Q"),
        ("CAF", "PCM_16", b"data", 4, ">Q"),
    ],
)
def test_a_header_that_claims_too_little(tmp_path, container, subtype, marker, skip, form):
    path, _ = written(tmp_path, container, subtype)
    patch(path, marker, skip, struct.pack(form, 1536))
    assert "its writer did not finish" in refusal(listed(path))


@pytest.mark.parametrize(
    "tail",
    [ID3, b"TAG" + bytes(125), bytes(5000), b"junk" + struct.pack("<I", 3000) + b"\x81" * 3000],
    ids=["ID3v2", "ID3v1", "zeros", "chunk"],
)
def test_what_follows_the_audio_is_not_taken_for_it(tmp_path, tail):
    path, expected = written(tmp_path)
    path.write_bytes(path.read_bytes() + tail)
    assert np.array_equal(whole(listed(path)), expected)


@pytest.mark.parametrize("excess", [8, 36, 44])
def test_a_data_size_that_counts_a_header_too(tmp_path, excess):
    path, expected = written(tmp_path)
    patch(path, b"data", 4, struct.pack("<I", 16000 + excess))
    assert np.array_equal(whole(listed(path)), expected)
    path, _ = written(tmp_path)
    os.truncate(path, path.stat().st_size - excess - 2)
    assert "truncated" in refusal(listed(path))


def test_a_data_size_that_reaches_into_the_tags(tmp_path):
    path, expected = written(tmp_path)
    path.write_bytes(path.read_bytes() + b"LIST\4\0\0\0INFO")
    patch(path, b"data", 4, struct.pack("<I", 16008))
    assert np.array_equal(whole(listed(path)), expected)


@pytest.mark.parametrize("claim", [2**30, 2**32 - 1, 0x7FFFF000], ids=["wrap", "ffmpeg", "sox"])
def test_sizes_past_32_bits(tmp_path, claim):
    path, expected = written(tmp_path)
    samples = path.read_bytes()[44:]
    patch(path, b"data", 4, struct.pack("<I", claim))
    with open(path, "r+b") as file:  # the hole takes no room
        file.seek(44 + 5 * 2**30 - len(samples))
        file.write(samples)
    made = factory(listed(path), 2**20)
    assert made.report(0).frames == 5 * 2**29
    seconds = 5 * 2**29 / 16000
    (tmp_path / "segments").write_text(f"end a {seconds - 0.5} {seconds}\n")
    assert np.array_equal(whole(listed(path, segments=tmp_path / "segments")), expected)


def test_rf64_without_a_frame_count(tmp_path):
    path, expected = written(tmp_path, "RF64")
    patch(path, b"ds64", 24, bytes(8))
    assert np.array_equal(whole(listed(path)), expected)


def test_sphere_that_counts_the_samples_of_all_channels(tmp_path):
    path, expected = written(tmp_path, "NIST", channels=2)
    head, count = path.read_bytes()[:1024], b"sample_count -i "
    patch(path, b"NIST", 0, head.replace(count + b"8000", count + b"16000")[:1024])
    assert np.array_equal(whole(listed(path)), expected)
    assert "truncated" in refusal(listed(cut(path)))


@pytest.mark.parametrize("kind", ["FLAC PCM_16", "WAV PCM_16", "AIFF PCM_24", "OGG VORBIS"])
@pytest.mark.parametrize("after", [b"", b"TAG" + bytes(125)], ids=["", "ID3v1"])
def test_audio_between_id3_tags(tmp_path, kind, after):
    path, expected = written(tmp_path, *kind.split())
    path.write_bytes(ID3 + ID3 + path.read_bytes() + after)
    assert_chunks(listed(path), {"a": expected}, 3000)


@pytest.mark.parametrize("kind", ["WAV PCM_16", "FLAC PCM_16", "OGG VORBIS", "MP3 MPEG_LAYER_III"])
def test_audio_inside_a_kaldi_archive(tmp_path, kind):
    archive, entries, expected = b"", {}, {}
    for name, channels in [("a", 0), ("b", 2)]:
        path, expected[name] = written(tmp_path, *kind.split(), channels)
        audio = path.read_bytes()
        archive += f"{name} ".encode()
        entries[name] = f"{tmp_path}/wav.ark:{len(archive)}"
        is_bare = kind.startswith("WAV") and name == "a"  # as Kaldi itself writes it
        archive += audio if is_bare else b"AUDIO\3" + len(audio).to_bytes(3, "little") + audio
    (tmp_path / "wav.ark").write_bytes(archive)
    data = {"x": table(tmp_path / "wav.scp", entries)}
    assert_chunks(data, expected, "0.1s", atol=1e-6 * ("MP3" in kind))
    cut(tmp_path / "wav.ark", 0.9)
    assert "truncated" in refusal(data, length="0.1s")


def test_a_failed_opening_touches_no_other_file_and_needs_no_lock(tmp_path):
    """libsndfile has one error for all openings. A fork may copy soundfile's lock on it held."""
    good = written(tmp_path, "FLAC")[0].read_bytes()
    spans, bad = Spans(good), Bytes(good[:4] + bytes(99), "bad")
    expected = spans.read(100, 50)

    def both(_):
        refused = Sndfile().probe(bad, False) is None
        return refused and np.array_equal(spans.read(100, 50), expected)

    lock = getattr(soundfile.SoundFile, "_sf_error_lock", threading.Lock())
    with ThreadPoolExecutor(4) as pool, lock:
        assert all(pool.map(both, range(100), timeout=30))


def test_soundfile_has_no_lock_but_the_one_that_we_replace():
    """Its name is private. If this fails, mend `sndfile._SoundFile`."""
    lock_types = (type(threading.Lock()), type(threading.RLock()))
    values = vars(soundfile) | vars(soundfile.SoundFile)
    locks = {name for name, value in values.items() if isinstance(value, lock_types)}
    assert locks == (set() if soundfile.__version__.startswith("0.13") else {"_sf_error_lock"})
    assert locks <= set(vars(sndfile._SoundFile))


def test_a_read_that_fails_inside_libsndfile_is_not_called_damage(tmp_path):
    path = written(tmp_path, "WAV", "IMA_ADPCM")[0]
    spans = Spans(path.read_bytes())
    with open(path, "ab") as unreadable, LocalFile(str(path)) as spans.blob, pytest.raises(OSError):
        spans.blob.descriptor = unreadable.fileno
        spans.read(100, 50)


def test_headers_are_read_at_the_same_time(tmp_path):
    meeting = threading.Barrier(2, timeout=30)

    class Meeting(Bytes):
        def read(self, position, count):
            meeting.wait()
            return super().read(position, count)

    data = written(tmp_path)[0].read_bytes()
    with ThreadPoolExecutor(2) as pool:
        headers = pool.map(lambda name: Sound().probe(name, Meeting(data, name)), "ab")
    assert [header.frames for header in headers] == [8000, 8000]
