"""Every way to say where the files lie, and what is said when a path is wrong."""

import os
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import seqchunk
from seqchunk import ConfigError, Corpus, DataError
from seqchunk.catalog.joining import join
from seqchunk.catalog.opening import list_streams
from seqchunk.storage.paths import expand_braces
from tests.comparing import assert_chunks, refusal, signal, table


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A folder whose own name looks like every pattern."""
    (folder := tmp_path / "{id} {1..2} [a] ${NO}").mkdir()
    monkeypatch.chdir(folder)
    return folder


def arrays(*names):
    saved = {}
    for number, name in enumerate(names):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        saved[name] = 1000 * number + np.arange(200 + number)
        with open(name, "wb") as file:
            np.save(file, saved[name])
    return saved


def assert_files(path, saved, files):
    assert_chunks({"x": {"path": path}}, {name: saved[file] for name, file in files.items()})


def test_single_files_and_lists_are_read_end_to_end(here):
    saved = arrays("b/x.npy", "b/y.npy", "a/x.npy", "c/z.NPY")
    assert_files(here / "c/z.NPY", saved, {"z": "c/z.NPY"})
    assert_files(["b/x.npy", "a/x.npy"], saved, {"b/x": "b/x.npy", "a/x": "a/x.npy"})
    assert_files(["c", "b/*.npy"], saved, {"z": "c/z.NPY", "x": "b/x.npy", "y": "b/y.npy"})
    tables = table(here / "1.scp", {"v": "b/y.npy"}), table(here / "2.scp", {"u": "a/x.npy"})
    assert_files(tables, saved, {"v": "b/y.npy", "u": "a/x.npy"})
    assert "id 'x' is a duplicate" in refusal({"x": ["a", "b"]})
    table(here / "2.scp", {"v": "a/x.npy"})
    assert "1.scp, line 1" in refusal({"x": "{1..2}.scp"})
    assert "of one sort" in refusal({"x": ["a", "1.scp"]}, ConfigError)
    assert "no such file" in refusal({"x": "gone.npy"})


@pytest.mark.parametrize(
    ("pattern", "files"),
    [
        ("m/{id}/v.npy", {"a b": "m/a b/v.npy", "t/c": "m/t/c/v.npy"}),
        ("m/**/{id}/v.npy", {"a b": "m/a b/v.npy", "c": "m/t/c/v.npy"}),
        ("m/*/{id}.Mix.npy", {"e1": "m/e1/e1.Mix.NPY", "e3": "m/e2/e3.Mix.npy"}),
        ("m/{id}/{id}.Mix.npy", {"e1": "m/e1/e1.Mix.NPY"}),
        ("m/e[!1]/e{id}.*.npy", {"3": "m/e2/e3.Mix.npy"}),
        ("m/{t,a b}/**/{id}.npy", None),
    ],
)
def test_the_id_is_where_the_mark_stands(pattern, files):
    saved = arrays("m/a b/v.npy", "m/t/c/v.npy", "m/e1/e1.Mix.NPY", "m/e2/e3.Mix.npy", "m/.h/v.npy")
    if files:
        assert_files(pattern, saved, files)
    else:
        assert "id 'v' is a duplicate" in refusal({"x": pattern})


def test_a_flood_of_ids_that_do_not_join_is_cut_short(here):
    data = {n: table(here / f"utt2{n}", {f"{n}{i}": 0 for i in range(30_000)}) for n in "ab"}
    problems = join(list_streams(data)).problems
    assert len(problems) < 30_000 and "20,000 more ids" in problems[-1].text


def test_ids_that_do_not_join_show_the_nearest_pair():
    arrays("m/song/vocals.npy", "m/song/mix.npy")
    said = refusal({"x": "m/*/vocals.npy", "y": "m/*/mix.npy"})
    assert all(part in said for part in ("'song/vocals'", "'song/mix'", "{id}"))
    assert Corpus({"x": "m/{id}/vocals.npy", "y": "m/{id}/mix.npy"}).ids == ["song"]
    assert "matches {id}/bass.npy" in refusal({"x": "m/{id}/bass.npy"})


NUMBER = st.builds("{:0{}}".format, st.integers(0, 12), st.integers(1, 3))
BRACES = st.builds("{{{}..{}}}".format, NUMBER, NUMBER) | st.sampled_from(["{a,b}", "{,c}", "{id}"])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(BRACES | st.sampled_from(["x", "-", ".tar"]), min_size=1, max_size=3))
def test_braces_expand_as_in_bash(parts):
    path = "/no/" + "".join(parts)
    printed = subprocess.run(["bash", "-c", f"echo {path}"], capture_output=True, text=True)
    assert expand_braces("path", path) == printed.stdout.split()


def test_a_path_that_exists_keeps_its_meaning():
    saved = arrays("{1..2}.npy", "1.npy", "2.npy", "{id}.npy", "3.npy")
    assert_files("{1..2}.npy", saved, {"{1..2}": "{1..2}.npy"})
    assert_files("{id}.npy", saved, {"{id}": "{id}.npy"})
    assert_files("_OP_3..2_CL_.npy", saved, {"3": "3.npy", "2": "2.npy"})
    assert "limit" in refusal({"x": "{0..999}/{0..9999}.npy"}, ConfigError)


def test_variables_in_a_recipe(here, monkeypatch):
    arrays("set/a.npy", "set/b.npy", "${SET}x/c.npy")
    (here / "r.yaml").write_text(
        'data: {x: {path: ["${SET}/a.npy", "${SET}/b.npy"]}}\nchunk_length: ${LENGTH}\n'
        'batch_size: 1\nsplits: {valid: {data: {x: "${VALID}"}}, own: {data: {x: "${SET}x"}}}\n'
    )
    monkeypatch.setenv("SET", "set")
    with pytest.raises(ConfigError, match=r"chunk_length.*variable LENGTH is not set"):
        seqchunk.from_recipe("r.yaml")
    assert seqchunk.from_recipe("r.yaml", "own", chunk_length=9).dataset.ids == ["c"]
    monkeypatch.setenv("LENGTH", "200")
    assert [ids for ids, _ in seqchunk.from_recipe("r.yaml").build_iter(1)] == [["a"], ["b"]]
    with pytest.raises(ConfigError, match="variable VALID is not set"):
        seqchunk.from_recipe("r.yaml", "valid")
    monkeypatch.setenv("VALID", str(here / "set"))
    assert seqchunk.from_recipe("r.yaml", "valid").dataset.ids == ["a", "b"]


@pytest.mark.parametrize("dtype", ["uint16", ">i4", np.float32])
def test_raw_files(here, dtype):
    expected = {"a": np.arange(300).astype(dtype), "b": np.arange(7, 200).astype(dtype)}
    for name, values in expected.items():
        values.tofile(f"{name}.bin")
    for path in (".", "*.bin", table(here / "t.scp", {"a": "a.bin", "b": "b.bin"})):
        assert_chunks({"x": {"path": path, "type": "raw", "dtype": dtype}}, expected)
    assert_chunks({"x": {"path": "a.bin", "dtype": dtype}}, {"a": expected["a"]})


@pytest.mark.parametrize(
    ("stream", "cause"),
    [
        ("t.bin", "needs their dtype"),
        ("t.fif", "Corpus.from_arrays"),
        ({"path": "t.bin", "type": "raw", "dtype": "i8"}, "no whole number of int64"),
        ({"path": "t.bin", "type": "raw", "dtype": "O"}, "numpy type of numbers"),
        ({"path": "t.bin", "type": "raw", "dtype": "uint17"}, "numpy type of numbers"),
        ({"path": "a.npy", "type": "raw", "dtype": "u1"}, "has a header"),
        ({"path": "a.npy", "type": "sound", "dtype": "u1"}, "does not apply to type sound"),
        ("{name}.npy", "only {id}"),
        ("${DATA}/a", "only in a recipe"),
        ("ftp://127.0.0.1/a", "s3://"),
        ({"path": "a.npy", "field": "x"}, "field does not apply"),
        ({"path": "a.npy", "type": "numpy"}, "did you mean 'npy'"),
        ({"path": "long.npy"}, "no tensor can"),
        ("a\0.npy", "must be a path"),
        ([], "must be a path"),
        ([["a.npy"]], "must be a path"),
    ],
)
def test_a_wrong_stream_is_refused_with_its_cause(stream, cause):
    arrays("a.npy")
    np.save("long.npy", np.zeros(200, np.longdouble))
    for name in ("t.bin", "t.fif"):
        np.arange(301, dtype="u2").tofile(name)
    if cause == "no tensor can" and np.dtype(np.longdouble).itemsize == 8:
        pytest.skip("long doubles are plain ones here")
    assert cause in refusal({"x": stream}, (ConfigError, DataError))


def test_one_audio_file_may_have_any_name():
    soundfile.write("a.sound", signal(300), 8000, "FLOAT", format="WAV")
    assert_chunks({"x": {"path": "a.sound", "type": "sound"}}, {"a": signal(300)})
    os.rename("a.sound", "a.dat")
    assert_chunks({"x": "*.dat"}, {"a": signal(300)})


def test_files_that_a_folder_passes_over_are_named(here, caplog):
    arrays("a.npy")
    for name in ("notes.txt", "README", "a.json"):
        (here / name).touch()
    Corpus({"x": "."})
    assert not caplog.text
    (here / "b.npz").touch()
    (here / "speaker").symlink_to("unmounted")
    assert Corpus({"x": "."}).ids == ["a"]
    assert all(part in caplog.text for part in ("2 files", "b.npz", "speaker"))


def test_errors_hold_no_secret_of_a_url():
    url = "https://me:pass@127.0.0.1/a.wav?signature=" + "s3cr3t" * 50
    said = refusal({"x": {"path": [[url]]}}, ConfigError) + str(DataError(f"cannot read {url}: no"))
    assert "127.0.0.1/a.wav" in said and "s3cr3t" not in said and "pass" not in said
