import json
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import yaml

from seqchunk.cli import main
from seqchunk.cli.commands import write_demo_corpus


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. With --json, `facts` is what it printed."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        facts = json.loads(out) if "--json" in words and out else None
        return SimpleNamespace(status=status, out=out, err=err, facts=facts)

    return run


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo_corpus(folder)
    return folder / "recipe.yaml"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory, with ways to put audio, arrays and a recipe into it."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)

    def place(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return tmp_path / name

    def audio(name, shape, rate=8000, subtype=None):
        soundfile.write(place(name), random.uniform(-1, 1, shape), rate, subtype)
        return place(name)

    def recipe(data, **settings):
        content = {"data": data, "chunk_length": 400, "batch_size": 2, **settings}
        place("recipe.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return place("recipe.yaml")

    return SimpleNamespace(
        path=tmp_path,
        audio=audio,
        array=lambda name, array: np.save(place(name), array),
        text=lambda name, text: place(name).write_text(text),
        recipe=recipe,
    )
