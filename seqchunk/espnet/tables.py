"""Opens the tables that an ESPnet config names, as a `Corpus` and as batches of keys."""

import os
import random
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from seqchunk._util import values
from seqchunk._util.yamlfile import read_yaml_keys
from seqchunk.catalog.streams import Column, Sequences
from seqchunk.corpus import Corpus, corpus_of, sequences_of
from seqchunk.errors import ConfigError, DataError, show
from seqchunk.manifests.tables import read_lines
from seqchunk.storage.mapped import loaded
from seqchunk.storage.paths import open_stream

TYPES = ("sound", "npy", "kaldi_ark", "hdf5", "text_int", "rttm")
# The text that ESPnet's enhancement preprocessors turn into numbers, and the numbers' names.
TEXTS = {"category": "utt2category", "fs": "utt2fs"}
PASS_THE_DATASET = (
    "pass ESPnet's own dataset, as in from_config(path, data=ESPnetDataset(tables, preprocess=...))"
)


class Triple(NamedTuple):
    """One entry of ESPnet's `data_path_and_name_and_type`."""

    path: str
    name: str
    type: str


def looks_like_tables(data: Any) -> bool:
    """Returns whether `data` lists triples, each as a list or as "path,name,type"."""
    if not values.is_list(data):
        return False
    return all(isinstance(entry, str) or _is_triple(entry) for entry in data)


def _is_triple(table: Any) -> bool:
    return values.is_list(table) and len(table) == 3


def parse_tables(where: str, given: Any) -> list[Triple]:
    tables: dict[str, Triple] = {}
    if not values.is_list(given):
        given = [given]
    for table in given:
        if isinstance(table, str):
            table = table.split(",")
        if not _is_triple(table) or not isinstance(table[1], str) or table[1] in tables:
            raise ConfigError(
                f"{where} must list [path, name, type], each name once, got {show(table)}"
            )
        tables[table[1]] = Triple(*table)
    return list(tables.values())


def open_tables(where: str, tables: list[Triple], config_path: str) -> Corpus:
    """Returns a corpus whose streams hold what ESPnet's dataset gives for these tables."""
    streams = {}
    for path, name, table_type in tables:
        if table_type == "text" and name in TEXTS:
            streams[TEXTS[name]] = {"path": path, "type": "label"}
        elif table_type in TYPES:
            streams[name] = {"path": path, "type": table_type}
        else:
            raise ConfigError(
                f"{where} gives {name!r} the type {show(table_type)}, but a Corpus reads only "
                f"{', '.join(TYPES)}, and text named {' or '.join(TEXTS)}. Other text, such as the "
                f"paths of enrolment audio, needs the task's preprocessor: {PASS_THE_DATASET}"
            )
    sequences = sequences_of(Corpus(streams))
    columns = dict(sequences.columns)
    for table in tables:
        if table.type == "rttm":
            del columns[f"{table.name}_speakers"]  # ESPnet's batches have no such key.
        elif table.type == "kaldi_ark" and sequences.streams[table.name].layout(0).is_audio:
            _check_scaled(where, table)
        elif (table.name, table.type) == ("category", "text"):
            columns["utt2category"] = _category_numbers(sequences, table.path, config_path)
    return corpus_of(replace(sequences, columns=columns))


def _check_scaled(where: str, table: Triple) -> None:
    """Refuses audio that Kaldi's tools wrote: ESPnet scales only what it has dumped itself."""
    _, first_line = next(read_lines(table.path))
    entry = first_line.split(maxsplit=1)[1].strip()
    path, _, offset = entry.rpartition(":")
    if not offset.isdecimal():
        path = entry
        offset = "0"
    with open_stream(path) as archive:
        archive.seek(int(offset))
        is_bare_wav = archive.read(4) == b"RIFF"
    if is_bare_wav:
        raise ConfigError(
            f"{where}: ESPnet gives the WAV audio of {table.path} as integers, but a Corpus scales "
            f"it to between -1 and 1. For that, pass data={{{table.name!r}: {table.path!r}}}; for "
            f"the integers, {PASS_THE_DATASET}"
        )


def _category_numbers(sequences: Sequences, path: str, config_path: str) -> Column:
    """Numbers each sequence's category by its place in `categories`, as ESPnet does."""
    config = read_yaml_keys(config_path, ("categories", "preprocessor", "preprocessor_conf"))
    options = config.get("preprocessor_conf")
    if isinstance(options, Mapping):
        config |= options
    listed = config.get("categories")
    if not values.is_list(listed) or not listed:
        raise ConfigError(
            f"{config_path} must list the categories of {path} under the key categories, got "
            f"{show(listed)}"
        )
    numbers = {name: number for number, name in enumerate(dict.fromkeys(map(str, listed)))}
    column = sequences.columns["utt2category"]
    speech = sequences.streams.get(str(config.get("speech_name", "speech_mix")), sequences.clock)
    adds_channels = config.get("preprocessor") != "dynamic_mixing"
    category_of_sequence = []
    for sequence, value in enumerate(loaded(column.values).tolist()):
        name = (column.classes or [])[value]
        if speech and adds_channels and not re.match(r"\d+ch", name):
            frame_shape = speech.layout(sequence).shape
            channels = frame_shape[-1] if frame_shape else 1
            name = f"{channels}ch_{name}"
        if name not in numbers:
            raise DataError(
                f"{path} puts id {sequences.ids[sequence]!r} in the category {name!r}, which is "
                f"not among the categories of {config_path}, {show(list(numbers))}: add it there"
            )
        category_of_sequence.append(numbers[name])
    return Column(np.array(category_of_sequence, np.int64))


def category_batches(first_table: str, size: int) -> list[list[str]]:
    """Returns the key batches of ESPnet's `catbel` sampler, which it draws once, with the seed 1.

    Categories take turns in proportion to their sizes. A category that has its share of the
    batch under way loses its turn, and a last batch that is not full is dropped.
    """
    path = os.path.join(os.path.dirname(first_table), "category2utt")
    members = {}
    for _, line in read_lines(path):
        name, *ids = line.split()
        members[name] = ids
    rng = random.Random(1)
    names = list(members)
    rng.shuffle(names)
    for name in names:
        rng.shuffle(members[name])
    turns = [name for name in names for _ in members[name]]
    rng.shuffle(turns)
    share = 1
    if len(names) < size:
        share += size // max(len(names), 1)
    batches: list[list[str]] = [[]]
    taken: Counter[str] = Counter()
    for name in turns:
        if taken[name] < share:
            taken[name] += 1
            batches[-1].append(members[name].pop())
        if len(batches[-1]) == size:
            batches.append([])
            taken.clear()
    if len(batches) == 1:
        raise ConfigError(
            f"the {len(turns)} ids in {path} fill no batch of category_sample_size {size} with at "
            f"most {share} of each category: lower it"
        )
    return batches[:-1]
