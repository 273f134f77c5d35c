"""Every kind of table gives the same result, or a clear error, however it was saved."""

import gzip
import json
import re

import pytest

import seqchunk
from tests.manifests.common import recordings

NAMES = ["ra", "rb", "rc"]
MANIFEST = [["id", "wav", "who", "mos"]]
MANIFEST += [[name, f"audio/{name}.wav", f"00{n}", f"{n}.25"] for n, name in enumerate(NAMES)]
SPANS = [["id", "start", "end", "label"], *([name, "0.02", "0.075", "dog"] for name in NAMES)]
RECORDS = [dict(zip(MANIFEST[0], row, strict=True)) for row in MANIFEST[1:]]


def by_id(*cells):
    return [[name, *cells] for name in NAMES]


def json_lines(records):
    return [[json.dumps(record)] for record in records]


def manifest(path):
    who = {"path": path, "field": "who", "type": "label"}
    mos = {"path": path, "field": "mos", "type": "number"}
    return {"data": {"x": {"path": path, "field": "wav"}, "y": who, "z": mos}}


def alone(**keys):
    return lambda path: {"data": {"x": {"path": path, **keys}}}


def beside_audio(**keys):
    return lambda path: {"data": {"x": "audio", "y": {"path": path, **keys}}}


def as_stream_key(key):
    return lambda path: {"data": {"x": {"path": "audio", key: path}}}


def as_part(key):
    return lambda path: {"data": {"x": "audio"}, key: path}


def lhotse(name):
    source = {"type": "file", "channels": [0], "source": f"audio/{name}.wav"}
    return {"id": name, "sources": [source], "channel_ids": [0]}


# The name of each file, its rows, and the recipe that reads it.
KINDS = {
    "manifest.csv": (MANIFEST, manifest),
    "manifest.tsv": (MANIFEST, manifest),
    "manifest.jsonl": (json_lines(RECORDS), manifest),
    "manifest.json": ([[line] for line in json.dumps(RECORDS, indent=1).splitlines()], manifest),
    "nemo.json": (json_lines({"audio_filepath": row["wav"]} for row in RECORDS), alone()),
    "lhotse.jsonl": (json_lines(map(lhotse, NAMES)), alone()),
    "wav.scp": ([row[:2] for row in MANIFEST[1:]], alone()),
    "paths.txt": ([row[1:2] for row in MANIFEST[1:]], alone()),
    "utt2spk": ([row[::2] for row in MANIFEST[1:]], beside_audio()),
    "ali": (by_id("3", "1"), beside_audio(type="text_int", role="whole")),
    "segments": ([[f"u{n}", n, "0.02", "0.075"] for n in NAMES], as_stream_key("segments")),
    "lengths": ([["ra", "800"], ["rb", "880"], ["rc", "960"]], as_stream_key("lengths")),
    "chosen": ([["ra"], ["rc"]], as_part("select")),
    "held_out": ([["ra"], ["rc"]], as_part("exclude")),
    "turns.rttm": (
        [["SPEAKER", name, "1", "0.02", "0.05", "<NA>", "<NA>", "al"] for name in NAMES],
        beside_audio(hop=80),
    ),
    "skip.uem": (by_id("1", "0.02", "0.075"), as_part("skip")),
    "segments.csv": (SPANS, as_stream_key("segments")),
    "regions.csv": (SPANS, as_part("regions")),
    "events.tsv": (SPANS, beside_audio(type="events", hop=80)),
    "frames.csv": (
        [["n", "ax", "ay"], *([str(n), f"{n}.5", "-0.25"] for n in range(4))],
        alone(field=["ay", "ax"]),
    ),
}


