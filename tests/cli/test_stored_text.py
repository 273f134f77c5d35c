"""Packs and indexes hold text byte for byte, and leave it on disk until a batch needs it."""

import json
import tracemalloc
from pathlib import Path

import pytest
import yaml

import seqchunk
from seqchunk.catalog import opening
from seqchunk.drivers import uncut_text
from tests.cli.test_index import assert_indexed, spoiled_unseen

TEXTS = ["", "a\nb", "nul\0", ' "é" 語\r\n', "12", "\n", "😀" * 300, "\u2028"]
DATA = {
    "x": {"path": "t.jsonl", "field": "x"},
    "text": {"path": "t.jsonl", "field": "text", "type": "text"},
}
WHOLE = {"chunk_length": "whole", "batch_frames": 1000, "shuffle": True}


@pytest.fixture
def table(here, monkeypatch):
    """Writes t.jsonl, which an index reads in three blocks."""
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 3)
    rows = []
    for number, text in enumerate(TEXTS):
        here.audio(f"x/{number}.wav", 400 - 10 * number)
        rows.append({"id": f"u{number}", "x": f"x/{number}.wav", "text": text})
    here.text("t.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def texts_of(recipe, **overrides):
    return [fields["text"] for _, fields in seqchunk.from_recipe(recipe, **overrides).dataset]


@pytest.mark.parametrize("command", ["pack", "index"])
def test_text_is_stored_exactly(cli, here, table, command):
    settings = WHOLE | {"fit": "concat", "max_length": 400}
    recipe = here.recipe(DATA, **settings)
    assert cli(command, recipe, "out").status == 0
    assert_indexed(recipe)
    assert texts_of("out/recipe.yaml") == TEXTS
    assert yaml.safe_load(Path("out/recipe.yaml").read_text()).items() >= settings.items()
    assert cli("check", "out/recipe.yaml").status == 0

    # An earlier release refuses the text, and still reads all else.
    heads = sorted(Path("out").rglob("index.json"))
    assert [json.loads(head.read_text())["version"] for head in heads] == [2, 3]
    stored = Path("out/00-data/01-text/texts.col")
    stored.write_bytes(stored.read_bytes().replace(b"nul", b"nil"))
    assert "texts.col is damaged" in cli("check", "out/recipe.yaml").out
    with pytest.raises(seqchunk.DataError, match=r"texts\.col is damaged"):
        texts_of("out/recipe.yaml")


@pytest.mark.parametrize("command", ["pack", "index"])
def test_corpora_and_captions_are_stored(cli, here, table, command):
    data = DATA | {"text": DATA["text"] | {"role": "whole"}}
    corpora = {"a": {"data": data, "exclude": ["u1"]}, "b": {"data": data}}
    recipe = here.recipe(None, corpora=corpora, chunk_length=200)
    assert cli(command, recipe, "out").status == 0
    assert_indexed(recipe)
    assert texts_of("out/recipe.yaml") == [TEXTS[0], *TEXTS[2:], *TEXTS]


def test_an_interrupted_index_goes_on_with_text(cli, here, table, monkeypatch):
    recipe = here.recipe(DATA, **WHOLE)
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(here.path / "other cache"))
        patch.setenv("WORLD_SIZE", "2")
        patch.setenv("RANK", "1")
        assert cli("index", recipe, "out", "--json").facts["pieces"] == 1
    with spoiled_unseen("x/4.wav"):
        assert cli("index", recipe, "out").status == 0
    assert texts_of("out/recipe.yaml") == TEXTS


def test_an_index_knows_without_a_search_that_nothing_is_cut(cli, here, table, monkeypatch):
    assert cli("index", here.recipe(DATA, **WHOLE), "out").status == 0
    chunks = {"batch_frames": None, "short": "pad"}
    with pytest.raises(seqchunk.ConfigError, match="would cut id 'u0' with 400 frames"):
        seqchunk.from_recipe("out/recipe.yaml", chunk_length=399, **chunks)
    with pytest.raises(seqchunk.ConfigError, match="would repeat id 'u1'"):
        seqchunk.from_recipe("out/recipe.yaml", chunk_length=400, batch_frames=None, short="repeat")
    monkeypatch.delattr(uncut_text, "slices")
    seqchunk.from_recipe("out/recipe.yaml", chunk_length=400, **chunks)
    seqchunk.from_recipe("out/recipe.yaml", max_length=400)


@pytest.mark.parametrize("part", [{}, {"exclude": ["u1"]}])
def test_stored_text_waits_for_its_batch(cli, here, part):
    rows = 300
    size = 20_000
    here.text("x", "".join(f"u{row} 1 2 3\n" for row in range(rows)))
    here.text("text", "".join(f"u{row} {row:0{size}}\n" for row in range(rows)))
    data = {"x": {"path": "x", "type": "text_int"}, "text": {"path": "text", "type": "text"}}
    assert cli("index", here.recipe(data, chunk_length="whole"), "out").status == 0

    def first_batch_and_state():
        factory = seqchunk.from_recipe("out/recipe.yaml", num_workers=0, **part)
        with factory.build_iter(1) as batches:
            return next(batches), batches.state_dict()

    first_batch_and_state()  # imports take memory too
    tracemalloc.start()
    try:
        (ids, batch), state = first_batch_and_state()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert batch["text"] == [name[1:].zfill(size) for name in ids]
    assert peak < rows * size / 3
    original = seqchunk.from_recipe("recipe.yaml", **part).build_iter(1)
    assert state["data"] == original.state_dict()["data"]


def test_the_commands_show_text(cli, here, table):
    recipe = here.recipe(DATA, **WHOLE)
    facts = cli("inspect", recipe, "--json", "--dump", "first").facts
    dumped = json.loads(Path("first/batch.json").read_text())
    assert dumped["text"] == [TEXTS[int(name[1:])] for name in dumped["ids"]]
    assert facts["texts"] == {"text": {"id": dumped["ids"][0], "text": dumped["text"][0]}}
    assert f"id {dumped['ids'][0]!r} has " in cli("inspect", recipe).out
    assert cli("run", recipe, "--json").facts["first_batch"]["text"] == "str [2]"
    assert "chunk_length 300 would cut" in cli("check", here.recipe(DATA, chunk_length=300)).out
