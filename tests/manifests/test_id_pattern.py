"""`pattern`, which takes a label from each id."""

import re
import tarfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk.catalog import opening
from seqchunk.cli import main
from seqchunk.manifests.id_pattern import IdPattern
from tests.comparing import refusal, table
from tests.manifests.common import assert_stored_alike, jsonl, recipe, recordings, write

FILES = ["10_theo_1.wav", "7_jackson_32.wav", "7_theo_0.wav"]
DIGITS = {"10_theo_1": "10", "7_jackson_32": "7", "7_theo_0": "7"}


def labels(data, **part):
    corpus = seqchunk.Corpus(data, **part)
    return {name: corpus.classes("y")[row["y"]] for name, row in corpus}


@pytest.mark.parametrize(
    ("pattern", "name", "label"),
    [
        ("{label}_*", "recordings/7_jackson_32", "7"),
        ("*_{label}_*", "7_jackson_32", "jackson"),
        ("*_*_{label}_*", "1001_DFA_ANG_XX", "ANG"),
        ("*-{label}", "1-100032-A-14", "14"),
        ("??-??-{label}-*", "Actor_12/03-01-06-01-02-01-12", "06"),
        ("{label}-*", "19/198/19-198-0001", "19"),
        ("{label}/*", "id1/video/00001", "id1"),
        ("**/{label}/*", "id1/video/00001", "video"),
        ("**/{label}_*", "7_a", "7"),
        ("*/{label}_*", "a/b/7_x", "7"),
        ("{label}[0-9]*", "blues00012", "blues"),
        ("a.{label}+", "a.b+", "b"),
        ("{label}_*", "_x", None),
        ("{label}_*", "a_b/c", None),
    ],
)
def test_the_rule(pattern, name, label):
    assert IdPattern("pattern", pattern).label_in(name) == label


@settings(max_examples=150)
@given(st.text("a_*?/", max_size=4), st.text("a_*?/", max_size=4), st.text("ab_/", max_size=9))
def test_it_agrees_with_a_regex_that_backtracks(before, after, name):
    text = re.sub(r"\*+", "*", f"{before}{{label}}{after}")
    step = 1 if "*" in after else -1
    tokens = re.findall(r"\{label\}|.", text)[::step]
    meanings = {"{label}": "([^/]+?)", "*": ".*?", "?": "[^/]"}
    part = name if "/" in text else name.rpartition("/")[2]
    match = re.fullmatch("".join(meanings.get(token, token) for token in tokens), part[::step])
    assert IdPattern("pattern", text).label_in(name) == (match and match[1][::step])


def test_a_long_id_is_not_searched_over_and_over():
    """With backtracking, this would never end."""
    assert IdPattern("pattern", "*a*a*a*a{label}b*a*c").label_in("a" * 200_000) is None


def tar_of(folder):
    with tarfile.open(folder / "a.tar", "w") as tar:
        for name in FILES:
            tar.add(folder / "wav" / name, name)
    return folder / "a.tar"


PATHS = {
    "folder": lambda folder: folder / "wav",
    "glob": lambda folder: folder / "wav" / "*.wav",
    "tar": tar_of,
    "list": lambda folder: write(folder / "a.lst", "".join(f"wav/{name}\n" for name in FILES)),
    "scp": lambda folder: table(folder / "a.scp", {n[:-4]: folder / "wav" / n for n in FILES}),
    "csv": lambda folder: write(folder / "a.csv", "n,f" + "".join(f"\n1,wav/{n}" for n in FILES)),
    "nemo": lambda folder: jsonl(
        folder / "a.json", *({"audio_filepath": f"wav/{n}"} for n in FILES)
    ),
}


@pytest.mark.parametrize("layout", PATHS)
def test_every_layout(tmp_path, layout):
    recordings(tmp_path / "wav", *FILES)
    path = PATHS[layout](tmp_path)
    by_path = {"path": path, "pattern": "{label}_*"}
    assert labels({"x": path, "y": by_path | {"type": "label"}}) == DIGITS
    assert labels({"y": by_path, "x": tmp_path / "wav" / "{id}.wav"}) == DIGITS
    assert labels({"x": path, "y": {"pattern": "{label}_*"}}) == DIGITS


def test_arrays(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as store:
        for name in DIGITS:
            store[name] = np.arange(5)
    assert labels({"x": tmp_path / "a.h5", "y": {"pattern": "{label}_*"}}) == DIGITS
    by_path = {"path": tmp_path / "a.h5", "pattern": "{label}_*"}
    assert labels({"x": tmp_path / "a.h5", "y": by_path}) == DIGITS


def test_segments_take_the_label_of_their_recording_or_their_own(tmp_path):
    recordings(tmp_path / "wav", *FILES)
    segments = write(tmp_path / "segments", "u_1 7_theo_0 0 0.05\nv_1 10_theo_1 0 0.05\n")
    audio = {"path": tmp_path / "wav", "segments": segments}
    by_path = {"path": tmp_path / "wav", "pattern": "{label}_*"}
    assert labels({"x": audio, "y": by_path}) == {"u_1": "7", "v_1": "10"}
    assert labels({"x": audio, "y": {"pattern": "{label}_*"}}) == {"u_1": "u", "v_1": "v"}


def test_selections_classes_and_commands(tmp_path, monkeypatch):
    recordings(tmp_path / "wav", *FILES)
    data = {"y": {"pattern": "*_{label}_*"}, "x": PATHS["scp"](tmp_path)}
    assert list(labels(data, select={"y": "theo"})) == ["10_theo_1", "7_theo_0"]
    monkeypatch.setattr(opening, "ROWS_IN_A_BLOCK", 1)
    assert opening.split_streams(opening.parse_streams(data)).count == 3
    assert_stored_alike(tmp_path, data)
    valid = data | {"x": table(tmp_path / "v.scp", {"1_ann_1": tmp_path / "wav" / FILES[0]})}
    path = recipe(tmp_path, data, splits={"valid": {"data": valid}})
    assert seqchunk.from_recipe(path, "valid").dataset.classes("y") == ["jackson", "theo", "ann"]
    assert main(["check", str(path)]) == main(["inspect", str(path)]) == 0


def test_an_id_that_does_not_match(tmp_path):
    recordings(tmp_path, *FILES, "noise.wav")
    data = {"x": tmp_path, "y": {"path": tmp_path, "pattern": "{label}_*"}}
    assert "id 'noise' does not match data.y.pattern" in refusal(data)
    assert labels(data, exclude=["noise"]) == DIGITS
    data["y"]["pattern"] = "{label}_*.wav"
    assert "extension" in refusal(data)
    del data["y"]["pattern"]
    data["y"]["type"] = "label"
    assert refusal(data, seqchunk.ConfigError).endswith('pattern: "{label}_*"')


@pytest.mark.parametrize(
    "keys",
    [
        {"pattern": "*_*"},
        {"pattern": "{label}_{label}"},
        {"pattern": "{label}_{speaker}"},
        {"pattern": {"label": None}},
        {"pattern": "{label}", "level": 0},
        {"pattern": "{label}", "type": "sound"},
        {"pattern": "{label}", "join": "position"},
        {"pattern": "{label}", "field": "x"},
    ],
)
def test_wrong_keys(tmp_path, keys):
    recordings(tmp_path, FILES[0])
    assert "pattern" in refusal({"x": tmp_path, "y": keys}, seqchunk.ConfigError)
