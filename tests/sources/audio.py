"""Making, harming and reading one audio file."""

import os
import shutil

import numpy as np
import pytest
import soundfile

import seqchunk
from seqchunk.errors import Unreadable
from seqchunk.sources.audio.sound import Sound
from seqchunk.storage.blob import Bytes
from tests.comparing import shell, signal, table

FRAMES = 40001
FFMPEG = "ffmpeg -v error -i in.wav"
ID3 = b"ID3\3\0\0" + bytes([0, 0, 32, 0]) + bytes(4096)


def listed(path, **keys):
    return {"x": {"path": table(path.with_name("wav.scp"), {"a": path}), "type": "sound", **keys}}


def whole(data):
    return seqchunk.Corpus(data)[0][1]["x"]


def decoded(path):
    return {"a": soundfile.read(path, dtype="float32")[0]}


def decoded_by_ffmpeg(path):
    shell(f"ffmpeg -v error -y -i {path.name} -vn -c:a pcm_f32le whole.wav", path.parent)
    return decoded(path.with_name("whole.wav"))["a"]


def lively(frames, channels=0):
    """Tones with bursts of noise, so that encoders change their windows and their bit rate."""
    rng, time = np.random.default_rng(0), np.arange(frames)
    loudness = np.repeat(rng.random(frames // 1500 + 1) ** 6, 1500)[:frames]
    noise = rng.uniform(-0.3, 0.3, (channels or 1, frames)) * loudness
    tones = 0.3 * np.sin(time * 0.03 + 40 * np.sin(time * 0.0003))
    return (noise + tones).T.squeeze().astype(np.float32)


def made_by(command, folder, samples=None, rate=16000):
    for tool in {"oggenc", "opusenc"} & set(command.split()):
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    soundfile.write(folder / "in.wav", signal(FRAMES) if samples is None else samples, rate)
    shell(command, folder)
    return folder / "out"


def cut(path, keep=0.7):
    os.truncate(path, int(path.stat().st_size * keep))
    return path


def patch(path, marker, skip, data):
    """Overwrites the bytes that start `skip` after `marker`."""
    raw = path.read_bytes()
    at = raw.index(marker) + skip
    path.write_bytes(raw[:at] + data + raw[at + len(data) :])


class Spans:
    """Spans of bytes in memory, as the engine asks for them."""

    def __init__(self, data, seek="exact", name="a"):
        self.name, self.format = name, Sound(seek)
        self.blob = Bytes(data, name, identity=abs(hash(data)))
        self.header = self.format.probe(name, self.blob)
        self.frames = self.header.frames

    def read(self, start, count):
        out = self.header.layout.empty(min(count, self.frames - start))
        if (layout := self.header.layout).access == "raw":
            self.blob.read_into(out, self.header.offset + start * layout.stored_bytes)
        else:
            self.format.decode(self.name, self.blob, self.header, start, out)
        return out

    def try_to_read(self, start, count):
        try:
            return self.read(start, count)
        except (Unreadable, soundfile.LibsndfileError):
            return None

    def assert_equal(self, expected, atol=0):
        """The whole is within `atol`, and spans at both ends and between are its very slices."""
        assert self.frames == len(expected)
        everything = self.read(0, self.frames)
        np.testing.assert_allclose(everything, expected, rtol=0, atol=atol)
        rng = np.random.default_rng(0)
        for start in [0, self.frames - 1, *rng.integers(0, self.frames, 12).tolist()]:
            count = int(rng.integers(1, 9000))
            assert np.array_equal(self.read(start, count), everything[start : start + count])
