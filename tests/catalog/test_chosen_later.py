"""Choosing from a pack, an index or an open corpus is like choosing from the files."""

import re

import numpy as np
import pytest
import yaml

from seqchunk import Corpus, from_recipe
from seqchunk.cli import main
from seqchunk.storage import strings
from tests.helpers import frozen, write_audio

SEGMENTS = {"path": "audio/wav.scp", "segments": "segments"}
DATA = {
    "x": SEGMENTS,
    "speaker": "utt2spk",
    "other": SEGMENTS | {"role": "random", "different": "speaker"},
}
SETTINGS = {"chunk_length": 50, "batch_size": 2, "shuffle": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Six recordings of three speakers, each in two segments, as one corpus and as two."""
    folder = tmp_path_factory.mktemp("chosen")
    write_audio(folder / "audio", [400] * 6, rate=100)
    lines = [f"u{n}-{start} u{n} {start} {start + 1}\n" for n in range(6) for start in (0, 2)]
    (folder / "segments").write_text("".join(lines))
    (folder / "utt2spk").write_text("".join(f"u{n} {'pqr'[n % 3]}\n" for n in range(6)))
    two = {"corpora": {"a": {"data": DATA}, "b": {"data": DATA}}}
    for name, recipe in (("one", {"data": DATA}), ("two", two)):
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe | SETTINGS, sort_keys=False))
        for store in ("pack", "index"):
            assert main([store, str(folder / f"{name}.yaml"), str(folder / f"{name}-{store}")]) == 0
    return folder


def assert_alike(original, later):
    batches = original.build_iter(1)
    next(batches)
    assert frozen(later.resume(batches.state_dict())) == frozen(batches) != []


@pytest.mark.parametrize(
    ("name", "part", "count"),
    [
        ("one", {"select": {"speaker": ["p", "r"]}}, 8),
        ("one", {"select": ["u0-2", "u1-0", "u5-2"]}, 3),
        ("one", {"exclude": ["u0", "u1-2"]}, 9),
        ("two", {"select": {"corpus": "b"}, "exclude": {"speaker": "q"}}, 8),
        ("two", {"select": ["a/u0", "a/u1-2", "b/u4", "b/u5"]}, 7),
    ],
)
def test_the_batches_and_states_are_the_same(folder, name, part, count):
    original = from_recipe(folder / f"{name}.yaml", **part)
    assert len(original.dataset) == count
    assert_alike(original, from_recipe(folder / f"{name}-index/recipe.yaml", **part))
    whole = from_recipe(folder / f"{name}.yaml").dataset
    assert_alike(original, from_recipe(SETTINGS | part, data=whole))
    assert_alike(original, from_recipe(folder / f"{name}-pack/recipe.yaml", **part))


def test_an_index_and_a_table_of_labels_beside_it(folder, monkeypatch):
    monkeypatch.chdir(folder / "one-index")
    data = yaml.safe_load((folder / "one-index/recipe.yaml").read_text())["data"]
    (folder / "rooms").write_text("u0-0 hall\nu0-2 lab\nu1-0 lab\nu3-0 lab\n")
    data["room"] = {"path": folder / "rooms", "type": "label"}
    corpus = Corpus(data, select={"room": "lab", "speaker": "p"}, exclude=["u3"])
    assert corpus.ids == ["u0-2"]


@pytest.mark.parametrize("stored", ["one-pack", "one-index", "two-index"])
def test_choosing_by_a_label_reads_no_stored_id(folder, stored, monkeypatch):
    read, take = [], strings._Buffer.at

    def counting(texts, rows):
        found = take(texts, rows)
        read.extend(text for text in found if re.fullmatch(r"(\w+/)?u.*-.*", text))
        return found

    monkeypatch.setattr(strings._Buffer, "at", counting)
    factory = from_recipe(folder / stored / "recipe.yaml", exclude={"speaker": "p"})
    assert not read
    assert np.isin([name[-3] for name in factory.dataset.ids], list("1245")).all() and read


def test_separate_noise_is_compared_only_with_the_ids_that_are_left_out(folder, monkeypatch):
    monkeypatch.chdir(folder / "one-index")
    data = yaml.safe_load((folder / "one-index/recipe.yaml").read_text())["data"]
    np.save(folder / "hum.npy", np.zeros(99))
    data["noise"] = {"path": folder / "hum.npy", "role": "random"}
    read, take = [], strings._Buffer.at

    def counting(texts, rows):
        read.extend(take(texts, rows))
        return take(texts, rows)

    monkeypatch.setattr(strings._Buffer, "at", counting)
    Corpus(data, exclude={"speaker": "p"})
    assert {text for text in read if re.fullmatch(r"u.-.", text)} == {
        "u0-0",
        "u0-2",
        "u3-0",
        "u3-2",
    }
