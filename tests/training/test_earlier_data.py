"""States that the release of version 2 saved, of corpora that it read wrongly."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqchunk import ConfigError, from_recipe

SAMPLE = Path(__file__).parents[1] / "samples" / "iterator_states_2_data.json"
SPEAKERS = {"path": "all", "type": "label", "level": 0}
EVENTS = {"path": "events.csv", "label": "kind"}
RECIPES = {
    "right": {"data": {"x": "all", "speaker": SPEAKERS}},
    "held out": {"data": {"x": "all", "y": {"path": "all", "role": "random"}}, "exclude": ["a/1"]},
    "context": {"data": {"x": {"path": "all", "margin": [5, 5]}}, "regions": EVENTS},
    "close events": {"data": {"x": "all"}, "regions": EVENTS | {"margin": [30, 30]}},
    "skipped": {"data": {"x": "nemo.json"}},
    "classes": {
        "corpora": {
            name: {"data": {"x": name, "speaker": SPEAKERS | {"path": name}}}
            for name in ("all", "more")
        },
        "splits": {
            "first": {"data": {"x": "more", "speaker": SPEAKERS | {"path": "more"}}},
            "used": {"data": {"x": "more", "speaker": SPEAKERS | {"path": "more"}}},
        },
    },
    "inherited steps": {
        "data": {"x": "all"},
        "steps_per_epoch": 4,
        "splits": {"used": {"shuffle": False}},
    },
}
CORRECTED = [name for name in RECIPES if name != "right"]


def write_data(folder, frames=200):
    files = ["all/a/0", "all/a/1", "all/b/0", "all/b/1", "more/c/0", "more/d/0"]
    for number, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        samples = np.arange(frames, dtype=np.int16) + 1000 * number
        soundfile.write(folder / f"{name}.wav", samples, 1000)
    rows = [f"a/0,{start},{start + 0.04},beat\n" for start in (0.02, 0.08, 0.14)]
    (folder / "events.csv").write_text("id,start,end,kind\n" + "".join(rows))
    entries = [{"audio_filepath": f"{name}.wav", "_skipme": name == "all/b/0"} for name in files]
    (folder / "nemo.json").write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def factory_for(folder, name, **changes):
    recipe = {"chunk_length": 20, "batch_size": 2, "shuffle": True} | RECIPES[name]
    split = "used" if "splits" in recipe else None
    return from_recipe(recipe, split, folder=folder, num_workers=0, **changes)


def listed(batches):
    return [(ids, {name: x.tolist() for name, x in batch.items()}) for ids, batch in batches]


@pytest.mark.parametrize("name", RECIPES)
def test_it_resumes_at_its_step_with_one_warning_if_its_data_was_corrected(tmp_path, name, caplog):
    write_data(tmp_path)
    state = json.loads(SAMPLE.read_text())[name]
    factory = factory_for(tmp_path, name)
    for _ in range(2):
        assert listed(factory.resume(state)) == listed(factory.build_iter(3))[2:]
    assert caplog.text.count("has been corrected") == (name in CORRECTED)


@pytest.mark.parametrize("name", CORRECTED)
def test_no_correction_excuses_a_later_state_or_another_setting(tmp_path, name):
    write_data(tmp_path)
    state = json.loads(SAMPLE.read_text())[name]
    with pytest.raises(ConfigError, match="cannot be resumed"):
        factory_for(tmp_path, name).resume(state | {"version": 3})
    with pytest.raises(ConfigError, match=r"resumed: seed was 0 and is now 1\. "):
        factory_for(tmp_path, name, seed=1).resume(state)


@pytest.mark.parametrize("name", ["right", "held out", "classes", "inherited steps"])
def test_other_data_is_still_refused(tmp_path, name):
    write_data(tmp_path, frames=210)
    state = json.loads(SAMPLE.read_text())[name]
    with pytest.raises(ConfigError, match=r"differs in its stream x.*CHANGELOG"):
        factory_for(tmp_path, name).resume(state)
