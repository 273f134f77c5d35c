"""A class has one number in every split, corpus, pack and index of any recipe."""

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqchunk import from_recipe
from seqchunk.cli import main

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox"]
IDS = ["u0", "u1", "u2"]
STREAMS = ["who", "sounds", "stage"]
SETTINGS = {"chunk_length": 4, "batch_size": 3, "drop_last": False, "chunk_shift_ratio": 1}


@dataclass
class Table:
    """The label of each id, and the `classes` that the recipe lists for them."""

    labels: list[str]
    listed: list[str] | None

    @property
    def classes(self):
        return self.listed or sorted(set(self.labels))


def draw_table(rng):
    labels = rng.choices(NAMES, k=len(IDS))
    if rng.random() > 0.25:
        return Table(labels, None)
    listed = sorted({*labels, rng.choice(NAMES)})
    rng.shuffle(listed)
    return Table(labels, listed)


def draw_section(rng, has_corpora):
    """Returns a section's corpora by name. The one under `data` has the name ""."""
    names = rng.sample("abc", 2) if has_corpora else [""]
    return {name: {stream: draw_table(rng) for stream in STREAMS} for name in names}


def draw_splits(rng):
    """Returns splits of `data`, of `corpora` and of neither, in any order and with selections."""
    forms = [("data", False), ("data", True), (rng.choice(["regions", "nothing"]), False)]
    rng.shuffle(forms)
    return [
        (replaced, draw_section(rng, has_corpora), rng.choice(["corpus", "who", "stage", None]))
        for replaced, has_corpora in forms
    ]


