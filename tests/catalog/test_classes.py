"""The rules by which classes are numbered."""

import numpy as np

import seqchunk
from seqchunk.catalog.classes import (
    NO_CLASS,
    class_numbers,
    class_order,
    merged_classes,
    renumbered,
)
from seqchunk.catalog.streams import Column


def test_new_classes_are_sorted_after_the_earlier_ones():
    assert class_order(["b", "", "a", "b"]) == ["a", "b"]
    assert class_order(["10", "-1", "9"]) == ["-1", "9", "10"]
    assert class_order(["10", "x", "9"]) == ["10", "9", "x"]
    assert class_order(["ant", "dog"], earlier=["dog", "cat"]) == ["dog", "cat", "ant"]
    assert class_order(["ant"], listed=["z", "y"], earlier=["dog"]) == ["dog", "z", "y"]


def test_a_label_keeps_its_name_when_it_is_numbered_anew():
    assert class_numbers(["b", "?", "a"], ["a", "b"]).tolist() == [1, NO_CLASS, 0]
    classes = merged_classes([["z", "b"], ["a", "b"]])
    column = renumbered(Column(np.array([1, 0, 1]), ["a", "b"]), classes)
    assert column.classes == ["z", "b", "a"]
    assert [column.classes[number] for number in column.values] == ["b", "a", "b"]


def test_earlier_sections_give_the_first_numbers(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.arange(4))

    def section(name, labels):
        (tmp_path / name).write_text("a {}\nb {}\n".format(*labels))
        return {"data": {"x": "*.npy", "y": {"path": name, "type": "label"}}}

    splits = {"dev": section("dev", ["eel", "eel"]), "test": section("test", ["ant", "dog"])}
    recipe = section("top", ["dog", "cat"]) | {"splits": splits, "chunk_length": 2, "batch_size": 1}

    def classes(split):
        return seqchunk.from_recipe(recipe, split, folder=tmp_path).dataset.classes("y")

    assert classes(None) == ["cat", "dog"]
    assert classes("test") == ["cat", "dog", "eel", "ant"]
