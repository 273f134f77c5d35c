"""A class has one number in every split, corpus, pack and index of any recipe."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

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


@st.composite
def tables(draw):
    labels = [draw(st.sampled_from(NAMES)) for _ in IDS]
    listed = None
    if draw(st.integers(0, 3)) == 3:
        listed = draw(st.permutations(sorted({*labels, draw(st.sampled_from(NAMES))})))
    return Table(labels, listed)


corpus_tables = st.fixed_dictionaries({stream: tables() for stream in STREAMS})
# A section's corpora by name. The one under `data` has the name "".
sections = st.one_of(
    st.dictionaries(st.sampled_from("abc"), corpus_tables, min_size=2, max_size=2),
    st.fixed_dictionaries({"": corpus_tables}),
)
splits = st.tuples(
    st.sampled_from(["data", "data", "regions", "nothing"]),
    sections,
    st.sampled_from(["corpus", "who", "stage", None]),
)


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
    assert [factory.dataset.classes(stream) for stream in streams] == [classes[s] for s in streams]
    given_labels = {}
    for ids, batch in factory.build_iter(0):
        assert batch["sounds"].shape[2] == len(classes["sounds"])
        numbers = {**batch, "sounds": batch["sounds"][:, 0].argmax(1)}
        for row, name in enumerate(ids):
            given_labels[name] = {s: classes[s][numbers[s][row]] for s in streams}
    assert given_labels == labels


@settings(max_examples=10)
@given(sections, st.lists(splits, min_size=2, max_size=3))
def test_classes_are_numbered_in_the_order_in_which_the_recipe_meets_them(top, drawn_splits):
    with tempfile.TemporaryDirectory() as folder:
        recipe, answers = recipe_and_answers(Writer(folder), top, drawn_splits)
        for split, answer in answers.items():
            assert_numbered(from_recipe(recipe, split), *answer)


@settings(max_examples=3)
@given(sections, st.lists(splits, min_size=2, max_size=2), st.sampled_from(["pack", "index"]))
def test_a_pack_or_index_has_the_numbers_of_its_recipe(top, drawn_splits, command):
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(folder)
        recipe, answers = recipe_and_answers(writer, top, drawn_splits)
        stored = writer.stored(command, recipe)
        for split, answer in answers.items():
            assert_numbered(from_recipe(stored, split), *answer)


@settings(max_examples=3)
@given(corpus_tables, corpus_tables, st.sampled_from(["pack", "index"]), st.booleans())
def test_a_section_that_was_stored_alone_takes_the_numbers_of_its_recipe(
    top, valid, command, is_top
):
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(folder)
        recipe, answers = recipe_and_answers(writer, {"": top}, [("data", {"": valid}, None)])
        section = recipe if is_top else recipe["splits"]["s0"]
        stored = writer.stored(
            command, {key: section[key] for key in ("data", "regions")} | SETTINGS
        )
        stored_keys = yaml.safe_load(stored.read_text())
        section.update(data=stored_keys["data"], regions=stored_keys["regions"])
        assert_numbered(from_recipe(recipe, "s0", folder=stored.parent), *answers["s0"])