class Writer:
    """Writes tables into a folder, and returns the keys that name them."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.count = 0
        for name in IDS:
            np.save(self.folder / f"{name}.npy", np.zeros(4, np.int8))

    def table(self, table, **keys):
        self.count += 1
        path = self.folder / f"{self.count}.csv"
        rows = [f"{name},0,4,{label}\n" for name, label in zip(IDS, table.labels, strict=True)]
        path.write_text("id,start,end,stage\n" + "".join(rows))
        return {"path": str(path), "classes": table.listed, **keys}

    def corpus(self, corpus):
        data = {
            "x": str(self.folder / "*.npy"),
            "who": self.table(corpus["who"], type="label", field="stage"),
            "sounds": self.table(corpus["sounds"], type="events", field="stage"),
        }
        return {"data": data, "regions": self.table(corpus["stage"], label="stage")}

    def section(self, section):
        if "" in section:
            return self.corpus(section[""])
        return {"corpora": {name: self.corpus(section[name]) for name in section}, "regions": None}

    def stored(self, command, recipe):
        """Returns the path of the recipe that `pack` or `index` makes of this one."""
        self.count += 1
        path = self.folder / f"{self.count}.yaml"
        path.write_text(yaml.safe_dump(recipe, sort_keys=False))
        assert main([command, str(path), str(path.with_suffix(""))]) == 0
        return path.with_suffix("") / "recipe.yaml"


def recipe_and_answers(writer, top, drawn_splits):
    """Returns a recipe, and for each split the classes of each stream and the labels of each id."""
    met = {stream: [] for stream in [*STREAMS, "corpus"]}
    so_far = {stream: [] for stream in met}

    def meet(section, streams):
        """Lists that just repeat the classes up to some section stay as they are."""
        classes = {}
        for stream in streams:
            tables = [corpus[stream] for corpus in section.values()]
            in_order = list(dict.fromkeys(name for table in tables for name in table.classes))
            met[stream] += [name for name in in_order if name not in met[stream]]
            is_repeat = all(table.listed for table in tables) and in_order in so_far[stream]
            classes[stream] = in_order if is_repeat else list(met[stream])
            so_far[stream].append(list(met[stream]))
        met["corpus"] += [name for name in section if name and name not in met["corpus"]]
        return classes | {"corpus": list(met["corpus"])}

    recipe = writer.section(top) | SETTINGS | {"splits": {}}
    top_classes = meet(top, STREAMS)
    answers = {None: (top_classes, labels_by_id(top))}
    for number, (replaced, section, chosen_by) in enumerate(drawn_splits):
        if replaced == "data":
            keys = writer.section(section)
            classes = meet(section, STREAMS)
        elif replaced == "regions" and "" in top:
            stages = next(iter(section.values()))["stage"]
            keys = {"regions": writer.table(stages, label="stage")}
            section = {"": top[""] | {"stage": stages}}
            classes = top_classes | meet(section, ["stage"])
        else:
            keys = {}
            section = top
            classes = top_classes
        labels = labels_by_id(section)
        *_, last = labels.values()
        if chosen_by in last:
            wanted = last[chosen_by]
            others = sorted({row[chosen_by] for row in labels.values()} - {wanted})
            key, names = ("exclude", others) if number % 2 and others else ("select", [wanted])
            keys[key] = {chosen_by: names}
            labels = {name: row for name, row in labels.items() if row[chosen_by] == wanted}
        recipe["splits"][f"s{number}"] = keys
        answers[f"s{number}"] = (classes, labels)
    return recipe, answers


def labels_by_id(section):
    labels = {}
    for name, corpus in section.items():
        for row, sequence in enumerate(IDS):
            of_streams = {stream: corpus[stream].labels[row] for stream in STREAMS}
            if name:
                labels[f"{name}/{sequence}"] = of_streams | {"corpus": name}
            else:
                labels[sequence] = of_streams
    return labels


def assert_numbered(factory, classes, labels):
    streams = list(next(iter(labels.values())))
    for stream in STREAMS:
        assert factory.dataset.classes(stream) == classes[stream]
    given_labels = {}
    for ids, batch in factory.build_iter(0):
        assert batch["sounds"].shape[2] == len(classes["sounds"])
        numbers = {**batch, "sounds": batch["sounds"][:, 0].argmax(1)}
        for row, name in enumerate(ids):
            given_labels[name] = {s: classes[s][numbers[s][row]] for s in streams}
    assert given_labels == labels


@pytest.mark.parametrize(
    ("seed", "command"),
    list(enumerate([None, None, None, None, "pack", "pack", "index", "index"])),
)
def test_classes_are_numbered_in_the_order_in_which_the_recipe_meets_them(tmp_path, seed, command):
    rng = random.Random(seed)
    writer = Writer(tmp_path)
    top = draw_section(rng, has_corpora=seed % 2)
    recipe, answers = recipe_and_answers(writer, top, draw_splits(rng))
    if command:
        recipe = writer.stored(command, recipe)
    numbered = set()
    for split, answer in answers.items():
        factory = from_recipe(recipe, split)
        assert_numbered(factory, *answer)
        for stream in STREAMS:
            numbered |= {(stream, *pair) for pair in enumerate(factory.dataset.classes(stream))}
    # Whatever the order, no class has two numbers and no number has two classes.
    assert len({(stream, name) for stream, _, name in numbered}) == len(numbered)
    assert len({(stream, number) for stream, number, _ in numbered}) == len(numbered)


@pytest.mark.parametrize("command", ["pack", "index"])
@pytest.mark.parametrize("is_top", [False, True])
def test_a_section_that_was_stored_alone_takes_the_numbers_of_its_recipe(tmp_path, command, is_top):
    rng = random.Random(f"{command} {is_top}")
    writer = Writer(tmp_path)
    top = draw_section(rng, has_corpora=False)
    valid = draw_section(rng, has_corpora=False)
    recipe, answers = recipe_and_answers(writer, top, [("data", valid, None)])
    section = recipe if is_top else recipe["splits"]["s0"]
    stored = writer.stored(command, {key: section[key] for key in ("data", "regions")} | SETTINGS)
    stored_keys = yaml.safe_load(stored.read_text())
    section.update(data=stored_keys["data"], regions=stored_keys["regions"])
    assert_numbered(from_recipe(recipe, "s0", folder=stored.parent), *answers["s0"])
