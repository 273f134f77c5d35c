"""`Strings` gives what a list of the same texts gives, however it was put together."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk._util.digests import digest
from seqchunk.storage.strings import Strings, TextWriter

TEXTS = st.lists(st.text("ab/|é音\n\udce9", max_size=30) | st.text("ab", max_size=3), max_size=25)
COLUMNS = st.lists(st.tuples(TEXTS, st.sampled_from(["plain", "paths", "mapped"])), max_size=4)


def column_of(texts, how, path):
    if how == "plain":
        return Strings.of(texts)
    if how == "paths":
        return Strings.of_paths(texts)
    writer = TextWriter(path)
    writer.add(texts)
    return Strings.mapped(str(path), writer.close())


def assert_same(strings, texts, random):
    rows = random.integers(0, max(len(texts), 1), 2 * len(texts))
    assert list(strings) == texts
    assert [strings[row] for row in range(-len(texts), len(texts))] == texts * 2
    assert strings[::-3] == texts[::-3]
    assert strings.at(rows) == [texts[row] for row in rows]
    assert digest(strings) == digest(texts)
    assert strings == texts and strings == Strings.of(texts) and strings != [*texts, ""]
    assert strings.may_hold("|") or "|" not in "".join(texts)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(COLUMNS, st.sampled_from(["", "corpus/"]))
def test_strings_are_those_of_a_list(columns, prefix):
    random = np.random.default_rng(0)
    texts = [prefix + text for column, _ in columns for text in column]
    with tempfile.TemporaryDirectory() as folder:
        made = [column_of(*column, Path(folder, str(n))) for n, column in enumerate(columns)]
        strings = pickle.loads(pickle.dumps(Strings.concat(made).prefixed(prefix)))
        assert_same(strings, texts, random)
        assert_same(Strings.of_blocks([texts[:3], [], texts[3:]]), texts, random)
        for arrange in (np.sort, np.sort, random.permutation):
            rows = arrange(random.integers(0, max(len(texts), 1), len(texts)))
            strings = strings.take(rows)
            texts = [texts[row] for row in rows]
            assert_same(strings, texts, random)


@pytest.mark.parametrize("how", ["plain", "mapped"])
@pytest.mark.parametrize("odd", ["", "音\udce9", "a\nb", "long" * 1000])
def test_many_scattered_rows(tmp_path, how, odd):
    texts = [odd, *map(str, range(20))]
    rows = np.random.default_rng(0).integers(0, len(texts), 500)
    assert column_of(texts, how, tmp_path / "c").at(rows) == [texts[row] for row in rows]


def test_a_character_that_no_text_has_is_ruled_out():
    assert not Strings.of_paths(["/a/1.wav", "/a/2.wav"]).may_hold("|")


def test_known_rows_follow_their_texts(tmp_path):
    writer = TextWriter(tmp_path / "ids")
    writer.add(["a", "b", "c"])
    stored = Strings.mapped(str(tmp_path / "ids"), writer.close() | {"marked": {"a": 0, "c": 2}})
    both = Strings.concat([Strings.of(["z"]), stored.prefixed("x/")])
    assert both.take(np.array([0, 2, 3])).known_rows == {"x/c": 2}


def test_one_mapped_column_among_others_makes_them_mapped(tmp_path):
    both = Strings.concat([Strings.of(["a"]), column_of(["b"], "mapped", tmp_path / "b")])
    assert both.is_mapped and both.take(np.array([1])).is_mapped
    assert not both.take(np.array([0])).is_mapped
