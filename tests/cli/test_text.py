"""Users' text stays text, and their secrets stay secret, in all that is printed or stored."""

import json
import logging
import re
import traceback
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk._util.yamlfile import as_yaml, parse_yaml
from seqchunk.catalog.variables import substituted
from tests.storage.server import serving

WORDS = ["${HOME}", "${NOT_SET}", "{a,b}", "*", "no", "null", "007", "1e3", "=1+1", "a: #b", "<<"]
SIGNED = "https://me:Hush@example.invalid/t.csv?sig=Hush"


@settings(max_examples=15)
@given(st.lists(st.text("a1$ {}\t\n\r\xa0\x85\u2028\udcff:#-'\"\\é") | st.sampled_from(WORDS)))
@example([*WORDS, "\xa0a", "a\x85b", "a,\tb", "x " * 60 + "\xa0"])
def test_a_written_recipe_is_read_as_it_was_meant(texts):
    recipe = {"list": texts, "mapping": {text: text for text in texts}}
    assert substituted(parse_yaml(as_yaml(recipe), "it"), "/") == recipe
    assert yaml.safe_load(as_yaml(recipe)) == recipe


@pytest.mark.parametrize("command", ["pack", "index"])
def test_labels_and_names_stay_text_in_the_new_recipe(cli, here, command):
    here.audio("x/a.wav", 8000)
    rows = "".join(f'a,{n / 20},{(n + 1) / 20},"{word}"\n' for n, word in enumerate(WORDS))
    here.text("t.csv", "id,start,end,${WORD}\n" + rows)
    here.text(
        "r.yaml",
        "{data: {'${X}': x}, regions: {path: t.csv, label: !!str '${WORD}'}, chunk_length: 400,"
        " batch_size: 1}",
    )
    assert cli(command, "r.yaml", "{a,b} [*] ${HOME}").status == 0
    original, stored = map(seqchunk.from_recipe, ["r.yaml", "{a,b} [*] ${HOME}/recipe.yaml"])
    assert stored.dataset.classes("${WORD}") == original.dataset.classes("${WORD}")
    assert "${HOME}" in stored.dataset.classes("${WORD}")
    assert set(next(stored.build_iter(1))[1]) == {"${X}", "${WORD}"}


def test_odd_ids_stay_text_on_the_terminal_in_a_dump_and_in_a_plot(cli, here):
    pytest.importorskip("matplotlib")
    ids = ["../../up", "=cmd()", "$\\frac$", "a\x1b[2J\nb"]
    file = str(here.audio("a.wav", 400))
    lines = [json.dumps({"id": name, "file": file, "class": name}) for name in ids]
    here.text("t.jsonl", "\n".join(lines))
    label = {"path": "t.jsonl", "field": "class", "type": "label"}
    recipe = here.recipe({"x": {"path": "t.jsonl", "field": "file"}, "ids": label}, batch_size=4)
    printed = cli("inspect", recipe, "--dump", "dump", "--plot", "plot.svg").out
    assert "\x1b" not in printed and r"a\x1b[2J\nb 25%" in printed
    assert json.loads(Path("dump/batch.json").read_text())["ids"] == ids
    names = sorted(path.name for path in Path("dump/00-x").iterdir())
    assert names == ["00-_up.wav", "01-_cmd_.wav", "02-_frac_.wav", "03-a_2J_b.wav"]
    ElementTree.parse("plot.svg")

    here.text("bad/\x1b[2J.wav", "no audio")
    for command in "check", "run":
        result = cli(command, here.recipe({"x": "bad"}))
        assert r"\x1b[2J.wav" in result.out + result.err and "\x1b" not in result.out + result.err


def test_the_log_loses_secrets(caplog):
    try:
        raise OSError(5, f"cannot reach {SIGNED}", SIGNED)
    except OSError:
        logging.getLogger("seqchunk").warning("%d%% of %s \x1b", 5, [SIGNED], exc_info=True)
    assert r"5% of ['https://example.invalid/t.csv'] \x1b" in caplog.text
    assert "Hush" not in caplog.text


def test_the_source_tells_nothing_past_the_log():
    root = Path(seqchunk.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "cli/__init__.py"}:
        text = path.read_text()
        assert "warnings.warn" not in text, path
        for line in text.splitlines():
            assert not line.lstrip().startswith("print("), path
        # Only that logger has the filter, and the rest of the process's logging is not ours.
        uses = set(re.findall(r"from logging|\.getChild|\blogging\.\w+(?:\(.*?\))?", text))
        others = {use for use in uses if not re.fullmatch(r"logging\.[A-Z]\w+", use)}
        assert others <= {'logging.getLogger("seqchunk")'}, path


def test_the_causes_of_an_error_lose_their_secrets(here):
    def transform(chunk):
        raise ValueError(f"cannot fetch {SIGNED}")

    here.audio("x/a.wav", 900)
    here.text("bad.yaml", f"data: {{x: {SIGNED.replace('?', 'x' * 99 + '?')}: [}}")
    for recipe in here.recipe({"x": "x"}), "bad.yaml":
        with pytest.raises((seqchunk.DataError, seqchunk.ConfigError)) as caught:
            next(seqchunk.from_recipe(recipe, transform=transform, num_workers=0).build_iter(1))
        assert "Hush" not in "".join(traceback.format_exception(caught.value))


def test_no_command_prints_or_stores_a_secret(cli, here, cache_folder, caplog, monkeypatch):
    pytest.importorskip("obstore")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = here.audio("x/a.wav", 900)
    here.text("t.csv", f"id,wav,who\na,{file},b\n")
    here.text("spans.csv", "id,start,end\na,0,0.1\nunknown,0,1\n")
    seen = []
    with serving(here.path) as server:
        server.signature = "sig=Hush"
        signed = (server.url.replace("//", "//me:Hush@") + "/{}?sig=Hush").format
        data = {
            "x": {"path": signed("t.csv"), "field": "wav"},
            "who": {"path": signed("t.csv"), "field": "who", "type": "label"},
        }
        recipe = here.recipe(data, regions=signed("spans.csv"))
        for words in ["inspect"], ["inspect", "--json"], ["pack", "pack"], ["index", "index"]:
            result = cli(words[0], recipe, *words[1:])
            assert result.status == 0
            seen += [result.out, result.err]
        seen.append(cli("check", recipe, "--json").out)
        recipe = here.recipe({"x": signed("x/a.wav")})
        assert cli("pack", recipe, "fetched").status == 0
        seen.append(cli("index", recipe, "refused").err)
    for folder in "pack", "index", "fetched", cache_folder:
        seen += [str(path.read_bytes()) for path in Path(folder).rglob("*") if path.is_file()]
    assert "Hush" not in "".join([*seen, caplog.text])
