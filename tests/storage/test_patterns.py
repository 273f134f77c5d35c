"""One matcher decides for folders, buckets and stores."""

import glob
import itertools

import pytest

from seqchunk.storage.paths import Pattern, list_files, matches

NAMES = ["a.wav", "b.WAV", ".h.wav", "[]", "s/a.wav", "s/t/[1].wav", "s/.u/a.wav", "s2/a\n.wav"]
LEVELS = ["*", "**", "s**", "**.wav", "s", ".*", "?", "[!b]*", "[z-a]*", "[]", "*[[]1]*", "s[!x]*"]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def test_a_glob_matches_what_the_standard_library_finds(folder):
    for depth in 1, 2, 3:
        for text in map("/".join, itertools.product(LEVELS, repeat=depth)):
            names = set(glob.glob(text, root_dir=folder, recursive=True))
            expected = sorted(names & set(NAMES))
            assert sorted(list_files(str(folder), text)) == expected, text
            assert sorted(filter(Pattern(text).matches, NAMES)) == expected, text


@pytest.mark.parametrize("text", ["**", "s*/**", "s*/t/**", "**/t/**", "**/**", "s*/*", "**/t"])
def test_folders_match_as_in_the_standard_library(folder, text):
    expected = {f"{folder}/{name}" for name in glob.glob(text, root_dir=folder, recursive=True)}
    assert {path for _, path in matches(f"{folder}/{text}", folders=True)} == expected


def test_a_glob_follows_links_but_not_in_a_circle(folder):
    for link, target in {"s2/up": ".", "s2/here": "s2", "s2/to": "s/t", "s/t/to": "s2"}.items():
        (folder / link).symlink_to(folder / target)
    (folder / "s2/self.wav").symlink_to(folder / "s2/self.wav")
    expected = ["a.wav", "s/a.wav", "s/t/[1].wav", "s2/a\n.wav", "s2/self.wav"]
    expected += ["s2/to/[1].wav", "s/t/to/a\n.wav", "s/t/to/self.wav"]
    assert sorted(list_files(str(folder), "**/*.wav")) == sorted(expected)
    below = sorted(name for name in expected if "/" in name)
    assert sorted(list_files(str(folder), "*/**/*.wav")) == below


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("{id}/v.wav", "train/song/v.wav", "train/song"),
        ("**/{id}/v.wav", "train/song/v.wav", "song"),
        ("{id}_*.wav", "a_b_c.wav", "a"),
        ("{id}/{id}.wav", "a/a.wav", "a"),
        ("{id}/{id}.wav", "a/b.wav", None),
        ("[!b]/{id}", "a/.x", ".x"),
    ],
)
def test_an_id(text, name, expected):
    assert Pattern(text).id_in(name) == expected


def test_without_wildcards_only_the_id_is_special():
    pattern = Pattern("*/{id}[0]", wildcards=False)
    assert (pattern.id_in("*/a/b[0]"), pattern.id_in("x/a0")) == ("a/b", None)


def test_an_extension_matches_in_any_case_and_folders_on_request(folder):
    assert [name for name, _ in matches(f"{folder}/*.wav")] == ["a", "b"]
    assert [name for name, _ in matches(f"{folder}/b.{{id}}")] == ["WAV"]
    assert matches(f"{folder}/s{{id}}", folders=True) == [("2", f"{folder}/s2")]


@pytest.mark.parametrize("members", ["[z-a]", "[!z-a]", "[z-ab]", "[a-]", "[^a]", "[+-9]", "[]a]"])
def test_brackets_mean_the_same_beside_an_id(members):
    for letter in "ab-^]5/":
        is_match = Pattern(f"x{members}y").matches(f"x{letter}y")
        assert Pattern(f"x{members}{{id}}").matches(f"x{letter}y") == is_match
