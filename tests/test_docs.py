"""The manual's examples run, and its reference names every key."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from seqchunk.cli import main
from seqchunk.manifests.spec import KEYS
from seqchunk.recipe import DEFAULTS, Recipe

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "demo"
    assert main(["demo", "--keep", str(folder)]) == 0
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(demo, "demo")
    names = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
    for line in "".join(blocks(page, "(?:sh|bash|console)")).splitlines():
        if line.removeprefix("$ ").startswith("seqchunk ") and " demo/" in line:
            assert main(shlex.split(line.removeprefix("$ "), comments=True)[1:]) == 0, line
    for text in blocks(page, "yaml"):
        if re.search("batch_size|batch_frames", text) and "data:" in text:
            Path("example.yaml").write_text(text)
            recipe = Recipe.read("example.yaml")
            assert all(recipe.choose(split, {}) for split in [None, *recipe.splits])


def test_the_reference_has_every_key():
    reference = "".join((ROOT / "docs" / name).read_text() for name in ("recipe.md", "data.md"))
    keys = [*DEFAULTS, *KEYS]
    assert [key for key in keys if not re.search(rf"^\| [^|]*`{key}`", reference, re.M)] == []