def text_of(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


def edited(change):
    return lambda rows, separator: change(text_of(rows, separator))


def with_rows(change):
    return lambda rows, separator: text_of(change(rows), separator)


def with_cells(change):
    return with_rows(lambda rows: [list(map(change, row)) for row in rows])


def with_decimal_commas(rows, _):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", text_of(rows, ";"))


def with_totals(rows):
    sums = ["7" if re.fullmatch(r"-?[\d.]+", cell) else "" for cell in rows[-1]]
    return [*rows, ["Total", *sums[1:]]]


# These must give the same result for every kind.
HARMLESS = {
    "bom": edited("\ufeff{}".format),
    "crlf": edited(lambda text: text.replace("\n", "\r\n")),
    "blank lines": edited(lambda text: "\n" + text.replace("\n", "\n \n")),
    "padded cells": with_cells(" {} ".format),
    "gzip": edited(lambda text: gzip.compress(text.encode())),
    "comments": edited("# version = 1, of 3 May\n#\n{}".format),
}
# These must do so for tables with a header, and may be refused for the others.
OF_SPREADSHEETS = {
    "sep line": lambda rows, _: "sep=;\n" + text_of(rows, ";"),
    "commas": lambda rows, _: text_of(rows, ","),
    "tabs": lambda rows, _: text_of(rows, "\t"),
    "decimal commas": with_decimal_commas,
    "quotes": with_cells('"{}"'.format),
    "capitals": with_rows(lambda rows: [[cell.upper() for cell in rows[0]], *rows[1:]]),
    "empty rows": with_rows(lambda rows: [*rows, *[[""] * len(rows[0])] * 2]),
    "trailing separators": with_rows(lambda rows: [rows[0], *([*row, ""] for row in rows[1:])]),
    "trailing commas": edited(
        lambda text: text.replace("\n", ",\n" if "\t" not in text else "\t\n")
    ),
    "title": edited("Ratings, March 2024\n\n{}".format),
    "padded title": with_rows(lambda rows: [["Ratings", *[""] * (len(rows[0]) - 1)], *rows]),
    "details": with_rows(lambda rows: [["Exported", "2024-03-01"], ["Rate", "50"], *rows]),
    "header again": with_rows(lambda rows: [*rows[:2], rows[0], *rows[2:]]),
}
MAY_BE_REFUSED = {
    "utf-16": edited(lambda text: text.encode("utf-16")),
    "totals": with_rows(with_totals),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    recordings(folder / "audio", *(f"{name}.wav" for name in NAMES))
    return folder


def outcome(name, content):
    """The batches that a table gives, or None if it is refused."""
    make_recipe = KINDS[name][1]
    if isinstance(content, str):
        content = content.encode()
    elif content.startswith(b"\x1f\x8b"):
        name += ".gz"
    with open(name, "wb") as file:
        file.write(content)
    recipe = make_recipe(name)
    try:
        if recipe.keys().isdisjoint(["regions", "skip"]):  # whole sequences are quicker to read
            corpus = seqchunk.Corpus(**recipe)
            return [(name, [value.tolist() for value in row.values()]) for name, row in corpus]
        batches = seqchunk.from_recipe(recipe | {"chunk_length": 160, "batch_size": 1}).build_iter(
            1
        )
        return [(ids, {key: row.tolist() for key, row in batch.items()}) for ids, batch in batches]
    except (seqchunk.DataError, seqchunk.ConfigError):
        return None


@pytest.mark.parametrize("name", KINDS)
def test_the_same_result_or_an_error(folder, monkeypatch, name):
    monkeypatch.chdir(folder)
    rows = KINDS[name][0]
    separator = {"csv": ",", "tsv": "\t"}.get(name[-3:], " ")
    expected = outcome(name, text_of(rows, separator))
    assert expected
    must_be_read = HARMLESS | OF_SPREADSHEETS if separator != " " else HARMLESS
    misread = []
    refused = []
    for way, save in (HARMLESS | OF_SPREADSHEETS | MAY_BE_REFUSED).items():
        if way in ("capitals", "header again") and separator == " ":  # it has no header
            continue
        result = outcome(name, save(rows, separator))
        if result is not None and result != expected:
            misread.append(way)
        if result is None and way in must_be_read and (name, way) != ("manifest.json", "comments"):
            refused.append(way)
    assert (misread, refused) == ([], [])
