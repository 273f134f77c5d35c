"""Mapped columns give what plain arrays give, or an error."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqchunk import DataError
from seqchunk._util.digests import digest
from seqchunk.storage import mapped
from seqchunk.storage.mapped import ColumnWriter, Mapped, loaded
from seqchunk.storage.strings import Strings, TextWriter

quick = settings(max_examples=25, derandomize=True, deadline=None)
EVEN = st.builds(lambda a, b, n: [a + b * i for i in range(n)], *[st.integers(0, 40)] * 3)
ODD = st.lists(st.integers(-(2**62), 2**62), max_size=40)


@pytest.fixture(autouse=True, scope="module")
def no_column_is_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapped, "_RUNS_AT_ONCE", 1)
        yield


def written(folder, values, cuts=()):
    texts = isinstance(values, list)
    writer = (TextWriter if texts else ColumnWriter)(Path(folder, "c"))
    for start, stop in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
        writer.add(values[start:stop])
    return (Strings.mapped if texts else Mapped)(f"{folder}/c", writer.close())


@quick
@given(EVEN, ODD, st.lists(st.integers(0, 60), max_size=3), st.sampled_from(["i", "f", "rows"]))
def test_numbers(even, odd, cuts, sort):
    values = np.array([3, *even, *odd][bool(even) :])
    values = {"i": values, "f": values.astype("f4"), "rows": np.stack([values] * 3, 1)}[sort]
    rows = np.random.default_rng(0).integers(-len(values), len(values), 5)
    mask = np.arange(len(values)) % 2 == 0
    with tempfile.TemporaryDirectory() as folder:
        column = pickle.loads(pickle.dumps(written(folder, values, cuts)))
        for index in (rows, rows[:0], 0, -1, slice(2, 9), slice(None, None, -2), mask):
            assert np.array_equal(column[index], values[index])
            assert column[index].dtype == values.dtype
        assert np.array_equal(loaded(column), values) and loaded(values) is values
        assert digest(column) == digest(values)
        with pytest.raises(IndexError):
            column[np.array([len(values)])]


@quick
@given(st.lists(st.text(max_size=150) | st.just("\udcff\n"), min_size=1), st.integers(0, 9))
def test_texts(texts, cut):
    with tempfile.TemporaryDirectory() as folder:
        column = written(folder, texts, [cut])
        assert (list(column), column[-1], column[1:3]) == (texts, texts[-1], texts[1:3])
        assert digest(column) == digest(texts)
        assert digest(column.positions) == digest(np.arange(len(texts)))


@pytest.mark.parametrize(
    "use",
    [
        np.asarray,
        np.max,
        list,
        lambda column: column == 1,
        lambda column: column != 1,
        lambda column: column + 1,
        lambda column: np.arange(3) == column,
        lambda column: np.arange(3) * column,
        lambda column: np.arange(3)[column],
    ],
)
def test_a_column_is_never_loaded_unasked(tmp_path, use):
    with pytest.raises(TypeError):
        use(written(tmp_path, np.array([2, 0, 1])))


@pytest.mark.parametrize("sort", ["numbers", "rows", "texts"])
def test_a_damaged_value_is_never_given(tmp_path, sort):
    random = np.random.default_rng(0)
    values = random.integers(0, 10**9, (100, 6) if sort == "rows" else 100)
    values = [str(x) * (x % 9) for x in values] if sort == "texts" else values
    saved = pickle.dumps(written(tmp_path, values))
    for path in [*tmp_path.iterdir()] * 2:
        whole = path.read_bytes()
        damaged = bytearray(whole)
        damaged[random.integers(len(whole) - 8)] ^= 1 << int(random.integers(8))
        path.write_bytes(damaged)
        column, failures = pickle.loads(saved), 0
        for row, value in enumerate(values):
            try:
                assert np.array_equal(column[row], value)
            except DataError:
                failures += 1
        assert 0 < failures < 40
        with pytest.raises(DataError, match="is damaged"):
            column.check()
        del column
        path.write_bytes(whole[:-8])
        with pytest.raises(DataError, match="should have"):
            pickle.loads(saved)
        path.write_bytes(whole)


@pytest.mark.parametrize("values", [np.array([0, 1, 1, 0]), ["a", "b", "b", "a"]])
def test_the_sound_files_of_another_column_are_refused(tmp_path, values):
    """As after `--overwrite` in a process that starts later, or after half a copy."""
    saved = pickle.dumps(written(tmp_path, values))
    for path in tmp_path.iterdir():
        path.unlink()
    written(tmp_path, np.roll(values, 2) if isinstance(values, np.ndarray) else sorted(values))
    with pytest.raises(DataError, match="not the one that was written with this index"):
        pickle.loads(saved)
