"""Small corpora on disk, and what they read as."""

import json

import numpy as np
import soundfile

import seqchunk
from seqchunk.cli import main
from tests.comparing import factory, signal
from tests.helpers import frozen


def recordings(folder, *names, frames=800, channels=0):
    """At 8 kHz, each 80 frames longer than the one before."""
    expected = {}
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, signal(frames + 80 * number, channels, seed=number), 8000)
        expected[name.rpartition(".")[0]] = soundfile.read(folder / name, dtype="float32")[0]
    return expected


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def jsonl(path, *records):
    return write(path, "".join(json.dumps(each) + "\n" for each in records))


def assert_wholes(data, expected, stream="x"):
    corpus = seqchunk.Corpus(data)
    assert corpus.ids == list(expected)
    for name, fields in corpus:
        np.testing.assert_array_equal(fields[stream], expected[name], strict=True)
    return corpus


def ids_left(data, length=100):
    """Those that `on_error: replace` trains on."""
    batches = factory(data, length, on_error="replace").build_iter(1)
    return sorted({name for ids, _ in batches for name in ids})


def recipe(folder, data, **settings):
    content = {"data": data, "batch_size": 2, "chunk_length": 160, **settings}
    return write(folder / "recipe.yaml", json.dumps(content, default=str))


def checked(folder, data, capsys):
    """What `seqchunk check` prints."""
    main(["check", str(recipe(folder, data))])
    return capsys.readouterr().out


def assert_stored_alike(folder, data):
    """A pack and an index give the batches of the data itself."""
    path = recipe(folder, data)
    expected = frozen(seqchunk.from_recipe(path).build_iter(1))
    for command in ("pack", "index"):
        assert main([command, str(path), str(folder / command)]) == 0
        assert frozen(seqchunk.from_recipe(folder / command / path.name).build_iter(1)) == expected
